mod keys;
mod model;

use std::path::Path;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::*;
use arrow_buffer::BooleanBuffer;
use arrow_schema::DataType;
use fastrand::Rng;
use millrace_checkpoint::Access;

use crate::*;
use model::{Kind, Probe, Row};

/// Memory budgets for three cases: resident, on disk without a cache, and on disk with a small cache and the small
/// layers in memory.
const BUDGETS: [usize; 3] = [1 << 30, 0, 2500];

struct Segment {
    kind: Kind,
    definition: Arc<Definition>,
    storage: LookupStorage,
}

fn ints(values: impl Iterator<Item = Option<i64>>) -> ArrayRef {
    Arc::new(Int64Array::from_iter(values))
}

fn texts<'a>(values: impl Iterator<Item = Option<&'a str>>) -> ArrayRef {
    Arc::new(StringViewArray::from_iter(values))
}

impl Segment {
    fn open(directory: &Path, kind: Kind, repeats: Repeats) -> Self {
        let store = |memory| StoreDefinition {
            name: "store".into(),
            matching: kind.matching,
            validity: kind.validity,
            repeats: kind.repeats,
            values: vec![DataType::Int64, DataType::Utf8View],
            has_withdrawals: false,
            memory,
            recipe: String::new(),
        };
        let definition = Definition {
            name: "rows".into(),
            columns: Vec::new(),
            identity: vec![0],
            may_be_empty: Vec::new(),
            repeats,
            stores: BUDGETS.map(store).into(),
            history: 2,
        };
        let storage = LookupStorage::open(directory, Access::CreateIfMissing).unwrap();
        Self { kind, definition: Arc::new(definition), storage }
    }

    fn key<'a>(&self, groups: impl Iterator<Item = Option<&'a str>>, last: ArrayRef) -> Vec<ArrayRef> {
        self.kind.is_grouped.then(|| texts(groups)).into_iter().chain([last]).collect()
    }

    fn store_rows(&self, rows: &[Row]) -> StoreRows {
        let is_span = matches!(self.kind.matching, Matching::Range | Matching::Nested);
        let last = match is_span {
            true => ints(rows.iter().map(|row| row.span[0])),
            false => texts(rows.iter().map(|row| row.text.as_deref())),
        };
        let notes = Vec::from_iter(rows.iter().map(|row| row.note()));
        StoreRows {
            key: self.key(rows.iter().map(|row| row.group), last),
            highest: is_span.then(|| ints(rows.iter().map(|row| row.span[1]))),
            period: [0, 1].map(|end| Some(rows.iter().map(|row| row.period[end]).collect())),
            values: vec![ints(rows.iter().map(|row| Some(row.value))), texts(notes.iter().map(Option::as_deref))],
        }
    }

    fn build(&self, action: Action, rows: &[Row]) -> Result<(Version, Changes), BuildError> {
        let mut builder = Builder::new(&self.storage, &self.definition, action);
        for rows in rows.chunks(7) {
            let columns = [ints(rows.iter().map(|row| Some(row.name))), ints(rows.iter().map(|row| Some(row.value)))];
            match action {
                Action::Delete(_) => builder.add_identities(&columns[..1])?,
                _ => builder.add_rows(&columns, &BUDGETS.map(|_| self.store_rows(rows)))?,
            }
        }
        builder.finish(self.storage.current("rows") + 1, &|_| true)
    }

    fn switch(&self, version: &Version) {
        let (action, origin, changes, provenance, undone) = Default::default();
        self.storage
            .switch(&[Switch { version, loaded_at: 0, action, origin, changes, provenance, undone }], |_| Ok(()))
            .unwrap();
    }

    fn version(&self, number: u64) -> Option<Version> {
        self.storage.version(&self.definition, number).unwrap()
    }

    fn check(&self, version: &Version, rows: &[Row], probes: &[Probe]) {
        let last = match self.kind.matching {
            Matching::Range | Matching::Nested => ints(probes.iter().map(|probe| probe.number)),
            _ => texts(probes.iter().map(|probe| probe.text.as_deref())),
        };
        let key = self.key(probes.iter().map(|probe| probe.group), last);
        let times = probes.iter().map(|probe| probe.time).collect();
        let wanted = BooleanBuffer::collect_bool(probes.len(), |at| at % 9 != 0);
        let asked =
            Probes { key: &key, times: (self.kind.validity != Validity::Always).then_some(&times), wanted: &wanted };
        let answer =
            |(probe, is_wanted)| self.kind.find(rows, probe).filter(|_| is_wanted).map(|row| (row.value, row.note()));
        let expected = Vec::from_iter(probes.iter().zip(&wanted).map(answer));
        // The second time the cache answers.
        let found = [0, 1, 2, 2].map(|store| version.probe(store, asked)).into_iter().chain([version.peek(0, asked)]);
        for (way, Found { hits, values }) in found.map(Result::unwrap).enumerate() {
            let notes = values[1].as_string_view().iter().map(|note| note.map(str::to_owned));
            let found = Vec::from_iter(
                values[0].as_primitive::<Int64Type>().iter().zip(notes).map(|(value, note)| Some((value?, note))),
            );
            assert_eq!(found, expected, "way {way} of {:?}", self.kind);
            assert!(hits.iter().eq(expected.iter().map(Option::is_some)));
        }
        let mut scanned: Vec<i64> = Vec::new();
        let scan = version.scan(|batch| {
            scanned.extend(
                batch.decode(&[DataType::Int64, DataType::Int64]).unwrap()[1].as_primitive::<Int64Type>().values(),
            );
            Ok::<_, BuildError>(())
        });
        assert_eq!(scan.map(|()| scanned).unwrap(), Vec::from_iter(rows.iter().map(|row| row.value)));
        let keyed = rows.iter().filter(|row| self.kind.has_key(row)).count();
        assert_eq!((version.rows(), version.store_status(1).rows), (rows.len() as u64, keyed as u64));
    }
}

fn check_pairs([earlier, later]: [&Version; 2], rows: [&[Row]; 2]) {
    let encoded = |row: &Row| {
        let columns = [row.name, row.value].map(|value| ints([Some(value)].into_iter()));
        Keys::encode(&columns, 0..1).get(0).to_vec()
    };
    let names = std::collections::BTreeSet::from_iter(rows.concat().iter().map(|row| row.name));
    let expected = names.iter().map(|name| rows.map(|rows| rows.iter().find(|row| row.name == *name).map(encoded)));
    let mut found = Vec::new();
    let keep = |pair: RowPair| {
        found.push(pair.map(|row| row.map(<[u8]>::to_vec)));
        Ok::<_, millrace_checkpoint::StoreError>(())
    };
    later.pair_rows(earlier, keep).unwrap();
    assert_eq!(found, Vec::from_iter(expected));
}

#[derive(Default)]
struct Coverage {
    refused: usize,
    stacked: usize,
    hits: u64,
}

fn follow_the_model(kind: Kind, rng: &mut Rng, coverage: &mut Coverage) {
    let directory = tempfile::tempdir().unwrap();
    let repeats = rng.choice([Repeats::Fail, Repeats::First, Repeats::Last]).unwrap();
    let mut segment = Segment::open(directory.path(), kind, repeats);
    let mut history: Vec<Vec<Row>> = Vec::new();
    let mut current: Option<Version> = None;
    for turn in 0..14 {
        let roll = if current.is_none() { 0 } else { rng.usize(..12) };
        let rows = history.last().cloned().unwrap_or_default();
        let (action, base) = match (roll, &current) {
            (1..=7, Some(version)) => (Action::Update(version), rows.clone()),
            (8..=10, Some(version)) => (Action::Delete(version), rows.clone()),
            _ => (Action::Replace, Vec::new()),
        };
        let count = if base.is_empty() { rng.usize(..150) } else { rng.usize(..6).pow(2) };
        let mut load = Vec::from_iter((0..count).map(|_| kind.row(rng)));
        if turn == 0 || rng.usize(..4) != 0 {
            load = kind.sound_part(&base, load, repeats);
        }
        let (next, expected) = match action {
            _ if roll == 11 && history.len() > 1 => {
                let earlier = segment.version(history.len() as u64 - 1).unwrap().renumbered(history.len() as u64 + 1);
                (Some(earlier), Some(history[history.len() - 2].clone()))
            }
            Action::Delete(_) => {
                let left = Vec::from_iter(base.into_iter().filter(|row| load.iter().all(|gone| gone.name != row.name)));
                let (version, changes) = segment.build(action, &load).unwrap();
                assert_eq!(changes.removed as usize, rows.len() - left.len());
                (Some(version), Some(left))
            }
            _ => (segment.build(action, &load).ok().map(|(version, _)| version), kind.apply(&base, &load, repeats)),
        };
        assert_eq!(next.is_some(), expected.is_some(), "{kind:?}, turn {turn}");
        let probes = Vec::from_iter((0..120).map(|_| Probe::random(rng)));
        if let Some((next, expected)) = next.zip(expected) {
            current.iter().for_each(|current| next.warm_like(current).unwrap());
            current.iter().for_each(|current| check_pairs([current, &next], [&rows, &expected]));
            segment.switch(&next);
            segment.storage.collect().unwrap();
            // A unit that has pinned the old version still sees it.
            current.replace(next).iter().for_each(|pinned| segment.check(pinned, &rows, &probes[..20]));
            history.push(expected);
        } else {
            coverage.refused += 1;
        }
        match rng.usize(..10) {
            0 => segment.storage.reopen().unwrap(),
            1 => {
                drop((current, segment));
                segment = Segment::open(directory.path(), kind, repeats);
                current = segment.version(history.len() as u64);
            }
            _ => {}
        }
        let version = current.as_ref().unwrap();
        segment.check(version, history.last().unwrap(), &probes);
        coverage.stacked += usize::from(version.layers.len() > 2);
        coverage.hits += version.store_status(0).hits;
    }
    segment.storage.verify().unwrap();
}

#[test]
fn every_kind_of_store_agrees_with_a_scan_through_loads_rollbacks_and_restarts() {
    let kinds = Kind::all();
    std::thread::scope(|threads| {
        // Most of the time goes into waiting for syncs.
        for (seed, kinds) in (1..).zip(kinds.chunks(9)) {
            threads.spawn(move || {
                let mut rng = Rng::with_seed(seed);
                let mut coverage = Coverage::default();
                kinds.iter().for_each(|kind| follow_the_model(*kind, &mut rng, &mut coverage));
                assert!(coverage.refused > 0 && coverage.stacked > 0 && coverage.hits > 1000, "the cases are too tame");
            });
        }
    });
}

const PLAIN: Kind =
    Kind { matching: Matching::Exact, validity: Validity::Always, repeats: Repeats::Fail, is_grouped: false };

fn plain(rows: &[(i64, &str)]) -> Vec<Row> {
    let row = |(name, text): &(i64, &str)| Row { name: *name, text: Some(text.to_string()), ..Row::default() };
    rows.iter().map(row).collect()
}

#[test]
fn a_clash_names_both_rows() {
    let directory = tempfile::tempdir().unwrap();
    let segment = Segment::open(directory.path(), PLAIN, Repeats::Fail);
    let flaws = |action, rows: &[(i64, &str)]| match segment.build(action, &plain(rows)) {
        Err(BuildError::Flawed(rows)) => Vec::from_iter(rows.into_iter().map(|row| (row.row, row.store, row.flaw))),
        _ => Vec::new(),
    };
    assert_eq!(
        flaws(Action::Replace, &[(1, "a"), (2, "b"), (1, "c"), (3, "b")]),
        [(2, None, Flaw::Clash(0)), (3, Some(0), Flaw::Clash(1))]
    );
    let (first, _) = segment.build(Action::Replace, &plain(&[(1, "a"), (2, "b")])).unwrap();
    assert_eq!(flaws(Action::Update(&first), &[(4, "d"), (3, "a")]), [(1, Some(0), Flaw::ClashWithStored(0))]);
    assert_eq!(flaws(Action::Update(&first), &[(1, "b"), (2, "a")]), []);
}

#[test]
fn a_layer_goes_when_no_kept_version_has_it_and_nobody_holds_it() {
    let directory = tempfile::tempdir().unwrap();
    let segment = Segment::open(directory.path(), PLAIN, Repeats::Fail);
    let load = || segment.build(Action::Replace, &plain(&[(1, "a")])).unwrap().0;
    let pinned = load();
    segment.switch(&pinned);
    (0..3).for_each(|_| segment.switch(&load()));
    let unused = load().layers[0].id;
    let is_stored = |layer: u64| {
        segment.storage.collect().unwrap();
        let open = segment.storage.open_segment(&segment.definition);
        open.handle.database().unwrap().first_key(&layer::layer_prefix(layer), &[]).unwrap().is_some()
    };
    assert_eq!([1, 2, 3, 4].map(|number| segment.version(number).is_some()), [false, true, true, true]);
    assert_eq!([0, 1, unused].map(is_stored), [true, true, false]);
    drop(pinned);
    assert_eq!([0, 1].map(is_stored), [false, true]);
}

#[test]
fn the_cache_keeps_misses_too_and_stays_within_its_budget() {
    let directory = tempfile::tempdir().unwrap();
    let segment = Segment::open(directory.path(), PLAIN, Repeats::Fail);
    let keys = Vec::from_iter((0..200).map(|key| key.to_string()));
    let (version, _) =
        segment.build(Action::Replace, &plain(&Vec::from_iter((0..60).zip(keys.iter().map(|key| &**key))))).unwrap();
    let probe = |keys: &[String]| {
        let key = [texts(keys.iter().map(|key| Some(&**key)))];
        let wanted = BooleanBuffer::new_set(keys.len());
        version.probe(2, Probes { key: &key, times: None, wanted: &wanted }).unwrap();
        version.store_status(2)
    };
    probe(&keys[59..61]);
    let StoreStatus { is_resident, hits, misses, disk_reads, .. } = probe(&keys[59..61]);
    assert_eq!((is_resident, hits, misses, disk_reads), (false, 2, 2, 2));
    let status = probe(&keys);
    assert_eq!(status.disk_reads, 200, "only the two keys from before are known");
    assert!((BUDGETS[2] as u64 / 2..=BUDGETS[2] as u64).contains(&status.memory_bytes), "{status:?}");
}

#[test]
fn the_stored_form_of_an_item_never_changes() {
    let mut bytes = Vec::new();
    item::Item::of_key(b"k", 100, b"v").write(&mut bytes);
    item::Item { low: b"a", high: b"b", period: [1, 2], id: 1, values: b"" }.write(&mut bytes);
    assert_eq!(bytes, b"\x01\0\x01kv\xc8\x01\x01\x01\0ab\x03\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0");
}
