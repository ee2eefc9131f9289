//! A watermark for each source and sender. The lowest watermark that is not idle sets a step's event time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bincode::{Decode, Encode};
use millrace_checkpoint::{Change, StateReader, StoreError, codec};

use super::clock::{Clock, TOLERANCE_MICROS};
use super::timing::LONG_AGO;
use super::window::HOUR_MICROS;

// The first byte of a key says what it holds.
pub(super) const WATERMARKS: &[u8] = b"f";
const LISTENED: &[u8] = b"t";
/// A sender that is silent for this long no longer keeps windows open, unless the step has its own `idle`.
const DEFAULT_IDLE_MICROS: i64 = HOUR_MICROS;

/// The name of a source or of an emitting step, and the sender's name, which is empty if there are no senders.
pub(crate) type Sender = (Arc<str>, Arc<str>);

#[derive(Clone, Copy, Encode, Decode)]
struct Watermark {
    newest: i64,
    /// Whether the sender's last unit had no usable event time. The step then does not wait for this sender.
    has_no_time: bool,
    /// When the sender was last heard, by the wall clock. `heard_after` is the value of `listened` at that moment.
    heard_at: i64,
    heard_after: i64,
}

pub(super) struct Watermarks {
    by_sender: BTreeMap<Sender, Watermark>,
    /// The senders that the current unit has heard from, or has removed.
    changed: BTreeSet<Sender>,
    /// The senders of the last unit. The time that the unit took does not count as their silence.
    fresh: Vec<Sender>,
    /// The senders whose watermarks are new or corrected, and not stored yet.
    unstored: Vec<Sender>,
    idle_timeout: i64,
    /// The total time for which the step could take input. Silence at other times does not count, because files may
    /// have piled up.
    listened: i64,
    /// How long the step could take input since the last start or pause.
    listening_for: i64,
}

fn key((source, sender): &Sender) -> Vec<u8> {
    [WATERMARKS, source.as_bytes(), &[0], sender.as_bytes()].concat()
}

/// In a cluster, a sender's name starts with its shard's and a `/`. That start alone stands for the whole shard.
fn shard_of((source, sender): &Sender) -> Sender {
    (source.clone(), sender[..sender.find('/').map_or(0, |end| end + 1)].into())
}

impl Watermarks {
    /// Reads the stored watermarks. A source or an `expected` sender that has never sent anything gets a watermark too,
    /// so it keeps windows open until it is idle.
    pub(super) fn read(
        step: &str,
        sources: &[Arc<str>],
        idle: Option<i64>,
        expected: &[Sender],
        reader: &dyn StateReader,
        now: i64,
    ) -> Result<Self, StoreError> {
        let mut by_sender = BTreeMap::new();
        for (key, value) in reader.list(step, WATERMARKS)? {
            let key = String::from_utf8_lossy(&key);
            let (source, sender) = key.split_once('\0').unwrap_or_default();
            if let Some(source) = sources.iter().find(|known| ***known == *source) {
                by_sender.insert((source.clone(), sender.into()), codec::decode(&value)?);
            }
        }
        let listened = reader.get(step, LISTENED)?.map_or(Ok(0), |value| codec::decode(&value))?;
        let mut unstored = expected.to_vec();
        let is_known =
            |expected: &Sender| by_sender.keys().any(|known| known == expected || shard_of(known) == *expected);
        unstored.retain(|sender| sources.contains(&sender.0) && !is_known(sender));
        for source in sources {
            if by_sender.keys().chain(&unstored).all(|(known, _): &Sender| known != source) {
                unstored.push((source.clone(), Arc::from("")));
            }
        }
        by_sender.extend(unstored.iter().map(|sender| {
            (sender.clone(), Watermark { newest: LONG_AGO, has_no_time: false, heard_at: now, heard_after: listened })
        }));
        let idle_timeout = idle.unwrap_or(DEFAULT_IDLE_MICROS);
        Ok(Self {
            by_sender,
            changed: BTreeSet::new(),
            fresh: Vec::new(),
            unstored,
            idle_timeout,
            listened,
            listening_for: 0,
        })
    }

    /// Accounts for `elapsed` microseconds.
    pub(super) fn add_elapsed(&mut self, elapsed: i64, is_listening: bool) {
        self.listening_for = if is_listening { self.listening_for + elapsed } else { 0 };
        self.listened += if is_listening { elapsed } else { 0 };
        for sender in self.fresh.drain(..) {
            self.by_sender.entry(sender).and_modify(|watermark| watermark.heard_after = self.listened);
        }
    }

    /// How long the step could take input since the last start or pause.
    pub(super) fn listening_for(&self) -> i64 {
        self.listening_for
    }

    /// The total time for which the step could take input.
    pub(super) fn listened(&self) -> i64 {
        self.listened
    }

    /// Lowers the watermarks that are in the future, because they were accepted while the wall clock was ahead.
    pub(super) fn rewind(&mut self, now: i64) {
        for (sender, watermark) in &mut self.by_sender {
            if watermark.newest.max(watermark.heard_at) > now + TOLERANCE_MICROS {
                watermark.newest = watermark.newest.min(now);
                watermark.heard_at = watermark.heard_at.min(now);
                self.unstored.push(sender.clone());
            }
        }
    }

    /// The first named sender replaces the watermark of its source, or of its shard, as a whole.
    fn replace_whole(&mut self, sender: &Sender) {
        for whole in [(sender.0.clone(), Arc::from("")), shard_of(sender)] {
            if whole != *sender && self.by_sender.remove(&whole).is_some() {
                self.changed.insert(whole);
            }
        }
    }

    /// Makes a sender that has never been heard keep windows open, until it sends something or is idle.
    pub(super) fn expect(&mut self, sender: Sender) {
        if !self.by_sender.contains_key(&sender) {
            self.replace_whole(&sender);
            self.changed.insert(sender.clone());
            self.by_sender
                .insert(sender, Watermark { newest: LONG_AGO, has_no_time: false, heard_at: 0, heard_after: 0 });
        }
    }

    pub(super) fn advance(&mut self, sender: &Sender, newest: i64) {
        self.replace_whole(sender);
        let watermark = self.by_sender.entry(sender.clone()).or_insert(Watermark {
            newest,
            has_no_time: true,
            heard_at: 0,
            heard_after: 0,
        });
        watermark.newest = watermark.newest.max(newest);
        watermark.has_no_time = (self.changed.insert(sender.clone()) || watermark.has_no_time) && newest == LONG_AGO;
    }

    /// Returns the changes to commit. The unit's senders count as heard at its end, however long it took.
    pub(super) fn end_unit(&mut self, now: i64) -> Vec<Change> {
        let listened = self.listened;
        self.fresh.extend(self.changed.iter().cloned());
        let clock = (!self.by_sender.is_empty())
            .then(|| Change::Put { key: LISTENED.to_vec(), value: codec::encode(&listened) });
        for sender in &self.changed {
            self.by_sender.entry(sender.clone()).and_modify(|watermark| {
                watermark.heard_at = now;
                watermark.heard_after = listened;
            });
        }
        let change = |sender: Sender| match self.by_sender.get(&sender) {
            Some(watermark) => Change::Put { key: key(&sender), value: codec::encode(watermark) },
            None => Change::Delete { key: key(&sender) },
        };
        std::mem::take(&mut self.changed).into_iter().chain(self.unstored.drain(..)).map(change).chain(clock).collect()
    }

    /// The lowest watermark among the senders that are not idle. `None` if all are idle.
    pub(super) fn lowest(&self, clock: &Clock, is_caught_up: bool) -> Option<i64> {
        let is_active = |watermark: &&Watermark| match is_caught_up {
            true => watermark.heard_at > clock.before(self.idle_timeout),
            false => self.listened - watermark.heard_after < self.idle_timeout,
        };
        let active = self.by_sender.values().filter(is_active);
        active.map(|watermark| if watermark.has_no_time { i64::MAX } else { watermark.newest }).min()
    }
}
