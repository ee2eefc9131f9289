//! One total in the header or the trailer of an output file.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, TimestampMicrosecondType};
use arrow_array::{Array, ArrayRef, Int64Array, new_empty_array, new_null_array};
use arrow_buffer::BooleanBuffer;

use millrace_config::Mistake;
use millrace_formats::nested::ListBuilder;
use millrace_formats::value::Printer;
use millrace_formats::{Field, Schema, Type, spool};

use super::{RunningTotal, TotalError, scale_of, sum_type, sum_value, units};
use crate::expr::{Aggregation, Expression, RowErrors};

/// The most values that `collect` may find in one file.
pub(super) const MAX_COLLECTED: usize = 10_000;

pub(super) struct FileTotal {
    function: Function,
    /// `None` for `count(*)`.
    argument: Option<Expression>,
    pub(super) ty: Type,
}

#[derive(Clone, Copy, PartialEq)]
enum Function {
    Count,
    Sum,
    Min,
    Max,
    Collect,
}

/// One value. Unlike a slice of its column, it does not keep the whole batch in memory.
#[derive(Clone)]
pub(super) struct Packed(Arc<[u8]>);

impl Packed {
    fn schema(ty: Type) -> Schema {
        Schema { fields: vec![Field::new("value", ty)] }
    }

    pub(super) fn new(ty: Type, column: &ArrayRef, row: usize) -> Self {
        let mut bytes = Vec::new();
        spool::write(&Self::schema(ty), std::slice::from_ref(column), &[row], &mut bytes);
        Self(bytes.into())
    }

    pub(super) fn unpack(&self, ty: Type) -> ArrayRef {
        spool::read(&Self::schema(ty), &*self.0)
            .ok()
            .flatten()
            .expect("the bytes were written with this type")
            .remove(0)
    }
}

/// A total so far.
#[derive(Clone)]
pub(super) struct Running {
    number: RunningTotal,
    /// The distinct values, or else the one least or greatest value. Each is under its [`sort_key`].
    values: BTreeMap<(i128, String), Packed>,
    /// Why the first row that failed has no value. Without that row, the total would be wrong.
    failure: Option<String>,
}

impl Default for Running {
    fn default() -> Self {
        Self { number: Some(0), values: BTreeMap::new(), failure: None }
    }
}

/// Orders numbers and times by their value, and anything else by its text.
fn sort_key(ty: Type, column: &ArrayRef, printer: &mut Printer, row: usize) -> (i128, String) {
    let number = match ty {
        Type::Int | Type::Decimal { .. } => units(column, row),
        Type::Date => Some(column.as_primitive::<Date32Type>().value(row).into()),
        Type::Timestamp => Some(column.as_primitive::<TimestampMicrosecondType>().value(row).into()),
        _ => None,
    };
    number.map_or_else(|| (0, printer.text(row).unwrap_or_default()), |number| (number, String::new()))
}

impl FileTotal {
    pub(super) fn new(
        Aggregation { function, is_distinct, is_of_all, argument, .. }: Aggregation,
    ) -> Result<Self, Mistake> {
        let given = argument.as_ref().filter(|_| !is_of_all).map(Expression::ty);
        let is_ordered = |ty| scale_of(ty).is_some() || matches!(ty, Type::Text | Type::Date | Type::Timestamp);
        let (function, ty) = match (&*function, is_distinct, given) {
            ("count", false, _) => (Function::Count, Type::Int),
            ("sum", false, Some(ty)) if scale_of(ty).is_some() => (Function::Sum, sum_type(ty)),
            ("min", false, Some(ty)) if is_ordered(ty) => (Function::Min, ty),
            ("max", false, Some(ty)) if is_ordered(ty) => (Function::Max, ty),
            ("collect", true, Some(ty)) => (Function::Collect, Type::list(ty)?),
            _ => {
                return Err(Mistake::new(
                    "a header or a trailer cannot have this total",
                    "write `count`, the `sum` of an int or a decimal, the `min` or `max` of these or of a text or a \
                     time, or `collect(DISTINCT x)`",
                ));
            }
        };
        Ok(Self { function, argument, ty })
    }

    /// The argument's values for the `live` rows.
    pub(super) fn evaluate(&self, columns: &[ArrayRef], live: &BooleanBuffer) -> Option<(ArrayRef, RowErrors)> {
        let mut errors = RowErrors::new();
        Some((self.argument.as_ref()?.evaluate(columns, live, &mut errors), errors))
    }

    /// `evaluated` is the result of [`Self::evaluate`]. A NULL is not part of the total.
    pub(super) fn add(&self, running: &mut Running, evaluated: Option<&(ArrayRef, RowErrors)>, rows: &[usize]) {
        let Some((argument, (column, errors))) = self.argument.as_ref().zip(evaluated) else {
            running.number = running.number.map(|count| count + rows.len() as i128);
            return;
        };
        let ty = argument.ty();
        if let Some(why) = rows.iter().find_map(|row| errors.get(row)) {
            running.failure.get_or_insert_with(|| why.clone());
            return;
        }
        let rows = rows.iter().copied().filter(|row| column.is_valid(*row));
        let mut printer = Printer::new(ty, column);
        let with_key = |row: usize| (sort_key(ty, column, &mut printer, row), row);
        let found = match self.function {
            Function::Count => return running.number = running.number.map(|count| count + rows.count() as i128),
            Function::Sum => {
                let mut values = rows.filter_map(|row| units(column, row));
                return running.number = running.number.and_then(|sum| values.try_fold(sum, i128::checked_add));
            }
            Function::Min => Vec::from_iter(rows.map(with_key).min()),
            Function::Max => Vec::from_iter(rows.map(with_key).max()),
            Function::Collect => rows.map(with_key).collect(),
        };
        for (key, row) in found {
            running.values.entry(key).or_insert_with(|| Packed::new(ty, column, row));
            self.trim(running);
        }
    }

    pub(super) fn merge(&self, running: &mut Running, other: &Running) {
        running.number = running.number.zip(other.number).and_then(|(own, other)| own.checked_add(other));
        running.failure = running.failure.take().or_else(|| other.failure.clone());
        for (key, value) in &other.values {
            running.values.insert(key.clone(), value.clone());
            self.trim(running);
        }
    }

    /// Undoes the growth by one value, if that is too many. One value past the limit of `collect` stays as a sign.
    fn trim(&self, Running { values, .. }: &mut Running) {
        let most = if self.function == Function::Collect { MAX_COLLECTED + 1 } else { 1 };
        if values.len() > most && self.function == Function::Max {
            values.pop_first();
        } else if values.len() > most {
            values.pop_last();
        }
    }

    pub(super) fn value(&self, running: &Running) -> Result<ArrayRef, TotalError> {
        if let Some(why) = &running.failure {
            return Err(TotalError::Row(why.clone()));
        }
        let ty = self.argument.as_ref().map_or(self.ty, Expression::ty);
        let mut values = running.values.values().map(|value| value.unpack(ty));
        match self.function {
            Function::Count => Ok(Arc::new(Int64Array::from(vec![running.number.map(|count| count as i64)]))),
            Function::Sum => sum_value(running.number, self.ty),
            Function::Min | Function::Max => Ok(values.next().unwrap_or_else(|| new_null_array(&ty.arrow(), 1))),
            Function::Collect if values.len() > MAX_COLLECTED => Err(TotalError::TooManyValues),
            Function::Collect => {
                let mut list = ListBuilder::with_capacity(1);
                list.push(Some(values.len()));
                let values = Vec::from_iter(values.chain([new_empty_array(&ty.arrow())]));
                let entries = arrow_select::concat::concat(&Vec::from_iter(values.iter().map(|value| &**value)));
                Ok(list.finish(entries.expect("the values have one type")))
            }
        }
    }
}
