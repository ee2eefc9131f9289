//! Streams between the apps of one server.

use crate::site::{COPY, Running, Site, assert_says, lines, table, wait_for};

const BOTH: &str = "other.yaml --state state";
const IMPORTER: &str = "name: other
output: { directory: other }
sources:
  calls: { import: { stream: calls, where: id <> 1 }, schema: [id: int, note: text] }
sinks:
  rows: { directory: out/rows }
";

fn site(export: &str) -> Site {
    let site = Site::new(&COPY.replace("rows: {}", &format!("all: {{ export: {{ stream: calls {export} }} }}")));
    site.write("other.yaml", IMPORTER);
    site
}

fn imported(end: u64) -> Vec<String> {
    [lines(0..1), lines(2..end)].concat()
}

fn wait_imported(server: &Running, records: u64) {
    wait_for("the importer", || server.get("/v1/apps/other")["records"]["read"] == records);
}

#[test]
fn an_importer_that_has_not_run_gets_all_that_it_has_missed() {
    let site = site("");
    site.write("third.yaml", IMPORTER.replace("other", "third").replace("out/rows", "out/third"));
    site.deliver("a.csv", table(0..3));
    site.run_once(0, "");
    site.deliver("b.csv", table(3..6));
    assert_says(&site.run_once(0, &format!("third.yaml {BOTH}")), "6 read = 5 passed + 1 filtered");
    assert!(site.names("out/.streams/calls").is_empty());

    site.deliver("c.csv", table(6..9));
    site.run_once(0, BOTH);
    assert_eq!(site.names("out/.streams/calls").len(), 1, "the third app has not had it");
    site.run_once(0, &format!("third.yaml {BOTH}"));
    assert_eq!([site.rows("rows"), site.rows("third")], [imported(9), imported(9)]);
    assert!(site.names("out/.streams/calls").is_empty());
}

#[test]
fn every_type_arrives_as_it_was() {
    let schema = "[t: text, i: int, f: float, b: bool, m: 'decimal(38,9)', d: date, s: timestamp, y: bytes]";
    let rows = "t,i,f,b,m,d,s,y\n\" a,\"\"é \",-9223372036854775808,1e-300,true,-0.000000001,0001-01-01,2026-03-01T00:00:00.000001Z,00ff\n\
                007,1,0.1,false,12345678901234567890123456789.123456789,9999-12-31,1969-12-31T23:59:59Z,\n";
    let site = site("");
    site.edit("[id: int, note: text]", schema);
    site.write("other.yaml", IMPORTER.replace("[id: int, note: text]", schema).replace(", where: id <> 1", ""));
    site.deliver("a.csv", rows);
    site.run_once(0, BOTH);
    assert_eq!(site.rows("rows"), Vec::from_iter(rows.lines().skip(1)));
}

#[test]
fn a_full_buffer_holds_the_exporter_back_until_the_importer_reads() {
    let site = site(", buffer: 1B");
    let server = site.serve(BOTH);
    server.call("POST", "/v1/apps/other/pause", "");
    site.deliver("a.csv", table(0..3));
    server.wait_committed(1);
    site.deliver("b.csv", table(3..6));
    assert_says(&server.wait_paused(), "is not being read by `other`");
    assert_eq!(site.names("in"), ["b.csv"]);
    assert!(server.metric("millrace_export_buffer_bytes{app=\"app\",stream=\"calls\"}") > 0.0);
    server.call("POST", "/v1/apps/other/resume", "");
    wait_imported(&server, 6);
    server.wait_state("running");
    assert_eq!(site.rows("rows"), imported(6));
}

#[test]
fn or_it_drops_the_oldest_units_and_says_so() {
    let site = site(", buffer: 1B, when_full: drop");
    let server = site.serve(BOTH);
    server.call("POST", "/v1/apps/other/pause", "");
    (0..3).for_each(|file| site.deliver(&format!("{file}.csv"), table(file * 3..file * 3 + 3)));
    server.wait_committed(3);
    assert_eq!(server.metric("millrace_export_dropped_units_total{app=\"app\",stream=\"calls\"}"), 2.0);
    assert_says(&server.log(), "drops unit 2, unread by `other`");
    server.call("POST", "/v1/apps/other/resume", "");
    wait_imported(&server, 3);
    assert_eq!(site.rows("rows"), lines(6..9));
}

#[test]
fn apps_that_do_not_fit_each_other_are_refused() {
    let site = site("");
    assert_says(&site.expect(2, "run other.yaml --once"), "no app of this server exports");
    for (from, to, said) in [
        ("note: text", "note: int", "imports `note int` from the stream `calls`, but `app` exports: id int, note text"),
        ("directory: out/rows", "export: { stream: calls }", "both export the stream `calls`"),
        ("directory: out/rows", "export: { stream: calls }", "in a circle"),
        ("id <> 1", "di <> 1", "unknown field `di`"),
    ] {
        site.write("other.yaml", IMPORTER.replace(from, to));
        assert_says(&site.expect(2, "check app.yaml other.yaml"), said);
    }
}

#[test]
fn one_run_takes_two_small_streams_of_one_exporter_and_check_knows_their_names() {
    let site = site(", buffer: 1B");
    site.edit("  all:", "  again: { export: { stream: more, buffer: 1B } }\n  all:");
    let second =
        "  more: { import: { stream: mor }, schema: [id: int, note: text] }\nsinks:\n  rows: { from: [calls, more],";
    site.write("other.yaml", IMPORTER.replace("sinks:\n  rows: {", second));
    assert_says(&site.expect(2, "check app.yaml other.yaml"), "did you mean `more`?");
    site.write("other.yaml", site.read("other.yaml").replace("mor }", "more }"));
    (2..300).for_each(|id| site.deliver(&format!("{id}.csv"), table(id..id + 1)));
    assert_says(&site.run_once(0, BOTH), "596 read = 596 passed");
}

#[test]
fn an_importer_cannot_go_by_position() {
    let site = site("");
    site.write("other.yaml", IMPORTER.replace("id: int", "id: { type: int, position: 2 }"));
    assert_says(&site.expect(2, "check app.yaml other.yaml"), "`position` does not go with `import`");
}
