use super::both;
use crate::site::{Site, sorted};
use crate::sockets::app;

#[test]
fn a_row_below_the_last_value_is_read_once_with_any_kind_of_rising_column() {
    for database in both() {
        let [civil, instant, _] = database.types();
        let times = ["2026-03-01 10:00:00.000001", "2026-03-01 10:00:00.000002", "2026-03-01 10:00:00.000003"];
        let decimals = ["12345678901234567890.01", "12345678901234567890.02", "12345678901234567890.03"];
        for (ty, [low, middle, high]) in
            [(civil, times), (instant, times), ("decimal(30,2)", decimals), ("varchar(9)", ["a''", "b?", "c"])]
        {
            database.rows(&format!("CREATE TABLE t (id int, note text, mark {ty}); INSERT INTO t VALUES (1, 'a', '{low}'), (3, 'c', '{high}')"));
            let site = Site::new(&app(
                &format!("odbc: {{ {}, query: SELECT * FROM t, rising: MARK, per_unit: 1 }}", database.options()),
                "",
            ));
            site.run_once(0, "");
            database.rows(&format!(
                "INSERT INTO t VALUES (2, 'b', '{middle}'), (4, 'd', '{high}'); UPDATE t SET note = 'x' WHERE id = 1"
            ));
            site.run_once(0, "");
            site.run_once(0, "");
            assert_eq!(sorted(site.rows("rows")), ["1,a", "2,b", "3,c", "4,d"], "{ty}");
            database.rows("DROP TABLE t");
        }
    }
}

#[test]
fn a_query_feeds_a_lookup() {
    for database in both() {
        database.rows(&format!(
            "CREATE TABLE plans (id int, plan char(12), price decimal(20,4), until {}); \
             INSERT INTO plans VALUES (1, 'gold, \"é\"', 1234567890123456.7891, '2026-03-01 10:00:00'), (2, NULL, NULL, NULL)",
            database.types()[1]
        ));
        let site = Site::new(&format!(
            "name: app
timezone: America/New_York
lookups:
  crm:
    odbc: {{ {}, query: SELECT * FROM plans }}
    key: [id]
    schema: [id: int, plan: text, price: 'decimal(20,4)', until: timestamp]
    stores: {{ by_id: {{ key: [id], values: [plan, price, until] }} }}
sources:
  drop: {{ files: {{ directory: in, settle: 0s }}, schema: [id: int] }}
chain:
  steps: [lookup: {{ store: crm.by_id, key: [id], values: [plan, price, until] }}]
sinks:
  rows: {{}}
",
            database.options()
        ));
        site.deliver("a.csv", "id\n1\n2\n");
        site.expect(0, "check app.yaml --connect");
        site.run_once(0, "");
        assert_eq!(site.rows("rows"), ["1,\"gold, \"\"é\"\"\",1234567890123456.7891,2026-03-01T10:00:00Z", "2,,,"]);
    }
}
