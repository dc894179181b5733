//! Why a request failed. The server's words are sorted into a kind here, and nowhere else.

use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Status, StatusCause};

pub type ApiResult<T> = Result<T, ApiError>;

#[derive(Debug)]
pub struct ApiError {
    pub kind: ErrorKind,
    pub message: String,
    /// The fields that the server names as the cause.
    pub blamed: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// No answer came.
    Unreachable,
    /// The server, or whatever issues our login, is overloaded or has a fault of its own.
    Busy,
    Unauthenticated,
    /// RBAC doesn't allow it.
    Forbidden,
    /// Built-in admission wants another object first, such as a pod's service account.
    LacksPrerequisite,
    /// Built-in admission refuses it in the cluster's present state, as a quota does.
    NotAdmitted,
    /// A webhook or a policy refuses it.
    Denied,
    WebhookDown {
        name: String,
    },
    /// A webhook has side effects, and so takes no dry run.
    NoDryRun,
    NotFound,
    /// It is the kind, or its version, that wasn't found.
    NotServed,
    Conflict,
    /// A watch's version is too old.
    Expired,
    /// These fields can't be changed in place.
    Immutable {
        fields: Vec<String>,
    },
    /// The schema has no such field.
    UnknownField,
    Invalid,
    Other,
}

impl ApiError {
    pub fn new(kind: ErrorKind, message: impl std::fmt::Display) -> Self {
        Self {
            kind,
            message: format!("{message:#}"),
            blamed: Vec::new(),
        }
    }

    /// For what kept the request from being sent.
    pub fn unsent(cause: anyhow::Error) -> Self {
        Self::new(ErrorKind::Busy, cause)
    }

    pub fn from_response(code: StatusCode, body: &[u8]) -> Self {
        let status: Status = serde_json::from_slice(body).unwrap_or_default();
        let message = status.message.unwrap_or_else(|| code.to_string());
        let causes = status.details.and_then(|details| details.causes).unwrap_or_default();
        let error = Self::new(classify(code, &message, &causes), message);
        Self {
            blamed: causes.into_iter().filter_map(|cause| cause.field).collect(),
            ..error
        }
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self.kind, ErrorKind::NotFound | ErrorKind::NotServed)
    }

    pub fn is_conflict(&self) -> bool {
        self.kind == ErrorKind::Conflict
    }

    /// The fault is in who we are, and not in what we sent.
    pub fn is_refusal(&self) -> bool {
        matches!(self.kind, ErrorKind::Unauthenticated | ErrorKind::Forbidden)
    }

    /// The object doesn't fit its schema, or its present self.
    pub fn is_invalid(&self) -> bool {
        matches!(
            self.kind,
            ErrorKind::Immutable { .. } | ErrorKind::UnknownField | ErrorKind::Invalid
        )
    }

    pub fn is_transient(&self) -> bool {
        matches!(self.kind, ErrorKind::Unreachable | ErrorKind::Busy)
    }
}

/// Server-side apply and webhooks report many kinds of failure with status 500, so the words come before the status.
fn classify(code: StatusCode, message: &str, causes: &[StatusCause]) -> ErrorKind {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    if says(&["denied the request", "denied request"]) {
        return ErrorKind::Denied;
    }
    if let Some((name, _)) = message
        .split_once("failed calling webhook \"")
        .and_then(|(_, rest)| rest.split_once('"'))
    {
        return ErrorKind::WebhookDown { name: name.into() };
    }
    let immutable: Vec<String> = causes
        .iter()
        .filter(|cause| is_immutable(cause))
        .filter_map(|cause| cause.field.clone())
        .collect();
    match code {
        _ if says(&["conversion webhook for"]) => ErrorKind::WebhookDown {
            name: "for conversion".into(),
        },
        _ if says(&["does not support dry run"]) => ErrorKind::NoDryRun,
        _ if says(&["not declared in schema"]) => ErrorKind::UnknownField,
        _ if says(&["failed to create typed", "failed to convert new object"]) => ErrorKind::Invalid,
        StatusCode::UNPROCESSABLE_ENTITY if !immutable.is_empty() => ErrorKind::Immutable { fields: immutable },
        StatusCode::UNPROCESSABLE_ENTITY | StatusCode::BAD_REQUEST => ErrorKind::Invalid,
        StatusCode::UNAUTHORIZED => ErrorKind::Unauthenticated,
        StatusCode::FORBIDDEN if !says(&[" is forbidden: "]) || says(&[": User \""]) => ErrorKind::Forbidden,
        StatusCode::FORBIDDEN if says(&["not found"]) => ErrorKind::LacksPrerequisite,
        StatusCode::FORBIDDEN => ErrorKind::NotAdmitted,
        StatusCode::NOT_FOUND if says(&["\" not found"]) => ErrorKind::NotFound,
        StatusCode::NOT_FOUND => ErrorKind::NotServed,
        StatusCode::CONFLICT => ErrorKind::Conflict,
        StatusCode::GONE => ErrorKind::Expired,
        _ if crate::net::retry::is_transient(code) => ErrorKind::Busy,
        _ => ErrorKind::Other,
    }
}

fn is_immutable(cause: &StatusCause) -> bool {
    const PHRASES: [&str; 6] = [
        "immutable",
        "cannot change roleRef",
        "updates to statefulset spec",
        "may not change",
        "may not be changed",
        "updates to parameters",
    ];
    let message = cause.message.as_deref().unwrap_or_default();
    // The text before the last colon quotes the user's value, which could say anything.
    let verdict = message
        .lines()
        .next()
        .and_then(|line| line.rsplit(": ").next())
        .unwrap_or_default();
    PHRASES.iter().any(|phrase| verdict.contains(phrase)) || message.starts_with("Forbidden: updates to")
}

impl std::fmt::Display for ApiError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for ApiError {}
