//! A correction on disk. `rerun` prepares it in a directory that is named after the unit that it is to become, and the
//! app commits it from there. Afterwards the rerun's trail and ledger stay, which have the rows and books that now hold.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use bincode::{Decode, Encode};
use millrace_checkpoint::codec::Format;
use millrace_checkpoint::{AppStore, Correction, LedgerEntry, Postings, codec, durable};
use millrace_connectors::disk::identity::if_present;
use millrace_connectors::disk::{ensure_path, frames, sync_directory};
use millrace_connectors::fault::{Doing, Fault};
use millrace_connectors::paths;

use crate::plan::AppPlan;
use crate::snapshots::{self, UnitDirectory, remove_tree};
use crate::state_paths;

#[derive(Encode, Decode)]
#[bincode(decode_context = "Format")]
pub(crate) struct Manifest {
    pub(crate) correction: Correction,
    /// The fingerprint of the app that has made it.
    pub(crate) rules: u64,
    /// Whether it replaces the state of the steps.
    pub(crate) has_steps: bool,
    /// By how much the rerun's books differ from those that held so far.
    pub(crate) postings: Postings,
}

pub(crate) struct CorrectionDirectory(pub(crate) PathBuf);

impl CorrectionDirectory {
    pub(crate) fn of_unit(state: &Path, app: &str, unit: u64) -> Self {
        Self(state_paths::corrections(state, app).join(paths::numbered(unit)))
    }

    /// Everything that is needed only until the commit.
    pub(crate) fn work(&self) -> PathBuf {
        self.0.join("work")
    }

    /// The state directory of the rerun.
    pub(crate) fn state(&self) -> PathBuf {
        self.work().join("state")
    }

    /// The rows to send to this sink, as a spool.
    pub(crate) fn rows(&self, sink: &str) -> PathBuf {
        self.work().join(format!("{sink}.rows"))
    }

    pub(crate) fn trail(&self) -> PathBuf {
        self.0.join("trail")
    }

    /// The rerun's ledger entries, each after its length.
    fn ledger(&self) -> PathBuf {
        self.0.join("ledger")
    }

    pub(crate) fn write_ledger(&self, entries: &[LedgerEntry]) -> Result<(), Fault> {
        let write = || {
            let mut file = BufWriter::new(File::create(self.ledger())?);
            for bytes in entries.iter().map(codec::encode) {
                file.write_all(&frames::length_of(&bytes))?;
                file.write_all(&bytes)?;
            }
            file.into_inner()?.sync_all()
        };
        write().doing("write", &self.ledger())
    }

    /// The rerun's entries, oldest first. There are none if the correction has expired.
    pub(crate) fn read_ledger(&self) -> Result<Vec<LedgerEntry>, Fault> {
        let bytes = if_present(fs::read(self.ledger())).doing("read", &self.ledger())?.unwrap_or_default();
        let mut rest = &bytes[..];
        let mut entries = Vec::new();
        let mut frame = Vec::new();
        while !rest.is_empty() {
            frames::read(&mut rest, &mut frame).doing("read", &self.ledger())?;
            entries.push(codec::decode(&frame)?);
        }
        Ok(entries)
    }

    fn manifest(&self) -> PathBuf {
        self.work().join("manifest")
    }

    /// The rerun's snapshots. They get the second name once the app's own are gone.
    fn snapshots(&self) -> [PathBuf; 2] {
        ["snapshots", "snapshots.moving"].map(|name| self.0.join(name))
    }

    /// Completes a correction that was prepared in this directory, and gives it the name of its unit.
    pub(crate) fn seal(&self, app: &str, manifest: &Manifest, sealed: &Self) -> Result<(), Fault> {
        let [snapshots, _] = self.snapshots();
        let moves = [
            (state_paths::trail(&self.state(), app), self.trail()),
            (state_paths::snapshots(&self.state(), app), snapshots),
        ];
        for (from, to) in moves {
            ensure_path(&from)?;
            fs::rename(&from, &to).doing("create", &to)?;
        }
        fs::write(self.manifest(), codec::encode(manifest)).doing("write", &self.manifest())?;
        sync_directory(&self.0)?;
        remove_tree(&sealed.0)?;
        durable("seal_correction", || fs::rename(&self.0, &sealed.0)).doing("create", &sealed.0)?;
        sync_directory(sealed.0.parent().unwrap_or(&sealed.0))
    }

    pub(crate) fn read_manifest(&self) -> Result<Option<Manifest>, Fault> {
        let bytes = if_present(fs::read(self.manifest())).doing("read", &self.manifest())?;
        Ok(bytes.map(|bytes| codec::decode(&bytes)).transpose()?)
    }

    /// The app's snapshots after `first_unit` have the state before the correction, so the rerun's take their place.
    fn hand_over_snapshots(&self, directory: &Path, first_unit: u64) -> Result<(), Fault> {
        let [waiting, moving] = self.snapshots();
        if waiting.exists() {
            snapshots::list(directory)?
                .iter()
                .filter(|old| old.unit > first_unit)
                .try_for_each(UnitDirectory::delete)?;
            durable("adopt_snapshots", || fs::rename(&waiting, &moving)).doing("create", &moving)?;
            sync_directory(&self.0)?;
        }
        for snapshot in snapshots::list(&moving)?.iter().filter(|new| new.unit > first_unit) {
            let path = directory.join(paths::numbered(snapshot.unit));
            ensure_path(directory)?;
            durable("adopt_snapshots", || fs::rename(&snapshot.path, &path)).doing("create", &path)?;
            sync_directory(directory)?;
        }
        remove_tree(&moving)
    }
}

/// The folders with the ledgers and the trails of the corrections before `next_unit`. Their files no longer change, and
/// belong into every backup and history.
pub(crate) fn lasting_folders(corrections: &Path, next_unit: u64) -> Result<Vec<PathBuf>, Fault> {
    let committed = snapshots::list(corrections)?.into_iter().filter(|found| found.unit < next_unit);
    Ok(committed.flat_map(|found| [CorrectionDirectory(found.path.clone()).trail(), found.path]).collect())
}

/// Finishes on disk the corrections that have committed. Deletes those that never will, and those that have expired.
pub(crate) fn tidy(app: &AppPlan, state: &Path, store: &AppStore, now: i64) -> Result<(), Fault> {
    let next_unit = store.next_unit()?;
    for found in snapshots::list(&state_paths::corrections(state, &app.name))?.iter().filter(|it| it.unit < next_unit) {
        let directory = CorrectionDirectory(found.path.clone());
        let entry = store.entry(found.unit)?;
        let Some((entry, correction)) = entry.as_ref().and_then(|entry| Some((entry, entry.correction.as_ref()?)))
        else {
            found.delete()?;
            continue;
        };
        if directory.work().exists() {
            if !app.graph.stateful_steps().is_empty() {
                directory.hand_over_snapshots(&state_paths::snapshots(state, &app.name), correction.first_unit)?;
            }
            remove_tree(&directory.work())?;
        }
        if store.retention_clock(now)?.age(entry.unit, entry.committed_at) >= app.trail_keep() {
            found.delete()?;
        }
    }
    Ok(())
}
