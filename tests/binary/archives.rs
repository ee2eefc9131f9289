//! Zip and tar archives, as GNU tar and Python's zipfile write them.

use std::fs;
use std::io::Write;
use std::process::Command;

use rustix::process::Signal;

use crate::site::{Site, assert_says, expect_status, gzip, lines, sorted, table, wait_for};
use crate::uploads::site;

const ZIP: &str = "import sys, zipfile
with zipfile.ZipFile(sys.argv[1], 'w', getattr(zipfile, sys.argv[2])) as archive:
    for name in sys.argv[3:]:
        archive.write(name)";

/// Packs the members in this order. The ending of `name` chooses the tool.
pub(crate) fn packed(name: &str, members: &[(&str, &[u8])]) -> Vec<u8> {
    let folder = Site::empty();
    members.iter().for_each(|(path, bytes)| folder.write(path, bytes));
    let mut command = Command::new(if name.ends_with(".zip") { "python3" } else { "tar" });
    match name.ends_with(".zip") {
        true => command.args(["-c", ZIP, name, "ZIP_DEFLATED"]),
        false => command.args(["--auto-compress", "-cf", name]),
    };
    expect_status(0, command.args(members.iter().map(|(path, _)| path)).current_dir(folder.path("")));
    fs::read(folder.path(name)).unwrap()
}

fn deliver(site: &Site, name: &str, members: &[(&str, &str)]) {
    let members = Vec::from_iter(members.iter().map(|(path, text)| (*path, text.as_bytes())));
    site.deliver(name, packed(name, &members));
}

fn causes(site: &Site) -> String {
    let failed = site.ledger("--outcome failed");
    failed
        .iter()
        .map(|unit| format!("{}: {}\n", unit["file"].as_str().unwrap(), unit["cause"].as_str().unwrap()))
        .collect()
}

#[test]
fn each_member_is_a_file_of_its_own() {
    for name in ["day.zip", "day.tar", "day.tar.gz", "day.tgz"] {
        let site = site("settle: 0s");
        site.edit("sinks:", "chain: { steps: [{ name: origin, set: { origin: file.path } }] }\nsinks:");
        let members: [(&str, &[u8]); 4] = [
            ("south/a.csv.gz", &gzip(table(1..2))),
            ("north/a.csv", b"id,note\n0,n0\nx,bad\n"),
            ("__MACOSX/north/._a.csv", b"\0\x05\x16\x07"),
            (".keep", b""),
        ];
        site.deliver(name, packed(name, &members));
        site.run_once(0, "");
        let [north, south] = ["north/a.csv", "south/a.csv.gz"].map(|member| format!("{name}/{member}"));
        assert_eq!(site.outcomes(""), [&north, &south, name].map(|file| format!("{file} committed")));
        assert_eq!(site.rows("rows"), [format!("0,n0,{north}"), format!("1,n1,{south}")]);
        assert_eq!(site.names("out/rows"), ["000000000001_a.csv", "000000000002_a.csv"]);
        assert_eq!(site.rejects()[0]["file"], north);
        assert_eq!(site.names("in/archive"), [name]);
        assert_eq!(fs::read_dir(site.path("state/scratch")).into_iter().flatten().count(), 0);
    }
}

#[test]
fn a_member_that_came_before_is_a_duplicate() {
    let site = site("settle: 0s");
    site.deliver("a.csv", table(0..1));
    deliver(&site, "b.zip", &[("1.csv", &table(0..1)), ("2.csv", &table(1..2))]);
    deliver(&site, "c.tgz", &[("3.csv", &table(1..2))]);
    site.run_once(0, "");
    assert_eq!(
        site.outcomes("").join(", "),
        "a.csv committed, b.zip/1.csv duplicate, b.zip/2.csv committed, b.zip committed, c.tgz/3.csv duplicate, \
         c.tgz duplicate"
    );
    assert_eq!(site.names("in/duplicate"), ["c.tgz"]);
    // The same name again, with a member that has grown.
    deliver(&site, "b.zip", &[("1.csv", &table(0..1)), ("2.csv", &table(1..4))]);
    site.run_once(0, "");
    assert_eq!(site.rows("rows"), lines(0..4));
}

#[test]
fn a_bad_member_fails_alone_and_a_retry_reads_no_other() {
    for files in ["settle: 0s, duplicates: none", "settle: 0s, duplicates: none, read_only: true"] {
        let site = site(files);
        deliver(&site, "day.zip", &[("a.csv", &table(0..1)), ("b.csv", "id,remark\n1,n1\n"), ("c.csv", &table(2..3))]);
        site.run_once(1, "");
        assert_eq!(site.outcomes("--outcome failed"), ["day.zip/b.csv failed", "day.zip failed"]);
        assert_says(&causes(&site), "day.zip: 1 of its 3 members failed, such as \"b.csv\"");
        site.expect(1, "reprocess app.yaml --failed");
        assert_eq!(site.rows("rows"), ["0,n0", "2,n2"]);

        let members: [(&str, &[u8]); 3] =
            [("a.csv", b"id,note\n0,n0\n"), ("b.csv", b"id,note\n1,n1\n"), ("c.csv", b"id,note\n2,n2\n")];
        let place = if files.contains("read_only") { "in/day.zip" } else { "in/failed/day.zip" };
        let server = site.serve("");
        assert_eq!(server.failed_paths(), [site.path(place).canonicalize().unwrap().to_str().unwrap()]);
        server.stop();
        site.write(place, packed("day.zip", &members));
        site.expect(0, "reprocess app.yaml --failed --file b.csv");
        site.run_once(0, "");
        assert_eq!(sorted(site.rows("rows")), lines(0..3));
        site.expect(0, "rerun app.yaml --file day.zip --output again");
        assert_eq!(site.names("again/rows").len(), 3);
    }
}

#[test]
fn the_pattern_and_the_checks_of_a_file_apply_to_members() {
    let site = site(r"settle: 0s, order: file.n, pattern: '^cdr_(?<n>\d+)\.csv$|^(?<switch>\w+)\.zip$'");
    site.edit("    schema:", "    sequence: { number: file.n }\n    schema:");
    site.edit("sinks:", "chain: { steps: [{ name: named, set: { switch: file.switch, n: file.n } }] }\nsinks:");
    let [ten, nine, twelve] = [1, 0, 2].map(|id| table(id..id + 1));
    deliver(&site, "sw1.zip", &[("cdr_10.csv", &ten), ("cdr_9.csv", &nine), ("README", "hello"), ("done", "")]);
    site.run_once(1, "");
    assert_eq!(site.rows("rows"), ["0,n0,sw1,9", "1,n1,sw1,10"]);
    assert_says(&causes(&site), "sw1.zip/README: its name does not match the `pattern`");

    site.edit("order:", "skip_members: README, order:");
    site.expect(0, "reprocess app.yaml --failed");
    assert_eq!(site.names("in/archive"), ["sw1.zip"]);
    deliver(&site, "sw2.zip", &[("cdr_10.csv", &twelve)]);
    site.run_once(1, "");
    assert_says(&causes(&site), "sw2.zip/cdr_10.csv: its sequence number 10 has come before");

    let site = crate::uploads::site(r"settle: 0s, pattern: '\.tar$'");
    deliver(&site, "day.tar", &[("any.txt", &nine)]);
    site.run_once(0, "");
    assert_eq!(site.rows("rows"), lines(0..1));
}

#[test]
fn what_cannot_be_unpacked_fails_with_its_cause() {
    let site = site("settle: 0s");
    for name in ["cut.zip", "cut.tar", "cut.tgz"] {
        let whole = packed(name, &[("a.csv", table(0..1).as_bytes()), ("b.csv", table(1..3000).as_bytes())]);
        site.deliver(name, &whole[..whole.len() / 2]);
    }
    site.write("a.csv", table(5..6));
    site.write(".b.csv", table(6..7));
    std::os::unix::fs::symlink("a.csv", site.path("link.csv")).unwrap();
    let run = |program: &str, arguments: &[&str]| {
        expect_status(0, Command::new(program).args(arguments).current_dir(site.path("")))
    };
    run("python3", &["-c", ZIP, "in/bzip2.zip", "ZIP_BZIP2", "a.csv"]);
    run("python3", &["-c", ZIP, "in/twice.zip", "ZIP_STORED", "a.csv", "a.csv"]);
    run("tar", &["--format", "pax", "-cf", "in/odd.tar", "a.csv", ".b.csv", "link.csv"]);
    site.run_once(1, "");
    let causes = causes(&site);
    for cause in [
        "cut.zip: the archive is cut short",
        "cut.tar: the archive is cut short",
        "cut.tgz: the archive is cut short",
        "bzip2.zip/a.csv: it is packed by a method other than deflate",
        "twice.zip: the zip archive has two members of the same name",
        "odd.tar/.b.csv: its name or its folder's name starts with a dot",
        "odd.tar/link.csv: it is a link",
    ] {
        assert_says(&causes, cause);
    }
    assert_eq!(site.rows("rows"), lines(5..6));
    assert_eq!(site.names("in/failed").len(), 6);
}

/// With `duplicates: none`, only the list of finished members keeps a record from counting twice.
#[test]
fn an_abort_at_any_durable_step_loses_and_doubles_no_member() {
    let [a, c] = [table(0..2), table(2..4)];
    let archive = packed("day.tgz", &[("a.csv", a.as_bytes()), ("b.csv", b"no,such\n1,2\n"), ("c.csv", c.as_bytes())]);
    let prepared = || {
        let site = site("settle: 0s, duplicates: none");
        site.deliver("day.tgz", &archive);
        site
    };
    let run = |site: &Site, rules: &str| {
        site.command("run app.yaml --once").env("MILLRACE_FAIL_POINTS", rules).output().unwrap()
    };
    let listing = String::from_utf8(run(&prepared(), "list").stderr).unwrap();
    let points = listing.lines().filter_map(|line| line.strip_prefix("fail point "));
    let mut points = sorted(points.filter(|point| point.ends_with(".before") || point.ends_with(".after")));
    points.dedup();
    assert!(points.contains(&"unpack.after"));
    for point in points {
        // Each pass in turn, until the run ends without an abort.
        for nth in 1.. {
            let site = prepared();
            if run(&site, &format!("{point}=abort@{nth}")).status.code().is_some() {
                break;
            }
            run(&site, "");
            assert_eq!(
                site.outcomes("").join(", "),
                "day.tgz/a.csv committed, day.tgz/b.csv failed, day.tgz/c.csv committed, day.tgz failed",
                "{point}, pass {nth}"
            );
            assert_eq!(site.rows("rows"), lines(0..4), "{point}, pass {nth}");
            assert_eq!([site.names("in"), site.names("in/failed")], [vec![], vec!["day.tgz"]], "{point}, pass {nth}");
        }
    }
}

#[test]
fn more_members_than_fit_in_flight_count_once_through_kills() {
    let site = site("settle: 0s, duplicates: none");
    let members = Vec::from_iter((0..600).map(|id| (format!("{id:03}.csv"), table(id..id + 1))));
    deliver(&site, "day.zip", &Vec::from_iter(members.iter().map(|(path, text)| (&**path, &**text))));
    site.abort_at("commit.after=abort@1", "");
    site.abort_at("commit.after=abort@1", "");
    assert_eq!(site.names("in"), ["day.zip"]);
    site.run_once(0, "");
    assert_eq!(site.rows("rows"), lines(0..600));
    // Nothing of the first delivery is remembered, so the second counts too.
    site.deliver("day.zip", fs::read(site.path("in/archive/day.zip")).unwrap());
    site.run_once(0, "");
    assert_eq!(site.rows("rows").len(), 1200);
}

#[test]
fn an_archive_that_is_replaced_while_it_is_read_counts_each_member_once() {
    let [a, b] = [table(0..1), table(1..2)];
    let longer = packed("day.tar", &[("a.csv", a.as_bytes()), ("b.csv", b.as_bytes())]);
    for point in ["unpack.before=freeze@1", "chain=freeze@1"] {
        let site = site("settle: 0s, duplicates: none");
        let server = site.serve_with_fail_points(point);
        deliver(&site, "day.tar", &[("a.csv", &a)]);
        server.wait_frozen();
        fs::File::create(site.path("in/day.tar")).unwrap().write_all(&longer).unwrap();
        server.signal(Signal::CONT);
        wait_for("the new member", || site.rows("rows").contains(&"1,n1".to_owned()) && site.names("in").is_empty());
        server.stop();
        // The first archive may have been done before the freeze. The second is then a delivery of its own.
        let deliveries = site.outcomes("").iter().filter(|unit| *unit == "day.tar committed").count();
        assert_eq!(site.rows("rows").len(), 1 + deliveries, "{point}");
    }
}

#[test]
fn preview_and_rerun_read_archives() {
    let site = site("settle: 0s");
    let steps = "chain: { steps: [{ name: dated, set: { at: \"TIMESTAMP '2026-03-01 12:00:00'\" } }] }
context: { steps: [{ name: once, dedup: { key: [id, at], time: at, keep: 1d } }] }";
    site.edit("sinks:", &format!("{steps}\nsinks:"));
    let inner = packed("inner.zip", &[("b.csv", table(1..3).as_bytes())]);
    site.deliver("day.tar", packed("day.tar", &[("a.csv", table(0..2).as_bytes()), ("inner.zip", &inner)]));
    assert_says(&site.expect(0, "preview app.yaml in/day.tar"), "n2");
    site.run_once(0, "");
    assert_eq!(site.outcomes("--file inner.zip"), ["day.tar/inner.zip/b.csv committed"]);
    for (output, selection) in [("one", "--since 1d"), ("two", "in/archive/day.tar")] {
        site.expect(0, &format!("rerun app.yaml {selection} --output {output}"));
        for name in site.names("out/rows") {
            assert_eq!(site.read(&format!("{output}/rows/{name}")), site.read(&format!("out/rows/{name}")));
        }
    }
    site.expect(0, "rerun app.yaml --file b.csv --output out/three");
    assert_eq!(site.rows("three/rows").len(), 1);
}

#[test]
fn a_lookup_loads_from_an_archive_with_one_file() {
    let site = site("settle: 0s");
    let segment = "lookups:\n  notes:\n    key: [id]\n    schema: [id: int, note: text]\n    stores: { by_id: { key: [id], values: [note] } }\n";
    site.edit("sinks:", &format!("{segment}sinks:"));
    let deck = table(0..3);
    site.write("deck.zip", packed("deck.zip", &[("march/deck.csv", deck.as_bytes()), ("._deck.csv", b"\0")]));
    site.write("two.tgz", packed("two.tgz", &[("a.csv", deck.as_bytes()), ("b.csv", deck.as_bytes())]));
    let server = site.serve("");
    let lookup = |status, arguments: &str| site.expect(status, &format!("lookup {arguments} --url {}", server.url));
    lookup(0, "init notes deck.zip");
    assert_says(&lookup(0, "get notes.by_id 2"), "n2");
    assert_says(&lookup(1, "init notes two.tgz"), "must hold one file, but has 2");
}

#[test]
fn each_member_is_held_to_its_own_trailer() {
    let site = site("settle: 0s");
    let checks = "    format: { csv: { header: false } }
    record_type: { position: 1 }
    trailer: { when: TRL, schema: [kind: text, records: int] }
    totals: [{ of: count(*), equals: trailer.records }]
    schema:";
    site.edit("    schema:", checks);
    deliver(&site, "day.zip", &[("a.csv", "0,n0\nTRL,1\n"), ("b.csv", "1,n1\nTRL,2\n"), ("c.csv", "2,n2\n")]);
    site.run_once(1, "");
    assert_eq!(site.outcomes("--outcome failed"), ["day.zip/b.csv failed", "day.zip/c.csv failed", "day.zip failed"]);
    assert_eq!(site.rows("rows"), lines(0..1));
}
