//! The common part of the steps that fold records and emit rows of their own: `aggregate`, `sort`, `top`, `delay`,
//! `join` and `stitch`.

use std::sync::Arc;

use millrace_checkpoint::{Shape, StoreError};
use millrace_config::Node;
use millrace_formats::{Field, Schema, Type};
use millrace_lookup::Keys;

use super::closing::RowKind;
use super::emit::{Bounds, EmitBuffer};
use super::fold::{Folded, Layout, Number, RecordList, Values, best_records, records};
use super::join::Join;
use super::keyed::StateKey;
use super::stitch::Stitch;
use super::window::{PerKeyWindow, Window};
use super::{Logic, Plan};
use crate::expr::Expression;
use crate::stream::Stream;

pub(super) struct Folding {
    pub(super) layout: Arc<Layout>,
    pub(super) windowing: Windowing,
    pub(super) output_rows: OutputRows,
    /// The output columns that do not come from a fold, with their positions, in ascending order.
    pub(super) meta_columns: Vec<(usize, MetaColumn)>,
}

pub(super) enum Windowing {
    /// Windows that all keys share.
    Panes,
    PerKey(PerKeyWindow),
    Stitch(Stitch),
}

/// The rows that one key's fold gives.
pub(super) enum OutputRows {
    /// One row, with the key and the values.
    Totals(Values),
    /// The key's records, whose fields have these types.
    Records(Vec<Type>),
    /// The key's first `count` records, each followed by its rank. `types` includes the rank's.
    Ranked { types: Vec<Type>, count: usize },
    /// A row for each pair: the key, a left record and a right record.
    Pairs(Join),
}

#[derive(Clone, Copy)]
pub(super) enum MetaColumn {
    Start,
    End,
    Late,
    Interim,
    Status,
    Group,
}

/// Makes `output` a stream of these fields. Two fields with the same name are a mistake.
pub(super) fn declare(fields: Vec<Field>, node: &Node, help: &str, output: &mut Stream) -> Option<()> {
    if let Some(at) = (1..fields.len()).find(|at| fields[..*at].iter().any(|field| field.name == fields[*at].name)) {
        return node.refuse(format!("this step's rows would have `{}` twice", fields[at].name), help);
    }
    *output = Stream::of(Some(Schema { fields }));
    Some(())
}

/// Puts `window_start` and `window_end` before these fields, and `late` after them.
pub(super) fn framed(window: &Window, fields: Vec<Field>) -> (Vec<Field>, Vec<(usize, MetaColumn)>) {
    let meta_columns = vec![(0, MetaColumn::Start), (1, MetaColumn::End), (2 + fields.len(), MetaColumn::Late)];
    let [start, end, late] = window.fields();
    ([vec![start, end], fields, vec![late]].concat(), meta_columns)
}

impl Plan {
    pub(super) fn of_window(
        key: Vec<Expression>,
        arguments: Vec<Expression>,
        window: Window,
        mut layout: Layout,
        output_rows: OutputRows,
        meta_columns: Vec<(usize, MetaColumn)>,
        Shape { frame, values }: Shape,
    ) -> Self {
        layout.headroom = window.headroom();
        let mut shape = Shape { frame: window.shape + &frame, values };
        // Only panes store the ids of their values, so only they can gain values in an edit.
        if window.per_key.is_some() {
            shape = Shape { frame: shape.to_string(), values: Vec::new() };
        }
        let windowing = window.per_key.map_or(Windowing::Panes, Windowing::PerKey);
        let logic = Logic::Folding(Folding { layout: Arc::new(layout), windowing, output_rows, meta_columns });
        Self { key, arguments, timing: window.timing, logic, shape }
    }
}

/// A number as bytes that sort like it.
pub(super) fn sortable(number: i64) -> [u8; 8] {
    (number ^ i64::MIN).to_be_bytes()
}

impl Folding {
    pub(super) fn has_panes(&self) -> bool {
        matches!(self.windowing, Windowing::Panes)
    }

    /// Whether the step emits its records in sorted order. The last sort key is then the number of arrival.
    pub(super) fn is_sorted(&self) -> bool {
        matches!(self.output_rows, OutputRows::Records(_))
    }

    /// Passes the items of one key's fold to `emit`, in order: each item's rank, and its content.
    #[inline]
    pub(super) fn items<'s>(
        &self,
        bounds: Bounds,
        numbers: impl Iterator<Item = Number>,
        mut strings: impl Iterator<Item = &'s [u8]>,
        scratch: &mut Vec<u8>,
        mut emit: impl FnMut(&[u8], &[u8]) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        if self.is_sorted() {
            let bytes = strings.next().unwrap_or_default();
            let mut kept = Vec::new();
            RecordList::split(bytes, &mut kept)?;
            kept.sort_unstable_by_key(|[rank, _]| &bytes[rank.clone()]);
            return kept.into_iter().try_for_each(|[rank, fields]| emit(&bytes[rank], &bytes[fields]));
        }
        if let OutputRows::Ranked { count, .. } = self.output_rows {
            // The records that were on time are gone, so a late record's rank among them is not known.
            let is_late = bounds.flag == RowKind::Late as i64;
            return (1..).zip(best_records(strings.next().unwrap_or_default(), count)).try_for_each(
                |(rank, fields)| {
                    let rank = Keys::int(rank);
                    emit(&rank, &[fields, if is_late { &[Keys::NULL] } else { &rank }].concat())
                },
            );
        }
        scratch.clear();
        records::write_numbers(scratch, numbers);
        strings.for_each(|bytes| records::write_bytes(scratch, bytes));
        emit(&[], scratch)
    }

    /// Emits a fold that has bounds of its own, such as a session. Its rows sort by `rank[0]`, then by key, then by
    /// `rank[1]`.
    pub(super) fn emit(
        &self,
        StateKey { namespace, key }: StateKey,
        bounds: Bounds,
        rank: [&[u8]; 2],
        folded: &Folded,
        emitted: &mut EmitBuffer,
    ) -> Result<(), StoreError> {
        let [mut head, mut scratch] = std::mem::take(&mut emitted.scratch);
        head.clear();
        bounds.write(&mut head, namespace, key);
        self.items(bounds, folded.numbers.iter().copied(), folded.strings(), &mut scratch, |order, item| {
            emitted.add(&[rank[0], key, namespace.as_bytes(), &[0], rank[1], order], &[&head, item])
        })?;
        emitted.scratch = [head, scratch];
        Ok(())
    }
}
