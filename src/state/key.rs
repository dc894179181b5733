//! Keyed hashing. A hash that leaves the state, in a log or a bug report, reveals nothing about a weak password.

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::Sha256;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Key(#[serde(with = "hex::serde")] [u8; 32]);

impl Key {
    pub fn generate() -> Self {
        Self(rand::random())
    }

    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    pub fn bytes(&self) -> [u8; 32] {
        self.0
    }

    /// Maps print with their keys sorted, so equal values give equal bytes.
    pub fn derive(&self, value: &Value) -> [u8; 32] {
        let block: [u8; 64] = std::array::from_fn(|index| self.0.get(index).copied().unwrap_or(0));
        Hmac::<Sha256>::new(&block.into())
            .chain_update(value.to_string())
            .finalize()
            .into_bytes()
            .into()
    }

    pub fn hash(&self, value: &Value) -> String {
        hex::encode(self.derive(value))
    }
}
