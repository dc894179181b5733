//! HTTP to one API server: kube's layers over a connector of ours.
//!
//! kube's own connector speaks HTTP/1.1, which costs a handshake for each concurrent request.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, bail};
use bytes::Bytes;
use http::Uri;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::rt::{Read, Write};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection as Connected, HttpConnector};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use tokio::sync::watch;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};
use tower_http::decompression::DecompressionLayer;

use crate::net::tls::{self, Identity, Trust};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the other first requests wait for the handshake of the very first.
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(1);
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub type Request = http::Request<Full<Bytes>>;
pub type Response = http::Response<Body>;

pub struct Body(UnsyncBoxBody<Bytes, BoxError>);

/// Dials when it is first used, and again whenever it has to.
#[derive(Clone)]
pub struct Connection {
    service: BoxCloneSyncService<Request, Response, BoxError>,
    is_used: Arc<AtomicBool>,
    has_dialled: watch::Receiver<bool>,
}

impl Body {
    /// None at its end. Nothing is lost if the future is dropped.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, BoxError> {
        while let Some(frame) = self.0.frame().await {
            if let Ok(data) = frame?.into_data() {
                return Ok(Some(data));
            }
        }
        Ok(None)
    }

    pub async fn whole(self) -> Result<Vec<u8>, BoxError> {
        Ok(self.0.collect().await?.to_bytes().into())
    }
}

fn trust_of(config: &kube::Config) -> Trust {
    match &config.root_cert {
        _ if config.accept_invalid_certs => Trust::Anything,
        Some(roots) => Trust::Only(roots.iter().map(|der| der.clone().into()).collect()),
        None => Trust::System,
    }
}

impl Connection {
    pub fn new(config: &kube::Config, identity: Option<&Identity>) -> Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let Some(url) = &config.proxy_url else {
            return Self::over(tcp, config, identity);
        };
        let Some(proxy) = Matcher::builder()
            .all(url.to_string())
            .build_lossy()
            .intercept(&config.cluster_url)
        else {
            bail!("its proxy must be an http://, https:// or socks5:// URL");
        };
        if url.scheme_str().is_some_and(|scheme| scheme.starts_with("socks5")) {
            let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            return Self::over(socks, config, identity);
        }
        let to_proxy = HttpsConnectorBuilder::new().with_tls_config(tls::client_config(trust_of(config), None)?);
        let mut tunnel = Tunnel::new(
            proxy.uri().clone(),
            to_proxy.https_or_http().enable_http1().wrap_connector(tcp),
        );
        if let Some(login) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(login.clone());
        }
        Self::over(tunnel, config, identity)
    }

    fn over<C>(dialer: C, config: &kube::Config, identity: Option<&Identity>) -> Result<Self>
    where
        C: Service<Uri, Error: Into<BoxError>, Future: Send> + Clone + Send + Sync + 'static,
        C::Response: Connected + Read + Write + Send + Unpin,
    {
        let mut https = HttpsConnectorBuilder::new()
            .with_tls_config(tls::client_config(trust_of(config), identity)?)
            .https_or_http();
        if let Some(name) = config.tls_server_name.clone().filter(|name| !name.is_empty()) {
            https = https.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
        }
        let (dialled, has_dialled) = watch::channel(false);
        let https = https
            .enable_all_versions()
            .wrap_connector(dialer)
            .map_result(move |result| {
                dialled.send_replace(true);
                result
            });
        let mut connector = TimeoutConnector::new(https);
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let client = Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .http2_initial_stream_window_size(4 << 20)
            .http2_initial_connection_window_size(16 << 20)
            .http2_keep_alive_interval(KEEP_ALIVE)
            .http2_keep_alive_timeout(KEEP_ALIVE)
            .build(connector);
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .layer(config.extra_headers_layer()?)
            .layer(DecompressionLayer::new())
            .service(client)
            .map_response(|response| response.map(|body| Body(body.boxed_unsync())))
            .map_err(BoxError::from);
        Ok(Self {
            service: BoxCloneSyncService::new(service),
            is_used: Arc::default(),
            has_dialled,
        })
    }

    pub fn send(&self, request: Request) -> futures::future::BoxFuture<'static, Result<Response, BoxError>> {
        let mut connection = self.clone();
        Box::pin(async move {
            // Until a handshake has shown that the server speaks HTTP/2, hyper would dial once for each request.
            if connection.is_used.swap(true, Ordering::Relaxed) {
                let _ = tokio::time::timeout(HANDSHAKE_PATIENCE, connection.has_dialled.wait_for(|has| *has)).await;
            }
            connection.service.oneshot(request).await
        })
    }
}

/// Whether the server couldn't even be dialled.
pub fn is_unreached(error: &BoxError) -> bool {
    error
        .downcast_ref::<hyper_util::client::legacy::Error>()
        .is_some_and(|error| error.is_connect())
}
