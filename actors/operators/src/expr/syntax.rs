//! Recognises calls and intervals in sqlparser's tree.

use sqlparser::ast::{self, BinaryOperator, Expr as Tree, FunctionArg, FunctionArgExpr};
use sqlparser::tokenizer::Location;

/// Where a tree starts in the SQL, or an empty location if that is not cheap to find.
pub(super) fn start(mut tree: &Tree) -> Location {
    loop {
        tree = match tree {
            Tree::Identifier(name) => return name.span.start,
            Tree::CompoundIdentifier(parts) => return parts[0].span.start,
            Tree::Value(value) => return value.span.start,
            Tree::Case { case_token, .. } => return case_token.0.span.start,
            Tree::Function(call) => return call.name.0[0].as_ident().map_or(Location::empty(), |name| name.span.start),
            Tree::BinaryOp { left: expr, .. }
            | Tree::Nested(expr)
            | Tree::CompoundFieldAccess { root: expr, .. }
            | Tree::UnaryOp { expr, .. }
            | Tree::Cast { expr, .. }
            | Tree::In { expr, .. }
            | Tree::Between { expr, .. }
            | Tree::Like { expr, .. }
            | Tree::Substring { expr, .. } => expr,
            _ => return Location::empty(),
        }
    }
}

/// A call's name in lower case, and its arguments, with `None` for `*`. The call may have DISTINCT, FILTER and
/// WITHIN GROUP.
fn any_call(call: &ast::Function) -> Option<(String, Vec<Option<&Tree>>)> {
    let arguments = match &call.args {
        ast::FunctionArguments::None => &[][..],
        ast::FunctionArguments::List(list) if list.clauses.is_empty() => &list.args,
        _ => return None,
    };
    let arguments = arguments.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(tree)) => Some(Some(tree)),
        FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => Some(None),
        _ => None,
    });
    let is_known = call.over.is_none() && call.null_treatment.is_none();
    Some((call.name.to_string().to_lowercase(), arguments.collect::<Option<_>>()?)).filter(|_| is_known)
}

fn duplicate_treatment(call: &ast::Function) -> Option<ast::DuplicateTreatment> {
    if let ast::FunctionArguments::List(list) = &call.args { list.duplicate_treatment } else { None }
}

/// Like [`any_call`], for a call without DISTINCT, FILTER and WITHIN GROUP.
pub(super) fn plain_call(call: &ast::Function) -> Option<(String, Vec<Option<&Tree>>)> {
    any_call(call)
        .filter(|_| call.filter.is_none() && call.within_group.is_empty() && duplicate_treatment(call).is_none())
}

pub(super) fn single_argument_call(tree: &Tree) -> Option<(String, Option<&Tree>)> {
    let Tree::Function(call) = tree else { return None };
    let (name, arguments) = plain_call(call)?;
    if let [argument] = arguments[..] { Some((name, argument)) } else { None }
}

/// A call such as `count(DISTINCT x) FILTER (WHERE y)`.
pub(super) struct AggregateCall<'t> {
    pub(super) name: String,
    pub(super) is_distinct: bool,
    /// `None` for `*`.
    pub(super) argument: Option<&'t Tree>,
    pub(super) filter: Option<&'t Tree>,
    /// For a percentile: its fraction, and whether its order is descending. The `argument` is what it orders by.
    pub(super) fraction: Option<(&'t Tree, bool)>,
}

impl<'t> AggregateCall<'t> {
    pub(super) fn of(tree: &'t Tree) -> Option<Self> {
        let Tree::Function(call) = tree else { return None };
        let (name, arguments) = any_call(call)?;
        let [argument] = arguments[..] else { return None };
        let is_distinct = duplicate_treatment(call) == Some(ast::DuplicateTreatment::Distinct);
        let (argument, fraction) = match &call.within_group[..] {
            [] => (argument, None),
            [order] if name.starts_with("percentile_") && order.with_fill.is_none() => {
                let is_descending = match order.options.sort {
                    None | Some(ast::OrderBySort::Asc) => false,
                    Some(ast::OrderBySort::Desc) => true,
                    Some(ast::OrderBySort::Using(_)) => return None,
                };
                (Some(&order.expr), Some((argument?, is_descending)))
            }
            _ => return None,
        };
        Some(Self { name, is_distinct, argument, filter: call.filter.as_deref(), fraction })
    }

    pub(super) fn has_argument(&self) -> bool {
        self.argument.is_some()
    }
}

/// An interval, and the number that it is multiplied by.
pub(super) fn interval(tree: &Tree) -> Option<(&ast::Interval, Option<&Tree>)> {
    match tree {
        Tree::Nested(inner) => interval(inner),
        Tree::Interval(interval) => Some((interval, None)),
        Tree::BinaryOp { left, op: BinaryOperator::Multiply, right } => match (&**left, &**right) {
            (Tree::Interval(interval), factor) | (factor, Tree::Interval(interval)) => Some((interval, Some(factor))),
            _ => None,
        },
        _ => None,
    }
}
