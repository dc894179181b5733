//! From the config to the objects that should exist. One pipeline serves `render`, `plan` and `up`.

mod cache;
mod chart_patches;
mod chart_source;
pub mod checks;
pub mod cluster_view;
mod desired;
pub mod hook;
pub mod ignore;
mod lint;
mod object;
pub mod patches;
mod pipeline;
mod prepare;
mod release;
mod repeated_items;
mod repeats;
mod revision;
pub mod sections;
mod sync_hooks;

pub use cache::Memory;
pub use chart_source::NO_CHART;
pub use desired::{Content, Desired, DesiredUnit, HandedOver, Rendering};
pub use object::{Object, Role};
pub use pipeline::{Against, run};
pub use release::ConfiguredRelease;
pub use revision::Occasion;
