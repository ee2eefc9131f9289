//! A state and a table that disagree on what has been loaded.

use std::fs;

use super::Postgres;
use crate::cluster::Cluster;
use crate::site::{Site, assert_says, lines, table, wait_for};

fn database() -> Postgres {
    let postgres = Postgres::new();
    postgres.sql("CREATE TABLE t (id int, note text)");
    postgres
}

/// The statement in a refusal that starts with this word.
#[track_caller]
fn way_out(said: &str, word: &str) -> String {
    let start = said.find(&format!("run: {word} ")).unwrap_or_else(|| panic!("{said}"));
    said[start + "run: ".len()..].split([';', '\n']).next().unwrap().to_owned()
}

fn load(site: &Site, ids: std::ops::Range<u64>) {
    site.deliver(&format!("{}.csv", ids.start), table(ids));
    site.run_once(0, "");
}

fn restore(site: &Site) {
    fs::remove_dir_all(site.path("state")).unwrap();
    site.expect(0, "restore backup.tar --state state");
    fs::remove_file(site.path("state/app.paused")).unwrap();
}

#[test]
fn a_restored_state_is_refused_while_the_table_has_later_rows() {
    let postgres = database();
    let site = postgres.loader("");
    load(&site, 0..10);
    site.expect(0, "backup backup.tar --state state");
    restore(&site);
    load(&site, 10..20);
    // The second time, the table's unit is itself from after a restore.
    for _ in 0..2 {
        restore(&site);
        site.deliver("10.csv", table(10..20));
        let said = site.run_once(1, "");
        assert_says(&said, "knows those up to unit 1.");
        assert_eq!(site.names("in"), ["10.csv"]);
        assert_eq!(postgres.loaded(), lines(0..20));

        postgres.sql(&format!("DELETE FROM t WHERE id >= 10; {}", way_out(&said, "UPDATE")));
        site.run_once(0, "");
        assert_eq!(postgres.loaded(), lines(0..20));
    }
    restore(&site);
    site.edit("rows:", "renamed:");
    assert_says(&site.run_once(1, ""), "would be loaded twice");
}

#[test]
fn a_new_state_is_refused_where_another_of_its_app_has_loaded_the_table() {
    let postgres = database();
    load(&postgres.loader(""), 0..10);
    let anew = postgres.loader("");
    anew.edit("rows:", "renamed:");
    anew.deliver("0.csv", table(0..10));
    let said = anew.run_once(1, "");
    assert_says(&said, "another state of this app");
    assert_eq!(postgres.loaded(), lines(0..10));
    postgres.sql(&format!("TRUNCATE t; {}", way_out(&said, "DELETE")));
    anew.run_once(0, "");
    assert_eq!(postgres.loaded(), lines(0..10));

    let second_server = postgres.loader("");
    postgres.sql(&way_out(&second_server.run_once(1, ""), "INSERT"));
    load(&second_server, 10..20);
    load(&anew, 20..30);

    let other_app = postgres.loader("");
    other_app.edit("name: app", "name: other");
    load(&other_app, 30..40);
    assert_eq!(postgres.loaded(), lines(0..40));

    postgres.sql("CREATE TABLE u (LIKE t)");
    let other_table = postgres.loader("");
    other_table.edit("table: t", "table: u");
    load(&other_table, 0..10);
}

#[test]
fn a_row_that_names_only_its_state_still_counts_and_needs_no_further_rights() {
    let postgres = database();
    postgres.sql(&format!(
        "CREATE TABLE millrace_commits (state text, sink text, unit bigint NOT NULL, PRIMARY KEY (state, sink));
         CREATE USER loader PASSWORD '{}'; GRANT INSERT ON t TO loader;
         GRANT SELECT, INSERT, UPDATE ON millrace_commits TO loader",
        super::PASSWORD,
    ));
    let site = postgres.loader("");
    site.edit("//tester@", "//loader@");
    site.deliver("0.csv", table(0..10));
    site.abort_at("postgres.after=abort", "");
    postgres.sql("UPDATE millrace_commits SET state = split_part(state, ' ', 1)");
    assert_says(&postgres.loader("").run_once(1, ""), "another state of this app");
    load(&site, 10..20);
    assert_eq!(postgres.loaded(), lines(0..20));
    assert_eq!(postgres.sql("SELECT substr(state, 33), sink, unit FROM millrace_commits"), " app t|rows|2\n");
}

#[test]
fn a_table_that_lacks_committed_rows_is_refused() {
    let postgres = database();
    let site = postgres.loader("");
    load(&site, 0..10);
    load(&site, 10..20);
    postgres.sql("DELETE FROM t WHERE id >= 10; UPDATE millrace_commits SET unit = 1");
    let said = site.run_once(1, "");
    assert_says(&said, "has rows up to unit 1, but the sink has given out rows up to unit 2");
    postgres.sql(&way_out(&said, "UPDATE"));
    load(&site, 20..30);

    site.deliver("30.csv", table(30..40));
    site.abort_at("postgres.before=abort", "");
    fs::remove_file(site.path("out/.staging/000000000004.rows")).unwrap();
    postgres.sql(&way_out(&site.run_once(1, ""), "UPDATE"));
    load(&site, 40..50);
    assert_eq!(postgres.loaded(), [lines(0..10), lines(20..30), lines(40..50)].concat());
}

#[test]
fn the_shards_of_a_cluster_go_on_from_a_single_server_but_not_from_another_cluster() {
    let postgres = database();
    let mut cluster = Cluster::new(postgres.loader(""));
    load(&cluster.site, 0..10);
    cluster.site.expect(0, "cluster import app.yaml --cluster cluster.yaml");
    cluster.start_all(&["a"]);
    (1..9).for_each(|file| cluster.site.deliver(&format!("{file}.csv"), table(file * 10..file * 10 + 10)));
    wait_for("the rows", || postgres.loaded() == lines(0..90));
    cluster.kill("a");

    let mut anew = Cluster::new(postgres.loader(""));
    let node = anew.site.serve("--cluster cluster.yaml --node a --state disk-a");
    anew.nodes.insert("a".into(), node);
    let mut cause = String::new();
    wait_for("the refusal", || {
        cause = anew.any().log();
        cause.contains("another state of this app")
    });
    postgres.sql(&format!("TRUNCATE t; {}", way_out(&cause, "DELETE")));
    (0..9).for_each(|file| anew.site.deliver(&format!("{file}.csv"), table(file * 10..file * 10 + 10)));
    wait_for("the rows", || postgres.loaded() == lines(0..90));
    anew.kill("a");
    anew.start_all(&["b"]);
}
