//! SQL expressions: parsed by sqlparser, type-checked here, and run over whole columns.
//!
//! A failure belongs to a row, not to its batch, and only to a row that reaches the failing part.

mod aggregation;
mod arithmetic;
mod bind;
mod cast;
mod eval;
mod functions;
mod kernel;
mod nested;
mod operators;
mod sql;
mod syntax;
#[cfg(test)]
mod tests;
mod totals;
mod types;

use std::collections::{BTreeMap, BTreeSet};

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use jiff::tz::TimeZone;
use millrace_config::{Mistake, Node, conceal};
use millrace_formats::Type;
use millrace_formats::value::excerpt;

use crate::stream::Stream;
use bind::Binder;
use eval::{Expr, Frame, Kind};
use sql::Sql;
use syntax::AggregateCall;

pub(crate) use aggregation::{Fraction, PERCENTILE_SYNTAX};
pub(crate) use arithmetic::divide_scaled;
pub(crate) use eval::choose;
pub(crate) use sql::calls;

pub(crate) const AGGREGATE_FUNCTIONS: [&str; 11] =
    ["count", "sum", "avg", "min", "max", "first", "last", "collect", "median", "percentile_cont", "percentile_disc"];

/// The first failure of each row.
pub(crate) type RowErrors = BTreeMap<usize, String>;

/// Why an expression has no value. The message quotes the expression.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ExpressionError(String);

/// What an expression can refer to.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub(crate) stream: &'a Stream,
    pub(crate) zone: &'a TimeZone,
}

/// A call of an aggregate function, as written.
pub(crate) struct Aggregation {
    pub(crate) function: String,
    pub(crate) is_distinct: bool,
    pub(crate) is_of_all: bool,
    /// The argument, whose `text` is that of the whole call. `None` for a plain `*`.
    pub(crate) argument: Option<Expression>,
    /// Set for a call with WITHIN GROUP.
    pub(crate) fraction: Option<Fraction>,
}

#[derive(Clone)]
pub(crate) struct Expression {
    root: Expr,
    /// The SQL, with normalised spacing and case.
    text: String,
}

impl Expression {
    pub(crate) fn read(node: &Node, scope: Scope) -> Option<Self> {
        let (sql, tree) = Sql::parse(node, scope.stream)?;
        let root = Binder::new(&sql, scope).bind(&tree)?;
        if matches!(root.kind, Kind::Null) {
            return node.refuse("a bare NULL has no type", "write `CAST(NULL AS text)`, or another type");
        }
        Some(Self::new(root, &sql, scope))
    }

    fn new(root: Expr, sql: &Sql, scope: Scope) -> Self {
        match root.kind {
            Kind::Field(position) => Self::field(position, scope.stream),
            _ => Self { root, text: sql.normalised() },
        }
    }

    pub(crate) fn field(position: usize, stream: &Stream) -> Self {
        let field = &stream.schema.fields[position];
        Self { root: Expr { ty: field.ty, kind: Kind::Field(position) }, text: field.name.clone() }
    }

    /// An expression whose value is of the type `wanted`, or turns into it without loss.
    pub(crate) fn read_as(node: &Node, scope: Scope, wanted: Type) -> Option<Self> {
        Self::read_as_or(node, scope, wanted, None)
    }

    /// Like [`Self::read_as`]. `help` replaces the advice to CAST, if the value is a number of another type.
    pub(crate) fn read_as_or(node: &Node, scope: Scope, wanted: Type, help: Option<&str>) -> Option<Self> {
        let (sql, tree) = Sql::parse(node, scope.stream)?;
        let root = Binder::new(&sql, scope).bind(&tree)?;
        let found = root.ty;
        match types::convert(root, wanted, scope.zone) {
            Ok(root) => Some(Self::new(root, &sql, scope)),
            Err(_) if wanted == Type::Bool => {
                node.refuse(format!("expected a condition, found {found}"), "compare it with something")
            }
            Err(mistake) => node.refuse(mistake.message, help.filter(|_| found.is_number()).unwrap_or(&mistake.help)),
        }
    }

    /// One call such as `sum(x)`: the function's name, and its argument unless that is `*`.
    pub(crate) fn read_call(node: &Node, scope: Scope) -> Option<(String, Option<Self>)> {
        let (sql, tree) = Sql::parse(node, scope.stream)?;
        let Some((name, argument)) = syntax::single_argument_call(&tree) else {
            return node.refuse("expected an aggregate function of one value", "write count(*) or sum(x)");
        };
        let Some(argument) = argument else { return Some((name, None)) };
        let root = Binder::new(&sql, scope).bind(argument)?;
        Some((name, Some(Self { root, text: sql.normalised() })))
    }

    pub(crate) fn read_aggregation(node: &Node, scope: Scope) -> Option<Aggregation> {
        let (sql, tree) = Sql::parse(node, scope.stream)?;
        let Some(call) = AggregateCall::of(&tree) else {
            let help = format!("write one of {}; a later `set` can combine them", AGGREGATE_FUNCTIONS.join(", "));
            let help = if sql.normalised().to_lowercase().contains("percentile") { PERCENTILE_SYNTAX } else { &help };
            return node.refuse("expected an aggregate function of one value", help);
        };
        Aggregation::bind(call, &sql, scope)
    }

    /// The same expression, with its value cast to this type.
    pub(crate) fn cast(self, ty: Type, zone: &TimeZone) -> Result<Self, Mistake> {
        Ok(Self { root: cast::cast(self.root, ty, zone)?, ..self })
    }

    /// An expression to sort by, and whether it is descending.
    pub(crate) fn read_ordered(node: &Node, scope: Scope) -> Option<(Self, bool)> {
        let (sql, (tree, is_descending)) = Sql::parse_ordered(node, scope.stream)?;
        Some((Self::new(Binder::new(&sql, scope).bind(&tree)?, &sql, scope), is_descending))
    }

    /// Builds the condition that this expression equals one of `values`, which are plain data and not SQL.
    pub(crate) fn is_among(&self, values: &[Node], zone: &TimeZone) -> Option<Self> {
        let constant = |node: &Node| {
            let value = cast::cast(bind::text(node.text()?), self.ty(), zone);
            value.map_or_else(|_| node.refuse(format!("expected a value of the type {}", self.ty()), ""), Some)
        };
        let built = operators::is_in(self.root.clone(), millrace_config::all(values.iter().map(constant))?, zone);
        let root = values[0].accept(built)?;
        Some(Self { root, text: self.text.clone() })
    }

    /// The positions of the fields that the expression reads.
    pub(crate) fn fields(&self) -> BTreeSet<usize> {
        let mut found = BTreeSet::new();
        self.root.fields(&mut found);
        found
    }

    pub(crate) fn is_field(&self) -> bool {
        matches!(self.root.kind, Kind::Field(_))
    }

    pub(crate) fn ty(&self) -> Type {
        self.root.ty
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// The value for each `active` row. A row that fails gets an entry in `errors`.
    pub(crate) fn evaluate(&self, columns: &[ArrayRef], active: &BooleanBuffer, errors: &mut RowErrors) -> ArrayRef {
        let mut frame = Frame::new(columns);
        let values = frame.evaluate(&self.root, active);
        for (row, why) in frame.errors {
            errors.entry(row).or_insert_with(|| format!("{}, in `{}`", conceal(&why), excerpt(&conceal(&self.text))));
        }
        values
    }

    /// The value for one row of columns.
    pub(crate) fn once(&self, row: &[ArrayRef]) -> Result<ArrayRef, ExpressionError> {
        let mut errors = RowErrors::new();
        let value = self.evaluate(row, &BooleanBuffer::new_set(1), &mut errors);
        errors.pop_first().map_or(Ok(value), |(_, why)| Err(ExpressionError(why)))
    }

    /// The `active` rows that meet this condition. NULL does not meet it.
    pub(crate) fn test(&self, columns: &[ArrayRef], active: &BooleanBuffer, errors: &mut RowErrors) -> BooleanBuffer {
        &eval::rows_that_are(true, &self.evaluate(columns, active, errors)) & active
    }
}
