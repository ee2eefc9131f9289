//! Edits or writes off the held rejects that an operator has selected.

use std::collections::BTreeSet;
use std::sync::Arc;

use millrace_checkpoint::{Action, AppStore, RejectId};
use millrace_connectors::fault::Fault;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Sequencer;
use super::handling::Picked;
use super::replay::Replayed;
use crate::audit::{self, Amendment, HeldReject, HeldRejects, Selection, UnitEdits};
use crate::errors::RequestError;
use crate::ledger_row::EditRow;
use crate::plan::AppPlan;

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Amended {
    /// The edits that were made, or that a dry run would make.
    pub edits: Vec<EditRow>,
    /// What became of the edited rejects.
    pub replayed: Option<Replayed>,
    /// The first 100 of those that were rejected again. They stay held, with the edit.
    pub held_again: Vec<HeldReject>,
    pub written_off: u64,
    /// The ids in the request that name no selected reject.
    pub not_found: Vec<String>,
    /// False if a pause, a reload, a shutdown or a sink that is behind has ended the work early. It is safe to ask again.
    pub complete: bool,
}

/// Where a run without a server leaves its answer.
#[derive(Clone, Debug, Default)]
pub struct AmendAnswer(pub(in crate::engine) Arc<Mutex<Option<Result<Amended, RequestError>>>>);

impl AmendAnswer {
    /// `None` if the run was interrupted.
    pub fn take(&self) -> Option<Result<Amended, RequestError>> {
        self.0.lock().take()
    }
}

impl Amended {
    pub(crate) fn of_dry_run(app: &AppPlan, store: &AppStore, amendment: &Amendment) -> Result<Self, RequestError> {
        let planned = amendment.edit.as_ref().map(|order| audit::plan_edits(app, store, &amendment.selection, order));
        Ok(Self::of_plan(&amendment.selection, &planned.transpose()?.unwrap_or_default()))
    }

    /// As it is before any edit is made.
    fn of_plan(selection: &Selection, planned: &[UnitEdits]) -> Self {
        let found = BTreeSet::from_iter(planned.iter().flat_map(UnitEdits::ids));
        Self {
            edits: planned.iter().flat_map(UnitEdits::rows).collect(),
            not_found: selection.ids().filter(|id| !found.contains(id)).map(RejectId::to_string).collect(),
            complete: true,
            ..Self::default()
        }
    }
}

impl Sequencer {
    /// The inner error refuses the request, and nothing has changed then.
    pub(super) async fn amend(&mut self, amendment: &Amendment) -> Result<Result<Amended, RequestError>, Fault> {
        let Amendment { selection, note, edit } = amendment;
        let shared = self.shared.clone();
        let end = self.all_committed().await?;
        // A sink that is behind may hold its refused rows once more.
        if shared.outbox.is_any_sink_behind() {
            return Ok(Ok(Amended::default()));
        }
        let Some(order) = edit else { return self.write_off(selection, note, end).await.map(Ok) };
        self.supervisor.working(None);
        match audit::plan_edits(&shared.app, &shared.store, selection, order) {
            Ok(planned) => self.edit(selection, note, planned).await,
            Err(refusal) => Ok(Err(refusal)),
        }
    }

    async fn edit(
        &mut self,
        selection: &Selection,
        note: &str,
        planned: Vec<UnitEdits>,
    ) -> Result<Result<Amended, RequestError>, Fault> {
        let shared = self.shared.clone();
        let mut amended = Amended::of_plan(selection, &planned);
        let edited = Selection::of_ids(planned.iter().flat_map(UnitEdits::ids).collect());
        let mut replayed = Replayed::default();
        let mut units = Vec::new();
        for UnitEdits { batches, edits } in planned {
            let origin = batches[0].1.origin.clone();
            units.push((origin, replayed.pick_selected(&shared, batches, selection), edits));
        }
        if replayed.unfit > 0 {
            let changed = Vec::from_iter(replayed.changed).join(", ");
            return Ok(Err(RequestError::Conflict(format!(
                "nothing was edited, because these sources, steps or sinks were removed or rewired since: {changed}"
            ))));
        }
        let refused_before = self.refused_rows()?;
        let mut done = 0;
        for (origin, picked, edits) in units {
            if *self.wind_down.borrow() {
                break;
            }
            done += edits.len();
            let lookups = shared.resources.catalog.pin(&shared.app)?;
            self.send_again(&origin, Action::Edit { note: note.to_owned(), edits }, picked, lookups, &mut replayed)
                .await?;
        }
        replayed.complete = done == amended.edits.len();
        amended.edits.truncate(done);
        self.end_replay(&mut replayed, refused_before).await?;
        if replayed.complete && replayed.records.rejected + replayed.partial > 0 {
            amended.held_again = audit::list_rejects(&shared.app, &shared.store, &edited)?.records;
        }
        Ok(Ok(Amended { complete: replayed.complete, replayed: Some(replayed), ..amended }))
    }

    async fn write_off(&mut self, selection: &Selection, note: &str, end: u64) -> Result<Amended, Fault> {
        let shared = self.shared.clone();
        let mut rejects = HeldRejects::new(&shared.store, selection, end);
        let mut not_found = BTreeSet::from_iter(selection.ids());
        let mut amended = Amended::default();
        while !*self.wind_down.borrow() {
            let Some(batches) = self.supervisor.work(None, || rejects.next_chunk())? else {
                amended.complete = true;
                amended.not_found = not_found.into_iter().map(RejectId::to_string).collect();
                break;
            };
            let origin = batches[0].1.origin.clone();
            let mut picked = Vec::new();
            for (key, held) in batches {
                let is_selected = selection.records_of(&held);
                if !not_found.is_empty() {
                    held.records
                        .iter()
                        .filter(|record| is_selected(record))
                        .for_each(|record| _ = not_found.remove(&held.id_of(record)));
                }
                picked.extend(Picked::of(key, held, is_selected).map(Ok));
            }
            let action = Action::WriteOff { note: note.to_owned() };
            amended.written_off += self.remove(&origin, action, picked.into_iter()).await?;
        }
        self.all_committed().await?;
        Ok(amended)
    }
}
