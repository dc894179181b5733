//! The admin's password: the one that argocd-server generated, and the config's once Argo CD syncs itself.

use anyhow::{Result, bail};

use crate::argocd::SYNC_MANAGER;
use crate::cluster::Detail;
use crate::commands::Session;
use crate::error::with_hint;
use crate::json::Fields;
use crate::live::snapshot::Live;
use crate::object::ObjectId;
use crate::plan::model::{Action, Change, HandedOverPassword, NotMade, UnitPlan};
use crate::render::check::ARGOCD_SECRET;
use crate::render::password;

pub async fn initial(session: &Session, namespace: &str) -> Result<String> {
    let api = session.connect().await?;
    let ids = ["argocd-initial-admin-secret", ARGOCD_SECRET].map(|name| ObjectId::secret(namespace, name));
    let (initial, current) = tokio::try_join!(api.get(&ids[0], Detail::Full), api.get(&ids[1], Detail::Full))?;
    let Some(current) = current else {
        bail!(with_hint(format!("there is no Argo CD in the namespace {namespace}"), "run `argoboot up`, or pass -n"));
    };
    let hash = current.secret_text("admin.password");
    let Some(password) = initial.and_then(|secret| secret.secret_text("password")) else {
        if hash.is_some() {
            bail!(with_hint(
                format!("there is no {}", ids[0]),
                "the password was set by `admin_password` or the values, or that Secret was deleted"
            ));
        }
        bail!(with_hint(
            "argocd-server hasn't generated a password",
            "it may not have started, or the admin may be disabled; see `argoboot status`"
        ));
    };
    if hash.is_some_and(|hash| matches!(bcrypt::verify(&password, &hash), Ok(false))) {
        session.progress.warn("the admin's password has been changed since, so this one no longer works");
    }
    Ok(password)
}

/// Git seldom holds the password, so the config stays its source when the rest of the release is Argo CD's.
pub fn plan_after_hand_over(unit: &mut UnitPlan, namespace: &str, wanted: &str, live: &Live) -> Result<()> {
    let id = ObjectId::secret(namespace, ARGOCD_SECRET);
    let Some((application, secret)) = unit.handed_over_to.as_ref().zip(live.get_full(&id)) else { return Ok(()) };
    let Some(keys) = password::rotation(wanted, secret)? else { return Ok(()) };
    if password::is_set_by(secret, SYNC_MANAGER) {
        let (name, application) = (unit.name.clone(), application.name.clone());
        unit.not_made.push(NotMade { unit: name, change: "admin_password".into(), application });
        unit.password = Some(HandedOverPassword::HeldInGit);
        return Ok(());
    }
    unit.changes.retain(|change| change.id != id);
    unit.changes.push(Change::new(&id, Action::Update, "the admin's password changes"));
    unit.password = Some(HandedOverPassword::Rotate(id, keys));
    Ok(())
}
