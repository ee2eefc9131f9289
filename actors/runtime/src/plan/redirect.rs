//! Changes an app so that it runs on a scratch state, and touches none of its real sources and sinks.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::rerun::RerunLimits;
use super::{AppError, AppPlan, SinkPlan, SourcePlan};

impl AppPlan {
    /// Makes the app read only the files that it is given, write only below `output`, and send no alerts.
    fn isolated(mut self, output: &Path) -> Self {
        self.sources.iter_mut().for_each(SourcePlan::read_named_files);
        self.sinks.iter_mut().for_each(SinkPlan::keep_local);
        for plan in self.segments.iter_mut().map(Arc::make_mut) {
            plan.query = None;
            plan.commands = None;
        }
        let output = output.to_owned();
        Self {
            workplace: output.clone(),
            output,
            shard: None,
            alerts: None,
            history: None,
            rerun: RerunLimits::of_rerun(false),
            ..self
        }
    }

    fn without_trail(mut self) -> Self {
        self.sinks.iter_mut().for_each(|sink| sink.keeps_rows = false);
        Self { trace: None, ..self }
    }

    /// The app for files that are not in its ledger.
    pub(crate) fn redirected(mut self, output: &Path) -> Self {
        for source in &mut self.sources {
            source.sequence = None;
            source.silent_after = None;
        }
        Self { keep_rejects: Duration::ZERO, ..self.isolated(output).without_trail() }
    }

    /// The app for units of its ledger, whose tables go to `output`.
    pub(crate) fn for_rerun(&self, output: &Path) -> Result<Self, AppError> {
        Ok(self.duplicate()?.isolated(output).without_trail())
    }

    /// The app for units of its ledger, whose rows go only to the trail of the state in `scratch`.
    pub(crate) fn for_corrections(&self, scratch: &Path, is_applied: bool) -> Result<Self, AppError> {
        let mut app = self.duplicate()?.isolated(&scratch.with_extension("out"));
        app.sinks.iter_mut().for_each(|sink| sink.make_plain(false));
        Ok(Self { rerun: RerunLimits::of_rerun(is_applied && self.rerun.takes_snapshots), ..app })
    }

    pub(crate) fn gathering_sinks(&self) -> impl Iterator<Item = String> {
        self.sinks.iter().filter(|sink| sink.gather.is_some()).map(|sink| sink.name.clone())
    }
}
