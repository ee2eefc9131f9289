//! Editing and writing off held rejects.

use serde_json::{Value, json};

use crate::reconcile::{account, reconciled};
use crate::site::{COPY, Site, assert_says, expect_status};

fn held(site: &Site) -> Vec<String> {
    let list: Value = site.expect(0, "rejects app.yaml --json").parse().unwrap();
    let line = |reject: &Value| format!("{} {}", reject["id"].as_str().unwrap(), reject["raw"].as_str().unwrap());
    list["records"].as_array().unwrap().iter().map(line).collect()
}

fn site_with_rejects() -> Site {
    let site = Site::new(COPY);
    site.deliver("a.csv", "note,id\na,1\n\"b,b\",6O\nc,x\nd,x\n");
    site.deliver("b.csv", "id,note\nx,e\n");
    site.run_once(0, "");
    site
}

#[test]
fn an_edit_is_replayed_and_the_ledger_keeps_it() {
    let site = site_with_rejects();
    assert_says(&site.expect(0, "rejects app.yaml"), "1:2");
    assert_says(&site.expect(0, "edit-rejects app.yaml --id 1:2 --field id=60 --dry-run"), "after   \"b,b\",60");
    assert_eq!(site.ledger("").len(), 2);

    let said = site.expect(1, "edit-rejects app.yaml --id 1:2 --field id=6o");
    assert_says(&said, "held with the edit: 1");
    assert_eq!(held(&site), ["2:1 x,e", "1:2 \"b,b\",6o", "1:3 c,x", "1:4 d,x"]);
    assert_says(&site.expect(0, "edit-rejects app.yaml --id 1:2 --raw b,60 --note typo"), "1 read = 1 passed");
    assert_says(&site.expect(1, "edit-rejects app.yaml --id 1:2 --raw b,60"), "no such reject is held: 1:2");
    assert_eq!(site.rows("rows"), ["1,a", "60,b"]);
    let edited = &site.ledger("--outcome edited")[1];
    assert_eq!(
        edited["edits"],
        json!([{ "id": "1:2", "before": { "raw": "\"b,b\",6o" }, "after": { "raw": "b,60" } }])
    );
    assert_eq!([&edited["note"], &edited["of_unit"], &edited["file"]], [&json!("typo"), &json!(1), &json!("a.csv")]);

    site.expect(0, "edit-rejects app.yaml --reason malformed --field id=0 --field note=\",");
    assert_eq!(site.rows("rows")[2..], ["0,\"\"\",\""; 3]);
    assert_eq!(account(&reconciled(&site, ""), "rejects").pop().unwrap(), "closing held 0");
}

#[test]
fn a_request_that_is_wrong_changes_nothing() {
    let site = site_with_rejects();
    for (status, request, why) in [
        (2, "edit-rejects app.yaml --field id=1", "select the rejects"),
        (2, "write-off app.yaml --note all", "select the rejects"),
        (2, "write-off app.yaml --id 1:2 --note=", "needs a note"),
        (2, "write-off app.yaml --id 2 --note x", "`id` must be"),
        (2, "edit-rejects app.yaml --unit 1 --raw a,1", "only one reject"),
        (1, "edit-rejects app.yaml --unit 1 --field idd=1", "no field `idd`"),
        (1, "write-off app.yaml --id 1:1 --note x", "no such reject is held: 1:1"),
        (1, "write-off app.yaml --id 1:2 --unit 2 --note x", "no such reject"),
    ] {
        assert_says(&site.expect(status, request), why);
    }
    let two_lines = expect_status(1, site.command("edit-rejects app.yaml --id 1:2 --raw").arg("a,1\nb,2"));
    assert_says(&two_lines, "must be one record");
    assert_eq!(site.ledger("").len(), 2);
}

#[test]
fn a_write_off_names_its_records_and_its_note() {
    let site = site_with_rejects();
    site.edit("sinks:\n", "sinks:\n  units: { from: ledger, columns: [outcome, cause] }\n");
    assert_says(&site.expect(0, "write-off app.yaml --id 1:3,1:4 --id 2:1 --note tests"), "wrote off 3 rejects");
    assert_eq!(held(&site), ["1:2 \"b,b\",6O"]);
    assert_eq!(
        site.ledger("--outcome written_off")[0]["written_off"],
        json!([{ "step": "drop", "records": 2, "ids": ["1:3-4"] }])
    );
    assert_eq!(site.rows("units"), ["written_off,tests"; 2]);
    assert_says(&site.expect(0, "files app.yaml"), "2 rejects of drop: 1:3-4");
    assert_eq!(
        account(&reconciled(&site, ""), "rejects")[1..],
        ["in rejected 4", "out written_off 3", "closing held 1"]
    );
}

#[test]
fn each_commits_once_through_a_kill() {
    for point in ["seal.before=abort@1", "commit.before=abort@1", "commit.after=abort@1", "rename.after=abort@1"] {
        let site = site_with_rejects();
        let requests = ["edit-rejects app.yaml --id 1:3,2:1 --field id=7", "write-off app.yaml --unit 1 --note rest"];
        for request in requests {
            let first = site.command(request).env("MILLRACE_FAIL_POINTS", point).output().unwrap();
            // A write-off has no files.
            assert!(
                first.status.code().is_none() || request.starts_with("write-off") && !point.starts_with("commit"),
                "{point}"
            );
            site.command(request).output().unwrap();
        }
        assert_eq!(site.rows("rows"), ["1,a", "7,c", "7,e"], "{point}");
        assert_eq!(site.outcomes("")[2..], ["a.csv edited", "b.csv edited", "a.csv written_off"], "{point}");
        assert_eq!(
            account(&reconciled(&site, ""), "rejects")[2..],
            ["out replayed 2", "out written_off 2", "closing held 0"]
        );
    }
}

#[test]
fn a_field_is_changed_in_place_in_each_format_of_text() {
    let by_name = "[id: int, note: text]";
    for (format, schema, bad, good) in [
        ("{ csv: { header: false, quote: none, escape: '\\' } }", by_name, "x,n", "7,a\\,b"),
        (
            "json",
            "[id: int, note: { type: text, path: more.note }]",
            r#"{"k": 1.50, "id": "x"}"#,
            r#"{"more":{"note":"a,b"},"k": 1.50, "id": 7}"#,
        ),
        ("fixed", "[id: { type: int, length: 3 }, note: { type: text, length: 5 }]", "00xn    ", "  7a,b  "),
        ("name_value", by_name, "ID=x", "ID=\"7\" note=\"a,b\""),
    ] {
        let site = Site::new(&COPY.replace(by_name, &format!("{schema}\n    format: {format}")));
        site.deliver("a.csv", format!("{bad}\n"));
        site.run_once(0, "");
        site.expect(0, "edit-rejects app.yaml --id 1:1 --field id=7 --field note=a,b");
        assert_eq!(site.ledger("")[1]["edits"][0]["after"]["raw"], good);
        assert_eq!(site.rows("rows"), ["7,\"a,b\""]);
    }
}

#[test]
fn a_record_of_text_is_taken_as_editors_save_it() {
    let by_name = "[id: int, note: text]";
    for (format, schema, bad, good) in [
        ("{ csv: { header: false } }", "[note: text, id: int]", "n,x\n", "é,7"),
        ("json", by_name, r#"{"id": "x"}"#, r#"{"note": "é", "id": 7}"#),
        (
            "{ fixed: { count: characters } }",
            "[id: { type: int, length: 1 }, note: { type: text, length: 1 }]",
            "xn\n",
            "7é",
        ),
        ("name_value", by_name, "id=x\n", "note=é id=7"),
        ("{ xml: { records: all.r } }", by_name, "<all><r><id>x</id></r></all>", "<r><note>é</note><id>7</id></r>"),
    ] {
        let wide = Vec::from_iter(format!("\u{feff}{good}\r\n").encode_utf16().flat_map(u16::to_le_bytes));
        for saved in [format!("{good}\n").into_bytes(), format!("\u{feff}{good}\r\n\r\n").into_bytes(), wide] {
            let app = COPY.replace(by_name, &format!("{schema}\n    format: {format}"));
            let site = Site::new(&app.replace("rows: {}", "rows: { columns: [id, note] }"));
            site.deliver("a.csv", bad);
            site.run_once(0, "");
            site.write("two", format!("{good}\n{good}\n"));
            assert_says(&site.expect(1, "edit-rejects app.yaml --id 1:1 --raw-file two"), "must be one record");
            site.write("one", saved);
            site.expect(0, "edit-rejects app.yaml --id 1:1 --raw-file one");
            assert_eq!(site.rows("rows"), ["7,é"], "{format}");
        }
    }
}

#[test]
fn two_elements_cannot_replace_one() {
    let site = Site::new(&COPY.replace("    schema:", "    format: { xml: { records: all.r } }\n    schema:"));
    site.deliver("a.csv", "<all><r><id>x</id></r></all>");
    site.run_once(0, "");
    let said = site.expect(1, "edit-rejects app.yaml --id 1:1 --raw <r><id>1</id></r><r><id>2</id></r>");
    assert_says(&said, "the text is not one record");
    assert!(site.rows("rows").is_empty());
}

#[test]
fn a_record_that_a_sink_has_taken_needs_force_and_an_emitted_row_is_edited_by_field() {
    let site = Site::new(
        "name: app
sources:
  drop: { files: { directory: in, settle: 0s }, schema: [who: text, n: int] }
context:
  steps:
    - { name: checked, reject: { when: n < 0, reason: negative } }
    - { name: totals, aggregate: { by: [who], window: { tumbling: 1 file }, values: { n: sum(n) } } }
    - { name: small, reject: { when: n > 10, reason: large } }
sinks:
  seen: { from: drop }
  rows: { from: small, columns: [who, n] }",
    );
    site.deliver("a.csv", "who,n\nann,1\nbob,20\ncy,30\ndi,-4\n");
    site.run_once(0, "");
    assert_says(&site.expect(1, "edit-rejects app.yaml --id 1:4 --field n=4"), "`sink.seen` has taken it already");
    site.expect(0, "edit-rejects app.yaml --id 1:4 --field n=4 --force");
    assert_says(&site.expect(1, "edit-rejects app.yaml --id 1:totals:2 --raw x"), "change its fields");
    assert_says(&site.expect(1, "edit-rejects app.yaml --id 1:totals:2 --field n=two"), "n: ");
    site.expect(0, "edit-rejects app.yaml --id 1:totals:2 --field n=2");
    assert_eq!(held(&site), ["1:totals:3 0,1,cy,30,false"]);
    site.run_once(0, "--flush");
    assert_eq!(site.rows("seen"), ["ann,1", "bob,20", "cy,30", "di,-4"]);
    assert_eq!(site.rows("rows"), ["ann,1", "bob,2", "di,4"]);
    reconciled(&site, "");
}

#[test]
fn the_api_does_both_but_not_for_the_token_that_may_only_read() {
    let site = site_with_rejects();
    let mut command = site.command("run app.yaml");
    command.env("MILLRACE_TOKEN", "full").env("MILLRACE_READ_TOKEN", "read");
    let server = site.start(command);
    let ask = |token: &str, method, route: &str, body: &str| {
        server.request(method, &format!("/v1/apps/app/{route}"), &[("authorization", &format!("Bearer {token}"))], body)
    };
    let edit = r#"{ "raw_base64": "Yiw2MA==", "note": "typo" }"#;
    let write_off = r#"{ "note": "tests" }"#;
    assert_eq!(ask("read", "POST", "rejects/edit?id=1:2", edit).0, 403);
    assert_eq!(ask("read", "POST", "rejects/write-off?unit=2", write_off).0, 403);
    for wrong in
        ["", "{}", r#"{ "raw": "a", "fields": { "id": "1" } }"#, r#"{ "raw_base64": "?" }"#, r#"{ "text": "a" }"#]
    {
        assert_eq!(ask("full", "POST", "rejects/edit?id=1:2", wrong).0, 400, "{wrong}");
    }
    assert_says(&ask("full", "POST", "rejects/edit?id=1:2", edit).1, r#""passed":1"#);
    assert_says(&ask("full", "POST", "rejects/write-off?unit=2", write_off).1, r#""written_off":1"#);
    assert_says(&ask("read", "GET", "reconciliation", "").1, r#""balances":true"#);
    assert_eq!(site.rows("rows"), ["1,a", "60,b"]);
    assert_says(&site.expect(1, "write-off app.yaml --unit 1 --note x"), "give the app's name");
}
