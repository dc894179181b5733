//! A change to an ApplicationSet's own spec that may make it delete an Application.

use std::collections::BTreeSet;

use serde_json::Value;

use super::clusters::describe_set;
use super::generators::{deciding_expressions, reads};
use crate::argocd::{Apps, application_id, set_id};
use crate::plan::{Change, Danger, Harm, Plan};
use crate::support::json::{Fields, without_zeros};

/// `sets` are the live ones that can delete.
pub fn dangers(plan: &Plan, sets: &[Value], apps: &Apps) -> Vec<Danger> {
    let mut dangers = Vec::new();
    for live in sets {
        let id = set_id(live.text("/metadata/namespace"), live.name());
        let wanted = plan.changes().filter_map(Change::object).find(|object| object.id == id);
        let is_empty = apps.children(&id).is_empty() && apps.refusal(&application_id(&id.namespace, "")).is_none();
        if wanted.is_some_and(|wanted| !is_empty && !generates_at_least(live, &wanted.body)) {
            let set = describe_set(live, apps, |_| false);
            let message = format!(
                "the generators or the name template of an ApplicationSet change, so it may delete Applications: {set}"
            );
            dangers.push(Danger::new(&id, Harm::Applications, message));
        }
    }
    dangers
}

/// Whether `new` is sure to generate each Application that `old` does.
fn generates_at_least(old: &Value, new: &Value) -> bool {
    let name = "/spec/template/metadata/name";
    let deciding = deciding_expressions(new);
    let is_kept = |was: &Value| {
        new.items("/spec/generators")
            .iter()
            .any(|now| covers(was, now, &deciding))
    };
    old.at(name) == new.at(name) && old.items("/spec/generators").iter().all(is_kept)
}

fn covers(was: &Value, now: &Value, deciding: &[String]) -> bool {
    let keys = |a: &Value, b: &Value| -> BTreeSet<String> {
        a.entries("").chain(b.entries("")).map(|(key, _)| key.clone()).collect()
    };
    // Parameters matter only if something that decides on Applications reads them.
    let agree = |a: &Value, b: &Value, prefix: &str| {
        let is_read = |key: &String| {
            deciding
                .iter()
                .any(|expression| reads(expression, &format!("{prefix}{key}")))
        };
        keys(a, b).iter().all(|key| a[key] == b[key] || !is_read(key))
    };
    match (was, now) {
        (Value::Array(was), Value::Array(now)) => {
            was.len() == now.len() && was.iter().zip(now).all(|(was, now)| covers(was, now, deciding))
        }
        _ if was.is_object() || now.is_object() => keys(was, now).iter().all(|key| match key.as_str() {
            "template" => was[key].text("/metadata/name") == now[key].text("/metadata/name"),
            "values" if !was[key].is_array() => agree(&was[key], &now[key], "values."),
            "elements" => was[key]
                .items("")
                .iter()
                .all(|old| now[key].items("").iter().any(|new| agree(old, new, ""))),
            "clusters" if was[key].is_null() != now[key].is_null() => false,
            "requeueAfterSeconds" => true,
            _ => covers(&was[key], &now[key], deciding),
        }),
        _ => without_zeros(was) == without_zeros(now),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_set_may_gain_applications_or_change_their_specs() {
        let set = |generators: Value| json!({"spec": {"generators": generators, "template": {"metadata": {"name": "{{app}}"}}}});
        let list = |elements: Value| json!({"list": {"elements": elements}});
        let (a, b) = (json!({"app": "a", "version": "1"}), json!({"app": "b"}));
        let clusters = |tier: &str, version: &str| json!({"clusters": {"selector": {"matchLabels": {"tier": tier}}, "values": {"version": version}}});
        let cases = [
            (list(json!([a])), json!([list(json!([b, a]))]), true),
            (list(json!([a, b])), json!([list(json!([a]))]), false),
            (
                list(json!([a])),
                json!([list(json!([{"app": "a", "version": "2"}]))]),
                true,
            ),
            (clusters("a", "1"), json!([list(json!([])), clusters("a", "2")]), true),
            (clusters("a", "1"), json!([clusters("b", "1")]), false),
            (
                json!({"git": {"revision": "main"}}),
                json!([{"git": {"revision": "next"}}]),
                false,
            ),
        ];
        for (was, now, expected) in cases {
            assert_eq!(
                generates_at_least(&set(json!([was])), &set(now.clone())),
                expected,
                "{was} to {now}"
            );
        }
    }
}
