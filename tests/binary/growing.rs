//! Files that are read while lines are added to them.

use std::fs::{self, File};
use std::io::Write;

use crate::site::{COPY, Site, assert_says, wait_for};

fn site() -> Site {
    Site::new(&COPY.replace(r"pattern: '\.csv(\.gz)?$'", "growing: true"))
}

pub(crate) fn append(site: &Site, name: &str, text: &str) {
    File::options()
        .create(true)
        .append(true)
        .open(site.path(format!("in/{name}")))
        .unwrap()
        .write_all(text.as_bytes())
        .unwrap();
}

#[test]
fn each_line_is_read_once_through_restarts_and_both_kinds_of_rotation() {
    let site = site();
    let step = |expected: &[&str]| {
        let known = site.rows("rows").len();
        site.run_once(0, "");
        assert_eq!(site.rows("rows")[known..], *expected);
    };
    append(&site, "log", "id,note\n1,a\n2,b");
    step(&["1,a"]);
    append(&site, "log", "c\nx,d\n");
    step(&["2,bc"]);
    assert_eq!(site.rejects()[0]["record"], 3);

    append(&site, "log", "4,before the rename\n");
    fs::rename(site.path("in/log"), site.path("in/log.1")).unwrap();
    step(&["4,before the rename"]);
    append(&site, "log", "id,note\n5,e\n");
    step(&["5,e"]);

    append(&site, "log", "6,before the copy\n");
    fs::copy(site.path("in/log"), site.path("in/log.2")).unwrap();
    step(&["6,before the copy"]);
    File::create(site.path("in/log")).unwrap();
    append(&site, "log", "id,note\n7,longer than all that it had before it was emptied\n");
    site.deliver("log.3.gz", crate::site::gzip("id,note\n1,a\n"));
    step(&["7,longer than all that it had before it was emptied"]);
    step(&[]);
    assert_eq!(site.names("in"), ["log", "log.1", "log.2", "log.3.gz"]);
}

#[test]
fn a_writer_that_rotates_while_the_server_is_killed_loses_and_doubles_nothing() {
    let site = site();
    let mut random = fastrand::Rng::with_seed(1);
    let mut expected = Vec::new();
    append(&site, "log", "id,note\n");
    for round in 0..8 {
        let server = site.serve("");
        for _ in 0..40 {
            expected.push(format!("{},x", expected.len()));
            let line = format!("{}\n", expected[expected.len() - 1]);
            let (start, rest) = line.split_at(random.usize(..line.len()));
            append(&site, "log", start);
            std::thread::sleep(std::time::Duration::from_millis(random.u64(..15)));
            append(&site, "log", rest);
        }
        fs::rename(site.path("in/log"), site.path(format!("in/log.{round}"))).unwrap();
        append(&site, "log", "id,note\n");
        drop(server);
    }
    let server = site.serve("");
    wait_for("all lines", || server.app()["records"]["read"] == expected.len());
    wait_for("an empty backlog", || server.metric(r#"millrace_backlog_files{app="app",source="drop"}"#) == 0.0);
    let mut rows = site.rows("rows");
    [&mut rows, &mut expected].into_iter().for_each(|lines| lines.sort());
    assert_eq!(rows, expected);
}

#[test]
fn a_part_that_fails_holds_its_file_until_it_is_retried() {
    let site = site();
    append(&site, "log", "id;note\n1;a\n");
    assert_says(&site.run_once(1, ""), "delimiter");
    append(&site, "log", "2;b\n");
    site.edit("    schema:", "    format: { csv: { delimiter: ';' } }\n    schema:");
    assert_says(&site.run_once(0, ""), "0 committed");
    site.expect(0, "reprocess app.yaml --failed");
    assert_eq!(site.rows("rows"), ["1,a", "2,b"]);
}

#[test]
fn a_long_file_is_taken_in_parts() {
    let site = site();
    let note = "x".repeat(1 << 20);
    append(&site, "log", &(0..40).fold("id,note\n".to_owned(), |text, id| text + &format!("{id},\"\n{note}\"\n")));
    assert_says(&site.run_once(0, ""), "3 committed, 0 duplicate, 0 failed\n  records  40 read = 40 passed");
}

#[test]
fn neither_an_edit_of_the_app_nor_a_later_quote_makes_a_file_new() {
    let site = site();
    site.edit("    schema:", "    format: { csv: { header: false } }\n    schema:");
    append(&site, "log", "0,\"open\n1,a\n");
    site.run_once(0, "");
    append(&site, "log", "2,\"5\"\"\"\n");
    site.run_once(0, "");
    for (id, (from, to)) in (3..).zip([("header: false", "header: false, skip_lines: 1"), ("drop:", "renamed:")]) {
        site.edit(from, to);
        append(&site, "log", &format!("{id},x\n"));
        site.run_once(0, "");
    }
    assert_eq!((site.rows("rows").join(" "), site.rejects().len()), ("1,a 2,\"5\"\"\" 3,x 4,x".to_owned(), 1));
    site.edit("growing: true", "read_only: true");
    assert_says(&site.run_once(2, ""), "was `growing`, and would now read its files a second time");
}

#[test]
fn a_short_file_with_a_known_first_record_and_a_last_line_that_ends_in_cr_are_read() {
    let site = site();
    append(&site, "a", "id,note\n0,start\n1,a record that is longer than the others\n");
    site.run_once(0, "");
    append(&site, "b", "id,note\n0,start\n2,b\n");
    append(&site, "c", "id,note\r3,c\r");
    site.run_once(0, "");
    append(&site, "c", "\n4,d\r\n");
    site.run_once(0, "");
    assert_eq!(site.rows("rows")[2..], ["0,start", "2,b", "3,c", "4,d"]);
}
