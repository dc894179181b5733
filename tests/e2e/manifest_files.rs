//! Manifests as kubectl reads them.

use serde_json::json;

use crate::convergence::{assert_settled, deployment};
use crate::testbed::{Cluster, Project};
use crate::{NO_ARGOCD, config_map, rendered};

#[test]
fn what_kubectl_reads_is_read_alike() {
    let cluster = Cluster::start();
    let project = Project::on(&cluster, &format!("{NO_ARGOCD}manifests: [m.yaml]"));
    let object = |name: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"a": "VALUE"}});
    let escaped = format!("{:#}{}", object("a"), object("b"))
        .replace("VALUE", r"\ud83d\ude00 \/")
        .replace("  ", "\t");
    let in_text = config_map("a", "\n  a: |\n    \u{a0}x\n  b: Note:\u{a0}y") + &config_map("b", "{a: b}");
    let utf16: Vec<u8> = format!("\u{feff}{in_text}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let files = [
        format!("{}\n{}\n", object("a"), object("b")).into_bytes(),
        escaped.into_bytes(),
        in_text.into_bytes(),
        utf16,
    ];
    for file in files {
        let theirs = project
            .write("m.yaml", file)
            .tool("kubectl", "apply -f m.yaml --dry-run=client -o json")
            .json();
        let ours = rendered(&project, "");
        assert_eq!(ours.len(), 2);
        for (index, object) in ours.iter().enumerate() {
            assert_eq!(object["data"], theirs["items"][index]["data"]);
        }
    }
}

#[test]
fn a_no_break_space_is_named_as_the_cause() {
    let project = Project::new(&format!("{NO_ARGOCD}manifests: [m.yaml]"));
    for data in [
        "\n\u{a0}\u{a0}a: b",
        "\n  a: b\n \u{a0}c: d",
        "\n  a:\u{a0}b\n  c: d",
        "\n  a:\u{a0}b",
    ] {
        project
            .write("m.yaml", config_map("a", data))
            .run("render")
            .exits(1)
            .says("m.yaml:")
            .says("no-break space");
    }
}

#[test]
fn of_a_repeated_variable_the_last_one_counts() {
    let cluster = Cluster::start();
    let project = Project::on(&cluster, &format!("{NO_ARGOCD}manifests: [m.yaml]"));
    let variables = "env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}, {name: B, value: b}, {name: A, value: last}],";
    project
        .write("m.yaml", deployment("", "", variables))
        .up()
        .says("has the env entry \"A\" twice, and the last one counts");
    let live = cluster.get("deployments/argocd/web");
    assert_eq!(
        live["spec"]["template"]["spec"]["containers"][0]["env"],
        json!([{"name": "B", "value": "b"}, {"name": "A", "value": "last"}])
    );
    assert_settled(&cluster, &project);
}
