//! Brings back the files that were lost with a disk, and leaves alone those that were not.
//!
//! A missing file may also have been published, or taken by a consumer. Two things tell which directories have
//! survived. The mark in the staging directory says up to which unit that directory knows what became of each file. And
//! the index has the identity of each sink's directory.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use millrace_checkpoint::{AppStore, StoreError, durable};
use millrace_connectors::api::AppView;
use millrace_connectors::disk::{ensure_path, sync_directory};
use millrace_connectors::fault::{Doing, Fault};
use millrace_connectors::paths;
use millrace_connectors::publishing::staging::{self, Stamp};

use super::index::{self, GrowingFile, PROGRESS, Piece, Progress, ShippedOutput};
use super::{FilePlaces, transfer, unavailable};
use crate::objects::Objects;

#[derive(Default)]
pub struct RestoredFiles {
    /// The output files that are published again, or will be at the next start. A consumer may have had any of them
    /// just before the loss.
    pub published: Vec<PathBuf>,
}

/// A file to bring back.
struct Wanted {
    path: PathBuf,
    length: u64,
    modified: Option<SystemTime>,
    /// The key and the object of each piece.
    pieces: Vec<(Vec<u8>, String)>,
}

impl Wanted {
    /// Its name until it is whole. Consumers ignore it, and a repeated restore overwrites it.
    fn partial(&self) -> PathBuf {
        let hash = blake3::hash(self.path.file_name().unwrap_or_default().as_bytes()).to_hex();
        self.path.with_file_name(format!(".{}.restoring", &hash[..32]))
    }
}

fn length_of(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|found| found.len())
}

fn check_relative(name: &Path) -> Result<(), Fault> {
    match name.components().all(|part| matches!(part, Component::Normal(_))) {
        true => Ok(()),
        false => Err(Fault::Fatal(format!("the history names the file {name:?}, which is outside its directory"))),
    }
}

/// What is left of an app's output.
struct Remains<'a> {
    app: &'a dyn AppView,
    /// `None` if the staging directory is lost.
    marked: Option<u64>,
    unfinished: BTreeSet<u64>,
    progress: Progress,
}

impl Remains<'_> {
    /// Whether the staging directory has lacked this unit's files only since they were published.
    fn knows(&self, unit: u64) -> bool {
        self.marked.is_some_and(|marked| unit <= marked)
    }

    /// Where the file must be put, if anywhere.
    fn place_for(&self, output: &ShippedOutput) -> Option<PathBuf> {
        let is_unfinished = self.unfinished.contains(&output.unit);
        let staged = output.staged(self.app);
        if is_unfinished && length_of(&staged) == Some(output.bytes) {
            return None;
        }
        let Some(published) = output.published(self.app) else {
            // The destination recognises a unit that it has had.
            return Some(staged).filter(|_| is_unfinished && !self.knows(output.unit));
        };
        let known = self.progress.tables.get(&output.table).copied().flatten();
        let has_survived = output.table.identify(self.app).is_some_and(|now| known.is_none_or(|known| known == now));
        match (is_unfinished, length_of(&published)) {
            (true, Some(length)) if length == output.bytes => None,
            (true, _) => Some(staged).filter(|_| !(has_survived && self.knows(output.unit))),
            (false, Some(_)) => None,
            (false, None) => {
                let is_old_copy = self.marked.is_some() && !self.knows(output.unit);
                Some(published).filter(|_| !has_survived || is_old_copy)
            }
        }
    }
}

fn lost_outputs(remains: &Remains, store: &AppStore, restored: &mut RestoredFiles) -> Result<Vec<Wanted>, Fault> {
    let mut outputs = Vec::new();
    index::each_output(store.database(), |key, output| {
        outputs.extend(remains.place_for(&output).map(|path| (key, output, path)));
    })?;
    let mut wanted = Vec::new();
    for (key, output, path) in outputs {
        check_relative(&Path::new(&output.table.sink).join(output.file.as_deref().unwrap_or_default()))?;
        restored.published.extend(output.published(remains.app));
        wanted.push(Wanted { path, length: output.bytes, modified: None, pieces: vec![(key, output.object)] });
    }
    for (table, file) in &remains.progress.registrations {
        check_relative(file)?;
        let path = table.path(remains.app).join(file);
        if !path.exists() {
            wanted.push(Wanted { path, length: 0, modified: None, pieces: Vec::new() });
        }
    }
    Ok(wanted)
}

fn lost_growing_files(remains: &Remains, places: &FilePlaces, store: &AppStore) -> Result<Vec<Wanted>, Fault> {
    let mut files = BTreeMap::<GrowingFile, Wanted>::new();
    index::each_piece(store.database(), |key, Piece { file, version, object, .. }| {
        let path = file.path(places);
        let wanted = files.entry(file).or_insert(Wanted { path, length: 0, modified: None, pieces: Vec::new() });
        wanted.length = version.length;
        wanted.modified = Some(version.modified);
        wanted.pieces.push((key, object));
    })?;
    files.keys().try_for_each(|file| check_relative(file.name()))?;
    files.retain(|file, wanted| match file.has_refusals() {
        true => paths::staged_unit(&file.name().to_string_lossy()).is_some_and(|unit| !remains.knows(unit)),
        false => length_of(&wanted.path).is_none_or(|length| length < wanted.length),
    });
    Ok(files.into_values().collect())
}

/// Each object is read once. No file gets its name before all are whole.
fn download(objects: &Objects, files: &[Wanted]) -> Result<(), Fault> {
    let mut by_object = BTreeMap::<&str, BTreeMap<&[u8], usize>>::new();
    let mut directories = BTreeSet::new();
    for (position, file) in files.iter().enumerate() {
        let directory = file.path.parent().unwrap_or(&file.path);
        if directories.insert(directory) {
            ensure_path(directory)?;
        }
        File::create(file.partial()).doing("create a file in", directory)?;
        for (key, object) in &file.pieces {
            by_object.entry(object).or_default().insert(key, position);
        }
    }
    let mut written = vec![0; files.len()];
    for (object, positions) in by_object {
        transfer::read(objects, object, |key, offset, bytes| -> Result<(), StoreError> {
            let Some(&position) = positions.get(key) else { return Ok(()) };
            let partial = files[position].partial();
            written[position] += bytes.len() as u64;
            let file = File::options().write(true).open(&partial);
            file.and_then(|file| file.write_all_at(bytes, offset)).doing("write", &partial).map_err(unavailable)
        })?;
    }
    for (file, written) in files.iter().zip(written) {
        if written != file.length {
            let path = file.path.display();
            return Err(Fault::Fatal(format!("the history has {written} of the {} bytes of {path}", file.length)));
        }
        let complete = || {
            let partial = File::options().write(true).open(file.partial())?;
            file.modified.map_or(Ok(()), |time| partial.set_modified(time))?;
            partial.sync_all()
        };
        complete().doing("write", &file.partial())?;
    }
    for file in files {
        durable("restore_file", || fs::rename(file.partial(), &file.path)).doing("create", &file.path)?;
    }
    directories.into_iter().try_for_each(sync_directory)
}

pub(crate) fn restore(objects: &Objects, places: &FilePlaces, store: &AppStore) -> Result<RestoredFiles, Fault> {
    let app = &*places.app;
    let stamp = Stamp::new(app.name(), store.id()?);
    let is_stamped = stamp.is_on(app.workplace())?;
    let remains = Remains {
        app,
        marked: staging::marked_unit(app.workplace())?,
        unfinished: store.unfinished()?.iter().map(|entry| entry.unit).collect(),
        progress: store.database().get(PROGRESS)?.unwrap_or_default(),
    };
    let mut restored = RestoredFiles::default();
    let mut files = lost_outputs(&remains, store, &mut restored)?;
    files.extend(lost_growing_files(&remains, places, store)?);

    download(objects, &files)?;

    // The mark comes last. Until then, a repeated restore finds the staging directory as lost as it was.
    ensure_path(app.workplace())?;
    if !is_stamped {
        stamp.put_on(app.workplace())?;
    }
    staging::move_mark(app.workplace(), remains.marked, store.next_unit()? - 1)?;
    sync_directory(&paths::staging(app.workplace()))?;
    Ok(restored)
}
