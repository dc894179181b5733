//! Whether a render is an install, an upgrade or a repair, and the seed of what it generates.
//!
//! The seed comes from a Secret in the release's own namespace, and not from the state. Whoever can read it can read the
//! generated values anyway.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{ConfiguredRelease, Memory, Object, Role};
use crate::helm::Seed;
use crate::k8s::object::ObjectId;
use crate::state::{HookEvent, Key, SeedUse, Unit};
use crate::support::json::{Fields, base64};

const SEED_KEY: &str = "seed";
/// Marks a seed that is used as it stands, for when the state that says so is lost.
const INHERITED_KEY: &str = "inherited";
/// It changes every part of a date, from the year to the second.
const TWINS_DELAY: SignedDuration = SignedDuration::from_secs(400 * 86_400 + 3661);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    Install,
    /// The chart or its values have changed.
    Upgrade,
    /// Neither has, so the revision and what it generates stay.
    Repair,
}

#[derive(Clone)]
pub(super) struct Revision {
    pub number: u32,
    pub occasion: Occasion,
    pub seed: Seed,
    pub seed_use: SeedUse,
    /// What the seed Secret holds.
    secret: Key,
}

fn now() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
}

impl Revision {
    pub fn first(release: &ConfiguredRelease<'_>, digest: &str, secret: Key) -> Self {
        let seed = Seed {
            key: secret.derive(&release.chart_and_values(digest)),
            now: now(),
        };
        Self {
            number: 1,
            occasion: Occasion::Install,
            seed,
            seed_use: SeedUse::Mixed,
            secret,
        }
    }

    pub fn next(memory: &Memory<'_>, release: &ConfiguredRelease<'_>, digest: &str) -> Result<Self> {
        let mut revision = Self::following(memory, release, digest)?;
        if memory.is_twin && revision.occasion != Occasion::Repair {
            revision.seed.now = revision.seed.now.checked_add(TWINS_DELAY)?;
            // With the real secrets, it may be no upgrade at all.
            if revision.occasion == Occasion::Upgrade && release.has_unknown_values() {
                revision.number = revision.number.saturating_add(1);
            }
        }
        Ok(revision)
    }

    fn following(memory: &Memory<'_>, release: &ConfiguredRelease<'_>, digest: &str) -> Result<Self> {
        // It is read whole if the inventory has it, or once a first render has asked for it.
        let live = memory.snapshot.if_whole(&memory.bootstrap.seed(&release.release_id()));
        let stored = live
            .and_then(|secret| secret.secret_bytes(SEED_KEY)?.try_into().ok())
            .map(Key::from_bytes);
        let mut revision = Self::first(release, digest, stored.clone().unwrap_or_else(Key::generate));
        let Some((unit, record)) = memory
            .state
            .units
            .get(&release.id)
            .zip(memory.state.release(&release.id))
        else {
            // What is running already, under Helm or under a state that was lost, is upgraded and not installed.
            if memory.running.contains(&release.id) {
                (revision.number, revision.occasion) = (2, Occasion::Upgrade);
            }
            if live.is_some_and(|secret| secret.secret_bytes(INHERITED_KEY).is_some()) {
                (revision.seed.key, revision.seed_use) = (revision.secret.bytes(), SeedUse::Inherited);
            }
            return Ok(revision);
        };

        let is_same = release.has_values_of(record, digest, &memory.state.key);
        let is_new = is_gone(memory, unit)? || (record.crds_only && !release.spec.crds_only);
        let never_finished = record.hooks_due.iter().any(|event| HookEvent::INSTALL.contains(event));
        (revision.number, revision.occasion) = match (is_new, is_same) {
            (true, _) => (1, Occasion::Install),
            (false, true) => (record.revision, Occasion::Repair),
            (false, false) if never_finished => (1, Occasion::Install),
            (false, false) => (record.revision.saturating_add(1), Occasion::Upgrade),
        };

        // Format 1 can't tell an edit of `ignore` from one of the values, so then it is the same chart that counts.
        let keeps_seed = is_same || (record.values.is_none() && record.pin.digest == digest);
        if keeps_seed {
            revision.seed.now = record.rendered_at;
        }
        let inherited = match &record.seed {
            SeedUse::Mixed => return Ok(revision),
            SeedUse::Inherited => stored,
            SeedUse::Format1 { inputs, revision } => Some(Key::from_bytes(
                memory.state.key.derive(&json!(["seed", inputs, revision])),
            )),
        };
        match inherited.filter(|_| keeps_seed) {
            Some(secret) => {
                revision.seed.key = secret.bytes();
                Ok(Self {
                    secret,
                    seed_use: record.seed.clone(),
                    ..revision
                })
            }
            None => {
                let renewed = Self::first(release, digest, Key::generate());
                Ok(Self {
                    number: revision.number,
                    occasion: revision.occasion,
                    ..renewed
                })
            }
        }
    }

    /// It goes before the hooks, so that no value is ever in use without the seed that it came from.
    pub fn seed_secret(&self, id: &ObjectId) -> Object {
        let mut body = json!({
            "apiVersion": "v1", "kind": "Secret", "type": "argoboot/seed",
            "metadata": {"name": id.name, "namespace": id.namespace},
            "data": {SEED_KEY: base64(self.secret.bytes())},
        });
        if self.seed_use != SeedUse::Mixed {
            body["data"][INHERITED_KEY] = base64("true").into();
        }
        Object {
            role: Role::Prerequisite,
            ..Object::new(body, "the chart's seed")
        }
    }
}

/// Whether nothing is left of what the release ran. Its CRDs, its volumes and its cluster roles may well be.
fn is_gone(memory: &Memory<'_>, unit: &Unit) -> Result<bool> {
    let is_bookkeeping = |id: &ObjectId| id.name.starts_with(&format!("argoboot-{}", memory.bootstrap.name));
    let mut telling: Vec<&ObjectId> = Vec::new();
    for entry in &unit.objects {
        if entry.uid.is_some() && !entry.expires && !entry.id.known_kind().holds_data() && !is_bookkeeping(&entry.id) {
            telling.push(&entry.id);
        }
    }
    if telling.iter().any(|id| !id.namespace.is_empty()) {
        telling.retain(|id| !id.namespace.is_empty());
    }
    for id in &telling {
        if memory.snapshot.exists(id)? {
            return Ok(false);
        }
    }
    Ok(!telling.is_empty())
}
