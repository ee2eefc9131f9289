//! The console of a cluster, over TLS, and with a lookup that a database feeds.

use super::{Browser, ENTER};
use crate::cluster::Cluster;
use crate::postgres::{PASSWORD, Postgres};
use crate::site::{COPY, Site, assert_says, sorted, table, wait_for};

#[test]
fn every_page_of_a_node_shows_the_whole_cluster() {
    let site = Site::new(
        "name: app
sources:
  drop: { files: { directory: in, settle: 0s }, schema: [id: int, note: text] }
chain:
  steps:
    - reject: { when: id % 2 = 1, reason: odd }
    - set: { at: \"TIMESTAMP '2026-03-01 00:00:00'\" }
context:
  groups: { by: [id] }
  steps:
    - { name: daily, aggregate: { by: [id, note], window: { tumbling: 1d, time: at }, values: { calls: count(*) } } }
sinks:
  rows: {}
",
    );
    let mut cluster = Cluster::new(site);
    cluster.start_all(&["a", "b"]);
    (0..8).for_each(|file| cluster.site.deliver(&format!("{file}.csv"), table(file * 30..(file + 1) * 30)));
    cluster.site.deliver("bad.csv", "wrong\n1\n");
    cluster.any().wait_read(240);
    let browser = Browser::open(&cluster.any().url);
    let shown = browser.wait_text("1 failed file to mend");
    assert!(shown.contains("Records read\n240\n") && !shown.contains("Studio"), "{shown}");

    browser.click("Rejects");
    browser.wait_text("odd 120");
    let records = || browser.evaluate("[...document.querySelectorAll('td code')].map((it) => it.textContent)");
    let first = records();
    browser.click("Older rejects");
    wait_for("the second page", || records().as_array().unwrap().len() == 20);
    let all = [first, records()].map(|page| page.as_array().unwrap().clone()).concat();
    let odd = (0..240).filter(|id| id % 2 == 1).map(|id| format!("{id},n{id}"));
    assert_eq!(sorted(all.iter().map(|record| record.as_str().unwrap().to_owned())), sorted(odd));

    browser.click("Aggregates");
    browser.fill("note", &format!("n42{ENTER}"));
    assert_says(&browser.wait_gone("Further rows"), "Open windows");
    browser.wait_text("42 n42 1");

    cluster.site.write("in/failed/bad.csv", table(1000..1001));
    browser.click("Files");
    browser.click("Try again");
    browser.wait_text("bad.csv has committed as unit files-");
    browser.click("keys-2 1");
    browser.wait_text("Unit keys-2 1");
    browser.click("Streams");
    browser.wait_text("bad.csv #1 1000");
    assert_eq!(browser.evaluate("document.querySelector('tbody td').innerText"), "bad.csv #1");
    browser.click("Actors");
    browser.wait_text("app.sequencer@keys-0");
    browser.click("Logs");
    assert_says(&browser.wait_text("b: the console is at"), "a: the console is at");

    browser.click("Overview");
    browser.click("Pause");
    browser.wait_text("The app is paused.");
    cluster.site.deliver("late.csv", table(2000..2001));
    browser.click("Files");
    assert_eq!(browser.wait_text("late.csv waiting").matches("late.csv").count(), 1);

    browser.click("Overview");
    cluster.kill("b");
    browser.wait_text("The node b is lost");
    browser.click("Cluster");
    assert_says(&browser.wait_text("b lost"), "a (this one) up");
    browser.photograph("cluster");
    browser.click("Forget b");
    browser.confirm();
    browser.wait_text("b is forgotten.");
    browser.assert_no_errors();
}

#[test]
fn the_console_and_its_studio_work_over_tls() {
    let site = Site::new(COPY);
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    site.write("own.pem", made.cert.pem());
    site.write("own.key", made.signing_key.serialize_pem());
    site.write("sample.csv", table(0..3));
    let (_server, browser) = super::studio::open(&site, "--tls-cert own.pem --tls-key own.key");
    assert_eq!(browser.evaluate("location.protocol"), "https:");
    browser.choose_file("Sample files", &site.path("sample.csv"));
    browser.wait_text("3 read = 3 passed");
    browser.click("Overview");
    browser.click("Pause");
    browser.wait_text("The app is paused.");
    browser.assert_no_errors();
}

#[test]
fn a_segment_that_postgresql_feeds_is_previewed_and_its_warning_ends_with_its_cause() {
    let mut postgres = Postgres::new();
    postgres.sql("CREATE TABLE plans (id bigint, plan text); INSERT INTO plans VALUES (1, 'gold'), (2, 'basic')");
    let site = Site::new(&format!(
        "{COPY}lookups:
  crm:
    postgres: {{ {}, query: 'SELECT id, plan FROM plans ORDER BY id' }}
    key: [id]
    schema: [id: int, plan: text]
    stores: {{ by_id: {{ key: [id], values: [plan] }} }}",
        postgres.options()
    ));
    postgres.stop();
    let (server, browser) = super::open(&site, "overview");
    assert!(!browser.wait_text("The last load of crm has failed").contains(PASSWORD));
    postgres.start();
    browser.wait_text("Nothing needs attention");

    postgres.sql("UPDATE plans SET plan = 'silver' WHERE id = 2");
    browser.click("Lookups");
    browser.fill("id", &format!("2 {ENTER}"));
    browser.wait_text("Found in version 1.\nplan\nbasic");
    browser.click("Load from its query");
    browser.wait_text("changed 2 basic → silver");
    browser.click("Make these changes");
    browser.wait_text("crm is at version 2");
    browser.wait_gone("Found in version 1");
    assert_eq!(server.get("/v1/lookups/crm/by_id?key=2")["values"]["plan"], "silver");
    browser.assert_no_errors();
}
