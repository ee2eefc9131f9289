//! `running`, `stitch` and `custom`, against naive models.

use millrace_formats::Type;

use super::model::*;
use super::*;

/// The minutes after which a key expires.
const LIFE: i64 = 12;

/// Gives each record of a key the numbers so far, and refuses 13.
struct Listing;

impl CustomStep for Listing {
    fn inputs(&self) -> Vec<Type> {
        vec![Type::Int]
    }

    fn outputs(&self) -> Vec<(&'static str, Type)> {
        vec![("list", Type::Text)]
    }

    fn apply(&self, inputs: &[Value], state: &mut Vec<u8>) -> Result<Vec<Value>, String> {
        let number = if let [Value::Int(number)] = inputs { *number } else { 0 };
        state.extend(format!("+{number}").bytes());
        match number {
            13 => Err("unlucky".into()),
            99 => Ok(vec![Value::Int(0)]),
            _ => Ok(vec![Value::Text(String::from_utf8(state.clone()).unwrap())]),
        }
    }
}

/// For each unit, the `row` that each record makes of its key's records so far. Those with 13 are rejected.
fn running_model(units: &[Unit], row: impl Fn(&[Record]) -> String) -> Vec<(Vec<String>, u64)> {
    let mut keys = BTreeMap::<u8, Vec<Record>>::new();
    let mut newest = i64::MIN;
    let mut given = Vec::new();
    for unit in units {
        let mut rows = Vec::new();
        let mut rejects = Vec::new();
        for (number, record) in (1..).zip(&unit.records) {
            newest = newest.max(record.minute);
            if record.n == Some(13) {
                rejects.push(format!("expression: {number}"));
            } else {
                keys.entry(record.key).or_default().push(*record);
                rows.push(format!("out: {},{}", key(record.key), row(&keys[&record.key])));
            }
        }
        keys.retain(|_, records| records.iter().any(|record| record.minute + LIFE > newest));
        given.push(([rows, rejects].concat(), 0));
    }
    given.push(Default::default());
    given
}

/// A row, preceded by what it sorts by.
type Ranked = ((i64, u8, usize), String);

/// A key's records, how many of them interim rows have included, and the time of the last such row.
#[derive(Default)]
struct Open {
    records: Vec<Record>,
    told: usize,
    told_at: Option<i64>,
}

impl Open {
    fn last(&self) -> i64 {
        self.records.iter().map(|record| record.minute).max().unwrap()
    }

    fn row(&self, status: &str, is_total: bool) -> Ranked {
        let new = &self.records[if is_total { 0 } else { self.told }..];
        let first = self.records.iter().map(|record| record.minute).min();
        let total = shown(sum(new.iter().map(|record| record.n)));
        let owner = self.records[0].key;
        let most = shown(self.records.iter().filter_map(|record| record.n).max());
        let kinds = BTreeSet::from_iter(self.records.iter().filter_map(|record| record.n)).len();
        let order = 4 * self.records.len()
            + ["interim", "complete", "incomplete"].iter().position(|known| *known == status).unwrap();
        (
            (self.last(), owner, order),
            format!("out: {},{},{total},{most},{},{kinds},{status}", key(owner), new.len(), time(first.unwrap())),
        )
    }
}

fn stitch_model(units: &[Unit], interim: Option<i64>, is_total: bool) -> Vec<(Vec<Ranked>, u64)> {
    let mut keys = BTreeMap::<u8, Open>::new();
    let mut newest = i64::MIN;
    let mut given = Vec::new();
    for unit in units.iter().map(Some).chain([None]) {
        let mut rows = Vec::new();
        for record in unit.iter().flat_map(|unit| &unit.records) {
            let open = keys.entry(record.key).or_default();
            open.records.push(*record);
            newest = newest.max(record.minute);
            let since = open.told_at.or(open.records.iter().map(|record| record.minute).min()).unwrap();
            if open.records.len() >= 3 && open.records.iter().any(|record| record.n > Some(34)) {
                rows.push(keys.remove(&record.key).unwrap().row("complete", is_total));
            } else if interim.is_some_and(|interim| open.last() - since >= interim) {
                rows.push(open.row("interim", is_total));
                open.told = open.records.len();
                open.told_at = Some(open.last());
            }
        }
        let expired = keys.extract_if(.., |_, open| unit.is_none() || open.last() + LIFE <= newest);
        rows.extend(expired.map(|(_, open)| open.row("incomplete", is_total)));
        rows.sort();
        let held = keys.values().map(|open| (open.records.len() - open.told) as u64).sum();
        given.push((rows, held));
    }
    given
}

proptest! {
    #![proptest_config(cases(36))]

    #[test]
    fn running_matches_the_model(memory in memories(), units in units()) {
        let step = format!(
            "{{ name: r, running: {{ key: [key], time: at, keep: {LIFE}m, values: [\
             total: {{ start: 0, update: 'before.total + coalesce(n, 0) + 0 * coalesce(1 div (n - 13), 0)' }}, \
             seen: {{ type: timestamp, update: at }}, high: {{ start: false, update: before.high OR total > 50 }}] }} }}"
        );
        let sinks = "{ out: { columns: [key, was: before.total, total, previous: before.seen, first: high AND NOT before.high] } }";
        let expected = running_model(&units, |records| {
            let total = |count: usize| sum(records[..count].iter().map(|record| record.n)).unwrap_or(0);
            let count = records.len();
let first_high = (1..=records.len()).find(|count| total(*count) > 50);
            let previous = shown(records[..count - 1].last().map(|record| time(record.minute)));
            format!("{},{},{previous},{}", total(count - 1), total(count), first_high == Some(count))
        });
        prop_assert_eq!(run("", &step, sinks, memory, &units), expected);
    }

    #[test]
    fn a_custom_step_matches_the_model(memory in memories(), units in units()) {
        register_step("listing", Listing);
        let step = format!("{{ name: c, custom: {{ use: listing, inputs: [n], key: [key], time: at, keep: {LIFE}m }} }}");
        let expected = running_model(&units, |records| records.iter().map(|record| format!("+{}", record.n.unwrap_or(0))).collect());
        prop_assert_eq!(run("", &step, "{ out: { columns: [key, list] } }", memory, &units), expected);
    }

    #[test]
    fn stitch_matches_the_model(interim in prop::option::of(5..20i64), is_total: bool, memory in memories(), mut units in units()) {
        units.iter_mut().for_each(|unit| unit.records.retain(|record| record.key != NULL_KEY));
        let step = format!(
            "{{ name: s, stitch: {{ key: [key], time: at, timeout: {LIFE}m, complete: parts >= 3 AND most > 34, emit: {}{}, \
             values: {{ parts: count(*), total: sum(n), most: max(n), began: min(at), kinds: count(DISTINCT n) }} }} }}",
            if is_total { "total" } else { "addition" },
            shown(interim.map(|interim| format!(", interim: {interim}m"))),
        );
        let given = run("", &step, "{ out: {} }", memory, &units);
        for ((rows, held), (expected, expected_held)) in given.into_iter().zip(stitch_model(&units, interim, is_total)) {
            // Rows that tie in all that they are sorted by may come in any order.
            let mut ranked = Vec::from_iter(expected.iter().map(|(rank, _)| *rank).zip(rows.iter().cloned()));
            ranked.sort();
            prop_assert_eq!((ranked, rows.len(), held), (expected.clone(), expected.len(), expected_held));
        }
    }
}

#[test]
fn a_custom_step_without_a_key_has_no_state_and_its_values_are_checked() {
    register_step("listing", Listing);
    let app = |options: &str| {
        format!("chain: [filter: n <> 2, custom: {{ {options} }}]\nsinks: {{ out: {{ columns: [list] }} }}")
    };
    let seen = Rig::new(&app("use: listing, inputs: n")).unit("a,,1 a,,2 a,,13 a,,99 a,,4");
    assert_eq!(seen, ["out: +1", "out: +4", "expression: 3", "expression: 4"]);
    assert_mistakes([
        (app("use: listin"), "did you mean `listing`?"),
        (app("use: listing"), "the inputs of `listing` are [int]"),
        (app("use: listing, inputs: key"), "expected int"),
        (app("use: listing, inputs: n, key: key"), "cannot run in the chain"),
    ]);
}

#[test]
fn many_keys_keep_to_the_budget_and_leave_the_store_when_they_are_done() {
    let app = "context: { steps: [{ name: s, stitch: { key: key, time: at, timeout: 1h, complete: parts = 2, values: { parts: count(*), n: sum(n) } } }] }
sinks: { out: { columns: [n, status] } }";
    for memory in [0, 60_000] {
        let mut rig = Rig::on_state(app, Arc::default(), memory);
        let lines = |keys: &mut dyn Iterator<Item = i64>| {
            Vec::from_iter(keys.map(|key| format!("k{key},{},{key}", time(key / 200)))).join(" ")
        };
        for unit in 0..6 {
            assert_eq!(rig.unit(&lines(&mut (1000 * unit..1000 * unit + 1000))), NOTHING);
            assert!(
                rig.groups[0][0].memory() <= memory + 64 * 256,
                "beyond the budget it has only the shards' headers"
            );
        }
        rig.restart(app);
        let rows = |status: &str, factor: i64, first: i64| {
            BTreeSet::from_iter((first..6000).step_by(2).map(|key| format!("out: {},{status}", factor * key)))
        };
        assert_eq!(BTreeSet::from_iter(rig.unit(&lines(&mut (0..6000).step_by(2)))), rows("complete", 2, 0));
        assert_eq!(rig.routers[0].held(), 3000);
        assert_eq!(BTreeSet::from_iter(rig.unit(&format!("late,{},0", time(500)))), rows("incomplete", 1, 1));
        assert_eq!(rig.end(true), ["out: 0,incomplete"]);
        assert!(rig.store.list("s", b"").unwrap().len() < 7);
    }
}

#[test]
fn a_running_value_that_is_added_is_null_for_keys_that_are_there() {
    let app = |values: &str| {
        format!(
            "context: {{ steps: [{{ name: r, running: {{ key: key, time: at, keep: 1d, values: [{values}] }} }}] }}\nsinks: {{ out: {{}} }}"
        )
    };
    let total = "total: { start: 0, update: before.total + n }";
    let mut rig = Rig::new(&app(total));
    rig.unit("a,2026-03-01,5");
    rig.restart(&app(&format!("{total}, count: {{ start: 10, update: before.count + 1 }}")));
    let at = "2026-03-01T00:00:00Z";
    let expected = [format!("out: a,{at},2,7,"), format!("out: b,{at},3,3,11"), format!("out: a,{at},1,8,")];
    assert_eq!(rig.unit("a,2026-03-01,2 b,2026-03-01,3 a,2026-03-01,1"), expected);
    let mut money = Rig::new(&app("sum: { start: 0.00, update: before.sum + n * 0.25 }"));
    assert_eq!(money.unit("a,2026-03-01,4001"), ["out: a,2026-03-01T00:00:00Z,4001,1000.25"]);
    assert_mistakes([
        (app("n: { start: 0, update: 1 }"), "already a field called `n`"),
        (app("t: { update: 1 }"), "`start` or `type` is missing"),
        (app("t: { start: 0, update: t + 1 }"), "write `before.t`"),
        (app("t: { start: 0, update: n * 0.5 }"), "give the value a `type`"),
        (app("t: { start: 0, update: key }"), "expected int"),
    ]);
}

#[test]
fn a_running_text_is_limited() {
    let mut rig = Rig::new(
        "context: { steps: [{ name: r, running: { time: at, keep: 1d, values: [last: { type: text, update: 'coalesce(key, before.last)' }] } }] }
sinks: { out: { columns: [size: length(last)] } }",
    );
    let lines = format!("{},2026-03-01, {},2026-03-01, ,2026-03-01,", "x".repeat(8192), "x".repeat(8193));
    assert_eq!(rig.unit(&lines), ["out: 8192", "out: 8192", "expression: 2"]);
}

#[test]
fn a_stitch_rejects_records_whose_whole_key_is_null() {
    let mut rig = Rig::new(
        "context: { steps: [{ name: s, stitch: { key: [key, n], time: at, timeout: 1h, complete: parts = 2, values: { parts: count(*) } } }] }
sinks: { out: {} }",
    );
    let seen = rig.unit(",2026-03-01, ,2026-03-01,1 ,2026-03-01, ,2026-03-01,1");
    assert_eq!(seen, ["malformed: 1", "malformed: 3", "out: ,1,2,complete"]);
}

#[test]
fn a_stitch_is_judged_after_all_rows_of_a_record() {
    let app = |options: &str| {
        format!(
            "chain: [explode: {{ of: key, separator: ';', into: [volume: int] }}]
context: {{ steps: [{{ name: s, stitch: {{ key: n, time: at, timeout: 9h, values: {{ volume: sum(volume) }}, {options} }} }}] }}
sinks: {{ out: {{}} }}"
        )
    };
    let mut rig = Rig::new(&app("complete: true"));
    let seen = rig.unit("1;2;4,2026-03-01T01:00,1 8;16,2026-03-01T02:00,1");
    assert_eq!(seen, ["out: 1,7,complete", "out: 1,24,complete"]);
    let seen = rig.unit(&format!("1;2;{},2026-03-01T03:00,1", i64::MAX));
    assert_eq!(seen, ["expression: 1", "out: 1,3,complete"], "also where the last row is rejected");

    let mut rig = Rig::new(&app("complete: false, interim: 1h"));
    assert_eq!(rig.unit("1,2026-03-01T01:00,1 2;4,2026-03-01T02:00,1"), ["out: 1,7,interim"]);
}
