//! `meter`: computes a metric from a stream. It neither changes nor rejects rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, ArrayRef};
use arrow_buffer::BooleanBuffer;
use millrace_checkpoint::StoreError;
use millrace_config::{Kind, Node, Opt};
use millrace_formats::value::{Printer, power_of_ten};
use millrace_formats::{Schema, Type};
use millrace_lookup::Keys;

use super::columns::{RENAMING_LIST, read_expressions};
use super::{Stateless, StepRun};
use crate::Batch;
use crate::consumers::METER_LABEL;
use crate::expr::{Aggregation, Expression, RowErrors, Scope};
use crate::pass::rows_of;
use crate::step_type::StepType;

/// Longer label values are truncated.
const MAX_LABEL_BYTES: usize = 256;

const NAME: Opt = Opt::new("name", Kind::Text, "The metric's name, after the prefix millrace_meter_.");
const VALUE: Opt =
    Opt::new("value", Kind::Text, "What to measure: count(*), count(x), sum(x) or last(x).").default("count(*)");
const LABELS: Opt = Opt::new("labels", RENAMING_LIST, "The metric's labels, each as `field` or `label: EXPRESSION`.");
const HELP: Opt = Opt::new("help", Kind::Text, "The metric's description.").default("Set by a `meter` step.");
const OPTIONS: &[Opt] = &[NAME, VALUE, LABELS, HELP];

pub(crate) const STEP: StepType = StepType::stateless(
    Opt::new("meter", Kind::Map(OPTIONS), "Computes a Prometheus metric from the stream."),
    |node, wiring| Some(Box::new(MeterStep::read(node, wiring.scope, wiring.meters)?)),
);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MeterKind {
    Count,
    Sum,
    Last,
}

pub struct Meter {
    pub name: String,
    pub help: String,
    pub kind: MeterKind,
    pub labels: Vec<String>,
}

/// What one batch contributes to one series of a meter.
#[derive(Debug)]
pub struct Reading {
    /// The position among the graph's meters.
    pub meter: usize,
    pub labels: Vec<String>,
    pub value: f64,
}

struct MeterStep {
    meter: usize,
    consumer: Arc<str>,
    kind: MeterKind,
    argument: Option<Expression>,
    labels: Vec<Expression>,
}

fn is_word(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn read_value(node: &Node, scope: Scope) -> Option<(MeterKind, Option<Expression>)> {
    let Aggregation { function, is_distinct, is_of_all, argument, .. } = Expression::read_aggregation(node, scope)?;
    let kind = match (function.as_str(), argument.as_ref().filter(|_| !is_of_all).map(Expression::ty)) {
        _ if is_distinct => None,
        ("count", _) => Some(MeterKind::Count),
        ("sum", Some(ty)) if ty.is_number() => Some(MeterKind::Sum),
        ("last", Some(ty)) if ty.is_number() || ty == Type::Timestamp => Some(MeterKind::Last),
        _ => None,
    };
    Some((
        kind.or_else(|| {
            node.refuse(
                "expected a count, the sum of a number, or the last number or time",
                "such as `count(*)`, `sum(charge)` or `last(started_at)`",
            )
        })?,
        argument,
    ))
}

impl MeterStep {
    /// Reads the step, and adds its meter to `meters`.
    fn read(node: &Node, scope: Scope, meters: &mut Vec<Meter>) -> Option<Self> {
        let options = node.fields(OPTIONS)?;
        let name = options.value(NAME, |node| match node.name()? {
            name if !is_word(name) => {
                node.refuse("a metric's name has letters, digits and `_`, and a letter first", "")
            }
            name if name.ends_with("_total") => node
                .refuse("a meter's name must not end in `_total`, which is added to counts automatically", "remove it"),
            name if meters.iter().any(|known| known.name == name) => {
                node.refuse(format!("there is already a meter called `{name}`"), "")
            }
            name => Some(name.to_owned()),
        });
        let value = options.value(VALUE, |value| read_value(value, scope));
        let labels = options.or(LABELS, (Vec::new(), Schema::default()), |list| {
            let (values, schema) = read_expressions(list, scope)?;
            if let Some(name) = schema.names().find(|name| !is_word(name) || *name == "app") {
                return list.refuse(
                    format!("`{name}` cannot be a label"),
                    "write `label: field`, with a label of letters, digits and `_` other than `app`",
                );
            }
            Some((values, schema))
        });
        let help = options.value(HELP, Node::string);
        let (kind, argument) = value?;
        let (labels, schema) = labels?;
        let meter = Meter { name: name?, help: help?, kind, labels: schema.names().map(str::to_owned).collect() };
        let step = Self {
            meter: meters.len(),
            consumer: format!("{METER_LABEL}{}", meter.name).into(),
            kind,
            argument,
            labels,
        };
        meters.push(meter);
        Some(step)
    }
}

/// A value as a metric has it. A time becomes seconds since the epoch.
fn number(ty: Type, column: &ArrayRef, row: usize) -> f64 {
    match ty {
        Type::Int => column.as_primitive::<Int64Type>().value(row) as f64,
        Type::Float => column.as_primitive::<Float64Type>().value(row),
        Type::Decimal { scale, .. } => {
            column.as_primitive::<Decimal128Type>().value(row) as f64 / power_of_ten(scale) as f64
        }
        _ => column.as_primitive::<TimestampMicrosecondType>().value(row) as f64 / 1e6,
    }
}

impl Stateless for MeterStep {
    fn apply(&self, batch: &mut Batch, run: &mut StepRun) -> Result<(), StoreError> {
        let mut fresh = batch.clone();
        let mut errors = RowErrors::new();
        run.pass.skip_consumed(&self.consumer, &mut fresh);
        run.pass.note_consumed(&self.consumer, &fresh, None);
        let mut evaluate = |value: &Expression| value.evaluate(&fresh.columns, &fresh.live, &mut errors);
        let labels = Vec::from_iter(self.labels.iter().map(&mut evaluate));
        let argument = self.argument.as_ref().map(|value| (value.ty(), evaluate(value)));
        let wanted: BooleanBuffer = &fresh.live & &!&rows_of(fresh.live.len(), errors.into_keys());
        let rows = Vec::from_iter(
            wanted.set_indices().filter(|row| argument.as_ref().is_none_or(|(_, column)| column.is_valid(*row))),
        );

        let keys = Keys::encode(&labels, rows.iter().copied());
        let mut series = BTreeMap::<&[u8], (usize, f64)>::new();
        for (row, key) in rows.iter().zip(keys.iter()) {
            let (last, value) = series.entry(key).or_default();
            *last = *row;
            *value = match (self.kind, &argument) {
                (MeterKind::Sum, Some((ty, column))) => *value + number(*ty, column, *row),
                (MeterKind::Last, Some((ty, column))) => number(*ty, column, *row),
                _ => *value + 1.0,
            };
        }
        for (row, value) in series.into_values() {
            let text = |(label, column): (&Expression, &ArrayRef)| {
                let text = Printer::new(label.ty(), column).text(row).unwrap_or_default();
                text[..text.floor_char_boundary(MAX_LABEL_BYTES)].to_owned()
            };
            run.pass.readings.push(Reading {
                meter: self.meter,
                labels: self.labels.iter().zip(&labels).map(text).collect(),
                value,
            });
        }
        Ok(())
    }
}
