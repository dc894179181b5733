//! What argoboot keeps in the cluster: the state, and the lock that guards it.

mod check;
mod fingerprint;
mod format;
mod jobs;
mod key;
mod lock;
mod migrate;
mod patch;
mod release;
pub mod secret_location;
mod store;
mod turn;

pub use check::{Check, Depth, Rule};
pub use fingerprint::{Probe, is_our_entry, our_fields, placeholder_keys};
pub use format::{Entry, Lifecycle, Overlay, State, Unit, UnitId, UnitKind};
pub use jobs::JobOutcome;
pub use key::Key;
pub use lock::Lock;
pub use patch::PatchRecord;
pub use release::{Answers, ChartPin, HookEvent, ReleaseId, ReleaseRecord, SeedUse, SharedObject};
pub use store::{Bootstrap, STATE_LABEL, Stored};
pub use turn::Turn;
