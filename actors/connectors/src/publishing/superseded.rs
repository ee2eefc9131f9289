//! Keeps the replay of a refused upsert from overwriting a newer row of its key.
//!
//! An upsert key has an entry in the state while its newest row is a refused one. A replay sends only that row again.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use bincode::{Decode, Encode};
use millrace_checkpoint::{AppStore, Change, Digest, StoreError};

use super::refused;
use crate::api::SinkSpec;
use crate::connector_state;
use crate::disk::identity::if_present;
use crate::fault::{Doing, Fault};

#[derive(Encode, Decode)]
struct Newest {
    /// The hash of the row. `None` if the key has a NULL, because rows with such a key do not replace each other.
    row: Option<Digest>,
    /// The unit under which the row is held.
    unit: u64,
}

/// The values of the key's columns in a line of COPY text.
fn key_values<'a>(sink: &SinkSpec, row: &'a [u8]) -> Vec<&'a [u8]> {
    let fields = sink.schema.names().zip(row.split(|byte| *byte == b'\t'));
    fields
        .filter(|(name, _)| sink.config.upsert_key().iter().any(|column| column == name))
        .map(|(_, value)| value)
        .collect()
}

fn state_key(sink: &SinkSpec, values: &[&[u8]]) -> Vec<u8> {
    connector_state::refused_key(&sink.name, blake3::hash(&values.join(&b'\t')).as_bytes())
}

fn digest(row: &[u8]) -> Digest {
    blake3::hash(row).into()
}

/// Whether the sink has sent a later row with the same key as this refused row.
pub fn is_superseded(store: &AppStore, sink: &SinkSpec, row: &[u8]) -> Result<bool, StoreError> {
    if sink.config.upsert_key().is_empty() {
        return Ok(false);
    }
    let newest: Option<Newest> = store.note(&state_key(sink, &key_values(sink, row)))?;
    Ok(newest.is_none_or(|newest| newest.row.is_some_and(|newest| newest != digest(row))))
}

/// Updates the entries after a staged file has been sent. This can be repeated.
pub(super) fn follow(
    store: &AppStore,
    sink: &SinkSpec,
    unit: u64,
    staged: &Path,
    refusals: &Path,
) -> Result<(), Fault> {
    if sink.config.upsert_key().is_empty() {
        return Ok(());
    }
    let refused = refused::read(refusals)?.map(|refusal| Ok(digest(&refusal?.row)));
    let refused = refused.collect::<Result<HashSet<Digest>, Fault>>()?;
    if refused.is_empty() && !store.has_notes(&connector_state::refused_key(&sink.name, &[]))? {
        return Ok(());
    }
    let Some(file) = if_present(File::open(staged)).doing("read", staged)? else { return Ok(()) };
    let unit = refused::holder(store, unit)?.map_or(unit, |holder| holder.unit);
    let mut changed = BTreeMap::new();
    for row in BufReader::new(file).split(b'\n') {
        let row = row.doing("read", staged)?;
        let values = key_values(sink, &row);
        let key = state_key(sink, &values);
        if !refused.is_empty() && refused.contains(&digest(&row)) {
            let has_null = values.contains(&&b"\\N"[..]);
            changed.insert(key, Some(Newest { row: (!has_null).then(|| digest(&row)), unit }));
        } else if changed.contains_key(&key) || store.note::<Newest>(&key)?.is_some() {
            changed.insert(key, None);
        }
    }
    let change = |(key, newest): (Vec<u8>, Option<Newest>)| match newest {
        Some(newest) => connector_state::put(key, &newest),
        None => Change::Delete { key },
    };
    Ok(store.change_notes(&Vec::from_iter(changed.into_iter().map(change)))?)
}

/// Deletes the entries of held rows that have expired.
pub fn forget_expired(store: &AppStore) -> Result<(), StoreError> {
    let oldest = store.oldest_held()?;
    let expired =
        store.notes::<Newest>(connector_state::REFUSED_KEYS)?.into_iter().filter(|(_, newest)| newest.unit < oldest);
    let deletions = expired.map(|(key, _)| Change::Delete { key: [connector_state::REFUSED_KEYS, &key].concat() });
    store.change_notes(&Vec::from_iter(deletions))
}
