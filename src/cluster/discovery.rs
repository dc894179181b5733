//! Which kinds a cluster serves, and at which paths.

use anyhow::{Result, ensure};
use kube::core::discovery::v2::{ACCEPT_AGGREGATED_DISCOVERY_V2, APIGroupDiscovery, APIGroupDiscoveryList};
use kube::core::{ApiResource, GroupVersionKind};
use serde_json::Value;

use super::transport::{Request, Transport};
use crate::k8s::object::ObjectId;
use crate::support::json::Fields;

#[derive(Clone)]
pub struct Resource {
    pub api: ApiResource,
    pub is_namespaced: bool,
    /// Whether argoboot could have applied one, and can look for it.
    pub can_list: bool,
}

#[derive(Clone, Default)]
pub struct Discovery {
    pub kube_version: String,
    /// Each group's preferred version comes first.
    pub resources: Vec<Resource>,
}

impl Resource {
    fn new(group: &str, version: &str, kind: &str, plural: &str, scope: &str) -> Self {
        let api = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural);
        Self {
            api,
            is_namespaced: scope == "Namespaced",
            can_list: true,
        }
    }

    fn of<K: k8s_openapi::Resource>(scope: &str) -> Self {
        Self::new(K::GROUP, K::VERSION, K::KIND, K::URL_PATH_SEGMENT, scope)
    }

    /// What a CRD will serve once it is applied.
    pub fn from_crd(crd: &Value) -> impl Iterator<Item = Self> {
        let [group, kind, plural, scope] =
            ["/spec/group", "/spec/names/kind", "/spec/names/plural", "/spec/scope"].map(|field| crd.text(field));
        let served = crd
            .items("/spec/versions")
            .iter()
            .filter(|version| version["served"] == true);
        served.map(move |version| Self::new(group, version.text("/name"), kind, plural, scope))
    }

    /// Stands for all of its objects.
    pub fn all(&self) -> ObjectId {
        ObjectId::all(&self.api.api_version, &self.api.kind, "")
    }

    pub fn path(&self, id: &ObjectId) -> String {
        use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b':');
        let root = if self.api.api_version.contains('/') {
            "apis"
        } else {
            "api"
        };
        let mut path = format!("/{root}/{}", self.api.api_version);
        if self.is_namespaced && !id.namespace.is_empty() {
            path += &format!("/namespaces/{}", utf8_percent_encode(&id.namespace, ESCAPED));
        }
        format!("{path}/{}/{}", self.api.plural, utf8_percent_encode(&id.name, ESCAPED))
            .trim_end_matches('/')
            .into()
    }
}

impl Discovery {
    /// Enough to read the state and Argo CD's usual objects, and to register a cluster, without waiting for discovery.
    pub fn built_in() -> Self {
        use k8s_openapi::api::{apps::v1 as apps, core::v1 as core, rbac::v1 as rbac};
        use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
        let of_argocd = |kind: &str, plural: &str| Resource::new("argoproj.io", "v1alpha1", kind, plural, "Namespaced");
        let resources = vec![
            Resource::of::<core::ConfigMap>("Namespaced"),
            Resource::of::<core::Namespace>("Cluster"),
            Resource::of::<core::Secret>("Namespaced"),
            Resource::of::<core::Service>("Namespaced"),
            Resource::of::<core::ServiceAccount>("Namespaced"),
            Resource::of::<apps::Deployment>("Namespaced"),
            Resource::of::<apps::StatefulSet>("Namespaced"),
            Resource::of::<rbac::Role>("Namespaced"),
            Resource::of::<rbac::RoleBinding>("Namespaced"),
            Resource::of::<rbac::ClusterRole>("Cluster"),
            Resource::of::<rbac::ClusterRoleBinding>("Cluster"),
            Resource::of::<CustomResourceDefinition>("Cluster"),
            of_argocd("Application", "applications"),
            of_argocd("ApplicationSet", "applicationsets"),
            of_argocd("AppProject", "appprojects"),
        ];
        Self {
            kube_version: String::new(),
            resources,
        }
    }

    /// Three requests at once, however many groups there are. A broken group only comes back empty.
    pub(super) async fn read(transport: &Transport) -> Result<Self> {
        let requests = [
            Request::get("/api", ACCEPT_AGGREGATED_DISCOVERY_V2),
            Request::get("/apis", ACCEPT_AGGREGATED_DISCOVERY_V2),
            Request::get("/version", "application/json"),
        ];
        let (core, named, version) = tokio::try_join!(
            transport.bytes(&requests[0]),
            transport.bytes(&requests[1]),
            transport.json(&requests[2])
        )?;
        let mut discovery = Self {
            kube_version: version.text("/gitVersion").into(),
            resources: Vec::new(),
        };
        for document in [core, named] {
            // The server gives no verbs to the parent that it makes up for a lone subresource, which kube can't read.
            let text = String::from_utf8(document)?.replace(r#""verbs":null"#, r#""verbs":[]"#);
            let list: APIGroupDiscoveryList = serde_json::from_str(&text)?;
            for group in list.items {
                discovery.add_group(group);
            }
        }
        // An older server answers in another form, which has none of these fields.
        let version = &discovery.kube_version;
        ensure!(
            !discovery.resources.is_empty(),
            "argoboot needs Kubernetes 1.27 or later, and this is {version}"
        );
        Ok(discovery)
    }

    fn add_group(&mut self, group: APIGroupDiscovery) {
        let group_name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
        for served in group.versions {
            let version = served.version.unwrap_or_default();
            for listed in served.resources {
                let kind = listed
                    .response_kind
                    .and_then(|response| response.kind)
                    .unwrap_or_default();
                if kind.is_empty() {
                    continue;
                }
                let (plural, scope) = (listed.resource.unwrap_or_default(), listed.scope.unwrap_or_default());
                let can_list = ["list", "patch"]
                    .iter()
                    .all(|verb| listed.verbs.iter().any(|known| known == verb));
                self.resources.push(Resource {
                    can_list,
                    ..Resource::new(&group_name, &version, &kind, &plural, &scope)
                });
            }
        }
    }

    pub fn exact(&self, id: &ObjectId) -> Option<&Resource> {
        self.resources
            .iter()
            .find(|resource| resource.api.kind == id.kind && resource.api.api_version == id.api_version)
    }

    /// The object's own version, or else the preferred one, since an inventory can outlive a version. An empty
    /// version, as a `wait` entry has, matches the kind in any group, or `KIND.GROUP`.
    pub fn find(&self, id: &ObjectId) -> Option<&Resource> {
        let (kind, group) = match id.kind.split_once('.') {
            Some((kind, group)) => (kind, Some(group)),
            None => (
                id.kind.as_str(),
                Some(id.group()).filter(|_| !id.api_version.is_empty()),
            ),
        };
        self.exact(id).or_else(|| {
            let mut of_kind = self
                .resources
                .iter()
                .filter(|resource| resource.api.kind.eq_ignore_ascii_case(kind));
            of_kind.find(|resource| group.is_none_or(|group| resource.api.group == group))
        })
    }

    pub fn add_crd(&mut self, crd: &Value) {
        self.add_all(Resource::from_crd(crd));
    }

    pub fn add_all(&mut self, resources: impl Iterator<Item = Resource>) {
        for resource in resources {
            if self.exact(&resource.all()).is_none() {
                self.resources.push(resource);
            }
        }
    }

    /// As `.Capabilities.APIVersions` lists them.
    pub fn api_versions(&self) -> Vec<String> {
        let names = self.resources.iter().flat_map(|r| {
            [
                r.api.api_version.clone(),
                format!("{}/{}", r.api.api_version, r.api.kind),
            ]
        });
        names
            .collect::<std::collections::BTreeSet<String>>()
            .into_iter()
            .collect()
    }
}
