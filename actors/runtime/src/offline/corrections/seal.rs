//! Completes a correction on disk, so that the app can commit it.

use std::collections::HashMap;

use millrace_checkpoint::{
    Account, AppStore, Correction, LedgerEntry, LookupOverride, Postings, Restatement, UnitRuns,
};

use super::old_rows::corrected_by;
use super::{CorrectionReport, Corrector, have_same_books, open_store};
use crate::correction::{CorrectionDirectory, Manifest};
use crate::errors::StartError;
use crate::offline::rerun::{Course, Scope, Setting};

fn entry_of(store: &AppStore, unit: u64) -> Result<LedgerEntry, StartError> {
    store.entry(unit)?.ok_or_else(|| StartError::Failed(format!("the rerun has left out unit {unit}")))
}

/// A check of the rerun itself has failed.
fn unfaithful(why: &str) -> StartError {
    StartError::Failed(format!("the rerun does not repeat what the app has done: {why}. Nothing has been corrected"))
}

impl Corrector<'_> {
    /// The books of the rerun's units, less the books that have held for them so far.
    fn restate(&self, rerun: &[LedgerEntry]) -> Result<Postings, StartError> {
        let Setting { app, state, .. } = self.setting;
        let corrections = &self.course.corrections;
        let mut corrected = HashMap::new();
        for by in corrections {
            let entries = CorrectionDirectory::of_unit(state, &app.name, by.unit).read_ledger()?;
            corrected.extend(entries.into_iter().map(|entry| ((by.unit, entry.unit), entry)));
        }
        let rebuilt = self.rebuilt.as_ref().map(|state| open_store(app, state)).transpose()?;
        let mut restatement = Restatement::default();
        for (original, again) in self.repeated.iter().zip(rerun) {
            let unit = original.unit;
            let held_so_far =
                match (corrected_by(corrections, unit).map(|by| corrected.remove(&(by.unit, unit))), &rebuilt) {
                    (None, _) => original.clone(),
                    (Some(Some(entry)), _) => entry,
                    (Some(None), Some(rebuilt)) => entry_of(rebuilt, unit)?,
                    (Some(None), None) => {
                        return Err(StartError::Failed(format!(
                            "the books of unit {unit} after its correction are gone"
                        )));
                    }
                };
            let is_unchanged =
                !self.request.edited_app && self.course.selected.first().is_none_or(|first| unit < *first);
            if is_unchanged && !have_same_books(&held_so_far, again) {
                return Err(unfaithful(&format!(
                    "unit {unit} is before the selection, and has other books than it had"
                )));
            }
            restatement.add_original(&held_so_far);
            restatement.add_rerun(again);
        }
        Ok(restatement.postings())
    }

    pub(super) fn seal(&self, report: &CorrectionReport, note: &str, units: UnitRuns) -> Result<(), StartError> {
        let Setting { app, state, scope, .. } = self.setting;
        let Course { first_unit, next_unit, has_steps, .. } = self.course;
        let Scope { calls, time_fields, .. } = scope;
        let store = open_store(app, &self.course.scratch)?;
        let rerun = self.repeated.iter().map(|entry| entry_of(&store, entry.unit)).collect::<Result<Vec<_>, _>>()?;
        drop(store);
        let overrides = report.lookups.iter().map(|(segment, version)| LookupOverride {
            segment: segment.clone(),
            version: *version,
            units: self.course.selected.iter().copied().collect(),
            calls: calls.as_ref().map(|calls| (calls.start, calls.end)),
        });
        let sinks = report.sinks.iter().filter(|(_, sink)| sink.has_rows());
        let correction = Correction {
            first_unit,
            note: note.to_owned(),
            sinks: sinks.map(|(name, sink)| (name.clone(), sink.for_ledger())).collect(),
            overrides: overrides.collect(),
            time_fields: time_fields.clone(),
            units,
        };
        let postings = self.restate(&rerun)?;
        let posted = postings.total(|line| matches!(line.account, Account::Rejects(_))).count;
        if report.held_before.checked_add_signed(posted) != Some(report.held_after) {
            return Err(unfaithful("its books do not explain the change in the held rejects"));
        }
        let manifest = Manifest { correction, rules: app.rules, has_steps, postings };
        let directory = &self.workplace.directory;
        directory.write_ledger(&rerun)?;
        Ok(directory.seal(&app.name, &manifest, &CorrectionDirectory::of_unit(state, &app.name, next_unit))?)
    }
}
