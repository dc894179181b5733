//! Which namespaces a run has to make.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

use super::{Change, Facts, Plan, UnitPlan};
use crate::k8s::object::ObjectId;
use crate::state::UnitId;
use crate::support::error::with_hint;
use crate::support::json::Fields;

/// The namespaces that the plan writes to and that aren't known to exist, each with words for one user of it.
pub fn in_doubt(plan: &Plan, facts: Facts<'_>) -> BTreeMap<String, String> {
    let mut users = BTreeMap::new();
    for unit in &plan.units {
        for object in unit.changes.iter().filter_map(Change::object).chain(unit.due_hooks()) {
            users.insert(object.id.namespace.clone(), format!("{}: {}", object.source, object.id));
        }
    }
    if facts.has_stored_state {
        users.remove(&plan.bootstrap.namespace);
    } else {
        users.entry(plan.bootstrap.namespace.clone()).or_default();
    }
    users.retain(|name, _| !name.is_empty() && !facts.snapshot.has_any_in(name));
    users
}

/// A release's namespace is made for it. Any other that is missing is more likely a typo.
pub fn to_make(plan: &Plan, facts: Facts<'_>) -> Result<BTreeSet<String>> {
    let mut missing = BTreeSet::new();
    for (name, user) in in_doubt(plan, facts) {
        let id = ObjectId::namespace(&name);
        if let Some(live) = facts.snapshot.metadata(&id)? {
            if live.is_being_deleted() {
                bail!(with_hint(
                    format!("{id} is being deleted"),
                    "run this again once it is gone"
                ));
            }
            continue;
        }
        if plan.changes().any(|change| change.id == id && change.action.applies()) {
            continue;
        }
        let is_hook = plan
            .units
            .iter()
            .flat_map(UnitPlan::due_hooks)
            .any(|hook| hook.id == id);
        let is_home_of = |unit: &UnitPlan| matches!(&unit.id, UnitId::Release(release) if release.namespace == name);
        if !is_hook && name != plan.bootstrap.namespace && !plan.units.iter().any(is_home_of) {
            let message = format!("{user} needs the namespace {name}, which doesn't exist");
            bail!(with_hint(message, "add a Namespace to `manifests`"));
        }
        missing.insert(name);
    }
    Ok(missing)
}
