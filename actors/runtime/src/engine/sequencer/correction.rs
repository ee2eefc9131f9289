//! Commits a correction that `rerun` has prepared: its rows, and the state that the rerun has ended with.

use std::fs::File;
use std::io::BufReader;

use millrace_checkpoint::{Access, AppStore, Replaced};
use millrace_connectors::connector_state;
use millrace_connectors::fault::{Doing, Fault};
use millrace_formats::spool;
use millrace_operators::Lookups;
use tokio::sync::oneshot;

use super::Sequencer;
use super::unit_run::{UnitCause, UnitRun};
use crate::correction::{CorrectionDirectory, Manifest};
use crate::engine::unit::{ReadCounts, UnitInfo};
use crate::state_paths;

/// Why a correction was not applied. Nothing has changed then.
#[derive(Debug, thiserror::Error)]
pub enum CorrectionError {
    #[error("no correction has been prepared for unit {0}; `millrace rerun --corrections --apply` does that")]
    NotPrepared(u64),
    #[error("the app has committed other units since the corrections were worked out; run the command again")]
    Overtaken,
    #[error("the corrections were worked out with another version of the app, or with other values for --set")]
    OtherApp,
}

impl Sequencer {
    /// Answers once the correction has committed. The generation then ends, because the steps must read their new state.
    pub(super) async fn correct(
        &mut self,
        unit: u64,
        answer: oneshot::Sender<Result<(), CorrectionError>>,
    ) -> Result<(), Fault> {
        let shared = self.shared.clone();
        let next_unit = self.all_committed().await?;
        if unit != next_unit {
            let is_done = shared.store.entry(unit)?.is_some_and(|entry| entry.correction.is_some());
            let refusal =
                if unit < next_unit { CorrectionError::Overtaken } else { CorrectionError::NotPrepared(unit) };
            drop(answer.send(if is_done { Ok(()) } else { Err(refusal) }));
            return Ok(());
        }
        let directory = CorrectionDirectory::of_unit(shared.resources.lock().state()?, &shared.app.name, unit);
        let Some(manifest) = directory.read_manifest()? else {
            drop(answer.send(Err(CorrectionError::NotPrepared(unit))));
            return Ok(());
        };
        let rerun = AppStore::open(&state_paths::app_database(&directory.state(), &shared.app.name), Access::ReadOnly)?;
        if manifest.rules != shared.app.rules || !rerun.has_steps_of(&shared.store) {
            drop(answer.send(Err(CorrectionError::OtherApp)));
            return Ok(());
        }
        let Manifest { correction, has_steps, postings, .. } = manifest;
        let has_unit = |unit: u64| has_steps || correction.units.has(unit);
        let steps_and_notes = has_steps.then_some(connector_state::OF_STEPS);
        let progress = || self.supervisor.working(None);
        progress();
        shared.store.stage_correction(&rerun, &Replaced { steps_and_notes, has_unit: &has_unit }, progress)?;
        drop(rerun);

        let info = UnitInfo { stem: "correction".to_owned(), ..UnitInfo::of_flush(self.number()) };
        let mut run = UnitRun::new(self, info, Lookups::default())?;
        for (position, sink) in shared.app.sinks.iter().enumerate() {
            if !correction.sinks.contains_key(&sink.name) {
                continue;
            }
            let path = directory.rows(&sink.name);
            let mut rows = BufReader::new(File::open(&path).doing("read", &path)?);
            while let Some(columns) = spool::read(&sink.schema, &mut rows).doing("read", &path)? {
                run.deliver(position, columns).await;
            }
        }
        run.commit(UnitCause::Correction(Box::new(correction), postings), ReadCounts::default()).await?;
        self.all_committed().await?;
        drop(answer.send(Ok(())));
        Err(Fault::Rollback)
    }
}
