//! Posts what a unit has done to the accounts of its flow, its rejects and its steps.

use millrace_checkpoint::{Account, LedgerEntry, Movement};

use super::UnitRun;
use crate::engine::rejects::{Rejects, slot_of};

impl UnitRun<'_> {
    pub(super) fn post_rejects(&mut self, rejects: &Rejects) {
        if !self.sequencer.shared.app.keep_rejects.is_zero() {
            self.postings.post(Account::Rejects(self.info.unit), Movement::Rejected, "", &rejects.newly_held());
        }
    }

    /// The sinks' accounts follow when the sinks are sealed.
    pub(super) fn post_to(&mut self, entry: &mut LedgerEntry) {
        let shared = &self.sequencer.shared;
        let steps = shared.app.graph.stateful_steps().iter().zip(&mut self.sequencer.pending.routers);
        let steps = steps.filter(|(step, _)| step.can_flush());
        let postings = entry.postings.get_or_insert_default();
        for (step, router) in steps {
            let account = Account::Step(slot_of(shared, step.name()).expect("the state has every step of its app"));
            // The routers see the state that a correction brings only in the next generation.
            let mut corrected = postings.total(|line| line.account == account && line.sign() > 0);
            corrected -= &postings.total(|line| line.account == account && line.sign() < 0);
            postings.post(account.clone(), Movement::Closing, step.name(), &corrected);
            for (movement, tally) in router.take_account() {
                postings.post(account.clone(), movement, step.name(), &tally);
            }
        }
        postings.add_all(std::mem::take(&mut self.postings));
    }
}
