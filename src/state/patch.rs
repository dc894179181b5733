//! What the state keeps of the patches on one object that isn't ours.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Key;
use super::secret_location::SecretLocation;
use crate::k8s::field_set;
use crate::k8s::object::ObjectId;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PatchRecord {
    pub id: ObjectId,
    /// The set of fields that the patches set or remove.
    pub touched: Value,
    /// Those that the object didn't have, and so loses again when the patch leaves.
    pub added: Value,
    /// None while a run has set out to write, and hasn't recorded success.
    pub applied: Option<AppliedPatch>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<SecretLocation>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct AppliedPatch {
    /// Of the patches.
    pub hash: String,
    /// Of the values that they left.
    pub fingerprint: String,
}

impl PatchRecord {
    fn fingerprint(&self, key: &Key, live: &Value) -> String {
        key.hash(&field_set::extract(&self.touched, live).unwrap_or_default())
    }

    /// `live` is the object as the patches with this hash have left it.
    pub fn applied_to(mut self, live: &Value, hash: &str, key: &Key) -> Self {
        let (hash, fingerprint) = (hash.into(), self.fingerprint(key, live));
        self.applied = Some(AppliedPatch { hash, fingerprint });
        self
    }

    pub fn is_intact(&self, key: &Key, live: &Value) -> bool {
        self.applied
            .as_ref()
            .is_some_and(|applied| applied.fingerprint == self.fingerprint(key, live))
    }
}
