//! Sends requests: a bounded number at once, logged in, and again after a passing fault.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use http::{HeaderValue, Method, header};
use tokio::sync::Semaphore;

use super::credentials::Credentials;
use super::{ApiError, ApiResult, ErrorKind, Gate};
use crate::progress::Progress;
use crate::retry::{self, Backoff};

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
    pub body: Option<(&'r str, Vec<u8>)>,
    pub gate: Gate<'r>,
}

pub struct Transport {
    http: reqwest::Client,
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
    pub fn new(http: reqwest::Client, base_url: String, credentials: Credentials, progress: Progress) -> Self {
        let first_contact = credentials.provider.habits().silence;
        let (has_answered, last_outage) = Default::default();
        Self {
            http,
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
        self.send(request, Some(REQUEST_TIMEOUT), async |response| {
            Ok(response.bytes().await?.into())
        })
        .await
    }

    pub async fn json(&self, request: &Request<'_>) -> ApiResult<serde_json::Value> {
        let bytes = self.bytes(request).await?;
        serde_json::from_slice(&bytes)
            .map_err(|_| ApiError::new(ErrorKind::Other, format!("{} is not a Kubernetes API", self.base_url)))
    }

    pub async fn stream(&self, request: &Request<'_>) -> ApiResult<reqwest::Response> {
        self.send(request, None, async |response| Ok(response)).await
    }

    async fn send<T, F: Future<Output = reqwest::Result<T>>>(
        &self,
        request: &Request<'_>,
        timeout: Option<Duration>,
        read: impl Fn(reqwest::Response) -> F,
    ) -> ApiResult<T> {
        let (started, mut backoff) = (Instant::now(), Backoff::new(OUTAGE_PATIENCE.max(self.first_contact)));
        let task = self.progress.task("the API server");
        let mut refused: Option<String> = None;
        loop {
            let login = self
                .credentials
                .header(refused.as_deref())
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
            let failure = match self.attempt(request, login.as_deref(), timeout).await {
                Ok(response) => match read(response).await {
                    Ok(value) => return Ok(value),
                    Err(error) => self.lost(&error),
                },
                Err(failure) => failure,
            };
            drop(slot);
            let error = failure.error;
            if error.kind == ErrorKind::Unauthenticated && refused.is_none() && login.is_some() {
                refused = login;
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

    async fn attempt(
        &self,
        request: &Request<'_>,
        login: Option<&str>,
        timeout: Option<Duration>,
    ) -> Result<reqwest::Response, Failure> {
        let mut builder = self
            .http
            .request(request.method.clone(), format!("{}{}", self.base_url, request.path));
        builder = builder.header(header::ACCEPT, request.accept);
        if let Some(mut login) = login.and_then(|login| HeaderValue::from_str(login).ok()) {
            login.set_sensitive(true);
            builder = builder.header(header::AUTHORIZATION, login);
        }
        if let Some((content_type, content)) = &request.body {
            builder = builder
                .header(header::CONTENT_TYPE, *content_type)
                .body(content.clone());
        }
        if let Some(timeout) = timeout {
            builder = builder.timeout(timeout);
        }
        let started = Instant::now();
        let response = builder.send().await.map_err(|error| self.lost(&error))?;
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
            return Ok(response);
        }
        let retry_after = response
            .headers()
            .get(header::RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        let body = response.bytes().await.map_err(|error| self.lost(&error))?;
        let retry_after = retry_after.map(|seconds: u64| Duration::from_secs(seconds.min(60)));
        Err(Failure {
            error: ApiError::from_response(status, &body),
            retry_after,
        })
    }

    fn lost(&self, error: &reqwest::Error) -> Failure {
        if error.is_connect() {
            *self.last_outage.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
        }
        let message = format!("can't reach {}: {}", self.base_url, retry::root_cause(error));
        let kind = if retry::is_bad_certificate(error) {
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
