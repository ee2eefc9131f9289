//! Makes old rows again that the trail does not have, by a rerun in which nothing has changed.

use std::sync::Arc;

use super::old_rows::corrected_by;
use super::{Corrector, Runner, have_same_books, open_store, repeated};
use crate::engine::PastUnit;
use crate::errors::StartError;
use crate::offline::rerun::{Course, Setting, Versions};

impl Corrector<'_> {
    /// Makes the rows of the units up to `last` again, as they were. `edited` is the first unit of another app.
    pub(super) fn rebuild<R: Runner>(
        &mut self,
        last: u64,
        sink: &str,
        edited: Option<u64>,
        runner: &mut R,
    ) -> Result<(), R::Error> {
        let Setting { app, .. } = self.setting;
        let refusal = |why: &str| {
            StartError::Unfit(format!(
                "the rows that the sink `{sink}` got in unit {last} were not kept, and cannot be made again: {why}\n    \
                 help: select later units. Or write the right tables with --output, and compare them yourself"
            ))
        };
        if let Some(unit) = edited.filter(|unit| *unit <= last) {
            return Err(refusal(&format!(
                "unit {unit} was done with other steps or columns, or by an earlier release"
            ))
            .into());
        } else if self.rebuilt.is_some() {
            return Err(refusal("the server has not been reloaded since the sink got `corrections`").into());
        }
        let mut course = Course::begin(self.setting, self.workplace.rebuilt())?;
        runner.run(course.trail_job(false, Arc::default())?)?;
        let mut script = course.script(&Versions::unchanged(app, &course.scratch)?)?;
        script.units.retain(|past| past.entry.unit <= last);
        let script = Arc::new(script);
        runner.run(course.trail_job(false, script.clone())?)?;
        let store = open_store(app, &course.scratch)?;
        for PastUnit { entry, .. } in
            repeated(&script).filter(|past| corrected_by(&course.corrections, past.entry.unit).is_none())
        {
            let again = store.entry(entry.unit).map_err(StartError::from)?;
            if !again.is_some_and(|again| have_same_books(entry, &again)) {
                return Err(refusal(&format!("unit {} has other books when it is done again", entry.unit)).into());
            }
        }
        self.rebuilt = Some(course.scratch);
        Ok(())
    }
}
