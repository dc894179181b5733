//! The keys of `argoboot.yaml`. These comments are the descriptions in its JSON Schema.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::Value;

use super::Credential;
use crate::yaml::Resolved;

/// Labels or annotations. Each value is kept as typed, and null leaves a key out.
pub type TextMap = BTreeMap<String, Option<String>>;

/// The configuration of argoboot.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "argoboot.yaml")]
pub struct File {
    /// Tells two bootstraps in one cluster apart. Default: "default".
    pub name: Option<String>,
    /// Values for templates. --var-file, then --var, override them.
    pub vars: BTreeMap<String, Value>,
    /// Where each secret is read from.
    pub secrets: BTreeMap<String, SecretSource>,
    /// The cluster that Argo CD runs on.
    pub cluster: Cluster,
    /// The Argo CD release.
    pub argocd: Chart,
    /// Charts that must exist before Argo CD can take over, by release name.
    pub charts: BTreeMap<String, Chart>,
    /// Plain objects: files, folders, Kustomize folders, URLs or commands.
    pub manifests: Vec<ObjectSource>,
    /// More arguments for `kustomize build`, which always gets --enable-helm.
    pub kustomize_options: Vec<String>,
    /// Fields to set on objects that argoboot doesn't own, and never deletes.
    pub patches: Vec<Patch>,
    /// Argo CD repository secrets, by name.
    pub repositories: BTreeMap<String, Repository>,
    /// Other clusters that this Argo CD manages, by name.
    pub clusters: BTreeMap<String, Spoke>,
    /// Root Applications, ApplicationSets and AppProjects, from the same sources as manifests.
    pub apps: Vec<ObjectSource>,
    /// What to wait for, on top of what argoboot infers.
    pub wait: Vec<Wait>,
    /// Overlays, chosen with -e. Maps merge, null removes and lists append.
    pub environments: BTreeMap<String, File>,
}

/// One of env, file, command, sops, aws_secrets_manager and aws_ssm.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SecretSource {
    /// An environment variable.
    pub env: Option<String>,
    /// A file, read byte for byte.
    pub file: Option<String>,
    /// A program and its arguments, run with no shell. One final newline is dropped.
    pub command: Option<Vec<String>>,
    /// The name or ARN of a secret in AWS Secrets Manager.
    pub aws_secrets_manager: Option<String>,
    /// The name or ARN of a parameter in AWS Systems Manager.
    pub aws_ssm: Option<String>,
    /// A file that SOPS has encrypted.
    pub sops: Option<String>,
    /// One field of a secret that is a JSON object, or of a SOPS file. Dots nest.
    pub key: Option<String>,
    /// The secret's AWS region. Default: that of its ARN, of cluster.eks, or of the environment.
    pub region: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Cluster {
    /// A kubeconfig context. Default: the current one.
    pub context: Option<String>,
    /// An EKS cluster, reached with no kubeconfig.
    pub eks: Option<Eks>,
    /// With argocd.eks_capability: the cluster's ARN. Default: that of eks.
    pub arn: Option<String>,
    /// When set, the cluster's secret is written under this name.
    pub name: Option<String>,
    /// Default: the --env name, else dev.
    pub environment: Option<String>,
    /// Labels of the cluster secret.
    pub addons: TextMap,
    /// Annotations of the cluster secret.
    pub metadata: TextMap,
    /// Limits the cluster to one AppProject.
    pub project: Option<String>,
    /// The only namespaces that Argo CD manages there. Default: all.
    pub namespaces: Vec<String>,
    /// With namespaces: lets Argo CD manage cluster-scoped objects too.
    pub cluster_resources: bool,
    /// The replica of the application controller that manages it.
    pub shard: Option<u32>,
    /// The proxy through which Argo CD reaches it.
    pub proxy_url: Option<String>,
}

#[derive(Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Eks {
    /// The cluster's name in EKS.
    pub name: String,
    /// Default: the AWS environment's.
    pub region: Option<String>,
    /// A profile of the shared AWS config.
    pub profile: Option<String>,
    /// A role to assume. Under clusters, the role that Argo CD assumes.
    pub role_arn: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Chart {
    /// The Application that will manage the release. It gives the chart, version, release, namespace and values.
    pub application: Option<ApplicationFile>,
    /// A version, or a range that is resolved once and stays until --upgrade.
    pub version: Option<String>,
    /// An https:// or oci:// URL.
    pub repository: Option<String>,
    /// The chart's name in the repository, or the path of a folder or .tgz.
    pub chart: Option<String>,
    /// The release name. Default: the key.
    pub release: Option<String>,
    /// Default: the key.
    pub namespace: Option<String>,
    /// Files and inline maps. Later ones win.
    pub values: Vec<Value>,
    /// Charts, or argocd, that must be ready first.
    pub needs: Vec<String>,
    /// For the chart repository.
    pub username: Option<String>,
    /// For the chart repository.
    pub password: Option<Credential>,
    /// A PEM file of CAs that the chart repository's certificate may come from.
    pub ca_file: Option<String>,
    /// The SHA-256 that the chart's archive must have.
    pub digest: Option<String>,
    /// Installs only the chart's CRDs.
    pub crds_only: bool,
    /// Changes to the chart's objects, as in Kustomize.
    pub patches: Vec<Patch>,
    /// Fields that are left to a controller.
    pub ignore: Vec<Ignore>,
    /// For the chart's Applications and ApplicationSets: as `wait` under apps.
    pub wait_for_apps: Option<AppWait>,
    /// Under argocd only: Argo CD as plain objects, in place of a chart.
    pub manifests: Vec<ObjectSource>,
    /// Under argocd only: the admin's password, in plain text.
    pub admin_password: Option<Credential>,
    /// Under argocd only: false if Argo CD is somebody else's.
    pub install: Option<bool>,
    /// Under argocd only: AWS runs Argo CD, so nothing is installed, and clusters are registered by ARN.
    pub eks_capability: bool,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ApplicationFile {
    /// The file. The path alone may stand for the whole entry.
    pub path: String,
    /// Which Application, if the file has several.
    pub name: Option<String>,
    /// The checkout of its repository. Default: the Git work tree that holds the file.
    pub root: Option<String>,
}

/// One of patch and path.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Patch {
    /// The objects to change. Default: the one that the patch names.
    pub target: Option<PatchTarget>,
    /// A strategic merge patch as a map or, for a chart, a JSON 6902 patch as a list.
    pub patch: Option<Value>,
    /// A file that holds the patch.
    pub path: Option<String>,
}

#[derive(Clone, Default, Deserialize, serde::Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PatchTarget {
    /// The API group.
    pub group: Option<String>,
    /// The API version, without the group.
    pub version: Option<String>,
    /// The kind.
    pub kind: Option<String>,
    /// The name. For a chart, a regular expression.
    pub name: Option<String>,
    /// The namespace.
    pub namespace: Option<String>,
    /// For a chart only: a selector of labels.
    pub label_selector: Option<String>,
    /// For a chart only: a selector of annotations.
    pub annotation_selector: Option<String>,
}

#[derive(Clone, Deserialize, serde::Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ignore {
    /// Default: every kind.
    pub kind: Option<String>,
    /// Default: every name.
    pub name: Option<String>,
    /// Paths such as spec.replicas, or JSON pointers. A * stands for every item or key.
    pub fields: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Repository {
    /// The repository's URL, or a prefix of URLs.
    pub url: String,
    /// Default: git.
    #[serde(default)]
    pub r#type: RepositoryType,
    /// Makes this a credential template for every URL that starts with url.
    #[serde(default)]
    pub prefix: bool,
    /// An unencrypted private key.
    pub ssh_key: Option<Credential>,
    /// For HTTPS, with password.
    pub username: Option<String>,
    /// A password or token.
    pub password: Option<Credential>,
    /// A GitHub App's credentials.
    pub github_app: Option<GithubApp>,
    /// Limits the repository to one AppProject.
    pub project: Option<String>,
    /// The Secret's name. Default: repo-, and then the key.
    pub secret_name: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RepositoryType {
    #[default]
    Git,
    Helm,
    Oci,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GithubApp {
    /// The App's ID.
    pub id: String,
    /// The ID of its installation.
    pub installation_id: String,
    /// Its private key.
    pub private_key: Credential,
    /// For GitHub Enterprise Server: the API's base URL.
    pub enterprise_url: Option<String>,
}

/// One of eks, server and context.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Spoke {
    /// An EKS cluster, which Argo CD reaches with its own AWS identity.
    pub eks: Option<Eks>,
    /// A kubeconfig context, through which argoboot makes a service account for Argo CD.
    pub context: Option<String>,
    /// The API server's URL. With context, the URL as Argo CD reaches it. With argocd.eks_capability, the ARN.
    pub server: Option<String>,
    /// The server's CA, as PEM or as base64 of PEM.
    pub ca: Option<String>,
    /// A bearer token.
    pub token: Option<Credential>,
    /// A client certificate, with client_key.
    pub client_cert: Option<String>,
    /// The client certificate's key.
    pub client_key: Option<Credential>,
    /// A program in Argo CD's image that prints credentials.
    pub exec: Option<Exec>,
    /// Default: that of cluster.
    pub environment: Option<String>,
    /// Labels of the cluster secret.
    pub addons: TextMap,
    /// Annotations of the cluster secret.
    pub metadata: TextMap,
    /// Limits the cluster to one AppProject.
    pub project: Option<String>,
    /// The only namespaces that Argo CD manages there. Default: all.
    pub namespaces: Vec<String>,
    /// With namespaces: lets Argo CD manage cluster-scoped objects too.
    pub cluster_resources: bool,
    /// The replica of the application controller that manages it.
    pub shard: Option<u32>,
    /// The proxy through which Argo CD reaches it.
    pub proxy_url: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Exec {
    /// The program, such as argocd-k8s-auth.
    pub command: String,
    /// Its arguments.
    #[serde(default)]
    pub args: Vec<String>,
    /// Its environment variables.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Default: client.authentication.k8s.io/v1beta1.
    pub api_version: Option<String>,
}

/// One of path, url and command.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ObjectSource {
    /// A file or folder. The path alone may stand for the whole entry.
    pub path: Option<String>,
    /// A file to download, with sha256.
    pub url: Option<String>,
    /// The SHA-256 that the file at url must have.
    pub sha256: Option<String>,
    /// A program and its arguments, run with no shell. It prints the objects.
    pub command: Option<Vec<String>>,
    /// Under apps only: how much of the tree of apps has to be ready.
    pub wait: Option<AppWait>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum AppWait {
    False,
    Root,
    #[default]
    True,
    All,
}

impl<'de> Deserialize<'de> for AppWait {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let word = String::deserialize(deserializer)?;
        match (word.as_str(), crate::yaml::resolve(&word)) {
            ("root", _) => Ok(Self::Root),
            ("all", _) => Ok(Self::All),
            (_, Resolved::Bool(true)) => Ok(Self::True),
            (_, Resolved::Bool(false)) => Ok(Self::False),
            _ => Err(serde::de::Error::unknown_variant(
                &word,
                &["true", "all", "root", "false"],
            )),
        }
    }
}

impl JsonSchema for AppWait {
    fn schema_name() -> Cow<'static, str> {
        "AppWait".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [{"enum": [true, false, "all", "root"]}, {"type": "string", "pattern": r"\{\{"}]})
    }
}

/// Either secret, or kind and name.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Wait {
    /// A Secret, as NAMESPACE/NAME.
    pub secret: Option<String>,
    /// Keys that the Secret must hold.
    pub keys: Vec<String>,
    /// A kind, or KIND.GROUP.
    pub kind: Option<String>,
    /// NAMESPACE/NAME, or NAME.
    pub name: Option<String>,
    /// A status condition that must be True. Default: the kind's own rule.
    pub condition: Option<String>,
}

impl Eks {
    pub(crate) fn account(&self) -> crate::net::aws::Account {
        crate::net::aws::Account {
            region: self.region.clone(),
            profile: self.profile.clone(),
            role_arn: self.role_arn.clone(),
        }
    }
}
