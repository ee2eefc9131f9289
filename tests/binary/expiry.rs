//! What is deleted for its age, and that a clock which jumps deletes nothing.

use serde_json::json;

use crate::site::{COPY, Site, assert_says, expect_status, wait_for};

/// Delivers a good file, and runs with the clock so many days ahead.
fn run_on_day(site: &Site, day: u64, id: u64) -> String {
    site.deliver(&format!("{id}.csv"), format!("id,note\n{id},a\n"));
    expect_status(0, &mut site.command_under(&["faketime", "-f", &format!("+{day}d")], "run app.yaml --once"))
}

fn held(site: &Site) -> String {
    site.expect(0, "reprocess app.yaml --dry-run")
}

#[test]
fn rejects_are_given_up_only_after_an_alert_and_the_ledger_records_it() {
    let site = Site::new(&format!("{COPY}rejects: {{ keep: 8d }}\n"));
    site.deliver("bad.csv", "id,note\nx,a\ny,b\n");
    site.run_once(0, "");
    let said = Vec::from_iter((1..=12).map(|day| run_on_day(&site, day, day)));
    let first_day_of = |words: &str| said.iter().position(|said| said.contains(words)).unwrap() + 1;
    assert!((5..8).contains(&first_day_of("will be given up unless they are replayed: 2 malformed")), "{said:#?}");
    assert!((8..=10).contains(&first_day_of("given up 2 held rejects")), "{said:#?}");
    assert_eq!(held(&site), "0 records held\n");
    let [expired] = &site.ledger("--outcome expired")[..] else { panic!("one unit gives them up") };
    assert_eq!([&expired["file"], &expired["of_unit"]], [&json!("bad.csv"), &json!(1)]);
    assert_eq!(expired["given_up"], json!({ "malformed": 2 }));
}

#[test]
fn a_running_server_gives_rejects_up_without_further_input() {
    let site = Site::new(&format!("{COPY}rejects: {{ keep: 2s }}\n"));
    site.deliver("bad.csv", "id,note\nx,a\n");
    let server = site.serve("");
    wait_for("the reject's end", || server.app()["given_up"] == 1);
    assert!(server.metric("millrace_incidents_total{app=\"app\",alert=\"rejects_expiring\"}") >= 1.0);
    assert_eq!(server.get("/v1/apps/app/rejects")["records"], 0);
}

#[test]
fn a_clock_that_jumps_ahead_deletes_no_ledger_no_rejects_and_no_archive() {
    let site = Site::new(&COPY.replace("settle: 0s", "settle: 0s, archive: { keep: 30d }"));
    let first = "id,note\nx,a\n7,b\n";
    site.deliver("first.csv", first);
    site.run_once(0, "");
    let day = site.ledger("")[0]["committed_at"].as_str().unwrap()[..10].to_owned();
    (1..=3).for_each(|id| drop(run_on_day(&site, 100, id)));

    site.deliver("again.csv", first);
    assert_says(&site.run_once(0, ""), "0 committed, 1 duplicate");
    assert_eq!(held(&site), "1 record held: malformed 1\n");
    assert_eq!(site.names(&format!("in/archive/{day}")), ["first.csv"]);
}
