//! Cuts a stream of records into units, by size and by time.
//!
//! Usually a unit is submitted to the engine when it is complete. If the app has a sink with `delivery: immediate`, the
//! unit is submitted with its first record, and the other records follow as they arrive. No later unit can overtake
//! such a unit, so it ends early when another unit is waiting.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use millrace_checkpoint::Change;
use millrace_formats::Framed;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use crate::api::{Ack, Content, InputFile, SourceContext, Split, StreamItem};
use crate::connector_state::{self, Position};
use crate::disk::identity::Stat;
use crate::fault::Fault;

/// The most units that a source may have fetched, into memory or scratch files, and not yet committed.
pub(crate) const MAX_FETCHED_UNITS: usize = 8;
/// A unit stays open at least this long, even if another unit waits. Otherwise two busy sources would fill the ledger
/// with tiny units.
const SHORTEST_UNIT: Duration = Duration::from_millis(10);

/// What a reader needs from the commit of a unit.
pub(crate) struct UnitEnd {
    /// Connector state that commits with the unit.
    pub(crate) state_changes: Vec<Change>,
    pub(crate) committed: Box<dyn FnOnce() + Send>,
}

pub(crate) trait SourceReader {
    /// Returns the next records, or `None` at the end of the input. It must be cancel-safe, unless [`Self::is_full`] is
    /// true after every call.
    async fn next(&mut self) -> Result<Option<Vec<Arc<Framed>>>, Fault>;

    /// Whether the unit must end, whatever its size and age.
    fn is_full(&self) -> bool;

    /// See [`Split::waiting_senders`].
    fn waiting_senders(&self) -> Vec<String> {
        Vec::new()
    }

    /// Ends the current unit. It has all records that `next` has returned since the last call.
    fn close(&mut self) -> UnitEnd;
}

/// Runs until the reader ends or the app winds down. With `drains_on_shutdown`, it continues during a shutdown of the
/// server, until the reader ends.
pub(crate) async fn cut_into_units(
    reader: &mut impl SourceReader,
    context: SourceContext<'_>,
    drains_on_shutdown: bool,
) -> Result<(), Fault> {
    let SourceContext { app, store, source: spec, position: source, engine, .. } = context;
    let key = connector_state::position(Position::Records, &spec.name);
    let mut records = store.note(&key)?.unwrap_or(0u64);
    let submits_early = app.sinks().iter().any(|sink| sink.is_immediate);
    let stopped = async || {
        engine.wind_down().await;
        if drains_on_shutdown && engine.is_server_ending() {
            std::future::pending().await
        }
    };
    loop {
        let mut parts = tokio::select! {
            biased;
            () = stopped() => None,
            parts = reader.next() => parts?,
        };
        if parts.is_none() {
            return Ok(());
        }
        let (sender, receiver) = mpsc::unbounded_channel();
        let (changes_sender, mut changes_receiver) = oneshot::channel();
        let (callback_sender, mut callback_receiver) = oneshot::channel::<Box<dyn FnOnce() + Send>>();
        let ack = Ack::with_state(move |_| changes_receiver.try_recv().map_err(|_| Fault::PeerGone))
            .on_commit(move |_| callback_receiver.try_recv().into_iter().for_each(|committed| committed()));
        let name = format!("{}_{}", spec.name, records + 1).into();
        let content = Content::Stream { records_before: records, parts: Arc::new(receiver.into()) };
        let file = InputFile::synthetic(source, String::new(), name, Stat::default());
        let mut split = Some(Split { waiting_senders: reader.waiting_senders(), ..Split::new(file, content, ack) });

        let ticket =
            if let Some(split) = split.take_if(|_| submits_early) { context.submit(split).await } else { u64::MAX };

        let began = Instant::now();
        let mut bytes = 0;
        let mut is_due = pin!(async {
            let contended = async {
                engine.contended(ticket).await;
                sleep_until(began + SHORTEST_UNIT).await;
            };
            tokio::select! { () = sleep_until(began + spec.cut_limits.age) => {}, () = contended => {}, () = stopped() => {} }
        });
        while let Some(received) = parts.take() {
            for batch in received {
                records += batch.ends.len() as u64;
                bytes += batch.bytes.len();
                // This fails only if the chain has ended, and then the app is stopping anyway.
                let _ = sender.send(StreamItem::Records(batch));
            }
            if bytes < spec.cut_limits.bytes && !reader.is_full() {
                parts = tokio::select! {
                    biased;
                    () = &mut is_due => None,
                    parts = reader.next() => parts?,
                };
            }
        }
        let mut end = reader.close();
        end.state_changes.push(connector_state::put(key.clone(), &records));
        let _ = changes_sender.send(end.state_changes);
        let _ = callback_sender.send(end.committed);
        let _ = sender.send(StreamItem::End);
        if let Some(split) = split {
            context.submit(split).await;
        }
    }
}
