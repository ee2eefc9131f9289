//! The records that an inlet has read and that have not committed. Its parts are numbered through all runs.

use std::collections::VecDeque;
use std::sync::Arc;

use millrace_checkpoint::{AppStore, Change};
use millrace_formats::Framed;
use tokio::sync::watch;

use crate::fault::Fault;
use crate::notes::{self, Position};

/// From here on its inlet reads no more, and senders wait.
const MAX_BYTES: usize = 128 << 20;

/// A part's preamble, bytes, ends and refusal.
type Parked = (Vec<u8>, Vec<u8>, Vec<u32>, Option<String>);

pub(crate) struct Basin(watch::Sender<Contents>);

#[derive(Default)]
struct Contents {
    parts: VecDeque<Arc<Framed>>,
    /// The number of the first.
    first: u64,
    bytes: usize,
    /// The parts below this number are also in the store.
    parked_until: u64,
    has_ended: bool,
    failure: Option<String>,
}

fn weight(part: &Framed) -> usize {
    size_of::<Framed>() + part.preamble.len() + part.bytes.capacity() + size_of_val(&part.ends[..])
}

impl Contents {
    fn end(&self) -> u64 {
        self.first + self.parts.len() as u64
    }

    /// Stores its parts for this source, numbered from `first`.
    fn parked(&self, source: &str, first: u64) -> Vec<Change> {
        let parked = |(number, part): (u64, &Arc<Framed>)| {
            notes::put(notes::parked(source, Some(number)), &(&part.preamble, &part.bytes, &part.ends, &part.refusal))
        };
        (first..).zip(&self.parts).map(parked).collect()
    }

    fn push(&mut self, part: Framed) {
        self.bytes += weight(&part);
        self.parts.push_back(Arc::new(part));
    }
}

impl Basin {
    pub(super) fn load(source: &str, store: &AppStore) -> Result<Self, Fault> {
        let mut contents = Contents { first: Self::committed(source, store)?, ..Contents::default() };
        for (number, (preamble, bytes, ends, refusal)) in store.notes::<Parked>(&notes::parked(source, None))? {
            // It may have been parked after a commit whose outcome was not known.
            if number[..] >= contents.first.to_be_bytes()[..] {
                contents.push(Framed { preamble, bytes, ends, refusal });
            }
        }
        Ok(Self(watch::Sender::new(Contents { parked_until: contents.end(), ..contents })))
    }

    /// The number of the first part that has not committed.
    pub(crate) fn committed(source: &str, store: &AppStore) -> Result<u64, Fault> {
        Ok(store.note(&notes::position(Position::Parts, source))?.unwrap_or(0))
    }

    /// What a unit that ends before this part must commit.
    pub(crate) fn notes(&self, source: &str, start: u64, end: u64) -> Vec<Change> {
        let [first, last] = [start, end].map(|part| notes::parked(source, Some(part)));
        let unpark = (start < self.0.borrow().parked_until).then_some(Change::DeleteRange { start: first, end: last });
        unpark.into_iter().chain([notes::put(notes::position(Position::Parts, source), &end)]).collect()
    }

    pub(super) fn park(&self, source: &str, store: &AppStore) -> Result<(), Fault> {
        self.release(Self::committed(source, store)?);
        let contents = self.0.borrow();
        store.change_notes(&contents.parked(source, contents.first))?;
        if let records @ 1.. = contents.parts.iter().map(|part| part.ends.len()).sum::<usize>() {
            tracing::warn!(
                "{records} records of the source `{source}` have not committed, and are kept for its next run"
            );
        }
        Ok(())
    }

    /// Parks what has not committed for the source that has taken this one's place, behind any of its own.
    pub(super) fn bequeath(&self, source: &str, heir: &str, store: &AppStore) -> Result<(), Fault> {
        self.release(Self::committed(source, store)?);
        let (first, [start, end]) =
            (Self::load(heir, store)?.0.borrow().end(), [0, u64::MAX].map(|part| notes::parked(source, Some(part))));
        let changes = [self.0.borrow().parked(heir, first), vec![Change::DeleteRange { start, end }]].concat();
        store.change_notes(&changes)?;
        self.0.send_modify(|contents| (contents.parts, contents.bytes) = Default::default());
        Ok(())
    }

    pub(super) fn add(&self, parts: Vec<Framed>) {
        if !parts.is_empty() {
            self.0.send_modify(|contents| parts.into_iter().for_each(|part| contents.push(part)));
        }
    }

    pub(super) fn end(&self, failure: Option<String>) {
        self.0.send_modify(|contents| {
            (contents.has_ended, contents.failure) = (true, contents.failure.take().or(failure))
        });
    }

    pub(super) fn reopen(&self) {
        self.0.send_modify(|contents| (contents.has_ended, contents.failure) = (false, None));
    }

    /// Why it has ended before its input did.
    pub(crate) fn failure(&self) -> Option<String> {
        self.0.borrow().failure.clone()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.borrow().parts.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.borrow().bytes
    }

    async fn when(&self, condition: impl FnMut(&Contents) -> bool) {
        let _ = self.0.subscribe().wait_for(condition).await;
    }

    pub(super) async fn has_room(&self) {
        self.when(|contents| contents.bytes < MAX_BYTES).await;
    }

    pub(crate) async fn emptied(&self) {
        self.when(|contents| contents.parts.is_empty()).await;
    }

    /// The part of this number, which has not been released, once it has come. `None` if it never will.
    pub(crate) async fn part(&self, number: u64) -> Option<Arc<Framed>> {
        self.when(|contents| contents.has_ended || number < contents.end()).await;
        let contents = self.0.borrow();
        contents.parts.get((number - contents.first) as usize).cloned()
    }

    /// Lets go of the parts below this number.
    pub(crate) fn release(&self, end: u64) {
        self.0.send_modify(|contents| {
            while contents.first < end {
                contents.bytes -= contents.parts.pop_front().map_or(0, |part| weight(&part));
                contents.first += 1;
            }
        });
    }
}
