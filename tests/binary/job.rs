//! The job gives the right answer, in every variant.

use serde_json::json;

use crate::site::{COPY, Site, expect_status};
use crate::workload::Workload;

#[test]
fn the_same_files_give_the_same_bytes_at_any_width_and_with_any_groups() {
    let work = Workload::new(6, 9000);
    let expected = work.undisturbed();
    let site = Workload::site();
    for (part, options) in
        ["--set chains=1 --set groups=3", "--set chains=5", "--set groups=7 --flush"].iter().enumerate()
    {
        work.deliver(&site, 2 * part..2 * part + 2);
        site.run_once(0, options);
    }
    assert!(site.outputs() == expected);
    assert_eq!((site.names("in").len(), site.names("in/archive").len()), (0, 6));
    assert_eq!(site.names("out/.staging"), ["last-000000000007", "stamp"]);
    assert_eq!(site.serve("").app()["records"], work.books);
}

#[test]
fn variant_a_keeps_repeats_and_names_outputs_by_unit() {
    let site = Site::new(COPY);
    site.deliver("b.csv", "id,note\n1,x\n1,x\n");
    site.deliver("a.csv", "id,note\nbad,y\n");
    let said = site.run_once(0, "--flush");
    assert!(said.contains("3 read = 2 passed + 0 filtered + 1 rejected + 0 duplicate"), "{said}");
    assert_eq!(Vec::from_iter(site.outputs().keys()), ["rejected/000000000001_a.jsonl", "rows/000000000002_b.csv"]);
    assert_eq!(site.read("out/rows/000000000002_b.csv"), "id,note\n1,x\n1,x\n");
}

#[test]
fn variant_c_has_chains_and_state_for_each_captured_value() {
    let context = "context:
  groups: { by_file_name: '_([a-z]+)_', chains: { north: 2 } }
  steps: [{ name: once, dedup: { key: [id, at], time: at, keep: 1d } }]
";
    let site = Site::new(&(COPY.replace("note: text", "note: text, at: timestamp") + context));
    for (name, note) in [("1_north_", "a"), ("2_south_", "b"), ("3_west_", "c"), ("4_south_", "d"), ("5", "e")] {
        site.deliver(&format!("{name}.csv"), format!("id,note,at\n1,{note},2026-03-01\n"));
    }
    assert!(site.run_once(1, "").contains("does not match `by_file_name"));
    assert_eq!(site.rows("rows").iter().map(|row| &row[2..3]).collect::<String>(), "abc");
    assert_eq!(site.names("in/failed"), ["5.csv"]);
    let server = site.serve("");
    for name in ["app.chain.2", "app.context.north", "app.context.default"] {
        assert_eq!(server.actor(name)["restarts"], 0);
    }
}

#[test]
fn a_window_row_that_a_later_step_rejects_is_kept() {
    let site = Site::new(&COPY.replace("note: text", "at: timestamp").replace(
        "sinks:",
        "context:
  steps:
    - { name: sums, aggregate: { window: { tumbling: 1d, time: at }, values: { id: sum(id) } } }
    - reject: { when: id > 2, reason: too_high }
sinks:",
    ));
    site.deliver("a.csv", "id,at\n1,2026-03-01\n2,2026-03-01\n");
    assert!(site.run_once(0, "--flush").contains("2 read = 2 passed"));
    let raw = "2026-03-01T00:00:00Z,2026-03-02T00:00:00Z,3,false";
    let reject = json!({ "file": null, "record": null, "step": "context.2.reject", "reason": "too_high", "detail": "id > 2", "raw": raw });
    assert_eq!(site.rejects(), [reject]);
}

#[test]
fn several_sources_feed_one_sink_and_a_file_belongs_to_the_first_that_wants_it() {
    let site = Site::new(
        "name: app
sources:
  notes: { files: { directory: in, pattern: '^n', settle: 0s }, schema: [id: int, note: text] }
  others: { files: { directory: in, settle: 0s }, schema: [size: int, id: int] }
sinks:
  rows: { from: [notes, others] }
",
    );
    site.deliver("a", "id,size\n1,10\n");
    site.deliver("n", "id,note\n2,x\n");
    site.run_once(0, "");
    assert_eq!(site.rows("rows"), ["2,x,", "1,,10"]);
}

#[test]
fn several_apps_share_a_server_and_its_lookups() {
    let work = Workload::new(2, 100);
    let site = Workload::site();
    let other = site.read("app.yaml").replace("name: app", "name: other").replace("directory: in", "directory: in2");
    site.write("other.yaml", &other);
    let run = |status, options: &str| {
        expect_status(status, &mut site.command(&format!("run app.yaml other.yaml --once {options}")))
    };
    assert!(run(2, "--state s").contains("both write to"));
    site.write("other.yaml", other.replace("customer: int", "customer: text") + "output: { directory: out2 }");
    assert!(run(2, "--state s").contains("the segment `crm` in different ways"));
    site.write("other.yaml", other + "output: { directory: out2 }");
    assert!(run(2, "").contains("--state"));

    run(0, "--state s");
    work.deliver(&site, ..);
    site.write("in2/a.csv", &work.files[0].1);
    run(0, "--state s --flush");
    work.verify(&site);
    assert_eq!(site.read("out2/calls/000000000001_a.csv"), site.read("out/calls/000000000001_calls_000.csv"));
}
