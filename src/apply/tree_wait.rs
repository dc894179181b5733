//! Waits until the tree of apps is ready, by evidence that is newer than the run's writes.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, bail};
use futures::stream::LocalBoxStream;
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep, timeout_at};

use super::refresh::Refresher;
use crate::argocd::{Application, Apps};
use crate::cluster::{Api, Update};
use crate::k8s::object::{Kind, ObjectId};
use crate::ready::tree::{self, Evidence, Finding, Findings, Outage, Tree};
use crate::ready::{Verdict, assess_application};
use crate::support::progress::Task;

/// A proxy can swallow a watch's events, and Argo CD's components aren't watched.
const LONGEST_UNLISTED: Duration = Duration::from_secs(3);
/// Each reading lists every app, so a large hub is read less often.
const PAUSE_PER_APP: Duration = Duration::from_millis(3);
const DIAGNOSIS_GAP: Duration = Duration::from_secs(3);
const MAX_SHOWN: usize = 20;

pub struct TreeWait<'w> {
    pub api: &'w Api,
    pub tree: Tree,
    pub refresher: Refresher,
    /// The Applications that `--reclaim` has overruled, which can't be in sync until Git is put right.
    pub overruled: BTreeSet<ObjectId>,
}

/// Keeps a list of the apps current, which saves a round trip at each change.
struct Follower<'f> {
    updates: LocalBoxStream<'f, Update<Application>>,
    until: Instant,
}

/// What is being waited for, as the progress display shows it.
struct Board {
    tasks: BTreeMap<ObjectId, Task>,
    others: Option<Task>,
    causes: BTreeMap<ObjectId, String>,
    next_diagnosis: Instant,
}

impl TreeWait<'_> {
    /// For `--no-wait`. A later `status` can then tell that the answers are still to come.
    pub async fn only_ask(mut self, before: &Apps) -> Result<()> {
        if !self.tree.is_empty() {
            let apps = self.read(before).await?;
            self.refresher.ask(self.api, &apps, &self.assess(&apps)).await?;
        }
        Ok(())
    }

    /// `before` was read for the plan, and is still current if the run has written nothing.
    pub async fn until_ready(mut self, before: &Apps, has_written: bool) -> Result<()> {
        if self.tree.is_empty() {
            return Ok(());
        }
        let mut apps = if has_written {
            Cow::Owned(self.read(before).await?)
        } else {
            Cow::Borrowed(before)
        };
        let (mut board, mut follower) = (Board::new(), Follower::new(self.api, &apps));
        // A set's answer comes after its Applications are written, so only a later list is sure to show them.
        let mut sets_were_ready = !has_written;
        loop {
            let findings = self.assess(&apps);
            let has_asked = self.refresher.ask(self.api, &apps, &findings).await?;
            let is_ready = !has_asked && findings.values().all(|finding| finding.verdict.is_ready());
            let sets = || findings.iter().filter(|(id, _)| id.is(Kind::ApplicationSet));
            if !has_asked {
                self.refuse_failed(&apps, &findings)?;
                board.show(self.api, &apps, &findings).await;
            }
            if is_ready && (sets_were_ready || sets().next().is_none()) {
                self.warn_of_empty_sets(&apps, &findings);
                return Ok(());
            }
            let are_sets_ready = !has_asked && sets().all(|(_, finding)| finding.verdict.is_ready());
            let has_news_of_sets = are_sets_ready && !sets_were_ready;
            if !is_ready {
                sleep(PAUSE_PER_APP * u32::try_from(apps.applications.len()).unwrap_or(u32::MAX)).await;
            }
            if !is_ready && !has_asked && !has_news_of_sets && follower.catch_up(apps.to_mut()).await {
                continue;
            }
            sets_were_ready = are_sets_ready;
            apps = Cow::Owned(self.read(before).await?);
            follower = Follower::new(self.api, &apps);
        }
    }

    async fn read(&self, before: &Apps) -> Result<Apps> {
        Apps::read(self.api, &before.home, &self.tree.root_ids()).await
    }

    fn assess(&self, apps: &Apps) -> Findings {
        let mut findings = self.tree.assess(apps);
        findings.retain(|id, _| !self.overruled.contains(id));
        for (id, finding) in &mut findings {
            // Argo CD's clock may be behind the API server's, and an answer needs no time stamp.
            if let Some(application) = apps.applications.get(id)
                && finding.evidence == Evidence::Outdated
                && self.refresher.is_answered(apps, id)
            {
                finding.evidence = Evidence::Current;
                finding.verdict = assess_application(application, finding.demand);
            } else if self.refresher.was_refused(id) && finding.evidence == Evidence::Outdated {
                self.api
                    .progress()
                    .warn(format!("can't tell yet whether Argo CD reaches the cluster of {id}"));
                finding.verdict = Verdict::Ready(String::new());
            } else if finding.verdict.is_ready() && self.refresher.is_waiting(apps, id) {
                finding.verdict = Verdict::Pending("Argo CD hasn't compared it again yet".into());
            }
        }
        findings
    }

    /// A failure is final only once Argo CD has looked at Git again.
    fn refuse_failed(&self, apps: &Apps, findings: &Findings) -> Result<()> {
        for (id, finding) in findings {
            if let Verdict::Failed(reason) = &finding.verdict
                && self.refresher.is_answered(apps, id)
            {
                bail!("{id} won't become ready by waiting: {reason}");
            }
        }
        Ok(())
    }

    fn warn_of_empty_sets(&self, apps: &Apps, findings: &Findings) {
        for id in self.tree.root_ids() {
            if id.is(Kind::ApplicationSet) && findings.contains_key(&id) && apps.children(&id).is_empty() {
                self.api
                    .progress()
                    .warn(format!("{id} generates no Applications, so it deploys nothing"));
            }
        }
    }
}

impl<'f> Follower<'f> {
    fn new(api: &'f Api, apps: &Apps) -> Self {
        Self {
            updates: apps.updates(api),
            until: Instant::now() + LONGEST_UNLISTED,
        }
    }

    /// Waits for news, and brings `apps` up to date with it. Returns false if that takes a new list.
    async fn catch_up(&mut self, apps: &mut Apps) -> bool {
        let Ok(mut next) = timeout_at(self.until, self.updates.next()).await else {
            return false;
        };
        while let Some(update) = next {
            let Update::Modified(application) = update else {
                return false;
            };
            if !apps.update(application) {
                return false;
            }
            next = self.updates.next().now_or_never().flatten();
        }
        apps.stopped.is_empty() && Instant::now() < self.until
    }
}

impl Board {
    fn new() -> Self {
        let next_diagnosis = Instant::now() + Duration::from_secs(1);
        Self {
            tasks: BTreeMap::new(),
            others: None,
            causes: BTreeMap::new(),
            next_diagnosis,
        }
    }

    async fn show(&mut self, api: &Api, apps: &Apps, findings: &Findings) {
        if Instant::now() >= self.next_diagnosis {
            self.causes = tree::causes(api, apps, findings).await;
            self.next_diagnosis = Instant::now() + DIAGNOSIS_GAP;
        }
        let outages = Outage::all(apps, findings);
        let mut waits: Vec<(&ObjectId, &Finding)> = Vec::new();
        for (id, finding) in findings {
            if !finding.verdict.is_ready() && !outages.iter().any(|outage| outage.apps.contains(id)) {
                waits.push((id, finding));
            }
        }
        // What Argo CD has found comes before what it has yet to look at.
        waits.sort_by_key(|(_, finding)| finding.evidence != Evidence::Current);
        let mut lines: Vec<(&ObjectId, String)> = Vec::new();
        for outage in &outages {
            lines.push((&outage.workload, outage.describe(&self.causes)));
        }
        for (id, finding) in waits.iter().take(MAX_SHOWN) {
            lines.push((id, finding.describe(self.causes.get(id))));
        }
        let mut earlier = std::mem::take(&mut self.tasks);
        for (id, reason) in lines {
            let task = earlier.remove(id).unwrap_or_else(|| api.progress().task(id));
            task.pending(reason);
            self.tasks.insert(id.clone(), task);
        }
        for (id, task) in earlier {
            if findings.get(&id).is_some_and(|finding| finding.verdict.is_ready()) {
                task.done();
            }
        }
        if waits.len() > MAX_SHOWN {
            let others = self.others.get_or_insert_with(|| api.progress().task("other apps"));
            others.pending(format!("{} more aren't ready", waits.len() - MAX_SHOWN));
        } else {
            self.others = None;
        }
    }
}
