//! The steps that `plan` and `up` share: read the cluster, render, and decide. Nothing here writes.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use futures::future::try_join_all;

use super::Session;
use crate::apply::dry_run::{self, Extent};
use crate::argocd::spoke::{self, Accesses, Unregistered};
use crate::argocd::{ARGOCD_SECRET, Home, set_id};
use crate::cluster::{Api, Detail};
use crate::config::Config;
use crate::k8s::object::{Kind, ObjectId};
use crate::live::{Dependents, HeadStart, Snapshot, Wanted, autoscalers, recovery, sets, stuck_pods};
use crate::migrate::adopt;
use crate::plan::{
    self, Action, Change, Checked, Draft, Facts, Intent, Plan, Purpose, Surroundings, Unknowns, Warrant, consent,
    immutable,
};
use crate::render::{self, Against, ConfiguredRelease, Desired, Memory, Object, cluster_view, sections};
use crate::secrets::masking::Masker;
use crate::state::{Bootstrap, State, UnitId, secret_location};
use crate::support::error::with_hint;
use crate::support::json::Fields;

#[derive(Clone, Default)]
pub struct Options {
    pub intent: Intent,
    /// Whether a range of versions is resolved anew.
    pub upgrades: bool,
    /// Whether a warning is an error.
    pub is_strict: bool,
    /// Where the contexts of other clusters are.
    pub kubeconfig: Option<PathBuf>,
    pub terraform_state: Option<PathBuf>,
}

/// What was read in order to make a plan.
pub struct Survey {
    pub bootstrap: Bootstrap,
    pub previous: State,
    /// The resourceVersion of the state's Secret, if there is one.
    pub version: Option<String>,
    pub snapshot: Snapshot,
    pub unregistered: Vec<Unregistered>,
    /// Empty unless the plan was made with a twin.
    pub unknowns: Unknowns,
    surroundings: Surroundings,
    is_twin: bool,
    intent: Intent,
    overlay: Option<String>,
    masker: Masker,
}

pub async fn make_plan(session: &Session, api: &Api, config: &Config, options: &Options) -> Result<(Draft, Survey)> {
    make_plan_with_twin(session, api, config, None, options).await
}

/// With a `twin` of the config, it also learns which fields can't be foreseen.
pub async fn make_plan_with_twin(
    session: &Session,
    api: &Api,
    config: &Config,
    twin: Option<&Config>,
    options: &Options,
) -> Result<(Draft, Survey)> {
    let releases = ConfiguredRelease::all(config)?;
    let mut head_start = if config.installs_argocd() {
        HeadStart::new(api, &Bootstrap::of(config))
    } else {
        HeadStart::default()
    };
    let (mut survey, spokes) = head_start.beside(Survey::open(session, api, config, options)).await?;
    let mut desired = survey
        .render(api, config, options, &releases, &spokes, head_start)
        .await?;
    let lacks_secrets = config.masker.stand_ins().is_some();
    if let Some(twin) = twin {
        let (mut other, spokes) = Survey::open(session, api, twin, options).await?;
        other.is_twin = true;
        let variant = other
            .render(
                api,
                twin,
                options,
                &ConfiguredRelease::all(twin)?,
                &spokes,
                HeadStart::default(),
            )
            .await?;
        survey.unknowns = Unknowns::between(&desired, &variant);
        if lacks_secrets {
            let wanted = survey.unknowns.fields.keys().map(|id| (id.clone(), Detail::Full));
            survey.snapshot.read(api, wanted.collect()).await?;
            survey
                .unknowns
                .fill(&mut desired, &variant, &survey.snapshot, &config.masker);
        }
    }
    api.set_discovery(desired.discovery.clone());

    let unregistered = survey.unregistered.iter().map(|cluster| cluster.name.clone()).collect();
    let draft = plan::draft(config, desired, survey.facts(), unregistered)?;
    ensure!(
        !options.is_strict || draft.warnings.is_empty(),
        with_hint(
            format!("--strict allows no warning:\n  {}", draft.warnings.join("\n  ")),
            "fix the config, or drop --strict"
        )
    );
    let mut draft = survey.add_stuck_pods(api, draft).await?;
    if lacks_secrets {
        draft = survey.unknowns.mark(draft, &survey.snapshot);
    }
    if !draft.writes() && !options.intent.adopts {
        return Ok((draft, survey));
    }
    let draft = survey.complete(api, draft).await?;
    consent::refuse_unnamed_guest(&draft, config)?;
    Ok((draft, survey))
}

impl Survey {
    pub fn facts(&self) -> Facts<'_> {
        Facts {
            bootstrap: &self.bootstrap,
            previous: &self.previous,
            has_stored_state: self.version.is_some(),
            snapshot: &self.snapshot,
            intent: self.intent,
            overlay: self.overlay.as_deref(),
            masker: &self.masker,
        }
    }

    /// The cluster as it is now, by the state that this run has saved at `version`.
    pub async fn anew(&self, api: &Api, state: State, version: Option<String>) -> Result<Self> {
        let (bootstrap, home) = (self.bootstrap.clone(), self.snapshot.apps.home.clone());
        Ok(Self {
            snapshot: Snapshot::of_inventory(api, &bootstrap, &state, home, HeadStart::default()).await?,
            version,
            overlay: self.overlay.clone(),
            ..Self::empty(bootstrap, state, &self.masker)
        })
    }

    fn empty(bootstrap: Bootstrap, previous: State, masker: &Masker) -> Self {
        Self {
            snapshot: Snapshot::empty(&bootstrap.name, Home::default()),
            bootstrap,
            previous,
            version: None,
            unregistered: Vec::new(),
            unknowns: Unknowns::default(),
            surroundings: Surroundings::default(),
            is_twin: false,
            intent: Intent::default(),
            overlay: None,
            masker: masker.clone(),
        }
    }

    /// Reads the state, and how to reach the other clusters.
    async fn open(session: &Session, api: &Api, config: &Config, options: &Options) -> Result<(Self, Accesses)> {
        let bootstrap = Bootstrap::of(config);
        let (stored, (spokes, unregistered)) = tokio::try_join!(
            session.open(api, &bootstrap),
            spoke::resolve(config, options.kubeconfig.as_deref(), api.progress())
        )?;
        let (previous, version) =
            stored.map_or_else(|| (State::empty(), None), |stored| (stored.state, Some(stored.version)));
        let survey = Self {
            version,
            unregistered,
            intent: options.intent,
            overlay: config.chosen_environment.clone(),
            ..Self::empty(bootstrap, previous, &config.masker)
        };
        Ok((survey, spokes))
    }

    /// Reads the inventory, renders what has to be, and reads what that adds.
    async fn render(
        &mut self,
        api: &Api,
        config: &Config,
        options: &Options,
        releases: &[ConfiguredRelease<'_>],
        spokes: &Accesses,
        head_start: HeadStart<'_>,
    ) -> Result<Desired> {
        let home = Home::of_config(config);
        let (changed_lookups, mut running, sections);
        (self.snapshot, changed_lookups, running, sections) = tokio::try_join!(
            Snapshot::of_inventory(api, &self.bootstrap, &self.previous, home, head_start),
            cluster_view::changed_lookups(api, &self.previous),
            adopt::running_under_helm(api, releases, self.intent),
            async { sections::all(config, spokes) }
        )?;
        let mut may_be_lost = self.version.is_none();
        loop {
            let mut unread_seeds: Vec<ObjectId> = releases
                .iter()
                .map(|release| self.bootstrap.seed(&release.release_id()))
                .collect();
            unread_seeds.retain(|id| self.snapshot.if_whole(id).is_none());
            let memory = Memory {
                api,
                bootstrap: &self.bootstrap,
                state: &self.previous,
                snapshot: &self.snapshot,
                changed_lookups: &changed_lookups,
                running: &running,
                reclaims: self.intent.reclaims,
                resolves_ranges: options.upgrades,
                is_twin: self.is_twin,
            };
            let mut desired = render::run(config, releases, &sections, &Against::Cluster(memory)).await?;
            self.snapshot
                .read(api, desired.wanted(&self.bootstrap, &self.previous, &self.snapshot))
                .await?;
            if std::mem::take(&mut may_be_lost) && self.recover(api, &desired, &mut running).await? {
                continue;
            }
            // A seed that stayed with a volume is in no inventory.
            if unread_seeds.iter().any(|id| self.snapshot.if_whole(id).is_some()) {
                continue;
            }
            desired.set_admin_password(
                config,
                self.snapshot
                    .if_whole(&ObjectId::secret(config.namespace(), ARGOCD_SECRET)),
            )?;
            return Ok(desired);
        }
    }

    /// Objects with our label and no state mean that it was lost, or that Argo CD's namespace has changed. Returns
    /// whether any release turns out to be running, and so has to be rendered again.
    async fn recover(&mut self, api: &Api, desired: &Desired, running: &mut BTreeSet<UnitId>) -> Result<bool> {
        let was_applied = |object: &Object| {
            self.snapshot
                .if_read(&object.id)
                .is_some_and(|live| recovery::was_applied(live, &self.bootstrap.name))
        };
        if !desired.objects().any(was_applied) {
            return Ok(false);
        }
        let recovered = recovery::inventory(api, &self.bootstrap, &mut self.snapshot).await?;
        // `down` and a rollback leave these behind.
        let outlives_release = |id: &ObjectId| id.known_kind().holds_data() || id.is(Kind::Secret);
        let is_running = |object: &Object| !outlives_release(&object.id) && recovered.entry(&object.id).is_some();
        let mut has_found = false;
        for unit in desired
            .units
            .iter()
            .filter(|unit| unit.id.is_release() && unit.objects().iter().any(is_running))
        {
            running.insert(unit.id.clone());
            has_found = true;
        }
        let key = self.previous.key.clone();
        self.previous = State {
            key,
            ..recovery::state_of(recovered, &self.snapshot, self.overlay.as_deref())
        };
        Ok(has_found)
    }

    pub async fn add_stuck_pods(&mut self, api: &Api, mut draft: Draft) -> Result<Draft> {
        let sets = draft.unready_sets(&self.snapshot);
        let lists = try_join_all(sets.iter().map(|(id, live)| stuck_pods::pods_of(api, id, live))).await?;
        let sets: Vec<ObjectId> = sets.into_iter().map(|(id, _)| id).collect();
        for (set, pods) in sets.iter().zip(lists) {
            let mut ids = Vec::new();
            for pod in pods {
                let id = ObjectId::new("v1", "Pod", &set.namespace, pod.name());
                self.snapshot.set(id.clone(), Detail::Full, Some(pod));
                ids.push(id);
            }
            draft = draft.with_stuck_pods(set, &ids, &self.snapshot)?;
        }
        Ok(draft)
    }

    /// Reads what only a draft that writes depends on, and adds what follows from that.
    pub async fn complete(&mut self, api: &Api, draft: Draft) -> Result<Draft> {
        let (wanted, needs_sets) = (draft.wanted(self.facts())?, draft.may_affect_sets(self.facts())?);
        // With no namespace there is no Argo CD, and so no set.
        let needs_sets = needs_sets && !self.snapshot.is_absent(&ObjectId::namespace(&self.bootstrap.namespace));
        let pruned_namespaces = draft.pruned_namespaces();
        let rescaled_namespaces = draft.rescaled_namespaces(&self.snapshot)?;
        let adoption = async {
            // Helm's records and whole CRDs are both large, so they aren't held at the same time.
            let mut adoption = adopt::of_helm_releases(api, &draft, &self.snapshot).await?;
            self.snapshot.read(api, wanted).await?;
            if draft.purpose == Purpose::Converge {
                adopt::add_duplicates(api, &draft, &mut self.snapshot, &mut adoption).await?;
            }
            anyhow::Ok(adoption)
        };
        let sets = async {
            if !needs_sets {
                return Ok(Vec::new());
            }
            sets::that_can_delete(api, &draft.bootstrap.namespace).await
        };
        let (adoption, mut sets, dependents, autoscalers) = tokio::try_join!(
            adoption,
            sets,
            Dependents::read(api, &pruned_namespaces),
            autoscalers::read(api, &rescaled_namespaces)
        )?;
        // One that goes alone deletes nothing.
        let alone = draft
            .changes()
            .filter_map(Change::warrant)
            .filter(|warrant| warrant.goes_alone);
        for Warrant { id, .. } in alone {
            sets.retain(|set| set_id(set.text("/metadata/namespace"), set.name()) != *id);
        }
        sets::read_applications(api, &sets, &mut self.snapshot.apps).await?;
        self.surroundings = Surroundings {
            sets,
            dependents,
            autoscalers,
        };
        draft.complete(self.facts(), adoption, &self.surroundings)
    }

    /// Asks the API server about each change, which may turn some into recreations, and then judges them.
    pub async fn check(&mut self, api: &Api, draft: Draft, extent: Extent) -> Result<Checked> {
        // Both finish, so that the secrets in the live objects are known before any rejection is printed.
        let (details, findings) = tokio::join!(
            self.read_details(api, &draft, extent == Extent::Everything),
            dry_run::check(api, &draft, self.facts(), extent, &self.unknowns.unfilled)
        );
        self.snapshot = details?;
        let mut findings = findings?;
        if extent == Extent::Everything {
            let foreseen = immutable::foresee(&draft, &self.snapshot)?.into_iter();
            let is_forbidden = |id: &ObjectId| findings.forbidden.iter().any(|(other, _)| other == id);
            findings.recreations.extend(foreseen.filter(|(id, _)| is_forbidden(id)));
        } else {
            findings.doubts.clear();
        }
        let recreated = findings.recreations.iter().map(|(id, _)| (id.clone(), Detail::Full));
        self.snapshot.read(api, recreated.collect()).await?;
        draft.check(self.facts(), &self.surroundings, findings)
    }

    /// The content of the objects that change. `up` shows no diff, so it reads only what names the cause of drift, and
    /// what holds secrets that an error might quote.
    async fn read_details(&self, api: &Api, plan: &Plan, for_diff: bool) -> Result<Snapshot> {
        let secrets = |id: &ObjectId| self.previous.entry(id).map_or(&[][..], |entry| &entry.secrets);
        let mut wanted = Wanted::new();
        for change in plan.changes().filter(|change| change.action.applies()) {
            if for_diff || change.action == Action::Repair || !secrets(&change.id).is_empty() {
                wanted.push((change.id.clone(), Detail::Full));
            }
        }
        let mut snapshot = self.snapshot.clone();
        snapshot.read(api, wanted).await?;
        // After drift, something else stands where the secret did. An unknown field has been given the live value.
        for change in plan
            .changes()
            .filter(|change| change.action == Action::Update || !self.unknowns.of(&change.id).is_empty())
        {
            if let Some(live) = snapshot.if_whole(&change.id) {
                secret_location::learn(&change.id, secrets(&change.id), live, &self.masker);
            }
        }
        Ok(snapshot)
    }
}
