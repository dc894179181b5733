//! Finds what taking over involves: Helm's releases, and cluster secrets that someone else made. It only reads.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use futures::future::try_join_all;
use serde_json::Value;

use super::helm_records::HelmRelease;
use crate::argocd::TYPE_LABEL;
use crate::cluster::{Api, Detail};
use crate::error::with_hint;
use crate::json::Fields;
use crate::live::{Snapshot, Syncing, ownership};
use crate::object::{OWNER_LABEL, ObjectId};
use crate::plan::{Action, Adoption, Change, Effect, Intent, Plan, Warrant};
use crate::render::ConfiguredRelease;
use crate::state::{ReleaseId, UnitId};

/// The releases that Helm has a record of, which adoption upgrades and doesn't install.
pub async fn running_under_helm(
    api: &Api,
    releases: &[ConfiguredRelease<'_>],
    intent: Intent,
) -> Result<BTreeSet<UnitId>> {
    let checks = releases.iter().filter(|_| intent.adopts).map(|release| async {
        let selector = format!("owner in (helm,argoboot-backup),name={}", release.name);
        let records = api
            .list(&ObjectId::secret(release.namespace, ""), &selector, Detail::Metadata)
            .await?;
        anyhow::Ok(if records.is_empty() {
            None
        } else {
            Some(release.id.clone())
        })
    });
    Ok(try_join_all(checks).await?.into_iter().flatten().collect())
}

/// The secrets that are replaced are added to the snapshot.
pub async fn survey(api: &Api, draft: &Plan, snapshot: &mut Snapshot) -> Result<Adoption> {
    let mut adoption = Adoption {
        replaced: duplicate_clusters(api, draft, snapshot).await?,
        ..Adoption::default()
    };
    if draft.intent.adopts {
        let owners = helm_owners(draft, snapshot)?;
        let lists = owners
            .iter()
            .map(|owner| HelmRelease::list(api, &owner.namespace, Some(&owner.name)));
        for release in try_join_all(lists).await?.into_iter().flatten() {
            add_retirement(&mut adoption, draft, release)?;
        }
    }
    Ok(adoption)
}

/// The Helm releases that the adopted objects belong to.
fn helm_owners(draft: &Plan, snapshot: &Snapshot) -> Result<BTreeSet<ReleaseId>> {
    let mut owners = BTreeSet::new();
    for unit in &draft.units {
        for Change { id, .. } in unit.with(Action::Adopt).chain(unit.with(Action::HandedOver)) {
            let Some(live) = snapshot.metadata(id)? else { continue };
            let Some(namespace) = live.annotation("meta.helm.sh/release-namespace") else {
                continue;
            };
            let Some(name) = live.annotation("meta.helm.sh/release-name") else {
                continue;
            };
            // The name is in the workloads' selectors, so under another they would be made anew beside the old ones.
            if let UnitId::Release(own) = &unit.id
                && own.name != name
                && !id.known_kind().holds_data()
            {
                let message = format!(
                    "{id} belongs to the Helm release {name}, and the config calls it {}",
                    own.name
                );
                bail!(with_hint(message, format!("set `release: {name}`")));
            }
            owners.insert(ReleaseId {
                namespace: namespace.into(),
                name: name.into(),
            });
        }
    }
    Ok(owners)
}

fn add_retirement(adoption: &mut Adoption, draft: &Plan, release: HelmRelease) -> Result<()> {
    let mut left: Vec<String> = Vec::new();
    for body in release.current()?.objects() {
        let is_same = |id: &&ObjectId| {
            id.kind == body["kind"]
                && id.name == body.name()
                && ["", &id.namespace].contains(&body.text("/metadata/namespace"))
        };
        if let Some(id) = draft.changes().map(|change| &change.id).find(is_same) {
            adoption.declared.insert(id.clone(), body);
        } else {
            left.push(ObjectId::of(&body).to_string());
        }
    }
    let retirement = release.into_retirement();
    if !left.is_empty() {
        let (release, left) = (&retirement.release, left.join(", "));
        if draft.next.release(&UnitId::Release(release.clone())).is_none() {
            bail!(with_hint(
                format!(
                    "the config has only a part of the Helm release {release}, and adopting that would break the rest: {left}"
                ),
                "add those to the config, or leave that release's objects out"
            ));
        }
        adoption.notes.push(format!(
            "the Helm release {release} has objects that the config doesn't, which stay unmanaged: {left}"
        ));
    }
    adoption.retired.push(retirement);
    Ok(())
}

/// Words for a cluster's name and for its server.
fn identity(secret: &Value) -> Vec<String> {
    let part = |key: &str| Some(format!("{key} {}", secret.secret_text(key)?.trim_end_matches('/')));
    ["name", "server"].into_iter().filter_map(part).collect()
}

/// Argo CD fails on two secrets with one name, and silently picks one of two with the same server.
async fn duplicate_clusters(api: &Api, draft: &Plan, snapshot: &mut Snapshot) -> Result<Vec<Change>> {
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
        let change = Change::new(&id, Action::Prune, format!("ours replaces it, with the same {shared}"));
        replaced.push(Change {
            effect: Effect::Delete(warrant),
            ..change
        });
    }
    Ok(replaced)
}
