//! Other systems that a server uses: how a file names each, and how each is reached.

mod address;
pub(crate) mod etcd;
mod nats;
mod postgres;
mod s3;
mod secret;

use std::error::Error;
use std::sync::OnceLock;
use std::time::Duration;

use tokio::runtime::Runtime;

use crate::fault::Fault;

use address::read_http_url;
pub(crate) use address::{Endpoint, keep_alive};
pub(crate) use nats::{Broker, read_subject, stored_message, stored_messages};
pub(crate) use postgres::{Database, identifier, literal, read_sql};
pub(crate) use s3::{Bucket, Listed, Lister, Refused};
use secret::Secret;

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// For one request, such as a statement or a write.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) type Trouble = Box<dyn Error + Send + Sync>;

/// An error with its causes, on one line.
pub(crate) fn describe(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| (*error).source()).map(ToString::to_string);
    // Some libraries quote their cause, and others leave that to us.
    let all = causes.reduce(|all, cause| if all.contains(&cause) { all } else { format!("{all}: {cause}") });
    without_echoes(&all.unwrap_or_default()).replace('\n', "; ")
}

/// An S3 error may echo the request, with its token, so only its code and its message are kept.
fn without_echoes(text: &str) -> String {
    let Some((before, document)) = text.split_once("<Error") else { return text.to_owned() };
    let part = |tag: &str| Some(document.split_once(&format!("<{tag}>"))?.1.split_once('<')?.0);
    before.split("<?xml").next().unwrap_or_default().to_owned()
        + &Vec::from_iter(["Code", "Message"].into_iter().filter_map(part)).join(": ")
}

/// "cannot `action` `place`: error", which pauses the app.
pub(crate) fn cannot(action: &str, place: &impl std::fmt::Display, error: &Trouble) -> Fault {
    Fault::Surroundings(format!("cannot {action} {place}: {}", describe(&**error)))
}

pub(crate) async fn within<T, E: Into<Trouble>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, Trouble> {
    let result = tokio::time::timeout(limit, work).await;
    result.map_err(|_| format!("there was no answer within {limit:?}"))?.map_err(Into::into)
}

/// Waits for work on connections that outlive the actors. Any thread may call it, also an actor's.
pub(crate) fn block_on<T: Send>(work: impl Future<Output = Result<T, Trouble>> + Send) -> Result<T, Trouble> {
    static RUNTIME: OnceLock<Runtime> = OnceLock::new();
    let run = || {
        if RUNTIME.get().is_none() {
            let mut builder = tokio::runtime::Builder::new_multi_thread();
            drop(RUNTIME.set(builder.worker_threads(1).thread_name("outlets").enable_all().build()?));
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
