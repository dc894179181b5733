//! Asks the API server about each change before any is made, so that what it would reject leaves nothing half done.

use anyhow::{Result, bail};
use futures::future::try_join_all;

use crate::cluster::{Api, ErrorKind};
use crate::object::{Kind, ObjectId};
use crate::plan::immutable::Recreations;
use crate::plan::{Change, Facts, Plan, order};
use crate::render::Object;

/// Returns what would have to be recreated, and fails on what can't be applied at all.
pub async fn check(api: &Api, plan: &Plan, facts: Facts<'_>) -> Result<Recreations> {
    let (discovery, mut checks) = (api.discovery(), Vec::new());
    for object in plan.changes().filter_map(Change::object) {
        let (id, exists) = (&object.id, facts.snapshot.exists(&object.id)?);
        // A first install has nothing to leave half changed, and a new CRD takes as long to check as to apply.
        let is_worth_it = exists || (facts.has_stored_state && !id.is(Kind::Crd));
        let lacks_namespace = facts.snapshot.is_absent(&ObjectId::namespace(&id.namespace));
        if is_worth_it && !lacks_namespace && !order::awaits_crd(plan, id, &discovery) {
            checks.push(check_object(api, object, exists));
        }
    }
    Ok(try_join_all(checks).await?.into_iter().flatten().collect())
}

/// The object and its immutable fields, if it can't be changed in place.
async fn check_object(api: &Api, object: &Object, exists: bool) -> Result<Option<(ObjectId, String)>> {
    let id = &object.id;
    let Err(mut error) = api.dry_run(id, &object.body).await else {
        return Ok(None);
    };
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
    bail!(
        "{}: the API server rejects {id}, so nothing was changed: {}",
        object.source,
        object.scrub(&error.message)
    )
}
