//! `down --cascade`: how Argo CD is made to delete the root apps and all below them, while it keeps what it needs for that.
//!
//! Argo CD deletes an app's objects in any order. So its cascade is kept away from what a deletion relies on: Argo CD
//! itself, the AppProjects, and the Secrets for clusters and repositories. Those are spared, and deleted afterwards.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::argocd::{Application, Apps, Metadata};
use crate::object::{Kind, ObjectId};

/// Holds the bootstrap's name on what has been spared or disowned, so that a second try still finds it.
pub const TEARDOWN_LABEL: &str = "argoboot/teardown";
/// Argo CD honours this too, and unlike its own sync options, Git seldom sets it.
pub const KEEP_ANNOTATION: &str = "helm.sh/resource-policy";
pub const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// argoboot deletes it, and it takes what it deployed with it.
    Deleted,
    /// argoboot deletes it alone, since its cascade would reach Argo CD itself.
    Orphaned,
    /// Its parent's cascade deletes it.
    Awaited,
}

pub struct Step {
    pub id: ObjectId,
    pub fate: Fate,
    /// What could make it anew.
    pub parent: Option<ObjectId>,
}

pub struct Cascade<'t> {
    pub apps: &'t Apps,
    pub roots: &'t [ObjectId],
    /// The Applications that sync Argo CD, or another release that the rest may need.
    pub own: BTreeSet<ObjectId>,
    pub steps: Vec<Step>,
    pub spared: BTreeSet<ObjectId>,
}

/// `own` are the Applications that sync the bootstrap's releases.
pub fn plan<'t>(apps: &'t Apps, roots: &'t [ObjectId], mut own: BTreeSet<ObjectId>, bootstrap: &str) -> Cascade<'t> {
    own.extend(
        apps.applications
            .values()
            .filter(|app| syncs_argocd(apps, app))
            .map(Application::id),
    );
    let mut cascade = Cascade {
        apps,
        roots,
        own,
        steps: Vec::new(),
        spared: BTreeSet::new(),
    };
    // A root can be below another, whose step has to come first.
    let mut from_the_top = roots.to_vec();
    from_the_top.sort_by_cached_key(|id| Reverse(apps.descendants(std::slice::from_ref(id)).len()));
    for id in &from_the_top {
        cascade.add(id, Fate::Deleted, None);
    }
    for id in apps.applications.keys().chain(apps.sets.keys()) {
        let label = apps
            .metadata(id)
            .and_then(|metadata| metadata.labels.get(TEARDOWN_LABEL));
        if label.is_some_and(|label| label == bootstrap) {
            cascade.add(id, Fate::Deleted, None);
        }
    }
    cascade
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
pub fn is_exempt(options: &str, policy: &str, is_spared_by_us: bool) -> bool {
    options.contains("Delete=false") || (policy == "keep" && !is_spared_by_us)
}

impl Cascade<'_> {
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
        let is_spared = self
            .apps
            .metadata(id)
            .is_some_and(|metadata| metadata.labels.contains_key(TEARDOWN_LABEL));
        let fate = match fate {
            _ if is_orphaned => Fate::Orphaned,
            _ if is_spared => Fate::Deleted,
            _ => fate,
        };
        self.steps.push(Step {
            id: id.clone(),
            fate,
            parent: parent.cloned(),
        });

        if !self.takes_children(id, is_orphaned) {
            return;
        }
        if let Some(application) = self.apps.applications.get(id).filter(|_| !is_orphaned) {
            self.spare_needs_of(application);
        }
        for child in self.apps.children(id) {
            let is_kept = |metadata: &Metadata| {
                let is_spared_by_us = metadata.labels.contains_key(TEARDOWN_LABEL);
                is_exempt(
                    metadata.annotation(SYNC_OPTIONS),
                    metadata.annotation(KEEP_ANNOTATION),
                    is_spared_by_us,
                )
            };
            if id.is(Kind::Application) && self.apps.metadata(&child).is_some_and(is_kept) {
                continue;
            }
            if is_orphaned && id.is(Kind::Application) && child != *id {
                self.spared.insert(child.clone());
            }
            self.add(
                &child,
                if is_orphaned { Fate::Deleted } else { Fate::Awaited },
                Some(id),
            );
        }
    }

    /// A root is given the finalizer if it lacks one.
    pub fn takes_children(&self, id: &ObjectId, is_orphaned: bool) -> bool {
        match self.apps.applications.get(id) {
            Some(application) => {
                let keeps_all = application
                    .spec
                    .sync_policy
                    .sync_options
                    .iter()
                    .any(|option| option == "Delete=false");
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
        for id in application
            .status
            .resources
            .iter()
            .filter(|resource| !resource.hook)
            .map(|resource| resource.id())
        {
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
}
