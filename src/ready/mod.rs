//! Whether something is ready and, if not, why. `up` and `status` share these rules.

mod application;
mod certificate;
mod crd;
mod issuance_backoff;
mod job;
mod log;
mod other;
mod pod;
mod secret;
pub mod tree;
mod wait;
mod workload;

use serde_json::Value;

pub use application::{Demand, assess as assess_application};
pub use crd::until_ripe;
pub use wait::{Waited, until_gone, wait};

use crate::cluster::Api;
use crate::k8s::object::Kind;
use crate::state::{Check, Rule};
use crate::support::json::Fields;

#[derive(Clone)]
pub enum Verdict {
    /// With a few words on it, such as `2/2 ready`.
    Ready(String),
    Pending(String),
    /// Waiting won't help.
    Failed(String),
}

impl Verdict {
    pub fn text(&self) -> &str {
        let (Self::Ready(text) | Self::Pending(text) | Self::Failed(text)) = self;
        text
    }

    pub fn is_ready(&self) -> bool {
        matches!(self, Self::Ready(_))
    }

    /// The cause behind this verdict, which can make it final, and then the verdict.
    fn because(self, cause: Option<Self>) -> Self {
        let Some(cause) = cause else { return self };
        if cause.is_ready() {
            return cause;
        }
        let text = extend_headline(cause.text(), &format!("; {}", self.text()));
        if matches!(self, Self::Failed(_)) || matches!(cause, Self::Failed(_)) {
            Self::Failed(text)
        } else {
            Self::Pending(text)
        }
    }
}

/// Adds to the first line, since those below it quote a log or give advice.
fn extend_headline(text: &str, addition: &str) -> String {
    match text.split_once('\n') {
        Some((headline, rest)) => format!("{headline}{addition}\n{rest}"),
        None => format!("{text}{addition}"),
    }
}

fn pending(reason: impl Into<String>) -> Verdict {
    Verdict::Pending(reason.into())
}

/// From the object alone.
pub fn assess(check: &Check, live: Option<&Value>) -> Verdict {
    let Some(live) = live else {
        return pending("it doesn't exist");
    };
    if live.is_being_deleted() && !check.id.is(Kind::Job) {
        return pending("it is being deleted");
    }
    match (&check.rule, check.id.known_kind()) {
        (Rule::Keys(keys), _) => secret::assess_keys(live, keys),
        (rule @ Rule::FromIngress(_), _) if certificate::lags_its_ingress(live, rule) => {
            pending("it isn't for the Ingress's hosts and issuer yet")
        }
        (Rule::FromIngress(_), _) => certificate::assess(live),
        (Rule::Tls, _) => secret::assess_tls(live),
        (Rule::Condition(name), _) => other::assess_condition(live, name),
        (Rule::Serving, _) if live.at("/spec/replicas") == 0 => {
            Verdict::Failed("it is scaled to 0, and Argo CD doesn't work without it".into())
        }
        (Rule::Serving, kind) => workload::assess(kind, live),
        (Rule::Own, kind) if kind.is_workload() => workload::assess(kind, live),
        (Rule::Own, Kind::Job) => job::assess(live),
        (Rule::Own, Kind::Pod) => pod::assess(live),
        (Rule::Apps(_), _) | (Rule::Own, Kind::Application | Kind::ApplicationSet) => {
            application::assess_alone(check, live)
        }
        (Rule::Own, Kind::Certificate) => certificate::assess(live),
        (Rule::Own, kind) => other::assess(kind, live),
    }
}

/// As `assess`, then follows the chain to the cause. A read that fails only leaves the answer shorter. If only this
/// finds the object ready, its words are a warning.
pub async fn diagnose(api: &Api, check: &Check, live: Option<&Value>) -> Verdict {
    let (verdict, namespace) = (assess(check, live), &check.id.namespace);
    let cause = match (live, check.id.known_kind()) {
        _ if verdict.is_ready() => None,
        (None, _) if api.discovery().find(&check.id).is_none() => Some(pending(format!(
            "the cluster doesn't serve {} yet, so its controller isn't installed",
            check.id.kind
        ))),
        (_, Kind::Certificate) if live.is_none_or(|live| certificate::lags_its_ingress(live, &check.rule)) => {
            certificate::ingress_problem(api, &check.id).await
        }
        (None, _) => None,
        (Some(live), kind) if kind.is_workload() || kind == Kind::Job => workload::cause(api, &check.id, live).await,
        (Some(live), Kind::Pod) => pod::cause(api, namespace, live).await,
        (Some(live), Kind::Certificate) => certificate::cause(api, &check.id, live).await,
        (Some(_), _) => None,
    };
    verdict.because(cause)
}

/// A condition's message, or its reason if it has none.
fn explanation(condition: &Value) -> &str {
    condition["message"]
        .as_str()
        .filter(|message| !message.is_empty())
        .unwrap_or(condition.text("/reason"))
}

/// Whether a status, or a condition, describes an older spec. One that doesn't say is taken as current.
fn is_stale(live: &Value, status: &Value) -> bool {
    status["observedGeneration"]
        .as_i64()
        .is_some_and(|seen| seen < live.number("/metadata/generation"))
}
