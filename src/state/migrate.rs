//! Format 1, as argoboot 0.1.0 stored it, and its way to the current format.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::secret_location::SecretLocation;
use super::{
    Answers, ChartPin, Check, Depth, Entry, HookEvent, Key, Lifecycle, Probe, ReleaseId, ReleaseRecord, Rule, SeedUse,
    State, UnitId,
};
use crate::k8s::object::{Kind, ObjectId};

#[derive(Deserialize)]
pub struct StateV1 {
    key: Key,
    cluster_name: Option<String>,
    environment: Option<String>,
    /// By the key in the config.
    units: BTreeMap<String, UnitV1>,
    waits: Vec<Check>,
}

#[derive(Deserialize)]
struct UnitV1 {
    release: Option<ReleaseV1>,
    objects: Vec<EntryV1>,
    #[serde(default)]
    after: Vec<String>,
}

#[derive(Deserialize)]
struct ReleaseV1 {
    name: String,
    namespace: String,
    chart: String,
    pin: ChartPin,
    source: String,
    inputs: String,
    revision: u32,
    rendered_at: jiff::Timestamp,
    argoboot_version: String,
    kube_version: String,
    apis: BTreeMap<String, bool>,
    lookups: Vec<(LookupV1, String)>,
    hooks: Vec<ObjectId>,
    hooks_hash: String,
    hooks_due: Vec<HookEvent>,
    url: Option<String>,
    service: Option<String>,
}

#[derive(Deserialize)]
struct LookupV1 {
    api_version: String,
    kind: String,
    namespace: String,
    name: String,
}

#[derive(Deserialize)]
struct EntryV1 {
    id: ObjectId,
    /// Empty if argoboot has never applied it.
    hash: String,
    uid: Option<String>,
    /// None while it is being written or pruned.
    fingerprint: Option<String>,
    #[serde(default)]
    probe: Probe,
    #[serde(default)]
    checks: Vec<Check>,
    #[serde(default)]
    secrets: Vec<SecretLocation>,
    #[serde(default)]
    expires: bool,
}

impl StateV1 {
    pub fn migrate(self, bootstrap: &str) -> State {
        let mut ids: BTreeMap<String, UnitId> = BTreeMap::new();
        for (key, unit) in &self.units {
            let id = match &unit.release {
                Some(old) => UnitId::Release(ReleaseId {
                    namespace: old.namespace.clone(),
                    name: old.name.clone(),
                }),
                // Any other name is that of a release of which only objects to prune are left.
                None => UnitId::try_from(key.clone()).unwrap_or(UnitId::Recovered),
            };
            ids.insert(key.clone(), id);
        }

        let Self {
            key,
            cluster_name,
            environment,
            waits,
            units,
        } = self;
        let mut state = State {
            patches: Vec::new(),
            jobs: Vec::new(),
            key,
            cluster_name,
            environment,
            overlay: None,
            empty_files: BTreeMap::new(),
            units: BTreeMap::new(),
            waits,
        };
        for ((key, old), id) in units.into_iter().zip(ids.values()) {
            let unit = state.units.entry(id.clone()).or_default();
            let store_name = format!("argoboot-{bootstrap}.{key}.delete-hooks");
            let store = old
                .objects
                .iter()
                .find(|entry| entry.id.is(Kind::Secret) && entry.id.name == store_name);
            let delete_hooks = store.map(|entry| entry.id.clone());
            unit.release = old.release.map(|release| release.migrate(key, delete_hooks));
            unit.after
                .extend(old.after.iter().filter_map(|key| ids.get(key).cloned()));
            unit.objects.extend(old.objects.into_iter().map(EntryV1::migrate));
            unit.objects.sort_by(|a, b| a.id.cmp(&b.id));
        }
        state
    }
}

impl ReleaseV1 {
    fn migrate(self, key: String, delete_hooks: Option<ObjectId>) -> ReleaseRecord {
        let mut lookups = Vec::new();
        for (lookup, hash) in self.lookups {
            lookups.push((
                ObjectId::new(&lookup.api_version, &lookup.kind, &lookup.namespace, &lookup.name),
                hash,
            ));
        }
        ReleaseRecord {
            key,
            chart: self.chart,
            pin: self.pin,
            source: self.source,
            values: None,
            seed: SeedUse::Format1 {
                inputs: self.inputs.clone(),
                revision: self.revision,
            },
            inputs: self.inputs,
            revision: self.revision,
            rendered_at: self.rendered_at,
            argoboot_version: self.argoboot_version,
            kube_version: self.kube_version,
            answers: Answers {
                apis: self.apis,
                api_list: None,
                lookups,
            },
            shared: Vec::new(),
            hooks: self.hooks,
            hooks_hash: self.hooks_hash,
            hooks_due: self.hooks_due,
            delete_hooks,
            crds_only: false,
            is_half_undone: false,
            warnings: Vec::new(),
            url: self.url,
            service: self.service,
        }
    }
}

impl EntryV1 {
    fn migrate(mut self) -> Entry {
        let life = match (self.hash, self.fingerprint) {
            (hash, None) if hash.is_empty() => Lifecycle::Recovered,
            (hash, Some(_)) if hash.is_empty() => Lifecycle::HandedOver,
            (hash, None) => Lifecycle::Pending { hash },
            (hash, Some(fingerprint)) => Lifecycle::Applied {
                hash,
                probe: self.probe,
                fingerprint,
            },
        };
        for check in &mut self.checks {
            // This is how format 1 stored `wait: true`.
            if check.is_for_tree() {
                check.rule = Rule::Apps(Depth::Tree);
            }
        }
        Entry {
            id: self.id,
            uid: self.uid,
            life,
            checks: self.checks,
            secrets: self.secrets,
            expires: self.expires,
            fields: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Never edit either fixture once it is released. Each is what its format looks like.
    #[test]
    fn format_1_becomes_format_2_with_nothing_lost() -> anyhow::Result<()> {
        let old: StateV1 = serde_json::from_str(include_str!("../../tests/fixtures/state-format-1.json"))?;
        let expected: Value = serde_json::from_str(include_str!("../../tests/fixtures/state-format-2.json"))?;
        assert_eq!(json!(old.migrate("default")), expected);
        assert_eq!(json!(State::deserialize(&expected)?), expected);
        Ok(())
    }

    #[test]
    fn each_pair_of_hash_and_fingerprint_has_its_lifecycle() -> anyhow::Result<()> {
        let applied = Lifecycle::Applied {
            hash: "h".into(),
            probe: Probe::Fields,
            fingerprint: "f".into(),
        };
        let cases = [
            ("", None, Lifecycle::Recovered),
            ("", Some(""), Lifecycle::HandedOver),
            ("h", None, Lifecycle::Pending { hash: "h".into() }),
            ("h", Some("f"), applied),
        ];
        for (hash, fingerprint, expected) in cases {
            let old = json!({"id": ObjectId::secret("a", "b"), "hash": hash, "uid": null, "fingerprint": fingerprint});
            assert_eq!(EntryV1::deserialize(old)?.migrate().life, expected);
        }
        Ok(())
    }
}
