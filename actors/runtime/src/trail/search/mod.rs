//! Finds records in the trail, and tells their stories.

mod answer;
mod corrections;
mod events;
mod loaded;
mod outputs;
mod query;
mod story;

use std::collections::HashSet;
use std::path::Path;

use millrace_checkpoint::AppStore;
use millrace_connectors::fault::Fault;

use super::Trail;

use crate::plan::AppPlan;
use crate::state_paths;
use events::EventReader;
use loaded::LoadedBlock;
use story::StoryTeller;

pub use answer::{DatedLookup, Original, RecordEvent, StoryPart, TraceAnswer, TracedRecord, UnitRange};
pub(crate) use query::{QueryError, TraceQuery};

/// An answer ends once its stories have this many events. It always has at least one whole story.
const MAX_EVENTS: usize = 100_000;

pub(crate) fn search(app: &AppPlan, store: &AppStore, state: &Path, query: &TraceQuery) -> Result<TraceAnswer, Fault> {
    // A unit may commit meanwhile. The trail is opened second, so that it has all units up to this one.
    let last_unit = store.next_unit()? - 1;
    let trail = Trail::open(&state_paths::trail(state, &app.name), store)?;
    let searched = trail.whole_units(&query.units, |file| query.criteria(app, file).is_some())?;
    let searched = searched.into_iter().map(|units| UnitRange { first: *units.start(), last: *units.end() }).collect();
    let mut answer = TraceAnswer { records: Vec::new(), more: false, searched, last_unit };
    let corrections = corrections::list(app, store, state, &trail, *query.units.start())?;
    let mut teller = StoryTeller::new(EventReader::new(app, store, &trail), &corrections);
    let mut told = HashSet::new();
    let mut events = 0;
    let timeless = query.for_timeless_rows();
    let files = trail.files(&query.units)?;
    let searches =
        [query].into_iter().chain(&timeless).flat_map(|query| files.iter().rev().map(move |file| (query, *file)));
    for (query, file) in searches.filter(|(query, file)| query.may_have_time(file.extent().times)) {
        let Some(criteria) = query.criteria(app, file) else { continue };
        for frame in query.candidates(file, &criteria)? {
            let Some(block) = LoadedBlock::read(file, frame.offset)?.filter(|it| query.may_be_in(it)) else { continue };
            for record in criteria.records_in(&block)?.into_iter().rev() {
                // A replayed record is in several blocks.
                let Some(id) = block.id_of(record).filter(|id| told.insert(id.clone())) else { continue };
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
