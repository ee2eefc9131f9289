//! NATS JetStream, against servers of each test's own. `ops/dev test` puts them on the path.

mod sink;
mod source;

use std::process::{Command, Stdio};

use async_nats::ConnectOptions;
use async_nats::jetstream::{self, Context, stream};

use crate::site::{COPY, Owned, Site, free_port, wait_for};

const PASSWORD: &str = "only-for-this-test";

/// The system's, which may be as old as 2.9.
const USUAL: &str = "nats-server";
const VERSION_2_10: &str = "nats-server-2.10.27";
const CURRENT: &str = "nats-server-2.15.3";

/// One server, or a cluster that has a replica of the stream on each.
pub(crate) struct Nats {
    program: &'static str,
    servers: Vec<Option<Owned>>,
    root: tempfile::TempDir,
    ports: Vec<u16>,
}

fn calls() -> stream::Config {
    stream::Config {
        name: "CALLS".into(),
        subjects: vec!["calls.>".into()],
        max_message_size: 1000,
        ..Default::default()
    }
}

impl Nats {
    pub(crate) fn new() -> Self {
        Self::of(USUAL, 1, "", calls())
    }

    /// `limits` are those of each server's JetStream.
    fn of(program: &'static str, count: usize, limits: &str, stream: stream::Config) -> Self {
        let ports = Vec::from_iter((0..count).map(|_| free_port()));
        let servers = (0..count).map(|_| None).collect();
        let mut nats = Self { program, servers, root: tempfile::tempdir().unwrap(), ports };
        std::fs::write(nats.root.path().join("password"), format!("{PASSWORD}\n")).unwrap();
        let routes = Vec::from_iter((0..count).map(|_| format!("127.0.0.1:{}", free_port())));
        let urls = Vec::from_iter(routes.iter().map(|route| format!("'nats://{route}'"))).join(", ");
        for (node, (port, route)) in nats.ports.iter().zip(&routes).enumerate() {
            let mut config = format!(
                "server_name: n{node}\nlisten: '127.0.0.1:{port}'\n\
                 authorization {{ user: tester, password: '{PASSWORD}' }}\n\
                 jetstream {{ store_dir: 'store-{node}', limits {{ {limits} }} }}\n"
            );
            if count > 1 {
                config += &format!("cluster {{ name: test, listen: '{route}', routes: [{urls}] }}\n");
            }
            std::fs::write(nats.root.path().join(format!("{node}.conf")), config).unwrap();
        }
        nats.start();
        nats.create_stream(stream);
        nats
    }

    /// Starts the servers that are not running.
    pub(crate) fn start(&mut self) {
        for (node, server) in self.servers.iter_mut().enumerate().filter(|(_, server)| server.is_none()) {
            let mut command = Command::new(self.program);
            command.args(["-c", &format!("{node}.conf")]).current_dir(&self.root).stderr(Stdio::null());
            *server = Some(Owned(command.spawn().unwrap()));
            wait_for("NATS", || std::net::TcpStream::connect(("127.0.0.1", self.ports[node])).is_ok());
        }
    }

    pub(crate) fn kill(&mut self) {
        self.servers.fill_with(|| None);
    }

    pub(crate) fn with<T>(&self, work: impl AsyncFnOnce(Context) -> T) -> T {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let options = ConnectOptions::with_user_and_password("tester".into(), PASSWORD.into());
        let port = self.ports[self.servers.iter().position(Option::is_some).unwrap()];
        runtime
            .block_on(async { work(jetstream::new(options.connect(format!("127.0.0.1:{port}")).await.unwrap())).await })
    }

    fn create_stream(&self, config: stream::Config) {
        let config = stream::Config { num_replicas: self.ports.len(), ..config };
        // A cluster first has to elect a leader.
        wait_for("the stream", || self.with(async |jetstream| jetstream.create_stream(&config).await.is_ok()));
    }

    fn info(&self) -> stream::Info {
        let mut info = None;
        wait_for("the stream's leader", || {
            info = self.with(async |jetstream| Some(jetstream.get_stream("CALLS").await.ok()?.cached_info().clone()));
            info.as_ref().is_some_and(|info| info.cluster.as_ref().is_none_or(|cluster| cluster.leader.is_some()))
        });
        info.unwrap()
    }

    fn kill_leader(&mut self) {
        let leader = self.info().cluster.unwrap().leader.unwrap();
        self.servers[leader[1..].parse::<usize>().unwrap()] = None;
    }

    pub(crate) fn publish(&self, subject: &'static str, messages: Vec<String>) {
        self.with(async |jetstream| {
            for message in messages {
                jetstream.publish(subject, message.into()).await.unwrap().await.unwrap();
            }
        });
    }

    /// Those that a sink has published.
    pub(crate) fn messages(&self) -> Vec<String> {
        self.with(async |jetstream| {
            let stream = jetstream.get_stream("CALLS").await.unwrap();
            let mut messages = Vec::new();
            for sequence in 1..=stream.cached_info().state.last_sequence {
                let message = stream.get_raw_message(sequence).await.unwrap();
                if message.headers.get("Nats-Msg-Id").is_some() && &*message.subject == "calls.out" {
                    messages.push(String::from_utf8(message.payload.into()).unwrap());
                }
            }
            messages
        })
    }

    /// How many messages are not acknowledged, and how many deliveries there have been.
    fn consumer(&self) -> (u64, u64) {
        let info = self.with(async |jetstream| {
            jetstream.get_stream("CALLS").await.unwrap().consumer_info("millrace-app").await.unwrap()
        });
        (info.num_ack_pending as u64 + info.num_pending, info.delivered.consumer_sequence)
    }

    pub(crate) fn options(&self) -> String {
        let password = self.root.path().join("password");
        let urls = Vec::from_iter(self.ports.iter().map(|port| format!("'nats://127.0.0.1:{port}'"))).join(", ");
        format!("url: [{urls}], user: tester, password: {{ file: '{}' }}", password.display())
    }

    pub(crate) fn source(&self, age: &str) -> Site {
        let source =
            format!("nats: {{ {}, stream: CALLS, subject: calls.in, ack_wait: 200ms, timeout: 2s }}", self.options());
        let rest =
            format!("format: {{ csv: {{ header: false }} }}, cut: {{ age: {age} }}, schema: [id: int, note: text]");
        Site::new(&format!("name: app\nsources:\n  feed: {{ {source}, {rest} }}\nsinks:\n  rows: {{}}\n"))
    }

    pub(crate) fn sink(&self) -> Site {
        Site::new(&COPY.replace("rows: {}", &format!("rows: {{ nats: {{ {}, subject: calls.out }} }}", self.options())))
    }
}
