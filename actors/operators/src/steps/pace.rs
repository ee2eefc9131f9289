//! The steps that leave rows as they are, and say where windows end or how long rows take: `punctuate` and `throttle`.

use std::time::Duration;

use millrace_checkpoint::StoreError;
use millrace_config::Node;
use millrace_formats::Type;

use super::rules::meeting;
use super::{Run, Stateless};
use crate::expr::{Expression, Scope};
use crate::stream::Stream;
use crate::{Batch, StreamId};

const MAX_RATE: usize = 1_000_000_000;

pub(crate) struct Punctuate {
    when: Expression,
    is_after: bool,
    output: StreamId,
}

impl Punctuate {
    pub(crate) fn read(node: &Node, scope: Scope, (id, output): (StreamId, &mut Stream)) -> Option<Self> {
        output.lineage.punctuators.push(id);
        let options = node.fields(&["when", "position"])?;
        let when = options.required("when").and_then(|when| Expression::read_as(when, scope, Type::Bool));
        let is_after =
            options.or("position", true, |node| node.choice("position", [("before", false), ("after", true)]));
        Some(Self { when: when?, is_after: is_after?, output: id })
    }
}

impl Stateless for Punctuate {
    fn apply(&self, batch: &mut Batch, run: &mut Run) -> Result<(), StoreError> {
        let met = meeting(&self.when, batch, run);
        run.pass.punctuate(
            self.output,
            met.set_indices().map(|row| batch.origin(row) + usize::from(self.is_after)).collect(),
        );
        Ok(())
    }
}

/// Only reports how long its rows must take. The runtime does the waiting, because only it sees the rows of all chains.
pub(crate) struct Throttle {
    rate: usize,
    per: Duration,
}

impl Throttle {
    pub(crate) fn read(node: &Node) -> Option<Self> {
        let options = node.fields(&["rate", "per"])?;
        let rate = options.required("rate").and_then(|rate| rate.count(1..=MAX_RATE));
        let per = options.or("per", Duration::from_secs(1), Node::positive_duration);
        Some(Self { rate: rate?, per: per? })
    }
}

impl Stateless for Throttle {
    fn apply(&self, batch: &mut Batch, run: &mut Run) -> Result<(), StoreError> {
        let cost = self.per.mul_f64(batch.live.count_set_bits() as f64 / self.rate as f64);
        run.pass.pauses.push((run.step.clone(), cost));
        Ok(())
    }
}
