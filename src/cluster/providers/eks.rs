//! EKS with no kubeconfig and no aws CLI: the endpoint from DescribeCluster, and tokens signed in process.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use aws_config::SdkConfig;
use aws_credential_types::provider::ProvideCredentials;
use aws_sdk_eks::types::ClusterStatus;
use aws_sdk_sts::config::endpoint::{DefaultResolver, Params, ResolveEndpoint};
use aws_sigv4::http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign};
use aws_sigv4::sign::v4;
use data_encoding::{BASE64, BASE64URL_NOPAD};
use futures::future::BoxFuture;
use jiff::Timestamp;
use serde_json::json;

use super::{Habits, Provider};
use crate::cluster::credentials::Login;
use crate::net::aws::{self, Account};
use crate::support::progress::Progress;

/// EKS accepts a token for 15 minutes from its signing, whatever the URL says.
const TOKEN_LIFE: Duration = Duration::from_secs(14 * 60);
const LONGEST_POLL: Duration = Duration::from_secs(10);

pub struct EksCluster {
    pub name: String,
    pub region: String,
    pub arn: String,
    pub endpoint: String,
    pub ca_pem: Vec<u8>,
    is_private: bool,
    settings: SdkConfig,
}

/// Waits for a cluster that is still being created, for as long as the caller does.
pub async fn describe(name: &str, account: &Account, progress: &Progress) -> Result<EksCluster> {
    let settings = account.settings().await?;
    let region = settings.region().map(ToString::to_string).unwrap_or_default();
    let (client, task) = (
        aws_sdk_eks::Client::new(&settings),
        progress.task(format!("EKS cluster {name}")),
    );
    let mut pause = Duration::from_secs(1);
    let cluster = loop {
        let reply = Box::pin(client.describe_cluster().name(name).send())
            .await
            .map_err(aws::explain);
        let reply = reply.with_context(|| format!("can't describe the EKS cluster {name} in {region}"))?;
        let cluster = reply.cluster.context("EKS described no cluster")?;
        match cluster.status() {
            Some(status @ (ClusterStatus::Creating | ClusterStatus::Pending)) => {
                task.pending(format!("it is {status}"))
            }
            Some(status @ (ClusterStatus::Deleting | ClusterStatus::Failed)) => {
                bail!("the EKS cluster {name} is {status}")
            }
            _ => break cluster,
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_POLL);
    };
    task.done();
    let ca = cluster
        .certificate_authority()
        .and_then(|ca| ca.data())
        .context("EKS gave no certificate authority")?;
    Ok(EksCluster {
        name: name.into(),
        region,
        arn: cluster.arn().context("EKS gave no ARN")?.into(),
        endpoint: cluster.endpoint().context("EKS gave no endpoint")?.into(),
        ca_pem: BASE64
            .decode(ca.as_bytes())
            .context("EKS gave a certificate authority that isn't base64")?,
        is_private: cluster
            .resources_vpc_config()
            .is_some_and(|vpc| !vpc.endpoint_public_access()),
        settings,
    })
}

impl EksCluster {
    /// By way of a kubeconfig, so that HTTPS_PROXY and NO_PROXY apply in the same way.
    pub(super) async fn config(&self) -> Result<kube::Config> {
        let cluster =
            json!({"server": self.endpoint, "certificate-authority-data": crate::support::json::base64(&self.ca_pem)});
        let kubeconfig = serde_json::from_value(json!({
            "current-context": "eks",
            "contexts": [{"name": "eks", "context": {"cluster": "eks"}}],
            "clusters": [{"name": "eks", "cluster": cluster}],
        }))?;
        Ok(kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?)
    }

    /// A presigned GetCallerIdentity request, which the cluster replays to learn who we are, and when it expires.
    async fn token(&self) -> Result<(String, Timestamp)> {
        let provider = self
            .settings
            .credentials_provider()
            .context("there are no AWS credentials")?;
        let credentials = provider
            .provide_credentials()
            .await
            .context("can't get AWS credentials")?;
        let now = SystemTime::now();
        let expiry = credentials.expiry().into_iter().fold(now + TOKEN_LIFE, SystemTime::min);

        let mut settings = SigningSettings::default();
        settings.signature_location = SignatureLocation::QueryParams;
        settings.expires_in = Some(Duration::from_secs(60));
        let identity = credentials.into();
        let signer = v4::SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name("sts");
        let signer = signer.time(now).settings(settings).build()?.into();
        let mut url: url::Url =
            format!("{}/?Action=GetCallerIdentity&Version=2011-06-15", self.sts_url().await?).parse()?;
        let headers = [("x-k8s-aws-id", self.name.as_str())].into_iter();
        let request = SignableRequest::new("GET", url.as_str(), headers, SignableBody::Bytes(&[]))?;
        let (_, mut parameters) = sign(request, &signer)?.into_parts().0.into_parts();
        // Last, as the aws CLI puts it.
        parameters.sort_by_key(|(name, _)| *name == "X-Amz-Signature");
        url.query_pairs_mut().extend_pairs(parameters);
        Ok((
            format!("k8s-aws-v1.{}", BASE64URL_NOPAD.encode(url.as_str().as_bytes())),
            expiry.try_into()?,
        ))
    }

    async fn sts_url(&self) -> Result<String> {
        let custom = std::env::var("AWS_ENDPOINT_URL_STS")
            .ok()
            .or(self.settings.endpoint_url().map(String::from));
        let params = Params::builder()
            .region(&self.region)
            .set_use_fips(self.settings.use_fips())
            .set_endpoint(custom);
        let endpoint = DefaultResolver::new()
            .resolve_endpoint(&params.build()?)
            .await
            .map_err(anyhow::Error::from_boxed)?;
        Ok(endpoint.url().trim_end_matches('/').into())
    }
}

impl Provider for EksCluster {
    fn log_in(&self) -> BoxFuture<'_, Result<Login>> {
        Box::pin(async {
            let (token, expiry) = self.token().await?;
            Ok(Login::bearer(Some(&token), Some(expiry)))
        })
    }

    fn caller(&self) -> BoxFuture<'_, Option<String>> {
        Box::pin(async {
            aws_sdk_sts::Client::new(&self.settings)
                .get_caller_identity()
                .send()
                .await
                .ok()?
                .arn
        })
    }

    /// A new endpoint times out for a while after the cluster is ACTIVE, and a new access entry takes minutes.
    fn habits(&self) -> Habits {
        let private = "the cluster's endpoint is private, so run this from inside its VPC";
        Habits {
            silence: Duration::from_secs(120),
            refusal: Duration::from_secs(180),
            hint_if_silent: self.is_private.then_some(private),
            hint_if_refused: "give that identity an access entry with AmazonEKSClusterAdminPolicy",
        }
    }
}
