//! The cluster as it is, and whose each object is. Nothing here writes.

pub mod autoscalers;
mod dependents;
mod hand_over;
mod head_start;
pub mod ownership;
mod reading;
pub mod recovery;
pub mod sets;
mod snapshot;
pub mod stuck_pods;

pub use dependents::Dependents;
pub use hand_over::Syncing;
pub use head_start::HeadStart;
pub use reading::{Wanted, detail_for, wanted_for_login};
pub use snapshot::{Seen, Snapshot};
