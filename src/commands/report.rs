//! What `plan` and `up` have to tell, as data. Text, JSON and the exit status all come from it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use super::Options;
use super::login::Login;
use super::notes::notes;
use super::rollback::RolledBack;
use crate::cluster::Api;
use crate::config::Config;
use crate::k8s::object::ObjectId;
use crate::migrate::terraform;
use crate::plan::diff::{self, FieldChange};
use crate::plan::review::{self, Diff};
use crate::plan::{self, Action, Change, Checked, Danger, Facts, NotMade, Unknowns};
use crate::render::hook;
use crate::state::{HookEvent, ReleaseRecord, State, Unit, UnitId};
use crate::support::progress::Pending;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Planned,
    /// With `--no-wait`.
    Applied,
    Ready,
    TimedOut,
}

#[derive(Serialize)]
pub struct Report {
    pub result: Outcome,
    pub name: String,
    pub namespace: String,
    pub server: String,
    /// Whether anything but the state is written.
    pub changed: bool,
    pub summary: BTreeMap<Action, usize>,
    pub objects: Vec<ObjectReport>,
    pub hooks: Vec<HookReport>,
    pub not_made: Vec<NotMade>,
    /// The messages of `harms`.
    pub dangers: Vec<String>,
    pub harms: Vec<Danger>,
    /// Why `up` would need `--rename`.
    pub mismatch: Option<String>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
    pub pending: Vec<Pending>,
    pub rollback: Option<RolledBack>,
    pub argocd: Option<Login>,
    /// Whether Argo CD is new to this bootstrap, or has moved, so that people need to be told how to reach it.
    #[serde(skip)]
    pub is_argocd_new: bool,
    /// Terraform's `removed` blocks, after an adoption.
    pub terraform: Option<String>,
}

#[derive(Serialize)]
pub struct ObjectReport {
    pub unit: String,
    #[serde(flatten)]
    pub id: ObjectId,
    pub action: Action,
    pub reason: String,
    pub fields: Vec<FieldChange>,
    /// How many changed fields `fields` leaves out.
    pub omitted: usize,
    /// In a plan: whether its pods are replaced.
    pub restarts: bool,
    /// In a plan, for an object that doesn't exist.
    pub content: Option<Value>,
    /// The fields that depend on a secret that wasn't read.
    pub unknown: Vec<String>,
}

#[derive(Serialize)]
pub struct HookReport {
    pub unit: String,
    pub event: HookEvent,
    #[serde(skip)]
    release: UnitId,
    #[serde(flatten)]
    pub id: ObjectId,
}

impl Report {
    pub fn empty(config: &Config) -> Self {
        let (summary, objects, hooks, not_made, dangers, notes, pending) = Default::default();
        let (name, namespace, server) = (config.name().into(), config.namespace().into(), String::new());
        Self {
            result: Outcome::TimedOut,
            name,
            namespace,
            server,
            changed: false,
            summary,
            objects,
            hooks,
            not_made,
            dangers,
            harms: Vec::new(),
            notes,
            pending,
            warnings: Vec::new(),
            mismatch: None,
            rollback: None,
            argocd: None,
            is_argocd_new: false,
            terraform: None,
        }
    }

    pub fn of(
        api: &Api,
        plan: &Checked,
        facts: Facts<'_>,
        config: &Config,
        options: &Options,
        result: Outcome,
    ) -> Result<Self> {
        let mut report = Self {
            result,
            server: api.endpoint.server.clone(),
            changed: plan.changes_cluster(),
            dangers: plan.dangers().iter().map(Danger::to_string).collect(),
            harms: plan.dangers().to_vec(),
            mismatch: plan.mismatch.clone(),
            warnings: plan.warnings.clone(),
            notes: notes(&api.discovery(), plan, facts.snapshot, result),
            is_argocd_new: is_argocd_new(facts.previous, &plan.next),
            argocd: Login::of(plan, config, facts.snapshot),
            terraform: terraform::removed_blocks(plan, facts, options.terraform_state.as_deref())?,
            ..Self::empty(config)
        };
        for name in &plan.namespaces {
            let change = Change::new(&ObjectId::namespace(name), Action::Create, "");
            report.objects.push(object(plan, "namespaces", &change, result));
        }
        for unit in &plan.units {
            for change in &unit.changes {
                let mut shown = object(plan, &unit.label, change, result);
                if result == Outcome::Planned && facts.snapshot.is_absent(&change.id) {
                    shown.content = change.object().map(|object| review::content(object, facts.masker));
                }
                report.objects.push(shown);
            }
            for event in &unit.events {
                for (hook, _) in hook::for_event(&unit.hooks, *event) {
                    let (label, release) = (unit.label.clone(), unit.id.clone());
                    report.hooks.push(HookReport {
                        unit: label,
                        event: *event,
                        release,
                        id: hook.id.clone(),
                    });
                }
            }
            report.not_made.extend(unit.not_made.iter().cloned());
        }
        report.count();
        Ok(report)
    }

    fn count(&mut self) {
        self.summary.clear();
        for object in &self.objects {
            *self.summary.entry(object.action).or_default() += 1;
        }
    }

    /// Leaves only what was really done before the deadline.
    pub fn mark_unfinished(&mut self, state: &State, pending: Vec<Pending>) {
        let count = self.objects.len();
        self.objects
            .retain(|object| state.entry(&object.id).is_none_or(|entry| !entry.is_unfinished()));
        self.objects
            .retain(|object| state.patch(&object.id).is_none_or(|record| record.applied.is_some()));
        self.hooks.retain(|hook| {
            let is_due = |release: &ReleaseRecord| {
                release.hooks_due.contains(&hook.event) || HookEvent::DELETE.contains(&hook.event)
            };
            !state.release(&hook.release).is_some_and(is_due)
        });
        if self.objects.len() < count {
            self.notes.push(format!(
                "{} change(s) weren't made yet; run `up` again to go on",
                count - self.objects.len()
            ));
        }
        (self.result, self.pending) = (Outcome::TimedOut, pending);
        self.count();
    }

    /// For a plan that has read no secret.
    pub fn mark_unknown(&mut self, unknowns: &Unknowns) {
        for object in self
            .objects
            .iter_mut()
            .filter(|object| object.action != Action::HandedOver)
        {
            for pointer in unknowns.of(&object.id).iter().filter(|pointer| !pointer.is_empty()) {
                object.unknown.push(diff::path_of(pointer));
            }
        }
    }

    /// For the objects that had changed by the time they were to be deleted.
    pub fn mark_spared(&mut self, spared: &BTreeMap<ObjectId, &str>) {
        for object in &mut self.objects {
            if let Some(reason) = spared.get(&object.id) {
                (object.action, object.reason) = (Action::Keep, (*reason).into());
            }
        }
        self.count();
    }
}

fn is_argocd_new(before: &State, after: &State) -> bool {
    let url = |state: &State| Some(state.argocd()?.1.release.as_ref()?.url.clone());
    let has_never_run = |(_, unit): (&UnitId, &Unit)| {
        unit.objects
            .iter()
            .any(|entry| entry.id.known_kind().is_workload() && entry.uid.is_none())
    };
    url(before) != url(after) || before.argocd().is_some_and(has_never_run)
}

fn object(plan: &Checked, unit: &str, change: &Change, result: Outcome) -> ObjectReport {
    let is_shown = result == Outcome::Planned || change.action == Action::Repair;
    let review = plan.review(&change.id).filter(|_| is_shown);
    let Diff { fields, omitted } = review.map(|review| review.shown.clone()).unwrap_or_default();
    let mut reason = change.reason.clone();
    if change.action == Action::Repair && !fields.is_empty() && change.patching().is_none() {
        let managers: BTreeSet<&str> = fields.iter().filter_map(|field| field.manager.as_deref()).collect();
        let who = Some(Vec::from_iter(managers).join(", ")).filter(|who| !who.is_empty());
        let paths: Vec<&str> = fields.iter().take(3).map(|field| field.path.as_str()).collect();
        let more = if fields.len() > 3 { ", ..." } else { "" };
        reason = format!("{}: {}{more}", plan::drift(who.as_deref()), paths.join(", "));
    }
    ObjectReport {
        unit: unit.into(),
        id: change.id.clone(),
        action: change.action,
        reason,
        restarts: change.id.known_kind().is_workload()
            && fields.iter().any(|field| field.pointer.starts_with("/spec/template/")),
        fields,
        omitted,
        content: None,
        unknown: Vec::new(),
    }
}
