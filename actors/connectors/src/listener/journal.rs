//! A write-ahead log of the records from a socket or standard input, so that they survive a kill of the process.
//!
//! Nothing is synced, because the kernel keeps what was written even if the process dies. The next start moves the
//! uncommitted entries into the app's state, and deletes the files.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_checkpoint::{AppStore, fail_point};
use millrace_formats::Framed;

use super::ReceiveBuffer;
use super::receive_buffer::{StoredBatch, persisted_key, stored_batch};
use crate::disk::entries;
use crate::disk::identity::if_present;
use crate::fault::{Doing, Fault};
use crate::{connector_state, paths};

/// A new file is started at this size, so that old files can be deleted when their records have committed.
const FILE_BYTES: usize = 4 << 20;
pub const DIRECTORY: &str = "received";

/// A shard's journal is on the shared file system, where the next node that runs the shard finds it.
pub fn directory_in(workplace: &Path) -> PathBuf {
    paths::staging(workplace).join(DIRECTORY)
}

/// Moves the uncommitted records of an earlier run into the state. Batches keep their numbers, so this can be repeated.
pub fn recover(directory: &Path, store: &AppStore) -> Result<(), Fault> {
    for entry in if_present(fs::read_dir(directory)).doing("list", directory)?.into_iter().flatten() {
        let path = entry.doing("list", directory)?.path();
        let Some(source) = path.file_stem().and_then(|stem| stem.to_str()) else { continue };
        // A node that has lost its shard may still delete its files.
        let Some((batches, torn_bytes)) =
            if_present(entries::read::<(u64, StoredBatch)>(&path)).doing("read", &path)?
        else {
            continue;
        };
        if torn_bytes > 0 {
            tracing::warn!("the last {torn_bytes} bytes that the source `{source}` had read were not written whole");
        }
        let committed = ReceiveBuffer::committed(source, store)?;
        let waiting = batches.iter().filter(|(number, _)| *number >= committed);
        let changes = waiting.map(|(number, batch)| connector_state::put(persisted_key(source, Some(*number)), batch));
        store.change_notes(&Vec::from_iter(changes))?;
        fail_point("journal.parked", source);
        if_present(fs::remove_file(&path)).doing("delete", &path)?;
    }
    Ok(())
}

/// One source's files, each named `<source>.<number of its first batch>`.
pub(super) struct Journal {
    directory: PathBuf,
    source: String,
    /// Each file's path, and the number after its last batch.
    files: VecDeque<(PathBuf, u64)>,
    /// The last file and its size, while it is open for writing.
    open: Option<(File, usize)>,
}

impl Journal {
    pub(super) fn new(directory: &Path, source: &str) -> Self {
        Self { directory: directory.to_owned(), source: source.to_owned(), files: VecDeque::new(), open: None }
    }

    fn create(&mut self, first: u64) -> io::Result<File> {
        match fs::create_dir(&self.directory) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        let path = self.directory.join(format!("{}.{first}", self.source));
        let file = File::create(&path)?;
        // If the first write to this path has failed, the path is in the list already.
        self.files.retain(|(known, _)| *known != path);
        self.files.push_back((path, first));
        Ok(file)
    }

    /// Writes the batches in one system call. After an error, the next call starts a new file.
    pub(super) fn write(&mut self, batches: &[(u64, Arc<Framed>)]) -> Result<(), Fault> {
        let (Some((first, _)), Some((last, _))) = (batches.first(), batches.last()) else { return Ok(()) };
        let mut bytes = Vec::new();
        for (number, batch) in batches {
            entries::append(&(number, stored_batch(batch)), &mut bytes);
        }
        let (mut file, size) = match self.open.take() {
            Some(open) => open,
            None => (self.create(*first).doing("create a file in", &self.directory)?, 0),
        };
        let (path, end) = self.files.back_mut().expect("the open file is the last");
        file.write_all(&bytes).doing("write", path)?;
        *end = last + 1;
        self.open = Some((file, size + bytes.len())).filter(|(_, size)| *size < FILE_BYTES);
        Ok(())
    }

    pub(super) fn close_file(&mut self) {
        self.open = None;
    }

    /// Forgets and returns the closed files whose batches are all below `end`. The caller deletes them.
    pub(super) fn take_committed_files(&mut self, end: u64) -> Vec<PathBuf> {
        let closed = self.files.len() - usize::from(self.open.is_some());
        let spent = self.files.iter().take(closed).take_while(|(_, its_end)| *its_end <= end).count();
        self.files.drain(..spent).map(|(path, _)| path).collect()
    }
}
