//! Objects that can't be changed in place, and so are deleted and made anew.

use anyhow::{Result, bail};

use super::prune::deletes_volumes;
use super::{Action, Change, Danger, Harm, Plan, Purpose, diff};
use crate::k8s::object::{Kind, ObjectId};
use crate::live::Snapshot;
use crate::support::error::with_hint;

/// Each object, and words for its fields that are immutable.
pub type Recreations = Vec<(ObjectId, String)>;

impl Plan {
    /// The snapshot has to hold each of the objects whole.
    pub(super) fn recreate(&mut self, recreations: &Recreations, snapshot: &Snapshot) -> Result<Vec<Danger>> {
        let mut dangers = Vec::new();
        for (id, fields) in recreations {
            if id.known_kind().holds_data() || snapshot.whole(id)?.is_some_and(deletes_volumes) {
                let message = format!(
                    "{id} can't be changed in place, because {fields} is immutable, and recreating it would delete data"
                );
                if self.purpose == Purpose::RollBack {
                    dangers.push(Danger::new(id, Harm::Volumes, message));
                    continue;
                }
                bail!(with_hint(message, "undo that change, or move the data by hand"));
            }
            for change in self
                .units
                .iter_mut()
                .flat_map(|unit| &mut unit.changes)
                .filter(|change| change.id == *id)
            {
                (change.action, change.reason) = (Action::Recreate, format!("{fields} is immutable"));
            }
            let message = format!("{id} is deleted and recreated, because {fields} is immutable");
            dangers.push(Danger::new(id, Harm::Recreation, message));
        }
        Ok(dangers)
    }
}

/// The immutable fields that charts really change.
fn known_fields(id: &ObjectId) -> &'static [&'static str] {
    match id.known_kind() {
        Kind::Deployment | Kind::DaemonSet => &["spec.selector"],
        Kind::StatefulSet => &[
            "spec.selector",
            "spec.serviceName",
            "spec.volumeClaimTemplates",
            "spec.podManagementPolicy",
        ],
        Kind::Job => &["spec.template", "spec.selector"],
        Kind::Secret => &["type"],
        _ if id.kind.ends_with("RoleBinding") => &["roleRef"],
        _ => &[],
    }
}

/// For an identity that may make no dry run.
pub fn foresee(plan: &Plan, snapshot: &Snapshot) -> Result<Recreations> {
    let mut recreations = Recreations::new();
    for object in plan
        .changes()
        .filter_map(Change::object)
        .filter(|object| !known_fields(&object.id).is_empty())
    {
        let Some(live) = snapshot.whole(&object.id)? else {
            continue;
        };
        let changed = diff::fields(object, live, false);
        let has_changed = |prefix: &&&str| changed.iter().any(|field| field.path.starts_with(**prefix));
        if let Some(prefix) = known_fields(&object.id).iter().find(has_changed) {
            recreations.push((object.id.clone(), (*prefix).to_owned()));
        }
    }
    Ok(recreations)
}
