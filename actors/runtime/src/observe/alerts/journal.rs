//! One small file with the alerts' state that must survive a restart.
//!
//! It is separate from the app's database and has its own thread, because alerts matter most when that database cannot
//! be opened, or its disk is full or hangs. Alerts are then sent from memory.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use millrace_connectors::disk::identity::if_present;
use parking_lot::{Condvar, Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::event::Event;
use super::watcher::Reported;

/// The longest wait for the disk.
const SAVE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Persisted {
    /// The events that the webhook has not accepted yet, oldest first.
    pub(super) waiting: VecDeque<Event>,
    /// By shard. The counts of the server or node itself are under the empty name.
    pub(super) counts: BTreeMap<String, AlertCounts>,
    #[serde(rename = "told")]
    pub(super) reported: Reported,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct AlertCounts {
    /// By alert.
    pub(super) incidents: BTreeMap<String, u64>,
    /// By actor.
    pub(super) failures: BTreeMap<String, u64>,
}

#[derive(Default)]
struct JournalState {
    persisted: Persisted,
    changes: u64,
    /// How many of the changes have been written, or have failed to be.
    saved: u64,
    is_saving: bool,
}

pub(super) struct Journal {
    path: PathBuf,
    state: Mutex<JournalState>,
    has_saved: Condvar,
}

fn load(path: &Path) -> io::Result<Persisted> {
    if_present(fs::read(path))?.map_or(Ok(Persisted::default()), |bytes| Ok(serde_json::from_slice(&bytes)?))
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let partial = path.with_added_extension("partial");
    let mut file = File::create(&partial)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(&partial, path)?;
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

impl Journal {
    /// The file has no records of the input, so if it cannot be read the app starts without it.
    pub(super) fn open(path: PathBuf) -> Arc<Self> {
        let persisted = load(&path).unwrap_or_else(|error| {
            tracing::error!("any alerts that waited in {} are lost: {error}", path.display());
            Persisted::default()
        });
        Arc::new(Self {
            path,
            state: Mutex::new(JournalState { persisted, ..JournalState::default() }),
            has_saved: Condvar::new(),
        })
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&Persisted) -> T) -> T {
        read(&self.state.lock().persisted)
    }

    /// Does not wait for the disk.
    pub(super) fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut Persisted) -> T) -> T {
        let mut state = self.state.lock();
        state.changes += 1;
        if !state.is_saving {
            let journal = self.clone();
            state.is_saving = std::thread::Builder::new().name("alerts".into()).spawn(move || journal.save()).is_ok();
        }
        change(&mut state.persisted)
    }

    fn save(&self) {
        let mut state = self.state.lock();
        while state.saved < state.changes {
            let changes = state.changes;
            let bytes = serde_json::to_vec(&state.persisted).expect("plain data always encodes");
            if let Err(error) = MutexGuard::unlocked(&mut state, || replace(&self.path, &bytes)) {
                tracing::warn!("alerts wait in memory only, since {} cannot be written: {error}", self.path.display());
            }
            state.saved = changes;
            self.has_saved.notify_all();
        }
        state.is_saving = false;
    }

    /// Waits until the changes so far are on disk, or for `SAVE_TIMEOUT` at most.
    pub(super) fn flush(&self) {
        let mut state = self.state.lock();
        let changes = state.changes;
        self.has_saved.wait_while_for(&mut state, |state| state.saved < changes, SAVE_TIMEOUT);
    }
}
