//! The cluster as it is, and whose each object is.

pub mod ownership;
pub mod recovery;
pub mod snapshot;
