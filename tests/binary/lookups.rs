//! Segments, through the admin API and from files.

mod checks;
mod decks;

use serde_json::json;

use crate::site::{Site, gzip, wait_for};

const APP: &str = "name: app
lookups:
  crm:
    key: [id]
    schema: [id: int, area: text, number: text, credit: 'decimal(6,2)']
    stores:
      by_id: { key: [id], values: [area, credit] }
      by_number: { key: [area, number], values: [id] }
sources:
  drop: { files: { directory: in, settle: 0s }, schema: [id: int] }
chain:
  steps: [lookup: { store: crm.by_id, key: [id] }]
sinks:
  rows: { columns: [id, area] }
";
const HEADER: &str = "id,area,number,credit\n";
const CRM: &str = "/v1/lookups/crm";

#[test]
fn an_app_waits_for_its_segment_and_each_unit_sees_the_loads_before_it() {
    let site = Site::new(APP);
    site.deliver("a", "id\n1\n2\n");
    assert!(site.run_once(1, "").contains("`crm` has not been loaded"));
    let server = site.serve("");
    assert_eq!((&server.app()["state"], server.status_of("GET", "/readyz")), (&json!("waiting"), 503));
    assert_eq!(server.request("PATCH", CRM, &[], HEADER).0, 409);

    assert_eq!(
        server.call("PUT", CRM, format!("{HEADER}1,030,1,\n")),
        json!({ "segment": "crm", "version": 1, "rows": 1, "added": 1, "replaced": 0, "removed": 0, "not_found": 0 })
    );
    server.wait_committed(1);
    server.call("PATCH", CRM, format!("{HEADER}2,040,1,\n"));
    site.deliver("b", "id\n2\n");
    server.wait_committed(2);
    assert_eq!(site.rows("rows"), ["1,030", "2,", "2,040"]);
    assert_eq!(server.status_of("GET", "/readyz"), 200);
}

#[test]
fn loads_reach_every_store_and_survive_a_kill() {
    let site = Site::new(APP);
    let server = site.serve("");
    let rows = gzip(format!("{HEADER}1,030,+1,1.5\n2,030,2,\n"));
    assert_eq!(server.request("PUT", CRM, &[("content-encoding", "gzip")], rows).0, 200);
    server.call("PATCH", CRM, format!("{HEADER}1,040,+1,2.5\n3,,,\n"));
    assert_eq!(server.call("POST", &format!("{CRM}/delete"), "id\n2\n9\n")["rows"], 2);
    drop(server);

    let server = site.serve("");
    let get = |query: &str| server.get(&format!("{CRM}/{query}"));
    assert_eq!(get("by_id?key=1"), json!({ "version": 3, "values": { "area": "040", "credit": "2.50" } }));
    assert_eq!(get("by_id?key=3")["values"], json!({ "area": null, "credit": null }));
    assert_eq!(get("by_number?key=040&key=%2B1")["values"], json!({ "id": 1 }));
    for (query, status) in [
        ("by_id?key=2", 404),
        ("by_number?key=030&key=%2B1", 404),
        ("by_ib?key=1", 404),
        ("by_id?key=x", 400),
        ("by_number?key=1", 400),
    ] {
        assert_eq!(server.status_of("GET", &format!("{CRM}/{query}")), status, "{query}");
    }
}

#[test]
fn a_bad_load_names_its_lines_and_changes_nothing() {
    let site = Site::new(APP);
    let server = site.serve("");
    server.call("PUT", CRM, format!("{HEADER}1,030,1,\n"));
    for (method, body, said) in [
        ("PUT", format!("{HEADER}2,a,b,\n\nx,a,c,\n"), "line 4: id: `x` is not a number"),
        ("PUT", format!("{HEADER}2,a,b,\n2,a,c,\n"), "line 3: the key (id) is the same as in line 2"),
        ("PUT", format!("{HEADER},a,b,\n"), "line 2: the key (id) has an empty field"),
        (
            "PATCH",
            format!("{HEADER}2,030,1,\n"),
            "line 2: the key (area, number) is the same as in another row of the segment (id=1)",
        ),
        ("PUT", "id,area\n".to_owned(), "no column `number`, `credit`"),
        ("PUT", String::new(), "it is empty"),
    ] {
        let (status, text) = server.request(method, CRM, &[], body);
        assert!(status == 422 && text.contains(said), "{status} {text}");
    }
    assert_eq!(server.get(&format!("{CRM}/by_id?key=1"))["version"], 1);
    assert_eq!(server.status_of("GET", &format!("{CRM}/by_id?key=2")), 404);
    assert_eq!(server.metric("millrace_lookup_load_failures_total{segment=\"crm\"}"), 6.0);
    assert_eq!(server.request("PUT", "/v1/lookups/other", &[], HEADER).0, 404);
}

#[test]
fn a_file_is_loaded_only_when_its_content_has_changed() {
    let site = Site::new(&APP.replace("    key: [id]\n", "    key: [id]\n    file: crm.csv\n    settle: 100ms\n"));
    assert!(site.run_once(1, "").contains("crm.csv"));
    site.write("crm.csv", format!("{HEADER}1,030,1,\n"));
    let server = site.serve("");
    server.wait_state("running");
    server.call("PATCH", CRM, format!("{HEADER}1,patched,1,\n"));
    server.stop();

    site.write("crm.csv", site.read("crm.csv"));
    let server = site.serve("");
    let area = || server.get(&format!("{CRM}/by_id?key=1"))["values"]["area"].clone();
    assert_eq!(area(), "patched");
    site.write("crm.csv", format!("{HEADER}1,040,1,\n"));
    wait_for("the new file", || area() == "040");
    site.write("crm.csv", format!("{HEADER}broken\n"));
    wait_for("the refusal", || server.log().contains("crm.csv: line 2"));
    assert_eq!(area(), "040");
    server.stop();
    assert!(site.run_once(1, "").contains("line 2"), "--once does not rate with the older version");
}

#[test]
fn at_the_start_an_app_waits_for_a_file_that_is_new_or_is_read_in_a_new_way() {
    let site = Site::new(&APP.replace("    key: [id]\n", "    key: [id]\n    file: crm.csv\n    settle: 0s\n"));
    site.write("crm.csv", format!("{HEADER}1,-,1,\n"));
    site.run_once(0, "");
    site.edit("area: text", "area: { type: text, null_if: '-' }");
    site.edit("settle: 0s\n", "settle: 1d\n");
    site.deliver("a", "id\n1\n");
    let server = site.serve("");
    assert_eq!(server.app()["cause"], "the segment `crm` is being loaded");
    server.stop();
    site.edit("settle: 1d", "settle: 0s");
    site.serve("").wait_committed(1);
    assert_eq!(site.rows("rows"), ["1,"]);
}

#[test]
fn a_segment_whose_columns_have_changed_must_be_loaded_again() {
    let site = Site::new(APP);
    site.serve("").call("PUT", CRM, format!("{HEADER}1,030,1,\n"));
    site.edit("number: text", "number: int");
    assert!(site.expect(0, "check app.yaml --state").contains("until the segment `crm` is loaded again"));
    let server = site.serve("");
    wait_for("the cause", || server.app()["cause"].as_str().unwrap().contains("no column `number` of this type"));
    assert_eq!(server.call("PUT", CRM, format!("{HEADER}1,030,1,\n"))["version"], 2);
    server.wait_state("running");
}
