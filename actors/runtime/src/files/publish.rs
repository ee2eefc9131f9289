//! What follows a commit: outputs are renamed into place, and the input is moved. Each item can be repeated.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use millrace_checkpoint::{Input, LedgerEntry};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::{ensure_directory, identity, paths, sync_directory};
use crate::App;
use crate::fault::{Doing, Fault};

/// How often a taken name gets the unit's number in front before the move is given up.
const MAX_NAME_ATTEMPTS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Attempt {
    First,
    /// After a crash, a staged file that is missing has been renamed already.
    Repeated,
}

/// Returns once every rename is durable.
pub(crate) fn publish(app: &App, entries: &[LedgerEntry], attempt: Attempt) -> Result<(), Fault> {
    let mut changed = ChangedDirectories::default();
    for entry in entries {
        for output in &entry.outputs {
            let (staged, table) = (paths::staged(&app.output, entry.unit, &output.sink), app.output.join(&output.sink));
            // Even where the rename is done, it may not be durable yet.
            changed.note(&paths::staging(&app.output), &table)?;
            if attempt == Attempt::First || staged.try_exists().doing("look at", &staged)? {
                move_into(&table, &staged, output.file.as_bytes(), entry.unit)?;
            }
        }
        if let Some(input) = &entry.input {
            shelve(app, entry, input, &mut changed)?;
        }
    }
    changed.sync()
}

fn shelve(app: &App, entry: &LedgerEntry, input: &Input, changed: &mut ChangedDirectories) -> Result<(), Fault> {
    // A source that has left the app file cannot take its file a second time.
    let Some(source) = app.sources.iter().find(|source| source.name == input.source) else { return Ok(()) };
    let (path, shelf) = (source.directory.join(OsStr::from_bytes(&input.name)), paths::shelf(source, &entry.outcome));
    changed.note(&source.directory, &shelf)?;
    if identity::is_still(&path, &input.identity).doing("read", &path)? {
        move_into(&shelf, &path, &input.name, entry.unit)?;
    }
    Ok(())
}

#[derive(Default)]
struct ChangedDirectories {
    sources: BTreeSet<PathBuf>,
    targets: BTreeSet<PathBuf>,
}

impl ChangedDirectories {
    fn note(&mut self, source: &Path, target: &Path) -> Result<(), Fault> {
        self.sources.insert(source.to_owned());
        if self.targets.insert(target.to_owned()) { ensure_directory(target) } else { Ok(()) }
    }

    /// Targets first, so that a power cut never finds a file in neither place.
    fn sync(&self) -> Result<(), Fault> {
        self.targets.iter().chain(&self.sources).try_for_each(|directory| sync_directory(directory))
    }
}

/// Never overwrites: a name that is taken gets the unit's number in front.
fn move_into(directory: &Path, file: &Path, name: &[u8], unit: u64) -> Result<(), Fault> {
    let mut name = name.to_vec();
    let mut result = Ok(());
    for _ in 0..MAX_NAME_ATTEMPTS {
        result = rename_unless_taken(file, &directory.join(OsStr::from_bytes(&name)));
        match &result {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => name = paths::next_name(unit, &name),
            _ => break,
        }
    }
    result.doing(&format!("move {} to", file.display()), directory)
}

fn rename_unless_taken(from: &Path, to: &Path) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // NFS does not know the flag. Only this app writes here, so looking first is enough.
        Err(Errno::INVAL | Errno::NOTSUP) if to.symlink_metadata().is_ok() => Err(ErrorKind::AlreadyExists.into()),
        Err(Errno::INVAL | Errno::NOTSUP) => std::fs::rename(from, to),
        result => Ok(result?),
    }
}
