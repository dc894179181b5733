//! What every layer knows of Kubernetes objects.

pub mod field_set;
pub mod object;
pub mod strategic_merge;
