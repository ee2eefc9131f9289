//! Exact sums of ints and decimals, and the count of rows that goes with them.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{AddAssign, Neg, SubAssign};

use bincode::de::Decoder;
use bincode::enc::Encoder;
use bincode::error::{DecodeError, EncodeError};
use bincode::{Decode, Encode};
use num_bigint::{BigInt, Sign};

/// A decimal number of any size, so a sum cannot overflow. 1.5 equals 1.50.
#[derive(Clone, Debug, Default)]
pub struct Amount {
    /// The digits, without the point.
    digits: BigInt,
    scale: u8,
}

impl Amount {
    /// `Amount::new(150, 2)` is 1.50.
    pub fn new(digits: i128, scale: u8) -> Self {
        Self { digits: digits.into(), scale }
    }

    /// Reads a plain decimal number, such as `-1.50`.
    pub fn parse(text: &str) -> Option<Self> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let digits = [whole, fraction].concat();
        let is_plain = digits.strip_prefix('-').unwrap_or(&digits).bytes().all(|byte| byte.is_ascii_digit());
        Some(Self { digits: digits.parse().ok().filter(|_| is_plain)?, scale: fraction.len().try_into().ok()? })
    }

    pub fn is_zero(&self) -> bool {
        self.digits.sign() == Sign::NoSign
    }

    fn digits_at(&self, scale: u8) -> BigInt {
        &self.digits * BigInt::from(10).pow(u32::from(scale - self.scale))
    }
}

impl PartialEq for Amount {
    fn eq(&self, other: &Self) -> bool {
        let scale = self.scale.max(other.scale);
        self.digits_at(scale) == other.digits_at(scale)
    }
}

impl Eq for Amount {}

impl AddAssign<&Self> for Amount {
    fn add_assign(&mut self, other: &Self) {
        if self.scale == other.scale {
            self.digits += &other.digits;
        } else {
            let scale = self.scale.max(other.scale);
            *self = Self { digits: self.digits_at(scale) + other.digits_at(scale), scale };
        }
    }
}

impl Neg for &Amount {
    type Output = Amount;

    fn neg(self) -> Amount {
        Amount { digits: -&self.digits, scale: self.scale }
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scale = usize::from(self.scale);
        let digits = format!("{:0>width$}", self.digits.magnitude().to_string(), width = scale + 1);
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        let sign = if self.digits.sign() == Sign::Minus { "-" } else { "" };
        let point = if scale > 0 { "." } else { "" };
        write!(f, "{sign}{whole}{point}{fraction}")
    }
}

impl Encode for Amount {
    fn encode<E: Encoder>(&self, encoder: &mut E) -> Result<(), EncodeError> {
        (self.digits.to_signed_bytes_le(), self.scale).encode(encoder)
    }
}

impl<Context> Decode<Context> for Amount {
    fn decode<D: Decoder<Context = Context>>(decoder: &mut D) -> Result<Self, DecodeError> {
        let (digits, scale) = <(Vec<u8>, u8)>::decode(decoder)?;
        Ok(Self { digits: BigInt::from_signed_bytes_le(&digits), scale })
    }
}

bincode::impl_borrow_decode!(Amount);

/// One measure, added up over some rows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Sum {
    pub amount: Amount,
    /// How many of the rows have a value.
    pub values: i64,
}

/// By measure. A measure that none of the rows has may be left out.
pub type Sums = BTreeMap<String, Sum>;

/// A number of records or rows, with their measures. In a difference, any of the numbers may be negative.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Tally {
    pub count: i64,
    pub sums: Sums,
}

impl Tally {
    /// Records or rows without measures.
    pub fn of(count: u64) -> Self {
        Self { count: count.cast_signed(), sums: Sums::new() }
    }

    pub fn add_sums(&mut self, sums: &Sums) {
        for (measure, Sum { amount, values }) in sums {
            let sum = self.sums.entry(measure.clone()).or_default();
            sum.amount += amount;
            sum.values += values;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.is_nothing() && self.sums.values().all(|sum| sum.values == 0)
    }

    /// Whether the count and all amounts are zero.
    pub fn is_nothing(&self) -> bool {
        self.count == 0 && self.sums.values().all(|sum| sum.amount.is_zero())
    }
}

impl AddAssign<&Self> for Tally {
    fn add_assign(&mut self, other: &Self) {
        self.count += other.count;
        self.add_sums(&other.sums);
    }
}

impl Neg for &Tally {
    type Output = Tally;

    fn neg(self) -> Tally {
        let negated =
            |(measure, sum): (&String, &Sum)| (measure.clone(), Sum { amount: -&sum.amount, values: -sum.values });
        Tally { count: -self.count, sums: self.sums.iter().map(negated).collect() }
    }
}

impl SubAssign<&Self> for Tally {
    fn sub_assign(&mut self, other: &Self) {
        *self += &-other;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec;

    #[test]
    fn a_sum_is_exact_beyond_128_bits_and_across_scales() {
        let mut sum = Amount::new(i128::MAX, 0);
        sum += &Amount::new(i128::MAX, 0);
        sum += &Amount::new(-5, 3);
        assert_eq!(sum.to_string(), "340282366920938463463374607431768211453.995");
        assert_eq!(codec::decode::<Amount>(&codec::encode(&sum)).unwrap().to_string(), sum.to_string());
        assert_eq!(Amount::new(-5, 3).to_string(), "-0.005");
        assert_eq!(Amount::parse("-1.50"), Some(Amount::new(-15, 1)));
        assert!(["", "-", "1_0", "\\N", "1.-5"].iter().all(|text| Amount::parse(text).is_none()));
    }
}
