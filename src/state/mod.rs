//! What argoboot keeps in the cluster: the state, and the lock that guards it.

mod fingerprint;
mod format;
mod key;
mod lock;
mod migrate;
pub mod secret_location;
mod store;

pub use fingerprint::{Probe, our_fields};
pub use format::{Entry, Release, State, Unit};
pub use key::Key;
pub use lock::Lock;
pub use store::{Bootstrap, STATE_LABEL, Stored};
