//! AMQP 1.0, against RabbitMQ.

use std::process::Command;
use std::time::Duration;

use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::messaging::{AmqpValue, ApplicationProperties, Body, Header, Message, Properties};
use fe2o3_amqp::types::primitives::Value;
use fe2o3_amqp::{Connection, Receiver, Sender, Session};
use serde_json::json;

use crate::peer::{Peer, certify, installed};
use crate::site::{COPY, Site, assert_says, free_port, lines, table, wait_for};
use crate::sockets::app;

const PASSWORD: &str = "only-for-this-test";

pub(crate) struct RabbitMq {
    site: Site,
    /// For AMQP, for AMQP with TLS, for Erlang's nodes, and for their directory.
    ports: [u16; 4],
    pub(crate) server: Option<Peer>,
    _directory: Peer,
}

fn text(message: &Message<Body<Value>>) -> String {
    match &message.body {
        Body::Data(sections) => String::from_utf8(sections[0].0.to_vec()).unwrap(),
        Body::Value(AmqpValue(Value::String(text))) => format!("text {text}"),
        other => panic!("{other:?}"),
    }
}

impl RabbitMq {
    pub(crate) fn new() -> Self {
        let site = Site::empty();
        let ports @ [plain, secure, _, directory] = [(); 4].map(|()| free_port());
        certify(&site);
        let queue = |name, mut arguments: serde_json::Value| {
            arguments["x-queue-type"] = "quorum".into();
            json!({ "name": name, "vhost": "/", "durable": true, "auto_delete": false, "arguments": arguments })
        };
        let definitions = json!({
            "vhosts": [{ "name": "/" }],
            "users": [{ "name": "rating", "password": PASSWORD, "tags": [] }],
            "permissions": [{ "user": "rating", "vhost": "/", "configure": "", "write": ".*", "read": ".*" }],
            "queues": [
                queue("calls", json!({})),
                queue("strict", json!({ "x-delivery-limit": 2 })),
                queue("small", json!({ "x-max-length": 1, "x-overflow": "reject-publish" })),
            ],
        });
        site.write("definitions.json", definitions.to_string());
        let root = site.path("").display().to_string();
        site.write(
            "rabbitmq.conf",
            format!(
                "listeners.tcp.1 = 127.0.0.1:{plain}\nlisteners.ssl.1 = 127.0.0.1:{secure}\nssl_options.verify = verify_none\n\
                 ssl_options.certfile = {root}server.crt\nssl_options.keyfile = {root}server.key\nmax_message_size = 100000\n\
                 distribution.listener.interface = 127.0.0.1\nload_definitions = {root}definitions.json\n"
            ),
        );
        let mut epmd = Command::new(installed("MILLRACE_RABBITMQ").join("bin/epmd"));
        epmd.args(["-address", "127.0.0.1", "-port", &directory.to_string()]);
        let mut broker =
            Self { _directory: Peer::listening(&site, "epmd", &mut epmd, directory), site, ports, server: None };
        broker.start();
        broker
    }

    pub(crate) fn start(&mut self) {
        let programs = installed("MILLRACE_RABBITMQ").join("bin");
        let [port, _, nodes, directory] = self.ports;
        let mut command = Command::new(programs.join("rabbitmq-server"));
        command.env("PATH", format!("{}:/usr/bin:/bin", programs.display())).env("HOME", self.site.path(""));
        for (name, path) in [
            ("CONFIG_FILE", "rabbitmq.conf"),
            ("MNESIA_BASE", "data"),
            ("LOG_BASE", "log"),
            ("ENABLED_PLUGINS_FILE", "plugins"),
        ] {
            command.env(format!("RABBITMQ_{name}"), self.site.path(path));
        }
        command.env("RABBITMQ_NODENAME", "rabbit@localhost").env("RABBITMQ_DIST_PORT", nodes.to_string());
        command.env("ERL_EPMD_PORT", directory.to_string()).env("ERL_EPMD_ADDRESS", "127.0.0.1");
        command.env("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", "-kernel inet_dist_use_interface {127,0,0,1}");
        // Then the script becomes the server, which stays in its process group.
        command.env("RUNNING_UNDER_SYSTEMD", "true");
        self.server = Some(Peer::listening(&self.site, "rabbitmq", &mut command, port));
    }

    pub(crate) fn options(&self, queue: &str) -> String {
        format!(
            "url: 'amqp://127.0.0.1:{}', address: /queues/{queue}, user: rating, password: {PASSWORD}",
            self.ports[0]
        )
    }

    fn with<T>(&self, work: impl AsyncFnOnce(&mut SessionHandle<()>) -> T) -> T {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let url = format!("amqp://rating:{PASSWORD}@127.0.0.1:{}", self.ports[0]);
            let mut connection = Connection::open("test", &*url).await.unwrap();
            let mut session = Session::begin(&mut connection).await.unwrap();
            let result = work(&mut session).await;
            session.end().await.unwrap();
            connection.close().await.unwrap();
            result
        })
    }

    /// Each message has its id, if any, and its text.
    pub(crate) fn publish(&self, queue: &str, messages: impl IntoIterator<Item = (Option<String>, String)>) {
        self.with(async |session| {
            let mut sender = Sender::attach(session, "test", format!("/queues/{queue}")).await.unwrap();
            let mut outcomes = Vec::new();
            for (id, text) in messages {
                let message = Message::builder().header(Header { durable: true, ..Header::default() });
                let message =
                    message.properties(Properties { message_id: id.map(Into::into), ..Properties::default() });
                let message =
                    message.application_properties(ApplicationProperties::builder().insert("hops", 3).build());
                outcomes.push(sender.send_batchable(message.value(text).build()).await.unwrap());
            }
            for outcome in outcomes {
                assert!(outcome.await.unwrap().is_accepted());
            }
            sender.close().await.unwrap();
        });
    }

    /// Takes messages until none has come for a moment.
    fn take_messages(&self, queue: &str) -> Vec<Message<Body<Value>>> {
        self.with(async |session| {
            let mut receiver = Receiver::attach(session, "test", format!("/queues/{queue}")).await.unwrap();
            let mut messages = Vec::new();
            while let Ok(delivery) =
                tokio::time::timeout(Duration::from_millis(100), receiver.recv::<Body<Value>>()).await
            {
                let (delivery, message) = delivery.unwrap().into_parts();
                receiver.accept(delivery).await.unwrap();
                messages.push(message);
            }
            receiver.close().await.unwrap();
            messages
        })
    }

    pub(crate) fn take(&self, queue: &str) -> Vec<String> {
        self.take_messages(queue).iter().map(text).collect()
    }
}

pub(crate) fn with_ids(ids: std::ops::Range<u64>) -> impl Iterator<Item = (Option<String>, String)> {
    lines(ids).into_iter().map(|line| (Some(format!("id {line}")), line))
}

pub(crate) fn source(options: &str) -> String {
    format!("amqp: {{ {options} }}, format: {{ csv: {{ header: false }} }}, cut: {{ age: 20ms }}")
}

fn writer(options: &str) -> Site {
    Site::new(&COPY.replace("rows: {}", &format!("rows: {{ amqp: {{ {options} }} }}")))
}

/// A broker is slow to start, so these share one.
#[test]
fn messages_are_neither_lost_nor_counted_twice() {
    let broker = &RabbitMq::new();
    more_messages_than_the_prefetch_come_through_tls_with_their_fields(broker);
    a_message_without_an_id_pauses_the_app_and_does_not_use_up_its_deliveries(broker);
    a_sink_sends_durable_messages_with_ids_and_sets_a_large_one_aside(broker);
    a_full_queue_holds_the_rows_back(broker);
    a_check_names_a_missing_queue_and_a_wrong_password(broker);
}

fn more_messages_than_the_prefetch_come_through_tls_with_their_fields(broker: &RabbitMq) {
    broker.publish("calls", with_ids(0..1000).chain(with_ids(7..8)));
    let options = broker
        .options("calls")
        .replace(&format!("amqp://127.0.0.1:{}", broker.ports[0]), &format!("amqps://127.0.0.1:{}", broker.ports[1]));
    let more = format!(
        "tls: {{ ca: {} }}, prefetch: 64, fields: {{ hops: header.hops }}",
        broker.site.path("ca.crt").display()
    );
    let site = Site::new(&app(&source(&format!("{options}, {more}")), ""));
    let server = site.serve("");
    broker.publish("calls", with_ids(1000..1001));
    wait_for("the messages", || site.rows("rows").last().is_some_and(|row| row.starts_with("1000")));
    server.stop();
    assert_eq!(site.rows("rows"), Vec::from_iter(lines(0..1001).iter().map(|line| format!("{line},3"))));
    assert_eq!(broker.take("calls"), [""; 0]);
}

fn a_message_without_an_id_pauses_the_app_and_does_not_use_up_its_deliveries(broker: &RabbitMq) {
    broker.publish("strict", with_ids(0..1).chain([(None, lines(1..2).remove(0))]));
    let site = Site::new(
        &(app(&source(&broker.options("strict")), "") + "supervision: { back_off: { first: 20ms, longest: 20ms } }"),
    );
    let server = site.serve("");
    assert_says(&server.wait_paused(), "a message has no id");
    // Time for many more attempts than the queue allows.
    std::thread::sleep(Duration::from_secs(1));
    server.stop();
    site.edit("address:", "known_by: content, address:");
    wait_for("the messages", || {
        site.run_once(0, "");
        site.rows("rows").len() >= 2
    });
    assert_eq!(site.rows("rows"), lines(0..2));
}

fn a_sink_sends_durable_messages_with_ids_and_sets_a_large_one_aside(broker: &RabbitMq) {
    let site = writer(&(broker.options("calls") + ", subject: note, headers: { number: id }, body: text"));
    site.deliver("a.csv", format!("{}2,{}\n", table(0..2), "x".repeat(200_000)));
    site.abort_at("amqp.after=abort", "");
    site.run_once(0, "");
    let mut messages = Vec::new();
    wait_for("both attempts", || {
        messages.extend(broker.take_messages("calls"));
        messages.len() == 4
    });
    assert_eq!(messages.iter().map(text).collect::<Vec<_>>(), ["text 0,n0", "text 1,n1"].repeat(2));
    let [first, second, again] = [0, 1, 2].map(|at| messages[at].properties.clone().unwrap());
    assert!(first.message_id == again.message_id && first.message_id != second.message_id);
    assert!(first.subject.as_deref() == Some("n0") && messages[0].header.as_ref().unwrap().durable);
    assert_eq!(messages[1].application_properties.as_ref().unwrap().get("number"), Some(&"1".into()));
    assert_eq!(site.rejects().len(), 1);
}

fn a_full_queue_holds_the_rows_back(broker: &RabbitMq) {
    let site = writer(&broker.options("small"));
    site.write("app.yaml", site.read("app.yaml") + "supervision: { back_off: { longest: 200ms } }");
    let server = site.serve("");
    for id in 0..6 {
        site.deliver(&format!("{id}.csv"), table(id..id + 1));
    }
    assert_says(&server.wait_sink_down("rows"), "the broker rejects a message");
    let mut arrived = Vec::new();
    wait_for("all rows", || {
        arrived.extend(broker.take("small"));
        lines(0..6).iter().all(|line| arrived.contains(line))
    });
    assert_eq!(site.rejects(), [""; 0]);
}

fn a_check_names_a_missing_queue_and_a_wrong_password(broker: &RabbitMq) {
    for site in [writer(&broker.options("calls")), Site::new(&app(&source(&broker.options("calls")), ""))] {
        site.expect(0, "check app.yaml --connect");
        site.edit("/queues/calls", "/queues/absent");
        assert_says(&site.expect(1, "check app.yaml --connect"), "no queue 'absent'");
        site.edit(PASSWORD, "not-this-one");
        let said = site.expect(1, "check app.yaml --connect");
        assert!(said.contains("refuses the login") && !said.contains("not-this-one"), "{said}");
    }
}
