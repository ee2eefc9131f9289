use super::{MariaDb, PASSWORD, Product, both};
use crate::site::{COPY, Site, assert_says, lines, table};

const FIELDS: &str = "[id: int, note: text, charge: 'decimal(38,10)', share: float, paid: bool, day: date, civil: timestamp, at: timestamp, raw: bytes]";

pub(super) fn loader(database: &dyn Product, table: &str) -> Site {
    Site::new(&COPY.replace("rows: {}", &format!("rows: {{ odbc: {{ {}, table: {table} }} }}", database.options())))
}

#[test]
fn each_type_comes_back_exactly_and_text_stays_text() {
    let head = "id,note,charge,share,paid,day,civil,at,raw";
    let rows = [
        "-9223372036854775808,'); DROP TABLE t; -- \\ ? {x} é😀,-9999999999999999999999999999.9999999999,0.1,true,0001-01-01,2026-10-25T01:30:00.000001Z,2026-10-25T01:30:00.999999Z,00ff5c",
        "0,,,,,,,,",
        "9007199254740993,\"a,\"\"b\"\" \",0.0000000001,1.2345678901234567e300,false,9999-12-30,1969-12-31T23:59:59Z,2026-03-29T02:30:00Z,27",
        "9007199254740994,x,0.0000000000,0.0,false,2026-03-01,2026-03-01T00:00:00Z,2026-03-01T00:00:00Z,00",
    ];
    for database in both() {
        let [civil, instant, bytes] = database.types();
        for (name, upsert) in [("appended", ""), ("merged", ", upsert: id")] {
            database.rows(&format!(
                "CREATE TABLE {name} (ID bigint PRIMARY KEY, note varchar(99), charge decimal(38,10), share double precision, \
                 paid boolean, day date, civil {civil}, at {instant}, raw {bytes})"
            ));
            let site = loader(&*database, &format!("{name}{upsert}"));
            site.edit("[id: int, note: text]", FIELDS);
            site.deliver("a.csv", format!("{head}\n{}\n", rows.join("\n")));
            site.expect(0, "check app.yaml --connect");
            site.run_once(0, "");
            assert_eq!(site.rejects(), [""; 0]);
            let stored =
                database.rows(&format!("SELECT charge, note FROM {name} WHERE at = '2026-10-25 01:30:00.999999'"));
            assert_eq!(stored, ["-9999999999999999999999999999.9999999999,'); DROP TABLE t; -- \\ ? {x} é😀"]);
            let query =
                format!("odbc: {{ {}, query: SELECT * FROM {name}, rising: id, per_unit: 1 }}", database.options());
            let back = Site::new(&crate::sockets::app(&query, "").replace("[id: int, note: text]", FIELDS));
            back.run_once(0, "");
            assert_eq!((back.rows("rows"), back.rejects()), (rows.map(str::to_owned).into(), vec![]));
        }
    }
}

#[test]
fn a_row_that_the_table_refuses_or_would_change_is_set_aside_once() {
    for database in both() {
        database.rows("CREATE TABLE t (id int PRIMARY KEY CHECK (id <> 1500), note varchar(6) NOT NULL)");
        let site = loader(&*database, "t");
        site.deliver("a.csv", table(0..3000) + "7,again\n3000,too long\n3001,\n9999999999,n\n3002,a\0b\n");
        site.abort_at("odbc.before=abort", "");
        site.abort_at("odbc.after=abort", "");
        site.run_once(0, "");
        assert_eq!(database.rows("SELECT * FROM t ORDER BY id"), [lines(0..1500), lines(1501..3000)].concat());
        assert_eq!(site.rejects().len(), 6);

        database.rows("CREATE TABLE narrow (id int, note decimal(5,2))");
        let site = loader(&*database, "narrow");
        site.deliver("a.csv", "id,note\n1,1.25\n2,1.255\n3,word\n");
        site.run_once(0, "");
        assert_eq!((database.rows("SELECT * FROM narrow"), site.rejects().len()), (vec!["1,1.25".to_owned()], 2));
        site.edit("note: text", "note: 'decimal(9,4)'");
        assert_says(&site.expect(1, "check app.yaml --connect"), "its column `note` keeps 2 decimals of 4");

        database.rows("CREATE TABLE wider (id int, note text, owner int NOT NULL)");
        let site = loader(&*database, "wider");
        site.deliver("a.csv", table(0..3));
        assert_says(&site.run_once(1, ""), "owner");
        assert_eq!(site.rejects(), [""; 0]);
    }
}

#[test]
fn the_later_row_of_a_key_counts() {
    for database in both() {
        database.rows("CREATE TABLE t (id int PRIMARY KEY, note varchar(6))");
        let site = loader(&*database, "t, upsert: [id]");
        site.deliver("a.csv", "id,note\n1,a\n2,a\n1,b\n");
        site.run_once(0, "");
        site.deliver("b.csv", "id,note\n2,c\n3,c\n3,too long\n,no key\n");
        site.run_once(0, "");
        assert_eq!(database.rows("SELECT * FROM t ORDER BY id"), ["1,b", "2,c", "3,c"]);
        assert_eq!(site.rejects().len(), 2);
        std::fs::remove_dir_all(site.path("state")).unwrap();
        std::fs::remove_dir_all(site.path("out")).unwrap();
        assert_says(&site.run_once(1, ""), "another state of this app");
    }
}

#[test]
fn a_table_that_would_lose_or_double_rows_and_a_wrong_login_are_refused() {
    let database = MariaDb::new();
    database.rows(
        "CREATE TABLE old (id int, note text) ENGINE = MyISAM; CREATE TABLE loose (id int, note text); \
         CREATE TABLE twice (id int PRIMARY KEY, note char(9) UNIQUE)",
    );
    for (table, cause) in [
        ("old", "has no transactions"),
        ("loose, upsert: id", "needs a unique index on exactly (id)"),
        ("twice, upsert: id", "could overwrite a row that has another key"),
        ("absent", "doesn't exist"),
    ] {
        assert_says(&loader(&database, table).run_once(1, ""), cause);
    }
    let site = loader(&database, "loose");
    database.rows("REVOKE INSERT ON billing.* FROM loader");
    assert_says(&site.expect(1, "check app.yaml --connect"), "INSERT command denied");
    site.edit(PASSWORD, "not this one");
    let said = site.run_once(1, "");
    assert!(said.contains("Access denied") && !said.contains("not this one"), "{said}");
    site.edit("Database=billing", "Database=billing;PWD=in the open");
    let said = site.expect(2, "check app.yaml");
    assert!(said.contains("use the option `password`") && !said.contains("in the open"), "{said}");
}
