//! The streams between the apps of a server.
//!
//! A stream is a directory with one Arrow file for each of the exporter's units, published like any other output. An
//! importer commits its position, and then writes the position to its file in `importers/`. A unit is deleted when all
//! importers are past it, so an importer that is not running loses nothing.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::layout;
use super::sink::Export;
use crate::api::{BufferStatus, Resources};
use crate::disk::identity::if_present;
use crate::disk::{ensure_path, sync_directory};
use crate::fault::{Doing, Fault};

/// How long an exporter waits for a full buffer to shrink before it pauses.
const FULL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Streams {
    by_name: Mutex<BTreeMap<String, Arc<Stream>>>,
    /// Signals that the progress of any stream has been reported, or has been asked for the first time. It is shared,
    /// because an app that both imports and exports must pass a request for progress on to its own exporter.
    progress_events: watch::Sender<()>,
}

pub(crate) struct Stream {
    name: String,

    /// The identity of the exporter's state. Unit numbers have a meaning only within one state.
    pub(crate) state: u128,
    directory: PathBuf,
    buffer: watch::Sender<Buffer>,
    progress_events: watch::Sender<()>,
}

#[derive(Default)]
struct Buffer {
    /// The size of each unit's file.
    units: BTreeMap<u64, u64>,
    bytes: u64,
    dropped: u64,
    /// Whether the full buffer has paused the exporter, and has had no room since.
    is_stuck: bool,
    has_ended: bool,
    /// Whether an importer has steps that wait for the exporter's files.
    is_progress_wanted: bool,
    progress: Option<ExporterProgress>,
}

/// All input of the exporter that was waiting before the time `until` is in the units up to `unit`.
#[derive(Clone, Copy)]
pub(crate) struct ExporterProgress {
    pub(crate) until: i64,
    pub(crate) unit: u64,
}

impl Streams {
    pub(super) fn find(resources: &Resources, name: &str) -> Option<Arc<Stream>> {
        resources.of_server::<Self>().by_name.lock().get(name).cloned()
    }

    pub(super) fn get(resources: &Resources, name: &str) -> Result<Arc<Stream>, Fault> {
        Self::find(resources, name)
            .ok_or_else(|| Fault::Fatal(format!("no app of this server exports the stream `{name}`")))
    }

    pub(super) fn add(resources: &Resources, name: &str, state: u128, directory: PathBuf) {
        let streams = resources.of_server::<Self>();
        let progress_events = streams.progress_events.clone();
        let stream = Stream { name: name.to_owned(), state, directory, buffer: Default::default(), progress_events };
        streams.by_name.lock().insert(name.to_owned(), Arc::new(stream));
    }
}

impl Stream {
    pub(crate) fn file(&self, unit: u64) -> PathBuf {
        layout::exported(&self.directory, unit)
    }

    pub(super) fn status(&self) -> BufferStatus {
        let buffer = self.buffer.borrow();
        BufferStatus { bytes: buffer.bytes, dropped_units: buffer.dropped }
    }

    /// The units that have a file in its directory.
    pub(super) fn list(&self) -> Result<Vec<u64>, Fault> {
        let entries = if_present(fs::read_dir(&self.directory)).doing("list", &self.directory)?;
        let names = Result::<Vec<_>, _>::from_iter(entries.into_iter().flatten()).doing("list", &self.directory)?;
        Ok(names.iter().filter_map(|entry| layout::exported_unit(entry.file_name().to_str()?)).collect())
    }

    pub(super) fn is_progress_wanted(&self) -> bool {
        self.buffer.borrow().is_progress_wanted
    }

    /// The exporter has published all files that were waiting before this time.
    pub(super) fn report_progress(&self, until: i64) {
        self.buffer.send_modify(|buffer| {
            buffer.progress =
                Some(ExporterProgress { until, unit: buffer.units.keys().next_back().copied().unwrap_or(0) });
        });
        self.progress_events.send_replace(());
    }

    pub(super) fn progress_events(&self) -> watch::Receiver<()> {
        self.progress_events.subscribe()
    }

    /// The exporter will export nothing more in this run.
    pub(super) fn end(&self) {
        self.buffer.send_modify(|buffer| buffer.has_ended = true);
    }

    /// Returns the exporter's latest progress. The exporter reports progress only after the first call.
    pub(crate) fn progress(&self) -> Option<ExporterProgress> {
        if self.buffer.send_if_modified(|buffer| !std::mem::replace(&mut buffer.is_progress_wanted, true)) {
            self.progress_events.send_replace(());
        }
        self.buffer.borrow().progress
    }

    /// Makes the stream keep units for this app.
    pub(crate) fn register(&self, importer: &str) -> Result<(), Fault> {
        let directory = layout::importers(&self.directory);
        ensure_path(&directory)?;
        File::options().append(true).create(true).open(directory.join(importer)).doing("write in", &directory)?;
        sync_directory(&directory)
    }

    /// The position of each importer. A file that a power cut has emptied counts as 0, which only delays deletions.
    fn importers(&self) -> Result<BTreeMap<String, u64>, Fault> {
        let directory = layout::importers(&self.directory);
        let entries = if_present(fs::read_dir(&directory)).doing("list", &directory)?.into_iter().flatten();
        let importer = |entry: fs::DirEntry| {
            let unit = fs::read_to_string(entry.path()).ok().and_then(|text| text.parse().ok());
            (entry.file_name().to_string_lossy().into_owned(), unit.unwrap_or(0))
        };
        entries.map(|entry| entry.map(importer)).collect::<Result<_, _>>().doing("list", &directory)
    }

    fn change(&self, change: impl FnOnce(&mut Buffer) -> Result<(), Fault>) -> Result<(), Fault> {
        let mut result = Ok(());
        self.buffer.send_modify(|buffer| result = change(buffer));
        result
    }

    fn delete_oldest(&self, buffer: &mut Buffer) -> Result<(), Fault> {
        let Some(oldest) = buffer.units.first_entry() else { return Ok(()) };
        let file = self.file(*oldest.key());
        if_present(fs::remove_file(&file)).doing("delete", &file)?;
        buffer.bytes -= oldest.remove();
        Ok(())
    }

    /// Deletes the units that all importers have committed. Without any importer, all units are kept.
    fn release(&self, buffer: &mut Buffer) -> Result<(), Fault> {
        let acknowledged = self.importers()?.into_values().min().unwrap_or(0);
        while buffer.units.first_key_value().is_some_and(|(unit, _)| *unit <= acknowledged) {
            self.delete_oldest(buffer)?;
        }
        Ok(())
    }

    fn lagging(&self, unit: u64) -> Result<String, Fault> {
        let lagging = self
            .importers()?
            .into_iter()
            .filter(|(_, acknowledged)| *acknowledged < unit)
            .map(|(name, _)| format!("`{name}`"));
        Ok(lagging.reduce(|all, name| format!("{all} and {name}")).unwrap_or("any importer".into()))
    }

    pub(super) fn add(&self, export: &Export, units: impl Iterator<Item = u64>) -> Result<(), Fault> {
        self.change(|buffer| {
            for unit in units {
                if let Some(found) = if_present(self.file(unit).metadata()).doing("look at", &self.file(unit))? {
                    buffer.bytes = buffer.bytes + found.len() - buffer.units.insert(unit, found.len()).unwrap_or(0);
                }
            }
            self.release(buffer)?;
            while export.drops && buffer.bytes > export.buffer && buffer.units.len() > 1 {
                let name = &self.name;
                let unit = buffer.units.first_key_value().map_or(0, |(unit, _)| *unit);
                tracing::error!(
                    "the stream `{name}` is full, and drops unit {unit}, unread by {}",
                    self.lagging(unit)?
                );
                self.delete_oldest(buffer)?;
                buffer.dropped += 1;
            }
            Ok(())
        })
    }

    /// Records that the importer has committed all units up to this one.
    pub(crate) fn acknowledge(&self, importer: &str, unit: u64) -> Result<(), Fault> {
        let path = layout::importers(&self.directory).join(importer);
        self.change(|buffer| {
            fs::write(&path, unit.to_string()).doing("write", &path).and_then(|()| self.release(buffer))
        })
    }

    /// Waits for the first unit after this one. With `may_end`, returns `None` if the exporter has ended.
    pub(crate) async fn after(&self, unit: u64, may_end: bool) -> Option<u64> {
        let next = |buffer: &Buffer| buffer.units.range(unit + 1..).next().map(|(unit, _)| *unit);
        let mut changes = self.buffer.subscribe();
        next(&*changes.wait_for(|buffer| next(buffer).is_some() || may_end && buffer.has_ended).await.ok()?)
    }

    pub(super) async fn wait_for_room(&self, most: u64) -> Result<(), Fault> {
        let mut changes = self.buffer.subscribe();
        loop {
            let bytes;
            let oldest;
            let timeout;
            {
                let buffer = changes.borrow_and_update();
                bytes = buffer.bytes;
                oldest = buffer.units.first_key_value().map_or(0, |(unit, _)| *unit);
                timeout = if buffer.is_stuck { Duration::ZERO } else { FULL_TIMEOUT };
            }
            let shrinks = changes.wait_for(|buffer| !buffer.units.contains_key(&oldest));
            let is_stuck = bytes >= most && tokio::time::timeout(timeout, shrinks).await.is_err();
            self.buffer.send_if_modified(|buffer| std::mem::replace(&mut buffer.is_stuck, is_stuck) != is_stuck);
            if is_stuck {
                return Err(Fault::Retryable(format!(
                    "the `buffer` of the stream `{}` is full, and is not being read by {}. If an importer is gone for \
                     good, delete the file of its name in {}",
                    self.name,
                    self.lagging(oldest)?,
                    layout::importers(&self.directory).display(),
                )));
            } else if bytes < most {
                return Ok(());
            }
        }
    }
}
