//! Ends a stream that nothing reads, so that the books count its records as filtered.

use arrow_buffer::BooleanBuffer;
use millrace_checkpoint::StoreError;

use super::{Stateless, StepRun};
use crate::Batch;

pub(crate) struct Discard;

impl Stateless for Discard {
    fn apply(&self, batch: &mut Batch, run: &mut StepRun) -> Result<(), StoreError> {
        run.pass.filter(batch, &BooleanBuffer::new_unset(batch.live.len()));
        Ok(())
    }
}
