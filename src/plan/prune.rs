//! What may be deleted. `up` and `down` ask this guard when they plan, and again whenever an object has changed since.

use anyhow::Result;
use serde_json::Value;

use super::{Action, Change, Effect, Facts, Removal};
use crate::argocd::marked_by;
use crate::json::Fields;
use crate::live::{Syncing, ownership};
use crate::object::ObjectId;
use crate::state::{Entry, Unit};

const SOMEBODY_ELSES: &str = "it is somebody else's now";

/// The terms on which a plan deletes an object.
#[derive(Clone)]
pub struct Warrant {
    pub id: ObjectId,
    claim: Claim,
    /// Whether Argo CD's marks on it are no obstacle.
    allows_marks: bool,
    /// Whether it is known, and so agreed to, that its volumes go with it.
    allows_volume_loss: bool,
}

/// Why an object is ours to delete.
#[derive(Clone)]
enum Claim {
    Ours {
        bootstrap: String,
        uid: Option<String>,
    },
    /// What Argo CD makes anew of a release has neither our label nor the UID that we know.
    OfRelease {
        bootstrap: String,
        uid: Option<String>,
    },
    /// Somebody else's, which one of ours replaces.
    Replaced {
        uid: String,
    },
}

pub fn deletes_volumes(workload: &Value) -> bool {
    workload.text("/spec/persistentVolumeClaimRetentionPolicy/whenDeleted") == "Delete"
}

impl Warrant {
    /// For an object that goes with its whole unit, whatever Argo CD has done to it.
    pub fn for_teardown(bootstrap: &str, id: &ObjectId, uid: Option<String>, is_of_release: bool) -> Self {
        let bootstrap = bootstrap.to_owned();
        let claim = if is_of_release {
            Claim::OfRelease { bootstrap, uid }
        } else {
            Claim::Ours { bootstrap, uid }
        };
        Self {
            id: id.clone(),
            claim,
            allows_marks: true,
            allows_volume_loss: true,
        }
    }

    pub fn for_replaced(id: &ObjectId, live: &Value) -> Self {
        let (claim, allows_marks) = (
            Claim::Replaced { uid: live.uid().into() },
            marked_by(id, live).is_some(),
        );
        Self {
            id: id.clone(),
            claim,
            allows_marks,
            allows_volume_loss: false,
        }
    }

    pub(super) fn allow_volume_loss(&mut self) {
        self.allows_volume_loss = true;
    }

    /// Why the object, as it is, must stay.
    pub fn objection(&self, live: &Value) -> Option<&'static str> {
        let is_marked = marked_by(&self.id, live).is_some();
        let is_claimed = match &self.claim {
            Claim::Ours { bootstrap, uid } => ownership::is_ours(live, bootstrap, uid.as_deref()),
            Claim::OfRelease { bootstrap, uid } => is_marked || ownership::is_ours(live, bootstrap, uid.as_deref()),
            Claim::Replaced { uid } => uid == live.uid(),
        };
        if !is_claimed {
            Some(SOMEBODY_ELSES)
        } else if is_marked && !self.allows_marks {
            Some("Argo CD syncs it")
        } else if ownership::is_kept(&self.id, live) && !matches!(self.claim, Claim::Replaced { .. }) {
            Some("it left the config, and such objects are never pruned")
        } else if deletes_volumes(live) && !self.allows_volume_loss {
            Some("its retention policy has changed, and would delete its volumes")
        } else {
            None
        }
    }
}

/// For an object that has left the config, unless it is gone already. `stays` is why its whole unit must stay.
pub(super) fn leaving(facts: Facts<'_>, entry: &Entry, stays: Option<&str>) -> Result<Option<Change>> {
    let id = &entry.id;
    let Some(live) = facts.snapshot.metadata(id)? else {
        return Ok(None);
    };
    let mut warrant = Warrant {
        id: id.clone(),
        claim: Claim::Ours {
            bootstrap: facts.bootstrap.name.clone(),
            uid: entry.uid.clone(),
        },
        allows_marks: facts.snapshot.syncing(id)? == Syncing::Ended,
        allows_volume_loss: true,
    };
    let objection = match warrant.objection(live) {
        Some(SOMEBODY_ELSES) => Some(SOMEBODY_ELSES),
        other => stays.or(other),
    };
    if let Some(reason) = objection {
        return Ok(Some(Change::new(id, Action::Keep, reason)));
    }
    // That is allowed only once the whole object has been read, and the loss put to the user.
    warrant.allows_volume_loss = false;
    Ok(Some(Change {
        effect: Effect::Delete(warrant),
        ..Change::new(id, Action::Prune, "it left the config")
    }))
}

pub(super) fn removal_of(facts: Facts<'_>, unit: &Unit) -> Result<Removal> {
    let (mut is_whole, mut has_workload) = (true, false);
    for entry in &unit.objects {
        if facts.snapshot.exists(&entry.id)? {
            has_workload |= entry.id.known_kind().is_workload();
        } else if entry.uid.is_some() && !entry.expires {
            is_whole = false;
        }
    }
    let mut removal = Removal {
        relies_on: unit.after.clone(),
        delete_hooks: None,
        runs_first_hooks: is_whole || has_workload,
        leftovers: Vec::new(),
    };
    let Some(record) = &unit.release else {
        return Ok(removal);
    };
    if let Some(store) = record.delete_hooks.as_ref().filter(|store| unit.entry(store).is_some())
        && facts.snapshot.exists(store)?
    {
        removal.delete_hooks = Some(store.clone());
    }
    for id in &record.hooks {
        removal
            .leftovers
            .push(Warrant::for_teardown(&facts.bootstrap.name, id, None, true));
    }
    Ok(removal)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::argocd::TRACKING_ANNOTATION;
    use crate::json::map_at;
    use crate::object::OWNER_LABEL;
    use crate::plan::examples::{Example, applied, body};
    use crate::state::Lifecycle;

    #[test]
    fn a_warrant_stops_holding_when_the_object_changes_for_the_worse() -> Result<()> {
        let (mut example, planned) = (Example::new(), applied(&body("apps/v1", "StatefulSet", "a")));
        example.has(&planned);
        let id = ObjectId::of(&planned);
        let change = leaving(
            example.facts(),
            &Entry::new(&id, Some("1".into()), Lifecycle::Leaving),
            None,
        )?;
        let of_prune = change
            .as_ref()
            .and_then(Change::warrant)
            .ok_or_else(|| anyhow::anyhow!("it isn't pruned"))?;
        let of_down = Warrant::for_teardown("default", &id, Some("1".into()), true);

        let tracked = "app:apps/StatefulSet:argocd/a";
        // A change, and whether `up` and `down` still delete.
        let cases: [(&[&str], &str, &str, [bool; 2]); 5] = [
            (&["metadata", "annotations"], "note", "harmless", [true, true]),
            (&["metadata", "labels"], OWNER_LABEL, "another", [false, false]),
            (
                &["metadata", "annotations"],
                "helm.sh/resource-policy",
                "keep",
                [false, false],
            ),
            (
                &["metadata", "annotations"],
                TRACKING_ANNOTATION,
                tracked,
                [false, true],
            ),
            (
                &["spec", "persistentVolumeClaimRetentionPolicy"],
                "whenDeleted",
                "Delete",
                [false, true],
            ),
        ];
        for (path, key, value, expected) in cases {
            let mut live = planned.clone();
            map_at(&mut live, path).insert(key.into(), json!(value));
            assert_eq!(
                [of_prune, &of_down].map(|warrant| warrant.objection(&live).is_none()),
                expected,
                "{key}"
            );
        }
        Ok(())
    }
}
