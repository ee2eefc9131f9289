//! The aggregate functions that keep one 128-bit number for each key.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, PrimitiveArray};
use millrace_formats::value::power_of_ten;
use millrace_formats::{MAX_PRECISION, Type};

/// An accumulator's value: an exact number, a float's bits, or [`NULL`].
pub(crate) type Number = i128;

/// Stands for NULL. No real value has this representation.
pub(crate) const NULL: Number = i128::MIN;
/// Stands for a value that was added to the step after some of the key's records had arrived. It is emitted as NULL.
pub(crate) const UNKNOWN: Number = NULL + 1;

#[derive(Clone, Copy)]
pub(super) enum Function {
    Count,
    Sum { lowest: Number, highest: Number },
    Min,
    Max,
    SumOfFloats,
    MinOfFloats,
    MaxOfFloats,
}

impl Function {
    /// For a sum that must fit this type.
    pub(super) fn sum(ty: Type) -> Self {
        match ty {
            Type::Int => Self::Sum { lowest: i64::MIN.into(), highest: i64::MAX.into() },
            Type::Float => Self::SumOfFloats,
            _ => Self::Sum { lowest: 1 - power_of_ten(MAX_PRECISION), highest: power_of_ten(MAX_PRECISION) - 1 },
        }
    }
}

pub(super) struct Accumulator {
    pub(super) function: Function,
    /// The argument's position among the step's arguments, and its type. `count(*)` has none.
    pub(super) argument: Option<(usize, Type)>,
}

pub(super) fn float(held: Number) -> f64 {
    f64::from_bits(held as u64)
}

impl Accumulator {
    /// Whether it is a count or a sum, which would be too high if a record were counted twice.
    pub(super) fn is_additive(&self) -> bool {
        matches!(self.function, Function::Count | Function::Sum { .. } | Function::SumOfFloats)
    }

    /// The value over no records.
    pub(super) fn empty(&self) -> Number {
        if matches!(self.function, Function::Count) { 0 } else { NULL }
    }

    /// Writes the contribution of each of `rows` to `out`.
    pub(super) fn contribute<'a>(
        &self,
        arguments: &[ArrayRef],
        rows: &[usize],
        out: impl Iterator<Item = &'a mut Number>,
    ) {
        fn of<'a, T: ArrowPrimitiveType>(
            column: &ArrayRef,
            rows: impl Iterator<Item = (&'a mut Number, usize)>,
            hold: impl Fn(T::Native) -> Number,
        ) {
            let values = column.as_primitive::<T>().values();
            let nulls = column.nulls().filter(|nulls| nulls.null_count() > 0);
            rows.for_each(|(out, row)| {
                *out = if nulls.is_some_and(|nulls| nulls.is_null(row)) { NULL } else { hold(values[row]) }
            });
        }
        let rows = out.zip(rows.iter().copied());
        let Some((argument, ty)) = self.argument else { return rows.for_each(|(out, _)| *out = 1) };
        let column = &arguments[argument];
        match (self.function, ty) {
            (Function::Count, _) => rows.for_each(|(out, row)| *out = column.is_valid(row).into()),
            (_, Type::Int) => of::<Int64Type>(column, rows, Number::from),
            (_, Type::Timestamp) => of::<TimestampMicrosecondType>(column, rows, Number::from),
            (_, Type::Date) => of::<Date32Type>(column, rows, Number::from),
            (_, Type::Float) => of::<Float64Type>(column, rows, |value| value.to_bits().into()),
            _ => of::<Decimal128Type>(column, rows, Number::from),
        }
    }

    /// An upper bound of how close any one of these values takes a sum to overflow, where 1 is an overflow.
    pub(super) fn load(&self, values: impl Iterator<Item = Number>) -> f64 {
        let values = values.filter(|value| *value > UNKNOWN);
        match self.function {
            Function::Sum { highest, .. } => {
                values.fold(0, |all, value| all | value.unsigned_abs()) as f64 / highest as f64
            }
            Function::SumOfFloats => values.fold(0.0, |most, value| float(value).abs().max(most)) / f64::MAX,
            Function::Count | Function::Min | Function::Max | Function::MinOfFloats | Function::MaxOfFloats => 0.0,
        }
    }

    /// `None` on overflow.
    #[inline]
    pub(super) fn combine(&self, held: Number, added: Number) -> Option<Number> {
        if held <= UNKNOWN || added <= UNKNOWN {
            return Some(if held == UNKNOWN || added == UNKNOWN { UNKNOWN } else { held.max(added) });
        }
        let of_float = |value: f64| value.is_finite().then(|| value.to_bits().into());
        match self.function {
            Function::Count => Some(held + added),
            Function::Sum { lowest, highest } => held.checked_add(added).filter(|sum| (lowest..=highest).contains(sum)),
            Function::Min => Some(held.min(added)),
            Function::Max => Some(held.max(added)),
            Function::SumOfFloats => of_float(float(held) + float(added)),
            Function::MinOfFloats => of_float(float(held).min(float(added))),
            Function::MaxOfFloats => of_float(float(held).max(float(added))),
        }
    }

    /// Whether the result would leave room for `headroom` such results to be added up.
    pub(super) fn fits(&self, held: Number, added: Number, headroom: i64) -> bool {
        self.combine(held, added).is_some_and(|sum| match self.function {
            _ if sum <= UNKNOWN || headroom == 1 => true,
            Function::Sum { highest, .. } => sum.abs() <= highest / Number::from(headroom),
            Function::SumOfFloats => float(sum).abs() <= f64::MAX / headroom as f64,
            Function::Count | Function::Min | Function::Max | Function::MinOfFloats | Function::MaxOfFloats => true,
        })
    }
}

pub(super) fn column(ty: Type, values: impl Iterator<Item = Number>) -> ArrayRef {
    fn of<T: ArrowPrimitiveType>(
        ty: Type,
        values: impl Iterator<Item = Number>,
        read: impl Fn(Number) -> T::Native,
    ) -> ArrayRef {
        let values = values.map(|held| (held > UNKNOWN).then(|| read(held)));
        Arc::new(PrimitiveArray::<T>::from_iter(values).with_data_type(ty.arrow()))
    }
    match ty {
        Type::Int => of::<Int64Type>(ty, values, |held| held as i64),
        Type::Timestamp => of::<TimestampMicrosecondType>(ty, values, |held| held as i64),
        Type::Date => of::<Date32Type>(ty, values, |held| held as i32),
        Type::Float => of::<Float64Type>(ty, values, float),
        _ => of::<Decimal128Type>(ty, values, |held| held),
    }
}
