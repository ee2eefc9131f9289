//! Parses numbers. A value that would lose a digit is an error.

use super::ValueError;
use crate::MAX_PRECISION;

const POWERS_OF_TEN: [i128; MAX_PRECISION as usize + 1] = {
    let mut powers = [1; MAX_PRECISION as usize + 1];
    let mut at = 1;
    while at < powers.len() {
        powers[at] = powers[at - 1] * 10;
        at += 1;
    }
    powers
};

/// For exponents up to [`MAX_PRECISION`].
#[inline]
pub fn power_of_ten(exponent: u8) -> i128 {
    POWERS_OF_TEN[usize::from(exponent)]
}

/// Parses one to eight digits at once, in one 64-bit word. `None` if any byte is not a digit.
#[inline(always)]
fn few_digits(text: &[u8]) -> Option<u64> {
    let placed = |bytes: u64, at: usize| bytes << (8 * (at + 8 - text.len()));
    let word = match (text.first_chunk(), text.last_chunk()) {
        (Some(first), Some(last)) => {
            let digits = |bytes: &[u8; 4]| u64::from(u32::from_le_bytes(*bytes) ^ 0x3030_3030);
            placed(digits(first), 0) | digits(last) << 32
        }
        _ => {
            [0, text.len() / 2, text.len() - 1].iter().fold(0, |word, at| word | placed((text[*at] ^ b'0').into(), *at))
        }
    };
    if (word.wrapping_add(0x7676_7676_7676_7676) | word) & 0x8080_8080_8080_8080 != 0 {
        return None;
    }
    let pairs = (word * 10 + (word >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some((fours & 0xffff) * 10_000 + (fours >> 32))
}

#[inline(always)]
pub(super) fn parse_int(text: &[u8]) -> Result<i64, ValueError> {
    let plain = match text.len() {
        1..=8 => few_digits(text),
        9..=16 => {
            let (high, low) = text.split_at(text.len() - 8);
            few_digits(high).zip(few_digits(low)).map(|(high, low)| high * 100_000_000 + low)
        }
        _ => None,
    };
    plain.map_or_else(|| parse_any_int(text), |value| Ok(value as i64))
}

fn parse_any_int(text: &[u8]) -> Result<i64, ValueError> {
    if let Some(value) = str::from_utf8(text).ok().and_then(|text| text.parse().ok()) {
        return Ok(value);
    }
    // A spreadsheet writes a long number as 4.9E+11, which has already lost digits.
    if text.iter().any(|byte| matches!(byte, b'e' | b'E')) {
        return Err(ValueError::NotAWholeNumber);
    }
    i64::try_from(parse_decimal(text, MAX_PRECISION, 0)?).map_err(|_| ValueError::TooLarge)
}

/// Returns the value in units of its last decimal place: with a scale of 2, `1.5` is 150.
pub(super) fn parse_decimal(text: &[u8], precision: u8, scale: u8) -> Result<i128, ValueError> {
    let (is_negative, unsigned) = match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    };
    let (mantissa, exponent) = match unsigned.iter().position(|byte| matches!(byte, b'e' | b'E')) {
        None => (unsigned, 0),
        Some(at) => {
            let exponent = str::from_utf8(&unsigned[at + 1..]).ok().and_then(|digits| digits.parse::<i16>().ok());
            (&unsigned[..at], i64::from(exponent.ok_or(ValueError::NotANumber)?))
        }
    };
    let point = mantissa.iter().position(|byte| *byte == b'.').unwrap_or(mantissa.len());
    let whole = &mantissa[..point];
    let fraction = mantissa.get(point + 1..).unwrap_or_default();
    let digits = || whole.iter().chain(fraction);
    if digits().next().is_none() || !digits().all(u8::is_ascii_digit) {
        return Err(why_not_a_number(text));
    }
    // How many of the digits stand before the point once the value is scaled.
    let kept = whole.len() as i64 + exponent + i64::from(scale);
    let limit = power_of_ten(precision - 1);
    let mut value = 0;
    let padded = digits().chain(std::iter::repeat(&b'0'));
    for digit in padded.take(kept.max(0) as usize) {
        if value >= limit {
            return Err(ValueError::TooLarge);
        }
        value = value * 10 + i128::from(digit - b'0');
    }
    if digits().skip(kept.max(0) as usize).any(|digit| *digit != b'0') {
        return Err(ValueError::TooManyDecimals);
    }
    Ok(if is_negative { -value } else { value })
}

pub(super) fn parse_float(text: &[u8]) -> Result<f64, ValueError> {
    let value = str::from_utf8(text).ok().and_then(|text| text.parse::<f64>().ok());
    match value {
        // Adding zero turns -0.0 into 0.0, which comparisons would tell apart.
        Some(value) if value.is_finite() => Ok(value + 0.0),
        Some(_) => Err(ValueError::NotFinite),
        None => Err(why_not_a_number(text)),
    }
}

#[cold]
fn why_not_a_number(text: &[u8]) -> ValueError {
    if text.iter().any(u8::is_ascii_digit) { ValueError::NotAPlainNumber } else { ValueError::NotANumber }
}
