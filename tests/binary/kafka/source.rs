use super::{Kafka, PASSWORD, source};
use crate::alerts::Webhook;
use crate::cluster::Cluster;
use crate::site::{Site, assert_says, lines, sorted, wait_for};
use crate::sockets::app;

fn reader(options: &str) -> Site {
    Site::new(&app(&source(options), ""))
}

#[test]
fn a_source_reads_each_committed_message_once() {
    let kafka = &mut Kafka::new();
    keys_and_headers_become_fields_and_aborted_messages_do_not_count(kafka);
    start_counts_only_once_and_a_new_name_or_partition_loses_nothing(kafka);
    what_retention_has_removed_unread_raises_an_alert(kafka);
    a_topic_that_was_created_anew_is_refused_until_start_says_where_to_go_on(kafka);
    a_window_waits_for_a_partition_that_is_behind(kafka);
    tls_and_sasl_let_only_the_right_login_in(kafka);
    partitions_spread_over_the_shards_of_a_cluster(kafka);
}

fn keys_and_headers_become_fields_and_aborted_messages_do_not_count(kafka: &mut Kafka) {
    kafka.ask("create parts 2");
    let [key, value, city] = ["k\t1", "1,a", "Zürich"].map(hex::encode);
    kafka.ask(&format!("send parts 1 {key} {value} city {city}"));
    kafka.ask(&format!("send parts 1 {key} -"));
    kafka.ask(&format!("send parts 1 ff {value}"));
    for (end, value) in [("abort", "2,b"), ("commit", "3,c")] {
        kafka.ask("begin");
        kafka.send("parts", 1, [value]);
        kafka.ask(end);
    }
    let fields = "fields: { k: key, p: partition, o: offset, city: header.city }";
    let site = reader(&format!("{}, {fields}", kafka.options("parts")));
    wait_for("the last commit", || kafka.ask("read parts").len() == 4);
    site.run_once(0, "");
    site.run_once(0, "");
    assert_eq!(site.rows("rows"), ["1,a,k\t1,1,0,Zürich", "3,c,,1,5,"]);
    assert_says(site.rejects()[0]["detail"].as_str().unwrap(), "k: the message's value is not UTF-8");
    let _server = site.serve("");
    kafka.send("parts", 0, ["4,d"]);
    wait_for("the group's offsets", || sorted(kafka.ask("offsets millrace-app")) == ["parts-0 1", "parts-1 7"]);
}

fn start_counts_only_once_and_a_new_name_or_partition_loses_nothing(kafka: &mut Kafka) {
    kafka.ask("create late 1");
    kafka.send("late", 0, lines(0..2));
    let site = reader(&(kafka.options("late") + ", start: latest"));
    site.run_once(0, "");
    kafka.send("late", 0, lines(2..4));
    site.run_once(0, "");
    site.edit("feed:", "renamed:");
    let server = site.serve("");
    kafka.ask("grow late 2");
    kafka.send("late", 1, lines(4..6));
    wait_for("the new partition", || site.rows("rows").len() >= 4);
    server.stop();
    assert_eq!(site.rows("rows"), lines(2..6));
}

fn what_retention_has_removed_unread_raises_an_alert(kafka: &mut Kafka) {
    kafka.ask("create short 1");
    kafka.send("short", 0, lines(0..2));
    let webhook = Webhook::new();
    let site = reader(&kafka.options("short"));
    site.run_once(0, "");
    kafka.send("short", 0, lines(2..7));
    kafka.ask("trim short 0 5");
    site.write("app.yaml", site.read("app.yaml") + &webhook.section());
    let _server = site.serve("");
    assert_says(&webhook.hear("input_lost firing"), "the offsets 2 to 4 of partition 0");
    wait_for("the rest", || site.rows("rows") == [lines(0..2), lines(5..7)].concat());
}

fn a_topic_that_was_created_anew_is_refused_until_start_says_where_to_go_on(kafka: &mut Kafka) {
    kafka.ask("create anew 1");
    kafka.send("anew", 0, lines(0..2));
    let site = reader(&kafka.options("anew"));
    site.run_once(0, "");
    kafka.ask("delete anew");
    wait_for("the deletion", || {
        String::from_utf8_lossy(&site.command("check app.yaml --connect").output().unwrap().stdout).contains("no topic")
    });
    kafka.ask("create anew 1");
    for ids in [2..3, 3..6] {
        kafka.send("anew", 0, lines(ids));
        assert_says(&site.run_once(1, ""), "set `start`");
    }
    site.edit("topic: anew", "topic: anew, start: 2020-01-01T00:00:00Z");
    site.run_once(0, "");
    site.run_once(0, "");
    assert_eq!(site.rows("rows"), lines(0..6));
}

fn a_window_waits_for_a_partition_that_is_behind(kafka: &mut Kafka) {
    kafka.ask("create timed 2");
    // Each message fills a unit, so one partition is read far ahead of the other.
    for partition in 0..2 {
        kafka.send("timed", partition, (0..4).map(|hour| format!("2026-03-01T0{hour}:00:00Z,{}", "x".repeat(600_000))));
    }
    let site = Site::new(&format!(
        "name: app\nsources:\n  feed: {{ {}, schema: [at: timestamp, pad: text] }}\n{WINDOW}",
        source(&kafka.options("timed")).replace("age: 20ms", "size: 1KiB")
    ));
    site.run_once(0, "--flush");
    assert_eq!(site.rows("rows"), ["2"; 4]);
}

const WINDOW: &str = "context:
  steps: [{ name: hourly, aggregate: { window: { tumbling: 1h, time: at }, values: { calls: count(*) } } }]
sinks:
  rows: { columns: [calls] }
";

fn tls_and_sasl_let_only_the_right_login_in(kafka: &mut Kafka) {
    kafka.ask("create secret 1");
    kafka.send("secret", 0, lines(0..2));
    let right = kafka.secure_options("secret");
    for options in [right.clone(), format!("{right}, mechanism: plain")] {
        let site = reader(&options);
        site.expect(0, "check app.yaml --connect");
        site.run_once(0, "");
        assert_eq!(site.rows("rows"), lines(0..2));
    }
    for (from, to, cause) in
        [(PASSWORD, "not-this-one", "uthentication failed"), ("ca.crt", "stranger.crt", "certificate verify failed")]
    {
        let site = reader(&right.replace(from, to));
        let said = site.run_once(1, "") + &site.expect(1, "check app.yaml --connect");
        assert!(
            said.matches(cause).count() >= 2 && !said.contains("not-this-one") && !said.contains(PASSWORD),
            "{said}"
        );
    }
}

fn partitions_spread_over_the_shards_of_a_cluster(kafka: &mut Kafka) {
    kafka.ask("create spread 6");
    let mut cluster = Cluster::new(reader(&kafka.options("spread")));
    cluster.start_all(&["a", "b"]);
    (0..6).for_each(|id| kafka.send("spread", id, lines(id..id + 1)));
    wait_for("the first round", || cluster.site.rows("rows").len() == 6);
    let shards = cluster.site.names("out/rows").into_iter().map(|name| name.split_once('_').unwrap().0.to_owned());
    assert_eq!(std::collections::BTreeSet::from_iter(shards).len(), 4);
    cluster.kill("a");
    (6..12).for_each(|id| kafka.send("spread", id % 6, lines(id..id + 1)));
    wait_for("the second round", || lines(0..12).iter().all(|line| cluster.site.rows("rows").contains(line)));
    assert_eq!(sorted(cluster.site.rows("rows")), sorted(lines(0..12)));
}
