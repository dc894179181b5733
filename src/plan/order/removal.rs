//! The one order in which objects and whole units are deleted.

use anyhow::Result;

use super::{Builder, Step};
use crate::k8s::object::{Kind, ObjectId};
use crate::plan::graph::NodeId;
use crate::plan::{Change, UnitPlan, Warrant};
use crate::state::{HookEvent, UnitId};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// A finalizer may need the project, the Secret or the controller that is about to go too.
    Custom,
    Projects,
    /// One with no server blocks deletes.
    Webhooks,
    Rest,
}

fn stage_of(id: &ObjectId) -> Stage {
    match id.known_kind() {
        Kind::AppProject => Stage::Projects,
        Kind::Webhooks | Kind::ApiService => Stage::Webhooks,
        _ if id.is_custom() => Stage::Custom,
        _ => Stage::Rest,
    }
}

impl<'p> Builder<'p> {
    /// Returns the step after which all of them are done.
    pub(super) fn add_deletions(
        &mut self,
        label: &str,
        warrants: &[&'p Warrant],
        step: fn(&'p Warrant) -> Step<'p>,
        mut after: NodeId,
    ) -> NodeId {
        for stage in [Stage::Custom, Stage::Projects, Stage::Webhooks, Stage::Rest] {
            let mut steps = vec![after];
            for warrant in warrants.iter().filter(|warrant| stage_of(&warrant.id) == stage) {
                steps.push(self.graph.add(label, step(warrant), [after]));
            }
            after = self.graph.add(label, Step::Milestone, steps);
        }
        after
    }

    /// The units that go as a whole, each before those that it relies on.
    pub(super) fn add_removals(&mut self, is_wanted: impl Fn(&UnitPlan) -> bool, after: NodeId) -> NodeId {
        let mut spans = Vec::new();
        for unit in self.plan.units.iter().filter(|unit| is_wanted(unit)) {
            let Some(removal) = &unit.removal else { continue };
            let label = unit.label.as_str();
            let hooks = |event: HookEvent| {
                if unit.events.contains(&event) {
                    Step::DeleteHooks(unit, event)
                } else {
                    Step::Milestone
                }
            };
            let (store, objects): (Vec<&Warrant>, Vec<&Warrant>) = unit
                .warrants()
                .partition(|warrant| Some(&warrant.id) == removal.store.as_ref());
            let start = self.graph.add(label, hooks(HookEvent::PreDelete), [after]);
            let mut last = self.add_deletions(label, &objects, Step::Remove, start);
            last = self.graph.add(label, hooks(HookEvent::PostDelete), [last]);
            last = self.add_deletions(label, &Vec::from_iter(&removal.leftovers), Step::Remove, last);
            last = self.add_deletions(label, &store, Step::Remove, last);
            let end = self.graph.add(label, Step::Forget(&unit.id), [last]);
            spans.push((&unit.id, &removal.relies_on, start, end));
        }
        // Two charts can use each other's CRDs, so this can't be required.
        for (_, relies_on, _, end) in &spans {
            for (.., start, _) in spans.iter().filter(|(provider, ..)| relies_on.contains(provider)) {
                self.graph.prefer(*start, *end);
            }
        }
        self.graph
            .add("", Step::Milestone, spans.iter().map(|(.., end)| *end).chain([after]))
    }

    /// What a failed run created goes across all units at once, since their controllers go too.
    pub(super) fn add_undone_creations(&mut self) -> Result<()> {
        let all = self.plan.changes().filter_map(Change::warrant);
        let (webhooks, others): (Vec<&Warrant>, Vec<&Warrant>) =
            all.partition(|it| stage_of(&it.id) == Stage::Webhooks);
        let (apps, rest): (Vec<&Warrant>, Vec<&Warrant>) = others.into_iter().partition(|it| it.goes_alone);
        // A new webhook could refuse what is put back, and a new app could change it again.
        let mut first = self.graph.add("", Step::Milestone, []);
        for group in [webhooks, apps] {
            first = self.add_deletions("", &group, Step::Remove, first);
        }
        for stages in self.stages.values() {
            self.graph.require(stages.start, first)?;
        }
        let restored = self
            .graph
            .add("", Step::Milestone, self.stages.values().map(|stages| stages.done));
        self.add_deletions("", &rest, Step::Remove, restored);
        Ok(())
    }

    pub(super) fn add_teardown(&mut self) {
        let plan = self.plan;
        let mut last = self
            .graph
            .add("", plan.cascade.as_ref().map_or(Step::Milestone, Step::Cascade), []);
        // A running Argo CD would put back what it syncs, and delete the Applications of each cluster secret that goes.
        last = self.graph.add("", Step::StopArgoCd, [last]);
        let warrants = plan.changes().filter_map(Change::warrant);
        let apps: Vec<&Warrant> = warrants.filter(|warrant| warrant.goes_alone).collect();
        last = self.add_deletions("", &apps, Step::Remove, last);
        last = self.add_removals(|unit| UnitId::SECTIONS.contains(&unit.id), last);
        last = self.add_removals(|unit| !UnitId::SECTIONS.contains(&unit.id), last);
        for patching in plan.changes().filter_map(Change::patching) {
            self.graph.add("", Step::Patch(patching), [last]);
        }
    }
}
