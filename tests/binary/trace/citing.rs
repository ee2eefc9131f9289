//! `unit()` and `record_number()`.

use crate::cluster::Cluster;
use crate::growing::append;
use crate::site::{COPY, Site, assert_says, sorted, table};

const CITED: &str = "rows: { columns: [id, unit: unit(), record: record_number()] }";

#[test]
fn a_row_cites_the_number_that_the_ledger_gives_its_unit() {
    let site = Site::new(&(COPY.replace("rows: {}", CITED) + "chain: { width: 4 }\n"));
    site.deliver("a.csv", table(0..2));
    site.deliver("b.csv", table(0..2));
    site.deliver("c.csv", "no,such,columns\n1,2,3\n");
    site.deliver("d.csv", table(2..3) + "x,malformed\n3,n3\n");
    site.deliver("e.csv", table(10..10_010));
    site.run_once(1, "");
    let rows = site.rows("rows");
    assert_eq!(rows[..5], ["0,1,1", "1,1,2", "2,4,1", "3,4,3", "10,5,1"]);
    assert_eq!(rows.last().unwrap(), "10009,5,10000");
}

#[test]
fn steps_of_the_chain_can_cite_and_a_replay_cites_the_original_unit() {
    let site = Site::new(
        "name: app
params: { least: 2 }
sources:
  drop: { files: { directory: in, settle: 0s }, schema: [id: int, parts: text, at: timestamp] }
chain:
  steps:
    - set: { n: record_number(), list: \"string_split(parts, ';')\", text: \"'unit()'\" }
    - { name: early, explode: { of: list, as: part } }
    - set: { origin: \"unit()::text || ':' || n::text\" }
    - reject: { when: 'id < ${least}', reason: low }
    - { name: late, filter: { where: part <> 'y', else: others } }
context:
  steps:
    - name: daily
      aggregate: { by: [id], window: { tumbling: 1d, time: at }, values: { first_unit: min(unit()), last: max(record_number()) } }
sinks:
  rows: { from: [late, others], columns: [id, part, origin, again: record_number()] }
  daily: { from: daily, columns: [id, first_unit, last] }
",
    );
    site.deliver("a.csv", "id,parts,at\n5,x,2026-03-01 10:00:00\n");
    site.deliver(
        "b.csv",
        "id,parts,at\n0,x,2026-03-01 10:00:00\n5,x;y,2026-03-01 10:00:00\n1,y;z,2026-03-01 10:00:00\n",
    );
    site.run_once(0, "");
    site.expect(0, "reprocess app.yaml --set least=0");
    site.run_once(0, "--flush");
    let cited = ["0,x,2:1,1", "1,y,2:3,3", "1,z,2:3,3", "5,x,1:1,1", "5,x,2:2,2", "5,y,2:2,2"];
    assert_eq!(sorted(site.rows("rows")), cited);
    assert_eq!(sorted(site.rows("daily")), ["0,2,1", "1,2,3", "5,1,2"]);
    assert_says(&site.expect(0, "preview app.yaml in/archive/b.csv --record 2"), "1:2");

    site.edit("columns: [id, first_unit, last]", "columns: [id, unit: unit()]");
    assert_says(&site.expect(2, "check app.yaml"), "keep `unit()` in a field, with `set`");
}

#[test]
fn a_growing_file_numbers_its_records_on_from_unit_to_unit() {
    let site = Site::new(&COPY.replace(r"pattern: '\.csv(\.gz)?$'", "growing: true").replace("rows: {}", CITED));
    for lines in ["id,note\n7,a\n8,b\n", "9,c\n"] {
        append(&site, "log", lines);
        site.run_once(0, "");
    }
    assert_eq!(site.rows("rows"), ["7,1,1", "8,1,2", "9,2,3"]);
}

#[test]
fn a_record_keeps_its_number_on_another_shard_and_a_cluster_refuses_the_rest() {
    let app = "name: app
sources:
  drop: { files: { directory: in, settle: 0s }, schema: [id: int, at: timestamp] }
chain: { steps: [set: { before: record_number() }] }
context: { groups: { by: [id] }, steps: [{ name: once, dedup: { key: [id, at], time: at, keep: 36500d } }] }
sinks:
  rows: { columns: [id, before, after: record_number()] }
cluster: { shards: 2 }
";
    let mut cluster = Cluster::new(Site::new(app));
    cluster.start_all(&["a"]);
    let lines = (1..=20).map(|id| format!("{id},2026-03-01 10:00:00\n"));
    cluster.site.deliver("a.csv", "id,at\n".to_owned() + &String::from_iter(lines));
    crate::site::wait_for("all rows", || cluster.site.rows("rows").len() == 20);
    assert_eq!(sorted(cluster.site.rows("rows")), sorted(Vec::from_iter((1..=20).map(|id| format!("{id},{id},{id}")))));
    assert_eq!(cluster.any().status_of("GET", "/v1/apps/app/trace"), 409);

    for (edited, cause) in [
        (app.replace("after: record_number()", "after: unit()"), "`unit()` needs a single server"),
        (format!("{app}trace: {{ by: id }}\n"), "`trace` needs a single server"),
    ] {
        cluster.site.write("other.yaml", edited);
        assert_says(&cluster.site.expect(2, "check other.yaml --cluster cluster.yaml"), cause);
    }
}
