//! Any column comes back from its packed form as it was.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, BinaryViewArray, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array, StringViewArray,
    TimestampMicrosecondArray, UInt32Array,
};
use arrow_buffer::BooleanBuffer;
use fastrand::Rng;
use millrace_formats::Type;

use super::columns::{Packer, unpack};
use super::table::RecordList;

const DECIMAL: Type = Type::Decimal { precision: 38, scale: 4 };

/// Numbers that are as alike as those of a batch, or that span the whole range.
fn numbers(rng: &mut Rng, rows: usize) -> Vec<i64> {
    let base = rng.i64(..) >> rng.u32(..64);
    let unused_bits = rng.u32(..=64);
    let step = [1, 2, 1000, 1_000_000][rng.usize(..4)];
    let distance = |rng: &mut Rng| rng.u64(..).checked_shr(unused_bits).unwrap_or(0).cast_signed().wrapping_mul(step);
    (0..rows).map(|_| base.wrapping_add(distance(rng))).collect()
}

fn texts(rng: &mut Rng, rows: usize) -> Vec<String> {
    let alphabet = Vec::from_iter(["0123456789", "09:?", "ab0\0", "é0x"][rng.usize(..4)].chars());
    let prefix = &"4917-abcdefghijk"[..rng.usize(..=16)];
    let longest = rng.usize(..=18 - prefix.len());
    let shortest = if rng.bool() { longest } else { 0 };
    let text = |_| {
        let length = rng.usize(shortest..=longest);
        prefix.chars().chain((0..length).map(|_| alphabet[rng.usize(..alphabet.len())])).collect()
    };
    (0..rows).map(text).collect()
}

fn column(rng: &mut Rng, ty: Type, rows: usize) -> ArrayRef {
    let values = numbers(rng, rows).into_iter();
    match ty {
        Type::Text => Arc::new(StringViewArray::from_iter_values(texts(rng, rows))),
        Type::Bytes => Arc::new(BinaryViewArray::from_iter_values(texts(rng, rows))),
        Type::Int => Arc::new(Int64Array::from_iter_values(values)),
        Type::Timestamp => Arc::new(TimestampMicrosecondArray::from_iter_values(values).with_data_type(ty.arrow())),
        Type::Date => Arc::new(Date32Array::from_iter_values(values.map(|days| days as i32))),
        Type::Float => Arc::new(Float64Array::from_iter_values(values.map(|value| value as f64 / 7.0))),
        Type::Bool => Arc::new(BooleanArray::from_iter(values.map(|value| Some(value % 2 == 0)))),
        _ => {
            let factor = [1, -1, i128::from(i64::MAX)][rng.usize(..3)];
            let values = values.map(|value| i128::from(value) * factor);
            Arc::new(Decimal128Array::from_iter_values(values).with_data_type(ty.arrow()))
        }
    }
}

#[test]
fn packed_columns_come_back_unchanged_and_a_cut_one_is_refused() {
    let mut packer = Packer::default();
    for seed in 0..4000 {
        let rng = &mut Rng::with_seed(seed);
        let types = [Type::Text, Type::Bytes, Type::Int, Type::Timestamp, Type::Date, Type::Float, Type::Bool, DECIMAL];
        let ty = types[seed as usize % types.len()];
        let length = rng.u32(1..80);
        let null_share = [0.0, 0.3, 1.0][rng.usize(..3)];
        let nullable = UInt32Array::from_iter((0..length).map(|row| (rng.f64() >= null_share).then_some(row)));
        let values = arrow_select::take::take(&column(rng, ty, length as usize), &nullable, None).unwrap();
        let rows = Vec::from_iter((0..length).filter(|_| rng.u8(..4) > 0));
        let mut bytes = Vec::new();
        packer.pack(ty, &values, &rows, &mut bytes);

        let mut input = &bytes[..];
        let expected = arrow_select::take::take(&values, &UInt32Array::from(rows.clone()), None).unwrap();
        assert_eq!(&unpack(ty, &mut input, rows.len()).unwrap(), &expected, "seed {seed}");
        assert!(input.is_empty(), "seed {seed}");
        assert!(unpack(ty, &mut &bytes[..bytes.len() - 1], rows.len()).is_none(), "seed {seed}");
    }
}

#[test]
fn a_phone_number_takes_half_a_byte_for_each_digit_that_varies() {
    let numbers = (0..1000).map(|row| format!("491700{:06}", row * 997));
    let column: ArrayRef = Arc::new(StringViewArray::from_iter_values(numbers));
    let mut bytes = Vec::new();
    Packer::default().pack(Type::Text, &column, &Vec::from_iter(0..1000), &mut bytes);
    assert_eq!(bytes.len() / 1000, 3);
}

#[test]
fn a_list_of_records_finds_the_place_of_each_in_all_of_its_forms() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let share = [0.01, 0.5, 1.0][seed as usize % 3];
        // The negation sets the bits past the end, and the slice moves the start.
        let bits = !&BooleanBuffer::collect_bool(rng.usize(4..300), |_| rng.f64() >= share);
        let bits = bits.slice(3, bits.len() - 3);
        let list = RecordList::of_bits(&bits);
        let records = Vec::from_iter(bits.set_indices_u32());
        assert_eq!(list.to_vec(), records, "seed {seed}");
        for record in 0..bits.len() as u32 + 70 {
            let places = Vec::from_iter(records.iter().position(|known| *known == record));
            assert_eq!(Vec::from_iter(list.places_of(record)), places, "seed {seed}");
        }
    }
}
