//! `punctuate`: puts marks between records, at which later windows end.

use millrace_checkpoint::StoreError;
use millrace_config::{Kind, Node, Opt};
use millrace_formats::Type;

use super::{Stateless, StepRun, rows_meeting};
use crate::expr::Expression;
use crate::step_type::{StepType, Wiring};
use crate::{Batch, StreamId};

/// Each word, and whether the mark comes after the record.
const POSITIONS: [(&str, bool); 2] = [("before", false), ("after", true)];

const WHEN: Opt = Opt::new("when", Kind::Text, "The condition under which a record gets a mark.");
const POSITION: Opt =
    Opt::new("position", Kind::Choice(&POSITIONS), "Whether the mark comes before or after that record.")
        .default("after");
const OPTIONS: &[Opt] = &[WHEN, POSITION];

pub(crate) const STEP: StepType = StepType::stateless(
    Opt::new("punctuate", Kind::Map(OPTIONS), "Puts marks between records, for windows that count punctuations."),
    |node, wiring| Some(Box::new(Punctuate::read(node, wiring)?)),
);

struct Punctuate {
    when: Expression,
    is_after: bool,
    output: StreamId,
}

impl Punctuate {
    fn read(node: &Node, wiring: &mut Wiring) -> Option<Self> {
        wiring.output.lineage.punctuators.push(wiring.output_id);
        let options = node.fields(OPTIONS)?;
        let when = options.value(WHEN, |when| Expression::read_as(when, wiring.scope, Type::Bool));
        let is_after = options.value(POSITION, |node| node.choice("position", POSITIONS));
        Some(Self { when: when?, is_after: is_after?, output: wiring.output_id })
    }
}

impl Stateless for Punctuate {
    fn apply(&self, batch: &mut Batch, run: &mut StepRun) -> Result<(), StoreError> {
        let met = rows_meeting(&self.when, batch, run);
        run.pass.punctuate(
            self.output,
            met.set_indices().map(|row| batch.origin(row) + usize::from(self.is_after)).collect(),
        );
        Ok(())
    }
}
