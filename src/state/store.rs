//! The Secret that holds the state.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::format::FORMAT;
use super::migrate::StateV1;
use super::{Lifecycle, Lock, ReleaseId, State};
use crate::cluster::{Api, Detail, Gate, Precondition, Propagation};
use crate::config::{Config, DEFAULT_NAME};
use crate::k8s::object::{Kind, OWNER_LABEL, ObjectId};
use crate::support::error::with_hint;
use crate::support::json::{self, Fields};

pub const STATE_LABEL: &str = "argoboot/state";
const FORMAT_KEY: &str = "format";
const STATE_KEY: &str = "state.json.gz";
const MAX_OBJECTS: usize = 5000;
/// A Secret holds 1 MiB.
const MAX_BYTES: usize = 1_000_000;
/// What a UID and a fingerprint add to an entry once its object is written, compressed.
const BYTES_PER_WRITE: usize = 64;

/// Which bootstrap, in Argo CD's namespace.
#[derive(Clone)]
pub struct Bootstrap {
    pub name: String,
    pub namespace: String,
}

#[derive(Clone)]
pub struct Stored {
    pub state: State,
    /// The Secret's resourceVersion.
    pub version: String,
}

impl Bootstrap {
    pub fn of(config: &Config) -> Self {
        Self {
            name: config.name().into(),
            namespace: config.namespace().into(),
        }
    }

    pub fn named(namespace: &str, name: Option<&str>) -> Self {
        Self {
            name: name.unwrap_or(DEFAULT_NAME).into(),
            namespace: namespace.into(),
        }
    }

    pub fn secret(&self) -> ObjectId {
        ObjectId::secret(&self.namespace, &format!("argoboot-{}", self.name))
    }

    /// The Secret, in a release's own namespace, that its generated values are derived from.
    pub fn seed(&self, release: &ReleaseId) -> ObjectId {
        ObjectId::secret(
            &release.namespace,
            &format!("argoboot-{}-{}-seed", self.name, release.name),
        )
    }

    pub fn is_seed(&self, id: &ObjectId) -> bool {
        id.is(Kind::Secret) && id.name.ends_with("-seed") && id.name.starts_with(&format!("argoboot-{}-", self.name))
    }

    pub async fn read(&self, api: &Api) -> Result<Option<Stored>> {
        let Some(secret) = api.get(&self.secret(), Detail::Full).await? else {
            return Ok(None);
        };
        let format: Option<u32> = secret
            .secret_text(FORMAT_KEY)
            .and_then(|format| format.trim().parse().ok());
        ensure!(
            format.is_none_or(|format| format <= FORMAT),
            with_hint(
                format!(
                    "the state in {} was written by a newer argoboot, in format {}",
                    self.secret(),
                    format.unwrap_or_default()
                ),
                "upgrade argoboot"
            )
        );
        let packed = secret.secret_bytes(STATE_KEY).unwrap_or_default();
        let state: Option<State> = match format {
            Some(1) => json::from_gzip(&packed)
                .ok()
                .map(|old: StateV1| old.migrate(&self.name)),
            Some(_) => json::from_gzip(&packed).ok(),
            None => None,
        };
        let Some(state) = state else {
            let message = format!("the state in {} can't be read", self.secret());
            return Err(with_hint(
                message,
                "restore it, or delete it and `up` rebuilds it from the cluster",
            ));
        };
        Ok(Some(Stored {
            state,
            version: secret.text("/metadata/resourceVersion").into(),
        }))
    }

    /// Replaces the state at `version`, and returns the new version. Returns `None` if someone else has changed it.
    pub async fn write(&self, api: &Api, lock: &Lock, state: &State, version: Option<&str>) -> Result<Option<String>> {
        let id = self.secret();
        let labels = json!({OWNER_LABEL: self.name, STATE_LABEL: "true"});
        let body = json!({
            "apiVersion": "v1", "kind": "Secret", "type": "argoboot/state",
            "metadata": {"name": id.name, "namespace": id.namespace, "labels": labels, "resourceVersion": version},
            "data": {FORMAT_KEY: json::base64(FORMAT.to_string()), STATE_KEY: json::base64(pack(state)?)},
        });
        let written: Option<Value> = match api.for_writing(Gate::Permit(lock)).put_exclusively(&body).await {
            // A retry after a lost reply conflicts with its own first try.
            Err(error) if error.is_conflict() => api
                .get(&id, Detail::Full)
                .await?
                .filter(|live| live["data"] == body["data"]),
            Err(error) if error.is_not_found() && version.is_some() => None,
            other => Some(other.with_context(|| format!("can't save the state in {id}"))?),
        };
        Ok(written.map(|secret| secret.text("/metadata/resourceVersion").into()))
    }

    pub async fn delete(&self, api: &Api, lock: &Lock) -> Result<()> {
        let (id, writes) = (self.secret(), api.for_writing(Gate::Permit(lock)));
        let deletion = writes.delete(&id, Precondition::None, Propagation::Background);
        deletion.await.with_context(|| format!("can't delete {id}"))?;
        Ok(())
    }
}

fn pack(state: &State) -> Result<Vec<u8>> {
    let packed = json::gzip(&serde_json::to_vec(state)?)?;
    if packed.len() + state.entries().count() * BYTES_PER_WRITE <= MAX_BYTES {
        return Ok(packed);
    }
    let mut smaller = state.clone();
    smaller.forget_field_names();
    Ok(json::gzip(&serde_json::to_vec(&smaller)?)?)
}

impl State {
    /// Checked before any write, so that a run never ends unable to record what it did.
    pub fn check_size(&self) -> Result<()> {
        let hint = "split it into bootstraps with different `name`s";
        let staying = || self.entries().filter(|entry| entry.life != Lifecycle::Leaving);
        let count = staying().count();
        ensure!(
            count <= MAX_OBJECTS,
            with_hint(
                format!("the config has {count} objects, past the limit of {MAX_OBJECTS}"),
                hint
            )
        );
        let unwritten = staying().filter(|entry| entry.is_unfinished()).count();
        ensure!(
            pack(self)?.len() + unwritten * BYTES_PER_WRITE <= MAX_BYTES,
            with_hint("the inventory wouldn't fit in one Secret", hint)
        );
        Ok(())
    }
}
