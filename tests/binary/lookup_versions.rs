//! Guards on a load, several loads as one, history, and what a kill leaves.

use std::fs;
use std::io::Read;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::site::{Owned, Running, Site, assert_says, gzip, wait_for};

const APP: &str = "name: app
lookups:
  crm:
    key: [id]
    history: 1
    max_shrink_percent: 50
    schema: [id: int, plan: text]
    stores: { by_id: { key: [id], values: [plan], memory: 4KiB } }
  prices:
    format: { csv: { delimiter: ';' } }
    key: [plan]
    schema: [plan: text, price: 'decimal(6,2)']
    stores: { by_plan: { key: [plan], values: [price] } }
sources:
  drop: { files: { directory: in, settle: 0s }, schema: [id: int] }
chain:
  steps: [lookup: { store: crm.by_id, key: [id] }, lookup: { store: prices.by_plan, key: [plan] }]
sinks:
  rows: {}
";
const CRM: &str = "/v1/lookups/crm";

fn crm(count: usize, plan: &str) -> String {
    (0..count).fold("id,plan\n".to_owned(), |text, id| text + &format!("{id},{plan}\n"))
}

fn versions(server: &Running) -> Vec<Value> {
    server.get("/v1/lookups").as_array().unwrap().iter().map(|segment| segment["version"].clone()).collect()
}

/// Each part is its name, the rest of its headers, and its content.
fn post_form(server: &Running, parts: &[(&str, &str, &[u8])]) -> (u16, String) {
    let part = |(name, more, content): &(&str, &str, &[u8])| {
        [format!("--cut\r\nContent-Disposition: form-data; name=\"{name}\"{more}\r\n\r\n").as_bytes(), content, b"\r\n"]
            .concat()
    };
    let body = Vec::from_iter(parts.iter().flat_map(part).chain(*b"--cut--\r\n"));
    server.request("POST", "/v1/lookups", &[("content-type", "multipart/form-data; boundary=cut")], body)
}

#[test]
fn a_load_that_takes_too_much_away_or_is_out_of_date_is_refused() {
    let site = Site::new(APP);
    let server = site.serve("");
    let put = |query: &str, headers: &[(&str, &str)], rows: usize| {
        server.request("PUT", &format!("{CRM}{query}"), headers, crm(rows, "a"))
    };
    assert_eq!(put("", &[("if-match", "\"0\"")], 10).0, 200);
    assert_eq!(put("", &[("if-match", "\"0\"")], 10).0, 412);
    assert_says(&put("", &[], 4).1, "from 10 rows to 4, by more than 50%");
    assert_says(&put("?dry_run", &[], 0).1, "would empty the segment");
    assert_eq!(server.request("POST", &format!("{CRM}/delete"), &[], crm(6, "a")).0, 409);
    assert_eq!((put("?dryrun", &[], 10).0, put("?force=yes", &[], 10).0), (400, 400));
    let tried = json!({ "segment": "crm", "version": 1, "rows": 12, "added": 2, "replaced": 10, "removed": 0, "not_found": 0, "dry_run": true });
    let mut answer = server.call("PATCH", &format!("{CRM}?dry_run=true"), crm(12, "b"));
    let preview = answer.as_object_mut().unwrap().remove("preview").unwrap();
    assert_eq!((answer, &preview["rows"][1]), (tried, &json!({ "before": ["1", "a"], "after": ["1", "b"] })));
    assert_eq!(server.get(&format!("{CRM}/by_id?key=1")), json!({ "version": 1, "values": { "plan": "a" } }));
    assert_eq!((put("", &[("if-match", "\"7\", \"1\"")], 5).0, put("?force", &[], 0).0), (200, 200));
    assert_eq!(server.get(CRM)["rows"], 0);
}

#[test]
fn segments_of_one_request_switch_together_or_not_at_all() {
    let site = Site::new(APP);
    let server = site.serve("");
    let load = |plan: &str, more: &str, price: &str| {
        let prices = gzip(format!("plan;price\n{plan};{price}\n"));
        post_form(
            &server,
            &[("crm", more, crm(300, plan).as_bytes()), ("prices.init", "; filename=\"p.csv.gz\"", &prices)],
        )
    };
    assert_says(&load("a", "", "x").1, "init of `prices`: line 2");
    assert_eq!(server.get(CRM)["last_error"], Value::Null);
    assert_eq!((load("a", "\r\nIf-Match: \"1\"", "1").0, versions(&server)), (412, vec![json!(0), json!(0)]));
    for turn in 0..20 {
        (0..3).for_each(|file| site.deliver(&format!("{turn:02}_{file}"), format!("id\n{turn}\n{}\n", 100 + file)));
        assert_eq!(load(&format!("v{turn}"), "", &turn.to_string()).0, 200);
    }
    server.wait_committed(60);
    for row in site.rows("rows") {
        let [_, plan, price] = row.split(',').collect::<Vec<_>>()[..] else { panic!("{row}") };
        assert_eq!(format!("{plan}.00"), format!("v{price}"));
    }
    let (_, text) =
        post_form(&server, &[("crm.delete", "", b"id\n1\n2\n2\n777\n"), ("crm.update", "", b"id,plan\n2,x\n")]);
    let both = json!([{ "segment": "crm", "version": 21, "rows": 299, "added": 1, "replaced": 0, "removed": 2, "not_found": 1 }]);
    assert_eq!(text.parse::<Value>().unwrap(), both);
    assert_eq!((post_form(&server, &[("crm.drop", "", b"")]).0, server.status_of("POST", "/v1/lookups")), (400, 400));
}

#[test]
fn the_commands_load_read_export_and_roll_back() {
    let site = Site::new(APP);
    let server = site.serve("");
    let lookup = |status, arguments: &str| site.expect(status, &format!("lookup {arguments} --url {}", server.url));
    site.write("all.csv.gz", gzip("plan;price\nz;1\n\"a,\"\"b\";2\nm;\n"));
    site.write("more.csv", "plan;price\nz;1.5\n");
    site.write("less.csv", "plan\nm\n");
    site.write("bad.csv", "plan;price\nq;x\nr;y\n");
    assert_says(&lookup(0, "init prices all.csv.gz"), "prices is at version 1, with 3 rows: 3 added");
    assert_says(&lookup(0, "update prices more.csv --if-version 1"), "1 replaced");
    assert_says(&lookup(1, "update prices more.csv --if-version 1"), "is at version 2");
    assert_says(&lookup(1, "update prices bad.csv"), "\n  line 3: price: `y`");
    assert_says(&lookup(1, "init price more.csv"), "did you mean `prices`?");
    assert_says(&lookup(1, "init prices"), "has no `file`");
    assert_says(&lookup(0, "delete prices less.csv --dry-run"), "would have 2 rows");
    lookup(0, "delete prices less.csv");
    assert_eq!(lookup(0, "get prices.by_plan z"), "found in version 3\n  price  1.50\n");
    assert_says(&lookup(1, "get prices.by_plan m"), "no row");
    assert_eq!(lookup(0, "export prices"), "plan,price\n\"a,\"\"b\",2.00\nz,1.50\n");

    lookup(0, "export prices first.csv --version 1");
    assert_says(&lookup(0, "rollback prices"), "version 4, with 3 rows");
    assert_eq!(lookup(0, "export prices"), lookup(0, "export prices --version 2"));
    assert_says(&lookup(1, "rollback prices --to 1"), "only of 4, 3, 2");
    lookup(0, "init prices first.csv --plain");
    assert_eq!(lookup(0, "export prices"), "plan,price\nz,1.00\n\"a,\"\"b\",2.00\nm,\n");
    let listed = lookup(0, "list prices");
    assert!(listed.lines().any(|line| line.contains("rollback  version 2") && line.ends_with("true")), "{listed}");
    assert_says(&lookup(0, "list"), "crm.by_id");
}

#[test]
fn a_store_on_disk_counts_its_probes_and_serves_on_while_the_manager_restarts() {
    let site = Site::new(APP);
    let server = site.serve("");
    server.call("PUT", CRM, crm(1000, "a"));
    server.call("PUT", "/v1/lookups/prices", "plan;price\na;1\n");
    site.deliver("a", "id\n1\n2\n5000\n");
    server.wait_committed(1);
    server.call("POST", "/v1/actors/lookup-manager/fail", "");
    wait_for("the restart", || server.actor("lookup-manager")["restarts"] == 1);
    server.call("PATCH", CRM, "id,plan\n2,b\n");
    site.deliver("b", "id\n1\n2\n5000\n999\n");
    server.wait_committed(2);
    assert_eq!(site.rows("rows")[3..], ["1,a,1.00", "2,b,", "5000,,", "999,a,1.00"]);
    let metric = |name| server.metric(&format!("millrace_lookup_{name}{{segment=\"crm\",store=\"by_id\"}}"));
    let counts = ["store_rows", "store_resident", "hits_total", "misses_total", "disk_reads_total"].map(metric);
    assert_eq!(counts, [1000.0, 0.0, 5.0, 2.0, 4.0]);
    assert_eq!(server.get("/v1/lookups/prices")["stores"][0]["resident"], true);
}

fn stored_bytes(site: &Site) -> u64 {
    let blobs = site.names("state/lookups").into_iter().filter(|name| name.ends_with(".blob"));
    blobs.filter_map(|name| fs::metadata(site.path(format!("state/lookups/{name}"))).ok()).map(|file| file.len()).sum()
}

#[test]
fn a_kill_during_a_load_leaves_the_old_version_and_no_litter_and_old_versions_go() {
    let site = Site::new(&format!("rerun: {{ keep: 0s }}\n{APP}"));
    let long = "x".repeat(10_000);
    site.serve("").call("PUT", CRM, crm(3, "old"));
    for point in ["write_rows.after=abort@20", "switch_version.before=abort"] {
        let mut server = site.serve_with_fail_points(point);
        site.write("large.csv", crm(2000, &long));
        site.expect(1, &format!("lookup init crm large.csv --url {}", server.url));
        assert!(server.child.0.wait().unwrap().code().is_none());
        let server = site.serve("");
        assert_eq!(server.get(&format!("{CRM}/by_id?key=2")), json!({ "version": 1, "values": { "plan": "old" } }));
        assert!(stored_bytes(&site) < 100_000, "{point}: {:?}", site.names("state/lookups"));
    }
    let server = site.serve("");
    (0..4).for_each(|_| drop(server.call("PUT", CRM, crm(1000, &long))));
    let one_version = server.get(CRM)["bytes"].as_u64().unwrap();
    wait_for("all but two versions to go", || stored_bytes(&site) < one_version * 5 / 2);
}

#[test]
fn a_client_that_hangs_up_takes_its_load_back() {
    let site = Site::new(APP);
    let server = site.serve("");
    site.write("large.csv", crm(1_000_000, "a"));
    let client = Owned(site.command(&format!("lookup init crm large.csv --url {}", server.url)).spawn().unwrap());
    wait_for("the load", || !server.get(CRM)["loading"].is_null());
    drop(client);
    assert_eq!(server.call("PUT", CRM, crm(1, "b"))["version"], 1);
}

#[test]
fn a_load_whose_answer_is_lost_is_found_again() {
    let site = Site::new(APP);
    let server = site.serve_with_fail_points("switch_version=error@1");
    assert_says(&server.request("PUT", CRM, &[], crm(3, "a")).1, "may or may not");
    assert_eq!(server.call("PATCH", CRM, "id,plan\n7,b\n")["rows"], 4);
}

#[test]
fn changed_stores_are_indexed_from_the_stored_rows() {
    let site = Site::new(APP);
    site.serve("").call("PUT", CRM, "id,plan\n1,a\n2,b\n3,b\n");
    site.edit("stores: { by_id:", "stores: { by_plan: { key: [plan], values: [id] }, by_id:");
    assert_says(&site.run_once(1, ""), "row 3: the key (plan) is the same as in row 2");
    site.edit("values: [id]", "values: [id], repeats: last");
    let server = site.serve("");
    wait_for("the new index", || server.get(CRM)["version"] == 2);
    assert_eq!(server.get(&format!("{CRM}/by_plan?key=b")), json!({ "version": 2, "values": { "id": 3 } }));
    server.call("POST", &format!("{CRM}/rollback"), "");
    assert_eq!(server.get(&format!("{CRM}/by_plan?key=a"))["version"], 3);
}

#[test]
fn apps_share_a_segment_that_they_declare_alike() {
    let site = Site::new(APP);
    let other = APP
        .replace("name: app", "name: other\noutput: { directory: other }")
        .replace("directory: in", "directory: in2");
    site.write("other.yaml", other.replace("4KiB", "8KiB"));
    assert_says(&site.expect(2, "check app.yaml other.yaml"), "the segment `crm` in different ways: see `stores`");
    site.write("other.yaml", other);
    let server = site.serve("other.yaml --state state");
    post_form(&server, &[("crm", "", b"id,plan\n1,a\n"), ("prices", "", b"plan;price\na;2\n")]);
    site.write("in2/a", "id\n1\n");
    site.deliver("a", "id\n1\n");
    wait_for("both apps", || server.get(CRM)["stores"][0]["hits"] == 2);
}

#[test]
fn the_databases_are_closed_before_the_exit_whoever_still_holds_them() {
    let site = Site::new(APP);
    let server = site.serve("");
    server.call("PUT", CRM, crm(2000, &"x".repeat(10_000)));
    let mut export = site.command(&format!("lookup export crm --url {}", server.url));
    let mut stalled = Owned(export.stdout(Stdio::piped()).spawn().unwrap());
    stalled.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    server.stop();
    for database in ["lookups", "apps/app"] {
        assert_says(&site.read(&format!("state/{database}/LOG")), "Shutdown complete");
    }
}
