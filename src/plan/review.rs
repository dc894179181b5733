//! What a reviewer sees of each change, with its secrets hidden.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::diff::{self, FieldChange};
use super::{Action, Change, Facts, Findings, Plan};
use crate::k8s::object::{Kind, ObjectId};
use crate::render::Object;
use crate::secrets::masking::Masker;
use crate::state::Lifecycle;
use crate::state::secret_location::SecretLocation;
use crate::support::json::{Fields, count_nodes};

/// Past this, a CRD's changes are counted and not listed.
const MAX_CRD_FIELDS: usize = 8;
const MAX_CRD_NODES: usize = 20;

#[derive(Clone, Default)]
pub struct Diff {
    pub fields: Vec<FieldChange>,
    /// How many changed fields `fields` leaves out.
    pub omitted: usize,
}

pub struct Review {
    /// By the dry run, where there was one.
    pub shown: Diff,
    /// Worked out with no dry run, and so the same for every identity. A saved plan pins this.
    pub foreseen: Diff,
}

/// What a new object will hold. Of a CRD, only what it serves.
pub fn content(object: &Object, masker: &Masker) -> Value {
    if object.id.is(Kind::Crd) {
        let spec = &object.body["spec"];
        let versions: Vec<&Value> = spec.items("/versions").iter().map(|version| &version["name"]).collect();
        return json!({"kind": spec["names"]["kind"], "scope": spec["scope"], "versions": versions});
    }
    let mut shown = object.clone();
    for masker in object.generated.iter().chain([masker]) {
        shown.hide_secrets(masker);
    }
    shown.body
}

pub(super) fn foresee(plan: &Plan, facts: Facts<'_>) -> BTreeMap<ObjectId, Review> {
    let mut reviews = BTreeMap::new();
    for change in plan.changes() {
        if let Some(foreseen) = diff_of(plan, facts, change) {
            let shown = foreseen.clone();
            reviews.insert(change.id.clone(), Review { shown, foreseen });
        }
    }
    reviews
}

pub(super) fn refine(reviews: &mut BTreeMap<ObjectId, Review>, plan: &Plan, facts: Facts<'_>, findings: &Findings) {
    for change in plan.changes() {
        let Some(review) = reviews.get_mut(&change.id) else {
            continue;
        };
        let version = |object: &Value| object.at("/metadata/resourceVersion").clone();
        if let Some((outcome, live)) = findings
            .outcomes
            .get(&change.id)
            .zip(facts.snapshot.if_whole(&change.id))
            && version(outcome) == version(live)
            && change.action != Action::Adopt
        {
            review.shown = fit_to_show(diff::between(live, outcome), facts, change);
        } else if findings.conflicts.iter().any(|(id, _)| *id == change.id) {
            review.shown = diff_of(plan, facts, change).unwrap_or_default();
        }
    }
}

fn diff_of(plan: &Plan, facts: Facts<'_>, change: &Change) -> Option<Diff> {
    let patched = change.patching().map(|patching| (&patching.after, &patching.before));
    let (object, live) = patched.or(change.object().zip(facts.snapshot.if_whole(&change.id)))?;
    let mut fields = diff::fields(object, live, change.action == Action::Adopt);
    if change.action == Action::Adopt {
        diff::drop_formalities(
            &mut fields,
            object,
            live,
            plan.declared.get(&change.id).map(String::as_str),
        );
    }
    Some(fit_to_show(fields, facts, change))
}

fn fit_to_show(mut fields: Vec<FieldChange>, facts: Facts<'_>, change: &Change) -> Diff {
    let (id, anywhere) = (&change.id, [SecretLocation::anywhere()]);
    let old_secrets = match facts.previous.entry(id) {
        Some(entry) if entry.life != Lifecycle::Recovered => &entry.secrets[..],
        None if change.patching().is_some() => facts.previous.patch(id).map_or(&[][..], |record| &record.secrets),
        // What is adopted was somebody else's, and has to be seen to be reviewed.
        None if change.action == Action::Adopt => &[],
        // The record of where its secrets are went with the state.
        _ => &anywhere,
    };
    for field in &mut fields {
        field.hide_secrets(id, old_secrets, facts.masker);
        if let Some(generated) = change.object().and_then(|object| object.generated.as_ref()) {
            field.hide_secrets(id, &[], generated);
        }
    }
    let total = fields.len();
    if id.is(Kind::Crd) {
        let is_small = |field: &FieldChange| count_nodes(&field.before) + count_nodes(&field.after) < MAX_CRD_NODES;
        fields.retain(|field| is_small(field) && (total <= MAX_CRD_FIELDS || field.path.starts_with("metadata")));
    }
    Diff {
        omitted: total - fields.len(),
        fields,
    }
}
