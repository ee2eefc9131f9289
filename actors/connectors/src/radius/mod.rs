//! A server for RADIUS accounting. It answers a request after its commit, so a client keeps sending a record until
//! that is durable.

mod clients;
mod dictionary;
mod options;
mod packet;
mod record;
#[cfg(test)]
mod tests;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use millrace_checkpoint::fail_point;
use millrace_formats::Framed;
use tokio::net::UdpSocket;

use crate::api::{Connector, SourceContext};
use crate::fault::Fault;
use crate::net::{bind_udp, cannot};
use crate::queue::{Acknowledgements, Batch, Recent, acknowledging};
use crate::streaming::{self, SourceReader, UnitEnd};
use clients::{Clients, Refusals};
use options::Server;
use packet::Request;

pub(crate) const CONNECTOR: Connector = Connector { source: Some(options::SOURCE), ..Connector::NONE };

/// Further requests are dropped, and their clients send them again.
const MAX_WAITING_ANSWERS: usize = 200_000;
const REQUESTS_AT_ONCE: usize = 1024;

struct Requests<'a> {
    server: &'a Server,
    source: &'a str,
    socket: &'a UdpSocket,
    clients: Clients<String>,
    refusals: Arc<Refusals>,
    batch: Batch<'a>,
    recent: Recent,
    answers: Acknowledgements<(Vec<u8>, SocketAddr)>,
}

impl Requests<'_> {
    fn take(&mut self, datagram: &[u8], peer: SocketAddr) {
        let client = peer.ip().to_canonical();
        let Some(request) = Request::parse(datagram).filter(|_| self.answers.waiting() < MAX_WAITING_ANSWERS) else {
            return;
        };
        let secret = match self.clients.secret(client) {
            Some(secret) if request.is_signed_with(secret) => secret,
            Some(_) => return self.refusals.add(self.source, client, "its requests are signed with another secret"),
            None => return self.refusals.add(self.source, client, "it is not among the `clients`"),
        };
        self.refusals.remove(self.source, client);
        let is_new = self.recent.insert(request.fingerprint(client.to_string().as_bytes()));
        match request.attributes().filter(|_| is_new) {
            Some(attributes) => self.batch.add(&self.server.recorder.line(&attributes, client, jiff::Timestamp::now())),
            // Without an answer its client would give up in the end, and nobody would know.
            None if is_new => {
                self.batch.refuse(hex::encode(request.0).as_bytes(), "an attribute has a wrong length".into())
            }
            None => {}
        }
        self.answers.add((request.response(secret), peer), is_new || self.answers.in_open_unit() > 0);
    }

    async fn receive(&mut self) -> io::Result<Vec<Arc<Framed>>> {
        let mut datagram = [0; packet::MAX_BYTES];
        let before = self.answers.in_open_unit();
        while self.answers.in_open_unit() == before {
            let (length, peer) = self.socket.recv_from(&mut datagram).await?;
            self.take(&datagram[..length], peer);
        }
        for _ in 1..REQUESTS_AT_ONCE {
            let Ok((length, peer)) = self.socket.try_recv_from(&mut datagram) else { break };
            self.take(&datagram[..length], peer);
        }
        Ok(self.batch.take())
    }
}

impl SourceReader for Requests<'_> {
    async fn next(&mut self) -> Result<Option<Vec<Arc<Framed>>>, Fault> {
        self.receive().await.map(Some).map_err(|error| cannot("listen on", &self.server.address, &error.into()))
    }

    fn is_full(&self) -> bool {
        self.answers.in_open_unit() >= MAX_WAITING_ANSWERS / 10
    }

    fn close(&mut self) -> UnitEnd {
        UnitEnd { state_changes: self.recent.close(), committed: Box::new(self.answers.close()) }
    }
}

async fn run(server: &Server, context: SourceContext<'_>) -> Result<(), Fault> {
    if !context.is_endless {
        return Ok(());
    }
    let source = &*context.source.name;
    let failure = |error| cannot("listen on", &server.address, &error);
    let clients = server.clients.reveal().map_err(failure)?;
    let recent = Recent::load(context.store, &format!("radius {}", server.address.port()))?;
    let socket = &bind_udp(server.address, source).map_err(|error| failure(error.into()))?;
    let (answers, mut due) = Acknowledgements::new();
    let batch = Batch::new(&context.source.decoding);
    let refusals = context.resources.of_app();
    let mut requests = Requests { server, source, socket, clients, refusals, batch, recent, answers };
    let answering = async move {
        while let Some(answers) = due.next().await {
            fail_point("radius.before", "");
            for (answer, peer) in answers {
                let _ = socket.send_to(&answer, peer).await;
            }
            fail_point("radius.after", "");
        }
    };
    acknowledging(async move { streaming::cut_into_units(&mut requests, context, false).await }, answering).await
}
