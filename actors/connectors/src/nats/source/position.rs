//! Finds which messages of its stream a source has already read.

use async_nats::jetstream::stream::Stream;
use millrace_checkpoint::{AppStore, StoreError};
use roaring::RoaringTreemap;

use super::consumer::Selection;
use crate::connector_state::{self, Position};
use crate::fault::DynError;
use crate::nats::client::stored_message;

/// The sequences that have been read, when the newest was published, and when the stream was created.
type StoredPosition = (Vec<u8>, i128, i128);

/// Lets a source whose `consumer` has changed go on where it was, if it still reads the same subjects. `key` is that
/// of the new consumer's position.
pub(super) fn inherit(
    store: &AppStore,
    source: &str,
    key: &[u8],
    stream: &str,
    selection: &Selection,
) -> Result<(), StoreError> {
    let reader = (key.to_vec(), stream.to_owned(), selection.filters.clone());
    let reader_key = connector_state::position(Position::Consumer, source);
    let mut changes = vec![connector_state::put(reader_key.clone(), &reader)];
    match store.note::<(Vec<u8>, String, Vec<String>)>(&reader_key)? {
        Some(earlier) if earlier == reader => return Ok(()),
        Some((earlier_key, its_stream, filters)) if its_stream == stream && filters == selection.filters => {
            changes.extend(
                store.note::<StoredPosition>(&earlier_key)?.map(|read| connector_state::put(key.to_vec(), &read)),
            );
        }
        _ => {}
    }
    store.change_notes(&changes)
}

/// Returns the sequences that have been read, and the time of the newest. Returns none if the stream has been replaced
/// by another of the same name.
pub(super) async fn remembered(
    stream: &Stream,
    stored: Option<StoredPosition>,
    place: &str,
) -> Result<(RoaringTreemap, i128), DynError> {
    let Some((read, newest, created)) = stored else { return Ok(Default::default()) };
    let read = RoaringTreemap::deserialize_from(&read[..])?;
    if stream.cached_info().created.unix_timestamp_nanos() == created {
        return Ok((read, newest));
    }
    // A stream that was restored from a backup also has a new creation time, but has the same messages.
    let last = stored_message(stream, read.max().unwrap_or(0)).await?;
    if last.is_some_and(|message| message.time.unix_timestamp_nanos() == newest) {
        return Ok((read, newest));
    }
    tracing::warn!("{place} is not the one that was read before, so it is read from its start");
    Ok(Default::default())
}
