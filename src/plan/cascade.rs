//! `down --cascade`: how Argo CD is made to delete the root apps and all below them, while it keeps what it needs for that.
//!
//! Argo CD deletes an app's objects in any order. So its cascade is kept away from what a deletion relies on: Argo CD
//! itself, the AppProjects, and the Secrets for clusters and repositories. Those are spared, and deleted afterwards.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::{Danger, Draft, Harm};
use crate::argocd::{Application, Apps, Metadata};
use crate::k8s::object::{Kind, ObjectId};

/// Holds the bootstrap's name on what has been spared or disowned, so that a second try still finds it.
pub const TEARDOWN_LABEL: &str = "argoboot/teardown";
/// Argo CD honours this too, and unlike its own sync options, Git seldom sets it.
pub const KEEP_ANNOTATION: &str = "helm.sh/resource-policy";
pub const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// argoboot deletes it, and it takes what it deployed with it.
    Deleted,
    /// argoboot deletes it alone, since its cascade would reach Argo CD itself, or would pass apps by.
    Orphaned,
    /// Its parent's cascade deletes it.
    Awaited,
}

pub struct Step {
    pub id: ObjectId,
    pub fate: Fate,
    /// What could make it anew.
    pub parent: Option<ObjectId>,
    /// Whether it is an Application that has to be given Argo CD's finalizer.
    pub lacks_finalizer: bool,
    /// How many owners it has now.
    pub owners: usize,
}

#[derive(Default)]
pub struct Cascade {
    pub steps: Vec<Step>,
    pub spared: BTreeSet<ObjectId>,
}

/// The tree of apps, and what bears on its deletion.
pub struct Forest<'f> {
    pub apps: &'f Apps,
    pub roots: &'f [ObjectId],
    /// The Applications that sync one of the bootstrap's releases.
    pub own: BTreeSet<ObjectId>,
    /// The sets whose policy, or their controller's, lets them delete Applications.
    pub deleting_sets: BTreeSet<ObjectId>,
}

struct Walk<'w> {
    forest: Forest<'w>,
    cascade: Cascade,
    dangers: Vec<Danger>,
}

impl Draft {
    pub fn with_cascade(mut self, mut forest: Forest<'_>) -> Self {
        let (apps, bootstrap) = (forest.apps, &self.plan.bootstrap.name);
        let of_argocd = apps.applications.values().filter(|app| syncs_argocd(apps, app));
        forest.own.extend(of_argocd.map(Application::id));
        // A root can be below another, whose step has to come first.
        let mut tops = forest.roots.to_vec();
        tops.sort_by_cached_key(|id| Reverse(apps.descendants(std::slice::from_ref(id)).len()));
        for id in apps.applications.keys().chain(apps.sets.keys()) {
            if apps
                .metadata(id)
                .and_then(|metadata| metadata.labels.get(TEARDOWN_LABEL))
                == Some(bootstrap)
            {
                tops.push(id.clone());
            }
        }
        let mut walk = Walk {
            forest,
            cascade: Cascade::default(),
            dangers: Vec::new(),
        };
        for id in &tops {
            walk.add(id, Fate::Deleted, None);
        }
        for Step { id, .. } in walk
            .cascade
            .steps
            .iter()
            .filter(|step| walk.forest.own.contains(&step.id))
        {
            self.plan.notes.push(format!(
                "{id} syncs a release of this bootstrap. Of what it deployed, only that and its apps are deleted"
            ));
        }
        self.dangers.extend(walk.dangers);
        self.plan.cascade = Some(walk.cascade);
        self
    }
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

fn keeps_all(application: &Application) -> bool {
    application
        .spec
        .sync_policy
        .sync_options
        .iter()
        .any(|option| option == "Delete=false")
}

impl Walk<'_> {
    fn add(&mut self, id: &ObjectId, fate: Fate, parent: Option<&ObjectId>) {
        let apps = self.forest.apps;
        let Some(metadata) = apps
            .metadata(id)
            .filter(|_| self.cascade.steps.iter().all(|step| step.id != *id))
        else {
            return;
        };
        let (application, children) = (apps.applications.get(id), apps.children(id));
        let preserver = self.why_preserved(id, parent);
        // The set controller would undo a change to the finalizers of its Applications.
        let needs_free_hand =
            |child: &ObjectId| self.forest.own.contains(child) || self.why_preserved(child, Some(id)).is_some();
        let is_orphaned =
            self.forest.own.contains(id) || (id.is(Kind::ApplicationSet) && children.iter().any(needs_free_hand));
        if fate == Fate::Awaited && (is_orphaned || preserver.is_some()) {
            self.cascade.spared.insert(id.clone());
        }
        // After an earlier try, its parent's cascade passes it by.
        let was_spared = metadata.labels.contains_key(TEARDOWN_LABEL);
        let lacks_finalizer =
            application.is_some_and(|app| !app.cascades()) && (preserver.is_some() || self.forest.roots.contains(id));
        self.cascade.steps.push(Step {
            id: id.clone(),
            fate: match fate {
                _ if is_orphaned => Fate::Orphaned,
                _ if was_spared || preserver.is_some() => Fate::Deleted,
                _ => fate,
            },
            parent: parent.cloned(),
            lacks_finalizer,
            owners: metadata.owner_references.len(),
        });
        if let Some(why) = preserver {
            let message = format!("what {id} deployed is deleted too, though {why}");
            self.dangers.push(Danger::new(id, Harm::Deployed, message));
        }

        if let Some(application) = application {
            if keeps_all(application) || !(application.cascades() || lacks_finalizer) {
                return;
            }
            if !is_orphaned {
                self.spare_needs_of(application);
            }
        }
        for child in children {
            let is_kept = |metadata: &Metadata| {
                is_exempt(
                    metadata.annotation(SYNC_OPTIONS),
                    metadata.annotation(KEEP_ANNOTATION),
                    metadata.labels.contains_key(TEARDOWN_LABEL),
                )
            };
            if application.is_some() && apps.metadata(&child).is_some_and(is_kept) {
                continue;
            }
            if is_orphaned && application.is_some() && child != *id {
                self.cascade.spared.insert(child.clone());
            }
            self.add(
                &child,
                if is_orphaned { Fate::Deleted } else { Fate::Awaited },
                Some(id),
            );
        }
    }

    /// Words for why Argo CD's own cascade would leave running what this Application deployed, if it would.
    fn why_preserved(&self, id: &ObjectId, parent: Option<&ObjectId>) -> Option<String> {
        let Forest {
            apps,
            roots,
            own,
            deleting_sets,
        } = &self.forest;
        let application = apps
            .applications
            .get(id)
            .filter(|app| !keeps_all(app) && !roots.contains(id))?;
        let loses_nothing = application.status.resources.is_empty()
            || application.metadata.deletion_timestamp.is_some()
            || (own.contains(id) && apps.children(id).is_empty());
        let set = parent.and_then(|parent| apps.sets.get(parent));
        match set {
            _ if loses_nothing => None,
            Some(set) if !deleting_sets.contains(&set.id()) => {
                Some(format!("the policy of {} forbids deletion", set.id()))
            }
            _ if application.cascades() => None,
            Some(set) if set.spec.sync_policy.preserve_resources_on_deletion => {
                Some(format!("{} sets preserveResourcesOnDeletion", set.id()))
            }
            _ => Some("it lacks Argo CD's finalizer".into()),
        }
    }

    fn spare_needs_of(&mut self, application: &Application) {
        let home = &self.forest.apps.home;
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
                self.cascade.spared.insert(id);
            }
        }
    }
}
