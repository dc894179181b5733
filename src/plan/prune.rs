//! What may be deleted. `up` and `down` ask this guard when they plan, and again whenever an object has changed since.

use anyhow::Result;
use serde_json::Value;

use super::{Action, Change, Effect, Facts, Harm, Removal, UnitPlan};
use crate::argocd::marked_by;
use crate::k8s::object::{Kind, ObjectId};
use crate::live::{Syncing, ownership};
use crate::render::hook;
use crate::state::{Entry, HookEvent, Unit};
use crate::support::json::Fields;

const SOMEBODY_ELSES: &str = "it is no longer managed by argoboot";

/// The terms on which a plan deletes an object.
#[derive(Clone)]
pub struct Warrant {
    pub id: ObjectId,
    /// Whether it is an object of Argo CD's that takes nothing with it that it made.
    pub goes_alone: bool,
    claim: Claim,
    /// Whether Argo CD's marks on it are no obstacle.
    allows_marks: bool,
    /// The losses that were known when the plan was made, and so were agreed to.
    accepted: Vec<Harm>,
}

/// What deleting an object can cost, with words for it. The worst comes first.
const LOSSES: [(Harm, &str); 5] = [
    (Harm::Volumes, "and its retention policy deletes its volumes"),
    (Harm::Deployed, "which can delete what it deployed"),
    (Harm::Stateful, "and it may hold data"),
    (Harm::Address, "and its load balancer's address is lost"),
    (Harm::Finalizer, "and its finalizer may delete what it stands for"),
];

/// Whether telling its losses takes more than the object's metadata.
pub fn losses_need_content(id: &ObjectId) -> bool {
    matches!(id.known_kind(), Kind::StatefulSet | Kind::Service | Kind::Ingress) || id.is_custom()
}

pub fn has_address(id: &ObjectId, live: &Value) -> bool {
    (id.is(Kind::Service) && live.text("/spec/type") == "LoadBalancer")
        || !live.items("/status/loadBalancer/ingress").is_empty()
        || !live.items("/status/addresses").is_empty()
}

pub fn losses(id: &ObjectId, live: &Value) -> Vec<(Harm, &'static str)> {
    let applies = |(harm, _): &(Harm, &str)| match harm {
        Harm::Volumes => deletes_volumes(live),
        Harm::Deployed => id.known_kind().is_argocd_resource(),
        Harm::Stateful => id.is(Kind::StatefulSet),
        Harm::Address => has_address(id, live),
        _ => !live.items("/metadata/finalizers").is_empty(),
    };
    LOSSES.into_iter().filter(applies).collect()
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
            goes_alone: id.known_kind().is_argocd_resource(),
            claim,
            allows_marks: true,
            accepted: vec![Harm::Deployed, Harm::Stateful, Harm::Address, Harm::Finalizer],
        }
    }

    pub fn for_replaced(id: &ObjectId, live: &Value) -> Self {
        let (claim, allows_marks) = (
            Claim::Replaced { uid: live.uid().into() },
            marked_by(id, live).is_some(),
        );
        Self {
            id: id.clone(),
            goes_alone: false,
            claim,
            allows_marks,
            accepted: Vec::new(),
        }
    }

    /// For once the whole object has been read, and its losses are among the plan's dangers.
    pub(super) fn accept_losses_of(&mut self, live: &Value) {
        self.accepted
            .extend(losses(&self.id, live).into_iter().map(|(harm, _)| harm));
    }

    /// Why the object, as it is, must stay.
    pub fn objection(&self, live: &Value) -> Option<&'static str> {
        let is_agreed = losses(&self.id, live)
            .iter()
            .all(|(harm, _)| self.accepted.contains(harm));
        let of_loss = "it has changed since the plan, and deleting it could lose more than was agreed to";
        self.objection_of_owner(live).or(Some(of_loss).filter(|_| !is_agreed))
    }

    pub(super) fn objection_of_owner(&self, live: &Value) -> Option<&'static str> {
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
            Some("it is no longer in the config, but such objects are never pruned")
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
    let warrant = Warrant {
        id: id.clone(),
        goes_alone: false,
        claim: Claim::Ours {
            bootstrap: facts.bootstrap.name.clone(),
            uid: entry.uid.clone(),
        },
        allows_marks: facts.snapshot.syncing(id)? == Syncing::Ended,
        accepted: Vec::new(),
    };
    let objection = match warrant.objection_of_owner(live) {
        Some(SOMEBODY_ELSES) => Some(SOMEBODY_ELSES),
        other => stays.or(other),
    };
    if let Some(reason) = objection {
        return Ok(Some(Change::new(id, Action::Keep, reason)));
    }
    Ok(Some(Change {
        effect: Effect::Delete(warrant),
        ..Change::new(id, Action::Prune, "it is no longer in the config")
    }))
}

/// The plan, as that of a unit that goes as a whole.
pub(super) fn with_removal(mut plan: UnitPlan, facts: Facts<'_>, unit: &Unit) -> Result<UnitPlan> {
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
        store: None,
        leftovers: Vec::new(),
    };
    if let Some(record) = &unit.release {
        if let Some(id) = record.delete_hooks.as_ref().filter(|id| unit.entry(id).is_some())
            && let Some(store) = facts.snapshot.whole(id)?
        {
            removal.store = Some(id.clone());
            plan.hooks = hook::from_store(store)?;
        }
        let bootstrap = &facts.bootstrap.name;
        removal.leftovers.extend(
            record
                .hooks
                .iter()
                .map(|id| Warrant::for_teardown(bootstrap, id, None, true)),
        );
        removal.leftovers.extend(
            plan.hooks
                .iter()
                .map(|hook| Warrant::for_teardown(bootstrap, &hook.id, None, false)),
        );
    }
    plan.events = HookEvent::DELETE.into();
    // On a second try, the first hooks have done their work, and what they need may be gone.
    plan.events
        .retain(|event| is_whole || has_workload || !event.is_before_objects());
    plan.removal = Some(removal);
    Ok(plan)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::argocd::TRACKING_ANNOTATION;
    use crate::k8s::object::OWNER_LABEL;
    use crate::plan::examples::{Example, applied, body};
    use crate::state::Lifecycle;
    use crate::support::json::map_at;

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
        let mut of_prune = of_prune.clone();
        of_prune.accept_losses_of(&planned);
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
                [false, false],
            ),
        ];
        for (path, key, value, expected) in cases {
            let mut live = planned.clone();
            map_at(&mut live, path).insert(key.into(), json!(value));
            assert_eq!(
                [&of_prune, &of_down].map(|warrant| warrant.objection(&live).is_none()),
                expected,
                "{key}"
            );
        }
        Ok(())
    }
}
