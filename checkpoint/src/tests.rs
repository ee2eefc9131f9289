use super::*;

const DAY: i64 = 86_400 * 1_000_000;

fn commit(unit: u64, day: i64, outcome: Outcome, read: u64) -> Commit {
    let identity = FileIdentity { inode: unit, size: 1, changed_at: 0, digest: [unit as u8; 32] };
    let entry = LedgerEntry {
        held: 0,
        unit,
        committed_at: day * DAY,
        input: Some(Input {
            source: "s".into(),
            directory: "in".into(),
            name: b"a.csv".to_vec(),
            identity,
            offset: None,
            known_by: crate::KnownBy::Content,
            fingerprint: Default::default(),
            continues: Default::default(),
        }),
        replay: None,
        received: None,
        handed_on: 0,
        unknown_tags: 0,
        outcome,
        books: Books { read, passed: read, ..Books::default() },
        rejects: Default::default(),
        lookups: Vec::new(),
        outputs: Vec::new(),
        partial: Default::default(),
        steps: Default::default(),
        given_up: Default::default(),
        handling: Default::default(),
        correction: Default::default(),
        postings: Default::default(),
        step_times: Default::default(),
        rules: Default::default(),
    };
    Commit { entry, state: Vec::new(), notes: Vec::new(), replayed: Vec::new() }
}

#[test]
fn every_flipped_bit_and_every_cut_is_noticed() {
    let bytes = codec::encode(&("text", 7u64));
    assert_eq!(codec::decode::<(&str, u64)>(&bytes).unwrap(), ("text", 7));
    for bit in 0..bytes.len() * 8 {
        let mut damaged = bytes.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(matches!(codec::decode::<(&str, u64)>(&damaged), Err(StoreError::Damaged(_))));
        assert!(matches!(codec::decode::<(&str, u64)>(&bytes[..bit / 8]), Err(StoreError::Damaged(_))));
    }
}

#[test]
fn a_later_format_is_refused_by_name() {
    let mut bytes = vec![3, 7];
    bytes.extend(xxhash_rust::xxh3::xxh3_64(&bytes).to_le_bytes());
    assert!(matches!(codec::decode::<u8>(&bytes), Err(StoreError::UnknownFormat { found: 3, .. })));
}

#[test]
fn a_field_that_a_later_format_has_added_has_its_default_in_an_earlier_value() {
    type Later = (u8, codec::Added<u64>, u8);
    let mut earlier = vec![1, 7, 9];
    earlier.extend(xxhash_rust::xxh3::xxh3_64(&earlier).to_le_bytes());
    assert_eq!(codec::decode::<Later>(&earlier).unwrap(), (7, codec::Added(0), 9));
    assert_eq!(codec::encode_key(&(7u8, 9u8)), earlier);
    let later: Later = (7, codec::Added(8), 9);
    assert_eq!(codec::decode::<Later>(&codec::encode(&later)).unwrap(), later);
}

#[test]
fn commits_survive_a_reopen_and_stay_unfinished_until_finished() {
    let directory = tempfile::tempdir().unwrap();
    let store = AppStore::open(directory.path(), Access::CreateIfMissing).unwrap();
    let failed = Outcome::Failed { cause: "cut short".into() };
    let commits = [commit(1, 0, Outcome::Committed, 5), commit(2, 0, failed, 0), commit(3, 0, Outcome::Committed, 0)];
    store.commit(&commits).unwrap();
    store.finish(&[commits[0].entry.unit]).unwrap();
    let id = store.id().unwrap();
    drop(store);

    let store = AppStore::open(directory.path(), Access::CreateIfMissing).unwrap();
    assert_eq!((store.id().unwrap(), store.next_unit().unwrap()), (id, 4));
    assert_eq!(store.unfinished().unwrap(), [commits[1].entry.clone(), commits[2].entry.clone()]);
    let totals = store.totals().unwrap();
    assert_eq!((totals.committed_files, totals.failed_files, totals.records.read), (2, 1, 5));
    // Neither a failed file nor an empty one makes a later one a duplicate.
    assert_eq!([1, 2, 3].map(|unit| store.unit_with(&[unit; 32]).unwrap()), [Some(1), None, None]);
}

#[test]
fn the_ledger_forgets_a_file_after_ninety_days() {
    let directory = tempfile::tempdir().unwrap();
    let store = AppStore::open(directory.path(), Access::CreateIfMissing).unwrap();
    // With a day between commits, the retention clock is one commit behind.
    for day in 0..=91 {
        store.commit(&[commit(day + 1, day as i64, Outcome::Committed, 1)]).unwrap();
        assert_eq!(store.unit_with(&[1; 32]).unwrap(), (day < 91).then_some(1), "day {day}");
    }
    assert_eq!(store.unit_with(&[2; 32]).unwrap(), Some(2));
    assert_eq!(store.unit_named("s", b"a.csv").unwrap(), Some(92));
}

#[test]
fn a_jump_of_the_clock_deletes_nothing_and_blocks_no_later_expiry() {
    let directory = tempfile::tempdir().unwrap();
    let store = AppStore::open(directory.path(), Access::CreateIfMissing).unwrap();
    let known = || Vec::from_iter((1..=4).filter(|unit| store.entry(*unit).unwrap().is_some()));
    for (unit, day) in [(1, 0), (2, 9000), (3, 9000), (4, 1)] {
        store.commit(&[commit(unit, day, Outcome::Committed, 1)]).unwrap();
    }
    assert_eq!(known(), [1, 2, 3, 4]);
    for (unit, day) in [(5, 50), (6, 100), (7, 150)] {
        store.commit(&[commit(unit, day, Outcome::Committed, 1)]).unwrap();
    }
    assert!(known().is_empty());
}

#[test]
fn rejects_are_held_only_with_their_commit() {
    let directory = tempfile::tempdir().unwrap();
    let store = AppStore::open(directory.path(), Access::CreateIfMissing).unwrap();
    let origin = Replay { of_unit: 1, source: "s".into(), name: Vec::new() };
    let kind = Default::default();
    let held = Held { origin, read_at: 0, envelope: Vec::new(), preamble: Vec::new(), records: Vec::new(), kind };
    let first_from = |unit| store.next_held((unit, 0), u64::MAX).unwrap().map(|(at, _)| at.0);
    store.hold((1, 0), &held).unwrap();
    store.commit(&[commit(1, 0, Outcome::Committed, 1)]).unwrap();
    store.hold((2, 0), &held).unwrap();
    store.skip_units(100).unwrap();
    assert_eq!((first_from(0), first_from(2)), (Some(1), None));
}

#[test]
fn steps_do_not_see_each_other_and_memory_behaves_like_disk() {
    let directory = tempfile::tempdir().unwrap();
    let mut store = AppStore::open(directory.path(), Access::CreateIfMissing).unwrap();
    let declare = |step: &str, inherits: Option<&str>| {
        let shape = Shape { frame: String::new(), values: Vec::new() };
        Declaration { step: step.into(), shape, inherits: inherits.map(Into::into) }
    };
    store.declare(&[declare("x", None), declare("xy", None)]).unwrap();
    let put = |key: &[u8]| Change::Put { key: key.to_vec(), value: vec![1] };
    let changes = vec![
        put(b"a\xff1"),
        put(b"b1"),
        put(b"b2"),
        Change::DeleteRange { start: b"a\xff".to_vec(), end: b"a\xff2".to_vec() },
        put(&[LASTING]),
        put(b"a\xff2"),
        Change::Delete { key: b"b1".to_vec() },
    ];
    let mut unit = commit(1, 0, Outcome::Committed, 1);
    unit.state =
        vec![StepChanges { step: "x".into(), changes }, StepChanges { step: "xy".into(), changes: vec![put(b"z")] }];
    let memory = MemoryState::default();
    unit.state.iter().for_each(|state| memory.write_ahead(&state.step, &state.changes).unwrap());
    store.commit(&[unit]).unwrap();
    for reader in [&store as &dyn StateReader, &memory] {
        assert_eq!(reader.list("x", b"a").unwrap(), [(b"\xff2".to_vec(), vec![1])]);
        assert_eq!(["x", "xy"].map(|step| reader.get(step, &[LASTING]).unwrap()), [Some(vec![1]), None]);
        assert_eq!(reader.list("x", b"b").unwrap(), [(b"2".to_vec(), vec![1])]);
    }

    store.declare(&[declare("x", None), declare("renamed", Some("xy"))]).unwrap();
    drop(store);
    let store = AppStore::open(directory.path(), Access::ReadOnly).unwrap();
    assert_eq!(["x", "xy", "renamed"].map(|step| store.list(step, b"").unwrap().len()), [0, 0, 1]);
}

#[test]
#[should_panic(expected = "do not balance")]
fn books_that_do_not_balance_never_commit() {
    let directory = tempfile::tempdir().unwrap();
    let mut unit = commit(1, 0, Outcome::Committed, 2);
    unit.entry.books.passed = 1;
    AppStore::open(directory.path(), Access::CreateIfMissing).unwrap().commit(&[unit]).unwrap();
}
