#![no_main]

use argoboot::helm::{self, Chart, Files, Offline, Installation, Seed};

const VALUES: &str = include_str!("../../tests/fixtures/template-values.yaml");

libfuzzer_sys::fuzz_target!(|template: &str| {
    let files = [("Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}"), ("values.yaml", VALUES), ("files/a.txt", "a\n"), ("templates/t.yaml", template)];
    let chart = Chart::load(Files::from(files.map(|(name, text)| (name.into(), text.into())))).unwrap();
    let release = Installation { name: "r".into(), namespace: "n".into(), revision: 1, seed: Seed { key: [0; 32], now: Default::default() }, masker: Default::default(), skips_schema: false };
    drop(helm::render(chart, &Default::default(), &release, &Offline::new("1.34.3").unwrap()));
});
