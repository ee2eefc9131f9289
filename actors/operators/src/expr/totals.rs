//! Expressions that contain totals of many rows, such as `count(*) + 2`.

use millrace_config::Node;
use millrace_formats::Type;

use super::bind::Binder;
use super::eval::{Expr, Kind};
use super::sql::Sql;
use super::syntax::AggregateCall;
use super::{Aggregation, Expression, Scope};

impl Expression {
    /// The argument of an aggregate function reads `rows`, and the rest of the expression reads `scope`. `add_total`
    /// returns the position of the field that will have the function's result, and its type.
    pub(crate) fn read_with_totals(
        node: &Node,
        scope: Scope,
        rows: Scope,
        add_total: impl Fn(Aggregation) -> Option<(usize, Type)>,
    ) -> Option<Self> {
        let (sql, tree) = Sql::parse(node, rows.stream)?;
        let bind_total = |call: AggregateCall| {
            add_total(Aggregation::bind(call, &sql, rows)?)
                .map(|(position, ty)| Expr { ty, kind: Kind::Field(position) })
        };
        let mut binder = Binder::new(&sql, scope);
        binder.bind_total = Some(&bind_total);
        let root = binder.bind(&tree)?;
        if matches!(root.kind, Kind::Null) {
            return node.refuse("a bare NULL has no type", "write `CAST(NULL AS text)`, or another type");
        }
        Some(Self { root, text: sql.normalised() })
    }
}
