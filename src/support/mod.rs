//! What any program needs.

pub mod cache;
pub mod error;
pub mod json;
pub mod program;
pub mod progress;
pub mod suggest;
