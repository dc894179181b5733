//! What `up` and `down` report as text, and the lines that a plan shares with them.

use console::{Color, StyledObject, style};

use super::{Output, hanging, printable};
use crate::commands::down::Removed;
use crate::commands::login::{Login, Password};
use crate::commands::report::{ObjectReport, Outcome, Report};
use crate::plan::{Action, NotMade};

/// Past this many in one unit, `up` counts what it created or adopted and doesn't list it.
const MAX_LISTED: usize = 10;
const HOOK_HELPERS: [&str; 5] = [
    "ServiceAccount",
    "Role",
    "RoleBinding",
    "ClusterRole",
    "ClusterRoleBinding",
];

/// Lines under a heading.
pub(super) struct Section {
    pub title: String,
    pub lines: String,
}

impl std::fmt::Display for Section {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}\n{}", style(&self.title).bold(), self.lines)
    }
}

/// An action's sign, its name, its name once done, and its colour.
pub(super) fn look(action: Action) -> (&'static str, &'static str, &'static str, Color) {
    match action {
        Action::Create => ("+", "create", "created", Color::Green),
        Action::Update => ("~", "update", "updated", Color::Yellow),
        Action::Repair => ("!", "repair", "repaired", Color::Yellow),
        Action::Adopt => ("<", "adopt", "adopted", Color::Cyan),
        Action::Recreate => ("±", "recreate", "recreated", Color::Red),
        Action::Prune => ("-", "prune", "pruned", Color::Red),
        Action::Keep => ("=", "keep", "kept", Color::Cyan),
        Action::Unknown => ("?", "unknown", "unknown", Color::Magenta),
        Action::HandedOver => (">", "handed over", "handed over", Color::Cyan),
        Action::Unchanged => (" ", "unchanged", "unchanged", Color::White),
    }
}

pub(super) fn line(object: &ObjectReport, is_done: bool) -> String {
    let (sign, name, done, colour) = look(object.action);
    let reason = if object.reason.is_empty() {
        String::new()
    } else {
        format!(" ({})", printable(&object.reason))
    };
    format!(
        "  {} {}{}\n",
        style(format!("{sign} {:9}", if is_done { done } else { name })).fg(colour),
        object.id,
        style(reason).dim()
    )
}

pub(super) fn summary(report: &Report, is_done: bool) -> String {
    let counts = report.summary.iter().map(|(action, count)| match look(*action) {
        (_, name, done, _) if !is_done && name != done => format!("{count} to {name}"),
        (_, _, done, _) => format!("{count} {done}"),
    });
    Some(counts.collect::<Vec<String>>().join(", "))
        .filter(|text| !text.is_empty())
        .unwrap_or_else(|| "no objects".into())
}

pub(super) fn by_unit(
    report: &Report,
    is_verbose: bool,
    describe: impl Fn(&[&ObjectReport]) -> String,
) -> Vec<Section> {
    let mut sections = Vec::new();
    // A chart may have nothing but hooks.
    let mut units: Vec<&String> = Vec::new();
    for unit in report
        .objects
        .iter()
        .map(|object| &object.unit)
        .chain(report.hooks.iter().map(|hook| &hook.unit))
    {
        if !units.contains(&unit) {
            units.push(unit);
        }
    }
    let shows_all_hooks = is_verbose || report.result == Outcome::Planned;
    for unit in units {
        let objects = report.objects.iter().filter(|object| object.unit == *unit);
        let shown: Vec<&ObjectReport> = objects
            .filter(|object| is_verbose || object.action < Action::HandedOver)
            .collect();
        let (mut hooks, mut helpers) = (String::new(), 0);
        let mark = style("* hook     ").cyan();
        for hook in report
            .hooks
            .iter()
            .filter(|hook| hook.unit == *unit && (shows_all_hooks || crate::render::hook::runs(&hook.id)))
        {
            if !is_verbose && HOOK_HELPERS.contains(&hook.id.kind.as_str()) {
                helpers += 1;
            } else {
                hooks += &format!("  {mark} {} ({})\n", hook.id, hook.event);
            }
        }
        if helpers > 0 {
            hooks += &format!("  {mark} {helpers} object(s) for the hooks' accounts and roles (-v lists them)\n");
        }
        if !shown.is_empty() || !hooks.is_empty() {
            sections.push(Section {
                title: unit.clone(),
                lines: describe(&shown) + &hooks,
            });
        }
    }
    sections
}

/// For the end of the closing line, with a line for each change below it.
pub(super) fn not_made(report: &Report, is_done: bool) -> String {
    if report.not_made.is_empty() {
        return ".\n".into();
    }
    let verb = if is_done { "were NOT made" } else { "will NOT be made" };
    let mut text = format!(", but these changes {verb}. Make them in Git, or pass --reclaim:\n");
    for NotMade {
        change, application, ..
    } in &report.not_made
    {
        text += &format!(
            "  {} (Argo CD's Application {} syncs it)\n",
            style(change).yellow(),
            printable(application)
        );
    }
    text
}

pub(super) fn remarks(report: &Report) -> String {
    let notes: String = report
        .notes
        .iter()
        .map(|note| format!("{} {}\n", style("note:").cyan(), printable(note)))
        .collect();
    let blocks = report.terraform.iter().map(|blocks| {
        format!("\nMake Terraform forget these without destroying them: put the blocks below in their place, and apply.\n\n{blocks}\n")
    });
    notes + &blocks.collect::<String>()
}

pub(super) fn up_sections(report: &Report, is_verbose: bool) -> Vec<Section> {
    let counted = |objects: &[&ObjectReport]| {
        let mut text = String::new();
        for action in report.summary.keys() {
            let (sign, _, done, colour) = look(*action);
            let same: Vec<&&ObjectReport> = objects.iter().filter(|object| object.action == *action).collect();
            if same.len() > MAX_LISTED
                && !is_verbose
                && matches!(action, Action::Create | Action::Adopt | Action::Update)
            {
                text += &format!(
                    "  {} {} objects\n",
                    style(format!("{sign} {done:9}")).fg(colour),
                    same.len()
                );
            } else {
                text.extend(same.into_iter().map(|object| line(object, true)));
            }
        }
        text
    };
    by_unit(report, is_verbose, counted)
}

pub(super) fn up_verdict(report: &Report, seconds: f64) -> StyledObject<String> {
    match report.result {
        Outcome::TimedOut => style(format!("Not ready after {seconds:.0}s")).red(),
        Outcome::Applied => style(format!("Applied in {seconds:.1}s, without waiting")).green(),
        _ if !report.changed && report.not_made.is_empty() => {
            style(format!("Ready in {seconds:.1}s, with nothing to change")).green()
        }
        _ => style(format!("Ready in {seconds:.1}s")).green(),
    }
}

/// What isn't ready, or else how to log in to a new Argo CD.
pub(super) fn up_ending(report: &Report, is_verbose: bool) -> String {
    let mut text = String::new();
    for pending in &report.pending {
        text += &format!(
            "  {}\n",
            hanging(&format!("{}: {}", pending.subject, pending.reason), 2)
        );
    }
    text.extend(
        report
            .rollback
            .iter()
            .map(|rollback| format!("{}\n", printable(&rollback.to_string()))),
    );
    text.extend(
        report
            .argocd
            .iter()
            .filter(|_| report.result != Outcome::TimedOut && (is_verbose || report.is_argocd_new))
            .map(login),
    );
    text
}

pub fn up_text(report: &Report, is_verbose: bool, seconds: f64) -> Output {
    let sections: String = up_sections(report, is_verbose).iter().map(Section::to_string).collect();
    let (verdict, counts) = (up_verdict(report, seconds).bold(), summary(report, true));
    Output::new(format!(
        "{sections}{}{verdict}: {counts}{}{}",
        remarks(report),
        not_made(report, true),
        up_ending(report, is_verbose)
    ))
}

fn login(login: &Login) -> String {
    let local = &login.local_url;
    let place = match (&login.url, &login.port_forward) {
        (Some(url), Some(command)) => format!("Open {url}\nOr run `{command}`, and open {local}\n"),
        (Some(url), None) => format!("Open {url}\n"),
        (None, Some(command)) => format!("Run  {command}\nOpen {local}\n"),
        (None, None) => return String::new(),
    };
    let password = match login.password {
        Some(Password::Git) => "the password whose hash is in Git",
        Some(Password::Config) => "the config's admin_password",
        Some(Password::Generated) => "the password from `argoboot password`",
        Some(Password::Other) => "the password that you have for it",
        None => return place,
    };
    format!("{place}Log in as admin, with {password}.\n")
}

pub fn removal_text(removal: &Removed) -> Output {
    if removal.removed.is_empty() && removal.kept.is_empty() {
        return Output::new(format!(
            "Nothing to remove: the bootstrap `{}` has no objects here.\n",
            removal.name
        ));
    }
    let mut kept: String = removal.kept.iter().map(|id| format!("  = kept {id}\n")).collect();
    kept.extend(removal.applications.iter().map(|id| format!("  - deleted {id}\n")));
    kept.extend(
        removal
            .notes
            .iter()
            .map(|note| format!("{} {}\n", style("note:").cyan(), printable(note))),
    );
    let verdict = style(format!("Removed {} objects", removal.removed.len()))
        .green()
        .bold();
    let hooks: String = removal.hooks.iter().map(|id| format!("  * hook {id}\n")).collect();
    let (kept, caveat) = (
        kept + &hooks,
        if hooks.is_empty() {
            ""
        } else {
            ", unless a hook deleted them"
        },
    );
    if removal.dangers.is_empty() {
        return Output::new(format!("{kept}{verdict}. Namespaces, CRDs and volumes stay{caveat}.\n"));
    }
    let lost = removal.dangers.join("\n  ");
    Output::new(format!(
        "{kept}{verdict}. Namespaces and CRDs stay, but not every volume:\n  {lost}\n"
    ))
}
