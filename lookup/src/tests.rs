use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::*;
use arrow_buffer::BooleanBuffer;
use arrow_schema::{DataType, Field, Schema};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

type Row = (i64, Option<String>);

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// Rows of `id` and `code`, with an exact store and a prefix store on `code`.
fn definition() -> Arc<Definition> {
    let store =
        |matching| StoreDefinition { name: "s".into(), keying: Keying { columns: vec![1], matching }, values: vec![0] };
    let fields = vec![Field::new("id", DataType::Int64, true), Field::new("code", DataType::Utf8View, true)];
    Arc::new(Definition {
        name: "codes".into(),
        schema: Arc::new(Schema::new(fields)),
        identity: Keying { columns: vec![0], matching: Matching::Exact },
        stores: vec![store(Matching::Exact), store(Matching::LongestPrefix)],
    })
}

fn batch(rows: &[Row]) -> RecordBatch {
    let ids = Int64Array::from_iter_values(rows.iter().map(|row| row.0));
    let codes = StringViewArray::from_iter(rows.iter().map(|row| row.1.as_deref()));
    RecordBatch::try_new(definition().schema.clone(), vec![Arc::new(ids), Arc::new(codes)]).unwrap()
}

fn probe(version: &Version, store: usize, codes: &[String]) -> Vec<Option<i64>> {
    let keys: ArrayRef = Arc::new(StringViewArray::from_iter_values(codes));
    let found = version.probe(store, &[keys], &BooleanBuffer::new_set(codes.len()));
    let ids: Vec<_> = found.values[0].as_primitive::<Int64Type>().iter().collect();
    assert!(found.hits.iter().eq(ids.iter().map(Option::is_some)));
    ids
}

fn reopen(storage: &LookupStorage, definition: &Arc<Definition>) -> Result<Version, String> {
    match storage.read(definition).unwrap() {
        Stored::Version(version) => Ok(version),
        Stored::Unfit(why) => Err(why),
        Stored::Nothing => Err("nothing".into()),
    }
}

fn all_distinct<T: Ord>(values: impl Iterator<Item = T>) -> bool {
    let mut seen = std::collections::BTreeSet::new();
    values.into_iter().all(|value| seen.insert(value))
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn stores_agree_with_a_scan_through_updates_deletes_and_restarts(
        first in prop::collection::btree_set("[0-2]{1,5}", 0..90),
        changes in prop::collection::vec(
            (any::<bool>(), any::<bool>(), prop::collection::vec((0..100i64, prop::option::of("[0-2]{1,6}")), 0..4)),
            0..12,
        ),
        probes in prop::collection::vec("[0-3]{0,7}", 60),
    ) {
        let directory = tempfile::tempdir().unwrap();
        let storage = LookupStorage::open(directory.path(), millrace_checkpoint::Access::CreateIfMissing).unwrap();
        let mut model: BTreeMap<i64, Option<String>> = (0..).zip(first.into_iter().map(Some)).collect();
        let mut version = Version::replace(definition(), 1, &[batch(&Vec::from_iter(model.clone()))]).unwrap();
        storage.write(&version, None, 0).unwrap();
        for (is_delete, restart, rows) in changes {
            let mut changed = model.clone();
            let next = if is_delete {
                changed.retain(|id, _| rows.iter().all(|row| row.0 != *id));
                Ok(version.delete(&[batch(&rows).project(&[0]).unwrap()]))
            } else {
                changed.extend(rows.clone());
                version.update(&[batch(&rows)])
            };
            let is_sound =
                all_distinct(changed.values().flatten()) && (is_delete || all_distinct(rows.iter().map(|row| row.0)));
            prop_assert_eq!(next.is_ok(), is_sound);
            if let Ok(next) = next {
                storage.write(&next, None, 0).unwrap();
                (version, model) = (next, changed);
            }
            if restart {
                version = reopen(&storage, &definition()).unwrap();
            }
            let codes = || model.iter().filter_map(|(id, code)| Some((*id, code.as_ref()?)));
            let probes: Vec<String> = probes.iter().cloned().chain(rows.into_iter().filter_map(|row| row.1)).collect();
            let exact = probes.iter().map(|probe| codes().find(|(_, code)| *code == probe).map(|row| row.0));
            let longest = probes.iter().map(|probe| {
                codes().filter(|(_, code)| probe.starts_with(*code)).max_by_key(|row| row.1.len()).map(|row| row.0)
            });
            prop_assert_eq!(probe(&version, 0, &probes), exact.collect::<Vec<_>>());
            prop_assert_eq!(probe(&version, 1, &probes), longest.collect::<Vec<_>>());
            prop_assert_eq!(version.rows(), model.len());
        }
    }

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
    let keys = Keys::encode(batch(&[(1, Some("a".into())), (-1, None)]).columns(), 0..2);
    assert_eq!(keys.get(0), b"\x01\x80\0\0\0\0\0\0\x01\x01b\0");
    assert_eq!(keys.get(1), b"\x01\x7f\xff\xff\xff\xff\xff\xff\xff\x02");
    assert_eq!(key_hash(b""), 0x2d06_8005_38d3_94c2);
}

#[test]
fn a_conflict_names_both_rows() {
    let code = |code: &str| Some(code.to_owned());
    let conflicts = Version::replace(definition(), 1, &[batch(&[(1, code("4")), (2, None), (1, None)])]).err().unwrap();
    assert_eq!(conflicts, [Conflict::RepeatedKey { row: 2, earlier: Some(0), columns: vec!["id".into()] }]);
}

#[test]
fn stored_rows_that_do_not_fit_a_changed_definition_say_why() {
    let directory = tempfile::tempdir().unwrap();
    let storage = LookupStorage::open(directory.path(), millrace_checkpoint::Access::CreateIfMissing).unwrap();
    let without_stores = Arc::new(Definition { stores: Vec::new(), ..(*definition()).clone() });
    let rows = batch(&[(1, Some("4".into())), (2, Some("4".into()))]);
    storage.write(&Version::replace(without_stores.clone(), 1, &[rows]).unwrap(), None, 0).unwrap();
    assert_eq!(reopen(&storage, &definition()).err().unwrap(), "its stored rows have no unique `code`");

    let with_column = |name, data_type| {
        let schema = Arc::new(Schema::new(vec![Field::new(name, data_type, true)]));
        Arc::new(Definition { schema, ..(*without_stores).clone() })
    };
    assert_eq!(reopen(&storage, &with_column("id", DataType::Int64)).unwrap().rows(), 2);
    assert!(reopen(&storage, &with_column("id", DataType::Utf8View)).err().unwrap().contains("`id`"));
}
