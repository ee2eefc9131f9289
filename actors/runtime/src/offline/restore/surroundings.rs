//! What an app's directories tell about the time after the state that is being restored.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use millrace_checkpoint::{AppStore, Digest, FileIdentity};
use millrace_connectors::disk::identity::{Start, identify};
use millrace_connectors::fault::{Doing, Fault};
use millrace_connectors::publishing::staging::OutputLock;

use crate::errors::{StartError, counted};
use crate::plan::AppPlan;

/// Refuses while a server runs the app. If its state has been moved or deleted, it would write into the restored one.
pub(super) fn check_stopped(app: &AppPlan) -> Result<(), StartError> {
    let output = OutputLock::is_held(&app.workplace).then(|| app.workplace.clone());
    match output.or_else(|| app.sources.iter().find_map(|source| source.config.locked_directory(app))) {
        None => Ok(()),
        Some(directory) => Err(StartError::Failed(format!(
            "a server is still running the app `{}`, and holds its lock in {}. Stop that server first. A rehearsal \
             needs input and output directories of its own",
            app.name,
            directory.display(),
        ))),
    }
}

/// The files in the ledgers of all apps that are restored. Apps may share an archive.
#[derive(Default)]
pub(super) struct KnownFiles {
    pub(super) digests: HashSet<Digest>,
    by_inode: HashMap<u64, FileIdentity>,
    /// The ledgers may have forgotten the files from before this time, in seconds since the epoch.
    forgotten_until: Option<i64>,
}

impl KnownFiles {
    pub(super) fn add(&mut self, store: &AppStore) -> Result<(), Fault> {
        let mut oldest = None;
        store.ledger(u64::MAX, |entry| {
            oldest = Some(entry.committed_at / 1_000_000);
            if let Some(input) = entry.input.filter(|input| input.offset.is_none() && !input.is_member()) {
                self.digests.insert(input.identity.digest);
                self.by_inode.entry(input.identity.inode).or_insert(input.identity);
            }
            ControlFlow::Continue(())
        })?;
        if store.oldest_unit()? > 1 {
            self.forgotten_until = self.forgotten_until.max(oldest);
        }
        Ok(())
    }

    fn has(&self, path: &Path) -> std::io::Result<bool> {
        let Some(found) = identify(path)? else { return Ok(true) };
        match self.by_inode.get(&found.inode) {
            _ if self.digests.contains(&found.digest) => Ok(true),
            // Its sender may have appended to it in the archive.
            Some(read) if read.size > 0 => Ok(Start::of(&File::open(path)?, read.size).digest()? == read.digest),
            _ => Ok(false),
        }
    }

    /// Describes the other files that the app has archived since this time, which is in microseconds since the epoch.
    pub(super) fn others_since(&self, app: &AppPlan, time: i64) -> Result<Option<String>, Fault> {
        let mut unknown = Vec::<PathBuf>::new();
        for source in &app.sources {
            for (path, metadata) in source.config.archived_since(app, time)? {
                let may_be_forgotten = self.forgotten_until.is_some_and(|until| metadata.mtime() < until);
                if !may_be_forgotten && !self.has(&path).doing("read", &path)? {
                    unknown.push(path);
                }
            }
        }
        unknown.sort();
        unknown.dedup();
        Ok(unknown.first().map(|first| format!("{}, such as {first:?}", counted(unknown.len() as u64, "later file"))))
    }
}
