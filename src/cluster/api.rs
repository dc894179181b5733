//! Reading objects of any kind.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use anyhow::Result;
use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::Semaphore;

use super::transport::{Request, Transport};
use super::writes::{APPLY, APPLY_PARAMETERS, Gate, MERGE_PARAMETERS, merge_type};
use super::{ApiError, ApiResult, Discovery, Endpoint, ErrorKind, Resource};
use crate::k8s::object::{MANAGER, ObjectId};
use crate::net::retry::Backoff;
use crate::support::error::with_hint;
use crate::support::json::Fields;
use crate::support::progress::Progress;

pub(super) const JSON: &str = "application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const PAGE_SIZE: &str = "1500";
const MAX_WATCHES: usize = 32;

/// How much of an object to ask for. A CRD can run to a megabyte, and its metadata is usually enough.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    Metadata,
    Full,
}

#[derive(Deserialize)]
struct Page<'p> {
    metadata: ListMeta,
    #[serde(borrow)]
    items: Vec<&'p RawValue>,
}

pub struct Api {
    pub endpoint: Endpoint,
    /// Words for how the cluster was chosen.
    pub origin: String,
    pub(super) transport: Transport,
    pub(super) watch_slots: Semaphore,
    discovery: RwLock<Arc<Discovery>>,
}

pub(super) fn query<'q>(pairs: impl IntoIterator<Item = &'q (&'q str, &'q str)>) -> String {
    let present = pairs.into_iter().filter(|(_, value)| !value.is_empty());
    form_urlencoded::Serializer::new(String::new())
        .extend_pairs(present)
        .finish()
}

pub(super) fn absent_as_none<T>(result: ApiResult<T>) -> ApiResult<Option<T>> {
    result
        .map(Some)
        .or_else(|error| if error.is_not_found() { Ok(None) } else { Err(error) })
}

impl Api {
    pub(super) fn new(transport: Transport, endpoint: Endpoint, origin: String) -> Self {
        let discovery = RwLock::new(Arc::new(Discovery::built_in()));
        Self {
            endpoint,
            origin,
            transport,
            watch_slots: Semaphore::new(MAX_WATCHES),
            discovery,
        }
    }

    pub fn progress(&self) -> &Progress {
        &self.transport.progress
    }

    pub fn discovery(&self) -> Arc<Discovery> {
        self.discovery.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn set_discovery(&self, discovery: Discovery) {
        *self.discovery.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(discovery);
    }

    pub async fn discover(&self) -> Result<()> {
        Discovery::read(&self.transport)
            .await
            .map(|discovery| self.set_discovery(discovery))
    }

    /// Runs a command's first reads. Access that was granted a moment ago takes a while to reach the cluster, so a
    /// refusal is waited out, for at most `limit`.
    pub async fn first_contact<T>(&self, limit: Duration, read: impl AsyncFn() -> Result<T>) -> Result<T> {
        let provider = &self.transport.credentials.provider;
        let habits = provider.habits();
        let mut backoff = Backoff::new(limit.min(habits.refusal));
        let task = self.progress().task("access to the cluster");
        let mut caller: Option<String> = None;
        loop {
            let error = match read().await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let refusal = match (error.downcast_ref::<ApiError>(), habits.hint_if_silent) {
                (Some(cause), _) if cause.is_refusal() => cause,
                (Some(cause), Some(hint)) if cause.kind == ErrorKind::Unreachable => {
                    return Err(with_hint(error, hint));
                }
                _ => return Err(error),
            };
            if caller.is_none() {
                caller = provider.caller().await;
            }
            let who = caller.clone().unwrap_or_else(|| format!("the user of {}", self.origin));
            task.pending(format!("{who} is refused: {refusal}"));
            if !backoff.pause(None).await {
                return Err(with_hint(
                    format!("the cluster refused {who}: {refusal}"),
                    habits.hint_if_refused,
                ));
            }
        }
    }

    pub(super) fn resource(&self, id: &ObjectId) -> ApiResult<Resource> {
        let message = || format!("the cluster doesn't serve {} {}", id.api_version, id.kind);
        let unknown = || ApiError::new(ErrorKind::NotFound, message());
        self.discovery().find(id).cloned().ok_or_else(unknown)
    }

    pub(super) fn request<'r>(
        &self,
        method: Method,
        id: &ObjectId,
        query: &str,
        detail: Detail,
        body: Option<(&'r str, &Value)>,
    ) -> ApiResult<Request<'r>> {
        let path = format!("{}?{query}", self.resource(id)?.path(id))
            .trim_end_matches('?')
            .into();
        let accept = match detail {
            Detail::Full => JSON,
            Detail::Metadata if id.name.is_empty() && method == Method::GET => METADATA_LIST,
            Detail::Metadata => METADATA,
        };
        let body = body.map(|(content_type, content)| (content_type, content.to_string().into()));
        Ok(Request {
            method,
            path,
            accept,
            body,
            gate: Gate::Queue,
        })
    }

    async fn send(
        &self,
        method: Method,
        id: &ObjectId,
        query: &str,
        detail: Detail,
        body: Option<(&str, &Value)>,
    ) -> ApiResult<Value> {
        self.transport
            .json(&self.request(method, id, query, detail, body)?)
            .await
    }

    /// The object, or with an empty name the whole list document.
    pub async fn get(&self, id: &ObjectId, detail: Detail) -> ApiResult<Option<Value>> {
        absent_as_none(self.send(Method::GET, id, "", detail, None).await)
    }

    /// `filter` is a `labelSelector` or `fieldSelector`. Each page is handed over as it comes.
    pub async fn list_pages(
        &self,
        all: &ObjectId,
        filter: (&str, &str),
        detail: Detail,
        mut take: impl FnMut(Vec<Value>),
    ) -> ApiResult<()> {
        let mut token = String::new();
        loop {
            let query = query(&[filter, ("limit", PAGE_SIZE), ("continue", &token)]);
            let Some(mut page) = absent_as_none(self.send(Method::GET, all, &query, detail, None).await)? else {
                return Ok(());
            };
            token = page.text("/metadata/continue").into();
            if let Some(Value::Array(items)) = page.get_mut("items").map(Value::take) {
                take(items);
            }
            if token.is_empty() {
                return Ok(());
            }
        }
    }

    pub async fn list(&self, all: &ObjectId, labels: &str, detail: Detail) -> ApiResult<Vec<Value>> {
        let mut items = Vec::new();
        self.list_pages(all, ("labelSelector", labels), detail, |page| items.extend(page))
            .await
            .map(|()| items)
    }

    /// Hands over each object's JSON, for a reader that keeps less than a whole tree. Returns the list's resourceVersion.
    pub async fn list_raw(
        &self,
        all: &ObjectId,
        mut take: impl FnMut(&str) -> serde_json::Result<()>,
    ) -> ApiResult<String> {
        let mut token = String::new();
        let unreadable = |error: serde_json::Error| ApiError::new(ErrorKind::Other, error);
        loop {
            let query = query(&[("limit", PAGE_SIZE), ("continue", &token)]);
            let request = self.request(Method::GET, all, &query, Detail::Full, None)?;
            let bytes = self.transport.bytes(&request).await?;
            let page: Page<'_> = serde_json::from_slice(&bytes).map_err(unreadable)?;
            for item in page.items {
                take(item.get()).map_err(unreadable)?;
            }
            token = page.metadata.continue_.unwrap_or_default();
            if token.is_empty() {
                return Ok(page.metadata.resource_version.unwrap_or_default());
            }
        }
    }

    pub async fn dry_run(&self, id: &ObjectId, body: &Value, detail: Detail) -> ApiResult<Value> {
        let query = query(&[&APPLY_PARAMETERS[..], &[("dryRun", "All")]].concat());
        self.send(Method::PATCH, id, &query, detail, Some((APPLY, body))).await
    }

    pub async fn dry_run_merge(&self, id: &ObjectId, patch: &Value) -> ApiResult<()> {
        let query = query(&[&MERGE_PARAMETERS[..], &[("dryRun", "All")]].concat());
        self.send(
            Method::PATCH,
            id,
            &query,
            Detail::Metadata,
            Some((merge_type(id), patch)),
        )
        .await?;
        Ok(())
    }

    /// Whether the object could be made anew. The server validates before it notices that the name is taken.
    pub async fn dry_run_create(&self, id: &ObjectId, body: &Value) -> ApiResult<()> {
        let query = query(&[
            ("fieldManager", MANAGER),
            ("dryRun", "All"),
            ("fieldValidation", "Strict"),
        ]);
        let created = self
            .send(Method::POST, &id.named(""), &query, Detail::Full, Some((JSON, body)))
            .await;
        created
            .map(drop)
            .or_else(|error| if error.is_conflict() { Ok(()) } else { Err(error) })
    }

    /// Whether the live object could become `body`, with nothing else left of it.
    pub async fn dry_run_replace(&self, id: &ObjectId, body: &Value, live: &Value) -> ApiResult<()> {
        let mut body = body.clone();
        body["metadata"]["resourceVersion"] = live.at("/metadata/resourceVersion").clone();
        let query = query(&[("fieldManager", MANAGER), ("dryRun", "All")]);
        self.send(Method::PUT, id, &query, Detail::Metadata, Some((JSON, &body)))
            .await?;
        Ok(())
    }

    pub async fn log_tail(&self, pod: &ObjectId, container: &str, is_previous: bool) -> Option<String> {
        let previous = is_previous.to_string();
        let query = query(&[
            ("container", container),
            ("tailLines", "300"),
            ("limitBytes", "1048576"),
            ("previous", &previous),
        ]);
        let request = Request::get(format!("{}/log?{query}", self.resource(pod).ok()?.path(pod)), "*/*");
        // A node that can't be reached answers 500, which isn't worth waiting out for a diagnosis.
        let log = tokio::time::timeout(Duration::from_secs(2), self.transport.bytes(&request))
            .await
            .ok()?
            .ok()?;
        Some(String::from_utf8_lossy(&log).into_owned())
    }
}
