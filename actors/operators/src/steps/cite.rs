//! Gives rows their `record_number()` or `unit()`. The graph puts it in front of each step or sink that calls one, so
//! an app that calls neither has no such column.

use std::sync::Arc;

use arrow_array::Int64Array;
use millrace_checkpoint::StoreError;
use millrace_formats::{Field, Type};

use super::{Stateless, StepRun, put_column};
use crate::Batch;
use crate::stream::{Stream, UNIT};

pub(crate) struct Cite {
    is_unit: bool,
    position: usize,
}

impl Cite {
    /// `call` is `UNIT` or `RECORD_NUMBER`.
    pub(crate) fn new(call: &str, output: &mut Stream) -> Self {
        Self { is_unit: call == UNIT, position: output.put_hidden(Field::new(call, Type::Int)) }
    }
}

impl Stateless for Cite {
    fn apply(&self, batch: &mut Batch, run: &mut StepRun) -> Result<(), StoreError> {
        let value = |row: usize| {
            let number = run.pass.numbers.get(batch.origin(row))?;
            if self.is_unit { run.pass.unit } else { Some(number) }.map(u64::cast_signed)
        };
        let column = Int64Array::from_iter((0..batch.live.len()).map(value));
        put_column(batch, self.position, Arc::new(column));
        Ok(())
    }
}
