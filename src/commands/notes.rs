//! What a report says beside its list of changes.

use std::collections::{BTreeMap, BTreeSet};

use super::report::Outcome;
use crate::apply::refresh::{Refresher, Request};
use crate::cluster::Discovery;
use crate::k8s::object::ObjectId;
use crate::live::Snapshot;
use crate::plan::{self, Action, Change, Plan, UnitPlan, order};
use crate::ready::tree::Tree;

pub fn notes(discovery: &Discovery, plan: &Plan, snapshot: &Snapshot, result: Outcome) -> Vec<String> {
    let (mut notes, is) = (
        plan.notes.clone(),
        if result == Outcome::Planned { "will be" } else { "is" },
    );
    for unit in &plan.units {
        notes.extend(hand_over_notes(snapshot, unit));
    }
    for ObjectId { name, .. } in &plan.overruled {
        notes.push(format!(
            "Argo CD's Application {name} {is} stopped from syncing its current commit; its next sync takes over again, so fix Git first"
        ));
    }
    for retired in &plan.retired {
        notes.push(format!(
            "the Helm release {} {is} retired, with a backup of its records",
            retired.release
        ));
    }
    for cluster in &plan.unregistered {
        notes.push(format!("Argo CD's service account {is} made on the cluster {cluster}"));
    }
    if result == Outcome::Planned {
        notes.extend(refresh_note(plan, snapshot, discovery));
        notes.extend(unvalidated_note(plan, discovery));
    }
    let mut seen = BTreeSet::new();
    notes.retain(|note| seen.insert(note.clone()));
    notes
}

fn unvalidated_note(plan: &Plan, discovery: &Discovery) -> Option<String> {
    const MAX_NAMED: usize = 5;
    let waiting = plan
        .changes()
        .filter(|change| change.action.applies() && order::awaits_crd(plan, &change.id, discovery));
    let names: Vec<String> = waiting.map(|change| change.id.to_string()).collect();
    if names.is_empty() {
        return None;
    }
    let names = plan::first_of(names, MAX_NAMED);
    Some(format!(
        "these can't be validated until their CRDs are applied: {names}"
    ))
}

fn refresh_note(plan: &Plan, snapshot: &Snapshot, discovery: &Discovery) -> Option<String> {
    let tree = Tree::of(&plan.next, discovery, &plan.bootstrap.namespace, |id| {
        snapshot.if_read(id)
    });
    let mut refresher = Refresher::new(&snapshot.apps, &plan.changed_inputs);
    let findings = tree.assess(&snapshot.apps);
    let requests = refresher.next_requests(&snapshot.apps, &findings);
    let ending = if requests.iter().any(|(.., request)| *request == Request::EndSync) {
        ", and to end a sync that is retrying a replaced source"
    } else {
        ""
    };
    (!requests.is_empty()).then(|| format!("Argo CD will be asked to refresh {} app(s){ending}", requests.len()))
}

fn hand_over_notes(snapshot: &Snapshot, unit: &UnitPlan) -> Vec<String> {
    let Some(application) = &unit.handed_over_to else {
        let mut singles: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for change in unit.with(Action::HandedOver) {
            singles.entry(&change.reason).or_default().push(change.id.to_string());
        }
        let mut notes = Vec::new();
        for (reason, ids) in singles {
            let is = if ids.len() == 1 { "is" } else { "are" };
            notes.push(format!("{} {is} handed over: {reason}", plan::first_of(ids, 5)));
        }
        return notes;
    };
    let (name, syncer) = (&unit.label, &application.name);
    let mut notes = vec![format!(
        "{name} is handed over: Argo CD's Application {syncer} syncs it, so argoboot leaves it alone"
    )];
    for Change { id, .. } in unit.with(Action::HandedOver) {
        if id.known_kind().is_workload() && snapshot.is_absent(id) && snapshot.apps.still_wants(application, id) {
            notes.push(format!(
                "{id} was deleted; if Argo CD can't put it back, `up --reclaim` does"
            ));
        }
    }
    notes
}
