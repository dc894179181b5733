//! Talking to a cluster: finding it, logging in, discovery, requests and watches.

mod api;
mod connect;
mod credentials;
mod discovery;
pub mod eks;
mod error;
mod exec;
mod kubeconfig;
mod transport;
mod watch;

pub use api::{Api, Deletion, Detail, Propagation};
pub use connect::{Endpoint, Target};
pub use discovery::{Discovery, Resource};
pub use error::{ApiError, ApiResult};
pub use watch::Watch;
