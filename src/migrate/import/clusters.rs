//! Cluster secrets, as `cluster` and `clusters`.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Importer, own_keys};
use crate::argocd::{IN_CLUSTER, TYPE_LABEL};
use crate::config::names;
use crate::k8s::object::ObjectId;
use crate::support::json::{Fields, map_at, without_zeros};

const SECRET_KEYS: [&str; 7] = [
    "name",
    "server",
    "config",
    "project",
    "namespaces",
    "clusterResources",
    "shard",
];
const CONFIG_KEYS: [&str; 5] = [
    "tlsClientConfig",
    "awsAuthConfig",
    "bearerToken",
    "execProviderConfig",
    "proxyUrl",
];

/// The first setting that the config has no key for.
fn inexpressible(secret: &Value, settings: &Value) -> Option<String> {
    let settings = without_zeros(settings);
    let mut unknown = Vec::new();
    unknown.extend(
        secret
            .entries("/data")
            .filter(|(key, _)| !SECRET_KEYS.contains(&key.as_str())),
    );
    unknown.extend(
        settings
            .entries("")
            .filter(|(key, _)| !CONFIG_KEYS.contains(&key.as_str())),
    );
    unknown.extend(
        settings
            .entries("/tlsClientConfig")
            .filter(|(key, _)| !key.ends_with("Data")),
    );
    unknown.extend(settings.entries("/awsAuthConfig").filter(|(key, _)| *key == "profile"));
    unknown.first().map(|(key, _)| (*key).clone())
}

impl Importer<'_> {
    pub(super) async fn clusters(&mut self) -> Result<()> {
        let all = ObjectId::secret(self.namespace, "");
        for secret in self.standalone(&all, &format!("{TYPE_LABEL}=cluster")).await? {
            let [name, server, settings] =
                ["name", "server", "config"].map(|key| secret.secret_text(key).unwrap_or_default());
            let (id, settings): (ObjectId, Value) = (
                all.named(secret.name()),
                serde_json::from_str(&settings).unwrap_or_default(),
            );
            if let Some(key) = inexpressible(&secret, &settings) {
                self.leave_out(&id, &format!("the config has no key for its `{key}`"));
                continue;
            }
            if names::check_dotted(&name, 63).is_err() {
                self.leave_out(&id, "its cluster's name can't be a Secret's");
                continue;
            }
            let is_hub = server.trim_end_matches('/') == IN_CLUSTER;
            let taken = if is_hub {
                &self.config["cluster"]
            } else {
                &self.config["clusters"][&name]
            };
            if !taken.is_null() {
                self.leave_out(&id, "another secret registers the same cluster");
            } else if is_hub {
                self.config["cluster"] = self.described(json!({"name": name}), &secret, &settings);
            } else {
                let access = self.access(&secret, &settings, &server);
                self.config["clusters"][name] = self.described(access, &secret, &settings);
            }
        }
        Ok(())
    }

    /// Adds the keys that any cluster takes.
    fn described(&mut self, mut cluster: Value, secret: &Value, settings: &Value) -> Value {
        let text = |key: &str| secret.secret_text(key).unwrap_or_default();
        let environment = secret.label("environment").unwrap_or("dev");
        cluster["environment"] = environment.into();
        let implied = json!({"cluster_name": text("name"), "environment": environment, "enable_argocd": "true"});
        for (section, pointer) in [("addons", "/metadata/labels"), ("metadata", "/metadata/annotations")] {
            let mut keys = own_keys(secret, pointer);
            keys.retain(|key, value| implied[key] != *value || (section == "metadata" && key == "enable_argocd"));
            if !keys.is_empty() {
                cluster[section] = keys.into();
            }
        }
        if let Some(annotations) = cluster.get_mut("metadata") {
            self.references
                .replace(annotations, &format!("the annotations of the Secret {}", secret.name()));
        }

        let namespaces = text("namespaces");
        let namespaces: Vec<&str> = namespaces
            .split(',')
            .map(str::trim)
            .filter(|name| !name.is_empty())
            .collect();
        let mut scope = without_zeros(&json!({
            "project": text("project"), "namespaces": namespaces,
            "cluster_resources": text("clusterResources") == "true", "proxy_url": settings["proxyUrl"],
        }));
        self.references
            .replace(&mut scope, &format!("the Secret {}", secret.name()));
        map_at(&mut cluster, &[]).append(map_at(&mut scope, &[]));
        if let Ok(shard) = text("shard").parse::<u32>() {
            cluster["shard"] = shard.into();
        }
        cluster
    }

    fn access(&mut self, secret: &Value, settings: &Value, server: &str) -> Value {
        let (tls, aws, exec) = (
            &settings["tlsClientConfig"],
            &settings["awsAuthConfig"],
            &settings["execProviderConfig"],
        );
        let origin = format!("the `config` of the Secret {}", secret.name());
        let mut exec = json!({"command": exec["command"], "args": exec["args"], "env": exec["env"], "api_version": exec["apiVersion"]});
        self.references.replace(&mut exec, &origin);
        let mut reference = |pointer: &str, label: &str| {
            if settings.text(pointer).is_empty() {
                return None;
            }
            let place = format!("{} in {origin}", pointer[1..].replace('/', "."));
            Some(self.references.add(&format!("{} {label}", secret.name()), &place))
        };
        without_zeros(&json!({
            "server": server, "ca": tls["caData"], "client_cert": tls["certData"], "exec": exec,
            "eks": {"name": aws["clusterName"], "role_arn": aws["roleARN"]},
            "token": reference("/bearerToken", "token"),
            "client_key": reference("/tlsClientConfig/keyData", "key"),
        }))
    }
}
