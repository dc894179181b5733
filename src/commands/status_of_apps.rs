//! The part of `status` that is about the app tree.

use std::collections::{BTreeMap, BTreeSet};

use super::status::{Item, Readiness, Status, TreeStatus, item};
use crate::cluster::Api;
use crate::k8s::object::{Kind, ObjectId};
use crate::live::Snapshot;
use crate::ready::tree::{self, Findings, Outage, Tree};
use crate::state::State;

/// What is known of the apps, and of the spokes through them.
pub(super) struct AppReport {
    findings: Findings,
    outages: Vec<Outage>,
    causes: BTreeMap<ObjectId, String>,
    /// By the spoke's secret.
    pub contacts: BTreeMap<ObjectId, String>,
}

impl AppReport {
    pub async fn read(api: &Api, state: &State, live: &Snapshot) -> Self {
        let apps = &live.apps;
        let tree = Tree::of(state, &api.discovery(), &apps.home.namespace, |id| live.if_read(id));
        let (findings, bound) = (tree.assess(apps), tree.bound_applications(apps));
        let mut contacts = BTreeMap::new();
        for secret in tree.spokes.keys() {
            let contact = match bound.get(secret) {
                _ if apps
                    .refusal(&crate::argocd::application_id(&secret.namespace, ""))
                    .is_some() =>
                {
                    "in place; this identity can't tell whether Argo CD reaches it".into()
                }
                None => "in place; Argo CD hasn't contacted it, as no Application deploys to it".into(),
                Some(bound) => format!("in place, with {} Application(s) deploying to it", bound.len()),
            };
            contacts.insert(secret.clone(), contact);
        }
        Self {
            causes: tree::causes(api, apps, &findings).await,
            outages: Outage::all(apps, &findings),
            findings,
            contacts,
        }
    }

    /// A failure is never final here, since Git may have been put right and only `up` can ask Argo CD to look.
    pub fn item(&self, id: &ObjectId) -> Option<Item> {
        let finding = self.findings.get(id)?;
        let readiness = if finding.verdict.is_ready() {
            Readiness::Ready
        } else {
            Readiness::NotReady
        };
        let mut item = item(id, readiness, finding.describe(self.causes.get(id)));
        item.is_held_up = self.outages.iter().any(|outage| outage.apps.contains(id));
        Some(item)
    }

    pub fn tree_status(&self, status: &Status) -> Option<TreeStatus> {
        if self.findings.is_empty() {
            return None;
        }
        let listed: BTreeSet<&ObjectId> = status.items().map(|item| &item.id).collect();
        let mut tree = TreeStatus {
            applications: 0,
            application_sets: 0,
            ready: 0,
            outages: Vec::new(),
            items: Vec::new(),
        };
        for outage in &self.outages {
            tree.outages.push(item(
                &outage.workload,
                Readiness::NotReady,
                outage.describe(&self.causes),
            ));
        }
        for (id, finding) in &self.findings {
            if id.is(Kind::ApplicationSet) {
                tree.application_sets += 1;
            } else {
                tree.applications += 1;
            }
            if finding.verdict.is_ready() {
                tree.ready += 1;
            } else if !listed.contains(id) {
                tree.items.extend(self.item(id));
            }
        }
        Some(tree)
    }
}
