//! Works out the corrections that turn the rows which an app has written into those of a rerun.

mod checks;
mod difference;
mod old_rows;
mod rebuild;
mod report;
mod rows;
mod seal;
mod workplace;

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_checkpoint::{Access, AppStore, HeldKind, LedgerEntry, UnitRuns};

use super::rerun::{Course, Job, Purpose, RerunRequest, Scope, Setting, Versions};

use crate::engine::{PastAction, PastUnit, Script};
use crate::errors::StartError;
use crate::plan::AppPlan;
use crate::trail::Trail;
use crate::{state, state_paths};
use difference::Difference;
use old_rows::OldRows;
use rows::RowWriter;
use workplace::Workplace;

pub use report::{AmountReport, CorrectionReport, SinkReport};

/// The rerun follows a running app for at most this many rounds before the app is paused.
const MAX_ROUNDS: usize = 5;
/// It is near enough once a round has had no more units than this.
const FEW_UNITS: usize = 16;

pub enum CorrectionGoal {
    DryRun,
    /// Write them as CSV files to this directory.
    Files(PathBuf),
    /// Prepare them for the app to commit, with this note for the ledger.
    Apply(String),
}

pub struct CorrectionRequest {
    pub rerun: RerunRequest,
    pub goal: CorrectionGoal,
    /// Whether the user accepts that an edit of the app applies to all units.
    pub edited_app: bool,
    /// The sinks without `corrections` that the user accepts.
    pub leave: Vec<String>,
}

/// What the caller does for [`work_out_corrections`].
pub trait Runner {
    type Error: From<StartError>;

    /// Runs the job to its end. It is an error if a file fails.
    fn run(&mut self, job: Job) -> Result<(), Self::Error>;

    /// Whether the user has asked the command to end.
    fn is_interrupted(&self) -> bool;

    /// Makes sure that the app commits no further unit.
    fn hold_app(&mut self) -> Result<(), Self::Error>;
}

struct Corrector<'a> {
    setting: Setting<'a>,
    request: &'a CorrectionRequest,
    workplace: &'a Workplace,
    course: Course<'a>,
    versions: Versions,
    differences: Vec<Difference<'a>>,
    /// The original entries of the units that have been done again.
    repeated: Vec<LedgerEntry>,
    /// The state directory of a rerun without any change.
    rebuilt: Option<PathBuf>,
    /// Whether any unit has got other rules or lookup versions than its rows have.
    has_changes: bool,
    /// Whether any call has been of the selected dates.
    has_found_calls: bool,
}

fn repeated(script: &Script) -> impl Iterator<Item = &PastUnit> + Clone {
    script.units.iter().map(|past| &**past).filter(|past| !matches!(past.action, PastAction::Nothing))
}

/// Reruns the selected units and all that depend on them, and compares their rows with those that were written.
pub fn work_out_corrections<R: Runner>(
    app: &AppPlan,
    state: &Path,
    request: &CorrectionRequest,
    runner: &mut R,
) -> Result<CorrectionReport, R::Error> {
    let is_applied = matches!(request.goal, CorrectionGoal::Apply(_));
    let left_sinks = checks::left_sinks(app, &request.leave, is_applied)?;
    let scope = Scope::parse(&request.rerun, app)?;
    let workplace = Workplace::new(app, state, &request.goal)?;
    let setting = Setting { app, state, scope: &scope, named: &request.rerun.files, purpose: Purpose::Corrections };
    let course = Course::begin(setting, workplace.directory.state())?;
    runner.run(course.trail_job(is_applied, Arc::default())?)?;
    let versions = Versions::choose(app, &course.scratch, &request.rerun)?;
    if is_applied {
        checks::check_loaded(app, state, &versions)?;
    }
    let sinks = app.sinks.iter().filter_map(|sink| Some((sink, sink.corrections.as_ref()?)));
    let differences = sinks.map(|(sink, options)| Difference::new(sink, options, &workplace.sorted(&sink.name)));
    let differences = differences.collect::<Result<_, _>>()?;
    let mut corrector = Corrector {
        setting,
        request,
        workplace: &workplace,
        course,
        versions,
        differences,
        repeated: Vec::new(),
        rebuilt: None,
        has_changes: false,
        has_found_calls: false,
    };
    let mut units = corrector.round(runner)?;
    if is_applied {
        for _ in 1..MAX_ROUNDS {
            units = if units > FEW_UNITS { corrector.round(runner)? } else { break };
        }
        runner.hold_app()?;
        corrector.round(runner)?;
    }
    Ok(CorrectionReport { left_sinks, ..corrector.finish()? })
}

impl Corrector<'_> {
    fn old_rows(&self, corrections: &[LedgerEntry]) -> Result<OldRows, StartError> {
        OldRows::open(self.setting.app, self.setting.state, corrections, self.rebuilt.as_deref())
    }

    fn new_rows(&self) -> Result<Trail, StartError> {
        Ok(Trail::open_finished(&state_paths::trail(&self.course.scratch, &self.setting.app.name))?)
    }

    /// Repeats and compares the units that have committed since the last round. Returns how many there were.
    fn round<R: Runner>(&mut self, runner: &mut R) -> Result<usize, R::Error> {
        let app = self.setting.app;
        let script = Arc::new(self.course.script(&self.versions)?);
        let entries = repeated(&script).map(|past| &past.entry);
        let RerunRequest { lookups, old_lookups, .. } = &self.request.rerun;
        let changed = self.course.changed_segments();
        if lookups.is_empty() && !old_lookups && !changed.is_empty() {
            return Err(checks::unchosen_segments(&changed).into());
        }
        let old_rows = self.old_rows(&self.course.corrections)?;
        let mut missing = Vec::new();
        for difference in &self.differences {
            let (_, units) = old_rows.spans(&difference.sink.name, entries.clone())?;
            missing.extend(units.last().map(|last| (*last, difference.sink.name.clone())));
        }
        self.course.check_no_reset(&script)?;
        let edited = checks::first_edited(app, &self.course.corrections, entries.clone());
        if let Some((last, sink)) = missing.into_iter().max() {
            self.rebuild(last, &sink, edited, runner)?;
        }
        if let Some(unit) = edited.filter(|_| !self.request.edited_app) {
            return Err(checks::edited_app(unit, self.course.first_unit).into());
        }
        self.has_changes |= edited.is_some() || !changed.is_empty();

        let is_applied = matches!(self.request.goal, CorrectionGoal::Apply(_));
        runner.run(self.course.trail_job(is_applied, script.clone())?)?;
        let old_rows = self.old_rows(&self.course.corrections)?;
        let new_rows = self.new_rows()?;
        for difference in &mut self.differences {
            let (spans, missing) = old_rows.spans(&difference.sink.name, entries.clone())?;
            if let Some(unit) = missing.first() {
                return Err(StartError::Failed(format!("the rows of unit {unit} have expired during the rerun")).into());
            }
            for span in spans {
                if runner.is_interrupted() {
                    return Err(StartError::Interrupted.into());
                }
                difference.compare(&span, &new_rows)?;
            }
        }
        self.has_found_calls |= script.call_times.have_found_any();
        self.repeated.extend(entries.cloned());
        Ok(script.units.len())
    }

    /// A sink that replaces rows needs the last row of each key, which may be from before the rerun.
    fn note_last_rows(&mut self) -> Result<(), StartError> {
        if !self.differences.iter().any(Difference::needs_last_rows) {
            return Ok(());
        }
        let read_ledger = |store: &AppStore| {
            let mut newest_first = Vec::new();
            store.ledger(self.course.next_unit - 1, |entry| {
                newest_first.push(entry);
                ControlFlow::Continue(())
            })?;
            Ok(newest_first)
        };
        let ledger = state::read(self.setting.app, self.setting.state, read_ledger)?.into_iter().rev();
        let (corrections, entries): (Vec<_>, Vec<_>) = ledger.partition(|entry| entry.correction.is_some());
        let old_rows = self.old_rows(&corrections)?;
        let new_rows = self.new_rows()?;
        let is_repeated = |entry: &LedgerEntry| self.repeated.binary_search_by_key(&entry.unit, |it| it.unit).is_ok();
        for difference in self.differences.iter_mut().filter(|difference| difference.needs_last_rows()) {
            for alike in entries.chunk_by(|one, next| is_repeated(one) == is_repeated(next)) {
                let new = Some(&new_rows).filter(|_| is_repeated(&alike[0]));
                let (spans, _) = old_rows.spans(&difference.sink.name, alike.iter())?;
                spans.iter().try_for_each(|span| difference.note_last_rows(span, new))?;
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Result<CorrectionReport, StartError> {
        if self.setting.scope.calls.is_some() && !self.has_found_calls {
            return Err(StartError::Unfit("no call has a time between --calls-since and --calls-until".into()));
        }
        self.note_last_rows()?;
        let Setting { app, state, .. } = self.setting;
        let Course { first_unit, next_unit, has_steps, .. } = self.course;
        let mut report =
            CorrectionReport { first_unit, last_unit: next_unit - 1, has_steps, ..CorrectionReport::default() };
        for difference in std::mem::take(&mut self.differences) {
            let sink = difference.sink;
            let mut writer = RowWriter::new(sink, difference.options, self.workplace.row_file(&sink.name))?;
            difference.finish(&mut writer)?;
            report.sinks.insert(sink.name.clone(), writer.finish()?);
        }
        let changed = self.course.changed_segments();
        let corrected = app.segments.iter().map(|plan| plan.name().to_owned()).zip(&self.versions.corrected);
        let corrected = corrected.filter(|(name, _)| changed.contains(name));
        report.lookups = corrected.filter_map(|(name, version)| Some((name, (*version)?))).collect();

        let units = UnitRuns::from_iter(self.repeated.iter().map(|entry| entry.unit));
        let count_held =
            |store: &AppStore| held_rejects(store, &|unit| unit < next_unit && (has_steps || units.has(unit)));
        report.held_before = state::read(app, state, count_held)?;
        report.held_after = count_held(&open_store(app, &self.course.scratch)?)?;

        let has_rows = report.sinks.values().any(SinkReport::has_rows);
        if let CorrectionGoal::Apply(note) = &self.request.goal
            && (has_rows || self.has_changes || report.held_before != report.held_after)
        {
            self.seal(&report, note, units)?;
            report.unit = Some(next_unit);
        }
        Ok(report)
    }
}

/// Counts the held rejects of these units, except the rows that a destination has refused.
fn held_rejects(store: &AppStore, has_unit: &dyn Fn(u64) -> bool) -> Result<u64, StartError> {
    let mut count = 0;
    let mut from = (0, 0);
    while let Some(((unit, batch), held)) = store.next_held(from, u64::MAX)? {
        from = (unit, batch + 1);
        if has_unit(unit) && !matches!(*held.kind, HeldKind::Refused { .. }) {
            count += held.records.len() as u64;
        }
    }
    Ok(count)
}

fn open_store(app: &AppPlan, state: &Path) -> Result<AppStore, StartError> {
    Ok(AppStore::open(&state_paths::app_database(state, &app.name), Access::ReadOnly)?)
}

/// The records of a replay are not compared, because only the app itself has the rows that a destination has refused.
fn have_same_books(entry: &LedgerEntry, again: &LedgerEntry) -> bool {
    again.steps == entry.steps && (again.books == entry.books || entry.replay.is_some())
}
