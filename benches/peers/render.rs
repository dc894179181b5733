//! `render` against `helm template`, on the first case of each chart in the corpus.

use crate::measure::{heading, median, time};
use crate::testbed::{Project, corpus};

const RUNS: usize = 21;

pub fn run() {
    heading("Rendering", &["Chart", "argoboot", "helm template", "Ratio"]);
    let table = std::fs::read_to_string(corpus().join("cases.tsv")).unwrap();
    let mut cases: Vec<Vec<&str>> = table.lines().skip(1).map(|line| line.split('\t').collect()).collect();
    cases.dedup_by_key(|case| case[0]);
    for case in cases {
        let chart = corpus().join(case[0]).display().to_string();
        let project = Project::new(&format!(
            "argocd: {{install: false}}\ncharts: {{{}: {{chart: {chart}, namespace: {}, values: [v.yaml]}}}}",
            case[2], case[3]
        ));
        project.write("v.yaml", std::fs::read(corpus().join(case[1])).unwrap_or_default());
        let scripts = [
            "argoboot render --show-secrets".into(),
            format!(
                "helm template {} {chart} -n {} --include-crds -f v.yaml",
                case[2], case[3]
            ),
        ];
        // In turns, so that a slow minute of the machine's costs both the same.
        let mut samples = [Vec::new(), Vec::new()];
        for _ in 0..RUNS {
            for (script, samples) in scripts.iter().zip(&mut samples) {
                samples.push(time(&project, &format!("exec {script} >/dev/null")));
            }
        }
        let [ours, theirs] = samples.map(|samples| median(samples).seconds * 1000.0);
        println!(
            "| {} | {ours:.0} ms | {theirs:.0} ms | {:.1}x |",
            case[0].trim_start_matches("charts/").trim_end_matches(".tgz"),
            theirs / ours
        );
    }
}
