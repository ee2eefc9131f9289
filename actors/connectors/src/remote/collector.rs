//! Collects the files of one host: lists them, fetches the complete ones, and disposes of each after its commit.
//!
//! A file's version commits with its unit. So a listing after a crash finds the files that are still to be disposed of.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use millrace_checkpoint::{Change, Digest, KnownBy, LedgerEntry, Outcome, StoreError, fail_point};
use millrace_formats::Compression;
use parking_lot::Mutex;
use tempfile::NamedTempFile;
use tokio::sync::watch;
use tokio::time::Instant;

use super::listing::Listed;
use super::memory::{self, HostState, ReadFile, Unread};
use super::session::{doing, join};
use super::source::{Collection, Host, RemoteSource};
use super::{Server, Session, Version};
use crate::api::{Ack, Content, InputFile, SourceContext, Split};
use crate::disk::identity::{Stat, identify};
use crate::disk::{copies, scratch_file};
use crate::fault::{Doing, Fault};
use crate::file_store::memory::counted_file;
use crate::file_store::{members, readiness};
use crate::net::{describe, is_unreachable};
use crate::{clock, connector_state};

/// The next file of a host is fetched only while its uncommitted files take less room on disk than this.
const MAX_BYTES_IN_FLIGHT: u64 = 256 << 20;
/// A file whose last line has no line end must stay unchanged for this many times `settle`.
const PATIENCE_WITHIN_LINE: u32 = 10;
/// How often a run with `--once` waits for files: once for `settle`, and once for a missing line end.
const MAX_WAITS: usize = 2;
const UNUSABLE_NAME: &str = "its name is not UTF-8, so it cannot be fetched; rename it on its host";

enum Failure {
    /// The source goes on with its other hosts.
    OfHost(io::Error),
    Local(Fault),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::OfHost(error)
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::Local(fault)
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Local(error.into())
    }
}

#[derive(Default)]
struct InFlight {
    files: usize,
    bytes: u64,
    /// The files that have committed, and have not been disposed of.
    committed: Vec<(String, ReadFile)>,
}

/// Keeps an error of the local disk apart from those of the host.
struct Download {
    file: NamedTempFile,
    size: u64,
    disk_error: Option<io::Error>,
}

impl Write for Download {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes).inspect(|count| self.size += *count as u64);
        written.map_err(|error| self.disk_error.insert(error).kind().into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) struct Collector<'a, S: Server> {
    source: &'a RemoteSource<S>,
    collection: &'a Collection,
    host: &'a Host<S>,
    context: SourceContext<'a>,
    state: Arc<Mutex<HostState>>,
    in_flight: watch::Sender<InFlight>,
    has_swept: bool,
    /// The first error of this round that concerns only one file.
    refusal: Option<io::Error>,
}

impl<'a, S: Server> Collector<'a, S> {
    pub(super) fn new(source: &'a RemoteSource<S>, host: &'a Host<S>, context: SourceContext<'a>) -> Self {
        let state = memory::host_state(context.resources, &context.source.name, &host.name);
        // The files that an earlier generation has submitted may not have committed.
        state.lock().listed_at = None;
        let collection = &source.collection;
        Self {
            source,
            collection,
            host,
            context,
            state,
            in_flight: Default::default(),
            has_swept: false,
            refusal: None,
        }
    }

    pub(super) async fn run(mut self) -> Result<(), Fault> {
        let mut session = None;
        for waits in 0.. {
            let collected = self.round(&mut session).await;
            self.all_committed().await;
            match collected {
                Err(Failure::Local(fault)) => return Err(fault),
                Err(Failure::OfHost(error)) => self.show(Some(error)),
                Ok(()) => {
                    let refusal = self.refusal.take();
                    self.show(refusal);
                }
            }
            self.context.engine.report_progress(self.source.progress(self.context.resources));
            let next_due = self.next_due();
            let next_round = match next_due {
                _ if self.context.is_endless => {
                    next_due.into_iter().fold(Instant::now() + self.collection.period, Ord::min)
                }
                Some(_) if waits < MAX_WAITS => self.last_due(),
                _ => break,
            };
            tokio::time::sleep_until(
                next_round.max(Instant::now() + self.collection.period.min(Duration::from_secs(1))),
            )
            .await;
        }
        Ok(())
    }

    fn show(&self, failure: Option<io::Error>) {
        let Host { place, .. } = self.host;
        let source = &self.context.source.name;
        let cause =
            failure.map(|error| millrace_config::conceal(&format!("{place}: {}", describe(&error))).into_owned());
        let earlier = std::mem::replace(&mut self.state.lock().failure, cause.clone());
        match cause {
            Some(cause) if self.context.is_endless && earlier.is_none() => {
                tracing::warn!("the source `{source}` keeps trying {cause}");
            }
            None if earlier.is_some() => tracing::info!("the source `{source}` can read {place} again"),
            _ => {}
        }
    }

    fn due(&self, file: &Unread) -> Instant {
        file.since + self.collection.settle * if file.ends_within_line { PATIENCE_WITHIN_LINE } else { 1 }
    }

    /// When the files that are still settling are due.
    fn dues(&self) -> Vec<Instant> {
        let state = self.state.lock();
        let settling = state.unread.values().filter(|file| state.failure.is_none() && !file.lacks_marker);
        settling.map(|file| self.due(file)).collect()
    }

    fn next_due(&self) -> Option<Instant> {
        self.dues().into_iter().min()
    }

    fn last_due(&self) -> Instant {
        self.dues().into_iter().fold(Instant::now(), Ord::max)
    }

    async fn all_committed(&self) {
        let _ = self.in_flight.subscribe().wait_for(|in_flight| in_flight.files == 0).await;
    }

    fn remote(&self, path: &str) -> String {
        join(&self.host.place.directory, path)
    }

    fn key(&self, path: &str) -> Vec<u8> {
        memory::key(&self.remote(path), &self.context.source.name, &self.host.name)
    }

    /// The directory as the ledger has it. It leaves out the address, which may change.
    fn place(&self) -> String {
        format!("{}:{}", S::SCHEME, self.host.place.directory)
    }

    /// `kept` has a session afterwards only if the round has succeeded.
    async fn round(&mut self, kept: &mut Option<S::Session>) -> Result<(), Failure> {
        let began = (Instant::now(), clock::now());
        let (mut session, listed) = self.list(kept.take()).await?;
        self.refusal = None;
        self.sweep(&listed)?;
        let ready = self.sort_out(listed, began)?;
        for (path, version) in ready {
            self.dispose(&mut session).await?;
            let _ = self.in_flight.subscribe().wait_for(|in_flight| in_flight.bytes < MAX_BYTES_IN_FLIGHT).await;
            let taken = self.take(&mut session, &path, version).await;
            self.tolerate(taken)?;
        }
        self.all_committed().await;
        self.dispose(&mut session).await?;
        *kept = Some(session);
        Ok(())
    }

    /// One file that the server refuses does not hold up the others.
    fn tolerate(&mut self, result: Result<(), Failure>) -> Result<(), Failure> {
        match result {
            Err(Failure::OfHost(error)) if !is_unreachable(&error) => _ = self.refusal.get_or_insert(error),
            other => other?,
        }
        Ok(())
    }

    /// A server may have closed an idle connection, so only a new one can show that it is down.
    async fn list(&self, kept: Option<S::Session>) -> io::Result<(S::Session, Vec<Listed>)> {
        let list = async |mut session: S::Session| {
            let listed =
                self.collection.list(&mut session, &self.host.place.directory, &self.context.source.rules).await?;
            Ok((session, listed))
        };
        if let Some(session) = kept
            && let Ok(listed) = list(session).await
        {
            return Ok(listed);
        }
        list(self.host.place.server.connect().await?).await
    }

    /// Forgets the files that were disposed of just before a crash, and the failed ones that somebody has removed.
    fn sweep(&mut self, listed: &[Listed]) -> Result<(), StoreError> {
        if self.collection.disposal.leaves() || std::mem::replace(&mut self.has_swept, true) {
            return Ok(());
        }
        let start = self.remote("x");
        let start = &start[..start.len() - 1];
        let present = HashSet::<&str>::from_iter(listed.iter().map(|file| &*file.path));
        let own = format!("\0{}\0{}", self.context.source.name, self.host.name);
        let known = self.context.store.notes::<ReadFile>(&memory::key_prefix(start))?;
        let paths = known.iter().filter_map(|(key, _)| str::from_utf8(key).ok()?.strip_suffix(&own));
        let gone = paths.filter(|path| !present.contains(path)).flat_map(|path| self.forgetting(path));
        self.context.store.change_notes(&Vec::from_iter(gone))
    }

    fn forgetting(&self, path: &str) -> [Change; 2] {
        let counted = counted_file(&self.context.source.name, &self.place(), Path::new(&join(&self.host.name, path)));
        [self.key(path), counted].map(|key| Change::Delete { key })
    }

    /// Notes which files wait, and which only have to be disposed of. Returns those that are ready to be fetched.
    fn sort_out(&self, listed: Vec<Listed>, began: (Instant, i64)) -> Result<Vec<(String, Version)>, StoreError> {
        let SourceContext { app, store, source, .. } = self.context;
        let earlier = self.state.lock().unread.clone();
        let mut unread = HashMap::new();
        let mut ready = Vec::new();
        let mut committed = Vec::new();
        for Listed { path, version, lacks_marker } in listed {
            if !app.takes(&source.name, Path::new(&join(&self.host.name, &path))) {
                continue;
            } else if let Some(read) = store.note::<ReadFile>(&self.key(&path))?.filter(|read| read.version == version)
            {
                committed.extend((!self.collection.disposal.leaves()).then_some((path, read)));
                continue;
            }
            let new =
                Unread { version, since: Instant::now(), first_seen: began.1, lacks_marker, ends_within_line: false };
            let known = earlier.get(&path).filter(|known| known.version == version);
            let file = known.map_or(new, |known| Unread { lacks_marker, ..*known });
            if !lacks_marker && (self.collection.settle.is_zero() || self.due(&file) <= began.0) {
                ready.push((path.clone(), version));
            }
            unread.insert(path, file);
        }
        self.in_flight.send_modify(|in_flight| in_flight.committed = committed);
        let mut state = self.state.lock();
        state.unread = unread;
        state.listed_at = Some(began.1);
        Ok(ready)
    }

    /// `None` if the file is no longer in this version.
    async fn fetch(
        &self,
        session: &mut S::Session,
        path: &str,
        version: Version,
    ) -> Result<Option<NamedTempFile>, Failure> {
        let remote = self.remote(path);
        let mut download = Download { file: scratch_file(&self.context.resources.state)?, size: 0, disk_error: None };
        let fetched = session.download(&remote, version.size, &mut download).await;
        download.disk_error.map_or(Ok(()), Err).doing("write", download.file.path())?;
        match fetched {
            Err(error) if is_unreachable(&error) => Err(doing("fetch", &remote)(error).into()),
            _ if session.version(&remote).await.map_err(doing("look at", &remote))? != Some(version) => Ok(None),
            Err(error) => Err(doing("fetch", &remote)(error).into()),
            Ok(()) if download.size == version.size => Ok(Some(download.file)),
            Ok(()) => {
                let why = format!("the host lists {} bytes, and has sent {}", version.size, download.size);
                Err(doing("fetch", &remote)(io::Error::other(why)).into())
            }
        }
    }

    /// The entry that the same file has under an earlier name of the source or of the host.
    fn inherited(&self, path: &str, file: &Path) -> Result<Option<ReadFile>, Fault> {
        let is_in_use = |owner: &[u8]| {
            let owner = String::from_utf8_lossy(owner);
            let (source, host) = owner.split_once('\0').unwrap_or_default();
            let source = self.context.app.sources().into_iter().find(|it| it.name == source);
            source.is_some_and(|source| host.is_empty() || source.rules.hosts.iter().any(|it| it == host))
        };
        let mut others =
            self.context.store.notes::<ReadFile>(&memory::key_prefix(&format!("{}\0", self.remote(path))))?;
        others.retain(|(owner, read)| !read.must_stay && !is_in_use(owner));
        if others.is_empty() {
            return Ok(None);
        }
        let digest = identify(file).doing("read", file)?.map(|identity| identity.digest);
        Ok(others.into_iter().map(|(_, read)| read).find(|read| Some(read.digest) == digest))
    }

    async fn take(&self, session: &mut S::Session, path: &str, version: Version) -> Result<(), Failure> {
        let SourceContext { source, store, resources, .. } = self.context;
        let name = join(&self.host.name, path);
        let (file, failure) = match self.fetch(session, path, version).await? {
            Some(file) => (file, None),
            None if path.contains(char::REPLACEMENT_CHARACTER) => {
                (scratch_file(&resources.state)?, Some(UNUSABLE_NAME.into()))
            }
            None => return Ok(()),
        };
        let must_wait = self.collection.marker.is_none() && !self.collection.settle.is_zero();
        if let Some(unread) = self.state.lock().unread.get_mut(path).filter(|_| must_wait) {
            unread.ends_within_line = readiness::ends_within_line(file.path(), path, source.decoding.format());
            if self.due(unread) > Instant::now() {
                return Ok(());
            }
        }
        if let Some(read) = self.inherited(path, file.path())? {
            store.change_notes(&[connector_state::put(self.key(path), &ReadFile { version, ..read })])?;
        } else {
            if let Some(directory) = self.collection.copies.as_ref().filter(|_| failure.is_none()) {
                self.context.work(|| copies::keep(file.path(), &directory.join(&name)))?;
            }
            let is_archive = failure.is_none() && members::is_archive(source, file.path(), name.as_ref());
            let split = Split { failure, ..self.split(path, version, file) };
            if is_archive {
                members::submit(self.context, split, &self.collection.order).await?;
            } else {
                self.context.submit(split).await;
            }
        }
        self.state.lock().unread.remove(path);
        Ok(())
    }

    fn split(&self, path: &str, version: Version, file: NamedTempFile) -> Split {
        let goes_by_name = self.context.source.rules.has_unique_names;
        let outcome = move |entry: &LedgerEntry| ReadFile {
            version,
            digest: entry.input.as_ref().map_or_else(Digest::default, |input| input.identity.digest),
            unit: entry.unit,
            has_failed: entry.failed_in().is_some(),
            must_stay: match entry.outcome {
                Outcome::Committed => false,
                // A file that is a duplicate only by its name may have other records.
                Outcome::Duplicate { .. } => goes_by_name,
                Outcome::Failed { .. } => true,
            },
        };
        let key = self.key(path);
        let in_flight = self.in_flight.clone();
        in_flight.send_modify(|in_flight| {
            in_flight.files += 1;
            in_flight.bytes += version.size.min(MAX_BYTES_IN_FLIGHT);
        });
        let own_path = path.to_owned();
        let ack = Ack::with_state(move |entry| Ok(vec![connector_state::put(key, &outcome(entry))]));
        let ack = ack.on_commit(move |entry| {
            in_flight.send_modify(|in_flight| {
                in_flight.files -= 1;
                in_flight.bytes -= version.size.min(MAX_BYTES_IN_FLIGHT);
                in_flight.committed.push((own_path, outcome(entry)));
            });
        });
        let content = Content::InternalFile {
            path: Arc::new(file.into_temp_path()),
            compression: Compression::of_name(path),
            known_by: KnownBy::Content,
        };
        let stat = Stat { inode: 0, size: version.size, changed_at: i128::from(version.modified) * 1000 };
        let name = join(&self.host.name, path).into();
        Split::new(InputFile::synthetic(self.context.position, self.place(), name, stat), content, ack)
    }

    async fn dispose(&mut self, session: &mut S::Session) -> Result<(), Failure> {
        let mut committed = Vec::new();
        self.in_flight.send_modify(|in_flight| committed.append(&mut in_flight.committed));
        committed.retain(|(_, read)| !read.must_stay && !self.collection.disposal.leaves());
        let mut forgotten = Vec::new();
        let mut result = Ok(());
        for (path, read) in committed {
            let disposed = self.dispose_of(session, &path, &read).await;
            forgotten.extend(matches!(disposed, Ok(true)).then(|| self.forgetting(&path)).into_iter().flatten());
            result = self.tolerate(disposed.map(drop).map_err(Failure::from));
            if result.is_err() {
                break;
            }
        }
        self.context.store.change_notes(&forgotten)?;
        result
    }

    /// Returns whether the file is gone. One that has changed stays, and its new records are read.
    async fn dispose_of(&self, session: &mut S::Session, path: &str, read: &ReadFile) -> io::Result<bool> {
        let remote = self.remote(path);
        fail_point(&format!("{}.before", S::SCHEME), "");
        match session.version(&remote).await.map_err(doing("look at", &remote))? {
            None => return Ok(true),
            Some(version) if version != read.version => return Ok(false),
            Some(_) => {}
        }
        // The marker goes first. If it stayed behind, the next file of this name would look complete at once.
        if let Some(marker) = self.collection.marker_of(&remote)
            && session.version(&marker).await?.is_some()
        {
            session.delete(&marker).await.map_err(doing("delete", &marker))?;
        }
        self.collection.disposal.apply(session, &self.host.place.directory, path, read.unit).await?;
        fail_point(&format!("{}.after", S::SCHEME), "");
        Ok(true)
    }
}
