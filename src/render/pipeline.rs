//! Decides which charts have to be rendered, and renders them against the cluster as this run will leave it.

use anyhow::{Result, anyhow};
use futures::future::try_join_all;
use jiff::Timestamp;
use serde_json::json;

use crate::cluster::{Api, Discovery};
use crate::helm::fetch::Pin;
use crate::helm::{Files, Seed};
use crate::json::Fields;
use crate::live::ownership;
use crate::live::snapshot::Live;
use crate::object::{Kind, ObjectId};
use crate::plan::model::Options;
use crate::render::Object;
use crate::render::cluster_view as world;
use crate::render::hook::Event;
use crate::render::release::{Loaded, Origin, Release, Rendered};
use crate::state::{self, State};

/// Each round can only add CRDs, so real configs settle in two.
const MAX_ROUNDS: usize = 8;

pub enum Outcome {
    /// The stored objects are still right, and are all in place.
    Unchanged,
    HandedOver {
        application: ObjectId,
        /// What the config has changed since argoboot last applied it.
        changed: Option<&'static str>,
        /// As `state::Release` has it, if the config's are still the ones that were applied.
        values: Option<String>,
    },
    Rendered(Box<RenderedRelease>),
}

pub struct RenderedRelease {
    pub rendered: Rendered,
    /// Without its hooks and lookups, which follow from the plan.
    pub record: state::Release,
    pub seed: Seed,
}

pub struct Renderer<'r> {
    pub api: &'r Api,
    pub state: &'r State,
    pub live: &'r Live,
    pub options: &'r Options,
    /// The units that the state lacks, and that are running all the same.
    pub running: &'r [String],
}

/// One release, while the rounds go on.
struct Work<'w, 'c> {
    release: &'w Release<'c>,
    pin: Option<&'w Pin>,
    files: Option<(String, Files)>,
    loaded: Option<Loaded>,
    /// None while it has yet to be rendered.
    outcome: Option<Result<Outcome>>,
    /// CRDs from earlier rounds. A chart that installs one only if it is absent would otherwise never settle.
    crds: Vec<Object>,
}

/// Whether each release's lookups still give the answers that it was rendered with.
pub async fn unchanged_lookups(api: &Api, state: &State) -> Result<Vec<String>> {
    let checks = state.units.iter().map(|(name, unit)| async move {
        let lookups = unit.release.iter().flat_map(|release| &release.lookups);
        let answers = lookups.map(|(lookup, hash)| async move {
            anyhow::Ok(world::answer_hash(&state.key, &world::look_up(api, lookup).await?) == *hash)
        });
        anyhow::Ok((!try_join_all(answers).await?.contains(&false)).then(|| name.clone()))
    });
    Ok(try_join_all(checks).await?.into_iter().flatten().collect())
}

impl<'r> Renderer<'r> {
    /// Adds each chart's CRDs to `expected`. `steady` names the units whose lookups are unchanged.
    pub async fn run(
        &self,
        releases: &'r [Release<'_>],
        steady: &[String],
        expected: &mut Discovery,
    ) -> Result<Vec<Outcome>> {
        let mut works = try_join_all(releases.iter().map(|release| self.triage(release, steady))).await?;
        for _ in 0..MAX_ROUNDS {
            let cluster = world::Cluster::new(self.api, expected);
            for work in &mut works {
                let asked = match &work.outcome {
                    Some(Ok(Outcome::Unchanged)) => self.state.release(work.release.unit).map(|record| &record.apis),
                    Some(Ok(Outcome::Rendered(fresh))) => Some(&fresh.rendered.asked.apis),
                    _ => None,
                };
                // A chart may fail for want of an API that another chart has now added.
                let is_stale = asked.is_some_and(|asked| !cluster.answers_alike(asked));
                work.outcome.take_if(|outcome| is_stale || outcome.is_err());
            }
            let mut due: Vec<&mut Work<'_, '_>> = works.iter_mut().filter(|work| work.outcome.is_none()).collect();
            try_join_all(due.iter_mut().map(|work| work.fetch())).await?;
            std::thread::scope(|scope| {
                for work in due {
                    scope.spawn(|| work.outcome = Some(self.render(work, &cluster)));
                }
            });
            let crds = works.iter().flat_map(Work::objects).filter(|object| object.id.is(Kind::Crd));
            if crds.filter(|crd| expected.add_crd(&crd.body)).count() == 0 {
                break;
            }
        }
        works
            .into_iter()
            .map(|work| work.outcome.unwrap_or_else(|| Err(anyhow!("{} wasn't rendered", work.release.unit))))
            .collect()
    }

    async fn triage<'c>(&self, release: &'r Release<'c>, steady: &[String]) -> Result<Work<'r, 'c>> {
        let key = &self.state.key;
        let unit = self.state.units.get(release.unit);
        let record = self.state.release(release.unit);
        let pin = record.filter(|record| match &release.origin {
            Origin::Remote(remote) => {
                !self.options.upgrade
                    && record.source == key.hash(&release.source())
                    && remote.allows(&record.pin.version)
            }
            Origin::Local(_) => false,
        });
        let mut work = Work {
            release,
            pin: pin.map(|record| &record.pin),
            files: None,
            loaded: None,
            outcome: None,
            crds: Vec::new(),
        };
        let Some((unit, record)) = unit.zip(record) else { return Ok(work) };

        let application = self.live.unit_synced_by(unit);
        let is_handed_over = application.is_some() && !self.options.reclaim;
        if work.pin.is_none() && (!is_handed_over || matches!(release.origin, Origin::Local(_))) {
            work.fetch().await?;
        }
        let digest = work.files.as_ref().map(|(digest, _)| digest).or(work.pin.map(|pin| &pin.digest));
        let has_same_inputs = digest.is_some_and(|digest| key.hash(&release.inputs(digest)) == record.inputs)
            && record.source == key.hash(&release.source());
        if let Some(application) = application.clone().filter(|_| is_handed_over) {
            let values = digest.map(|digest| key.hash(&release.chart_and_values(digest)));
            let changed = if digest != Some(&record.pin.digest) {
                Some("the chart")
            } else if has_same_inputs || values == record.values {
                None
            } else {
                Some("the values")
            };
            let values = values.filter(|_| changed.is_none());
            work.outcome = Some(Ok(Outcome::HandedOver { application, changed, values }));
        } else if has_same_inputs
            && application.is_none()
            && record.argoboot_version == crate::VERSION
            && record.kube_version == self.api.discovery().kube_version
            && steady.iter().any(|name| name == release.unit)
            && !unit.is_unfinished()
            && unit.objects.iter().all(|entry| self.is_in_place(entry))
        {
            work.outcome = Some(Ok(Outcome::Unchanged));
        }
        Ok(work)
    }

    fn is_in_place(&self, entry: &state::Entry) -> bool {
        self.live.get(&entry.id).map_or(entry.expires, |live| {
            if self.live.is_marked(&entry.id) {
                return self.live.synced_by(&entry.id).is_some() && !self.options.reclaim;
            }
            let is_intact = entry.fingerprint == Some(entry.probe.fingerprint(&self.state.key, live));
            is_intact && !ownership::is_being_deleted(live)
        })
    }

    fn render(&self, work: &mut Work<'_, '_>, cluster: &world::Cluster<'_>) -> Result<Outcome> {
        let (release, key) = (work.release, &self.state.key);
        if let Some((digest, files)) = work.files.take() {
            work.loaded = Some(release.load(digest, files)?);
        }
        let Loaded { pin, chart } = work.loaded.clone().ok_or_else(|| anyhow!("{} wasn't fetched", release.unit))?;
        let inputs = key.hash(&release.inputs(&pin.digest));
        let (revision, rendered_at) = match self.state.release(release.unit) {
            Some(record) if record.inputs == inputs => (record.revision, record.rendered_at),
            // An install that never finished is still an install.
            Some(record)
                if record.hooks_due.iter().any(|event| matches!(event, Event::PreInstall | Event::PostInstall)) =>
            {
                (1, now())
            }
            Some(record) => (record.revision.saturating_add(1), now()),
            None => (self.first_revision(release), now()),
        };
        let seed = Seed { key: key.derive(&json!(["seed", inputs, revision])), now: rendered_at };
        let name = chart.metadata.name.clone();
        let mut rendered = release.render(chart, revision, seed, cluster)?;
        let dropped = work.crds.iter().filter(|crd| !rendered.objects.iter().any(|object| object.id == crd.id));
        rendered.objects.extend(dropped.cloned().collect::<Vec<Object>>());
        let asks_about =
            |crd: &Object| rendered.asked.apis.keys().any(|api| api.starts_with(crd.body.text("/spec/group")));
        work.crds =
            rendered.objects.iter().filter(|object| object.id.is(Kind::Crd) && asks_about(object)).cloned().collect();
        let record = state::Release {
            name: release.name.into(),
            namespace: release.namespace.into(),
            chart: name,
            values: Some(key.hash(&release.chart_and_values(&pin.digest))),
            pin,
            source: key.hash(&release.source()),
            inputs,
            revision,
            rendered_at,
            argoboot_version: crate::VERSION.into(),
            kube_version: self.api.discovery().kube_version.clone(),
            apis: rendered.asked.apis.clone(),
            lookups: Vec::new(),
            hooks: Vec::new(),
            hooks_hash: String::new(),
            hooks_due: Vec::new(),
            url: None,
            service: None,
        };
        Ok(Outcome::Rendered(Box::new(RenderedRelease { rendered, record, seed })))
    }

    /// What is running already, under Helm or under a state that was lost, is upgraded and not installed.
    fn first_revision(&self, release: &Release<'_>) -> u32 {
        if self.running.iter().any(|unit| unit == release.unit) { 2 } else { 1 }
    }
}

fn now() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
}

impl Work<'_, '_> {
    async fn fetch(&mut self) -> Result<()> {
        if self.files.is_none() && self.loaded.is_none() {
            self.files = Some(self.release.fetch(self.pin).await?);
        }
        Ok(())
    }

    fn objects(&self) -> &[Object] {
        if let Some(Ok(Outcome::Rendered(fresh))) = &self.outcome { &fresh.rendered.objects } else { &[] }
    }
}
