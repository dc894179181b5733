//! Talking to servers other than the cluster's, and what all connections share.

pub mod aws;
pub mod retry;
pub mod tls;
pub mod web;
