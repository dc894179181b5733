//! Finds what in a plan can't be shown to be harmless, and so needs a yes.

pub mod clusters;
mod deletions;
mod generators;
mod identity;
mod set_specs;
mod updates;

use anyhow::Result;

pub(super) use deletions::of_deleting;
pub use identity::mismatch as identity_mismatch;
pub use identity::refuse_unnamed_guest;
pub(super) use updates::is_judged;

use super::{Danger, Facts, Plan, Purpose, Surroundings};

pub(super) fn dangers(plan: &Plan, facts: Facts<'_>, surroundings: &Surroundings) -> Result<Vec<Danger>> {
    // To remove all is what `down` is asked for. Its draft has the dangers beyond that.
    if plan.purpose == Purpose::TearDown {
        return Ok(Vec::new());
    }
    let mut dangers = deletions::dangers(plan, facts, &surroundings.dependents)?;
    dangers.extend(updates::dangers(plan, facts.snapshot)?);
    dangers.extend(clusters::dangers(plan, facts.snapshot, &surroundings.sets)?);
    dangers.extend(set_specs::dangers(plan, &surroundings.sets, &facts.snapshot.apps));
    Ok(dangers)
}

fn first_few(names: Vec<String>) -> String {
    super::first_of(names, 8)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::argocd::{API_VERSION, TYPE_LABEL};
    use crate::cluster::Detail;
    use crate::k8s::object::ObjectId;
    use crate::plan::examples::{Example, applied, body, change};
    use crate::plan::{Action, Change, UnitPlan};
    use crate::state::UnitId;

    fn judge(example: &Example, change: Change) -> Result<Vec<Danger>> {
        let plan = example.plan(vec![UnitPlan {
            changes: vec![change],
            ..UnitPlan::empty(&UnitId::Clusters, "clusters")
        }]);
        let generator = json!({"clusters": {"selector": {"matchLabels": {"tier": "a"}}}});
        let sets = vec![json!({"metadata": {"name": "addons"}, "spec": {"generators": [generator]}})];
        dangers(
            &plan,
            example.facts(),
            &Surroundings {
                sets,
                ..Surroundings::default()
            },
        )
    }

    fn with(api_version: &str, kind: &str, path: &[&str], key: &str, value: Value) -> Value {
        let mut object = body(api_version, kind, "a");
        crate::support::json::map_at(&mut object, path).insert(key.into(), value);
        object
    }

    #[test]
    fn only_what_is_shown_to_be_harmless_needs_no_yes() -> Result<()> {
        let cluster = |tier: &str| {
            with(
                "v1",
                "Secret",
                &["metadata"],
                "labels",
                json!({TYPE_LABEL: "cluster", "tier": tier}),
            )
        };
        let service = |kind: &str| with("v1", "Service", &["spec"], "type", kind.into());
        let policy = ["spec", "persistentVolumeClaimRetentionPolicy"];
        let cases = [
            (body("v1", "ConfigMap", "a"), None, None),
            (body("example.com/v1", "Widget", "a"), None, None),
            (
                with("example.com/v1", "Widget", &["metadata"], "finalizers", json!(["a"])),
                None,
                Some("finalizer"),
            ),
            (
                body(API_VERSION, "Application", "a"),
                None,
                Some("can delete what it deployed"),
            ),
            (body("apps/v1", "StatefulSet", "a"), None, Some("may hold data")),
            (
                with("apps/v1", "StatefulSet", &policy, "whenDeleted", "Delete".into()),
                None,
                Some("deletes its volumes"),
            ),
            (service("ClusterIP"), None, None),
            (service("LoadBalancer"), None, Some("address")),
            (cluster("a"), Some(cluster("a")), None),
            (cluster("b"), Some(cluster("a")), None),
            (
                cluster("a"),
                Some(cluster("b")),
                Some("changes, so these ApplicationSets"),
            ),
            (cluster("a"), None, Some("removed or renamed, so these ApplicationSets")),
        ];
        for (before, after, expected) in cases {
            let mut example = Example::new();
            example.has(&applied(&before));
            let found = judge(
                &example,
                after.map_or(change(Action::Prune, &before), |after| change(Action::Update, &after)),
            )?;
            assert_eq!(found.len(), usize::from(expected.is_some()), "{before}: {found:?}");
            assert!(
                found
                    .iter()
                    .all(|danger| danger.message.contains(expected.unwrap_or_default())),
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
        assert!(judge(&example, change(Action::Prune, &metadata)).is_err());
    }
}
