//! Talking to a cluster: finding it, logging in, discovery, requests and watches.

mod api;
mod changes;
mod connect;
mod connection;
mod credentials;
mod discovery;
mod error;
pub mod providers;
mod transport;
mod watch;
mod writes;

pub use api::{Api, Detail};
pub use changes::Update;
pub use connect::Endpoint;
pub use discovery::{Discovery, Resource};
pub use error::{ApiError, ApiResult, ErrorKind};
pub use providers::Target;
pub use watch::Watch;
pub use writes::{Deletion, Gate, Permit, Precondition, Propagation, Writes};
