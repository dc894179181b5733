//! Finds what in a plan could take workloads down.

use anyhow::{Result, bail};
use serde_json::Value;

use crate::cluster::{Api, Detail};
use crate::config::Config;
use crate::error::with_hint;
use crate::json::{Fields, map_at};
use crate::object::{Kind, ObjectId};
use crate::plan::model::{Action, Change, Plan};
use crate::render::CLUSTERS;
use crate::render::clusters::is_cluster_secret;
use crate::state::{State, our_fields};

/// How the config's idea of this cluster differs from what it was bootstrapped as.
pub fn identity_mismatch(state: &State, config: &Config) -> Option<String> {
    let renamed =
        state.cluster_name.as_deref().zip(config.spec.cluster.name.as_deref()).map(|(was, now)| ("name", was, now));
    let moved = state.environment.as_deref().map(|was| ("environment", was, config.environment()));
    let (what, was, now) = renamed.into_iter().chain(moved).find(|(_, was, now)| was != now)?;
    Some(format!(
        "this cluster was bootstrapped with the {what} `{was}`, and the config says `{now}`: check that it is the cluster you mean"
    ))
}

pub fn deletes_volumes(workload: &Value) -> bool {
    workload.text("/spec/persistentVolumeClaimRetentionPolicy/whenDeleted") == "Delete"
}

pub async fn assess(api: &Api, config: &Config, plan: &mut Plan) -> Result<()> {
    // A spoke's pipeline that forgot `name` would take the hub's own bootstrap, or another spoke's, for its own.
    let is_unnamed_guest = !config.installs_argocd() && config.spec.name.is_none();
    let is_leaving = |change: &&Change| {
        change.action == Action::Keep || (change.action == Action::Prune && plan.next.entry(&change.id).is_some())
    };
    if let Some(change) = plan.changes().find(is_leaving).filter(|_| is_unnamed_guest) {
        bail!(with_hint(
            format!("the bootstrap `default` here has {}, which this config doesn't", change.id),
            "give this config its own `name`; if that bootstrap is this config's, set `name: default`"
        ));
    }
    let mut dangers: Vec<String> =
        plan.stored.iter().filter_map(|stored| identity_mismatch(&stored.state, config)).collect();
    let doomed =
        plan.changes().filter(|change| change.action == Action::Prune && change.id.known_kind().is_argocd_resource());
    dangers.extend(doomed.map(|change| format!("{} is removed, which can delete what it deployed", change.id)));

    let doomed = plan
        .changes()
        .filter(|change| change.action == Action::Prune && plan.live.get(&change.id).is_some_and(deletes_volumes));
    dangers
        .extend(doomed.map(|change| format!("{} is removed, and its retention policy deletes its volumes", change.id)));

    let relabelled: Vec<(&Change, &Value, Option<Value>)> =
        plan.changes().filter_map(|change| relabelling(plan, change)).collect();
    if !relabelled.is_empty() {
        let sets = api
            .list(&ObjectId::all("argoproj.io/v1alpha1", "ApplicationSet", &plan.address.namespace), "", Detail::Full)
            .await?;
        for (change, before, after) in relabelled {
            let loses = |set: &&Value| {
                selects(set.items("/spec/generators"), before)
                    && after.as_ref().is_none_or(|after| !selects(set.items("/spec/generators"), after))
            };
            let affected = sets.iter().filter(loses).map(|set| set.name()).collect::<Vec<&str>>().join(", ");
            let effect = format!("so these ApplicationSets delete their Applications for it: {affected}");
            let name = &change.id.name;
            match (&after, affected.is_empty()) {
                (None, true) if plan.next.entry(&change.id).is_some() => {
                    dangers.push(format!("the cluster {name} is removed from Argo CD, or renamed"))
                }
                (None, false) => dangers.push(format!("the cluster {name} is removed or renamed, {effect}")),
                (Some(_), false) => dangers.push(format!("the cluster {name} has its labels changed, {effect}")),
                (_, true) => {}
            }
        }
    }
    plan.dangers.extend(dangers);
    Ok(())
}

/// For a cluster secret whose labels change: those it has, and those it will have if the cluster stays.
fn relabelling<'p>(plan: &'p Plan, change: &'p Change) -> Option<(&'p Change, &'p Value, Option<Value>)> {
    let live = plan
        .live
        .get(&change.id)
        .filter(|live| change.id.is(Kind::Secret) && is_cluster_secret(live) && change.action.writes())?;
    let before = live.at("/metadata/labels");
    let Some(object) = &change.object else {
        // Someone else's secret is replaced by ours, which keeps the cluster if it keeps its name.
        let clusters = plan.units.iter().filter(|unit| unit.name == CLUSTERS).flat_map(|unit| &unit.changes);
        let successor = clusters
            .filter_map(|other| other.object.as_ref())
            .find(|other| Some(&other.id.name) == live.secret_text("name").as_ref());
        return Some((change, before, successor.map(|successor| successor.body.at("/metadata/labels").clone())));
    };
    let mut after = before.clone();
    let is_ours = |key: &str| {
        change.action == Action::Adopt
            || !our_fields(live).at("/fieldsV1/f:metadata/f:labels")[format!("f:{key}")].is_null()
    };
    map_at(&mut after, &[]).retain(|key, _| !is_ours(key));
    map_at(&mut after, &[])
        .extend(object.body.entries("/metadata/labels").map(|(key, value)| (key.clone(), value.clone())));
    (after != *before).then_some((change, before, Some(after)))
}

/// Whether a cluster generator in this list, however deep in a matrix or merge, selects these labels.
pub fn selects(generators: &[Value], labels: &Value) -> bool {
    generators.iter().any(|generator| {
        // In a merge, only the first generator makes Applications, and the rest adjust them.
        selects(generator.items("/merge/generators").get(..1).unwrap_or_default(), labels)
            || selects(generator.items("/matrix/generators"), labels)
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
    selector.entries("/matchLabels").all(|(key, value)| labels[key] == *value)
        && selector.items("/matchExpressions").iter().all(holds)
}
