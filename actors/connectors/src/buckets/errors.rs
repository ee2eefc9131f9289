//! What an error of an object store's client means.
//!
//! The client has variants for only a few statuses. It reports all others as `Generic`, with a private type as the
//! cause. So the status and the store's error code are parsed from the error's text, here and nowhere else.

use std::error::Error;

use object_store::client::{HttpError, HttpErrorKind};

use crate::net::{ErrorDocument, causes, is_unreachable};

const STATUS_PREFIX: &str = "non-2xx status code: ";
/// Request Timeout, Too Many Requests, Internal Server Error, Bad Gateway, Service Unavailable and Gateway Timeout.
const TRANSIENT_STATUSES: [u16; 6] = [408, 429, 500, 502, 503, 504];
/// Amazon also sends these with the status 200 or 400.
const TRANSIENT_CODES: [&str; 3] = ["InternalError", "RequestTimeout", "SlowDown"];

/// The store's answer to a request that has failed.
struct Response {
    status: Option<u16>,
    code: Option<String>,
}

impl Response {
    fn of(error: &(dyn Error + 'static)) -> Self {
        let text = String::from_iter(causes(error).map(ToString::to_string));
        let status = text.split_once(STATUS_PREFIX).and_then(|(_, rest)| rest.get(..3)?.parse().ok());
        Self { status, code: ErrorDocument::find(&text).and_then(|document| document.code).map(str::to_owned) }
    }

    fn is_transient(&self) -> bool {
        self.status.is_some_and(|status| TRANSIENT_STATUSES.contains(&status))
            || self.code.as_deref().is_some_and(|code| TRANSIENT_CODES.contains(&code))
    }
}

/// Whether the object is in an archive storage class, such as Glacier, and must be restored before it can be read.
pub(crate) fn is_archived(error: &object_store::Error) -> bool {
    matches!(Response::of(error).code.as_deref(), Some("InvalidObjectState" | "BlobArchived"))
}

/// Whether the store is down or overloaded. An expired token, a wrong region or an untrusted certificate is no outage.
pub(crate) fn is_outage(error: &(dyn Error + 'static)) -> bool {
    // `Connect` is left out, because it includes certificate errors. `is_unreachable` looks at its cause.
    let is_connection_lost = |error: &HttpError| {
        matches!(error.kind(), HttpErrorKind::Request | HttpErrorKind::Timeout | HttpErrorKind::Interrupted)
    };
    is_unreachable(error)
        || causes(error).any(|cause| cause.downcast_ref().is_some_and(is_connection_lost))
        || Response::of(error).is_transient()
}
