//! `-o markdown`, for a pull request or a job's summary. Whatever came from a cluster or a config stands in a code block.

use super::changes::{self, Section};
use super::{Output, plan, printable, status};
use crate::commands::report::{Outcome, Report};
use crate::commands::status::{Readiness, Status};
use crate::secrets::masking::Masker;

/// A GitHub comment holds 65,536 characters, and whoever posts it may add a few.
const MAX_BYTES: usize = 64_000;
/// For a block's tags, its fences and the line that says what was cut.
const FRAME_BYTES: usize = 200;
/// A longer run of backticks is broken up, so that no fence has to be longer.
const FENCE: &str = "``````````";

pub struct Page {
    /// Has only our own words and numbers.
    heading: String,
    /// For scripts, in a comment.
    facts: String,
    /// Each may be empty.
    open: Vec<Section>,
    folded: Vec<Section>,
}

fn section(title: &str, lines: String) -> Section {
    Section {
        title: title.into(),
        lines,
    }
}

fn remarks(report: &Report, is_done: bool) -> Section {
    let mut lines = changes::remarks(report);
    if !report.not_made.is_empty() {
        lines += changes::not_made(report, is_done).trim_start_matches(", but ");
    }
    section("Notes", lines)
}

impl Page {
    pub fn of_plan(report: &Report, is_verbose: bool) -> Self {
        let mut folded = plan::sections(report, is_verbose);
        folded.push(plan::new_objects(report));
        Self {
            heading: format!("{}: {}", plan::verdict(report), changes::summary(report, false)),
            facts: format!("changed={}", report.changed),
            open: vec![
                section("Needs consent", plan::obstacles(report)),
                section("Warnings", plan::warnings(report)),
                section("Images", plan::images(report)),
                section("Pods", plan::restarts(report)),
                remarks(report, false),
            ],
            folded,
        }
    }

    pub fn of_up(report: &Report, is_verbose: bool, seconds: f64) -> Self {
        Self {
            heading: format!(
                "{}: {}",
                changes::up_verdict(report, seconds),
                changes::summary(report, true)
            ),
            facts: format!("changed={} ready={}", report.changed, report.result == Outcome::Ready),
            open: vec![
                section("Result", changes::up_ending(report, is_verbose)),
                section("Warnings", plan::warnings(report)),
                remarks(report, true),
            ],
            folded: changes::up_sections(report, is_verbose),
        }
    }

    pub fn of_status(status: &Status, is_verbose: bool) -> Self {
        let is_ready = status.status == Readiness::Ready;
        let details = vec![section("Details", status::status_text(status, is_verbose).text)];
        let (open, folded) = if is_ready {
            (Vec::new(), details)
        } else {
            (details, Vec::new())
        };
        Self {
            heading: format!("Status: {}", status.status),
            facts: format!("ready={is_ready}"),
            open,
            folded,
        }
    }

    pub fn of_error(error: &anyhow::Error) -> Self {
        let hint = crate::support::error::hint_of(error).map(|hint| format!("hint: {hint}\n"));
        Self {
            heading: "Failed".into(),
            facts: "ready=false".into(),
            open: vec![section("Error", format!("{error:#}\n{}", hint.unwrap_or_default()))],
            folded: Vec::new(),
        }
    }

    /// `among` pages share one comment.
    pub fn render(self, environment: Option<&str>, among: usize, masker: &Masker) -> Output {
        let label = environment
            .map(|name| format!(" for {}", escaped(name)))
            .unwrap_or_default();
        let mut text = format!(
            "<!-- argoboot {} -->\n### argoboot{label}: {}\n",
            self.facts,
            printable(&self.heading)
        );
        let mut room = (MAX_BYTES / among.max(1)).saturating_sub(text.len() + FRAME_BYTES);
        let mut blocks: Vec<(bool, String, String)> = Vec::new();
        for (is_folded, sections) in [(false, self.open), (true, self.folded)] {
            for Section { title, lines } in sections.into_iter().filter(|section| !section.lines.is_empty()) {
                // Before it is cut, since a part of a secret wouldn't be recognised.
                let lines = printable(&masker.mask(&lines)).replace(FENCE, "````` `````");
                blocks.push((is_folded, escaped(&masker.mask(&title)), as_diff(&lines)));
            }
        }
        for (index, (is_folded, title, lines)) in blocks.iter().enumerate() {
            let Some(free) = room.checked_sub(FRAME_BYTES + title.len()) else {
                text += &format!("\n{} more section(s) don't fit here.\n", blocks.len() - index);
                break;
            };
            // A long block leaves up to half of the room to those after it.
            let later: usize = blocks[index + 1..]
                .iter()
                .map(|(_, title, lines)| FRAME_BYTES + title.len() + lines.len())
                .sum();
            let code = fenced(lines, free - later.min(free / 2));
            let block = if *is_folded {
                format!("\n<details><summary>{title}</summary>\n\n{code}\n</details>\n")
            } else {
                format!("\n**{title}**\n\n{code}")
            };
            room = room.saturating_sub(block.len());
            text += &block;
        }
        Output::verbatim(text + "\n")
    }
}

/// As text, both in Markdown and in HTML.
fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for letter in text.chars() {
        if letter.is_alphanumeric() || " -/".contains(letter) {
            escaped.push(letter);
        } else {
            escaped += &format!("&#{};", u32::from(letter));
        }
    }
    escaped
}

/// GitHub colours a line by its first character.
fn as_diff(lines: &str) -> String {
    let mut text = String::new();
    for line in lines.lines() {
        let indent = &line[..line.len() - line.trim_start().len()];
        match line.trim_start().split_once(' ') {
            Some((sign @ ("+" | "-"), rest)) => text += &format!("{sign}{indent} {rest}\n"),
            // Only our own comment may start a line so, since scripts read it.
            _ if line.starts_with('<') => text += &format!(" {line}\n"),
            _ => text += &format!("{line}\n"),
        }
    }
    text
}

fn fenced(lines: &str, max_bytes: usize) -> String {
    let mut kept = &lines[..lines.floor_char_boundary(max_bytes)];
    let mut cut = String::new();
    if kept.len() < lines.len() {
        kept = kept.rfind('\n').map_or("", |end| &kept[..=end]);
        cut = format!(
            "... and {} more lines, which don't fit here\n",
            lines[kept.len()..].lines().count()
        );
    }
    let longest = kept.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}diff\n{kept}{cut}{fence}\n")
}
