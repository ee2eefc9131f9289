//! Prepares a run of old input through today's app, on a state of its own and into another directory.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use millrace_checkpoint::{Access, AppStore, Database, Input, LedgerEntry, Purpose};
use millrace_config::suggestion;

use crate::app::Directory;
use crate::audit::{Query, Selection, visit_ledger};
use crate::fault::{Doing, Fault};
use crate::files::identity::{identify, if_present};
use crate::files::inbox::InputFile;
use crate::files::{archive, ensure_path, paths};
use crate::{App, Options, StartError, Task, state};

/// What [`crate::Server::open`] needs for it.
pub struct Rerun {
    pub app: App,
    /// To be deleted when all is done. While it is there, the same command goes on where this one ended.
    pub state: PathBuf,
    pub options: Options,
}

impl Rerun {
    /// Takes the `named` files, or without any those that the query finds in the ledger. It only reads `state`.
    /// With `starts_empty`, the user knows that the stateful steps will lack whatever came before those files.
    pub fn prepare(
        app: App,
        state: &Path,
        query: &Query,
        named: &[PathBuf],
        output: &Path,
        starts_empty: bool,
    ) -> Result<Self, StartError> {
        let scratch = paths::rerun_state(output);
        if !scratch.exists() && fs::read_dir(output).is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(StartError::Unfit(format!("{} is not empty; name a new directory", output.display())));
        }
        let files = match named {
            [] => archived(&app, state, Selection::parse(query, Selection::OF_FILES, &app)?)?,
            _ => {
                let source = match &query[..] {
                    [] => None,
                    [(option, source)] if option == "source" => Some(source.as_str()),
                    _ => {
                        return Err(StartError::Unfit(
                            "files that are named cannot also be selected from the ledger".into(),
                        ));
                    }
                };
                named.iter().map(|path| chosen(&app, path, source, "give --source")).collect::<Result<_, _>>()?
            }
        };
        if files.is_empty() {
            return Err(StartError::Failed("the ledger has no such file".into()));
        }
        if !starts_empty {
            check_whole_history(&app, state, &files)?;
        }
        copy_lookups(state, &scratch)?;
        let options =
            Options { once: true, task: Task::Files(files), flush: vec![String::new()], ..Options::default() };
        Ok(Self { app: app.redirected(output), state: scratch, options })
    }
}

fn input_file(path: &Path, source: usize, name: PathBuf) -> Result<InputFile, StartError> {
    // Files of one name must not be taken for each other when a rerun is resumed.
    let directory = Directory { spelled: path.to_string_lossy().into_owned(), path: PathBuf::new() };
    let file = InputFile::at(path.to_owned(), source, directory, name)?.filter(|_| path.is_file());
    file.ok_or_else(|| StartError::Unfit(format!("{} is not a file", path.display())))
}

/// A file as input of the source that is named, or else of the one that wants it. `help` says how to name one.
pub(crate) fn chosen(app: &App, path: &Path, source: Option<&str>, help: &str) -> Result<InputFile, StartError> {
    let name = path.file_name().unwrap_or_default();
    let wanting = Vec::from_iter(
        (0..app.sources.len()).filter(|at| app.sources.len() == 1 || app.sources[*at].intake.wants(name)),
    );
    let source = match (source, &wanting[..]) {
        (None, [only]) => Ok(*only),
        (None, _) => Err(format!("its name does not tell which source {} is for; {help}", path.display())),
        (Some(source), _) => app.source_named(source).ok_or_else(|| {
            let known = suggestion(source, app.sources.iter().map(|source| &*source.name));
            format!("the app has no source `{source}`; {known}")
        }),
    };
    input_file(path, source.map_err(StartError::Unfit)?, name.into())
}

/// In the order in which they were first read. None may be missing.
fn archived(app: &App, state: &Path, selection: Selection) -> Result<Vec<InputFile>, StartError> {
    let selection = selection.with_outcome("committed");
    let entries = state::read(app, state, |store: &AppStore| {
        let mut entries: Vec<LedgerEntry> = Vec::new();
        let keep = |entry| {
            entries.push(LedgerEntry { outputs: Vec::new(), lookups: Vec::new(), ..entry });
            ControlFlow::Continue(())
        };
        visit_ledger(store, &selection, keep).map(|()| entries).map_err(StartError::from)
    })?;
    // A file that has grown is read whole, in the place of its last unit.
    let continued = HashSet::<u64>::from_iter(entries.iter().filter_map(|entry| *entry.input.as_ref()?.continues));
    let entries = Vec::from_iter(entries.into_iter().filter(|entry| !continued.contains(&entry.unit)));
    let mut files = Vec::new();
    for (entry, input) in entries.iter().rev().filter_map(|entry| Some((entry, entry.input.as_ref()?))) {
        let name = PathBuf::from(OsStr::from_bytes(&input.name));
        let lacking = |why: &str| {
            StartError::Failed(format!(
                "{name:?} of unit {} {why}; leave it out of the selection, or name the files",
                entry.unit
            ))
        };
        let source =
            app.source_named(&input.source).ok_or_else(|| lacking("is from a source that the app no longer has"))?;
        if app.sources[source].inlet.is_some() {
            return Err(lacking("has not come from a directory, and so is in no archive"));
        } else if input.offset.is_some() {
            return Err(lacking("is a part of a growing file"));
        }
        let path = archive::find(app, &app.sources[source].intake, entry, input)?
            .ok_or_else(|| lacking("is not in the archive as it was read"))?;
        files.push(input_file(&path, source, name)?);
    }
    Ok(files)
}

/// Refuses files that were first read with a state which other input had left behind.
fn check_whole_history(app: &App, state: &Path, files: &[InputFile]) -> Result<(), StartError> {
    let has_state_for = |source: usize| app.graph.has_state_for(&app.sources[source].name);
    let files = Vec::from_iter(files.iter().filter(|file| has_state_for(file.source)));
    if !Database::exists(&paths::app_database(state, &app.name))? || files.is_empty() {
        return Ok(());
    }
    let mut digests = HashSet::new();
    for path in files.iter().map(|file| &file.sighted.path) {
        digests.extend(identify(path).doing("read", path)?.map(|identity| identity.digest));
    }
    let (mut inputs, forgotten) = state::read(app, state, |store: &AppStore| {
        let mut inputs = Vec::new();
        let mut known = 0;
        visit_ledger(store, &Selection::all().with_outcome("committed"), |entry| {
            known += 1;
            let has_records = entry.has_records();
            let matters = |input: &Input| has_records && app.source_named(&input.source).is_none_or(has_state_for);
            inputs.extend(entry.input.filter(matters).map(|input| (entry.unit, input)));
            ControlFlow::Continue(())
        })?;
        Ok((inputs, store.totals()?.committed_files.saturating_sub(known)))
    })?;
    // The last unit of a file that has grown stands for all of it.
    let continued = HashSet::<u64>::from_iter(inputs.iter().filter_map(|(_, input)| *input.continues));
    inputs.retain(|(unit, _)| !continued.contains(unit));
    // The parts of a growing file have hashes of their own.
    let is_selected = |input: &Input| match input.offset {
        None => digests.contains(&input.identity.digest),
        Some(_) => files.iter().any(|file| Path::new(OsStr::from_bytes(&input.name)).ends_with(&file.name)),
    };
    // Newest first. Of a file that the ledger does not have, nothing says where it belongs, so all input may be earlier.
    let in_ledger = HashSet::<_>::from_iter(inputs.iter().map(|(_, input)| input.identity.digest));
    let last = inputs.iter().position(|(_, input)| is_selected(input)).filter(|_| digests.is_subset(&in_ledger));
    let left_out = Vec::from_iter(inputs[last.unwrap_or(0)..].iter().filter(|(_, input)| !is_selected(input)));
    let what = match left_out.last() {
        Some((unit, input)) => {
            let more = if left_out.len() > 1 { format!(" and {} more", left_out.len() - 1) } else { String::new() };
            format!("{:?} of unit {unit}{more}", String::from_utf8_lossy(&input.name))
        }
        None if forgotten > 0 && digests.difference(&in_ledger).count() < forgotten as usize => {
            "files that are no longer in the ledger".to_owned()
        }
        None => return Ok(()),
    };
    Err(StartError::Unfit(format!(
        "this leaves out earlier input: {what}. A rerun starts on an empty state, so allowances would be given again, \
         duplicates would pass and totals would be too low\n    \
         help: select all input from the beginning; or say --empty-state, if these files do not depend on earlier ones"
    )))
}

/// A rerun that is resumed keeps the versions that it began with.
pub(crate) fn copy_lookups(state: &Path, scratch: &Path) -> Result<(), StartError> {
    let (original, copy) = (paths::lookup_database(state), paths::lookup_database(scratch));
    if copy.exists() || !Database::exists(&original)? {
        return Ok(());
    }
    let unfinished = copy.with_extension("new");
    state::undisturbed(std::slice::from_ref(&original), || {
        if_present(fs::remove_dir_all(&unfinished)).doing("delete", &unfinished)?;
        ensure_path(&unfinished)?;
        let open = |directory, access| Database::open(directory, access, Purpose::Lookups);
        Ok(open(&original, Access::ReadOnly)?.pour_into(&open(&unfinished, Access::CreateIfMissing)?)?)
    })?;
    fs::rename(&unfinished, &copy).doing("create", &copy).map_err(Fault::into)
}
