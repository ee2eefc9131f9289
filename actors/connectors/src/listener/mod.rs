//! Sources whose senders would not send a record again, such as sockets and standard input.
//!
//! They are read outside the actors, so that their connections and the records that they have brought outlast the app's
//! restarts and reloads. Through a journal, the records also outlast the process.

mod drops;
pub mod journal;
mod receive_buffer;
mod source;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::{self};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, mpsc};

use actix::{Arbiter, ArbiterHandle};
use futures_util::future::LocalBoxFuture;
use millrace_checkpoint::AppStore;
use millrace_formats::{Continuation, DecodingConfig, Framer};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};
use tokio::sync::watch;

use crate::api::{AppView, SameAs, SourceSpec};
use crate::fault::{DynError, Fault};
use drops::Drops;
use receive_buffer::parked_records;

pub use receive_buffer::ReceiveBuffer;
pub use source::ListenerSource;

pub const READ_BYTES: usize = 128 << 10;

/// How one kind of listener reads.
pub trait Protocol: SameAs + Send + Sync {
    /// Binds the socket, inside the runtime that will read it. The result reads until the channel is closed.
    fn open(&self, channel: Channel) -> io::Result<Reading>;

    /// Whether it may wait while the actors on its thread are busy. Otherwise it always gets a thread of its own.
    fn can_share_thread(&self) -> bool {
        false
    }

    /// Standard input is also read under `--once`. A read of it cannot be called off, and it cannot be opened again.
    fn is_standard_input(&self) -> bool {
        false
    }
}

/// Is called on the thread that reads.
pub type Reading = Box<dyn FnOnce() -> LocalBoxFuture<'static, ()> + Send>;

/// Which listeners a run opens.
#[derive(Clone, Copy, PartialEq)]
pub enum Opening {
    All,
    StandardInput,
    None,
}

#[derive(Default)]
pub struct Listeners {
    open: Mutex<BTreeMap<String, Open>>,
    shared: OnceLock<SharedThread>,
    /// Held by whoever waits for the readers to end.
    closing: Mutex<()>,
    has_recovered: AtomicBool,
}

/// Where TCP is read beside the actors of an immediate sink, since waking them would take as long as their work.
struct SharedThread {
    arbiter: Arbiter,
    runtime: Handle,
}

impl Drop for SharedThread {
    fn drop(&mut self) {
        self.arbiter.stop();
    }
}

struct Open {
    gauges: Arc<Gauges>,
    buffer: Arc<ReceiveBuffer>,
    reader: Option<Reader>,
}

/// What reads for one source, usually on a thread of its own.
struct Reader {
    protocol: Arc<dyn Protocol>,
    decoding: DecodingConfig,
    closing: watch::Sender<bool>,
    /// Its sender goes once the sockets are closed.
    running: mpsc::Receiver<()>,
}

#[derive(Default)]
pub struct Gauges {
    pub connections: AtomicU64,
    pub refused_connections: AtomicU64,
    pub drops: Drops,
}

#[derive(Default)]
pub struct ListenerStatus {
    pub connections: u64,
    pub refused_connections: u64,
    pub dropped_datagrams: u64,
    pub buffered_bytes: usize,
}

/// What a protocol works with.
pub struct Channel {
    pub source: SourceSpec,
    pub buffer: Arc<ReceiveBuffer>,
    pub gauges: Arc<Gauges>,
    closing: watch::Receiver<bool>,
}

impl Channel {
    pub async fn closed(&self) {
        let _ = self.closing.clone().wait_for(|is_time| *is_time).await;
    }

    /// Frames the bytes, and keeps what comes of them. After an error, no later record could be found.
    pub fn pour(&self, framer: &mut Framer, bytes: &[u8], continuation: Continuation) -> Result<(), DynError> {
        let mut parts = Vec::new();
        let framed = catch_unwind(AssertUnwindSafe(|| framer.push(bytes, continuation, &mut parts)));
        self.buffer.add(parts);
        Ok(framed.map_err(|_| "its decoder has panicked")??)
    }
}

impl Reader {
    /// The socket is bound before this returns.
    fn start(
        source: &SourceSpec,
        protocol: &Arc<dyn Protocol>,
        open: &Open,
        shared: Option<&SharedThread>,
    ) -> io::Result<Self> {
        let closing = watch::Sender::new(false);
        let channel = Channel {
            source: source.clone(),
            buffer: open.buffer.clone(),
            gauges: open.gauges.clone(),
            closing: closing.subscribe(),
        };
        let (is_running, running) = mpsc::channel();
        let reader = Self { protocol: protocol.clone(), decoding: source.decoding.clone(), closing, running };
        if let Some(shared) = shared.filter(|_| protocol.can_share_thread()) {
            let _within = shared.runtime.enter();
            let reading = protocol.open(channel)?;
            let read = async move || {
                reading().await;
                drop(is_running);
            };
            shared.arbiter.spawn_fn(|| drop(actix::spawn(read())));
            return Ok(reader);
        }
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let within = runtime.enter();
        let reading = protocol.open(channel);
        drop(within);
        let reading = match reading {
            Ok(reading) => reading,
            Err(error) => {
                runtime.shutdown_background();
                return Err(error);
            }
        };
        let read = move || {
            runtime.block_on(reading());
            // A host name may still be being looked up.
            runtime.shutdown_background();
            drop(is_running);
        };
        std::thread::Builder::new().name(format!("listener.{}", source.name)).spawn(read).map(|_| reader)
    }

    /// Standard input keeps the format that it has begun with.
    fn serves(&self, protocol: &dyn Protocol, decoding: &DecodingConfig) -> bool {
        (*self.protocol).same_as(protocol) && self.decoding == *decoding
            || self.protocol.is_standard_input() && protocol.is_standard_input()
    }

    /// Returns once what had arrived is in the buffer. A read of standard input cannot be called off.
    fn close(self) {
        self.closing.send_replace(true);
        if !self.protocol.is_standard_input() {
            let _ = self.running.recv();
        }
    }
}

impl Open {
    fn close(&mut self) {
        self.reader.take().into_iter().for_each(Reader::close);
        self.buffer.end(None);
    }
}

fn protocol_of(source: &SourceSpec) -> Option<&Arc<dyn Protocol>> {
    source.config_as::<ListenerSource>().map(|listener| &listener.0)
}

fn listener_named<'a>(app: &'a dyn AppView, name: &str) -> Option<(&'a SourceSpec, &'a Arc<dyn Protocol>)> {
    let source = app.sources().into_iter().find(|source| source.name == name)?;
    Some((source, protocol_of(source)?))
}

/// A socket that cannot be opened.
pub struct OpenError {
    /// The position of its source, unless the fault is the state's.
    pub source: Option<usize>,
    pub fault: Fault,
}

impl From<Fault> for OpenError {
    fn from(fault: Fault) -> Self {
        Self { source: None, fault }
    }
}

impl Listeners {
    /// Only a thread of actix's can start another.
    pub fn start_shared_thread(&self) -> io::Result<()> {
        if self.shared.get().is_none() {
            let built = Builder::new_current_thread().enable_all().build()?;
            let runtime = built.handle().clone();
            let arbiter = Arbiter::try_with_tokio_rt(|| Ok(built))?;
            let _ = self.shared.set(SharedThread { arbiter, runtime });
        }
        Ok(())
    }

    pub fn shared_thread(&self) -> Option<ArbiterHandle> {
        self.shared.get().map(|shared| shared.arbiter.handle())
    }

    /// Parks what the last run has left in the journal. Returns the sources that are gone and still have parked
    /// records, each with their number. Only the first call that succeeds does anything.
    pub fn recover(
        &self,
        app: &dyn AppView,
        store: &AppStore,
        journal: &Path,
    ) -> Result<BTreeMap<String, usize>, Fault> {
        if self.has_recovered.load(Ordering::SeqCst) {
            return Ok(BTreeMap::new());
        }
        journal::recover(journal, store)?;
        let mut stranded = parked_records(store)?;
        stranded.retain(|source, _| listener_named(app, source).is_none());
        self.has_recovered.store(true, Ordering::SeqCst);
        Ok(stranded)
    }

    /// Opens and closes listeners until they are those of this app. One whose options have not changed keeps its
    /// connections. With `shares_thread`, those that can are read on the [`Self::shared_thread`].
    pub fn adopt(
        &self,
        app: &dyn AppView,
        store: &AppStore,
        journal: &Path,
        opening: Opening,
        shares_thread: bool,
    ) -> Result<(), OpenError> {
        let mut all = self.open.lock();
        let new = Vec::from_iter(app.sources().into_iter().filter(|source| !all.contains_key(&source.name)));
        // All that must close does so first, since another listener may want its port.
        for (name, open) in all.iter_mut() {
            if let Some((source, protocol)) = listener_named(app, name) {
                open.reader
                    .take_if(|reader| !reader.serves(&**protocol, &source.decoding))
                    .into_iter()
                    .for_each(Reader::close);
                continue;
            }
            let is_renamed = |source: &&&SourceSpec| {
                open.reader
                    .as_ref()
                    .zip(protocol_of(source))
                    .is_some_and(|(reader, protocol)| (**protocol).same_as(&*reader.protocol))
            };
            let renamed = new.iter().find(is_renamed);
            open.close();
            match renamed {
                Some(renamed) => open.buffer.bequeath(name, &renamed.name, store)?,
                None => open.buffer.park(name, store)?,
            }
        }
        all.retain(|name, _| listener_named(app, name).is_some());
        for (position, source) in app.sources().into_iter().enumerate() {
            let Some(protocol) = protocol_of(source).filter(|_| app.reads(&source.name)) else { continue };
            let open = match all.entry(source.name.clone()) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let buffer = Arc::new(ReceiveBuffer::load(&source.name, store, journal)?);
                    entry.insert(Open { gauges: Arc::default(), buffer, reader: None })
                }
            };
            if opening == Opening::None || opening == Opening::StandardInput && !protocol.is_standard_input() {
                open.buffer.end(None);
            } else if open.reader.is_none() {
                open.buffer.reopen();
                let reader = Reader::start(source, protocol, open, self.shared.get().filter(|_| shares_thread));
                open.reader = Some(reader.map_err(|error| OpenError {
                    source: Some(position),
                    fault: Fault::Retryable(format!("cannot open the source `{}`: {error}", source.name)),
                })?);
            }
        }
        Ok(())
    }

    fn buffer(&self, source: &str) -> Arc<ReceiveBuffer> {
        self.open.lock()[source].buffer.clone()
    }

    /// Stops reading, for good. Returns the buffers, which get nothing more.
    pub fn close(&self) -> Vec<Arc<ReceiveBuffer>> {
        let _closing = self.closing.lock();
        // Without the lock, for which an actor on a reader's thread may be waiting.
        let readers = Vec::from_iter(self.open.lock().values_mut().filter_map(|open| open.reader.take()));
        readers.into_iter().for_each(Reader::close);
        self.open.lock().values_mut().map(|open| (open.close(), open.buffer.clone()).1).collect()
    }

    /// Stores what has not committed, for the next run.
    pub fn persist(&self, store: &AppStore) -> Result<(), Fault> {
        self.open.lock().iter().try_for_each(|(name, open)| open.buffer.park(name, store))
    }

    pub fn status(&self, source: &str) -> ListenerStatus {
        self.open.lock().get(source).map_or_else(ListenerStatus::default, |Open { gauges, buffer, .. }| {
            ListenerStatus {
                connections: gauges.connections.load(Ordering::Relaxed),
                refused_connections: gauges.refused_connections.load(Ordering::Relaxed),
                dropped_datagrams: gauges.drops.total(),
                buffered_bytes: buffer.bytes(),
            }
        })
    }
}
