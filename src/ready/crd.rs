//! New CRDs.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use crate::cluster::{Api, Detail};
use crate::k8s::object::ObjectId;
use crate::support::json::Fields;

/// Until a CRD has been Established for this long, the API server holds each create of its kind for as long again.
const HOLD: SignedDuration = SignedDuration::from_secs(2);
/// No pod gets from its Deployment to its first create in less.
const FASTEST_START: SignedDuration = SignedDuration::from_millis(400);

/// Returns once a pod that is started now can't run into that hold. A wrong clock costs at most its length.
pub async fn until_ripe(api: &Api, id: &ObjectId) -> Result<()> {
    let crd = api.get(id, Detail::Full).await?.unwrap_or_default();
    if let Ok(since) = crd
        .condition("Established")
        .text("/lastTransitionTime")
        .parse::<Timestamp>()
    {
        let age = since.duration_until(Timestamp::now()).clamp(SignedDuration::ZERO, HOLD);
        let left = (HOLD - FASTEST_START - age).max(SignedDuration::ZERO);
        tokio::time::sleep(left.unsigned_abs()).await;
    }
    Ok(())
}
