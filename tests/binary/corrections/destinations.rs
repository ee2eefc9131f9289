//! Corrections that a running server sends to a database.

use rustix::process::Signal;

use super::{RATED, deliver_calls, net, report, set_prices};
use crate::postgres::Postgres;
use crate::site::{Site, assert_says, wait_for};

#[test]
fn a_server_corrects_a_table_once_through_a_kill_and_goes_on_from_the_corrected_totals() {
    let postgres = Postgres::new();
    postgres.sql("CREATE TABLE calls (id int, charge numeric(12,2))");
    postgres.sql("CREATE TABLE days (day timestamptz, zone text, charge numeric(12,2), PRIMARY KEY (day, zone))");
    let options = postgres.options();
    let (chain, _) = RATED.split_once("sinks:").unwrap();
    let site = Site::new(&format!(
        "{chain}context:
  steps:
    - name: daily
      aggregate: {{ by: [zone], window: {{ tumbling: 1d, time: at }}, emit: total, keep: 36500d, values: {{ charge: sum(charge) }} }}
sinks:
  calls:
    from: rated
    columns: [id, charge]
    postgres: {{ {options}, table: calls }}
    corrections: {{ key: [id], amounts: [charge] }}
  days:
    from: daily
    columns: [day: window_start, zone, charge]
    postgres: {{ {options}, table: days, upsert: [day, zone] }}
    corrections: {{ key: [day, zone], amounts: [charge] }}
"
    ));
    set_prices(&site, "a,1.00\nb,1.00\nc,1.00");
    deliver_calls(&site, "1.csv", &["1,a,1,10", "2,b,1,20", "3,c,1,5", "4,a,2,30"]);
    deliver_calls(&site, "2.csv", &["5,a,1,40", "6,a,2,50"]);
    let server = site.serve_with_fail_points("finish_correction.before=freeze");
    server.wait_committed(2);
    server.call("PUT", "/v1/lookups/tariffs", "zone,price\na,0.50\nc,1.00\n");

    let apply = format!("rerun app.yaml --corrections --lookup tariffs --apply --url {}", server.url);
    let command = site.command(&apply).stdout(std::process::Stdio::null()).stderr(std::process::Stdio::null()).spawn();
    let mut command = crate::site::Owned(command.unwrap());
    server.wait_frozen();
    server.signal(Signal::KILL);
    assert!(!command.0.wait().unwrap().success());
    drop(server);

    let server = site.serve("");
    assert_says(&server.wait_paused(), "an operator has paused it");
    server.call("POST", "/v1/apps/app/resume", "");
    assert!(report(&site, &format!("--lookup tariffs --apply --url {}", server.url))["unit"].is_null());
    assert_eq!(server.status_of("POST", "/v1/apps/app/corrections?unit=1"), 409);
    deliver_calls(&site, "3.csv", &["7,a,2,2", "8,a,3,4"]);
    let table = |query: &str| Vec::from_iter(postgres.sql(query).lines().map(str::to_owned));
    wait_for("the second day", || {
        table("SELECT * FROM days").len() == 4 && table("SELECT * FROM calls WHERE id = 8").len() == 1
    });
    let calls = table("SELECT * FROM calls");
    assert_eq!(calls.len(), 6 + 2 * 4 + 1 + 2);
    assert_eq!(Vec::from_iter(net(&calls, 1).into_values()), [500, 500, 1500, 2000, 2500, 100, 200]);
    let days = table("SELECT zone || ' ' || charge FROM days ORDER BY day, zone");
    assert_eq!(days, ["a 25.00", "b 0.00", "c 5.00", "a 41.00"]);
}

#[test]
fn a_refused_reversal_fails_the_command_and_an_edit_is_not_put_into_production() {
    let postgres = Postgres::new();
    postgres.sql("CREATE TABLE calls (id int, charge numeric(12,2) CONSTRAINT positive CHECK (charge >= 0))");
    let site = Site::new(&format!("{RATED}    postgres: {{ {}, table: calls }}\n", postgres.options()));
    set_prices(&site, "a,1.00");
    deliver_calls(&site, "1.csv", &["1,a,1,10"]);
    let server = site.serve("");
    server.wait_committed(1);
    server.call("PUT", "/v1/lookups/tariffs", "zone,price\na,0.10\n");
    let apply = format!("rerun app.yaml --corrections --lookup tariffs --apply --url {}", server.url);
    let rules = server.app()["rules"].clone();
    site.edit("minutes * price", "minutes * price * 3");
    assert_says(&site.expect(2, &format!("{apply} --edited-app")), "first run `millrace reload app`");
    assert_eq!(server.app()["rules"], rules);

    site.edit(" * 3", "");
    assert_says(&site.expect(1, &apply), "the destination has refused 1 row of `rows`");
    postgres.sql("ALTER TABLE calls DROP CONSTRAINT positive");
    site.expect(0, &format!("reprocess app --unit 2 --url {}", server.url));
    assert_eq!(postgres.sql("SELECT sum(charge) FROM calls").trim(), "1.00");
}
