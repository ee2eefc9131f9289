//! Retries files that have failed. They become input again, and are read like any other file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use millrace_checkpoint::{AppStore, Change, Digest, Input, LedgerEntry};

use super::growing::keys;
use super::growing::position::ReadPosition;
use super::options::Handling;
use super::{DirectorySource, archive};
use crate::api::{AppContext, AppView, Directory, FailedUnit, InputFile, Retry};
use crate::connector_state;
use crate::disk::identity::identify;
use crate::fault::{Doing, Fault};
use crate::file_store::memory::{self, SeenFile};

pub(super) fn retry(
    AppContext { app, store, .. }: AppContext,
    source: &DirectorySource,
    unit: FailedUnit,
) -> Result<Retry, Fault> {
    let FailedUnit { entry, input, all_failed, .. } = unit;
    let name = PathBuf::from(OsStr::from_bytes(&input.name));
    let directory = Directory { configured: input.directory.clone(), path: app.directory().join(&input.directory) };
    let place = directory.path.join(&name);
    let is_due = match source.options.handling {
        Handling::Move => match own_file(app, source, entry, input, all_failed)? {
            Some(failed) if !archive::put_back(source, &failed, &place)? => return Ok(Retry::Blocked(failed)),
            Some(_) => true,
            // An earlier retry may have moved the file, and crashed before it created the marker or read the file.
            None if digest_of(&place)? == Some(input.identity.digest) => {
                archive::create_marker(source, &place).map(|()| true)?
            }
            None => false,
        },
        Handling::ReadOnly | Handling::Growing => {
            let changes = forgetting(store, source, unit)?;
            store.change_notes(&changes)?;
            !changes.is_empty()
        }
    };
    let file = if is_due { InputFile::at(place, unit.source, directory, name)? } else { None };
    Ok(file.map_or(Retry::Nothing, Retry::File))
}

/// The file to mend, if the unit's failure still stands.
pub(super) fn failed_file(
    AppContext { app, store, .. }: AppContext,
    source: &DirectorySource,
    unit: FailedUnit,
) -> Result<Option<PathBuf>, Fault> {
    let FailedUnit { entry, input, all_failed, .. } = unit;
    match source.options.handling {
        Handling::Move => own_file(app, source, entry, input, all_failed),
        _ if forgetting(store, source, unit)?.is_empty() => Ok(None),
        _ => Ok(archive::find_failed(app, &source.options, entry, input)),
    }
}

fn digest_of(path: &Path) -> Result<Option<Digest>, Fault> {
    Ok(if path.is_file() { identify(path).doing("read", path)?.map(|identity| identity.digest) } else { None })
}

/// The unit's file in `failed/`, which may have been repaired. A file of the same name that failed in another of the
/// `units` does not count.
fn own_file(
    app: &dyn AppView,
    source: &DirectorySource,
    entry: &LedgerEntry,
    input: &Input,
    units: &[LedgerEntry],
) -> Result<Option<PathBuf>, Fault> {
    let Some(path) = archive::find_failed(app, &source.options, entry, input) else { return Ok(None) };
    let same_named = units
        .iter()
        .flat_map(|unit| &unit.input)
        .filter(|other| other.name == input.name && other.identity.digest != input.identity.digest);
    let digests = Vec::from_iter(same_named.map(|other| other.identity.digest));
    let is_anothers = !digests.is_empty() && digest_of(&path)?.is_some_and(|digest| digests.contains(&digest));
    Ok((!is_anothers).then_some(path))
}

/// For a file that stays in its place: the changes that make the source forget that it has failed in this unit.
fn forgetting(
    store: &AppStore,
    source: &DirectorySource,
    FailedUnit { entry, input, .. }: FailedUnit,
) -> Result<Vec<Change>, Fault> {
    if source.options.handling == Handling::ReadOnly {
        let key = memory::read_only_file(&input.source, &input.directory, Path::new(OsStr::from_bytes(&input.name)));
        let is_current = store.note(&key)?.is_some_and(|seen: SeenFile| seen.failed_in == Some(entry.unit));
        return Ok(Vec::from_iter(is_current.then_some(Change::Delete { key })));
    }
    let prefix = keys::growing_files(&source.name, &[]);
    let mut changes = Vec::new();
    for (key, mut position) in store.notes::<ReadPosition>(&prefix)? {
        if position.failed_in.take() == Some(entry.unit) {
            changes.push(connector_state::put([&prefix[..], &key].concat(), &position));
        }
    }
    Ok(changes)
}
