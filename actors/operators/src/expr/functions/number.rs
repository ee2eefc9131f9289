//! Functions of numbers.

use std::cmp::Ordering::{self, Equal, Greater};

use millrace_config::suggestion;
use millrace_formats::value::power_of_ten;
use millrace_formats::{MAX_PRECISION, Type};

use super::Arguments;
use crate::expr::arithmetic::{Operation, arithmetic};
use crate::expr::cast::cast;
use crate::expr::kernel::{Built, OVERFLOW, call, mistake};
use crate::expr::types::decimal;

fn not_a_number(ty: Type) -> Built {
    mistake(format!("expected a number, found {ty}"), "")
}

pub(super) fn abs(Arguments { values, .. }: Arguments) -> Built {
    match values[0].ty {
        Type::Int => call(Type::Int, values, |call| {
            let values = call.ints(0);
            call.int(|row| values[row].checked_abs().ok_or(OVERFLOW))
        }),
        Type::Float => call(Type::Float, values, |call| {
            let values = call.floats(0);
            call.float(|row| Ok(values[row].abs()))
        }),
        ty @ Type::Decimal { .. } => call(ty, values, |call| {
            let values = call.decimals(0);
            call.decimal(|row| Ok(values[row].abs()))
        }),
        other => not_a_number(other),
    }
}

/// Whether to round away from zero. The arguments are how the dropped digits compare to a half, the kept digits, and
/// whether the value is negative.
type Mode = fn(Ordering, i128, bool) -> bool;

const MODES: [(&str, Mode); 7] = [
    ("half_up", |to_half, _, _| to_half.is_ge()),
    ("half_down", |to_half, _, _| to_half == Greater),
    ("half_even", |to_half, kept, _| to_half == Greater || to_half == Equal && kept % 2 != 0),
    ("up", |_, _, _| true),
    ("down", |_, _, _| false),
    ("ceiling", |_, _, is_negative| !is_negative),
    ("floor", |_, _, is_negative| is_negative),
];

pub(super) fn round(arguments: Arguments) -> Built {
    let places = u8::try_from(arguments.constant_int(1, 0)?).ok().filter(|places| *places <= MAX_PRECISION);
    let Some(places) = places else { return mistake(format!("places must be from 0 to {MAX_PRECISION}"), "") };
    let value = arguments.values[0].clone();
    let name = if arguments.values.len() > 2 { arguments.constant_text(2)? } else { MODES[0].0 };
    let Some((_, goes_away)) = MODES.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) else {
        return mistake(format!("unknown mode `{name}`"), suggestion(name, MODES.map(|(known, _)| known)));
    };
    match value.ty {
        Type::Int => Ok(value),
        Type::Float if arguments.values.len() > 2 => {
            mistake("a rounding mode needs exact digits, which a float does not have", "CAST it to a decimal")
        }
        Type::Decimal { precision, scale } if scale > places => {
            call(decimal(precision - scale + 1, places), [value], move |call| {
                let values = call.decimals(0);
                let unit = power_of_ten(scale - places);
                call.decimal(|row| {
                    let kept = values[row] / unit;
                    let dropped = values[row] % unit;
                    let is_away = dropped != 0 && goes_away(dropped.abs().cmp(&(unit / 2)), kept, dropped < 0);
                    Ok(if is_away { kept + dropped.signum() } else { kept })
                })
            })
        }
        Type::Float => call(Type::Float, [value], move |call| {
            let values = call.floats(0);
            let factor = power_of_ten(places) as f64;
            call.float(|row| Ok((values[row] * factor).round() / factor))
        }),
        Type::Decimal { precision, scale } => cast(value, decimal(precision - scale + 1, places), arguments.zone),
        other => not_a_number(other),
    }
}

pub(super) fn floor(arguments: Arguments) -> Built {
    to_whole(arguments, f64::floor, i128::div_euclid)
}

pub(super) fn ceil(arguments: Arguments) -> Built {
    to_whole(arguments, f64::ceil, |value, one| -(-value).div_euclid(one))
}

/// Rounds to a whole number, away from zero.
pub(super) fn round_up(arguments: Arguments) -> Built {
    let of_float = |value: f64| value.abs().ceil().copysign(value);
    to_whole(arguments, of_float, |value, one| value / one + (value % one).signum())
}

fn to_whole(
    Arguments { values, .. }: Arguments,
    of_float: fn(f64) -> f64,
    of_decimal: fn(i128, i128) -> i128,
) -> Built {
    match values[0].ty {
        Type::Int => Ok(values[0].clone()),
        Type::Float => call(Type::Float, values, move |call| {
            let values = call.floats(0);
            call.float(|row| Ok(of_float(values[row])))
        }),
        Type::Decimal { precision, scale } => call(decimal(precision - scale + 1, 0), values, move |call| {
            let values = call.decimals(0);
            call.decimal(|row| Ok(of_decimal(values[row], power_of_ten(scale))))
        }),
        other => not_a_number(other),
    }
}

pub(super) fn div(Arguments { values, zone }: Arguments) -> Built {
    arithmetic(Operation::WholeDivide, values[0].clone(), values[1].clone(), zone)
}

pub(super) fn remainder(Arguments { values, zone }: Arguments) -> Built {
    arithmetic(Operation::Remainder, values[0].clone(), values[1].clone(), zone)
}
