//! `down --cascade`: has Argo CD delete the root apps and all below them, while it keeps what it needs for that.
//!
//! Argo CD deletes an app's objects in any order. So its cascade is kept away from what a deletion relies on: Argo CD
//! itself, the AppProjects, and the Secrets for clusters and repositories. Those are spared, and deleted afterwards.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::apply::orphan::{self, ArgoCd};
use crate::apply::remove::Remover;
use crate::apply::writer::Writer;
use crate::argocd::{Application, Apps, CASCADE_FINALIZER, Metadata, project_id};
use crate::cluster::Detail;
use crate::json::Fields;
use crate::live::ownership::is_being_deleted;
use crate::object::{Kind, ObjectId};
use crate::ready;

/// Holds the bootstrap's name on what has been spared or disowned, so that a second try still finds it.
const TEARDOWN_LABEL: &str = "argoboot/teardown";
/// Argo CD honours this too, and unlike its own sync options, Git seldom sets it.
const KEEP_ANNOTATION: &str = "helm.sh/resource-policy";
const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";
/// Argo CD goes by its cache, and gives no sign of when that has the annotation.
const CACHE_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    /// argoboot deletes it, and it takes what it deployed with it.
    Deleted,
    /// argoboot deletes it alone, since its cascade would reach Argo CD itself.
    Orphaned,
    /// Its parent's cascade deletes it.
    Awaited,
}

struct Step {
    id: ObjectId,
    fate: Fate,
    /// What could make it anew.
    parent: Option<ObjectId>,
}

struct Teardown<'t> {
    apps: &'t Apps,
    roots: &'t [ObjectId],
    /// The Applications that sync Argo CD, or another release that the rest may need.
    own: BTreeSet<ObjectId>,
    steps: Vec<Step>,
    spared: BTreeSet<ObjectId>,
}

pub async fn run(remover: &Remover<'_>, roots: &[ObjectId]) -> Result<()> {
    let Remover { writer, address, state, live } = *remover;
    let apps = Apps::read(writer.api, &live.apps.home, roots).await?;
    let mut own: BTreeSet<ObjectId> = state.units.values().filter_map(|unit| live.unit_synced_by(unit)).collect();
    own.extend(apps.applications.values().filter(|app| syncs_argocd(&apps, app)).map(Application::id));

    let mut teardown = Teardown { apps: &apps, roots, own, steps: Vec::new(), spared: BTreeSet::new() };
    // A root can be below another, whose step has to come first.
    let mut from_the_top = roots.to_vec();
    from_the_top.sort_by_cached_key(|id| Reverse(apps.descendants(std::slice::from_ref(id)).len()));
    for id in &from_the_top {
        teardown.add(id, Fate::Deleted, None);
    }
    for id in apps.applications.keys().chain(apps.sets.keys()) {
        if apps.metadata(id).is_some_and(|metadata| metadata.labels.get(TEARDOWN_LABEL) == Some(&address.name)) {
            teardown.add(id, Fate::Deleted, None);
        }
    }

    let label = json!({TEARDOWN_LABEL: address.name});
    try_join_all(teardown.spared.iter().map(|id| spare(writer, id, &label))).await?;
    if !teardown.spared.is_empty() {
        tokio::time::sleep(CACHE_DELAY).await;
    }
    try_join_all(teardown.steps.iter().map(|step| teardown.perform(writer, step, &label))).await?;
    delete_spared(writer, &address.namespace, &address.name).await
}

fn syncs_argocd(apps: &Apps, application: &Application) -> bool {
    let is_core = |name: &str| name.ends_with("application-controller") || name.ends_with("repo-server");
    apps.home.is_destination(&application.spec.destination)
        && application.status.resources.iter().any(|resource| {
            resource.namespace == apps.home.namespace
                && is_core(&resource.name)
                && resource.id().known_kind().is_workload()
        })
}

/// Whether its author has asked that no cascade delete it.
fn is_exempt(options: &str, policy: &str, is_spared_by_us: bool) -> bool {
    options.contains("Delete=false") || (policy == "keep" && !is_spared_by_us)
}

impl Teardown<'_> {
    fn add(&mut self, id: &ObjectId, fate: Fate, parent: Option<&ObjectId>) {
        if self.apps.metadata(id).is_none() || self.steps.iter().any(|step| step.id == *id) {
            return;
        }
        // The set controller puts back a finalizer that is taken from one of its Applications.
        let generates_own = id.is(Kind::ApplicationSet) && !self.apps.children(id).is_disjoint(&self.own);
        let is_orphaned = self.own.contains(id) || generates_own;
        if is_orphaned && fate == Fate::Awaited {
            self.spared.insert(id.clone());
        }
        // After an earlier try, its parent's cascade passes it by.
        let is_spared = self.apps.metadata(id).is_some_and(|metadata| metadata.labels.contains_key(TEARDOWN_LABEL));
        let fate = match fate {
            _ if is_orphaned => Fate::Orphaned,
            _ if is_spared => Fate::Deleted,
            _ => fate,
        };
        self.steps.push(Step { id: id.clone(), fate, parent: parent.cloned() });

        if !self.takes_children(id, is_orphaned) {
            return;
        }
        if let Some(application) = self.apps.applications.get(id).filter(|_| !is_orphaned) {
            self.spare_needs_of(application);
        }
        for child in self.apps.children(id) {
            let is_kept = |metadata: &Metadata| {
                let is_spared_by_us = metadata.labels.contains_key(TEARDOWN_LABEL);
                is_exempt(metadata.annotation(SYNC_OPTIONS), metadata.annotation(KEEP_ANNOTATION), is_spared_by_us)
            };
            if id.is(Kind::Application) && self.apps.metadata(&child).is_some_and(is_kept) {
                continue;
            }
            if is_orphaned && id.is(Kind::Application) && child != *id {
                self.spared.insert(child.clone());
            }
            self.add(&child, if is_orphaned { Fate::Deleted } else { Fate::Awaited }, Some(id));
        }
    }

    /// A root is given the finalizer if it lacks one.
    fn takes_children(&self, id: &ObjectId, is_orphaned: bool) -> bool {
        match self.apps.applications.get(id) {
            Some(application) => {
                let keeps_all = application.spec.sync_policy.sync_options.iter().any(|option| option == "Delete=false");
                (self.roots.contains(id) || application.cascades()) && !keeps_all
            }
            // Unless we orphan it, such a set disowns its Applications, which is waited for.
            None => self.apps.sets.get(id).is_some_and(|set| set.may_delete_applications()) || !is_orphaned,
        }
    }

    fn spare_needs_of(&mut self, application: &Application) {
        let home = &self.apps.home;
        if !home.is_destination(&application.spec.destination) {
            return;
        }
        for id in application.status.resources.iter().filter(|resource| !resource.hook).map(|resource| resource.id()) {
            let is_needed = match id.known_kind() {
                Kind::AppProject | Kind::Secret => id.namespace == home.namespace,
                Kind::Namespace => id.name == home.namespace,
                _ => false,
            };
            if is_needed {
                self.spared.insert(id);
            }
        }
    }

    async fn perform(&self, writer: Writer<'_>, step: &Step, label: &Value) -> Result<()> {
        let id = &step.id;
        self.warn_of_what_stays(writer, step);
        if step.fate == Fate::Awaited {
            let Some(live) = writer.api.get(id, Detail::Metadata).await? else { return Ok(()) };
            // A set whose policy forbids deletion disowns its Applications, and they stay.
            let owners = self.apps.metadata(id).map_or(0, |metadata| metadata.owner_references.len());
            let stays = |now: &Value| now.items("/metadata/ownerReferences").len() < owners && !is_being_deleted(now);
            return ready::until_gone(writer.api, id, live, stays).await;
        }
        if let Some(parent) = &step.parent
            && let Some(live) = writer.api.get(parent, Detail::Full).await?
        {
            let syncs_no_more =
                |now: &Value| parent.is(Kind::Application) && is_being_deleted(now) && now["operation"].is_null();
            ready::until_gone(writer.api, parent, live, syncs_no_more).await?;
        }
        if step.fate == Fate::Orphaned {
            let children_go = self.takes_children(id, true);
            return orphan::delete_alone(writer, id, ArgoCd::Running, children_go.then_some(label)).await;
        }
        if self.roots.contains(id) && self.apps.applications.get(id).is_some_and(|application| !application.cascades())
        {
            writer.edit_finalizers(id, |finalizers| finalizers.push(CASCADE_FINALIZER.into())).await?;
        }
        writer.delete_with_dependents(id, None).await
    }

    fn warn_of_what_stays(&self, writer: Writer<'_>, Step { id, .. }: &Step) {
        let progress = writer.api.progress();
        if self.apps.sets.get(id).is_some_and(|set| set.spec.sync_policy.preserve_resources_on_deletion) {
            progress.warn(format!("{id} sets preserveResourcesOnDeletion, so what its Applications deployed stays"));
        }
        if self.own.contains(id) {
            progress.info(format!(
                "{id} syncs a release of this bootstrap. Of what it deployed, only that and its apps are deleted"
            ));
        }
    }
}

async fn spare(writer: Writer<'_>, id: &ObjectId, label: &Value) -> Result<()> {
    let patch = |live: &Value| {
        let annotation = |key: &str| live.annotation(key).unwrap_or_default();
        let is_theirs_to_keep = is_exempt(annotation(SYNC_OPTIONS), annotation(KEEP_ANNOTATION), false);
        (!is_theirs_to_keep).then(|| json!({"metadata": {"labels": label, "annotations": {KEEP_ANNOTATION: "keep"}}}))
    };
    writer.edit(id, patch).await
}

/// The namespace only loses its marks, since it holds the state.
async fn delete_spared(writer: Writer<'_>, namespace: &str, bootstrap: &str) -> Result<()> {
    let selector = format!("{TEARDOWN_LABEL}={bootstrap}");
    for all in [ObjectId::secret(namespace, ""), project_id(namespace, "")] {
        let listed = writer.api.list(&all, &selector, Detail::Metadata).await?;
        let ids: Vec<ObjectId> = listed.iter().map(|object| all.named(object.name())).collect();
        try_join_all(ids.iter().map(|id| orphan::delete_alone(writer, id, ArgoCd::Running, None))).await?;
    }
    let unmark = |live: &Value| {
        let patch = json!({"metadata": {"labels": {TEARDOWN_LABEL: null}, "annotations": {KEEP_ANNOTATION: null}}});
        (live.label(TEARDOWN_LABEL) == Some(bootstrap)).then_some(patch)
    };
    writer.edit(&ObjectId::namespace(namespace), unmark).await
}
