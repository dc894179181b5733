//! Infers what has to come before what.

mod argocd_start;
mod removal;
mod step;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use self::argocd_start::is_signing_key;
pub use self::step::Step;
use super::graph::{Graph, NodeId};
use super::tier::{Tier, apps_can_precede, is_called_by_controllers};
use super::{Action, Change, Effect, Plan, Purpose, UnitPlan};
use crate::cluster::Discovery;
use crate::k8s::object::{Kind, ObjectId};
use crate::render::{Role, hook};
use crate::state::{Check, Entry, State, Unit, UnitId, UnitKind};

/// The steps of a unit that other units can wait for.
#[derive(Clone, Copy)]
struct Stages {
    start: NodeId,
    /// Applied and ready, but for its apps.
    ready: NodeId,
    /// What its apps wait for.
    before_apps: NodeId,
    /// What the root apps wait for.
    usable: NodeId,
    /// Applied, ready and past its last hooks.
    done: NodeId,
    may_prune: NodeId,
    prune: NodeId,
}

/// A unit's first two steps.
#[derive(Clone, Copy)]
struct Opening {
    start: NodeId,
    early_hooks: NodeId,
}

struct Builder<'p> {
    plan: &'p Plan,
    discovery: &'p Discovery,
    graph: Graph<Step<'p>>,
    stages: BTreeMap<&'p UnitId, Stages>,
    /// The step after which a namespace or a CRD can be used.
    providers: BTreeMap<ObjectId, NodeId>,
    users: Vec<(NodeId, &'p UnitPlan, &'p ObjectId)>,
}

pub fn crd_of(id: &ObjectId, discovery: &Discovery) -> Option<ObjectId> {
    let name = format!(
        "{}.{}",
        discovery.find(id)?.api.plural,
        Some(id.group()).filter(|group| group.contains('.'))?
    );
    Some(ObjectId::crd(&name))
}

/// Whether this run creates or changes the object's CRD, so that it can't be validated yet.
pub fn awaits_crd(plan: &Plan, id: &ObjectId, discovery: &Discovery) -> bool {
    crd_of(id, discovery)
        .and_then(|crd| plan.next.entry(&crd))
        .is_some_and(Entry::is_unfinished)
}

/// The unit whose CRD `id` is an object of.
fn provider_unit<'s>(state: &'s State, id: &ObjectId, discovery: &Discovery) -> Option<(&'s UnitId, &'s Unit)> {
    let crd = crd_of(id, discovery)?;
    state.units.iter().find(|(_, unit)| unit.entry(&crd).is_some())
}

/// Which units each relies on. The state keeps that, since `down` has no config to infer it from.
pub(super) fn reliance(units: &[UnitPlan], next: &State, discovery: &Discovery) -> Vec<(UnitId, Vec<UnitId>)> {
    let mut reliance = Vec::new();
    for unit in units.iter().filter(|unit| unit.removal.is_none()) {
        let kinds: BTreeSet<ObjectId> = unit
            .changes
            .iter()
            .map(|change| ObjectId::all(&change.id.api_version, &change.id.kind, ""))
            .collect();
        let mut after: BTreeSet<UnitId> = unit.needs.iter().cloned().collect();
        for (provider, _) in kinds.iter().filter_map(|kind| provider_unit(next, kind, discovery)) {
            after.insert(provider.clone());
        }
        after.remove(&unit.id);
        reliance.push((unit.id.clone(), after.into_iter().collect()));
    }
    reliance
}

/// Whether a check may depend on the root apps, so that nothing may wait behind it.
fn is_late(unit: &UnitPlan, check: &Check) -> bool {
    check.comes_last() || unit.id == UnitId::Manifests
}

/// What is waited for after everything else, beside the tree of apps.
pub fn last_checks(plan: &Plan, discovery: &Discovery) -> BTreeSet<Check> {
    let mut late: BTreeSet<Check> = plan.next.waits.iter().cloned().collect();
    for unit in &plan.units {
        late.extend(unit.checks.iter().filter(|check| is_late(unit, check)).cloned());
    }
    late.retain(|check| !check.resolved(discovery).is_some_and(|check| check.is_for_tree()));
    late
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
    if plan.purpose == Purpose::TearDown {
        builder.add_teardown();
        return Ok(builder.graph);
    }
    for name in &plan.namespaces {
        builder.providers.insert(
            ObjectId::namespace(name),
            builder.graph.add(name, Step::Namespace(name), []),
        );
    }
    for unit in plan.units.iter().filter(|unit| unit.removal.is_none()) {
        builder.add_unit(
            unit,
            waits || plan.units.iter().any(|other| other.needs.contains(&unit.id)),
        )?;
    }
    if plan.purpose == Purpose::RollBack {
        builder.add_undone_creations()?;
    }
    builder.link_units()?;
    builder.link_objects()?;
    builder.link_apps();
    builder.link_successions();
    Ok(builder.graph)
}

impl<'p> Builder<'p> {
    fn add_unit(&mut self, unit: &'p UnitPlan, waits: bool) -> Result<()> {
        let name = unit.label.as_str();
        let hooks = |is_early: bool| {
            let event = unit.events.iter().find(|event| event.is_before_objects() == is_early);
            event.map_or(Step::Milestone, |event| Step::Hooks(unit, *event))
        };
        let start = self.graph.add(name, Step::Milestone, []);
        let early_hooks = self.graph.add(name, hooks(true), [start]);
        for change in &unit.changes {
            if let Effect::SetKeys(keys) = &change.effect {
                self.graph.add(name, Step::SetKeys(&change.id, keys), []);
            }
        }
        let opening = Opening { start, early_hooks };
        let support = self.add_tier(unit, Tier::Support, opening, early_hooks)?;
        let set_crd = self.add_tier(unit, Tier::SetCrd, opening, start)?;
        let workloads = self.add_tier(unit, Tier::Workloads, opening, support)?;
        self.delay_new_server(unit)?;
        let has_key = self.add_wait_for_key(unit, waits, support, workloads);
        let may_read_key = self
            .graph
            .add(name, Step::Milestone, [has_key.unwrap_or(workloads), set_crd]);
        let key_readers = self.add_tier(unit, Tier::KeyReaders, opening, may_read_key)?;
        let applied = self.graph.add(name, Step::Milestone, [workloads, key_readers]);

        // `waited` holds up the root apps, and `trailing` doesn't.
        let (mut waited, mut trailing) = (Vec::new(), Vec::new());
        for check in unit.checks.iter().filter(|check| waits && !is_late(unit, check)) {
            if has_key.is_some() && is_signing_key(check) {
                continue;
            }
            // The others don't wait for those, or a server that never writes its key would go undiagnosed.
            let reads_key = Tier::KeyReaders.member(unit, &check.id).is_some();
            let after = if reads_key { key_readers } else { workloads };
            let mut node = self.graph.add(name, Step::Wait(check.clone()), [after]);
            if is_called_by_controllers(unit, &check.id) {
                node = self.graph.add(name, Step::Reroute(&check.id), [node]);
            }
            if apps_can_precede(unit, &check.id) {
                trailing.push(node);
            } else {
                waited.push(node);
            }
        }
        for change in &unit.changes {
            if let Effect::ReplacePod { set } = &change.effect {
                let after = self.providers.get(set).copied().unwrap_or(workloads);
                waited.push(self.graph.add(name, Step::ReplacePod { pod: &change.id, set }, [after]));
            }
        }
        for patching in unit.changes.iter().filter_map(Change::patching) {
            waited.push(self.graph.add(name, Step::Patch(patching), [start]));
        }
        let webhooks = self.add_tier(unit, Tier::Webhooks, opening, applied)?;
        let serving = self
            .graph
            .add(name, Step::Milestone, waited.into_iter().chain([webhooks]));
        let ready = self
            .graph
            .add(name, Step::Milestone, trailing.into_iter().chain([serving]));

        let before_apps = self.graph.add(name, Step::Milestone, [ready]);
        let apps = self.add_tier(unit, Tier::Apps, opening, before_apps)?;
        let may_prune = self.graph.add(
            name,
            Step::Milestone,
            [if Tier::Apps.is_in(unit) { apps } else { webhooks }],
        );
        let pruned = unit.warrants().filter(|_| self.plan.purpose == Purpose::Converge);
        let prune = self.add_deletions(name, &Vec::from_iter(pruned), Step::Prune, may_prune);
        // As under Helm, the last hooks find the release as the upgrade leaves it.
        let late_hooks = hooks(false);
        let has_late_hooks =
            matches!(late_hooks, Step::Hooks(_, event) if !hook::for_event(&unit.hooks, event).is_empty());
        let done = match late_hooks {
            Step::Milestone => self.graph.add(name, Step::Milestone, [apps]),
            late_hooks => self.graph.add(name, late_hooks, [apps, prune]),
        };
        let is_usable_early = !has_late_hooks && !Tier::Apps.is_in(unit) && unit.warrants().next().is_none();
        let usable = if is_usable_early { serving } else { done };
        for hook in unit.due_hooks() {
            let is_early = hook.hook().is_some_and(|hook| {
                hook.events
                    .iter()
                    .any(|e| e.is_before_objects() && unit.events.contains(e))
            });
            self.users
                .push((if is_early { early_hooks } else { done }, unit, &hook.id));
        }
        self.stages.insert(
            &unit.id,
            Stages {
                start,
                ready,
                before_apps,
                usable,
                done,
                may_prune,
                prune,
            },
        );
        Ok(())
    }

    /// Returns the step after which all of the tier is applied, and its CRDs are Established.
    fn add_tier(&mut self, unit: &'p UnitPlan, tier: Tier, opening: Opening, after: NodeId) -> Result<NodeId> {
        let mut steps = vec![after];
        for (change, object) in tier.members(unit) {
            let is_prerequisite = object.role == Role::Prerequisite;
            let earlier = match change.id.known_kind() {
                Kind::Namespace => None,
                // A new CRD can upset nothing, so it needn't wait for the hooks, and it is the slowest to apply.
                Kind::Crd if change.action == Action::Create => Some(opening.start),
                _ if is_prerequisite => Some(opening.start),
                _ => Some(after),
            };
            let mut usable = self.graph.add(&unit.label, Step::Apply(change, object), earlier);
            self.users.push((usable, unit, &change.id));
            if change.id.is(Kind::Crd) {
                usable = self
                    .graph
                    .add(&unit.label, Step::Wait(Check::own(&change.id)), [usable]);
            }
            if is_prerequisite {
                self.graph.require(opening.early_hooks, usable)?;
            }
            self.providers.insert(change.id.clone(), usable);
            steps.push(usable);
        }
        Ok(self.graph.add(&unit.label, Step::Milestone, steps))
    }

    /// The apps of a chart, or among `manifests`, follow everything else as root apps do, unless that needs them.
    fn link_apps(&mut self) {
        let units = || self.plan.units.iter().filter(|unit| unit.id != UnitId::Apps);
        for unit in units().filter(|unit| Tier::Apps.is_in(unit)) {
            for other in units().filter(|other| other.id != unit.id) {
                if let Some((own, stages)) = self.stages.get(&unit.id).zip(self.stages.get(&other.id)) {
                    self.graph.prefer(
                        own.before_apps,
                        if Tier::Apps.is_in(other) {
                            stages.ready
                        } else {
                            stages.usable
                        },
                    );
                }
            }
        }
    }

    fn link_successions(&mut self) {
        for succession in &self.plan.successions {
            let Some(&taker) = self.providers.get(&succession.taker) else {
                continue;
            };
            let mut warrants = self.plan.changes().filter_map(Change::warrant);
            if let Some(warrant) = warrants.find(|warrant| warrant.id == succession.holder) {
                // As late as it can be.
                let earlier = self.graph.steps()[taker].1.to_vec();
                let freed = self.graph.add("", Step::Remove(warrant), earlier);
                self.graph.prefer(taker, freed);
            } else if let Some(&freed) = self.providers.get(&succession.holder) {
                self.graph.prefer(taker, freed);
            }
        }
    }

    fn link_units(&mut self) -> Result<()> {
        for unit in &self.plan.units {
            let Some(own) = self.stages.get(&unit.id) else { continue };
            let patches = Some(&UnitId::Patches).filter(|id| **id != unit.id);
            for needed in unit.needs.iter().chain(patches).filter_map(|id| self.stages.get(id)) {
                self.graph.require(own.start, needed.done)?;
            }
        }
        if let Some((unit, apps)) = self.plan.unit(&UnitId::Apps).zip(self.stages.get(&UnitId::Apps)) {
            let applies = unit.changes.iter().any(|change| change.action.applies());
            let prunes = unit.with(Action::Prune).next().is_some();
            for (id, other) in self.stages.iter().filter(|(id, _)| ***id != UnitId::Apps) {
                if applies {
                    self.graph.require(apps.start, other.usable)?;
                }
                // Argo CD needs a cluster and a repository in order to clean up after an app.
                if prunes && matches!(id, UnitId::Clusters | UnitId::Repositories) {
                    self.graph.require(other.may_prune, apps.prune)?;
                }
            }
        }
        let pruned = self
            .graph
            .add("", Step::Milestone, self.stages.values().map(|stages| stages.prune));
        self.add_removals(|_| true, pruned);
        Ok(())
    }

    fn link_objects(&mut self) -> Result<()> {
        for (node, _, id) in &self.users {
            let needed = [Some(ObjectId::namespace(&id.namespace)), crd_of(id, self.discovery)];
            for provider in needed.iter().flatten().filter_map(|id| self.providers.get(id)) {
                self.graph.require(*node, *provider)?;
            }
        }
        // An object that is applied before its controller's webhook is registered would skip its validation.
        for (node, user, id) in &self.users {
            let Some((provider, unit)) = provider_unit(&self.plan.next, id, self.discovery) else {
                continue;
            };
            let is_argocd = unit.kind() == UnitKind::ArgoCd;
            let has_webhook = unit.objects.iter().any(|entry| entry.id.is(Kind::Webhooks));
            if let Some(stages) = self
                .stages
                .get(provider)
                .filter(|_| *provider != user.id && (is_argocd || has_webhook))
            {
                self.graph.prefer(*node, stages.usable);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::plan::examples::{Example, body, change};
    use crate::state::{HookEvent, ReleaseId};

    /// In the order that a unit applies them.
    const KINDS: [(&str, &str); 4] = [
        ("v1", "ConfigMap"),
        ("apps/v1", "Deployment"),
        ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"),
        ("argoproj.io/v1alpha1", "Application"),
    ];

    fn release(number: usize) -> UnitId {
        UnitId::Release(ReleaseId {
            namespace: "argocd".into(),
            name: number.to_string(),
        })
    }

    fn unit(number: usize, needs: Vec<UnitId>) -> UnitPlan {
        let name = number.to_string();
        let mut changes: Vec<Change> = KINDS
            .map(|(api_version, kind)| change(Action::Create, &body(api_version, kind, &name)))
            .into();
        changes.push(change(Action::Prune, &body("v1", "Secret", &name)));
        let events = HookEvent::UPGRADE.into();
        UnitPlan {
            needs,
            changes,
            events,
            ..UnitPlan::empty(&release(number), &name)
        }
    }

    /// For each step that has a name, the names of all that it waits for.
    fn waits(graph: &Graph<Step<'_>>) -> BTreeMap<String, BTreeSet<String>> {
        let steps = graph.steps();
        let name = |node: NodeId| match steps[node].0 {
            Step::Apply(change, _) => format!("{} {}", change.id.name, change.id.kind),
            Step::Hooks(unit, event) => format!("{} {event}", unit.label),
            Step::Prune(warrant) => format!("{} prune", warrant.id.name),
            _ => String::new(),
        };
        let mut waits = BTreeMap::new();
        for (node, (_, after)) in steps.iter().enumerate() {
            let (mut reached, mut pending) = (BTreeSet::new(), after.to_vec());
            while let Some(earlier) = pending.pop() {
                if reached.insert(earlier) {
                    pending.extend(steps[earlier].1);
                }
            }
            assert!(!reached.contains(&node), "{} waits for itself", name(node));
            waits.insert(name(node), reached.into_iter().map(name).collect());
        }
        waits
    }

    #[test]
    fn hooks_tiers_prunes_and_needs_keep_their_order_in_any_config() -> Result<()> {
        for seed in 0..100 {
            let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
            let mut units = Vec::new();
            for number in 0..random.random_range(1..6) {
                units.push(unit(
                    number,
                    (0..number).filter(|_| random.random_bool(0.3)).map(release).collect(),
                ));
            }
            let (plan, discovery) = (Example::new().plan(units), Discovery::built_in());
            let waits = waits(&graph(&plan, &discovery, true)?);
            for unit in &plan.units {
                let order = [
                    &["pre-upgrade"][..],
                    &KINDS.map(|(_, kind)| kind),
                    &["prune", "post-upgrade"],
                ]
                .concat();
                let names: Vec<String> = order.iter().map(|step| format!("{} {step}", unit.label)).collect();
                for pair in names.windows(2) {
                    assert!(waits[&pair[1]].contains(&pair[0]), "seed {seed}: {pair:?}");
                }
                for needed in unit.needs.iter().filter_map(|id| plan.unit(id)) {
                    assert!(
                        waits[&names[0]].contains(&format!("{} post-upgrade", needed.label)),
                        "seed {seed}"
                    );
                }
            }
        }
        Ok(())
    }

    #[test]
    fn a_cycle_of_needs_is_shown() {
        let (plan, discovery) = (
            Example::new().plan(vec![unit(0, vec![release(1)]), unit(1, vec![release(0)])]),
            Discovery::built_in(),
        );
        let message = graph(&plan, &discovery, true)
            .err()
            .map(|error| error.to_string())
            .unwrap_or_default();
        assert!(message.contains("1 -> 0 -> 1"), "{message}");
    }
}
