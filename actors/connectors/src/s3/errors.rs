//! What an error of the S3 client means.
//!
//! The client has variants for only a few statuses. It reports all others as `Generic`, with a private type as the
//! cause. So the status and the store's error code are parsed from the error's text, here and nowhere else.

use std::error::Error;

use object_store::client::{HttpError, HttpErrorKind};

use crate::net::{ErrorDocument, causes, is_unreachable};

const STATUS_PREFIX: &str = "non-2xx status code: ";
/// Request Timeout, Too Many Requests, Internal Server Error, Bad Gateway, Service Unavailable and Gateway Timeout.
const TRANSIENT_STATUSES: [u16; 6] = [408, 429, 500, 502, 503, 504];
/// S3 also sends these with the status 200 or 400.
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
pub(super) fn is_archived(error: &object_store::Error) -> bool {
    Response::of(error).code.as_deref() == Some("InvalidObjectState")
}

/// Whether the store is down or overloaded. An expired token, a wrong region or an untrusted certificate is no outage.
pub(super) fn is_outage(error: &(dyn Error + 'static)) -> bool {
    // `Connect` is left out, because it includes certificate errors. `is_unreachable` looks at its cause.
    let is_connection_lost = |error: &HttpError| {
        matches!(error.kind(), HttpErrorKind::Request | HttpErrorKind::Timeout | HttpErrorKind::Interrupted)
    };
    is_unreachable(error)
        || causes(error).any(|cause| cause.downcast_ref().is_some_and(is_connection_lost))
        || Response::of(error).is_transient()
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use object_store::{GetOptions, ObjectStore};

    use super::*;
    use crate::net::block_on;
    use crate::s3::Bucket;

    /// The client's error for a store that answers each request with this status and error code.
    fn error_for(status: u16, code: &str) -> object_store::Error {
        let body = format!("<Error><Code>{code}</Code></Error>");
        let answer =
            format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        error_for_answer(answer)
    }

    fn error_for_answer(answer: String) -> object_store::Error {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
                let _ = stream.write_all(answer.as_bytes());
            }
        });
        let text = format!("{{ url: 's3://lake', endpoint: 'http://{address}', access_key: a, secret_key: b }}");
        let document = millrace_config::Document::parse("app.yaml", &text, &Default::default(), &|_| None);
        let bucket = Bucket::read(document.root().fields(Bucket::OPTIONS).unwrap(), ".".as_ref()).unwrap();
        let store = bucket.open().unwrap();
        block_on(async { Ok(store.get_opts(&"a".into(), GetOptions::default()).await.err()) }).unwrap().unwrap()
    }

    #[test]
    fn only_a_store_that_is_down_or_overloaded_has_an_outage() {
        assert!(is_outage(&error_for_answer(String::new())));
        assert!(is_outage(&error_for(503, "Other")));
        assert!(is_outage(&error_for(400, "RequestTimeout")));
        assert!(!is_outage(&error_for(400, "ExpiredToken")));
        assert!(!is_outage(&error_for(301, "PermanentRedirect")));
        assert!(!is_outage(&error_for(403, "AccessDenied")));
    }

    #[test]
    fn an_archived_object_is_told_from_one_that_is_denied() {
        assert!(is_archived(&error_for(403, "InvalidObjectState")));
        assert!(!is_archived(&error_for(403, "AccessDenied")));
    }
}
