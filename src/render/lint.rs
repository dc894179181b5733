//! Known mistakes in chart values. What can't work is an error, and what is only suspect is a warning.

use anyhow::Error;
use serde_json::Value;

use super::Object;
use crate::config::{Documents, Place};
use crate::helm::Chart;
use crate::helm::values::Table;
use crate::k8s::object::Kind as ObjectKind;
use crate::support::error::with_hint;
use crate::support::json::{Fields, visit_scalars};
use crate::yaml::{self, Kind, Node, Resolved};

/// A key in a values file. List items count as keys of their list.
struct Setting<'v> {
    path: Vec<&'v str>,
    key: &'v Node,
    value: &'v Node,
    place: Place,
}

impl Setting<'_> {
    fn name(&self) -> String {
        self.path.join(".")
    }

    fn plain(&self) -> Option<&str> {
        if let Kind::Plain(text) = &self.value.kind {
            Some(text)
        } else {
            None
        }
    }
}

fn settings(layers: &[Documents]) -> Vec<Setting<'_>> {
    fn collect<'v>(node: &'v Node, path: &[&'v str], layer: &Documents, found: &mut Vec<Setting<'v>>) {
        if let Kind::List(items) = &node.kind {
            for item in items {
                collect(item, &[path, &["[]"]].concat(), layer, found);
            }
        }
        for (key, value) in node.entries().iter().filter(|(key, _)| !key.is_merge_key()) {
            let path = [path, &[key.text().unwrap_or_default()]].concat();
            found.push(Setting {
                path: path.clone(),
                key,
                value,
                place: layer.source.at(key.at),
            });
            collect(value, &path, layer, found);
        }
    }
    let mut found = Vec::new();
    for layer in layers {
        for node in &layer.nodes {
            collect(node, &[], layer, &mut found);
        }
    }
    found
}

#[derive(Default)]
pub struct Findings {
    pub warnings: Vec<String>,
    /// These stop `plan` and `up`. `render` shows what Helm would, so to it they are warnings too.
    pub errors: Vec<Error>,
}

/// These depend on how a value is spelled, which is no input of the render. So they are found on every run.
pub fn bare_words(layers: &[Documents]) -> Vec<String> {
    let mut warnings = Vec::new();
    for setting in settings(layers) {
        let key = if let Kind::Plain(key) = &setting.key.kind {
            bare_word(key)
        } else {
            None
        };
        for text in key.into_iter().chain(setting.plain().and_then(bare_word)) {
            warnings.push(format!("{}: {text}", setting.place));
        }
    }
    warnings
}

pub fn before_render(layers: &[Documents], values: &Table, chart: &Chart, is_argocd: bool) -> Findings {
    let mut findings = Findings::default();
    for setting in settings(layers) {
        let mut warnings = Vec::new();
        let mut errors = vec![leading_zero(&setting)];
        if is_argocd {
            warnings.push(nested_setting(&setting).or_else(|| unknown_key(&setting, chart)));
            errors.push(plain_password(&setting, values));
        }
        findings.warnings.extend(
            warnings
                .into_iter()
                .flatten()
                .map(|text| format!("{}: {text}", setting.place)),
        );
        findings
            .errors
            .extend(errors.into_iter().flatten().map(|text| setting.place.error(text)));
    }
    findings
}

/// A file mode is meant as octal. Anything longer is an ID.
fn leading_zero(setting: &Setting<'_>) -> Option<Error> {
    setting
        .plain()
        .filter(|text| text.len() > 5 && text.starts_with('0') && text.bytes().all(|b| b.is_ascii_digit()))?;
    Some(with_hint(
        format!("Helm reads {} as a number, and loses its digits", setting.name()),
        "quote it",
    ))
}

fn bare_word(text: &str) -> Option<String> {
    match yaml::resolve(text) {
        Resolved::Bool(flag) if !text.eq_ignore_ascii_case(&flag.to_string()) => {
            Some(format!("Helm reads a bare `{text}` as {flag}; quote it if it is text"))
        }
        _ => None,
    }
}

fn plain_password(setting: &Setting<'_>, values: &Table) -> Option<Error> {
    (setting.path == ["configs", "secret", "argocdServerAdminPassword"]).then_some(())?;
    let effective = values.get("configs")?.text("/secret/argocdServerAdminPassword");
    (!effective.is_empty() && !effective.starts_with("$2") && !crate::secrets::stand_ins::is_in(effective))
        .then_some(())?;
    Some(with_hint(
        format!("{} takes a bcrypt hash", setting.name()),
        "for plain text, use `argocd.admin_password`",
    ))
}

fn nested_setting(setting: &Setting<'_>) -> Option<String> {
    let ["configs", section @ ("cm" | "params" | "rbac"), key] = setting.path[..] else {
        return None;
    };
    let (inner, _) = setting.value.entries().first().filter(|_| key != "annotations")?;
    Some(format!(
        "configs.{section} takes flat keys with text values, so this map has no effect; write `{key}.{}: ...`, or text after `|`",
        inner.text()?
    ))
}

/// The chart has no schema, so a key counts as ignored if neither its defaults nor its templates know it.
fn unknown_key(setting: &Setting<'_>, chart: &Chart) -> Option<String> {
    let (key, parents) = setting.path.split_last()?;
    let is_for_subchart = chart
        .subcharts
        .iter()
        .any(|subchart| subchart.metadata.name == setting.path[0]);
    let siblings = parents
        .iter()
        .try_fold(&chart.values, |table, parent| table.get(*parent)?.as_object())?;
    if let (Some(Value::Bool(_)), Kind::List(_) | Kind::Map(_)) = (siblings.get(*key), &setting.value.kind) {
        return Some(format!(
            "{} is true or false in chart {}, and this counts as true",
            setting.name(),
            chart.metadata.version
        ));
    }
    let is_free_form =
        siblings.is_empty() || key.contains(['.', '/']) || parents.first() == Some(&"global") && parents.len() == 1;
    if siblings.contains_key(*key)
        || is_for_subchart
        || is_free_form
        || setting.value.is_null()
        || key.starts_with(['.', '_'])
        || key.starts_with("x-")
    {
        return None;
    }
    // A key is read by its full path, or through a parent that is copied whole.
    let lines_with = |reference: String, is_whole: bool| {
        let ends_there = move |after: &str| !after.starts_with(|c: char| c.is_alphanumeric() || (is_whole && c == '.'));
        let lines = chart
            .templates()
            .filter(|text| !text.contains("kind: CustomResourceDefinition"))
            .flat_map(str::lines);
        lines.filter(move |line| {
            line.match_indices(&reference)
                .any(|(at, _)| ends_there(&line[at + reference.len()..]))
        })
    };
    let by_path = |path: &[&str], is_whole: bool| lines_with(format!(".Values.{}", path.join(".")), is_whole);
    let is_copied = |line: &str| {
        !line.contains("include ")
            && ["toYaml", "toJson", "range ", "with ", "merge", "omit ", ":="]
                .iter()
                .any(|word| line.contains(word))
    };
    let is_passed_on = (1..=parents.len())
        .flat_map(|depth| by_path(&parents[..depth], true))
        .any(is_copied);
    if by_path(&setting.path, false).next().is_some() || is_passed_on {
        return None;
    }
    let nearest = crate::support::suggest::nearest(key, siblings.keys().map(String::as_str));
    let advice = nearest
        .map(|name| format!("; did you mean `{name}`?"))
        .unwrap_or_default();
    Some(format!(
        "chart {} ignores {}{advice}",
        chart.metadata.version,
        setting.name()
    ))
}

/// Helm reads numbers as floats, and prints large ones with an exponent.
pub fn after_render(layers: &[Documents], objects: &[Object], findings: &mut Findings) {
    for setting in settings(layers) {
        let Some(Resolved::Integer(number @ 1_000_000..)) = setting.plain().map(yaml::resolve) else {
            continue;
        };
        let mangled = yaml::format_float(number as f64);
        let Some(object) = objects
            .iter()
            .find(|object| !object.id.is(ObjectKind::Crd) && mentions(&object.body, &mangled))
        else {
            continue;
        };
        let message = format!("{} renders as {mangled} in {}", setting.name(), object.id);
        if ["ID", "Id", "_id", ".id"]
            .iter()
            .any(|suffix| setting.name().ends_with(suffix))
        {
            findings
                .errors
                .push(setting.place.error(with_hint(message, "quote it")));
        } else {
            findings
                .warnings
                .push(format!("{}: {message}; quote it to keep its digits", setting.place));
        }
    }
}

fn mentions(body: &Value, text: &str) -> bool {
    let mut found = body
        .entries("/data")
        .any(|(key, _)| body.secret_text(key).is_some_and(|data| data.contains(text)));
    visit_scalars(body, "", &mut |_, scalar| {
        found |= scalar.as_str().is_some_and(|scalar| scalar.contains(text))
    });
    found
}
