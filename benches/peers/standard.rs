//! The standard job on a real node: the chart, a cluster secret and a root ApplicationSet, until its workload runs.

use serde::{Deserialize, Serialize};

use crate::measure::{Bench, PROGRAMS, Sample, heading, median};
use crate::testbed::{node, tools};
use crate::tools::Tool;

const PEER_ROUNDS: usize = 3;
/// Enough to show a stall.
const OWN_ROUNDS: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Probes {
    /// Those that `init` writes.
    Quick,
    OfTheChart,
}

/// One tool's steps on one new cluster.
#[derive(Serialize, Deserialize)]
struct Round {
    install: Sample,
    rerun: Option<Sample>,
    change: Sample,
    check: Option<Sample>,
}

type Step = fn(&Round) -> Option<Sample>;

const STEPS: [(&str, Step); 4] = [
    ("empty cluster to a running workload", |round| Some(round.install)),
    ("one value changed", |round| Some(round.change)),
    ("rerun, nothing changed", |round| round.rerun),
    ("readiness check", |round| round.check),
];

/// Runs in the node's namespaces, and prints the round as its last line.
pub fn one_round(request: &str) {
    let (tool, probes): (Tool, Probes) = serde_json::from_str(request).unwrap();
    let bench = Bench::on_node();
    if probes == Probes::Quick {
        bench
            .project
            .append("tf-values.yaml", include_str!("../../bootstrap/probes.yaml"));
    }
    tool.prepare(&bench);
    let install = bench.time(&tool.install(&bench));
    assert!(bench.cluster.get("deployments/default/guestbook")["status"]["availableReplicas"] == 1);

    // These restart no pod, so the probes make no difference to them.
    let (mut rerun, mut check) = (None, None);
    if probes == Probes::Quick {
        rerun = Some(bench.time(&tool.converge(&bench)));
        check = tool.check().map(|script| bench.time(&script));
    }
    bench.change_one_value();
    let change = bench.time(&tool.converge(&bench));
    assert!(bench.cluster.get("configmaps/argocd/argocd-cm")["data"]["timeout.reconciliation"] == "60s");
    println!(
        "{}",
        serde_json::json!(Round {
            install,
            rerun,
            change,
            check
        })
    );
}

fn on_a_new_node(tool: Tool, probes: Probes) -> Round {
    let output = node::run_isolated(&[&serde_json::json!([tool, probes]).to_string()]);
    let round: Round = serde_json::from_str(output.lines().last().unwrap()).unwrap();
    let seconds = STEPS.map(|(_, step)| step(&round).map_or(f64::NAN, |sample| sample.seconds));
    eprintln!("{}, {probes:?}: {seconds:.2?}", tool.name());
    round
}

fn samples(rounds: &[Round], step: Step) -> Option<Vec<Sample>> {
    rounds.iter().map(step).collect()
}

/// The first of `results` is argoboot's.
fn print_table(title: &str, results: &[(Tool, Vec<Round>)]) {
    let mut columns = vec!["Step"];
    columns.extend(results.iter().map(|(tool, _)| tool.name()));
    columns.extend(["Against the fastest peer", "argoboot's fastest and slowest"]);
    heading(title, &columns);

    let mut peaks = vec![0.0_f64; results.len()];
    for (name, step) in STEPS {
        let Some(mut own) = samples(&results[0].1, step) else {
            continue;
        };
        own.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        let (mut cells, mut times) = (Vec::new(), Vec::new());
        for ((_, rounds), peak) in results.iter().zip(&mut peaks) {
            let Some(sample) = samples(rounds, step).map(median) else {
                cells.push("none".into());
                continue;
            };
            cells.push(format!("{:.2} s", sample.seconds));
            times.push(sample.seconds);
            *peak = peak.max(sample.mebibytes);
        }
        let ratio = times[1..].iter().copied().fold(f64::MAX, f64::min) / times[0];
        let (fastest, slowest) = (own[0].seconds, own[own.len() - 1].seconds);
        println!(
            "| {name} | {} | {ratio:.1}x | {fastest:.2} and {slowest:.2} s |",
            cells.join(" | ")
        );
    }
    let peaks: Vec<String> = peaks.iter().map(|peak| format!("{peak:.0} MiB")).collect();
    println!("| peak memory | {} | | |", peaks.join(" | "));
}

fn compare(title: &str, probes: Probes, tools: &[Tool], own_rounds: usize) {
    let mut results: Vec<(Tool, Vec<Round>)> = tools.iter().map(|tool| (*tool, Vec::new())).collect();
    // In turns, so that a slow spell of the machine doesn't fall on one tool.
    for turn in 0..own_rounds {
        for (tool, rounds) in &mut results {
            if *tool == Tool::Argoboot || turn % (own_rounds / PEER_ROUNDS) == 0 {
                rounds.push(on_a_new_node(*tool, probes));
            }
        }
    }
    print_table(title, &results);
}

pub fn run() {
    for program in PROGRAMS {
        tools::path(program);
    }
    compare(
        "With the probes that init writes",
        Probes::Quick,
        &Tool::ALL,
        OWN_ROUNDS,
    );
    // Terraform and helmfile do all that Helm does, and more, so are never the fastest here.
    let fastest = [Tool::Argoboot, Tool::Helm, Tool::Pipe];
    compare("With the chart's probes", Probes::OfTheChart, &fastest, PEER_ROUNDS);
}
