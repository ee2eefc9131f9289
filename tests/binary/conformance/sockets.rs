//! Fixtures for the connectors whose peer is the test itself: TCP, UDP, HTTP, and standard input and output.

use std::io::{ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::ops::Range;
use std::process::Command;

use super::{Fixture, Millrace, Outage, sink_site, source_site};
use crate::radius;
use crate::site::{Owned, Site, free_port, lines, table, wait_for};

const HEADER: &str = "id,note";
/// What a sender has written when it dies. The driver fails if any of it arrives as a record.
const CUT_SHORT: &str = "id,note\n0,the start of a lo";
const SHORT_UNITS: &str = "cut: { age: 20ms }";

/// Appends what a reader that does not block has ready. Returns whether its writer is still there.
fn read_available(mut reader: impl Read, received: &mut Vec<u8>) -> bool {
    reader.read_to_end(received).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

/// The complete lines of one connection, pipe or datagram, without the header.
fn records(received: &[u8]) -> impl Iterator<Item = String> {
    let lines = str::from_utf8(received).unwrap().split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
    lines.filter(|line| *line != HEADER).map(str::to_owned)
}

pub(super) struct TcpSource {
    site: Site,
    port: u16,
}

impl TcpSource {
    pub(super) fn new() -> Self {
        let port = free_port();
        Self { site: source_site(&format!("tcp: {{ listen: {port} }}, {SHORT_UNITS}")), port }
    }

    fn send(&self, millrace: &mut Millrace, text: &str) {
        let send = |mut stream: TcpStream| stream.write_all(text.as_bytes());
        millrace.try_while_alive("a connection", |_| TcpStream::connect(("127.0.0.1", self.port)).map(send).is_ok());
    }
}

impl Fixture for TcpSource {
    fn site(&self) -> &Site {
        &self.site
    }

    fn feed(&mut self, millrace: &mut Millrace, ids: Range<u64>) {
        self.send(millrace, &table(ids));
    }

    fn outage(&self) -> Outage {
        Outage::Silent
    }

    fn kill_peer(&mut self, millrace: &mut Millrace) {
        self.send(millrace, CUT_SHORT);
    }
}

pub(super) struct UdpSource {
    site: Site,
    port: u16,
}

impl UdpSource {
    pub(super) fn new() -> Self {
        let port = free_port();
        Self { site: source_site(&format!("udp: {{ listen: {port} }}, {SHORT_UNITS}")), port }
    }
}

impl Fixture for UdpSource {
    fn site(&self) -> &Site {
        &self.site
    }

    fn feed(&mut self, millrace: &mut Millrace, ids: Range<u64>) {
        millrace.try_while_alive("the socket", |millrace| millrace.log().contains("listens on udp"));
        UdpSocket::bind("127.0.0.1:0").unwrap().send_to(table(ids).as_bytes(), ("127.0.0.1", self.port)).unwrap();
    }

    fn outage(&self) -> Outage {
        Outage::Impossible
    }
}

pub(super) struct StdinSource {
    site: Site,
    pipe: Option<PipeWriter>,
}

impl StdinSource {
    pub(super) fn new() -> Self {
        let site = source_site(&format!("stdin: {{}}, format: {{ csv: {{ header: false }} }}, {SHORT_UNITS}"));
        Self { site, pipe: None }
    }
}

impl Fixture for StdinSource {
    fn site(&self) -> &Site {
        &self.site
    }

    fn prepare(&mut self, command: &mut Command) {
        let (reader, writer) = std::io::pipe().unwrap();
        command.stdin(reader);
        self.pipe = Some(writer);
    }

    fn feed(&mut self, _: &mut Millrace, ids: Range<u64>) {
        // The write fails if Millrace has ended already.
        let _ = self.pipe.as_ref().unwrap().write_all((lines(ids).join("\n") + "\n").as_bytes());
    }

    fn outage(&self) -> Outage {
        Outage::NeedsRestart
    }

    fn kill_peer(&mut self, _: &mut Millrace) {
        self.pipe = None;
    }
}

/// The sender gives each body a key, and repeats it until the answer is 200.
pub(super) struct HttpSource(Site);

const ROUTE: &str = "/v1/apps/app/sources/feed";

impl HttpSource {
    pub(super) fn new() -> Self {
        Self(source_site("http: {}"))
    }
}

impl Fixture for HttpSource {
    fn site(&self) -> &Site {
        &self.0
    }

    fn feed(&mut self, millrace: &mut Millrace, ids: Range<u64>) {
        let url = format!("http://{}{ROUTE}", millrace.address);
        let post = move || {
            let request = ureq::post(&url).header("idempotency-key", format!("from-{}", ids.start));
            request.config().proxy(None).build().send(table(ids.clone())).is_ok()
        };
        std::thread::spawn(move || wait_for("the answer 200", post));
    }

    fn outage(&self) -> Outage {
        Outage::Silent
    }

    fn kill_peer(&mut self, millrace: &mut Millrace) {
        let request = format!("POST {ROUTE} HTTP/1.1\r\nhost: {}\r\ncontent-length: 999\r\n\r\n", millrace.address);
        TcpStream::connect(&millrace.address).unwrap().write_all((request + CUT_SHORT).as_bytes()).unwrap();
    }
}

pub(super) struct TcpSink {
    site: Site,
    port: u16,
    listener: Option<TcpListener>,
    /// What each connection has brought, and the connection while it is open.
    connections: Vec<(Vec<u8>, Option<TcpStream>)>,
}

impl TcpSink {
    pub(super) fn new() -> Self {
        let port = free_port();
        let site = sink_site(&format!("tcp: {{ connect: '127.0.0.1:{port}' }}"));
        Self { site, port, listener: Some(listen(port)), connections: Vec::new() }
    }
}

fn listen(port: u16) -> TcpListener {
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    listener.set_nonblocking(true).unwrap();
    listener
}

impl Fixture for TcpSink {
    fn site(&self) -> &Site {
        &self.site
    }

    fn arrived(&mut self) -> Vec<String> {
        self.serve();
        self.connections.iter().flat_map(|(received, _)| records(received)).collect()
    }

    fn serve(&mut self) {
        while let Some(Ok((stream, _))) = self.listener.as_ref().map(TcpListener::accept) {
            stream.set_nonblocking(true).unwrap();
            self.connections.push((Vec::new(), Some(stream)));
        }
        for (received, stream) in &mut self.connections {
            stream.take_if(|stream| !read_available(stream, received));
        }
    }

    fn outage(&self) -> Outage {
        Outage::Reported
    }

    /// The receiver first reads what it was sent, because TCP does not tell a sender what was left unread.
    fn kill_peer(&mut self, _: &mut Millrace) {
        self.serve();
        self.listener = None;
        self.connections.iter_mut().for_each(|(_, stream)| *stream = None);
    }

    fn restart_peer(&mut self, _: &mut Millrace) {
        self.listener = Some(listen(self.port));
    }
}

/// The guarantee covers only the datagrams that reach a receiver, so this receiver is never killed.
pub(super) struct UdpSink {
    site: Site,
    socket: UdpSocket,
    records: Vec<String>,
}

impl UdpSink {
    pub(super) fn new() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_nonblocking(true).unwrap();
        let site = sink_site(&format!("udp: {{ connect: '{}' }}", socket.local_addr().unwrap()));
        Self { site, socket, records: Vec::new() }
    }
}

impl Fixture for UdpSink {
    fn site(&self) -> &Site {
        &self.site
    }

    fn arrived(&mut self) -> Vec<String> {
        let mut datagram = [0; 100];
        while let Ok(length) = self.socket.recv(&mut datagram) {
            self.records.extend(records(&datagram[..length]));
        }
        self.records.clone()
    }

    fn outage(&self) -> Outage {
        Outage::Impossible
    }
}

pub(super) struct StdoutSink {
    site: Site,
    pipe: Option<PipeReader>,
    received: Vec<u8>,
}

impl StdoutSink {
    pub(super) fn new() -> Self {
        Self { site: sink_site("stdout: {}"), pipe: None, received: Vec::new() }
    }
}

impl Fixture for StdoutSink {
    fn site(&self) -> &Site {
        &self.site
    }

    fn prepare(&mut self, command: &mut Command) {
        self.serve();
        let (reader, writer) = std::io::pipe().unwrap();
        rustix::io::ioctl_fionbio(&reader, true).unwrap();
        command.stdout(writer);
        self.pipe = Some(reader);
    }

    fn arrived(&mut self) -> Vec<String> {
        self.serve();
        records(&self.received).collect()
    }

    fn serve(&mut self) {
        self.pipe.take_if(|pipe| !read_available(pipe, &mut self.received));
    }

    fn outage(&self) -> Outage {
        Outage::NeedsRestart
    }

    fn kill_peer(&mut self, _: &mut Millrace) {
        self.serve();
        self.pipe = None;
    }
}

pub(super) struct RadiusSource {
    site: Site,
    port: u16,
    /// Each with its requests. A client that has no answer yet keeps sending.
    clients: Vec<(Owned, String)>,
}

impl RadiusSource {
    pub(super) fn new() -> Self {
        let port = free_port();
        let schema = "[id: { type: int, path: nas_port }, note: { type: text, path: user_name }]";
        Self { site: Site::new(&radius::app(port, "", schema)), port, clients: Vec::new() }
    }
}

impl Fixture for RadiusSource {
    fn site(&self) -> &Site {
        &self.site
    }

    fn feed(&mut self, millrace: &mut Millrace, ids: Range<u64>) {
        millrace.try_while_alive("the port", |millrace| millrace.log().contains("listens on udp"));
        self.clients.retain_mut(|(client, _)| client.0.try_wait().unwrap().is_none_or(|status| !status.success()));
        let requests = String::from_iter(ids.map(|id| format!("NAS-Port = {id}, User-Name = n{id}\n\n")));
        self.clients.push((radius::radclient(self.port, radius::SECRET, &requests), requests));
    }

    fn outage(&self) -> Outage {
        Outage::Silent
    }

    /// A new client sends the unanswered requests from another port, and with other identifiers.
    fn kill_peer(&mut self, _: &mut Millrace) {
        for (client, requests) in &mut self.clients {
            *client = radius::radclient(self.port, radius::SECRET, requests);
        }
    }
}
