//! Arithmetic that is exact or fails.

use arrow_buffer::i256;
use jiff::tz::TimeZone;
use millrace_formats::value::power_of_ten;
use millrace_formats::{MAX_PRECISION, Type};

use super::cast::{cast, rescale};
use super::eval::Expr;
use super::kernel::{Built, Failure, OVERFLOW, call, mistake};
use super::types::{decimal, unify_pair};

const BY_ZERO: Failure = Failure::new("division by zero");
/// How many more decimal places a quotient has than its dividend.
const QUOTIENT_PLACES: u8 = 6;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// The quotient without its fraction.
    WholeDivide,
    Remainder,
}

#[inline]
pub(super) fn multiply(a: i128, b: i128) -> Result<i128, Failure> {
    match (i64::try_from(a), i64::try_from(b)) {
        (Ok(a), Ok(b)) => Ok(i128::from(a) * i128::from(b)),
        _ => a.checked_mul(b).ok_or(OVERFLOW),
    }
}

/// Divides, and rounds half away from zero.
pub(super) fn divide_rounding(dividend: i128, divisor: i128) -> i128 {
    let rounds_away = (dividend % divisor).unsigned_abs() >= divisor.unsigned_abs().div_ceil(2);
    dividend / divisor + if rounds_away { dividend.signum() * divisor.signum() } else { 0 }
}

/// `dividend * 10^places / divisor`, rounded. Only the result has to fit 128 bits.
pub(crate) fn divide_scaled(dividend: i128, places: u8, divisor: i128) -> Result<i128, Failure> {
    if places <= MAX_PRECISION
        && let Ok(scaled) = multiply(dividend, power_of_ten(places))
    {
        return Ok(divide_rounding(scaled, divisor));
    }
    let scaled =
        i256::from_i128(10).checked_pow(places.into()).and_then(|power| power.checked_mul(i256::from_i128(dividend)));
    let scaled = scaled.ok_or(OVERFLOW)?;
    let wide_divisor = i256::from_i128(divisor);
    let quotient = scaled.wrapping_div(wide_divisor).to_i128().ok_or(OVERFLOW)?;
    quotient.checked_add(divide_rounding(scaled.wrapping_rem(wide_divisor).as_i128(), divisor)).ok_or(OVERFLOW)
}

fn nonzero<T: Default + PartialEq>(divisor: T) -> Result<T, Failure> {
    if divisor == T::default() { Err(BY_ZERO) } else { Ok(divisor) }
}

pub(super) fn arithmetic(operation: Operation, left: Expr, right: Expr, zone: &TimeZone) -> Built {
    let is_exact = |expr: &Expr| matches!(expr.ty, Type::Int | Type::Decimal { .. }) && !expr.is_null();
    if is_exact(&left) && is_exact(&right) && (left.ty, right.ty) != (Type::Int, Type::Int) {
        return decimals(operation, left, right, zone);
    }
    let has_timestamp = left.ty == Type::Timestamp || right.ty == Type::Timestamp;
    let [left, right] = unify_pair(left, right, zone).map_err(|mut mistake| {
        if has_timestamp {
            mistake.help = "add an interval such as `INTERVAL '1 second' * duration`".into();
        }
        mistake
    })?;
    match left.ty {
        Type::Int => ints(operation, [left, right]),
        Type::Float => floats(operation, [left, right]),
        Type::Decimal { .. } => decimals(operation, left, right, zone),
        Type::Timestamp | Type::Date => mistake("times are not numbers", "use date_diff('second', earlier, later)"),
        other => mistake(format!("arithmetic needs numbers, not {other}"), "`||` joins text"),
    }
}

fn ints(operation: Operation, operands: [Expr; 2]) -> Built {
    fn with(operands: [Expr; 2], compute: impl Fn(i64, i64) -> Result<i64, Failure> + Send + Sync + 'static) -> Built {
        call(Type::Int, operands, move |call| {
            let left = call.ints(0);
            let right = call.ints(1);
            call.int(|row| compute(left[row], right[row]))
        })
    }
    match operation {
        Operation::Add => with(operands, |a, b| a.checked_add(b).ok_or(OVERFLOW)),
        Operation::Subtract => with(operands, |a, b| a.checked_sub(b).ok_or(OVERFLOW)),
        Operation::Multiply => with(operands, |a, b| a.checked_mul(b).ok_or(OVERFLOW)),
        Operation::WholeDivide => with(operands, |a, b| a.checked_div(nonzero(b)?).ok_or(OVERFLOW)),
        Operation::Remainder => with(operands, |a, b| Ok(a.wrapping_rem(nonzero(b)?))),
        Operation::Divide => mistake(
            "`int / int` could mean two things",
            "write `a div b` to drop the fraction, or make one side a decimal to keep it: `a / 60.0`",
        ),
    }
}

fn floats(operation: Operation, operands: [Expr; 2]) -> Built {
    call(Type::Float, operands, move |call| {
        let left = call.floats(0);
        let right = call.floats(1);
        call.float(|row| {
            let a = left[row];
            let b = right[row];
            Ok(match operation {
                Operation::Add => a + b,
                Operation::Subtract => a - b,
                Operation::Multiply => a * b,
                Operation::Divide => a / nonzero(b)?,
                Operation::WholeDivide => (a / nonzero(b)?).trunc(),
                Operation::Remainder => a % nonzero(b)?,
            })
        })
    })
}

fn decimals(operation: Operation, left: Expr, right: Expr, zone: &TimeZone) -> Built {
    fn with(
        ty: Type,
        operands: [Expr; 2],
        compute: impl Fn(i128, i128) -> Result<i128, Failure> + Send + Sync + 'static,
    ) -> Built {
        call(ty, operands, move |call| {
            let left = call.decimals(0);
            let right = call.decimals(1);
            call.decimal(|row| compute(left[row], right[row]))
        })
    }
    let (left_whole, left_scale) = left.whole_and_scale();
    let (right_whole, right_scale) = right.whole_and_scale();
    let operands =
        [cast(left, decimal(left_whole, left_scale), zone)?, cast(right, decimal(right_whole, right_scale), zone)?];
    let whole = left_whole.max(right_whole);
    let scale = left_scale.max(right_scale);
    let aligned = move |a, b| Ok::<_, Failure>((rescale(a, left_scale, scale)?, rescale(b, right_scale, scale)?));
    let result_scale = match operation {
        Operation::Multiply => left_scale + right_scale,
        Operation::Divide => left_scale + QUOTIENT_PLACES,
        _ => scale,
    };
    if result_scale > MAX_PRECISION {
        return mistake(format!("the result would have {result_scale} decimal places"), "round() an operand first");
    }
    match operation {
        Operation::Add => with(decimal(whole + 1, scale), operands, move |a, b| {
            aligned(a, b).and_then(|(a, b)| a.checked_add(b).ok_or(OVERFLOW))
        }),
        Operation::Subtract => with(decimal(whole + 1, scale), operands, move |a, b| {
            aligned(a, b).and_then(|(a, b)| a.checked_sub(b).ok_or(OVERFLOW))
        }),
        Operation::Multiply => with(decimal(left_whole + right_whole, result_scale), operands, multiply),
        Operation::Divide => with(decimal(left_whole + right_scale, result_scale), operands, move |a, b| {
            divide_scaled(a, right_scale + QUOTIENT_PLACES, nonzero(b)?)
        }),
        Operation::WholeDivide => with(decimal(left_whole + right_scale, 0), operands, move |a, b| {
            aligned(a, nonzero(b)?).map(|(a, b)| a / b)
        }),
        Operation::Remainder => {
            with(decimal(whole, scale), operands, move |a, b| aligned(a, nonzero(b)?).map(|(a, b)| a % b))
        }
    }
}
