//! Times the release binary and its real peers in one run, each on a new testbed cluster. Prints Markdown tables.
//!
//! Arguments choose sections: standard, render, other, sources, scale. It needs the corpus, and GNU time for peak memory.
//! `standard` runs on a real node, and so needs root.

#[path = "../../tests/testbed/mod.rs"]
mod testbed;

mod measure;
mod other;
mod render;
mod scale;
mod sources;
mod standard;
mod tools;

fn main() {
    assert!(
        testbed::corpus().join("cases.tsv").exists(),
        "the benchmark needs the corpus: set ARGOBOOT_CORPUS"
    );
    let chosen: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if testbed::node::is_isolated() {
        return standard::one_round(&chosen[0]);
    }
    let sections: [(&str, fn()); 5] = [
        ("standard", standard::run),
        ("render", render::run),
        ("other", other::run),
        ("sources", sources::run),
        ("scale", scale::run),
    ];
    sections
        .iter()
        .filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|word| word == name))
        .for_each(|(_, run)| run());
}
