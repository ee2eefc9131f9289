//! Counts what waits in a step that holds rows, with its measures.
//!
//! Rows are counted as they arrive, by pane. Where the emitted rows must add up to the same, as with `sum(charge)` in
//! tumbling windows, what leaves is counted from those rows. So the account does not balance if a window loses any.

use std::collections::{BTreeMap, BTreeSet};

use millrace_checkpoint::{Amount, Change, Movement, StateReader, StoreError, Sum, Tally, codec};
use millrace_formats::Schema;
use millrace_lookup::key_hash;

use super::fold::Total;
use super::folding::{OutputRows, Windowing};
use super::timeline::{BucketId, Timeline};
use super::timing::Retention;
use super::window::PerKeyWindow;
use super::{Logic, Plan, StatefulStep};
use crate::measures::{MeasureColumn, MeasureColumns};

const HOLDINGS: &[u8] = b"h";
/// Stands in for the name of a measure, for the column that has `count(*)`. No measure has an empty name.
const ROWS: &str = "";

/// How a step's emitted rows show what it has taken in.
#[derive(Default)]
pub(super) struct Carried {
    /// The measures of the step's input.
    pub(super) input: MeasureColumns,
    /// The columns of the emitted rows that add up to those measures, or to the number of rows.
    pub(super) output: MeasureColumns,
    /// Whether each row comes out again, once.
    keeps_rows: bool,
    /// Changes if an edit makes the step count differently.
    signature: u64,
}

impl Carried {
    pub(super) fn new(plan: &Plan, measures: MeasureColumns, input: &Schema, output: &Schema) -> Self {
        let Logic::Folding(folding) = &plan.logic else { return Self::default() };
        let is_emitted_once = match (&folding.windowing, &plan.timing.retention) {
            (Windowing::Panes, Retention::Panes(panes)) => {
                panes.panes == 1 && panes.keep.is_none() && panes.interim.is_none()
            }
            (Windowing::PerKey(PerKeyWindow::Session { .. }), _) => true,
            (Windowing::PerKey(PerKeyWindow::Counted { size, every, .. }), _) => size == every,
            (Windowing::Stitch(stitch), _) => !stitch.gives_totals(),
            _ => false,
        };
        let column_of = |total: Total| match (&folding.output_rows, total) {
            _ if !is_emitted_once => None,
            (OutputRows::Totals(values), _) => output.position(values.name_of(total)?),
            (OutputRows::Records(_), Total::SumOf(field)) => output.position(&input.fields[field].name),
            _ => None,
        };
        let carried =
            |of: &MeasureColumn| Some(MeasureColumn { position: column_of(Total::SumOf(of.position))?, ..of.clone() });
        let rows =
            column_of(Total::Rows).map(|position| MeasureColumn { measure: ROWS.to_owned(), position, scale: 0 });
        let fields = Vec::from_iter(measures.0.iter().map(|of| (&of.measure, &input.fields[of.position].name)));
        Self {
            output: MeasureColumns(measures.0.iter().filter_map(carried).chain(rows).collect()),
            keeps_rows: is_emitted_once && matches!(folding.output_rows, OutputRows::Records(_)),
            signature: key_hash(&codec::encode_key(&(fields, &plan.shape.values, is_emitted_once))),
            input: measures,
        }
    }

    fn has(&self, measure: &str) -> bool {
        self.output.0.iter().any(|column| column.measure == measure)
    }

    /// How many rows of the input these emitted rows stand for, if they tell.
    fn count(&self, emitted: &Tally) -> Option<i64> {
        let counted = || emitted.sums.get(ROWS).map_or(Some(0), |sum| sum.amount.to_string().parse().ok());
        self.keeps_rows.then_some(emitted.count).or_else(|| self.has(ROWS).then(counted)?)
    }
}

struct Share {
    tally: Tally,
    /// False if rows arrived before the step counted as it does now.
    is_whole: bool,
}

#[derive(Default)]
pub(super) struct Holdings {
    /// By pane. A step whose keys have their own windows has one share.
    shares: BTreeMap<BucketId, Share>,
    changed: BTreeSet<BucketId>,
    /// The sum of the shares.
    total: Tally,
    /// Since the last [`Self::settle`].
    emitted: Tally,
    /// These two are for the current unit.
    received: Tally,
    released: Tally,
    /// Whether a share that is not whole was there during the current unit.
    has_uncounted: bool,
}

fn key((pane, namespace): &BucketId) -> Vec<u8> {
    [HOLDINGS, &pane.to_be_bytes(), namespace.as_bytes()].concat()
}

fn all_keys() -> BucketId {
    (0, "".into())
}

fn has_panes(step: &StatefulStep) -> bool {
    matches!(step.plan.timing.retention, Retention::Panes(_))
}

fn is_empty(step: &StatefulStep, timeline: &Timeline) -> bool {
    if step.is_stitch() { timeline.progress.held == 0 } else { timeline.is_empty() }
}

impl Holdings {
    pub(super) fn read(step: &StatefulStep, timeline: &Timeline, reader: &dyn StateReader) -> Result<Self, StoreError> {
        let mut shares = BTreeMap::new();
        let mut changed = BTreeSet::new();
        for (_, value) in reader.list(&step.name, HOLDINGS)? {
            let (pane, namespace, signature, tally): (i64, &str, Option<u64>, Tally) = codec::decode(&value)?;
            let is_whole = signature == Some(step.carried.signature);
            // It must stay so if the edit is undone.
            changed.extend((!is_whole && signature.is_some()).then(|| (pane, namespace.into())));
            shares.insert((pane, namespace.into()), Share { tally, is_whole });
        }
        let waiting = match &step.plan.timing.retention {
            Retention::Panes(panes) => timeline.waiting_panes(panes).cloned().collect(),
            _ => Vec::from_iter((step.can_flush() && !is_empty(step, timeline)).then(all_keys)),
        };
        for id in waiting {
            shares.entry(id).or_insert(Share { tally: Tally::of(timeline.progress.held), is_whole: false });
        }
        let mut total = Tally::default();
        shares.values().for_each(|share| total += &share.tally);
        Ok(Self { shares, changed, total, ..Self::default() })
    }

    pub(super) fn receive(&mut self, step: &StatefulStep, id: BucketId, mut tally: Tally) {
        let id = if has_panes(step) { id } else { all_keys() };
        let share = self.shares.entry(id.clone()).or_insert(Share { tally: Tally::default(), is_whole: true });
        if !has_panes(step) {
            // Here only the emitted rows can tell what has left, so the account has only what they carry.
            tally.sums.retain(|measure, _| share.is_whole && step.carried.has(measure));
            let is_counted = step.is_stitch() || share.is_whole && step.carried.count(&Tally::default()).is_some();
            tally.count = if is_counted { tally.count } else { 0 };
        }
        // An emitted sum does not tell how many values it has.
        tally.sums.values_mut().for_each(|sum| sum.values = 0);
        share.tally += &tally;
        self.total += &tally;
        self.received += &tally;
        self.changed.insert(id);
    }

    pub(super) fn note_emitted(&mut self, tally: &Tally) {
        self.emitted += tally;
    }

    /// Call it when the step has emitted all that is due. Returns the changes to commit.
    pub(super) fn settle(&mut self, step: &StatefulStep, timeline: &Timeline) -> Vec<Change> {
        let emitted = std::mem::take(&mut self.emitted);
        let has_left = |id: &BucketId, _: &mut Share| match &step.plan.timing.retention {
            Retention::Panes(panes) => !timeline.is_waiting(panes, id),
            _ => is_empty(step, timeline),
        };
        self.has_uncounted |= self.shares.values().any(|share| !share.is_whole);
        let mut left = Tally::default();
        let mut is_whole = true;
        for (id, share) in self.shares.extract_if(.., has_left) {
            left += &share.tally;
            is_whole &= share.is_whole;
            self.changed.insert(id);
        }
        let mut released = left.clone();
        let staying = self.shares.values_mut().next().filter(|_| !has_panes(step));
        if is_whole && staying.as_ref().is_none_or(|share| share.is_whole) {
            for MeasureColumn { measure, .. } in step.carried.output.0.iter().filter(|column| column.measure != ROWS) {
                let amount = emitted.sums.get(measure).map_or_else(Amount::default, |sum| sum.amount.clone());
                released.sums.insert(measure.clone(), Sum { amount, values: 0 });
            }
            // A stitch counts the records that wait, and several rows may be of one record.
            released.count = step.carried.count(&emitted).filter(|_| !step.is_stitch()).unwrap_or(left.count);
        } else if let Some(share) = &staying {
            released = share.tally.clone();
        }
        if let Some(share) = staying {
            if step.is_stitch() {
                released.count = share.tally.count - timeline.progress.held.cast_signed();
            }
            share.tally -= &released;
            left = released.clone();
            self.changed.extend((!left.is_nothing()).then(all_keys));
        }
        self.total -= &left;
        self.released += &released;
        let change = |id: BucketId| match self.shares.get(&id) {
            Some(Share { tally, is_whole }) => {
                let value = codec::encode(&(id.0, &*id.1, is_whole.then_some(step.carried.signature), tally));
                Change::Put { key: key(&id), value }
            }
            None => Change::Delete { key: key(&id) },
        };
        std::mem::take(&mut self.changed).into_iter().map(change).collect()
    }

    /// The lines of the step's account for the unit that ends.
    pub(super) fn end_unit(&mut self) -> [(Movement, Tally); 4] {
        [
            (Movement::Received, std::mem::take(&mut self.received)),
            (Movement::Released, std::mem::take(&mut self.released)),
            (Movement::Closing, self.total.clone()),
            (Movement::Uncounted, Tally::of(std::mem::take(&mut self.has_uncounted).into())),
        ]
    }
}
