//! Which kinds a cluster serves, and at which paths.

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::transport::{Request, Transport};
use crate::json::Fields;
use crate::object::{ObjectId, group_of};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
    application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json";

#[derive(Clone)]
pub struct Resource {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub is_namespaced: bool,
    pub can_list: bool,
}

#[derive(Clone, Default)]
pub struct Discovery {
    pub kube_version: String,
    /// Each group's preferred version comes first.
    pub resources: Vec<Resource>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GroupList {
    kind: String,
    items: Vec<Group>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    metadata: k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta,
    versions: Vec<GroupVersion>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GroupVersion {
    version: String,
    resources: Vec<Listed>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Listed {
    resource: String,
    response_kind: Option<ResponseKind>,
    scope: String,
    /// Null for the parent that the server makes up for a lone subresource.
    verbs: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseKind {
    kind: String,
}

impl Resource {
    fn of<K: k8s_openapi::Resource>(is_namespaced: bool) -> Self {
        let (api_version, kind, plural) = (K::API_VERSION.into(), K::KIND.into(), K::URL_PATH_SEGMENT.into());
        Self { api_version, kind, plural, is_namespaced, can_list: true }
    }

    /// What a CRD will serve once it is applied.
    pub fn from_crd(crd: &Value) -> impl Iterator<Item = Self> {
        crd.items("/spec/versions").iter().filter(|version| version["served"] == true).map(|version| Self {
            api_version: format!("{}/{}", crd.text("/spec/group"), version.text("/name")),
            kind: crd.text("/spec/names/kind").into(),
            plural: crd.text("/spec/names/plural").into(),
            is_namespaced: crd.text("/spec/scope") == "Namespaced",
            can_list: true,
        })
    }

    pub fn path(&self, id: &ObjectId) -> String {
        use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b':');
        let root = if self.api_version.contains('/') { "apis" } else { "api" };
        let mut path = format!("/{root}/{}", self.api_version);
        if self.is_namespaced && !id.namespace.is_empty() {
            path += &format!("/namespaces/{}", utf8_percent_encode(&id.namespace, ESCAPED));
        }
        format!("{path}/{}/{}", self.plural, utf8_percent_encode(&id.name, ESCAPED)).trim_end_matches('/').into()
    }
}

impl Discovery {
    /// Enough to read the state and register a cluster without waiting for discovery.
    pub fn built_in() -> Self {
        use k8s_openapi::api::{core::v1 as core, rbac::v1 as rbac};
        let resources = vec![
            Resource::of::<core::Secret>(true),
            Resource::of::<core::ServiceAccount>(true),
            Resource::of::<rbac::ClusterRole>(false),
            Resource::of::<rbac::ClusterRoleBinding>(false),
        ];
        Self { kube_version: String::new(), resources }
    }

    /// Three requests at once, however many groups there are. A broken group only comes back empty.
    pub(super) async fn read(transport: &Transport) -> Result<Self> {
        let requests = [
            Request::get("/api", AGGREGATED),
            Request::get("/apis", AGGREGATED),
            Request::get("/version", "application/json"),
        ];
        let (core, named, version) = tokio::try_join!(
            transport.bytes(&requests[0]),
            transport.bytes(&requests[1]),
            transport.json(&requests[2])
        )?;
        let mut discovery = Self { kube_version: version.text("/gitVersion").into(), resources: Vec::new() };
        for document in [core, named] {
            let list: GroupList = serde_json::from_slice(&document)?;
            ensure!(
                list.kind == "APIGroupDiscoveryList",
                "argoboot needs Kubernetes 1.27 or later, and this is {}",
                discovery.kube_version
            );
            list.items.into_iter().for_each(|group| discovery.add_group(group));
        }
        Ok(discovery)
    }

    fn add_group(&mut self, group: Group) {
        let prefix = group.metadata.name.filter(|name| !name.is_empty()).map(|name| name + "/").unwrap_or_default();
        for version in group.versions {
            self.resources.extend(version.resources.into_iter().filter_map(|listed| {
                Some(Resource {
                    api_version: format!("{prefix}{}", version.version),
                    kind: listed.response_kind.filter(|response| !response.kind.is_empty())?.kind,
                    plural: listed.resource,
                    is_namespaced: listed.scope == "Namespaced",
                    can_list: ["list", "patch"]
                        .iter()
                        .all(|verb| listed.verbs.iter().flatten().any(|known| known == verb)),
                })
            }));
        }
    }

    pub fn exact(&self, id: &ObjectId) -> Option<&Resource> {
        self.resources.iter().find(|resource| resource.kind == id.kind && resource.api_version == id.api_version)
    }

    /// The object's own version, or else the preferred one, since an inventory can outlive a version. An empty
    /// version, as a `wait` entry has, matches the kind in any group, or `KIND.GROUP`.
    pub fn find(&self, id: &ObjectId) -> Option<&Resource> {
        let (kind, group) = match id.kind.split_once('.') {
            Some((kind, group)) => (kind, Some(group)),
            None => (id.kind.as_str(), Some(id.group()).filter(|_| !id.api_version.is_empty())),
        };
        self.exact(id).or_else(|| {
            let mut of_kind = self.resources.iter().filter(|resource| resource.kind.eq_ignore_ascii_case(kind));
            of_kind.find(|resource| group.is_none_or(|group| group_of(&resource.api_version) == group))
        })
    }

    /// Returns whether anything was new.
    pub fn add_crd(&mut self, crd: &Value) -> bool {
        let is_new = |new: &Resource| self.exact(&ObjectId::all(&new.api_version, &new.kind, "")).is_none();
        let added: Vec<Resource> = Resource::from_crd(crd).filter(is_new).collect();
        self.resources.extend(added.iter().cloned());
        !added.is_empty()
    }

    /// As `.Capabilities.APIVersions` lists them.
    pub fn api_versions(&self) -> Vec<String> {
        let names =
            self.resources.iter().flat_map(|r| [r.api_version.clone(), format!("{}/{}", r.api_version, r.kind)]);
        names.collect::<std::collections::BTreeSet<String>>().into_iter().collect()
    }
}
