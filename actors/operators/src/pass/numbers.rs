//! The number that each record of a pass has in its input.

use std::sync::Arc;

use bincode::{Decode, Encode};

/// Numbers count from 1.
#[derive(Clone, Debug, Encode, Decode)]
pub enum RecordNumbers {
    ConsecutiveFrom(u64),
    Listed(Arc<[u64]>),
    None,
}

impl RecordNumbers {
    /// The numbers must rise from record to record, unless all of them are 0.
    pub fn of(records: usize, number_of: impl Fn(usize) -> u64) -> Self {
        let Some(last) = records.checked_sub(1).filter(|last| number_of(*last) > 0) else { return Self::None };
        match number_of(0) {
            first if first + last as u64 == number_of(last) => Self::ConsecutiveFrom(first),
            _ => Self::Listed((0..records).map(number_of).collect()),
        }
    }

    pub fn get(&self, record: usize) -> Option<u64> {
        match self {
            Self::ConsecutiveFrom(first) => Some(first + record as u64),
            Self::Listed(numbers) => numbers.get(record).copied(),
            Self::None => None,
        }
    }

    /// Which of so many records has this number.
    pub fn position(&self, number: u64, records: usize) -> Option<usize> {
        let position = match self {
            Self::ConsecutiveFrom(first) => usize::try_from(number.checked_sub(*first)?).ok(),
            Self::Listed(numbers) => numbers.binary_search(&number).ok(),
            Self::None => None,
        };
        position.filter(|position| *position < records)
    }
}
