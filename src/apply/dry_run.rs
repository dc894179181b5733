//! Asks the API server about each change before any is made, so that what it would reject leaves nothing half done.

use anyhow::{Result, bail, ensure};
use futures::future::try_join_all;

use crate::cluster::{Api, ErrorKind};
use crate::error::with_hint;
use crate::object::{Kind, ObjectId};
use crate::plan::consent;
use crate::plan::diff;
use crate::plan::model::{Action, Change, Plan};
use crate::plan::order;
use crate::render::Object;

/// Returns what would have to be recreated, with its immutable fields, and fails on what can't be applied at all.
pub async fn check(api: &Api, plan: &Plan) -> Result<Vec<(ObjectId, String)>> {
    let discovery = api.discovery();
    let is_checkable = |change: &&Change| {
        let has_namespace =
            change.id.namespace.is_empty() || !plan.live.is_known_absent(&ObjectId::namespace(&change.id.namespace));
        // A first install has nothing to leave half changed, and a new CRD takes as long to check as to apply.
        let is_worth_it = plan.live.get(&change.id).is_some() || (plan.stored.is_some() && !change.id.is(Kind::Crd));
        has_namespace && is_worth_it && !order::awaits_crd(plan, &change.id, &discovery)
    };
    let objects = plan.changes().filter(is_checkable).filter_map(|change| change.object.as_ref());
    Ok(try_join_all(objects.map(|object| check_object(api, plan, object))).await?.into_iter().flatten().collect())
}

/// The object and its immutable fields, if it can't be changed in place.
async fn check_object(api: &Api, plan: &Plan, object: &Object) -> Result<Option<(ObjectId, String)>> {
    let (id, exists) = (&object.id, plan.live.get(&object.id).is_some());
    let Err(mut error) = api.dry_run(id, &object.body).await else { return Ok(None) };
    match &error.kind {
        // An object that is invalid in some other way too would be deleted and never come back.
        ErrorKind::Immutable { fields } if exists => match api.dry_run_create(id, &object.body).await {
            Ok(()) => return Ok(Some((id.clone(), fields.join(", ")))),
            Err(other) => error = other,
        },
        ErrorKind::Forbidden => bail!("can't apply {id}: {error}"),
        ErrorKind::Denied if exists => {}
        _ if error.is_invalid() => {}
        // These may well pass once the earlier steps are done.
        _ => return Ok(None),
    }
    bail!("{}: the API server rejects {id}, so nothing was changed: {}", object.source, object.scrub(&error.message))
}

pub fn mark_recreated(plan: &mut Plan, id: &ObjectId, fields: &str) -> Result<()> {
    let deletes_volumes = plan.live.get(id).is_some_and(consent::deletes_volumes);
    ensure!(
        !id.known_kind().holds_data() && !deletes_volumes,
        with_hint(
            format!(
                "{id} can't be changed in place, because {fields} is immutable, and recreating it would delete data"
            ),
            "undo that change, or move the data by hand"
        )
    );
    for change in plan.units.iter_mut().flat_map(|unit| &mut unit.changes).filter(|change| change.id == *id) {
        (change.action, change.reason) = (Action::Recreate, format!("{fields} is immutable"));
    }
    plan.dangers.push(format!("{id} is deleted and made anew, because {fields} is immutable"));
    Ok(())
}

/// `plan` makes no dry run, so that reading is all it needs. It knows the fields that charts really change.
pub fn foresee(plan: &Plan) -> Vec<(ObjectId, String)> {
    let immutable = |change: &Change| {
        let prefixes: &[&str] = match change.id.known_kind() {
            Kind::Deployment | Kind::DaemonSet => &["spec.selector"],
            Kind::StatefulSet => {
                &["spec.selector", "spec.serviceName", "spec.volumeClaimTemplates", "spec.podManagementPolicy"]
            }
            Kind::Job => &["spec.template", "spec.selector"],
            Kind::Secret => &["type"],
            _ if change.id.kind.ends_with("RoleBinding") => &["roleRef"],
            _ => return None,
        };
        let fields = diff::fields(change.object.as_ref()?, plan.live.get_full(&change.id)?, false, &[]);
        let found = prefixes.iter().find(|prefix| fields.iter().any(|field| field.path.starts_with(**prefix)))?;
        Some((change.id.clone(), (*found).to_owned()))
    };
    plan.changes().filter_map(immutable).collect()
}
