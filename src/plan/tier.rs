//! The order of one unit's objects, between its first hooks and its last.

use super::{Action, Change, UnitPlan};
use crate::argocd::{Component, SET_CRD};
use crate::k8s::object::{Kind, ObjectId};
use crate::render::Object;
use crate::state::{UnitId, UnitKind};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tier {
    /// What pods need in order to start: settings, accounts, Services and CRDs.
    Support,
    /// Argo CD's new ApplicationSet CRD. It takes the API server longest by far, and only a controller needs it.
    SetCrd,
    Workloads,
    /// What needs Argo CD's signing key as it starts. Without it, the application controller watches clusters late, the
    /// set controller never opens its webhook, and Dex exits.
    KeyReaders,
    /// Any earlier, these would block the very objects that serve them.
    Webhooks,
    /// Applications and ApplicationSets. One that Argo CD meets before it has a repo server keeps an error for minutes.
    Apps,
}

impl Tier {
    fn of(change: &Change, object: &Object, unit: &UnitPlan) -> Self {
        let is_argocd = unit.kind == UnitKind::ArgoCd;
        match object.id.known_kind() {
            Kind::Crd if is_argocd && object.id.name == SET_CRD && change.action == Action::Create => Self::SetCrd,
            Kind::Webhooks | Kind::ApiService => Self::Webhooks,
            Kind::AppProject if unit.id == UnitId::Apps => Self::Support,
            Kind::Job | Kind::Pod | Kind::Ingress => Self::Workloads,
            kind if kind.is_app() => Self::Apps,
            kind if kind.is_workload() && is_argocd && Component::needs_signing_key(&object.body) => Self::KeyReaders,
            kind if kind.is_workload() => Self::Workloads,
            _ if object.id.is_custom() => Self::Workloads,
            _ => Self::Support,
        }
    }

    /// What the unit applies in this tier.
    pub fn members(self, unit: &UnitPlan) -> impl Iterator<Item = (&Change, &Object)> {
        let applied = unit
            .changes
            .iter()
            .filter_map(|change| Some((change, change.object()?)));
        applied.filter(move |(change, object)| Self::of(change, object, unit) == self)
    }

    pub fn is_in(self, unit: &UnitPlan) -> bool {
        self.members(unit).next().is_some()
    }

    pub fn member<'u>(self, unit: &'u UnitPlan, id: &ObjectId) -> Option<(&'u Change, &'u Object)> {
        let change = unit.changes.iter().find(|change| change.id == *id)?;
        let object = change.object()?;
        (Self::of(change, object, unit) == self).then_some((change, object))
    }
}

/// Whether apps can be applied while this workload is still starting. The application controller isn't one of those: as
/// it starts, it may look at an app before it has read the projects, and that error stays for minutes.
pub(super) fn apps_can_precede(unit: &UnitPlan, id: &ObjectId) -> bool {
    if unit.kind != UnitKind::ArgoCd {
        return false;
    }
    let workload = Tier::Workloads.member(unit, id).or(Tier::KeyReaders.member(unit, id));
    workload.is_some_and(|(_, object)| Component::plays_no_part_in_syncs(&object.body))
}

/// Whether the unit applies this workload, and Argo CD's controllers reach it through a Service in every comparison.
pub(super) fn is_called_by_controllers(unit: &UnitPlan, id: &ObjectId) -> bool {
    let component = Tier::Workloads
        .member(unit, id)
        .and_then(|(_, object)| Component::of(&object.body));
    unit.kind == UnitKind::ArgoCd && matches!(component, Some(Component::RepoServer | Component::Redis))
}
