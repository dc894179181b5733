//! `password`: the one that argocd-server generated.

use anyhow::{Result, bail};

use super::Session;
use crate::argocd::{ARGOCD_SECRET, INITIAL_SECRET};
use crate::cluster::Detail;
use crate::k8s::object::ObjectId;
use crate::support::error::with_hint;
use crate::support::json::Fields;

pub async fn initial(session: &Session, namespace: &str) -> Result<String> {
    let api = session.connect().await?;
    let ids = [INITIAL_SECRET, ARGOCD_SECRET].map(|name| ObjectId::secret(namespace, name));
    let (initial, current) = tokio::try_join!(api.get(&ids[0], Detail::Full), api.get(&ids[1], Detail::Full))?;
    let Some(current) = current else {
        bail!(with_hint(
            format!("there is no Argo CD in the namespace {namespace}"),
            "run `argoboot up`, or pass -n"
        ));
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
        bail!(with_hint(
            "the admin's password has been changed, so the generated one no longer works",
            "to choose a new one, set `argocd.admin_password` and run `argoboot up`"
        ));
    }
    Ok(password)
}
