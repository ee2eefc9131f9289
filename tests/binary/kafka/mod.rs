//! A Kafka broker in KRaft mode, with Apache's own clients. A broker is slow to start, so a test checks several things.

mod registry;
mod sink;
mod source;

use crate::peer::{Peer, certify, java};
use crate::site::{Site, expect_status, free_port, wait_for};

const PASSWORD: &str = "only-for-this-test";

pub(crate) struct Kafka {
    site: Site,
    port: u16,
    /// For TLS with SASL.
    secure_port: u16,
    broker: Option<Peer>,
    client: Peer,
}

/// A committed message. Bytes are hexadecimal, and `-` is null.
struct Message {
    partition: String,
    key: String,
    value: Vec<u8>,
    headers: Vec<String>,
}

impl Kafka {
    pub(crate) fn new() -> Self {
        let site = Site::empty();
        let [port, secure_port, controller] = [(); 3].map(|()| free_port());
        certify(&site);
        site.write("server.pem", site.read("server.key") + &site.read("server.crt"));
        let module = "org.apache.kafka.common.security";
        site.write(
            "settings",
            format!(
                "process.roles=broker,controller\nnode.id=1\nlog.dirs=data\ncontroller.listener.names=CONTROLLER\n\
                 controller.quorum.voters=1@127.0.0.1:{controller}\n\
                 listeners=PLAINTEXT://127.0.0.1:{port},SASL_SSL://127.0.0.1:{secure_port},CONTROLLER://127.0.0.1:{controller}\n\
                 listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT\n\
                 ssl.keystore.type=PEM\nssl.keystore.location=server.pem\nsasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512\n\
                 listener.name.sasl_ssl.plain.sasl.jaas.config={module}.plain.PlainLoginModule required user_rating=\"{PASSWORD}\";\n\
                 listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={module}.scram.ScramLoginModule required;\n\
                 offsets.topic.replication.factor=1\noffsets.topic.num.partitions=1\nauto.create.topics.enable=false\n\
                 transaction.state.log.replication.factor=1\ntransaction.state.log.min.isr=1\n\
                 transaction.state.log.num.partitions=1\nlog.cleaner.dedupe.buffer.size=2097152\n\
                 transaction.abort.timed.out.transaction.cleanup.interval.ms=3600000\n"
            ),
        );
        let format = format!(
            "kafka.tools.StorageTool format -c settings -t AAAAAAAAAAAAAAAAAAAAAg -S SCRAM-SHA-512=[name=rating,password={PASSWORD}]"
        );
        expect_status(0, java("kafka").args(format.split(' ')).current_dir(site.path("")));
        let client = Peer::obeying(&site, "client", java("kafka").args(["Peer", &format!("127.0.0.1:{port}")]));
        let mut kafka = Self { site, port, secure_port, broker: None, client };
        kafka.start();
        kafka
    }

    pub(crate) fn start(&mut self) {
        self.broker =
            Some(Peer::listening(&self.site, "broker", java("kafka").args(["kafka.Kafka", "settings"]), self.port));
    }

    /// Kafka 4.4 loses the markers that are due while it restarts, which only an operator can mend. So this waits until
    /// none is due, and the settings let no transaction time out. The sink's test of lost markers removes them itself.
    pub(crate) fn kill(&mut self) {
        wait_for("the markers", || self.ask("ending").is_empty());
        self.broker = None;
    }

    /// Removes the last marker from a partition. The broker must be down.
    fn lose_marker(&self, topic: &str, partition: u64) {
        const MARKER_BYTES: usize = 78;
        let segment = format!("data/{topic}-{partition}/{:020}.log", 0);
        let bytes = std::fs::read(self.site.path(&segment)).unwrap();
        self.site.write(segment, &bytes[..bytes.len() - MARKER_BYTES]);
    }

    /// The manual's repair, for a partition's first transaction.
    fn abort_hanging(&self, topic: &str, partition: u64) {
        let tool = format!("org.apache.kafka.tools.TransactionsCommand --bootstrap-server 127.0.0.1:{}", self.port);
        let words = format!("{tool} abort --topic {topic} --partition {partition} --start-offset 0");
        expect_status(0, java("kafka").args(words.split(' ')));
    }

    /// The words are divided by spaces.
    pub(crate) fn ask(&mut self, words: &str) -> Vec<String> {
        self.client.ask(&Vec::from_iter(words.split(' ')))
    }

    pub(crate) fn options(&self, topic: &str) -> String {
        format!("brokers: '127.0.0.1:{}', topic: {topic}", self.port)
    }

    fn secure_options(&self, topic: &str) -> String {
        let login =
            format!("tls: {{ ca: {} }}, user: rating, password: {PASSWORD}", self.site.path("ca.crt").display());
        format!("brokers: '127.0.0.1:{}', topic: {topic}, {login}", self.secure_port)
    }

    pub(crate) fn send(&mut self, topic: &str, partition: u64, values: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        values
            .into_iter()
            .for_each(|value| drop(self.ask(&format!("send {topic} {partition} - {}", hex::encode(value)))));
    }

    fn messages(&mut self, topic: &str) -> Vec<Message> {
        let message = |line: String| {
            let mut words = line.split('\t').map(str::to_owned);
            let [partition, key, value] = [(); 3].map(|()| words.next().unwrap());
            Message { partition, key, value: hex::decode(value).unwrap(), headers: words.collect() }
        };
        self.ask(&format!("read {topic}")).into_iter().map(message).collect()
    }

    pub(crate) fn values(&mut self, topic: &str) -> Vec<String> {
        self.messages(topic).into_iter().map(|message| String::from_utf8(message.value).unwrap()).collect()
    }
}

pub(crate) fn source(options: &str) -> String {
    format!("kafka: {{ {options} }}, format: {{ csv: {{ header: false }} }}, cut: {{ age: 20ms }}")
}
