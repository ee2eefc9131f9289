//! What the clients of other systems share: addresses, secrets, time limits and the text of errors.

mod address;
mod secret;

use std::error::Error;
use std::sync::OnceLock;
use std::time::Duration;

use millrace_config::{Kind, Opt};
use tokio::runtime::Runtime;

use crate::fault::{DynError, Fault};

pub use address::{CONNECT, Endpoint, LISTEN, keep_alive, read_http_url};
pub use secret::Secret;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub const TIMEOUT: Opt =
    Opt::new("timeout", Kind::Duration, "How long the other system may take to answer one request.").default("60s");

#[derive(Debug, thiserror::Error)]
#[error("there was no answer within {0:?}")]
pub struct TimedOut(Duration);

/// The error itself, and then each error that has caused it.
pub fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

/// Whether the error says that the other system cannot be reached, as opposed to a refusal or a local fault.
pub fn is_unreachable(error: &(dyn Error + 'static)) -> bool {
    use std::io::ErrorKind::{
        AddrInUse, AddrNotAvailable, InvalidData, InvalidInput, NotFound, Other, PermissionDenied,
    };
    // A failed name lookup has a kind that cannot be named, so the other kinds are listed.
    let is_of_network = |error: &std::io::Error| {
        !matches!(
            error.kind(),
            AddrInUse | AddrNotAvailable | InvalidData | InvalidInput | NotFound | Other | PermissionDenied
        )
    };
    causes(error).any(|cause| cause.is::<TimedOut>() || cause.downcast_ref().is_some_and(is_of_network))
}

/// An error with its causes, on one line.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let causes = causes(error).map(ToString::to_string);
    // Some libraries quote their cause, and others leave that to us.
    let all = causes.reduce(|all, cause| if all.contains(&cause) { all } else { format!("{all}: {cause}") });
    without_echoes(&all.unwrap_or_default()).replace('\n', "; ")
}

/// An object store's error may echo the request, with its token, so only its code and its message are kept.
fn without_echoes(text: &str) -> String {
    let Some((before, document)) = text.split_once("<Error") else { return text.to_owned() };
    let part = |tag: &str| Some(document.split_once(&format!("<{tag}>"))?.1.split_once('<')?.0);
    before.split("<?xml").next().unwrap_or_default().to_owned()
        + &Vec::from_iter(["Code", "Message"].into_iter().filter_map(part)).join(": ")
}

/// "cannot `action` `place`: error", which pauses the app.
pub fn cannot(action: &str, place: &impl std::fmt::Display, error: &DynError) -> Fault {
    Fault::Retryable(format!("cannot {action} {place}: {}", describe(&**error)))
}

pub async fn within<T, E: Into<DynError>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, DynError> {
    let result = tokio::time::timeout(limit, work).await;
    result.map_err(|_| TimedOut(limit))?.map_err(Into::into)
}

/// Waits for work on connections that outlive the actors. Any thread may call it, also an actor's.
pub fn block_on<T: Send>(work: impl Future<Output = Result<T, DynError>> + Send) -> Result<T, DynError> {
    static RUNTIME: OnceLock<Runtime> = OnceLock::new();
    let run = || {
        if RUNTIME.get().is_none() {
            let mut builder = tokio::runtime::Builder::new_multi_thread();
            drop(RUNTIME.set(builder.worker_threads(1).thread_name("clients").enable_all().build()?));
        }
        RUNTIME.wait().block_on(work)
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, run)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_error_document_keeps_only_its_code_and_its_message() {
        let said = "400: <?xml version=\"1.0\"?>\n<Error><Code>ExpiredToken</Code><Message>Too late</Message><Token-0>x</Token-0></Error>";
        assert_eq!(super::describe(&std::io::Error::other(said)), "400: ExpiredToken: Too late");
    }
}
