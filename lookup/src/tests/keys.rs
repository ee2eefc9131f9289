use std::sync::Arc;

use arrow_array::*;
use arrow_schema::DataType;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{Keys, key_hash};

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn keys_sort_like_their_values_and_decode_to_them(
        rows in prop::collection::vec(
            (prop::option::of("(a{9}|a{14}|a{29})?[\u{0}aé\u{10ffff}]{0,3}"), prop::collection::vec(0..3u8, 0..3), -2..2i64, -1e3..1e3f64),
            1..40,
        ),
    ) {
        let columns: Vec<ArrayRef> = vec![
            Arc::new(StringViewArray::from_iter(rows.iter().map(|row| row.0.as_deref()))),
            Arc::new(BinaryViewArray::from_iter_values(rows.iter().map(|row| &row.1))),
            Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.2))),
            Arc::new(Float64Array::from_iter_values(rows.iter().map(|row| row.3))),
            Arc::new(Decimal128Array::from_iter_values(rows.iter().map(|row| row.2.into()))),
            Arc::new(Date32Array::from_iter_values(rows.iter().map(|row| row.2 as i32))),
            Arc::new(BooleanArray::from_iter(rows.iter().map(|row| Some(row.2 < 0)))),
        ];
        let keys = Keys::encode(&columns, 0..rows.len());
        let types: Vec<DataType> = columns.iter().map(|column| column.data_type().clone()).collect();
        prop_assert_eq!(keys.decode(&types).unwrap(), columns);
        for (a, key_a) in rows.iter().zip(keys.iter()) {
            for (b, key_b) in rows.iter().zip(keys.iter()) {
                prop_assert_eq!((a.0.is_none(), a).partial_cmp(&(b.0.is_none(), b)), Some(key_a.cmp(key_b)));
            }
        }
    }
}

#[test]
fn the_key_encoding_and_its_hash_never_change() {
    let columns: [ArrayRef; 2] =
        [Arc::new(Int64Array::from(vec![1, -1])), Arc::new(StringViewArray::from(vec![Some("a"), None]))];
    let keys = Keys::encode(&columns, 0..2);
    assert_eq!(keys.get(0), b"\x01\x80\0\0\0\0\0\0\x01\x01b\0");
    assert_eq!(keys.get(1), b"\x01\x7f\xff\xff\xff\xff\xff\xff\xff\x02");
    assert_eq!(key_hash(b""), 0x2d06_8005_38d3_94c2);
}
