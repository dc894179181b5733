//! Finds what in a plan could take workloads down.

use anyhow::{Result, bail};
use serde_json::Value;

use super::prune::deletes_volumes;
use super::{Action, Change, Plan};
use crate::argocd::clusters::is_cluster_secret;
use crate::config::Config;
use crate::error::with_hint;
use crate::json::{Fields, map_at};
use crate::live::Snapshot;
use crate::object::Kind;
use crate::state::{State, UnitId, our_fields};

/// How the config's idea of this cluster differs from what it was bootstrapped as.
pub fn identity_mismatch(state: &State, config: &Config) -> Option<String> {
    let renamed = state
        .cluster_name
        .as_deref()
        .zip(config.spec.cluster.name.as_deref())
        .map(|(was, now)| ("name", was, now));
    let moved = state
        .environment
        .as_deref()
        .map(|was| ("environment", was, config.environment()));
    let (what, was, now) = renamed.into_iter().chain(moved).find(|(_, was, now)| was != now)?;
    Some(format!(
        "this cluster was bootstrapped with the {what} `{was}`, and the config says `{now}`: check that it is the cluster you mean"
    ))
}

/// A spoke's pipeline that forgot `name` would take the hub's own bootstrap, or another spoke's, for its own.
pub(super) fn refuse_unnamed_guest(plan: &Plan, config: &Config) -> Result<()> {
    if config.installs_argocd() || config.spec.name.is_some() {
        return Ok(());
    }
    for change in plan.changes() {
        if change.action == Action::Keep || (change.action == Action::Prune && plan.next.entry(&change.id).is_some()) {
            bail!(with_hint(
                format!(
                    "the bootstrap `default` here has {}, which this config doesn't",
                    change.id
                ),
                "give this config its own `name`; if that bootstrap is this config's, set `name: default`"
            ));
        }
    }
    Ok(())
}

/// `sets` are the ApplicationSets that may select a cluster.
pub(super) fn dangers(plan: &Plan, snapshot: &Snapshot, sets: &[Value]) -> Result<Vec<String>> {
    let mut dangers = Vec::new();
    for Change { id, .. } in plan.changes().filter(|change| change.action == Action::Prune) {
        if id.known_kind().is_argocd_resource() {
            dangers.push(format!("{id} is removed, which can delete what it deployed"));
        } else if id.is(Kind::StatefulSet) && snapshot.whole(id)?.is_some_and(deletes_volumes) {
            dangers.push(format!("{id} is removed, and its retention policy deletes its volumes"));
        }
    }
    for change in plan
        .changes()
        .filter(|change| change.action.writes() && change.id.is(Kind::Secret))
    {
        if let Some(live) = snapshot.metadata(&change.id)?.filter(|live| is_cluster_secret(live)) {
            dangers.extend(cluster_danger(plan, change, live, sets));
        }
    }
    Ok(dangers)
}

fn cluster_danger(plan: &Plan, change: &Change, live: &Value, sets: &[Value]) -> Option<String> {
    let (before, after) = (live.at("/metadata/labels"), labels_after(plan, change, live));
    let mut affected = Vec::new();
    for set in sets {
        let generators = set.items("/spec/generators");
        if selects(generators, before) && after.as_ref().is_none_or(|after| !selects(generators, after)) {
            affected.push(set.name());
        }
    }
    let name = &change.id.name;
    let effect = format!(
        "so these ApplicationSets delete their Applications for it: {}",
        affected.join(", ")
    );
    match (after, affected.is_empty()) {
        (None, true) if plan.next.entry(&change.id).is_some() => {
            Some(format!("the cluster {name} is removed from Argo CD, or renamed"))
        }
        (None, false) => Some(format!("the cluster {name} is removed or renamed, {effect}")),
        (Some(_), false) => Some(format!("the cluster {name} has its labels changed, {effect}")),
        (_, true) => None,
    }
}

/// The labels that a cluster will have, if it stays.
fn labels_after(plan: &Plan, change: &Change, live: &Value) -> Option<Value> {
    let Some(object) = change.object() else {
        // Someone else's secret is replaced by ours, which keeps the cluster if it keeps its name.
        let mut ours = plan.unit(&UnitId::Clusters)?.changes.iter().filter_map(Change::object);
        let successor = ours.find(|other| Some(&other.id.name) == live.secret_text("name").as_ref())?;
        return Some(successor.body.at("/metadata/labels").clone());
    };
    let our_labels = our_fields(live).at("/fieldsV1/f:metadata/f:labels");
    let mut after = live.at("/metadata/labels").clone();
    let labels = map_at(&mut after, &[]);
    labels.retain(|key, _| change.action != Action::Adopt && our_labels[format!("f:{key}")].is_null());
    for (key, value) in object.body.entries("/metadata/labels") {
        labels.insert(key.clone(), value.clone());
    }
    Some(after)
}

/// Whether a cluster generator in this list, however deep in a matrix or merge, selects these labels.
pub fn selects(generators: &[Value], labels: &Value) -> bool {
    generators.iter().any(|generator| {
        // In a merge, only the first generator makes Applications, and the rest adjust them.
        selects(
            generator.items("/merge/generators").get(..1).unwrap_or_default(),
            labels,
        ) || selects(generator.items("/matrix/generators"), labels)
            || (generator["clusters"].is_object() && matches(generator.at("/clusters/selector"), labels))
    })
}

fn matches(selector: &Value, labels: &Value) -> bool {
    let holds = |rule: &Value| {
        let label = &labels[rule.text("/key")];
        match rule.text("/operator") {
            "In" => rule.items("/values").contains(label),
            "NotIn" => !rule.items("/values").contains(label),
            "Exists" => !label.is_null(),
            _ => label.is_null(),
        }
    };
    selector
        .entries("/matchLabels")
        .all(|(key, value)| labels[key] == *value)
        && selector.items("/matchExpressions").iter().all(holds)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::argocd::{API_VERSION, TYPE_LABEL};
    use crate::cluster::Detail;
    use crate::object::ObjectId;
    use crate::plan::UnitPlan;
    use crate::plan::examples::{Example, applied, body, change};

    fn plan_of(example: &Example, change: Change) -> Plan {
        example.plan(vec![UnitPlan {
            changes: vec![change],
            ..UnitPlan::empty(&UnitId::Clusters, "clusters")
        }])
    }

    fn cluster(tier: &str) -> Value {
        let mut secret = body("v1", "Secret", "green");
        secret["metadata"]["labels"] = json!({TYPE_LABEL: "cluster", "tier": tier});
        secret
    }

    fn database(when_deleted: &str) -> Value {
        let mut set = body("apps/v1", "StatefulSet", "db");
        set["spec"] = json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": when_deleted}});
        set
    }

    #[test]
    fn only_what_can_take_workloads_down_needs_a_yes() -> Result<()> {
        let generator = json!({"clusters": {"selector": {"matchLabels": {"tier": "a"}}}});
        let sets = [json!({"metadata": {"name": "addons"}, "spec": {"generators": [generator]}})];
        let cases = [
            (body("v1", "ConfigMap", "a"), None, None),
            (
                body(API_VERSION, "Application", "a"),
                None,
                Some("can delete what it deployed"),
            ),
            (database("Retain"), None, None),
            (database("Delete"), None, Some("deletes its volumes")),
            (cluster("a"), Some(cluster("a")), None),
            (cluster("b"), Some(cluster("a")), None),
            (
                cluster("a"),
                Some(cluster("b")),
                Some("labels changed, so these ApplicationSets"),
            ),
            (cluster("a"), None, Some("removed or renamed, so these ApplicationSets")),
        ];
        for (before, after, expected) in cases {
            let mut example = Example::new();
            example.has(&applied(&before));
            let change = after.map_or(change(Action::Prune, &before), |after| change(Action::Update, &after));
            let found = dangers(&plan_of(&example, change), &example.snapshot, &sets)?;
            assert_eq!(found.len(), usize::from(expected.is_some()), "{before}: {found:?}");
            assert!(
                found.concat().contains(expected.unwrap_or_default()),
                "{before}: {found:?}"
            );
        }
        Ok(())
    }

    #[test]
    fn metadata_alone_never_shows_that_volumes_are_safe() {
        let (mut example, metadata) = (Example::new(), body("apps/v1", "StatefulSet", "db"));
        example
            .snapshot
            .set(ObjectId::of(&metadata), Detail::Metadata, Some(metadata.clone()));
        assert!(
            dangers(
                &plan_of(&example, change(Action::Prune, &metadata)),
                &example.snapshot,
                &[]
            )
            .is_err()
        );
    }

    #[test]
    fn generators_select_as_argocd_does() {
        let rule = |operator: &str| json!({"clusters": {"selector": {"matchExpressions": [{"key": "tier", "operator": operator, "values": ["a"]}]}}});
        let cases = [
            (json!({"clusters": {}}), true),
            (json!({"list": {}}), false),
            (rule("In"), true),
            (rule("NotIn"), false),
            (rule("Exists"), true),
            (rule("DoesNotExist"), false),
            (json!({"matrix": {"generators": [{"list": {}}, rule("In")]}}), true),
            (json!({"merge": {"generators": [{"list": {}}, rule("In")]}}), false),
        ];
        for (generator, expected) in cases {
            assert_eq!(
                selects(std::slice::from_ref(&generator), &json!({"tier": "a"})),
                expected,
                "{generator}"
            );
        }
    }
}
