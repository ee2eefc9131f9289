//! Commits a log's heads in the store itself, as a cluster commits them in etcd.
//!
//! Each head is an object with the next serial number, and is created only if that name is free. So of two servers that
//! continue the same head, only one succeeds.

use std::path::Path;
use std::sync::Arc;

use millrace_checkpoint::{StoreError, codec};
use millrace_connectors::paths;
use serde::{Deserialize, Serialize};

use crate::head::Head;
use crate::log::Log;
use crate::objects::Objects;
use crate::retention::Retention;
use crate::settings::HistoryConfig;

const HEADS: &str = "heads";
/// A listing may miss an object that is created while it runs. It then finds the one before, which is still there.
const KEPT_HEADS: u64 = 2;

/// Its JSON is stored.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct StoredHead {
    /// Heads are numbered from 1.
    pub(crate) serial: u64,
    /// Microseconds since the epoch.
    pub(crate) shipped_at: i64,
    pub(crate) head: Head,
    pub(crate) retention: Retention,
}

/// One database's part of a history.
#[derive(Clone)]
pub(crate) struct Heads {
    pub(crate) log: Log,
    pub(crate) config: HistoryConfig,
}

impl Heads {
    pub(crate) fn of_app(config: &HistoryConfig, app: &str, scratch: &Path) -> Self {
        Self::new(config, format!("apps/{app}"), scratch)
    }

    pub(crate) fn of_lookups(config: &HistoryConfig, scratch: &Path) -> Self {
        Self::new(config, "lookups".into(), scratch)
    }

    fn new(config: &HistoryConfig, root: String, scratch: &Path) -> Self {
        let objects = Arc::new(Objects::new(config.store.clone(), root, scratch));
        Self {
            log: Log { objects, folder: "log".into(), snapshot_after: config.snapshot_after },
            config: config.clone(),
        }
    }

    pub(crate) fn objects(&self) -> &Objects {
        &self.log.objects
    }

    fn serials(&self) -> Result<Vec<u64>, StoreError> {
        Ok(self.objects().list(HEADS)?.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// `None` if nothing has been shipped to this place.
    pub(crate) fn latest(&self) -> Result<Option<StoredHead>, StoreError> {
        if let Some(directory) = self.config.directory().filter(|directory| !directory.is_dir()) {
            return Err(StoreError::Unavailable(format!(
                "the history's directory {} is missing. Mount it, or create it for a new history",
                directory.display()
            )));
        }
        let Some(serial) = self.serials()?.into_iter().max() else { return Ok(None) };
        let name = paths::numbered(serial);
        let damaged = |why: String| StoreError::Unavailable(format!("{}/{HEADS}/{name}: {why}", self.objects()));
        let bytes = self.objects().get_small(HEADS, &name)?;
        let json: String = codec::decode(&bytes).map_err(|error| damaged(error.to_string()))?;
        serde_json::from_str(&json).map_err(|error| damaged(error.to_string()))
    }

    /// The commit point. Returns false if another head has this serial or a later one, or if the previous head has gone.
    /// After an error the outcome is unknown, and [`Self::latest`] tells.
    pub(crate) fn commit(&self, stored: &StoredHead) -> Result<bool, StoreError> {
        let json = serde_json::to_string(stored).expect("a head is plain data");
        if !self.objects().put_if_absent(HEADS, &paths::numbered(stored.serial), codec::encode(&json))? {
            return Ok(false);
        }
        // The name is also free for a server that has slept for so long that its successor has deleted this head.
        let serials = self.serials()?;
        let follows = stored.serial == 1 || serials.contains(&(stored.serial - 1));
        if !follows || serials.iter().any(|serial| *serial > stored.serial) {
            return Ok(false);
        }
        for old in serials.into_iter().filter(|serial| serial + KEPT_HEADS <= stored.serial) {
            // The next commit tries again.
            let _ = self.objects().delete(HEADS, &paths::numbered(old));
        }
        Ok(true)
    }
}
