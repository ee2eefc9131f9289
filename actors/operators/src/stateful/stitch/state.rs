//! What a stitch keeps for one key, and how that is stored.

use millrace_checkpoint::StoreError;

use crate::stateful::fold::{DistinctCounts, Folded, Layout, Number, records};
use crate::stateful::keyed::State;

/// The state of one key.
pub(super) struct OpenStitch {
    /// The time of the last interim row, or else of the earliest record.
    pub(super) since: i64,
    pub(super) last: i64,
    /// How many records the key has had. `unreported` counts those that no interim row has included.
    pub(super) records: i64,
    pub(super) unreported: i64,
    pub(super) folded: Folded,
    /// The numbers of the unreported records alone. Set once there has been an interim row.
    pub(super) recent: Option<Vec<Number>>,
    pub(super) counts: DistinctCounts,
}

// The tags that begin a logged change.
pub(super) const RECORD: i64 = 0;
pub(super) const REPORTED: i64 = 1;
/// A further row of an exploded record.
pub(super) const FURTHER_ROW: i64 = 2;

/// Enough for most states, so that writing one allocates once.
const USUAL_BYTES: usize = 128;

impl OpenStitch {
    /// `folded` must have no records.
    fn new(folded: Folded) -> Self {
        let counts = DistinctCounts::default();
        Self { since: i64::MAX, last: i64::MIN, records: 0, unreported: 0, folded, recent: None, counts }
    }

    pub(super) fn clear(&mut self, layout: &Layout) {
        let mut folded = std::mem::take(&mut self.folded);
        layout.clear(&mut folded);
        *self = Self::new(folded);
    }

    /// The caller must have ruled out an overflow.
    pub(super) fn add<'s>(
        &mut self,
        layout: &Layout,
        tag: i64,
        time: i64,
        numbers: &[Number],
        strings: impl Iterator<Item = &'s [u8]> + Clone,
    ) -> Result<(), StoreError> {
        layout.add(&mut self.folded, numbers, strings.clone())?;
        self.counts.follow(layout, &self.folded, strings);
        match &mut self.recent {
            Some(recent) => layout.add_numbers(recent, numbers)?,
            None => self.since = self.since.min(time),
        }
        self.last = self.last.max(time);
        self.records += i64::from(tag == RECORD);
        self.unreported += i64::from(tag == RECORD);
        Ok(())
    }

    /// Notes that an interim row has included all records so far.
    pub(super) fn mark_reported(&mut self, layout: &Layout) {
        self.since = self.last;
        self.unreported = 0;
        layout.mark_reported(&mut self.folded);
        self.recent = Some(layout.empty().numbers);
    }
}

impl State for OpenStitch {
    type Plan = ();

    fn read(layout: &Layout, (): (), mut rest: &[u8]) -> Result<Self, StoreError> {
        if rest.is_empty() {
            return Ok(Self::new(layout.empty()));
        }
        let [since, last, records, unreported] = records::read_ints(&mut rest)?;
        let folded = layout.read(&mut rest)?;
        let mut recent = (unreported < records).then(|| vec![0; folded.numbers.len()]);
        recent.iter_mut().try_for_each(|recent| records::read_numbers(&mut rest, recent))?;
        Ok(Self { since, last, records, unreported, folded, recent, counts: DistinctCounts::default() })
    }

    fn write(&self, out: &mut Vec<u8>) {
        if !self.is_empty() {
            out.reserve(USUAL_BYTES);
            records::write_ints(out, [self.since, self.last, self.records, self.unreported]);
            self.folded.write(out);
            records::write_numbers(out, self.recent.iter().flatten().copied());
        }
    }

    fn redo(&mut self, layout: &Layout, changes: &mut &[u8]) -> Result<(), StoreError> {
        let [tag] = records::read_ints(changes)?;
        if tag == REPORTED {
            self.mark_reported(layout);
            return Ok(());
        }
        let [time] = records::read_ints(changes)?;
        let added = layout.read(changes)?;
        self.add(layout, tag, time, &added.numbers, added.strings())
    }

    fn is_empty(&self) -> bool {
        self.records == 0
    }

    fn overhead(&self) -> usize {
        self.counts.memory()
    }
}
