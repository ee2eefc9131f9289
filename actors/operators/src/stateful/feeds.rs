//! A watermark for each source and sender. The lowest watermark that is not idle sets a step's event time.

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
/// A sender that is silent for this long no longer keeps windows open, unless the step has its own `idle`.
const DEFAULT_PATIENCE_MICROS: i64 = HOUR_MICROS;

/// The name of a source or of an emitting step, and the sender's name, which is empty if there are no senders.
pub(crate) type Sender = (Arc<str>, Arc<str>);

#[derive(Clone, Copy, Encode, Decode)]
struct Feed {
    newest: i64,
    /// Whether the sender's last unit had no usable event time. The step then does not wait for this sender.
    is_adrift: bool,
    /// When the sender was last heard, by the wall clock. `heard_after` is the value of `listened` at that moment.
    heard_at: i64,
    heard_after: i64,
}

pub(super) struct Feeds {
    feeds: BTreeMap<Sender, Feed>,
    /// The senders that the current unit has heard from, or has removed.
    changed: BTreeSet<Sender>,
    /// The senders of the last unit. The time that the unit took does not count as their silence.
    fresh: Vec<Sender>,
    /// The senders whose watermarks are new or corrected, and not stored yet.
    unstored: Vec<Sender>,
    patience: i64,
    /// The total time for which the step could take input. Silence at other times does not count, because files may
    /// have piled up.
    listened: i64,
    /// How long the step could take input since the last start or pause.
    spell: i64,
}

fn key((source, sender): &Sender) -> Vec<u8> {
    [FEEDS, source.as_bytes(), &[0], sender.as_bytes()].concat()
}

impl Feeds {
    /// Reads the stored watermarks. A source or an `expected` sender that has never sent anything gets a watermark too,
    /// so it keeps windows open until it is idle.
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

    /// Accounts for `elapsed` microseconds.
    pub(super) fn pass(&mut self, elapsed: i64, is_listening: bool) {
        self.spell = if is_listening { self.spell + elapsed } else { 0 };
        self.listened += if is_listening { elapsed } else { 0 };
        for sender in self.fresh.drain(..) {
            self.feeds.entry(sender).and_modify(|feed| feed.heard_after = self.listened);
        }
    }

    /// How long the step could take input since the last start or pause.
    pub(super) fn listening_for(&self) -> i64 {
        self.spell
    }

    /// Lowers the watermarks that are in the future, because they were accepted while the wall clock was ahead.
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
        // The first named sender replaces the watermark of the source as a whole.
        let whole = (sender.0.clone(), Arc::from(""));
        if !sender.1.is_empty() && self.feeds.remove(&whole).is_some() {
            self.changed.insert(whole);
        }
        let feed =
            self.feeds.entry(sender.clone()).or_insert(Feed { newest, is_adrift: true, heard_at: 0, heard_after: 0 });
        feed.newest = feed.newest.max(newest);
        feed.is_adrift = (self.changed.insert(sender.clone()) || feed.is_adrift) && newest == LONG_AGO;
    }

    /// Returns the changes to commit. The unit's senders count as heard at its end, however long it took.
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

    /// The lowest watermark among the senders that are not idle. `None` if all are idle.
    pub(super) fn slowest(&self, clock: &Clock, is_caught_up: bool) -> Option<i64> {
        let is_active = |feed: &&Feed| match is_caught_up {
            true => feed.heard_at > clock.before(self.patience),
            false => self.listened - feed.heard_after < self.patience,
        };
        let active = self.feeds.values().filter(is_active);
        active.map(|feed| if feed.is_adrift { i64::MAX } else { feed.newest }).min()
    }
}
