//! What the connectors for file servers, Kafka, RADIUS and HTTP services store in the app's database.

use super::dump::{APP_DATABASE, Dump};
use crate::file_servers::FileServer;
use crate::kafka::{self, Kafka};
use crate::site::{COPY, Site, free_port, table};
use crate::sockets::app;
use crate::{http_sink, radius};

#[test]
fn connector_state() {
    let mut dump = Dump::default();
    let mut add =
        |title: &str, site: &Site| dump.database(title, &site.path(APP_DATABASE), |key| key.starts_with(b"n"));

    let server = FileServer::sftp("");
    let site = Site::new(&COPY.replace("rows: {}", &format!("rows: {{ {} }}", server.sink())));
    site.deliver("a.csv", table(0..2));
    site.run_once(0, "");
    add("an upload", &site);
    let site = Site::new(&app(&server.source("settle: 0s"), ""));
    site.run_once(0, "");
    add("a collected file", &site);

    let (site, _) = http_sink::service("per_request: 1", |number, _| if number == 0 { "400 No" } else { "200 OK" });
    site.deliver("a.csv", table(0..2));
    site.abort_at("http.before=abort@2", "");
    add("a refused row, and a request", &site);

    let port = free_port();
    let site = Site::new(&radius::app(port, "", "[user_name: text]"));
    let server = radius::serve(&site, "");
    radius::send(port, "User-Name = a");
    server.stop();
    let mut of_radius = Dump::default();
    of_radius.database("a request of RADIUS", &site.path(APP_DATABASE), |key| key.starts_with(b"nn"));

    let mut broker = Kafka::new();
    broker.ask("create calls 2");
    broker.send("calls", 1, ["0,n0"]);
    let site = Site::new(&app(&kafka::source(&broker.options("calls")), ""));
    site.run_once(0, "");
    add("offsets", &site);
    // Without a key, the partitions would be chosen at random.
    let sink = format!("rows: {{ kafka: {{ {}, key: id }} }}", broker.options("calls"));
    let site = Site::new(&COPY.replace("rows: {}", &sink));
    site.deliver("a.csv", table(0..2));
    site.run_once(0, "");
    crate::site::wait_for("the commit", || !broker.values("millrace-commits").is_empty());
    dump.section("the topic of commits", &broker.values("millrace-commits").join("\n"));
    dump.append(of_radius, &port.to_string());
    dump.assert_golden("systems");
}
