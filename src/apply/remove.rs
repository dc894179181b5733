//! Removes whole units, in the reverse of the order that they went in, with their delete hooks.

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::Value;

use crate::apply::writer::Writer;
use crate::cluster::{Detail, Propagation};
use crate::json::Fields;
use crate::live::ownership::{is_kept, is_ours};
use crate::live::snapshot::Live;
use crate::object::{Kind, ObjectId};
use crate::plan::order::is_custom;
use crate::render::hook::{self, Event};
use crate::state::{Bootstrap, State, Unit};

pub struct Remover<'r> {
    pub writer: Writer<'r>,
    pub address: &'r Bootstrap,
    pub state: &'r State,
    pub live: &'r Live,
}

/// The live object, if it is in the inventory, still ours, and not of a kind that is kept.
pub fn removable<'l>(id: &ObjectId, address: &Bootstrap, state: &State, live: &'l Live) -> Option<&'l Value> {
    let is_in = |unit: &Unit| {
        let hooks = unit.release.as_ref().map(|release| &release.hooks);
        hooks.is_some_and(|hooks| hooks.contains(id) || unit.objects.iter().any(|entry| entry.id == *id))
    };
    // What Argo CD makes anew of a release has neither our label nor the UID that we know.
    let is_from_git = || live.is_marked(id) && state.units.values().any(is_in);
    live.get(id)
        .filter(|object| (is_ours(object, &address.name, state.entry(id)) || is_from_git()) && !is_kept(id, object))
}

impl Remover<'_> {
    pub async fn remove_units(&self, mut names: Vec<&str>) -> Result<()> {
        while !names.is_empty() {
            let relies_on = |user: &str, name: &str| {
                self.state.units.get(user).is_some_and(|unit| unit.after.iter().any(|after| after == name))
            };
            let (held, free): (Vec<&str>, Vec<&str>) =
                names.iter().partition(|name| names.iter().any(|user| relies_on(user, name)));
            // Two charts can use each other's CRDs, and then they go together.
            let now;
            (now, names) = if free.is_empty() { (held, free) } else { (free, held) };
            try_join_all(now.into_iter().map(|name| self.remove_unit(name))).await?;
        }
        Ok(())
    }

    async fn remove_unit(&self, name: &str) -> Result<()> {
        let Some(unit) = self.state.units.get(name) else { return Ok(()) };
        let store = hook::store_id(&self.address.name, &self.address.namespace, name);
        let stored =
            if self.live.get(&store).is_some() { self.writer.api.get(&store, Detail::Full).await? } else { None };
        let hooks = stored.as_ref().map(hook::from_store).transpose()?.unwrap_or_default();
        let ids = || unit.objects.iter().map(|entry| &entry.id).filter(|id| **id != store);
        // On a second try, what the first hooks need may be gone, and their work is done.
        let is_whole = unit
            .objects
            .iter()
            .filter(|entry| entry.uid.is_some() && !entry.expires)
            .all(|entry| self.live.get(&entry.id).is_some());
        if is_whole || ids().any(|id| id.known_kind().is_workload() && self.live.get(id).is_some()) {
            self.writer.run_hooks(&hooks, Event::PreDelete, |_| false).await?;
        }
        // Custom resources need their controller to finalise them, and a webhook with no server blocks deletes.
        self.delete_all(ids().filter(|id| is_custom(id)), Propagation::Background).await?;
        self.delete_all(
            ids().filter(|id| matches!(id.known_kind(), Kind::Webhooks | Kind::ApiService)),
            Propagation::Background,
        )
        .await?;
        let is_plain = |id: &&ObjectId| !is_custom(id) && !matches!(id.known_kind(), Kind::Webhooks | Kind::ApiService);
        self.delete_all(ids().filter(is_plain), Propagation::Background).await?;
        self.writer.run_hooks(&hooks, Event::PostDelete, |_| false).await?;

        let leftovers = unit.release.iter().flat_map(|release| &release.hooks).chain(hooks.iter().map(|hook| &hook.id));
        let mut live = Live::default();
        live.read_objects(
            self.writer.api,
            &self.address.name,
            leftovers.clone().map(|id| (id.clone(), Detail::Metadata)),
        )
        .await?;
        Remover { live: &live, ..*self }.delete_all(leftovers, Propagation::Background).await?;
        self.delete_all([&store].into_iter(), Propagation::Background).await
    }

    pub async fn delete_all<'i>(
        &self,
        ids: impl Iterator<Item = &'i ObjectId>,
        propagation: Propagation,
    ) -> Result<()> {
        let present = ids.filter_map(|id| Some((id, removable(id, self.address, self.state, self.live)?)));
        try_join_all(present.map(|(id, live)| self.writer.delete_and_wait(id, Some(live.uid()), propagation)))
            .await
            .map(drop)
    }
}
