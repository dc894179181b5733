//! Does the work of the argo-cd chart's Redis hook without its Job, which takes seconds, needs a node, and never ends
//! beside a service mesh's sidecar.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use crate::argocd::redis;
use crate::k8s::object::{Kind, ObjectId};
use crate::live::Snapshot;
use crate::render::hook::Hook;
use crate::render::{Object, Role};
use crate::support::error::with_hint;
use crate::support::json::{Fields, visit_scalars};

/// A release's hooks, with the Secret in place of the stock Job, its account and its role. If the Secret exists or is
/// among `wanted`, nothing takes their place.
pub fn replace(
    mut hooks: Vec<Object>,
    resources: &[Object],
    wanted: &BTreeSet<ObjectId>,
    snapshot: &Snapshot,
) -> Result<Vec<Object>> {
    let Some((index, secret)) = hooks
        .iter()
        .enumerate()
        .find_map(|(index, hook)| Some((index, redis::password_made_by(&hook.body)?)))
    else {
        return Ok(hooks);
    };
    let job = hooks.remove(index);
    let names = [&job.id.name, job.body.text("/spec/template/spec/serviceAccountName")];
    let serves_job = |object: &Object| {
        ["ServiceAccount", "Role", "RoleBinding"].contains(&object.id.kind.as_str())
            && names.contains(&object.id.name.as_str())
    };
    let mut others = hooks.iter().filter(|hook| !serves_job(hook)).chain(resources);
    if !others.any(|other| mentions(other, &names)) {
        hooks.retain(|hook| !serves_job(hook));
    }

    if wanted.contains(&secret) {
        return Ok(hooks);
    }
    match (snapshot.whole(&secret)?, job.hook()) {
        (None, Some(timing)) => hooks.push(Object {
            role: Role::Hook(Hook::for_redis_password(timing)),
            ..Object::new(redis::empty_secret(&secret), &job.source)
        }),
        (Some(live), _) if live["data"][redis::KEY].is_null() => bail!(with_hint(
            format!(
                "{secret} has no key `{}`, which Redis reads its password from",
                redis::KEY
            ),
            "add the key, or delete the Secret so that `up` makes it"
        )),
        _ => {}
    }
    Ok(hooks)
}

fn mentions(object: &Object, names: &[&str]) -> bool {
    let mut is_found = false;
    if !object.id.is(Kind::Crd) {
        visit_scalars(&object.body, "", &mut |_, value| {
            is_found |= value.as_str().is_some_and(|text| names.contains(&text));
        });
    }
    is_found
}
