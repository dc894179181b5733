//! The requests that change a cluster. They are kept apart from `Api`, so that it is plain who makes any.

use std::borrow::Cow;

use futures::future::BoxFuture;
use http::Method;
use serde_json::{Value, json};

use super::api::{JSON, absent_as_none, query};
use super::{Api, ApiResult, Detail, ErrorKind};
use crate::k8s::object::{MANAGER, ObjectId, PATCH_MANAGER};
use crate::support::json::Fields;

pub(super) const APPLY: &str = "application/apply-patch+yaml";

/// An apply refuses an unknown field whatever `fieldValidation` says. Any other setting only makes the server parse the
/// body again in search of a repeated key, which ours can't have.
pub(super) const APPLY_PARAMETERS: [(&str, &str); 3] = [
    ("fieldManager", MANAGER),
    ("force", "true"),
    ("fieldValidation", "Ignore"),
];

pub(super) const MERGE_PARAMETERS: [(&str, &str); 2] = [("fieldManager", PATCH_MANAGER), ("fieldValidation", "Strict")];

/// A custom resource takes no strategic merge.
pub(super) fn merge_type(id: &ObjectId) -> &'static str {
    if id.is_custom() {
        "application/merge-patch+json"
    } else {
        "application/strategic-merge-patch+json"
    }
}

/// The right to write, which can run out while a request waits its turn.
pub trait Permit: Sync {
    /// Returns once it is known to hold still, or with why it doesn't.
    fn confirm(&self) -> BoxFuture<'_, Result<(), String>>;
}

/// What a request has to pass before it is sent.
#[derive(Clone, Copy)]
pub enum Gate<'g> {
    /// It waits its turn.
    Queue,
    /// It waits its turn and then for the permit, on every attempt.
    Permit(&'g dyn Permit),
    /// It goes at once. The lock's renewal mustn't queue behind the writes that depend on it.
    Open,
}

/// What deleting an object does to those it owns.
#[derive(Clone, Copy, Debug)]
pub enum Propagation {
    Background,
    Foreground,
    Orphan,
}

/// What an object has to be for a delete to go ahead.
#[derive(Clone, Copy)]
pub enum Precondition<'p> {
    None,
    Uid(&'p str),
    /// Exactly as it was when this was read.
    Unchanged(&'p Value),
}

pub enum Deletion {
    Gone,
    /// The object as it stands, held by a finalizer or a grace period.
    Started(Value),
    /// It doesn't meet the precondition.
    Changed,
    /// The server has no such version of its kind, which says nothing of the object.
    NotServed,
}

#[derive(Clone, Copy)]
pub struct Writes<'w> {
    api: &'w Api,
    gate: Gate<'w>,
}

impl Api {
    pub fn for_writing<'w>(&'w self, gate: Gate<'w>) -> Writes<'w> {
        Writes { api: self, gate }
    }
}

impl Writes<'_> {
    async fn send(
        &self,
        method: Method,
        id: &ObjectId,
        parameters: &[(&str, &str)],
        detail: Detail,
        body: (&str, &Value),
    ) -> ApiResult<Value> {
        let mut request = self.api.request(method, id, &query(parameters), detail, Some(body))?;
        request.gate = self.gate;
        self.api.transport.json(&request).await
    }

    /// A read that passes the same gate, to learn why a write failed.
    pub async fn read_back(&self, id: &ObjectId) -> ApiResult<Option<Value>> {
        let mut request = self.api.request(Method::GET, id, "", Detail::Full, None)?;
        request.gate = self.gate;
        absent_as_none(self.api.transport.json(&request).await)
    }

    /// A forced server-side apply: a field of ours that someone changed is taken back.
    pub async fn apply(&self, id: &ObjectId, body: &Value, detail: Detail) -> ApiResult<Value> {
        self.send(Method::PATCH, id, &APPLY_PARAMETERS, detail, (APPLY, body))
            .await
    }

    /// Patches an object that isn't ours. Unlike an apply, this can neither create it nor replace a map as a whole.
    pub async fn merge(&self, id: &ObjectId, patch: &Value) -> ApiResult<Value> {
        self.send(
            Method::PATCH,
            id,
            &MERGE_PARAMETERS,
            Detail::Full,
            (merge_type(id), patch),
        )
        .await
    }

    /// Creates the object, or replaces it if `body` has a resourceVersion. Either fails if someone got there first.
    pub async fn put_exclusively(&self, body: &Value) -> ApiResult<Value> {
        let id = ObjectId::of(body);
        let is_new = body.at("/metadata/resourceVersion").is_null();
        let (method, target) = if is_new {
            (Method::POST, id.named(""))
        } else {
            (Method::PUT, id)
        };
        self.send(
            method,
            &target,
            &[("fieldManager", MANAGER)],
            Detail::Full,
            (JSON, body),
        )
        .await
    }

    /// A merge patch. With a resourceVersion in it, it fails if the object has changed.
    pub async fn patch(&self, id: &ObjectId, manager: &str, patch: &Value) -> ApiResult<()> {
        let body = ("application/merge-patch+json", patch);
        self.send(Method::PATCH, id, &[("fieldManager", manager)], Detail::Metadata, body)
            .await?;
        Ok(())
    }

    /// Changes what apply can't reach, reading again if the object changes meanwhile. `edit` sees the metadata, and
    /// returns a merge patch, or `None` if there is nothing to do.
    pub async fn edit(
        &self,
        id: &ObjectId,
        known: Option<&Value>,
        edit: impl Fn(&Value) -> Option<Value>,
    ) -> ApiResult<()> {
        let mut live = match known {
            Some(known) => Some(Cow::Borrowed(known)),
            None => self.api.get(id, Detail::Metadata).await?.map(Cow::Owned),
        };
        while let Some(object) = &live
            && let Some(mut patch) = edit(object)
        {
            patch["metadata"]["resourceVersion"] = object.at("/metadata/resourceVersion").clone();
            match absent_as_none(self.patch(id, MANAGER, &patch).await) {
                Ok(_) => break,
                Err(error) if error.is_conflict() => live = self.api.get(id, Detail::Metadata).await?.map(Cow::Owned),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub async fn delete(
        &self,
        id: &ObjectId,
        precondition: Precondition<'_>,
        propagation: Propagation,
    ) -> ApiResult<Deletion> {
        let preconditions = match precondition {
            Precondition::None => json!({}),
            Precondition::Uid(uid) => json!({"uid": uid}),
            Precondition::Unchanged(seen) => {
                json!({"uid": seen.uid(), "resourceVersion": seen.at("/metadata/resourceVersion")})
            }
        };
        let options = json!({"propagationPolicy": format!("{propagation:?}"), "preconditions": preconditions});
        match self.send(Method::DELETE, id, &[], Detail::Full, (JSON, &options)).await {
            Ok(object) if object.is_being_deleted() => Ok(Deletion::Started(object)),
            Ok(_) => Ok(Deletion::Gone),
            Err(error) if error.kind == ErrorKind::NotServed => Ok(Deletion::NotServed),
            Err(error) if error.is_not_found() => Ok(Deletion::Gone),
            Err(error) if error.is_conflict() => Ok(Deletion::Changed),
            Err(error) => Err(error),
        }
    }
}
