//! What an operator sees in a terminal.

use std::process::Command;

use serde_json::Value;

use crate::site::{COPY, Site, assert_says, expect_status, squeezed, table, wait_for};

#[test]
fn a_server_is_shown_and_steered_in_tables_and_in_json() {
    let site = Site::new(&format!("{COPY}supervision: {{ max_restarts: 0 }}"));
    site.deliver("a.csv", "id,note\n1,a\nx,\u{1b}[2J\n");
    site.deliver("b.csv", "other\n1\n");
    let server = site.serve("");
    wait_for("both files", || server.app()["files"]["failed"] == 1);
    let ask = |command: &str| squeezed(&site.expect(0, &format!("{command} --url {}", server.url)));
    let json = |command: &str| ask(&format!("{command} --json")).parse::<Value>().unwrap();

    assert_says(&ask("status"), "duplicate\napp running 1 1 2 1 0 1 0\nlast failed file: \"b.csv\"");
    assert_says(&ask("status app"), "rows: rejected 1, rows 1");
    assert_eq!(json("status app")["records"], server.app()["records"]);
    assert_says(&ask("rejects app"), "1:2 a.csv 2 malformed id: `x`");
    assert_says(&ask("rejects app"), r"x,\u{1b}[2J");
    assert_eq!(json("rejects app")["records"][0]["raw"], "x,\u{1b}[2J");
    assert_eq!(json("reprocess app --dry-run")["reasons"]["malformed"], 1);
    assert_eq!(json("reprocess app")["records"]["rejected"], 1);
    assert_says(&ask("reprocess app --reason malformd"), "No such record is held. The held rejects are: malformed 1");
    assert_eq!(json("backup all.tar")["apps"]["app"]["last_unit"], 3);

    assert_says(&ask("pause app"), "app paused");
    assert_eq!(json("resume app")["name"], "app");
    server.wait_state("running");
    ask("reload app");
    server.wait_state("running");
    server.call("POST", "/v1/actors/app.sink.rows/fail", "");
    server.wait_state("stopped");
    assert_says(&ask("actors"), "app.sink.rows stopped 0 1 0\nlast error: panicked in a drill");
    ask("actors --restart app.sink.rows");
    server.wait_state("running");
    assert_says(&site.expect(1, &format!("status ap --url {}", server.url)), "404");
}

#[test]
fn a_run_shows_progress_on_a_terminal_and_nowhere_else() {
    let site = Site::new(&format!("{COPY}chain: {{ steps: [throttle: {{ rate: 10 }}] }}"));
    site.deliver("a.csv", table(0..10));
    site.deliver("b.csv", table(10..20));
    let line = format!("'{}' run app.yaml --once", env!("CARGO_BIN_EXE_millrace"));
    let mut terminal = Command::new("script");
    let said =
        expect_status(0, terminal.args(["-qec", &line, "/dev/null"]).env("TERM", "xterm").current_dir(site.path("")));
    assert!(said.contains(" of 2 files") && said.contains("20 read = 20 passed"), "{said}");

    site.deliver("c.csv", table(20..30));
    assert_eq!(site.run_once(0, "--json").parse::<Value>().unwrap()["records"]["read"], 10);
}

#[test]
fn bash_completes_commands_and_options() {
    let site = Site::empty();
    site.write("millrace.bash", site.expect(0, "completions bash"));
    let script = "source millrace.bash; COMP_WORDS=(millrace preview --rec); COMP_CWORD=2; _millrace millrace --rec preview; echo $COMPREPLY";
    assert_eq!(expect_status(0, Command::new("bash").args(["-c", script]).current_dir(site.path(""))), "--record\n");
}
