//! One handshake for a burst of requests.
//!
//! hyper learns that a server speaks HTTP/2 only from a handshake. Until then it dials once for each request, and
//! throws all but one of those connections away.

use std::sync::Arc;
use std::time::Duration;

use hyper_util::client::legacy::connect::Connection;
use tokio::sync::Mutex;
use tower::BoxError;

/// Far longer than hyper's pool needs to hand a new connection to the requests that wait for one.
const HAND_OUT: Duration = Duration::from_secs(1);

/// Holds whether the last dial made a connection that requests can share.
#[derive(Clone, Default)]
pub struct OneDial(Arc<Mutex<bool>>);

impl OneDial {
    pub async fn dial<C: Connection>(self, dial: impl Future<Output = Result<C, BoxError>>) -> Result<C, BoxError> {
        if let Ok(mut is_shared) = self.0.try_lock() {
            *is_shared = false;
            let connection = dial.await?;
            *is_shared = connection.connected().is_negotiated_h2();
            return Ok(connection);
        }
        let is_shared = *self.0.lock().await;
        if !is_shared {
            return dial.await;
        }
        // hyper races a dial against its pool, so a request sees this error only if the pool had nothing for it.
        tokio::time::sleep(HAND_OUT).await;
        Err("the connection closed as soon as it was made".into())
    }
}
