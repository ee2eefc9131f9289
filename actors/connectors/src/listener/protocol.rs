//! What one kind of listener implements, and what it is given to work with.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use futures_util::future::LocalBoxFuture;
use millrace_formats::{Continuation, Framer};
use tokio::sync::watch;

use super::ReceiveBuffer;
use super::drops::Drops;
use crate::api::{SameAs, SourceSpec};
use crate::fault::DynError;

/// How one kind of listener reads.
pub(crate) trait Protocol: SameAs + Send + Sync {
    /// Binds the socket, inside the runtime that will read it. The result reads until the channel is closed.
    fn open(&self, channel: Channel) -> io::Result<Reading>;

    /// Whether it may wait while the actors on its thread are busy. Otherwise it always gets a thread of its own.
    fn can_share_thread(&self) -> bool {
        false
    }

    /// Standard input is also read under `--once`. A read of it cannot be called off, and it cannot be opened again.
    fn is_standard_input(&self) -> bool {
        false
    }
}

/// Is called on the thread that reads.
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

    /// Frames the bytes, and keeps what comes of them. After an error, no later record could be found.
    pub(crate) fn ingest(&self, framer: &mut Framer, bytes: &[u8], continuation: Continuation) -> Result<(), DynError> {
        let mut batches = Vec::new();
        let framed = catch_unwind(AssertUnwindSafe(|| framer.push(bytes, continuation, &mut batches)));
        self.buffer.add(batches);
        Ok(framed.map_err(|_| "its decoder has panicked")??)
    }
}
