//! A sink's `where` and `columns`. They run as a step, so that the books count the rows that no sink wanted or could
//! write.

use millrace_checkpoint::StoreError;
use millrace_config::{Fields, Node, all};
use millrace_formats::{Field, FixedWidth, Malformed, OutputFormat, Schema, Type};

use super::{Filter, Run, Stateless};
use crate::Batch;
use crate::expr::{Expression, RowErrors, Scope};
use crate::pass::{Reason, Refusal};

pub(crate) struct Deliver {
    sink: usize,
    filter: Option<Filter>,
    columns: Vec<Expression>,
    format: OutputFormat,
    pub(crate) schema: Schema,
}

/// Reads a list whose entries are `field`, `name: value` or `name: { value: ..., width: ... }`. An entry without a
/// value takes the field of that name.
pub(crate) fn read_columns<T>(
    list: &Node,
    by_name: impl Fn(&Node) -> Option<(T, Type)>,
    by_value: impl Fn(&Node) -> Option<(T, Type)>,
) -> Option<(Vec<T>, Schema)> {
    let read = |entry: &Node| {
        let (name, declared) = match entry.is_map().then(|| entry.entries()).flatten() {
            None => (entry, None),
            Some([(name, declared)]) => (name, Some(declared)),
            Some(_) => return entry.refuse("each column is one `name: value`", "start every column with `- `"),
        };
        let known = Vec::from_iter(["value"].into_iter().chain(FixedWidth::OPTIONS.iter().map(|option| option.name)));
        let options = declared.filter(|declared| declared.is_map()).and_then(|options| options.fields(&known));
        let (value, ty) =
            options.map_or(declared, |options| options.get("value")).map_or_else(|| by_name(name), &by_value)?;
        let fixed_width = options.map_or(Some(FixedWidth::default()), |options| FixedWidth::read(options, ty))?;
        Some((value, Field::new(name.text()?, ty).with_fixed_width(fixed_width)))
    };
    let entries = list.one_or_more()?;
    let (values, fields): (Vec<T>, Vec<Field>) = all(entries.iter().map(read))?.into_iter().unzip();
    match (1..fields.len()).find(|at| fields[..*at].iter().any(|earlier| earlier.name == fields[*at].name)) {
        Some(at) => entries[at].refuse(format!("`{}` is listed twice", fields[at].name), ""),
        None => Some((values, Schema { fields })),
    }
}

/// Reads a list of columns whose values are fields or expressions.
pub(super) fn read_expressions(list: &Node, scope: Scope) -> Option<(Vec<Expression>, Schema)> {
    let with_type = |value: Expression| {
        let ty = value.ty();
        (value, ty)
    };
    read_columns(
        list,
        |name| match name.text()? {
            text if text.contains([' ', '(']) && !scope.stream.may_have(text) => {
                name.refuse(format!("unknown field `{text}`"), format!("an expression needs a name: `NAME: {text}`"))
            }
            _ => Some(with_type(Expression::field(scope.stream.read_fields(name)?[0], scope.stream))),
        },
        |value| Expression::read(value, scope).map(with_type),
    )
}

impl Deliver {
    pub(crate) fn read(options: Fields, scope: Scope, sink: usize, format: OutputFormat) -> Option<Self> {
        let filter = options.optional("where", |condition| Filter::read(condition, scope, None));
        let stream = scope.stream;
        let own = scope.stream.own_fields();
        let (columns, schema) = match options.get("columns") {
            Some(list) => read_expressions(list, scope)?,
            None => (own.iter().map(|at| Expression::field(*at, stream)).collect(), stream.schema.project(&own)),
        };
        Some(Self { sink, filter: filter?, columns, format, schema })
    }
}

impl Stateless for Deliver {
    fn apply(&self, batch: &mut Batch, run: &mut Run) -> Result<(), StoreError> {
        run.pass.spare(run.step, batch);
        if let Some(filter) = &self.filter {
            filter.apply(batch, run)?;
        }
        let mut errors = RowErrors::new();
        let columns =
            Vec::from_iter(self.columns.iter().map(|value| value.evaluate(&batch.columns, &batch.live, &mut errors)));
        run.pass.refuse(run.step, batch, Refusal::of_errors(errors));
        let misfits = self.format.misfits(&self.schema, &columns, batch.live.set_indices());
        let refusal = |Malformed { row, detail }| Refusal { row, reason: Reason::Malformed, detail };
        run.pass.refuse(run.step, batch, misfits.into_iter().map(refusal).collect());
        run.pass.deliver(self.sink, run.step, Batch { columns, ..batch.clone() });
        Ok(())
    }
}
