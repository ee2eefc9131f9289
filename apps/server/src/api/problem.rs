//! Errors as RFC 9457 problem documents.

use std::fmt;

use actix_web::http::StatusCode;
use actix_web::{HttpResponse, ResponseError};
use millrace_runtime::{BadLine, CommandError, LookupError, RequestError};
use schemars::JsonSchema;
use serde::Serialize;

/// An RFC 9457 problem document.
#[derive(Debug, Serialize, JsonSchema)]
pub(super) struct Problem {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    detail: String,
    /// The bad lines of a load.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    errors: Vec<BadLine>,
    #[serde(skip)]
    header: Option<Box<(&'static str, String)>>,
}

impl Problem {
    pub(super) fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self {
            r#type: "about:blank",
            title,
            status: status.as_u16(),
            detail: millrace_config::conceal(&detail.into()).into_owned(),
            errors: Vec::new(),
            header: None,
        }
    }

    pub(super) fn bad_request(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub(super) fn status(&self) -> StatusCode {
        self.status_code()
    }

    pub(super) fn unavailable(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    /// Puts a text in front of the detail, such as the name of the shard that has the problem.
    pub(super) fn prefixed(self, prefix: &str) -> Self {
        Self { detail: format!("{prefix}: {}", self.detail), ..self }
    }

    pub(super) fn with_header(self, name: &'static str, value: &str) -> Self {
        Self { header: Some(Box::new((name, value.to_owned()))), ..self }
    }

    pub(super) fn reply(&self) -> HttpResponse {
        let mut reply = HttpResponse::build(self.status_code());
        if let Some(header) = self.header.clone() {
            reply.insert_header(*header);
        }
        reply.content_type("application/problem+json").json(self)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail)
    }
}

impl ResponseError for Problem {
    fn status_code(&self) -> StatusCode {
        StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    fn error_response(&self) -> HttpResponse {
        self.reply()
    }
}

impl From<LookupError> for Problem {
    fn from(error: LookupError) -> Self {
        let detail = error.to_string();
        match error {
            LookupError::NotFound(_) => Self::new(StatusCode::NOT_FOUND, detail),
            LookupError::BadKey(_) => Self::new(StatusCode::BAD_REQUEST, detail),
            LookupError::BadData { lines, .. } => {
                Self { errors: lines, ..Self::new(StatusCode::UNPROCESSABLE_ENTITY, detail) }
            }
            LookupError::Conflict(_) => Self::new(StatusCode::CONFLICT, detail),
            LookupError::WrongVersion(_) => Self::new(StatusCode::PRECONDITION_FAILED, detail),
            LookupError::Interrupted | LookupError::Storage(_) | LookupError::Unavailable(_) => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
            }
        }
    }
}

impl From<CommandError> for Problem {
    fn from(error: CommandError) -> Self {
        match error {
            CommandError::NoSuchActor => Self::new(StatusCode::NOT_FOUND, format!("{error}; /v1/actors lists them")),
            CommandError::Stopped => Self::new(StatusCode::CONFLICT, error.to_string()),
        }
    }
}

impl From<RequestError> for Problem {
    fn from(error: RequestError) -> Self {
        let status = match error {
            RequestError::NotFound(_) => StatusCode::NOT_FOUND,
            RequestError::BadQuery(_) => StatusCode::BAD_REQUEST,
            RequestError::BadEdit(_) | RequestError::BadBody(_) => StatusCode::UNPROCESSABLE_ENTITY,
            RequestError::Stopped | RequestError::NotRunning(_) | RequestError::Conflict(_) => StatusCode::CONFLICT,
            RequestError::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error.to_string())
    }
}

impl From<actix_web::error::BlockingError> for Problem {
    fn from(error: actix_web::error::BlockingError) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}
