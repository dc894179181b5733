//! `up` and `plan`.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::future::try_join_all;

use crate::apply::dry_run as preflight;
use crate::apply::execute::{Executor, namespace_object};
use crate::apply::reclaim;
use crate::apply::writer::Writer;
use crate::cluster::{Api, Detail};
use crate::commands::Asker;
use crate::commands::Session;
use crate::commands::planning as planner;
use crate::commands::report::{self, Outcome, Report};
use crate::commands::session::Ended;
use crate::config::Config;
use crate::error::with_hint;
use crate::object::ObjectId;
use crate::plan::model::{Options, Plan};
use crate::plan::order;
use crate::ready;
use crate::render::check::{Check, Rule};
use crate::render::spoke::{self, Unregistered};
use crate::state::{Bootstrap, Lock, State};

/// How long saving the state may take once the run itself is over.
const WIND_DOWN: Duration = Duration::from_secs(10);

pub struct Up<'u> {
    pub session: &'u Session,
    pub config: &'u Config,
    pub options: &'u Options,
    pub waits: bool,
    pub allows_destroy: bool,
    pub ask: &'u Asker,
}

/// What outlives the work when a deadline or a signal cuts it short.
struct Run {
    api: OnceCell<Arc<Api>>,
    lock: OnceCell<Lock>,
    report: RefCell<Option<Report>>,
    state: RefCell<State>,
    /// Where the state is and at which version, while it has changes to save.
    unsaved: RefCell<Option<(Bootstrap, String)>>,
    is_released: std::cell::Cell<bool>,
}

pub async fn plan(session: &Session, config: &Config, options: &Options) -> Result<Report> {
    let work = async {
        let api = session.connect().await?;
        let mut plan = planner::plan(session, &api, config, options).await?;
        plan.live = report::read_details(&api, &plan, true).await?;
        for (id, fields) in preflight::foresee(&plan) {
            preflight::mark_recreated(&mut plan, &id, &fields)?;
        }
        Report::of(&api, &plan, config, Outcome::Planned)
    };
    session.in_time(work).await
}

impl Up<'_> {
    pub async fn run(&self) -> Result<Report> {
        let (api, lock, report, unsaved, is_released) = Default::default();
        let run = Run { api, lock, report, state: RefCell::new(State::empty()), unsaved, is_released };
        let ended = self.session.bounded(self.converge(&run)).await;
        if !matches!(tokio::time::timeout(WIND_DOWN, run.finish()).await, Ok(Ok(()))) {
            self.session.progress.warn("couldn't save the state; the next run will repeat the steps of this one");
        }
        let report = run.report.take();
        // A later run can't print these, since Terraform's marks go as each object is adopted.
        if let (Err(_), Some(blocks)) = (&ended, report.as_ref().and_then(|report| report.terraform.as_ref())) {
            self.session.progress.warn(format!(
                "the adoption has begun, so Terraform must forget these whatever happens next:\n{blocks}"
            ));
        }
        match ended? {
            Ended::Finished(()) => report.context("the run made no report"),
            Ended::TimedOut(pending) => {
                let mut report = report.unwrap_or_else(|| Report::empty(self.config));
                report.mark_unfinished(&run.state.borrow(), pending);
                Ok(report)
            }
        }
    }

    async fn converge(&self, run: &Run) -> Result<()> {
        let connected = self.session.connect().await?;
        let api = run.api.get_or_init(|| connected);
        let plan = self.settle_plan(api, run).await?;
        let outcome = if self.waits { Outcome::Ready } else { Outcome::Applied };
        run.report.replace(Some(Report::of(api, &plan, self.config, outcome)?));

        let lock = run.lock.get().filter(|_| plan.writes());
        let executor = Executor { api, plan: &plan, lock, state: &run.state, written: RefCell::default() };
        let discovery = api.discovery();
        let graph = order::graph(&plan, &discovery, self.waits)?;
        let steps = async {
            // First, so that no moment comes at which Helm could uninstall what is already ours.
            try_join_all(plan.retired.iter().map(|release| release.retire(api))).await?;
            graph.run(async |step| executor.perform(step).await).await
        };
        match lock {
            Some(lock) => tokio::select! { done = steps => done?, lost = lock.watch() => lost? },
            None => tokio::try_join!(steps, run.finish()).map(drop)?,
        }
        // What is left only waits, so other runs needn't.
        let waits = async {
            if !self.waits {
                return executor.app_wait().only_ask(&plan.live.apps).await;
            }
            let checks = order::last_checks(&plan, &discovery);
            let apps = executor.app_wait().until_ready(&plan.live.apps, plan.writes());
            tokio::try_join!(apps, try_join_all(checks.iter().map(|check| executor.wait(check)))).map(drop)
        };
        let (saved, waited) = tokio::join!(run.finish(), waits);
        saved.and(waited)
    }

    /// Plans until a plan holds under the lock, with the inventory saved. A plan that writes nothing takes no lock.
    async fn settle_plan(&self, api: &Arc<Api>, run: &Run) -> Result<Plan> {
        let mut agreed: BTreeSet<String> = BTreeSet::new();
        let mut stopped: BTreeSet<ObjectId> = BTreeSet::new();
        loop {
            let mut plan = planner::plan(self.session, api, self.config, self.options).await?;
            if !plan.writes() {
                run.state.replace(plan.next.clone());
                return Ok(plan);
            }
            self.get_consent(&plan, &mut agreed).await?;
            // Both finish, so that the secrets in the live objects are known before any rejection is printed.
            let (details, immutable) =
                tokio::join!(report::read_details(api, &plan, false), preflight::check(api, &plan));
            plan.live = details?;
            immutable?.iter().try_for_each(|(id, fields)| preflight::mark_recreated(&mut plan, id, fields))?;
            self.get_consent(&plan, &mut agreed).await?;
            if run.lock.get().is_none() {
                let namespace = namespace_object(&plan.address.namespace, &plan.address.name);
                if plan.live.is_known_absent(&namespace.id) {
                    api.apply(&namespace.id, &namespace.body, Detail::Metadata)
                        .await
                        .with_context(|| format!("can't make {}", namespace.id))?;
                }
                let (lock, was_contended) = Lock::acquire(api, &plan.address).await?;
                run.lock.get_or_init(|| lock);
                if was_contended {
                    continue;
                }
            }
            if !plan.unregistered.is_empty() {
                try_join_all(plan.unregistered.iter().map(register)).await?;
                continue;
            }
            // A sync may write until it has stopped, so the plan is made again afterwards.
            let syncing: Vec<ObjectId> = plan.overruled().difference(&stopped).cloned().collect();
            if let Some(lock) = run.lock.get().filter(|_| !syncing.is_empty()) {
                let (writer, home) = (Writer { api, lock }, &plan.live.apps.home);
                try_join_all(syncing.iter().map(|id| reclaim::stop_syncs(writer, home, id))).await?;
                stopped.extend(syncing);
                continue;
            }
            let version = plan.stored.as_ref().map(|stored| stored.version.as_str());
            if let Some(version) = plan.address.write(api, &plan.next, version).await? {
                run.state.replace(plan.next.clone());
                run.unsaved.replace(plan.changes_cluster().then(|| (plan.address.clone(), version)));
                return Ok(plan);
            }
        }
    }

    async fn get_consent(&self, plan: &Plan, agreed: &mut BTreeSet<String>) -> Result<()> {
        let new: Vec<String> = plan.dangers.iter().filter(|danger| !agreed.contains(*danger)).cloned().collect();
        if !new.is_empty() && !self.allows_destroy {
            match (self.ask)(new.clone(), "This could take workloads down. Go on?".into()).await {
                Some(true) => {}
                Some(false) => bail!("stopped before any change"),
                None => bail!(with_hint(
                    format!("this could take workloads down, so nothing was changed:\n  {}", new.join("\n  ")),
                    "if you mean it, pass --allow-destroy"
                )),
            }
        }
        agreed.extend(new);
        Ok(())
    }
}

impl Run {
    /// Saves what succeeded, then lets go of the lock. A second call does what the first didn't get to.
    async fn finish(&self) -> Result<()> {
        let Some((api, lock)) = self.api.get().zip(self.lock.get()).filter(|_| !self.is_released.get()) else {
            return Ok(());
        };
        let (unsaved, state) = (self.unsaved.borrow().clone(), self.state.borrow().clone());
        let mut saved = Ok(());
        // A run that lost the lock must not write, and the one that has it records the same objects.
        if let Some((address, version)) = unsaved
            && lock.confirm().await.is_ok()
        {
            let written = address.write(api, &state, Some(&version)).await;
            saved = written
                .and_then(|version| {
                    version.ok_or_else(|| with_hint("someone changed the state during this run", "run it again"))
                })
                .map(drop);
        }
        self.unsaved.take();
        lock.release().await;
        self.is_released.set(true);
        saved
    }
}

/// Makes Argo CD's service account on another cluster, and waits for its token.
async fn register(cluster: &Unregistered) -> Result<()> {
    cluster
        .api
        .progress()
        .info(format!("Making Argo CD's service account on {} ({})", cluster.name, cluster.api.endpoint.server));
    for body in &cluster.missing {
        let id = ObjectId::of(body);
        cluster
            .api
            .apply(&id, body, Detail::Metadata)
            .await
            .with_context(|| format!("can't make {id} on the cluster {}", cluster.name))?;
    }
    ready::wait(&cluster.api, &Check { id: spoke::token_secret(), rule: Rule::Keys(vec!["token".into()]) }, None)
        .await
        .map(drop)
}
