//! `aggregate`.

mod accumulator;
mod closed;
mod journal;
mod live;
mod records;
mod totals;

use std::sync::Arc;

use millrace_checkpoint::StoreError;
use millrace_config::{Node, all};
use millrace_formats::{Field, Type};
use millrace_lookup::Keys;

use super::cells::Cells;
use super::timeline::Retention;
use super::window::Tumbling;
use super::{Bucket, Keyed, Kind, Share};
use crate::Refusal;
use crate::expr::{Expression, Scope};
use crate::pass::Reason;
use crate::stream::Stream;
use accumulator::Accumulator;
use totals::Layout;

pub use closed::ClosedRows;
pub(crate) use closed::Sorted;
pub(super) use journal::Journal;
pub use live::{Cursor, Page};

pub(super) struct Aggregate {
    pub(super) layout: Arc<Layout>,
}

impl Aggregate {
    /// Rows have `window_start`, `window_end`, the key, the values and `late`.
    pub(super) fn read(node: &Node, scope: Scope, output: &mut Stream) -> Option<Keyed> {
        *output = Stream::of(None);
        let options = node.fields(&["by", "window", "values"])?;
        let by = options.or("by", Vec::new(), |by| scope.stream.read_fields(by));
        let window = options.required("window").and_then(|window| read_window(window, scope));
        let entries = options.required("values").and_then(Node::entries)?;
        let values = all(entries.iter().map(|(name, value)| Accumulator::read(name.text()?, value, scope)));
        let (by, values) = (by?, values?);

        let mut fields = vec![Field::new("window_start", Type::Timestamp), Field::new("window_end", Type::Timestamp)];
        fields.extend(scope.stream.schema.project(&by).fields);
        fields.extend(values.iter().map(|value| Field::new(&value.name, value.ty)));
        fields.push(Field::new("late", Type::Bool));
        if let Some(at) = (1..fields.len()).find(|at| fields[..*at].iter().any(|field| field.name == fields[*at].name))
        {
            let help = "a row has window_start, window_end, the fields of `by`, the values and late";
            return node.refuse(format!("this step's rows would have `{}` twice", fields[at].name), help);
        }
        *output = Stream::of(Some(millrace_formats::Schema { fields }));

        let key = by.into_iter().map(|position| Expression::field(position, scope.stream)).collect();
        let (buckets, time, retention) = window?;
        Some(Keyed {
            key,
            time,
            buckets,
            retention,
            kind: Kind::Aggregate(Self { layout: Arc::new(Layout::new(values)) }),
        })
    }

    pub(super) fn arguments(&self) -> impl Iterator<Item = Option<&Expression>> {
        self.layout.values.iter().map(|value| value.argument.as_ref())
    }

    pub(super) fn signatures(&self) -> Vec<String> {
        let mut signatures: Vec<String> = self.layout.values.iter().map(Accumulator::signature).collect();
        signatures.sort();
        signatures
    }

    pub(super) fn push(&self, cells: &mut Cells<Journal>, share: &Share) -> Result<Vec<Refusal>, StoreError> {
        let (keys, width) = (Keys::encode(&share.key, share.rows.iter().copied()), self.layout.values.len());
        // Row by row.
        let (mut values, mut load) = (vec![0; share.rows.len() * width], 0.0);
        for (position, (value, argument)) in self.layout.values.iter().zip(&share.arguments).enumerate() {
            value.contribute(argument.as_ref(), &share.rows, values.iter_mut().skip(position).step_by(width));
            load = value.load(values.iter().copied().skip(position).step_by(width)).max(load);
        }
        let mut refusals = Vec::new();
        for run in &share.runs {
            cells.with(run.address, |journal, shelf| {
                journal.expect(load * run.positions.len() as f64, shelf)?;
                for position in share.by_cell[run.positions.clone()].iter().map(|at| *at as usize) {
                    if let Some(name) = journal.add(keys.get(position), &values[position * width..][..width])? {
                        let detail = format!("overflow, in the aggregate `{name}`");
                        refusals.push(Refusal { row: share.rows[position], reason: Reason::Expression, detail });
                    }
                }
                Ok(())
            })?;
        }
        Ok(refusals)
    }

    /// Adds up and sorts these cells of closing windows. What does not fit the budget waits in the store.
    pub(super) fn close<'a>(
        cells: &mut Cells<Journal>,
        closing: impl Iterator<Item = (&'a Bucket, u8)>,
    ) -> Result<Vec<(Bucket, Sorted)>, StoreError> {
        let (mut closed, mut allowance) = (Vec::new(), cells.room());
        for (bucket, shard) in closing {
            let sorted = cells.take(bucket, shard, |journal, shelf| journal.close(shelf, &mut allowance))?;
            closed.extend(sorted.map(|sorted| (bucket.clone(), sorted)));
        }
        Ok(closed)
    }
}

fn read_window(node: &Node, scope: Scope) -> Option<(Tumbling, Expression, Retention)> {
    let options = node.fields(&["tumbling", "time", "lateness"])?;
    let length = options.required("tumbling").and_then(|length| match length.duration()? {
        duration if duration.is_zero() => length.refuse("a window cannot be of length zero", ""),
        duration => Some(duration.as_micros() as i64),
    });
    let time = options.required("time").and_then(|time| Expression::read_as(time, scope, Type::Timestamp));
    let lateness = options.or("lateness", Default::default(), Node::duration);
    Some((Tumbling::new(length?, scope.zone), time?, Retention::Lateness(lateness?.as_micros() as i64)))
}
