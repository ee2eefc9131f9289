//! `throttle`: limits the rate of a stream.

use std::time::Duration;

use millrace_checkpoint::StoreError;
use millrace_config::{Kind, Node, Opt};

use super::{Stateless, StepRun};
use crate::Batch;
use crate::step_type::StepType;

const MAX_RATE: usize = 1_000_000_000;

const RATE: Opt = Opt::new("rate", Kind::Number, "How many rows may pass in each period.");
const PER: Opt = Opt::new("per", Kind::Duration, "The length of the period.").default("1s");
const OPTIONS: &[Opt] = &[RATE, PER];

pub(crate) const STEP: StepType =
    StepType::stateless(Opt::new("throttle", Kind::Map(OPTIONS), "Limits the rate at which rows pass."), |node, _| {
        Some(Box::new(Throttle::read(node)?))
    });

/// Only reports how long its rows must take. The runtime does the waiting, because only it sees the rows of all chains.
struct Throttle {
    rate: usize,
    per: Duration,
}

impl Throttle {
    fn read(node: &Node) -> Option<Self> {
        let options = node.fields(OPTIONS)?;
        let rate = options.value(RATE, |rate| rate.count(1..=MAX_RATE));
        let per = options.value(PER, Node::positive_duration);
        Some(Self { rate: rate?, per: per? })
    }
}

impl Stateless for Throttle {
    fn apply(&self, batch: &mut Batch, run: &mut StepRun) -> Result<(), StoreError> {
        let cost = self.per.mul_f64(batch.live.count_set_bits() as f64 / self.rate as f64);
        run.pass.pauses.push((run.step.clone(), cost));
        Ok(())
    }
}
