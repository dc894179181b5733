//! The objects as they were read. What hasn't been read is never taken for absent.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail};
use serde_json::Value;

use crate::argocd::{Apps, Home};
use crate::cluster::Detail;
use crate::k8s::object::ObjectId;

#[derive(Clone)]
pub struct Snapshot {
    /// The bootstrap whose label most of the objects carry.
    pub(super) bootstrap: String,
    /// Shared between copies, since a whole CRD takes megabytes.
    pub(super) objects: BTreeMap<ObjectId, Option<(Detail, Arc<Value>)>>,
    pub apps: Apps,
}

#[derive(Clone, Copy)]
pub enum Seen<'s> {
    NotRead,
    Absent,
    /// An object with nothing but its `metadata`.
    Metadata(&'s Value),
    Whole(&'s Value),
}

impl Snapshot {
    pub fn empty(bootstrap: &str, home: Home) -> Self {
        Self {
            bootstrap: bootstrap.into(),
            objects: BTreeMap::new(),
            apps: Apps::unread(home),
        }
    }

    pub fn seen(&self, id: &ObjectId) -> Seen<'_> {
        match self.objects.get(id) {
            None => Seen::NotRead,
            Some(None) => Seen::Absent,
            Some(Some((Detail::Metadata, object))) => Seen::Metadata(object),
            Some(Some((Detail::Full, object))) => Seen::Whole(object),
        }
    }

    /// For a decision that reads only metadata. `None` means that the object doesn't exist.
    pub fn metadata(&self, id: &ObjectId) -> Result<Option<&Value>> {
        match self.seen(id) {
            Seen::NotRead => bail!("{id} wasn't read, which is a fault in argoboot"),
            Seen::Absent => Ok(None),
            Seen::Metadata(object) | Seen::Whole(object) => Ok(Some(object)),
        }
    }

    /// For a decision that reads an object's content. `None` means that the object doesn't exist.
    pub fn whole(&self, id: &ObjectId) -> Result<Option<&Value>> {
        match self.seen(id) {
            Seen::NotRead | Seen::Metadata(_) => bail!("{id} wasn't read whole, which is a fault in argoboot"),
            Seen::Absent => Ok(None),
            Seen::Whole(object) => Ok(Some(object)),
        }
    }

    pub fn exists(&self, id: &ObjectId) -> Result<bool> {
        Ok(self.metadata(id)?.is_some())
    }

    /// For what is only shown, or only saves a request. No guard may use this.
    pub fn if_whole(&self, id: &ObjectId) -> Option<&Value> {
        if let Seen::Whole(object) = self.seen(id) {
            Some(object)
        } else {
            None
        }
    }

    /// As `if_whole`, for an object's metadata.
    pub fn if_read(&self, id: &ObjectId) -> Option<&Value> {
        self.objects.get(id)?.as_ref().map(|(_, object)| &**object)
    }

    pub fn is_absent(&self, id: &ObjectId) -> bool {
        matches!(self.seen(id), Seen::Absent)
    }

    /// An object in a namespace shows that it exists, with no request for it.
    pub fn has_any_in(&self, namespace: &str) -> bool {
        self.objects
            .iter()
            .any(|(id, object)| id.namespace == namespace && object.is_some())
    }

    pub fn set(&mut self, id: ObjectId, detail: Detail, object: Option<Value>) {
        self.objects.insert(id, object.map(|object| (detail, Arc::new(object))));
    }
}
