//! What a story says, and how a record is found.

use serde_json::json;

use super::{events, found, found_ids, outline, search, story};
use crate::postgres::Postgres;
use crate::site::{COPY, Site, assert_says, table};

const RATING: &str = "name: app
timezone: Europe/Berlin
lookups:
  prices: { file: prices.csv, settle: 0s, key: [plan], schema: [plan: text, price: int], stores: { by_plan: { key: [plan], values: [price] } } }
sources:
  drop: { files: { directory: in, settle: 0s }, schema: [who: text, id: int, at: timestamp, plan: text, units: int] }
chain:
  steps:
    - { name: real, filter: { where: who <> 'test', else: tests } }
    - { name: used, filter: units > 0 }
    - { name: priced, lookup: { store: prices.by_plan, key: [plan], reject_as: no_price } }
context:
  steps:
    - { name: once, dedup: { key: [id, at], time: at, keep: 36500d } }
    - name: daily
      aggregate: { by: [who], window: { tumbling: 1d, time: at }, values: { cost: sum(units * price) } }
sinks:
  rated: { from: once, columns: [who, cost: units * price] }
  large: { from: once, where: units > 5, columns: [who] }
  daily: { from: daily, columns: [who, cost] }
trace: { by: [who, id], time: at }
";

const HEADER: &str = "who,id,at,plan,units\n";

fn site() -> Site {
    let site = Site::new(RATING);
    site.write("prices.csv", "plan,price\ngold,10\n");
    let first = "ann,1,2026-03-01 10:00:00,gold,1\nbob,2,2026-03-01 10:01:00,silver,2\ntest,3,2026-03-01 10:02:00,gold,3\n\
                 cy,4,2026-03-01 10:03:00,gold,0\ndi,5,2026-03-01 10:04:00,gold,many\n";
    site.deliver("a.csv", [HEADER, first].concat());
    site.deliver("b.csv", [HEADER, "ann,6,2026-03-01 11:00:00,gold,7\nanne,1,2026-03-01 10:00:00,gold,1\n"].concat());
    site.run_once(0, "--flush");
    site
}

#[test]
fn each_record_has_the_story_of_what_happened_to_it() {
    let site = site();
    let passed = "read 1: taken once; taken daily; filtered sink.large; row rated ann,10";
    assert_eq!(story(&site, "id=1 who=ann at=2026-03-01T10:00:00"), [passed]);
    assert_eq!(story(&site, "who=bob"), ["read 1: rejected priced no_price"]);
    assert_eq!(story(&site, "who=test"), ["read 1: branched tests; unread tests"]);
    assert_eq!(story(&site, "who=cy"), ["read 1: filtered used"]);
    assert_eq!(story(&site, "who=di"), ["read 1: rejected drop malformed"]);
    assert_eq!(story(&site, "id=6"), ["read 2: taken once; taken daily; row rated ann,70; row large ann"]);
    // The original has another value in the field that the duplicate was found by.
    assert_eq!(story(&site, "who=anne"), ["read 2: duplicate of 1:1"]);

    let [first, _, total] = &found(&site, "who=ann")[..] else { panic!() };
    assert_eq!((&total["emitted_by"], outline(total)), (&json!("daily"), vec!["emitted 3: row daily ann,80".into()]));
    assert_eq!((&first["file"], &first["checksum"]), (&json!("a.csv"), &site.ledger("")[0]["checksum"]));
    assert_eq!(first["fields"], json!({ "who": "ann", "id": 1, "at": "2026-03-01T09:00:00Z" }));
    assert_eq!(first["story"][0]["lookups"], json!({ "prices": 1 }));
    assert_eq!(events(&first["story"][0])[3]["file"], site.names("out/rated")[0]);

    let said = site.expect(0, "trace app.yaml id=1");
    assert_says(&said, "Record 2 of unit 2: b.csv, from the source `drop`\n  who=anne id=1 at=2026-03-01T09:00:00Z\n");
    assert_says(&said, "    duplicate    in once, of record 1 of unit 1: a.csv\n");
    assert_says(&said, "    taken by     once, daily\n");
    assert_says(&said, "Records found: 2. Units searched: 1 to 3.");
}

#[test]
fn a_record_is_found_by_fields_by_time_and_by_number_with_or_without_a_server() {
    let site = site();
    assert_eq!(found_ids(&site, "--since 2026-03-01T10:01:00 --until 2026-03-01T09:03:00Z"), ["1:2", "1:3"]);
    assert_eq!(found_ids(&site, "who=ann --since 2026-03-01T10:30:00"), ["3:1", "2:1"], "the total has no time");
    assert_eq!(found_ids(&site, "who=ann id=4"), [""; 0]);
    assert_eq!(found_ids(&site, "--unit 2"), ["2:1", "2:2"]);
    assert_eq!(found_ids(&site, "--unit 1 --record 4"), ["1:4"]);
    assert_eq!(found_ids(&site, "--unit 1 --limit 2"), ["1:4", "1:5"]);
    assert_eq!([4, 5].map(|limit| search(&site, &format!("--unit 1 --limit {limit}"))["more"] == true), [true, false]);

    let without_server = search(&site, "who=ann");
    let server = site.serve("");
    assert_eq!(server.get("/v1/apps/app/trace?where=who%3Dann"), without_server);
    assert_eq!(search(&site, "who=ann"), without_server);
    assert_says(&site.expect(0, &format!("trace app who=cy --url {}", server.url)), "filtered by  used");
    for (query, cause) in [
        ("where=woh%3Dann", "did you mean `who`"),
        ("where=ann", "expected FIELD=VALUE"),
        ("where=id%3Dx", "id: "),
        ("where=id%3D1&where=id%3D2", "given twice"),
        ("record=1", "`record` needs `unit`"),
        ("unit=1&record=x", "`record` must be"),
        ("file=a.csv", "does not apply here"),
    ] {
        let (status, said) = server.request("GET", &format!("/v1/apps/app/trace?{query}"), &[], "");
        assert_eq!(status, 400, "{query}");
        assert_says(&said, cause);
    }
}

#[test]
fn a_story_goes_on_with_each_replay_and_keeps_the_lookup_versions_of_its_time() {
    let site = site();
    site.expect(0, "reprocess app.yaml --reason no_price");
    site.write("prices.csv", "plan,price\ngold,11\nsilver,100\n");
    site.expect(0, "reprocess app.yaml --reason no_price");
    let record = &found(&site, "id=2")[..];
    let passed = "replayed 5: taken once; taken daily; filtered sink.large; row rated bob,200";
    let whole = ["read 1: rejected priced no_price", "replayed 4: rejected priced no_price", passed];
    assert_eq!(Vec::from_iter(record.iter().map(outline)), [whole]);
    assert_eq!([0, 1, 2].map(|part| record[0]["story"][part]["lookups"]["prices"].clone()), [1, 1, 2]);
    assert_eq!(story(&site, "--unit 1 --record 2"), whole);
    assert_eq!(story(&site, "who=di").len(), 1, "another reject of the unit was not replayed");

    site.deliver("c.csv", [HEADER, "bob,2,2026-03-01 10:01:00,gold,2\n"].concat());
    site.run_once(0, "");
    assert_eq!(outline(found(&site, "id=2").last().unwrap()).concat().split_once(": ").unwrap().1, "duplicate of 1:2");
}

#[test]
fn a_field_that_a_step_sets_finds_the_record_by_each_of_its_values() {
    let site = Site::new(
        "name: app
sources:
  drop: { files: { directory: in, settle: 0s }, schema: [who: text, day: text, parts: text] }
chain:
  steps:
    - set: { who: upper(who), at: \"(day || ' 12:00:00')::timestamp\", list: \"string_split(parts, ';')\" }
    - explode: { of: list, as: part }
sinks:
  rows: { columns: [who, part] }
trace: { by: [who, part], time: at }
",
    );
    site.deliver("a.csv", "who,day,parts\nann,2026-03-01,x;y\nbob,never,z\ncy,2026-03-02,y\n");
    site.run_once(0, "");
    let whole = ["read 1: row rows ANN,x; row rows ANN,y"];
    for query in ["who=ann", "who=ANN", "part=x", "who=ANN part=y --until 2026-03-02"] {
        assert_eq!(story(&site, query), whole, "{query}");
    }
    assert_eq!(found_ids(&site, "part=y"), ["1:1", "1:3"]);
    assert_eq!(story(&site, "who=bob"), ["read 1: rejected chain.1.set expression"]);
}

#[test]
fn a_gathered_row_names_its_own_partitions_file_once_that_is_written() {
    let sink = "rows: { gather: { rows: 100 }, partition_by: [note] }\ntrace: { by: id }";
    let site = Site::new(&COPY.replace("rows: {}", sink));
    let row = |id: u32| events(&found(&site, &format!("id={id}"))[0]["story"][0])[0].clone();
    site.deliver("a.csv", "id,note\n1,z\n2,a\n");
    site.deliver("b.csv", "id,note\n3,m\n");
    site.run_once(0, "");
    assert_eq!([&row(1)["file"], &row(1)["written_in"]], [&json!(null); 2]);
    assert_says(&site.expect(0, "trace app.yaml id=1"), "gathered for a file that is not written yet");
    site.run_once(0, "--flush");
    for (id, note) in [(1, "z"), (2, "a"), (3, "m")] {
        let file = format!("note={note}/{}", site.names(&format!("out/rows/note={note}"))[0]);
        assert_eq!([&row(id)["file"], &row(id)["written_in"]], [&json!(file), &json!(3)]);
    }
}

#[test]
fn a_row_that_the_database_has_refused_says_so() {
    let postgres = Postgres::new();
    postgres.sql("CREATE TABLE t (id int CHECK (id <> 1), note text)");
    let site = postgres.loader("");
    site.write("app.yaml", site.read("app.yaml") + "\ntrace: { by: id }\n");
    site.deliver("a.csv", table(0..3));
    site.run_once(0, "");
    assert_says(&site.expect(0, "trace app.yaml id=1"), "has refused it: ");
    let loaded = events(&found(&site, "id=2")[0]["story"][0])[0].clone();
    assert_eq!([&loaded["refusal"], &loaded["refused_in_unit"]], [&json!(null), &json!(1)]);
}

#[test]
fn mistakes_in_the_section_are_reported_and_an_app_without_it_keeps_nothing() {
    let site = Site::new(COPY);
    site.deliver("a.csv", table(0..3));
    site.run_once(0, "");
    assert!(!site.path("state/apps/app/trail").exists());
    assert_says(&site.expect(2, "trace app.yaml id=1"), "has no `trace` section");
    for (section, cause) in [
        ("{ by: nod }", "unknown field `nod`"),
        ("{ by: [id, id] }", "`id` is listed twice"),
        ("{ time: note }", "expected a timestamp, found text"),
        ("{ by: id, keep: 91d }", "the ledger itself is kept for 90d"),
    ] {
        site.write("app.yaml", format!("{COPY}trace: {section}\n"));
        assert_says(&site.expect(2, "check app.yaml"), cause);
    }
    site.write("app.yaml", format!("{COPY}trace: {{ by: id }}\n"));
    assert_says(&site.expect(2, "trace app.yaml --since 1h"), "needs `time`");
    assert_says(&site.expect(0, "trace app.yaml id=1"), "The trail has no such unit. The last unit is 1");
}
