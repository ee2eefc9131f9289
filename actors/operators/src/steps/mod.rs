//! The stateless steps, and `custom`, which may also keep state.

mod custom;
mod explode;
mod lookup;
mod meter;
mod pace;
mod rules;
mod set;
mod sink;
mod split;
mod union;

use std::sync::Arc;

use millrace_checkpoint::StoreError;
use millrace_lookup::Version;

use crate::pass::Reason;
use crate::{Batch, Pass};

pub(crate) use custom::Custom;
pub use custom::{CustomStep, Value, register_step};
pub(crate) use explode::Explode;
pub(crate) use lookup::Lookup;
pub(crate) use meter::Measure;
pub use meter::{Meter, MeterKind, Reading};
pub(crate) use pace::{Punctuate, Throttle};
pub(crate) use rules::{Discard, Filter, Keep, Reject};
pub(crate) use set::{NameGroup, Select, Set};
pub(crate) use sink::{Deliver, read_columns};
pub(crate) use split::Split;
pub(crate) use union::Union;

/// What a stateless step can use while it runs.
pub(crate) struct Run<'a> {
    pub(crate) step: &'a Arc<str>,
    pub(crate) pass: &'a mut Pass,
    /// The versions pinned for the unit, in the order of the app's segments.
    pub(crate) lookups: &'a [Arc<Version>],
}

pub(crate) trait Stateless: Send + Sync {
    /// Turns the step's input into its output. The step must account on the pass for every row that it drops. It fails
    /// only if a lookup cannot read its store.
    fn apply(&self, batch: &mut Batch, run: &mut Run) -> Result<(), StoreError>;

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
