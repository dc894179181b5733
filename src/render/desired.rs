//! Everything that the config asks for. For a cluster, it is ready to apply.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use serde_json::Value;

use super::ignore::Pattern;
use super::pipeline::{Against, Output, Progress};
use super::prepare::{Setting, prepare};
use super::release::name_generated_hook;
use super::sections::Sections;
use super::{ConfiguredRelease, Memory, Object, Occasion, hook, lint, patches};
use crate::argocd::{ARGOCD_SECRET, Component, SETTINGS, SIGNING_KEY, password, public_url, redis};
use crate::cluster::{Detail, Discovery};
use crate::config::spec::AppWait;
use crate::config::{ARGOCD, Config};
use crate::helm::Seed;
use crate::k8s::object::{Kind, ObjectId};
use crate::live::{Snapshot, Wanted, detail_for};
use crate::state::{Bootstrap, ChartPin, ReleaseRecord, SeedUse, State, UnitId, UnitKind};
use crate::support::json::Fields;

pub struct Desired {
    /// The releases, Argo CD's last, and then the sections.
    pub units: Vec<DesiredUnit>,
    pub patches: Vec<patches::Target>,
    /// What the cluster will serve once these are applied.
    pub discovery: Discovery,
    pub warnings: Vec<String>,
    /// The time of this run and random bytes, for a new password's hash.
    pub fresh: Seed,
}

pub struct DesiredUnit {
    pub id: UnitId,
    /// Its key in the config.
    pub label: String,
    pub needs: Vec<UnitId>,
    /// For a chart.
    pub wait_for_apps: Option<AppWait>,
    pub content: Content,
}

pub enum Content {
    /// The last run's objects are still right, and are all in place.
    Unchanged,
    HandedOver(HandedOver),
    Rendered(Rendering),
}

pub struct HandedOver {
    pub application: ObjectId,
    /// What the config has changed since argoboot last applied it.
    pub change: Option<&'static str>,
    /// The hash of the chart and the values, if those are still the ones that were applied.
    pub values: Option<String>,
}

#[derive(Default)]
pub struct Rendering {
    pub objects: Vec<Object>,
    /// For a chart on a cluster. The record lacks its hooks, which follow from the plan.
    pub release: Option<(Box<ReleaseRecord>, Occasion)>,
    /// Objects of the last render that the chart leaves out only because it has looked them up and found them.
    pub retained: Vec<ObjectId>,
    seed: Option<Seed>,
}

impl DesiredUnit {
    /// None, unless it was rendered.
    pub fn objects(&self) -> &[Object] {
        if let Content::Rendered(rendering) = &self.content {
            &rendering.objects
        } else {
            &[]
        }
    }
}

impl Desired {
    pub(super) fn assemble(
        config: &Config,
        charts: Vec<(&ConfiguredRelease<'_>, Progress)>,
        sections: Sections,
        discovery: Discovery,
        against: &Against<'_>,
    ) -> Result<Self> {
        let mut desired = Self {
            units: Vec::new(),
            patches: patches::all(config, against.memory().map(|_| &discovery))?,
            discovery,
            warnings: Vec::new(),
            fresh: Seed {
                key: rand::random(),
                now: jiff::Timestamp::now(),
            },
        };
        for (release, progress) in charts {
            desired.warnings.extend(lint::bare_words(&release.contents.values));
            let content = match progress {
                Progress::Due => bail!("{} wasn't rendered", release.key),
                Progress::Failed(error, _) => return Err(error),
                Progress::Recalled(content) => content,
                Progress::Rendered(output) => Content::Rendered(desired.finish(release, *output, against.memory())?),
            };
            if let Some(record) = against.memory().and_then(|memory| memory.state.release(&release.id))
                && matches!(content, Content::Unchanged)
            {
                desired.warnings.extend(record.warnings.iter().cloned());
            }
            desired.units.push(DesiredUnit {
                id: release.id.clone(),
                label: release.key.into(),
                needs: release.needs.clone(),
                wait_for_apps: Some(release.spec.wait_for_apps.unwrap_or_default()),
                content,
            });
        }
        let setting = Setting::plain(config.name(), config.namespace(), &desired.discovery);
        for (id, mut objects) in sections {
            if against.memory().is_some() {
                for object in &mut objects {
                    desired.warnings.extend(prepare(object, &setting)?);
                }
            }
            let content = Content::Rendered(Rendering {
                objects,
                ..Rendering::default()
            });
            desired.units.push(DesiredUnit {
                label: id.to_string(),
                id,
                needs: Vec::new(),
                wait_for_apps: None,
                content,
            });
        }
        Ok(desired)
    }

    fn finish(
        &mut self,
        release: &ConfiguredRelease<'_>,
        mut output: Output,
        memory: Option<&Memory<'_>>,
    ) -> Result<Rendering> {
        let (findings, seed) = (
            std::mem::take(&mut output.rendered.findings),
            Some(output.revision.seed),
        );
        let earlier = self.warnings.len();
        self.warnings.extend(findings.warnings);
        // `render` shows what Helm would.
        let Some(memory) = memory else {
            for error in findings.errors {
                self.warnings.push(format!("`up` refuses this: {error}"));
            }
            return Ok(Rendering {
                objects: output.rendered.objects,
                seed,
                ..Rendering::default()
            });
        };
        if let Some(error) = findings.errors.into_iter().next() {
            return Err(error);
        }

        let mut objects = std::mem::take(&mut output.rendered.objects);
        let plain = Setting::plain(&memory.bootstrap.name, release.namespace, &self.discovery);
        let setting = Setting {
            is_argocd: release.is_argocd(),
            namespace: release
                .contents
                .object_namespace
                .as_deref()
                .unwrap_or(release.namespace),
            ignored: &release.spec.ignore,
            ..plain
        };
        for object in &mut objects {
            object.generated = Some(output.rendered.asked.generated.clone());
            name_generated_hook(object, output.revision.number);
            self.warnings.extend(prepare(object, &setting)?);
        }
        let mut record = record_of(release, &output, &objects, memory);
        record.warnings.extend(
            self.warnings[earlier..]
                .iter()
                .map(|warning| release.config.masker.mask(warning)),
        );
        let retained = retained(release, &output, &objects, memory.state);
        for mut object in bookkeeping(release, &output, &objects, &mut record, memory)? {
            prepare(&mut object, &plain)?;
            objects.push(object);
        }
        Ok(Rendering {
            objects,
            release: Some((Box::new(record), output.revision.occasion)),
            retained,
            seed,
        })
    }

    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.units.iter().flat_map(DesiredUnit::objects)
    }

    pub fn objects_mut(&mut self) -> impl Iterator<Item = &mut Object> {
        self.units.iter_mut().flat_map(|unit| match &mut unit.content {
            Content::Rendered(rendering) => &mut rendering.objects[..],
            Content::Unchanged | Content::HandedOver(_) => &mut [],
        })
    }

    /// The part of Argo CD's release that depends on the live `argocd-secret`, if there is one.
    pub fn set_admin_password(&mut self, config: &Config, live: Option<&Value>) -> Result<()> {
        for unit in self
            .units
            .iter_mut()
            .filter(|unit| UnitKind::of(&unit.label) == UnitKind::ArgoCd)
        {
            if let Content::Rendered(Rendering {
                objects,
                seed: Some(seed),
                ..
            }) = &mut unit.content
            {
                let mut secret = objects
                    .iter_mut()
                    .find(|object| object.id.is(Kind::Secret) && object.id.name == ARGOCD_SECRET);
                let wanted = config.spec.argocd.admin_password.as_ref();
                let settled = password::settle(secret.as_mut().map(|secret| &mut secret.body), wanted, live, *seed);
                config.at(&[ARGOCD, "admin_password"], settled)?;
                if let Some(secret) = secret {
                    spare_start_up_keys(secret);
                }
            }
        }
        Ok(())
    }

    /// What has to be read before deciding. On a rerun, all of it has been.
    pub fn wanted(&self, bootstrap: &Bootstrap, state: &State, snapshot: &Snapshot) -> Wanted {
        let (mut wanted, mut namespaces) = (Wanted::new(), BTreeSet::new());
        for unit in &self.units {
            let known_hooks = state.release(&unit.id).map_or(&[][..], |record| &record.hooks);
            for object in unit.objects() {
                namespaces.extend([object.id.namespace.as_str(), &bootstrap.namespace]);
                wanted.extend(redis::password_made_by(&object.body).map(|id| (id, Detail::Full)));
                if object.hook().is_some() && known_hooks.contains(&object.id) {
                    continue;
                }
                wanted.push((object.id.clone(), detail_for(&object.id, bootstrap)));
                wanted.extend(object.checks.iter().map(|check| (check.id.clone(), Detail::Full)));
            }
        }
        wanted.extend(self.patches.iter().map(|target| (target.id.clone(), Detail::Full)));
        for name in namespaces {
            if !name.is_empty() && !snapshot.has_any_in(name) {
                wanted.push((ObjectId::namespace(name), Detail::Metadata));
            }
        }
        wanted
    }
}

/// Argo CD makes these only when it starts, so they stay when the config stops setting them.
fn spare_start_up_keys(secret: &mut Object) {
    for key in [SIGNING_KEY, password::HASH, password::CHANGED_AT] {
        if secret.body["data"][key].is_null() {
            secret.ignored.push(Pattern::new(&format!("/data/{key}")));
        }
    }
}

fn record_of(
    release: &ConfiguredRelease<'_>,
    output: &Output,
    objects: &[Object],
    memory: &Memory<'_>,
) -> ReleaseRecord {
    let (key, digest) = (&memory.state.key, &output.pin.digest);
    let hooks = objects
        .iter()
        .filter(|object| object.hook().is_some())
        .map(|hook| hook.body.clone());
    let (url, service) = if release.is_argocd() {
        argocd_address(objects)
    } else {
        (None, None)
    };
    ReleaseRecord {
        key: release.key.into(),
        chart: output.chart_name.clone(),
        pin: ChartPin {
            version: output.pin.version.clone(),
            digest: digest.clone(),
        },
        source: key.hash(&release.source()),
        values: Some(release.values_hash(digest, key)),
        inputs: release.inputs_hash(digest, key),
        revision: output.revision.number,
        rendered_at: output.revision.seed.now,
        seed: output.revision.seed_use.clone(),
        argoboot_version: crate::VERSION.into(),
        kube_version: memory.api.discovery().kube_version.clone(),
        answers: output.answers.clone(),
        shared: Vec::new(),
        hooks: Vec::new(),
        hooks_hash: key.hash(&hooks.collect()),
        hooks_due: Vec::new(),
        delete_hooks: None,
        is_half_undone: false,
        warnings: Vec::new(),
        crds_only: release.spec.crds_only,
        url: url.map(|url| release.config.masker.mask(&url)),
        service,
    }
}

/// The Secrets that argoboot adds to a release: its delete hooks, and its seed.
fn bookkeeping(
    release: &ConfiguredRelease<'_>,
    output: &Output,
    objects: &[Object],
    record: &mut ReleaseRecord,
    memory: &Memory<'_>,
) -> Result<Vec<Object>> {
    let mut added = Vec::new();
    let known_store = memory
        .state
        .release(&release.id)
        .and_then(|before| before.delete_hooks.clone());
    let store_id = known_store.unwrap_or_else(|| hook::store_id(memory.bootstrap, &release.release_id()));
    if let Some(store) = hook::store(&store_id, objects)? {
        record.delete_hooks = Some(store_id);
        added.push(store);
    }

    // A chart that finds its Secret by `lookup` generates nothing now, and would once that Secret was deleted.
    let id = memory.bootstrap.seed(&release.release_id());
    let looks_for_secret = output
        .answers
        .lookups
        .iter()
        .any(|(looked_up, _)| looked_up.is(Kind::Secret));
    let needs_seed = output.rendered.asked.generates || looks_for_secret || memory.state.entry(&id).is_some();
    if needs_seed && !release.spec.crds_only {
        added.push(output.revision.seed_secret(&id));
    } else {
        record.seed = SeedUse::Mixed;
    }
    Ok(added)
}

/// Pruning such an object would make the next run create it again.
fn retained(release: &ConfiguredRelease<'_>, output: &Output, objects: &[Object], state: &State) -> Vec<ObjectId> {
    let mut retained = Vec::new();
    let Some(unit) = state
        .units
        .get(&release.id)
        .filter(|_| output.revision.occasion == Occasion::Repair)
    else {
        return retained;
    };
    for (id, _) in &output.answers.lookups {
        let was_applied = unit.entry(id).is_some_and(|entry| !entry.is_unfinished());
        if was_applied && objects.iter().all(|object| object.id != *id) {
            retained.push(id.clone());
        }
    }
    retained
}

/// Argo CD's URL if it has one, and its Service.
fn argocd_address(objects: &[Object]) -> (Option<String>, Option<String>) {
    let of_server = |kind: Kind| {
        objects
            .iter()
            .filter(move |object| object.id.is(kind) && Component::of(&object.body) == Some(Component::Server))
    };
    let host = of_server(Kind::Ingress).find_map(|ingress| ingress.body.at("/spec/rules/0/host").as_str());
    let settings = objects
        .iter()
        .find(|object| object.id.is(Kind::ConfigMap) && object.id.name == SETTINGS);
    let url = settings
        .and_then(|settings| public_url(&settings.body))
        .or(host.map(|host| format!("https://{host}")));
    let service = of_server(Kind::Service).map(|service| service.id.name.clone()).min();
    (url, service)
}
