//! Compares a unit's delivery log with what the stream really has.

use std::pin::pin;
use std::time::Duration;

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::Stream;
use futures_util::TryStreamExt;

use super::delivery_log::{DeliveryLog, StoredRow};
use crate::fault::DynError;
use crate::nats::client::{stored_message, stored_messages};

/// An attempt never pauses this long between two rows. So the search ends after this long a run of other publishers'
/// messages.
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

fn row_of(message: &StreamMessage, log: &DeliveryLog) -> Option<u64> {
    message.headers.get(NATS_MESSAGE_ID)?.as_str().strip_prefix(&log.head.id_prefix)?.parse().ok()
}

/// Whether the stream has this row at its sequence. `None` if the stream has removed that message, for example by
/// retention.
async fn is_stored(stream: &Stream, log: &DeliveryLog, ack: StoredRow) -> Result<Option<bool>, DynError> {
    if ack.sequence > stream.cached_info().state.last_sequence {
        return Ok(Some(false));
    }
    let message = stored_message(stream, ack.sequence).await?;
    Ok(message.map(|message| row_of(&message, log) == Some(ack.row)))
}

/// A server acknowledges before it syncs, so a power cut can remove the end of a stream. This marks such rows as lost,
/// and returns whether the log has changed.
async fn forget_lost(stream: &Stream, log: &mut DeliveryLog) -> Result<bool, DynError> {
    let created = stream.cached_info().created.unix_timestamp_nanos();
    let count = log.ack_count();
    let last = match log.ack(count.saturating_sub(1)) {
        Some(ack) => is_stored(stream, log, ack).await?,
        None => None,
    };
    if log.head.stream_created != created {
        log.head.stream_created = created;
        // A stream that was restored from a backup also has a new creation time, but has the same messages.
        if last != Some(true) {
            let elsewhere = log.truncate(0);
            log.head.delivered.extend(elsewhere);
            log.in_doubt_after = log.in_doubt_after.map(|_| stream.cached_info().state.last_sequence);
        }
        return Ok(true);
    } else if last != Some(false) {
        return Ok(false);
    }
    let mut kept = 0;
    let mut first_lost = count - 1;
    while kept < first_lost {
        let middle = kept.midpoint(first_lost);
        let ack = log.ack(middle).expect("it is below the count");
        match is_stored(stream, log, ack).await? {
            Some(false) => first_lost = middle,
            _ => kept = middle + 1,
        }
    }
    let lost = log.truncate(kept);
    log.head.lost.extend(lost);
    let name = &stream.cached_info().config.name;
    tracing::warn!("the stream `{name}` has lost {} rows that it had acknowledged; they are sent again", count - kept);
    Ok(true)
}

/// Finds the unit's rows that the stream has stored after this sequence.
async fn find(stream: &Stream, subject: &str, log: &DeliveryLog, after: u64) -> Result<Vec<StoredRow>, DynError> {
    let mut messages = pin!(stored_messages(stream, subject, after + 1..=stream.cached_info().state.last_sequence));
    let done = log.done();
    let mut found = Vec::new();
    let mut latest = None;
    while let Some(message) = messages.try_next().await? {
        if let Some(row) = row_of(&message, log) {
            found.extend((!done.contains(row)).then_some(StoredRow { row, sequence: message.sequence }));
            latest = Some(message.time);
        } else if message.time - *latest.get_or_insert(message.time) > LONGEST_PAUSE {
            break;
        }
    }
    Ok(found)
}

/// Updates the log to match the stream, whose cached information must be fresh. Returns whether the log has changed.
pub(super) async fn reconcile(stream: &Stream, subject: &str, log: &mut DeliveryLog) -> Result<bool, DynError> {
    let mut has_changed = forget_lost(stream, log).await?;
    let last = stream.cached_info().state.last_sequence;
    if let Some(after) = log.in_doubt_after.filter(|after| *after != last) {
        let found = find(stream, subject, log, after).await?;
        log.add(&found);
        log.in_doubt_after = Some(last);
        has_changed = true;
    }
    if has_changed {
        log.save()?;
    }
    Ok(has_changed)
}
