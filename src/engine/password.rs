//! The admin password that argocd-server generated.

use anyhow::{Context, Result};

use super::Session;
use crate::cluster::Detail;
use crate::desired::check::ARGOCD_SECRET;
use crate::json::Fields;
use crate::object::ObjectId;

pub async fn initial(session: &Session, namespace: &str) -> Result<String> {
    let api = session.connect().await?;
    let ids = ["argocd-initial-admin-secret", ARGOCD_SECRET].map(|name| ObjectId::secret(namespace, name));
    let (initial, current) = tokio::try_join!(api.get(&ids[0], Detail::Full), api.get(&ids[1], Detail::Full))?;
    let current = current.with_context(|| {
        format!("there is no Argo CD in the namespace {namespace}\nhint: run `argoboot up`, or pass -n")
    })?;
    let hash = current.secret_text("admin.password");
    let password = initial.and_then(|secret| secret.secret_text("password")).with_context(|| match hash {
        Some(_) => format!("there is no {}\nhint: the password was set by `admin_password` or the values, or that Secret was deleted", ids[0]),
        None => "argocd-server hasn't generated a password\nhint: it may not have started, or the admin may be disabled; see `argoboot status`".into(),
    })?;
    if hash.is_some_and(|hash| matches!(bcrypt::verify(&password, &hash), Ok(false))) {
        session.progress.warn("the admin's password has been changed since, so this one no longer works");
    }
    Ok(password)
}
