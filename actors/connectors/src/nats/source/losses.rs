//! Counts the messages that left a stream before they were read.

use async_nats::jetstream::consumer;
use async_nats::jetstream::stream::{self, RetentionPolicy};
use bincode::{Decode, Encode};
use roaring::RoaringTreemap;

use super::consumer::Selection;

/// The state of a stream, and the state of its consumer a moment later.
#[derive(Clone, Copy)]
pub(super) struct ServerStatus {
    first: u64,
    last: u64,
    /// All messages up to this sequence are acknowledged or deleted.
    pub(super) floor: u64,
    /// How many deliveries there had been.
    pub(super) deliveries: u64,
    pub(super) has_undelivered: bool,
    pub(super) has_unacknowledged: bool,
}

impl ServerStatus {
    pub(super) fn new(stream: &stream::State, consumer: &consumer::Info) -> Self {
        Self {
            first: stream.first_sequence,
            last: stream.last_sequence,
            floor: consumer.ack_floor.stream_sequence,
            deliveries: consumer.delivered.consumer_sequence,
            has_undelivered: consumer.num_pending > 0,
            has_unacknowledged: consumer.num_ack_pending > 0,
        }
    }

    /// No message up to this sequence will be delivered any more.
    fn horizon(self) -> u64 {
        let is_busy = self.has_undelivered || self.has_unacknowledged;
        if is_busy { self.floor.max(self.first.saturating_sub(1)).min(self.last) } else { self.last }
    }
}

/// What it means if a sequence number was never delivered.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Evidence {
    /// A message for this consumer was lost.
    Exact,
    /// A message may have been lost, if the stream's limits have discarded it. Its subject is no longer known.
    UpperBound,
    /// It means nothing, because other consumers remove their messages in the same way.
    None,
}

impl Evidence {
    pub(super) fn of(selection: &Selection, stream: &stream::Config) -> Self {
        match stream.retention {
            _ if selection.is_whole_stream => Self::Exact,
            RetentionPolicy::Limits => Self::UpperBound,
            _ => Self::None,
        }
    }
}

/// How far the stream has been checked for lost messages. It is stored.
#[derive(Clone, Copy, PartialEq, Encode, Decode)]
pub(super) struct LossTracker {
    /// When the stream was created, in nanoseconds.
    pub(super) created: i128,
    /// Each message up to this sequence has been read, was not for this consumer, or has been reported as lost.
    pub(super) checked_until: u64,
    /// The stream's last sequence when tracking began. `old_gaps` counts the messages that were already deleted then.
    old_end: u64,
    old_gaps: u64,
}

impl LossTracker {
    /// Messages that were deleted before the source first read the stream do not count as lost.
    pub(super) fn open(stream: &stream::Info, consumer: &consumer::Info, read: &RoaringTreemap) -> Self {
        let state = &stream.state;
        let is_new = consumer.delivered.consumer_sequence == 0;
        let start = if is_new { consumer.delivered.stream_sequence } else { consumer.ack_floor.stream_sequence };
        Self {
            created: stream.created.unix_timestamp_nanos(),
            checked_until: read.max().unwrap_or(start.max(state.first_sequence.saturating_sub(1))),
            old_end: state.last_sequence,
            old_gaps: state.deleted_count.unwrap_or(0),
        }
    }

    /// Returns how many more messages are lost. `read` must have all messages that were delivered before the status was
    /// taken.
    pub(super) fn apply_status(&mut self, status: ServerStatus, read: &RoaringTreemap, evidence: Evidence) -> u64 {
        let unread = |end: u64| {
            end.saturating_sub(self.checked_until) - read.rank(end).saturating_sub(read.rank(self.checked_until))
        };
        let horizon = status.horizon();
        let lost = match evidence {
            Evidence::Exact => {
                let old_gaps = unread(horizon.min(self.old_end)).min(self.old_gaps);
                let lost = unread(horizon) - old_gaps;
                self.old_gaps -= old_gaps;
                lost
            }
            Evidence::UpperBound => unread(horizon.min(status.first.saturating_sub(1))),
            Evidence::None => 0,
        };
        self.checked_until = self.checked_until.max(horizon);
        lost
    }
}
