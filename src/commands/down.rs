//! `down`: removes what `up` made, by the inventory alone.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::Serialize;

use super::{Asker, Session};
use crate::apply::{self, Executor, Ledger, Spared, prepare};
use crate::argocd::{self, Apps, Home, set_id};
use crate::cluster::{Api, Detail};
use crate::config::Config;
use crate::k8s::object::{Kind, ObjectId};
use crate::live::{Dependents, Snapshot, Syncing, Wanted, detail_for, recovery, sets};
use crate::plan::cascade::Forest;
use crate::plan::{
    Action, Checked, Consent, Danger, Draft, Facts, Findings, Intent, Plan, Surroundings, UnitPlan, consent, danger,
    teardown,
};
use crate::state::{State, Turn, Unit};
use crate::support::error::with_hint;
use crate::support::json::Fields;

pub struct Down<'d> {
    pub session: &'d Session,
    pub namespace: &'d str,
    pub name: Option<&'d str>,
    /// Only to check that this is the cluster that it means.
    pub config: Option<&'d Config>,
    pub cascades: bool,
    pub is_confirmed: bool,
    pub consent: Consent,
    pub ask: &'d Asker,
}

#[derive(Serialize)]
pub struct Removed {
    pub name: String,
    pub namespace: String,
    pub server: String,
    pub removed: Vec<ObjectId>,
    pub kept: Vec<ObjectId>,
    /// The delete hooks that run.
    pub hooks: Vec<ObjectId>,
    /// Under `--cascade`, those that go with what they deployed.
    pub applications: Vec<ObjectId>,
    pub dangers: Vec<String>,
    pub notes: Vec<String>,
}

impl Down<'_> {
    pub async fn run(&self) -> Result<Removed> {
        let mut turn = None;
        let result = self.session.in_time(self.remove(&mut turn)).await;
        if let Some(turn) = &mut turn {
            turn.release().await;
        }
        result
    }

    async fn remove(&self, turn: &mut Option<Turn>) -> Result<Removed> {
        let api = self.session.connect().await?;
        let (plan, snapshot, has_state) = self.make_plan(&api).await?;
        let planned = describe(&api, &plan, &Spared::default());
        if planned.removed.is_empty() && !has_state {
            return Ok(planned);
        }
        if !self.cascades && leaves_a_controller(&api, &plan).await? {
            apply::teardown::refuse_if_selected(&api, &plan, &snapshot).await?;
        }
        self.confirm(&plan, &planned).await?;

        if !has_state
            && api
                .get(&ObjectId::namespace(&plan.bootstrap.namespace), Detail::Metadata)
                .await?
                .is_none()
        {
            prepare::make_home(&api, &plan.bootstrap).await?;
        }
        let turn = turn.insert(Turn::new(plan.bootstrap.clone()));
        turn.take(&api).await?;
        let mut consent = self.consent.clone();
        consent.give(plan.dangers().to_vec());

        // Another run may have come and gone while the question stood.
        let (plan, snapshot, _) = self.make_plan(&api).await?;
        let plan = plan.agree(&consent).map_err(|error| {
            with_hint(
                format!("the cluster has changed meanwhile, and {error}"),
                "run it again",
            )
        })?;
        let ledger = Ledger::of(plan.next.clone());
        let executor = Executor {
            api: &api,
            plan: &plan,
            snapshot: &snapshot,
            lock: Some(turn.lock()?),
            ledger: &ledger,
            patience: Duration::ZERO,
        };
        executor.run_steps(false).await?;
        turn.delete_state().await?;
        Ok(describe(&api, &plan, &ledger.spared))
    }

    /// Also returns whether there is a state.
    async fn make_plan(&self, api: &Api) -> Result<(Checked, Snapshot, bool)> {
        let (bootstrap, stored) = self.session.locate(api, self.namespace, self.name).await?;
        let (has_stored_state, mut state) = (
            stored.is_some(),
            stored.map_or_else(State::empty, |stored| stored.state),
        );
        let overlay = self.config.and_then(|config| config.chosen_environment.as_deref());
        let is_guest = self.config.is_some_and(|config| !config.installs_argocd());
        if is_guest && state.argocd().is_some() {
            let message = format!(
                "the bootstrap `{}` here installed Argo CD, and this config doesn't",
                bootstrap.name
            );
            bail!(with_hint(message, "give this config its own `name`"));
        }

        let mut snapshot = Snapshot::empty(&bootstrap.name, Home::of_state(&bootstrap.namespace, &state));
        // What a state had let go of still has our label: a guest's Argo CD, and whatever Argo CD syncs.
        if !has_stored_state && !is_guest {
            let mut unit = Unit::default();
            for entry in recovery::inventory(api, &bootstrap, &mut snapshot).await?.objects {
                if !matches!(snapshot.syncing(&entry.id)?, Syncing::By(_)) {
                    unit.objects.push(entry);
                }
            }
            state = recovery::state_of(unit, &snapshot, overlay);
        }
        if let Some(mismatch) = self
            .config
            .and_then(|config| consent::identity_mismatch(&state, config))
        {
            bail!(with_hint(mismatch, "pass the -e that it was bootstrapped with"));
        }
        let mut wanted = Wanted::new();
        for entry in state.entries() {
            let detail = if entry.id.known_kind().is_workload() {
                Detail::Full
            } else {
                detail_for(&entry.id, &bootstrap)
            };
            wanted.push((entry.id.clone(), detail));
        }
        wanted.extend(state.patches.iter().map(|record| (record.id.clone(), Detail::Full)));
        let namespaces = state.entries().map(|entry| entry.id.namespace.clone()).collect();
        let ((), dependents) = tokio::try_join!(snapshot.read(api, wanted), Dependents::read(api, &namespaces))?;
        let intent = Intent::default();
        let facts = Facts {
            bootstrap: &bootstrap,
            previous: &state,
            has_stored_state,
            snapshot: &snapshot,
            intent,
            overlay,
            masker: api.progress().masker(),
        };
        let mut draft = teardown::draft(facts, &dependents)?;
        if self.cascades {
            draft = add_cascade(api, draft, &snapshot).await?;
        }
        let mut whole = snapshot.clone();
        whole.read_objects(api, draft.wanted_of_hooks()).await?;
        let facts = Facts {
            snapshot: &whole,
            ..facts
        };
        let surroundings = Surroundings {
            dependents,
            ..Surroundings::default()
        };
        let plan = draft.check(facts, &surroundings, Findings::default())?;
        Ok((plan, whole, has_stored_state))
    }

    async fn confirm(&self, plan: &Checked, removal: &Removed) -> Result<()> {
        let (count, Removed { name, server, .. }) = (removal.removed.len(), removal);
        let mut what = format!("This removes {count} objects of the bootstrap `{name}` from {server}. ");
        if self.cascades && !removal.applications.is_empty() {
            let names: Vec<&str> = removal.applications.iter().map(|id| id.name.as_str()).collect();
            what += &format!(
                "These Applications are DELETED, with what they deployed: {}",
                names.join(", ")
            );
        } else if self.cascades {
            what += "It has no Applications";
        } else {
            what += "What Argo CD deployed keeps running";
        }
        let mut points = vec![what.clone()];
        points.extend(removal.notes.iter().cloned());
        for unit in plan.units.iter().filter(|unit| unit.due_hooks().next().is_some()) {
            points.push(format!("The delete hooks of {} run", unit.label));
        }
        for change in plan.changes().filter(|change| change.patching().is_some()) {
            points.push(format!("{} loses the fields that its patch added", change.id));
        }
        points.extend(removal.dangers.iter().cloned());
        let lacking = self.consent.lacking(plan.dangers());
        let may_lose_data = !lacking.is_empty();
        if self.is_confirmed && !may_lose_data {
            return Ok(());
        }
        match (self.ask)(points, "Go on?".into()).await {
            Some(true) => Ok(()),
            Some(false) => bail!("stopped before any change"),
            None if may_lose_data => bail!(with_hint(
                format!(
                    "this would lose data, so nothing was changed:\n  {}",
                    lacking
                        .iter()
                        .map(Danger::to_string)
                        .collect::<Vec<String>>()
                        .join("\n  ")
                ),
                format!("if you mean it, pass --yes {}", danger::flags_for(&lacking))
            )),
            None => bail!(with_hint(
                format!("`down` asks first, and there is no terminal to ask at. {what}"),
                "pass --yes"
            )),
        }
    }
}

async fn add_cascade(api: &Api, draft: Draft, snapshot: &Snapshot) -> Result<Draft> {
    let roots = draft.root_apps();
    let apps = Apps::read(api, &snapshot.apps.home, &roots).await?;
    let mut forest = Forest {
        apps: &apps,
        roots: &roots,
        own: BTreeSet::new(),
        deleting_sets: BTreeSet::new(),
    };
    for unit in draft.next.units.values() {
        forest.own.extend(snapshot.unit_synced_by(unit)?);
    }
    if !apps.sets.is_empty() {
        for set in sets::that_can_delete(api, &draft.bootstrap.namespace).await? {
            forest
                .deleting_sets
                .insert(set_id(set.text("/metadata/namespace"), set.name()));
        }
    }
    Ok(draft.with_cascade(forest))
}

/// Whether Argo CD may go on running after the plan. One that isn't the bootstrap's, or can't be seen, may.
async fn leaves_a_controller(api: &Api, plan: &Plan) -> Result<bool> {
    let workloads = match argocd::workloads(api, &plan.bootstrap.namespace).await {
        Err(error) if error.is_refusal() => return Ok(true),
        listed => listed?,
    };
    let mut deletes_one = false;
    for (id, ..) in workloads.iter().filter(|(_, component, _)| component.is_controller()) {
        if !plan.deletes(id) {
            return Ok(true);
        }
        deletes_one = true;
    }
    Ok(!deletes_one && plan.next.argocd().is_none())
}

fn describe(api: &Api, plan: &Checked, spared: &Spared) -> Removed {
    let (mut removed, mut kept) = (Vec::new(), Vec::new());
    for change in plan.changes() {
        if change.action == Action::Prune && !spared.borrow().contains_key(&change.id) {
            removed.push(change.id.clone());
        } else {
            kept.push(change.id.clone());
        }
    }
    let below = plan
        .cascade
        .iter()
        .flat_map(|cascade| &cascade.steps)
        .map(|step| step.id.clone());
    let (name, namespace) = (plan.bootstrap.name.clone(), plan.bootstrap.namespace.clone());
    Removed {
        name,
        namespace,
        server: api.endpoint.server.clone(),
        removed,
        kept,
        hooks: plan
            .units
            .iter()
            .flat_map(UnitPlan::due_hooks)
            .map(|hook| hook.id.clone())
            .collect(),
        applications: below.filter(|id| id.is(Kind::Application)).collect(),
        notes: plan.notes.clone(),
        dangers: plan.dangers().iter().map(Danger::to_string).collect(),
    }
}
