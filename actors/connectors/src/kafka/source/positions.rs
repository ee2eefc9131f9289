//! How far a source has read each partition. This commits with the unit, so the consumer group's offsets do not count.

use std::collections::BTreeMap;

use bincode::{Decode, Encode};
use millrace_checkpoint::{Change, StoreError};

use super::options::Start;
use crate::api::SourceContext;
use crate::connector_state::{self, OFFSETS};

#[derive(Clone, Copy, PartialEq, Encode, Decode)]
pub(super) struct Position {
    pub(super) next: i64,
    /// The offset and the hash of the last message. They show whether the partition is still the same.
    pub(super) last: Option<(i64, u64)>,
    /// The option when the partition was last found to be the same. After a mismatch, a new value says where to go on.
    pub(super) start: Start,
}

pub(super) type Positions = BTreeMap<i32, Position>;

fn key(topic: &str, source: &str) -> Vec<u8> {
    connector_state::key(OFFSETS, &[topic.as_bytes(), source.as_bytes()])
}

pub(super) fn put(topic: &str, source: &str, positions: &Positions) -> Change {
    connector_state::put(key(topic, source), positions)
}

/// `None` if the source has never read the topic. A source that has been renamed takes its positions over.
pub(super) fn load(
    topic: &str,
    SourceContext { app, store, source, .. }: SourceContext,
) -> Result<Option<Positions>, StoreError> {
    if let Some(own) = store.note(&key(topic, &source.name))? {
        return Ok(Some(own));
    }
    let all = store.notes::<Positions>(&key(topic, ""))?.into_iter();
    let mut all = all.map(|(owner, positions)| (String::from_utf8_lossy(&owner).into_owned(), positions));
    let Some((owner, positions)) = all.find(|(owner, _)| !app.has_source(owner)) else { return Ok(None) };
    tracing::warn!("the source `{}` continues in `{topic}` where `{owner}` was", source.name);
    store.change_notes(&[Change::Delete { key: key(topic, &owner) }, put(topic, &source.name, &positions)])?;
    Ok(Some(positions))
}
