//! Exact percentiles. A key keeps a tally: each distinct value, and how often it has come.

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef};
use millrace_checkpoint::StoreError;
use millrace_config::Node;
use millrace_formats::value::power_of_ten;
use millrace_formats::{MAX_PRECISION, Type};
use millrace_lookup::Keys;

use super::accumulator::{self, NULL, Number};
use super::values::INT_DIGITS;
use super::{compacting, records};
use crate::expr::{Aggregation, Fraction, PERCENTILE_SYNTAX, Scope};

#[derive(Clone, Copy)]
pub(crate) struct Percentile {
    fraction: Fraction,
    /// Whether the result may lie between two values.
    pub(super) is_continuous: bool,
}

/// Each distinct value with its count, in ascending order.
fn tally(mut items: &[u8]) -> Vec<(&[u8], i64)> {
    let next = || Some((records::take_bytes(&mut items)?, records::read_ints::<1>(&mut items).ok()?[0]));
    let mut all = Vec::from_iter(std::iter::from_fn(next));
    // The stable sort is the one that profits from a sorted start.
    all.sort_by_key(|(value, _)| *value);
    let of_one_value = |same: &[(_, i64)]| (same[0].0, same.iter().map(|(_, count)| count).sum());
    all.chunk_by(|one, next| one.0 == next.0).map(of_one_value).collect()
}

fn write_item(out: &mut Vec<u8>, value: &[u8], count: i64) {
    records::write_bytes(out, value);
    records::write_ints(out, [count]);
}

pub(super) fn contribute(out: &mut Vec<u8>, value: &[u8]) {
    compacting::begin(out);
    write_item(out, value, 1);
}

pub(super) fn combine(held: &mut Vec<u8>, added: &[u8]) {
    compacting::combine(held, added, |items, kept| {
        tally(items).into_iter().for_each(|(value, count)| write_item(kept, value, count));
    });
}

impl Percentile {
    /// `None` if the call is not a percentile.
    pub(super) fn of(call: &Aggregation) -> Option<Self> {
        match call.function.as_str() {
            "median" => Some(Self { fraction: Fraction::HALF, is_continuous: true }),
            function => Some(Self { fraction: call.fraction?, is_continuous: function == "percentile_cont" }),
        }
    }

    /// The type of a percentile's result. A value between two decimals needs more places. Where those leave less room
    /// for whole digits, the argument is narrowed, so that a record with too large a value is rejected.
    pub(super) fn check(call: &mut Aggregation, given: Type, node: &Node, scope: Scope) -> Option<Type> {
        let Some(Self { fraction, is_continuous }) = Self::of(call) else {
            return node.refuse(format!("`{}` needs a fraction and an order", call.function), PERCENTILE_SYNTAX);
        };
        let places = fraction.places;
        match given {
            _ if !is_continuous => Some(given),
            Type::Float => Some(Type::Float),
            Type::Int => Some(Type::Decimal { precision: INT_DIGITS + places, scale: places }),
            Type::Decimal { precision, scale } if scale + places < MAX_PRECISION => {
                let precision = precision.min(MAX_PRECISION - places);
                let narrowed = call.argument.take()?.cast(Type::Decimal { precision, scale }, scope.zone);
                call.argument = Some(node.accept(narrowed)?);
                Some(Type::Decimal { precision: precision + places, scale: scale + places })
            }
            _ => node.refuse(
                format!("`{}` cannot give a value between two of the type {given}", call.function),
                "`percentile_disc` gives one of the values, and takes any type",
            ),
        }
    }

    /// Appends the result, encoded like a key. For a continuous percentile, that is three columns: the value below the
    /// result, the value above it, and the weight of the second.
    pub(super) fn finish(self, held: &[u8], out: &mut Keys) {
        let Fraction { numerator, places, is_descending } = self.fraction;
        let mut values = tally(compacting::items(held));
        if values.is_empty() {
            return out.push(&[Keys::NULL; 3][..if self.is_continuous { 3 } else { 1 }]);
        } else if is_descending {
            values.reverse();
        }
        let count = values.iter().map(|(_, count)| Number::from(*count)).sum::<Number>();
        let value_at = |mut position: Number| {
            let found = values.iter().find(|(_, count)| {
                position -= Number::from(*count);
                position < 0
            });
            found.unwrap_or(&values[values.len() - 1]).0
        };
        let one = power_of_ten(places);
        if self.is_continuous {
            let position = numerator * (count - 1);
            let weight = Keys::int((position % one) as i64);
            out.push(&[value_at(position / one), value_at(position / one + 1), &weight].concat());
        } else {
            out.push(value_at((numerator * count + one - 1) / one - 1));
        }
    }

    /// The column of a continuous percentile, from what [`Self::finish`] has written for values of the type `given`.
    pub(super) fn interpolate(self, finished: &Keys, given: Type, result: Type) -> Result<ArrayRef, StoreError> {
        let columns = crate::stateful::decode(finished, &[given, given, Type::Int])?;
        let weights = columns[2].as_primitive::<Int64Type>();
        let one = power_of_ten(self.fraction.places);
        let between = |row: usize| {
            let weight = Number::from(weights.value(row));
            let [below, above] = match given {
                _ if weights.is_null(row) => return NULL,
                Type::Float => {
                    let [below, above] = [0, 1].map(|at| columns[at].as_primitive::<Float64Type>().value(row));
                    return between_floats(below, above, weight as f64 / one as f64).to_bits().into();
                }
                Type::Int => [0, 1].map(|at| columns[at].as_primitive::<Int64Type>().value(row).into()),
                _ => [0, 1].map(|at| columns[at].as_primitive::<Decimal128Type>().value(row)),
            };
            below * (one - weight) + above * weight
        };
        Ok(accumulator::column(result, (0..weights.len()).map(between)))
    }
}

fn between_floats(below: f64, above: f64, weight: f64) -> f64 {
    // The distance between two huge floats with different signs is not finite.
    if (above - below).is_finite() { below + (above - below) * weight } else { below * (1.0 - weight) + above * weight }
}
