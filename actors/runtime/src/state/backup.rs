//! A backup is a tar file of the state's databases, trails, corrections and spools. Its last entry is a manifest with
//! the hash of every other file.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};

use jiff::Timestamp;
use millrace_checkpoint::{Access, AppStore, Database, StoreError};
use millrace_connectors::connector_state;
use millrace_connectors::disk::ensure_path;
use millrace_connectors::disk::identity::if_present;
use millrace_connectors::fault::{Doing, Fault};
use millrace_lookup::LookupStorage;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::unpacked::{Unpacked, apps_in, scratch_state};
use crate::errors::StartError;
use crate::trail::{self, CommittedFile};
use crate::{correction, numbering, spool, state_paths};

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
    growing: Vec<GrowingFile>,
}

/// A file of which the backup gets the committed part, while the app goes on writing to it.
struct GrowingFile {
    /// Its path in the backup.
    path: PathBuf,
    /// A spool, which may be on another file system. Any other file has a hard link at its path among the copies.
    open: Option<File>,
    length: u64,
}

impl Backup {
    pub(crate) fn begin(state: &Path) -> Result<Self, Fault> {
        Ok(Self { copies: scratch_state(state)?, apps: BTreeMap::new(), growing: Vec::new() })
    }

    /// Backs up a state that no server is using.
    pub fn of_idle(state: &Path) -> Result<Self, StartError> {
        if !Database::exists(&state_paths::lookup_database(state))? {
            return Err(StartError::Failed(format!("there is no state in {}", state.display())));
        }
        let _lock = super::Lock::take(state)?;
        let mut backup = Self::begin(state)?;
        LookupStorage::open(&state_paths::lookup_database(state), Access::Existing)?.copy_to(&backup.lookups())?;
        for app in apps_in(state)? {
            backup.add_app(
                &app,
                &AppStore::open(&state_paths::app_database(state, &app), Access::Existing)?,
                state,
                None,
            )?;
        }
        Ok(backup)
    }

    /// Where the copy of the lookups' database belongs.
    pub(crate) fn lookups(&self) -> PathBuf {
        state_paths::lookup_database(self.copies.path())
    }

    /// Adds the first `length` bytes of a file below `state`.
    fn link(&mut self, state: &Path, file: &Path, length: u64) -> Result<(), Fault> {
        let path = file.strip_prefix(state).expect("the file is below the state").to_owned();
        let copy = self.copies.path().join(&path);
        ensure_path(copy.parent().unwrap_or(&copy))?;
        fs::hard_link(file, &copy).doing("link", file)?;
        self.growing.push(GrowingFile { path, open: None, length });
        Ok(())
    }

    /// No commit may be in progress. With the app's `output` directory, the backup gets its gathered rows too.
    pub(crate) fn add_app(
        &mut self,
        app: &str,
        store: &AppStore,
        state: &Path,
        output: Option<&Path>,
    ) -> Result<(), Fault> {
        store.database().copy_to(&state_paths::app_database(self.copies.path(), app))?;
        let top = Path::new("");
        let trail = state_paths::trail(state, app);
        for CommittedFile { name, length, .. } in trail::committed_files(&trail, store)? {
            self.link(state, &trail.join(name), length)?;
        }
        for folder in correction::lasting_folders(&state_paths::corrections(state, app), store.next_unit()?)? {
            for entry in if_present(fs::read_dir(&folder)).doing("list", &folder)?.into_iter().flatten() {
                let entry = entry.doing("list", &folder)?;
                let metadata = entry.metadata().doing("look at", &entry.path())?;
                if metadata.is_file() {
                    self.link(state, &entry.path(), metadata.len())?;
                }
            }
        }
        for (spool, length) in
            output.map(|output| spool::committed_files(output, store)).transpose()?.unwrap_or_default()
        {
            // The app itself reports a spool that is missing or short.
            let open = if_present(File::open(&spool)).doing("read", &spool)?;
            if open.as_ref().is_some_and(|file| file.metadata().is_ok_and(|found| found.len() >= length)) {
                let path = state_paths::backed_up_spools(top, app).join(spool.file_name().unwrap_or_default());
                self.growing.push(GrowingFile { path, open, length });
            }
        }
        let backup =
            AppBackup { last_unit: store.next_unit()? - 1, taken_at: Timestamp::now().as_second(), next_unit: None };
        self.apps.insert(app.to_owned(), backup);
        Ok(())
    }

    pub fn write_to(self, out: impl Write) -> io::Result<()> {
        let mut archive = tar::Builder::new(out);
        let mut files = BTreeMap::new();
        let mut append = |path: PathBuf, file: File, length: u64| {
            let mut file = Hashing::new(file.take(length));
            archive.append_data(&mut header(length), &path, &mut file)?;
            files.insert(path, file.hash());
            io::Result::Ok(())
        };
        let top = Path::new("");
        for database in
            self.apps.keys().map(|app| state_paths::app_database(top, app)).chain([state_paths::lookup_database(top)])
        {
            for entry in fs::read_dir(self.copies.path().join(&database))? {
                let entry = entry?;
                if entry.file_type()?.is_file() {
                    append(database.join(entry.file_name()), File::open(entry.path())?, entry.metadata()?.len())?;
                }
            }
        }
        for GrowingFile { path, open, length } in self.growing {
            let file = open.map_or_else(|| File::open(self.copies.path().join(&path)), Ok)?;
            append(path, file, length)?;
        }
        let manifest = serde_json::to_vec_pretty(&BackupManifest { format: FORMAT_VERSION, apps: self.apps, files })?;
        archive.append_data(&mut header(manifest.len() as u64), MANIFEST, &manifest[..])?;
        archive.into_inner()?.flush()
    }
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

/// Unpacks and verifies a backup, for a directory that has no state.
pub(crate) fn unpack(backup: &Path, state: &Path) -> Result<(Unpacked, BackupManifest), StartError> {
    let file = File::open(backup).doing("read", backup)?;
    let unpacked = Unpacked::begin(state)?;
    if !unpacked.present.is_empty() {
        return Err(unpacked.refusal());
    }
    let unpack = |path: &Path, content: &mut dyn Read| {
        let path = unpacked.path().join(path);
        ensure_path(path.parent().unwrap_or(&path)).map_err(io::Error::other)?;
        let mut file = File::create_new(&path)?;
        io::copy(content, &mut file)?;
        file.sync_all()?;
        File::open(path.parent().unwrap_or(&path))?.sync_all()
    };
    let contents = read(io::BufReader::new(file), unpack).doing("restore", backup)?;
    Ok((unpacked, contents))
}

/// Moves a backup's state past every unit number and sequence number that may have been used since.
pub(crate) fn skip_used_numbers(store: &AppStore) -> Result<(), StoreError> {
    let by_clock = u64::try_from(Timestamp::now().as_millisecond() - NUMBERING_EPOCH_MILLIS).unwrap_or(0);
    let skipped = by_clock.checked_sub(store.next_unit()?).unwrap_or(SKIPPED_UNITS);
    store.skip_units(skipped)?;
    store.change_notes(&[connector_state::put(connector_state::RESTORED.to_vec(), &())])?;
    numbering::skip_numbers(store, skipped)
}

/// Restores only the state of a backup, and leaves the apps paused.
pub fn restore(backup: &Path, state: &Path) -> Result<BackupManifest, StartError> {
    let (unpacked, mut contents) = unpack(backup, state)?;
    for (app, AppBackup { next_unit, .. }) in &mut contents.apps {
        let store = AppStore::open(&state_paths::app_database(unpacked.path(), app), Access::Existing)?;
        skip_used_numbers(&store)?;
        *next_unit = Some(store.next_unit()?);
        // The app starts paused, because its lookups and input must be brought up to date before any waiting file is
        // read.
        super::set_paused(app, state, true)?;
    }
    unpacked.install()?;
    Ok(contents)
}
