//! Adds the replacement of the pods that would hold up a StatefulSet for ever.

use anyhow::Result;
use serde_json::Value;

use super::{Action, Change, Draft, Effect, diff};
use crate::k8s::object::{Kind, ObjectId};
use crate::live::{Snapshot, stuck_pods};

impl Draft {
    /// The StatefulSets whose pods `with_stuck_pods` needs.
    pub fn unready_sets<'s>(&self, snapshot: &'s Snapshot) -> Vec<(ObjectId, &'s Value)> {
        let mut sets = Vec::new();
        for Change { id, action, .. } in self.changes().filter(|change| change.id.is(Kind::StatefulSet)) {
            if (action.applies() || *action == Action::Unchanged)
                && let Some(live) = snapshot.if_whole(id).filter(|live| stuck_pods::may_be_stuck(live))
            {
                sets.push((id.clone(), live));
            }
        }
        sets
    }

    /// The snapshot has to hold the set and its pods.
    pub fn with_stuck_pods(mut self, set: &ObjectId, pods: &[ObjectId], snapshot: &Snapshot) -> Result<Self> {
        let Some(live) = snapshot.whole(set)? else {
            return Ok(self);
        };
        for unit in &mut self.plan.units {
            let Some(change) = unit.changes.iter().find(|change| change.id == *set) else {
                continue;
            };
            let changed = change
                .object()
                .map(|object| diff::fields(object, live, change.action == Action::Adopt));
            let template_changes = changed
                .iter()
                .flatten()
                .any(|field| field.pointer.starts_with("/spec/template"));
            for id in pods {
                if snapshot
                    .whole(id)?
                    .is_some_and(|pod| stuck_pods::is_stuck(pod, live, template_changes))
                {
                    let reason = format!("it is stuck on an old revision, and blocks the rollout of {set}");
                    unit.changes.push(Change {
                        effect: Effect::ReplacePod { set: set.clone() },
                        ..Change::new(id, Action::Recreate, reason)
                    });
                }
            }
        }
        Ok(self)
    }
}
