//! Makes units of the records in a receive buffer. After a restart it begins at the first batch that has not committed.

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use millrace_formats::Framed;

use super::{Listeners, Protocol, ReceiveBuffer};
use crate::api::{AppView, Capabilities, Once, Probe, SourceConfig, SourceContext, SourceSpec};
use crate::fault::Fault;
use crate::streaming::{self, SourceReader, UnitEnd};

/// The most batches in one unit. Small batches use more memory than their bytes, and one unit must not fill the buffer.
const MAX_BATCHES: u64 = 100_000;

struct BufferReader<'a> {
    source: &'a str,
    buffer: Arc<ReceiveBuffer>,
    /// The numbers of the batches in the current unit.
    taken: std::ops::Range<u64>,
}

impl SourceReader for BufferReader<'_> {
    async fn next(&mut self) -> Result<Option<Vec<Arc<Framed>>>, Fault> {
        let Some((number, batch)) = self.buffer.batch(self.taken.end).await else { return Ok(None) };
        self.taken.end = number + 1;
        Ok(Some(vec![batch]))
    }

    fn is_full(&self) -> bool {
        self.taken.end - self.taken.start >= MAX_BATCHES
    }

    fn close(&mut self) -> UnitEnd {
        let buffer = self.buffer.clone();
        let start = self.taken.start;
        let end = self.taken.end;
        self.taken.start = end;
        UnitEnd {
            state_changes: buffer.state_changes(self.source, start, end),
            committed: Box::new(move || buffer.release(end)),
        }
    }
}

/// The options of any source that is read by a listener.
pub struct ListenerSource(pub(super) Arc<dyn Protocol>);

impl ListenerSource {
    pub(crate) fn config(protocol: impl Protocol) -> Arc<dyn SourceConfig> {
        Arc::new(Self(Arc::new(protocol)))
    }
}

impl SourceConfig for ListenerSource {
    fn capabilities(&self) -> Capabilities {
        let reads_standard_input = self.0.is_standard_input();
        let once = if reads_standard_input { Once::ReadsWhatIsThere } else { Once::StaysClosed };
        Capabilities { reads_standard_input, once, ..Capabilities::default() }
    }

    fn run<'a>(&'a self, context: SourceContext<'a>) -> LocalBoxFuture<'a, Result<(), Fault>> {
        Box::pin(run(context))
    }

    fn probe(&self, _: &dyn AppView, _: &SourceSpec) -> Vec<Probe> {
        self.0.probe().into_iter().collect()
    }

    fn exclusive(&self) -> Option<String> {
        self.0.is_standard_input().then(|| "standard input".into())
    }
}

async fn run(context: SourceContext<'_>) -> Result<(), Fault> {
    let source = &*context.source.name;
    let buffer = context.resources.of_app::<Listeners>().buffer(source)?;
    let first = ReceiveBuffer::committed(source, context.store)?;
    buffer.release(first);
    streaming::cut_into_units(&mut BufferReader { source, buffer: buffer.clone(), taken: first..first }, context, true)
        .await?;
    match buffer.failure().filter(|_| !context.engine.is_winding_down()) {
        Some(cause) => {
            buffer.emptied().await;
            Err(Fault::Fatal(cause))
        }
        None => Ok(()),
    }
}
