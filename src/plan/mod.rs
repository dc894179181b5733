//! What a run will do, and the decisions behind it.

pub mod consent;
pub mod decide;
pub mod diff;
pub mod graph;
pub mod model;
pub mod order;
