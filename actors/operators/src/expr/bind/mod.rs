//! From the SQL tree to a checked expression.

mod access;

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Int64Array, StringViewArray};
use arrow_ord::cmp;
use arrow_string::like;
use millrace_config::all;
use millrace_formats::{MAX_PRECISION, Type};
use sqlparser::ast::{self, BinaryOperator, Expr as Tree, UnaryOperator};
use sqlparser::tokenizer::Location;

use super::arithmetic::{Operation, arithmetic};
use super::cast::cast;
use super::eval::{Comparison, Expr, Kind};
use super::kernel::{Built, mistake};
use super::sql::Sql;
use super::syntax::{AggregateCall, interval, plain_call, start};
use super::{Scope, functions, nested, operators, types};
use crate::stream::{CHANNEL, GROUP, RUNTIME_FIELDS};

/// The depth limit of the tree. A chain such as `a + b + c` nests too, but chains of AND and OR do not.
const MAX_DEPTH: usize = 200;
const NULL: Expr = Expr { ty: Type::Text, kind: Kind::Null };
const SEE_THE_MANUAL: &str = "docs/expressions.md lists what is supported";

type BindTotal<'a> = &'a dyn Fn(AggregateCall) -> Option<Expr>;

pub(super) struct Binder<'a> {
    sql: &'a Sql<'a>,
    scope: Scope<'a>,
    depth: usize,
    /// Set where an expression may contain aggregate functions.
    pub(super) bind_total: Option<BindTotal<'a>>,
    /// The name and type of each lambda's entry, from the outermost lambda on.
    entries: Vec<(String, Type)>,
}

fn literal(ty: Type, value: ArrayRef) -> Expr {
    Expr { ty, kind: Kind::Literal(value) }
}

pub(super) fn text(value: &str) -> Expr {
    literal(Type::Text, Arc::new(StringViewArray::from_iter_values([value])))
}

fn int(value: i64) -> Expr {
    literal(Type::Int, Arc::new(Int64Array::from(vec![value])))
}

fn truth(value: bool) -> Expr {
    literal(Type::Bool, Arc::new(BooleanArray::from(vec![value])))
}

impl AggregateCall<'_> {
    /// Binds the argument. It is NULL in the rows that FILTER excludes, and every aggregate function ignores NULL. The
    /// inner `None` is a `*` without FILTER.
    pub(super) fn bind(&self, binder: &mut Binder) -> Option<Option<Expr>> {
        let argument = binder.bind_all(self.argument).map(|mut argument| argument.pop());
        let Some(filter) = self.filter else { return argument };
        let condition = binder.bind(filter)?;
        let value = argument?.unwrap_or_else(|| int(1));
        let built = operators::case(vec![condition], vec![value, NULL], binder.scope.zone);
        built.map_or_else(
            |mistake| binder.sql.refuse(start(filter), mistake.message, mistake.help),
            |value| Some(Some(value)),
        )
    }
}

impl<'a> Binder<'a> {
    pub(super) fn new(sql: &'a Sql<'a>, scope: Scope<'a>) -> Self {
        Self { sql, scope, depth: 0, bind_total: None, entries: Vec::new() }
    }

    /// Returns `None` if the tree has a mistake, after reporting it.
    pub(super) fn bind(&mut self, tree: &Tree) -> Option<Expr> {
        if self.depth == MAX_DEPTH {
            let message = format!("an expression may have {MAX_DEPTH} operators in a row at most");
            return self.sql.refuse(Location::empty(), message, "use two `set` steps");
        }
        self.depth += 1;
        let built = self.build(tree);
        self.depth -= 1;
        built?.map_or_else(|mistake| self.sql.refuse(start(tree), mistake.message, mistake.help), Some)
    }

    fn bind_all<'t>(&mut self, trees: impl IntoIterator<Item = &'t Tree>) -> Option<Vec<Expr>> {
        all(trees.into_iter().map(|tree| self.bind(tree)))
    }

    fn bind_pair(&mut self, left: &Tree, right: &Tree) -> Option<(Expr, Expr)> {
        let left = self.bind(left);
        left.zip(self.bind(right))
    }

    fn build(&mut self, tree: &Tree) -> Option<Built> {
        let zone = self.scope.zone;
        if let Some(bind_total) = self.bind_total
            && let Some(call) = AggregateCall::of(tree).filter(|call| super::AGGREGATE_FUNCTIONS.contains(&&*call.name))
        {
            return bind_total(call).map(Ok);
        }
        match tree {
            Tree::Identifier(name) => self.name(std::slice::from_ref(name)),
            Tree::CompoundIdentifier(parts) => self.name(parts),
            Tree::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain),
            Tree::Array(array) => Some(nested::list(self.bind_all(&array.elem)?, zone)),
            Tree::Struct { values, fields } if fields.is_empty() => self.structure(values),
            Tree::Value(value) => Some(self.value(&value.value)),
            Tree::Nested(inner) => self.bind(inner).map(Ok),
            Tree::BinaryOp { left, op, right } => self.binary(left, op, right),
            Tree::UnaryOp { op: UnaryOperator::Not, expr } => Some(operators::not(self.bind(expr)?, zone)),
            Tree::UnaryOp { op: UnaryOperator::Minus, expr } => self.negative(expr),
            Tree::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            Tree::Cast { kind: ast::CastKind::Cast | ast::CastKind::DoubleColon, expr, data_type, format: None } => {
                let value = self.bind(expr)?;
                Some(self.cast_to(value, data_type))
            }
            Tree::TypedString(typed) => {
                Some(self.value(&typed.value.value).and_then(|v| self.cast_to(v, &typed.data_type)))
            }
            Tree::Function(call) => match plain_call(call) {
                Some((name, arguments)) if arguments.is_empty() && RUNTIME_FIELDS.contains(&&*format!("{name}()")) => {
                    self.runtime_field(&name)
                }
                Some((name, arguments)) => match arguments[..] {
                    [Some(list), Some(Tree::Lambda(lambda))] => self.with_lambda(&name, list, lambda),
                    _ => self.call(&name, arguments.into_iter().flatten()),
                },
                None => Some(mistake("this form of call is not supported", SEE_THE_MANUAL)),
            },
            _ => self.test(tree),
        }
    }

    /// The conditions that SQL spells with words.
    fn test(&mut self, tree: &Tree) -> Option<Built> {
        let zone = self.scope.zone;
        let (negated, built) = match tree {
            Tree::IsNull(expr) | Tree::IsNotNull(expr) => {
                (matches!(tree, Tree::IsNotNull(_)), operators::is_null(self.bind(expr)?))
            }
            Tree::IsTrue(expr) | Tree::IsNotTrue(expr) | Tree::IsFalse(expr) | Tree::IsNotFalse(expr) => {
                let wanted = truth(matches!(tree, Tree::IsTrue(_) | Tree::IsNotTrue(_)));
                let negated = matches!(tree, Tree::IsNotTrue(_) | Tree::IsNotFalse(_));
                (negated, operators::compare(cmp::not_distinct, self.bind(expr)?, wanted, zone))
            }
            Tree::IsDistinctFrom(left, right) | Tree::IsNotDistinctFrom(left, right) => {
                let (left, right) = self.bind_pair(left, right)?;
                (matches!(tree, Tree::IsNotDistinctFrom(..)), operators::compare(cmp::distinct, left, right, zone))
            }
            Tree::In { expr, target: ast::InTarget::List(list), negated, .. } => {
                let value = self.bind(expr);
                let (value, list) = value.zip(self.bind_all(list))?;
                (*negated, operators::is_in(value, list, zone))
            }
            Tree::Between { expr, negated, low, high } => {
                let value = self.bind(expr);
                let (value, (low, high)) = value.zip(self.bind_pair(low, high))?;
                (*negated, operators::between(value, low, high, zone))
            }
            Tree::Like { negated, any: false, expr, pattern, escape_char: None }
            | Tree::ILike { negated, any: false, expr, pattern, escape_char: None } => {
                let comparison: Comparison = if matches!(tree, Tree::Like { .. }) { like::like } else { like::ilike };
                let (value, pattern) = self.bind_pair(expr, pattern)?;
                (*negated, operators::like(comparison, value, pattern, zone))
            }
            _ => return self.special_call(tree),
        };
        Some(if negated { built.and_then(|test| operators::not(test, zone)) } else { built })
    }

    /// The functions that SQL gives a grammar of their own.
    fn special_call(&mut self, tree: &Tree) -> Option<Built> {
        const NO_UNIT: ast::CeilFloorKind = ast::CeilFloorKind::DateTimeField(ast::DateTimeField::NoDateTime);
        match tree {
            Tree::Substring { expr, substring_from: Some(from), substring_for, .. } => {
                self.call("substr", [&**expr, from].into_iter().chain(substring_for.as_deref()))
            }
            Tree::Trim { expr, trim_where, trim_what, trim_characters } => {
                let name = match trim_where {
                    Some(ast::TrimWhereField::Leading) => "ltrim",
                    Some(ast::TrimWhereField::Trailing) => "rtrim",
                    _ => "trim",
                };
                self.call(
                    name,
                    [&**expr].into_iter().chain(trim_what.as_deref()).chain(trim_characters.iter().flatten()),
                )
            }
            Tree::Position { expr, r#in } => self.call("strpos", [&**r#in, expr]),
            Tree::Ceil { expr, field } if *field == NO_UNIT => self.call("ceil", [&**expr]),
            Tree::Floor { expr, field } if *field == NO_UNIT => self.call("floor", [&**expr]),
            Tree::Extract { field, expr, .. } => {
                Some(functions::build("date_part", vec![text(&field.to_string()), self.bind(expr)?], self.scope.zone))
            }
            Tree::Interval(_) => Some(mistake("an interval can only be added to a time, or taken from one", "")),
            _ => Some(mistake("this kind of SQL is not supported", SEE_THE_MANUAL)),
        }
    }

    fn call<'t>(&mut self, name: &str, arguments: impl IntoIterator<Item = &'t Tree>) -> Option<Built> {
        Some(functions::build(name, self.bind_all(arguments)?, self.scope.zone))
    }

    /// Binds `group()` or `channel()`. The runtime stores their values in hidden fields.
    fn runtime_field(&self, function: &str) -> Option<Built> {
        let stream = self.scope.stream;
        let name = format!("{function}()");
        match stream.schema.position(&name) {
            Some(position) => Some(Ok(Expr { ty: stream.schema.fields[position].ty, kind: Kind::Field(position) })),
            None if stream.may_have(&name) => None,
            None if name == GROUP => Some(mistake(
                "`group()` is not available here, because these rows belong to no group with a name",
                "only groups with `by_value` or `by_file_name` have names",
            )),
            None if name != CHANNEL => Some(mistake(
                format!("`{name}` is not available here; it is for the steps and sinks that read an input's records"),
                format!("keep `{name}` in a field, with `set`, and pass that field on"),
            )),
            None => Some(mistake(
                "`channel()` is not available here, because these rows do not come from a chain",
                "keep `channel()` in a field, with `set`",
            )),
        }
    }

    fn value(&self, value: &ast::Value) -> Built {
        match value {
            ast::Value::Null => Ok(NULL),
            ast::Value::Boolean(value) => Ok(truth(*value)),
            ast::Value::SingleQuotedString(value) => Ok(text(value)),
            ast::Value::HexStringLiteral(digits) => cast(text(digits), Type::Bytes, self.scope.zone),
            ast::Value::Number(digits, false) => self.number(digits),
            other => mistake(format!("`{other}` is not supported"), SEE_THE_MANUAL),
        }
    }

    fn number(&self, written: &str) -> Built {
        let (whole, fraction) = written.split_once('.').unwrap_or((written, ""));
        let whole = whole.trim_start_matches(['-', '0']);
        let ty = if written.contains(['e', 'E']) {
            Type::Float
        } else if written.parse::<i64>().is_ok() {
            Type::Int
        } else if whole.len() + fraction.len() <= MAX_PRECISION.into() {
            types::decimal(whole.len() as u8, fraction.len() as u8)
        } else {
            return mistake(format!("a number may have {MAX_PRECISION} digits at most"), "");
        };
        cast(text(written), ty, self.scope.zone)
    }

    fn negative(&mut self, operand: &Tree) -> Option<Built> {
        match operand {
            Tree::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, false), .. }) => {
                Some(self.number(&format!("-{digits}")))
            }
            _ => Some(arithmetic(Operation::Subtract, int(0), self.bind(operand)?, self.scope.zone)),
        }
    }

    fn cast_to(&self, value: Expr, data_type: &ast::DataType) -> Built {
        let written = match data_type {
            // SQL cannot spell every nested type, so a type may stand in double quotes.
            ast::DataType::Custom(name, arguments) if arguments.is_empty() => {
                name.0.first().and_then(|part| part.as_ident()).map_or(String::new(), |name| name.value.clone())
            }
            other => other.to_string().to_lowercase(),
        };
        let name = match written.to_lowercase().as_str() {
            "varchar" | "string" => "text",
            "integer" | "bigint" => "int",
            "double" | "double precision" => "float",
            "boolean" => "bool",
            other if other.starts_with("numeric") => &other.replace("numeric", "decimal"),
            _ => &written,
        };
        let ty = name.parse::<Type>().or_else(|unknown| mistake(format!("unknown type `{written}`"), unknown.help))?;
        cast(value, ty, self.scope.zone)
    }

    fn case(&mut self, operand: Option<&Tree>, arms: &[ast::CaseWhen], otherwise: Option<&Tree>) -> Option<Built> {
        let zone = self.scope.zone;
        let operand = self.bind_all(operand);
        let conditions = self.bind_all(arms.iter().map(|arm| &arm.condition));
        let mut results = self.bind_all(arms.iter().map(|arm| &arm.result).chain(otherwise))?;
        results.extend(otherwise.is_none().then_some(NULL));
        let conditions = conditions?;
        let Some(operand) = operand?.pop() else { return Some(operators::case(conditions, results, zone)) };
        Some(operators::sharing(operand, |operand| {
            let tests =
                conditions.into_iter().map(|value| operators::compare_values(cmp::eq, operand.clone(), value, zone));
            operators::case(tests.collect::<Result<_, _>>()?, results, zone)
        }))
    }

    fn binary(&mut self, left: &Tree, operator: &BinaryOperator, right: &Tree) -> Option<Built> {
        use BinaryOperator as Op;
        let zone = self.scope.zone;
        match (operator, interval(right)) {
            (Op::And | Op::Or, _) => return self.connective(left, operator, right),
            (Op::Plus | Op::Minus, Some((interval, factor))) => {
                return self.shift(left, *operator == Op::Minus, interval, factor);
            }
            _ => {}
        }
        let (left, right) = self.bind_pair(left, right)?;
        Some(match operator {
            Op::Plus => arithmetic(Operation::Add, left, right, zone),
            Op::Minus => arithmetic(Operation::Subtract, left, right, zone),
            Op::Multiply => arithmetic(Operation::Multiply, left, right, zone),
            Op::Divide => arithmetic(Operation::Divide, left, right, zone),
            Op::Custom(name) if name == "div" => arithmetic(Operation::WholeDivide, left, right, zone),
            Op::Modulo => arithmetic(Operation::Remainder, left, right, zone),
            Op::Eq => operators::compare_values(cmp::eq, left, right, zone),
            Op::NotEq => operators::compare_values(cmp::neq, left, right, zone),
            Op::Lt => operators::compare_values(cmp::lt, left, right, zone),
            Op::LtEq => operators::compare_values(cmp::lt_eq, left, right, zone),
            Op::Gt => operators::compare_values(cmp::gt, left, right, zone),
            Op::GtEq => operators::compare_values(cmp::gt_eq, left, right, zone),
            Op::StringConcat => functions::join_texts(vec![left, right], zone),
            other => mistake(format!("the operator `{other}` is not supported"), SEE_THE_MANUAL),
        })
    }

    fn connective<'t>(&mut self, mut left: &'t Tree, operator: &BinaryOperator, right: &'t Tree) -> Option<Built> {
        let mut operands = vec![right];
        while let Tree::BinaryOp { left: earlier, op, right } = left
            && op == operator
        {
            operands.push(right);
            left = earlier;
        }
        operands.push(left);
        let operands = self.bind_all(operands.into_iter().rev())?;
        Some(operators::connective(*operator == BinaryOperator::Or, operands, self.scope.zone))
    }

    fn shift(
        &mut self,
        time: &Tree,
        is_backwards: bool,
        interval: &ast::Interval,
        factor: Option<&Tree>,
    ) -> Option<Built> {
        let (time, amount) = self.bind_pair(time, &interval.value)?;
        let factor = factor.map_or(Some(int(1)), |factor| self.bind(factor))?;
        let amount = amount.constant_text().map(str::to_owned).or(amount.constant_int().map(|int| int.to_string()));
        let unit = interval.leading_field.as_ref().map(ToString::to_string).unwrap_or_default();
        let written = amount.filter(|_| interval.last_field.is_none()).map(|amount| format!("{amount} {unit}"));
        Some(functions::shift_time(time, &written.unwrap_or_default(), factor, is_backwards, self.scope.zone))
    }
}
