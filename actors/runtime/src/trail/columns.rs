//! Packs columns into few bytes, at a few nanoseconds a value. A general compressor would cost several times as much.
//!
//! The values of one batch are alike. So a number is stored as its distance from the first, and a short text as the
//! bytes in which the texts differ, with two digits in a byte. A column whose values are all equal takes no byte a row.

use std::sync::Arc;

use arrow_array::builder::BinaryViewBuilder;
use arrow_array::cast::AsArray;
use arrow_array::types::{ByteViewType, Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{
    Array, ArrayRef, BinaryViewArray, BooleanArray, Date32Array, Decimal128Array, Float64Array, GenericByteViewArray,
    Int64Array, TimestampMicrosecondArray, UInt32Array, new_empty_array, new_null_array,
};
use arrow_buffer::{BooleanBuffer, Buffer};
use millrace_formats::Type;
use millrace_lookup::{Keys, first_block, low_bytes};

/// A text of up to this length is handled as one number, which is called its word here.
const WORD_BYTES: usize = 16;
/// Arrow stores a text of up to this length inside its view.
const INLINE_BYTES: usize = 12;
/// Each byte of a word is XORed with `0`. So a digit, and the room behind a short text, leave the high half empty.
const ZERO_DIGITS: u128 = u128::from_le_bytes([b'0'; WORD_BYTES]);
const HIGH_HALVES: u128 = u128::from_le_bytes([0xf0; WORD_BYTES]);

// The first byte of a packed text column.
const PLAIN: u8 = 0;
const WORDS: u8 = 1;
const DIGITS: u8 = 2;

/// Has the buffers that one column after another uses.
#[derive(Default)]
pub(super) struct Packer {
    numbers: Vec<i64>,
    words: Vec<u128>,
}

/// Appends the first `width` bytes of each value. Each copy has a fixed length, and the next overwrites the excess.
#[inline]
fn append<const N: usize>(values: impl ExactSizeIterator<Item = [u8; N]>, width: usize, out: &mut Vec<u8>) {
    if width == 0 {
        return;
    }
    let start = out.len();
    let end = start + values.len() * width;
    out.resize(end + N, 0);
    let room = &mut out[start..];
    for (row, value) in values.enumerate() {
        room[row * width..][..N].copy_from_slice(&value);
    }
    out.truncate(end);
}

impl Packer {
    /// Appends the values at `rows`.
    pub(super) fn pack(&mut self, ty: Type, column: &ArrayRef, rows: &[u32], out: &mut Vec<u8>) {
        let nulls = column.nulls().filter(|nulls| nulls.null_count() > 0);
        let Some(nulls) = nulls.filter(|nulls| rows.iter().any(|row| nulls.is_null(*row as usize))) else {
            out.push(false.into());
            return self.pack_values(ty, column, rows, out);
        };
        let valid = BooleanBuffer::collect_bool(rows.len(), |at| nulls.is_valid(rows[at] as usize));
        out.push(true.into());
        out.extend_from_slice(&valid.values()[..rows.len().div_ceil(8)]);
        self.pack_values(ty, column, &Vec::from_iter(valid.set_indices().map(|at| rows[at])), out);
    }

    fn pack_values(&mut self, ty: Type, column: &ArrayRef, rows: &[u32], out: &mut Vec<u8>) {
        if rows.is_empty() {
            return;
        }
        match ty {
            Type::Text => self.pack_texts(column.as_string_view(), rows, out),
            Type::Bytes => self.pack_texts(column.as_binary_view(), rows, out),
            Type::Int => self.pack_as(column.as_primitive::<Int64Type>().values(), rows, |it| it, out),
            Type::Timestamp => {
                self.pack_as(column.as_primitive::<TimestampMicrosecondType>().values(), rows, |it| it, out);
            }
            Type::Date => self.pack_as(column.as_primitive::<Date32Type>().values(), rows, i64::from, out),
            Type::Float => {
                self.pack_as(column.as_primitive::<Float64Type>().values(), rows, |it| it.to_bits().cast_signed(), out);
            }
            Type::Bool => {
                let values = column.as_boolean();
                self.pack_each(rows.iter().map(|row| values.value(*row as usize).into()), out);
            }
            Type::Decimal { .. } => {
                // The second number is 0 for every value that fits into the first, also for a negative one.
                let values = column.as_primitive::<Decimal128Type>().values();
                let mut any_high = 0;
                let high = |it: i128| (it.wrapping_sub(i128::from(it as i64)) >> 64) as i64;
                let low = |row: &u32| {
                    let value = values[*row as usize];
                    any_high |= high(value);
                    value as i64
                };
                self.pack_each(rows.iter().map(low), out);
                self.pack_as(values, if any_high == 0 { &rows[..1] } else { rows }, high, out);
            }
            Type::List(_) | Type::Struct(_) => {
                let keys = Keys::encode(std::slice::from_ref(column), rows.iter().map(|row| *row as usize));
                self.pack_each(keys.iter().map(|key| key.len() as i64), out);
                keys.iter().for_each(|key| out.extend_from_slice(key));
            }
        }
    }

    fn pack_as<T: Copy>(&mut self, values: &[T], rows: &[u32], number: impl Fn(T) -> i64, out: &mut Vec<u8>) {
        self.pack_each(rows.iter().map(|row| number(values[*row as usize])), out);
    }

    /// Equal numbers pack to the same bytes however many they are, so one may stand for all.
    fn pack_each(&mut self, numbers: impl Iterator<Item = i64>, out: &mut Vec<u8>) {
        self.numbers.clear();
        self.numbers.extend(numbers);
        let first = self.numbers[0];
        // Unlike a minimum and a maximum, these two need no comparison, so the loop becomes vector instructions.
        let add = |(varying, magnitudes): (i64, i64), value: &i64| {
            let distance = value.wrapping_sub(first);
            (varying | distance, magnitudes | distance ^ distance << 1)
        };
        let (varying, magnitudes) = self.numbers.iter().fold((0, 0), add);
        // The highest bit of `magnitudes` is the lowest at which every distance has only its sign.
        let shift = varying.trailing_zeros() % i64::BITS;
        let width = (i64::BITS - magnitudes.leading_zeros() - shift).div_ceil(8) as usize;
        out.extend_from_slice(&first.to_le_bytes());
        out.extend_from_slice(&[shift as u8, width as u8]);
        append(self.numbers.iter().map(|value| (value.wrapping_sub(first) >> shift).to_le_bytes()), width, out);
    }

    fn pack_texts<T: ByteViewType + ?Sized>(
        &mut self,
        texts: &GenericByteViewArray<T>,
        rows: &[u32],
        out: &mut Vec<u8>,
    ) {
        let views: &[u128] = texts.views();
        let buffers = texts.data_buffers();
        let outside = |view: u128| &buffers[(view >> 64) as u32 as usize][(view >> 96) as usize..];
        let word = |row: &u32| {
            let view = views[*row as usize];
            let length = view as u32 as usize;
            let bytes =
                if length > INLINE_BYTES { u128::from_le_bytes(first_block(outside(view))) } else { view >> 32 };
            (length, (bytes ^ ZERO_DIGITS) & low_bytes(length))
        };
        let (first_length, first) = word(&rows[0]);
        let mut varying = 0;
        let mut varying_lengths = 0;
        self.words.clear();
        self.words.extend(rows.iter().map(word).map(|(length, word)| {
            varying |= word ^ first;
            varying_lengths |= length ^ first_length;
            word
        }));

        self.pack_as(views, if varying_lengths == 0 { &rows[..1] } else { rows }, |view| i64::from(view as u32), out);
        if self.numbers.iter().any(|length| *length > WORD_BYTES as i64) {
            out.push(PLAIN);
            rows.iter().for_each(|row| out.extend_from_slice(texts.value(*row as usize).as_ref()));
            return;
        }
        let skipped = (varying.trailing_zeros() % u128::BITS / 8) as usize;
        let width = WORD_BYTES - varying.leading_zeros() as usize / 8 - skipped;
        let differences = self.words.iter().map(|word| (word ^ first) >> (8 * skipped));
        let are_digits = varying & HIGH_HALVES == 0;
        let width = if are_digits { width.div_ceil(2) } else { width };
        out.extend_from_slice(&[if are_digits { DIGITS } else { WORDS }, skipped as u8, width as u8]);
        out.extend_from_slice(&first.to_le_bytes());
        if are_digits {
            // The second half of the digits goes into the high halves of the first.
            let folded = |digits: u128| digits as u64 | ((digits >> (8 * width)) as u64) << 4;
            append(differences.map(|digits| folded(digits).to_le_bytes()), width, out);
        } else {
            append(differences.map(u128::to_le_bytes), width, out);
        }
    }
}

/// Takes so many values of `width` bytes from the front of `input`.
fn take_words<'a>(input: &mut &'a [u8], rows: usize, width: u8) -> Option<impl Iterator<Item = u128> + use<'a>> {
    let width = usize::from(width);
    let bytes = input.split_off(..rows.checked_mul(width)?)?;
    Some((0..rows).map(move |row| u128::from_le_bytes(first_block(&bytes[row * width..])) & low_bytes(width)))
}

fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    input.split_off(..N)?.try_into().ok()
}

fn unpack_numbers(input: &mut &[u8], rows: usize) -> Option<Vec<i64>> {
    let first = i64::from_le_bytes(take(input)?);
    let [shift, width] = take(input)?;
    let unused = i64::BITS.wrapping_sub(8 * u32::from(width));
    let distance = |stored: u128| (stored as i64).wrapping_shl(unused).wrapping_shr(unused).wrapping_shl(shift.into());
    Some(take_words(input, rows, width)?.map(|stored| first.wrapping_add(distance(stored))).collect())
}

fn unpack_texts(input: &mut &[u8], rows: usize) -> Option<BinaryViewArray> {
    let lengths = unpack_numbers(input, rows)?.into_iter().map(|length| length as usize);
    let mut texts = BinaryViewBuilder::with_capacity(rows);
    let [form] = take(input)?;
    if form == PLAIN {
        for length in lengths {
            texts.append_value(input.split_off(..length)?);
        }
        return Some(texts.finish());
    }
    let [skipped, width] = take(input)?;
    let first = u128::from_le_bytes(take(input)?);
    for (stored, length) in take_words(input, rows, width)?.zip(lengths) {
        let difference = match form {
            DIGITS => stored & !HIGH_HALVES | ((stored & HIGH_HALVES) >> 4).wrapping_shl(8 * u32::from(width)),
            _ => stored,
        };
        let word = difference.wrapping_shl(8 * u32::from(skipped)) ^ first ^ ZERO_DIGITS;
        texts.append_value(word.to_le_bytes().get(..length)?);
    }
    Some(texts.finish())
}

fn unpack_values(ty: Type, input: &mut &[u8], rows: usize) -> Option<ArrayRef> {
    if rows == 0 {
        return Some(new_empty_array(&ty.arrow()));
    }
    let mut numbers = || unpack_numbers(input, rows).map(Vec::into_iter);
    Some(match ty {
        Type::Text => Arc::new(unpack_texts(input, rows)?.to_string_view().ok()?),
        Type::Bytes => Arc::new(unpack_texts(input, rows)?),
        Type::Int => Arc::new(Int64Array::from_iter_values(numbers()?)),
        Type::Timestamp => Arc::new(TimestampMicrosecondArray::from_iter_values(numbers()?).with_data_type(ty.arrow())),
        Type::Date => Arc::new(Date32Array::from_iter_values(numbers()?.map(|days| days as i32))),
        Type::Float => {
            Arc::new(Float64Array::from_iter_values(numbers()?.map(|it| f64::from_bits(it.cast_unsigned()))))
        }
        Type::Bool => Arc::new(BooleanArray::from_iter(numbers()?.map(|number| Some(number != 0)))),
        Type::Decimal { .. } => {
            let whole = |(low, high): (i64, i64)| (i128::from(high) << 64).wrapping_add(low.into());
            Arc::new(
                Decimal128Array::from_iter_values(numbers()?.zip(numbers()?).map(whole)).with_data_type(ty.arrow()),
            )
        }
        Type::List(_) | Type::Struct(_) => {
            let mut keys = Keys::default();
            for length in numbers()? {
                keys.push(input.split_off(..length as usize)?);
            }
            keys.decode(&[ty.arrow()])?.pop()?
        }
    })
}

/// Takes a column of so many rows from the front of `input`. Returns `None` if that is not a column of this type.
pub(super) fn unpack(ty: Type, input: &mut &[u8], rows: usize) -> Option<ArrayRef> {
    if take(input)? == [u8::from(false)] {
        return unpack_values(ty, input, rows);
    }
    let valid = BooleanBuffer::new(Buffer::from(input.split_off(..rows.div_ceil(8))?), 0, rows);
    let values = unpack_values(ty, input, valid.count_set_bits())?;
    if values.is_empty() {
        return Some(new_null_array(&ty.arrow(), rows));
    }
    let mut next = 0..;
    let positions = UInt32Array::from_iter(valid.iter().map(|is_valid| if is_valid { next.next() } else { None }));
    arrow_select::take::take(&values, &positions, None).ok()
}
