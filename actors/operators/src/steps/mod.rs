//! The stateless steps, and `custom`, which may also keep state.

mod cite;
mod columns;
pub(crate) mod custom;
mod discard;
mod enrichment;
pub(crate) mod explode;
pub(crate) mod filter;
mod group_name;
pub(crate) mod lookup;
pub(crate) mod meter;
pub(crate) mod punctuate;
pub(crate) mod query;
pub(crate) mod reject;
pub(crate) mod select;
pub(crate) mod set;
pub(crate) mod sink;
pub(crate) mod split;
pub(crate) mod throttle;
pub(crate) mod union;

use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use millrace_checkpoint::StoreError;

use crate::expr::{Expression, RowErrors};
use crate::pass::{Reason, Refusal};
use crate::{Batch, Lookups, Pass};

pub(crate) use cite::Cite;
pub(crate) use columns::{COLUMN_LIST, read_columns};
pub(crate) use discard::Discard;
pub(crate) use filter::Filter;
pub(crate) use group_name::NameGroup;
pub use meter::{Meter, MeterKind, Reading};
pub(crate) use sink::Deliver;
pub(crate) use union::Union;

/// What a stateless step can use while it runs.
pub(crate) struct StepRun<'a> {
    pub(crate) step: &'a Arc<str>,
    pub(crate) pass: &'a mut Pass,
    pub(crate) lookups: &'a Lookups,
}

pub(crate) trait Stateless: Send + Sync {
    /// Turns the step's input into its output. The step must account on the pass for every row that it drops. It fails
    /// only if a lookup cannot read its store, or a database does not answer.
    fn apply(&self, batch: &mut Batch, run: &mut StepRun) -> Result<(), StoreError>;

    /// The reason that the app file gives this step's rejects.
    fn reason(&self) -> Option<&Reason> {
        None
    }
}

/// Puts a column where [`crate::stream::Stream::put`] put its field.
fn put_column(batch: &mut Batch, position: usize, column: arrow_array::ArrayRef) {
    match batch.columns.get_mut(position) {
        Some(replaced) => *replaced = column,
        None => batch.columns.push(column),
    }
}

/// The live rows that meet the condition. Rows for which the condition cannot be evaluated are rejected.
fn rows_meeting(condition: &Expression, batch: &mut Batch, run: &mut StepRun) -> BooleanBuffer {
    let mut errors = RowErrors::new();
    let met = condition.test(&batch.columns, &batch.live, &mut errors);
    run.pass.refuse(run.step, batch, Refusal::of_errors(errors));
    &met & &batch.live
}
