//! The columns that the `ledger` stream has only in an app with measures.

use arrow_array::{Array, ArrayRef};
use millrace_checkpoint::{Account, Line, Movement, Postings};
use millrace_formats::{Field, MAX_PRECISION, Type};
use millrace_operators::Measure;

use super::figures::{MeasureLine, movement_name};
use crate::values::one_value;

/// Each measure has a column for each. They do not depend on the steps and sinks, so an edit of those changes no column.
const MOVEMENTS: [Movement; 7] = [
    Movement::Read,
    Movement::Added,
    Movement::Filtered,
    Movement::Duplicate,
    Movement::Rejected,
    Movement::WrittenOff,
    Movement::GivenUp,
];

fn sums(measures: &[Measure]) -> impl Iterator<Item = (Field, &Measure, Movement)> {
    measures.iter().flat_map(|measure| {
        let ty = Type::Decimal { precision: MAX_PRECISION, scale: measure.scale };
        MOVEMENTS.map(|movement| {
            (Field::new(format!("{}_{}", measure.name, movement_name(movement)), ty), measure, movement)
        })
    })
}

pub(super) fn fields(measures: &[Measure]) -> impl Iterator<Item = Field> {
    sums(measures).map(|(field, ..)| field).chain(measures.first().map(|_| Field::new("measures", Type::Text)))
}

/// One row of [`fields`].
pub(crate) fn measure_columns(measures: &[Measure], postings: &Postings) -> Vec<ArrayRef> {
    let column = |(field, measure, movement): (Field, &Measure, Movement)| {
        // The account of the rejects has the same rejected rows as the flow.
        let is_summed = |line: &Line| {
            line.movement == movement && (movement != Movement::Rejected || line.account == Account::Flow)
        };
        let amount = postings.total(is_summed).sums.remove(&measure.name).unwrap_or_default().amount;
        let column = one_value(field.ty, &amount.to_string());
        if column.is_null(0) {
            tracing::warn!(
                "{amount} does not fit into `{}`, so only the ledger's column `measures` has it",
                field.name
            );
        }
        column
    };
    let lines = |_| one_value(Type::Text, &serde_json::json!(MeasureLine::all_of(postings)).to_string());
    sums(measures).map(column).chain(measures.first().map(lines)).collect()
}
