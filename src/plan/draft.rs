//! Decides on every unit, from what the config asks for. On a rerun, the draft is the whole plan.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

use super::decide::{self, Circumstances};
use super::{
    Action, Change, Danger, Draft, Facts, Harm, Plan, UnitPlan, consent, hooks, order, password, patches, prune,
    redis_hook,
};
use crate::argocd::{ARGOCD_SECRET, SETTINGS};
use crate::config::{ARGOCD, Config};
use crate::k8s::object::ObjectId;
use crate::render::{
    Content, Desired, DesiredUnit, HandedOver, NO_CHART, Object, Occasion, Rendering, checks, sections,
};
use crate::state::{Entry, Lifecycle, Overlay, ReleaseRecord, State, Unit, UnitId, UnitKind};
use crate::support::error::with_hint;

const MAX_CONFLICTS_SHOWN: usize = 10;

struct Drafter<'d> {
    facts: Facts<'d>,
    installs_argocd: bool,
    /// Every object that some unit of the config has.
    wanted: BTreeSet<ObjectId>,
    /// The objects that exist and aren't ours, each with words for whose it is.
    conflicts: Vec<String>,
    dangers: Vec<Danger>,
}

/// A unit's plan, and what the state is to hold of it.
struct Decided {
    plan: UnitPlan,
    unit: Unit,
}

/// `unregistered` names the other clusters that lack Argo CD's service account.
pub fn draft(config: &Config, desired: Desired, facts: Facts<'_>, unregistered: Vec<String>) -> Result<Draft> {
    let wanted = wanted(&desired, facts.previous);
    let (patched, patches) = patches::plan(&desired.patches, &wanted, facts)?;
    let mut drafter = Drafter {
        facts,
        installs_argocd: config.installs_argocd(),
        wanted,
        conflicts: Vec::new(),
        dangers: Vec::new(),
    };
    let mut all: Vec<Decided> = Vec::new();
    for unit in desired.units {
        let mut decided = drafter.configured(unit)?;
        if let Some(wanted) = config
            .spec
            .argocd
            .admin_password
            .as_ref()
            .filter(|_| decided.plan.kind == UnitKind::ArgoCd)
        {
            let plan =
                password::after_hand_over(decided.plan, config.namespace(), wanted, facts.snapshot, desired.fresh);
            decided.plan = config.at(&[ARGOCD, "admin_password"], plan)?;
        }
        all.push(decided);
    }
    for (id, before) in &facts.previous.units {
        if all.iter().all(|decided| decided.plan.id != *id) {
            let label = facts.previous.label(id);
            let is_taken = all.iter().any(|decided| decided.plan.label == label);
            all.extend(drafter.departed(id, if is_taken { id.to_string() } else { label }, before)?);
        }
    }
    refuse_conflicts(&drafter.conflicts)?;

    let mut next = State {
        key: facts.previous.key.clone(),
        cluster_name: config.spec.cluster.name.clone(),
        environment: Some(config.environment().into()),
        overlay: Some(Overlay::of(facts.overlay)),
        empty_files: sections::empty_files(config),
        units: BTreeMap::new(),
        patches,
        waits: checks::configured(config),
        jobs: Vec::new(),
    };
    let mut units: Vec<UnitPlan> = patched.into_iter().collect();
    for Decided { plan, mut unit } in all {
        if !unit.is_empty() {
            unit.objects.sort_by(|a, b| a.id.cmp(&b.id));
            next.units.insert(plan.id.clone(), unit);
        }
        units.push(plan);
    }
    next.forget_old_seeds(facts.bootstrap);
    next.inherit_outcomes(facts.previous);
    for (id, after) in order::reliance(&units, &next, &desired.discovery) {
        next.units.entry(id).and_modify(|unit| unit.after = after);
    }
    let changes_state = !facts.has_stored_state || worth_saving(facts.previous) != worth_saving(&next);
    let (mut warnings, mut seen) = (desired.warnings, BTreeSet::new());
    warnings.retain(|warning| seen.insert(warning.clone()));
    let plan = Plan {
        warnings,
        changes_state,
        unregistered,
        mismatch: consent::identity_mismatch(facts.previous, config).filter(|_| !facts.intent.renames),
        ..Plan::new(facts, next, units)
    };
    order::graph(&plan, &desired.discovery, true)?;
    Ok(Draft {
        plan,
        dangers: drafter.dangers,
    })
}

fn wanted(desired: &Desired, previous: &State) -> BTreeSet<ObjectId> {
    let mut wanted = BTreeSet::new();
    for unit in &desired.units {
        if let Content::Rendered(rendering) = &unit.content {
            wanted.extend(rendering.objects.iter().map(|object| object.id.clone()));
            wanted.extend(rendering.retained.iter().cloned());
        } else if let Some(stored) = previous.units.get(&unit.id) {
            wanted.extend(stored.objects.iter().map(|entry| entry.id.clone()));
            wanted.extend(
                stored
                    .release
                    .iter()
                    .flat_map(|record| &record.shared)
                    .map(|shared| shared.id.clone()),
            );
        }
    }
    wanted
}

impl Drafter<'_> {
    fn configured(&mut self, desired: DesiredUnit) -> Result<Decided> {
        let plan = UnitPlan {
            needs: desired.needs,
            ..UnitPlan::empty(&desired.id, &desired.label)
        };
        let Decided { mut plan, mut unit } = match desired.content {
            Content::Unchanged => self.recalled(plan, None)?,
            Content::HandedOver(handed_over) => self.recalled(plan, Some(handed_over))?,
            Content::Rendered(rendering) => self.rendered(plan, rendering)?,
        };
        // These are no input of the render, so they hold for a release that wasn't rendered too.
        if let Some((record, wait)) = unit.release.as_mut().zip(desired.wait_for_apps) {
            record.key = desired.label;
            for entry in unit.objects.iter_mut().filter(|entry| entry.id.known_kind().is_app()) {
                if entry.life != Lifecycle::Leaving {
                    entry.checks = checks::for_app(&entry.id, wait);
                }
            }
        }
        let snapshot = self.facts.snapshot;
        for entry in &unit.objects {
            // Git may have dropped part of a release that Argo CD syncs.
            let is_dropped = |application: &ObjectId| !snapshot.apps.still_wants(application, &entry.id);
            if !plan.handed_over_to.as_ref().is_some_and(is_dropped) || snapshot.exists(&entry.id)? {
                plan.checks.extend(entry.checks.iter().cloned());
            }
        }
        Ok(Decided { plan, unit })
    }

    /// A release that this run leaves as it is.
    fn recalled(&self, mut plan: UnitPlan, handed_over: Option<HandedOver>) -> Result<Decided> {
        let mut unit = self.facts.previous.units.get(&plan.id).cloned().unwrap_or_default();
        if let Some(HandedOver {
            application,
            change,
            values,
        }) = handed_over
        {
            if let Some(what) = change {
                plan.leave_unmade(format!("{what} of {}", plan.label), &application);
            }
            if let Some(record) = unit.release.as_mut().filter(|_| values.is_some()) {
                record.values = values;
            }
            plan.handed_over_to = Some(application);
        }
        for Entry { id, .. } in &unit.objects {
            plan.changes.push(
                match plan
                    .handed_over_to
                    .clone()
                    .or(self.facts.snapshot.syncing(id)?.application())
                {
                    Some(application) => decide::handed_over(id, &application),
                    None => Change::new(id, Action::Unchanged, ""),
                },
            );
        }
        Ok(Decided { plan, unit })
    }

    fn rendered(&mut self, mut plan: UnitPlan, rendering: Rendering) -> Result<Decided> {
        let facts = self.facts;
        let resources: Vec<Object>;
        (plan.hooks, resources) = rendering
            .objects
            .into_iter()
            .partition(|object| object.hook().is_some());
        let why = match &rendering.release {
            Some((record, _)) => why_changed(facts.previous.release(&plan.id), record),
            None => "the config changed".into(),
        };
        if rendering.release.is_some() && !facts.intent.reclaims {
            plan.handed_over_to = facts
                .snapshot
                .release_synced_by(resources.iter().map(|object| &object.id))?;
        }

        if plan.handed_over_to.is_none() {
            plan.hooks = redis_hook::replace(plan.hooks, &resources, &self.wanted, facts.snapshot)?;
        }

        let application = plan.handed_over_to.clone();
        let mut decided = Decided {
            plan,
            unit: Unit::default(),
        };
        for object in resources {
            let decision = decide::object(
                facts,
                object,
                Circumstances {
                    why: &why,
                    application: application.as_ref(),
                },
            )?;
            if let Some(owner) = decision.conflict {
                self.conflicts.push(format!("{} ({owner})", decision.change.id));
            }
            if let Some(application) = &decision.withheld_by {
                decided.plan.leave_unmade(&decision.change.id, application);
            }
            decided.plan.changes.push(decision.change);
            decided.unit.objects.push(decision.entry);
        }
        for entry in rendering.retained.iter().filter_map(|id| facts.previous.entry(id)) {
            decided.plan.changes.push(Change::new(&entry.id, Action::Unchanged, ""));
            decided.unit.objects.push(entry.clone());
        }
        if let Some(before) = facts.previous.units.get(&decided.plan.id) {
            self.add_leaving(&mut decided, before)?;
        }
        if let Some((record, occasion)) = rendering.release {
            self.add_release(&mut decided, *record, occasion)?;
        }
        Ok(decided)
    }

    fn add_release(&mut self, decided: &mut Decided, mut record: ReleaseRecord, occasion: Occasion) -> Result<()> {
        let (facts, plan) = (self.facts, &mut decided.plan);
        if plan.handed_over_to.is_none() {
            plan.events = hooks::events(facts, plan, &record, occasion)?;
        }
        self.conflicts.extend(hooks::conflicts(facts, plan)?);
        record.hooks = hooks::left_behind(facts, plan);
        record.hooks_due = plan.events.clone();
        decided.unit.release = Some(record);

        let is_lost_seed = |change: &&Change| {
            facts.bootstrap.is_seed(&change.id)
                && facts
                    .previous
                    .entry(&change.id)
                    .is_some_and(|entry| entry.uid.is_some())
        };
        if let Some(seed) = plan.with(Action::Create).find(is_lost_seed)
            && occasion == Occasion::Repair
            && plan.with(Action::Update).next().is_some()
        {
            let message = format!(
                "{} was deleted, so the values that {} generates change",
                seed.id, plan.label
            );
            self.dangers.push(Danger::new(&seed.id, Harm::Passwords, message));
        }
        Ok(())
    }

    /// Adds what the inventory has and the config doesn't. What is to be pruned stays in the state until it is gone.
    fn add_leaving(&self, decided: &mut Decided, before: &Unit) -> Result<()> {
        let facts = self.facts;
        let is_argocd = |(id, _): (&UnitId, &Unit)| *id == decided.plan.id;
        let secret = ObjectId::secret(&facts.bootstrap.namespace, ARGOCD_SECRET);
        let settings = ObjectId::new("v1", "ConfigMap", &facts.bootstrap.namespace, SETTINGS);
        let has_argocd = before.entry(&secret).or(before.entry(&settings)).is_some();
        let may_be_argocd =
            (decided.plan.id == UnitId::Recovered && has_argocd) || facts.previous.argocd().is_some_and(is_argocd);
        let stays = if may_be_argocd && !self.installs_argocd {
            Some("the config no longer installs Argo CD")
        } else if !facts.intent.reclaims && facts.snapshot.unit_synced_by(before)?.is_some() {
            Some("Argo CD syncs its release")
        } else {
            None
        };
        for entry in before.objects.iter().filter(|entry| !self.wanted.contains(&entry.id)) {
            let Some(change) = prune::leaving(facts, entry, stays)? else {
                continue;
            };
            if change.action == Action::Prune {
                decided.unit.objects.push(Entry {
                    life: Lifecycle::Leaving,
                    checks: Vec::new(),
                    ..entry.clone()
                });
            }
            decided.plan.changes.push(change);
        }
        Ok(())
    }

    /// A unit that the config no longer has, if anything is left of it.
    fn departed(&self, id: &UnitId, label: String, before: &Unit) -> Result<Option<Decided>> {
        let mut decided = Decided {
            plan: UnitPlan::empty(id, &label),
            unit: Unit::default(),
        };
        decided.plan.has_left = true;
        self.add_leaving(&mut decided, before)?;
        if decided.plan.changes.is_empty() {
            return Ok(None);
        }
        let is_uninstalled = !decided.unit.objects.is_empty() && !self.has_moved(before);
        if let Some(record) = before.release.as_ref().filter(|_| is_uninstalled) {
            decided.plan = prune::with_removal(decided.plan, self.facts, before)?;
            decided.unit.release = Some(ReleaseRecord {
                key: label,
                ..record.clone()
            });
            decided.unit.after = before.after.clone();
            // What is gone already shows a resumed removal that its first hooks have run.
            for entry in before.objects.iter().filter(|entry| !self.wanted.contains(&entry.id)) {
                if !self.facts.snapshot.exists(&entry.id)? {
                    decided.unit.objects.push(entry.clone());
                }
            }
        }
        Ok(Some(decided))
    }

    /// Whether another unit carries on with the release's objects, which its delete hooks could wreck.
    fn has_moved(&self, before: &Unit) -> bool {
        let records = self
            .facts
            .previous
            .units
            .values()
            .filter_map(|unit| unit.release.as_ref());
        let shared: BTreeSet<&ObjectId> = records
            .flat_map(|record| &record.shared)
            .map(|shared| &shared.id)
            .collect();
        let mut ids = before.objects.iter().map(|entry| &entry.id);
        ids.any(|id| self.wanted.contains(id) && !id.known_kind().holds_data() && !shared.contains(id))
    }
}

fn why_changed(before: Option<&ReleaseRecord>, now: &ReleaseRecord) -> String {
    match before {
        None => "the release changed".into(),
        Some(before) if before.is_half_undone && before.inputs == now.inputs => {
            "a rollback left it as the failed run had made it".into()
        }
        Some(_) if now.chart == NO_CHART => "the manifests changed".into(),
        Some(before) if before.pin.version != now.pin.version => {
            format!("the chart goes from {} to {}", before.pin.version, now.pin.version)
        }
        Some(before) if before.pin.digest != now.pin.digest => "the chart changed".into(),
        Some(before) if before.revision != now.revision || (before.values.is_some() && before.values != now.values) => {
            "the values changed".into()
        }
        Some(before) if before.argoboot_version != now.argoboot_version => "argoboot's version changed".into(),
        Some(before) if before.inputs != now.inputs => "the config changed".into(),
        Some(_) => "something that the chart reads from the cluster changed".into(),
    }
}

fn refuse_conflicts(conflicts: &[String]) -> Result<()> {
    if conflicts.is_empty() {
        return Ok(());
    }
    let mut message = String::from("these already exist and are not managed by argoboot:");
    for conflict in conflicts.iter().take(MAX_CONFLICTS_SHOWN) {
        message += &format!("\n  {conflict}");
    }
    if conflicts.len() > MAX_CONFLICTS_SHOWN {
        message += &format!("\n  and {} more", conflicts.len() - MAX_CONFLICTS_SHOWN);
    }
    bail!(with_hint(
        message,
        "to take them over, see `plan --adopt`, then run `up --adopt`"
    ))
}

/// An answer that changed, and changed no object, isn't worth a write. Nor are the names of fields, or a warning's place.
fn worth_saving(state: &State) -> State {
    let mut state = state.clone();
    state.forget_field_names();
    for record in state.units.values_mut().filter_map(|unit| unit.release.as_mut()) {
        record.answers.lookups.clear();
        record.answers.api_list = None;
        record.warnings.clear();
    }
    state
}
