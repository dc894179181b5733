//! Other people's secrets for a cluster or a repository that the config registers too. It only reads.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use serde_json::Value;

use crate::argocd::TYPE_LABEL;
use crate::cluster::{Api, Detail};
use crate::k8s::object::{OWNER_LABEL, ObjectId};
use crate::live::{Snapshot, Syncing, ownership};
use crate::plan::{Action, Adoption, Change, Effect, Plan, Warrant};
use crate::state::UnitId;
use crate::support::error::with_hint;
use crate::support::json::Fields;

/// Words for a cluster's name and for its server.
fn identity(secret: &Value) -> Vec<String> {
    let part = |key: &str| Some(format!("{key} {}", secret.secret_text(key)?.trim_end_matches('/')));
    ["name", "server"].into_iter().filter_map(part).collect()
}

/// Argo CD fails on two secrets with one name, and silently picks one of two with the same server.
pub async fn of_clusters(api: &Api, draft: &Plan, snapshot: &mut Snapshot) -> Result<Vec<Change>> {
    let changes = draft.unit(&UnitId::Clusters).map_or(&[][..], |unit| &unit.changes);
    let ours: BTreeSet<String> = changes
        .iter()
        .filter_map(Change::object)
        .flat_map(|object| identity(&object.body))
        .collect();
    let mut replaced = Vec::new();
    if ours.is_empty() {
        return Ok(replaced);
    }
    let all = ObjectId::secret(&draft.bootstrap.namespace, "");
    let selector = format!("{TYPE_LABEL}=cluster,{OWNER_LABEL}!={}", draft.bootstrap.name);
    for secret in api.list(&all, &selector, Detail::Full).await? {
        let id = all.named(secret.name());
        let shared = identity(&secret).into_iter().find(|part| ours.contains(part));
        let Some(shared) = shared.filter(|_| changes.iter().all(|change| change.id != id)) else {
            continue;
        };
        let what = format!("{id} already registers the cluster with the {shared}");
        let (owner, warrant) = (ownership::describe_owner(&secret), Warrant::for_replaced(&id, &secret));
        snapshot.set(id.clone(), Detail::Full, Some(secret));
        snapshot.read_syncers(api).await?;
        if let Syncing::By(application) = snapshot.syncing(&id)? {
            let message = format!("{what}, and Argo CD's Application {} syncs it", application.name);
            bail!(with_hint(message, "remove the cluster from Git or from the config"));
        }
        if !draft.intent.adopts {
            bail!(with_hint(format!("{what} ({owner})"), "--adopt replaces it"));
        }
        let change = Change::new(
            &id,
            Action::Prune,
            format!("the config's Secret replaces it, with the same {shared}"),
        );
        replaced.push(Change {
            effect: Effect::Delete(warrant),
            ..change
        });
    }
    Ok(replaced)
}

/// What Argo CD chooses a repository's secret by. To it, a scheme or a final slash makes another URL.
fn repository_identity(secret: &Value) -> Option<(String, String, String)> {
    let (kind, url) = (secret.label(TYPE_LABEL)?, secret.secret_text("url")?);
    Some((
        kind.into(),
        url.trim().to_lowercase().trim_end_matches(".git").into(),
        secret.secret_text("project").unwrap_or_default(),
    ))
}

/// Argo CD uses either of two secrets for one URL, so a new credential may go unused.
pub async fn of_repositories(api: &Api, draft: &Plan, snapshot: &mut Snapshot, adoption: &mut Adoption) -> Result<()> {
    let mut ours = BTreeSet::new();
    for change in draft.unit(&UnitId::Repositories).map_or(&[][..], |unit| &unit.changes) {
        if let Some(object) = change.object() {
            ours.extend(repository_identity(&object.body));
        } else if draft.intent.adopts && change.action == Action::Unchanged {
            ours.extend(snapshot.whole(&change.id)?.and_then(repository_identity));
        }
    }
    if ours.is_empty() {
        return Ok(());
    }
    let all = ObjectId::secret(&draft.bootstrap.namespace, "");
    let selector = format!(
        "{TYPE_LABEL} in (repository,repo-creds),{OWNER_LABEL}!={}",
        draft.bootstrap.name
    );
    for secret in api.list(&all, &selector, Detail::Full).await? {
        let id = all.named(secret.name());
        let is_duplicate = repository_identity(&secret).is_some_and(|identity| ours.contains(&identity));
        if !is_duplicate || draft.changes().any(|change| change.id == id) {
            continue;
        }
        let what = format!("{id} has the same URL as one of `repositories`, and Argo CD may use either");
        let is_tended = secret.label(OWNER_LABEL).is_some() || !secret.items("/metadata/ownerReferences").is_empty();
        let warrant = Warrant::for_replaced(&id, &secret);
        snapshot.set(id.clone(), Detail::Full, Some(secret));
        snapshot.read_syncers(api).await?;
        if is_tended || matches!(snapshot.syncing(&id)?, Syncing::By(_)) {
            adoption
                .notes
                .push(format!("{what}; it stays, as something else keeps it in place"));
        } else if draft.intent.adopts {
            let change = Change::new(&id, Action::Prune, "the config's Secret replaces it, with the same URL");
            adoption.replaced.push((
                UnitId::Repositories,
                Change {
                    effect: Effect::Delete(warrant),
                    ..change
                },
            ));
        } else {
            adoption.notes.push(format!("{what}; --adopt replaces it"));
        }
    }
    Ok(())
}
