//! Sends staged files on, once their units have committed. A staged file is deleted when its destination has it, so
//! recovery sends whatever is still there, and each destination must know a repeat as well as it can.
//!
//! Connections outlast the pipeline's restarts, and the reloads that leave them as they are.

mod nats;
mod postgres;
mod refused;
mod s3;
mod socket;
mod staged;
pub(crate) mod superseded;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use millrace_checkpoint::{AppStore, LedgerEntry};
use parking_lot::Mutex;

use crate::App;
use crate::app::{Outlet, SinkPlan, names};
use crate::fault::Fault;
use crate::files::publish::Attempt;
use crate::files::{paths, sync_directory};
use crate::remote::{Trouble, cannot};
use crate::supervisor::Pulse;
use socket::{Ending, Socket};
use staged::Staged;

pub(crate) use nats::published;
pub(crate) use staged::{encode_messages, stage_again};

/// Whose output is sent.
#[derive(Clone, Copy)]
struct Consignor<'a> {
    /// The identity of the app's state.
    state: &'a str,
    sink: &'a SinkPlan,
    app: &'a App,
    store: &'a AppStore,
}

enum Connection {
    Socket(Socket),
    Postgres(Box<postgres::Loader>),
    S3(Box<s3::Uploader>),
    Nats(nats::Publisher),
}

impl Connection {
    fn new(outlet: &Outlet, ending: &Ending) -> Self {
        match outlet.clone() {
            Outlet::Tcp { endpoint, timeout } => Self::Socket(Socket::tcp(endpoint, timeout, ending.clone())),
            Outlet::Udp(address) => Self::Socket(Socket::udp(address)),
            Outlet::Stdout => Self::Socket(Socket::standard_output()),
            Outlet::Postgres(table) => Self::Postgres(Box::new(postgres::Loader::new(table))),
            Outlet::S3(bucket) => Self::S3(Box::new(s3::Uploader::new(bucket))),
            Outlet::Nats { broker, subject } => Self::Nats(nats::Publisher::new(broker, subject)),
        }
    }

    /// Without any files, it still connects and checks what it can.
    fn send(&mut self, from: Consignor, files: &mut [Staged]) -> Result<(), Trouble> {
        match self {
            Self::Socket(socket) => socket.send_files(from.sink, files),
            Self::Postgres(loader) => loader.send(from, files),
            Self::S3(uploader) => uploader.send(from, files),
            Self::Nats(publisher) => publisher.send(from, files),
        }
    }
}

/// A connection, and the outlet and the preamble that it was made for.
type Kept = ((Outlet, Vec<u8>), Arc<Mutex<Connection>>);

#[derive(Default)]
pub(crate) struct Outlets {
    /// By sink.
    connections: Mutex<BTreeMap<String, Kept>>,
    pulse: Mutex<Pulse>,
    ending: Ending,
}

/// The line of a sink that sends at once.
pub(crate) struct Line(Arc<Mutex<Connection>>);

impl Line {
    /// `bytes` are what would otherwise be staged.
    pub(crate) fn send(&self, sink: &SinkPlan, bytes: &[u8]) -> Result<(), Fault> {
        let (Connection::Socket(socket), Some(outlet)) = (&mut *self.0.lock(), &sink.outlet) else {
            unreachable!("only sockets send at once");
        };
        socket.send(sink, bytes).map_err(|error| cannot("send to", outlet, &error))
    }
}

impl Outlets {
    /// Names the actor that sends from now on, which is not stalled for as long as a destination takes rows.
    pub(crate) fn report_to(&self, pulse: Pulse) {
        *self.pulse.lock() = pulse;
    }

    /// Closes the connections that this app has no use for. Each of its own is made when it is first needed.
    pub(crate) fn adopt(&self, app: &App) {
        let mut all = self.connections.lock();
        let mut earlier = std::mem::take(&mut *all);
        for (sink, outlet) in app.sinks.iter().filter_map(|sink| Some((sink, sink.outlet.as_ref()?))) {
            let purpose = (
                outlet.clone(),
                if sink.file_name.is_none() { sink.format.preamble(&sink.schema) } else { Vec::new() },
            );
            let kept = earlier.remove(&sink.name).filter(|(its_purpose, _)| *its_purpose == purpose);
            all.insert(
                sink.name.clone(),
                kept.unwrap_or_else(|| (purpose, Arc::new(Mutex::new(Connection::new(outlet, &self.ending))))),
            );
        }
        drop(earlier);
        nats::delete_stray_copies(app);
    }

    /// The server has begun to end, so waits for receivers must not add up.
    pub(crate) fn end(&self) {
        self.ending.get_or_init(Instant::now);
    }

    /// For good. It may wait for receivers.
    pub(crate) fn close(&self) {
        self.connections.lock().clear();
    }

    pub(crate) fn line(&self, sink: &str) -> Line {
        Line(self.connections.lock()[sink].1.clone())
    }

    /// Returns when the destinations have all that these units have staged for them. A repeated attempt is made before
    /// any input is taken, so it also tries the destinations that have nothing waiting.
    pub(crate) fn send(
        &self,
        app: &App,
        store: &AppStore,
        entries: &[LedgerEntry],
        attempt: Attempt,
    ) -> Result<(), Fault> {
        let mut waiting = BTreeMap::<&str, Vec<Staged>>::new();
        for (entry, output) in entries.iter().flat_map(|entry| entry.outputs.iter().map(move |output| (entry, output)))
        {
            let Some(sent_as) = &output.sent_as else { continue };
            let staged = Staged::new(app, entry, output, self.pulse.lock().clone());
            if attempt == Attempt::Repeated && !staged.exists()? {
                staged.finish(app, store)?;
            } else if app.sinks.iter().any(|sink| sink.name == output.sink && sink.sent_as().as_ref() == Some(sent_as))
            {
                waiting.entry(&output.sink).or_default().push(staged);
            } else {
                return Err(Fault::Surroundings(format!(
                    "unit {} has committed {sent_as} for the sink `{}`, which is gone or has changed. Put it back until \
                     they are sent; or, to go on without them, move {} away",
                    entry.unit,
                    output.sink,
                    staged.path.display(),
                )));
            }
        }
        for (sink, outlet) in app.sinks.iter().filter_map(|sink| Some((sink, sink.outlet.as_ref()?))) {
            let mut files = waiting.remove(&*sink.name).unwrap_or_default();
            if files.is_empty() && attempt == Attempt::First {
                continue;
            }
            let state = format!("{:032x}", store.id()?);
            let sent = self.line(&sink.name).0.lock().send(Consignor { state: &state, sink, app, store }, &mut files);
            let blame = |error| Fault::OnBehalf {
                actor: names::sink(app, &sink.name),
                cause: cannot("send to", outlet, &error).to_string(),
            };
            sent.map_err(blame)?;
            if attempt == Attempt::Repeated && !files.is_empty() {
                tracing::warn!(
                    "the sink `{}` has caught up, with units that had committed earlier: {}",
                    sink.name,
                    files.len()
                );
            }
            files.into_iter().try_for_each(|staged| staged.finish(app, store))?;
            sync_directory(&paths::staging(&app.workplace))?;
        }
        if entries.iter().any(|entry| !entry.given_up.is_empty()) {
            superseded::forget_expired(store)?;
        }
        Ok(())
    }
}
