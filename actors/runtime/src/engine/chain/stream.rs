//! Reads a unit whose records arrive while it is open, such as those of a socket.

use millrace_checkpoint::FileIdentity;
use millrace_connectors::api::StreamItem;
use millrace_connectors::fault::Fault;
use millrace_formats::{BATCH_ROWS, Envelope, Framed};
use tokio::sync::mpsc;

use super::{Chain, UnitRead};
use crate::engine::duplicates::ContentSummary;
use crate::engine::unit::{ReadCounts, ReadOutcome};

impl Chain {
    /// Nobody can send the records again, so such a unit never fails. Where a file would fail, they are all rejected.
    pub(super) async fn read_stream(
        &self,
        unit: &UnitRead<'_>,
        items: &mut mpsc::UnboundedReceiver<StreamItem>,
        records_before: u64,
    ) -> Result<ReadOutcome, Fault> {
        let request = unit.request;
        let decoding = &self.shared.app.sources[request.file.source].decoding;
        let mut constants =
            self.begin(unit, Envelope::default(), None).map_err(|error| Fault::Fatal(error.to_string()))?;
        let mut hasher = blake3::Hasher::new();
        let mut records = 0;
        let mut next = None;
        loop {
            self.supervisor.idle();
            let item = if next.is_some() { next } else { items.recv().await };
            let StreamItem::Records(first) = item.ok_or(Fault::PeerGone)? else {
                let identity =
                    FileIdentity { inode: 0, size: hasher.count(), changed_at: 0, digest: hasher.finalize().into() };
                let counts = ReadCounts { records, unknown_tags: 0 };
                return Ok(ReadOutcome::Whole { identity, counts, content_summary: ContentSummary::default() });
            };
            self.supervisor.working(Some(&request.file.version));
            let mut rows = first.ends.len();
            let mut batch = vec![first];
            next = loop {
                match items.try_recv() {
                    Ok(StreamItem::Records(part))
                        if part.is_like(&batch[0]) && rows + part.ends.len() <= BATCH_ROWS =>
                    {
                        rows += part.ends.len();
                        batch.push(part);
                    }
                    other => break other.ok(),
                }
            };
            let batch: Vec<&Framed> = batch.iter().map(|part| &**part).collect();
            let decoded = decoding.decode_framed(&batch, records_before + records, unit.failure.as_deref());
            constants.sender = batch[0].sender.clone().unwrap_or_default();
            self.send(request, constants.run(decoded)?).await;
            batch.iter().for_each(|part| _ = hasher.update(&part.bytes));
            records += rows as u64;
        }
    }
}
