//! Seeded random inputs, against real Helm: `toYaml`, number printing, scalar reading and values merging.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::helm_parity::{as_objects, assert_same_output, helm_template};
use crate::testbed::Project;
use crate::{NO_ARGOCD, rendered};

const PIECES: [&str; 52] = [
    " ",
    " ",
    " ",
    "  ",
    "\n",
    "\n",
    "\t",
    "\r",
    ":",
    ": ",
    "#",
    " #",
    "-",
    "- ",
    "?",
    "'",
    "\"",
    "\\",
    "{",
    "]",
    ",",
    "*",
    "&",
    "!",
    "|",
    "%",
    "~",
    "_",
    ".",
    "---",
    "0",
    "1",
    "07",
    "10",
    "1e3",
    "0x",
    "12:30",
    "2024-01-02",
    "on",
    "No",
    "null",
    "true",
    "é",
    "😀",
    "\u{a0}",
    "\u{1}",
    "<<",
    "=",
    "a",
    "B",
    "word",
    "a rather long run of words that makes a line fold",
];

fn text(random: &mut ChaCha8Rng, most: usize) -> String {
    (0..random.random_range(0..=most))
        .map(|_| *PIECES.choose(random).unwrap())
        .collect()
}

fn number(random: &mut ChaCha8Rng) -> f64 {
    let digits = random.random_range(-999_999_999_i64..999_999_999) / 10_i64.pow(random.random_range(0..9));
    format!("{digits}e{}", random.random_range(-12..20)).parse().unwrap()
}

fn tree(random: &mut ChaCha8Rng, depth: usize) -> Value {
    match random.random_range(0..if depth == 0 { 6 } else { 10 }) {
        0 => [Value::Null, true.into(), number(random).into()]
            .choose(random)
            .unwrap()
            .clone(),
        1..=3 => text(random, 3).into(),
        4 | 5 => text(random, 14).into(),
        6 => (0..random.random_range(0..4))
            .map(|_| tree(random, depth - 1))
            .collect(),
        _ => (0..random.random_range(0..4))
            .map(|_| (text(random, 3).replace("<<", "k"), tree(random, depth - 1)))
            .collect(),
    }
}

fn compare(pipeline: &str, inputs: &[String]) {
    let templates: Vec<String> = (0..inputs.len())
        .map(|index| format!("{{{{ $v := index .Values.inputs {index} }}}}{pipeline}"))
        .collect();
    let values: String = inputs.iter().map(|input| format!("- {input}\n")).collect();
    assert_same_output(
        &templates.iter().map(String::as_str).collect::<Vec<&str>>(),
        &format!("inputs:\n{values}"),
    );
}

#[test]
fn to_yaml_writes_helms_bytes() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let trees: Vec<String> = (0..1500).map(|_| tree(&mut random, 3).to_string()).collect();
    compare("{{ toYaml $v }}", &trees);
    compare("{{ toYamlPretty $v }}", &trees[..500]);
    compare(
        "{{ toYaml $v | fromYaml | toJson | len | lt 0 }}{{ dict \"k\" $v | toYaml | fromYaml | toPrettyJson }}",
        &trees[..500],
    );
}

#[test]
fn keys_are_in_helms_order() {
    let mut random = ChaCha8Rng::seed_from_u64(2);
    let mut key = || {
        (0..3)
            .map(|_| {
                *["a", "B", "-", ".", "_", "é", "x1-", "x2.", "x10_", "x02-"]
                    .choose(&mut random)
                    .unwrap()
            })
            .collect::<String>()
    };
    let maps: Vec<String> = (0..200)
        .map(|_| (0..12).map(|_| (key(), 1)).collect::<Value>().to_string())
        .collect();
    compare("{{ toYaml $v }}{{ toYamlPretty $v }}", &maps);
}

#[test]
fn numbers_print_as_in_helm() {
    let mut random = ChaCha8Rng::seed_from_u64(3);
    let numbers: Vec<String> = (0..600).map(|_| format!("{:?}", number(&mut random))).collect();
    compare(
        r#"{{ $v }} {{ quote $v }} {{ toJson $v }} {{ toYaml $v }} {{ printf "%.2f %e %.4g %v" $v $v $v (list $v) }} {{ mulf $v 0.1 }}"#,
        &numbers,
    );
}

#[test]
fn bare_scalars_are_read_as_in_helm() {
    let mut random = ChaCha8Rng::seed_from_u64(4);
    let pieces = [
        "0", "1", "8", "9", "_", ".", "e", "+", "-", "x", "o", "b", "F", ":3", "y", "N", "on", "Off", "~", "2024-1-2",
    ];
    let scalars = (0..1500).map(|_| {
        (0..random.random_range(1..5))
            .map(|_| *pieces.choose(&mut random).unwrap())
            .collect::<String>()
    });
    let scalars: Vec<String> = scalars.filter(|scalar| !scalar.chars().all(|c| c == '-')).collect();
    compare("{{ kindOf $v }} {{ toJson $v }} {{ toYaml $v }}", &scalars);
}

/// Few keys, so that layers collide: over maps, scalars and nulls, and over `global` and the subcharts' own tables.
fn layer(random: &mut ChaCha8Rng, subcharts: &[&str], depth: usize) -> Value {
    let mut values = json!({});
    for key in ["a", "b"] {
        match random.random_range(0..7) {
            0 => values[key] = Value::Null,
            1 | 2 => values[key] = random.random_range(0..100).into(),
            3 | 4 if depth > 0 => values[key] = layer(random, &[], depth - 1),
            _ => {}
        }
    }
    if let Some((name, deeper)) = subcharts.split_first() {
        if random.random_bool(0.6) {
            values["global"] = layer(random, &[], 2);
        }
        if random.random_bool(0.3) {
            values["enabled"] = random.random_bool(0.7).into();
        }
        if !name.is_empty() && random.random_bool(0.7) {
            values[name] = layer(random, deeper, 2);
        }
    }
    values
}

#[test]
fn values_merge_as_in_helm() {
    for seed in 0..120 {
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let project = Project::new(&format!(
            "{NO_ARGOCD}charts: {{top: {{chart: ./top, values: [one.yaml, two.yaml]}}}}"
        ));
        let names = [*["mid", "alias"].choose(random).unwrap(), "leaf", ""];
        for (level, (folder, name, child)) in [
            ("top", "top", "mid"),
            ("top/charts/mid", "mid", "leaf"),
            ("top/charts/mid/charts/leaf", "leaf", ""),
        ]
        .into_iter()
        .enumerate()
        {
            project.chart(folder, "1.0.0", "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Chart.Name }}}, data: {v: {{ toJson .Values | quote }}}}");
            let imports = [
                json!([]),
                json!([]),
                json!(["shared"]),
                json!([{"child": "a", "parent": "b.a"}]),
                json!([{"child": "b", "parent": "."}]),
            ];
            let dependency = json!({
                "name": child, "version": "1.0.0", "alias": names[level], "tags": ["t"],
                "condition": format!("missing.flag,{}.enabled", names[level]), "import-values": imports.choose(random),
            });
            let metadata = json!({"apiVersion": "v2", "name": name, "version": "1.0.0", "dependencies": (!child.is_empty()).then_some([dependency])});
            let mut defaults = layer(random, &names[level..], 2);
            defaults["exports"] = json!({"shared": layer(random, &[], 1)});
            project
                .write(&format!("{folder}/Chart.yaml"), metadata.to_string())
                .write(&format!("{folder}/values.yaml"), defaults.to_string());
        }
        let mut second = layer(random, &names, 2);
        if random.random_bool(0.2) {
            second["tags"] = json!({"t": random.random_bool(0.5)});
        }
        project
            .write("one.yaml", layer(random, &names, 2).to_string())
            .write("two.yaml", second.to_string());

        let by_name = |objects: Vec<Value>| {
            objects
                .into_iter()
                .map(|o| (o["metadata"]["name"].to_string(), o["data"]["v"].clone()))
                .collect::<Value>()
        };
        let theirs = helm_template(&project, "top ./top -f one.yaml -f two.yaml")
            .exits(0)
            .stdout;
        let files = [
            "one.yaml",
            "two.yaml",
            "top/Chart.yaml",
            "top/values.yaml",
            "top/charts/mid/Chart.yaml",
            "top/charts/mid/values.yaml",
            "top/charts/mid/charts/leaf/values.yaml",
        ];
        assert_eq!(
            by_name(rendered(&project, "")),
            by_name(as_objects(&project, &theirs)),
            "seed {seed}:\n{}",
            files.map(|file| project.read(file)).join("\n")
        );
    }
}
