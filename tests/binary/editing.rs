//! Editing apps through the admin API: who may, and what becomes of the file and the records.

use std::fs::{self, Permissions};
use std::io::Write;
use std::net::TcpStream;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use crate::site::{COPY, Running, Site, assert_says, expect_status, free_port, lines, table, wait_for};

pub(crate) const TOKEN: &str = "may edit";
const APP: &str = "/v1/studio/apps/app";

pub(crate) fn serve(site: &Site, options: &str) -> Running {
    let mut command = site.command(&format!("run app.yaml --allow-editing {options}"));
    command.env("MILLRACE_TOKEN", TOKEN).env("MILLRACE_READ_TOKEN", "may look");
    site.start(command)
}

fn send(server: &Running, method: &str, path: &str, body: &Value) -> (u16, Value) {
    let (status, text) =
        server.request(method, path, &[("authorization", &format!("Bearer {TOKEN}"))], body.to_string());
    (status, text.parse().unwrap())
}

fn apply(server: &Running, text: &str) -> (u16, Value) {
    let (_, file) = send(server, "GET", APP, &Value::Null);
    send(server, "POST", &format!("{APP}/apply"), &json!({ "text": text, "version": file["version"] }))
}

#[track_caller]
fn assert_refused((status, problem): (u16, Value), expected: u16, part: &str) {
    assert_says(problem["detail"].as_str().unwrap_or_default(), part);
    assert_eq!(status, expected);
}

fn with_segment(name: &str) -> String {
    format!(
        "{COPY}lookups:\n  {name}: {{ file: plans.csv, settle: 0s, key: [id], schema: [id: int], stores: {{ all: {{ key: [id] }} }} }}\n"
    )
}

#[test]
fn editing_needs_the_option_and_the_full_token() {
    let site = Site::new(COPY);
    assert_says(&expect_status(2, &mut site.command("run app.yaml --allow-editing")), "needs MILLRACE_TOKEN");
    let refuses_all = |server: &Running, token: &str, status: u16| {
        let document = server.get("/openapi.json");
        let paths =
            Vec::from_iter(document["paths"].as_object().unwrap().iter().filter(|(path, _)| path.contains("/studio/")));
        assert!(paths.len() >= 10);
        for (path, methods) in paths {
            for method in methods.as_object().unwrap().keys().map(|method| method.to_uppercase()) {
                let credentials = [("authorization", &*format!("Bearer {token}"))];
                assert_eq!(
                    server.request(&method, &path.replace("{app}", "app"), &credentials, "").0,
                    status,
                    "{path}"
                );
            }
        }
    };
    refuses_all(&site.serve(""), TOKEN, 403);
    let server = serve(&site, "");
    refuses_all(&server, "may look", 403);
    refuses_all(&server, "other", 401);
    for path in ["../x", "/tmp/x", "in/../../x", ""] {
        assert_refused(send(&server, "PUT", &format!("{APP}/files?path={path}"), &json!(1)), 400, "must lead down");
    }
    assert_refused(send(&server, "PUT", &format!("{APP}/files?path=app.yaml"), &json!(1)), 409, "not overwritten");
}

#[test]
fn no_record_is_lost_or_doubled_while_edits_restart_the_apps() {
    let site = Site::empty();
    site.write("real.yaml", COPY);
    fs::set_permissions(site.path("real.yaml"), Permissions::from_mode(0o640)).unwrap();
    symlink("real.yaml", site.path("app.yaml")).unwrap();
    site.write("plans.csv", "id\n1\n");
    site.write(
        "other.yaml",
        COPY.replace("name: app", "name: other\noutput: { directory: out2 }").replace(": in,", ": in2,"),
    );
    let server = serve(&site, "other.yaml --state state");
    for round in 0..4 {
        for file in round * 10..(round + 1) * 10 {
            site.deliver(&format!("{file:02}.csv"), table(file * 500..(file + 1) * 500));
        }
        let text = with_segment(&format!("plans{round}"));
        let (_, plan) = send(&server, "POST", &format!("{APP}/plan"), &json!({ "text": text }));
        assert_eq!(plan["restart"], format!("the segment `plans{round}` is new or changed"));
        assert_eq!(apply(&server, &text).0, 200);
    }
    site.write("in2/a.csv", table(0..1));
    wait_for("both apps", || site.names("in/archive").len() == 40 && site.names("in2/archive").len() == 1);
    assert_says(&site.run_once(1, ""), "another server is using the state");
    server.stop();
    assert_eq!(site.rows("rows"), lines(0..20_000));
    assert_eq!(site.read("real.yaml"), with_segment("plans3"));
    assert_eq!(site.path("real.yaml").metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(send(&serve(&site, ""), "GET", APP, &Value::Null).1["previous"], with_segment("plans2"));
}

#[test]
fn an_edit_that_cannot_run_leaves_the_file_and_the_app_as_they_were() {
    let kept = COPY.replace("sinks:", "context: { steps: [{ name: once, dedup: { key: [id, timestamp '2026-03-01'], time: timestamp '2026-03-01', keep: 1d } }] }\nsinks:");
    let site = Site::new(&kept);
    site.write("plans.csv", "id\n1\n");
    site.deliver("a.csv", table(0..2));
    let server = serve(&site, "");
    wait_for("the file", || site.rows("rows").len() == 2);
    let unimportable = "  feed: { import: { stream: nowhere }, schema: [id: int] }\n";
    let with_source = |source: &str| {
        kept.replace("context:", &format!("{source}context:"))
            .replace("name: once,", "name: once, from: drop,")
            .replace("rows: {}", "rows: { from: once }")
    };
    for (text, part) in [
        (kept.replace("[id,", "[idd,"), "unknown field `idd`"),
        (COPY.to_owned(), "the state of `once` would be lost"),
        (kept.replace("name: app", "name: new"), "is a new app"),
        (format!("{kept}output: {{ directory: other }}"), "stop the server"),
        (with_source(unimportable), "the edit is taken back"),
    ] {
        assert_refused(apply(&server, &text), 422, part);
        assert_eq!(site.read("app.yaml"), kept);
    }
    let stale = json!({ "text": kept, "version": "0" });
    assert_refused(send(&server, "POST", &format!("{APP}/apply"), &stale), 409, "has changed on disk");
    site.deliver("b.csv", table(1..3));
    wait_for("the next file", || site.names("in/archive").len() == 2);
    assert_eq!(site.rows("rows"), lines(0..3));
}

#[test]
fn the_plan_tells_what_becomes_of_each_step() {
    let app = |steps: &str| COPY.replace("sinks:", &format!("context:\n  steps:\n{steps}sinks:"));
    let dedup = |names: &str, key: &str| {
        format!(
            "    - {{ name: {names}, dedup: {{ key: [{key}, timestamp '2026-03-01'], time: timestamp '2026-03-01', keep: 1d }} }}\n"
        )
    };
    let totals = |more: &str| {
        format!(
            "    - {{ name: all, aggregate: {{ window: {{ tumbling: 1d, time: arrival() }}, values: {{ n: count(*){more} }} }} }}\n"
        )
    };
    let site = Site::new(&app(&[dedup("a", "id"), dedup("b", "id"), dedup("c", "id"), totals("")].concat()));
    site.deliver("a.csv", table(0..2));
    site.run_once(0, "");
    let server = serve(&site, "");
    let text = app(&[
        dedup("a", "id"),
        dedup("d, was: b", "id"),
        dedup("c", "note"),
        dedup("e", "id"),
        totals(", m: max(id)"),
    ]
    .concat());
    let (_, plan) = send(&server, "POST", &format!("{APP}/plan"), &json!({ "text": text }));
    let effects = plan["steps"].as_array().unwrap().iter().map(|it| json!([it["step"], it["was"], it["effect"]]));
    assert_eq!(
        Value::from_iter(effects),
        json!([
            ["a", null, "kept"],
            ["all", null, "extended"],
            ["d", "b", "kept"],
            ["c", null, "lost"],
            ["e", null, "new"]
        ])
    );
}

#[test]
fn a_socket_and_a_history_go_on_after_a_restart() {
    let port = free_port();
    let app = |segment: &str| {
        let source = format!("tcp: {{ listen: '127.0.0.1:{port}' }}\n    format: {{ csv: {{ header: false }} }}");
        let text = regex::Regex::new("files: .*").unwrap().replace(&with_segment(segment), source).into_owned();
        text + "history: { store: { directory: history } }\n"
    };
    let site = Site::new(&app("plans0"));
    site.write("plans.csv", "id\n1\n");
    fs::create_dir(site.path("history")).unwrap();
    let server = serve(&site, "");
    for round in 0..3 {
        let mut sender = None;
        wait_for("the socket", || sender.insert(TcpStream::connect(("127.0.0.1", port))).is_ok());
        writeln!(sender.unwrap().unwrap(), "{}", lines(round * 10..(round + 1) * 10).join("\n")).unwrap();
        wait_for("the records", || site.rows("rows").len() as u64 == (round + 1) * 10);
        assert_eq!(apply(&server, &app(&format!("plans{}", round + 1))).0, 200);
    }
    server.stop();
    ["state", "out"].iter().for_each(|lost| fs::remove_dir_all(site.path(lost)).unwrap());
    site.expect(0, "restore app.yaml");
    assert_eq!(site.rows("rows"), lines(0..30));
}
