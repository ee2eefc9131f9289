//! A sink's `trailer`: a last row with constants, and with totals of the rows before it.

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use jiff::tz::TimeZone;
use millrace_config::{Node, Opt};
use millrace_formats::Schema;

use super::{RunningTotal, Total, TotalError};
use crate::expr::{Expression, Scope};
use crate::steps::{COLUMN_LIST, read_columns};
use crate::stream::Stream;

enum Entry {
    Constant(ArrayRef),
    Total(Total),
}

pub struct Trailer {
    entries: Vec<Entry>,
    pub schema: Schema,
}

impl Trailer {
    /// The option of a sink whose value [`Self::read`] reads.
    pub const OPTION: Opt =
        Opt::new("trailer", COLUMN_LIST, "A last row for each file. Its columns are constants, count(*) and sums.");

    /// `columns` are the columns that the sink writes. The trailer's sums read those.
    pub fn read(list: &Node, columns: &Schema, zone: &TimeZone) -> Option<Self> {
        let columns = Stream::of(Some(columns.clone()));
        let nothing = Stream::default();
        let read = |node: &Node| {
            let scope = Scope { stream: &columns, zone };
            if Expression::called(node, scope)?.is_some_and(|name| ["count", "sum"].contains(&&*name)) {
                let total = Total::read(node, scope)?;
                let ty = total.ty();
                return Some((Entry::Total(total), ty));
            }
            let constant = Expression::read(node, Scope { stream: &nothing, zone })?;
            let value = constant.once(&[]).map_or_else(|why| node.refuse(why.to_string(), ""), Some)?;
            Some((Entry::Constant(value), constant.ty()))
        };
        let unnamed = |name: &Node| name.refuse("this entry needs a name and a value", "write `- records: count(*)`");
        read_columns(list, unnamed, read).map(|(entries, schema)| Self { entries, schema })
    }

    pub fn begin(&self) -> Vec<RunningTotal> {
        vec![Some(0); self.entries.len()]
    }

    pub fn add(&self, running_totals: &mut [RunningTotal], columns: &[ArrayRef], rows: &BooleanBuffer) {
        for (entry, running) in self.entries.iter().zip(running_totals) {
            if let Entry::Total(total) = entry {
                total.add(running, columns, rows);
            }
        }
    }

    pub fn row(&self, running_totals: &[RunningTotal]) -> Result<Vec<ArrayRef>, TotalError> {
        let value = |(entry, running): (&Entry, &RunningTotal)| match entry {
            Entry::Constant(value) => Ok(value.clone()),
            Entry::Total(total) => total.value(*running),
        };
        self.entries.iter().zip(running_totals).map(value).collect()
    }
}
