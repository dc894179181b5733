//! The order that Argo CD's own start needs.

use anyhow::Result;

use super::{Builder, Step};
use crate::argocd::{Component, PROJECT_CRD};
use crate::k8s::object::{Kind, ObjectId};
use crate::plan::graph::NodeId;
use crate::plan::tier::Tier;
use crate::plan::{Action, UnitPlan};
use crate::render::{Object, checks};
use crate::state::Check;

pub(super) fn is_signing_key(check: &Check) -> bool {
    *check == checks::signing_key(&check.id.namespace)
}

impl Builder<'_> {
    /// The step that Argo CD's controllers and Dex follow, if there is one.
    pub(super) fn add_wait_for_key(
        &mut self,
        unit: &UnitPlan,
        waits: bool,
        support: NodeId,
        workloads: NodeId,
    ) -> Option<NodeId> {
        let key = unit.checks.iter().find(|check| is_signing_key(check))?.clone();
        let are_new = Tier::KeyReaders
            .members(unit)
            .any(|(change, _)| change.action == Action::Create);
        let (step, after) = match (waits, are_new) {
            (true, true) => (Step::Wait(key), workloads),
            // On an upgrade the key is there, so all the workloads roll out together.
            (true, false) if Tier::KeyReaders.is_in(unit) => (Step::Wait(key), support),
            (false, true) => (Step::WaitBriefly(key), workloads),
            _ => return None,
        };
        Some(self.graph.add(&unit.label, step, [after]))
    }

    /// argocd-server creates the default project as it starts, and doesn't serve until that is done.
    pub(super) fn delay_new_server(&mut self, unit: &UnitPlan) -> Result<()> {
        let crd = ObjectId::crd(PROJECT_CRD);
        let is_new = unit.with(Action::Create).any(|change| change.id == crd);
        let is_server =
            |object: &Object| object.id.is(Kind::Deployment) && Component::of(&object.body) == Some(Component::Server);
        let server = Tier::Workloads.members(unit).find(|(_, object)| is_server(object));
        if let Some((change, _)) = server.filter(|_| is_new)
            && let Some((&server, &established)) = self.providers.get(&change.id).zip(self.providers.get(&crd))
        {
            let ripe = self.graph.add(&unit.label, Step::Ripen(crd), [established]);
            self.graph.require(server, ripe)?;
        }
        Ok(())
    }
}
