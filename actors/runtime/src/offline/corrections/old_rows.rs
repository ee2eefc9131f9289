//! Finds the rows that the destinations hold for each unit: in the app's trail, or in that of a correction since.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::Path;

use millrace_checkpoint::LedgerEntry;

use super::difference::{MAX_HASHES, Span};
use crate::correction::CorrectionDirectory;
use crate::errors::StartError;
use crate::plan::AppPlan;
use crate::trail::Trail;
use crate::{state, state_paths};

/// Which trail has a unit's rows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Own,
    /// That of the correction with this unit.
    Corrected(u64),
    /// That of a rerun without any change, which stands in for rows that were not kept.
    Rebuilt,
}

pub(super) struct OldRows {
    trails: BTreeMap<Place, Trail>,
    /// Oldest first.
    corrections: Vec<LedgerEntry>,
}

/// The latest of the `corrections` that has done this unit again.
pub(super) fn corrected_by(corrections: &[LedgerEntry], unit: u64) -> Option<&LedgerEntry> {
    corrections.iter().rfind(|entry| entry.correction.as_ref().is_some_and(|correction| correction.units.has(unit)))
}

fn estimate_rows(entry: &LedgerEntry) -> u64 {
    let taken = entry.books.read + entry.steps.values().map(|step| step.rows.read).sum::<u64>();
    entry.outputs.iter().map(|output| output.rows).fold(taken, u64::max)
}

impl OldRows {
    /// `rebuilt` is the state directory of the rerun without changes, if there has been one.
    pub(super) fn open(
        app: &AppPlan,
        state: &Path,
        corrections: &[LedgerEntry],
        rebuilt: Option<&Path>,
    ) -> Result<Self, StartError> {
        let own = state::read(app, state, |store| Ok(Trail::open(&state_paths::trail(state, &app.name), store)?))?;
        let mut trails = BTreeMap::from([(Place::Own, own)]);
        for entry in corrections {
            let directory = CorrectionDirectory::of_unit(state, &app.name, entry.unit).trail();
            trails.insert(Place::Corrected(entry.unit), Trail::open_finished(&directory)?);
        }
        if let Some(rebuilt) = rebuilt {
            trails.insert(Place::Rebuilt, Trail::open_finished(&state_paths::trail(rebuilt, &app.name))?);
        }
        Ok(Self { trails, corrections: corrections.to_vec() })
    }

    /// Cuts the units into spans that can be compared at once. Also returns the units whose rows are nowhere.
    pub(super) fn spans<'e>(
        &self,
        sink: &str,
        entries: impl Iterator<Item = &'e LedgerEntry>,
    ) -> Result<(Vec<Span<'_>>, Vec<u64>), StartError> {
        let mut kept = BTreeMap::<Place, Vec<RangeInclusive<u64>>>::new();
        for (place, trail) in &self.trails {
            kept.insert(*place, trail.kept(sink, 0..=u64::MAX)?);
        }
        let mut spans = Vec::<(Place, Span)>::new();
        let mut missing = Vec::new();
        for entry in entries {
            let unit = entry.unit;
            let usual = corrected_by(&self.corrections, unit).map_or(Place::Own, |by| Place::Corrected(by.unit));
            let has_unit = |place: &Place| {
                let ranges = kept.get(place).map_or(&[][..], Vec::as_slice);
                ranges.get(ranges.partition_point(|range| *range.end() < unit)).is_some_and(|it| it.contains(&unit))
            };
            let Some(place) = [usual, Place::Rebuilt].into_iter().find(has_unit) else {
                missing.push(unit);
                continue;
            };
            let rows = estimate_rows(entry);
            match spans.last_mut() {
                Some((its, span))
                    if *its == place && span.units.end() + 1 == unit && span.rows + rows <= MAX_HASHES =>
                {
                    span.units = *span.units.start()..=unit;
                    span.rows += rows;
                }
                _ => spans.push((place, Span { old: &self.trails[&place], units: unit..=unit, rows })),
            }
        }
        Ok((spans.into_iter().map(|(_, span)| span).collect(), missing))
    }
}
