//! What a window or a stitch keeps for one key: its records, folded into a few numbers and strings of bytes.
//!
//! `aggregate`, `sort`, `top`, `join` and `stitch` differ only in their accumulators, and in the rows that they make of
//! a fold.

mod accumulator;
mod best;
mod bytes_accumulator;
mod compacting;
mod distinct;
mod percentile;
pub(super) mod records;
mod values;

use millrace_checkpoint::StoreError;
use millrace_lookup::{Keys, key_hash};

use super::GroupInput;
use crate::pass::{Reason, Refusal};
use accumulator::Accumulator;

pub(super) use accumulator::{NULL, Number, UNKNOWN};
pub(super) use best::best_records;
pub(super) use bytes_accumulator::{BytesAccumulator, MATCHES_NOTHING, RecordList, UNKNOWN_STRING};
pub(super) use distinct::DistinctCounts;
pub(super) use values::{Table, Total, VALUES, Values};

/// The most that one key may keep of records and of distinct values.
pub(super) const MAX_KEY_BYTES: usize = 512 << 20;

/// A step's accumulators of numbers and of strings, each with the reason for a record that would make it overflow.
#[derive(Default)]
pub(crate) struct Layout {
    numbers: Vec<(String, Accumulator)>,
    strings: Vec<(String, BytesAccumulator)>,
    /// Identifies each accumulator in stored state by a hash of its signature: first the numbers, then the strings.
    pub(super) ids: Vec<u64>,
    /// How many folds of one key must be able to be added together without overflow.
    pub(super) headroom: i64,
}

#[derive(Clone, Default)]
pub(super) struct Folded {
    pub(super) numbers: Vec<Number>,
    pub(super) strings: Vec<Vec<u8>>,
}

/// What each row of a group's input contributes to its key's fold.
pub(super) struct Contributions {
    width: usize,
    /// Row by row.
    numbers: Vec<Number>,
    strings: Vec<Keys>,
}

impl Contributions {
    #[inline]
    pub(super) fn numbers(&self, position: usize) -> &[Number] {
        &self.numbers[position * self.width..][..self.width]
    }

    #[inline]
    pub(super) fn number(&self, position: usize, column: usize) -> Number {
        self.numbers[position * self.width + column]
    }

    #[inline]
    pub(super) fn strings(&self, position: usize) -> impl Iterator<Item = &[u8]> + Clone {
        self.strings.iter().map(move |column| column.get(position))
    }
}

impl Folded {
    pub(super) fn strings(&self) -> impl Iterator<Item = &[u8]> + Clone {
        self.strings.iter().map(Vec::as_slice)
    }

    pub(super) fn memory(&self) -> usize {
        size_of_val(&self.numbers[..]) + size_of_val(&self.strings[..]) + self.strings().map(<[u8]>::len).sum::<usize>()
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        records::write_fold(out, &self.numbers, self.strings());
    }
}

pub(super) fn overflow(row: usize, why: &str) -> Refusal {
    Refusal { row, reason: Reason::Expression, detail: why.to_owned() }
}

impl Layout {
    pub(super) fn of_records(sides: Vec<BytesAccumulator>) -> Self {
        let why = format!("this key is past the limit of {} MiB of records", (MAX_KEY_BYTES / sides.len()) >> 20);
        Self {
            ids: (0..sides.len() as u64).collect(),
            strings: sides.into_iter().map(|kept| (why.clone(), kept)).collect(),
            ..Self::default()
        }
    }

    fn add_number(&mut self, name: &str, signature: &str, accumulator: Accumulator) -> usize {
        self.ids.insert(self.numbers.len(), key_hash(signature.as_bytes()));
        self.numbers.push((format!("overflow, in the aggregate `{name}`"), accumulator));
        self.numbers.len() - 1
    }

    fn add_string(&mut self, name: &str, signature: &str, accumulator: BytesAccumulator) -> usize {
        self.ids.push(key_hash(signature.as_bytes()));
        let limit = accumulator.own_limit().unwrap_or(MAX_KEY_BYTES) >> 20;
        let why = format!("this key is past the limit of {limit} MiB of values, in the aggregate `{name}`");
        self.strings.push((why, accumulator));
        self.strings.len() - 1
    }

    /// How many numbers and how many strings a key has.
    #[inline]
    pub(super) fn widths(&self) -> (usize, usize) {
        (self.numbers.len(), self.strings.len())
    }

    /// Whether a fold keeps something of every record, so that adding records up makes them no smaller.
    pub(super) fn keeps_every_record(&self) -> bool {
        self.strings.iter().any(|(_, each)| matches!(each, BytesAccumulator::Records(_) | BytesAccumulator::Collect(_)))
    }

    pub(super) fn contributions(&self, input: &GroupInput) -> Contributions {
        let width = self.numbers.len();
        let mut numbers = vec![0; input.rows.len() * width];
        for (position, (_, accumulator)) in self.numbers.iter().enumerate() {
            accumulator.contribute(&input.arguments, &input.rows, numbers.iter_mut().skip(position).step_by(width));
        }
        Contributions { width, numbers, strings: self.strings.iter().map(|(_, each)| each.contribute(input)).collect() }
    }

    fn most_bytes(&self, accumulator: &BytesAccumulator) -> usize {
        let sharing = self.strings.iter().filter(|(_, accumulator)| accumulator.shares_limit());
        accumulator.own_limit().unwrap_or_else(|| MAX_KEY_BYTES / sharing.count().max(1))
    }

    /// An upper bound of how close any one of these values takes the number at `position` to overflow, where 1 is an
    /// overflow.
    pub(super) fn number_load(&self, position: usize, values: impl Iterator<Item = Number>) -> f64 {
        self.numbers[position].1.load(values) * self.headroom as f64
    }

    /// How close the string at `position` is to its size limit if it has this length, where 1 is the limit.
    pub(super) fn string_load(&self, position: usize, bytes: usize) -> f64 {
        bytes as f64 / self.most_bytes(&self.strings[position].1) as f64
    }

    /// An upper bound of the [`Self::number_load`] of any one row.
    pub(super) fn load_of(&self, added: &Contributions) -> f64 {
        let load = |at: usize| self.number_load(at, added.numbers.iter().copied().skip(at).step_by(added.width));
        (0..added.width).map(load).fold(0.0, f64::max)
    }

    pub(super) fn empty(&self) -> Folded {
        Folded {
            numbers: self.numbers.iter().map(|(_, accumulator)| accumulator.empty()).collect(),
            strings: vec![Vec::new(); self.strings.len()],
        }
    }

    /// Makes the fold [empty](Self::empty), and keeps its memory.
    pub(super) fn clear(&self, folded: &mut Folded) {
        self.numbers.iter().zip(&mut folded.numbers).for_each(|((_, each), held)| *held = each.empty());
        folded.strings.iter_mut().for_each(Vec::clear);
    }

    pub(super) fn read(&self, rest: &mut &[u8]) -> Result<Folded, StoreError> {
        let mut folded = self.empty();
        records::read_numbers(rest, &mut folded.numbers)?;
        for string in &mut folded.strings {
            *string = records::read_bytes(rest)?.to_vec();
        }
        Ok(folded)
    }

    /// What would overflow first if `added` and `further` were added to `held` and `kept`.
    pub(super) fn overflowing<'s>(
        &self,
        held: impl IntoIterator<Item = Number>,
        added: &[Number],
        kept: &[Vec<u8>],
        further: impl Iterator<Item = &'s [u8]>,
    ) -> Option<&str> {
        let mut numbers = self.numbers.iter().zip(held).zip(added);
        let number = numbers.find(|(((_, each), held), added)| !each.fits(*held, **added, self.headroom));
        number.map(|(((why, _), _), _)| why.as_str()).or_else(|| {
            let mut strings = self.strings.iter().zip(kept).zip(further);
            let string =
                strings.find(|(((_, each), kept), further)| kept.len() + further.len() > self.most_bytes(each));
            string.map(|(((why, _), _), _)| why.as_str())
        })
    }

    /// What would overflow first if the row at `position` were added.
    pub(super) fn overflowing_for_row(&self, folded: &Folded, added: &Contributions, position: usize) -> Option<&str> {
        self.overflowing(
            folded.numbers.iter().copied(),
            added.numbers(position),
            &folded.strings,
            added.strings(position),
        )
    }

    /// The caller must have ruled out an overflow.
    #[inline]
    pub(super) fn combine(&self, position: usize, held: Number, added: Number) -> Result<Number, StoreError> {
        self.numbers[position].1.combine(held, added).ok_or_else(|| StoreError::damaged("a stored total overflows"))
    }

    #[inline]
    pub(super) fn add_strings<'s>(&self, kept: &mut [Vec<u8>], added: impl Iterator<Item = &'s [u8]>) {
        self.strings.iter().zip(kept).zip(added).for_each(|(((_, each), kept), added)| each.combine(kept, added));
    }

    pub(super) fn add<'s>(
        &self,
        folded: &mut Folded,
        numbers: &[Number],
        strings: impl Iterator<Item = &'s [u8]>,
    ) -> Result<(), StoreError> {
        self.add_strings(&mut folded.strings, strings);
        self.add_numbers(&mut folded.numbers, numbers)
    }

    pub(super) fn add_numbers(&self, held: &mut [Number], added: &[Number]) -> Result<(), StoreError> {
        for (position, (held, added)) in held.iter_mut().zip(added).enumerate() {
            *held = self.combine(position, *held, *added)?;
        }
        Ok(())
    }

    /// Notes that an interim row has had the entries of each `collect` so far.
    pub(super) fn mark_reported(&self, folded: &mut Folded) {
        self.strings.iter().zip(&mut folded.strings).for_each(|((_, each), held)| each.mark_reported(held));
    }

    /// Takes the counts, the sums and the entries of each `collect` from `recent`. The other values stay as they are, and
    /// so does a value that has missed some of the key's records.
    pub(super) fn keep_recent(&self, whole: &mut Folded, recent: Folded) {
        for (((_, each), whole), recent) in self.numbers.iter().zip(&mut whole.numbers).zip(recent.numbers) {
            if each.is_additive() && *whole != UNKNOWN {
                *whole = recent;
            }
        }
        for (((_, each), whole), recent) in self.strings.iter().zip(&mut whole.strings).zip(recent.strings) {
            if matches!(each, BytesAccumulator::Collect(_)) && whole != UNKNOWN_STRING {
                *whole = recent;
            }
        }
    }

    /// Takes the counts and sums from `recent`, drops the entries that an interim row has had, and leaves the other
    /// values as they are.
    pub(super) fn keep_unreported(&self, folded: &mut Folded, recent: &[Number]) {
        self.strings.iter().zip(&mut folded.strings).for_each(|((_, each), held)| each.keep_unreported(held));
        let numbers = self.numbers.iter().zip(&mut folded.numbers).zip(recent);
        numbers.filter(|(((_, each), _), _)| each.is_additive()).for_each(|((_, whole), recent)| *whole = *recent);
    }
}
