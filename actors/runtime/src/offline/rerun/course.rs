//! Works out which units a rerun repeats, and from which state.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_checkpoint::{Action, AppStore, LedgerEntry, Outcome, RejectSet};
use millrace_connectors::file_store::earlier::CountedFile;

use super::inputs::{InputFinder, is_archive};
use super::request::Scope;
use super::start::Start;
use super::versions::{self, Versions};
use super::{Job, copy_lookups};
use crate::audit::visit_ledger;
use crate::engine::{PastAction, PastUnit, Script};
use crate::errors::StartError;
use crate::plan::AppPlan;
use crate::server::{Options, Task};
use crate::state;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::offline) enum Purpose {
    /// Write the rows of the selected units.
    Tables,
    /// The same, without the state that earlier units have left.
    TablesFromEmptyState,
    /// Find every row that differs, up to the newest unit.
    Corrections,
}

/// What a rerun works on.
#[derive(Clone, Copy)]
pub(in crate::offline) struct Setting<'a> {
    pub(in crate::offline) app: &'a AppPlan,
    /// The app's own state directory.
    pub(in crate::offline) state: &'a Path,
    pub(in crate::offline) scope: &'a Scope,
    /// Files to look in for the units' input.
    pub(in crate::offline) named: &'a [PathBuf],
    pub(in crate::offline) purpose: Purpose,
}

pub(in crate::offline) struct Course<'a> {
    setting: Setting<'a>,
    /// The rerun's state directory.
    pub(in crate::offline) scratch: PathBuf,
    /// Whether the stateful steps are rebuilt as they were.
    pub(in crate::offline) has_steps: bool,
    /// Whether they start from a snapshot.
    pub(super) has_snapshot: bool,
    pub(in crate::offline) first_unit: u64,
    last_selected: u64,
    /// The units whose rejects a selected unit has replayed.
    origins: HashSet<u64>,
    /// The units whose input the scripts so far have read.
    read: HashSet<u64>,
    /// The first unit that no script has had yet.
    pub(in crate::offline) next_unit: u64,
    /// The units that the scripts so far have selected.
    pub(in crate::offline) selected: Vec<u64>,
    /// The positions of the segments that have given some selected unit another version than its rows have.
    changed: BTreeSet<usize>,
    /// The corrections that have committed after `first_unit`, oldest first.
    pub(in crate::offline) corrections: Vec<LedgerEntry>,
}

/// The entries from `first` on, oldest first, and the earlier units that they continue.
fn entries_from(store: &AppStore, first: u64) -> Result<(Vec<LedgerEntry>, HashMap<u64, CountedFile>), StartError> {
    let mut entries = Vec::new();
    store.ledger(u64::MAX, |entry| {
        if entry.unit < first {
            return ControlFlow::Break(());
        }
        entries.push(entry);
        ControlFlow::Continue(())
    })?;
    entries.reverse();
    let mut beginnings = HashMap::new();
    for unit in entries.iter().filter_map(|entry| *entry.input.as_ref()?.continues) {
        let input = store.entry(unit)?.and_then(|entry| entry.input);
        beginnings.extend(input.map(|input| (unit, CountedFile::of(unit, &input.identity))));
    }
    Ok((entries, beginnings))
}

/// For each unit, the units that have edited or written off some of its rejects, with those rejects.
fn edited_or_written_off(entries: &[LedgerEntry]) -> HashMap<u64, Vec<(u64, &RejectSet)>> {
    let mut handled = HashMap::<_, Vec<_>>::new();
    for entry in entries {
        if let Some((origin, handling)) = entry.replay.as_ref().zip(entry.handling.as_ref())
            && matches!(handling.action, Action::Edit { .. } | Action::WriteOff { .. })
        {
            handled.entry(origin.of_unit).or_default().push((entry.unit, &handling.taken));
        }
    }
    handled
}

fn reaches_state(app: &AppPlan, source: &str) -> bool {
    app.source_named(source).is_none() || app.graph.has_state_for(source)
}

impl<'a> Course<'a> {
    /// Prepares the state in `scratch`, unless an interrupted rerun has done so.
    pub(in crate::offline) fn begin(setting: Setting<'a>, scratch: PathBuf) -> Result<Self, StartError> {
        let Setting { app, state, scope, purpose, .. } = setting;
        let course = state::read(app, state, |store| {
            let mut units = None;
            let mut origins = HashSet::new();
            let mut has_steps = purpose == Purpose::Corrections;
            visit_ledger(store, &scope.selection, |entry| {
                if scope.has(&entry) && !is_archive(app, &entry) {
                    units = Some((entry.unit, units.map_or(entry.unit, |(_, last)| last)));
                    origins.extend(entry.replay.as_ref().map(|replay| replay.of_unit));
                    has_steps |= entry.file().is_none_or(|(source, _)| reaches_state(app, source));
                }
                ControlFlow::Continue(())
            })?;
            let (first, last_selected) = units.ok_or_else(|| {
                StartError::Failed(
                    "the ledger has no such file; --since and --until go by the time of its commit".into(),
                )
            })?;
            let has_steps =
                has_steps && !app.graph.stateful_steps().is_empty() && purpose != Purpose::TablesFromEmptyState;
            let oldest_unit = store.oldest_unit()?;
            origins.retain(|unit| *unit >= oldest_unit && !has_steps && purpose != Purpose::TablesFromEmptyState);
            let start = match has_steps {
                true => Start::before(app, state, store, first, &scratch)?,
                false => Start::empty(origins.iter().copied().fold(first, u64::min)),
            };
            start.copy_into(&scratch, app, store)?;
            Ok(Self {
                setting,
                scratch: scratch.clone(),
                has_steps,
                has_snapshot: start.snapshot.is_some(),
                first_unit: start.unit,
                last_selected,
                origins,
                read: HashSet::new(),
                next_unit: start.unit,
                selected: Vec::new(),
                changed: BTreeSet::new(),
                corrections: Vec::new(),
            })
        })?;
        copy_lookups(state, &scratch)?;
        Ok(course)
    }

    /// A run that writes tables to `output`. With an empty script, it only loads the lookups' files.
    pub(super) fn tables_job(&self, output: &Path, script: Arc<Script>) -> Result<Job, StartError> {
        Ok(self.job(self.setting.app.for_rerun(output)?, script))
    }

    /// A run that writes only its trail, and the snapshots that an applied correction needs.
    pub(in crate::offline) fn trail_job(&self, is_applied: bool, script: Arc<Script>) -> Result<Job, StartError> {
        Ok(self.job(self.setting.app.for_corrections(&self.scratch, is_applied)?, script))
    }

    fn job(&self, app: AppPlan, script: Arc<Script>) -> Job {
        let options = Options { once: true, task: Task::Rerun(script), ..Options::default() };
        Job { app, state: self.scratch.clone(), options }
    }

    pub(in crate::offline) fn changed_segments(&self) -> Vec<String> {
        self.changed.iter().map(|segment| self.setting.app.segments[*segment].name().to_owned()).collect()
    }

    fn action(
        &mut self,
        entry: &LedgerEntry,
        is_selected: bool,
        finder: &mut InputFinder,
    ) -> Result<PastAction, StartError> {
        let Setting { app, purpose, .. } = self.setting;
        if entry.outcome != Outcome::Committed || entry.correction.is_some() || is_archive(app, entry) {
            return Ok(PastAction::Nothing);
        }
        if let Some(input) = &entry.input {
            let builds_state = self.has_steps && (purpose == Purpose::Corrections || reaches_state(app, &input.source));
            let is_needed = is_selected || builds_state || self.origins.contains(&entry.unit);
            match is_needed.then(|| finder.find(entry, input)) {
                Some(Ok(input)) => {
                    self.read.insert(entry.unit);
                    return Ok(PastAction::Read(Box::new(input)));
                }
                Some(Err(StartError::Failed(why))) if entry.has_records() && !is_selected => {
                    return Err(StartError::Failed(format!("{why}. It is not selected, but the result depends on it")));
                }
                Some(Err(error)) if entry.has_records() => return Err(error),
                Some(Err(_)) | None => {}
            }
        }
        // Format version 1 does not say which rejects a unit has replayed.
        Ok(match entry.replay.as_ref().filter(|_| entry.handling.is_some()) {
            Some(origin) if self.has_steps || self.read.contains(&origin.of_unit) => PastAction::Rejects,
            _ if self.has_steps => PastAction::Close,
            _ => PastAction::Nothing,
        })
    }

    /// The units that have committed since the last script. It fails if any input or lookup version is missing.
    pub(in crate::offline) fn script(&mut self, versions: &Versions) -> Result<Script, StartError> {
        let Setting { app, state, scope, named, purpose } = self.setting;
        let (entries, beginnings) = state::read(app, state, |store| entries_from(store, self.next_unit))?;
        self.corrections.extend(entries.iter().filter(|entry| entry.correction.is_some()).cloned());
        let earlier = Vec::from_iter(self.corrections.iter().filter_map(|entry| entry.correction.0.clone()));
        let overrides = Vec::from_iter(earlier.iter().flat_map(|correction| correction.overrides.iter().cloned()));
        let earlier_fields = earlier.iter().flat_map(|correction| &correction.time_fields);
        let time_fields = Vec::from_iter(scope.time_fields.iter().chain(earlier_fields).cloned());
        let mut finder = InputFinder::new(app, &entries, &beginnings, named, &self.scratch)?;

        let last_unit = if purpose == Purpose::Corrections { u64::MAX } else { self.last_selected };
        let handled = edited_or_written_off(&entries);
        let mut units = Vec::new();
        let mut follows_selected = false;
        for entry in entries.iter().take_while(|entry| entry.unit <= last_unit) {
            let mut is_selected = scope.has(entry);
            let action = self.action(entry, is_selected, &mut finder)?;
            match (&action, entry.file(), &entry.replay) {
                (PastAction::Read(_), Some((source, _)), _) if reaches_state(app, source) => {
                    follows_selected = is_selected
                }
                // The windows that close between two selected files belong to them, and so do the replays of a file.
                (PastAction::Close, ..) => is_selected |= follows_selected,
                (PastAction::Rejects, _, Some(origin)) => {
                    is_selected |= self.selected.binary_search(&origin.of_unit).is_ok()
                }
                _ => {}
            }
            let is_selected = is_selected && !matches!(action, PastAction::Nothing);
            let mut unit_versions = versions.as_they_were(app, entry, &overrides);
            if is_selected {
                self.changed.extend(versions.correct(&mut unit_versions, scope.calls.as_ref()));
                self.selected.push(entry.unit);
            }
            let mut entry = entry.clone();
            if !self.has_steps {
                entry.step_times.clear();
            }
            self.next_unit = entry.unit + 1;
            let is_written = is_selected || purpose == Purpose::Corrections;
            let origin = entry.replay.as_ref().map_or(entry.unit, |origin| origin.of_unit);
            let handled = handled.get(&origin).into_iter().flatten().filter(|(unit, _)| *unit > entry.unit);
            let handled_later = handled.map(|(_, records)| RejectSet::clone(records)).collect();
            units.push(Arc::new(PastUnit { entry, action, versions: unit_versions, handled_later, is_written }));
        }
        let repeated = units.iter().filter(|past| !matches!(past.action, PastAction::Nothing));
        versions::check_kept(app, &self.scratch, repeated.map(|past| (past.entry.unit, &past.versions)))?;
        let calls = scope.calls.clone();
        let writes_only_selected = calls.is_some() && purpose != Purpose::Corrections;
        let script =
            Script { units, call_times: Arc::new(app.graph.call_times(&time_fields)), calls, writes_only_selected };
        check_call_times(app, &script)?;
        Ok(script)
    }

    /// Refuses units across which a step has been reset. The rerun would give the step its forgotten state again.
    pub(in crate::offline) fn check_no_reset(&self, script: &Script) -> Result<(), StartError> {
        let Setting { app, state, purpose, .. } = self.setting;
        let entries = script.units.iter().filter(|past| !matches!(past.action, PastAction::Nothing));
        let entries = entries.map(|past| &past.entry).filter(|entry| !entry.step_times.is_empty());
        let mut states = Vec::from_iter(entries.map(|entry| (entry.unit, *entry.rules, entry.slots())));
        if purpose == Purpose::Corrections {
            // Their state takes the place of the present one.
            states.push(state::read(app, state, |store| {
                Ok((store.next_unit()?, app.rules, store.slots().map(|(_, slot)| slot).collect()))
            })?);
        }
        let is_reset = |pair: &&[(u64, u64, BTreeSet<u64>)]| pair[0].1 == pair[1].1 && pair[0].2 != pair[1].2;
        let Some([_, (unit, ..)]) = states.windows(2).rfind(is_reset) else { return Ok(()) };
        let other_way = if purpose == Purpose::Tables { ", or only earlier ones; or say --empty-state" } else { "" };
        Err(StartError::Unfit(format!(
            "a step was reset before unit {unit}, and a rerun from before then would undo that\n    \
             help: select only units from {unit} on, with --since{other_way}"
        )))
    }
}

/// Checks that every step that must tell the selected calls from the others can do so.
fn check_call_times(app: &AppPlan, script: &Script) -> Result<(), StartError> {
    let dated = script.units.iter().flat_map(|past| &past.versions.dated);
    let segments = HashSet::<&str>::from_iter(dated.map(|(segment, ..)| app.segments[*segment].name()));
    for (position, node) in app.graph.nodes().iter().enumerate() {
        let segment = node.subject.as_deref().and_then(|store| store.split_once('.')).map(|(segment, _)| segment);
        let needs_time = match node.kind {
            "lookup" => segment.is_some_and(|segment| segments.contains(segment)),
            "sink" => script.writes_only_selected && !app.graph.reads_only_ledger(position),
            _ => false,
        };
        if needs_time && !script.call_times.are_known_at(position) {
            return Err(StartError::Unfit(format!(
                "some rows reach `{}` without the time of their call\n    \
                 help: name their timestamp field too, with a further --time; or select by --since and --until",
                node.name
            )));
        }
    }
    Ok(())
}
