use rustix::process::Signal;

use super::Kafka;
use crate::site::{COPY, Site, assert_says, lines, sorted, table, wait_for};

pub(super) fn writer(options: &str, more: &str) -> Site {
    Site::new(&COPY.replace("rows: {}", &format!("rows: {{ kafka: {{ {options} }}, {more} }}")))
}

#[test]
fn a_sink_commits_each_row_once() {
    let kafka = &mut Kafka::new();
    a_key_chooses_the_partition_that_apaches_client_would(kafka);
    a_row_that_the_topic_cannot_take_is_set_aside_once(kafka);
    a_unit_of_several_transactions_goes_on_where_it_was(kafka);
    an_old_copy_of_the_state_is_refused(kafka);
    a_missing_topic_and_a_topic_that_forgets_commits_are_named(kafka);
    no_row_is_sent_behind_an_open_transaction(kafka);
    a_commit_whose_markers_are_lost_is_exact_after_its_abort(kafka);
}

fn a_key_chooses_the_partition_that_apaches_client_would(kafka: &mut Kafka) {
    kafka.ask("create keyed 7");
    kafka.ask("create mirror 7");
    let site = writer(
        &(kafka.secure_options("keyed") + ", key: note, headers: { number: id }"),
        "omit: [note], format: jsonl",
    );
    site.expect(0, "check app.yaml --connect");
    site.deliver("a.csv", table(0..12));
    site.run_once(0, "");
    wait_for("the commit", || kafka.messages("keyed").len() == 12);
    for message in kafka.messages("keyed") {
        let id = String::from_utf8(hex::decode(&message.key).unwrap()).unwrap().replace('n', "");
        assert_eq!(message.value, format!("{{\"id\":{id}}}").into_bytes());
        assert_eq!(message.headers, [format!("number={}", hex::encode(&id))]);
        assert_eq!(kafka.ask(&format!("send mirror - {} 00", message.key)), [message.partition]);
    }
}

fn a_row_that_the_topic_cannot_take_is_set_aside_once(kafka: &mut Kafka) {
    kafka.ask("create small 1 max.message.bytes 2000 cleanup.policy compact");
    let site = writer(&(kafka.options("small") + ", key: id"), "");
    site.deliver("a.csv", format!("{}1000,{}\n,no key\n", table(0..500), "x".repeat(3000)));
    site.abort_at("kafka.after=abort", "");
    site.run_once(0, "");
    wait_for("the commit", || kafka.values("small") == lines(0..500));
    let details = Vec::from_iter(site.rejects().iter().map(|reject| reject["detail"].as_str().unwrap().to_owned()));
    assert_eq!(details.len(), 2);
    assert_says(&details[0], "the topic's limit is 2000");
    assert_says(&details[1], "the key is NULL");
}

fn a_unit_of_several_transactions_goes_on_where_it_was(kafka: &mut Kafka) {
    kafka.ask("create large 1");
    let site = writer(&kafka.options("large"), "");
    let row = |id| format!("{id},{}\n", "x".repeat(500_000));
    site.deliver("a.csv", format!("id,note\n{}", String::from_iter((0..140).map(row))));
    site.abort_at("kafka.before=abort@2", "");
    site.run_once(0, "");
    let mut ids = || {
        Vec::from_iter(
            kafka.values("large").iter().map(|value| value.split(',').next().unwrap().parse::<u64>().unwrap()),
        )
    };
    wait_for("the commit", || {
        let ids = ids();
        assert_eq!(ids, Vec::from_iter(0..ids.len() as u64));
        ids.len() == 140
    });
}

fn an_old_copy_of_the_state_is_refused(kafka: &mut Kafka) {
    kafka.ask("create copied 1");
    let site = writer(&kafka.options("copied"), "");
    site.deliver("a.csv", table(0..1));
    site.run_once(0, "");
    crate::site::expect_status(
        0,
        std::process::Command::new("cp").args(["-a", "state", "old"]).current_dir(site.path("")),
    );
    site.deliver("b.csv", table(1..2));
    site.run_once(0, "");
    site.deliver("c.csv", table(2..3));
    assert_says(&site.run_once(1, "--state old"), "an old copy");
    wait_for("the commit", || sorted(kafka.values("copied")) == lines(0..2));
}

fn a_missing_topic_and_a_topic_that_forgets_commits_are_named(kafka: &mut Kafka) {
    assert_says(
        &writer(&kafka.options("absent"), "").expect(1, "check app.yaml --connect"),
        "there is no topic `absent`",
    );
    let site = writer(&(kafka.options("copied") + ", commits_topic: mirror"), "");
    assert_says(&site.run_once(1, ""), "cleanup.policy=compact");
}

fn no_row_is_sent_behind_an_open_transaction(kafka: &mut Kafka) {
    kafka.ask("create busy 7");
    let site = writer(&(kafka.options("busy") + ", key: note, timeout: 5s"), "");
    let used = ["n0", "n1", "n2"].map(|key| kafka.ask(&format!("send mirror - {} 00", hex::encode(key))).remove(0));
    let unused = (0..7).find(|number| !used.contains(&number.to_string())).unwrap();
    kafka.ask("begin");
    kafka.send("busy", 1, ["aborted"]);
    site.deliver("a.csv", table(0..3));
    let server = site.serve("");
    let cause = "partition 1 of `busy` has an open transaction from offset 0";
    wait_for("the cause", || server.wait_sink_down("rows").contains(cause));
    kafka.ask("abort");
    // One that begins later, and holds up none of the rows, is not waited for.
    kafka.ask("begin");
    kafka.send("busy", unused, ["aborted"]);
    server.wait_caught_up();
    kafka.ask("abort");
    wait_for("the commit", || sorted(kafka.values("busy")) == lines(0..3));
}

/// In each case, one server goes on before the repair, and one after it.
fn a_commit_whose_markers_are_lost_is_exact_after_its_abort(kafka: &mut Kafka) {
    // Each partition as the end of its topic's name, and its number.
    let cases: [&[(&str, u64)]; 4] =
        [&[("", 0), ("", 1), ("-commits", 0)], &[("", 1), ("-commits", 0)], &[("-commits", 0)], &[("", 0)]];
    let [early, late] = ["early", "late"].map(|when| {
        Vec::from_iter(cases.iter().enumerate().map(|(case, lost)| {
            let topic = format!("{when}{case}");
            kafka.ask(&format!("create {topic} 2"));
            let options = format!("commits_topic: {topic}-commits, key: note, headers: {{ number: id }}, timeout: 5s");
            let site = writer(&format!("{}, {options}", kafka.options(&topic)), "");
            let server = site.serve_with_fail_points("kafka.after=freeze@1");
            site.deliver("a.csv", table(0..9));
            server.wait_frozen();
            wait_for("the commit", || kafka.values(&topic).len() == 9);
            let lost = Vec::from_iter(lost.iter().map(|(end, number)| (format!("{topic}{end}"), *number)));
            (server, site, lost, contents(kafka, &topic), topic)
        }))
    });
    let lost = || early.iter().chain(&late).flat_map(|(_, _, lost, ..)| lost);
    kafka.kill();
    lost().for_each(|(topic, number)| kafka.lose_marker(topic, *number));
    kafka.start();

    early.iter().for_each(|(server, ..)| server.signal(Signal::CONT));
    for (server, _, lost, ..) in &early {
        let cause = format!("partition {} of `{}` has an open transaction from offset 0", lost[0].1, lost[0].0);
        wait_for("the cause", || server.wait_sink_down("rows").contains(&cause));
    }
    lost().for_each(|(topic, number)| kafka.abort_hanging(topic, *number));
    for (server, site, _, before, topic) in early.iter().chain(&late) {
        server.signal(Signal::CONT);
        wait_for("the rows", || sorted(kafka.values(topic)) == lines(0..9));
        server.wait_caught_up();
        assert_eq!(contents(kafka, topic), *before);
        site.deliver("b.csv", table(9..10));
        wait_for("a further row", || kafka.values(topic).contains(&lines(9..10)[0]));
        assert_eq!(sorted(kafka.values(topic)), lines(0..10));
    }
}

/// All that readers get, in the order of each partition.
fn contents(kafka: &mut Kafka, topic: &str) -> Vec<String> {
    let mut all = kafka.ask(&format!("read {topic}"));
    all.sort_by_key(|line| line.split('\t').next().unwrap().to_owned());
    all
}
