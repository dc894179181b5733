//! The only code that writes to a cluster, the state and its lock apart.

mod cascade;
pub mod dry_run;
mod execute;
mod hooks;
mod orphan;
pub mod prepare;
pub mod reclaim;
pub mod refresh;
mod remove;
mod runner;
mod stuck_pods;
mod take_fields;
pub mod teardown;
mod tree_wait;
mod writer;

pub use execute::{Executor, Ledger};
pub use remove::Spared;
pub use writer::Writer;
