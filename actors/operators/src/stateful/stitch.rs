//! `stitch`: the partial records of a key become one.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::{ArrayRef, NullArray};
use arrow_buffer::BooleanBuffer;
use millrace_checkpoint::{Shape, StoreError};
use millrace_config::{Kind, Node, Opt};
use millrace_formats::{Field, Schema, Type};
use millrace_lookup::Keys;

use super::aggregate::{EMIT, read_emit};
use super::fold::{DistinctCounts, Folded, Held, Layout, Table, VALUES, Values, overflow, records};
use super::folding::{Extra, Folding, Keeping, Shows, declare, sortable};
use super::keyed::{Changes, Entry, State, Visit};
use super::released::{Bounds, Releases};
use super::timing::Timing;
use super::window::micros;
use super::{Logic, Plan, decode};
use crate::Refusal;
use crate::expr::{Expression, RowErrors, Scope};
use crate::step_type::{StatefulType, StepType};
use crate::stream::Stream;

const KEY: Opt = Opt::new("key", Kind::TEXTS, "The fields that all parts of one call share.");
const TIME: Opt = Opt::new("time", Kind::Text, "The record's event time.");
const COMPLETE: Opt =
    Opt::new("complete", Kind::Text, "A condition on the key and the values. The row comes out as soon as it is met.");
const TIMEOUT: Opt = Opt::new(
    "timeout",
    Kind::Duration,
    "An incomplete row comes out when event time is this far past the key's last record.",
);
const INTERIM: Opt = Opt::new("interim", Kind::Duration, "How often a long call gives an interim row.");
const IDLE: Opt =
    Opt::new("idle", Kind::Duration, "All incomplete rows come out when no record has arrived for this long.");
const OPTIONS: &[Opt] = &[KEY, TIME, VALUES, COMPLETE, TIMEOUT, INTERIM, EMIT, IDLE];

pub(crate) const STEP: StepType = StepType::stateful(
    Opt::new("stitch", Kind::Map(OPTIONS), "Makes one record of the partial records of a call."),
    StatefulType {
        read: |node, wiring| read(node, wiring.scope, wiring.output),
        can_flush: true,
        key_needs_group_fields: true,
    },
);

/// The names of the variants of [`Status`], in their order.
pub(super) const STATUSES: [&str; 3] = ["interim", "complete", "incomplete"];

#[derive(Clone, Copy)]
enum Status {
    Interim,
    Complete,
    Incomplete,
}

pub(super) struct Stitch {
    key_types: Vec<Type>,
    /// A condition on the key and the values.
    complete: Expression,
    /// The fields that the condition reads.
    needed: BTreeSet<usize>,
    /// The layout's strings that the condition needs. Finishing the others for each record would be slow.
    needed_strings: Vec<usize>,
    interim: Option<i64>,
    is_total: bool,
}

/// The state of one key.
struct Open {
    /// The time of the last interim row, or else of the earliest record.
    since: i64,
    last: i64,
    /// How many records the key has had. `unreported` counts those that no interim row has included.
    records: i64,
    untold: i64,
    folded: Folded,
    /// The numbers of the unreported records alone. Set once there has been an interim row.
    recent: Option<Vec<Held>>,
    counts: DistinctCounts,
}

// The tags that begin a logged change.
const RECORD: i64 = 0;
const TOLD: i64 = 1;

impl Open {
    /// The caller must have ruled out an overflow.
    fn add<'s>(
        &mut self,
        layout: &Layout,
        time: i64,
        numbers: &[Held],
        strings: impl Iterator<Item = &'s [u8]> + Clone,
    ) -> Result<(), StoreError> {
        layout.add(&mut self.folded, numbers, strings.clone())?;
        self.counts.follow(layout, &self.folded, strings);
        match &mut self.recent {
            Some(recent) => layout.add_numbers(recent, numbers)?,
            None => self.since = self.since.min(time),
        }
        self.last = self.last.max(time);
        self.records += 1;
        self.untold += 1;
        Ok(())
    }

    /// Notes that an interim row has included all records so far.
    fn tell(&mut self, layout: &Layout) {
        self.since = self.last;
        self.untold = 0;
        self.recent = Some(layout.empty().numbers);
    }
}

impl State for Open {
    type Plan = ();

    fn read(layout: &Layout, (): (), mut rest: &[u8]) -> Result<Self, StoreError> {
        let counts = DistinctCounts::default();
        if rest.is_empty() {
            let folded = layout.empty();
            return Ok(Self { since: i64::MAX, last: i64::MIN, records: 0, untold: 0, folded, recent: None, counts });
        }
        let [since, last, records, untold] = records::read_ints(&mut rest)?;
        let folded = layout.read(&mut rest)?;
        let mut recent = (untold < records).then(|| vec![0; folded.numbers.len()]);
        recent.iter_mut().try_for_each(|recent| records::read_numbers(&mut rest, recent))?;
        Ok(Self { since, last, records, untold, folded, recent, counts })
    }

    fn write(&self, out: &mut Vec<u8>) {
        if !self.is_empty() {
            records::write_ints(out, [self.since, self.last, self.records, self.untold]);
            self.folded.write(out);
            records::write_numbers(out, self.recent.iter().flatten().copied());
        }
    }

    fn redo(&mut self, layout: &Layout, changes: &mut &[u8]) -> Result<(), StoreError> {
        if records::read_ints(changes)? == [TOLD] {
            self.tell(layout);
            return Ok(());
        }
        let [time] = records::read_ints(changes)?;
        let added = layout.read(changes)?;
        self.add(layout, time, &added.numbers, added.strings())
    }

    fn is_empty(&self) -> bool {
        self.records == 0
    }

    fn overhead(&self) -> usize {
        self.counts.memory()
    }
}

fn read(node: &Node, scope: Scope, output: &mut Stream) -> Option<Plan> {
    *output = Stream::of(None);
    let options = node.fields(OPTIONS)?;
    let key = options.value(KEY, |key| scope.stream.read_fields(key));
    let mut arguments = Vec::new();
    let time = options.value(TIME, |time| Expression::read_as(time, scope, Type::Timestamp));
    let values = options.value(VALUES, |values| Values::read(values, scope, &mut arguments));
    let timeout = options.value(TIMEOUT, Node::duration);
    let complete = options.required(COMPLETE);
    let [interim, idle] =
        [INTERIM, IDLE].map(|option| options.optional(option, |node| node.positive_duration().map(micros)));
    let is_total = read_emit(options);
    let key = key?;
    let (values, mut layout) = values?;

    let mut fields = Vec::from_iter(scope.stream.schema.project(&key).fields.into_iter().chain(values.fields()));
    let so_far = Stream::of(Some(Schema { fields: fields.clone() }));
    let extras = vec![(fields.len(), Extra::Status)];
    fields.push(Field::new("status", Type::Text));
    declare(fields, node, "a row has the fields of `key`, the values and status", output)?;
    let complete = Expression::read_as(complete?, Scope { stream: &so_far, ..scope }, Type::Bool)?;

    let key = Vec::from_iter(key.into_iter().map(|position| Expression::field(position, scope.stream)));
    let time = time?;
    let key_types = key.iter().map(Expression::ty).collect();
    let needed = complete.fields();
    let frame = format!(
        "time {}, values [{}]{}",
        time.text(),
        values.signatures.join(", "),
        if is_total? { ", emit total" } else { "" }
    );
    let needed_strings =
        needed.iter().filter_map(|position| values.string_of(position.checked_sub(key.len())?)).collect();
    let keeping =
        Keeping::Stitch(Stitch { key_types, complete, needed, needed_strings, interim: interim?, is_total: is_total? });
    layout.headroom = 1;
    Some(Plan {
        key,
        arguments,
        timing: Timing { idle: idle?, ..Timing::of_keys(time, micros(timeout?)) },
        logic: Logic::Folding(Folding { layout: Arc::new(layout), keeping, shows: Shows::Totals(values), extras }),
        shape: Shape { frame, values: Vec::new() },
    })
}

impl Stitch {
    pub(super) fn gives_totals(&self) -> bool {
        self.interim.is_some() && self.is_total
    }

    pub(super) fn gives_additions(&self) -> bool {
        self.interim.is_some() && !self.is_total
    }

    pub(super) fn push(
        &self,
        folding: &Folding,
        visit: &mut Visit,
        releases: &mut Releases,
    ) -> Result<Vec<Refusal>, StoreError> {
        let layout = &*folding.layout;
        let share = visit.share;
        let mut refusals = Vec::new();
        let added = layout.contributions(share);
        let open = visit.entries.iter_mut().map(|entry| entry.take::<Open>(layout, ()));
        let mut open = open.collect::<Result<Vec<_>, _>>()?;
        let is_continued = visit.is_continued();
        // For each key, whether it has rows for which `complete` has not been tested yet.
        let mut is_unjudged = vec![false; open.len()];
        for round in visit.rounds() {
            let mut taken = Vec::new();
            let mut keys = Keys::default();
            let mut table = Table::default();
            for (key, position) in round {
                let row = share.rows[position];
                let numbers = added.numbers(position);
                let time = share.times[row];
                let (known, changes) = &mut open[key];
                let of_recent =
                    |recent: &Vec<Held>| layout.misfit((recent.iter().copied(), numbers), (&[], std::iter::empty()));
                if let Some(name) =
                    layout.misfit_of(&known.folded, &added, position).or_else(|| of_recent(known.recent.as_ref()?))
                {
                    refusals.push(overflow(row, name));
                } else {
                    known.add(layout, time, numbers, added.strings(position))?;
                    changes.note(|out| {
                        records::write_ints(out, [RECORD, time]);
                        records::write_fold(out, numbers, added.strings(position));
                    });
                    releases.held += 1;
                    visit.renew(key, time);
                    is_unjudged[key] = true;
                }
                if is_continued[position] || !std::mem::take(&mut is_unjudged[key]) {
                    continue;
                }
                let strings = known.counts.strings(&known.folded).enumerate();
                let strings = strings.map(|(at, bytes)| if self.needed_strings.contains(&at) { bytes } else { &[] });
                table.push(layout, known.folded.numbers.iter().copied(), strings);
                keys.push(visit.keys.get(key));
                taken.push(key);
            }
            if taken.is_empty() {
                continue;
            }
            let complete = self.complete(folding, &keys, &table)?;
            for (key, is_complete) in taken.into_iter().zip(&complete) {
                let (known, changes) = &mut open[key];
                if is_complete {
                    self.release(folding, visit.owner(key), known, Status::Complete, releases)?;
                    open[key] = (Open::read(layout, (), &[])?, Changes::default());
                    visit.entries[key].due = i64::MIN;
                } else if self.interim.is_some_and(|interim| known.last - known.since >= interim) {
                    self.release(folding, visit.owner(key), known, Status::Interim, releases)?;
                    known.tell(layout);
                    changes.note(|out| records::write_ints(out, [TOLD]));
                }
            }
        }
        visit.entries.iter_mut().zip(open).for_each(|(entry, (known, changes))| entry.keep(known, changes));
        Ok(refusals)
    }

    /// Tests `complete` for each key. An error cannot be blamed on one record, so it counts as not complete.
    fn complete(&self, folding: &Folding, keys: &Keys, table: &Table) -> Result<BooleanBuffer, StoreError> {
        let Shows::Totals(values) = &folding.shows else { unreachable!("a stitch has values") };
        let width = self.key_types.len();
        let unread = Arc::new(NullArray::new(keys.count())) as ArrayRef;
        let has_key = self.needed.first().is_some_and(|position| *position < width);
        let mut columns = if has_key { decode(keys, &self.key_types)? } else { vec![unread.clone(); width] };
        for position in 0..values.fields().len() {
            let is_needed = self.needed.contains(&(width + position));
            columns.push(if is_needed { values.column(position, &folding.layout, table)? } else { unread.clone() });
        }
        let mut errors = RowErrors::new();
        let met = self.complete.test(&columns, &BooleanBuffer::new_set(keys.count()), &mut errors);
        Ok(&met & &!&crate::pass::rows_of(met.len(), errors.into_keys()))
    }

    fn release(
        &self,
        folding: &Folding,
        owner: (&str, &[u8]),
        open: &Open,
        status: Status,
        releases: &mut Releases,
    ) -> Result<(), StoreError> {
        let strings = open.counts.strings(&open.folded).map(<[u8]>::to_vec).collect();
        let mut shown = Folded { numbers: open.folded.numbers.clone(), strings };
        if let Some(recent) = open.recent.as_ref().filter(|_| !self.is_total) {
            folding.layout.put_sums(&mut shown, recent);
        }
        let bounds = Bounds { start: open.since, end: open.last, mark: status as i64 };
        releases.held -= open.untold;
        let rank = [&sortable(open.last)[..], &sortable(4 * open.records + status as i64)];
        folding.release(owner, (bounds, rank), &shown, releases)
    }

    pub(super) fn expire(
        &self,
        folding: &Folding,
        owner: (&str, &[u8]),
        entry: &mut Entry,
        releases: &mut Releases,
    ) -> Result<(), StoreError> {
        let (open, _) = entry.take::<Open>(&folding.layout, ())?;
        entry.clear();
        self.release(folding, owner, &open, Status::Incomplete, releases)
    }
}
