//! `select`: keeps only the listed fields.

use millrace_checkpoint::StoreError;
use millrace_config::{Node, Opt};
use millrace_formats::Field;

use super::columns::{COLUMN_LIST, read_expressions};
use super::{Stateless, StepRun};
use crate::Batch;
use crate::expr::{Expression, RowErrors, Scope};
use crate::pass::Refusal;
use crate::step_type::StepType;
use crate::stream::Stream;

pub(crate) const STEP: StepType =
    StepType::stateless(Opt::new("select", COLUMN_LIST, "Keeps only these fields."), |node, wiring| {
        Some(Box::new(Select::read(node, wiring.scope, wiring.output)?))
    });

struct Select(Vec<Expression>);

impl Select {
    /// The hidden fields from the file and from the runtime are kept, and stay hidden.
    fn read(node: &Node, scope: Scope, output: &mut Stream) -> Option<Self> {
        let Some((mut values, schema)) = read_expressions(node, scope) else {
            output.doubt_all();
            return None;
        };
        output.schema.fields.clear();
        schema.fields.into_iter().for_each(|field| _ = output.put(Field::new(field.name, field.ty)));
        let names = Vec::from_iter(output.schema.names().map(str::to_owned));
        output.pass_on(
            scope.stream,
            values.iter().zip(&names).filter(|(value, name)| value.text() == *name).map(|(value, _)| value),
        );
        for (position, field) in scope.stream.carried_fields().map(|at| (at, &scope.stream.schema.fields[at])) {
            if output.schema.position(&field.name).is_none() {
                output.put_hidden(field.clone());
                values.push(Expression::field(position, scope.stream));
            }
        }
        Some(Self(values))
    }
}

impl Stateless for Select {
    fn apply(&self, batch: &mut Batch, run: &mut StepRun) -> Result<(), StoreError> {
        let mut errors = RowErrors::new();
        batch.columns = self.0.iter().map(|value| value.evaluate(&batch.columns, &batch.live, &mut errors)).collect();
        run.pass.refuse(run.step, batch, Refusal::of_errors(errors));
        Ok(())
    }
}
