//! Infers what has to come before what. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use crate::argocd::Component;
use crate::cluster::Discovery;
use crate::config::ARGOCD;
use crate::object::{Kind, ObjectId};
use crate::plan::graph::{Graph, NodeId};
use crate::plan::model::{Action, Change, HandedOverPassword, Plan, UnitPlan};
use crate::render::check::Check;
use crate::render::hook::Event;
use crate::render::{APPS, CLUSTERS, MANIFESTS, Object, REPOSITORIES, Role};

pub enum Step<'p> {
    Milestone,
    Namespace(&'p str),
    Apply(&'p Change, &'p Object),
    /// Sets these keys of a Secret that is otherwise Argo CD's.
    SetKeys(&'p ObjectId, &'p serde_json::Value),
    Hooks(&'p UnitPlan, Event),
    Wait(Check),
    Prune(&'p UnitPlan),
    RemoveReleases,
}

/// The steps of a unit that other units can wait for.
#[derive(Clone, Copy)]
struct Stages {
    start: NodeId,
    /// Applied and ready, but for its apps.
    ready: NodeId,
    /// What its apps wait for.
    before_apps: NodeId,
    /// Applied, ready and past its last hooks.
    done: NodeId,
    prune: NodeId,
}

/// A unit's first two steps.
#[derive(Clone, Copy)]
struct Opening {
    start: NodeId,
    early_hooks: NodeId,
}

/// The order of a unit's objects, between its first hooks and its last.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tier {
    /// What pods need in order to start: settings, accounts, Services and CRDs.
    Support,
    Workloads,
    /// Argo CD's controllers, which need what its server generates.
    Controllers,
    /// Any earlier, these would block the very objects that serve them.
    Webhooks,
    /// Applications and ApplicationSets. One that Argo CD meets while it is starting keeps an error for minutes.
    Apps,
}

fn tier_of(object: &Object, unit: &str) -> Tier {
    match object.id.known_kind() {
        Kind::Webhooks | Kind::ApiService => Tier::Webhooks,
        Kind::AppProject if unit == APPS => Tier::Support,
        Kind::Job | Kind::Pod | Kind::Ingress => Tier::Workloads,
        kind if kind.is_app() => Tier::Apps,
        kind if kind.is_workload() => match Component::of(&object.body) {
            Some(component) if unit == ARGOCD && component.needs_signing_key() => Tier::Controllers,
            _ => Tier::Workloads,
        },
        _ if is_custom(&object.id) => Tier::Workloads,
        _ => Tier::Support,
    }
}

fn in_tier(unit: &UnitPlan, tier: Tier) -> impl Iterator<Item = (&Change, &Object)> {
    let applied = unit.changes.iter().filter_map(|change| Some((change, change.object.as_ref()?)));
    applied.filter(move |(_, object)| tier_of(object, &unit.name) == tier)
}

fn has_apps(unit: &UnitPlan) -> bool {
    in_tier(unit, Tier::Apps).next().is_some()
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
    let name = format!("{}.{}", discovery.find(id)?.api.plural, Some(id.group()).filter(|group| group.contains('.'))?);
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

/// What may depend on the root apps. These are waited for after everything else, beside the tree of apps.
pub fn last_checks(plan: &Plan, discovery: &Discovery) -> BTreeSet<Check> {
    let late = plan
        .units
        .iter()
        .flat_map(|unit| checks(plan, unit).filter(|check| check.comes_last() || unit.name == MANIFESTS));
    let is_for_tree = |check: &Check| check.resolved(discovery).is_some_and(|check| check.is_for_tree());
    late.chain(&plan.next.waits).filter(|check| !is_for_tree(check)).cloned().collect()
}

fn checks<'p>(plan: &'p Plan, unit: &'p UnitPlan) -> impl Iterator<Item = &'p Check> {
    // Git may have dropped part of a release that Argo CD syncs.
    let was_pruned = |change: &&Change| {
        let application = unit.handed_over_to.as_ref();
        plan.live.get(&change.id).is_none()
            && application.is_some_and(|app| !plan.live.apps.still_wants(app, &change.id))
    };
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
    builder.link_apps();
    Ok(builder.graph)
}

impl<'p> Builder<'p> {
    fn add_unit(&mut self, unit: &'p UnitPlan, waits: bool) -> Result<()> {
        let name = unit.name.as_str();
        let hooks = |is_early: bool| {
            let event = unit.events.iter().find(|event| event.is_before_objects() == is_early);
            event.map_or(Step::Milestone, |event| Step::Hooks(unit, *event))
        };
        let start = self.graph.add(name, Step::Milestone, []);
        let early_hooks = self.graph.add(name, hooks(true), [start]);
        if let Some(HandedOverPassword::Rotate(id, keys)) = &unit.password {
            self.graph.add(name, Step::SetKeys(id, keys), []);
        }
        let opening = Opening { start, early_hooks };
        let support = self.add_tier(unit, Tier::Support, opening, early_hooks)?;
        let workloads = self.add_tier(unit, Tier::Workloads, opening, support)?;

        // The other waits don't wait for the controllers, or a server that never writes its key would go undiagnosed.
        let is_controller = |id: &ObjectId| in_tier(unit, Tier::Controllers).any(|(change, _)| change.id == *id);
        let blocking = checks(self.plan, unit).filter(|check| waits && !check.comes_last() && name != MANIFESTS);
        let (of_controllers, of_others): (Vec<&Check>, Vec<&Check>) =
            blocking.partition(|check| is_controller(&check.id));
        let (mut waited, mut has_key) = (Vec::new(), workloads);
        for check in of_others {
            let node = self.graph.add(name, Step::Wait(check.clone()), [workloads]);
            if *check == Check::signing_key(&check.id.namespace) {
                has_key = node;
            }
            waited.push(node);
        }
        let has_controllers = in_tier(unit, Tier::Controllers).next().is_some();
        let controllers =
            self.add_tier(unit, Tier::Controllers, opening, if has_controllers { has_key } else { workloads })?;
        for check in of_controllers {
            waited.push(self.graph.add(name, Step::Wait(check.clone()), [controllers]));
        }
        let webhooks = self.add_tier(unit, Tier::Webhooks, opening, controllers)?;
        let ready = self.graph.add(name, Step::Milestone, waited.into_iter().chain([webhooks]));

        let before_apps = self.graph.add(name, Step::Milestone, [ready]);
        let apps = self.add_tier(unit, Tier::Apps, opening, before_apps)?;
        let done = self.graph.add(name, hooks(false), [apps]);
        let prune = self.graph.add(name, Step::Prune(unit), [if has_apps(unit) { apps } else { webhooks }]);
        for hook in unit.due_hooks() {
            let is_early = hook
                .hook()
                .is_some_and(|hook| hook.events.iter().any(|e| e.is_before_objects() && unit.events.contains(e)));
            self.users.push((if is_early { early_hooks } else { done }, unit, &hook.id));
        }
        self.stages.insert(name, Stages { start, ready, before_apps, done, prune });
        Ok(())
    }

    /// Returns the step after which all of the tier is applied, and its CRDs are Established.
    fn add_tier(&mut self, unit: &'p UnitPlan, tier: Tier, opening: Opening, after: NodeId) -> Result<NodeId> {
        let mut steps = vec![after];
        for (change, object) in in_tier(unit, tier) {
            let is_prerequisite = object.role == Role::Prerequisite;
            let earlier = match change.id.known_kind() {
                Kind::Namespace => None,
                // A new CRD can upset nothing, so it needn't wait for the hooks, and it is the slowest to apply.
                Kind::Crd if change.action == Action::Create => Some(opening.start),
                _ if is_prerequisite => Some(opening.start),
                _ => Some(after),
            };
            let mut usable = self.graph.add(&unit.name, Step::Apply(change, object), earlier);
            self.users.push((usable, unit, &change.id));
            if change.id.is(Kind::Crd) {
                usable = self.graph.add(&unit.name, Step::Wait(Check::own(&change.id)), [usable]);
            }
            if is_prerequisite {
                self.graph.require(opening.early_hooks, usable)?;
            }
            self.providers.insert(change.id.clone(), usable);
            steps.push(usable);
        }
        Ok(self.graph.add(&unit.name, Step::Milestone, steps))
    }

    /// The apps of a chart, or among `manifests`, follow everything else as root apps do, unless that needs them.
    fn link_apps(&mut self) {
        for unit in self.plan.units.iter().filter(|unit| unit.name != APPS && has_apps(unit)) {
            let Some(own) = self.stages.get(unit.name.as_str()) else { continue };
            for other in self.plan.units.iter().filter(|other| other.name != unit.name && other.name != APPS) {
                if let Some(stages) = self.stages.get(other.name.as_str()) {
                    self.graph.prefer(own.before_apps, if has_apps(other) { stages.ready } else { stages.done });
                }
            }
        }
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
