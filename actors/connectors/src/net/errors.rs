//! Shows and classifies the errors of other systems.

use std::borrow::Cow;
use std::error::Error;
use std::io::{self, ErrorKind};
use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;
use rustix::io::Errno;

use crate::fault::{DynError, Fault};

#[derive(Debug, thiserror::Error)]
#[error("there was no answer within {0:?}")]
pub(super) struct TimedOut(pub(super) Duration);

/// The error itself, and then each error that has caused it.
pub(crate) fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

/// An error with its causes, on one line.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let causes = causes(error).map(ToString::to_string);
    // Some libraries include the cause in their own message, and others do not.
    let all = causes.reduce(|all, cause| if all.contains(&cause) { all } else { format!("{all}: {cause}") });
    without_signatures(&without_echoes(&all.unwrap_or_default())).replace('\n', "; ")
}

/// Makes the fault "cannot `action` `place`: error", which pauses the app.
pub fn cannot(action: &str, place: &impl std::fmt::Display, error: &DynError) -> Fault {
    Fault::Retryable(format!("cannot {action} {place}: {}", describe(&**error)))
}

/// Whether the error means that the other system cannot be reached. A refusal or a fault of the local disk does not.
pub(crate) fn is_unreachable(error: &(dyn Error + 'static)) -> bool {
    causes(error).any(|cause| cause.is::<TimedOut>() || cause.downcast_ref().is_some_and(is_network_error))
}

/// An error for which [`is_unreachable`] is true.
pub(crate) fn outage(cause: impl Into<DynError>) -> io::Error {
    io::Error::new(ErrorKind::ConnectionAborted, cause)
}

fn is_network_error(error: &io::Error) -> bool {
    match error.kind() {
        ErrorKind::BrokenPipe
        | ErrorKind::ConnectionAborted
        | ErrorKind::ConnectionRefused
        | ErrorKind::ConnectionReset
        | ErrorKind::HostUnreachable
        | ErrorKind::NetworkDown
        | ErrorKind::NetworkUnreachable
        | ErrorKind::NotConnected
        | ErrorKind::TimedOut
        | ErrorKind::UnexpectedEof => true,
        ErrorKind::InvalidData
        | ErrorKind::InvalidInput
        | ErrorKind::NotFound
        | ErrorKind::Other
        | ErrorKind::PermissionDenied => false,
        // A failed DNS lookup has no errno, and its kind has no stable name.
        _ => Errno::from_io_error(error).is_none_or(|errno| errno == Errno::HOSTDOWN),
    }
}

/// The XML document in which an object store explains an error.
pub(crate) struct ErrorDocument<'a> {
    /// The text in front of the document.
    before: &'a str,
    pub(crate) code: Option<&'a str>,
    message: Option<&'a str>,
}

impl<'a> ErrorDocument<'a> {
    /// The client library passes the document on only inside the text of its error. It may be truncated there.
    pub(crate) fn find(text: &'a str) -> Option<Self> {
        let (before, document) = text.split_once("<Error")?;
        let element = |tag: &str| Some(document.split_once(&format!("<{tag}>"))?.1.split_once('<')?.0);
        let before = before.split("<?xml").next().unwrap_or_default();
        Some(Self { before, code: element("Code"), message: element("Message") })
    }
}

/// An error document may repeat the request with its secret token, so only its code and its message are kept.
fn without_echoes(text: &str) -> String {
    let Some(ErrorDocument { before, code, message }) = ErrorDocument::find(text) else { return text.to_owned() };
    before.to_owned() + &Vec::from_iter(code.into_iter().chain(message)).join(": ")
}

/// An error may quote the request's URL, whose query can hold the signature that grants access.
fn without_signatures(text: &str) -> Cow<'_, str> {
    static SIGNATURE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)([?&](sig|[a-z-]*signature|[a-z-]*token)=)[^&\s)]+").expect("a valid pattern")
    });
    SIGNATURE.replace_all(text, "$1***")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_document_keeps_only_its_code_and_its_message() {
        let said = "400: <?xml version=\"1.0\"?>\n<Error><Code>ExpiredToken</Code><Message>Too late</Message><Token-0>x</Token-0></Error>";
        assert_eq!(describe(&io::Error::other(said)), "400: ExpiredToken: Too late");
    }

    #[test]
    fn a_fault_of_the_local_disk_is_no_outage() {
        let is_outage = |errno: Errno| is_unreachable(&io::Error::from(errno));
        assert!([Errno::CONNREFUSED, Errno::PIPE, Errno::HOSTDOWN].into_iter().all(is_outage));
        assert!(![Errno::NOSPC, Errno::DQUOT, Errno::ROFS, Errno::IO, Errno::ADDRINUSE].into_iter().any(is_outage));
    }
}
