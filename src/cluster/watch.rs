//! Follows one object, across dropped connections and expired versions.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, timeout_at};

use super::api::{JSON, absent_as_none, query};
use super::connection::Body;
use super::transport::Request;
use super::{Api, ApiResult, ErrorKind};
use crate::json::Fields;
use crate::object::{Kind, ObjectId};
use crate::retry::Backoff;

/// A proxy can hold a watch open and pass none of its events on, so silence is checked by a read.
const LONGEST_SILENCE: Duration = Duration::from_secs(4);

enum Position {
    /// From the object as it is now, which comes as the first event.
    Current,
    After(String),
    /// The history is gone, so only a read can tell whether the object is.
    Lost,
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
}

#[derive(Deserialize)]
struct Event<'e> {
    r#type: String,
    #[serde(borrow)]
    object: BTreeMap<String, &'e RawValue>,
}

/// Leaves out a CRD's spec, which takes megabytes as a tree and has no bearing on any wait.
fn parse_event(line: &[u8], id: &ObjectId) -> serde_json::Result<(String, Value)> {
    let event: Event<'_> = serde_json::from_slice(line)?;
    let wanted = event
        .object
        .into_iter()
        .filter(|(field, _)| field != "spec" || !id.is(Kind::Crd));
    let fields = wanted.map(|(field, raw)| Ok((field, serde_json::from_str(raw.get())?)));
    Ok((event.r#type, Value::Object(fields.collect::<serde_json::Result<_>>()?)))
}

impl<'a> Watch<'a> {
    /// With `since`, no change after that sighting is missed, even if the object then vanishes at once.
    pub fn new(api: &'a Api, id: &ObjectId, since: Option<&Value>) -> Self {
        let position = since.map_or(Position::Current, |seen| {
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
                    (self.position, self.stream) = (Position::Lost, None);
                    self.buffer.clear();
                    backoff.pause(None).await;
                    continue;
                };
                self.position = Position::After(object.text("/metadata/resourceVersion").into());
                return Ok((change != "DELETED").then_some(object));
            }
            match (&mut self.stream, &self.position) {
                (None, Position::Lost) => return self.read().await,
                (None, _) => self.open(&mut backoff).await?,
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

    async fn open(&mut self, backoff: &mut Backoff) -> ApiResult<()> {
        let version = if let Position::After(version) = &self.position {
            version
        } else {
            ""
        };
        let request = self.request(&[
            ("watch", "true"),
            ("resourceVersion", version),
            ("timeoutSeconds", "240"),
        ])?;
        let slot = self.api.watch_slots.acquire().await.ok();
        match self.api.transport.stream(&request).await {
            Ok(response) => self.stream = Some((response, slot)),
            Err(error) if error.kind == ErrorKind::Expired => self.position = Position::Lost,
            // The kind's CRD isn't established yet.
            Err(error) if error.is_not_found() => {
                backoff.pause(None).await;
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn read(&mut self) -> ApiResult<Option<Value>> {
        let Some(list) = absent_as_none(self.api.transport.json(&self.request(&[])?).await)? else {
            return Ok(None);
        };
        // What the old stream still has to say is older than this.
        self.stream = None;
        self.buffer.clear();
        self.position = Position::After(list.text("/metadata/resourceVersion").into());
        Ok(list.items("/items").first().cloned())
    }
}
