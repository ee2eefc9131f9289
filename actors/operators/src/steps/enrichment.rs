//! What `lookup` and `query` share: which records are looked up, the fields that they get, and what a miss does.

use std::sync::Arc;

use arrow_array::BooleanArray;
use arrow_buffer::BooleanBuffer;
use millrace_config::{Fields, Kind, Node, Opt};
use millrace_formats::{Field, Schema, Type};
use millrace_lookup::Found;

use super::reject::read_reason;
use super::{StepRun, put_column};
use crate::Batch;
use crate::expr::{Expression, RowErrors, Scope, choose};
use crate::pass::{Reason, Refusal};
use crate::stream::Stream;

pub(super) const WHEN: Opt = Opt::new("when", Kind::Text, "Only the records that meet this condition are looked up.");
pub(super) const DEFAULTS: Opt =
    Opt::new("defaults", Kind::Named(&Kind::Text), "For each value, an expression to use when no row matches.");
pub(super) const FOUND: Opt =
    Opt::new("found", Kind::Text, "The name of a bool field that says whether a row matched.");
pub(super) const REJECT_AS: Opt =
    Opt::new("reject_as", Kind::Text, "Rejects a record that matches no row, with this reason.");

pub(super) struct Enrichment {
    when: Option<Expression>,
    outputs: Vec<Output>,
    pub(super) reject_as: Option<Reason>,
}

/// A field that the step adds or replaces.
struct Output {
    /// Which of the found values the field gets. `None` for the `found` field.
    value: Option<usize>,
    default: Option<Expression>,
    position: usize,
}

/// The rows that meet `when`, or `None` without that option.
pub(super) struct Selection(Option<BooleanBuffer>);

impl Selection {
    pub(super) fn among(&self, live: &BooleanBuffer) -> BooleanBuffer {
        self.0.as_ref().map_or_else(|| live.clone(), |met| met & live)
    }
}

/// The fields to add, each with its position among the found values. `None` after a mistake.
type Chosen = Option<(Vec<Option<usize>>, Schema)>;

impl Enrichment {
    /// Reads `when` and `reject_as`.
    pub(super) fn read_conditions(options: Fields, scope: Scope) -> Option<(Option<Expression>, Option<Reason>)> {
        let when = options.optional(WHEN, |when| Expression::read_as(when, scope, Type::Bool));
        let reject_as = options.optional(REJECT_AS, read_reason);
        when.zip(reject_as)
    }

    pub(super) fn read(options: Fields, chosen: Chosen, scope: Scope, output: &mut Stream) -> Option<Self> {
        let conditions = Self::read_conditions(options, scope);
        let outputs = read_outputs(options, chosen, scope, output)?;
        conditions.map(|(when, reject_as)| Self { when, outputs, reject_as })
    }

    pub(super) fn select(&self, batch: &Batch, errors: &mut RowErrors) -> Selection {
        Selection(self.when.as_ref().map(|when| when.test(&batch.columns, &batch.live, errors)))
    }

    /// Adds what was found for the selected rows that are still live.
    pub(super) fn apply(
        &self,
        batch: &mut Batch,
        run: &mut StepRun,
        selection: &Selection,
        Found { hits, values }: Found,
        describe_miss: impl Fn(usize) -> String,
    ) {
        let incoming = batch.columns.clone();
        let mut errors = RowErrors::new();
        let missed = &selection.among(&batch.live) & &!&hits;
        if let Some(reason) = &self.reject_as {
            let refusal = |row| Refusal { row, reason: reason.clone(), detail: describe_miss(row) };
            run.pass.refuse(run.step, batch, missed.set_indices().map(refusal).collect());
        }
        for Output { value, default, position } in &self.outputs {
            let mut column =
                value.map_or_else(|| Arc::new(BooleanArray::new(hits.clone(), None)) as _, |at| values[at].clone());
            if let Some(default) = default {
                column = choose(missed.clone(), &default.evaluate(&incoming, &missed, &mut errors), &column);
            }
            if let Some((met, before)) = selection.0.as_ref().zip(incoming.get(*position)) {
                column = choose(met.clone(), &column, before);
            }
            put_column(batch, *position, column);
        }
        run.pass.refuse(run.step, batch, Refusal::of_errors(errors));
    }
}

/// Reads `found` and `defaults`, and puts all fields on the stream.
fn read_outputs(options: Fields, chosen: Chosen, scope: Scope, output: &mut Stream) -> Option<Vec<Output>> {
    let Some((mut picks, Schema { mut fields })) = chosen else {
        output.doubt_all();
        return None;
    };
    let mut defaults = Vec::from_iter(fields.iter().map(|_| None));
    let mut is_sound = true;
    for (name, default) in options.or(DEFAULTS, &[][..], Node::entries).unwrap_or_default() {
        let at = fields.iter().position(|field| name.is(&field.name));
        let at = at.or_else(|| name.unknown("field of this lookup", fields.iter().map(|field| &*field.name)));
        match at.and_then(|at| Some((at, Expression::read_as(default, scope, fields[at].ty)?))) {
            Some((at, default)) => defaults[at] = Some(default),
            None => is_sound = false,
        }
    }
    if let Some(defaults) = options.get(DEFAULTS).filter(|_| options.get(REJECT_AS).is_some()) {
        defaults.problem(
            "`reject_as` rejects every miss, so these defaults would never be used",
            "remove `defaults` or `reject_as`",
        );
    }
    if let Some((found, name)) = options.get(FOUND).and_then(|found| Some((found, found.text()?))) {
        if fields.iter().any(|field| field.name == name) {
            found.problem(format!("the lookup also has a value called `{name}`"), "");
        }
        fields.push(Field::new(name, Type::Bool));
        picks.push(None);
        defaults.push(None);
    }
    let incoming = &scope.stream.schema;
    let put = |((field, value), default): ((Field, Option<usize>), Option<Expression>)| {
        let known = incoming.position(&field.name).map(|at| incoming.fields[at].ty);
        if let Some((when, known)) = options.get(WHEN).zip(known.filter(|known| *known != field.ty)) {
            when.problem(
                format!(
                    "`{}` would stay {known} where this condition is not met, and become {} where it is",
                    field.name, field.ty
                ),
                "give the value another name in `values`",
            );
        }
        Output { value, default, position: output.put(Field::new(&field.name, field.ty)) }
    };
    let outputs = fields.into_iter().zip(picks).zip(defaults).map(put).collect();
    is_sound.then_some(outputs)
}
