//! A plan as people read it: what matters most first, and each repeated change once.

use std::collections::BTreeMap;

use console::style;

use super::changes::{Section, by_unit, line, look, not_made, remarks, summary};
use super::{Output, diff, printable};
use crate::commands::report::{ObjectReport, Report};
use crate::plan::Action;
use crate::plan::diff::FieldChange;
use crate::support::json::text_of;
use crate::yaml::{Dialect, emit};

/// A change that this many objects have is shown once.
const FEWEST_FOLDED: usize = 3;
const MAX_NAMED: usize = 3;
const MAX_RESTARTS_NAMED: usize = 8;

/// The objects that have each change, by the change's text.
type Repeats<'r> = BTreeMap<String, Vec<&'r ObjectReport>>;

fn is_image(field: &FieldChange) -> bool {
    field.path.ends_with(".image") && field.before.is_string() && field.after.is_string()
}

/// Its only purpose is to restart pods, which the plan says in words.
fn is_checksum(field: &FieldChange) -> bool {
    field.path.starts_with("spec.template.metadata.annotations[\"checksum/")
}

/// The objects that have each of the changes that `describe` gives a text for.
fn gather<'r>(report: &'r Report, describe: impl Fn(&FieldChange) -> Option<String>) -> Repeats<'r> {
    let mut repeats = Repeats::new();
    for object in &report.objects {
        for text in object.fields.iter().filter_map(&describe) {
            let objects = repeats.entry(text).or_default();
            if objects.last().is_none_or(|last| last.id != object.id) {
                objects.push(object);
            }
        }
    }
    repeats
}

/// What `up` won't do without a flag or a yes.
pub(super) fn obstacles(report: &Report) -> String {
    let mut text = String::new();
    for danger in &report.harms {
        let need = format!("needs confirmation or {}:", printable(&danger.flag()));
        text += &format!("{} {}\n", style(need).red(), printable(&danger.message));
    }
    if let Some(mismatch) = &report.mismatch {
        text += &format!("{} {}\n", style("needs --rename:").red(), printable(mismatch));
    }
    text
}

pub(super) fn warnings(report: &Report) -> String {
    let line = |warning: &String| format!("{} {}\n", style("warning:").yellow().bold(), printable(warning));
    report.warnings.iter().map(line).collect()
}

pub(super) fn images(report: &Report) -> String {
    let describe = |field: &FieldChange| {
        let (before, after) = (printable(&text_of(&field.before)), printable(&text_of(&field.after)));
        Some(format!("{} -> {}", style(before).red(), style(after).green())).filter(|_| is_image(field))
    };
    let mut text = String::new();
    for (change, objects) in gather(report, describe) {
        let names = crate::plan::first_of(objects.iter().map(|object| object.id.name.clone()).collect(), MAX_NAMED);
        text += &format!(
            "  {} {change} {}\n",
            style("~").yellow(),
            style(format!("({})", printable(&names))).dim()
        );
    }
    text
}

pub(super) fn restarts(report: &Report) -> String {
    let mut text = String::new();
    let restarted = report.objects.iter().filter(|object| object.restarts);
    let names: Vec<String> = restarted.map(|object| printable(&object.id.name)).collect();
    if !names.is_empty() {
        let count = format!(
            "restarts {} workload{}",
            names.len(),
            if names.len() == 1 { "" } else { "s" }
        );
        let names = style(format!("({})", crate::plan::first_of(names, MAX_RESTARTS_NAMED))).dim();
        text += &format!("  {} {count} {names}\n", style("~").yellow());
    }
    text
}

fn with_fields(object: &ObjectReport, fields: &[String]) -> String {
    let mut text = line(object, false) + &fields.concat();
    if object.omitted > 0 {
        text += &format!("      ~ {} field(s) of its schema\n", object.omitted);
    }
    for path in &object.unknown {
        text += &format!("      {} {}\n", style("?").magenta(), printable(path));
    }
    text
}

fn unit_lines(objects: &[&ObjectReport], folded: &Repeats<'_>, is_verbose: bool) -> String {
    let (mut text, mut alike) = (String::new(), Vec::new());
    for object in objects
        .iter()
        .filter(|object| is_verbose || object.action != Action::Unknown)
    {
        let shown = object.fields.iter().filter(|field| is_verbose || !is_checksum(field));
        let mut fields: Vec<String> = shown.map(diff::field).collect();
        let has_fields = !fields.is_empty();
        fields.retain(|field| !folded.contains_key(field));
        let has_no_more = fields.is_empty() && object.omitted == 0 && object.unknown.is_empty();
        if object.action == Action::Update && has_fields && has_no_more {
            alike.push(object);
        } else {
            text += &with_fields(object, &fields);
        }
    }
    if alike.len() < FEWEST_FOLDED {
        text.extend(alike.into_iter().map(|object| line(object, false)));
    } else {
        let (sign, name, _, colour) = look(Action::Update);
        let mark = style(format!("{sign} {name:9}")).fg(colour);
        text += &format!(
            "  {mark} {} objects, with only the repeated changes (-v lists them)\n",
            alike.len()
        );
    }
    text
}

/// The repeated changes, and then each unit.
pub(super) fn sections(report: &Report, is_verbose: bool) -> Vec<Section> {
    let mut folded = gather(report, |field| (!is_checksum(field)).then(|| diff::field(field)));
    folded.retain(|_, objects| !is_verbose && objects.len() >= FEWEST_FOLDED);
    let mut repeated = String::new();
    for (change, objects) in &folded {
        let (first, rest) = change.split_once('\n').unwrap_or((change, ""));
        repeated += &format!(
            "{first} {}\n{rest}",
            style(format!("(in {} objects)", objects.len())).dim()
        );
    }
    let mut sections = by_unit(report, is_verbose, |objects| unit_lines(objects, &folded, is_verbose));
    sections.retain(|section| !section.lines.is_empty());
    let unknown = report
        .objects
        .iter()
        .filter(|object| !is_verbose && object.action == Action::Unknown);
    let names: Vec<String> = unknown.map(|object| printable(&object.id.to_string())).collect();
    if !names.is_empty() {
        sections.push(Section {
            title: "Depends on a secret".into(),
            lines: format!(
                "  {} {} (-v has their fields)\n",
                style("? unknown  ").magenta(),
                crate::plan::first_of(names, MAX_NAMED)
            ),
        });
    }
    if !repeated.is_empty() {
        sections.insert(
            0,
            Section {
                title: "Repeated changes".into(),
                lines: repeated,
            },
        );
    }
    sections
}

pub(super) fn new_objects(report: &Report) -> Section {
    let mut lines = String::new();
    for object in &report.objects {
        if let Some(content) = &object.content {
            lines += &format!("  {}\n", style(printable(&object.id.to_string())).bold());
            for line in printable(&emit(content, Dialect::Unfolded)).lines() {
                lines += &format!("    {} {line}\n", style("+").green());
            }
        }
    }
    Section {
        title: "Content of new objects".into(),
        lines,
    }
}

pub(super) fn verdict(report: &Report) -> &'static str {
    if report.changed {
        "Plan"
    } else if report.summary.contains_key(&Action::Unknown) {
        "No known changes"
    } else {
        "No changes"
    }
}

pub fn plan_text(report: &Report, is_verbose: bool) -> Output {
    let mut text = obstacles(report) + &warnings(report);
    for (title, lines) in [("Images", images(report)), ("Pods", restarts(report))] {
        if !lines.is_empty() {
            text += &Section {
                title: title.into(),
                lines,
            }
            .to_string();
        }
    }
    text.extend(sections(report, is_verbose).iter().map(Section::to_string));
    if is_verbose && report.objects.iter().any(|object| object.content.is_some()) {
        text += &new_objects(report).to_string();
    }
    text += &remarks(report);
    // In a terminal, only the end of a long plan is in sight.
    if !report.dangers.is_empty() {
        text += &format!(
            "{}\n",
            style(format!(
                "{} change(s) will need confirmation: see the top",
                report.dangers.len()
            ))
            .red()
        );
    }
    let verdict = style(verdict(report)).bold();
    Output::new(format!(
        "{text}{verdict}: {}{}",
        summary(report, false),
        not_made(report, false)
    ))
}
