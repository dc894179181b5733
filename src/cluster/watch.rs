//! Follows one object, across dropped connections and expired versions.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, timeout_at};

use super::api::{JSON, absent_as_none, query};
use super::connection::Body;
use super::transport::Request;
use super::{Api, ApiError, ApiResult, ErrorKind};
use crate::k8s::object::{Kind, ObjectId};
use crate::net::retry::Backoff;
use crate::support::json::Fields;

/// A proxy can hold a watch open and pass none of its events on, so silence is checked by a read.
const LONGEST_SILENCE: Duration = Duration::from_secs(4);

enum Position {
    /// A read has to come first. A watch with no version would start from the server's cache, which can be older than
    /// our own last write.
    Unknown,
    After(String),
    /// The kind's CRD isn't established yet.
    NotServed,
}

pub struct Watch<'a> {
    api: &'a Api,
    id: ObjectId,
    /// A `fieldSelector` or a `labelSelector`.
    filter: (&'static str, String),
    position: Position,
    stream: Option<(Body, Option<SemaphorePermit<'a>>)>,
    buffer: Vec<u8>,
    last_heard: Instant,
    /// Between looks for a kind that isn't served.
    patience: Backoff,
}

type RawObject<'o> = BTreeMap<String, &'o RawValue>;

#[derive(Deserialize)]
struct Event<'e> {
    r#type: String,
    #[serde(borrow)]
    object: RawObject<'e>,
}

#[derive(Deserialize)]
struct List<'l> {
    metadata: Value,
    #[serde(borrow)]
    items: Vec<RawObject<'l>>,
}

/// Leaves out a CRD's spec, which takes megabytes as a tree and has no bearing on any wait.
fn parse_object(raw: RawObject<'_>, id: &ObjectId) -> serde_json::Result<Value> {
    let mut object = Map::new();
    for (field, json) in raw {
        if field != "spec" || !id.is(Kind::Crd) {
            object.insert(field, serde_json::from_str(json.get())?);
        }
    }
    Ok(object.into())
}

fn parse_event(line: &[u8], id: &ObjectId) -> serde_json::Result<(String, Value)> {
    let event: Event<'_> = serde_json::from_slice(line)?;
    Ok((event.r#type, parse_object(event.object, id)?))
}

/// Its version, and its first object.
fn parse_list(body: &[u8], id: &ObjectId) -> serde_json::Result<(String, Option<Value>)> {
    let list: List<'_> = serde_json::from_slice(body)?;
    let first = list.items.into_iter().next().map(|raw| parse_object(raw, id));
    Ok((list.metadata.text("/resourceVersion").into(), first.transpose()?))
}

impl<'a> Watch<'a> {
    /// With `since`, no change after that sighting is missed, even if the object then vanishes at once.
    pub fn new(api: &'a Api, id: &ObjectId, since: Option<&Value>) -> Self {
        let position = since.map_or(Position::Unknown, |seen| {
            Position::After(seen.text("/metadata/resourceVersion").into())
        });
        Self {
            api,
            id: id.clone(),
            filter: ("fieldSelector", format!("metadata.name={}", id.name)),
            position,
            stream: None,
            buffer: Vec::new(),
            last_heard: Instant::now(),
            patience: Backoff::new(Duration::MAX),
        }
    }

    /// Follows whichever of `all` have these labels.
    pub fn by_labels(api: &'a Api, all: &ObjectId, labels: String) -> Self {
        Self {
            filter: ("labelSelector", labels),
            ..Self::new(api, all, None)
        }
    }

    /// The object when it next changes or is read again, or `None` if it is gone. Nothing is lost if the future is dropped.
    pub async fn next(&mut self) -> ApiResult<Option<Value>> {
        let heard = match timeout_at(self.last_heard + LONGEST_SILENCE, self.listen()).await {
            Ok(heard) => heard,
            Err(_) => self.read().await,
        };
        self.last_heard = Instant::now();
        heard
    }

    async fn listen(&mut self) -> ApiResult<Option<Value>> {
        let mut backoff = Backoff::new(Duration::MAX);
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.buffer) {
                let event = parse_event(self.buffer.drain(..=end).as_slice(), &self.id);
                let Some((change, object)) = event.ok().filter(|(change, _)| change != "ERROR") else {
                    (self.position, self.stream) = (Position::Unknown, None);
                    self.buffer.clear();
                    backoff.pause(None).await;
                    continue;
                };
                self.position = Position::After(object.text("/metadata/resourceVersion").into());
                return Ok((change != "DELETED").then_some(object));
            }
            match (&mut self.stream, &self.position) {
                (None, Position::Unknown) => return self.read().await,
                (None, Position::NotServed) => {
                    self.patience.pause(None).await;
                    return self.read().await;
                }
                (None, Position::After(version)) => self.open(&version.clone()).await?,
                (Some((response, _)), _) => match response.chunk().await {
                    Ok(Some(chunk)) => self.buffer.extend_from_slice(&chunk),
                    Ok(None) | Err(_) => {
                        self.stream = None;
                        self.buffer.clear();
                        backoff.pause(None).await;
                    }
                },
            }
        }
    }

    fn request(&self, parameters: &[(&str, &str)]) -> ApiResult<Request<'static>> {
        let query = query([(self.filter.0, self.filter.1.as_str())].iter().chain(parameters));
        Ok(Request::get(
            format!("{}?{query}", self.api.resource(&self.id)?.path(&self.id.named(""))),
            JSON,
        ))
    }

    async fn open(&mut self, version: &str) -> ApiResult<()> {
        let request = self.request(&[
            ("watch", "true"),
            ("resourceVersion", version),
            ("timeoutSeconds", "240"),
        ])?;
        let slot = self.api.watch_slots.acquire().await.ok();
        match self.api.transport.stream(&request).await {
            Ok(response) => self.stream = Some((response, slot)),
            Err(error) if error.kind == ErrorKind::Expired => self.position = Position::Unknown,
            Err(error) if error.is_not_found() => self.position = Position::NotServed,
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn read(&mut self) -> ApiResult<Option<Value>> {
        let listed = absent_as_none(self.api.transport.bytes(&self.request(&[])?).await)?;
        // What the old stream still has to say is older than this.
        self.stream = None;
        self.buffer.clear();
        let Some(body) = listed else {
            self.position = Position::NotServed;
            return Ok(None);
        };
        let (version, object) = parse_list(&body, &self.id).map_err(|error| ApiError::new(ErrorKind::Other, error))?;
        self.position = Position::After(version);
        Ok(object)
    }
}
