//! Servers with states of their own on one input directory.

use crate::site::{Site, assert_says, lines, table, wait_for};
use crate::uploads::site;

/// One that reads a directory of the `first`.
fn second(first: &Site, directory: &str, files: &str) -> Site {
    let site = site(&format!("settle: 0s, {files}"));
    site.edit("directory: in", &format!("directory: '{}'", first.path(directory).display()));
    site
}

#[test]
fn a_second_server_is_refused_until_the_first_has_ended() {
    let first = site("settle: 0s, recursive: true, pattern: csv");
    let server = first.serve("");
    server.call("POST", "/v1/apps/app/pause", "");
    first.deliver("north/a.csv", table(0..2));
    let others = [("in", "pattern: csv"), ("in/north", "pattern: csv"), ("", "recursive: true, pattern: csv")];
    let others = others.map(|(directory, files)| second(&first, directory, files));
    for other in &others {
        let said = other.run_once(1, "");
        assert_says(&said, "another server takes the files in");
        assert_says(&said, &first.path("state").display().to_string());
    }
    drop(server);
    others[1].run_once(0, "");
    assert_eq!(others[1].rows("rows"), lines(0..2));
}

#[test]
fn servers_with_different_patterns_never_both_take_a_file() {
    let first = site("settle: 0s, pattern: '^a'");
    let other = second(&first, "in", "pattern: 'csv$'");
    let first_server = first.serve("");
    first_server.call("POST", "/v1/apps/app/pause", "");
    let other_server = other.serve("");
    first.deliver("a.csv", table(0..1));
    first.deliver("b.csv", table(1..2));
    other_server.wait_committed(1);
    first_server.call("POST", "/v1/apps/app/resume", "");
    first_server.wait_committed(1);
    assert_eq!((first.rows("rows"), other.rows("rows")), (lines(0..1), lines(1..2)));

    first_server.stop();
    first.deliver("a2.csv", table(2..3));
    wait_for("the other to take over", || other.rows("rows") == lines(1..3));
    other_server.stop();
    assert_eq!(std::fs::read_dir(first.path("in")).unwrap().count(), 1, "only the archive is left");
}
