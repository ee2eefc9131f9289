//! One unit that replays, edits, writes off or gives up held rejects. They leave the store in the same commit that has
//! the result.

use std::collections::BTreeMap;

use millrace_checkpoint::{
    Action, Books, Edit, Handling, Held, HeldKey, HeldRecord, Movement, Postings, RejectSet, Replay,
};
use millrace_connectors::fault::Fault;
use millrace_operators::CloseTrigger;

use super::replay::{EntryPoint, Replayed, not_superseded};
use super::unit_run::{UnitCause, UnitRun};
use super::{Sequencer, revisions};
use crate::engine::shared::Shared;
use crate::engine::unit::{PinnedLookups, ReadCounts};

/// A stored batch, of which a unit takes some records.
pub(super) struct Picked {
    key: HeldKey,
    /// With the records that stay.
    held: Held,
    taken: Vec<HeldRecord>,
}

impl Picked {
    /// `None` if `takes` accepts none of the records.
    pub(super) fn of(key: HeldKey, mut held: Held, mut takes: impl FnMut(&HeldRecord) -> bool) -> Option<Self> {
        let taken = Vec::from_iter(held.records.extract_if(.., |record| takes(record)));
        (!taken.is_empty()).then_some(Self { key, held, taken })
    }
}

/// What such a unit commits, besides the rows of its records.
pub(super) struct Handled {
    pub(super) handling: Handling,
    /// Each batch that the unit has changed, with the records that stay held.
    pub(super) batches: Vec<(HeldKey, Option<Held>)>,
    /// By the first reason of each record.
    pub(super) given_up: BTreeMap<String, u64>,
    pub(super) postings: Postings,
}

impl Handled {
    fn new(action: Action) -> Self {
        let handling = Handling { action, taken: RejectSet::default() };
        Self { handling, batches: Vec::new(), given_up: BTreeMap::new(), postings: Postings::default() }
    }

    fn take(&mut self, held: &Held, records: &[HeldRecord], movement: Movement) {
        if self.handling.action != Action::Expiry {
            self.handling.taken.add(&held.series(), records);
        }
        self.post(held, records, movement);
    }

    fn post(&mut self, held: &Held, records: &[HeldRecord], movement: Movement) {
        self.postings.post(held.account(), movement, "", &HeldRecord::tally_of(records));
    }

    fn keep(&mut self, key: HeldKey, mut held: Held) {
        held.records.sort_by_key(HeldRecord::position);
        self.batches.push((key, Some(held).filter(|held| !held.records.is_empty())));
    }
}

fn apply(edits: &[Edit], series: &str, record: &mut HeldRecord) {
    let found = edits.binary_search_by_key(&(series, record.position()), |edit| (&edit.series, edit.position));
    // In a rerun a row may have other values, which the edit must not replace.
    if let Some(edit) = found.ok().map(|at| &edits[at]).filter(|edit| series.is_empty() || edit.before == record.raw) {
        record.raw.clone_from(&edit.after);
        record.values.0.clone_from(&edit.values);
    }
}

/// The batches of one unit, read one at a time.
pub(super) fn batches_of(shared: &Shared, unit: u64) -> impl Iterator<Item = Result<(HeldKey, Held), Fault>> {
    let mut from = Some((unit, 0));
    std::iter::from_fn(move || {
        let next = shared.store.next_held(from.take()?, unit + 1).map_err(Fault::from).transpose()?;
        from = next.as_ref().ok().map(|((unit, batch), _)| (*unit, batch + 1));
        Some(next)
    })
}

impl Sequencer {
    /// Does again, as one unit, what an earlier unit has done with the rejects of `origin`. Records that are not held
    /// now, or that the app no longer fits, are left out.
    pub(super) async fn repeat_handling(
        &mut self,
        origin: &Replay,
        Handling { action, taken }: &Handling,
        lookups: PinnedLookups,
    ) -> Result<(), Fault> {
        let shared = self.shared.clone();
        self.all_committed().await?;
        if *action == Action::Expiry {
            return self.give_up(origin).await;
        }
        let is_write_off = matches!(action, Action::WriteOff { .. });
        let mut replayed = Replayed::default();
        let mut picked = Vec::new();
        for batch in batches_of(&shared, origin.of_unit) {
            let (key, held) = batch?;
            let series = held.series();
            // Another row may have this position now, and a write-off cannot be undone.
            let was_taken = |record: &HeldRecord| {
                let step = taken.step_of(&series, record.position());
                step.is_some_and(|step| !is_write_off || series.is_empty() || step == record.step)
            };
            picked.extend(match is_write_off {
                true => Picked::of(key, held, was_taken),
                false => replayed.pick(&shared, key, held, was_taken),
            });
        }
        match is_write_off {
            true => self.remove(origin, action.clone(), picked.into_iter().map(Ok)).await.map(drop),
            false => self.send_again(origin, action.clone(), picked, lookups, &mut replayed).await,
        }
    }

    /// Gives up all held rejects of one unit.
    pub(super) async fn give_up(&mut self, origin: &Replay) -> Result<(), Fault> {
        let shared = self.shared.clone();
        let whole = |batch: Result<_, Fault>| batch.map(|(key, held)| Picked::of(key, held, |_| true)).transpose();
        self.remove(origin, Action::Expiry, batches_of(&shared, origin.of_unit).filter_map(whole)).await.map(drop)
    }

    /// Writes off or gives up the records. Returns how many it has written off.
    pub(super) async fn remove(
        &mut self,
        origin: &Replay,
        action: Action,
        picked: impl Iterator<Item = Result<Picked, Fault>>,
    ) -> Result<u64, Fault> {
        let is_expiry = action == Action::Expiry;
        let mut handled = Handled::new(action);
        let mut markers = Vec::new();
        for batch in picked {
            self.supervisor.working(None);
            let Picked { key, held, taken } = batch?;
            handled.take(&held, &taken, if is_expiry { Movement::GivenUp } else { Movement::WrittenOff });
            for reason in taken.iter().filter_map(|record| record.reasons.first()).filter(|_| is_expiry) {
                *handled.given_up.entry(reason.clone()).or_default() += 1;
            }
            markers.extend(revisions::newest(&self.shared.store, taken)?.iter().filter_map(revisions::delete_marker));
            handled.keep(key, held);
        }
        let count = handled.handling.taken.count();
        let info = self.info_of_replay(origin, &Vec::new());
        let mut run = UnitRun::new(self, info, PinnedLookups::default())?;
        run.exchange_writer.provenance.replay = Some(origin.clone());
        run.connector_state = markers;
        run.commit(UnitCause::Handling(Box::new(handled)), ReadCounts::default()).await?;
        Ok(count)
    }

    /// Replays the records, after the action's edits if it has any.
    pub(super) async fn send_again(
        &mut self,
        origin: &Replay,
        action: Action,
        picked: Vec<Picked>,
        lookups: PinnedLookups,
        replayed: &mut Replayed,
    ) -> Result<(), Fault> {
        let shared = self.shared.clone();
        if picked.iter().flat_map(|batch| &batch.taken).any(|record| record.revision.is_some()) {
            self.all_committed().await?;
        }
        let info = self.info_of_replay(origin, picked.first().map_or(&Vec::new(), |first| &first.held.envelope));
        let mut run = UnitRun::new(self, info, lookups.clone())?;
        run.exchange_writer.provenance.replay = Some(origin.clone());
        let mut handled = Handled::new(action);
        let mut tried = 0;
        for Picked { key, mut held, taken } in picked {
            handled.take(&held, &taken, Movement::Replayed);
            let selected = taken.len();
            let newest = revisions::newest(&shared.store, taken)?;
            let replaced = selected - newest.len();
            let entry_point = EntryPoint::of(&shared, &held).expect("only batches with an entry point are picked");
            let mut due = not_superseded(&shared, &entry_point, newest)?;
            let superseded = selected - replaced - due.len();
            run.books += Books { duplicate: replaced as u64, filtered: superseded as u64, ..Books::default() };
            tried += selected as u64;
            if let Action::Edit { edits, .. } = &handled.handling.action {
                let series = held.series();
                due.iter_mut().for_each(|record| apply(edits, &series, record));
            }
            if !due.is_empty() {
                run.connector_state.extend(due.iter().filter_map(revisions::delete_marker));
                let again = entry_point.replay(&mut run, &shared, &held.preamble, due, &lookups).await?;
                run.connector_state
                    .extend(again.iter().filter_map(|record| record.revision.map(revisions::put_marker)));
                handled.post(&held, &again, Movement::Rejected);
                held.records.extend(again);
            }
            handled.keep(key, held);
        }
        run.close_windows(CloseTrigger::default(), &[]).await?;
        replayed.records += Books { read: tried - run.exchange_writer.records, ..run.books };
        replayed.partial += run.partial;
        replayed.handed_on += run.exchange_writer.records;
        let counts = ReadCounts { records: tried, unknown_tags: 0 };
        run.commit(UnitCause::Handling(Box::new(handled)), counts).await.map_err(Fault::from)
    }
}
