//! Taking over from Helm, Terraform and kubectl.

pub mod adopt;
mod detect;
mod duplicates;
pub mod helm_records;
pub mod import;
pub mod secret_references;
pub mod terraform;

pub use secret_references::as_template;
