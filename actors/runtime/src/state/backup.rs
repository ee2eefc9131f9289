//! A backup is a tar file of the state's databases. Its last entry is a manifest with the hash of every other file.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};

use jiff::Timestamp;
use millrace_checkpoint::{Access, AppStore, Database, durable};
use millrace_connectors::disk::identity::if_present;
use millrace_connectors::disk::{ensure_path, sync_directory};
use millrace_connectors::fault::{Doing, Fault};
use millrace_connectors::paths;
use millrace_lookup::LookupStorage;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::errors::StartError;
use crate::{numbering, state_paths};

const FORMAT_VERSION: u32 = 1;
const MANIFEST: &str = "manifest.json";
const MAX_MANIFEST_BYTES: u64 = 64 << 20;

/// The start of 2026. A restored app's next unit number is the number of milliseconds since then. That is higher than
/// any number which the lost server, or an earlier restore, has used after the backup.
const NUMBERING_EPOCH_MILLIS: i64 = 1_767_225_600_000;
/// How many unit numbers are skipped instead, if the clock would give a number below the backup's last unit.
const SKIPPED_UNITS: u64 = 1_000_000_000;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct BackupManifest {
    format: u32,
    pub apps: BTreeMap<String, AppBackup>,
    /// The BLAKE3 hash of each file, by its path.
    files: BTreeMap<PathBuf, String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct AppBackup {
    pub last_unit: u64,
    /// Seconds since the epoch.
    pub taken_at: i64,
    /// This is set only by a restore.
    #[serde(skip)]
    pub next_unit: Option<u64>,
}

/// Copies of the databases, laid out like a state directory. They are mostly hard links, and are deleted when this is
/// dropped.
pub struct Backup {
    copies: TempDir,
    apps: BTreeMap<String, AppBackup>,
}

impl Backup {
    pub(crate) fn begin(state: &Path) -> Result<Self, Fault> {
        let scratch = paths::scratch(state);
        super::ensure_private(&scratch)?;
        let copies = TempDir::new_in(&scratch).doing("create a directory in", &scratch)?;
        ensure_path(&state_paths::app_databases(copies.path()))?;
        Ok(Self { copies, apps: BTreeMap::new() })
    }

    /// Backs up a state that no server is using.
    pub fn of_idle(state: &Path) -> Result<Self, StartError> {
        if !Database::exists(&state_paths::lookup_database(state))? {
            return Err(StartError::Failed(format!("there is no state in {}", state.display())));
        }
        let _lock = super::Lock::take(state)?;
        let mut backup = Self::begin(state)?;
        LookupStorage::open(&state_paths::lookup_database(state), Access::Existing)?.copy_to(&backup.lookups())?;
        for app in names_in(&state_paths::app_databases(state)).doing("list", state)? {
            backup.add_app(&app, &AppStore::open(&state_paths::app_database(state, &app), Access::Existing)?)?;
        }
        Ok(backup)
    }

    /// Where the copy of the lookups' database belongs.
    pub(crate) fn lookups(&self) -> PathBuf {
        state_paths::lookup_database(self.copies.path())
    }

    /// No commit may be in progress.
    pub(crate) fn add_app(&mut self, app: &str, store: &AppStore) -> Result<(), Fault> {
        store.database().copy_to(&state_paths::app_database(self.copies.path(), app))?;
        let backup =
            AppBackup { last_unit: store.next_unit()? - 1, taken_at: Timestamp::now().as_second(), next_unit: None };
        self.apps.insert(app.to_owned(), backup);
        Ok(())
    }

    pub fn write_to(self, out: impl Write) -> io::Result<()> {
        let mut archive = tar::Builder::new(out);
        let mut files = BTreeMap::new();
        let top = Path::new("");
        for database in
            self.apps.keys().map(|app| state_paths::app_database(top, app)).chain([state_paths::lookup_database(top)])
        {
            for name in names_in(&self.copies.path().join(&database))? {
                let path = database.join(name);
                let file = File::open(self.copies.path().join(&path))?;
                let mut header = header(file.metadata()?.len());
                let mut file = Hashing::new(file);
                archive.append_data(&mut header, &path, &mut file)?;
                files.insert(path, file.hash());
            }
        }
        let manifest = serde_json::to_vec_pretty(&BackupManifest { format: FORMAT_VERSION, apps: self.apps, files })?;
        archive.append_data(&mut header(manifest.len() as u64), MANIFEST, &manifest[..])?;
        archive.into_inner()?.flush()
    }
}

fn names_in(directory: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

fn header(size: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(0o600);
    header
}

struct Hashing<R>(R, blake3::Hasher);

impl<R> Hashing<R> {
    fn new(reader: R) -> Self {
        Self(reader, blake3::Hasher::new())
    }

    fn hash(&self) -> String {
        self.1.finalize().to_string()
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(buffer)?;
        self.1.update(&buffer[..read]);
        Ok(read)
    }
}

fn damaged(why: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("it is not a whole backup: {why}"))
}

/// Passes each file to `take`, which must read it to its end. Then checks all files against the manifest.
fn read(backup: impl Read, mut take: impl FnMut(&Path, &mut dyn Read) -> io::Result<()>) -> io::Result<BackupManifest> {
    let mut archive = tar::Archive::new(backup);
    let mut files = BTreeMap::new();
    for entry in archive.entries()? {
        let entry = entry.map_err(|_| damaged("it cannot be read as a tar file"))?;
        let path = entry.path()?.into_owned();
        if path == Path::new(MANIFEST) {
            let contents: BackupManifest = serde_json::from_reader(entry.take(MAX_MANIFEST_BYTES)).map_err(damaged)?;
            return match contents.format {
                FORMAT_VERSION if contents.files == files => Ok(contents),
                FORMAT_VERSION => Err(damaged("its files do not match their checksums")),
                newer => Err(io::Error::other(format!("it has format version {newer}; run a newer Millrace"))),
            };
        }
        if !path.components().all(|part| matches!(part, Component::Normal(_))) || !entry.header().entry_type().is_file()
        {
            return Err(damaged(format!("{path:?} does not belong in one")));
        }
        let mut entry = Hashing::new(entry);
        take(&path, &mut entry)?;
        files.insert(path, entry.hash());
    }
    Err(damaged("it ends before its manifest"))
}

pub fn verify_backup(backup: impl Read) -> io::Result<BackupManifest> {
    read(backup, |_, file| io::copy(file, &mut io::sink()).map(drop))
}

/// Restores a backup into a directory that has no state. Nothing appears there until the backup has been verified.
pub fn restore(backup: &Path, state: &Path) -> Result<BackupManifest, StartError> {
    let file = File::open(backup).doing("read", backup)?;
    let _lock = super::Lock::take(state)?;
    if if_present(names_in(&state_paths::app_databases(state)))
        .doing("list", state)?
        .is_some_and(|apps| !apps.is_empty())
    {
        return Err(StartError::Unfit(format!("{} holds a state already; move it away first", state.display())));
    }
    let unpacked = Backup::begin(state)?.copies;
    let unpack = |path: &Path, content: &mut dyn Read| {
        let path = unpacked.path().join(path);
        ensure_path(path.parent().unwrap_or(&path)).map_err(io::Error::other)?;
        let mut file = File::create_new(&path)?;
        io::copy(content, &mut file)?;
        file.sync_all()?;
        File::open(path.parent().unwrap_or(&path))?.sync_all()
    };
    let mut contents = read(io::BufReader::new(file), unpack).doing("restore", backup)?;
    let by_clock = u64::try_from(Timestamp::now().as_millisecond() - NUMBERING_EPOCH_MILLIS).unwrap_or(0);
    for (app, AppBackup { next_unit, .. }) in &mut contents.apps {
        let store = AppStore::open(&state_paths::app_database(unpacked.path(), app), Access::Existing)?;
        let next = store.next_unit()?;
        let skipped = by_clock.checked_sub(next).unwrap_or(SKIPPED_UNITS);
        store.skip_units(skipped)?;
        numbering::skip_numbers(&store, skipped)?;
        *next_unit = Some(store.next_unit()?);
        // The app starts paused, because its lookups and input must be brought up to date before any waiting file is
        // read.
        super::set_paused(app, state, true)?;
    }
    // The apps are moved last, so an interrupted restore leaves no state and can be run again.
    for place in [state_paths::lookup_database, state_paths::app_databases] {
        if_present(fs::remove_dir_all(place(state))).doing("delete", &place(state))?;
        super::ensure_private(&place(unpacked.path()))?;
        durable("restore", || fs::rename(place(unpacked.path()), place(state))).doing("create", &place(state))?;
        sync_directory(state)?;
    }
    Ok(contents)
}
