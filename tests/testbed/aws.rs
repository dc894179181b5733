//! AWS on loopback: moto for EKS, STS and Secrets Manager, and a cluster that checks tokens as EKS does.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::server::{Reply, Server};
use super::tls::Identity;
use super::{Cluster, Daemon, Project, Settings, base64, eventually, free_port, tools};

pub const REGION: &str = "eu-west-1";
const ACCESS_KEY: &str = "AKIDEXAMPLE";
const SECRET_KEY: &str = "example/secret+key";
const CLUSTER_NAME: &str = "prod";

#[derive(Default)]
pub struct Conditions {
    /// How many more times DescribeCluster says CREATING.
    pub creating: usize,
    pub has_no_access_entry: bool,
    /// In seconds. EKS's is 900.
    pub token_life: Option<i64>,
    /// Every token whose signature was right.
    pub tokens: Vec<String>,
}

pub struct Aws {
    /// The EKS cluster `prod`.
    pub cluster: Cluster,
    pub conditions: Arc<Mutex<Conditions>>,
    pub url: String,
    _running: (Server, Server, Daemon, Project),
}

impl Aws {
    pub fn start() -> Self {
        let (folder, port) = (Project::new(""), free_port());
        let moto = Daemon::start(
            &tools::path("moto_server"),
            &["-H127.0.0.1".into(), format!("-p{port}")],
            &folder.path(""),
        );
        let (conditions, identity) = (Arc::<Mutex<Conditions>>::default(), Identity::new("authenticator"));
        let shared = conditions.clone();
        let authenticator = Server::http(Some(&identity), move |request| {
            let mut review = request.json();
            let is_admin = accepts(review["spec"]["token"].as_str()?, &mut shared.lock().unwrap());
            review["status"] =
                json!({"authenticated": is_admin, "user": {"username": "ci-role", "groups": ["system:masters"]}});
            Some(Reply::json(&review))
        });
        let cluster = Cluster::with(Settings {
            token_webhook: Some((authenticator.url.clone(), identity.ca)),
            ..Settings::default()
        });
        eventually("moto", || std::net::TcpStream::connect(("127.0.0.1", port)).ok());

        // moto makes up an endpoint, so its answer for `prod` is given the testbed's. Any other stays on loopback too.
        let (http, shared, endpoint, ca) = (
            cluster.http.clone(),
            conditions.clone(),
            cluster.url.clone(),
            base64(&cluster.identity.ca),
        );
        let front = Server::http(None, move |incoming| {
            let request = http.request(
                incoming.method.parse().ok()?,
                format!("http://127.0.0.1:{port}{}", incoming.path),
            );
            let headers = incoming
                .headers
                .iter()
                .filter(|(name, _)| !["host", "accept-encoding"].contains(&name.as_str()));
            let response = headers
                .fold(request, |request, (name, value)| request.header(name, value))
                .body(incoming.body)
                .send()
                .ok()?;
            let (status, error_type) = (
                response.status().as_u16(),
                response.headers().get("x-amzn-errortype").cloned(),
            );
            let mut body = response.text().ok()?;
            if let Some(mut reply) = serde_json::from_str::<Value>(&body)
                .ok()
                .filter(|reply| reply["cluster"].is_object() && incoming.method == "GET")
            {
                let (cluster, mut conditions) = (&mut reply["cluster"], shared.lock().unwrap());
                cluster["endpoint"] = if cluster["name"] == CLUSTER_NAME {
                    endpoint.clone()
                } else {
                    format!("https://127.0.0.1:1/{}", cluster["name"].as_str()?)
                }
                .into();
                cluster["certificateAuthority"] = json!({"data": ca});
                if conditions.creating > 0 {
                    conditions.creating -= 1;
                    *cluster = json!({"name": cluster["name"], "status": "CREATING"});
                }
                body = reply.to_string();
            }
            Some(error_type.iter().fold(Reply::new(status, body), |reply, kind| {
                reply.with("x-amzn-errortype", kind.to_str().unwrap())
            }))
        });
        let aws = Self {
            cluster,
            conditions,
            url: front.url.clone(),
            _running: (front, authenticator, moto, folder),
        };
        aws.create_cluster(CLUSTER_NAME);
        aws
    }

    /// A folder with AWS credentials in its environment, and no kubeconfig.
    pub fn project(&self, config: &str) -> Project {
        let mut project = Project::new(config);
        project
            .set("AWS_ACCESS_KEY_ID", ACCESS_KEY)
            .set("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
            .set("AWS_SESSION_TOKEN", "session/token+=");
        project.set("AWS_ENDPOINT_URL", &self.url);
        project
    }

    pub fn cli(&self, arguments: &str) -> String {
        self.project("")
            .tool("aws", &format!("--region {REGION} {arguments}"))
            .stdout
    }

    pub fn create_cluster(&self, name: &str) {
        self.cli(&format!("eks create-cluster --name {name} --role-arn arn:aws:iam::123456789012:role/eks --resources-vpc-config endpointPublicAccess=true"));
    }
}

/// When a token was signed, if its signature is right for this cluster's name. Written apart from the SDK's signer.
pub fn signed_at(token: &str) -> Option<jiff::Timestamp> {
    let url = data_encoding::BASE64URL_NOPAD
        .decode(token.strip_prefix("k8s-aws-v1.")?.as_bytes())
        .ok()?;
    let url = url::Url::parse(std::str::from_utf8(&url).ok()?).ok()?;
    let mut query: BTreeMap<&str, &str> = url
        .query()?
        .split('&')
        .filter_map(|pair| pair.split_once('='))
        .collect();
    let (signature, time) = (query.remove("X-Amz-Signature")?, *query.get("X-Amz-Date")?);
    let query: Vec<String> = query.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let headers = format!(
        "host:{}\nx-k8s-aws-id:{CLUSTER_NAME}\n\nhost;x-k8s-aws-id",
        url.authority()
    );
    let request = format!(
        "GET\n/\n{}\n{headers}\n{}",
        query.join("&"),
        hex::encode(Sha256::digest(""))
    );
    let scope = [time.get(..8)?, REGION, "sts", "aws4_request"];
    let text = format!(
        "AWS4-HMAC-SHA256\n{time}\n{}\n{}",
        scope.join("/"),
        hex::encode(Sha256::digest(request))
    );
    let sign = |key: Vec<u8>, part: &str| {
        Hmac::<Sha256>::new_from_slice(&key)
            .unwrap()
            .chain_update(part)
            .finalize()
            .into_bytes()
            .to_vec()
    };
    let expected = scope
        .into_iter()
        .chain([text.as_str()])
        .fold(format!("AWS4{SECRET_KEY}").into_bytes(), sign);
    (hex::encode(expected) == signature).then(|| time.parse().ok())?
}

fn accepts(token: &str, conditions: &mut Conditions) -> bool {
    let Some(time) = signed_at(token) else { return false };
    conditions.tokens.push(token.into());
    time.duration_until(jiff::Timestamp::now()).as_secs() < conditions.token_life.unwrap_or(900)
        && !conditions.has_no_access_entry
}
