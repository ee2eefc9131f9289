//! Decides from a value's text whether a column would truncate or round it. Text that is not a number or a time is left
//! to the database.

#[derive(Clone, Copy, Debug)]
pub(crate) enum Limit {
    /// The decimals of a number. If negative, the column rounds to tens or more.
    Decimals(i32),
    /// A `real` or a `double precision` must give the same digits back.
    Single,
    Double,
    /// Digits of a second.
    Fraction(i32),
    /// A `date` drops the time of day.
    Midnight,
    /// A type without a time zone drops the offset.
    Utc,
    Bytes(usize),
}

/// A number's digits without zeros at either end, and how many of them are decimals.
fn significant(text: &str) -> Option<(String, i64)> {
    let text = text.trim().trim_start_matches(['+', '-']).replace('_', "");
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((&text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = [whole, fraction].concat();
    let digits = all.trim_end_matches('0');
    let decimals = digits.len() as i64 - whole.len() as i64 - i64::from(exponent.parse::<i32>().ok()?);
    let digits = digits.trim_start_matches('0');
    (!digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())).then(|| (digits.to_owned(), decimals))
}

fn round_trips<F: std::str::FromStr + std::fmt::LowerExp>(text: &str) -> bool {
    text.trim().parse::<F>().map_or(true, |float| significant(&format!("{float:e}")) == significant(text))
}

fn is_zero(text: &str) -> bool {
    !text.contains(|c| ('1'..='9').contains(&c))
}

fn leading_digits(text: &str) -> &str {
    text.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default()
}

impl Limit {
    pub(crate) fn allows(self, text: &str) -> bool {
        // Up to the hour, and from the minute on.
        let clock = text.split_once(':');
        match self {
            Self::Decimals(kept) => significant(text).is_none_or(|(_, decimals)| decimals <= kept.into()),
            Self::Single => round_trips::<f32>(text),
            Self::Double => round_trips::<f64>(text),
            Self::Fraction(kept) => clock
                .and_then(|(_, rest)| rest.split_once('.'))
                .is_none_or(|(_, rest)| leading_digits(rest).trim_end_matches('0').len() as i32 <= kept),
            Self::Midnight => clock.is_none_or(|(start, rest)| {
                let hour = start.rsplit(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
                is_zero(hour) && is_zero(rest.split([' ', '+', '-']).next().unwrap_or_default())
            }),
            Self::Utc => {
                clock.and_then(|(_, rest)| rest.split_once(['+', '-'])).is_none_or(|(_, offset)| is_zero(offset))
            }
            Self::Bytes(kept) => text.len() <= kept,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Limit::*;

    #[test]
    fn only_a_value_that_would_change_is_refused() {
        for (limit, kept, changed) in [
            (Decimals(2), "1.25|-1.2500|125e-2| 7 |0.000|NaN|word", "1.255|1e-3|-.001|12551E-4"),
            (Decimals(-2), "1200|0|1.2e3", "1250|1"),
            (Single, "0.1|16777216|0|Infinity", "16777217|0.123456789|1e-60"),
            (Double, "9007199254740992|0.1", "9007199254740993|0.12345678901234567890"),
            (Fraction(0), "2026-03-01T10:00:00Z|1.3.2026 10:00:00.000", "2026-03-01T10:00:00.5Z"),
            (Fraction(3), "10:00:00.123+01", "10:00:00.1234"),
            (Midnight, "2026-03-01|2026-03-01T00:00:00+01:00", "2026-03-01 10:00|2026-03-01T00:00:01Z"),
            (Utc, "2026-03-01 10:00|2026-03-01T10:00:00+00:00", "2026-03-01T10:00:00-05:00"),
            (Bytes(1), "a", "ab|é"),
        ] {
            kept.split('|').for_each(|text| assert!(limit.allows(text), "{limit:?} {text}"));
            changed.split('|').for_each(|text| assert!(!limit.allows(text), "{limit:?} {text}"));
        }
    }
}
