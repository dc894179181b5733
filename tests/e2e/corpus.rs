//! The step that downloads the real charts.

use std::collections::BTreeSet;

use crate::config_map;
use crate::docs::{path, read};
use crate::testbed::{ChartRepository, Outcome, Project, corpus, pack, tools};

fn fetch(project: &Project, rows: &str) -> Outcome {
    project.write("list.tsv", format!("header\n{rows}"));
    let programs = format!("{}:/usr/bin:/bin", tools::path("helm").parent().unwrap().display());
    let mut command = project.command(path("tests/corpus/fetch"));
    project
        .start(command.args(["out", "list.tsv"]).env("PATH", programs))
        .finish()
}

#[test]
fn it_downloads_the_pinned_version_and_lists_the_cases_that_render() {
    let (repository, project) = (ChartRepository::start(None), Project::new(""));
    let data = r#"{a: {{ required "a" .Values.a }}, b: {{ if .Values.b }}{{ randAlpha 9 }}{{ end }} }"#;
    for version in ["1.0.0", "2.0.0"] {
        project.chart("c", version, &config_map("a", data));
        project
            .write("c/ci/broken.yaml", "b: 1")
            .write("c/ci/random.yaml", "{a: 1, b: 1}");
        repository.add("c", version, pack(project.path("c")));
    }
    let row = |version: &str| format!("c\t{version}\t{}\tr\tn\t{{a: x}}\n", repository.url);
    fetch(&project, &row("1.0.0")).exits(0);
    assert_eq!(
        project.read("out/cases.tsv"),
        "chart\tvalues\trelease\tnamespace\tstability
charts/c-1.0.0.tgz\tvalues/c-1.0.0/local-minimal.yaml\tr\tn\tstable
charts/c-1.0.0.tgz\tvalues/c-1.0.0/random.yaml\tr\tn\trandom
"
    );

    repository.shelf.lock().unwrap().requests.clear();
    fetch(&project, &row("1.0.0")).exits(0);
    assert_eq!(repository.shelf.lock().unwrap().requests, []);

    fetch(&project, &(row("3.0.0") + &row("1.0.0"))).exits(1).says("3.0.0");
    assert!(!project.path("out/cases.tsv").exists());
}

#[test]
#[ignore = "needs the corpus"]
fn the_list_has_every_chart_of_the_corpus() {
    let mut listed = BTreeSet::new();
    for row in read("tests/corpus/charts.tsv").lines().skip(1) {
        let cells: Vec<&str> = row.split('\t').collect();
        listed.insert(format!("{}-{}.tgz", cells[0], cells[1]));
    }
    let files = corpus().join("charts").read_dir().unwrap().flatten();
    assert_eq!(
        listed,
        files.map(|file| file.file_name().into_string().unwrap()).collect()
    );
}
