//! Measures, and `millrace reconcile`.

mod shapes;

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::postgres::Postgres;
use crate::site::{COPY, Site, assert_says, expect_status, project, squeezed, table};

const RATING: &str = "name: app
measures: { seconds: [duration, seconds], charge: charge }
lookups:
  prices: { file: prices.csv, settle: 0s, key: [plan], schema: [plan: text, price: 'decimal(6,2)'], stores: { by_plan: { key: [plan], values: [price] } } }
sources:
  drop:
    files: { directory: in, settle: 0s }
    schema: [id: int, plan: text, at: timestamp, duration: int]
chain:
  steps:
    - { name: answered, filter: duration <> 0 }
    - { name: priced, lookup: { store: prices.by_plan, key: [plan], reject_as: no_price } }
    - { name: rated, set: { charge: price * duration } }
context:
  steps:
    - { name: once, dedup: { key: [id, at], time: at, keep: 36500d } }
    - { name: checked, reject: { when: charge > 100, reason: too_dear } }
    - name: daily
      aggregate: { by: [plan], window: { tumbling: 1d, time: at }, values: { seconds: sum(duration), charge: sum(charge) } }
sinks:
  gold: { from: checked, where: plan = 'gold', columns: [id, duration, charge] }
  silver: { from: checked, where: plan = 'silver', columns: [id, charge], gather: { age: 1d } }
  usage: { from: daily }
";

/// The last five are filtered, have no price, are malformed, repeat the first, and are too dear.
const CALLS: &str = "id,plan,at,duration
1,gold,2026-03-01 10:00,10
2,silver,2026-03-01 11:00,30
3,gold,2026-03-01 12:00,0
4,tin,2026-03-01 13:00,7
5,gold,2026-03-01 14:00,6O
1,gold,2026-03-01 10:00,10
6,gold,2026-03-01 15:00,2000
";

pub(crate) fn rating_site() -> Site {
    let site = Site::new(RATING);
    site.write("prices.csv", "plan,price\ngold,0.10\nsilver,0.05\n");
    site.deliver("a.csv", CALLS);
    site
}

/// Also checks that the books balance.
#[track_caller]
pub(crate) fn reconciled(site: &Site, range: &str) -> Value {
    let report: Value = site.expect(0, &format!("reconcile app.yaml --json {range}")).parse().unwrap();
    assert_eq!(report["balances"], true);
    report
}

/// The lines of one account, such as `sink gold`, each as `side movement place count measure=sum`.
#[track_caller]
pub(crate) fn account(report: &Value, title: &str) -> Vec<String> {
    let word = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let is_wanted =
        |account: &&Value| format!("{} {}", word(&account["account"]), word(&account["name"])).trim() == title;
    let account = report["accounts"]
        .as_array()
        .unwrap()
        .iter()
        .find(is_wanted)
        .unwrap_or_else(|| panic!("no {title} in {report:#}"));
    let line = |line: &Value| {
        let sums =
            line["measures"].as_object().unwrap().iter().map(|(measure, sum)| format!(" {measure}={}", word(sum)));
        let text =
            format!("{} {} {} {}", word(&line["side"]), word(&line["movement"]), word(&line["place"]), line["count"]);
        text.replace("  ", " ") + &String::from_iter(sums)
    };
    account["lines"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn every_record_and_every_cent_is_accounted_for() {
    let site = rating_site();
    site.run_once(0, "");
    let expected = "From the start of the ledger to now: 1 unit (1 to 1)

count seconds charge
records
+ read 7
- passed 2
- filtered 1
- duplicate 1
- rejected 3
flow
+ read drop 7 2057 (1 without) -
+ copied checked 2 40 2.50
+ added rated 0 203.50
- delivered gold 1 10 1.00
- delivered silver 1 30 1.50
- taken daily 2 40 2.50
- filtered answered 1 0 -
- duplicate once 1 10 1.00
- rejected checked 1 2000 200.00
- rejected drop 1 - -
- rejected priced 1 7 -
step daily
opening: held 0
+ received 2 40 2.50
closing: held 2 40 2.50
sink gold
+ received 1 10 1.00
- published 1 10 1.00
sink silver
+ received 1 - 1.50
closing: gathered 1 - 1.50
rejects
opening: held 0
+ rejected 3 2007 (1 without) 200.00 (2 without)
closing: held 3 2007 (1 without) 200.00 (2 without)

The books balance.
";
    assert_eq!(squeezed(&site.expect(0, "reconcile app.yaml")), expected);
    assert_says(
        &squeezed(&site.expect(0, "files app.yaml --long")),
        "flow, delivered gold: 1, charge 1.00, seconds 10",
    );
}

fn run_on(site: &Site, day: &str, arguments: &str) {
    expect_status(0, site.command_under(&["faketime", &format!("{day} 12:00:00")], arguments).env("TZ", "UTC"));
}

#[test]
fn each_day_opens_with_what_the_day_before_has_left() {
    let site = rating_site();
    let today = jiff::tz::TimeZone::UTC.to_datetime(jiff::Timestamp::now()).date();
    let [first, second, third] =
        [1, 2, 3].map(|days| (0..days).fold(today, |day, _| day.tomorrow().unwrap()).to_string());
    site.edit("age: 1d", "age: 10d");
    run_on(&site, &first, "run app.yaml --once");
    site.write("prices.csv", "plan,price\ngold,0.10\nsilver,0.05\ntin,1.00\n");
    run_on(&site, &second, "reprocess app.yaml");
    run_on(&site, &third, "write-off app.yaml --reason too_dear --note test");
    run_on(&site, &third, "run app.yaml --once --flush");

    let report = reconciled(&site, &format!("--day {second}"));
    assert_eq!(account(&report, "records"), ["in replayed 3", "out passed 1", "out rejected 2"]);
    let rejects = [
        "opening held 3 charge=200.00 seconds=2007",
        "in rejected again 2 charge=200.00 seconds=2000",
        "out replayed 3 charge=200.00 seconds=2007",
        "closing held 2 charge=200.00 seconds=2000",
    ];
    assert_eq!(account(&report, "rejects"), rejects);
    let daily = [
        "opening held 2 charge=2.50 seconds=40",
        "in received 1 charge=7.00 seconds=7",
        "closing held 3 charge=9.50 seconds=47",
    ];
    assert_eq!(account(&report, "step daily"), daily);

    let report = reconciled(&site, &format!("--since {third}"));
    assert_eq!(account(&report, "rejects")[1..], ["out written_off 1 charge=200.00 seconds=2000", "closing held 1"]);
    assert_eq!(account(&report, "step daily")[1..], ["out released 3 charge=9.50 seconds=47", "closing held 0"]);
    assert_eq!(account(&report, "sink silver"), ["opening gathered 1 charge=1.50", "out published 1 charge=1.50"]);
    assert_eq!(
        account(&reconciled(&site, &format!("--day {first}")), "rejects")[2],
        rejects[0].replace("opening", "closing")
    );
    let quiet = reconciled(&site, &format!("--since {first}T20:00 --until {second}"));
    assert_eq!(
        (&quiet["units"], &account(&quiet, "step daily")[1]),
        (&json!(0), &daily[0].replace("opening", "closing"))
    );
    assert_says(&site.expect(2, "reconcile app.yaml --day 12h"), "must be a date");
    assert_says(&site.expect(2, &format!("reconcile app.yaml --since {second} --until {first}")), "must be before");
}

#[test]
fn the_books_do_not_balance_if_a_window_a_spool_or_a_held_reject_is_lost() {
    let site = rating_site();
    site.run_once(0, "");
    for name in site.names("out/.staging").iter().filter(|name| name.contains("silver")) {
        fs::remove_file(site.path(format!("out/.staging/{name}"))).unwrap();
    }
    site.write("out/.staging/lost", "");
    site.deliver("b.csv", "id,plan,at,duration\n7,gold,2026-03-01 16:00,1\n");
    site.run_once(0, "--reset-state daily");
    let options = rocksdb::Options::default();
    let path = site.path("state/apps/app");
    let families = rocksdb::DB::list_cf(&options, &path).unwrap();
    let database = rocksdb::DB::open_cf(&options, &path, &families).unwrap();
    let first_batch = [&b"r"[..], &1_u64.to_be_bytes(), &0_u64.to_be_bytes()].concat();
    families
        .iter()
        .filter_map(|name| database.cf_handle(name))
        .for_each(|family| database.delete_cf(family, &first_batch).unwrap());
    drop(database);

    let said = site.expect(1, "reconcile app.yaml");
    assert_says(&said, "At unit 1, rejects is missing 3, charge 200.00, seconds 2007");
    assert_says(&said, "At unit 2, step daily is missing 2, charge 2.50, seconds 40");
    assert_says(&said, "At unit 2, sink silver is missing 1, charge 1.50");
    assert_says(&said, "the books do not balance");
}

#[test]
fn sums_are_exact_beyond_the_range_of_their_fields() {
    let site =
        Site::new(&format!("{COPY}measures: {{ n: id, m: note }}\n").replace("note: text", "note: 'decimal(38,2)'"));
    let largest = format!("{},{}.99\n", i64::MAX, "9".repeat(36));
    site.deliver("a.csv", format!("id,note\n{}-1,\n", largest.repeat(3)));
    site.run_once(0, "");
    let sums = format!("in received 4 m=2{}.97 n=27670116110564327420", "9".repeat(36));
    assert_eq!(account(&reconciled(&site, ""), "sink rows")[0], sums);
}

#[test]
fn a_measure_needs_an_exact_field() {
    let site = Site::new(&format!("{COPY}measures: {{ charge: note }}\n").replace("note: text", "note: float"));
    assert_says(
        &site.expect(2, "check app.yaml"),
        "no stream and no sink has an int or decimal field for the measure `charge`",
    );
}

#[test]
fn the_ledger_sink_has_further_columns_only_with_measures() {
    let site = rating_site();
    site.edit("sinks:\n", "sinks:\n  all: { from: ledger, format: jsonl }\n");
    site.run_once(0, "");
    let row: Value = site.read(&format!("out/all/{}", site.names("out/all")[0])).parse().unwrap();
    let sums = ["seconds_read", "charge_added", "charge_rejected"]
        .map(|column| row[column].to_string().replace('"', "").parse().ok());
    assert_eq!(sums, [2057.0, 203.5, 200.0].map(Some));
    assert_says(
        row["measures"].as_str().unwrap(),
        r#""movement":"delivered","place":"gold","count":1,"measures":{"charge":"1.00""#,
    );

    site.edit("measures:", "#");
    site.deliver("b.csv", "id,plan,at,duration\n7,gold,2026-03-01 16:00,1\n");
    site.run_once(0, "--flush");
    let row: Value = site.read(&format!("out/all/{}", site.names("out/all")[1])).parse().unwrap();
    assert_eq!(row.as_object().unwrap().keys().next_back().unwrap(), "given_up");
    reconciled(&site, "");
}

#[test]
fn measures_may_be_added_while_windows_are_open() {
    let site = rating_site();
    site.edit("measures:", "#measures:");
    site.run_once(0, "");
    assert_eq!(account(&reconciled(&site, ""), "step daily")[2], "closing held 2");
    site.edit("#measures:", "measures:");
    site.deliver("b.csv", "id,plan,at,duration\n7,silver,2026-03-01 16:00,20\n");
    site.run_once(0, "--flush");
    let report = reconciled(&site, "");
    assert_eq!(account(&report, "step daily")[2], "out released 3 charge=1.00 seconds=20");
    assert_says(report["notes"][0].as_str().unwrap(), "`daily` leaves out what it held");
    assert_says(report["notes"][1].as_str().unwrap(), "from before the app had measures");
}

#[test]
fn rows_that_a_database_has_not_got_or_has_refused_are_not_published() {
    let mut postgres = Postgres::new();
    postgres.sql("CREATE TABLE t (id int CHECK (id < 4), note text)");
    let site = postgres.loader("");
    site.edit("sinks:", "measures: { n: id }\nsupervision: { back_off: { longest: 100ms } }\nsinks:");
    let server = site.serve("");
    site.deliver("a.csv", table(1..3));
    server.wait_committed(1);
    postgres.stop();
    site.deliver("b.csv", table(3..6));
    server.wait_committed(2);
    server.wait_sink_down("rows");
    let route = "/v1/apps/app/reconciliation";
    assert_eq!(
        account(&server.get(route), "sink rows"),
        ["in received 5 n=15", "out published 2 n=3", "closing waiting 3 n=12"]
    );

    postgres.start();
    server.wait_caught_up();
    let report = server.get(route);
    assert_eq!(account(&report, "sink rows"), ["in received 5 n=15", "out refused 2 n=9", "out published 3 n=6"]);
    assert_eq!(account(&report, "rejects")[1..], ["in refused rows 2 n=9", "closing held 2 n=9"]);

    let ask = |status, arguments: &str| site.expect(status, &format!("{arguments} --url {}", server.url));
    assert_says(&ask(1, "edit-rejects app --id 2:sink.rows:1 --raw 0"), "has 2 values");
    ask(0, "edit-rejects app --id 2:sink.rows:1 --field id=0 --field note=a\\b");
    ask(0, "write-off app --reason refused --note test");
    assert_eq!(postgres.loaded(), ["0,a\\b", "1,n1", "2,n2", "3,n3"]);
    let report = reconciled(&site, "");
    assert_eq!(account(&report, "sink rows")[2], "out published 4 n=6");
    assert_eq!(account(&report, "rejects")[2..], ["out replayed 1 n=4", "out written_off 1 n=5", "closing held 0"]);
}

#[test]
fn the_books_of_the_first_format_version_go_on() {
    let site = Site::new("");
    expect_status(0, Command::new("cp").arg("-R").arg(project("tests/fixtures/format-1").join(".")).arg(site.path("")));
    site.expect(0, "write-off app.yaml --id 2:2 --note unreadable");
    site.run_once(0, "--flush");
    let report = reconciled(&site, "");
    assert_eq!(account(&report, "rejects"), ["opening held 1", "out written_off 1", "closing held 0"]);
    assert_eq!(account(&report, "step whole"), ["opening held 4", "out released 4", "closing held 0"]);
    assert_says(report["notes"][0].as_str().unwrap(), "earlier release");
}

#[test]
fn the_books_balance_across_corrections() {
    let site = rating_site();
    site.edit(
        "columns: [id, duration, charge]",
        "columns: [id, duration, charge], corrections: { key: [id], amounts: [duration, charge] }",
    );
    site.edit("columns: [id, charge],", "columns: [id, charge], corrections: { key: [id], amounts: [charge] },");
    site.edit("from: daily", "from: daily, corrections: { key: [window_start, plan], amounts: [seconds, charge] }");
    site.run_once(0, "");
    site.expect(0, "edit-rejects app.yaml --id 1:5 --field duration=60");
    // At the first price the call that was too dear passes, and at the second another is too dear as well.
    for (price, gold, daily, rejects) in [
        ("0.01", "charge=20.70 seconds=2070", "4 charge=22.20 seconds=2100", "1 seconds=7"),
        ("2.00", "charge=20.00 seconds=10", "2 charge=21.50 seconds=40", "3 charge=4120.00 seconds=2067"),
    ] {
        site.write("prices.csv", format!("plan,price\ngold,{price}\nsilver,0.05\n"));
        site.run_once(0, "");
        site.expect(0, "rerun app.yaml --corrections --lookup prices --apply");
        let report = reconciled(&site, "");
        assert_says(&account(&report, "sink gold").pop().unwrap(), gold);
        assert_says(account(&report, "flow").iter().find(|line| line.contains("delivered gold")).unwrap(), gold);
        assert_eq!(account(&report, "step daily").pop().unwrap(), format!("closing held {daily}"));
        assert_eq!(account(&report, "rejects").pop().unwrap(), format!("closing held {rejects}"));
    }
    assert_says(&site.expect(0, "rejects app.yaml"), "1:5");
    site.run_once(0, "--flush");
    assert_eq!(account(&reconciled(&site, ""), "step daily").pop().unwrap(), "closing held 0");
}
