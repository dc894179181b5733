//! Jobs.

use serde_json::Value;

use super::{Verdict, explanation, pending};
use crate::json::Fields;

pub fn assess(live: &Value) -> Verdict {
    if live.has_condition("Complete") || live.has_condition("SuccessCriteriaMet") {
        return Verdict::Ready("complete".into());
    }
    match ["Failed", "FailureTarget"].into_iter().find(|name| live.has_condition(name)) {
        Some(name) => Verdict::Failed(format!("it failed ({})", explanation(live.condition(name)))),
        None => pending("it hasn't finished"),
    }
}
