//! Reads the cluster and builds the plan. Nothing here writes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use crate::argocd::Home;
use crate::cluster::{Api, Detail};
use crate::commands::Session;
use crate::commands::password;
use crate::config::{ARGOCD, Config};
use crate::error::with_hint;
use crate::live::ownership;
use crate::live::recovery as rebuild;
use crate::live::snapshot::Live;
use crate::migrate::adopt;
use crate::object::ObjectId;
use crate::plan::consent;
use crate::plan::decide::Decider;
use crate::plan::model::{Action, NotMade, Options, Plan, UnitPlan};
use crate::plan::order;
use crate::render::check;
use crate::render::desired::Desired;
use crate::render::pipeline::{Outcome, Renderer};
use crate::render::release::{self, Release};
use crate::render::{self, spoke};
use crate::state::{Bootstrap, Entry, State, Unit};

const MAX_CONFLICTS_SHOWN: usize = 10;

pub async fn plan(session: &Session, api: &Api, config: &Config, options: &Options) -> Result<Plan> {
    let address = Bootstrap { name: config.name().into(), namespace: config.namespace().into() };
    let releases = release::all(config)?;
    let (stored, (spokes, unregistered)) = tokio::try_join!(
        session.open(api, &address),
        spoke::resolve(config, options.kubeconfig.as_deref(), api.progress())
    )?;
    let mut previous = stored.as_ref().map_or_else(State::empty, |stored| stored.state.clone());
    let home = Home {
        namespace: address.namespace.clone(),
        cluster_name: config.spec.cluster.name.clone(),
        is_ours: config.installs_argocd(),
    };
    let (mut live, steady, mut running, sections) = tokio::try_join!(
        Live::of_state(api, &address, &previous, home),
        crate::render::pipeline::unchanged_lookups(api, &previous),
        adopt::running_under_helm(api, &releases, options),
        async { render::sections(config, &spokes) }
    )?;

    let mut has_searched = stored.is_some();
    let (wanted, expected) = loop {
        let renderer = Renderer { api, state: &previous, live: &live, options, running: &running };
        let (mut wanted, expected) = Desired::render(&renderer, config, &releases, sections.clone(), &steady).await?;
        live.read(api, &address.name, wanted.reads(&previous, &live, config)).await?;
        // Objects with our label and no state: it was lost, or Argo CD's namespace has changed.
        if !has_searched && wanted.objects().any(|object| rebuild::was_applied(live.get(&object.id), &address.name)) {
            has_searched = true;
            rebuild::inventory(api, &address, &mut previous, &mut live).await?;
            let count = running.len();
            running.extend(wanted.running_units(&previous));
            if running.len() > count {
                continue;
            }
        }
        wanted.finish(config, &releases, &live)?;
        break (wanted, expected);
    };
    wanted.warnings().for_each(|warning| api.progress().warn(warning));
    api.set_discovery(expected);

    let mut decider =
        Decider { bootstrap: &address.name, previous: &previous, live: &live, options, conflicts: Vec::new() };
    let mut units = Vec::new();
    for (release, outcome) in releases.iter().zip(wanted.outcomes) {
        let (mut plan, mut unit) = match outcome {
            Outcome::Unchanged => decider.settled(release.unit, None),
            Outcome::Rendered(fresh) => decider.release(release.unit, *fresh)?,
            Outcome::HandedOver { application, changed, values } => {
                let (mut plan, mut unit) = decider.settled(release.unit, Some(application.clone()));
                if let Some(what) = changed {
                    let (name, change) = (release.unit.into(), format!("{what} of {}", release.unit));
                    plan.not_made.push(NotMade { unit: name, change, application: application.name });
                }
                if let Some(record) = &mut unit.release {
                    record.values = values.or(record.values.take());
                }
                (plan, unit)
            }
        };
        if let Some(password) = &release.spec.admin_password {
            let decided = password::plan_after_hand_over(&mut plan, release.namespace, password, &live);
            config.at(&[ARGOCD, "admin_password"], decided)?;
        }
        // This is no input of the render, so it holds for a release that wasn't rendered too.
        for entry in unit.objects.iter_mut().filter(|entry| entry.id.known_kind().is_app()) {
            entry.checks = check::for_app(&entry.id, release.spec.wait_for_apps.unwrap_or_default());
        }
        units.push((UnitPlan { needs: release.spec.needs.clone(), ..plan }, unit));
    }
    for section in wanted.sections {
        units.push(decider.section(&section.name, section.objects)?);
    }
    add_leaving(&decider, config, &mut units);
    refuse_conflicts(&decider.conflicts)?;

    let (mut next, mut plans) = (State { units: BTreeMap::new(), ..previous.clone() }, Vec::new());
    (next.cluster_name, next.environment) = (config.spec.cluster.name.clone(), Some(config.environment().into()));
    next.waits = check::configured(config);
    for (plan, mut unit) in units {
        unit.objects.sort_by(|a, b| a.id.cmp(&b.id));
        next.units.extend((!unit.objects.is_empty() || unit.release.is_some()).then(|| (plan.name.clone(), unit)));
        plans.push(plan);
    }
    let (namespaces, dangers, notes, retired, declared) = Default::default();
    let options = options.clone();
    let mut plan = Plan {
        address,
        stored,
        next,
        changes_state: false,
        units: plans,
        namespaces,
        live,
        dangers,
        notes,
        retired,
        declared,
        unregistered,
        options,
    };
    order::record_reliance(&mut plan, &api.discovery());
    plan.changes_state =
        plan.stored.as_ref().is_none_or(|stored| without_lookups(&stored.state) != without_lookups(&plan.next));
    order::graph(&plan, &api.discovery(), true)?;
    if plan.writes() {
        plan.next.check_size()?;
        plan.namespaces = missing_namespaces(api, &mut plan, &releases).await?;
        adopt::survey(api, &mut plan).await?;
        consent::assess(api, config, &mut plan).await?;
    }
    Ok(plan)
}

/// Adds what the inventory has and the config doesn't. What is to be pruned stays in the state until it is gone.
fn add_leaving(decider: &Decider<'_>, config: &Config, units: &mut Vec<(UnitPlan, Unit)>) {
    let ids = units.iter().flat_map(|(plan, _)| {
        plan.changes.iter().map(|change| &change.id).chain(plan.hooks.iter().map(|hook| &hook.id))
    });
    let wanted: BTreeSet<ObjectId> = ids.cloned().collect();
    for (name, before) in &decider.previous.units {
        let stays = match decider.live.unit_synced_by(before) {
            _ if !config.installs_argocd() && [ARGOCD, rebuild::RECOVERED].contains(&name.as_str()) => {
                Some("Argo CD is somebody else's now")
            }
            Some(_) if !decider.options.reclaim => Some("Argo CD syncs its release"),
            _ => None,
        };
        let mut plan = UnitPlan { name: name.clone(), ..UnitPlan::default() };
        let mut unit = Unit::default();
        for entry in before.objects.iter().filter(|entry| !wanted.contains(&entry.id)) {
            let Some(change) = decider.leaving(entry, stays) else { continue };
            unit.objects.extend((change.action == Action::Prune).then(|| Entry {
                fingerprint: None,
                checks: Vec::new(),
                ..entry.clone()
            }));
            plan.changes.push(change);
        }
        // A release under a new key has the same objects, and must not see its delete hooks run.
        let has_moved =
            before.objects.iter().any(|entry| wanted.contains(&entry.id) && !entry.id.known_kind().holds_data());
        if let Some((current, recorded)) = units.iter_mut().find(|(current, _)| current.name == *name) {
            current.changes.extend(plan.changes);
            recorded.objects.extend(unit.objects);
        } else if !plan.changes.is_empty() {
            plan.is_leaving = before.release.is_some() && !unit.objects.is_empty() && !has_moved;
            if plan.is_leaving {
                (unit.release, unit.after) = (before.release.clone(), before.after.clone());
                // What is gone already shows a resumed removal that its first hooks have run.
                unit.objects
                    .extend(before.objects.iter().filter(|entry| decider.live.get(&entry.id).is_none()).cloned());
            }
            units.push((plan, unit));
        }
    }
}

fn refuse_conflicts(conflicts: &[String]) -> Result<()> {
    let mut lines: String =
        conflicts.iter().take(MAX_CONFLICTS_SHOWN).map(|conflict| format!("\n  {conflict}")).collect();
    if conflicts.len() > MAX_CONFLICTS_SHOWN {
        lines += &format!("\n  and {} more", conflicts.len() - MAX_CONFLICTS_SHOWN);
    }
    ensure!(
        conflicts.is_empty(),
        with_hint(
            format!("these already exist and aren't ours:{lines}"),
            "to take them over, see `plan --adopt`, then run `up --adopt`"
        )
    );
    Ok(())
}

/// A lookup whose answer changed, and changed no object, isn't worth a write.
fn without_lookups(state: &State) -> State {
    let mut state = state.clone();
    state.units.values_mut().filter_map(|unit| unit.release.as_mut()).for_each(|release| release.lookups.clear());
    state
}

/// A release's namespace is made for it. Any other that is missing is more likely a typo.
async fn missing_namespaces(api: &Api, plan: &mut Plan, releases: &[Release<'_>]) -> Result<BTreeSet<String>> {
    let objects = plan
        .units
        .iter()
        .flat_map(|unit| unit.changes.iter().filter_map(|change| change.object.as_ref()).chain(unit.due_hooks()));
    let mut users: BTreeMap<String, String> =
        objects.map(|object| (object.id.namespace.clone(), format!("{}: {}", object.source, object.id))).collect();
    users.entry(plan.address.namespace.clone()).or_default();
    users.retain(|name, _| {
        !name.is_empty() && !plan.live.has_any_in(name) && (*name != plan.address.namespace || plan.stored.is_none())
    });
    plan.live
        .read(api, &plan.address.name, users.keys().map(|name| (ObjectId::namespace(name), Detail::Metadata)))
        .await?;
    let mut missing = BTreeSet::new();
    for (name, user) in users {
        let id = ObjectId::namespace(&name);
        if let Some(live) = plan.live.get(&id) {
            ensure!(
                !ownership::is_being_deleted(live),
                with_hint(format!("{id} is being deleted"), "run this again once it is gone")
            );
        } else if !plan.changes().any(|change| change.id == id && change.action.applies()) {
            let is_hook = plan.units.iter().flat_map(UnitPlan::due_hooks).any(|hook| hook.id == id);
            let is_implied = releases.iter().any(|release| release.namespace == name) || name == plan.address.namespace;
            ensure!(
                is_implied || is_hook,
                with_hint(
                    format!("{user} needs the namespace {name}, which doesn't exist"),
                    "add a Namespace to `manifests`"
                )
            );
            missing.insert(name);
        }
    }
    Ok(missing)
}
