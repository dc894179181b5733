//! Charts: fetching, loading and rendering them as Helm 4.2 does.

mod archive;
mod builtins;
mod chart;
mod dependencies;
pub mod fetch;
mod folder;
mod functions;
mod offline;
mod render;
mod schema;
pub mod semver;
pub mod set;
mod template;
pub mod values;

pub use chart::{Chart, Files};
pub use functions::{Asked, ClusterView, Lookup, Seed, names as function_names};
pub use offline::{DEFAULT_KUBE_VERSION, Offline};
pub use render::{Document, Installation, Rendered, render};
