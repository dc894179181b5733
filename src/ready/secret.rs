//! Secrets that a controller fills.

use serde_json::Value;

use super::{Verdict, pending};
use crate::argocd::SIGNING_KEY;
use crate::support::json::Fields;

/// Who signs the placeholder that cert-manager stores while it waits for the real certificate.
const TEMPORARY_ISSUER: &str = "cert-manager.local";

pub fn assess_keys(live: &Value, keys: &[String]) -> Verdict {
    let missing: Vec<&str> = keys
        .iter()
        .filter(|key| live.secret_bytes(key).is_none())
        .map(String::as_str)
        .collect();
    match missing[..] {
        [] if keys.is_empty() => Verdict::Ready("exists".into()),
        [] => Verdict::Ready(format!("has {}", keys.join(", "))),
        [SIGNING_KEY] => pending(format!(
            "it has no {SIGNING_KEY}, which argocd-server writes only when it starts"
        )),
        _ => pending(format!("it has no {}", missing.join(", "))),
    }
}

pub fn assess_tls(live: &Value) -> Verdict {
    let is_temporary = || -> Option<bool> {
        let (_, block) = x509_parser::pem::parse_x509_pem(&live.secret_bytes("tls.crt")?).ok()?;
        Some(
            block
                .parse_x509()
                .ok()?
                .issuer()
                .iter_common_name()
                .next()?
                .as_str()
                .ok()?
                == TEMPORARY_ISSUER,
        )
    };
    match is_temporary() {
        Some(true) => pending("it holds only a temporary certificate"),
        _ => assess_keys(live, &["tls.crt".into(), "tls.key".into()]),
    }
}
