//! Delays a close until the files that were waiting when it fell due have been read. It is used where no later row can
//! repair an early close, as in a join or a stitch.

use std::collections::VecDeque;

use bincode::{Decode, Encode};
use millrace_checkpoint::{Change, StateReader, StoreError, codec};

use super::timing::LONG_AGO;

// The first byte of a key says what it holds.
const WAITING: &[u8] = b"w";
/// The most closes that wait separately. Further ones are merged into the last.
const MAX_PENDING: usize = 64;

/// Stands in for a wall-clock time when no file waits that could have records for the step.
pub const ALL_READ: i64 = i64::MAX;

#[derive(Clone, Copy, PartialEq, Encode, Decode)]
struct Pending {
    /// When the close fell due, by the wall clock.
    since: i64,
    until: i64,
}

#[derive(Clone, PartialEq, Encode, Decode)]
struct Queue {
    /// The step's time minus its lateness.
    reached: i64,
    /// Everything up to this time is due. It is `reached`, plus one microsecond for each unit with stragglers since.
    due: i64,
    pending: VecDeque<Pending>,
}

/// All that a unit's records see of the gate.
#[derive(Clone, Copy, Encode, Decode)]
pub(super) struct GatePosition {
    reached: i64,
    due: i64,
    read_until: i64,
}

impl GatePosition {
    pub(super) fn shifted(self, shift: impl Fn(i64) -> i64) -> Self {
        Self { reached: shift(self.reached), due: shift(self.due), ..self }
    }
}

/// The queue of closes that wait for files.
///
/// A straggler is a record whose key would be due at once. Its key becomes due just after everything that is already
/// due. So it waits for the files of its own moment, and delays no other key.
pub(super) struct CloseGate {
    queue: Queue,
    logged: Queue,
    /// Everything up to this time may close.
    allowed: i64,
    /// All files that were waiting before this wall-clock time have been read.
    read_until: i64,
    /// Since when all input has been idle, by the wall clock.
    idle_since: Option<i64>,
    has_stragglers: bool,
}

impl CloseGate {
    pub(super) fn read(step: &str, reader: &dyn StateReader, closed_until: i64) -> Result<Self, StoreError> {
        let start = Queue { reached: closed_until, due: closed_until, pending: VecDeque::new() };
        let queue = reader.get(step, WAITING)?.map_or(Ok(start), |value| codec::decode(&value))?;
        Ok(Self {
            logged: queue.clone(),
            queue,
            allowed: LONG_AGO,
            read_until: ALL_READ,
            idle_since: None,
            has_stragglers: false,
        })
    }

    pub(super) fn position(&self) -> GatePosition {
        GatePosition { reached: self.queue.reached, due: self.queue.due, read_until: self.read_until }
    }

    pub(super) fn move_to(&mut self, GatePosition { reached, due, read_until }: GatePosition) {
        self.retreat(reached);
        self.queue.reached = reached;
        self.queue.due = due;
        self.read_until = read_until;
    }

    pub(super) fn read_until(&self) -> i64 {
        self.read_until
    }

    pub(super) fn note_read(&mut self, read_until: i64, now: i64) {
        // A reading from before the clock was set back says nothing about the present.
        self.read_until = if read_until == ALL_READ || read_until <= now { read_until } else { LONG_AGO };
    }

    pub(super) fn reached(&self) -> i64 {
        self.queue.reached
    }

    /// The earliest time at which a key that gets a record now may fall due.
    pub(super) fn floor(&self) -> i64 {
        if self.read_until == ALL_READ { i64::MIN } else { self.queue.due + 1 }
    }

    /// Notes that a key would be due at this time if there were no floor.
    pub(super) fn note_due(&mut self, time: i64) {
        self.has_stragglers |= time < self.floor();
    }

    /// Withdraws the closes after `reached`, because the step's time has moved back to it.
    pub(super) fn retreat(&mut self, reached: i64) {
        if reached < self.queue.reached {
            self.queue.reached = reached;
            self.queue.due = reached;
            self.allowed = self.allowed.min(reached);
            self.queue.pending.iter_mut().for_each(|pending| pending.until = pending.until.min(reached));
        }
    }

    /// Queues what has become due, and allows the closes whose files have been read.
    pub(super) fn advance(&mut self, reached: i64, is_idle: bool, now: i64) {
        let for_stragglers = std::mem::take(&mut self.has_stragglers) && reached >= self.queue.reached;
        self.retreat(reached);
        let queue = &mut self.queue;
        let due = reached.max(queue.due + i64::from(for_stragglers));
        if due > queue.due {
            queue.pending.truncate(MAX_PENDING - 1);
            queue.pending.push_back(Pending { since: now, until: due });
        }
        queue.reached = reached;
        queue.due = due;
        queue.pending.iter_mut().for_each(|pending| pending.since = pending.since.min(now));
        while let Some(first) = queue.pending.front().filter(|first| first.since < self.read_until) {
            self.allowed = first.until;
            queue.pending.pop_front();
        }
        self.idle_since = is_idle.then(|| self.idle_since.map_or(now, |since| since.min(now)));
    }

    /// How far the step may close, if its time has come to `reached`.
    pub(super) fn allows_until(&self, reached: i64) -> i64 {
        let due = if reached < self.queue.reached { reached } else { reached.max(self.queue.due) };
        if self.read_until == ALL_READ { due } else { due.min(self.allowed) }
    }

    /// Whether the step may emit everything that it holds, provided that its input is idle.
    pub(super) fn allows_all(&self) -> bool {
        self.read_until == ALL_READ || self.idle_since.is_some_and(|since| since < self.read_until)
    }

    pub(super) fn end_unit(&mut self) -> Option<Change> {
        (self.logged != self.queue).then(|| {
            self.logged.clone_from(&self.queue);
            Change::Put { key: WAITING.to_vec(), value: codec::encode(&self.queue) }
        })
    }
}
