//! Where one sink's sequence stands.

use bincode::{Decode, Encode};
use millrace_checkpoint::{AppStore, Change, StoreError};
use millrace_connectors::connector_state;

use crate::plan::SinkPlan;

/// Where one sink's sequence stands.
#[derive(Clone, PartialEq, Encode, Decode)]
pub(crate) struct Numbering {
    series: String,
    /// The `first_sequence` at the time that this was stored. If the app file changes it, the sequence starts again.
    first: u64,
    pub(crate) next: u64,
}

pub(crate) fn key(sink: &str) -> Vec<u8> {
    connector_state::key(connector_state::NUMBERINGS, &[sink.as_bytes()])
}

/// Where each sink's sequence stands. A new one is stored at once, so that any backup has it.
pub(crate) fn load(sinks: &[SinkPlan], store: &AppStore) -> Result<Vec<Numbering>, StoreError> {
    let mut numberings = Vec::new();
    let mut changes = Vec::new();
    let stored = store.notes::<Numbering>(connector_state::NUMBERINGS)?;
    let has_left = |name: &[u8]| sinks.iter().all(|sink| sink.name.as_bytes() != name);
    for sink in sinks {
        let own = stored.iter().find(|(name, _)| name == sink.name.as_bytes());
        let earlier =
            own.or_else(|| stored.iter().find(|(name, earlier)| has_left(name) && earlier.series == sink.series));
        let next = earlier
            .filter(|(_, earlier)| earlier.first == sink.first_sequence)
            .map_or(sink.first_sequence, |(_, earlier)| earlier.next);
        let numbering = Numbering { series: sink.series.clone(), first: sink.first_sequence, next };
        if sink.has_sequence() && own.is_none_or(|(_, own)| *own != numbering) {
            changes.extend(
                earlier.map(|(name, _)| Change::Delete {
                    key: connector_state::key(connector_state::NUMBERINGS, &[name]),
                }),
            );
            changes.push(connector_state::put(key(&sink.name), &numbering));
        }
        numberings.push(numbering);
    }
    store.change_notes(&changes).map(|()| numberings)
}

/// Leaves so many numbers of each sink's sequence unused.
pub(crate) fn skip_numbers(store: &AppStore, count: u64) -> Result<(), StoreError> {
    let skipped = |(sink, numbering): (Vec<u8>, Numbering)| {
        connector_state::put(
            connector_state::key(connector_state::NUMBERINGS, &[&sink]),
            &Numbering { next: numbering.next + count, ..numbering },
        )
    };
    store.change_notes(&Vec::from_iter(store.notes(connector_state::NUMBERINGS)?.into_iter().map(skipped)))
}
