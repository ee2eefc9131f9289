//! Time bands, joins by time distance, rankings and interim totals in a real server: through kills, and against DuckDB.

use crate::site::{Site, UNSHARED, duckdb, sorted};

const APP: &str = "name: app
params: { groups: 1, memory: 256MiB }
state: { memory: '${memory}' }
sources:
  drop:
    files: { directory: in, settle: 0s }
    schema: [id: int, who: int, kind: text, at: timestamp, seconds: int]
chain:
  steps:
    - split: { by: kind, streams: [calls: call, charges: charge] }
    - name: parts
      from: calls
      explode: time_bands(at, seconds, 'peak mon-fri 08:00-18:00; offpeak')
    - name: billed
      set:
        billed: billed_seconds(part_offset + part_seconds, '30/6') - billed_seconds(part_offset, '30/6')
context:
  - groups: { by: [who], count: '${groups}' }
    steps:
      - { name: near, join: { left: calls, right: charges, on: [who], type: full, within: 90s, time: at, lateness: 1h } }
      - name: nearest
        join: { left: calls, right: charges, on: [who], type: full, within: 90s, match: nearest, time: at, lateness: 1h }
      - name: monthly
        from: billed
        aggregate: { by: [who], window: { tumbling: 1mo, time: at }, values: { billed: sum(billed) }, interim: 1h }
      - name: hourly
        from: calls
        aggregate:
          by: [who]
          window: { tumbling: 1h, time: at, lateness: 1h }
          values:
            total: sum(seconds)
            middle: median(seconds)
            high: percentile_disc(0.75) WITHIN GROUP (ORDER BY seconds)
  - steps:
      - { name: heaviest, from: hourly, top: { count: 3, order: [total DESC] } }
      - { name: longest, from: calls, top: { count: 3, order: [seconds DESC], window: { tumbling: 1h, time: at, lateness: 1h } } }
sinks:
  near: { from: near, columns: [calls_id, charges_id] }
  nearest: { from: nearest, columns: [calls_id, charges_id] }
  monthly: { from: monthly, columns: [who, billed, interim] }
  hourly: { from: hourly, columns: [who, total, middle, high] }
  heaviest: { from: heaviest, columns: [who, total, rank] }
  longest: { from: longest, columns: [id, rank] }
";

/// Ten hours of records, each up to half an hour out of order.
fn records() -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(1);
    let record = |id: u32| {
        let second = 7 * 3600 + id * 9 + random.u32(..1800);
        let at = format!("2026-03-02 {:02}:{:02}:{:02}", second / 3600, second / 60 % 60, second % 60);
        let kind = if random.bool() { "call" } else { "charge" };
        format!("{id},{},{kind},{at},{}\n", random.u32(..8), random.u32(..600))
    };
    (0..4000).map(record).collect()
}

fn site_with_files_of(records_in_each: usize) -> Site {
    let site = Site::new(APP);
    let file = |lines: &[String]| format!("id,who,kind,at,seconds\n{}", lines.concat());
    site.write("all.csv", file(&records()));
    for (number, lines) in records().chunks(records_in_each).enumerate() {
        site.deliver(&format!("{number:02}.csv"), file(lines));
    }
    site
}

/// The rows of a query on the tables `calls` and `charges`, whose one column is a line of CSV.
fn expected(site: &Site, query: &str) -> Vec<String> {
    let tables = "WITH everything AS (SELECT *, \"at\" AS t, date_trunc('hour', \"at\") AS h FROM 'all.csv'), \
        calls AS (FROM everything WHERE kind = 'call'), charges AS (FROM everything WHERE kind = 'charge')";
    sorted(duckdb(site, &format!("{tables} {query}")).lines().map(|line| line.trim_matches('"').to_owned()))
}

#[test]
fn the_rows_match_duckdb_through_kills_and_other_groups() {
    let site = site_with_files_of(400);
    for (groups, point) in (1..).zip(["after=abort@1", "before=abort@2", "after=abort@2", "before=abort@1"]) {
        let mut run = site.command(&format!("run app.yaml --once --set groups={groups} --set memory=1MiB"));
        assert!(
            !run.env("MILLRACE_FAIL_POINTS", format!("{UNSHARED};commit.{point}")).output().unwrap().status.success()
        );
    }
    site.run_once(0, "--flush");

    let totals = "(SELECT h, who, sum(seconds) AS total FROM calls GROUP BY ALL)";
    for (sink, query) in [
        (
            "near",
            "SELECT concat(a.id, ',', b.id) FROM calls a FULL JOIN charges b \
             ON a.who = b.who AND abs(epoch(a.t) - epoch(b.t)) <= 90",
        ),
        (
            "hourly",
            "SELECT concat_ws(',', who, sum(seconds), median(seconds), quantile_disc(seconds, 0.75)) \
             FROM calls GROUP BY h, who",
        ),
        (
            "heaviest",
            &format!(
                "SELECT concat_ws(',', who, total, place) FROM (SELECT *, \
                 row_number() OVER (PARTITION BY h ORDER BY total DESC, who) AS place FROM {totals}) WHERE place <= 3"
            ),
        ),
        (
            "longest",
            "SELECT concat_ws(',', id, place) FROM (SELECT *, \
             row_number() OVER (PARTITION BY h ORDER BY seconds DESC, id) AS place FROM calls) WHERE place <= 3",
        ),
    ] {
        assert_eq!(sorted(site.rows(sink)), expected(&site, query), "{sink}");
    }

    let monthly = site.rows("monthly");
    assert!(monthly.iter().filter(|row| row.ends_with("true")).count() >= 8 * 9);
    let billed = |who: u32| {
        let amounts = monthly.iter().filter_map(|row| row.strip_prefix(&format!("{who},"))?.split(',').next());
        format!("{who},{}", amounts.filter_map(|amount| amount.parse::<u64>().ok()).sum::<u64>())
    };
    let query =
        "SELECT concat(who, ',', sum(greatest(30, (seconds + 5) // 6 * 6))) FROM calls WHERE seconds > 0 GROUP BY who";
    assert_eq!(Vec::from_iter((0..8).map(billed)), expected(&site, query));

    let in_one_file = site_with_files_of(4000);
    in_one_file.run_once(0, "--flush");
    assert!(site.rows("nearest").len() < site.rows("near").len());
    assert_eq!(sorted(site.rows("nearest")), sorted(in_one_file.rows("nearest")));
}

#[test]
fn a_redial_is_paired_with_its_own_record_although_the_distances_tie() {
    let site = Site::new(
        "name: app
sources:
  msc: { files: { directory: in, pattern: msc, settle: 0s }, schema: [mid: int, a: text, at: timestamp] }
  scp: { files: { directory: in, pattern: scp, settle: 0s }, schema: [iid: int, a: text, at: timestamp] }
context:
  steps:
    - name: j
      join: { left: msc, right: scp, on: [a], type: full, within: 5s, match: nearest, time: at, lateness: 2h }
sinks: { o: { columns: [mid, iid] } }",
    );
    site.deliver("msc.csv", "mid,a,at\n1,A,2026-03-02 10:00:00\n2,A,2026-03-02 10:00:08\n3,B,2026-03-02 10:00:00\n");
    site.deliver("scp.csv", "iid,a,at\n1,A,2026-03-02 10:00:04\n2,A,2026-03-02 10:00:12\n3,B,2026-03-02 10:00:05\n");
    site.run_once(0, "--flush");
    assert_eq!(sorted(site.rows("o")), ["1,1", "2,2", "3,3"]);
}
