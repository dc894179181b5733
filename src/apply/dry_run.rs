//! Asks the API server about each change before any is made, so that what it would reject leaves nothing half done.

use std::borrow::Cow;
use std::collections::BTreeSet;

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::Value;

use crate::cluster::{Api, ApiError, Detail, ErrorKind};
use crate::k8s::object::{Kind, ObjectId};
use crate::k8s::{field_set, strategic_merge};
use crate::plan::patches::Patching;
use crate::plan::{Change, Facts, Findings, Plan, Rejection, UnitPlan, conflicts, dropped, order, reservations};
use crate::render::Object;

/// Stands in for a namespace that the run has yet to make.
const ANY_NAMESPACE: &str = "default";
/// A controller may write the object's status between our read and our dry run.
const MAX_READS: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// What could leave the cluster half changed. A first install can't, and a new CRD takes as long to check as to apply.
    ForUp,
    Everything,
}

/// The objects in `skipped` aren't as they will be applied.
pub async fn check(
    api: &Api,
    plan: &Plan,
    facts: Facts<'_>,
    extent: Extent,
    skipped: &BTreeSet<ObjectId>,
) -> Result<Findings> {
    let (discovery, mut checks) = (api.discovery(), Vec::new());
    let objects = plan.changes().filter_map(Change::object);
    for object in objects.chain(plan.units.iter().flat_map(UnitPlan::due_hooks)) {
        let id = &object.id;
        let exists = object.hook().is_none() && facts.snapshot.exists(id)?;
        let is_worth_it = exists || extent == Extent::Everything || (facts.has_stored_state && !id.is(Kind::Crd));
        if is_worth_it && !skipped.contains(id) && !order::awaits_crd(plan, id, &discovery) {
            let lacks_namespace = facts.snapshot.is_absent(&ObjectId::namespace(&id.namespace));
            let live = facts.snapshot.if_read(id).filter(|_| exists);
            checks.push(check_object(api, plan, object, live, lacks_namespace, extent));
        }
    }
    let mut findings = Findings::default();
    let patches = plan
        .changes()
        .filter_map(Change::patching)
        .filter(|patching| !skipped.contains(&patching.after.id))
        .map(|patching| check_patch(api, patching));
    let (of_objects, of_patches) = tokio::try_join!(try_join_all(checks), try_join_all(patches))?;
    for found in of_objects.into_iter().chain(of_patches) {
        findings.recreations.extend(found.recreations);
        findings.conflicts.extend(found.conflicts);
        findings.forbidden.extend(found.forbidden);
        findings.rejections.extend(found.rejections);
        findings.outcomes.extend(found.outcomes);
        findings.doubts.extend(found.doubts);
    }
    Ok(findings)
}

async fn check_patch(api: &Api, patching: &Patching) -> Result<Findings> {
    let (object, mut findings) = (&patching.after, Findings::default());
    // A later patch may build on an earlier one.
    let joined = strategic_merge::joined(&patching.bodies);
    match api.dry_run_merge(&object.id, &joined).await {
        Ok(()) => {}
        Err(error) if error.kind == ErrorKind::Forbidden => findings.forbidden.push((object.id.clone(), error.message)),
        Err(error) if patching.bodies.len() > 1 && error.kind == ErrorKind::Invalid => {
            findings.doubts.push(doubt(object, &error))
        }
        Err(error) => return reject(object, &error),
    }
    Ok(findings)
}

async fn check_object(
    api: &Api,
    plan: &Plan,
    object: &Object,
    live: Option<&Value>,
    lacks_namespace: bool,
    extent: Extent,
) -> Result<Findings> {
    let (id, exists, mut findings) = (&object.id, live.is_some(), Findings::default());
    let mut body = Cow::Borrowed(&object.body);
    for succession in plan.successions.iter().filter(|succession| succession.taker == *id) {
        reservations::leave_out(body.to_mut(), |what| what == succession.what);
    }
    // A hook is made anew, whatever is there.
    if lacks_namespace || object.hook().is_some() {
        let mut body = body.into_owned();
        if lacks_namespace {
            body["metadata"]["namespace"] = ANY_NAMESPACE.into();
        }
        return match api.dry_run_create(&ObjectId::of(&body), &body).await {
            Err(error) if error.is_invalid() => reject(object, &error),
            Err(error) if !lacks_namespace && matches!(error.kind, ErrorKind::Denied | ErrorKind::NotAdmitted) => {
                findings.doubts.push(doubt(object, &error));
                Ok(findings)
            }
            _ => Ok(findings),
        };
    }
    // A dry run can't first let go of an ignored field, so it would try to remove it.
    for pattern in &object.ignored {
        pattern.fill_everywhere(body.to_mut(), live.unwrap_or(&Value::Null));
    }
    // It tells less than the truth if the real update would first take fields from other managers. A CRD is too large.
    let is_plain = |live: &Value| dropped::managers_for(object, live, plan.intent.adopts).is_none();
    let is_exact = live.is_some_and(is_plain) && matches!(body, Cow::Borrowed(_)) && !plan.intent.adopts;
    let is_shown = extent == Extent::Everything && is_exact && !id.is(Kind::Crd);
    let error = match api
        .dry_run(id, &body, if is_shown { Detail::Full } else { Detail::Metadata })
        .await
    {
        Ok(outcome) => {
            findings.outcomes.extend(is_shown.then(|| (id.clone(), outcome)));
            return Ok(findings);
        }
        Err(error) => error,
    };
    match &error.kind {
        // An object that is invalid in some other way too would be deleted and never come back.
        ErrorKind::Immutable { fields } if exists => match api.dry_run_create(id, &as_successor(object, live)).await {
            Ok(()) => findings.recreations.push((id.clone(), fields.join(", "))),
            Err(other) => return reject(object, &other),
        },
        ErrorKind::Forbidden => findings.forbidden.push((id.clone(), error.message)),
        ErrorKind::Denied if exists => return reject(object, &error),
        ErrorKind::Invalid if exists => {
            match fields_in_the_way(api, object, &body, &error, plan.intent.adopts).await? {
                Some(fields) => findings.conflicts.push((id.clone(), fields)),
                None => return reject(object, &error),
            }
        }
        _ if error.is_invalid() => return reject(object, &error),
        ErrorKind::Denied | ErrorKind::NotAdmitted => findings.doubts.push(doubt(object, &error)),
        // It lacks something that an earlier step makes, or takes no dry run.
        _ => {}
    }
    Ok(findings)
}

/// None unless the fault lies in what the live object adds to `body`, and the update would remove that.
async fn fields_in_the_way(
    api: &Api,
    object: &Object,
    body: &Value,
    error: &ApiError,
    adopts: bool,
) -> Result<Option<Value>> {
    for _ in 0..MAX_READS {
        let Some(live) = api.get(&object.id, Detail::Full).await? else {
            break;
        };
        let fields = conflicts::fields_in_the_way(body, &live, &error.blamed);
        if field_set::is_leaf(&fields) && !adopts && dropped::managers_for(object, &live, false).is_none() {
            break;
        }
        match api.dry_run_replace(&object.id, body, &live).await {
            Ok(()) => return Ok(Some(fields)),
            Err(error) if error.is_conflict() => {}
            Err(_) => break,
        }
    }
    Ok(None)
}

/// The object less what it can have only once its old self is gone.
fn as_successor<'o>(object: &'o Object, live: Option<&Value>) -> Cow<'o, Value> {
    let mut body = Cow::Borrowed(&object.body);
    if let Some(live) = live.filter(|_| object.id.is(Kind::Service)) {
        let held = reservations::reserved(live);
        reservations::leave_out(body.to_mut(), |what| held.contains(what));
    }
    body
}

fn doubt(object: &Object, error: &ApiError) -> String {
    let reason = object.scrub(&error.message);
    format!(
        "the API server refuses {} now, so `up` fails unless an earlier step changes that: {reason}",
        object.id
    )
}

fn reject(object: &Object, error: &ApiError) -> Result<Findings> {
    let rejection = Rejection {
        id: object.id.clone(),
        source: object.source.clone(),
        reason: object.scrub(&error.message),
    };
    Ok(Findings {
        rejections: vec![rejection],
        ..Findings::default()
    })
}
