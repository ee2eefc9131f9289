//! What the clients of other systems share: addresses, secrets, time limits and the text of errors.

mod address;
mod certificate;
mod errors;
pub(crate) mod http;
mod listening;
mod secret;
pub(crate) mod tls;

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use millrace_config::{Kind, Opt};
use tokio::runtime::Runtime;

use crate::fault::DynError;
use errors::TimedOut;

pub use address::read_http_url;
pub(crate) use address::{Address, CONNECT, Endpoint, LISTEN, connect, keep_alive};
pub(crate) use errors::{ErrorDocument, causes, is_unreachable, outage};
pub use errors::{cannot, describe};
pub(crate) use listening::{bind_udp, probe_listening};
pub use secret::Secret;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub(crate) const TIMEOUT: Opt =
    Opt::new("timeout", Kind::Duration, "How long the other system may take to answer one request.").default("60s");

pub async fn within<T, E: Into<DynError>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, DynError> {
    let result = tokio::time::timeout(limit, work).await;
    result.map_err(|_| TimedOut(limit))?.map_err(Into::into)
}

/// Like [`within`], for code that tells errors apart by their kind.
pub(crate) async fn io_within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(limit, work).await.map_err(|_| io::Error::new(io::ErrorKind::TimedOut, TimedOut(limit)))?
}

/// A runtime that outlives the actors, so that connections survive restarts.
pub(crate) fn runtime() -> io::Result<&'static Runtime> {
    static RUNTIME: OnceLock<Runtime> = OnceLock::new();
    if RUNTIME.get().is_none() {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("clients")
            .enable_all()
            .build()?;
        // Dropping it would panic on an actor's thread.
        let _ = RUNTIME.set(runtime).map_err(Runtime::shutdown_background);
    }
    Ok(RUNTIME.wait())
}

/// Runs the future on the [`runtime`]. Any thread may call it, also an actor's.
pub fn block_on<T: Send>(work: impl Future<Output = Result<T, DynError>> + Send) -> Result<T, DynError> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, || runtime()?.block_on(work))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
