//! The units of a rerun, and the loop that feeds them to the actors in their original order.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use actix::Addr;
use millrace_checkpoint::{FileIdentity, Input, LedgerEntry, RejectSet};
use millrace_connectors::api::{Ack, Content, InputFile, Slice, SliceDefect, Split};
use millrace_connectors::fault::{Doing, Fault};
use millrace_connectors::file_store::earlier::CountedFile;
use millrace_lookup::Version;
use millrace_operators::{CallTimes, DatedVersion, Lookups};

use super::dispatcher::Dispatcher;
use super::sequencer::actor::{RepeatUnit, SequencerActor};
use super::shared::Shared;

#[derive(Default)]
pub struct Script {
    pub(crate) units: Vec<Arc<PastUnit>>,
    pub(crate) call_times: Arc<CallTimes>,
    /// The times of the selected calls, if the user has given any.
    pub(crate) calls: Option<Range<i64>>,
    /// Whether only the rows of those calls are written.
    pub(crate) writes_only_selected: bool,
}

impl std::fmt::Debug for Script {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a rerun of {} units", self.units.len())
    }
}

pub(crate) struct PastUnit {
    pub(crate) entry: LedgerEntry,
    pub(crate) action: PastAction,
    pub(crate) versions: PastVersions,
    /// The records of its input, or of the input that it replays, which later units have edited or written off.
    pub(crate) handled_later: Vec<RejectSet>,
    /// Whether its rows are written. Otherwise it only rebuilds the state.
    pub(crate) is_written: bool,
}

/// The numbers of the lookup versions that a unit gets.
#[derive(Clone, Default)]
pub(crate) struct PastVersions {
    /// One for each of the app's segments.
    pub(crate) own: Vec<u64>,
    /// A segment's position, a version, and the times of the calls that get this version.
    pub(crate) dated: Vec<(usize, u64, Range<i64>)>,
}

pub(crate) enum PastAction {
    Read(Box<PastInput>),
    /// Replay, edit, write off or give up the same held rejects.
    Rejects,
    /// Close what the unit has closed, without its input.
    Close,
    /// Only use up its number.
    Nothing,
    /// This unit follows the last one of the ledger, and makes these steps and sinks emit all that they hold.
    Flush(Vec<String>),
}

pub(crate) struct PastInput {
    pub(crate) file: InputFile,
    pub(crate) part: FilePart,
}

/// What a unit has read of its file.
pub(crate) enum FilePart {
    Whole,
    /// What was added to a file that another unit had read.
    After(CountedFile),
    /// A slice of a growing file. The ledger has its offset and its size.
    Slice {
        preamble: Arc<[u8]>,
        records_before: u64,
    },
}

/// A past unit on its way through the actors.
pub(super) struct Repeat {
    pub(super) past: Arc<PastUnit>,
    pub(super) lookups: Lookups,
    pub(super) script: Arc<Script>,
}

impl Repeat {
    pub(super) fn grown_from(&self) -> Option<CountedFile> {
        let PastAction::Read(input) = &self.past.action else { return None };
        if let FilePart::After(earlier) = &input.part { Some(earlier.clone()) } else { None }
    }

    /// The rows of a batch whose records must be rejected again, each with the step that had rejected it.
    pub(super) fn withheld(&self, rows: usize, number_of: impl Fn(usize) -> u64) -> Vec<(usize, Arc<str>)> {
        let sets = &self.past.handled_later;
        let step_of = |row: usize| Some((row, sets.iter().find_map(|set| set.step_of("", number_of(row)))?.into()));
        if sets.is_empty() { Vec::new() } else { (0..rows).filter_map(step_of).collect() }
    }

    pub(super) fn changed_file(&self) -> Fault {
        Fault::Fatal(format!("the file of unit {} has changed during the rerun", self.past.entry.unit))
    }
}

impl PastInput {
    fn content(&self, entry: &LedgerEntry) -> Result<Content, Fault> {
        let (FilePart::Slice { preamble, records_before }, Some(Input { identity, offset: Some(offset), .. })) =
            (&self.part, &entry.input)
        else {
            return Ok(Content::File);
        };
        let path = &self.file.version.path;
        let mut bytes = preamble.to_vec();
        bytes.resize(preamble.len() + identity.size as usize, 0);
        let records = &mut bytes[preamble.len()..];
        File::open(path).and_then(|file| file.read_exact_at(records, *offset)).doing("read", path)?;
        let digest = blake3::hash(records).into();
        let is_unfinished = entry.books.read == 1 && entry.books.rejected == 1 && !bytes.ends_with(b"\n");
        Ok(Content::Slice(Arc::new(Slice {
            bytes,
            identity: FileIdentity { digest, ..*identity },
            offset: *offset,
            records_before: *records_before,
            defect: is_unfinished.then_some(SliceDefect::Unfinished),
        })))
    }
}

/// The versions of the last unit, by segment and number. The next unit most likely has the same, with their indexes
/// already in memory.
type OpenVersions = HashMap<(usize, u64), Arc<Version>>;

fn pin(shared: &Shared, script: &Script, past: &PastVersions, open: &mut OpenVersions) -> Result<Lookups, Fault> {
    let earlier = std::mem::take(open);
    let mut version = |segment: usize, number: u64| {
        let known = earlier.get(&(segment, number)).cloned();
        let version =
            known.map_or_else(|| shared.resources.catalog.past_version(&shared.app.segments[segment], number), Ok)?;
        open.insert((segment, number), version.clone());
        Ok::<_, Fault>(version)
    };
    let mut lookups = Lookups::default();
    for (segment, number) in past.own.iter().enumerate() {
        lookups.versions.push(version(segment, *number)?);
    }
    for (segment, number, calls) in past.dated.iter().cloned() {
        let call_times = script.call_times.clone();
        lookups.dated.push(DatedVersion { segment, version: version(segment, number)?, calls, call_times });
    }
    Ok(lookups)
}

/// Dispatches the units that have not committed yet.
pub(super) async fn play(
    dispatcher: &Dispatcher,
    sequencer: &Addr<SequencerActor>,
    script: &Arc<Script>,
) -> Result<(), Fault> {
    let shared = &dispatcher.shared;
    let next_unit = shared.store.next_unit()?;
    let mut open = OpenVersions::new();
    for past in script.units.iter().filter(|past| past.entry.unit >= next_unit) {
        let lookups = match past.action {
            PastAction::Nothing => Lookups::default(),
            _ => pin(shared, script, &past.versions, &mut open)?,
        };
        let repeat = Arc::new(Repeat { past: past.clone(), lookups, script: script.clone() });
        let PastAction::Read(input) = &past.action else {
            sequencer.send(RepeatUnit(repeat)).await??;
            continue;
        };
        let permit = dispatcher.acquire_permit_ignoring_priority(input.file.source).await;
        let split = Split::new(input.file.clone(), input.content(&past.entry)?, Ack::default());
        dispatcher.dispatch(split, permit, Some(repeat)).await;
    }
    Ok(())
}
