//! `stitch`: the partial records of a key become one.

mod state;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::{ArrayRef, NullArray};
use arrow_buffer::BooleanBuffer;
use millrace_checkpoint::{Shape, StoreError};
use millrace_config::{Kind, Node, Opt};
use millrace_formats::{Field, Schema, Type};
use millrace_lookup::Keys;

use super::aggregate::{EMIT, read_emit};
use super::emit::{Bounds, EmitBuffer};
use super::fold::{Number, Table, VALUES, Values, overflow, records};
use super::folding::{Folding, MetaColumn, OutputRows, Windowing, declare, sortable};
use super::keyed::{Changes, Entry, LoadedEntries, StateKey};
use super::timing::Timing;
use super::window::micros;
use super::{Logic, Plan, decode};
use crate::Refusal;
use crate::expr::{Expression, RowErrors, Scope};
use crate::step_type::{StatefulType, StepType};
use crate::stream::Stream;
use state::{FURTHER_ROW, OpenStitch, RECORD, REPORTED};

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
    let meta_columns = vec![(fields.len(), MetaColumn::Status)];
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
    let windowing = Windowing::Stitch(Stitch {
        key_types,
        complete,
        needed,
        needed_strings,
        interim: interim?,
        is_total: is_total?,
    });
    layout.headroom = 1;
    Some(Plan {
        key,
        arguments,
        timing: Timing { idle: idle?, ..Timing::of_keys(time, micros(timeout?)) },
        logic: Logic::Folding(Folding {
            layout: Arc::new(layout),
            windowing,
            output_rows: OutputRows::Totals(values),
            meta_columns,
        }),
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
        loaded: &mut LoadedEntries,
        emitted: &mut EmitBuffer,
    ) -> Result<Vec<Refusal>, StoreError> {
        let layout = &*folding.layout;
        let input = loaded.input;
        let mut refusals = Vec::new();
        let added = layout.contributions(input);
        let open = loaded.entries.iter_mut().map(|entry| entry.take::<OpenStitch>(layout, ()));
        let mut open = open.collect::<Result<Vec<_>, _>>()?;
        let is_continued = loaded.is_continued();
        // For each key, whether it has rows for which `complete` has not been tested yet.
        let mut is_untested = vec![false; open.len()];
        for round in loaded.rounds() {
            let mut taken = Vec::with_capacity(round.len());
            let mut table = Table::with_capacity(layout, round.len());
            for (key, position) in round {
                let row = input.rows[position];
                let numbers = added.numbers(position);
                let time = input.times[row];
                let (stitch, changes) = &mut open[key];
                let of_recent =
                    |recent: &Vec<Number>| layout.overflowing(recent.iter().copied(), numbers, &[], std::iter::empty());
                if let Some(why) = layout
                    .overflowing_for_row(&stitch.folded, &added, position)
                    .or_else(|| of_recent(stitch.recent.as_ref()?))
                {
                    refusals.push(overflow(row, why));
                } else {
                    let tag = if is_untested[key] { FURTHER_ROW } else { RECORD };
                    stitch.add(layout, tag, time, numbers, added.strings(position))?;
                    changes.note(|out| {
                        records::write_ints(out, [tag, time]);
                        records::write_fold(out, numbers, added.strings(position));
                    });
                    emitted.held += i64::from(tag == RECORD);
                    loaded.renew(key, time);
                    is_untested[key] = true;
                }
                if is_continued[position] || !std::mem::take(&mut is_untested[key]) {
                    continue;
                }
                let strings = stitch.counts.strings(&stitch.folded).enumerate();
                let strings = strings.map(|(at, bytes)| if self.needed_strings.contains(&at) { bytes } else { &[] });
                table.push(layout, stitch.folded.numbers.iter().copied(), strings);
                taken.push(key);
            }
            if taken.is_empty() {
                continue;
            }
            let complete = self.complete(folding, taken.iter().map(|key| loaded.owner(*key).key), &table)?;
            for (key, is_complete) in taken.into_iter().zip(&complete) {
                let (stitch, changes) = &mut open[key];
                if is_complete {
                    self.emit(folding, loaded.owner(key), stitch, Status::Complete, emitted)?;
                    stitch.clear(layout);
                    *changes = Changes::default();
                    loaded.entries[key].due = i64::MIN;
                } else if self.interim.is_some_and(|interim| stitch.last - stitch.since >= interim) {
                    self.emit(folding, loaded.owner(key), stitch, Status::Interim, emitted)?;
                    stitch.mark_reported(layout);
                    changes.note(|out| records::write_ints(out, [REPORTED]));
                }
            }
        }
        loaded.entries.iter_mut().zip(open).for_each(|(entry, (stitch, changes))| entry.keep(stitch, changes));
        Ok(refusals)
    }

    /// Tests `complete` for each key. An error cannot be blamed on one record, so it counts as not complete.
    fn complete<'k>(
        &self,
        folding: &Folding,
        keys: impl ExactSizeIterator<Item = &'k [u8]>,
        table: &Table,
    ) -> Result<BooleanBuffer, StoreError> {
        let OutputRows::Totals(values) = &folding.output_rows else { unreachable!("a stitch has values") };
        let width = self.key_types.len();
        let count = keys.len();
        let unread = Arc::new(NullArray::new(count)) as ArrayRef;
        let has_key = self.needed.first().is_some_and(|position| *position < width);
        let mut columns =
            if has_key { decode(&Keys::from_iter(keys), &self.key_types)? } else { vec![unread.clone(); width] };
        for position in 0..values.fields().len() {
            let is_needed = self.needed.contains(&(width + position));
            columns.push(if is_needed { values.column(position, &folding.layout, table)? } else { unread.clone() });
        }
        let mut errors = RowErrors::new();
        let met = self.complete.test(&columns, &BooleanBuffer::new_set(count), &mut errors);
        Ok(&met & &!&crate::pass::rows_of(met.len(), errors.into_keys()))
    }

    fn emit(
        &self,
        folding: &Folding,
        owner: StateKey,
        open: &OpenStitch,
        status: Status,
        emitted: &mut EmitBuffer,
    ) -> Result<(), StoreError> {
        let recent = open.recent.as_ref().filter(|_| !self.is_total);
        let mut shown = open.counts.shown(&open.folded);
        if let Some(recent) = recent {
            folding.layout.keep_unreported(shown.to_mut(), recent);
        }
        let bounds = Bounds { start: open.since, end: open.last, flag: status as i64 };
        emitted.held -= open.unreported;
        let rank = [&sortable(open.last)[..], &sortable(4 * open.records + status as i64)];
        folding.emit(owner, bounds, rank, &shown, emitted)
    }

    pub(super) fn expire(
        &self,
        folding: &Folding,
        owner: StateKey,
        entry: &mut Entry,
        emitted: &mut EmitBuffer,
    ) -> Result<(), StoreError> {
        let (open, _) = entry.take::<OpenStitch>(&folding.layout, ())?;
        entry.clear();
        self.emit(folding, owner, &open, Status::Incomplete, emitted)
    }
}
