//! The standard job on real Argo CD: the chart, a cluster secret and a root ApplicationSet, until its app is deployed.

use crate::measure::{Bench, LATENCY_MS, Sample, heading, median};
use crate::tools::Tool;

const PEER_ROUNDS: usize = 3;
/// Enough to show a stall.
const OWN_ROUNDS: usize = 10;

/// One tool's steps on one new cluster.
struct Round {
    install: Sample,
    rerun: Sample,
    change: Sample,
    check: Option<Sample>,
}

type Step = fn(&Round) -> Option<Sample>;

const STEPS: [(&str, Step); 4] = [
    ("empty cluster to deployed", |round| Some(round.install)),
    ("rerun, nothing changed", |round| Some(round.rerun)),
    ("one value changed", |round| Some(round.change)),
    ("readiness check", |round| round.check),
];

fn one_round(tool: Tool, latency_ms: u64) -> Round {
    let bench = Bench::real(latency_ms);
    tool.prepare(&bench);
    let install = bench.time(&tool.install(&bench));
    let status = &bench.cluster.get("applications/argocd/root-green")["status"];
    assert!(status["sync"]["status"] == "Synced" && status["health"]["status"] == "Healthy");

    let rerun = bench.time(&tool.converge(&bench));
    let check = tool.check().map(|script| bench.time(&script));
    bench.change_one_value();
    let change = bench.time(&tool.converge(&bench));
    assert!(bench.cluster.get("configmaps/argocd/argocd-cm")["data"]["timeout.reconciliation"] == "60s");

    let round = Round {
        install,
        rerun,
        change,
        check,
    };
    let seconds = STEPS.map(|(_, step)| step(&round).map_or(f64::NAN, |sample| sample.seconds));
    eprintln!("{} at {latency_ms} ms: {seconds:.2?}", tool.name());
    round
}

fn median_of(rounds: &[Round], step: Step) -> Option<Sample> {
    let samples: Option<Vec<Sample>> = rounds.iter().map(step).collect();
    samples.map(median)
}

/// The first of `results` is argoboot's.
fn print_table(latency_ms: u64, results: &[Vec<Round>]) {
    let mut columns = vec!["Step"];
    columns.extend(Tool::ALL.map(Tool::name));
    columns.push("Against the fastest peer");
    heading(&format!("The standard job, at {latency_ms} ms"), &columns);

    let mut peaks = vec![0.0_f64; results.len()];
    for (name, step) in STEPS {
        let (mut cells, mut times) = (Vec::new(), Vec::new());
        for (rounds, peak) in results.iter().zip(&mut peaks) {
            let Some(sample) = median_of(rounds, step) else {
                cells.push("none".into());
                continue;
            };
            cells.push(format!("{:.2} s", sample.seconds));
            times.push(sample.seconds);
            *peak = peak.max(sample.mebibytes);
        }
        let fastest = times[1..].iter().copied().fold(f64::MAX, f64::min);
        println!("| {name} | {} | {:.1}x |", cells.join(" | "), fastest / times[0]);
    }
    let peaks: Vec<String> = peaks.iter().map(|peak| format!("{peak:.0} MiB")).collect();
    println!("| peak memory | {} | |", peaks.join(" | "));

    let installs = || results[0].iter().map(|round| round.install);
    let slowest = installs().map(|sample| sample.seconds).fold(0.0, f64::max);
    let ratio = slowest / median(installs()).seconds;
    println!("\nThe slowest of argoboot's {OWN_ROUNDS} installs took {slowest:.2} s, {ratio:.2}x the median.");
}

pub fn run() {
    for latency_ms in [LATENCY_MS, 0] {
        let mut results: Vec<Vec<Round>> = Tool::ALL.map(|_| Vec::new()).into();
        // In turns, so that a slow spell of the machine doesn't fall on one tool.
        for turn in 0..OWN_ROUNDS {
            for (tool, rounds) in Tool::ALL.into_iter().zip(&mut results) {
                if tool == Tool::Argoboot || (turn % 3 == 0 && rounds.len() < PEER_ROUNDS) {
                    rounds.push(one_round(tool, latency_ms));
                }
            }
        }
        print_table(latency_ms, &results);
    }
}
