//! The stored format. A released version of it must open in every later release: see docs/contributing.md.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::secret_location::SecretLocation;
use super::{Key, Probe};
use crate::helm::Lookup;
use crate::helm::fetch::Pin;
use crate::object::ObjectId;
use crate::render::check::Check;
use crate::render::hook::Event;

pub const FORMAT: u32 = 2;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub key: Key,
    /// What this cluster was bootstrapped as, to stop a config that is meant for another.
    pub cluster_name: Option<String>,
    pub environment: Option<String>,
    pub units: BTreeMap<String, Unit>,
    /// The config's `wait` entries.
    pub waits: Vec<Check>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Unit {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<Release>,
    /// Sorted by ID.
    pub objects: Vec<Entry>,
    /// The units that this one relies on, and so is removed before.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Release {
    pub name: String,
    pub namespace: String,
    pub chart: String,
    pub pin: Pin,
    /// The hash of where the pin was resolved.
    pub source: String,
    /// The hash of the chart's digest and values. With the next two, it fixes what the chart generates.
    pub inputs: String,
    /// The hash of the chart's digest and values alone. Format 1 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub values: Option<String>,
    pub revision: u32,
    pub rendered_at: jiff::Timestamp,
    /// What else the objects came from. While all of this holds, the chart needn't be rendered again.
    pub argoboot_version: String,
    pub kube_version: String,
    pub apis: BTreeMap<String, bool>,
    pub lookups: Vec<(Lookup, String)>,
    /// The install and upgrade hooks that may have left an object behind.
    pub hooks: Vec<ObjectId>,
    pub hooks_hash: String,
    /// The hooks of this revision that haven't succeeded yet.
    pub hooks_due: Vec<Event>,
    /// For Argo CD: where people reach it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<String>,
}

/// One object in the inventory.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub id: ObjectId,
    /// The hash of the object as applied.
    pub hash: String,
    pub uid: Option<String>,
    /// None from before the object is written or pruned until afterwards.
    pub fingerprint: Option<String>,
    #[serde(default, skip_serializing_if = "Probe::is_default")]
    pub probe: Probe,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Check>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<SecretLocation>,
    /// A Job that the cluster deletes once it has finished.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub expires: bool,
}

impl State {
    pub fn empty() -> Self {
        Self { key: Key::generate(), cluster_name: None, environment: None, units: BTreeMap::new(), waits: Vec::new() }
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.units.values().flat_map(|unit| &unit.objects)
    }

    pub fn entry(&self, id: &ObjectId) -> Option<&Entry> {
        self.units.values().find_map(|unit| unit.objects.get(unit.position(id)?))
    }

    pub fn entry_mut(&mut self, id: &ObjectId) -> Option<&mut Entry> {
        self.units.values_mut().find_map(|unit| unit.position(id).and_then(|index| unit.objects.get_mut(index)))
    }

    pub fn forget(&mut self, id: &ObjectId) {
        for unit in self.units.values_mut() {
            unit.position(id).map(|index| unit.objects.remove(index));
        }
    }

    pub fn release(&self, unit: &str) -> Option<&Release> {
        self.units.get(unit)?.release.as_ref()
    }
}

impl Unit {
    fn position(&self, id: &ObjectId) -> Option<usize> {
        self.objects.binary_search_by(|entry| entry.id.cmp(id)).ok()
    }

    pub fn is_unfinished(&self) -> bool {
        self.objects.iter().any(|entry| entry.fingerprint.is_none())
            || self.release.iter().any(|r| !r.hooks_due.is_empty())
    }
}

impl Entry {
    /// An object that is known to be ours, and nothing more.
    pub fn bare(id: ObjectId, uid: Option<String>) -> Self {
        let (probe, checks, secrets) = Default::default();
        Self { id, hash: String::new(), uid, fingerprint: None, probe, checks, secrets, expires: false }
    }
}
