//! Runs old input through the current app, with a state of its own.

mod course;
mod inputs;
mod members;
mod named;
mod request;
mod shipped;
mod start;
mod versions;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_checkpoint::{Access, Database, LedgerEntry};
use millrace_connectors::disk::ensure_path;
use millrace_connectors::disk::identity::if_present;
use millrace_connectors::fault::{Doing, Fault};

use crate::engine::{PastAction, PastUnit, Script};
use crate::errors::StartError;
use crate::plan::AppPlan;
use crate::server::{Options, Task};
use crate::{state, state_paths};

pub(super) use course::{Course, Purpose, Setting};
pub(super) use named::chosen;
pub use request::RerunRequest;
pub(super) use request::Scope;
pub(super) use versions::Versions;

/// The arguments for [`crate::Server::open`].
pub struct Job {
    pub app: AppPlan,
    pub state: PathBuf,
    pub options: Options,
}

/// A rerun that writes tables to a directory of its own. It does not change the app's state.
pub struct Rerun {
    /// The caller deletes the job's state when the rerun is complete. While it exists, the same command resumes.
    pub job: Job,
    /// How many files are read only to rebuild the state.
    pub earlier_files: usize,
    /// The segments whose current version takes the place of an earlier one.
    pub changed_segments: Vec<String>,
}

impl Rerun {
    /// `run` is given a short job that must be done first. With `may_flush`, a rerun that has all of the app's input
    /// closes the windows that are still open at its end.
    pub fn prepare<E: From<StartError>>(
        app: AppPlan,
        state: &Path,
        request: &RerunRequest,
        (output, may_flush): (&Path, bool),
        run: impl FnOnce(Job) -> Result<(), E>,
    ) -> Result<Self, E> {
        let scratch = state_paths::rerun_state(output);
        let is_new = !scratch.exists();
        if is_new && fs::read_dir(output).is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(StartError::Unfit(format!("{} is not empty; name a new directory", output.display())).into());
        }
        let prepared = Self::prepare_in(app, state, request, (output, may_flush), run);
        if prepared.is_err() && is_new {
            // Otherwise the next command would take this one's state for an interrupted run of its own.
            drop(fs::remove_dir_all(output));
        }
        prepared
    }

    fn prepare_in<E: From<StartError>>(
        app: AppPlan,
        state: &Path,
        request: &RerunRequest,
        (output, may_flush): (&Path, bool),
        run: impl FnOnce(Job) -> Result<(), E>,
    ) -> Result<Self, E> {
        let scratch = state_paths::rerun_state(output);
        let mut scope = Scope::parse(request, &app)?;
        if !request.files.is_empty() {
            let files = named::input_files(&app, request)?;
            scope.named_units = named::units_of(&app, state, request, &files)?;
            if scope.named_units.is_none() {
                copy_lookups(state, &scratch)?;
                let flush = Vec::from_iter(may_flush.then(String::new).into_iter().chain(app.gathering_sinks()));
                let options = Options { once: true, task: Task::Files(files), flush, ..Options::default() };
                let job = Job { app: app.redirected(output), state: scratch, options };
                return Ok(Self { job, earlier_files: 0, changed_segments: Vec::new() });
            }
        }
        let purpose = if request.empty_state { Purpose::TablesFromEmptyState } else { Purpose::Tables };
        let setting = Setting { app: &app, state, scope: &scope, named: &request.files, purpose };
        let mut course = Course::begin(setting, scratch.clone())?;
        run(course.tables_job(output, Arc::default())?)?;
        let versions = Versions::choose(&app, &scratch, request)?;
        let mut script = course.script(&versions)?;

        let is_earlier = |past: &&Arc<PastUnit>| matches!(past.action, PastAction::Read(_)) && !past.is_written;
        let earlier_files = script.units.iter().filter(is_earlier).count();
        let has_all_input = !course.has_snapshot && earlier_files == 0 && scope.calls.is_none();
        // All input with today's lookups is rated anew, and does not claim to repeat the past.
        if request.old_lookups || !has_all_input {
            course.check_no_reset(&script)?;
        }
        let steps = app.graph.stateful_steps().iter().filter(|step| step.can_flush() && may_flush && has_all_input);
        end_with_flush(&mut script, steps.map(|step| step.name().to_owned()).chain(app.gathering_sinks()).collect());
        let changed_segments = course.changed_segments();
        Ok(Self { job: course.tables_job(output, Arc::new(script))?, earlier_files, changed_segments })
    }
}

fn end_with_flush(script: &mut Script, flush: Vec<String>) {
    let Some(last) = script.units.last().filter(|_| !flush.is_empty()) else { return };
    let mut entry = LedgerEntry { unit: last.entry.unit + 1, ..last.entry.clone() };
    entry.step_times.clear();
    let versions = last.versions.clone();
    script.units.push(Arc::new(PastUnit {
        entry,
        action: PastAction::Flush(flush),
        versions,
        handled_later: Vec::new(),
        is_written: true,
    }));
}

/// Copies the lookups once, so that a resumed rerun keeps the versions that it began with.
pub(crate) fn copy_lookups(state: &Path, scratch: &Path) -> Result<(), StartError> {
    let original = state_paths::lookup_database(state);
    let copy = state_paths::lookup_database(scratch);
    if Database::exists(&copy)? || !Database::exists(&original)? {
        return Ok(());
    }
    let unfinished = copy.with_extension("new");
    state::undisturbed(std::slice::from_ref(&original), || {
        if_present(fs::remove_dir_all(&unfinished)).doing("delete", &unfinished)?;
        ensure_path(&unfinished)?;
        let open = |directory, access| Database::open(directory, access, millrace_checkpoint::Purpose::Lookups);
        Ok(open(&original, Access::ReadOnly)?.pour_into(&open(&unfinished, Access::CreateIfMissing)?)?)
    })?;
    fs::rename(&unfinished, &copy).doing("create", &copy).map_err(Fault::into)
}
