//! Marks a history that its app has left, so that it is not restored as if it were current.
//!
//! The mark is named after the latest head. So it no longer counts once the app ships to this place again.

use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use millrace_checkpoint::{Database, StoreError};
use millrace_connectors::paths;

use crate::heads::Heads;
use crate::objects::StoreConfig;
use crate::settings::HistoryConfig;
use crate::tail::{last_entry, own_entries};

const FOLDER: &str = "abandoned";
/// The app may have left the directory because its file server hangs.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Marks the app's history in this directory, unless another state has gone on with it.
pub fn abandon(directory: PathBuf, app: &str, database: &Database) -> Result<(), StoreError> {
    let own = own_entries(database)?;
    let store = StoreConfig::Directory(directory.clone());
    let config = HistoryConfig { store, address: String::new(), keep: Duration::MAX, snapshot_after: u64::MAX };
    let heads = Heads::of_app(&config, app, &directory);
    let mark = move || match directory.is_dir().then(|| heads.latest()).transpose()?.flatten() {
        None => Err(StoreError::Unavailable("it is not there".into())),
        Some(stored) if last_entry(&stored.head).is_some_and(|last| own.contains(&last)) => {
            heads.objects().put_if_absent(FOLDER, &paths::numbered(stored.serial), Vec::new()).map(drop)
        }
        Some(_) => Ok(()),
    };
    let (sender, answer) = mpsc::channel();
    // If the thread cannot start, the sender is dropped, and there is no answer.
    let _ = std::thread::Builder::new().name("abandon".into()).spawn(move || drop(sender.send(mark())));
    answer.recv_timeout(TIMEOUT).unwrap_or_else(|_| Err(StoreError::Unavailable("it does not answer".into())))
}

/// The address of the mark, if there is one that counts.
pub(crate) fn mark(heads: &Heads) -> Result<Option<String>, StoreError> {
    let Some(stored) = heads.latest()? else { return Ok(None) };
    let name = paths::numbered(stored.serial);
    Ok(heads.objects().exists(FOLDER, &name)?.then(|| format!("{}/{FOLDER}/{name}", heads.objects())))
}
