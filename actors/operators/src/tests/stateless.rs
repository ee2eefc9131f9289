//! The steps that branch and reshape streams, and groups with names.

use super::*;

fn chain(steps: &str, sinks: &str) -> String {
    format!("chain: [{steps}]\nsinks: {{ {sinks} }}")
}

#[test]
fn filter_and_split_send_each_record_one_way() {
    let mut rig = Rig::new(&chain(
        "{ name: big, filter: { where: n > 9, else: small } }, \
         { from: small, split: { by: key, streams: [ab: [a, b], cd: [c, d]], else: other } }, \
         { from: big, split: { streams: [even: n % 2 = 0, odd: 1 div (n - 13) = 0] } }, \
         { name: both, union: [odd, cd] }",
        "ab: { from: ab, columns: n }, other: { from: other, columns: n }, even: { from: even, columns: n }, both: { from: both, columns: n }",
    ));
    let seen = rig.unit("b,,1 c,,2 ,,3 a,,10 a,,17 a,,13 z,, x,,12");
    assert_eq!(
        seen,
        ["ab: 1", "other: 3", "other: \"\"", "even: 10", "even: 12", "both: 2", "both: 17", "expression: 6"]
    );
    assert_eq!(rig.books, Books { read: 8, passed: 7, rejected: 1, ..Books::default() });
}

#[test]
fn select_keeps_and_names_fields_and_the_channel_stays_at_hand() {
    let mut rig = Rig::new(&chain("select: [n, twice: 2 * n], set: { via: channel() }", "out: {}"));
    assert_eq!(rig.unit("a,,4"), ["out: 4,8,7"]);
}

#[test]
fn explode_gives_a_row_for_each_element_and_the_books_count_records() {
    let parallel = "set: { codes: \"replace(key, '1', 'x')\" }, explode: { of: [key, codes], separator: ';', into: [v: int, code: text], position: i }";
    let mut rig = Rig::new(&chain(parallel, "out: { columns: [n, i, v, code] }"));
    assert_eq!(
        rig.unit("1;;21,,1 ,,2 3;z,,3"),
        ["out: 1,1,1,x", "out: 1,2,,", "out: 1,3,21,2x", "out: 2,,,", "malformed: 3"]
    );
    assert_eq!(rig.books, Books { read: 3, passed: 2, rejected: 1, ..Books::default() });

    let nested = "explode: { of: key, into: [\"a\": 'decimal(9,2)', b: text] }, explode: { of: b, into: [b: text] }";
    let json = r#""[{""a"":1.50,""b"":[""x\u00e9"",2]},{""a"":""2""}]",,1 {},,2 "[1,2]",,3 "[{""A"":1}]",,4"#;
    assert_eq!(
        Rig::new(&chain(nested, "out: { columns: [a, b] }")).unit(json),
        ["out: 1.50,xé", "out: 1.50,2", "out: 2.00,", "malformed: 2", "malformed: 3", "malformed: 4"]
    );
    assert_eq!(rig.unit(&format!("{},,1", ";".repeat(100_000))), ["malformed: 1"]);
    let twice = "explode: { of: key, separator: ';', into: [a: int] }, explode: { of: key, separator: ';', into: [b: int] }, reject: { when: b = 7, reason: seven }";
    let seen = Rig::new(&chain(twice, "out: { columns: [a, b] }")).unit(&format!("{},,1 7;2,,2", ";".repeat(400)));
    assert_eq!(seen, ["out: 7,2", "out: 2,2", "malformed: 1", "seven: 2"]);
}

#[test]
fn duplicates_can_have_a_stream_and_still_count_as_duplicates() {
    let app = dedup("{}")
        .replace("keep: 1d", "keep: 1d, duplicates: again")
        .replace("out: {", "twice: { from: again, columns: n }, out: { from: [d, again],");
    let mut rig = Rig::new(&app);
    assert_eq!(rig.unit("a,2026-03-01,1 a,2026-03-01,2 b,2026-03-01,3"), ["twice: 2", "out: 1", "out: 2", "out: 3"]);
    assert_eq!(rig.books, Books { read: 3, passed: 2, duplicate: 1, ..Books::default() });
}

#[test]
fn groups_by_value_have_names_and_state_of_their_own() {
    let mut rig = Rig::new(
        "context:
  groups: { by_value: \"CASE WHEN n < 10 THEN 'low' WHEN n < 20 THEN 'high' WHEN n < 30 THEN 'stray' END\", names: [low, high] }
  steps: [{ name: a, aggregate: { window: { tumbling: 1 file }, values: { n: sum(n) } } }]
sinks: { out: { columns: [range: group(), n] } }",
    );
    assert_eq!(rig.unit("a,,1 a,,11 a,,2 a,,21 a,,31"), ["out: default,52", "out: high,11", "out: low,3"]);
}

#[test]
fn a_meter_reads_each_series_and_rejects_nothing() {
    let meters = "meter: { name: all }, meter: { name: part, value: sum(1.0 / n) FILTER (WHERE n < 9), labels: [key] }, meter: { name: newest, value: last(n) }";
    let seen = Rig::new(&chain(meters, "out: { where: n = 0, columns: n }")).unit("a,,2 b,,0 a,,4 ,,1 a,,10 a,,");
    assert_eq!(seen, ["out: 0", "meter : 6", "meter a: 0.75", "meter : 1", "meter : 10"]);
}

#[test]
fn each_mistake_in_these_steps_gives_one_message() {
    let step = |steps: &str| chain(steps, "out: { from: in }");
    assert_mistakes([
        (step("split: { streams: [a: n > 1] }, filter: true"), "must say `from`"),
        (chain("split: { streams: [a: n > 1] }", "out: {}"), "must say `from`"),
        (step("split: { streams: { a: n > 1, b: true } }"), "their order matters"),
        (step("split: { by: n, streams: [a: x] }"), "a value of the type int"),
        (step("split: { by: key, streams: [a: x, b: [y, x]] }"), "`x` is listed twice"),
        (step("split: { by: key, streams: [a: \"'x'\"] }"), "inner quotes"),
        (step("split: { by: key, streams: [a: n > 1] }"), "not a condition"),
        (
            "chain:\n- split:\n    by: key\n    streams:\n    - a: x, y\nsinks: { o: { from: a } }".into(),
            "one value with a comma",
        ),
        (step("select: [n + 1]"), "`NAME: n + 1`"),
        (step("explode: { of: key, into: [a] }"), "one `name: type`"),
        (step("filter: { where: true, else: in }"), "already a stream called `in`"),
        (step("{ from: in, union: [in] }"), "names its own streams"),
        (step("select: [n], filter: key = 'a'"), "unknown field `key`"),
        (step("explode: { of: key, separator: ',', into: [a: int, b: int] }"), "one list for each"),
        (step("explode: { of: n, into: [a: int] }"), "expected text"),
        (step("set: { g: group() }"), "no group with a name"),
        (step("set: { channel(): 1 }"), "cannot be the name of a field"),
        (step("meter: { name: a-b }"), "a metric's name"),
        (step("meter: { name: a, value: max(n) }"), "expected a count"),
        (step("meter: { name: a, labels: [app: key] }"), "cannot be a label"),
        (step("meter: { name: a }, meter: { name: a }"), "already a meter"),
        (step("throttle: { rate: 0 }"), "a whole number from 1"),
        (dedup("{ by_value: n div 10, names: [1, 2] }"), "the groups go by `n`"),
        (
            dedup("{ by_value: n, names: [1] }").replace("steps: [", "steps: [{ name: held, delay: 1s }, "),
            "the groups go by `n`",
        ),
        (dedup("{ by_value: key }"), "`names` is missing"),
    ]);
}

#[test]
fn an_app_that_would_grow_past_all_bounds_is_refused_with_one_message() {
    let app = |steps: String| super::rig::compile(&format!("chain:\n{steps}sinks: {{ rows: {{}} }}")).map(|_| ());
    let sets = |count: usize| String::from_iter((0..count).map(|_| "- set: { n: n + 1 }\n"));
    assert_eq!(app(sets(1000)), Ok(()));
    assert_eq!(app(sets(5000)).unwrap_err(), "an app may have 1000 steps at most | one `set` can hold many fields");
    let long_name = format!("- set:\n    ? {}\n    : 1\n", "x".repeat(1 << 20));
    let said = app(long_name + &sets(500)).unwrap_err();
    assert!(said.starts_with("the lists of fields") && said.lines().count() == 1, "{said}");

    let stacked = |count: usize, branches: &str| {
        String::from_iter(
            (0..count).map(|level| format!("{branches}- union: [a#, b#]\n").replace('#', &level.to_string())),
        )
    };
    let doubling = "- { name: a#, filter: n > 0 }\n- { name: b#, filter: n > 1 }\n";
    assert_eq!(app(stacked(8, doubling)), Ok(()));
    assert!(
        app(stacked(30, doubling))
            .unwrap_err()
            .starts_with("the unions up to here could give one record more than 256")
    );
    let splitting = "- split: { streams: [a#: n > 0], else: b# }\n";
    assert_eq!(app(stacked(60, splitting)), Ok(()));
    let said = app(format!("- set: {{ v: unknown }}\n{}", stacked(60, splitting))).unwrap_err();
    assert!(said.starts_with("unknown field") && said.lines().count() == 1, "{said}");
}
