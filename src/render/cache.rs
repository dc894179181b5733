//! Tells when a release needn't be fetched or rendered, because the last run's objects are still right.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{ConfiguredRelease, Content, HandedOver};
use crate::cluster::Api;
use crate::helm::fetch::Pin;
use crate::live::{Snapshot, Syncing};
use crate::state::{Bootstrap, Entry, Lifecycle, ReleaseRecord, State, Unit, UnitId};
use crate::support::json::Fields;

/// What a cluster remembers of earlier runs.
#[derive(Clone, Copy)]
pub struct Memory<'m> {
    pub api: &'m Api,
    pub bootstrap: &'m Bootstrap,
    pub state: &'m State,
    pub snapshot: &'m Snapshot,
    pub changed_lookups: &'m BTreeSet<UnitId>,
    /// The releases that the state lacks, and that are running all the same.
    pub running: &'m BTreeSet<UnitId>,
    pub reclaims: bool,
    pub resolves_ranges: bool,
    /// Whether this render is only compared with another, and so has to differ in all that can't be foreseen.
    pub is_twin: bool,
}

impl Memory<'_> {
    /// The archive that was installed, if the config still allows it.
    pub(super) fn pin(&self, release: &ConfiguredRelease<'_>) -> Option<Pin> {
        let record = self.state.release(&release.id)?;
        let holds = !self.resolves_ranges
            && record.source == self.state.key.hash(&release.source())
            && release.remote()?.allows(&record.pin.version);
        holds.then(|| Pin {
            version: record.pin.version.clone(),
            digest: record.pin.digest.clone(),
        })
    }

    pub(super) fn handed_over_to(
        &self,
        release: &ConfiguredRelease<'_>,
    ) -> Result<Option<crate::k8s::object::ObjectId>> {
        match self.state.units.get(&release.id) {
            Some(unit) if !self.reclaims => self.snapshot.unit_synced_by(unit),
            _ => Ok(None),
        }
    }

    /// What stands in for a render, if anything can. `digest` is the chart's, if that is known.
    pub(super) fn recall(&self, release: &ConfiguredRelease<'_>, digest: Option<&str>) -> Result<Option<Content>> {
        let Some(unit) = self.state.units.get(&release.id) else {
            return Ok(None);
        };
        let Some(record) = &unit.release else { return Ok(None) };
        if let Some(application) = self.handed_over_to(release)? {
            // The Application is what Git holds, so no change in it is one that Git lacks.
            let digest = digest.filter(|_| !release.is_from_application());
            let change = match digest {
                None if release.is_from_application() => None,
                Some(digest) if release.has_values_of(record, digest, &self.state.key) => None,
                Some(digest) if digest == record.pin.digest && release.has_unknown_values() => None,
                Some(digest) if digest == record.pin.digest => Some("the values"),
                _ => Some("the chart"),
            };
            let values = digest
                .filter(|_| change.is_none())
                .map(|digest| release.values_hash(digest, &self.state.key));
            return Ok(Some(Content::HandedOver(HandedOver {
                application,
                change,
                values,
            })));
        }
        let is_current = digest.is_some_and(|digest| self.has_same_inputs(release, record, digest));
        Ok((is_current && self.is_in_place(unit)?).then_some(Content::Unchanged))
    }

    fn has_same_inputs(&self, release: &ConfiguredRelease<'_>, record: &ReleaseRecord, digest: &str) -> bool {
        let key = &self.state.key;
        record.inputs == release.inputs_hash(digest, key)
            && record.source == key.hash(&release.source())
            && !record.is_half_undone
            && record.argoboot_version == crate::VERSION
            && record.kube_version == self.api.discovery().kube_version
            && !self.changed_lookups.contains(&release.id)
    }

    fn is_in_place(&self, unit: &Unit) -> Result<bool> {
        for entry in &unit.objects {
            if !self.is_entry_in_place(entry)? {
                return Ok(false);
            }
        }
        Ok(!unit.has_hooks_due())
    }

    fn is_entry_in_place(&self, entry: &Entry) -> Result<bool> {
        Ok(
            match (self.snapshot.metadata(&entry.id)?, self.snapshot.syncing(&entry.id)?) {
                (None, _) => self.state.may_have_expired(entry) && matches!(entry.life, Lifecycle::Applied { .. }),
                (Some(_), Syncing::By(_)) => !self.reclaims && !entry.is_unfinished(),
                (Some(_), Syncing::Ended) => false,
                (Some(live), Syncing::Never) => entry.is_intact(&self.state.key, live) && !live.is_being_deleted(),
            },
        )
    }
}
