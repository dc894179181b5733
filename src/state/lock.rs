//! One writer at a time, through a Lease that expires if its holder dies.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::Bootstrap;
use crate::cluster::{Api, Detail, Gate, Permit, Precondition, Propagation};
use crate::k8s::object::{OWNER_LABEL, ObjectId};
use crate::support::error::with_hint;
use crate::support::json::Fields;

const DURATION: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const POLL_EVERY: Duration = Duration::from_millis(300);
/// Clocks differ, so a Lease expires when we have watched it stand still. Only one this old is taken at once.
const PLAINLY_STALE: SignedDuration = SignedDuration::from_secs(120);

#[derive(Clone)]
enum Tenure {
    /// By the wall clock, which unlike `Instant` goes on while a laptop sleeps.
    RenewedAt(Timestamp),
    LostTo(String),
}

impl Tenure {
    fn is_fresh(&self) -> bool {
        matches!(self, Self::RenewedAt(time) if time.duration_until(Timestamp::now()).unsigned_abs() < DURATION - RENEW_EVERY)
    }
}

pub struct Lock {
    api: Arc<Api>,
    id: ObjectId,
    holder: String,
    uid: String,
    tenure: watch::Receiver<Tenure>,
    renewer: tokio::task::JoinHandle<()>,
}

fn holder_of(lease: &Value) -> &str {
    lease.text("/spec/holderIdentity")
}

fn micro_time(time: Timestamp) -> String {
    format!("{time:.6}")
}

impl Bootstrap {
    pub fn lease(&self) -> ObjectId {
        ObjectId::new("coordination.k8s.io/v1", "Lease", &self.namespace, &self.secret().name)
    }

    /// Who is running now, if anyone.
    pub async fn lock_holder(&self, api: &Api) -> Option<String> {
        let lease = api.get(&self.lease(), Detail::Full).await.ok()??;
        let renewed: Timestamp = lease.text("/spec/renewTime").parse().ok()?;
        (renewed.duration_until(Timestamp::now()).unsigned_abs() < DURATION).then(|| holder_of(&lease).into())
    }
}

impl Lock {
    /// Also returns whether another run had it first, in which case the cluster has to be read afresh.
    pub async fn acquire(api: &Arc<Api>, bootstrap: &Bootstrap) -> Result<(Self, bool)> {
        let (id, task) = (bootstrap.lease(), api.progress().task("the lock"));
        let user = std::env::var("USER").map(|user| user + "@").unwrap_or_default();
        let host = gethostname::gethostname().to_string_lossy().into_owned();
        let holder = format!(
            "{user}{host} (pid {}, run {:08x})",
            std::process::id(),
            rand::random::<u32>()
        );
        let mut sighting: Option<(String, Instant)> = None;
        let mut current: Option<Value> = None;
        let lease = loop {
            let is_free = current.as_ref().is_none_or(|lease| has_expired(lease, &mut sighting));
            if is_free {
                let (now, version) = (
                    micro_time(Timestamp::now()),
                    current.as_ref().map(|l| l.at("/metadata/resourceVersion")),
                );
                let metadata = json!({"name": id.name, "namespace": id.namespace, "labels": {OWNER_LABEL: bootstrap.name}, "resourceVersion": version});
                let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": DURATION.as_secs(), "acquireTime": now, "renewTime": now});
                match api
                    .for_writing(Gate::Open)
                    .put_exclusively(
                        &json!({"apiVersion": id.api_version, "kind": id.kind, "metadata": metadata, "spec": spec}),
                    )
                    .await
                {
                    Err(error) if error.is_conflict() || (error.is_not_found() && current.is_some()) => {}
                    other => break other.with_context(|| format!("can't take the lock, {id}"))?,
                }
            } else {
                task.pending(format!("it is held by {}", current.as_ref().map_or("", holder_of)));
                tokio::time::sleep(POLL_EVERY).await;
            }
            current = api.get(&id, Detail::Full).await?;
            if let Some(lease) = current.take_if(|lease| holder_of(lease) == holder) {
                break lease;
            }
        };
        let (sender, tenure) = watch::channel(Tenure::RenewedAt(Timestamp::now()));
        let uid = lease.uid().into();
        let renewer = tokio::spawn(renew(api.clone(), lease, sender));
        Ok((
            Self {
                api: api.clone(),
                id,
                holder,
                uid,
                tenure,
                renewer,
            },
            sighting.is_some(),
        ))
    }

    /// Returns once the lock is known to be ours still, which after an outage takes a renewal.
    pub async fn until_confirmed(&self) -> Result<()> {
        self.settle(|tenure| tenure.is_fresh() || matches!(tenure, Tenure::LostTo(_)))
            .await
    }

    /// Never returns while the lock is ours.
    pub async fn watch(&self) -> Result<()> {
        self.settle(|tenure| matches!(tenure, Tenure::LostTo(_))).await
    }

    async fn settle(&self, is_settled: impl Fn(&Tenure) -> bool) -> Result<()> {
        match &*self.tenure.clone().wait_for(is_settled).await? {
            Tenure::RenewedAt(_) => Ok(()),
            Tenure::LostTo(other) => Err(with_hint(
                format!("this run lost the lock to {other}, so it stopped"),
                "run it again",
            )),
        }
    }

    /// A failure is only worth a warning, since the Lease expires by itself.
    pub async fn release(&self) {
        self.renewer.abort();
        let is_fresh = self.tenure.borrow().is_fresh();
        let release = async {
            // A run that takes over an expired Lease keeps its UID.
            if is_fresh
                || self
                    .api
                    .get(&self.id, Detail::Full)
                    .await?
                    .is_some_and(|lease| holder_of(&lease) == self.holder)
            {
                self.api
                    .for_writing(Gate::Open)
                    .delete(&self.id, Precondition::Uid(&self.uid), Propagation::Background)
                    .await?;
            }
            anyhow::Ok(())
        };
        if !matches!(tokio::time::timeout(Duration::from_secs(5), release).await, Ok(Ok(()))) {
            self.api
                .progress()
                .warn("couldn't release the lock; it expires in 10 s");
        }
    }
}

impl Permit for Lock {
    fn confirm(&self) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(async { self.until_confirmed().await.map_err(|error| error.to_string()) })
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.renewer.abort();
    }
}

fn has_expired(lease: &Value, sighting: &mut Option<(String, Instant)>) -> bool {
    let version = lease.text("/metadata/resourceVersion");
    sighting.take_if(|(seen, _)| seen != version);
    let (_, since) = sighting.get_or_insert_with(|| (version.into(), Instant::now()));
    let duration = Duration::from_secs(lease.number("/spec/leaseDurationSeconds").unsigned_abs());
    let age = lease
        .text("/spec/renewTime")
        .parse()
        .map(|renewed: Timestamp| renewed.duration_until(Timestamp::now()));
    holder_of(lease).is_empty()
        || since.elapsed() > duration
        || age.is_ok_and(|age| age > PLAINLY_STALE && age.unsigned_abs() > duration)
}

async fn renew(api: Arc<Api>, mut lease: Value, tenure: watch::Sender<Tenure>) {
    loop {
        tokio::time::sleep(RENEW_EVERY).await;
        let now = Timestamp::now();
        crate::support::json::map_at(&mut lease, &["spec"]).insert("renewTime".into(), micro_time(now).into());
        match api.for_writing(Gate::Open).put_exclusively(&lease).await {
            Ok(renewed) => {
                lease = renewed;
                tenure.send_replace(Tenure::RenewedAt(now));
            }
            Err(error) if error.is_conflict() || error.is_not_found() => {
                // Every slot in the queue may be held by a write that waits for this answer.
                match api.for_writing(Gate::Open).read_back(&ObjectId::of(&lease)).await {
                    // Our own renewal, whose reply was lost.
                    Ok(Some(live)) if holder_of(&live) == holder_of(&lease) => {
                        lease = live;
                        tenure.send_replace(Tenure::RenewedAt(now));
                    }
                    Ok(other) => {
                        tenure.send_replace(Tenure::LostTo(
                            other.as_ref().map_or("whoever deleted it", holder_of).into(),
                        ));
                        return;
                    }
                    Err(_) => {}
                }
            }
            Err(_) => {}
        }
    }
}
