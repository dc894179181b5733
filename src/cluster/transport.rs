//! Sends requests: a bounded number at once, logged in, and again after a passing fault.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use http::{HeaderValue, Method, header};
use tokio::sync::Semaphore;
use tower::BoxError;

use super::connection::{self, Body};
use super::credentials::{Access, Credentials};
use super::{ApiError, ApiResult, ErrorKind, Gate};
use crate::net::retry::{self, Backoff};
use crate::support::progress::Progress;

/// With the watches, this stays under the API server's default of 100 streams on a connection.
const MAX_IN_FLIGHT: usize = 64;
/// Long enough for an API server to restart.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(90);
/// A server that has just restarted refuses requests until it has loaded its RBAC rules.
const WARM_UP: Duration = Duration::from_secs(10);
/// The server gives up on a request after 60 s.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(70);

pub struct Request<'r> {
    pub method: Method,
    pub path: String,
    pub accept: &'r str,
    /// The content type and the content.
    pub body: Option<(&'r str, bytes::Bytes)>,
    pub gate: Gate<'r>,
}

pub struct Transport {
    base_url: String,
    pub credentials: Credentials,
    pub progress: Progress,
    slots: Semaphore,
    /// How long to try a server that has never answered.
    first_contact: Duration,
    has_answered: AtomicBool,
    last_outage: Mutex<Option<Instant>>,
}

struct Failure {
    error: ApiError,
    retry_after: Option<Duration>,
}

impl<'r> Request<'r> {
    pub fn get(path: impl Into<String>, accept: &'r str) -> Self {
        Self {
            method: Method::GET,
            path: path.into(),
            accept,
            body: None,
            gate: Gate::Queue,
        }
    }
}

impl Transport {
    pub fn new(base_url: String, credentials: Credentials, progress: Progress) -> Self {
        let first_contact = credentials.provider.habits().silence;
        let (has_answered, last_outage) = Default::default();
        Self {
            base_url,
            credentials,
            progress,
            slots: Semaphore::new(MAX_IN_FLIGHT),
            first_contact,
            has_answered,
            last_outage,
        }
    }

    pub async fn bytes(&self, request: &Request<'_>) -> ApiResult<Vec<u8>> {
        self.send(request, Body::whole).await
    }

    pub async fn json(&self, request: &Request<'_>) -> ApiResult<serde_json::Value> {
        let bytes = self.bytes(request).await?;
        serde_json::from_slice(&bytes)
            .map_err(|_| ApiError::new(ErrorKind::Other, format!("{} is not a Kubernetes API", self.base_url)))
    }

    pub async fn stream(&self, request: &Request<'_>) -> ApiResult<Body> {
        self.send(request, async |body| Ok(body)).await
    }

    async fn send<T, F: Future<Output = Result<T, BoxError>>>(
        &self,
        request: &Request<'_>,
        read: impl Fn(Body) -> F,
    ) -> ApiResult<T> {
        let (started, mut backoff) = (Instant::now(), Backoff::new(OUTAGE_PATIENCE.max(self.first_contact)));
        let task = self.progress.task("the API server");
        let mut refused: Option<Arc<Access>> = None;
        loop {
            let access = self
                .credentials
                .current(refused.as_ref())
                .await
                .map_err(ApiError::unsent)?;
            let slot = if let Gate::Open = request.gate {
                None
            } else {
                Some(self.slots.acquire().await)
            };
            if let Gate::Permit(permit) = request.gate {
                permit
                    .confirm()
                    .await
                    .map_err(|reason| ApiError::new(ErrorKind::Other, reason))?;
            }
            let attempt = async {
                read(self.attempt(request, &access).await?)
                    .await
                    .map_err(|error| self.lost(&error))
            };
            let failure = match tokio::time::timeout(REQUEST_TIMEOUT, attempt).await {
                Ok(Ok(value)) => return Ok(value),
                Ok(Err(failure)) => failure,
                Err(elapsed) => self.lost(&elapsed.into()),
            };
            drop(slot);
            let error = failure.error;
            if error.kind == ErrorKind::Unauthenticated && refused.is_none() {
                refused = Some(access);
                continue;
            }
            refused = refused.filter(|_| error.kind == ErrorKind::Unauthenticated);
            let outage = *self.last_outage.lock().unwrap_or_else(PoisonError::into_inner);
            let is_warming_up = error.is_refusal() && outage.is_some_and(|when| when.elapsed() < WARM_UP);
            let is_patient = self.has_answered.load(Ordering::Relaxed) || started.elapsed() < self.first_contact;
            if !is_patient || !(error.is_transient() || is_warming_up) {
                return Err(error);
            }
            task.pending(&error.message);
            if !backoff.pause(failure.retry_after).await {
                return Err(error);
            }
        }
    }

    async fn attempt(&self, request: &Request<'_>, access: &Access) -> Result<Body, Failure> {
        let mut builder = http::Request::builder()
            .method(request.method.clone())
            .uri(&request.path)
            .header(header::USER_AGENT, crate::USER_AGENT)
            .header(header::ACCEPT, request.accept);
        if let Some(mut login) = access
            .login
            .header
            .as_ref()
            .and_then(|login| HeaderValue::from_str(login).ok())
        {
            login.set_sensitive(true);
            builder = builder.header(header::AUTHORIZATION, login);
        }
        let mut content = bytes::Bytes::new();
        if let Some((content_type, body)) = &request.body {
            builder = builder.header(header::CONTENT_TYPE, *content_type);
            content = body.clone();
        }
        let started = Instant::now();
        let sent = builder.body(content.into()).map_err(|error| self.lost(&error.into()))?;
        let response = access.connection.send(sent).await.map_err(|error| self.lost(&error))?;
        let status = response.status();
        self.has_answered.store(true, Ordering::Relaxed);
        self.progress.detail(format!(
            "{} {} {} in {:.0?}",
            request.method,
            request.path,
            status.as_u16(),
            started.elapsed()
        ));
        if status.is_success() {
            return Ok(response.into_body());
        }
        let retry_after = retry::after(response.headers());
        let body = response.into_body().whole().await.map_err(|error| self.lost(&error))?;
        Err(Failure {
            error: ApiError::from_response(status, &body),
            retry_after,
        })
    }

    fn lost(&self, error: &BoxError) -> Failure {
        if connection::is_unreached(error) {
            *self.last_outage.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
        }
        let message = format!("can't reach {}: {}", self.base_url, retry::root_cause(&**error));
        let kind = if retry::is_bad_certificate(&**error) {
            ErrorKind::Other
        } else {
            ErrorKind::Unreachable
        };
        Failure {
            error: ApiError::new(kind, message),
            retry_after: None,
        }
    }
}
