//! What takes a secret's place under `--no-secrets`.
//!
//! The config is rendered with each of two sets. Whatever differs between the results depends on a secret, however it
//! got there.

use sha2::{Digest, Sha256};

const MARK: &str = "unknownsecret";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StandIns {
    First,
    Second,
}

impl StandIns {
    /// It passes for a name, a host and base64. The two sets differ in length too.
    pub fn text(self, label: &str) -> String {
        let (set, digits) = if self == Self::First { ('a', 18) } else { ('b', 26) };
        let digest = hex::encode(Sha256::digest(format!("{set}{label}")));
        format!("{set}{MARK}{}", &digest[..digits])
    }

    /// For a value that SOPS says is of this type. None if that is text.
    pub fn scalar(self, kind: &str) -> Option<&'static str> {
        match (kind, self) {
            ("bool", Self::First) => Some("true"),
            ("bool", Self::Second) => Some("false"),
            ("int" | "float", Self::First) => Some("1"),
            ("int" | "float", Self::Second) => Some("2"),
            _ => None,
        }
    }
}

/// Nothing can be checked about the form of such a text.
pub fn is_in(text: &str) -> bool {
    text.contains(MARK)
}
