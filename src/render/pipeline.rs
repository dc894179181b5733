//! Fetches and renders the charts, each against the cluster as this run will leave it.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use futures::future::try_join_all;
use tokio::runtime::Handle;

use super::cluster_view::View;
use super::release::{Loaded, Rendered};
use super::revision::Revision;
use super::sections::Sections;
use super::{ConfiguredRelease, Content, Desired, Memory, Object, repeats};
use crate::cluster::Discovery;
use crate::config::Config;
use crate::helm::fetch::Pin;
use crate::helm::{ClusterView, Files, Offline};
use crate::k8s::object::Kind;
use crate::state::{Answers, Key};
use crate::support::json::Fields;

/// Each round can only add CRDs, so real configs settle in two.
const MAX_ROUNDS: usize = 8;
const LARGE_CHART_BYTES: usize = 512 << 10;

pub enum Against<'a> {
    /// What `helm template` assumes.
    NoCluster(Offline),
    Cluster(Memory<'a>),
}

/// One chart's latest render.
pub(super) struct Output {
    pub rendered: Rendered,
    pub pin: Pin,
    pub chart_name: String,
    pub revision: Revision,
    pub answers: Answers,
}

pub(super) enum Progress {
    Due,
    Recalled(Content),
    Rendered(Box<Output>),
    /// With how many APIs it saw. It may have failed for want of one that another chart adds.
    Failed(anyhow::Error, usize),
}

/// One release, while the rounds go on.
struct Work<'w> {
    release: &'w ConfiguredRelease<'w>,
    pin: Option<Pin>,
    /// A render uses these up, to free their memory. The rare second round reads them again, by the pin.
    files: Option<(String, Files)>,
    revision: Option<Revision>,
    progress: Progress,
    /// What its CRDs serve, over all rounds.
    serves: Discovery,
    /// CRDs from earlier rounds. A chart that installs one only if it is absent would otherwise never settle.
    crds: Vec<Object>,
}

struct Pipeline<'p> {
    against: &'p Against<'p>,
    key: Key,
    kube_version: String,
    /// What is served with no chart at all.
    base: Discovery,
    works: Vec<Work<'p>>,
}

pub async fn run(
    config: &Config,
    releases: &[ConfiguredRelease<'_>],
    sections: &Sections,
    against: &Against<'_>,
) -> Result<Desired> {
    let mut pipeline = Pipeline::new(releases, sections, against).await?;
    loop {
        pipeline.settle().await?;
        try_join_all(pipeline.works.iter_mut().map(Work::patch)).await?;
        let discovery = pipeline.discovery(None);
        let charts = pipeline
            .works
            .iter_mut()
            .map(|work| (work.release, std::mem::replace(&mut work.progress, Progress::Due)));
        let mut desired = Desired::assemble(config, charts.collect(), sections.clone(), discovery, against)?;
        let Against::Cluster(memory) = against else {
            return Ok(desired);
        };

        // A release that left an object to another unit has to be rendered once that unit stops providing it.
        let let_down = repeats::let_down(&desired, memory.state);
        if let_down.is_empty() {
            repeats::drop_repeats(&mut desired, memory.state)?;
            return Ok(desired);
        }
        for (work, unit) in pipeline.works.iter_mut().zip(desired.units) {
            if !let_down.contains(&unit.id) && !matches!(unit.content, Content::Rendered(_)) {
                work.progress = Progress::Recalled(unit.content);
            }
        }
    }
}

impl<'p> Pipeline<'p> {
    async fn new(releases: &'p [ConfiguredRelease<'p>], sections: &Sections, against: &'p Against<'p>) -> Result<Self> {
        let (key, mut base, kube_version) = match against {
            Against::NoCluster(offline) => (Key::generate(), Discovery::default(), offline.kube_version().to_owned()),
            Against::Cluster(memory) => {
                let discovery = (*memory.api.discovery()).clone();
                let kube_version = discovery.kube_version.clone();
                (memory.state.key.clone(), discovery, kube_version)
            }
        };
        for (_, objects) in sections {
            add_crds(&mut base, objects);
        }
        let works = try_join_all(releases.iter().map(|release| Work::begin(release, against))).await?;
        Ok(Self {
            against,
            key,
            kube_version,
            base,
            works,
        })
    }

    /// What will be served, leaving out the CRDs of the chart at `except`.
    fn discovery(&self, except: Option<usize>) -> Discovery {
        let mut discovery = self.base.clone();
        for (index, work) in self.works.iter().enumerate() {
            if except != Some(index) {
                discovery.add_all(work.serves.resources.iter().cloned());
            }
        }
        discovery
    }

    /// On a cluster a chart sees its own CRDs, as it will on every later run. Under `helm template` it doesn't.
    fn api_versions(&self, index: usize) -> Vec<String> {
        match self.against {
            Against::Cluster(_) => self.discovery(None).api_versions(),
            Against::NoCluster(offline) => {
                [offline.api_versions(), &self.discovery(Some(index)).api_versions()].concat()
            }
        }
    }

    /// Renders until no chart would get other answers from the CRDs that the others add.
    async fn settle(&mut self) -> Result<()> {
        for _ in 0..MAX_ROUNDS {
            let api_versions: Vec<Vec<String>> = (0..self.works.len()).map(|index| self.api_versions(index)).collect();
            let (against, key) = (self.against, &self.key);
            let mut due = Vec::new();
            for (work, api_versions) in self.works.iter_mut().zip(api_versions) {
                let (release, given) = (work.release, &work.release.contents.helm);
                // Argo CD renders with `helm template`, in which `lookup` finds nothing.
                let memory = against.memory().filter(|_| !release.is_from_application());
                let api = memory.map(|memory| (memory.api, Handle::current()));
                let view = View {
                    kube_version: given.kube_version.as_ref().unwrap_or(&self.kube_version),
                    api_versions: if given.api_versions.is_empty() {
                        api_versions
                    } else {
                        [Offline::new(&self.kube_version)?.api_versions(), &given.api_versions].concat()
                    },
                    api,
                };
                if work.is_due(&view, against, key) {
                    due.push((work, view));
                }
            }
            if due.is_empty() {
                break;
            }
            try_join_all(due.iter_mut().map(|(work, _)| work.fetch_whole())).await?;
            render_all(due, against, key);
        }
        Ok(())
    }
}

/// A render takes ten times its chart's size in memory. So large charts take turns, and the largest goes first.
fn render_all(mut due: Vec<(&mut Work<'_>, View<'_>)>, against: &Against<'_>, key: &Key) {
    let render = |(work, view): (&mut Work<'_>, View<'_>)| {
        work.progress = match work.render(&view, against, key) {
            Ok(output) => Progress::Rendered(Box::new(output)),
            Err(error) => Progress::Failed(error, view.api_versions.len()),
        };
    };
    due.sort_by_key(|(work, _)| Reverse(work.size()));
    let (large, small): (Vec<_>, Vec<_>) = due.into_iter().partition(|(work, _)| work.size() > LARGE_CHART_BYTES);
    std::thread::scope(|scope| {
        scope.spawn(|| large.into_iter().for_each(render));
        for chart in small {
            scope.spawn(|| render(chart));
        }
    });
}

impl<'a> Against<'a> {
    pub(super) fn memory(&self) -> Option<&Memory<'a>> {
        if let Self::Cluster(memory) = self {
            Some(memory)
        } else {
            None
        }
    }
}

fn add_crds(discovery: &mut Discovery, objects: &[Object]) {
    for crd in objects.iter().filter(|object| object.id.is(Kind::Crd)) {
        discovery.add_crd(&crd.body);
    }
}

impl<'w> Work<'w> {
    async fn begin(release: &'w ConfiguredRelease<'w>, against: &Against<'_>) -> Result<Self> {
        let mut work = Self {
            release,
            pin: against.memory().and_then(|memory| memory.pin(release)),
            files: None,
            revision: None,
            progress: Progress::Due,
            serves: Discovery::default(),
            crds: Vec::new(),
        };
        let Some(memory) = against
            .memory()
            .filter(|memory| memory.state.release(&release.id).is_some())
        else {
            return Ok(work);
        };
        // What Argo CD syncs needs no chart repository, whatever version the config asks for.
        if work.pin.is_none() && (release.remote().is_none() || memory.handed_over_to(release)?.is_none()) {
            work.fetch().await?;
        }
        let digest = work
            .files
            .as_ref()
            .map(|(digest, _)| digest)
            .or(work.pin.as_ref().map(|pin| &pin.digest));
        if let Some(content) = memory.recall(release, digest.map(String::as_str))? {
            work.progress = Progress::Recalled(content);
        }
        Ok(work)
    }

    fn is_due(&self, view: &View<'_>, against: &Against<'_>, key: &Key) -> bool {
        match &self.progress {
            Progress::Due => true,
            Progress::Recalled(Content::Unchanged) => {
                let record = against
                    .memory()
                    .and_then(|memory| memory.state.release(&self.release.id));
                record.is_none_or(|record| !view.answers_alike(&record.answers, key))
            }
            Progress::Recalled(_) => false,
            Progress::Rendered(output) => !view.answers_alike(&output.answers, key),
            Progress::Failed(_, api_count) => view.api_versions.len() != *api_count,
        }
    }

    fn size(&self) -> usize {
        let files = self.files.iter().flat_map(|(_, files)| files.values());
        files.map(Vec::len).sum()
    }

    async fn fetch(&mut self) -> Result<()> {
        if self.files.is_none() {
            self.files = Some(self.release.fetch(self.pin.as_ref()).await?);
        }
        Ok(())
    }

    async fn fetch_whole(&mut self) -> Result<()> {
        self.fetch().await?;
        if let Some((_, files)) = &mut self.files {
            self.release.complete(files).await?;
        }
        Ok(())
    }

    async fn patch(&mut self) -> Result<()> {
        if let Progress::Rendered(output) = &mut self.progress {
            self.release.patch(&mut output.rendered.objects).await?;
        }
        Ok(())
    }

    fn render(&mut self, view: &View<'_>, against: &Against<'_>, key: &Key) -> Result<Output> {
        let release = self.release;
        let (digest, files) = self
            .files
            .take()
            .ok_or_else(|| anyhow!("{} wasn't fetched", release.key))?;
        let revision = match (self.revision.take(), against.memory()) {
            (Some(revision), _) => revision,
            (None, Some(memory)) => Revision::next(memory, release, &digest)?,
            (None, None) => Revision::first(release, &digest, Key::generate()),
        };
        let Loaded { pin, chart } = release.load(digest, files)?;
        (self.pin, self.revision) = (Some(pin.clone()), Some(revision.clone()));
        let chart_name = chart.metadata.name.clone();
        let mut rendered = release.render(chart, revision.number, revision.seed, view)?;

        if against.memory().is_some() {
            self.keep_conditional_crds(&mut rendered);
        }
        add_crds(&mut self.serves, &rendered.objects);
        let answers = view.answers_to(&rendered.asked, key);
        Ok(Output {
            rendered,
            pin,
            chart_name,
            revision,
            answers,
        })
    }

    fn keep_conditional_crds(&mut self, rendered: &mut Rendered) {
        let present: BTreeSet<_> = rendered.objects.iter().map(|object| object.id.clone()).collect();
        rendered
            .objects
            .extend(self.crds.drain(..).filter(|crd| !present.contains(&crd.id)));
        for crd in rendered.objects.iter().filter(|object| object.id.is(Kind::Crd)) {
            if rendered
                .asked
                .apis
                .keys()
                .any(|api| api.starts_with(crd.body.text("/spec/group")))
            {
                self.crds.push(crd.clone());
            }
        }
    }
}
