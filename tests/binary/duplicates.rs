//! Files that come again.

use crate::s3::Store;
use crate::site::{Site, gzip, lines, table};
use crate::uploads::site;

#[test]
fn packing_and_line_ends_do_not_make_a_file_new() {
    let text = table(0..20_000);
    let forms = [
        ("a.csv", text.clone().into_bytes()),
        ("b.csv", text.replace('\n', "\r\n").into_bytes()),
        ("c.csv.gz", gzip(&text)),
        ("d.csv.gz", gzip(text.replace('\n', "\r\n"))),
        ("e.csv", format!("\u{feff}{}", text.trim_end()).into_bytes()),
    ];
    for first in [0, 3] {
        let site = site("settle: 0s");
        site.deliver(forms[first].0, &forms[first].1);
        if first > 0 {
            site.run_once(0, "");
        }
        forms.iter().for_each(|(name, bytes)| site.deliver(name, bytes));
        site.run_once(0, "");
        assert!(site.rows("rows") == lines(0..20_000));
        for unit in site.ledger("") {
            let (_, bytes) = forms.iter().find(|(name, _)| unit["file"] == *name).unwrap();
            assert_eq!(unit["checksum"], blake3::hash(bytes).to_hex().as_str());
            assert_eq!(unit["outcome"], if unit["unit"] == 1 { "committed" } else { "duplicate" });
        }
    }
}

#[test]
fn a_binary_file_with_other_bytes_is_new_even_where_they_look_like_line_ends() {
    let site = site("settle: 0s");
    site.edit(
        "    schema: [id: int, note: text]",
        "    format: { binary: { record_length: 1 } }\n    schema: [id: { type: int, length: 1, as: uint }]",
    );
    site.deliver("a.bin", b"\x01\r");
    site.deliver("b.bin", b"\x01\n");
    site.deliver("c.bin.gz", gzip(b"\x01\r"));
    site.run_once(0, "");
    assert_eq!(site.outcomes(""), ["a.bin committed", "b.bin committed", "c.bin.gz duplicate"]);
}

fn two_sources(first: &str, second: &str) -> Site {
    let site = site(&format!("settle: 0s, {first}"));
    let source =
        format!("  other: {{ files: {{ directory: other, settle: 0s, {second} }}, schema: [id: int, note: text] }}");
    site.edit("sinks:\n  rows: {}", &format!("{source}\nsinks:\n  rows: {{ from: [drop, other] }}"));
    site
}

#[test]
fn a_source_can_keep_the_check_to_itself_or_do_without_it() {
    for (first, second, expected) in [
        ("duplicate_scope: app", "duplicates: content", ["committed", "duplicate", "duplicate", "duplicate"]),
        ("duplicate_scope: app", "duplicate_scope: source", ["committed", "duplicate", "committed", "duplicate"]),
        ("duplicate_scope: source", "duplicate_scope: app", ["committed", "duplicate", "committed", "duplicate"]),
        ("duplicates: none", "duplicate_scope: app", ["committed", "committed", "committed", "duplicate"]),
    ] {
        // Both among the units in flight, and in the store.
        for runs_after_each in [false, true] {
            let site = two_sources(first, second);
            for path in ["in/a.csv", "in/b.csv", "other/a.csv", "other/b.csv"] {
                site.write(path, table(0..2));
                if runs_after_each {
                    site.run_once(0, "");
                }
            }
            site.run_once(0, "");
            let outcomes = Vec::from_iter(site.ledger("").iter().map(|unit| unit["outcome"].clone()));
            assert_eq!(outcomes, expected, "{first}; {second}");
        }
    }
}

#[test]
fn a_source_remembers_its_files_when_its_scope_is_edited() {
    let site = site("settle: 0s, duplicate_scope: app");
    for (id, (from, to)) in (0..).zip([("scope: app", "scope: source"), ("scope: source", "scope: app")]) {
        site.deliver("a.csv", table(id..id + 1));
        site.run_once(0, "");
        site.edit(from, to);
        site.deliver("b.csv", table(id..id + 1));
        site.run_once(0, "");
    }
    assert_eq!(site.rows("rows"), lines(0..2));
}

#[test]
fn without_the_check_a_read_only_file_that_is_touched_still_counts_once() {
    let site = site("settle: 0s, read_only: true, duplicates: none");
    for name in ["a.csv", "a.csv", "b.csv"] {
        site.deliver(name, table(0..1));
        site.run_once(0, "");
    }
    assert_eq!(site.outcomes(""), ["a.csv committed", "a.csv duplicate", "b.csv committed"]);
}

#[test]
fn objects_follow_the_rules_for_files_that_stay() {
    let store = Store::new();
    let options = store.options("in");
    let source = format!("  lake: {{ s3: {{ {options}, duplicate_scope: source }}, schema: [id: int, note: text] }}");
    let site = site("settle: 0s");
    site.edit("sinks:\n  rows: {}", &format!("{source}\nsinks:\n  rows: {{ from: [drop, lake] }}"));
    site.deliver("a.csv", table(0..2));
    store.put("in/a.csv", table(0..2));
    store.put("in/b.csv.gz", gzip(table(0..2)));
    site.run_once(0, "");
    assert_eq!(site.outcomes(""), ["a.csv committed", "a.csv committed", "b.csv.gz duplicate"]);
    store.put("in/a.csv", table(1..3));
    assert!(site.run_once(1, "").contains("it has been edited since unit 2 read it"));
    assert_eq!(site.rows("rows"), [lines(0..2), lines(0..2)].concat());
}
