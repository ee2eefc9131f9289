//! Sockets and standard input. Nobody would send their records again, so they are read outside the pipeline: the
//! connections and what they have brought outlast its restarts and reloads, and through a journal its process.

mod basin;
pub(crate) mod journal;
mod tcp;
mod udp;

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, mpsc};

use actix::{Arbiter, ArbiterHandle};
use millrace_checkpoint::AppStore;
use millrace_formats::{Feed, Framer, Then};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};
use tokio::sync::watch;

use crate::App;
use crate::alerts::{Incident, Incidents};
use crate::app::{Inlet, Live, Source};
use crate::fault::Fault;
use crate::notes;

pub(crate) use basin::Basin;

const READ_BYTES: usize = 128 << 10;

/// Which inlets a run opens.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Opening {
    All,
    StandardInput,
    None,
}

#[derive(Default)]
pub(crate) struct Inlets {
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
    basin: Arc<Basin>,
    reader: Option<Reader>,
}

/// What reads for one source, usually on a thread of its own.
struct Reader {
    plan: (Live, Feed),
    closing: watch::Sender<bool>,
    /// Its sender goes once the sockets are closed.
    running: mpsc::Receiver<()>,
}

#[derive(Default)]
struct Gauges {
    connections: AtomicU64,
    refused_connections: AtomicU64,
    drops: udp::Drops,
}

#[derive(Default)]
pub(crate) struct InletStatus {
    pub(crate) connections: u64,
    pub(crate) refused_connections: u64,
    pub(crate) dropped_datagrams: u64,
    pub(crate) buffered_bytes: usize,
}

/// What a reader works with.
struct Channel {
    app: Arc<App>,
    source: usize,
    basin: Arc<Basin>,
    gauges: Arc<Gauges>,
    closing: watch::Receiver<bool>,
}

impl Channel {
    fn source(&self) -> &Source {
        &self.app.sources[self.source]
    }

    async fn closed(&self) {
        let _ = self.closing.clone().wait_for(|is_time| *is_time).await;
    }

    /// Frames the bytes, and keeps what comes of them. After an error, no later record could be found.
    fn pour(&self, framer: &mut Framer, bytes: &[u8], then: Then) -> Result<(), String> {
        let mut parts = Vec::new();
        let framed = catch_unwind(AssertUnwindSafe(|| framer.push(bytes, then, &mut parts)));
        self.basin.add(parts);
        framed.unwrap_or_else(|_| Err("its decoder has panicked".into()))
    }

    async fn read_standard_input(&self, max_record: usize) {
        let mut framer = Framer::new(&self.source().feed, max_record);
        let mut bytes = vec![0; READ_BYTES];
        let failure = loop {
            self.basin.has_room().await;
            self.basin.written().await;
            match io::stdin().read(&mut bytes) {
                Ok(0) => break self.pour(&mut framer, &[], Then::End).err(),
                Ok(count) => match self.pour(&mut framer, &bytes[..count], Then::More) {
                    Ok(()) => {}
                    Err(why) => break Some(why),
                },
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => break self.pour(&mut framer, &[], Then::Break).err().or(Some(error.to_string())),
            }
        };
        tracing::info!("standard input has ended");
        self.basin.end(failure.map(|why| format!("standard input cannot be read to its end: {why}")));
    }
}

impl Reader {
    /// The socket is bound before this returns.
    fn start(
        app: &Arc<App>,
        source: usize,
        live: &Live,
        open: &Open,
        shared: Option<&SharedThread>,
    ) -> io::Result<Self> {
        let closing = watch::Sender::new(false);
        let gauges = open.gauges.clone();
        let basin = open.basin.clone();
        let channel = Channel { app: app.clone(), source, basin, gauges, closing: closing.subscribe() };
        let (is_running, running) = mpsc::channel();
        let reader = Self { plan: (live.clone(), app.sources[source].feed.clone()), closing, running };
        // Not UDP, which would lose datagrams while the actors are busy.
        if let (Some(shared), Live::Tcp { endpoint, max_connections, max_record }) = (shared, live) {
            let _within = shared.runtime.enter();
            let tcp = tcp::Tcp::open(&channel, endpoint, *max_connections, *max_record)?;
            let read = async move || {
                tcp.read(&channel).await;
                drop(is_running);
            };
            shared.arbiter.spawn_fn(|| drop(actix::spawn(read())));
            return Ok(reader);
        }
        let runtime = Builder::new_current_thread().enable_all().build()?;
        enum Bound {
            Tcp(tcp::Tcp),
            Udp(tokio::net::UdpSocket),
            Stdin(usize),
        }
        let within = runtime.enter();
        let bound = match live {
            Live::Tcp { endpoint, max_connections, max_record } => {
                tcp::Tcp::open(&channel, endpoint, *max_connections, *max_record).map(Bound::Tcp)
            }
            Live::Udp(address) => udp::open(&channel, *address).map(Bound::Udp),
            Live::Stdin { max_record } => Ok(Bound::Stdin(*max_record)),
        };
        drop(within);
        let read = move |bound: Bound| {
            match bound {
                Bound::Tcp(tcp) => runtime.block_on(tcp.read(&channel)),
                Bound::Udp(socket) => runtime.block_on(udp::read(&channel, socket)),
                Bound::Stdin(max_record) => runtime.block_on(channel.read_standard_input(max_record)),
            }
            // A name may still be looked up.
            runtime.shutdown_background();
            drop(is_running);
        };
        let bound = bound?;
        let name = format!("{}.inlet", app.name);
        std::thread::Builder::new().name(name).spawn(move || read(bound)).map(|_| reader)
    }

    fn is_standard_input(&self) -> bool {
        matches!(self.plan.0, Live::Stdin { .. })
    }

    /// Standard input keeps the format that it has begun with.
    fn serves(&self, live: &Live, feed: &Feed) -> bool {
        (&self.plan.0, &self.plan.1) == (live, feed) || self.is_standard_input() && matches!(live, Live::Stdin { .. })
    }

    /// Returns once what had arrived is in the basin. A read of standard input cannot be called off.
    fn close(self) {
        self.closing.send_replace(true);
        if !self.is_standard_input() {
            let _ = self.running.recv();
        }
    }
}

impl Open {
    fn close(&mut self) {
        self.reader.take().into_iter().for_each(Reader::close);
        self.basin.end(None);
    }
}

fn live(source: &Source) -> Option<&Live> {
    if let Some(Inlet::Live(live)) = &source.inlet { Some(live) } else { None }
}

impl Inlets {
    /// Only a thread of actix's can start another.
    pub(crate) fn start_shared_thread(&self) -> io::Result<()> {
        if self.shared.get().is_none() {
            let built = Builder::new_current_thread().enable_all().build()?;
            let runtime = built.handle().clone();
            let arbiter = Arbiter::try_with_tokio_rt(|| Ok(built))?;
            let _ = self.shared.set(SharedThread { arbiter, runtime });
        }
        Ok(())
    }

    fn shared_with(&self, app: &App) -> Option<&SharedThread> {
        self.shared.get().filter(|_| app.reads_on_immediate_thread())
    }

    pub(crate) fn shared_thread(&self, app: &App) -> Option<ArbiterHandle> {
        self.shared_with(app).map(|shared| shared.arbiter.handle())
    }

    /// Parks what the last run has left in the journal, and reports parked records that no source will read.
    pub(crate) fn recover(
        &self,
        app: &App,
        store: &AppStore,
        state: &Path,
        incidents: &Incidents,
    ) -> Result<(), Fault> {
        if self.has_recovered.load(Ordering::SeqCst) {
            return Ok(());
        }
        journal::recover(&journal::directory(app, state), store)?;
        for (source, records) in notes::parked_records(store)? {
            if app.source_named(&source).and_then(|at| live(&app.sources[at])).is_none() {
                let text = format!(
                    "{records} records that the source `{source}` has read have not committed, and the app no longer \
                     has a socket or `stdin` of that name. Put it back for one run, and they are read"
                );
                incidents.raise(Incident::InputLost, &source, text);
            }
        }
        self.has_recovered.store(true, Ordering::SeqCst);
        Ok(())
    }

    /// Makes them those of this app. One whose options have not changed keeps its connections.
    pub(crate) fn adopt(&self, app: &Arc<App>, store: &AppStore, state: &Path, opening: Opening) -> Result<(), Fault> {
        let mut all = self.open.lock();
        let is_wanted = |name: &str| app.source_named(name).and_then(|at| live(&app.sources[at])).is_some();
        let new = Vec::from_iter(app.sources.iter().filter(|source| !all.contains_key(&source.name)));
        // All that must close does so first, since another may want its port.
        for (name, open) in all.iter_mut() {
            let source = app.source_named(name).map(|at| &app.sources[at]);
            if let Some((source, live)) = source.and_then(|source| Some((source, live(source)?))) {
                open.reader.take_if(|reader| !reader.serves(live, &source.feed)).into_iter().for_each(Reader::close);
                continue;
            }
            let is_heir =
                |source: &&&Source| open.reader.as_ref().is_some_and(|reader| live(source) == Some(&reader.plan.0));
            let heir = new.iter().find(is_heir);
            open.close();
            match heir {
                Some(heir) => open.basin.bequeath(name, &heir.name, store)?,
                None => open.basin.park(name, store)?,
            }
        }
        all.retain(|name, _| is_wanted(name));
        let own = app.sources.iter().enumerate().filter(|(_, source)| app.reads(source));
        for (at, source, live) in own.filter_map(|(at, its)| Some((at, its, live(its)?))) {
            if !all.contains_key(&source.name) {
                let basin = Arc::new(Basin::load(&source.name, store, &journal::directory(app, state))?);
                all.insert(source.name.clone(), Open { gauges: Arc::default(), basin, reader: None });
            }
            let open = all.get_mut(&source.name).expect("it is there");
            let is_input = matches!(live, Live::Stdin { .. });
            if opening == Opening::None || opening == Opening::StandardInput && !is_input {
                open.basin.end(None);
            } else if open.reader.is_none() {
                open.basin.reopen();
                let failed = |error| Fault::OnBehalf {
                    actor: crate::app::names::ingestions(app).swap_remove(at),
                    cause: format!("cannot open the source `{}`: {error}", source.name),
                };
                open.reader = Some(Reader::start(app, at, live, open, self.shared_with(app)).map_err(failed)?);
            }
        }
        Ok(())
    }

    pub(crate) fn basin(&self, source: &str) -> Arc<Basin> {
        self.open.lock()[source].basin.clone()
    }

    /// Stops reading, for good. Returns the basins, which get nothing more.
    pub(crate) fn close(&self) -> Vec<Arc<Basin>> {
        let _closing = self.closing.lock();
        // Without the lock, for which an actor on a reader's thread may be waiting.
        let readers = Vec::from_iter(self.open.lock().values_mut().filter_map(|open| open.reader.take()));
        readers.into_iter().for_each(Reader::close);
        self.open.lock().values_mut().map(|open| (open.close(), open.basin.clone()).1).collect()
    }

    /// Stores what has not committed, for the next run.
    pub(crate) fn park(&self, store: &AppStore) -> Result<(), Fault> {
        self.open.lock().iter().try_for_each(|(name, open)| open.basin.park(name, store))
    }

    pub(crate) fn status(&self, source: &str) -> InletStatus {
        self.open.lock().get(source).map_or_else(InletStatus::default, |Open { gauges, basin, .. }| InletStatus {
            connections: gauges.connections.load(Ordering::Relaxed),
            refused_connections: gauges.refused_connections.load(Ordering::Relaxed),
            dropped_datagrams: gauges.drops.total(),
            buffered_bytes: basin.bytes(),
        })
    }
}
