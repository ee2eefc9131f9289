//! Growing files that are rotated, packed, edited or lost.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use crate::growing::append;
use crate::site::{Site, assert_says, gzip, lines, table, wait_for};

fn site(pattern: &str) -> Site {
    crate::uploads::site(&format!("settle: 0s, growing: true, pattern: '{pattern}'"))
}

/// One that has read the first two records of `log`, which has a third by now.
fn site_with_unread_record(pattern: &str) -> Site {
    let site = site(pattern);
    append(&site, "log", &table(0..2));
    site.run_once(0, "");
    append(&site, "log", "2,n2\n");
    site
}

fn rename(site: &Site, from: &str, to: &str) {
    fs::create_dir_all(site.path("in").join(to).parent().unwrap()).unwrap();
    fs::rename(site.path("in").join(from), site.path("in").join(to)).unwrap();
}

fn pack(site: &Site, from: &str, to: &str) {
    site.deliver(to, gzip(site.read(&format!("in/{from}"))));
    fs::remove_file(site.path("in").join(from)).unwrap();
}

fn copy_and_truncate(site: &Site, from: &str, to: &str) {
    site.deliver(to, site.read(&format!("in/{from}")));
    File::create(site.path("in").join(from)).unwrap();
}

fn sorted_rows(site: &Site) -> Vec<String> {
    crate::site::sorted(site.rows("rows"))
}

#[test]
fn the_last_lines_are_read_wherever_a_rotation_puts_them() {
    type Rotate = fn(&Site, &str, &str);
    let rotations: [(Rotate, &str); 7] = [
        (rename, "log.1"),
        (rename, "yesterday"),
        (rename, "old/log.1"),
        (pack, "log.1.gz"),
        (pack, "old/yesterday.gz"),
        (copy_and_truncate, "log-20260301"),
        (copy_and_truncate, "yesterday"),
    ];
    for pattern in ["^log$", "^log"] {
        for (rotate, name) in rotations {
            let site = site_with_unread_record(pattern);
            rotate(&site, "log", name);
            append(&site, "log", &table(3..4));
            let said = site.run_once(0, "") + &site.run_once(0, "");
            assert_eq!(sorted_rows(&site), lines(0..4), "{pattern} {name}");
            assert!(!said.contains("WARN") && !said.contains("ERROR"), "{pattern} {name}: {said}");
        }
    }
}

#[test]
fn a_rotated_file_is_followed_under_its_first_name_until_it_is_deleted() {
    let site = site_with_unread_record("^(?<switch>log)$");
    rename(&site, "log", "yesterday");
    site.run_once(0, "");
    append(&site, "yesterday", "3,n3\n");
    site.run_once(0, "");
    append(&site, "yesterday", "4,n4\n");
    pack(&site, "yesterday", "yesterday.gz");
    site.run_once(0, "");
    fs::remove_file(site.path("in/yesterday.gz")).unwrap();
    assert!(!site.run_once(0, "").contains("ERROR"));
    assert_eq!((site.rows("rows"), site.outcomes("")), (lines(0..5), vec!["log committed".to_owned(); 4]));
}

#[test]
fn files_that_come_and_go_while_the_server_is_stopped_are_read_and_older_ones_are_not() {
    let site = site("^log$");
    site.deliver("log.9.gz", gzip(table(90..91)));
    site.deliver("log.8", table(80..81));
    for name in ["in/log.9.gz", "in/log.8"] {
        File::open(site.path(name)).unwrap().set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
    }
    append(&site, "log", "");
    site.run_once(0, "");
    for (id, rotated) in (0..).zip(["log.3.gz", "log.2.gz"]) {
        append(&site, "log", &table(id..id + 1));
        pack(&site, "log", rotated);
    }
    site.deliver("log.1", table(2..3));
    site.deliver("log.md5", table(70..71));
    append(&site, "log", &table(3..4));
    site.run_once(0, "");
    rename(&site, "log.3.gz", "log.4.gz");
    pack(&site, "log.1", "log.3.gz");
    site.run_once(0, "");
    assert_eq!(sorted_rows(&site), lines(0..4));
}

#[test]
fn a_running_server_reads_through_rotations_that_pack() {
    let site = site("^log$");
    let server = site.serve("");
    for round in 0..4 {
        append(&site, "log", &table(2 * round..2 * round + 1));
        server.wait_read(2 * round + 1);
        append(&site, "log", &format!("{}\n", lines(2 * round + 1..2 * round + 2)[0]));
        pack(&site, "log", &format!("log.{round}.gz"));
    }
    wait_for("all lines", || site.rows("rows").len() >= 8);
    let log = server.log();
    server.stop();
    site.run_once(0, "");
    assert_eq!(sorted_rows(&site), lines(0..8), "{log}");
}

#[test]
fn a_file_that_cannot_be_found_raises_an_alert_with_what_is_missing() {
    let site = site("^log$");
    append(&site, "log", "id,note\n0,n0\n1,unfin");
    site.run_once(0, "");
    fs::remove_file(site.path("in/log")).unwrap();
    append(&site, "log", &table(2..3));
    let said = site.run_once(0, "");
    assert_says(&said, "ERROR");
    assert_says(&said, "It was read up to record 1, at byte 13. The 7 bytes that it had after that are missing");
    assert!(!site.run_once(0, "").contains("ERROR"), "it is told once");

    File::create(site.path("in/log")).unwrap();
    assert_says(&site.run_once(0, ""), "at byte 13. Whatever was added to it after");
    assert_eq!(site.rows("rows"), ["0,n0", "2,n2"]);
}

#[test]
fn a_last_line_that_was_packed_without_its_end_is_rejected() {
    let site = site_with_unread_record("^log");
    append(&site, "log", "3,n");
    pack(&site, "log", "log.1.gz");
    site.run_once(0, "");
    site.run_once(0, "");
    assert_eq!(site.rows("rows"), lines(0..3));
    assert_eq!(Vec::from_iter(site.rejects().iter().map(|reject| reject["raw"].clone())), ["3,n"]);
}

#[test]
fn an_edited_file_is_held_back_until_the_edit_is_undone() {
    let edits: [fn(&str) -> String; 5] = [
        |text| text.replace("0,n0\n", ""),
        |text| text.replace("2,n2\n", "2,longer\n"),
        |text| text.replace("4,n4\n", "4,xx\n"),
        |text| text.replace("id,note", "ID,NOTE").replace("0,n0", "0,zero"),
        |text| text.replace('\n', "\r\n"),
    ];
    for (number, edit) in edits.into_iter().enumerate() {
        let site = site("^log");
        append(&site, "log", &table(0..5));
        site.run_once(0, "");
        // In place, or by a new file as `sed -i` does.
        let edited = edit(&table(0..6));
        if number % 2 == 0 {
            fs::write(site.path("in/log"), edited).unwrap()
        } else {
            site.deliver("log", edited)
        }
        assert_says(&site.run_once(1, ""), "it has been edited since its first 5 records were read");
        site.command("reprocess app.yaml --failed").output().unwrap();
        rename(&site, "log", "log.1");
        assert_says(&site.run_once(0, ""), "\"log.1\" is held back: it has been edited");
        assert_eq!(site.rows("rows"), lines(0..5), "edit {number}");
        site.deliver("log.1", table(0..6));
        site.run_once(0, "");
        assert_eq!(site.rows("rows"), lines(0..6), "edit {number}");
    }
}

#[test]
fn files_that_begin_with_the_same_record_are_each_read() {
    let site = site(".");
    append(&site, "a", "id,note\n0,start\n");
    site.run_once(0, "");
    append(&site, "b", "id,note\n0,start\n");
    assert_says(&site.run_once(0, ""), "\"b\" has only records that \"a\" has");
    append(&site, "b", "1,b\n");
    site.run_once(0, "");
    append(&site, "a", "2,a\n");
    site.run_once(0, "");
    assert_eq!(site.rows("rows"), ["0,start", "0,start", "1,b", "2,a"]);
}

#[test]
fn a_file_that_may_be_a_longer_copy_is_held_back_until_that_is_known() {
    for (is_copy, expected) in [(true, &["2,n2"][..]), (false, &["0,n0", "1,n1", "2,n2", "9,a"])] {
        let site = site(".");
        append(&site, "a", &table(0..2));
        site.run_once(0, "");
        append(&site, "b", &table(0..3));
        assert_says(&site.run_once(1, ""), "it begins with the 2 records that were read from \"a\"");
        if is_copy {
            fs::remove_file(site.path("in/a")).unwrap()
        } else {
            append(&site, "a", "9,a\n")
        }
        site.run_once(0, "");
        site.run_once(0, "");
        assert_eq!(crate::site::sorted(site.rows("rows").split_off(2)), expected);
    }
}

#[test]
fn a_quoted_record_waits_for_its_end() {
    let site = site("^log$");
    append(&site, "log", "id,note\n0,n0\n1,\"first line\n2,second line\n");
    assert_says(&site.run_once(0, ""), "opens a quote that has not closed yet");
    append(&site, "log", "third line\"\n3,n3\n");
    site.run_once(0, "");
    assert_eq!(site.rows("rows"), ["0,n0", "1,\"first line", "2,second line", "third line\"", "3,n3"]);
    assert_eq!(site.ledger("").iter().map(|unit| unit["records"]["passed"].as_u64().unwrap()).sum::<u64>(), 3);
    assert!(site.rejects().is_empty());
}
