//! Computes each row's `group()`, as the row enters a context whose groups go `by_value`.

use std::sync::Arc;

use arrow_array::StringViewArray;
use millrace_checkpoint::StoreError;
use millrace_config::Node;
use millrace_formats::value::Printer;
use millrace_formats::{Field, Type};

use super::{Stateless, StepRun, put_column};
use crate::Batch;
use crate::expr::{Expression, RowErrors, Scope};
use crate::grouping::DEFAULT_GROUP;
use crate::pass::Refusal;
use crate::stream::{GROUP, Stream};

pub(crate) struct NameGroup {
    value: Expression,
    names: Vec<String>,
    position: usize,
}

impl NameGroup {
    pub(crate) fn read(
        node: &Node,
        context: usize,
        names: &[String],
        scope: Scope,
        output: &mut Stream,
    ) -> Option<Self> {
        let value = Expression::read(node, scope);
        let position = output.put_hidden(Field::new(GROUP, Type::Text));
        let fields = value.iter().flat_map(Expression::fields).map(|at| scope.stream.schema.fields[at].name.clone());
        output.grouped = Some((context, fields.collect()));
        Some(Self { value: value?, names: names.to_vec(), position })
    }
}

impl Stateless for NameGroup {
    fn apply(&self, batch: &mut Batch, run: &mut StepRun) -> Result<(), StoreError> {
        let mut errors = RowErrors::new();
        let values = self.value.evaluate(&batch.columns, &batch.live, &mut errors);
        let mut printer = Printer::new(self.value.ty(), &values);
        let mut text = Vec::new();
        let name = |row: usize| {
            text.clear();
            printer.print(row, &mut text);
            self.names.iter().find(|name| name.as_bytes() == text).map_or(DEFAULT_GROUP, String::as_str)
        };
        put_column(batch, self.position, Arc::new(StringViewArray::from_iter_values((0..values.len()).map(name))));
        run.pass.refuse(run.step, batch, Refusal::of_errors(errors));
        Ok(())
    }
}
