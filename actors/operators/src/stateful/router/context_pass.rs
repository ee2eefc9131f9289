//! A pass on its way through the contexts.
//!
//! Several passes may be open at once, each on any thread. The result is always the same, provided that they take their
//! turns in the order of their numbers: at each router, at each group, and when they settle.

use std::sync::Arc;

use millrace_checkpoint::StoreError;

use super::routing::{Routed, Taken};
use super::{Outlook, Router};
use crate::stateful::timing::TimeDomain;
use crate::stateful::{GroupInput, Reply};
use crate::{Graph, Lookups, Pass};

/// A pass may begin only when the one this far before it has settled. That is when a `dedup` hears of the keys which the
/// earlier pass has released, so results depend on this number.
pub const MAX_OPEN_PASSES: u64 = 64;

pub struct ContextPass {
    pass: Pass,
    number: u64,
    /// One for each stateful step.
    outlooks: Arc<[Outlook]>,
    /// Among the steps of all contexts.
    next_step: usize,
    /// The stateful step that the pass has come to, by its position, and the step's input.
    routed: Option<(usize, Routed)>,
    taken: Vec<(usize, Taken)>,
}

impl ContextPass {
    /// No step may close while a pass is open. A step that [closes within units](crate::StatefulStep::closes_within_units)
    /// allows only one open pass.
    pub fn new(pass: Pass, number: u64, outlooks: &Outlooks) -> Self {
        Self { pass, number, outlooks: outlooks.0.clone(), next_step: 0, routed: None, taken: Vec::new() }
    }

    /// Runs the steps up to the next stateful one that has rows. Returns the position of that step, which must then
    /// [admit](Self::admit) the rows.
    pub fn advance(&mut self, graph: &Graph, lookups: &Lookups) -> Result<Option<usize>, StoreError> {
        while let Some(step) = graph.context_steps().get(self.next_step) {
            self.next_step += 1;
            let Some(position) = step.run(&mut self.pass, lookups)? else { continue };
            if let Some(routed) = graph.stateful_steps()[position].route(&mut self.pass, &self.outlooks[position]) {
                self.routed = Some((position, routed));
                return Ok(Some(position));
            }
        }
        Ok(None)
    }

    /// The pass's turn at a router. Push each result to its group, in this order, and then [complete](Self::complete)
    /// the step.
    pub fn admit(&mut self, routers: &mut [Router]) -> Vec<(usize, GroupInput)> {
        let (position, routed) = self.routed.as_mut().expect("the pass has come to a stateful step");
        let router = &mut routers[*position];
        let mut inputs = router.releases.take_due(self.number);
        inputs.extend(router.admit(&self.pass, routed));
        inputs
    }

    pub fn complete(&mut self, graph: &Graph, replies: Vec<Reply>) -> Result<(), StoreError> {
        let (position, routed) = self.routed.take().expect("the pass has come to a stateful step");
        self.taken.push((position, graph.stateful_steps()[position].complete(&mut self.pass, routed, replies)?));
        Ok(())
    }

    /// The pass's last turn, after its last step.
    pub fn settle(self, graph: &Graph, routers: &mut [Router]) -> Pass {
        let Self { mut pass, number, outlooks, taken, .. } = self;
        for router in routers.iter_mut() {
            if let TimeDomain::Marks(punctuators) = &router.step.clone().plan.timing.domain {
                router.count_marks(pass.marks(punctuators).len());
            }
        }
        // The lowest step first, because a record that it releases no longer counts as taken for the steps above.
        for (position, taken) in taken.into_iter().rev() {
            let router = &mut routers[position];
            match taken {
                Taken::Checked(checked) => router.release_keys(&mut pass, number, *checked, graph, &outlooks[position]),
                Taken::Received(panes) => {
                    panes.into_iter().for_each(|(id, tally)| router.holdings.receive(&router.step, id, tally));
                }
                Taken::Nothing => {}
            }
        }
        pass
    }
}

/// What passes must know of the routers. Take it anew for each pass.
#[derive(Clone)]
pub struct Outlooks(Arc<[Outlook]>);

impl Outlooks {
    /// `now` is the wall clock, in microseconds.
    pub fn of(routers: &[Router], now: i64) -> Self {
        Self(routers.iter().map(|router| router.outlook(now)).collect())
    }
}
