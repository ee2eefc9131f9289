//! Distinguishes a write that a power cut interrupted from a write that was damaged later.
//!
//! The two look alike in RocksDB's log. So each synced write stores a sequence number, and is acknowledged only after a
//! file beside the log has that number too. If the database's number is lower than the file's, an acknowledged write
//! has been lost.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::codec;

/// The key under which the database stores the number of its last synced write.
pub(crate) const LAST_SYNCED: &[u8] = b"~synced";
const FILE: &str = "ACKNOWLEDGED";

pub(crate) struct Acknowledged {
    file: File,
    number: u64,
}

impl Acknowledged {
    /// Reads the last acknowledged number. `None` if the file is damaged or missing, as it is in a backup.
    pub(crate) fn read(directory: &Path) -> io::Result<Option<u64>> {
        match fs::read(directory.join(FILE)) {
            Ok(bytes) => Ok(codec::decode(&bytes).ok().map(u64::from_le_bytes)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Creates the file for a database that has just been opened, and has all writes up to `number` on disk.
    pub(crate) fn begin(directory: &Path, number: u64) -> io::Result<Self> {
        let file = File::options().write(true).create(true).truncate(false).open(directory.join(FILE))?;
        let acknowledged = Self { file, number };
        acknowledged.store()?;
        File::open(directory)?.sync_all()?;
        Ok(acknowledged)
    }

    pub(crate) fn next(&self) -> u64 {
        self.number + 1
    }

    pub(crate) fn advance(&mut self) -> io::Result<()> {
        self.number += 1;
        self.store()
    }

    /// Overwrites the number in place and at a fixed length, so that only one sector changes, and no metadata.
    fn store(&self) -> io::Result<()> {
        self.file.write_all_at(&codec::encode(&self.number.to_le_bytes()), 0)?;
        self.file.sync_data()
    }
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use super::*;
    use crate::{Access, Database, Purpose, StoreError, Writes};

    const VALUE_BYTES: usize = 50_000;

    fn put(key: &[u8]) -> Writes {
        let mut writes = Writes::default();
        writes.put(key, &vec![7u8; VALUE_BYTES]);
        writes
    }

    fn log(directory: &Path) -> PathBuf {
        let files = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
        files.filter(|path| path.extension().is_some_and(|ending| ending == "log")).max().unwrap()
    }

    /// A database with the synced writes `a` and `b`, and the unsynced write `c`.
    fn written(is_b_acknowledged: bool) -> tempfile::TempDir {
        let directory = tempfile::tempdir().unwrap();
        let database = Database::open(directory.path(), Access::CreateIfMissing, Purpose::App).unwrap();
        database.write_synced("test", put(b"a")).unwrap();
        let before = fs::read(directory.path().join(FILE)).unwrap();
        database.write_synced("test", put(b"b")).unwrap();
        database.write_unsynced("test", put(b"c")).unwrap();
        if !is_b_acknowledged {
            fs::write(directory.path().join(FILE), before).unwrap();
        }
        directory
    }

    /// Zeroes a sector in the middle of the write with this position.
    fn tear(directory: &Path, write: usize) {
        let file = File::options().write(true).open(log(directory)).unwrap();
        file.write_all_at(&[0; 512], (write * VALUE_BYTES + VALUE_BYTES / 2) as u64).unwrap();
    }

    fn keys(directory: &Path, access: Access) -> Result<String, StoreError> {
        let database = Database::open(directory, access, Purpose::App)?;
        let has = |key: &&str| database.get::<Vec<u8>>(key.as_bytes()).unwrap().is_some();
        Ok(["a", "b", "c"].into_iter().filter(has).collect())
    }

    #[test]
    fn a_torn_write_is_dropped_only_if_it_was_never_acknowledged() {
        for (is_b_acknowledged, torn, left) in
            [(true, 2, Some("ab")), (false, 1, Some("a")), (true, 1, None), (false, 0, None)]
        {
            let directory = written(is_b_acknowledged);
            tear(directory.path(), torn);
            let damaged = fs::read(log(directory.path())).unwrap();
            for access in [Access::ReadOnly, Access::Existing, Access::Existing] {
                match (keys(directory.path(), access), left) {
                    (Ok(found), Some(left)) => assert_eq!(found, left),
                    (Err(StoreError::Damaged(_)), None) => assert!(fs::read(log(directory.path())).unwrap() == damaged),
                    (found, _) => panic!("write {torn} was torn: {found:?}"),
                }
            }
        }
    }

    #[test]
    fn a_log_that_is_cut_within_an_acknowledged_write_is_refused() {
        let directory = written(true);
        let file = File::options().write(true).open(log(directory.path())).unwrap();
        file.set_len(VALUE_BYTES as u64 * 3 / 2).unwrap();
        for access in [Access::ReadOnly, Access::Existing, Access::Existing] {
            assert!(matches!(keys(directory.path(), access), Err(StoreError::Damaged(_))));
        }
    }

    #[test]
    fn without_the_file_no_write_is_dropped() {
        let directory = written(true);
        tear(directory.path(), 1);
        fs::remove_file(directory.path().join(FILE)).unwrap();
        assert!(matches!(keys(directory.path(), Access::Existing), Err(StoreError::Damaged(_))));
    }
}
