//! What to do with each object, from the state, the cluster and the config. No I/O.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::argocd::Component;
use crate::error::with_hint;
use crate::json::{Fields, remove_pointer};
use crate::live::ownership::{self, is_ours};
use crate::live::snapshot::Live;
use crate::object::{Kind, MANAGER, ObjectId};
use crate::plan::model::{Action, Change, NotMade, Options, UnitPlan};
use crate::render::cluster_view as world;
use crate::render::hook::Event;
use crate::render::pipeline::RenderedRelease;
use crate::render::{Object, placeholder_keys};
use crate::state::secret_location::{self, SecretLocation};
use crate::state::{self, Entry, Probe, State, Unit};

pub struct Decider<'d> {
    pub bootstrap: &'d str,
    pub previous: &'d State,
    pub live: &'d Live,
    pub options: &'d Options,
    /// The objects that exist and aren't ours, each with words for whose it is.
    pub conflicts: Vec<String>,
}

impl Decider<'_> {
    /// A unit that is rendered from the config on each run.
    pub fn section(&mut self, name: &str, objects: Vec<Object>) -> Result<(UnitPlan, Unit)> {
        self.objects(name, objects, "the config changed", None)
    }

    /// A release that this run leaves as it is.
    pub fn settled(&self, name: &str, application: Option<ObjectId>) -> (UnitPlan, Unit) {
        let unit = self.previous.units.get(name).cloned().unwrap_or_default();
        let mut changes = Vec::new();
        for Entry { id, .. } in &unit.objects {
            changes.push(match application.clone().or_else(|| self.live.synced_by(id)) {
                Some(application) => handed_over(id, &application),
                None => Change::new(id, Action::Unchanged, ""),
            });
        }
        (UnitPlan { name: name.into(), changes, handed_over_to: application, ..UnitPlan::default() }, unit)
    }

    pub fn release(&mut self, name: &str, fresh: RenderedRelease) -> Result<(UnitPlan, Unit)> {
        let (mut record, key, before) = (fresh.record, &self.previous.key, self.previous.release(name));
        let (hooks, resources): (Vec<Object>, Vec<Object>) =
            fresh.rendered.objects.into_iter().partition(|o| o.hook().is_some());
        // A chart that looks up its own objects does so to keep them as they are, so those are no input.
        let is_own = |id: ObjectId| resources.iter().chain(&hooks).any(|object| object.id == id);
        let foreign = fresh.rendered.asked.lookups.into_iter().filter(|(lookup, _)| !is_own(world::id_of(lookup)));
        record.lookups = foreign.map(|(lookup, found)| (lookup, world::answer_hash(key, &found))).collect();
        record.hooks_hash = key.hash(&hooks.iter().map(|hook| hook.body.clone()).collect());
        if name == crate::config::ARGOCD {
            (record.url, record.service) = address(&resources);
        }
        let application =
            self.live.release_synced_by(resources.iter().map(|object| &object.id)).filter(|_| !self.options.reclaim);
        let (mut plan, mut unit) =
            self.objects(name, resources, &why_changed(before, &record), application.as_ref())?;
        plan.hooks = hooks;
        if application.is_none() {
            plan.events = self.events(&plan, before, &record);
        }
        // Argo CD runs a chart's hooks too, and makes them anew without our label.
        for hook in plan.due_hooks().filter(|hook| !self.options.adopt && !self.live.is_marked(&hook.id)) {
            let foreign = self.live.get(&hook.id).filter(|live| !is_ours(live, self.bootstrap, None));
            self.conflicts.extend(foreign.map(|live| format!("{} ({})", hook.id, ownership::describe_owner(live))));
        }
        // As under Helm, an old hook stays until the release goes: it may be a password that was made on install.
        let is_resource = |id: &&ObjectId| plan.changes.iter().any(|change| change.id == **id);
        let ids = before.iter().flat_map(|before| &before.hooks).chain(plan.due_hooks().map(|hook| &hook.id));
        record.hooks = ids.filter(|id| !is_resource(id)).cloned().collect::<BTreeSet<ObjectId>>().into_iter().collect();
        record.hooks_due = plan.events.clone();
        unit.release = Some(record);
        Ok((plan, unit))
    }

    fn events(&self, plan: &UnitPlan, before: Option<&state::Release>, record: &state::Release) -> Vec<Event> {
        let is_install = record.revision == 1;
        let all =
            if is_install { [Event::PreInstall, Event::PostInstall] } else { [Event::PreUpgrade, Event::PostUpgrade] };
        let mut events = match before {
            None => all.to_vec(),
            // A repair runs no hooks, unless what they set up went with what is missing.
            Some(before) if before.inputs == record.inputs => {
                let is_gone = |change: &&Change| change.action.applies() && self.live.get(&change.id).is_none();
                let lost_hook_work = plan.with(Action::Repair).filter(is_gone).any(|change| {
                    matches!(change.id.known_kind(), Kind::Webhooks | Kind::ApiService)
                        || self.live.is_known_absent(&ObjectId::namespace(&change.id.namespace))
                });
                if lost_hook_work { all.to_vec() } else { before.hooks_due.clone() }
            }
            Some(before) => {
                let changes_objects = plan.changes.iter().any(|change| change.action.writes());
                let has_effect =
                    changes_objects || before.hooks_hash != record.hooks_hash || !before.hooks_due.is_empty();
                if has_effect { all.to_vec() } else { Vec::new() }
            }
        };
        events.retain(|event| plan.hooks.iter().filter_map(Object::hook).any(|hook| hook.events.contains(event)));
        events
    }

    fn objects(
        &mut self,
        name: &str,
        objects: Vec<Object>,
        why: &str,
        application: Option<&ObjectId>,
    ) -> Result<(UnitPlan, Unit)> {
        let mut plan = UnitPlan { name: name.into(), handed_over_to: application.cloned(), ..UnitPlan::default() };
        let mut unit = Unit::default();
        for object in objects {
            let hash = self.previous.key.hash(&object.body);
            let (change, entry) = self.object(object, &hash, why, application)?;
            if change.action == Action::HandedOver && !entry.hash.is_empty() && entry.hash != hash {
                let syncer = application.cloned().or_else(|| self.live.synced_by(&change.id));
                let application = syncer.map(|id| id.name).unwrap_or_default();
                plan.not_made.push(NotMade { unit: name.into(), change: change.id.to_string(), application });
            }
            plan.changes.push(change);
            unit.objects.push(entry);
        }
        Ok((plan, unit))
    }

    fn object(
        &mut self,
        mut object: Object,
        hash: &str,
        why: &str,
        application: Option<&ObjectId>,
    ) -> Result<(Change, Entry)> {
        let (id, key) = (object.id.clone(), &self.previous.key);
        let (before, live) = (self.previous.entry(&id), self.live.get(&id));
        let mut entry = Entry {
            hash: hash.into(),
            probe: Probe::of(&object),
            checks: object.checks.clone(),
            expires: id.is(Kind::Job) && !object.body.at("/spec/ttlSecondsAfterFinished").is_null(),
            ..Entry::bare(id.clone(), before.and_then(|before| before.uid.clone()))
        };
        let (syncer, is_marked) = (application.cloned().or_else(|| self.live.synced_by(&id)), self.live.is_marked(&id));
        // What Argo CD makes from Git has neither our label nor the UID that we know.
        let is_from_git = (is_marked || syncer.is_some()) && (before.is_some() || self.options.reclaim);
        let is_foreign = live.is_some_and(|live| !is_ours(live, self.bootstrap, before)) && !is_from_git;
        if let Some(live) = live.filter(|_| is_foreign && !self.options.adopt) {
            self.conflicts.push(format!("{id} ({})", ownership::describe_owner(live)));
        }
        // `down` leaves CRDs with the marks of an Argo CD that is gone.
        let is_left_over = application.is_none()
            && !is_foreign
            && id.known_kind().holds_data()
            && before.is_none_or(|b| b.hash.is_empty() && b.fingerprint.is_none());
        if let Some(application) = syncer.as_ref().filter(|_| !self.options.reclaim && !is_left_over) {
            let change = handed_over(&id, application);
            // With no hash, it is applied if Argo CD ever lets go of it.
            let unapplied = Entry {
                hash: String::new(),
                uid: live.map(|live| live.uid().into()),
                fingerprint: Some(String::new()),
                ..entry
            };
            let entry = match before.filter(|before| before.fingerprint.is_some()) {
                Some(before) => Entry { checks: unapplied.checks, ..before.clone() },
                None => unapplied,
            };
            return Ok((change, entry));
        }
        ensure!(
            live.is_none_or(|live| !ownership::is_being_deleted(live)),
            with_hint(
                format!(
                    "{id} is being deleted, and is held by {}",
                    live.map_or(&Value::Null, |live| live.at("/metadata/finalizers"))
                ),
                "run this again once it is gone"
            )
        );
        let applied = before.filter(|before| before.hash == entry.hash && before.fingerprint.is_some());
        let (action, reason): (Action, String) = match (live, applied) {
            (None, Some(applied)) if applied.expires => (Action::Unchanged, String::new()),
            (None, Some(_)) => (Action::Repair, "it was deleted".into()),
            (None, None) => (Action::Create, String::new()),
            (Some(live), _) if is_foreign => (Action::Adopt, ownership::describe_owner(live)),
            (Some(_), _) if syncer.is_some() => (Action::Adopt, "it is taken back from Argo CD".into()),
            (Some(_), _) if is_marked => (Action::Adopt, "no Application syncs it any more".into()),
            (Some(live), Some(applied)) if applied.fingerprint == Some(applied.probe.fingerprint(key, live)) => {
                (Action::Unchanged, String::new())
            }
            (Some(live), Some(_)) => (Action::Repair, drift(ownership::last_writer(live))),
            (Some(_), None) => match before.filter(|before| !before.hash.is_empty()) {
                None => (Action::Update, "the state has no record of it".into()),
                Some(before) if before.hash == entry.hash => (Action::Update, "an earlier run didn't finish".into()),
                Some(_) => (Action::Update, why.into()),
            },
        };
        if let Some(applied) = applied.filter(|_| action == Action::Unchanged) {
            return Ok((Change::new(&id, action, reason), Entry { checks: entry.checks, ..applied.clone() }));
        }
        // Until the write succeeds, the live object still has its secrets where they were.
        entry.secrets = before.map(|before| before.secrets.clone()).unwrap_or_default();
        let new: Vec<SecretLocation> =
            secret_location::find(&id, &object.body).into_iter().filter(|spot| !entry.secrets.contains(spot)).collect();
        entry.secrets.extend(new);
        live.inspect(|live| yield_placeholders(&mut object, live));
        Ok((Change { object: Some(object), ..Change::new(&id, action, reason) }, entry))
    }

    /// An object that has left the config. `stays` is why it must not be pruned, if its whole unit mustn't.
    pub fn leaving(&self, entry: &Entry, stays: Option<&str>) -> Option<Change> {
        let (id, live) = (&entry.id, self.live.get(&entry.id)?);
        let (action, reason) = match stays {
            _ if !is_ours(live, self.bootstrap, Some(entry)) => (Action::Keep, "it is somebody else's now"),
            Some(reason) => (Action::Keep, reason),
            None if self.live.synced_by(id).is_some() => (Action::Keep, "Argo CD syncs it"),
            None if ownership::is_kept(id, live) => {
                (Action::Keep, "it left the config, and such objects are never pruned")
            }
            None => (Action::Prune, "it left the config"),
        };
        Some(Change::new(id, action, reason))
    }
}

pub fn drift(writer: Option<&str>) -> String {
    writer.map_or("one of our fields was changed or removed".into(), |writer| format!("it was changed by {writer}"))
}

fn handed_over(id: &ObjectId, application: &ObjectId) -> Change {
    Change::new(id, Action::HandedOver, format!("Argo CD's Application {} syncs it", application.name))
}

fn why_changed(before: Option<&state::Release>, now: &state::Release) -> String {
    match before {
        Some(before) if before.pin.version != now.pin.version => {
            format!("the chart goes from {} to {}", before.pin.version, now.pin.version)
        }
        Some(before) if before.pin.digest != now.pin.digest => "the chart changed".into(),
        Some(before) if before.inputs != now.inputs => "the values changed".into(),
        Some(before) if before.argoboot_version != now.argoboot_version => "argoboot's version changed".into(),
        _ => "something that the chart reads from the cluster changed".into(),
    }
}

/// Once a controller has filled an empty key, applying the empty value would wipe its work.
fn yield_placeholders(object: &mut Object, live: &Value) {
    for key in placeholder_keys(object) {
        let fills =
            |entry: &Value| entry["manager"] != MANAGER && !entry["fieldsV1"]["f:data"][format!("f:{key}")].is_null();
        // An installer's value would go with its fields when they are adopted.
        if ownership::main_entries(live).any(|entry| fills(entry) && !ownership::is_installer(entry.text("/manager"))) {
            remove_pointer(&mut object.body, &crate::json::child_pointer("/data", &key));
        }
    }
}

/// Argo CD's URL if it has one, and its Service.
fn address(objects: &[Object]) -> (Option<String>, Option<String>) {
    let server = |kind: Kind| {
        objects
            .iter()
            .filter(move |object| object.id.is(kind) && Component::of(&object.body) == Some(Component::Server))
    };
    let host = server(Kind::Ingress)
        .find_map(|ingress| ingress.body.at("/spec/rules/0/host").as_str())
        .map(|host| format!("https://{host}"));
    let settings = objects.iter().find(|object| object.id.is(Kind::ConfigMap) && object.id.name == "argocd-cm");
    // The chart's default is an example.
    let configured = settings
        .and_then(|cm| cm.body.at("/data/url").as_str())
        .filter(|url| !["", "https://argocd.example.com"].contains(url));
    let url = configured.map(String::from).or(host).map(|url| crate::masking::known().mask(&url));
    (url, server(Kind::Service).map(|service| service.id.name.clone()).min())
}
