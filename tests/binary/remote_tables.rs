//! The step `query`, with PostgreSQL itself and through ODBC.

use crate::odbc::{MariaDb, Product};
use crate::postgres::Postgres;
use crate::site::{Site, assert_says, wait_for};

fn asking(database: &str, more: &str, key: &str) -> Site {
    Site::new(&format!(
        "name: app
sources:
  drop: {{ files: {{ directory: in, settle: 0s, poll: 20ms }}, schema: [id: int, note: text] }}
chain:
  steps:
    - query: {{ {database}, query: SELECT * FROM accounts {more} }}, key: {key}, values: [credit: 'decimal(20,4)'], reject_as: unknown }}
sinks:
  rows: {{ columns: [id, credit] }}
supervision: {{ back_off: {{ longest: 200ms }} }}
"
    ))
}

fn each_database(test: impl Fn(&dyn Product, &str)) {
    let (mariadb, postgres) = (MariaDb::new(), Postgres::new());
    let through_odbc = |database: &dyn Product| format!("odbc: {{ {}", database.options());
    for (database, options) in [
        (&mariadb as &dyn Product, through_odbc(&mariadb)),
        (&postgres, through_odbc(&postgres)),
        (&postgres, format!("postgres: {{ {}", Postgres::options(&postgres))),
    ] {
        let charset = if options.contains("MariaDB") { "CHARSET latin1" } else { "" };
        database.rows(&format!(
            "CREATE TABLE accounts (number int, name varchar(20), credit decimal(20,4)) {charset}; INSERT INTO accounts VALUES \
             (1, 'o''brien é', 1234567890123456.7891), (2, 'Bo', NULL), (3, 'twice', 1), (3, 'twice', 2), (4, 'same', 4), (4, 'same', 4)"
        ));
        test(database, &options);
        database.rows("DROP TABLE accounts");
    }
}

#[test]
fn a_key_matches_exactly_whatever_it_holds() {
    each_database(|_, options| {
        let strangers = String::from_iter((10..3000).map(|id| format!("{id},n{id}\n")));
        let input = format!(
            "id,note\n1,o'brien é\n2,Bo\n3,twice\n4,same\n5,bo\n6,' OR 1=1 --\n7,😀\n8,a\0b\n9999999999,\n{strangers}"
        );
        for key in ["{ number: id }", "{ name: note }", "{ number: id, name: note }"] {
            let site = asking(options, "", key);
            site.deliver("a.csv", &input);
            site.expect(0, "check app.yaml --connect");
            site.run_once(0, "");
            assert_eq!(site.rows("rows"), ["1,1234567890123456.7891", "2,", "4,4.0000"], "{options} {key}");
            let rejects = site.rejects();
            assert_eq!(rejects.iter().filter(|reject| reject["reason"] == "unknown").count(), 2995);
            assert_eq!(
                rejects.iter().filter(|reject| reject["detail"].as_str().unwrap().contains("rows that differ")).count(),
                1
            );
        }
        assert_says(&asking(options, "", "{ number: note }").expect(1, "check app.yaml --connect"), "text");
    });
}

#[test]
fn a_row_is_kept_for_a_while_and_a_miss_is_not() {
    each_database(|database, options| {
        let sites = [", cache_for: 1h", ", cache_rows: 0"].map(|more| asking(options, more, "{ number: id }"));
        let servers = sites.each_ref().map(|site| site.serve(""));
        for (round, note) in ["a", "b"].into_iter().enumerate() {
            for (site, server) in sites.iter().zip(&servers) {
                site.deliver(&format!("{note}.csv"), format!("id,note\n4,{note}\n5,{note}\n"));
                server.wait_committed(round + 1);
            }
            database.rows("UPDATE accounts SET credit = 7 WHERE number = 4; INSERT INTO accounts VALUES (5, 'new', 5)");
        }
        assert_eq!(sites[0].rows("rows"), ["4,4.0000", "4,4.0000", "5,5.0000"]);
        assert_eq!(sites[1].rows("rows"), ["4,4.0000", "4,7.0000", "5,5.0000"]);
    });
}

#[test]
fn the_app_waits_for_a_database_that_is_down() {
    let mut postgres = Postgres::new();
    postgres.sql("CREATE TABLE accounts AS SELECT 1 AS number, 2.5 AS credit");
    let site = asking(&format!("postgres: {{ {}", Postgres::options(&postgres)), "", "{ number: id }");
    postgres.stop();
    let server = site.serve("");
    site.deliver("a.csv", "id,note\n1,a\n");
    assert_says(&server.wait_paused(), "cannot query postgres://");
    postgres.start();
    wait_for("the row", || site.rows("rows") == ["1,2.5000"]);
    assert_eq!(site.rejects(), [""; 0]);
}
