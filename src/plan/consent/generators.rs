//! Whether an ApplicationSet is sure to keep its Applications when a cluster changes.
//!
//! No generator is run. What a cluster gives to a set is its parameters, so the set is safe if each cluster generator
//! goes on selecting the cluster, and nothing that decides which Applications exist reads a parameter that changes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::support::json::{Fields, visit_scalars};

const LABEL: &str = "metadata.labels.";

/// What the cluster generator yields for one cluster, in the flat form.
pub type Parameters = BTreeMap<String, String>;

/// One cluster, before and after. `None` means that Argo CD doesn't know it.
pub struct Transition {
    pub before: Option<Parameters>,
    pub after: Option<Parameters>,
}

/// A generator that yields clusters.
struct Source<'s> {
    settings: &'s Value,
    /// The `selector` of its own entry and of each around it, outermost first.
    filters: Vec<&'s Value>,
    /// For one that isn't the first in a merge, and so only adjusts what that yields: whether that yields clusters too.
    adjusts_clusters: Option<bool>,
}

/// All that one of a set's generators depends on.
#[derive(Default)]
struct Reading<'s> {
    sources: Vec<Source<'s>>,
    /// The template expressions and keys that decide which Applications exist.
    deciding: Vec<String>,
}

struct Requirement<'r> {
    key: &'r str,
    operator: &'r str,
    values: Vec<&'r str>,
}

pub fn may_lose_applications(set: &Value, transition: &Transition) -> bool {
    readings(set).iter().any(|reading| reading.may_lose(transition))
}

/// The template expressions and keys that decide which Applications a set generates.
pub fn deciding_expressions(set: &Value) -> Vec<String> {
    readings(set).into_iter().flat_map(|reading| reading.deciding).collect()
}

fn readings(set: &Value) -> Vec<Reading<'_>> {
    let mut names = expressions(set.at("/spec/template/metadata/name"));
    let patch = set.at("/spec/templatePatch");
    if ["metadata:", "metadata\":"]
        .iter()
        .any(|key| patch.text("").contains(key))
    {
        names.extend(expressions(patch));
    }
    let mut readings = Vec::new();
    for generator in set.items("/spec/generators") {
        let mut reading = Reading {
            deciding: names.clone(),
            ..Reading::default()
        };
        reading.add(generator, &[], None);
        readings.push(reading);
    }
    readings
}

impl<'s> Reading<'s> {
    fn add(&mut self, generator: &'s Value, outer: &[&'s Value], adjusts_clusters: Option<bool>) {
        let filters = [outer, &[&generator["selector"]]].concat();
        for requirement in requirements(&generator["selector"]) {
            if !requirement.key.starts_with("metadata.") {
                self.deciding.push(requirement.key.into());
            }
        }
        self.deciding.extend(expressions(&generator["selector"]));
        for (kind, settings) in generator.entries("").filter(|(kind, _)| *kind != "selector") {
            self.deciding
                .extend(expressions(settings.at("/template/metadata/name")));
            match kind.as_str() {
                "clusters" | "clusterDecisionResource" => {
                    self.deciding.extend(expressions(&settings["selector"]));
                    self.sources.push(Source {
                        settings,
                        filters: filters.clone(),
                        adjusts_clusters,
                    });
                }
                "matrix" | "merge" => {
                    self.deciding
                        .extend(settings.items("/mergeKeys").iter().map(|key| key.text("").to_owned()));
                    let base = settings.at("/generators/0/clusters").is_object();
                    for (index, inner) in settings.items("/generators").iter().enumerate() {
                        self.add(
                            inner,
                            &filters,
                            if kind == "merge" && index > 0 {
                                Some(base)
                            } else {
                                adjusts_clusters
                            },
                        );
                    }
                }
                // In a matrix, its settings can be filled in from a cluster.
                _ => {
                    for (_, setting) in settings.entries("").filter(|(key, _)| *key != "template") {
                        self.deciding.extend(expressions(setting));
                    }
                }
            }
        }
    }

    fn may_lose(&self, Transition { before, after }: &Transition) -> bool {
        let all: BTreeSet<String> = before
            .iter()
            .chain(after)
            .flat_map(|side| side.keys().cloned())
            .collect();
        let value = |side: &Option<Parameters>, key: &String| side.as_ref().and_then(|side| side.get(key)).cloned();
        let differing: BTreeSet<String> = all
            .iter()
            .filter(|key| value(before, key) != value(after, key))
            .cloned()
            .collect();

        let mut changed = BTreeSet::new();
        for source in &self.sources {
            let was = before.as_ref().is_some_and(|before| source.may_select(before));
            let is = after.as_ref().is_some_and(|after| source.may_select(after));
            let flips = was != is || (was && source.may_flip(before, after));
            let values = source.settings.entries("/values");
            if flips && (source.adjusts_clusters.is_some() || source.settings["flatList"] == true) {
                changed.extend(values.map(|(key, _)| format!("values.{key}")));
                changed.extend(if source.adjusts_clusters == Some(true) {
                    differing.clone()
                } else {
                    all.clone()
                });
                changed.insert("clusters".into());
                // A flat list with no cluster left may make no Application.
                if was && source.adjusts_clusters.is_none() {
                    return true;
                }
            } else if was && flips {
                return true;
            } else if was {
                changed.extend(differing.iter().cloned());
                for (key, _) in values.filter(|(_, template)| reads_any(&expressions(template), &differing)) {
                    changed.insert(format!("values.{key}"));
                }
                if source.settings["flatList"] == true && !differing.is_empty() {
                    changed.insert("clusters".into());
                }
            }
        }
        reads_any(&self.deciding, &changed)
    }
}

impl Source<'_> {
    /// Each requirement on a cluster, the parameter that it tests, and whether Argo CD is sure to apply it.
    fn requirements(&self) -> Vec<(Requirement<'_>, String, bool)> {
        let mut all = Vec::new();
        for requirement in requirements(&self.settings["selector"]) {
            let parameter = format!("{LABEL}{}", requirement.key);
            all.push((requirement, parameter, true));
        }
        // Before 3.0, Argo CD applies the selectors of deeper generators only if the set asks for that.
        for (depth, filter) in self.filters.iter().enumerate() {
            for requirement in requirements(filter)
                .into_iter()
                .filter(|rule| rule.key.starts_with("metadata."))
            {
                let parameter = requirement.key.to_owned();
                all.push((requirement, parameter, depth < 2));
            }
        }
        all
    }

    fn may_select(&self, cluster: &Parameters) -> bool {
        let has_secret = cluster.keys().any(|key| key.starts_with(LABEL));
        if !has_secret && !requirements(&self.settings["selector"]).is_empty() {
            return false;
        }
        let is_met = |(rule, parameter, is_sure): &(Requirement<'_>, String, bool)| {
            !is_sure || rule.is_template() || rule.holds(cluster.get(parameter))
        };
        self.requirements().iter().all(is_met)
    }

    /// Whether a requirement that `may_select` has to pass over could stop holding.
    fn may_flip(&self, before: &Option<Parameters>, after: &Option<Parameters>) -> bool {
        let Some((before, after)) = before.as_ref().zip(after.as_ref()) else {
            return true;
        };
        self.requirements().iter().any(|(rule, parameter, _)| {
            if let Some((prefix, _)) = parameter.split_once("{{") {
                return before
                    .keys()
                    .chain(after.keys())
                    .any(|key| key.starts_with(prefix) && before.get(key) != after.get(key));
            }
            let (was, is) = (before.get(parameter), after.get(parameter));
            if rule.is_template() {
                was != is
            } else {
                rule.holds(was) && !rule.holds(is)
            }
        })
    }
}

fn requirements(selector: &Value) -> Vec<Requirement<'_>> {
    let mut all = Vec::new();
    for (key, value) in selector.entries("/matchLabels") {
        all.push(Requirement {
            key,
            operator: "In",
            values: vec![value.text("")],
        });
    }
    for rule in selector.items("/matchExpressions") {
        let values = rule.items("/values").iter().map(|value| value.text("")).collect();
        all.push(Requirement {
            key: rule.text("/key"),
            operator: rule.text("/operator"),
            values,
        });
    }
    all
}

impl Requirement<'_> {
    fn is_template(&self) -> bool {
        self.key.contains("{{") || self.values.iter().any(|value| value.contains("{{"))
    }

    fn holds(&self, value: Option<&String>) -> bool {
        let is_listed = value.is_some_and(|value| self.values.contains(&value.as_str()));
        match self.operator {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => value.is_some(),
            _ => value.is_none(),
        }
    }
}

/// What stands between `{{` and `}}`, anywhere in a value.
fn expressions(value: &Value) -> Vec<String> {
    let mut found = Vec::new();
    visit_scalars(value, "", &mut |_, scalar| {
        for rest in scalar.text("").split("{{").skip(1) {
            found.push(rest.split("}}").next().unwrap_or(rest).to_owned());
        }
    });
    found
}

fn reads_any(expressions: &[String], parameters: &BTreeSet<String>) -> bool {
    expressions
        .iter()
        .any(|expression| parameters.iter().any(|parameter| reads(expression, parameter)))
}

/// An expression reads a parameter if it names it, or takes a whole map that has it.
pub fn reads(expression: &str, parameter: &str) -> bool {
    let is_word = |letter: char| letter.is_alphanumeric() || "_-".contains(letter);
    let followers = |word: &str| -> Vec<&str> {
        let found = expression
            .match_indices(word)
            .map(|(at, _)| (&expression[..at], &expression[at + word.len()..]));
        found
            .filter(|(before, after)| !before.ends_with(is_word) && !after.starts_with(is_word))
            .map(|(_, after)| after)
            .collect()
    };
    let is_narrowed = |rest: &&str| rest.starts_with('.') || rest.trim_start().starts_with(['"', '`']);
    if expression
        .split([' ', '(', ')', '|'])
        .any(|word| word == "." || word == "$")
    {
        return true;
    }
    let mut steps: Vec<&str> = parameter
        .splitn(if parameter.starts_with("metadata.") { 3 } else { 2 }, '.')
        .collect();
    let key = steps.pop().unwrap_or_default();
    !followers(key).is_empty() || steps.iter().any(|map| !followers(map).iter().all(is_narrowed))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// From `key=value` pairs, which are labels unless the key is `name` or starts with `@`.
    fn cluster(pairs: &str) -> Option<Parameters> {
        let mut parameters = Parameters::new();
        for (key, value) in pairs.split(' ').filter_map(|pair| pair.split_once('=')) {
            let key = match key.strip_prefix('@') {
                Some(annotation) => format!("metadata.annotations.{annotation}"),
                None if key == "name" => key.into(),
                None => format!("{LABEL}{key}"),
            };
            parameters.insert(key, value.into());
        }
        Some(parameters).filter(|_| !pairs.is_empty())
    }

    #[test]
    fn a_set_is_safe_only_if_that_can_be_shown() {
        let on = |key: &str, value: &str| json!({"clusters": {"selector": {"matchLabels": {key: value}}}});
        let every = json!({"clusters": {}});
        let filtered = json!({"clusters": {}, "selector": {"matchLabels": {"metadata.labels.db": "on"}}});
        let matrix = |second: Value| json!([{"matrix": {"generators": [every, second]}}]);
        let git = matrix(json!({"git": {"repoURL": "{{ .metadata.annotations.repo }}"}}));
        let mut by_tier = on("tier", "prod");
        by_tier["clusters"]["values"] = json!({"version": "2"});
        let merge = json!([{"merge": {"mergeKeys": ["server"], "generators": [every, by_tier]}}]);
        let valued = json!([{"clusters": {"values": {"suffix": "{{metadata.labels.tier}}"}}}]);

        // The generators, the Application's name, the cluster before and after, and whether an Application may go.
        let cases = [
            (json!([every]), "a-{{name}}", "name=in-cluster", "name=green x=1", true),
            (
                json!([every]),
                "a-{{.nameNormalized}}",
                "name=green x=1",
                "name=green x=2",
                false,
            ),
            (json!([every]), "a-{{name}}", "", "name=blue x=1", false),
            (json!([every]), "a-{{name}}", "name=blue x=1", "", true),
            (
                json!([on("db", "on")]),
                "a-{{name}}",
                "name=in-cluster",
                "name=green db=on",
                false,
            ),
            (json!([on("db", "on")]), "a", "db=on", "db=off", true),
            (
                json!([on("db", "on")]),
                "a-{{metadata.labels.db}}",
                "db=off",
                "db=on",
                false,
            ),
            (json!([on("a", "1"), on("b", "1")]), "a", "a=1 b=1", "a=1 b=0", true),
            (json!([filtered]), "a", "db=on", "db=off", true),
            (json!([filtered]), "a", "db=off", "db=on", false),
            (json!([filtered]), "a", "db=on enable_db=1", "db=on enable_db=2", false),
            (
                json!([every]),
                "{{ index .metadata.labels \"a.io/b\" }}",
                "a.io/b=1",
                "a.io/b=2",
                true,
            ),
            (
                json!([every]),
                "{{ index .metadata.labels \"a.io/b\" }}",
                "a.io/b=1 c=1",
                "a.io/b=1",
                false,
            ),
            (
                json!([every]),
                "{{ .metadata.labels | toJson | sha1sum }}",
                "c=1",
                "c=2",
                true,
            ),
            (json!([every]), "{{ toJson . | sha1sum }}", "c=1", "c=2", true),
            (git.clone(), "a", "x=1 @repo=a", "x=1 @repo=b", true),
            (git, "a", "x=1 @repo=a @other=a", "x=1 @repo=a @other=b", false),
            (matrix(on("tier", "{{tier}}")), "a", "tier=a", "tier=b", true),
            (
                merge.clone(),
                "a-{{name}}",
                "name=a tier=prod",
                "name=a tier=dev",
                false,
            ),
            (merge, "a-{{values.version}}", "tier=dev", "tier=prod", true),
            (valued.clone(), "a-{{values.suffix}}", "tier=a", "tier=b", true),
            (valued, "a-{{name}}", "tier=a", "tier=b", false),
            (json!([{"list": {"elements": []}}]), "{{name}}", "name=a x=1", "", false),
        ];
        for (generators, name, before, after, expected) in cases {
            let set = json!({"spec": {"generators": generators, "template": {"metadata": {"name": name}}}});
            let transition = Transition {
                before: cluster(before),
                after: cluster(after),
            };
            assert_eq!(
                may_lose_applications(&set, &transition),
                expected,
                "{set}: {before} to {after}"
            );
        }
    }
}
