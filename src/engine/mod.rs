//! Plans what has to change, and carries it out.
//!
//! `planner` reads and never writes, and `decide` and `order` do no I/O at all. Writes are in `execute`, `writer`
//! and `remove`, always under the lock that `session` holds.

mod adopt;
mod app_wait;
mod cascade;
mod consent;
mod decide;
pub mod diff;
pub mod down;
mod execute;
mod graph;
mod helm_records;
pub mod import;
mod live;
mod order;
mod orphan;
mod ownership;
pub mod password;
pub mod plan;
mod planner;
mod preflight;
mod rebuild;
mod reclaim;
mod refresh;
mod releases;
mod remove;
pub mod report;
mod secret_references;
mod session;
pub mod status;
mod terraform;
pub mod up;
mod wishes;
mod world;
mod writer;

pub use secret_references::as_template;
pub use session::{Asker, Session};
