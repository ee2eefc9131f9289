//! Keeps some of the API's connections free, so that idle clients cannot lock out a probe.
//!
//! A connection is on probation until it has made an authorized request. Only a few may stay on probation for long.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use actix_tls::accept::rustls_0_23::TlsStream;
use actix_web::HttpRequest;
use actix_web::dev::Extensions;
use actix_web::rt::net::TcpStream;
use rustix::net::Shutdown;

pub(super) const MAX_CONNECTIONS: usize = 384;
/// If more are on probation, the oldest are closed once they are older than [`TIME_FOR_A_REQUEST`].
const MAX_ON_PROBATION: usize = MAX_CONNECTIONS / 3;
const TIME_FOR_A_REQUEST: Duration = Duration::from_millis(500);
/// While more connections than this are open, each is closed after its answer.
const MAX_KEPT_ALIVE: usize = MAX_CONNECTIONS / 3;

#[derive(Default)]
struct Connections {
    accepted: u64,
    open: usize,
    /// By connection number: when the connection was accepted, and a handle to close it with.
    on_probation: BTreeMap<u64, (Instant, OwnedFd)>,
    /// Whether [`close_idle`] is running.
    is_closing_idle: bool,
}

thread_local! {
    /// The connections of this worker. Each worker has its own [`MAX_CONNECTIONS`].
    static CONNECTIONS: RefCell<Connections> = RefCell::default();
}

/// Dropped when the connection ends.
pub(super) struct Connection {
    number: u64,
    /// The client's address, and ours.
    ends: Option<(SocketAddr, SocketAddr)>,
}

pub(super) fn accept(stream: &dyn Any, data: &mut Extensions) {
    let in_tls = || stream.downcast_ref::<TlsStream<TcpStream>>().map(|tls| tls.get_ref().0);
    let Some(stream) = stream.downcast_ref::<TcpStream>().or_else(in_tls) else { return };
    let number = CONNECTIONS.with_borrow_mut(|all| {
        all.accepted += 1;
        all.open += 1;
        if let Ok(handle) = stream.as_fd().try_clone_to_owned() {
            all.on_probation.insert(all.accepted, (Instant::now(), handle));
        }
        if all.on_probation.len() > MAX_ON_PROBATION && !all.is_closing_idle {
            all.is_closing_idle = true;
            actix::spawn(close_idle());
        }
        all.accepted
    });
    data.insert(Connection { number, ends: stream.peer_addr().ok().zip(stream.local_addr().ok()) });
}

impl Connections {
    /// Closes the oldest connections on probation while there are too many. If the next one still has time for its
    /// request, returns when that time ends.
    fn close_overdue(&mut self) -> Option<Instant> {
        while self.on_probation.len() > MAX_ON_PROBATION
            && let Some(oldest) = self.on_probation.first_entry()
        {
            let deadline = oldest.get().0 + TIME_FOR_A_REQUEST;
            if deadline > Instant::now() {
                return Some(deadline);
            }
            // An error means that the client has gone already.
            let _ = rustix::net::shutdown(oldest.remove().1, Shutdown::Both);
        }
        self.is_closing_idle = false;
        None
    }
}

/// Runs only while too many connections are on probation.
async fn close_idle() {
    while let Some(deadline) = CONNECTIONS.with_borrow_mut(Connections::close_overdue) {
        tokio::time::sleep_until(deadline.into()).await;
    }
}

/// Ends the probation of this request's connection. Returns whether the connection may stay open after the answer.
pub(super) fn trust(request: &HttpRequest) -> bool {
    let Some(connection) = request.conn_data::<Connection>() else { return false };
    CONNECTIONS.with_borrow_mut(|all| {
        all.on_probation.remove(&connection.number);
        all.open <= MAX_KEPT_ALIVE
    })
}

/// The user of this machine who makes the request.
pub(super) fn user(request: &HttpRequest) -> io::Result<u32> {
    let ends = request.conn_data::<Connection>().and_then(|connection| connection.ends);
    let (peer, own) = ends.ok_or(io::ErrorKind::NotConnected)?;
    super::peer::user(peer, own)
}

impl Drop for Connection {
    fn drop(&mut self) {
        // The thread-local may already be destroyed when the worker ends.
        let _ = CONNECTIONS.try_with(|all| {
            let mut all = all.borrow_mut();
            all.open -= 1;
            all.on_probation.remove(&self.number);
        });
    }
}
