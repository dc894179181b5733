//! The stored format. A released version of it must open in every later release: see docs/contributing.md.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::secret_location::SecretLocation;
use super::{Bootstrap, Check, Depth, JobOutcome, Key, PatchRecord, Probe, ReleaseId, ReleaseRecord, SeedUse};
use crate::cluster::Discovery;
use crate::config::ARGOCD;
use crate::k8s::object::ObjectId;

pub const FORMAT: u32 = 2;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub key: Key,
    /// What this cluster was bootstrapped as, to stop a config that is meant for another.
    pub cluster_name: Option<String>,
    pub environment: Option<String>,
    /// Format 1 didn't record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overlay: Option<Overlay>,
    /// The config's files that had no object, to tell when another becomes empty.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub empty_files: BTreeMap<UnitId, Vec<String>>,
    pub units: BTreeMap<UnitId, Unit>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub patches: Vec<PatchRecord>,
    /// The config's `wait` entries.
    pub waits: Vec<Check>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<(ObjectId, JobOutcome)>,
}

/// What was given with `-e`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Overlay {
    None,
    Named(String),
}

impl Overlay {
    pub fn of(name: Option<&str>) -> Self {
        name.map_or(Self::None, |name| Self::Named(name.into()))
    }
}

impl std::fmt::Display for Overlay {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::None => f.write_str("no -e"),
            Self::Named(name) => write!(f, "`-e {name}`"),
        }
    }
}

/// A release, or a section of the config. Stored as the section's name, or as `NAMESPACE/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum UnitId {
    Release(ReleaseId),
    /// What was found by its label after the state was lost. Each object moves to its own unit once the config claims it.
    Recovered,
    Clusters,
    Manifests,
    Repositories,
    Apps,
    /// Only a plan has it: what is patched is in no inventory.
    Patches,
}

/// What a unit is for, as far as that changes how it is treated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UnitKind {
    ArgoCd,
    Other,
}

impl UnitKind {
    /// By the unit's key in the config.
    pub fn of(key: &str) -> Self {
        if key == ARGOCD { Self::ArgoCd } else { Self::Other }
    }
}

/// Objects that are planned and ordered together.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Unit {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<ReleaseRecord>,
    /// Sorted by ID. An object is in one unit only.
    pub objects: Vec<Entry>,
    /// The units that this one relies on, and so is removed before.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<UnitId>,
}

/// One object in the inventory.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub id: ObjectId,
    /// None until it has been seen to exist.
    pub uid: Option<String>,
    pub life: Lifecycle,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Check>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<SecretLocation>,
    /// A Job that the cluster deletes once it has finished.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub expires: bool,
    /// The set of fields that was applied, as JSON. A restore from backup takes that out of `managedFields`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fields: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Lifecycle {
    /// It has our label, and nothing more is known.
    Recovered,
    /// A run has set out to apply the object with this hash, and hasn't recorded success.
    Pending { hash: String },
    Applied {
        hash: String,
        #[serde(default, skip_serializing_if = "Probe::is_default")]
        probe: Probe,
        fingerprint: String,
    },
    /// Argo CD was syncing it before argoboot had applied it.
    HandedOver,
    /// It has left the config, and is to be deleted.
    Leaving,
}

impl UnitId {
    pub const SECTIONS: [Self; 4] = [Self::Manifests, Self::Repositories, Self::Clusters, Self::Apps];

    pub fn is_release(&self) -> bool {
        matches!(self, Self::Release(_))
    }
}

impl std::fmt::Display for UnitId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Release(release) => release.fmt(f),
            Self::Recovered => f.write_str("(recovered)"),
            Self::Clusters => f.write_str("clusters"),
            Self::Manifests => f.write_str("manifests"),
            Self::Repositories => f.write_str("repositories"),
            Self::Apps => f.write_str("apps"),
            Self::Patches => f.write_str("patches"),
        }
    }
}

impl From<UnitId> for String {
    fn from(id: UnitId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for UnitId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if let Some((namespace, name)) = text.split_once('/') {
            return Ok(Self::Release(ReleaseId {
                namespace: namespace.into(),
                name: name.into(),
            }));
        }
        Self::SECTIONS
            .into_iter()
            .chain([Self::Recovered])
            .find(|id| id.to_string() == text)
            .ok_or(text)
    }
}

impl State {
    pub fn empty() -> Self {
        Self {
            key: Key::generate(),
            cluster_name: None,
            environment: None,
            overlay: None,
            empty_files: BTreeMap::new(),
            units: BTreeMap::new(),
            patches: Vec::new(),
            waits: Vec::new(),
            jobs: Vec::new(),
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.units.values().flat_map(|unit| &unit.objects)
    }

    pub fn entry(&self, id: &ObjectId) -> Option<&Entry> {
        self.units.values().find_map(|unit| unit.entry(id))
    }

    pub fn entry_mut(&mut self, id: &ObjectId) -> Option<&mut Entry> {
        self.units
            .values_mut()
            .find_map(|unit| unit.position(id).and_then(|index| unit.objects.get_mut(index)))
    }

    /// Replaces the object's entry, or else adds it to `unit`.
    pub fn put(&mut self, unit: &UnitId, entry: Entry) {
        if let Some(present) = self.entry_mut(&entry.id) {
            *present = entry;
            return;
        }
        let objects = &mut self.units.entry(unit.clone()).or_default().objects;
        objects.insert(objects.partition_point(|other| other.id < entry.id), entry);
    }

    pub fn patch(&self, id: &ObjectId) -> Option<&PatchRecord> {
        self.patches.iter().find(|record| record.id == *id)
    }

    pub fn forget(&mut self, id: &ObjectId) {
        for unit in self.units.values_mut() {
            if let Some(index) = unit.position(id) {
                unit.objects.remove(index);
            }
        }
        self.units.retain(|_, unit| !unit.is_empty());
    }

    /// Once a release has its seed Secret, the state drops what format 1 derived the seed from.
    pub fn forget_old_seeds(&mut self, bootstrap: &Bootstrap) {
        for (id, unit) in &mut self.units {
            let UnitId::Release(release) = id else { continue };
            let seed = unit.entry(&bootstrap.seed(release));
            if seed.is_some_and(|entry| matches!(entry.life, Lifecycle::Applied { .. }))
                && let Some(record) = &mut unit.release
                && matches!(record.seed, SeedUse::Format1 { .. })
            {
                record.seed = SeedUse::Inherited;
            }
        }
    }

    /// The names of fields are a help after a restore, and nothing depends on them.
    pub fn forget_field_names(&mut self) {
        for entry in self.units.values_mut().flat_map(|unit| &mut unit.objects) {
            entry.fields = None;
        }
    }

    pub fn release(&self, unit: &UnitId) -> Option<&ReleaseRecord> {
        self.units.get(unit)?.release.as_ref()
    }

    /// Argo CD's own release.
    pub fn argocd(&self) -> Option<(&UnitId, &Unit)> {
        self.units.iter().find(|(_, unit)| unit.kind() == UnitKind::ArgoCd)
    }

    /// What the config, and so the output, calls a unit.
    pub fn label(&self, unit: &UnitId) -> String {
        self.release(unit)
            .map_or_else(|| unit.to_string(), |release| release.key.clone())
    }

    /// The apps in the inventory, and those that the config's `wait` entries name. One with no depth isn't waited for.
    pub fn root_apps(&self, discovery: &Discovery) -> Vec<(ObjectId, Option<Depth>)> {
        let mut roots = Vec::new();
        for entry in self.entries().filter(|entry| entry.id.known_kind().is_app()) {
            roots.push((
                entry.id.clone(),
                entry.checks.iter().find_map(|check| check.rule.depth()),
            ));
        }
        for check in self.waits.iter().filter_map(|check| check.resolved(discovery)) {
            if check.is_for_tree() {
                roots.push((check.id, Some(Depth::Root)));
            }
        }
        roots
    }
}

impl Unit {
    pub fn kind(&self) -> UnitKind {
        self.release
            .as_ref()
            .map_or(UnitKind::Other, |release| UnitKind::of(&release.key))
    }

    fn position(&self, id: &ObjectId) -> Option<usize> {
        self.objects.binary_search_by(|entry| entry.id.cmp(id)).ok()
    }

    pub fn entry(&self, id: &ObjectId) -> Option<&Entry> {
        self.objects.get(self.position(id)?)
    }

    pub fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.release.is_none()
    }

    pub fn has_hooks_due(&self) -> bool {
        self.release
            .as_ref()
            .is_some_and(|release| !release.hooks_due.is_empty())
    }
}

impl Entry {
    pub fn new(id: &ObjectId, uid: Option<String>, life: Lifecycle) -> Self {
        Self {
            id: id.clone(),
            uid,
            life,
            checks: Vec::new(),
            secrets: Vec::new(),
            expires: false,
            fields: None,
        }
    }

    /// Whether a run began something with it that it didn't finish.
    pub fn is_unfinished(&self) -> bool {
        matches!(
            self.life,
            Lifecycle::Recovered | Lifecycle::Pending { .. } | Lifecycle::Leaving
        )
    }

    /// Of the object as it was, or is about to be, applied.
    pub fn hash(&self) -> Option<&str> {
        match &self.life {
            Lifecycle::Pending { hash } | Lifecycle::Applied { hash, .. } => Some(hash),
            Lifecycle::Recovered | Lifecycle::HandedOver | Lifecycle::Leaving => None,
        }
    }

    /// Whether telling drift takes more than the object's metadata.
    pub fn needs_content(&self) -> bool {
        self.id.known_kind().is_argocd_resource()
    }

    /// Whether it was applied, and nobody has touched our fields since.
    pub fn is_intact(&self, key: &Key, live: &Value) -> bool {
        match &self.life {
            Lifecycle::Applied { probe, fingerprint, .. } => probe.fingerprint(key, live) == *fingerprint,
            _ => false,
        }
    }
}
