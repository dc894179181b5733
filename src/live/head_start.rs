//! Lists Argo CD's usual objects while the state is still on its way, which saves a rerun one round trip in four.
//!
//! It is only a guess at the inventory. Whatever it lacks, or is refused, or has too late, is read by name. So is what
//! doesn't agree with the state, since another run may have written between a list and the state.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, MaybeDone, join_all, maybe_done};
use serde_json::Value;
use tokio::time::timeout;

use crate::argocd::{self, Apps, Home};
use crate::cluster::{Api, Detail};
use crate::k8s::object::{OWNER_LABEL, ObjectId};
use crate::state::{Bootstrap, STATE_LABEL, State};
use crate::support::json::Fields;

/// A list that takes this much longer than the state is scanning many objects of other people's.
const GRACE: Duration = Duration::from_millis(100);
const RBAC: &str = "rbac.authorization.k8s.io/v1";
const KINDS: [(&str, &str, Detail); 9] = [
    ("v1", "ConfigMap", Detail::Metadata),
    ("v1", "Secret", Detail::Full),
    ("v1", "Service", Detail::Full),
    ("v1", "ServiceAccount", Detail::Metadata),
    ("apps/v1", "Deployment", Detail::Full),
    ("apps/v1", "StatefulSet", Detail::Full),
    (RBAC, "Role", Detail::Metadata),
    (RBAC, "RoleBinding", Detail::Metadata),
    (argocd::API_VERSION, "AppProject", Detail::Full),
];

type Request<'a, T> = MaybeDone<LocalBoxFuture<'a, Option<T>>>;

pub(super) struct List {
    pub detail: Detail,
    pub items: BTreeMap<String, Value>,
}

#[derive(Default)]
pub struct HeadStart<'a> {
    /// By one object's ID, or by that of a whole kind.
    lists: BTreeMap<ObjectId, Request<'a, List>>,
    apps: Option<Request<'a, Apps>>,
}

impl<'a> HeadStart<'a> {
    /// Sends nothing yet.
    pub fn new(api: &'a Api, bootstrap: &Bootstrap) -> Self {
        let namespace = &bootstrap.namespace;
        let mut targets = vec![(ObjectId::namespace(namespace), Detail::Metadata)];
        for (api_version, kind, detail) in KINDS {
            targets.push((ObjectId::all(api_version, kind, namespace), detail));
        }
        for kind in ["ClusterRole", "ClusterRoleBinding"] {
            targets.push((ObjectId::all(RBAC, kind, ""), Detail::Metadata));
        }
        // By name, since a cluster's CRDs can run to hundreds of megabytes.
        for name in [argocd::APPLICATION_CRD, argocd::SET_CRD, argocd::PROJECT_CRD] {
            targets.push((ObjectId::crd(name), Detail::Metadata));
        }
        for (kind, name) in [
            ("ConfigMap", argocd::SETTINGS),
            ("ConfigMap", argocd::PARAMETERS),
            ("Secret", argocd::INITIAL_SECRET),
        ] {
            targets.push((ObjectId::new("v1", kind, namespace, name), Detail::Full));
        }
        let mut lists = BTreeMap::new();
        for (target, detail) in targets {
            let request = list(api, bootstrap.name.clone(), target.clone(), detail);
            lists.insert(target, maybe_done(request.boxed_local()));
        }
        let home = Home {
            namespace: namespace.clone(),
            ..Home::default()
        };
        let apps = async move { Apps::read(api, &home, &[]).await.ok() };
        Self {
            lists,
            apps: Some(maybe_done(apps.boxed_local())),
        }
    }

    /// Lets the requests go on for as long as `work` does.
    pub async fn beside<T>(&mut self, work: impl Future<Output = T>) -> T {
        let requests = async {
            tokio::join!(join_all(self.lists.values_mut()), join_all(self.apps.as_mut()));
            std::future::pending().await
        };
        tokio::select! { biased; done = work => done, never = requests => never }
    }

    /// Keeps the lists that could hold any of `wanted`, and gives them time to end.
    pub(super) async fn lists_for(&mut self, wanted: &[&ObjectId], is_many: bool) -> BTreeMap<ObjectId, List> {
        let (mut requests, mut lists) = (std::mem::take(&mut self.lists), BTreeMap::new());
        requests.retain(|target, _| wanted.iter().any(|id| *id == target || id.named("") == *target));
        let ended = join_all(requests.values_mut());
        if is_many {
            self.beside(ended).await;
        } else {
            let _ = timeout(GRACE, self.beside(ended)).await;
        }
        for (target, mut request) in requests {
            if let Some(Some(list)) = std::pin::Pin::new(&mut request).take_output() {
                lists.insert(target, list);
            }
        }
        lists
    }

    /// Those in Argo CD's namespace.
    pub(super) async fn apps(self, state: &State) -> Option<Apps> {
        let mut request = self.apps?;
        (&mut request).await;
        let apps = std::pin::Pin::new(&mut request).take_output()??;
        let is_missing = |id: &ObjectId| {
            id.known_kind().is_app() && id.namespace == apps.home.namespace && apps.metadata(id).is_none()
        };
        let is_current = apps.are_all_listed()
            && !state.entries().any(|entry| is_missing(&entry.id))
            && apps
                .labelled
                .iter()
                .all(|app| agrees_with(state, &ObjectId::of(app), Some(app)));
        is_current.then_some(apps)
    }
}

/// Whether an object, or its absence, shows every write to it that the state knows of.
pub(super) fn agrees_with(state: &State, id: &ObjectId, live: Option<&Value>) -> bool {
    if let Some(entry) = state.entry(id) {
        // No run writes to what Argo CD syncs.
        return live.is_some_and(|live| entry.is_intact(&state.key, live) || argocd::marked_by(id, live).is_some());
    }
    state.patch(id).is_none()
}

async fn list(api: &Api, bootstrap: String, target: ObjectId, detail: Detail) -> Option<List> {
    let filter = if target.name.is_empty() {
        ("labelSelector", format!("{OWNER_LABEL}={bootstrap},!{STATE_LABEL}"))
    } else {
        ("fieldSelector", format!("metadata.name={}", target.name))
    };
    let mut items = BTreeMap::new();
    let take = |page: Vec<Value>| {
        for item in page {
            items.insert(item.name().to_owned(), item);
        }
    };
    let all = target.named("");
    api.list_pages(&all, (filter.0, &filter.1), detail, take).await.ok()?;
    Some(List { detail, items })
}
