//! The aggregate functions. Each keeps one 128-bit number for a key.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, PrimitiveArray};
use millrace_config::{Node, suggestion};
use millrace_formats::value::power_of_ten;
use millrace_formats::{MAX_PRECISION, Type};

use crate::expr::{Expression, Scope};

/// A value as a key holds it: the number itself, a float's bits, or [`NULL`].
pub(super) type Held = i128;

/// No value of any type is held as this.
pub(super) const NULL: Held = i128::MIN;

#[derive(Clone, Copy)]
enum Function {
    Count,
    Sum { lowest: Held, highest: Held },
    Min,
    Max,
    SumOfFloats,
    MinOfFloats,
    MaxOfFloats,
}

pub(super) struct Accumulator {
    pub(super) name: String,
    pub(super) ty: Type,
    pub(super) argument: Option<Expression>,
    function: Function,
}

fn float(held: Held) -> f64 {
    f64::from_bits(held as u64)
}

impl Accumulator {
    pub(super) fn read(name: &str, node: &Node, scope: Scope) -> Option<Self> {
        let (called, argument) = Expression::read_call(node, scope)?;
        let (function, ty) = match (called.as_str(), argument.as_ref().map(Expression::ty)) {
            ("count", _) => (Function::Count, Type::Int),
            ("sum", Some(Type::Int)) => {
                (Function::Sum { lowest: i64::MIN.into(), highest: i64::MAX.into() }, Type::Int)
            }
            ("sum", Some(Type::Decimal { scale, .. })) => {
                let highest = power_of_ten(MAX_PRECISION) - 1;
                (Function::Sum { lowest: -highest, highest }, Type::Decimal { precision: MAX_PRECISION, scale })
            }
            ("sum", Some(Type::Float)) => (Function::SumOfFloats, Type::Float),
            ("min", Some(Type::Float)) => (Function::MinOfFloats, Type::Float),
            ("max", Some(Type::Float)) => (Function::MaxOfFloats, Type::Float),
            ("min" | "max", Some(ty @ (Type::Int | Type::Decimal { .. } | Type::Date | Type::Timestamp))) => {
                (if called == "min" { Function::Min } else { Function::Max }, ty)
            }
            ("sum" | "min" | "max", ty) => {
                let found = ty.map_or("*".to_owned(), |ty| ty.to_string());
                return node
                    .refuse(format!("`{called}` does not take {found}"), "sum takes numbers; min and max times too");
            }
            _ => {
                let help = suggestion(&called, ["count", "sum", "min", "max"]);
                return node.refuse(format!("unknown aggregate function `{called}`"), help);
            }
        };
        Some(Self { name: name.to_owned(), ty, argument, function })
    }

    /// Tells this value from any other in stored state, so its wording must not change.
    pub(super) fn signature(&self) -> String {
        format!("{} = {}: {}", self.name, self.argument.as_ref().map_or("count(*)", Expression::text), self.ty)
    }

    /// Its value over no records.
    pub(super) fn empty(&self) -> Held {
        if matches!(self.function, Function::Count) { 0 } else { NULL }
    }

    /// Puts what each of `rows` brings into `out`.
    pub(super) fn contribute<'a>(
        &self,
        argument: Option<&ArrayRef>,
        rows: &[usize],
        out: impl Iterator<Item = &'a mut Held>,
    ) {
        fn of<'a, T: ArrowPrimitiveType>(
            column: &ArrayRef,
            rows: impl Iterator<Item = (&'a mut Held, usize)>,
            hold: impl Fn(T::Native) -> Held,
        ) {
            let (values, nulls) =
                (column.as_primitive::<T>().values(), column.nulls().filter(|nulls| nulls.null_count() > 0));
            rows.for_each(|(out, row)| {
                *out = if nulls.is_some_and(|nulls| nulls.is_null(row)) { NULL } else { hold(values[row]) }
            });
        }
        let rows = out.zip(rows.iter().copied());
        let Some(column) = argument else { return rows.for_each(|(out, _)| *out = 1) };
        match (self.function, self.ty) {
            (Function::Count, _) => rows.for_each(|(out, row)| *out = column.is_valid(row).into()),
            (_, Type::Int) => of::<Int64Type>(column, rows, Held::from),
            (_, Type::Timestamp) => of::<TimestampMicrosecondType>(column, rows, Held::from),
            (_, Type::Date) => of::<Date32Type>(column, rows, Held::from),
            (_, Type::Float) => of::<Float64Type>(column, rows, |value| value.to_bits().into()),
            _ => of::<Decimal128Type>(column, rows, Held::from),
        }
    }

    /// At least the share of the way to an overflow that any of these values takes a sum.
    pub(super) fn load(&self, values: impl Iterator<Item = Held>) -> f64 {
        let values = values.filter(|value| *value != NULL);
        match self.function {
            Function::Sum { highest, .. } => {
                values.fold(0, |all, value| all | value.unsigned_abs()) as f64 / highest as f64
            }
            Function::SumOfFloats => values.fold(0.0, |most, value| float(value).abs().max(most)) / f64::MAX,
            _ => 0.0,
        }
    }

    /// `None` on overflow.
    #[inline]
    pub(super) fn combine(&self, held: Held, added: Held) -> Option<Held> {
        if held == NULL || added == NULL {
            return Some(held.max(added));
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

    pub(super) fn column(&self, values: impl Iterator<Item = Held>) -> ArrayRef {
        fn of<T: ArrowPrimitiveType>(
            ty: Type,
            values: impl Iterator<Item = Held>,
            read: impl Fn(Held) -> T::Native,
        ) -> ArrayRef {
            let values = values.map(|held| (held != NULL).then(|| read(held)));
            Arc::new(PrimitiveArray::<T>::from_iter(values).with_data_type(ty.arrow()))
        }
        match self.ty {
            Type::Int => of::<Int64Type>(self.ty, values, |held| held as i64),
            Type::Timestamp => of::<TimestampMicrosecondType>(self.ty, values, |held| held as i64),
            Type::Date => of::<Date32Type>(self.ty, values, |held| held as i32),
            Type::Float => of::<Float64Type>(self.ty, values, float),
            _ => of::<Decimal128Type>(self.ty, values, |held| held),
        }
    }
}
