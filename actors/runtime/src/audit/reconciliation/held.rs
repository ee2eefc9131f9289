//! Counts what is really there: the held rejects in the state, and the staged files that wait for their destination.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use millrace_checkpoint::{Account, AppStore, HeldKind, HeldRecord, Line, Movement, Tally};
use millrace_connectors::fault::{Doing, Fault};
use millrace_connectors::paths;

use super::sums::{Balances, Imbalance, LedgerSums};
use crate::plan::AppPlan;

/// The rows of one sink that have committed, and that its destination does not have yet.
#[derive(Clone, Default)]
pub(super) struct Waiting {
    /// Of the units before the range.
    pub(super) earlier: Tally,
    pub(super) within: Tally,
}

#[derive(Default)]
pub(super) struct Held {
    pub(super) opening_rejects: Tally,
    pub(super) closing_rejects: Tally,
    /// The units whose rejects are not what the ledger says.
    pub(super) imbalances: Vec<Imbalance>,
    /// By sink.
    pub(super) waiting: BTreeMap<String, Waiting>,
}

impl Held {
    /// `None` if a unit has changed the held rejects since the ledger was read.
    pub(super) fn count(app: &AppPlan, store: &AppStore, sums: &LedgerSums) -> Result<Option<Self>, Fault> {
        let mut stored = stored_rejects(store, sums)?;
        let mut is_changed = false;
        store.ledger(u64::MAX, |entry| {
            is_changed = entry.unit >= sums.end && (entry.replay.is_some() || entry.correction.is_some());
            if is_changed || entry.unit < sums.end { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        if is_changed {
            return Ok(None);
        }
        let mut held = Self { waiting: waiting_rows(app, store, sums)?, ..Self::default() };
        for account in sums.rejects_within.keys().chain(sums.rejects_after.keys()) {
            stored.entry(account.clone()).or_default();
        }
        // Going back through the ledger from what is stored now must leave nothing before the unit that rejected it.
        for (account, mut tally) in stored {
            let (Account::Rejects(unit) | Account::Refusals(unit)) = account else { continue };
            if unit > sums.last {
                continue;
            }
            sums.rejects_after.get(&account).into_iter().for_each(|change| tally -= change);
            held.closing_rejects += &tally;
            sums.rejects_within.get(&account).into_iter().for_each(|change| tally -= change);
            if unit < sums.first_posted {
                held.opening_rejects += &tally;
            } else if !tally.is_nothing() {
                held.imbalances.push(Imbalance { account, unit, missing: -&tally });
            }
        }
        Ok(Some(held))
    }
}

fn stored_rejects(store: &AppStore, sums: &LedgerSums) -> Result<Balances, Fault> {
    let mut stored = Balances::new();
    let mut from = (0, 0);
    while let Some(((unit, batch), held)) = store.next_held(from, sums.end)? {
        from = (unit, batch + 1);
        // Refused rows are stored a moment before the ledger has them.
        let is_unposted = matches!(&*held.kind, HeldKind::Refused { sink, sent_in, .. }
            if *sent_in >= sums.first_posted && !sums.refusals.contains(&(*sent_in, sink.clone())));
        if !is_unposted {
            *stored.entry(held.account()).or_default() += &HeldRecord::tally_of(&held.records);
        }
    }
    Ok(stored)
}

fn waiting_rows(app: &AppPlan, store: &AppStore, sums: &LedgerSums) -> Result<BTreeMap<String, Waiting>, Fault> {
    let mut waiting = BTreeMap::<String, Waiting>::new();
    for entry in store.unfinished()?.into_iter().filter(|entry| entry.unit <= sums.last) {
        let Some(postings) = &*entry.postings else { continue };
        for outputs in entry.outputs.chunk_by(|one, next| one.sink == next.sink) {
            let mut is_staged = false;
            for output in outputs {
                let path = paths::staged(&app.workplace, entry.unit, &output.sink, output.part);
                is_staged |= path.try_exists().doing("look at", &path)?;
            }
            let account = Account::Sink(outputs[0].sink.clone());
            let written = postings.total(|line: &Line| line.account == account && line.movement == Movement::Written);
            if is_staged && written.count > 0 {
                let Waiting { earlier, within } = waiting.entry(outputs[0].sink.clone()).or_default();
                *if entry.unit < sums.first_posted { earlier } else { within } += &written;
            }
        }
    }
    Ok(waiting)
}
