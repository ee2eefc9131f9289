//! Gives files that have failed another try. They become input again, and are taken like any other.

use std::ffi::OsStr;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use millrace_checkpoint::{AppStore, Change, Digest, Input, LedgerEntry};

use super::{Selection, visit_ledger};
use crate::App;
use crate::app::{Directory, Handling, Source};
use crate::fault::{Doing, Fault};
use crate::files::archive;
use crate::files::growing::Progress;
use crate::files::identity::identify;
use crate::files::inbox::InputFile;
use crate::notes::{self, Seen};

#[derive(Default)]
pub(crate) struct Retried {
    /// In the order in which they failed.
    pub(crate) files: Vec<InputFile>,
    /// Those in a bucket, which its next listing finds.
    pub(crate) objects: Vec<PathBuf>,
    /// Those that stay in `failed/`, because a file of their name waits in the input directory.
    pub(crate) blocked: Vec<PathBuf>,
}

/// No commit may be under way. A file that has been retried or taken away since it failed is passed over.
pub(crate) fn retry_failed(app: &App, store: &AppStore, selection: Selection) -> Result<Retried, Fault> {
    let mut entries = Vec::new();
    let mut retried = Retried::default();
    visit_ledger(store, &Selection::all().with_outcome("failed"), |entry| {
        entries.push(entry);
        ControlFlow::Continue(())
    })?;
    for entry in entries.iter().rev().filter(|entry| selection.has_entry(entry)) {
        let Some((input, position)) =
            entry.input.as_ref().and_then(|input| Some((input, app.source_named(&input.source)?)))
        else {
            continue;
        };
        let source = &app.sources[position];
        let name = PathBuf::from(OsStr::from_bytes(&input.name));
        let directory = Directory { spelled: input.directory.clone(), path: app.directory().join(&input.directory) };
        let place = directory.path.join(&name);
        let is_due = match source.intake.handling {
            Handling::Move => match own_file(app, source, entry, input, &entries)? {
                Some(failed) if !archive::put_back(source, &failed, &place)? => {
                    retried.blocked.push(failed);
                    false
                }
                Some(_) => true,
                // An earlier try may have been cut off before its marker, or before it was taken.
                None if digest_of(&place)? == Some(input.identity.digest) => {
                    archive::mark_whole(source, &place).map(|()| true)?
                }
                None => false,
            },
            Handling::ReadOnly => forget_failure(store, entry, input, &name)?,
            Handling::Growing => resume(store, source, entry.unit)?,
            Handling::NoFiles => {
                retried.objects.extend(forget_object(store, entry, input)?.then_some(name));
                continue;
            }
        };
        if is_due && retried.files.iter().all(|known| known.sighted.path != place) {
            retried.files.extend(InputFile::at(place, position, directory, name)?);
        }
    }
    retried.blocked.dedup();
    Ok(retried)
}

fn digest_of(path: &Path) -> Result<Option<Digest>, Fault> {
    Ok(if path.is_file() { identify(path).doing("read", path)?.map(|identity| identity.digest) } else { None })
}

/// The unit's file in `failed/`. It may have been mended, but it is not the one that failed in another of the `units`.
fn own_file(
    app: &App,
    source: &Source,
    entry: &LedgerEntry,
    input: &Input,
    units: &[LedgerEntry],
) -> Result<Option<PathBuf>, Fault> {
    let Some(path) = archive::find_failed(app, &source.intake, entry, input) else { return Ok(None) };
    let namesakes = units
        .iter()
        .flat_map(|unit| &unit.input)
        .filter(|other| other.name == input.name && other.identity.digest != input.identity.digest);
    let digests = Vec::from_iter(namesakes.map(|other| other.identity.digest));
    let is_anothers = !digests.is_empty() && digest_of(&path)?.is_some_and(|digest| digests.contains(&digest));
    Ok((!is_anothers).then_some(path))
}

fn forget_failure(store: &AppStore, entry: &LedgerEntry, input: &Input, name: &Path) -> Result<bool, Fault> {
    let key = notes::read_only_file(&input.source, &input.directory, name);
    let is_current = store.note(&key)?.is_some_and(|seen: Seen| seen.failed_in == Some(entry.unit));
    store.change_notes(is_current.then_some(Change::Delete { key }).as_slice())?;
    Ok(is_current)
}

fn forget_object(store: &AppStore, entry: &LedgerEntry, input: &Input) -> Result<bool, Fault> {
    let notes = notes::objects(store, &input.directory, &input.name)?;
    let Some(note) = notes.into_iter().find(|note| note.fetched.failed_in == Some(entry.unit)) else {
        return Ok(false);
    };
    store.change_notes(&[Change::Delete { key: note.key }])?;
    Ok(true)
}

fn resume(store: &AppStore, source: &Source, unit: u64) -> Result<bool, Fault> {
    let prefix = notes::growing_files(&source.name, &[]);
    let mut changes = Vec::new();
    for (key, mut progress) in store.notes::<Progress>(&prefix)? {
        if progress.failed_in.take() == Some(unit) {
            changes.push(notes::put([&prefix[..], &key].concat(), &progress));
        }
    }
    store.change_notes(&changes)?;
    Ok(!changes.is_empty())
}
