//! How far each source and sender has come. The slowest that is not idle sets a step's time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bincode::{Decode, Encode};
use millrace_checkpoint::{Change, StateReader, StoreError, codec};

use super::clock::{Clock, TOLERANCE_MICROS};
use super::timing::LONG_AGO;
use super::window::HOUR_MICROS;

// The first byte of a key says what it holds.
pub(super) const FEEDS: &[u8] = b"f";
const LISTENED: &[u8] = b"t";
/// How long a silent feed holds the others back, where the step has no `idle`.
const DEFAULT_PATIENCE_MICROS: i64 = HOUR_MICROS;

/// A source or a step that gives rows out, and the sender, which is empty where there are none.
pub(crate) type Sender = (Arc<str>, Arc<str>);

#[derive(Clone, Copy, Encode, Decode)]
struct Feed {
    newest: i64,
    /// Whether its last unit had no time that counts, so that waiting for it would be in vain.
    is_adrift: bool,
    /// By the clock, and by how long the step had listened.
    heard_at: i64,
    heard_after: i64,
}

pub(super) struct Feeds {
    feeds: BTreeMap<Sender, Feed>,
    /// Those that the unit in hand has heard, or has dropped.
    changed: BTreeSet<Sender>,
    /// Those that the last unit has heard. The time that it took is no silence.
    fresh: Vec<Sender>,
    /// Those that are new or corrected, and not stored yet.
    unstored: Vec<Sender>,
    patience: i64,
    /// For how long the step has listened in all. Other silence does not count, since files may have piled up.
    listened: i64,
    /// The same since the last start or pause.
    spell: i64,
}

fn key((source, sender): &Sender) -> Vec<u8> {
    [FEEDS, source.as_bytes(), &[0], sender.as_bytes()].concat()
}

impl Feeds {
    /// One of the `sources` that has never been heard holds the others back too, as does an `expected` sender.
    pub(super) fn read(
        step: &str,
        (sources, idle): (&[Arc<str>], Option<i64>),
        expected: &[Sender],
        reader: &dyn StateReader,
        now: i64,
    ) -> Result<Self, StoreError> {
        let mut feeds = BTreeMap::new();
        for (key, value) in reader.list(step, FEEDS)? {
            let key = String::from_utf8_lossy(&key);
            let (source, sender) = key.split_once('\0').unwrap_or_default();
            if let Some(source) = sources.iter().find(|known| ***known == *source) {
                feeds.insert((source.clone(), sender.into()), codec::decode(&value)?);
            }
        }
        let listened = reader.get(step, LISTENED)?.map_or(Ok(0), |value| codec::decode(&value))?;
        let mut unstored = expected.to_vec();
        unstored.retain(|sender| sources.contains(&sender.0) && !feeds.contains_key(sender));
        for source in sources {
            if feeds.keys().chain(&unstored).all(|(known, _): &Sender| known != source) {
                unstored.push((source.clone(), Arc::from("")));
            }
        }
        feeds.extend(unstored.iter().map(|sender| {
            (sender.clone(), Feed { newest: LONG_AGO, is_adrift: false, heard_at: now, heard_after: listened })
        }));
        let patience = idle.unwrap_or(DEFAULT_PATIENCE_MICROS);
        Ok(Self { feeds, changed: BTreeSet::new(), fresh: Vec::new(), unstored, patience, listened, spell: 0 })
    }

    /// Tells that so much time has passed.
    pub(super) fn pass(&mut self, elapsed: i64, is_listening: bool) {
        self.spell = if is_listening { self.spell + elapsed } else { 0 };
        self.listened += if is_listening { elapsed } else { 0 };
        for sender in self.fresh.drain(..) {
            self.feeds.entry(sender).and_modify(|feed| feed.heard_after = self.listened);
        }
    }

    /// Since the last start or pause.
    pub(super) fn listening_for(&self) -> i64 {
        self.spell
    }

    /// Takes back the times that a clock which was ahead has let through.
    pub(super) fn rewind(&mut self, now: i64) {
        for (sender, feed) in &mut self.feeds {
            if feed.newest.max(feed.heard_at) > now + TOLERANCE_MICROS {
                feed.newest = feed.newest.min(now);
                feed.heard_at = feed.heard_at.min(now);
                self.unstored.push(sender.clone());
            }
        }
    }

    pub(super) fn hear(&mut self, sender: &Sender, newest: i64) {
        // What stood for the source as a whole makes way for its senders.
        let whole = (sender.0.clone(), Arc::from(""));
        if !sender.1.is_empty() && self.feeds.remove(&whole).is_some() {
            self.changed.insert(whole);
        }
        let feed =
            self.feeds.entry(sender.clone()).or_insert(Feed { newest, is_adrift: true, heard_at: 0, heard_after: 0 });
        feed.newest = feed.newest.max(newest);
        feed.is_adrift = (self.changed.insert(sender.clone()) || feed.is_adrift) && newest == LONG_AGO;
    }

    /// Those that the unit has heard count as heard at its end, however long it took.
    pub(super) fn end_unit(&mut self, now: i64) -> Vec<Change> {
        let listened = self.listened;
        self.fresh.extend(self.changed.iter().cloned());
        let clock =
            (!self.feeds.is_empty()).then(|| Change::Put { key: LISTENED.to_vec(), value: codec::encode(&listened) });
        for sender in &self.changed {
            self.feeds.entry(sender.clone()).and_modify(|feed| (feed.heard_at, feed.heard_after) = (now, listened));
        }
        let change = |sender: Sender| match self.feeds.get(&sender) {
            Some(feed) => Change::Put { key: key(&sender), value: codec::encode(feed) },
            None => Change::Delete { key: key(&sender) },
        };
        std::mem::take(&mut self.changed).into_iter().chain(self.unstored.drain(..)).map(change).chain(clock).collect()
    }

    /// The newest time of the slowest, unless all are idle.
    pub(super) fn slowest(&self, clock: &Clock, is_caught_up: bool) -> Option<i64> {
        let is_active = |feed: &&Feed| match is_caught_up {
            true => feed.heard_at > clock.before(self.patience),
            false => self.listened - feed.heard_after < self.patience,
        };
        let active = self.feeds.values().filter(is_active);
        active.map(|feed| if feed.is_adrift { i64::MAX } else { feed.newest }).min()
    }
}
