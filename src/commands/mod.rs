//! Each command, as the list of its steps.

pub mod down;
pub mod password;
pub mod planning;
pub mod report;
pub mod session;
pub mod status;
pub mod up;

pub use session::{Asker, Session};
