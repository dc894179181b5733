//! What `plan` and `up` have to tell, as data. Text, JSON and the exit status all come from it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Serialize;

use crate::apply::refresh::Refresher;
use crate::cluster::{Api, Detail, Discovery};
use crate::config::{ARGOCD, Config};
use crate::live::snapshot::Live;
use crate::migrate::terraform;
use crate::object::{Kind, ObjectId};
use crate::plan::decide;
use crate::plan::diff::{self, FieldChange};
use crate::plan::model::{Action, Change, HandedOverPassword, NotMade, Plan, UnitPlan};
use crate::plan::order;
use crate::progress::Pending;
use crate::ready::tree::Tree;
use crate::render::hook::{self, Event};
use crate::state::{State, secret_location};

/// Past this, a CRD's changes are counted and not listed.
const MAX_CRD_FIELDS: usize = 8;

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
    pub dangers: Vec<String>,
    pub notes: Vec<String>,
    pub pending: Vec<Pending>,
    pub argocd: Option<Login>,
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
}

#[derive(Serialize)]
pub struct HookReport {
    pub unit: String,
    pub event: Event,
    #[serde(flatten)]
    pub id: ObjectId,
}

#[derive(Serialize)]
pub struct Login {
    pub url: Option<String>,
    pub port_forward: Option<String>,
    /// Whether the config sets the admin's password.
    pub has_own_password: bool,
    #[serde(skip)]
    pub password_is_in_git: bool,
}

/// The plan's live objects, with the content of those that change. `up` shows no diff, so it reads only what names the
/// cause of drift, and what holds secrets that an error might quote.
pub async fn read_details(api: &Api, plan: &Plan, for_diff: bool) -> Result<Live> {
    let secrets = |id: &ObjectId| {
        plan.stored.as_ref().and_then(|stored| stored.state.entry(id)).map_or(&[][..], |entry| &entry.secrets)
    };
    let is_wanted = |change: &&Change| {
        change.action.applies() && (for_diff || change.action == Action::Repair || !secrets(&change.id).is_empty())
    };
    let ids: Vec<&ObjectId> = plan.changes().filter(is_wanted).map(|change| &change.id).collect();
    let mut live = plan.live.clone();
    live.read(api, &plan.address.name, ids.iter().map(|id| ((*id).clone(), Detail::Full))).await?;
    // After drift, something else stands where the secret did.
    for change in plan.changes().filter(|change| change.action == Action::Update) {
        live.get_full(&change.id).inspect(|object| secret_location::learn(&change.id, secrets(&change.id), object));
    }
    Ok(live)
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
            notes,
            pending,
            argocd: None,
            terraform: None,
        }
    }

    pub fn of(api: &Api, plan: &Plan, config: &Config, result: Outcome) -> Result<Self> {
        let mut report = Self {
            result,
            server: api.endpoint.server.clone(),
            changed: plan.changes_cluster(),
            ..Self::empty(config)
        };
        let namespaces: Vec<Change> =
            plan.namespaces.iter().map(|name| Change::new(&ObjectId::namespace(name), Action::Create, "")).collect();
        let changes = plan.units.iter().flat_map(|unit| unit.changes.iter().map(|change| (unit.name.as_str(), change)));
        report.objects = namespaces
            .iter()
            .map(|change| ("namespaces", change))
            .chain(changes)
            .map(|(unit, change)| object(plan, unit, change, result))
            .collect();
        report.count();
        for (unit, event) in plan.units.iter().flat_map(|unit| unit.events.iter().map(move |event| (unit, *event))) {
            let hooks = hook::for_event(&unit.hooks, event).into_iter();
            report.hooks.extend(hooks.map(|(hook, _)| HookReport {
                unit: unit.name.clone(),
                event,
                id: hook.id.clone(),
            }));
        }
        (report.dangers, report.notes) = (plan.dangers.clone(), notes(api, plan, result));
        report.not_made = plan.units.iter().flat_map(|unit| unit.not_made.clone()).collect();
        let password_is_in_git =
            plan.units.iter().any(|unit| matches!(unit.password, Some(HandedOverPassword::HeldInGit)));
        report.terraform = terraform::removed_blocks(plan)?;
        report.argocd = plan.next.release(ARGOCD).map(|release| Login {
            url: release.url.clone(),
            port_forward: release
                .service
                .as_ref()
                .map(|name| format!("kubectl -n {} port-forward service/{name} 8080:443", release.namespace)),
            has_own_password: config.spec.argocd.admin_password.is_some() && !password_is_in_git,
            password_is_in_git,
        });
        Ok(report)
    }

    fn count(&mut self) {
        self.summary.clear();
        self.objects.iter().for_each(|object| *self.summary.entry(object.action).or_default() += 1);
    }

    /// Leaves only what was really done before the deadline.
    pub fn mark_unfinished(&mut self, state: &State, pending: Vec<Pending>) {
        let count = self.objects.len();
        self.objects.retain(|object| state.entry(&object.id).is_none_or(|entry| entry.fingerprint.is_some()));
        self.hooks
            .retain(|hook| state.release(&hook.unit).is_none_or(|release| !release.hooks_due.contains(&hook.event)));
        if self.objects.len() < count {
            self.notes
                .push(format!("{} change(s) weren't made yet; run `up` again to go on", count - self.objects.len()));
        }
        (self.result, self.pending) = (Outcome::TimedOut, pending);
        self.count();
    }
}

fn object(plan: &Plan, unit: &str, change: &Change, result: Outcome) -> ObjectReport {
    let before = plan.stored.as_ref().and_then(|stored| stored.state.entry(&change.id));
    let pair = change
        .object
        .as_ref()
        .zip(plan.live.get_full(&change.id))
        .filter(|_| result == Outcome::Planned || change.action == Action::Repair);
    let mut fields = pair.map_or_else(Vec::new, |(object, live)| {
        diff::fields(object, live, change.action == Action::Adopt, before.map_or(&[], |e| &e.secrets))
    });
    if let Some((object, live)) = pair.filter(|_| change.action == Action::Adopt) {
        diff::drop_formalities(&mut fields, object, live, plan.declared.get(&change.id));
    }
    let managers: BTreeSet<&str> = fields.iter().filter_map(|field| field.manager.as_deref()).collect();
    let reason = match change.action {
        Action::Repair if !fields.is_empty() => {
            let paths: Vec<&str> = fields.iter().take(3).map(|field| field.path.as_str()).collect();
            let who = Some(managers.into_iter().collect::<Vec<&str>>().join(", ")).filter(|who| !who.is_empty());
            format!(
                "{}: {}{}",
                decide::drift(who.as_deref()),
                paths.join(", "),
                if fields.len() > 3 { ", ..." } else { "" }
            )
        }
        _ => change.reason.clone(),
    };
    let total = fields.len();
    if change.id.is(Kind::Crd) {
        let is_small =
            |field: &FieldChange| crate::json::count_nodes(&field.before) + crate::json::count_nodes(&field.after) < 20;
        fields.retain(|field| is_small(field) && (total <= MAX_CRD_FIELDS || field.path.starts_with("metadata")));
    }
    ObjectReport {
        unit: unit.into(),
        id: change.id.clone(),
        action: change.action,
        reason,
        omitted: total - fields.len(),
        fields,
    }
}

fn notes(api: &Api, plan: &Plan, result: Outcome) -> Vec<String> {
    let mut notes = plan.notes.clone();
    for unit in &plan.units {
        notes.extend(hand_over_notes(plan, unit));
    }
    for ObjectId { name, .. } in plan.overruled() {
        notes.push(format!(
            "Argo CD's Application {name} is stopped from syncing its current commit; its next sync hands over again, so put Git right first"
        ));
    }
    notes.extend(
        plan.retired
            .iter()
            .map(|release| format!("the Helm release {release} is retired, with a backup of its records")),
    );
    notes.extend(
        plan.unregistered
            .iter()
            .map(|cluster| format!("Argo CD's service account is made on the cluster {}", cluster.name)),
    );
    let discovery = api.discovery();
    if result == Outcome::Planned {
        notes.extend(refresh_note(plan, &discovery));
    }
    let unchecked =
        plan.changes().filter(|change| change.action.applies() && order::awaits_crd(plan, &change.id, &discovery));
    let unchecked: Vec<String> = unchecked.map(|change| change.id.to_string()).collect();
    if result == Outcome::Planned && !unchecked.is_empty() {
        let more = if unchecked.len() > 5 { format!(" and {} more", unchecked.len() - 5) } else { String::new() };
        notes.push(format!(
            "these can't be validated until their CRDs are applied: {}{more}",
            unchecked[..unchecked.len().min(5)].join(", ")
        ));
    }
    notes
}

fn refresh_note(plan: &Plan, discovery: &Discovery) -> Option<String> {
    let tree = Tree::of(&plan.next, discovery, &plan.address.namespace, |id| plan.live.get(id));
    let mut refresher = Refresher::new(&plan.live.apps, &plan.changed_inputs());
    let count = refresher.next_requests(&plan.live.apps, &tree.assess(&plan.live.apps)).len();
    (count > 0).then(|| {
        format!(
            "Argo CD will be asked to refresh {count} app(s), and to end any sync that is retrying a replaced source"
        )
    })
}

fn hand_over_notes(plan: &Plan, unit: &UnitPlan) -> Vec<String> {
    let Some(application) = &unit.handed_over_to else {
        let singles = unit.with(Action::HandedOver);
        return singles.map(|change| format!("{} is handed over: {}", change.id, change.reason)).collect();
    };
    let (name, syncer) = (&unit.name, &application.name);
    let mut notes =
        vec![format!("{name} is handed over: Argo CD's Application {syncer} syncs it, so argoboot leaves it alone")];
    for Change { id, .. } in unit.with(Action::HandedOver) {
        if id.known_kind().is_workload() && plan.live.get(id).is_none() && plan.live.apps.still_wants(application, id) {
            notes.push(format!("{id} was deleted; if Argo CD can't put it back, `up --reclaim` does"));
        }
    }
    notes
}
