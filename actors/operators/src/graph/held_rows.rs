//! Rows that a stateful step emitted and a later step rejected. They have no raw bytes, so they are held as values.
//! Their replay begins below the step that emitted them.

use arrow_array::ArrayRef;
use millrace_checkpoint::{HeldField, StoreError};
use millrace_formats::{Field, Schema};
use millrace_lookup::Keys;

use super::Graph;
use crate::{ConsumerLog, Pass, StatefulStep};

pub fn held_fields(schema: &Schema) -> Vec<HeldField> {
    schema.fields.iter().map(|Field { name, ty, .. }| HeldField { name: name.clone(), ty: ty.to_string() }).collect()
}

/// Encodes one row, as one value for each column.
pub fn held_values(columns: &[ArrayRef], row: usize) -> Vec<Vec<u8>> {
    let value = |column| Keys::encode(std::slice::from_ref(column), std::iter::once(row)).get(0).to_vec();
    columns.iter().map(value).collect()
}

/// The step that emitted some held rows, as the app defines it now. `places` has the position of each of its fields in
/// the held rows.
pub struct RowSource<'a> {
    step: &'a StatefulStep,
    places: Vec<Option<usize>>,
}

impl Graph {
    /// `None` unless the step still emits compatible rows. It may have gained fields or lost fields since, but not
    /// both.
    pub fn row_source(&self, name: &str, held: &[HeldField]) -> Option<RowSource<'_>> {
        let step = self.stateful.iter().find(|step| step.name() == name && step.can_flush())?;
        let fields = held_fields(step.output_schema());
        let places = Vec::from_iter(fields.iter().map(|field| held.iter().position(|known| known == field)));
        let shared = places.iter().flatten().count();
        (shared == fields.len() || shared == held.len()).then_some(RowSource { step, places })
    }

    /// A pass that starts with held rows. A field that the step has gained is NULL.
    pub fn resume_below(
        &self,
        source: &RowSource,
        rows: &[&[Vec<u8>]],
        consumers: ConsumerLog,
    ) -> Result<Pass, StoreError> {
        let mut keys = Keys::default();
        for values in rows {
            let value =
                |place: &Option<usize>| place.and_then(|at| values.get(at)).map_or(&[Keys::NULL][..], |value| value);
            keys.push(&Vec::from_iter(source.places.iter().map(value)).concat());
        }
        let types = Vec::from_iter(source.step.output_schema().fields.iter().map(|field| field.ty.arrow()));
        let columns = keys.decode(&types).ok_or_else(|| StoreError::damaged("a held row cannot be decoded"))?;
        let mut pass = Pass::new(self.labels.len(), rows.len(), None, consumers);
        pass.record_history(self.traced.as_ref());
        pass.record_emitter(source.step.name());
        pass.log_flow(self.flow.as_ref());
        pass.begin(source.step.output, columns, None);
        Ok(pass)
    }
}
