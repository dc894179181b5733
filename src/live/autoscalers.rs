//! The autoscalers that are in the cluster, whoever made them.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use serde_json::Value;

use crate::cluster::{Api, Detail};
use crate::k8s::object::ObjectId;

/// None if this identity may not list them. KEDA works through these too.
pub async fn read(api: &Api, namespaces: &BTreeSet<String>) -> Result<Option<Vec<Value>>> {
    let mut kinds = Vec::new();
    for namespace in namespaces {
        kinds.push(ObjectId::all("autoscaling/v2", "HorizontalPodAutoscaler", namespace));
    }
    match try_join_all(kinds.iter().map(|all| api.list(all, "", Detail::Full))).await {
        Err(error) if error.is_refusal() => Ok(None),
        listed => Ok(Some(listed.context("can't list the autoscalers")?.concat())),
    }
}
