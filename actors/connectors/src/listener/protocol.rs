//! What one kind of listener implements, and what it is given to work with.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use futures_util::future::LocalBoxFuture;
use millrace_config::DynEq;
use millrace_formats::{Continuation, Framer};
use tokio::sync::watch;

use super::ReceiveBuffer;
use super::drops::Drops;
use crate::api::{Probe, SourceSpec};
use crate::fault::DynError;

/// How one kind of listener reads.
pub(crate) trait Protocol: DynEq + Send + Sync {
    /// Binds the socket, inside the runtime that will read it. The result reads until the channel is closed.
    fn open(&self, channel: Channel) -> io::Result<Reading>;

    fn probe(&self) -> Option<Probe> {
        None
    }

    /// Whether reading may be delayed while actors on the same thread are busy. If not, the listener gets its own
    /// thread.
    fn can_share_thread(&self) -> bool {
        false
    }

    /// Standard input is special: it is also read under `--once`, a read cannot be cancelled, and it cannot be
    /// reopened.
    fn is_standard_input(&self) -> bool {
        false
    }
}

/// Creates the future that reads. It is called on the thread that will run it.
pub(crate) type Reading = Box<dyn FnOnce() -> LocalBoxFuture<'static, ()> + Send>;

#[derive(Default)]
pub(crate) struct Gauges {
    pub(crate) connections: AtomicU64,
    pub(crate) refused_connections: AtomicU64,
    pub(crate) drops: Drops,
}

/// What a protocol works with.
pub(crate) struct Channel {
    pub(crate) source: SourceSpec,
    pub(crate) buffer: Arc<ReceiveBuffer>,
    pub(crate) gauges: Arc<Gauges>,
    pub(super) closing: watch::Receiver<bool>,
}

impl Channel {
    pub(crate) async fn closed(&self) {
        let _ = self.closing.clone().wait_for(|is_time| *is_time).await;
    }

    /// Splits the bytes into records, and adds those to the buffer. After an error, the rest of the input cannot be
    /// split.
    pub(crate) fn ingest(&self, framer: &mut Framer, bytes: &[u8], continuation: Continuation) -> Result<(), DynError> {
        let mut batches = Vec::new();
        let framed = catch_unwind(AssertUnwindSafe(|| framer.push(bytes, continuation, &mut batches)));
        self.buffer.add(batches);
        Ok(framed.map_err(|_| "its decoder has panicked")??)
    }
}
