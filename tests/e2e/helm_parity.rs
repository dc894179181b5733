//! `render` against real Helm 4.2: the corpus, and each template function.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::testbed::{Outcome, Project, corpus, decoded, fixture, tools};
use crate::{NO_ARGOCD, rendered};

pub fn helm_template(project: &Project, arguments: &str) -> Outcome {
    let arguments = format!("template {arguments} --kube-version 1.34.3 --include-crds --skip-tests");
    project
        .start(project.command(tools::path("helm")).args(arguments.split_whitespace()))
        .finish()
}

/// Read by kubectl, so that the comparison doesn't rest on our own YAML code.
pub fn as_objects(project: &Project, yaml: &str) -> Vec<Value> {
    if !yaml.contains("kind:") {
        return Vec::new();
    }
    project.write("objects.yaml", yaml);
    let json = project
        .tool("kubectl", "patch --local -f objects.yaml --type merge -p {} -o json")
        .stdout;
    serde_json::Deserializer::from_str(&json)
        .into_iter()
        .map(Result::unwrap)
        .collect()
}

/// Each leaf by its object and pointer.
fn leaves(objects: &[Value]) -> BTreeMap<String, Value> {
    fn collect(value: &Value, at: String, found: &mut BTreeMap<String, Value>) {
        match value {
            Value::Object(map) if !map.is_empty() => map
                .iter()
                .for_each(|(key, inner)| collect(inner, format!("{at}/{key}"), found)),
            Value::Array(list) if !list.is_empty() => list
                .iter()
                .enumerate()
                .for_each(|(i, inner)| collect(inner, format!("{at}/{i}"), found)),
            leaf => drop(found.insert(at, leaf.clone())),
        }
    }
    let mut found = BTreeMap::new();
    for object in objects {
        collect(
            object,
            format!(
                "{} {} {}",
                object["kind"], object["metadata"]["namespace"], object["metadata"]["name"]
            ),
            &mut found,
        );
    }
    found
}

/// The fields in which our output differs from Helm's, but for those that differ between two runs of Helm itself.
fn differences(chart: &str, values: Option<&str>, release: &str, namespace: &str, is_random: bool) -> Vec<String> {
    let entry = format!(
        "{{chart: {chart}, release: {release}, namespace: {namespace}, values: [{}]}}",
        values.unwrap_or("")
    );
    let config = if chart.contains("/argo-cd-") {
        format!("argocd: {entry}")
    } else {
        format!("{NO_ARGOCD}charts: {{subject: {entry}}}")
    };
    let project = Project::new(&config);
    let arguments = format!(
        "{release} {chart} -n {namespace} {}",
        values.map(|path| format!("-f {path}")).unwrap_or_default()
    );
    let by_helm = || as_objects(&project, &helm_template(&project, &arguments).exits(0).stdout);
    let (theirs, ours) = (
        by_helm(),
        as_objects(
            &project,
            &project
                .run("render --show-secrets --kube-version 1.34.3")
                .exits(0)
                .stdout,
        ),
    );
    assert_eq!(ours.len(), theirs.len(), "{chart} {values:?}");
    if ours == theirs {
        return Vec::new();
    }
    let (theirs, ours) = (leaves(&theirs), leaves(&ours));
    let again = is_random.then(|| {
        std::thread::sleep(std::time::Duration::from_secs(1));
        leaves(&by_helm())
    });
    let is_generated =
        |key: &String| ours.contains_key(key) && again.as_ref().is_some_and(|again| again.get(key) != theirs.get(key));
    let differing = theirs
        .keys()
        .chain(ours.keys())
        .filter(|key| theirs.get(*key) != ours.get(*key) && !is_generated(key));
    differing
        .take(5)
        .map(|key| {
            format!(
                "{chart} {values:?} {key}:\n  Helm: {:?}\n  ours: {:?}\n",
                theirs.get(key),
                ours.get(key)
            )
        })
        .collect()
}

#[test]
#[ignore = "needs the corpus"]
fn every_corpus_case_gives_helms_objects() {
    let table = std::fs::read_to_string(corpus().join("cases.tsv")).unwrap();
    let cases: Vec<Vec<&str>> = table.lines().skip(1).map(|line| line.split('\t').collect()).collect();
    assert!(!cases.is_empty());
    let path = |name: &str| corpus().join(name).display().to_string();
    let found = cases.iter().flat_map(|case| {
        differences(
            &path(case[0]),
            (case[1] != "-").then(|| path(case[1])).as_deref(),
            case[2],
            case[3],
            case[4] == "random",
        )
    });
    let found: String = found.collect();
    assert!(found.is_empty(), "{found}");
}

fn cases() -> Vec<String> {
    let text = std::fs::read_to_string(fixture("template-cases.txt")).unwrap();
    text.lines()
        .filter(|line| !line.starts_with('#'))
        .map(String::from)
        .collect()
}

/// A chart with one Secret, which holds the output of each of `templates` under its index.
pub fn probe_chart(templates: &[&str], values: &str) -> Project {
    let project = Project::new(&format!("{NO_ARGOCD}charts: {{probe: {{chart: ./probe}}}}"));
    let keys =
        (0..templates.len()).map(|index| format!("  k{index}: {{{{ include \"case{index}\" . | b64enc | quote }}}}\n"));
    project.chart(
        "probe",
        "1.0.0",
        &format!(
            "apiVersion: v1\nkind: Secret\nmetadata: {{name: probe}}\ndata:\n{}",
            keys.collect::<String>()
        ),
    );
    for (index, template) in templates.iter().enumerate() {
        project.write(
            &format!("probe/templates/_case{index}.tpl"),
            format!("{{{{ define \"case{index}\" }}}}{template}{{{{ end }}}}"),
        );
    }
    let helpers =
        r#"{{ define "greeting" }}hi {{ . }}{{ end }}{{ define "forever" }}{{ include "forever" . }}{{ end }}"#;
    project
        .write("probe/templates/_helpers.tpl", helpers)
        .write("probe/values.yaml", values)
        .write("probe/.helmignore", "*.log\n# note\n");
    project
        .write("probe/files/a.txt", "one\ntwo\n")
        .write("probe/files/deep/b.bin", [0xff, 0])
        .write("probe/ignored.log", "x");
    project.append(
        "probe/Chart.yaml",
        "appVersion: 1.10\nannotations: {a: b}\nmaintainers: [{name: m}]\nkeywords: [k]\n",
    );
    project
}

#[track_caller]
pub fn assert_same_output(templates: &[&str], values: &str) {
    let project = probe_chart(templates, values);
    let theirs = as_objects(
        &project,
        &helm_template(&project, "probe ./probe -n probe").exits(0).stdout,
    )
    .remove(0);
    let ours = rendered(&project, "--kube-version 1.34.3").remove(0);
    let outputs = templates.iter().enumerate().map(|(i, template)| {
        (
            template,
            decoded(&theirs, &format!("k{i}")),
            decoded(&ours, &format!("k{i}")),
        )
    });
    let wrong = outputs.filter(|(_, theirs, ours)| theirs != ours).take(20);
    let report: String = wrong
        .map(|(template, theirs, ours)| format!("{template}\n  Helm: {theirs:?}\n  ours: {ours:?}\n"))
        .collect();
    assert!(report.is_empty(), "{report}");
}

#[test]
fn each_template_case_gives_helms_text() {
    let cases = cases();
    let passing: Vec<&str> = cases
        .iter()
        .map(String::as_str)
        .filter(|case| !case.starts_with('!'))
        .collect();
    assert_same_output(
        &passing,
        &std::fs::read_to_string(fixture("template-values.yaml")).unwrap(),
    );
}

#[test]
fn what_helm_refuses_is_an_error_with_template_and_line() {
    let values = std::fs::read_to_string(fixture("template-values.yaml")).unwrap();
    for case in cases().iter().filter_map(|case| case.strip_prefix('!')) {
        let project = probe_chart(&[case], &values);
        assert_eq!(
            helm_template(&project, "probe ./probe").code,
            Some(1),
            "Helm accepts {case}"
        );
        let ours = project.run("render");
        assert!(ours.code == Some(1) && ours.stderr.contains(".tpl:1"), "{case}\n{ours}");
    }
}

#[test]
fn the_cases_cover_every_function() {
    let cases = cases().join("\n");
    let words: Vec<&str> = cases.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
    let untested: Vec<&str> = argoboot::helm::function_names()
        .filter(|name| !words.contains(name))
        .collect();
    assert!(untested.is_empty(), "{untested:?}");
}

#[test]
fn subcharts_libraries_lists_and_crds_are_as_in_helm() {
    let project = Project::new("");
    let map = |name: &str, data: &str| {
        format!(
            "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: \"{name}\"}}\ndata:\n  v: {{{{ {data} | toJson | quote }}}}\n"
        )
    };
    project.chart("top", "1.0.0", &map("top", r#"list (include "shared" .) (include "lib.name" .) .Subcharts.twin.Chart.Name .Values.twin .Chart.Dependencies"#));
    project.append("top/Chart.yaml", "dependencies:\n- {name: sub, version: 1.x}\n- {name: sub, version: 1.x, alias: twin}\n- {name: lib, version: '*'}\n- {name: dormant, version: '*', condition: dormant.enabled}\n");
    project
        .write(
            "top/values.yaml",
            "dormant: {enabled: false}\ntwin: {own: 2}\nglobal: {g: top}\n",
        )
        .write("top/templates/_h.tpl", r#"{{ define "shared" }}top{{ end }}"#);
    project.write("top/templates/list.yaml", "apiVersion: v1\nkind: List\nitems:\n- {apiVersion: v1, kind: Secret, metadata: {name: a}}\n---\n# only a comment\n{{- \"\\n\" }}---\n{{- if true -}}\napiVersion: v1\nkind: Secret\nmetadata: {name: glued}\n{{- end }}");
    project
        .write("top/templates/NOTES.txt", "not: [yaml")
        .write("top/templates/.hidden.yaml", "{{ fail \"hidden\" }}");
    project.chart(
        "top/charts/sub",
        "1.2.0",
        &format!(
            "{{{{ $_ := set .Values \"touched\" true }}}}{}",
            map(
                "{{ .Chart.Name }}",
                r#"list (include "shared" .) .Values .Template .Chart.IsRoot (.Files.Get "f")"#
            )
        ),
    );
    project
        .edit("top/charts/sub/Chart.yaml", "top/charts/", "")
        .write("top/charts/sub/values.yaml", "own: 1\nglobal: {g: sub, h: sub}\n");
    project.write("top/charts/sub/f", "file").write(
        "top/charts/sub/templates/_h.tpl",
        r#"{{ define "shared" }}sub{{ end }}"#,
    );
    project
        .chart("top/charts/lib", "1.0.0", "{{ fail \"a library renders nothing\" }}")
        .edit("top/charts/lib/Chart.yaml", "top/charts/lib", "lib\ntype: library");
    project.write(
        "top/charts/lib/templates/_l.tpl",
        r#"{{ define "lib.name" }}{{ .Chart.Name }}{{ end }}"#,
    );
    project
        .chart("dormant", "1.0.0", "{{ fail \"disabled\" }}")
        .write("dormant/crds/w.yaml", crate::widget_crd("off: {type: string}"));
    project
        .write(
            "top/charts/dormant-1.0.0.tgz",
            crate::testbed::pack(project.path("dormant")),
        )
        .write(
            "top/crds/w.yaml",
            crate::widget_crd("a: {type: string, description: '{{ raw }}'}"),
        );
    assert_eq!(
        differences(project.path("top").to_str().unwrap(), None, "r", "n", false).concat(),
        ""
    );
}

#[test]
fn a_schema_and_a_kube_version_are_enforced() {
    let project = probe_chart(&["x"], "replicas: many\n");
    project.write(
        "probe/values.schema.json",
        r#"{"$schema": "http://json-schema.org/schema#", "properties": {"replicas": {"type": "integer"}}}"#,
    );
    project.run("render").exits(1).says("/replicas").says("integer");
    project
        .write("probe/values.yaml", "replicas: 3\n")
        .append("probe/Chart.yaml", "kubeVersion: '>=1.30.0'\n");
    project
        .run("render --kube-version 1.29.0")
        .exits(1)
        .says("needs Kubernetes >=1.30.0");
    project.run("render --kube-version v1.30.4-eks-a737599").exits(0);

    let properties = serde_json::json!({
        "replicas": {"type": "integer"}, "name": {"pattern": r"^[\w-.]+{{.*}}$"}, "url": {"format": "uri"},
        "local": {"$ref": "#/definitions/a b"}, "remote": {"$ref": "http://127.0.0.1:1/other.json#/definitions/x"},
    });
    let schema = serde_json::json!({"$schema": "http://json-schema.org/draft-04/schema#", "properties": properties, "definitions": {"a b": {"type": "string"}}});
    project.write("probe/values.schema.json", schema.to_string());
    project
        .write(
            "probe/values.yaml",
            "{replicas: 3, name: 'a-b{{ x }}', url: 'https://a/{{ x }}', local: a, remote: 1}",
        )
        .run("render")
        .exits(0);
    project
        .write("probe/values.yaml", "{name: é, local: 1}")
        .run("render")
        .exits(1)
        .says("/name")
        .says("/local");
}
