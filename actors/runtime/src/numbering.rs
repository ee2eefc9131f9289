//! Where each sink's sequence stands.
//!
//! A sink has one counter, which is stored under its name. If its file names have values of partitions, it has a counter
//! for each key, under the sink's name, a zero byte and the key. The empty key then says where a new key starts.

use std::collections::BTreeMap;

use bincode::{Decode, Encode};
use millrace_checkpoint::{AppStore, Change, StoreError};
use millrace_connectors::connector_state;

use crate::plan::{FileSequence, SinkPlan};

/// The most keys that one sink may count files for.
const MAX_KEYS: usize = 100_000;
/// The `first` of a key that `first_sequence` has never listed.
const UNLISTED: u64 = u64::MAX;

/// Where one counter stands.
#[derive(Clone, PartialEq, Encode, Decode)]
struct Numbering {
    series: String,
    /// The `first_sequence` at the time that this was stored. If the app file changes it, the counter starts again.
    first: u64,
    next: u64,
}

/// One sink's counters, by key. It is empty for a sink without a sequence.
#[derive(Default)]
pub(crate) struct Counters(BTreeMap<String, Numbering>);

#[derive(Debug, thiserror::Error)]
pub(crate) enum NumberingError {
    #[error(
        "the next {{sequence}} of the sink `{sink}`{} would be {next}, which is outside `sequence_wraps`. This is so \
         after a restore. Set `first_sequence` to the number that the receiver expects",
        if key.is_empty() { String::new() } else { format!(" for `{key}`") }
    )]
    OutsideCycle { sink: String, key: String, next: u64 },
    #[error("the sink `{sink}` would have more than {MAX_KEYS} sequences, one for each partition in its file names")]
    TooManyKeys { sink: String },
}

fn stored_name(sink: &str, sequence: &FileSequence, key: &str) -> String {
    if sequence.is_by_key { format!("{sink}\0{key}") } else { sink.to_owned() }
}

fn stored_key(name: &str) -> Vec<u8> {
    connector_state::key(connector_state::NUMBERINGS, &[name.as_bytes()])
}

fn sink_of(stored_name: &str) -> &str {
    stored_name.split_once('\0').map_or(stored_name, |(sink, _)| sink)
}

impl Counters {
    /// The number of the key's next file.
    pub(crate) fn next(&self, key: &str) -> u64 {
        self.0.get(key).or(self.0.get("")).map_or(0, |numbering| numbering.next)
    }

    /// Uses up the key's next number. The change must commit together with the file.
    pub(crate) fn advance(&mut self, plan: &SinkPlan, key: &str) -> Result<Option<Change>, NumberingError> {
        let Some(sequence) = &plan.sequence else { return Ok(None) };
        let sink = plan.name.clone();
        let next = self.next(key);
        if sequence.cycle.as_ref().is_some_and(|cycle| !cycle.contains(&next)) {
            return Err(NumberingError::OutsideCycle { sink, key: key.to_owned(), next });
        } else if self.0.len() > MAX_KEYS && !self.0.contains_key(key) {
            return Err(NumberingError::TooManyKeys { sink });
        }
        let unlisted = || Numbering { series: sequence.series.clone(), first: UNLISTED, next };
        let numbering = self.0.entry(key.to_owned()).or_insert_with(unlisted);
        numbering.next = sequence.after(next);
        Ok(Some(connector_state::put(stored_key(&stored_name(&sink, sequence, key)), &*numbering)))
    }

    /// Starts each counter again whose `first_sequence` has changed. A key that is no longer listed keeps counting.
    fn follow(&mut self, sequence: &FileSequence) {
        let listed = sequence.first_by_key.iter().map(|(key, first)| (key.as_str(), *first));
        for (key, first) in listed.chain([("", sequence.first)]) {
            if self.0.get(key).is_none_or(|numbering| numbering.first != first) {
                self.0.insert(key.to_owned(), Numbering { series: String::new(), first, next: first });
            }
        }
        self.0.values_mut().for_each(|numbering| numbering.series.clone_from(&sequence.series));
    }
}

/// The counters of each sink. A new one is stored at once, so that any backup has it.
pub(crate) fn load(sinks: &[SinkPlan], store: &AppStore) -> Result<Vec<Counters>, StoreError> {
    let stored = store.notes::<Numbering>(connector_state::NUMBERINGS)?.into_iter();
    let mut stored = BTreeMap::from_iter(stored.map(|(name, it)| (String::from_utf8_lossy(&name).into_owned(), it)));
    let has_left = |name: &str| sinks.iter().all(|sink| sink.name != sink_of(name));
    let mut changes = Vec::new();
    let mut load_sink = |sink: &SinkPlan| {
        let Some(sequence) = &sink.sequence else { return Counters::default() };
        let own = stored.iter().find(|(name, _)| sink_of(name) == sink.name);
        let earlier = own.or_else(|| stored.iter().find(|(name, it)| has_left(name) && it.series == sequence.series));
        let prefix = stored_name(earlier.map_or(&sink.name, |(name, _)| sink_of(name)), sequence, "");
        let is_its =
            |name: &String, _: &mut Numbering| name == &prefix || sequence.is_by_key && name.starts_with(&prefix);
        let mut before = BTreeMap::from_iter(stored.extract_if(.., is_its));
        let mut counters =
            Counters(before.iter().map(|(name, it)| (name[prefix.len()..].to_owned(), it.clone())).collect());
        counters.follow(sequence);
        for (key, numbering) in &counters.0 {
            let name = stored_name(&sink.name, sequence, key);
            if before.remove(&name).as_ref() != Some(numbering) {
                changes.push(connector_state::put(stored_key(&name), numbering));
            }
        }
        changes.extend(before.keys().map(|name| Change::Delete { key: stored_key(name) }));
        counters
    };
    let counters = sinks.iter().map(&mut load_sink).collect();
    store.change_notes(&changes).map(|()| counters)
}

/// Whether the sink has a sequence that goes on from its stored counters, since its `first_sequence` has not changed.
pub(crate) fn goes_on_counting(sink: &SinkPlan, store: &AppStore) -> Result<bool, StoreError> {
    let Some(sequence) = &sink.sequence else { return Ok(false) };
    let listed = sequence.first_by_key.iter().map(|(key, first)| (key.as_str(), *first));
    for (key, first) in listed.chain([("", sequence.first)]) {
        let stored = store.note::<Numbering>(&stored_key(&stored_name(&sink.name, sequence, key)))?;
        if stored.is_none_or(|stored| stored.first != first) {
            return Ok(false);
        }
    }
    Ok(true)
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
