//! The only code that writes to a cluster.

pub mod cascade;
pub mod dry_run;
pub mod execute;
pub mod orphan;
pub mod reclaim;
pub mod refresh;
pub mod remove;
pub mod tree_wait;
pub mod writer;
