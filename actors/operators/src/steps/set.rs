//! `set`.

use millrace_checkpoint::StoreError;
use millrace_config::{Node, all};
use millrace_formats::Field;

use super::{Run, Stateless, put_column};
use crate::Batch;
use crate::expr::{Expression, RowErrors, Scope};
use crate::pass::Refusal;
use crate::stream::Stream;

pub(crate) struct Set {
    /// Each value, and the position of its field.
    entries: Vec<(Expression, usize)>,
}

impl Set {
    pub(crate) fn read(node: &Node, scope: Scope, output: &mut Stream) -> Option<Self> {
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
    fn apply(&self, batch: &mut Batch, run: &mut Run) -> Result<(), StoreError> {
        let (incoming, mut errors) = (batch.columns.clone(), RowErrors::new());
        for (value, position) in &self.entries {
            let column = value.evaluate(&incoming, &batch.live, &mut errors);
            put_column(batch, *position, column);
        }
        run.pass.refuse(run.step, batch, Refusal::of_errors(errors));
        Ok(())
    }
}
