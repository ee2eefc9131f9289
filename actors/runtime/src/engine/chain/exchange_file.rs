//! Reads a unit whose records another shard has sent. They have been through that shard's chain already.

use std::path::Path;

use millrace_checkpoint::FileIdentity;
use millrace_connectors::fault::Fault;
use millrace_operators::SourceBatch;

use super::{Chain, RunBatch, UnitRead};
use crate::engine::duplicates::ContentSummary;
use crate::engine::exchange::{self, ExchangeReader};
use crate::engine::unit::{ChainMessage, ReadCounts, ReadOutcome, UnitMetadata, recalled_values};

impl Chain {
    pub(super) async fn read_exchange_file(&self, unit: &UnitRead<'_>, path: &Path) -> Result<ReadOutcome, Fault> {
        let UnitRead { request, lookups, failure } = unit;
        let app = &self.shared.app;
        let (mut reader, exchange_header) = ExchangeReader::open(path)?;
        let source = &app.sources[request.file.source];
        let exchange_point = app.exchange_point().expect("only a shard reads exchange files");
        let in_shard = |named: &String| exchange::sender(&exchange_header.from.shard, named);

        let mut records = 0;
        let has_same_chain = exchange_header.signature == exchange_point.signature;
        drop(request.messages.send(ChainMessage::Begin(Box::new(UnitMetadata {
            texts: exchange_header.texts.clone(),
            exchange_header: Some(exchange_header.clone()),
            expected_senders: exchange_header.provenance.expected_senders.iter().map(in_shard).collect(),
            lookups: lookups.clone(),
            ..UnitMetadata::default()
        }))));
        while let Some((rows, raw, named)) = reader.next()? {
            records += raw.rows() as u64;
            if has_same_chain && failure.is_none() {
                let of_file = exchange_header.provenance.sender.clone();
                let sender = if named.is_empty() { of_file } else { Some(in_shard(&named)) };
                let pass = exchange_point.resume(rows, sender.map(|it| (source.name.as_str().into(), it.into())))?;
                self.send(request, RunBatch { pass, raw, outgoing: None, totals: Vec::new() }).await;
                continue;
            }
            let (types, malformed) = match failure {
                // The app has been edited since. The records go through the chain again, like rejects in a replay.
                None => {
                    let bytes = Vec::from_iter((0..raw.rows()).map(|row| raw.bytes(row)));
                    let decoded = source.decoding.decode_again(raw.preamble(), bytes.iter().map(|bytes| &**bytes));
                    (decoded.types, decoded.malformed)
                }
                // A part of a file cannot be moved to `failed/`, so all of its records are rejected instead.
                Some(cause) => (Vec::new(), raw.all_malformed(cause)),
            };
            let (consumers, passed) = rows.into_replay();
            let file = &mut recalled_values(source, &request.file.name, &exchange_header.texts);
            let batch = SourceBatch {
                rows: raw.rows(),
                number_of: &|row| raw.record_number(row),
                types,
                malformed,
                file,
                scope: "",
                channel: None,
                sender: None,
                consumers,
                withheld: Vec::new(),
            };
            let mut pass = app.graph.run_chain(&source.streams, batch, lookups)?;
            pass.count_as_passed(passed);
            self.send(request, RunBatch::split(app, pass, raw)).await;
        }
        let identity = FileIdentity { inode: 0, size: 0, changed_at: 0, digest: Default::default() };
        Ok(ReadOutcome::Whole {
            identity,
            counts: ReadCounts { records, unknown_tags: 0 },
            content_summary: ContentSummary::default(),
        })
    }
}
