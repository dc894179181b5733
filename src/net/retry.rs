//! The one retry policy: what is worth another try, and how long to pause first.

use std::error::Error;
use std::time::{Duration, Instant};

use http::StatusCode;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub struct Backoff {
    started: Instant,
    patience: Duration,
    next: Duration,
}

impl Backoff {
    pub fn new(patience: Duration) -> Self {
        Self {
            started: Instant::now(),
            patience,
            next: FIRST_PAUSE,
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// Sleeps and returns true, or returns false once patience has run out.
    pub async fn pause(&mut self, retry_after: Option<Duration>) -> bool {
        let Some(left) = self.patience.checked_sub(self.started.elapsed()) else {
            return false;
        };
        // Jitter keeps concurrent requests from coming back together.
        let pause = self.next.mul_f64(rand::random_range(0.75..1.25)).min(left);
        tokio::time::sleep(pause.max(retry_after.unwrap_or_default())).await;
        self.next = self.next.mul_f64(1.6).min(LONGEST_PAUSE);
        true
    }
}

pub fn is_transient(status: StatusCode) -> bool {
    status == StatusCode::TOO_MANY_REQUESTS || status == StatusCode::REQUEST_TIMEOUT || status.is_server_error()
}

/// What a Retry-After header asks for.
pub fn after(headers: &http::HeaderMap) -> Option<Duration> {
    let seconds: u64 = headers.get(http::header::RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds.min(60)))
}

/// The one connection failure that waiting never cures.
pub fn is_bad_certificate(error: &(dyn Error + 'static)) -> bool {
    root_cause(error).contains("invalid peer certificate")
}

pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
