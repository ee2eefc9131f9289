//! `set`: adds or replaces fields.

use millrace_checkpoint::StoreError;
use millrace_config::{Kind, Node, Opt, all};
use millrace_formats::Field;

use super::{Stateless, StepRun, put_column};
use crate::Batch;
use crate::expr::{Expression, RowErrors, Scope};
use crate::pass::Refusal;
use crate::step_type::StepType;
use crate::stream::Stream;

pub(crate) const STEP: StepType = StepType::stateless(
    Opt::new(
        "set",
        Kind::Named(&Kind::Text),
        "Adds or replaces fields. Every expression sees the record as it was before this step.",
    ),
    |node, wiring| Some(Box::new(Set::read(node, wiring.scope, wiring.output)?)),
);

struct Set {
    /// Each value, and the position of its field.
    entries: Vec<(Expression, usize)>,
}

impl Set {
    fn read(node: &Node, scope: Scope, output: &mut Stream) -> Option<Self> {
        let Some(entries) = node.entries() else {
            output.doubt_all();
            return None;
        };
        let read = |(name, value): &(Node, Node)| {
            let name = name.text()?;
            let Some(value) = Expression::read(value, scope) else {
                output.doubt(name);
                return None;
            };
            let position = output.put(Field::new(name, value.ty()));
            Some((value, position))
        };
        Some(Self { entries: all(entries.iter().map(read))? })
    }
}

impl Stateless for Set {
    fn apply(&self, batch: &mut Batch, run: &mut StepRun) -> Result<(), StoreError> {
        let incoming = batch.columns.clone();
        let mut errors = RowErrors::new();
        for (value, position) in &self.entries {
            let column = value.evaluate(&incoming, &batch.live, &mut errors);
            put_column(batch, *position, column);
        }
        run.pass.refuse(run.step, batch, Refusal::of_errors(errors));
        Ok(())
    }
}
