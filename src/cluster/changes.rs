//! Follows a whole list, for as long as one connection lasts.

use futures::stream::{self, Stream, StreamExt};
use http::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::api::query;
use super::connection::Body;
use super::{Api, Detail};
use crate::k8s::object::ObjectId;

/// What a watch on a whole list has to tell.
pub enum Update<T> {
    Modified(T),
    /// An object came or went, or can't be read.
    Other,
}

impl Api {
    /// The changes to a list since `version`. A watch that fails just ends, so the caller needs a time limit of its own.
    pub fn changes<T: DeserializeOwned>(
        &self,
        all: ObjectId,
        version: &str,
    ) -> impl Stream<Item = Update<T>> + use<'_, T> {
        let query = query(&[
            ("watch", "true"),
            ("resourceVersion", version),
            ("timeoutSeconds", "240"),
        ]);
        let opened = async move {
            let request = self.request(Method::GET, &all, &query, Detail::Full, None).ok()?;
            self.transport.stream(&request).await.ok()
        };
        let next = |(mut body, mut buffer): (Option<Body>, Vec<u8>)| async move {
            let line = next_line(body.as_mut()?, &mut buffer).await?;
            let event: Event<'_> = serde_json::from_slice(&line).ok()?;
            let change = match event.r#type {
                "ERROR" => return None,
                "MODIFIED" => serde_json::from_str(event.object.get()).map_or(Update::Other, Update::Modified),
                _ => Update::Other,
            };
            Some((change, (body, buffer)))
        };
        stream::once(opened).flat_map(move |body| stream::unfold((body, Vec::new()), next))
    }
}

#[derive(Deserialize)]
struct Event<'e> {
    r#type: &'e str,
    #[serde(borrow)]
    object: &'e RawValue,
}

async fn next_line(body: &mut Body, buffer: &mut Vec<u8>) -> Option<Vec<u8>> {
    loop {
        if let Some(end) = memchr::memchr(b'\n', buffer) {
            return Some(buffer.drain(..=end).collect());
        }
        buffer.extend_from_slice(&body.chunk().await.ok()??);
    }
}
