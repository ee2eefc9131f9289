//! How a story goes on: with an edit, a write-off, an expiry or a correction.

use std::fs;

use serde_json::json;

use super::{events, found, outline, story};
use crate::site::{COPY, Site, assert_says, wait_for};

const RATED: &str = "name: app
lookups:
  tariffs: { file: tariffs.csv, settle: 0s, key: [zone], schema: [zone: text, price: int], stores: { by_zone: { key: [zone], values: [price] } } }
sources:
  calls: { files: { directory: in, settle: 0s }, schema: [id: int, who: text, zone: text, at: timestamp, minutes: int] }
chain:
  steps:
    - { name: priced, lookup: { store: tariffs.by_zone, key: [zone], reject_as: no_rate } }
context:
  steps:
    - name: daily
      aggregate: { by: [who], window: { tumbling: 1d, time: at }, values: { total: sum(minutes * price) } }
    - { name: small, reject: { when: total > 100, reason: large } }
sinks:
  rows: { from: priced, columns: [id, charge: minutes * price], corrections: { key: [id], amounts: [charge] } }
  totals: { from: small, columns: [who, total], corrections: { key: [who], amounts: [total] } }
trace: { by: [id, who] }
";

/// Each call is one minute, and has its place in the list as its id.
fn rated(prices: &str, calls: &[&str]) -> Site {
    let site = Site::new(RATED);
    site.write("tariffs.csv", format!("zone,price\n{prices}\n"));
    let lines = (1..).zip(calls).map(|(id, call)| format!("{id},{call},2026-03-01 12:00:00,1\n"));
    site.deliver("a.csv", "id,who,zone,at,minutes\n".to_owned() + &String::from_iter(lines));
    site.run_once(0, "--flush");
    site
}

fn correct(site: &Site, prices: &str, note: &str) {
    site.write("tariffs.csv", format!("zone,price\n{prices}\n"));
    site.run_once(0, "");
    site.expect(0, &format!("rerun app.yaml --corrections --apply --lookup tariffs --note {note}"));
}

fn last_story(site: &Site, query: &str) -> Vec<String> {
    outline(found(site, query).last().unwrap())
}

#[test]
fn a_story_ends_with_each_correction_that_has_changed_the_record() {
    let site = rated("de,1\nuk,2\nus,3", &["bob,de", "cy,uk", "ann,fr", "di,us"]);
    correct(&site, "de,1\nuk,5\nfr,7", "first");
    assert_eq!(story(&site, "id=1"), ["read 1: taken daily; row rows 1,1"]);
    assert_eq!(story(&site, "id=2")[1..], ["corrected 3: reversed rows 2,2; taken daily; row rows 2,5"]);
    assert_eq!(story(&site, "id=3"), ["read 1: rejected priced no_rate", "corrected 3: taken daily; row rows 3,7"]);
    assert_eq!(story(&site, "id=4")[1..], ["corrected 3: reversed rows 4,3; rejected priced no_rate"]);
    // `ann` now has a total too, so the others have other numbers among the step's rows.
    assert_eq!(last_story(&site, "who=bob"), ["emitted 2: row totals bob,1"]);
    assert_eq!(last_story(&site, "who=cy")[1..], ["corrected 3: reversed totals cy,2; row totals cy,5"]);
    assert_eq!(last_story(&site, "who=di")[1..], ["corrected 3: reversed totals di,3"]);
    let part = &found(&site, "id=2")[0]["story"][1];
    assert_eq!([&part["note"], &part["lookups"]], [&json!("first"), &json!({ "tariffs": 2 })]);
    assert_eq!(events(part)[2]["file"], site.names("out/rows")[1]);

    correct(&site, "de,1\nuk,6\nfr,7", "second");
    assert_eq!(story(&site, "id=2")[2..], ["corrected 4: reversed rows 2,5; taken daily; row rows 2,6"]);
    assert_eq!(story(&site, "id=3").len(), 2);
    site.write("tariffs.csv", "zone,price\nus,9\n");
    site.expect(0, "reprocess app.yaml");
    assert_eq!(story(&site, "id=4")[2..], ["replayed 5: taken daily; row rows 4,9"]);

    let trails = crate::site::files_below(&site.path("state")).into_iter();
    let of_corrections = |path: &std::path::PathBuf| path.to_str().unwrap().contains("000000000004/trail/");
    trails.filter(of_corrections).for_each(|path| fs::remove_file(path).unwrap());
    assert_eq!(story(&site, "id=1")[1..], ["corrected 4: unknown"]);
    fs::remove_dir_all(site.path("state/apps/app/corrections")).unwrap();
    correct(&site, "de,1\nuk,8\nfr,7\nus,9", "third");
    assert!(!story(&site, "id=1")[1..].concat().contains("row"), "no correction has sent a row of this call");
}

#[test]
fn a_restore_brings_back_what_the_corrections_have_done() {
    for has_history in [true, false] {
        let section = if has_history { "history: { store: { directory: history } }\n" } else { "" };
        let site = Site::new(&format!("{RATED}{section}"));
        fs::create_dir(site.path("history")).unwrap();
        site.write("tariffs.csv", "zone,price\nde,1\nuk,2\nfr,3\n");
        let calls = ["1,ann,de", "2,bob,uk", "3,cy,fr"].map(|call| format!("{call},2026-03-01 12:00:00,1\n"));
        site.deliver("a.csv", format!("id,who,zone,at,minutes\n{}", calls.concat()));
        site.run_once(0, "");
        correct(&site, "de,4\nuk,2\nfr,3", "first");
        let stories = || ["id=1", "id=2", "id=3"].map(|query| story(&site, query)[1..].to_vec());
        let before = stories();
        assert_eq!(before[0], ["corrected 2: reversed rows 1,1; taken daily; row rows 1,4"]);

        if !has_history {
            site.expect(0, "backup backup.tar --state state");
        }
        fs::remove_dir_all(site.path("state")).unwrap();
        site.expect(0, if has_history { "restore app.yaml" } else { "restore backup.tar app.yaml" });
        assert_eq!(stories(), before);

        site.run_once(0, "");
        correct(&site, "de,4\nuk,5\nfr,3", "second");
        let [first, second, third] = stories();
        assert!(first == before[0] && second.len() == 1 && third.is_empty(), "{first:?} {second:?} {third:?}");
        assert_says(&second[0], "reversed rows 2,2; taken daily; row rows 2,5");
    }
}

#[test]
fn an_edit_and_a_write_off_are_in_the_story_with_their_notes() {
    let site = rated("de,1\nsat,200", &["ann,ed", "bob,xx", "cy,sat"]);
    site.expect(0, "edit-rejects app.yaml --id 1:1 --field zone=de --field who=anne --note typo");
    site.expect(0, "write-off app.yaml --id 1:2 --note test");
    let edited = "edited 3: edited 1,anne,de,2026-03-01 12:00:00,1; taken daily; row rows 1,1";
    for query in ["who=ann", "who=anne id=1"] {
        assert_eq!(story(&site, query), ["read 1: rejected priced no_rate", edited]);
    }
    assert_eq!(story(&site, "id=2"), ["read 1: rejected priced no_rate", "written_off 4:"]);
    assert_says(&site.expect(0, "trace app.yaml id=2"), "    note         test\n");

    site.edit("total > 100", "total > 1000");
    site.expect(0, "reprocess app.yaml");
    assert_eq!(last_story(&site, "who=cy"), ["emitted 2: rejected small large", "replayed 5: row totals cy,200"]);
}

#[test]
fn only_a_reject_that_was_still_held_expires() {
    let site = Site::new(&format!("{COPY}trace: {{ by: note }}\n"));
    site.deliver("a.csv", "id,note\nx,a\ny,b\n3,c\n");
    site.run_once(0, "");
    site.expect(0, "write-off app.yaml --id 1:2 --note test");
    site.edit("trace:", "rejects: { keep: 1s }\ntrace:");
    let server = site.serve("");
    wait_for("the reject's end", || server.app()["given_up"] == 1);
    assert_eq!(story(&site, "note=a")[1..], ["expired 3:"]);
    assert_eq!(story(&site, "note=b")[1..], ["written_off 2:"]);
    assert_eq!(story(&site, "note=c").len(), 1);
}

#[test]
fn a_corrected_row_has_its_mark_and_a_version_has_its_dates() {
    let site =
        Site::new(&RATED.replace("price], corrections: {", "price, entry: \"'first'\"], corrections: { mark: entry,"));
    site.write("tariffs.csv", "zone,price\nde,1\n");
    site.deliver("a.csv", "id,who,zone,at,minutes\n1,ann,de,2026-03-02 12:00:00,1\n");
    site.run_once(0, "");
    correct(&site, "de,2", "dated --calls-since 2026-03-02");
    assert_eq!(site.rows("rows"), ["1,1,first", "1,-1,reversal", "1,2,corrected"]);
    assert_eq!(story(&site, "id=1")[1], "corrected 2: reversed rows 1,1,first; taken daily; row rows 1,2,corrected");
    assert_says(&site.expect(0, "trace app.yaml id=1"), "tariffs 2, only for calls from 2026-03-02T00:00:00Z\n");
}
