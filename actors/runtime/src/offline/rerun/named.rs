//! Files that are named on the command line: their sources, and the units of the ledger that have read them.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use millrace_checkpoint::{AppStore, Database, Digest, Input};
use millrace_config::suggestion;
use millrace_connectors::api::{Directory, InputFile};
use millrace_connectors::fault::{Doing, Fault};
use millrace_connectors::file_store::members;
use millrace_connectors::files::DirectorySource;

use super::RerunRequest;
use crate::audit::{Selection, visit_ledger};
use crate::errors::StartError;
use crate::plan::{AppPlan, SourcePlan};
use crate::{state, state_paths};

pub(super) fn input_file(path: &Path, source: usize, name: PathBuf) -> Result<InputFile, StartError> {
    // Each file gets its own directory, so that a resumed rerun does not confuse two files of the same name.
    let directory = Directory { configured: path.to_string_lossy().into_owned(), path: PathBuf::new() };
    let file = InputFile::at(path.to_owned(), source, directory, name)?.filter(|_| path.is_file());
    file.ok_or_else(|| StartError::Unfit(format!("{} is not a file", path.display())))
}

fn wants(source: &SourcePlan, name: &OsStr) -> bool {
    source.config_as::<DirectorySource>().is_some_and(|source| source.wants(name))
}

/// Makes a file the input of the named source, or else of the one source whose pattern it matches. `help` tells the
/// user how to name a source.
pub(crate) fn chosen(app: &AppPlan, path: &Path, source: Option<&str>, help: &str) -> Result<InputFile, StartError> {
    let name = path.file_name().unwrap_or_default();
    let wanting =
        Vec::from_iter((0..app.sources.len()).filter(|at| app.sources.len() == 1 || wants(&app.sources[*at], name)));
    let source = match (source, &wanting[..]) {
        (None, [only]) => *only,
        (None, _) => {
            let path = path.display();
            return Err(StartError::Unfit(format!("its name does not tell which source {path} is for; {help}")));
        }
        (Some(source), _) => app.source_named(source).ok_or_else(|| {
            let known = suggestion(source, app.sources.iter().map(|source| &*source.name));
            StartError::Unfit(format!("the app has no source `{source}`; {known}"))
        })?,
    };
    input_file(path, source, name.into())
}

pub(super) fn input_files(app: &AppPlan, request: &RerunRequest) -> Result<Vec<InputFile>, StartError> {
    let source = match &request.query[..] {
        [] => None,
        [(option, source)] if option == "source" => Some(source.as_str()),
        _ => return Err(StartError::Unfit("files that are named cannot also be selected from the ledger".into())),
    };
    request.files.iter().map(|path| chosen(app, path, source, "give --source")).collect()
}

pub(super) fn digest_of(path: &Path, offset: u64, size: u64) -> Result<Digest, Fault> {
    let hash = || -> io::Result<Digest> {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(offset))?;
        Ok(blake3::Hasher::new().update_reader(file.take(size))?.finalize().into())
    };
    hash().doing("read", path)
}

/// For each input, oldest first, the position of the file that contains it. They are matched by hash, because logs are
/// renamed when they are rotated.
fn locate(app: &AppPlan, inputs: &[(u64, Input)], files: &[&InputFile]) -> Result<Vec<Option<usize>>, Fault> {
    let mut whole = HashMap::new();
    for (position, file) in files.iter().enumerate() {
        let path = &file.version.path;
        whole.insert(digest_of(path, 0, u64::MAX)?, position);
        if members::is_archive(&app.sources[file.source], path, &file.name) {
            let members = super::members::unpack(path, &std::env::temp_dir())?;
            whole.extend(members.into_iter().map(|(digest, _)| (digest, position)));
        }
    }
    // For each file, the end of the last slice that was found in it.
    let mut ends: Vec<Option<u64>> = vec![None; files.len()];
    let mut places = Vec::new();
    for (_, Input { identity, offset, .. }) in inputs {
        let mut place = whole.get(&identity.digest).copied();
        if let Some(offset) = *offset {
            let mut candidates =
                Vec::from_iter((0..files.len()).filter(|at| ends[*at].is_none_or(|end| end <= offset)));
            candidates.sort_by_key(|at| ends[*at] != Some(offset));
            for at in candidates {
                if digest_of(&files[at].version.path, offset, identity.size)? == identity.digest {
                    ends[at] = Some(offset + identity.size);
                    place = Some(at);
                    break;
                }
            }
        }
        places.push(place);
    }
    Ok(places)
}

/// The inputs that have had records, oldest first and each with its unit. Also returns how many files are too old to be
/// in the ledger.
fn inputs(store: &AppStore) -> Result<(Vec<(u64, Input)>, u64), StartError> {
    let mut inputs = Vec::new();
    let mut known = 0;
    visit_ledger(store, &Selection::all().with_outcome("committed"), |entry| {
        known += 1;
        let has_records = entry.has_records();
        inputs.extend(entry.input.filter(|_| has_records).map(|input| (entry.unit, input)));
        ControlFlow::Continue(())
    })?;
    inputs.reverse();
    Ok((inputs, store.totals()?.committed_files.saturating_sub(known)))
}

/// The units to repeat for these files. `None` means that the files are to be read as they are, on an empty state,
/// which is right if they are all the input that the stateful steps had seen up to the last of them.
pub(super) fn units_of(
    app: &AppPlan,
    state: &Path,
    request: &RerunRequest,
    files: &[InputFile],
) -> Result<Option<HashSet<u64>>, StartError> {
    let needs_ledger = request.calls_since.is_some()
        || request.calls_until.is_some()
        || request.old_lookups
        || !request.lookups.is_empty();
    let has_state = |file: &InputFile| app.graph.has_state_for(&app.sources[file.source].name);
    let needs_state = !request.empty_state
        && files.iter().any(has_state)
        && Database::exists(&state_paths::app_database(state, &app.name))?;
    if !needs_ledger && !needs_state {
        return Ok(None);
    }
    let (inputs, forgotten) = state::read(app, state, inputs)?;
    let mut places = locate(app, &inputs, &Vec::from_iter(files))?;
    // The last unit of a file that has grown finds the file for the earlier ones.
    for (later, (_, input)) in inputs.iter().enumerate().rev() {
        if let Some(earlier) = input.continues.and_then(|unit| inputs.binary_search_by_key(&unit, |(its, _)| *its).ok())
        {
            places[earlier] = places[earlier].or(places[later]);
        }
    }
    let known = HashSet::<&usize>::from_iter(places.iter().flatten());
    let unknown = Vec::from_iter((0..files.len()).filter(|file| !known.contains(file)).map(|file| &files[file]));
    let unknown_with_state = unknown.iter().filter(|file| has_state(file)).count();
    // A file that is not in the ledger could belong anywhere, so all input then counts as earlier.
    let end = places.iter().rposition(Option::is_some).filter(|_| unknown_with_state == 0).unwrap_or(inputs.len());
    let reaches_state =
        |input: &Input| app.source_named(&input.source).is_none() || app.graph.has_state_for(&input.source);
    let left_out =
        inputs[..end].iter().zip(&places).filter(|((_, input), place)| place.is_none() && reaches_state(input));
    let left_out = Vec::from_iter(left_out.map(|(input, _)| input));
    let lacks_forgotten = (unknown_with_state as u64) < forgotten;
    if !needs_ledger && left_out.is_empty() && !lacks_forgotten {
        return Ok(None);
    }
    let Some(stranger) = unknown.first() else {
        let found = inputs.iter().zip(&places).filter(|(_, place)| place.is_some());
        return Ok(Some(found.map(|((unit, _), _)| *unit).collect()));
    };
    let stranger = stranger.version.path.display();
    let what = match left_out.first() {
        _ if needs_ledger => {
            return Err(StartError::Unfit(format!(
                "{stranger} is not in the ledger, so it cannot be rerun by call dates or with earlier lookups"
            )));
        }
        Some((unit, input)) => {
            let more = if left_out.len() > 1 { format!(" and {} more", left_out.len() - 1) } else { String::new() };
            format!("{:?} of unit {unit}{more}", String::from_utf8_lossy(&input.name))
        }
        None => "files that are no longer in the ledger".to_owned(),
    };
    Err(StartError::Unfit(format!(
        "this leaves out earlier input: {what}. {stranger} is not in the ledger, so the state before it is not known. \
         On an empty state, allowances would be given again, duplicates would pass and totals would be too low\n    \
         help: name all input from the beginning, with rotated logs unpacked. Say --empty-state if these files do \
         not depend on earlier ones, or are mended copies of them"
    )))
}
