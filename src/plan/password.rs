//! The config's `admin_password`, once Argo CD syncs its own release.

use anyhow::Result;

use super::{Action, Change, Effect, UnitPlan};
use crate::argocd::{ARGOCD_SECRET, SYNC_MANAGER, password};
use crate::config::Credential;
use crate::helm::Seed;
use crate::k8s::object::ObjectId;
use crate::live::Snapshot;
use crate::secrets::stand_ins;

/// Git seldom holds the password, so the config stays its source when the rest of the release is Argo CD's.
pub fn after_hand_over(
    mut unit: UnitPlan,
    namespace: &str,
    wanted: &Credential,
    snapshot: &Snapshot,
    fresh: Seed,
) -> Result<UnitPlan> {
    let id = ObjectId::secret(namespace, ARGOCD_SECRET);
    let Some((application, secret)) = unit.handed_over_to.clone().zip(snapshot.if_whole(&id)) else {
        return Ok(unit);
    };
    if stand_ins::is_in(wanted.expose()) {
        unit.changes.retain(|change| change.id != id);
        unit.changes
            .push(Change::new(&id, Action::Unknown, "the admin's password is a secret"));
        return Ok(unit);
    }
    let Some(keys) = password::rotation(wanted, secret, fresh)? else {
        return Ok(unit);
    };
    if password::is_set_by(secret, SYNC_MANAGER) {
        unit.leave_unmade("admin_password", &application);
        unit.password_is_in_git = true;
    } else {
        unit.changes.retain(|change| change.id != id);
        let change = Change::new(&id, Action::Update, "the admin's password changes");
        unit.changes.push(Change {
            effect: Effect::SetKeys(keys),
            ..change
        });
    }
    Ok(unit)
}
