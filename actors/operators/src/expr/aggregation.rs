//! Binds a call of an aggregate function, and reads the fraction of a percentile.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::Decimal128Type;
use millrace_formats::Type;
use millrace_formats::value::power_of_ten;

use super::bind::Binder;
use super::eval::{Expr, Kind};
use super::sql::Sql;
use super::syntax::{AggregateCall, start};
use super::{Aggregation, Expression, Scope};

const MAX_PLACES: u8 = 9;

pub(crate) const PERCENTILE_SYNTAX: &str = "write it as in `percentile_cont(0.95) WITHIN GROUP (ORDER BY seconds)`";

/// A number from 0 to 1. 0.95 has the numerator 95, and 2 places.
#[derive(Clone, Copy)]
pub(crate) struct Fraction {
    pub(crate) numerator: i128,
    pub(crate) places: u8,
    /// Whether it counts from the largest value.
    pub(crate) is_descending: bool,
}

impl Fraction {
    pub(crate) const HALF: Self = Self { numerator: 5, places: 1, is_descending: false };

    fn of(constant: &Expr, is_descending: bool) -> Option<Self> {
        let (numerator, places) = match (&constant.kind, constant.ty) {
            (Kind::Literal(value), Type::Decimal { scale, .. }) if value.is_valid(0) => {
                (value.as_primitive::<Decimal128Type>().value(0), scale)
            }
            _ => (constant.constant_int()?.into(), 0),
        };
        let is_in_range = places <= MAX_PLACES && (0..=power_of_ten(places)).contains(&numerator);
        is_in_range.then_some(Self { numerator, places, is_descending })
    }
}

impl Aggregation {
    /// Binds the call's argument, and the fraction if it has one.
    pub(super) fn bind(call: AggregateCall, sql: &Sql, scope: Scope) -> Option<Self> {
        let mut binder = Binder::new(sql, scope);
        let argument = call.bind(&mut binder)?.map(|root| Expression { root, text: sql.normalised() });
        let mut fraction = None;
        if let Some((tree, is_descending)) = call.fraction {
            let message = format!("expected a number from 0 to 1, written out with up to {MAX_PLACES} decimal places");
            let refusal = || sql.refuse(start(tree), message, "the 95th percentile is 0.95");
            fraction = Some(Fraction::of(&binder.bind(tree)?, is_descending).or_else(refusal)?);
        }
        let is_of_all = !call.has_argument();
        Some(Self { function: call.name, is_distinct: call.is_distinct, is_of_all, argument, fraction })
    }
}
