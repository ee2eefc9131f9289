//! Finds records in the trail, and tells their stories.

mod answer;
mod loaded;
mod outputs;
mod query;
mod story;

use std::collections::HashSet;
use std::path::Path;

use millrace_checkpoint::AppStore;
use millrace_connectors::fault::Fault;

use super::Trail;
use super::file::TrailFile;
use super::frame::FrameReader;
use super::index::FrameEntry;
use crate::plan::AppPlan;
use loaded::LoadedBlock;
use query::Criteria;
use story::{RecordId, StoryTeller};

pub use answer::{Original, RecordEvent, StoryPart, TraceAnswer, TracedRecord, UnitRange};
pub(crate) use query::{QueryError, TraceQuery};

/// An answer ends once its stories have this many events. It always has at least one whole story.
const MAX_EVENTS: usize = 100_000;

/// The frames of a file that may have a wanted record, newest first.
fn candidates(
    file: &TrailFile,
    reader: &FrameReader,
    query: &TraceQuery,
    criteria: &Criteria,
) -> Result<Vec<FrameEntry>, Fault> {
    let mut by_hash = None::<Vec<usize>>;
    for hash in criteria.hashes() {
        let mut frames = file.frames_with(reader, hash)?;
        frames.retain(|frame| by_hash.as_ref().is_none_or(|so_far| so_far.binary_search(frame).is_ok()));
        if frames.is_empty() {
            return Ok(Vec::new());
        }
        by_hash = Some(frames);
    }
    let frames = file.frames(reader)?;
    let positions = by_hash.unwrap_or_else(|| (0..frames.len()).collect());
    let is_wanted = |frame: &&FrameEntry| {
        query.units.contains(&frame.unit)
            && query.may_have_time(frame.times)
            && query.record.is_none_or(|number| frame.may_have_number(number))
    };
    Ok(positions.into_iter().rev().filter_map(|at| frames.get(at)).filter(is_wanted).cloned().collect())
}

pub(crate) fn search(
    app: &AppPlan,
    store: &AppStore,
    directory: &Path,
    query: &TraceQuery,
) -> Result<TraceAnswer, Fault> {
    // A unit may commit meanwhile. The trail is opened second, so that it has all units up to this one.
    let last_unit = store.next_unit()? - 1;
    let trail = Trail::open(directory, store)?;
    let searched = trail.whole_units(&query.units, |file| query.criteria(app, file).is_some())?;
    let searched = searched.into_iter().map(|units| UnitRange { first: *units.start(), last: *units.end() }).collect();
    let mut answer = TraceAnswer { records: Vec::new(), more: false, searched, last_unit };
    let mut teller = StoryTeller::new(app, store, &trail);
    let mut told = HashSet::new();
    let mut events = 0;
    for file in trail.files(&query.units)?.into_iter().rev().filter(|file| query.may_have_time(file.extent().times)) {
        let Some(criteria) = query.criteria(app, file) else { continue };
        let reader = file.reader()?;
        for frame in candidates(file, &reader, query, &criteria)? {
            let Some(block) = LoadedBlock::read(file, frame.offset)? else { continue };
            for record in criteria.records_in(&block)?.into_iter().rev() {
                // A replayed record is in several blocks.
                let Some(id) = RecordId::of(&block, record).filter(|id| told.insert(id.clone())) else { continue };
                if answer.records.len() == query.limit || events >= MAX_EVENTS {
                    return Ok(TraceAnswer { more: true, ..answer });
                }
                let traced = teller.tell(id, &block)?;
                events += traced.story.iter().map(|part| part.events.len()).sum::<usize>();
                answer.records.push(traced);
            }
        }
    }
    Ok(answer)
}
