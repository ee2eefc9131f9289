//! Decides which version of each lookup segment a rerun gives to each unit and call.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use millrace_checkpoint::{Access, LedgerEntry, LookupOverride};
use millrace_config::suggestion;
use millrace_lookup::LookupStorage;

use super::RerunRequest;
use crate::engine::PastVersions;
use crate::errors::StartError;
use crate::plan::AppPlan;
use crate::state_paths;

pub(in crate::offline) struct Versions {
    /// These two have one entry for each of the app's segments.
    pub(in crate::offline) current: Vec<u64>,
    /// The version for the selected calls, or `None` to leave the segment as it was.
    pub(in crate::offline) corrected: Vec<Option<u64>>,
}

fn storage(state: &Path) -> Result<LookupStorage, StartError> {
    Ok(LookupStorage::open(&state_paths::lookup_database(state), Access::ReadOnly)?)
}

impl PastVersions {
    /// Returns false if these calls have that version already.
    fn replace(&mut self, segment: usize, version: u64, calls: Option<Range<i64>>) -> bool {
        let wanted = calls.clone().unwrap_or(i64::MIN..i64::MAX);
        let overlaps = |its: &Range<i64>| its.start < wanted.end && wanted.start < its.end;
        let mut latest_first = self.dated.iter().rev().filter(|(its, _, calls)| *its == segment && overlaps(calls));
        let decisive = latest_first
            .find(|(_, its, calls)| *its != version || calls.start <= wanted.start && wanted.end <= calls.end);
        if decisive.map_or(self.own[segment], |(_, its, _)| *its) == version {
            return false;
        }
        match calls {
            Some(calls) => self.dated.push((segment, version, calls)),
            None => {
                self.own[segment] = version;
                self.dated.retain(|(its, ..)| *its != segment);
            }
        }
        true
    }

    /// Each segment's position, with each version that the unit gets of it.
    pub(in crate::offline) fn all(&self) -> impl Iterator<Item = (usize, u64)> {
        self.own.iter().copied().enumerate().chain(self.dated.iter().map(|(segment, version, _)| (*segment, *version)))
    }
}

impl Versions {
    /// Every segment as it was. `state` has the lookups.
    pub(in crate::offline) fn unchanged(app: &AppPlan, state: &Path) -> Result<Self, StartError> {
        let storage = storage(state)?;
        let current = Vec::from_iter(app.segments.iter().map(|plan| storage.current(plan.name())));
        Ok(Self { corrected: vec![None; current.len()], current })
    }

    /// Unless the request says otherwise, all segments are corrected to their current versions.
    pub(in crate::offline) fn choose(app: &AppPlan, state: &Path, request: &RerunRequest) -> Result<Self, StartError> {
        let mut versions = Self::unchanged(app, state)?;
        if request.lookups.is_empty() && !request.old_lookups {
            versions.corrected = versions.current.iter().copied().map(Some).collect();
        }
        for text in &request.lookups {
            let wrong = |why: String| StartError::Unfit(format!("--lookup {text}: {why}"));
            let (name, number) = text.split_once('@').map_or((&text[..], None), |(name, number)| (name, Some(number)));
            let Some(segment) = app.segments.iter().position(|plan| plan.name() == name) else {
                let help = suggestion(name, app.segments.iter().map(|plan| plan.name()));
                return Err(wrong(format!("the app has no such segment; {help}")));
            };
            let current = versions.current[segment];
            let version =
                number.map_or(Some(current), |number| number.parse().ok().filter(|it| (1..=current).contains(it)));
            let version = version.ok_or_else(|| wrong(format!("the versions of this segment are 1 to {current}")))?;
            if versions.corrected[segment].replace(version).is_some() {
                return Err(wrong("this segment is named twice".into()));
            }
        }
        Ok(versions)
    }

    /// The versions that the unit's rows have now: its own, and those of the corrections since, oldest first.
    pub(super) fn as_they_were(
        &self,
        app: &AppPlan,
        entry: &LedgerEntry,
        overrides: &[LookupOverride],
    ) -> PastVersions {
        let of_entry = |name: &str| entry.lookups.iter().find(|(its, _)| its == name).map(|(_, version)| *version);
        let own =
            app.segments.iter().zip(&self.current).map(|(plan, current)| of_entry(plan.name()).unwrap_or(*current));
        let mut versions = PastVersions { own: own.collect(), dated: Vec::new() };
        for earlier in overrides.iter().filter(|earlier| earlier.units.has(entry.unit)) {
            if let Some(segment) = app.segments.iter().position(|plan| plan.name() == earlier.segment) {
                versions.replace(segment, earlier.version, earlier.calls.map(|(since, until)| since..until));
            }
        }
        versions
    }

    /// Gives the corrected versions to these calls of a selected unit, or to all of its calls. Returns the positions of
    /// the segments for which that changes something.
    pub(super) fn correct(&self, versions: &mut PastVersions, calls: Option<&Range<i64>>) -> Vec<usize> {
        let corrected = self.corrected.iter().enumerate().filter_map(|(segment, version)| Some((segment, (*version)?)));
        corrected
            .filter(|(segment, version)| versions.replace(*segment, *version, calls.cloned()))
            .map(|(segment, _)| segment)
            .collect()
    }
}

/// Checks that each of these versions can be probed. Each comes with the number of a unit that needs it.
pub(super) fn check_kept<'a>(
    app: &AppPlan,
    state: &Path,
    needed: impl Iterator<Item = (u64, &'a PastVersions)>,
) -> Result<(), StartError> {
    let storage = storage(state)?;
    let mut checked = BTreeSet::new();
    for (unit, versions) in needed {
        for (segment, number) in versions.all().filter(|version| checked.insert(*version)) {
            let plan = &app.segments[segment];
            let why = match storage.past_version(&plan.segment.definition, number)? {
                Some(version) if version.fits() => continue,
                Some(_) => "was loaded with other columns or stores",
                None => "is no longer kept",
            };
            let name = plan.name();
            return Err(StartError::Unfit(format!(
                "unit {unit} needs version {number} of the segment `{name}`, which {why}\n    \
                 help: select later units; or select this unit too, without call dates, and say --lookup {name}"
            )));
        }
    }
    Ok(())
}
