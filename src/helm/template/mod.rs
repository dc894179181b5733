//! Go's template language, as Helm sets it up.
//!
//! The parser is our own because the published ones accept a missing or stray `{{ end }}` and drop text silently.

mod eval;
pub mod fields;
pub mod format;
mod lex;
mod parse;
mod syntax;
pub mod value;

pub use eval::Engine;

/// The most that one template, or one string in it, may come to.
pub const MAX_OUTPUT_BYTES: usize = 64 << 20;
