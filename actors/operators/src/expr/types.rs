//! Which types go together, and what they give.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use jiff::tz::TimeZone;
use millrace_config::Mistake;
use millrace_formats::{MAX_PRECISION, Type};

use super::cast::cast;
use super::eval::{Expr, Kind};
use super::kernel::{Built, mistake};

const INT_DIGITS: u8 = 19;

/// The precision and scale of a decimal, or of the one that holds any int.
pub(super) fn digits(ty: Type) -> (u8, u8) {
    if let Type::Decimal { precision, scale } = ty { (precision, scale) } else { (INT_DIGITS, 0) }
}

/// A decimal with this scale, and as many of the `whole` digits as fit.
pub(super) fn decimal(whole: u8, scale: u8) -> Type {
    Type::Decimal { precision: (whole + scale).clamp(1, MAX_PRECISION), scale }
}

impl Expr {
    pub(super) fn is_null(&self) -> bool {
        matches!(self.kind, Kind::Null)
    }

    pub(super) fn constant_text(&self) -> Option<&str> {
        let Kind::Literal(value) = &self.kind else { return None };
        value.as_string_view_opt().filter(|text| text.is_valid(0)).map(|text| text.value(0))
    }

    pub(super) fn constant_int(&self) -> Option<i64> {
        let Kind::Literal(value) = &self.kind else { return None };
        value.as_primitive_opt::<Int64Type>().filter(|int| int.is_valid(0)).map(|int| int.value(0))
    }

    /// The digits before and after the point that this exact number can have.
    pub(super) fn whole_and_scale(&self) -> (u8, u8) {
        let (precision, scale) = digits(self.ty);
        let of_constant = self.constant_int().map(|int| int.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1);
        (of_constant.unwrap_or(precision - scale), scale)
    }
}

fn mixed<T>(one: Type, other: Type) -> Result<T, Mistake> {
    let help = match (one, other) {
        (Type::Text, number) | (number, Type::Text) if number.is_number() => {
            "write text in single quotes, or CAST one side to the other's type"
        }
        _ => "CAST one side to the other's type",
    };
    mistake(format!("{one} and {other} do not mix"), help)
}

/// The type that all of `operands` turn into.
fn common_type(operands: &[Expr]) -> Result<Type, Mistake> {
    let has = |ty| operands.iter().any(|operand| operand.ty == ty && !operand.is_null());
    let has_time = has(Type::Timestamp) || has(Type::Date);
    // Beside a time, quoted text is a time too.
    let typed = || operands.iter().filter(|expr| !(expr.is_null() || has_time && expr.constant_text().is_some()));
    let Some(first) = typed().next().map(|operand| operand.ty) else { return Ok(Type::Text) };
    let is_time = |ty| matches!(ty, Type::Date | Type::Timestamp);
    let goes_with_first =
        |ty: Type| ty == first || ty.is_number() && first.is_number() || is_time(ty) && is_time(first);
    if let Some(other) = typed().find(|operand| !goes_with_first(operand.ty)) {
        return mixed(first, other.ty);
    }
    Ok(if typed().all(|operand| operand.ty == first) {
        first
    } else if has_time {
        Type::Timestamp
    } else if has(Type::Float) {
        Type::Float
    } else {
        let (whole, scale) = typed().map(Expr::whole_and_scale).fold((0, 0), |a, b| (a.0.max(b.0), a.1.max(b.1)));
        decimal(whole, scale)
    })
}

/// Casts the operands to their common type.
pub(super) fn unify(operands: Vec<Expr>, zone: &TimeZone) -> Result<Vec<Expr>, Mistake> {
    let ty = common_type(&operands)?;
    operands.into_iter().map(|operand| cast(operand, ty, zone)).collect()
}

pub(super) fn unify_pair(left: Expr, right: Expr, zone: &TimeZone) -> Result<[Expr; 2], Mistake> {
    let operands = [left, right];
    let ty = common_type(&operands)?;
    let [left, right] = operands;
    Ok([cast(left, ty, zone)?, cast(right, ty, zone)?])
}

/// Applies the conversions that need no CAST, because they change no value.
pub(super) fn convert(expr: Expr, wanted: Type, zone: &TimeZone) -> Built {
    let is_harmless = match (expr.ty, wanted) {
        _ if expr.is_null() || expr.ty == wanted => true,
        (Type::Int | Type::Decimal { .. }, Type::Decimal { scale, .. }) => digits(expr.ty).1 <= scale,
        (Type::Int | Type::Decimal { .. }, Type::Float) | (Type::Date, Type::Timestamp) => true,
        (Type::Text, Type::Date | Type::Timestamp) => expr.constant_text().is_some(),
        _ => false,
    };
    if is_harmless {
        return cast(expr, wanted, zone);
    }
    let help = match (expr.ty, wanted) {
        (Type::Int, Type::Timestamp) => "write from_unixtime(...) for seconds since 1970".to_owned(),
        _ => format!("write CAST(... AS {wanted}) if that is meant"),
    };
    mistake(format!("expected {wanted}, found {}", expr.ty), help)
}
