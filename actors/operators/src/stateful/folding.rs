//! What the steps that give out rows of their own have in common.

use std::sync::Arc;

use millrace_checkpoint::{Shape, StoreError};
use millrace_config::Node;
use millrace_formats::{Field, Schema, Type};

use super::fold::{Folded, Held, Kept, Layout, Values, records};
use super::join::Join;
use super::released::{Bounds, Releases};
use super::stitch::Stitch;
use super::window::{Own, Window};
use super::{Kind, Plan};
use crate::expr::Expression;
use crate::stream::Stream;

pub(super) struct Folding {
    pub(super) layout: Arc<Layout>,
    pub(super) keeping: Keeping,
    pub(super) shows: Shows,
    /// The columns that come from no key's fold, by rising position in the output.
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
    /// One: the key and the values.
    Totals(Values),
    /// Its records, which have fields of these types.
    Records(Vec<Type>),
    /// The key, a record of the left and one of the right.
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

/// Makes `output` a stream of these fields, unless two have one name.
pub(super) fn declare(fields: Vec<Field>, node: &Node, help: &str, output: &mut Stream) -> Option<()> {
    if let Some(at) = (1..fields.len()).find(|at| fields[..*at].iter().any(|field| field.name == fields[*at].name)) {
        return node.refuse(format!("this step's rows would have `{}` twice", fields[at].name), help);
    }
    *output = Stream::of(Some(Schema { fields }));
    Some(())
}

/// `window_start` and `window_end`, these fields, and `late`.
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
        // Only panes name their values where they store them, so only they can gain some.
        if window.own.is_some() {
            shape = Shape { frame: shape.to_string(), values: Vec::new() };
        }
        let keeping = window.own.map_or(Keeping::Panes, Keeping::Own);
        let kind = Kind::Folding(Folding { layout: Arc::new(layout), keeping, shows, extras });
        Self { key, arguments, timing: window.timing, kind, shape }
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

    /// Whether records come out in an order, whose last entry is the number of their arrival.
    pub(super) fn is_sorted(&self) -> bool {
        matches!(self.shows, Shows::Records(_))
    }

    /// Gives `emit` what one key's fold is released as, in order: the bytes that each part sorts by, and the part.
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

    /// Releases a fold that has bounds of its own. Such rows sort by the first of `rank`, their key, and the second.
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
