//! The history's store: when it is down, gone or damaged, and what it keeps.

use std::fs;

use super::{Loss, SECTION, bytes_below, copying, lose, lose_and_restore, with_history};
use crate::alerts::receiver;
use crate::site::{COPY, Site, assert_says, expect_status, files_below, lines, table, wait_for};

const LAG: &str = r#"millrace_history_lag_seconds{app="app"}"#;

fn run(site: &Site, ids: std::ops::Range<u64>) {
    site.deliver(&format!("{:04}.csv", ids.start), table(ids));
    site.run_once(0, "");
}

#[test]
fn while_it_is_down_nothing_leaves_and_an_alert_fires() {
    let (url, events) = receiver();
    let site = copying();
    let alerts = format!("alerts: {{ webhook: '{url}', authorization: Bearer sesame, history_lag: 0s }}\n");
    site.write("app.yaml", site.read("app.yaml") + &alerts);
    run(&site, 0..2);
    let server = site.serve("");
    site.deliver("b.csv", table(2..4));
    server.wait_committed(2);
    fs::rename(site.path("history"), site.path("unmounted")).unwrap();
    site.deliver("c.csv", table(4..6));
    server.wait_paused();
    let has_heard = |status: &str| {
        events.lock().unwrap().iter().any(|event| event["alert"] == "history_lagging" && event["status"] == status)
    };
    wait_for("the alert", || has_heard("firing") && server.metric(LAG) > 0.0);
    assert_says(&site.expect(0, &format!("status app --url {}", server.url)), "that the history is behind");

    // An empty mount point is not taken for a new history.
    fs::create_dir(site.path("history")).unwrap();
    wait_for("the cause", || server.app()["history"]["cause"].to_string().contains("is gone"));
    assert_eq!((site.rows("rows"), site.names("in")), (lines(0..4), vec!["c.csv".to_owned()]));
    fs::rename(site.path("unmounted"), site.path("history")).unwrap();
    wait_for("the end of the alert", || has_heard("resolved") && site.names("in").is_empty());
    assert!(server.metric(r#"millrace_history_shipped_bytes_total{app="app"}"#) > 0.0);

    site.edit("directory: history }", "directory: history }, keep: 1d");
    assert_says(&server.request("POST", "/v1/apps/app/reload", &[], "").1, "`history` can change only when");
    drop(server);
    lose_and_restore(&site, Loss::StateAndOutput);
    site.run_once(0, "");
    assert_eq!(site.rows("rows"), lines(0..6));
}

#[test]
fn a_lost_answer_ships_nothing_twice() {
    let site = copying();
    site.run_once(0, "");
    site.deliver("a.csv", table(0..2));
    let server = site.serve_with_fail_points("ship=error@3");
    wait_for("the file", || site.names("in").is_empty());
    assert_says(&server.log(), "has not confirmed a commit");
    drop(server);
    lose_and_restore(&site, Loss::StateAndOutput);
    site.run_once(0, "");
    assert_eq!(site.rows("rows"), lines(0..2));
}

#[test]
fn it_can_be_switched_on_off_and_on_and_moved() {
    let site = Site::new(COPY);
    run(&site, 0..2);
    site.write("app.yaml", COPY.to_owned() + SECTION);
    assert_says(&site.run_once(1, ""), "Mount it, or create it");
    fs::create_dir(site.path("history")).unwrap();
    run(&site, 2..4);

    site.write("app.yaml", COPY);
    run(&site, 4..6);
    site.write("app.yaml", COPY.to_owned() + SECTION);
    assert_says(&site.expect(1, "restore app.yaml --state other"), "has run without this history");
    run(&site, 6..8);
    lose_and_restore(&site, Loss::StateAndOutput);
    assert_eq!(site.rows("rows"), lines(0..8));

    for (place, ids) in [("moved", 8..10), ("new", 10..12)] {
        match place {
            "moved" => fs::rename(site.path("history"), site.path(place)).unwrap(),
            _ => fs::create_dir(site.path(place)).unwrap(),
        }
        site.write("app.yaml", COPY.to_owned() + &SECTION.replace("history }", &format!("{place} }}")));
        run(&site, ids.clone());
        lose_and_restore(&site, Loss::StateAndOutput);
        assert_eq!(site.rows("rows"), lines(0..ids.end));
    }
    site.deliver("again.csv", table(4..6));
    site.run_once(0, "");
    assert_eq!(site.names("in/duplicate"), ["again.csv"]);
}

#[test]
fn what_a_command_writes_without_a_server_is_shipped() {
    let site = with_history(Site::new(&COPY.replace("schema:", "sequence: { number: file.name }\n    schema:")));
    site.edit("pattern: '\\.csv(\\.gz)?$', ", "");
    site.deliver("1", "id,note\nx,bad\n");
    site.deliver("3", table(0..1));
    assert_says(&site.run_once(0, ""), "lacks these sequence numbers: 2");
    site.edit("id: int", "id: text");
    site.expect(0, "reprocess app.yaml");
    lose_and_restore(&site, Loss::StateAndOutput);
    assert_eq!(site.rows("rows"), ["0,n0", "x,bad"]);
    site.expect(0, "reprocess app.yaml");
    assert_eq!(site.rows("rows").len(), 2);

    site.expect(0, "senders app.yaml --forget drop");
    site.run_once(0, "");
    lose_and_restore(&site, Loss::State);
    assert!(!site.run_once(0, "").contains("lacks"));
}

#[test]
fn a_damaged_or_missing_object_is_named_and_nothing_is_restored() {
    let site = copying();
    run(&site, 0..200);
    lose(&site, Loss::StateAndOutput);
    let mut refusals = 0;
    for file in files_below(&site.path("history")) {
        let bytes = fs::read(&file).unwrap();
        let mut flipped = bytes.clone();
        flipped[bytes.len() / 2] ^= 1;
        for damaged in [&flipped[..], &bytes[..bytes.len() - 1]] {
            fs::write(&file, damaged).unwrap();
            let ended = site.command("restore app.yaml").output().unwrap();
            let said = String::from_utf8_lossy(&ended.stderr);
            if ended.status.success() {
                assert_eq!(site.rows("rows"), lines(0..200), "{file:?} was damaged, and it went unnoticed");
            } else {
                assert_says(&said, file.file_name().unwrap().to_str().unwrap());
                assert!(
                    ended.status.code() == Some(1) && !site.path("state/apps").exists() && site.outputs().is_empty()
                );
                refusals += 1;
            }
            lose(&site, Loss::StateAndOutput);
        }
        fs::write(&file, bytes).unwrap();
    }
    assert!(refusals >= 12, "{refusals}");
    fs::remove_dir_all(site.path("history/apps/app/files")).unwrap();
    assert_says(&site.expect(1, "restore app.yaml"), "No such file");
}

#[test]
fn each_byte_of_a_file_is_shipped_once_and_goes_when_the_file_has_gone() {
    let site = copying();
    site.edit("rows: {}", "rows: { gather: { rows: 100000, age: 1d } }");
    site.edit("directory: history }", "directory: history }, snapshot_after: 1MiB");
    (0..6).for_each(|turn| run(&site, turn * 1000..(turn + 1) * 1000));
    let gathered = fs::metadata(site.path("out/.staging/gathered-000000000001.rows")).unwrap().len();
    assert_eq!(bytes_below(&site, "history/apps/app/files") / gathered, 1);
    let snapshots = |name: &&String| name.ends_with(".snapshot");
    let log = site.names("history/apps/app/log");
    assert!(log.iter().filter(snapshots).count() == 2 && log.len() < 10, "the day's and the latest: {log:?}");
    assert_eq!(site.names("history/apps/app/heads").len(), 2);

    lose_and_restore(&site, Loss::StateAndOutput);
    site.run_once(0, "--flush");
    assert_eq!(site.rows("rows"), lines(0..6000));
    fs::remove_dir_all(site.path("out/rows")).unwrap();
    site.run_once(0, "");
    assert_eq!(site.names("history/apps/app/files"), [""; 0]);
}

#[test]
fn daily_snapshots_and_published_files_are_kept_for_their_time() {
    let site = copying();
    site.edit("directory: history }", "directory: history }, keep: 2d");
    let run_on = |day: u64| {
        site.deliver(&format!("{day}.csv"), table(day..day + 1));
        expect_status(0, &mut site.command_under(&["faketime", "-f", &format!("+{day}d")], "run app.yaml --once"));
        site.names("history/apps/app/log").iter().filter(|name| name.ends_with(".snapshot")).count()
    };
    let kept = [0, 1, 2, 3, 4, 5, 6].map(run_on);
    assert!(kept[..3] == [1, 2, 3] && (3..=4).contains(&kept[6]), "{kept:?}");
    lose_and_restore(&site, Loss::StateAndOutput);
    let rows = site.rows("rows");
    assert!(rows.ends_with(&lines(5..7)) && !rows.contains(&lines(2..3)[0]), "{rows:?}");
}

#[test]
fn a_rerun_starts_from_the_history_when_the_local_snapshots_are_lost() {
    let site = copying();
    site.edit(
        "note: text]",
        "at: timestamp]\ncontext: { steps: [{ name: once, dedup: { key: [id, at], time: at, keep: 36500d } }] }",
    );
    for day in 0..3 {
        site.deliver(&format!("{day}.csv"), format!("id,at\n0,2026-03-01\n{},2026-03-01\n", day + 1));
        expect_status(0, &mut site.command_under(&["faketime", "-f", &format!("+{day}d")], "run app.yaml --once"));
    }
    lose_and_restore(&site, Loss::State);
    // Without a snapshot, the rerun would need this file to know that the call 0 is a duplicate.
    fs::remove_file(site.path("in/archive/0.csv")).unwrap();
    site.expect(0, "rerun app.yaml --file 2.csv --output again");
    assert_eq!(site.read("again/rows/000000000003_2.csv"), "id,at\n3,2026-03-01T00:00:00Z\n");
}
