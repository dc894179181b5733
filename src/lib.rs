//! argoboot takes a new Kubernetes cluster to a working Argo CD.
//!
//! The product is the binary. This library is how it is laid out and tested, and is not a stable interface.
//! Modules import only from those listed below them.

#![warn(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::print_stdout,
    clippy::print_stderr
)]

pub mod cli;

mod ui;

mod commands;

mod migrate;

mod apply;

mod plan;

mod ready;

mod render;

mod live;

mod argocd;

mod state;

mod cluster;

pub mod helm;

pub mod config;

// Shared by every layer.
mod k8s;
mod net;
pub mod secrets;
mod support;
pub mod yaml;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const USER_AGENT: &str = concat!("argoboot/", env!("CARGO_PKG_VERSION"));
