//! The files that the restore of a backup has returned, to be read again in their original order.
//!
//! Several may have one name, and a sender may deliver that name again. So each waits at `<hash>/<position>/<name>` in
//! a hidden folder of its input directory, and is archived from there.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use millrace_checkpoint::{Digest, Input};

use super::{DirectorySource, layout};
use crate::api::{AppView, Directory, InputFile};
use crate::disk::identity::is_still;
use crate::disk::relocation::changed_since;
use crate::fault::{Doing, Fault};
use crate::paths;

/// The folder of the files that have this hash.
pub(super) fn folder(app: &dyn AppView, directory: &Path, source: &str, digest: Digest) -> PathBuf {
    layout::returned(app, directory, source).join(blake3::Hash::from(digest).to_string())
}

pub(super) fn path(folder: &Path, position: u64, name: &Path) -> PathBuf {
    folder.join(paths::numbered(position)).join(name)
}

/// Where files of this name may wait in a [`folder`], the first to be read first.
pub(super) fn places(folder: &Path, name: &Path) -> Vec<PathBuf> {
    let positions = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut places = Vec::from_iter(positions.map(|position| position.path().join(name)));
    places.sort();
    places
}

/// Where this unit has read its file, if that was a returned one and has not been archived yet.
pub(super) fn origin(app: &dyn AppView, directory: &Path, unit: u64, input: &Input) -> Result<Option<PathBuf>, Fault> {
    let folder = folder(app, directory, &input.source, input.identity.digest);
    for place in places(&folder, Path::new(OsStr::from_bytes(&input.name))) {
        let leaving = paths::leaving(place.parent().unwrap_or(&place), &layout::input_owner(app), unit);
        if leaving.exists() || is_still(&place, &input.identity).doing("read", &place)? {
            return Ok(Some(place));
        }
    }
    Ok(None)
}

/// Removes the folders that an archived file has left empty.
pub(super) fn tidy(origin: &Path, directory: &Path) {
    let mut folders = origin.ancestors().skip(1).take_while(|folder| *folder != directory);
    let _ = folders.try_for_each(fs::remove_dir);
}

pub(super) fn list(app: &dyn AppView, source: &DirectorySource, index: usize) -> Result<Vec<(u64, InputFile)>, Fault> {
    let mut files = Vec::new();
    for directory in &source.options.directories {
        let top = layout::returned(app, &directory.path, &source.name);
        for (path, _) in changed_since(&top, 0)? {
            let mut parts = path.iter().skip(1);
            let Some(position) = parts.next().and_then(|part| part.to_str()?.parse::<u64>().ok()) else { continue };
            let directory = Directory { configured: directory.configured.clone(), path: directory.path.clone() };
            let file = InputFile::at(top.join(&path), index, directory, parts.collect())?;
            files.extend(file.map(|file| (position, file)));
        }
    }
    Ok(files)
}
