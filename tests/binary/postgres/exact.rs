//! A value is loaded as it is, or refused; and a row is blamed only for its own faults.

use super::Postgres;
use crate::site::{Site, assert_says, lines, table, wait_for};

/// It loads each of the values, of the type `ty`, into a new table with such a column.
fn site(postgres: &Postgres, ty: &str, column: &str, values: &[&str]) -> Site {
    postgres.sql(&format!("DROP TABLE IF EXISTS t, millrace_commits; CREATE TABLE t (id int, note {column})"));
    let site = postgres.loader("");
    site.edit("note: text", &format!("note: '{ty}'"));
    let rows = String::from_iter(values.iter().enumerate().map(|(id, value)| format!("{id},\"{value}\"\n")));
    site.deliver("a.csv", format!("id,note\n{rows}"));
    site
}

#[test]
fn money_is_exact_or_refused_under_any_locale() {
    let postgres = Postgres::new();
    for (point, thousands, decimals, ty, value, stored) in [
        (',', '.', 2, "decimal(9,2)", "-1212.50", Ok("-1212.50")),
        (',', '.', 2, "int", "1212", Ok("1212.00")),
        (',', '.', 2, "text", "12.50", Err("cannot hold every text")),
        ('.', ',', 3, "decimal(9,3)", "-1.255", Ok("-1.255")),
        (',', '.', 3, "decimal(9,3)", "1.255", Err("misreads a decimal point")),
        ('.', ',', 0, "int", "1212", Ok("1212")),
        ('.', ',', 0, "decimal(9,2)", "12.50", Err("keeps 0 decimals of 2")),
    ] {
        postgres.set_money(point, thousands, decimals);
        let site = site(&postgres, ty, "money", &[value]);
        let said = site.run_once(stored.is_err().into(), "");
        match stored {
            Ok(stored) => assert_eq!(postgres.sql("SELECT note::numeric FROM t").trim(), stored),
            Err(cause) => assert_says(&said, cause),
        }
    }
}

#[test]
fn a_column_that_would_round_most_values_is_refused_before_any_input() {
    let postgres = Postgres::new();
    postgres.sql("CREATE DOMAIN cents AS numeric(10,2); CREATE DOMAIN price AS cents CHECK (VALUE >= 0)");
    for (ty, column, cause) in [
        ("decimal(9,4)", "price", "keeps 2 decimals of 4"),
        ("float", "numeric(10,2)", "numeric(10,2), which cannot hold every float"),
        ("float", "cents", "cannot hold every float"),
        ("float", "real", "cannot hold every float"),
        ("decimal(9,1)", "interval(0)", "keeps 0 decimals of 1"),
        ("timestamp", "time", "cannot hold every timestamp"),
    ] {
        let site = site(&postgres, ty, column, &[]);
        assert_says(&site.run_once(1, ""), cause);
        assert_eq!(site.names("in"), ["a.csv"]);
    }
}

#[test]
fn a_value_that_its_column_would_round_is_refused() {
    let postgres = Postgres::new();
    postgres.sql("CREATE DOMAIN cents AS numeric(10,2); ALTER DATABASE postgres SET timezone = 'UTC'");
    for (ty, column, values, stored) in [
        ("text", "cents", ["1.250", "1.255"], "1.25"),
        ("text", "cents[]", ["{1.25,2}", "{1,2.255}"], "{1.25,2.00}"),
        ("int", "numeric(9,-2)", ["1200", "1250"], "1200"),
        ("int", "float8", ["12", "9007199254740993"], "12"),
        ("timestamp", "timestamptz(0)", ["2026-03-01T10:00:00Z", "2026-03-01T23:59:59.5Z"], "2026-03-01 10:00:00+00"),
        ("text", "timestamp", ["2026-03-01 10:00", "2026-03-01 10:00+02"], "2026-03-01 10:00:00"),
        ("text", "date", ["2026-03-01", "2026-03-01 10:00"], "2026-03-01"),
    ] {
        let site = site(&postgres, ty, column, &values);
        site.run_once(0, "");
        assert_eq!(postgres.loaded(), [format!("0,{stored}")]);
        assert_says(site.rejects()[0]["detail"].as_str().unwrap(), "would not keep this value exactly");
    }
    site(&postgres, "float", "numeric", &["0.30000000000000004"]).run_once(0, "");
    assert_eq!(postgres.loaded(), ["0,0.30000000000000004"]);
}

#[test]
fn a_column_that_is_narrowed_while_the_app_runs_pauses_it() {
    let postgres = Postgres::new();
    let site = site(&postgres, "decimal(9,4)", "numeric(9,4)", &["1"]);
    let server = site.serve("");
    wait_for("the row", || postgres.loaded().len() == 1);
    postgres.sql("ALTER TABLE t ALTER note TYPE numeric(9,2)");
    site.deliver("b.csv", "id,note\n1,1.2345\n");
    assert_says(&server.wait_paused(), "keeps 2 decimals of 4");
    postgres.sql("ALTER TABLE t ALTER note TYPE numeric(9,4)");
    wait_for("the row", || postgres.loaded() == ["0,1.0000", "1,1.2345"]);
}

#[test]
fn what_a_trigger_finds_wrong_is_the_fault_of_the_row() {
    let postgres = Postgres::new();
    postgres.sql(
        "CREATE TABLE t (id int, note text);
         CREATE FUNCTION judge() RETURNS trigger LANGUAGE plpgsql AS $$ DECLARE n int; BEGIN
             ASSERT NEW.id <> 10;
             IF NEW.id = 11 THEN SELECT 1 INTO STRICT n WHERE false; END IF;
             IF NEW.id = 12 THEN SELECT generate_series(1, 2) INTO STRICT n; END IF;
             IF NEW.id = 13 THEN RAISE 'barred' USING ERRCODE = 'BL001'; END IF;
             IF NEW.id = 14 THEN RAISE insufficient_privilege; END IF;
             IF NEW.id = 15 THEN CASE NEW.id WHEN 0 THEN NULL; END CASE; END IF;
             IF NEW.id = 20 THEN RAISE serialization_failure; END IF;
             RETURN NEW;
         END $$;
         CREATE TRIGGER judge BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION judge()",
    );
    let site = postgres.loader("");
    site.deliver("a.csv", table(0..16));
    assert_says(&site.run_once(0, ""), "which has refused 6");
    assert_eq!(postgres.loaded(), lines(0..10));
    site.deliver("b.csv", table(20..21));
    assert_says(&site.run_once(1, ""), "serialization_failure");
}

#[test]
fn a_missing_partition_or_an_exhausted_sequence_pauses_the_app() {
    let postgres = Postgres::new();
    postgres.sql(
        "CREATE SEQUENCE numbers MAXVALUE 100;
         CREATE TABLE t (id int, note text, number int DEFAULT nextval('numbers')) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (5)",
    );
    let site = postgres.loader("");
    site.deliver("a.csv", table(0..10));
    assert_says(&site.run_once(1, ""), "no partition of relation");
    postgres.sql("CREATE TABLE high PARTITION OF t FOR VALUES FROM (5) TO (100); SELECT setval('numbers', 95)");
    assert_says(&site.run_once(1, ""), "reached maximum value");
    postgres.sql("ALTER SEQUENCE numbers NO MAXVALUE");
    site.run_once(0, "");
    assert_eq!(postgres.loaded(), lines(0..10));
    assert!(site.rejects().is_empty());
}
