//! A repository's `index.yaml`.

use std::collections::BTreeMap;

use crate::support::error::problem;
use anyhow::{Context, Result};
use memchr::memmem;
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub version: Option<String>,
    pub urls: Option<Vec<String>>,
    pub digest: Option<String>,
}

type Entries = BTreeMap<String, Option<Vec<Entry>>>;

#[derive(Deserialize)]
struct Index {
    entries: Entries,
}

/// The entries of `chart`. An index runs to tens of megabytes, so where it has Helm's layout only a part is parsed.
pub fn entries(index: &str, chart: &str, version: &str) -> Result<Vec<Entry>> {
    let section = section(index, chart);
    let narrowest = section.and_then(|section| exact_entry(section, chart, version));
    let from_part = narrowest
        .as_deref()
        .or(section)
        .and_then(|part| parse::<Entries>(part).ok());
    let mut entries = match from_part {
        Some(entries) => entries,
        None => {
            parse::<Index>(index)
                .context("its index.yaml is not a chart repository index")?
                .entries
        }
    };
    entries.remove(chart).flatten().ok_or_else(|| {
        problem(
            format!("it has no chart named {chart}"),
            crate::support::suggest::hint(chart, entries.keys().map(String::as_str)),
        )
    })
}

fn parse<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_events: 50_000_000, max_nodes: 25_000_000 },
        with_snippet: false,
    };
    Ok(serde_saphyr::from_str_with_options(text, options)?)
}

fn section<'i>(index: &'i str, chart: &str) -> Option<&'i str> {
    let heading = format!("\n  {chart}:\n");
    let section = &index[memmem::find(index.as_bytes(), heading.as_bytes())? + 1..];
    let is_inside = |line: &&str| line.starts_with("   ") || line.starts_with("  -") || line.trim().is_empty();
    let length: usize = section
        .split_inclusive('\n')
        .skip(1)
        .take_while(is_inside)
        .map(str::len)
        .sum();
    section.get(..heading.len() - 1 + length)
}

fn exact_entry(section: &str, chart: &str, version: &str) -> Option<String> {
    let line = format!("\n    version: {version}");
    let entry = section
        .split("\n  - ")
        .skip(1)
        .find(|entry| entry.trim_end().ends_with(&line))?;
    Some(format!("  {chart}:\n  - {entry}\n"))
}
