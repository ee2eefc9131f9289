//! The common part of the steps that fold records and emit rows of their own: `aggregate`, `sort`, `delay`, `join` and
//! `stitch`.

use std::sync::Arc;

use millrace_checkpoint::{Shape, StoreError};
use millrace_config::Node;
use millrace_formats::{Field, Schema, Type};

use super::fold::{Folded, Held, Kept, Layout, Values, records};
use super::join::Join;
use super::released::{Bounds, Releases};
use super::stitch::Stitch;
use super::window::{Own, Window};
use super::{Logic, Plan};
use crate::expr::Expression;
use crate::stream::Stream;

pub(super) struct Folding {
    pub(super) layout: Arc<Layout>,
    pub(super) keeping: Keeping,
    pub(super) shows: Shows,
    /// The output columns that do not come from a fold, with their positions, in ascending order.
    pub(super) extras: Vec<(usize, Extra)>,
}

pub(super) enum Keeping {
    /// Windows that all keys share.
    Panes,
    Own(Own),
    Stitch(Stitch),
}

/// The rows that one key's fold gives.
pub(super) enum Shows {
    /// One row, with the key and the values.
    Totals(Values),
    /// The key's records, whose fields have these types.
    Records(Vec<Type>),
    /// A row for each pair: the key, a left record and a right record.
    Pairs(Join),
}

#[derive(Clone, Copy)]
pub(super) enum Extra {
    Start,
    End,
    Late,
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
pub(super) fn framed(window: &Window, fields: Vec<Field>) -> (Vec<Field>, Vec<(usize, Extra)>) {
    let extras = vec![(0, Extra::Start), (1, Extra::End), (2 + fields.len(), Extra::Late)];
    let [start, end, late] = window.fields();
    ([vec![start, end], fields, vec![late]].concat(), extras)
}

impl Plan {
    pub(super) fn of_window(
        (key, arguments): (Vec<Expression>, Vec<Expression>),
        window: Window,
        (mut layout, shows, extras): (Layout, Shows, Vec<(usize, Extra)>),
        Shape { frame, values }: Shape,
    ) -> Self {
        layout.headroom = window.headroom();
        let mut shape = Shape { frame: window.shape + &frame, values };
        // Only panes store the ids of their values, so only they can gain values in an edit.
        if window.own.is_some() {
            shape = Shape { frame: shape.to_string(), values: Vec::new() };
        }
        let keeping = window.own.map_or(Keeping::Panes, Keeping::Own);
        let logic = Logic::Folding(Folding { layout: Arc::new(layout), keeping, shows, extras });
        Self { key, arguments, timing: window.timing, logic, shape }
    }
}

/// A number as bytes that sort like it.
pub(super) fn sortable(number: i64) -> [u8; 8] {
    (number ^ i64::MIN).to_be_bytes()
}

impl Folding {
    pub(super) fn has_panes(&self) -> bool {
        matches!(self.keeping, Keeping::Panes)
    }

    /// Whether the step emits its records in sorted order. The last sort key is then the number of arrival.
    pub(super) fn is_sorted(&self) -> bool {
        matches!(self.shows, Shows::Records(_))
    }

    /// Passes the items of one key's fold to `emit`, in order: each item's rank, and its content.
    #[inline]
    pub(super) fn parts<'s>(
        &self,
        numbers: impl Iterator<Item = Held>,
        mut strings: impl Iterator<Item = &'s [u8]>,
        scratch: &mut Vec<u8>,
        mut emit: impl FnMut(&[u8], &[u8]) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        if self.is_sorted() {
            let bytes = strings.next().unwrap_or_default();
            let mut kept = Vec::new();
            Kept::split(bytes, &mut kept)?;
            kept.sort_unstable_by_key(|[rank, _]| &bytes[rank.clone()]);
            return kept.into_iter().try_for_each(|[rank, fields]| emit(&bytes[rank], &bytes[fields]));
        }
        scratch.clear();
        records::write_numbers(scratch, numbers);
        strings.for_each(|bytes| records::write_bytes(scratch, bytes));
        emit(&[], scratch)
    }

    /// Emits a fold that has bounds of its own, such as a session. Its rows sort by `rank[0]`, then by key, then by
    /// `rank[1]`.
    pub(super) fn release(
        &self,
        (scope, key): (&str, &[u8]),
        (bounds, rank): (Bounds, [&[u8]; 2]),
        folded: &Folded,
        releases: &mut Releases,
    ) -> Result<(), StoreError> {
        let mut head = Vec::with_capacity(64 + key.len());
        bounds.write(&mut head, scope, key);
        self.parts(folded.numbers.iter().copied(), folded.strings(), &mut Vec::with_capacity(128), |order, part| {
            releases.add(&[rank[0], key, scope.as_bytes(), &[0], rank[1], order], &[&head, part])
        })
    }
}
