//! `status`, as one screen.

use console::{StyledObject, style};

use super::{Output, hanging, printable};
use crate::commands::status::{Item, Readiness, Status, TreeStatus, UnitStatus};

/// Past this many in one unit, what is ready is counted and not listed.
const MAX_READY_LISTED: usize = 12;
/// Past this many, the apps that aren't ready are counted too.
const MAX_APPS_LISTED: usize = 50;
const WIDTH: usize = 80;

fn coloured(readiness: Readiness, text: String) -> StyledObject<String> {
    match readiness {
        Readiness::Ready => style(text).green(),
        Readiness::Drifted | Readiness::Interrupted => style(text).yellow(),
        _ => style(text).red(),
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn item_line(item: &Item, namespace: &str) -> String {
    let name = if item.id.namespace == namespace {
        format!("{} {}", item.id.kind, item.id.name)
    } else {
        item.id.to_string()
    };
    let mark = coloured(item.status, format!("{:9}", item.status));
    if 14 + name.len() + item.detail.len() <= WIDTH && !item.detail.contains('\n') {
        format!("  {mark} {name}: {}\n", printable(&item.detail))
    } else {
        format!("  {mark} {name}:\n{:14}{}\n", "", hanging(&item.detail, 12))
    }
}

fn unit_lines(unit: &UnitStatus, namespace: &str, is_verbose: bool) -> String {
    let chart = unit
        .chart
        .iter()
        .chain(&unit.version)
        .map(|word| format!(" {word}"))
        .collect::<String>();
    let objects = if unit.objects > 0 {
        format!(", {}", counted(unit.objects, "object"))
    } else {
        String::new()
    };
    let owner = unit
        .handed_over_to
        .iter()
        .map(|application| format!(", handed over to the Application {application}"));
    let readiness = coloured(unit.status, unit.status.to_string());
    let mut text = format!(
        "{}:{chart} {readiness}{objects}{}\n",
        style(&unit.name).bold(),
        owner.collect::<String>()
    );
    let ready = unit.items.iter().filter(|item| item.status == Readiness::Ready).count();
    let lists_ready = is_verbose || ready <= MAX_READY_LISTED;
    text.extend(
        unit.items
            .iter()
            .filter(|item| lists_ready || item.status != Readiness::Ready)
            .filter(|item| is_verbose || !item.is_held_up)
            .map(|item| item_line(item, namespace)),
    );
    if !lists_ready {
        text += &format!(
            "  {} {ready} more, which -v lists\n",
            coloured(Readiness::Ready, format!("{:9}", Readiness::Ready))
        );
    }
    text
}

fn tree_lines(tree: &TreeStatus, namespace: &str, is_verbose: bool) -> String {
    let total = tree.applications + tree.application_sets;
    let readiness = if tree.ready == total {
        Readiness::Ready
    } else {
        Readiness::NotReady
    };
    let mut text = format!(
        "{}: {} ({}, {})\n",
        style("app tree").bold(),
        coloured(readiness, format!("{} of {total} ready", tree.ready)),
        counted(tree.applications, "Application"),
        counted(tree.application_sets, "ApplicationSet")
    );
    let items: Vec<&Item> = tree
        .items
        .iter()
        .filter(|item| is_verbose || !item.is_held_up)
        .collect();
    let shown = if is_verbose {
        items.len()
    } else {
        items.len().min(MAX_APPS_LISTED)
    };
    for item in &items[..shown] {
        text += &item_line(item, namespace);
    }
    if shown < items.len() {
        text += &format!("  and {} more, which -v lists\n", items.len() - shown);
    }
    text
}

pub fn status_text(status: &Status, is_verbose: bool) -> Output {
    let mut text = String::new();
    for outage in status.tree.iter().flat_map(|tree| &tree.outages) {
        let line = format!("Argo CD's {} is down: {}", outage.id, outage.detail);
        text += &format!("{}\n", hanging(&line, 2));
    }
    for unit in &status.units {
        text += &unit_lines(unit, &status.namespace, is_verbose);
    }
    text.extend(
        status
            .tree
            .iter()
            .map(|tree| tree_lines(tree, &status.namespace, is_verbose)),
    );
    text.extend(
        status
            .notes
            .iter()
            .map(|note| format!("{} {}\n", style("note:").cyan(), printable(note))),
    );
    text.extend(status.url.iter().map(|url| format!("URL: {url}\n")));
    let verdict = coloured(status.status, status.status.to_string()).bold();
    Output::new(format!(
        "{text}Status: {verdict} (bootstrap `{}` in the namespace {})\n",
        status.name, status.namespace
    ))
}
