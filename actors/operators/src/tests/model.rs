//! Random input with restarts, for the steps and for their naive models.

use super::*;

pub(super) const MINUTE: i64 = HOUR / 60;
/// How far the clock advances with each unit. The records' times advance by the same on average.
pub(super) const UNIT_MINUTES: i64 = 7;

#[derive(Clone, Copy, Debug)]
pub(super) struct Record {
    /// The last one stands for NULL, and sorts like it.
    pub(super) key: u8,
    pub(super) minute: i64,
    pub(super) n: Option<i64>,
}

pub(super) const NULL_KEY: u8 = 5;

#[derive(Clone, Debug)]
pub(super) struct Unit {
    /// Restarts with this many groups, after a unit that reached the state and then failed.
    restart: Option<usize>,
    /// Whether its changes are saved only with those of a later unit.
    shares_commit: bool,
    pub(super) records: Vec<Record>,
}

pub(super) fn time(minute: i64) -> String {
    instant(START + minute * MINUTE).to_string()
}

pub(super) fn key(key: u8) -> String {
    if key == NULL_KEY { String::new() } else { format!("k{key}") }
}

pub(super) fn shown(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub(super) fn sum(values: impl Iterator<Item = Option<i64>>) -> Option<i64> {
    values.flatten().reduce(|sum, value| sum + value)
}

pub(super) fn units() -> impl Strategy<Value = Vec<Unit>> {
    let record = (0..=NULL_KEY, prop_oneof![9 => -8..8i64, 1 => -70..0i64], prop::option::weighted(0.9, -5..40i64));
    let unit = (prop::option::weighted(0.3, 1..5usize), any::<bool>(), prop::collection::vec(record, 0..20));
    prop::collection::vec(unit, 1..20).prop_map(|units| {
        let unit = |(number, (restart, shares_commit, records)): (i64, (_, _, Vec<_>))| Unit {
            restart,
            shares_commit,
            records: records
                .into_iter()
                .map(|(key, offset, n)| Record { key, minute: number * UNIT_MINUTES + offset, n })
                .collect(),
        };
        (0..).zip(units).map(unit).collect()
    })
}

pub(super) fn memories() -> impl Strategy<Value = usize> {
    prop::sample::select(vec![0, 10_000, 1 << 30])
}

pub(super) fn cases(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// What each unit gives, and then a flush; each with the number of records that are held after it. The clock starts a
/// year after the records' times, and `steps` stand in a context that is grouped by `key`.
pub(super) fn run(chain: &str, steps: &str, sinks: &str, memory: usize, units: &[Unit]) -> Vec<(Vec<String>, u64)> {
    let app = |groups: usize| {
        format!(
            "chain: [{chain}]\ncontext: [{{ groups: {{ by: [key], count: {groups} }}, steps: [{steps}] }}]\nsinks: {sinks}"
        )
    };
    let mut rig = Rig::on_state(&app(1), Arc::default(), memory);
    let mut given = Vec::new();
    for (number, Unit { restart, shares_commit, records }) in (0..).zip(units) {
        if let Some(groups) = restart {
            rig.commit();
            let lost = (0..40).map(|n| format!("k{},{},{n}", n % 7, time(number * UNIT_MINUTES + 3 * n - 60)));
            let books = rig.books;
            rig.feed(&Vec::from_iter(lost).join(" "));
            rig.books = books;
            rig.restart(&app(*groups));
        }
        rig.shares_commits = *shares_commit;
        let lines =
            records.iter().map(|record| format!("{},{},{}", key(record.key), time(record.minute), shown(record.n)));
        given.push((rig.unit(&Vec::from_iter(lines).join(" ")), rig.routers[0].held()));
        rig.now += UNIT_MINUTES * MINUTE;
    }
    given.push((rig.end(true), rig.routers[0].held()));
    given
}
