//! Keeps the values of the fields that the config leaves to a controller.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::Value;

use super::{Change, Effect, Plan};
use crate::k8s::field_set;
use crate::live::Snapshot;
use crate::render::Object;
use crate::render::ignore::Pattern;
use crate::support::json::Fields;

/// Whether the update could reset the number of pods.
pub fn may_reset_replicas(object: &Object, snapshot: &Snapshot) -> Result<bool> {
    let holds_replicas = |entry: &Value| entry["fieldsV1"]["f:spec"].get("f:replicas").is_some();
    let live = snapshot.metadata(&object.id)?;
    Ok(object.body.at("/spec/replicas").is_null()
        && live.is_some_and(|live| live.items("/metadata/managedFields").iter().any(holds_replicas)))
}

/// A HorizontalPodAutoscaler and KEDA's ScaledObject name their target alike.
fn scales(autoscaler: &Value, object: &Object) -> bool {
    let target = autoscaler.at("/spec/scaleTargetRef");
    autoscaler.text("/metadata/namespace") == object.id.namespace
        && target["name"] == object.id.name
        && target["kind"].as_str().unwrap_or("Deployment") == object.id.kind
}

impl Plan {
    /// Where `Surroundings::autoscalers` has to be read.
    pub fn rescaled_namespaces(&self, snapshot: &Snapshot) -> Result<BTreeSet<String>> {
        let mut namespaces = BTreeSet::new();
        for object in self.changes().filter_map(Change::object) {
            if may_reset_replicas(object, snapshot)? {
                namespaces.insert(object.id.namespace.clone());
            }
        }
        Ok(namespaces)
    }

    /// `live_autoscalers` is `None` if they can't be listed, and then any workload may have one.
    pub(super) fn keep_ceded_values(&mut self, snapshot: &Snapshot, live_autoscalers: Option<&[Value]>) -> Result<()> {
        let mut autoscalers: Vec<Value> = Vec::new();
        for autoscaler in live_autoscalers.unwrap_or_default() {
            let is_leaving = |change: &Change| {
                change.warrant().is_some()
                    && snapshot
                        .if_read(&change.id)
                        .is_some_and(|live| live.uid() == autoscaler.uid())
            };
            if !self.changes().any(is_leaving) {
                autoscalers.push(autoscaler.clone());
            }
        }
        for object in self.changes().filter_map(Change::object) {
            if object.body.at("/spec/scaleTargetRef").is_object() {
                autoscalers.push(object.body.clone());
            }
        }

        for change in self.units.iter_mut().flat_map(|unit| &mut unit.changes) {
            let Effect::Apply(object, _) = &mut change.effect else {
                continue;
            };
            let is_scaled = may_reset_replicas(object, snapshot)?
                && (live_autoscalers.is_none() || autoscalers.iter().any(|autoscaler| scales(autoscaler, object)));
            if !is_scaled && object.ignored.is_empty() {
                continue;
            }
            let Some(live) = snapshot.whole(&change.id)? else {
                continue;
            };
            // An autoscaler does nothing for a workload that the config had turned off.
            let was_off = live.at("/spec/replicas") == 0
                && crate::state::our_fields(live)
                    .at("/fieldsV1/f:spec/f:replicas")
                    .is_object();
            if is_scaled && !was_off {
                object.ignored.push(Pattern::new("spec.replicas"));
            }
            // Leaving a field out of a list that is replaced whole would delete it.
            let held = field_set::held_in(live);
            for pattern in &object.ignored {
                pattern.fill_whole_values(&mut object.body, live, &held);
            }
        }
        Ok(())
    }
}
