//! Why a request failed.

use http::StatusCode;
use serde_json::Value;

use crate::json::Fields;

pub type ApiResult<T> = Result<T, ApiError>;

#[derive(Debug)]
pub struct ApiError {
    /// None if no answer came.
    pub status: Option<StatusCode>,
    pub message: String,
    /// For an invalid object, each field and what is wrong with it.
    pub causes: Vec<(String, String)>,
}

impl ApiError {
    pub fn unanswered(message: impl std::fmt::Display) -> Self {
        Self { status: None, message: format!("{message:#}"), causes: Vec::new() }
    }

    pub fn from_response(status: StatusCode, body: &[u8]) -> Self {
        let document: Value = serde_json::from_slice(body).unwrap_or_default();
        let causes =
            document.items("/details/causes").iter().map(|c| (c.text("/field").into(), c.text("/message").into()));
        let message = document["message"].as_str().map_or_else(|| status.to_string(), String::from);
        Self { status: Some(status), message, causes: causes.collect() }
    }

    pub fn is(&self, status: StatusCode) -> bool {
        self.status == Some(status)
    }

    pub fn is_not_found(&self) -> bool {
        self.is(StatusCode::NOT_FOUND)
    }

    pub fn is_conflict(&self) -> bool {
        self.is(StatusCode::CONFLICT)
    }

    pub fn is_refusal(&self) -> bool {
        self.is(StatusCode::UNAUTHORIZED) || self.is(StatusCode::FORBIDDEN)
    }

    pub fn is_denial(&self) -> bool {
        self.message.contains("denied the request") || self.message.contains("denied request")
    }

    /// The webhook that the server couldn't call.
    pub fn unreachable_webhook(&self) -> Option<&str> {
        let named = || self.message.split("failed calling webhook \"").nth(1)?.split('"').next();
        let converter = || self.message.contains("conversion webhook for").then_some("for conversion");
        named().or_else(converter).filter(|_| !self.is_denial())
    }

    /// The object doesn't fit its schema. Server-side apply reports some of these with status 500.
    pub fn is_invalid(&self) -> bool {
        self.is(StatusCode::UNPROCESSABLE_ENTITY)
            || self.is(StatusCode::BAD_REQUEST)
            || ["failed to create typed", "failed to convert new object"].iter().any(|text| self.message.contains(text))
    }

    pub fn is_transient(&self) -> bool {
        let has_own_cure = self.is_invalid() || self.is_denial() || self.unreachable_webhook().is_some();
        self.status.is_none_or(crate::retry::is_transient) && !has_own_cure
    }

    /// The fields that can't be changed in place, if there are any.
    pub fn immutable_fields(&self) -> Option<Vec<&str>> {
        const PHRASES: [&str; 6] = [
            "immutable",
            "cannot change roleRef",
            "updates to statefulset spec",
            "may not change",
            "may not be changed",
            "updates to parameters",
        ];
        let is_immutable = |message: &str| {
            // The text before the last colon quotes the user's value, which could say anything.
            let verdict = message.lines().next().and_then(|line| line.rsplit(": ").next()).unwrap_or_default();
            PHRASES.iter().any(|phrase| verdict.contains(phrase)) || message.starts_with("Forbidden: updates to")
        };
        let fields: Vec<&str> =
            self.causes.iter().filter(|(_, m)| is_immutable(m)).map(|(field, _)| field.as_str()).collect();
        (self.is(StatusCode::UNPROCESSABLE_ENTITY) && !fields.is_empty()).then_some(fields)
    }
}

impl std::fmt::Display for ApiError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for ApiError {}
