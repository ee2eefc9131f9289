//! A file that exists while an app runs, and lists its units in flight. If it exists at a start, the last run was
//! killed or has crashed.
//!
//! Each unit has a slot, which is written once when the unit begins and once when it ends. Neither write is synced: the
//! kernel keeps them if the process dies, and after a power cut the list may be incomplete.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use bincode::{BorrowDecode, Encode};
use millrace_checkpoint::codec;
use millrace_connectors::disk::identity::{FileVersion, Stat, if_present};
use millrace_connectors::fault::{Doing, Fault};
use parking_lot::Mutex;

/// Enough for the longest path of Linux. A slot starts with the length of its entry, which is 0 while it is free.
const SLOT_BYTES: usize = 4096 + 128;

#[derive(Encode, BorrowDecode)]
struct Entry<'a> {
    path: &'a [u8],
    inode: u64,
    size: u64,
    changed_at: i128,
    earlier_crashes: u32,
}

/// A file that was in flight when the last run crashed.
pub(crate) struct InterruptedFile {
    pub(crate) file: FileVersion,
    /// At how many crashes in a row it was in flight.
    pub(crate) crashes: u32,
}

#[derive(Default)]
struct Slots {
    free: Vec<usize>,
    count: usize,
}

pub(crate) struct RunMarker {
    path: PathBuf,
    /// This is `None` if the last run has ended cleanly.
    interrupted: Option<Vec<InterruptedFile>>,
    file: OnceLock<File>,
    slots: Mutex<Slots>,
}

/// The marker lists a file until this is dropped.
pub(crate) struct RunMarkerEntry {
    marker: Arc<RunMarker>,
    slot: usize,
}

fn read_slot(slot: &[u8]) -> Option<InterruptedFile> {
    let (length, rest) = slot.split_first_chunk()?;
    let entry = rest.get(..usize::from(u16::from_le_bytes(*length)))?;
    let Entry { path, inode, size, changed_at, earlier_crashes } = codec::decode(entry).ok()?;
    let file = FileVersion { path: OsStr::from_bytes(path).into(), stat: Stat { inode, size, changed_at } };
    Some(InterruptedFile { file, crashes: earlier_crashes.saturating_add(1) })
}

impl RunMarker {
    pub(super) fn open(path: PathBuf) -> Result<Arc<Self>, Fault> {
        let interrupted = if_present(fs::read(&path)).doing("read", &path)?.map(|slots| {
            let mut interrupted = Vec::from_iter(slots.chunks(SLOT_BYTES).filter_map(read_slot));
            interrupted.sort_by(|one, other| one.file.path.cmp(&other.file.path));
            interrupted
        });
        Ok(Arc::new(Self { path, interrupted, file: OnceLock::new(), slots: Mutex::default() }))
    }

    pub(super) fn has_ended_uncleanly(&self) -> bool {
        self.interrupted.is_some()
    }

    pub(crate) fn interrupted(&self) -> &[InterruptedFile] {
        self.interrupted.as_deref().unwrap_or_default()
    }

    /// If the process ends between this call and [`Self::end`], that counts as a crash.
    pub(super) fn begin(&self) -> io::Result<()> {
        let file = File::create(&self.path)?;
        self.file.get_or_init(|| file);
        self.sync_name()
    }

    pub(super) fn end(&self) -> io::Result<()> {
        if_present(fs::remove_file(&self.path))?.map_or(Ok(()), |()| self.sync_name())
    }

    fn sync_name(&self) -> io::Result<()> {
        File::open(self.path.parent().unwrap_or(&self.path))?.sync_all()
    }

    pub(crate) fn add(self: &Arc<Self>, file: &FileVersion) -> RunMarkerEntry {
        let slot = {
            let Slots { free, count } = &mut *self.slots.lock();
            free.pop().unwrap_or_else(|| std::mem::replace(count, *count + 1))
        };
        let Stat { inode, size, changed_at } = file.stat;
        let earlier_crashes = self
            .interrupted()
            .iter()
            .find(|interrupted| interrupted.file == *file)
            .map_or(0, |interrupted| interrupted.crashes);
        let path = file.path.as_os_str().as_bytes();
        self.write(slot, &codec::encode(&Entry { path, inode, size, changed_at, earlier_crashes }));
        RunMarkerEntry { marker: self.clone(), slot }
    }

    fn write(&self, slot: usize, entry: &[u8]) {
        let bytes = [&(entry.len() as u16).to_le_bytes(), entry].concat();
        if let Some(file) = self.file.get().filter(|_| bytes.len() <= SLOT_BYTES) {
            // An error only leaves a name out of an alert, which is no reason to stop the unit.
            let _ = file.write_all_at(&bytes, (slot * SLOT_BYTES) as u64);
        }
    }
}

impl Drop for RunMarkerEntry {
    fn drop(&mut self) {
        self.marker.write(self.slot, &[]);
        self.marker.slots.lock().free.push(self.slot);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unclean_ends_are_counted_for_each_file_for_as_long_as_it_stays_in_flight() {
        let directory = tempfile::tempdir().unwrap();
        let open = || RunMarker::open(directory.path().join("record")).unwrap();
        let file = |name: &str| FileVersion { path: name.into(), stat: Stat::default() };
        let die_with = |names: &[&str]| {
            let marker = open();
            marker.begin().unwrap();
            drop(marker.add(&file("done")));
            names.iter().for_each(|name| std::mem::forget(marker.add(&file(name))));
            drop(marker.add(&file("done too")));
            Vec::from_iter(
                open()
                    .interrupted()
                    .iter()
                    .map(|interrupted| format!("{} {}", interrupted.file.path.display(), interrupted.crashes)),
            )
        };
        assert!(!open().has_ended_uncleanly());
        assert_eq!(die_with(&["b", "a"]), ["a 1", "b 1"]);
        assert_eq!(die_with(&["b", "c"]), ["b 2", "c 1"]);
        assert_eq!(die_with(&["a", "b"]), ["a 1", "b 3"]);
        assert!(die_with(&[]).is_empty() && open().has_ended_uncleanly());
        open().end().unwrap();
        assert!(!open().has_ended_uncleanly());
    }
}
