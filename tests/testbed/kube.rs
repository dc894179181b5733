//! The tests' own way to the API server, which shares no code with the product.

use reqwest::blocking::Client;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::eventually;

/// Objects are named `PLURAL/NAMESPACE/NAME`, or `PLURAL/NAME` outside namespaces. Without the name, that is a list.
#[derive(Clone)]
pub struct Kube {
    pub http: Client,
    pub url: String,
    pub token: String,
}

pub fn path(object: &str) -> String {
    let (plural, rest) = object.split_once('/').unwrap_or((object, ""));
    let api = match plural {
        "deployments" | "statefulsets" | "daemonsets" | "replicasets" => "apis/apps/v1",
        "horizontalpodautoscalers" => "apis/autoscaling/v2",
        "jobs" => "apis/batch/v1",
        "leases" => "apis/coordination.k8s.io/v1",
        "ingresses" | "networkpolicies" => "apis/networking.k8s.io/v1",
        "roles" | "rolebindings" | "clusterroles" | "clusterrolebindings" => "apis/rbac.authorization.k8s.io/v1",
        "applications" | "applicationsets" | "appprojects" => "apis/argoproj.io/v1alpha1",
        "certificates" | "certificaterequests" | "issuers" | "clusterissuers" => "apis/cert-manager.io/v1",
        "orders" | "challenges" => "apis/acme.cert-manager.io/v1",
        "customresourcedefinitions" => "apis/apiextensions.k8s.io/v1",
        "apiservices" => "apis/apiregistration.k8s.io/v1",
        "storageclasses" => "apis/storage.k8s.io/v1",
        "widgets" => "apis/example.com/v1",
        _ if plural.ends_with("webhookconfigurations") => "apis/admissionregistration.k8s.io/v1",
        _ => "api/v1",
    };
    let is_global = [
        "namespaces",
        "nodes",
        "storageclasses",
        "customresourcedefinitions",
        "apiservices",
    ]
    .contains(&plural)
        || plural.starts_with("cluster")
        || plural.contains("webhook");
    match rest.split_once('/').unwrap_or((rest, "")) {
        (namespace, name) if !is_global && !namespace.is_empty() => {
            format!("/{api}/namespaces/{namespace}/{plural}/{name}")
        }
        _ => format!("/{api}/{plural}/{rest}"),
    }
    .trim_end_matches('/')
    .into()
}

/// With one context, `test`.
pub fn kubeconfig(server: &str, ca: &str, user: Value) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority-data": super::base64(ca)}}],
        "users": [{"name": "test", "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    })
}

pub fn address(plural: &str, object: &Value) -> String {
    let parts = [
        Some(plural),
        object["metadata"]["namespace"].as_str(),
        object["metadata"]["name"].as_str(),
    ];
    parts.into_iter().flatten().collect::<Vec<&str>>().join("/")
}

pub fn text<'v>(object: &'v Value, pointer: &str) -> &'v str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

pub fn items<'v>(object: &'v Value, pointer: &str) -> &'v [Value] {
    object
        .pointer(pointer)
        .and_then(Value::as_array)
        .map_or(&[], Vec::as_slice)
}

#[derive(Debug)]
pub struct Failure {
    /// None if the server didn't answer.
    pub status: Option<StatusCode>,
    pub text: String,
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        Self {
            status: None,
            text: error.to_string(),
        }
    }
}

impl Kube {
    pub fn send(&self, method: Method, path: &str, content_type: &str, body: &Value) -> Result<Value, Failure> {
        let request = self
            .http
            .request(method, format!("{}{path}", self.url))
            .bearer_auth(&self.token);
        let request = if body.is_null() {
            request
        } else {
            request.header("content-type", content_type).body(body.to_string())
        };
        // The server asks for patience while it fills the watch cache of a new kind.
        let answered = eventually("the watch cache", || match request.try_clone()?.send() {
            Ok(response) if response.status() == StatusCode::TOO_MANY_REQUESTS => None,
            other => Some(other),
        })?;
        let (status, text) = (answered.status(), answered.text()?);
        if !status.is_success() {
            return Err(Failure {
                status: Some(status),
                text,
            });
        }
        Ok(serde_json::from_str(&text).unwrap_or_default())
    }

    /// For the testbed's own controllers, which carry on while the server is down.
    pub fn try_get(&self, object: &str) -> Result<Value, Failure> {
        self.send(Method::GET, &path(object), "", &Value::Null)
    }

    /// Only a 404 means absent, or a check that something is gone would pass against a dead server.
    #[track_caller]
    pub fn find(&self, object: &str) -> Option<Value> {
        match self.try_get(object) {
            Err(failure) if failure.status == Some(StatusCode::NOT_FOUND) => None,
            other => Some(other.unwrap()),
        }
    }

    #[track_caller]
    pub fn get(&self, object: &str) -> Value {
        self.try_get(object).unwrap()
    }

    /// Empty for a kind that isn't served.
    #[track_caller]
    pub fn list(&self, objects: &str, selector: &str) -> Vec<Value> {
        let path = format!("{}?labelSelector={selector}", path(objects));
        match self.send(Method::GET, &path, "", &Value::Null) {
            Err(failure) if failure.status == Some(StatusCode::NOT_FOUND) => Vec::new(),
            other => items(&other.unwrap(), "/items").to_vec(),
        }
    }

    pub fn try_create(&self, objects: &str, manager: &str, body: &Value) -> Result<Value, Failure> {
        self.send(
            Method::POST,
            &format!("{}?fieldManager={manager}", path(objects)),
            "application/json",
            body,
        )
    }

    #[track_caller]
    pub fn create(&self, objects: &str, body: Value) -> Value {
        self.try_create(objects, "someone", &body).unwrap()
    }

    /// A merge patch, which like most writes by people and controllers is an Update to the server.
    pub fn try_patch(&self, object: &str, manager: &str, body: &Value) -> Result<Value, Failure> {
        self.send(
            Method::PATCH,
            &format!("{}?fieldManager={manager}", path(object)),
            "application/merge-patch+json",
            body,
        )
    }

    #[track_caller]
    pub fn patch(&self, object: &str, manager: &str, body: Value) -> Value {
        self.try_patch(object, manager, &body).unwrap()
    }

    pub fn try_delete(&self, object: &str) -> Result<Value, Failure> {
        self.send(
            Method::DELETE,
            &path(object),
            "application/json",
            &json!({"gracePeriodSeconds": 0, "propagationPolicy": "Background"}),
        )
    }

    #[track_caller]
    pub fn delete(&self, object: &str) {
        self.try_delete(object).unwrap();
    }
}
