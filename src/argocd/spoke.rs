//! How Argo CD reaches each cluster.

use std::path::Path;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use super::IN_CLUSTER;
use super::key_material::{certificates, private_key};
use crate::cluster::providers::eks::{self, EksCluster};
use crate::cluster::{Api, Detail, Endpoint, Target};
use crate::config::spec::{Eks, Exec, Spoke};
use crate::config::{Config, Credential};
use crate::k8s::object::ObjectId;
use crate::net::aws::Account;
use crate::support::json::{Fields, base64};
use crate::support::progress::Progress;

/// The names that `argocd cluster add` uses, so that either tool can follow the other.
const ACCOUNT: &str = "argocd-manager";
const ACCOUNT_NAMESPACE: &str = "kube-system";
/// EKS throttles DescribeCluster well below what a large hub could send.
const MAX_AT_ONCE: usize = 8;

pub struct Access {
    pub server: String,
    /// The secret's `config`. The Argo CD that AWS runs needs none.
    pub config: Option<Value>,
}

pub struct Accesses {
    pub hub: Access,
    /// In the config's order.
    pub spokes: Vec<Access>,
}

impl Access {
    fn in_cluster() -> Self {
        Self {
            server: IN_CLUSTER.into(),
            config: Some(json!({"tlsClientConfig": {"insecure": false}})),
        }
    }

    fn by_arn(arn: &str) -> Self {
        Self {
            server: arn.trim().into(),
            config: None,
        }
    }
}

/// A cluster that lacks part of Argo CD's service account, and so may have no token yet.
pub struct Unregistered {
    pub name: String,
    pub api: Api,
    pub missing: Vec<Value>,
}

pub fn token_secret() -> ObjectId {
    ObjectId::secret(ACCOUNT_NAMESPACE, "argocd-manager-long-lived-token")
}

/// With no request to anywhere. What only a cluster or AWS can tell is shown as such.
pub fn offline(config: &Config) -> Result<Accesses> {
    let is_managed = config.spec.argocd.eks_capability;
    let by_arn = |name: &str, given: Option<&str>| Access::by_arn(given.unwrap_or(&format!("(the ARN of {name})")));
    let mut spokes = Vec::new();
    for (name, spoke) in &config.spec.clusters {
        if is_managed {
            spokes.push(by_arn(name, spoke.server.as_deref()));
            continue;
        }
        let unknown = Endpoint {
            server: format!("(the endpoint of {name})"),
            ..Endpoint::default()
        };
        spokes.push(access(config, name, spoke, unknown, None)?);
    }
    let hub = if is_managed {
        by_arn("this cluster", config.spec.cluster.arn.as_deref())
    } else {
        Access::in_cluster()
    };
    Ok(Accesses { hub, spokes })
}

/// For the Argo CD that AWS runs.
async fn resolve_arns(config: &Config, progress: &Progress) -> Result<Accesses> {
    let (mut accesses, own) = (offline(config)?, &config.spec.cluster);
    let mut unknown = Vec::new();
    if let Some(eks) = own.eks.as_ref().filter(|_| own.name.is_some() && own.arn.is_none()) {
        unknown.push((vec!["cluster"], eks, &mut accesses.hub));
    }
    for ((name, spoke), access) in config.spec.clusters.iter().zip(&mut accesses.spokes) {
        if let Some(eks) = spoke.eks.as_ref().filter(|_| spoke.server.is_none()) {
            unknown.push((vec!["clusters", name], eks, access));
        }
    }
    let lookups = unknown.into_iter().map(|(path, eks, access)| async move {
        access.server = config.at(&path, Box::pin(describe(eks, config, progress)).await)?.arn;
        anyhow::Ok(())
    });
    futures::stream::iter(lookups)
        .buffered(MAX_AT_ONCE)
        .try_collect::<()>()
        .await?;
    Ok(accesses)
}

/// Only reads.
pub async fn resolve(
    config: &Config,
    kubeconfig: Option<&Path>,
    progress: &Progress,
) -> Result<(Accesses, Vec<Unregistered>)> {
    if config.spec.argocd.eks_capability {
        return Ok((resolve_arns(config, progress).await?, Vec::new()));
    }
    let lookups = config.spec.clusters.iter().map(|(name, spoke)| async move {
        let (endpoint, token, unregistered) = match (&spoke.eks, &spoke.context) {
            (Some(eks), _) if spoke.server.is_none() || spoke.ca.is_none() => {
                let cluster = config.at(&["clusters", name], Box::pin(describe(eks, config, progress)).await)?;
                let endpoint = Endpoint {
                    server: cluster.endpoint,
                    ca_pem: Some(String::from_utf8(cluster.ca_pem)?),
                    ..Endpoint::default()
                };
                (endpoint, None, None)
            }
            (_, Some(context)) => {
                let target = Target::Kubeconfig {
                    file: kubeconfig.map(Path::to_owned),
                    context: Some(context.clone()),
                };
                config.at(&["clusters", name], Box::pin(inspect(name, &target, progress)).await)?
            }
            _ => Default::default(),
        };
        anyhow::Ok((access(config, name, spoke, endpoint, token)?, unregistered))
    });
    let resolved: Vec<_> = futures::stream::iter(lookups)
        .buffered(MAX_AT_ONCE)
        .try_collect()
        .await?;
    let (spokes, unregistered): (Vec<Access>, Vec<Option<Unregistered>>) = resolved.into_iter().unzip();
    let hub = Access::in_cluster();
    Ok((Accesses { hub, spokes }, unregistered.into_iter().flatten().collect()))
}

/// `role_arn` is for Argo CD, and often trusts nobody else, so it is assumed only if our own identity can't look.
async fn describe(eks: &Eks, config: &Config, progress: &Progress) -> Result<EksCluster> {
    let hub = config.spec.cluster.eks.as_ref().map(Eks::account).unwrap_or_default();
    let as_role = Account {
        region: eks.region.clone().or(hub.region),
        profile: eks.profile.clone().or(hub.profile),
        role_arn: eks.role_arn.clone(),
    };
    let as_self = Account {
        role_arn: hub.role_arn.filter(|_| eks.profile.is_none()),
        ..as_role.clone()
    };
    // A cluster of the same name in our own account is another cluster.
    let role_account = eks.role_arn.as_deref().and_then(|arn| arn.split(':').nth(4));
    match eks::describe(&eks.name, &as_self, progress).await {
        Ok(cluster) if role_account.is_none_or(|account| cluster.arn.split(':').nth(4) == Some(account)) => Ok(cluster),
        Err(error) if eks.role_arn.is_none() => Err(error),
        _ => eks::describe(&eks.name, &as_role, progress).await,
    }
}

async fn inspect(
    name: &str,
    target: &Target,
    progress: &Progress,
) -> Result<(Endpoint, Option<Credential>, Option<Unregistered>)> {
    let api = target.connect(progress).await?;
    let wanted = account_objects();
    let reads = wanted
        .iter()
        .map(|body| async { api.get(&ObjectId::of(body), Detail::Full).await });
    let live = futures::future::try_join_all(reads)
        .await
        .with_context(|| format!("can't read from {}", api.origin))?;
    let token = live.iter().flatten().find_map(|object| object.secret_text("token"));
    let missing: Vec<Value> = wanted
        .into_iter()
        .zip(live)
        .filter(|(_, live)| live.is_none())
        .map(|(body, _)| body)
        .collect();
    let endpoint = api.endpoint.clone();
    let unregistered = (!missing.is_empty() || token.is_none()).then(|| Unregistered {
        name: name.into(),
        api,
        missing,
    });
    if let Some(token) = &token {
        progress.masker().add(token);
    }
    Ok((endpoint, token.map(Credential::from), unregistered))
}

/// In the order that they must be made.
fn account_objects() -> Vec<Value> {
    const RBAC: &str = "rbac.authorization.k8s.io/v1";
    let rules =
        json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}, {"nonResourceURLs": ["*"], "verbs": ["*"]}]);
    vec![
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": ACCOUNT, "namespace": ACCOUNT_NAMESPACE}}),
        json!({"apiVersion": RBAC, "kind": "ClusterRole", "metadata": {"name": "argocd-manager-role"}, "rules": rules}),
        json!({
            "apiVersion": RBAC, "kind": "ClusterRoleBinding", "metadata": {"name": "argocd-manager-role-binding"},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "argocd-manager-role"},
            "subjects": [{"kind": "ServiceAccount", "name": ACCOUNT, "namespace": ACCOUNT_NAMESPACE}],
        }),
        json!({
            "apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token",
            "metadata": {
                "name": token_secret().name, "namespace": ACCOUNT_NAMESPACE,
                "annotations": {"kubernetes.io/service-account.name": ACCOUNT},
            },
        }),
    ]
}

/// What the config gives wins over what was found.
fn access(config: &Config, name: &str, spoke: &Spoke, found: Endpoint, token: Option<Credential>) -> Result<Access> {
    let read = |key: &str, text: Option<&str>, parse: fn(&str) -> Result<String>| {
        config.at(&["clusters", name, key], text.map(parse).transpose())
    };
    let mut settings = json!({
        "bearerToken": spoke.token.as_ref().or(token.as_ref()).map(Credential::expose_line),
        "awsAuthConfig": spoke.eks.as_ref().map(|eks| json!({"clusterName": eks.name, "roleARN": eks.role_arn})),
        // With `server`, Argo CD has a way of its own to the cluster.
        "proxyUrl": found.proxy_url.filter(|_| spoke.server.is_none()).map(|url| url.replace("socks5h://", "socks5://")),
        "tlsClientConfig": {
            "serverName": found.server_name,
            "caData": read("ca", spoke.ca.as_deref(), certificates)?.or(found.ca_pem).map(base64),
            "certData": read("client_cert", spoke.client_cert.as_deref(), certificates)?.map(base64),
            "keyData": read("client_key", spoke.client_key.as_ref().map(Credential::expose), private_key)?.map(base64),
        },
    });
    settings = crate::support::json::without_zeros(&settings);
    if let Some(exec) = &spoke.exec {
        crate::support::json::map_at(&mut settings, &[]).insert("execProviderConfig".into(), exec_provider(exec));
    }
    crate::support::json::map_at(&mut settings, &["tlsClientConfig"])
        .insert("insecure".into(), (found.is_insecure && spoke.ca.is_none()).into());
    let server = spoke
        .server
        .as_deref()
        .unwrap_or(&found.server)
        .trim()
        .trim_end_matches('/')
        .into();
    Ok(Access {
        server,
        config: Some(settings),
    })
}

fn exec_provider(exec: &Exec) -> Value {
    let api_version = exec
        .api_version
        .as_deref()
        .unwrap_or("client.authentication.k8s.io/v1beta1");
    let mut provider = json!({"command": exec.command, "args": exec.args, "apiVersion": api_version});
    if !exec.env.is_empty() {
        provider["env"] = json!(exec.env);
    }
    provider
}
