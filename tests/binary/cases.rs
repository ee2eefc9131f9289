//! `millrace test`.

use crate::site::{COPY, Site, assert_says, project_files, squeezed};

const PRICED: &str = "name: app
params: { factor: 1 }
lookups:
  prices:
    key: [id]
    schema: [id: int, price: 'decimal(9,2)']
    stores: { by_id: { key: [id], values: [price] } }
sources:
  drop:
    files: { directory: in }
    schema: [id: int, at: timestamp]
chain:
  steps:
    - lookup: { store: prices.by_id, key: [id], reject_as: no_price }
    - set:
        price: price * ${factor}
sinks:
  rows: {}
";

#[test]
fn every_example_has_cases_that_pass() {
    // One that is a crate has a binary and a test of its own.
    for example in project_files("apps/examples").iter().filter(|example| !example.join("Cargo.toml").exists()) {
        let said = Site::of_example(example.file_name().unwrap().to_str().unwrap()).expect(0, "test app.yaml");
        assert!(said.starts_with("ok") && !said.contains("not checked"), "{example:?}: {said}");
    }
}

#[test]
fn a_case_shows_the_rows_and_rejects_that_differ() {
    let site = Site::new(PRICED);
    site.write("tests/double/in/a.csv", "id,at\n1,2026-03-01 12:00\n2,\n3,\n");
    assert_says(&site.expect(1, "test app.yaml"), "the case needs lookups/prices.csv");
    site.write("tests/double/lookups/prices.csv", "id,price\n1,0.75\n2,4\n");
    site.write("tests/double/params.yaml", "factor: 2");
    site.write("tests/double/expected/rejected.csv", "record\n");
    assert_says(&site.expect(1, "test app.yaml"), "nothing is expected of any sink");

    // Any columns, in any order and spelling, as a spreadsheet saves them.
    site.write("tests/double/expected/rows.csv", "\u{feff}Price;at\r\n1.5;2026-03-01T13:00:00+01:00\r\n \r\n8;\r\n");
    let said = squeezed(&site.expect(1, "test app.yaml"));
    assert!(said.contains("+ 1 3\n") && !said.contains("rows.csv"), "{said}");
    site.write("tests/double/expected/rejected.csv", "record,reason\n3,no_price\n");
    assert_says(&site.expect(0, "test app.yaml"), "1 case passed");

    site.edit("price * ${factor}", "price + ${factor}");
    let said = squeezed(&site.expect(1, "test app.yaml double"));
    assert_says(&said, "- 1 1.50 2026-03-01T12:00:00Z\n- 2 8.00\n+ 1 2.75 2026-03-01T12:00:00Z\n+ 2 6.00\n");
    site.expect(0, "test app.yaml --update");
    assert_eq!(site.read("tests/double/expected/rows.csv"), "price,at\n2.75,2026-03-01T12:00:00Z\n6.00,\n");
    site.expect(0, "test app.yaml");
    assert!(site.path("tests/double/in/a.csv").exists() && !site.path("state").exists() && !site.path("out").exists());
}

#[test]
fn a_case_that_would_check_less_than_it_seems_to_fails() {
    for (file, content, said) in [
        ("expected/rowz.csv", "id\n1\n", "did you mean `rows.csv`?"),
        ("expected/rows.csv", "id,notte\n1,a\n", "rows.csv:1: unknown column `notte`"),
        ("expected/rows.csv", "id,note\n1\n", "rows.csv:2: the header has 2 columns"),
        ("expected/rows.csv", "", "+ is actual"),
        ("expectd/rows.csv", "", "did you mean `expected`?"),
        ("in/b.txt", "id,note\n2,b\n", "does not match its source's `pattern`"),
        ("in/b.csv", "other\n2\n", "failed_file"),
    ] {
        let site = Site::new(COPY);
        site.write("tests/one/in/a.csv", "id,note\n1,a\n");
        site.write("tests/one/expected/rows.csv", "id\n1\n");
        site.write(format!("tests/one/{file}"), content);
        assert_says(&site.expect(1, "test app.yaml"), said);
    }
    assert_says(&Site::new(COPY).expect(2, "test app.yaml"), "there is no case");
}
