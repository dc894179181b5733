//! Finds what taking over involves: Helm's releases, and secrets that ours duplicate. It only reads.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use futures::future::try_join_all;

use super::duplicates;
use super::helm_records::HelmRelease;
use crate::cluster::{Api, Detail};
use crate::k8s::object::{Kind, ObjectId};
use crate::live::Snapshot;
use crate::plan::{Action, Adoption, Change, Intent, Plan};
use crate::render::ConfiguredRelease;
use crate::state::{ReleaseId, UnitId};
use crate::support::error::with_hint;
use crate::support::json::Fields;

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
pub async fn add_duplicates(api: &Api, draft: &Plan, snapshot: &mut Snapshot, adoption: &mut Adoption) -> Result<()> {
    if snapshot.is_absent(&ObjectId::namespace(&draft.bootstrap.namespace)) {
        return Ok(());
    }
    for change in duplicates::of_clusters(api, draft, snapshot).await? {
        adoption.replaced.push((UnitId::Clusters, change));
    }
    duplicates::of_repositories(api, draft, snapshot, adoption).await
}

pub async fn of_helm_releases(api: &Api, draft: &Plan, snapshot: &Snapshot) -> Result<Adoption> {
    let mut adoption = Adoption::default();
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
    for mut body in release.current()?.objects() {
        let is_same = |id: &&ObjectId| {
            id.kind == body["kind"]
                && id.name == body.name()
                && ["", &id.namespace].contains(&body.text("/metadata/namespace"))
        };
        if let Some(id) = draft.changes().map(|change| &change.id).find(is_same) {
            if id.is(Kind::Crd) {
                crate::support::json::remove_pointer(&mut body, "/spec/versions");
            }
            adoption.declared.insert(id.clone(), body.to_string());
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
