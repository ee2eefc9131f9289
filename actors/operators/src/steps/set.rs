//! The steps that compute fields: `set`, `select`, and the one that names a row's group.

use std::sync::Arc;

use arrow_array::StringViewArray;
use millrace_checkpoint::StoreError;
use millrace_config::{Node, all};
use millrace_formats::value::Printer;
use millrace_formats::{Field, Type};

use super::sink::read_expressions;
use super::{Run, Stateless, put_column};
use crate::Batch;
use crate::expr::{Expression, RowErrors, Scope};
use crate::grouping::DEFAULT_GROUP;
use crate::pass::Refusal;
use crate::stream::{GROUP, Stream};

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

pub(crate) struct Select(Vec<Expression>);

impl Select {
    /// The hidden fields from the file and from the runtime are kept, and stay hidden.
    pub(crate) fn read(node: &Node, scope: Scope, output: &mut Stream) -> Option<Self> {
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
    fn apply(&self, batch: &mut Batch, run: &mut Run) -> Result<(), StoreError> {
        let mut errors = RowErrors::new();
        batch.columns = self.0.iter().map(|value| value.evaluate(&batch.columns, &batch.live, &mut errors)).collect();
        run.pass.refuse(run.step, batch, Refusal::of_errors(errors));
        Ok(())
    }
}

/// Gives each row its `group()`, as it enters a context whose groups go `by_value`.
pub(crate) struct NameGroup {
    value: Expression,
    names: Vec<String>,
    position: usize,
}

impl NameGroup {
    pub(crate) fn read(
        node: &Node,
        (context, names): (usize, &[String]),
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
    fn apply(&self, batch: &mut Batch, run: &mut Run) -> Result<(), StoreError> {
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
