//! The failed files that nobody has dealt with yet.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use millrace_checkpoint::{AppStore, Input, LedgerEntry, Outcome};
use millrace_connectors::api::{AppContext, FailedInput, FailedUnit, Resources};
use millrace_connectors::clock;
use millrace_connectors::fault::Fault;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::plan::AppPlan;

/// The most names whose failures are kept in memory.
const MAX_NAMES: usize = 10_000;
/// The most failures that are kept for one name.
const MAX_FAILURES_OF_NAME: usize = 1_000;
/// Nothing can be mended about input that is not kept, so only time ends its entry.
const UNKEPT_LISTED_FOR: Duration = Duration::from_secs(3600);
/// The app cannot restart while its state is read, so the ledger is read in pieces.
const UNITS_PER_READ: u64 = 20_000;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct FailedFiles {
    /// The newest comes first.
    pub files: Vec<FailedFile>,
    /// Whether older failures are left out.
    pub more: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FailedFile {
    pub shard: Option<String>,
    pub unit: u64,
    pub failed_at: String,
    pub source: String,
    pub file: String,
    /// Where the file is now. It is null if its source keeps no copy, and the failure is then listed for an hour.
    pub path: Option<String>,
    pub cause: String,
    /// The unit that has since committed a file of this name, if that is the only one in the ledger. A sender that uses
    /// one name again and again has none.
    pub replaced_in: Option<u64>,
}

/// A source, and a path in it.
type Name = (String, Vec<u8>);

#[derive(Default)]
struct NameHistory {
    /// Oldest first.
    failed: Vec<LedgerEntry>,
    /// The last unit that has committed a file of this name, and how many have since the first failure.
    committed: Option<(u64, u64)>,
    /// Whether one committed before the first failure. It is looked up only when it matters.
    was_used_before: Option<bool>,
}

/// The ledger's failures by the name of their file. It is filled on demand, and then reads only the new units.
#[derive(Default)]
pub(crate) struct FailureIndex {
    read_until: u64,
    names: HashMap<Name, NameHistory>,
    is_cut: bool,
}

/// Runs a read of the app's state.
type WithStore<'a> = &'a dyn Fn(&mut dyn FnMut(&AppStore) -> Result<(), Fault>) -> Result<(), Fault>;

/// A member of an archive is mended and retried through its archive.
fn name_of(entry: &LedgerEntry) -> Option<Name> {
    let Input { source, name, .. } = entry.input.as_ref().filter(|input| !input.is_member())?;
    Some((source.clone(), name.clone()))
}

fn read_ledger(
    with_store: WithStore,
    units: std::ops::Range<u64>,
    mut visit: impl FnMut(Name, LedgerEntry),
) -> Result<(), Fault> {
    units.clone().step_by(UNITS_PER_READ as usize).try_for_each(|first| {
        let piece = first..units.end.min(first + UNITS_PER_READ);
        with_store(&mut |store| {
            Ok(store.database().ledger_of(piece.clone(), |entry| {
                if let Some(name) = name_of(&entry) {
                    visit(name, entry);
                }
            })?)
        })
    })
}

impl NameHistory {
    /// One later file can replace only one failed file.
    fn has_one_content(&self) -> bool {
        let digest = |entry: &LedgerEntry| entry.input.as_ref().map(|input| input.identity.digest);
        self.failed.windows(2).all(|pair| digest(&pair[0]) == digest(&pair[1]))
    }

    /// The one unit that has committed this name since its last failure.
    fn successor(&self) -> Option<u64> {
        let (unit, _) = self.committed.filter(|(_, count)| *count == 1)?;
        self.failed.last().filter(|failed| failed.unit < unit && self.has_one_content()).map(|_| unit)
    }
}

impl FailureIndex {
    /// Reads the units before `end` that it has not seen yet.
    pub(crate) fn catch_up(&mut self, with_store: WithStore, end: u64) -> Result<(), Fault> {
        read_ledger(with_store, self.read_until..end, |name, entry| {
            self.read_until = entry.unit + 1;
            self.add(name, entry);
        })?;
        self.read_until = self.read_until.max(end);

        let is_in_doubt = |history: &NameHistory| history.successor().is_some() && history.was_used_before.is_none();
        let in_doubt = self.names.values().filter(|history| is_in_doubt(history));
        let Some(last) = in_doubt.map(|history| history.failed[0].unit).max() else { return Ok(()) };
        let mut used = HashSet::new();
        read_ledger(with_store, 0..last, |name, entry| {
            let is_earlier = self.names.get(&name).is_some_and(|history| entry.unit < history.failed[0].unit);
            used.extend((is_earlier && entry.outcome == Outcome::Committed).then_some(name));
        })?;
        for (name, history) in self.names.iter_mut().filter(|(_, history)| is_in_doubt(history)) {
            history.was_used_before = Some(used.contains(name));
        }
        Ok(())
    }

    fn add(&mut self, name: Name, entry: LedgerEntry) {
        match (&entry.outcome, self.names.get_mut(&name)) {
            (Outcome::Committed, Some(history)) => {
                history.committed = Some((entry.unit, history.committed.map_or(1, |(_, count)| count + 1)));
            }
            (Outcome::Failed { .. }, Some(history)) => {
                self.is_cut |= history.failed.len() == MAX_FAILURES_OF_NAME;
                history.failed.drain(..(history.failed.len() + 1).saturating_sub(MAX_FAILURES_OF_NAME));
                history.failed.push(entry);
            }
            (Outcome::Failed { .. }, None) => {
                if self.names.len() == MAX_NAMES {
                    self.forget_older_half();
                }
                self.names.insert(name, NameHistory { failed: vec![entry], ..NameHistory::default() });
            }
            _ => {}
        }
    }

    fn forget_older_half(&mut self) {
        let newest = |history: &NameHistory| history.failed.last().map(|entry| entry.unit);
        let mut units = Vec::from_iter(self.names.values().map(newest));
        let middle = *units.select_nth_unstable(MAX_NAMES / 2).1;
        self.names.retain(|_, history| newest(history) >= middle);
        self.is_cut = true;
    }

    /// Asks the sources which of the failed files are still there.
    pub(crate) fn open_failures(
        &self,
        app: &AppPlan,
        store: &AppStore,
        resources: &Resources,
    ) -> Result<FailedFiles, Fault> {
        let mut files = Vec::new();
        for history in self.names.values() {
            let replaced_in = history.successor().filter(|_| history.was_used_before == Some(false));
            let mut paths = HashSet::new();
            // A file that was retried and has failed again is in the same place, and belongs to the later unit.
            for entry in history.failed.iter().rev() {
                let (Some(input), Outcome::Failed { cause }) = (&entry.input, &entry.outcome) else { continue };
                let Some(source) = app.source_named(&input.source) else { continue };
                let unit = FailedUnit { entry, input, source, all_failed: &history.failed };
                let path = match app.sources[source].config.failed_input(AppContext { app, store, resources }, unit)? {
                    FailedInput::At(path) if paths.insert(path.clone()) => Some(path),
                    FailedInput::NotKept if clock::since(entry.committed_at) < UNKEPT_LISTED_FOR => None,
                    _ => continue,
                };
                files.push(FailedFile {
                    shard: app.shard().map(|shard| shard.to_string()),
                    unit: entry.unit,
                    failed_at: clock::text(entry.committed_at),
                    source: input.source.clone(),
                    file: String::from_utf8_lossy(&input.name).into_owned(),
                    path: path.map(|path| millrace_config::conceal(&path).into_owned()),
                    cause: cause.clone(),
                    replaced_in,
                });
            }
        }
        files.sort_by_key(|file| std::cmp::Reverse(file.unit));
        Ok(FailedFiles { files, more: self.is_cut })
    }
}
