//! Encodes rows of key columns as bytes that sort like the values. NULLs are equal to each other, and sort last.
//!
//! Stored state holds these bytes and their hashes, so the encoding must never change. Arrow's row format makes no such
//! promise.

mod nested;

use std::sync::Arc;

use arrow_array::builder::BinaryViewBuilder;
use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, BinaryViewArray, BooleanArray, LargeStringArray, PrimitiveArray,
    StringViewArray,
};
use arrow_buffer::{BooleanBuffer, NullBuffer, NullBufferBuilder, OffsetBuffer};
use arrow_schema::DataType;

use crate::warm_slice;
use nested::Nested;

const VALUE: u8 = 1;
const NULL: u8 = 2;
/// Terminates text, bytes and lists. Text is stored with one added to each byte, which cannot overflow in UTF-8.
const END: u8 = 0;
/// Precedes each byte of a `bytes` value.
const MORE: u8 = 1;
/// Arrow stores text up to this length inside its view. The view of a longer text has a buffer and an offset.
const MAX_INLINE_BYTES: usize = 12;
const ONES: u128 = u128::from_le_bytes([1; 16]);

#[derive(Clone, Debug)]
pub struct Keys {
    bytes: Vec<u8>,
    /// Key `i` is `bytes[offsets[i]..offsets[i + 1]]`.
    offsets: Vec<usize>,
}

impl Default for Keys {
    fn default() -> Self {
        Self { bytes: Vec::new(), offsets: vec![0] }
    }
}

impl<'a> FromIterator<&'a [u8]> for Keys {
    fn from_iter<I: IntoIterator<Item = &'a [u8]>>(keys: I) -> Self {
        let mut all = Self::default();
        keys.into_iter().for_each(|key| all.push(key));
        all
    }
}

enum Column<'a> {
    Text(&'a StringViewArray),
    Bytes(&'a BinaryViewArray),
    Bool(&'a BooleanArray),
    Int(&'a [i64]),
    Date(&'a [i32]),
    Decimal(&'a [i128]),
    Float(&'a [f64]),
    Nested(Box<Nested<'a>>),
}

impl<'a> Column<'a> {
    fn of(array: &'a ArrayRef) -> Self {
        match array.data_type() {
            DataType::Utf8View => Self::Text(array.as_string_view()),
            DataType::BinaryView => Self::Bytes(array.as_binary_view()),
            DataType::Boolean => Self::Bool(array.as_boolean()),
            DataType::Int64 => Self::Int(array.as_primitive::<Int64Type>().values()),
            DataType::Timestamp(..) => Self::Int(array.as_primitive::<TimestampMicrosecondType>().values()),
            DataType::Date32 => Self::Date(array.as_primitive::<Date32Type>().values()),
            DataType::Decimal128(..) => Self::Decimal(array.as_primitive::<Decimal128Type>().values()),
            DataType::Float64 => Self::Float(array.as_primitive::<Float64Type>().values()),
            _ => Self::Nested(Box::new(Nested::of(array))),
        }
    }

    #[inline(always)]
    fn write(&self, row: usize, out: &mut Vec<u8>) {
        match self {
            Self::Text(array) => write_text(array, row, out),
            Self::Bytes(array) => {
                out.extend(array.value(row).iter().flat_map(|byte| [MORE, *byte]));
                out.push(END);
            }
            Self::Bool(array) => out.push(array.value(row).into()),
            Self::Int(values) => out.extend_from_slice(&(values[row] ^ i64::MIN).to_be_bytes()),
            Self::Date(values) => out.extend_from_slice(&(values[row] ^ i32::MIN).to_be_bytes()),
            Self::Decimal(values) => out.extend_from_slice(&(values[row] ^ i128::MIN).to_be_bytes()),
            Self::Float(values) => {
                // Adding zero turns -0.0 into 0.0.
                let bits = flip_negative((values[row] + 0.0).to_bits().cast_signed());
                out.extend_from_slice(&(bits ^ i64::MIN).to_be_bytes());
            }
            Self::Nested(nested) => nested.write(row, out),
        }
    }
}

struct NullableColumn<'a> {
    column: Column<'a>,
    nulls: Option<&'a NullBuffer>,
}

impl<'a> NullableColumn<'a> {
    fn of(array: &'a ArrayRef) -> Self {
        Self { column: Column::of(array), nulls: array.nulls().filter(|nulls| nulls.null_count() > 0) }
    }

    #[inline(always)]
    fn write(&self, row: usize, out: &mut Vec<u8>) {
        if self.nulls.is_some_and(|nulls| nulls.is_null(row)) {
            out.push(NULL);
        } else {
            out.push(VALUE);
            self.column.write(row, out);
        }
    }
}

/// Works on 16 bytes at a time and drops the excess, which is far quicker than copying a varying length.
#[inline(always)]
fn write_text(array: &StringViewArray, row: usize, out: &mut Vec<u8>) {
    let view = array.views()[row];
    let mut length = view as u32 as usize;
    let mut last = view >> 32;
    if length > MAX_INLINE_BYTES {
        let mut rest = &array.data_buffers()[(view >> 64) as u32 as usize][(view >> 96) as usize..];
        while length >= 16 {
            out.extend_from_slice(&(u128::from_le_bytes(first_block(rest)) + ONES).to_le_bytes());
            rest = &rest[16..];
            length -= 16;
        }
        last = u128::from_le_bytes(first_block(rest));
    }
    // The mask leaves `END` behind the text.
    out.extend_from_slice(&(last.wrapping_add(ONES) & low_bytes(length)).to_le_bytes());
    out.truncate(out.len() - 16 + length + 1);
}

/// The first 16 bytes, padded with zeroes.
#[inline(always)]
pub fn first_block(bytes: &[u8]) -> [u8; 16] {
    bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut block = [0; 16];
        block[..bytes.len()].copy_from_slice(bytes);
        block
    })
}

/// A mask for the low `count` bytes, up to 16.
#[inline(always)]
pub fn low_bytes(count: usize) -> u128 {
    static MASKS: [u128; 17] = {
        let mut masks = [u128::MAX; 17];
        let mut count = 0;
        while count < 16 {
            masks[count] = (1 << (8 * count)) - 1;
            count += 1;
        }
        masks
    };
    MASKS[count.min(16)]
}

/// Makes a float's bits sort like the float. It is its own inverse.
fn flip_negative(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

impl Keys {
    /// The complete encoding of a NULL.
    pub const NULL: u8 = NULL;

    pub fn with_capacity(keys: usize, bytes: usize) -> Self {
        let mut offsets = Vec::with_capacity(keys + 1);
        offsets.push(0);
        Self { bytes: Vec::with_capacity(bytes), offsets }
    }

    /// The key of one `int`.
    pub fn int(value: i64) -> [u8; 9] {
        let mut key = [VALUE; 9];
        key[1..].copy_from_slice(&(value ^ i64::MIN).to_be_bytes());
        key
    }

    /// The keys of `rows`, in that order.
    pub fn encode(columns: &[ArrayRef], rows: impl ExactSizeIterator<Item = usize>) -> Self {
        let columns = Vec::from_iter(columns.iter().map(NullableColumn::of));
        let Self { mut bytes, mut offsets } = Self::with_capacity(rows.len(), rows.len() * columns.len() * 18 + 16);
        for row in rows {
            for column in &columns {
                column.write(row, &mut bytes);
            }
            offsets.push(bytes.len());
        }
        Self { bytes, offsets }
    }

    /// A key for each row. That of a row which is not `live` is empty.
    pub fn encode_live(columns: &[ArrayRef], live: &BooleanBuffer) -> Self {
        let columns = Vec::from_iter(columns.iter().map(NullableColumn::of));
        let Self { mut bytes, mut offsets } =
            Self::with_capacity(live.len(), live.count_set_bits() * columns.len() * 18 + 16);
        for (row, is_live) in live.iter().enumerate() {
            if is_live {
                columns.iter().for_each(|column| column.write(row, &mut bytes));
            }
            offsets.push(bytes.len());
        }
        Self { bytes, offsets }
    }

    pub fn push(&mut self, key: &[u8]) {
        self.bytes.extend_from_slice(key);
        self.offsets.push(self.bytes.len());
    }

    /// Adds what `write` appends.
    #[inline]
    pub fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.bytes);
        self.offsets.push(self.bytes.len());
    }

    /// Adds the key of one list, given the key of each of its entries.
    pub fn push_list<'e>(&mut self, entries: impl Iterator<Item = &'e [u8]>) {
        self.bytes.push(VALUE);
        entries.for_each(|entry| self.bytes.extend_from_slice(entry));
        self.push(&[END]);
    }

    /// The size of all keys together.
    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Prefetches all keys.
    pub fn warm(&self) {
        warm_slice(&self.bytes);
        warm_slice(&self.offsets);
    }

    pub fn count(&self) -> usize {
        self.offsets.len() - 1
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        &self.bytes[self.offsets[index]..self.offsets[index + 1]]
    }

    /// The key's first 16 bytes, padded with zeroes, as a number that sorts like them.
    #[inline]
    pub(crate) fn start(&self, index: usize) -> u128 {
        let [start, end] = [self.offsets[index], self.offsets[index + 1]];
        (u128::from_le_bytes(first_block(&self.bytes[start..])) & low_bytes(end - start)).swap_bytes()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.offsets.windows(2).map(|ends| &self.bytes[ends[0]..ends[1]])
    }

    /// Decodes the keys into columns. `None` if they were not encoded from columns of these types.
    pub fn decode(&self, types: &[DataType]) -> Option<Vec<ArrayRef>> {
        let mut rests: Vec<&[u8]> = self.iter().collect();
        types.iter().map(|data_type| decode_column(&mut rests, data_type)).collect()
    }
}

/// Decodes one column from the front of every key.
fn decode_column(rests: &mut [&[u8]], data_type: &DataType) -> Option<ArrayRef> {
    let int = |bytes| i64::from_be_bytes(bytes) ^ i64::MIN;
    match data_type {
        DataType::Int64 => fixed::<Int64Type, 8>(rests, data_type, int),
        DataType::Timestamp(..) => fixed::<TimestampMicrosecondType, 8>(rests, data_type, int),
        DataType::Date32 => fixed::<Date32Type, 4>(rests, data_type, |bytes| i32::from_be_bytes(bytes) ^ i32::MIN),
        DataType::Decimal128(..) => {
            fixed::<Decimal128Type, 16>(rests, data_type, |bytes| i128::from_be_bytes(bytes) ^ i128::MIN)
        }
        DataType::Float64 => {
            fixed::<Float64Type, 8>(rests, data_type, |bytes| f64::from_bits(flip_negative(int(bytes)).cast_unsigned()))
        }
        DataType::Boolean => {
            let values = rests.iter_mut().map(|rest| take_value(rest, |rest| Some(*rest.split_off_first()? == 1)));
            Some(Arc::new(values.collect::<Option<BooleanArray>>()?))
        }
        DataType::Utf8View => decode_texts(rests),
        DataType::BinaryView => {
            let mut builder = BinaryViewBuilder::with_capacity(rests.len());
            for rest in rests {
                builder.append_option(take_value(rest, |rest| {
                    let mut bytes = Vec::new();
                    while *rest.split_off_first()? == MORE {
                        bytes.push(*rest.split_off_first()?);
                    }
                    Some(bytes)
                })?);
            }
            Some(Arc::new(builder.finish()))
        }
        DataType::ListView(entry) => nested::decode_lists(rests, entry),
        DataType::Struct(members) => nested::decode_structs(rests, members),
        _ => None,
    }
}

/// The length of the text at the front. It looks at 16 bytes at a time.
#[inline]
fn text_length(bytes: &[u8]) -> Option<usize> {
    let end_in = |at: usize| {
        let block = u128::from_le_bytes(first_block(&bytes[at..]));
        let ends = block.wrapping_sub(ONES) & !block & ONES << 7;
        (ends != 0).then(|| at + ends.trailing_zeros() as usize / 8)
    };
    (0..bytes.len()).step_by(16).find_map(end_in).filter(|length| *length < bytes.len())
}

/// Gathers the texts in one buffer, so that they are checked for UTF-8 at once.
fn decode_texts(rests: &mut [&[u8]]) -> Option<ArrayRef> {
    let mut bytes = Vec::with_capacity(16 * rests.len());
    let mut offsets = Vec::with_capacity(rests.len() + 1);
    let mut nulls = NullBufferBuilder::new(rests.len());
    offsets.push(0);
    for rest in rests {
        let text = take_value(rest, |rest| {
            let length = text_length(rest)?;
            let end = bytes.len() + length;
            (0..length).step_by(16).for_each(|at| bytes.extend_from_slice(&first_block(&rest[at..])));
            bytes.truncate(end);
            rest.split_off(..=length)
        })?;
        nulls.append(text.is_some());
        offsets.push(bytes.len() as i64);
    }
    bytes.iter_mut().for_each(|byte| *byte = byte.wrapping_sub(1));
    let texts = LargeStringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls.finish()).ok()?;
    let views = StringViewArray::from(&texts);
    // Short texts are in their views, so the buffer is then of no use.
    Some(Arc::new(if views.total_buffer_bytes_used() == 0 { views.gc() } else { views }))
}

/// The outer `None` is a key that ends too soon; the inner one is NULL.
fn take_value<'a, T>(rest: &mut &'a [u8], read: impl FnOnce(&mut &'a [u8]) -> Option<T>) -> Option<Option<T>> {
    if *rest.split_off_first()? == NULL { Some(None) } else { read(rest).map(Some) }
}

fn fixed<T: ArrowPrimitiveType, const WIDTH: usize>(
    rests: &mut [&[u8]],
    data_type: &DataType,
    read: impl Fn([u8; WIDTH]) -> T::Native,
) -> Option<ArrayRef> {
    let values =
        rests.iter_mut().map(|rest| take_value(rest, |rest| Some(read(rest.split_off(..WIDTH)?.try_into().ok()?))));
    Some(Arc::new(values.collect::<Option<PrimitiveArray<T>>>()?.with_data_type(data_type.clone())))
}
