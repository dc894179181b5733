//! Infers what has to come before what. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::graph::{Graph, NodeId};
use super::plan::{Action, Change, Plan, UnitPlan};
use crate::cluster::Discovery;
use crate::config::ARGOCD;
use crate::desired::check::Check;
use crate::desired::hook::Event;
use crate::desired::{APPS, CLUSTERS, MANIFESTS, Object, REPOSITORIES, Role};
use crate::object::{Kind, ObjectId};

pub enum Step<'p> {
    Milestone,
    Namespace(&'p str),
    Apply(&'p Change, &'p Object),
    Hooks(&'p UnitPlan, Event),
    Wait(Check),
    Prune(&'p UnitPlan),
    RemoveReleases,
}

/// The steps of a unit that other units can wait for.
#[derive(Clone, Copy)]
struct Stages {
    start: NodeId,
    /// Applied, ready and past its last hooks.
    done: NodeId,
    prune: NodeId,
}

/// The order of a unit's objects, between its first hooks and its last.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tier {
    /// What pods need in order to start: settings, accounts, Services and CRDs.
    Support,
    Workloads,
    /// Any earlier, these would block the very objects that serve them.
    Webhooks,
}

fn tier_of(id: &ObjectId, unit: &str) -> Tier {
    match id.known_kind() {
        Kind::Webhooks | Kind::ApiService => Tier::Webhooks,
        Kind::AppProject if unit == APPS => Tier::Support,
        Kind::Job | Kind::Pod | Kind::Ingress => Tier::Workloads,
        kind if kind.is_workload() || is_custom(id) => Tier::Workloads,
        _ => Tier::Support,
    }
}

struct Builder<'p> {
    plan: &'p Plan,
    discovery: &'p Discovery,
    graph: Graph<Step<'p>>,
    stages: BTreeMap<&'p str, Stages>,
    /// The step after which a namespace or a CRD can be used.
    providers: BTreeMap<ObjectId, NodeId>,
    users: Vec<(NodeId, &'p UnitPlan, &'p ObjectId)>,
}

fn crd_of(id: &ObjectId, discovery: &Discovery) -> Option<ObjectId> {
    let name = format!("{}.{}", discovery.find(id)?.plural, Some(id.group()).filter(|group| group.contains('.'))?);
    Some(ObjectId::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &name))
}

pub fn is_custom(id: &ObjectId) -> bool {
    id.group().contains('.') && (!id.group().ends_with(".k8s.io") || id.group().starts_with("gateway."))
}

/// Whether this run creates or changes the object's CRD, so that it can't be validated yet.
pub fn awaits_crd(plan: &Plan, id: &ObjectId, discovery: &Discovery) -> bool {
    crd_of(id, discovery).and_then(|crd| plan.next.entry(&crd)).is_some_and(|entry| entry.fingerprint.is_none())
}

/// The unit whose CRD `id` is an object of.
fn provider_unit<'p>(plan: &'p Plan, id: &ObjectId, discovery: &Discovery) -> Option<&'p str> {
    let crd = crd_of(id, discovery)?;
    let provides = |unit: &crate::state::Unit| unit.objects.binary_search_by(|entry| entry.id.cmp(&crd)).is_ok();
    plan.next.units.iter().find(|(_, unit)| provides(unit)).map(|(name, _)| name.as_str())
}

/// Stores which units each relies on, since `down` has no config to infer it from.
pub fn record_reliance(plan: &mut Plan, discovery: &Discovery) {
    let reliance = plan.units.iter().filter(|unit| !unit.is_leaving).map(|unit| {
        let kinds: BTreeSet<ObjectId> =
            unit.changes.iter().map(|change| ObjectId::all(&change.id.api_version, &change.id.kind, "")).collect();
        let providers =
            kinds.iter().filter_map(|kind| provider_unit(plan, kind, discovery)).filter(|name| *name != unit.name);
        (unit.name.clone(), providers.map(String::from).chain(unit.needs.clone()).collect::<BTreeSet<String>>())
    });
    for (name, after) in reliance.collect::<Vec<_>>() {
        plan.next.units.entry(name).and_modify(|unit| unit.after = after.into_iter().collect());
    }
}

/// What may depend on the root apps. These are waited for after everything else, and hold nothing up.
pub fn last_checks(plan: &Plan) -> BTreeSet<Check> {
    let late = plan
        .units
        .iter()
        .flat_map(|unit| checks(plan, unit).filter(|check| check.comes_last() || unit.name == MANIFESTS));
    late.chain(&plan.next.waits).cloned().collect()
}

fn checks<'p>(plan: &'p Plan, unit: &'p UnitPlan) -> impl Iterator<Item = &'p Check> {
    // Argo CD may have pruned part of a release that it syncs.
    let was_pruned = |change: &&Change| change.action == Action::HandedOver && plan.live.get(&change.id).is_none();
    unit.changes
        .iter()
        .filter(move |change| !was_pruned(change))
        .filter_map(|change| plan.next.entry(&change.id))
        .flat_map(|entry| &entry.checks)
}

/// Without `waits`, a unit's readiness is waited for only if another `needs` it.
pub fn graph<'p>(plan: &'p Plan, discovery: &'p Discovery, waits: bool) -> Result<Graph<Step<'p>>> {
    let mut builder = Builder {
        plan,
        discovery,
        graph: Graph::new(),
        stages: BTreeMap::new(),
        providers: BTreeMap::new(),
        users: Vec::new(),
    };
    for name in &plan.namespaces {
        builder.providers.insert(ObjectId::namespace(name), builder.graph.add(name, Step::Namespace(name), []));
    }
    for unit in plan.units.iter().filter(|unit| !unit.is_leaving) {
        builder.add_unit(unit, waits || plan.units.iter().any(|other| other.needs.contains(&unit.name)))?;
    }
    builder.link_units()?;
    builder.link_objects()?;
    Ok(builder.graph)
}

impl<'p> Builder<'p> {
    fn add_unit(&mut self, unit: &'p UnitPlan, waits: bool) -> Result<()> {
        let (name, graph) = (unit.name.as_str(), &mut self.graph);
        let hooks = |is_early: bool| {
            unit.events
                .iter()
                .find(|e| e.is_before_objects() == is_early)
                .map_or(Step::Milestone, |e| Step::Hooks(unit, *e))
        };
        let start = graph.add(name, Step::Milestone, []);
        let early_hooks = graph.add(name, hooks(true), [start]);
        let (mut applied, mut established) = (early_hooks, Vec::new());
        for tier in [Tier::Support, Tier::Workloads, Tier::Webhooks] {
            let mut writes = vec![applied];
            for change in unit.changes.iter().filter(|change| tier_of(&change.id, name) == tier) {
                let Some(object) = &change.object else { continue };
                let after = match change.id.known_kind() {
                    Kind::Namespace => None,
                    // A new CRD can upset nothing, so it needn't wait for the hooks, and it is the slowest to apply.
                    Kind::Crd if change.action == Action::Create => Some(start),
                    _ => Some(if object.role == Role::Prerequisite { start } else { applied }),
                };
                let mut usable = graph.add(name, Step::Apply(change, object), after);
                self.users.push((usable, unit, &change.id));
                writes.push(usable);
                if change.id.is(Kind::Crd) {
                    usable = graph.add(name, Step::Wait(Check::own(&change.id)), [usable]);
                    established.push(usable);
                }
                if object.role == Role::Prerequisite {
                    graph.require(early_hooks, usable)?;
                }
                self.providers.insert(change.id.clone(), usable);
            }
            applied = graph.add(name, Step::Milestone, writes);
        }
        let blocking = checks(self.plan, unit).filter(|check| waits && !check.comes_last() && name != MANIFESTS);
        let ready: Vec<NodeId> = blocking.map(|check| graph.add(name, Step::Wait(check.clone()), [applied])).collect();
        let done = graph.add(name, hooks(false), ready.into_iter().chain(established).chain([applied]));
        let prune = graph.add(name, Step::Prune(unit), [applied]);
        for hook in unit.due_hooks() {
            let is_early = hook
                .hook()
                .is_some_and(|hook| hook.events.iter().any(|e| e.is_before_objects() && unit.events.contains(e)));
            self.users.push((if is_early { early_hooks } else { done }, unit, &hook.id));
        }
        self.stages.insert(name, Stages { start, done, prune });
        Ok(())
    }

    fn link_units(&mut self) -> Result<()> {
        for unit in &self.plan.units {
            let Some(own) = self.stages.get(unit.name.as_str()) else { continue };
            for needed in unit.needs.iter().filter_map(|name| self.stages.get(name.as_str())) {
                self.graph.require(own.start, needed.done)?;
            }
        }
        let apps = self.plan.units.iter().find(|unit| unit.name == APPS).zip(self.stages.get(APPS));
        for (name, other) in self.stages.iter().filter(|(name, _)| **name != APPS) {
            if let Some((_, apps)) = apps.filter(|(unit, _)| unit.changes.iter().any(|change| change.action.applies()))
            {
                self.graph.require(apps.start, other.done)?;
            }
            // Argo CD needs a cluster and a repository in order to clean up after an app.
            if let Some((_, apps)) = apps.filter(|(unit, _)| {
                unit.with(Action::Prune).next().is_some() && [CLUSTERS, REPOSITORIES].contains(name)
            }) {
                self.graph.require(other.prune, apps.prune)?;
            }
        }
        if self.plan.units.iter().any(|unit| unit.is_leaving) {
            self.graph.add("", Step::RemoveReleases, self.stages.values().map(|stages| stages.prune));
        }
        Ok(())
    }

    fn link_objects(&mut self) -> Result<()> {
        for (node, _, id) in &self.users {
            let needed = [Some(ObjectId::namespace(&id.namespace)), crd_of(id, self.discovery)];
            needed
                .iter()
                .flatten()
                .filter_map(|id| self.providers.get(id))
                .try_for_each(|provider| self.graph.require(*node, *provider))?;
        }
        // An object that is applied before its controller's webhook is registered would skip its validation.
        for (node, unit, id) in &self.users {
            let provider = provider_unit(self.plan, id, self.discovery).filter(|name| *name != unit.name);
            let has_webhook = |name: &&str| {
                self.plan.next.units.get(*name).is_some_and(|unit| unit.objects.iter().any(|e| e.id.is(Kind::Webhooks)))
            };
            if let Some(stages) =
                provider.filter(|name| *name == ARGOCD || has_webhook(name)).and_then(|name| self.stages.get(name))
            {
                self.graph.prefer(*node, stages.done);
            }
        }
        Ok(())
    }
}
