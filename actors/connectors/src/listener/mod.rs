//! Sources whose senders would not send a record again, such as sockets and standard input.
//!
//! They are read outside the actors, so that their connections and the records that they have brought outlast the app's
//! restarts and reloads. Through a journal, the records also outlast the process.

mod drops;
pub mod journal;
mod protocol;
mod reader;
mod receive_buffer;
mod source;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use actix::ArbiterHandle;
use millrace_checkpoint::AppStore;
use parking_lot::Mutex;

use crate::api::{AppView, SourceSpec};
use crate::fault::Fault;
use protocol::Gauges;
use reader::{Reader, SharedThread};
use receive_buffer::persisted_records;

pub(crate) use protocol::{Channel, Protocol, Reading};
pub use receive_buffer::ReceiveBuffer;
pub use source::ListenerSource;

pub(crate) const READ_BYTES: usize = 128 << 10;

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

struct Open {
    gauges: Arc<Gauges>,
    buffer: Arc<ReceiveBuffer>,
    reader: Option<Reader>,
}

#[derive(Default)]
pub struct ListenerStatus {
    pub connections: u64,
    pub refused_connections: u64,
    pub dropped_datagrams: u64,
    pub buffered_bytes: usize,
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
            let _ = self.shared.set(SharedThread::start()?);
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
        let mut orphaned = persisted_records(store)?;
        orphaned.retain(|source, _| listener_named(app, source).is_none());
        self.has_recovered.store(true, Ordering::SeqCst);
        Ok(orphaned)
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
                Some(renamed) => open.buffer.hand_over(name, &renamed.name, store)?,
                None => open.buffer.persist(name, store)?,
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
                let shared = self.shared.get().filter(|_| shares_thread);
                let reader = Reader::start(source, protocol, &open.buffer, &open.gauges, shared);
                open.reader = Some(reader.map_err(|error| OpenError {
                    source: Some(position),
                    fault: Fault::Retryable(format!("cannot open the source `{}`: {error}", source.name)),
                })?);
            }
        }
        Ok(())
    }

    fn buffer(&self, source: &str) -> Result<Arc<ReceiveBuffer>, Fault> {
        let buffer = self.open.lock().get(source).map(|open| open.buffer.clone());
        buffer.ok_or_else(|| Fault::Retryable(format!("the source `{source}` is not open")))
    }

    /// Stops reading, for good. Returns the buffers, which get nothing more.
    pub fn close(&self) -> Vec<Arc<ReceiveBuffer>> {
        let _closing = self.closing.lock();
        // Without the lock, for which an actor on a reader's thread may be waiting.
        let readers = Vec::from_iter(self.open.lock().values_mut().filter_map(|open| open.reader.take()));
        readers.into_iter().for_each(Reader::close);
        let mut all = self.open.lock();
        all.values_mut().for_each(Open::close);
        all.values().map(|open| open.buffer.clone()).collect()
    }

    /// Stores what has not committed, for the next run.
    pub fn persist(&self, store: &AppStore) -> Result<(), Fault> {
        self.open.lock().iter().try_for_each(|(name, open)| open.buffer.persist(name, store))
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
