//! Each command, as the list of its steps.

mod approval;
pub mod down;
pub mod login;
mod notes;
pub mod password;
pub mod plan;
mod planning;
pub mod render;
pub mod report;
mod reviewed;
pub mod rollback;
mod saved_plan;
pub mod session;
pub mod status;
mod status_of_apps;
pub mod up;

pub use planning::Options;
pub use saved_plan::SavedPlan;
pub use session::{Asker, Session};

/// For an error that comes before the first write.
const NOTHING_CHANGED: &str = "nothing was changed";
