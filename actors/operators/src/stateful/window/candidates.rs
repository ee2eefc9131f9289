//! The records of one key that wait in a join by time distance, and how they become pairs.
//!
//! With `match: nearest`, pairs are taken in the order of their distance, and then of their time. The same pairs result
//! from taking, in any order, two records that are each other's nearest partner. Such a mutual pair is certain once no
//! record can arrive that is nearer to either of them. Adding or removing a record makes new mutual pairs only beside
//! it, so a record costs a few searches, however many records wait.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millrace_checkpoint::StoreError;

use super::distance::{Distance, MARGIN_MICROS};
use crate::stateful::fold::{Layout, records};
use crate::stateful::keyed::{Changes, State};

/// What a record takes in memory beside its fields.
const RECORD_BYTES: usize = 160;

// The tags that begin a logged change.
const RECORD: i64 = 0;
const SETTLE: i64 = 1;

/// A record of the left (0) or of the right side (1).
#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub(super) side: usize,
    pub(super) time: i64,
    pub(super) fields: &'a [u8],
    pub(super) is_late: bool,
}

/// The left and the right record of a row.
pub(super) type Outcome<'a> = [Option<Candidate<'a>>; 2];
type Decide<'d> = &'d mut dyn FnMut(Outcome) -> Result<(), StoreError>;

impl<'a> Candidate<'a> {
    pub(super) fn alone(self) -> Outcome<'a> {
        [0, 1].map(|side| (side == self.side).then_some(self))
    }

    fn with(self, partner: Self) -> Outcome<'a> {
        [0, 1].map(|side| Some(if side == self.side { self } else { partner }))
    }
}

/// Records with the same time are ordered by their fields, so that the order of arrival does not matter.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Id {
    time: i64,
    fields: Arc<[u8]>,
    /// Tells equal records apart.
    serial: u64,
}

#[derive(Clone, Copy)]
struct Status {
    is_late: bool,
    /// With `match: all`: whether the record has been part of a pair.
    is_matched: bool,
    /// Set while a straggler waits for files: nothing about it is decided before this time.
    floor: Option<i64>,
}

impl Id {
    /// Comes before all records of this time.
    fn before(time: i64) -> Self {
        Self { time, ..Self::default() }
    }

    fn candidate(&self, side: usize, status: Status) -> Candidate<'_> {
        Candidate { side, time: self.time, fields: &self.fields, is_late: status.is_late }
    }
}

fn write_record(out: &mut Vec<u8>, record: Candidate, status: Status) {
    let flags = record.side as i64 | i64::from(status.is_late) << 1 | i64::from(status.is_matched) << 2;
    records::write_ints(out, [flags, record.time, status.floor.map_or(0, |floor| floor - record.time)]);
    records::write_bytes(out, record.fields);
}

fn read_record<'a>(rest: &mut &'a [u8]) -> Result<(Candidate<'a>, Status), StoreError> {
    let [flags, time, wait] = records::read_ints(rest)?;
    let is_late = flags & 2 != 0;
    let record = Candidate { side: (flags & 1) as usize, time, fields: records::read_bytes(rest)?, is_late };
    Ok((record, Status { is_late, is_matched: flags & 4 != 0, floor: (wait != 0).then_some(time + wait) }))
}

#[derive(Default)]
struct Side {
    records: BTreeMap<Id, Status>,
    /// Each record is also in one of these two: with its floor, or without one.
    stragglers: BTreeSet<(i64, Id)>,
    others: BTreeSet<Id>,
}

impl Side {
    fn first_from(&self, time: i64) -> Option<(&Id, &Status)> {
        self.records.range(Id::before(time)..).next()
    }

    /// The last time before this one at which the side has a record, and the first such time from this one on.
    fn times_around(&self, time: i64) -> impl Iterator<Item = i64> + use<> {
        let earlier = self.records.range(..Id::before(time)).next_back();
        [earlier, self.first_from(time)].map(|found| found.map(|(id, _)| id.time)).into_iter().flatten()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// The first straggler of this side has waited long enough.
    Release(usize),
    /// The first records at these times, on the left and on the right side, are a pair.
    Pair([i64; 2]),
    /// The earliest record of this side, stragglers aside, can get no further partner.
    Timeout(usize),
}

pub(super) struct Candidates {
    distance: Distance,
    sides: [Side; 2],
    /// Each mutual pair's due time, and the times of its records. An entry may be out of date.
    pairs: BTreeSet<(i64, [i64; 2])>,
    next_serial: u64,
    bytes: usize,
}

impl Candidates {
    /// Approximately how much memory the records take.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The time of the nearest partner for a record of this side and time. Of two equally near, that is the earlier.
    fn nearest(&self, side: usize, time: i64) -> Option<i64> {
        let nearest = self.sides[1 - side].times_around(time).min_by_key(|other| (other - time).abs());
        nearest.filter(|other| (other - time).abs() <= self.distance.within)
    }

    /// When the records at these times are certain to be a pair. `None` if they are not each other's nearest partner.
    fn pair_due(&self, times: [i64; 2]) -> Option<i64> {
        let [left, right] = times;
        let mut due = left.max(right) + (left - right).abs() + MARGIN_MICROS;
        for side in 0..2 {
            self.nearest(side, times[side]).filter(|nearest| *nearest == times[1 - side])?;
            due = due.max(self.sides[side].first_from(times[side])?.1.floor.unwrap_or(due));
        }
        Some(due)
    }

    /// Sets a timer if the record of this side and time is part of a mutual pair.
    fn watch(&mut self, side: usize, time: i64) {
        let Some(partner) = self.distance.is_nearest.then(|| self.nearest(side, time)).flatten() else { return };
        let times = if side == 0 { [time, partner] } else { [partner, time] };
        self.pairs.extend(self.pair_due(times).map(|due| (due, times)));
    }

    fn insert(&mut self, record: Candidate, status: Status) {
        let id = Id { time: record.time, fields: record.fields.into(), serial: self.next_serial };
        self.next_serial += 1;
        self.bytes += id.fields.len() + RECORD_BYTES;
        let side = &mut self.sides[record.side];
        match status.floor {
            Some(floor) => side.stragglers.insert((floor, id.clone())),
            None => side.others.insert(id.clone()),
        };
        side.records.insert(id, status);
        self.watch(record.side, record.time);
    }

    fn remove(&mut self, side: usize, id: &Id) -> Status {
        self.bytes -= id.fields.len() + RECORD_BYTES;
        let side = &mut self.sides[side];
        let status = side.records.remove(id).expect("the record has just been found");
        match status.floor {
            Some(floor) => side.stragglers.remove(&(floor, id.clone())),
            None => side.others.remove(id),
        };
        status
    }

    /// Adds a record. With `match: all`, its pairs with the waiting records are certain at once.
    pub(super) fn add(
        &mut self,
        record: Candidate,
        floor: Option<i64>,
        changes: &mut Changes,
        decide: Decide,
    ) -> Result<(), StoreError> {
        let Distance { within, is_nearest } = self.distance;
        let mut status = Status { is_late: record.is_late, is_matched: false, floor };
        changes.note(|out| {
            records::write_ints(out, [RECORD]);
            write_record(out, record, status);
        });
        if !is_nearest {
            let other_side = 1 - record.side;
            let reach = Id::before(record.time - within)..Id::before(record.time + within + 1);
            for (partner, its_status) in self.sides[other_side].records.range_mut(reach) {
                status.is_matched = true;
                its_status.is_matched = true;
                decide(record.with(partner.candidate(other_side, *its_status)))?;
            }
        }
        self.insert(record, status);
        Ok(())
    }

    fn next_pair(&mut self) -> Option<(i64, Event)> {
        loop {
            let (due, times) = *self.pairs.first()?;
            let actual = self.pair_due(times);
            if actual == Some(due) {
                return Some((due, Event::Pair(times)));
            }
            self.pairs.pop_first();
            self.pairs.extend(actual.map(|due| (due, times)));
        }
    }

    /// If the earliest record still has a possible partner, it waits for a mutual pair. That pair falls due before any
    /// later record without a partner does, so only the earliest record needs a timer.
    fn next_timeout(&self, side: usize) -> Option<(i64, Event)> {
        let time = self.sides[side].others.first()?.time;
        let may_pair = self.distance.is_nearest && self.nearest(side, time).is_some();
        (!may_pair).then_some((time + self.distance.last_due(), Event::Timeout(side)))
    }

    fn next_event(&mut self) -> Option<(i64, Event)> {
        let pair = self.next_pair();
        let release =
            |side: usize| self.sides[side].stragglers.first().map(|(floor, _)| (*floor, Event::Release(side)));
        (0..2).flat_map(|side| [release(side), self.next_timeout(side)]).chain([pair]).flatten().min()
    }

    pub(super) fn next_due(&mut self) -> Option<i64> {
        self.next_event().map(|(due, _)| due)
    }

    /// Decides everything that is due by `until`.
    pub(super) fn settle(&mut self, until: i64, changes: &mut Changes, decide: Decide) -> Result<(), StoreError> {
        changes.note(|out| records::write_ints(out, [SETTLE, until]));
        const FOUND: &str = "the event has just been found";
        while let Some((_, event)) = self.next_event().filter(|(due, _)| *due <= until) {
            match event {
                Event::Release(side) => {
                    let side = &mut self.sides[side];
                    let (_, id) = side.stragglers.pop_first().expect(FOUND);
                    side.records.get_mut(&id).expect(FOUND).floor = None;
                    side.others.insert(id);
                }
                Event::Pair(times) => {
                    let ids = [0, 1].map(|side| self.sides[side].first_from(times[side]).expect(FOUND).0.clone());
                    decide([0, 1].map(|side| Some(ids[side].candidate(side, self.remove(side, &ids[side])))))?;
                    for (side, time) in times.into_iter().enumerate() {
                        self.sides[side].times_around(time).for_each(|beside| self.watch(side, beside));
                    }
                }
                Event::Timeout(side) => {
                    let id = self.sides[side].others.first().expect(FOUND).clone();
                    let status = self.remove(side, &id);
                    if !status.is_matched {
                        decide(id.candidate(side, status).alone())?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl State for Candidates {
    type Plan = Distance;

    fn read(_: &Layout, distance: Distance, mut rest: &[u8]) -> Result<Self, StoreError> {
        let mut candidates =
            Self { distance, sides: Default::default(), pairs: BTreeSet::new(), next_serial: 0, bytes: 0 };
        while !rest.is_empty() {
            let (record, status) = read_record(&mut rest)?;
            candidates.insert(record, status);
        }
        Ok(candidates)
    }

    fn write(&self, out: &mut Vec<u8>) {
        for (side, Side { records, .. }) in self.sides.iter().enumerate() {
            records.iter().for_each(|(id, status)| write_record(out, id.candidate(side, *status), *status));
        }
    }

    fn redo(&mut self, _: &Layout, changes: &mut &[u8]) -> Result<(), StoreError> {
        if records::read_ints(changes)? == [SETTLE] {
            let [until] = records::read_ints(changes)?;
            return self.settle(until, &mut Changes::default(), &mut |_| Ok(()));
        }
        let (record, status) = read_record(changes)?;
        self.add(record, status.floor, &mut Changes::default(), &mut |_| Ok(()))
    }

    fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    fn overhead(&self) -> usize {
        self.sides.iter().map(|side| side.records.len() * RECORD_BYTES).sum()
    }
}
