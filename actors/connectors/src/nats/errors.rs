//! Which errors of the NATS client are outages.

use std::error::Error;

use async_nats::jetstream::context::{
    GetStreamByNameError, GetStreamError, GetStreamErrorKind, PublishError, PublishErrorKind, RequestError,
    RequestErrorKind,
};
use async_nats::jetstream::stream::{RawMessageError, RawMessageErrorKind};
use async_nats::jetstream::{self, ErrorCode};
use async_nats::{ConnectError, ConnectErrorKind};

use crate::net::{causes, is_unreachable};

/// What a cluster answers while it elects a leader, or lacks a quorum.
const TRANSIENT_CODES: [ErrorCode; 3] =
    [ErrorCode::CLUSTER_NOT_AVAILABLE, ErrorCode::CLUSTER_NOT_LEADER, ErrorCode::STREAM_OFFLINE];

#[derive(Debug, thiserror::Error)]
pub(super) enum StreamError {
    #[error("no JetStream stream takes this subject: {0}")]
    NotFound(#[source] GetStreamByNameError),
    #[error("cannot read a stored message back: {0}")]
    ReadBack(#[source] RawMessageError),
}

pub(super) fn is_outage(error: &(dyn Error + 'static)) -> bool {
    if let Some(error) = error.downcast_ref::<ConnectError>() {
        return matches!(error.kind(), ConnectErrorKind::Dns | ConnectErrorKind::TimedOut | ConnectErrorKind::Io);
    }
    // If nothing responds to the search for the stream, JetStream is switched off. If nothing responds later, the
    // stream has no leader or was deleted, and the search of the next attempt tells which.
    let has_found_stream = !matches!(error.downcast_ref(), Some(StreamError::NotFound(_)));
    is_unreachable(error) || causes(error).any(|cause| is_transient(cause, has_found_stream))
}

fn is_transient(cause: &(dyn Error + 'static), has_found_stream: bool) -> bool {
    let has_transient_code = |error: &jetstream::Error| TRANSIENT_CODES.contains(&error.error_code());
    if let Some(error) = cause.downcast_ref::<PublishError>() {
        // `StreamNotFound` is the client's name for a publish without responders.
        matches!(
            error.kind(),
            PublishErrorKind::TimedOut | PublishErrorKind::BrokenPipe | PublishErrorKind::StreamNotFound
        )
    } else if let Some(error) = cause.downcast_ref::<RequestError>() {
        error.kind() == RequestErrorKind::TimedOut || has_found_stream && error.kind() == RequestErrorKind::NoResponders
    } else if let Some(error) = cause.downcast_ref::<GetStreamError>() {
        matches!(error.kind(), GetStreamErrorKind::JetStream(error) if has_transient_code(&error))
    } else if let Some(error) = cause.downcast_ref::<RawMessageError>() {
        matches!(error.kind(), RawMessageErrorKind::JetStream(error) if has_transient_code(&error))
    } else {
        cause.downcast_ref().is_some_and(has_transient_code)
    }
}

#[cfg(test)]
mod tests {
    use async_nats::jetstream::context::GetStreamByNameErrorKind;

    use super::*;

    fn publish_error(code: u64) -> PublishError {
        let answer = serde_json::json!({ "code": 503, "err_code": code, "description": "" });
        PublishError::with_source(PublishErrorKind::Other, serde_json::from_value::<jetstream::Error>(answer).unwrap())
    }

    #[test]
    fn a_server_that_does_not_answer_has_an_outage_whatever_was_asked() {
        let timed_out = || RequestError::new(RequestErrorKind::TimedOut);
        let search = GetStreamByNameError::with_source(GetStreamByNameErrorKind::Request, timed_out());
        assert!(is_outage(&StreamError::NotFound(search)));
        assert!(is_outage(&GetStreamError::with_source(GetStreamErrorKind::Request, timed_out())));
        assert!(is_outage(&StreamError::ReadBack(RawMessageError::with_source(
            RawMessageErrorKind::Other,
            timed_out()
        ))));
        let cluster_not_available = 10008;
        assert!(is_outage(&publish_error(cluster_not_available)));
    }

    #[test]
    fn a_missing_or_full_stream_is_a_refusal() {
        assert!(!is_outage(&StreamError::NotFound(GetStreamByNameErrorKind::NotFound.into())));
        let without_jetstream = RequestError::new(RequestErrorKind::NoResponders);
        let search = GetStreamByNameError::with_source(GetStreamByNameErrorKind::Request, without_jetstream);
        assert!(!is_outage(&StreamError::NotFound(search)));
        let stream_store_failed = 10077;
        assert!(!is_outage(&publish_error(stream_store_failed)));
    }
}
