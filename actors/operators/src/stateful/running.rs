//! `running`, and a `custom` step with a key: each record updates its key's state, and gets the result as new fields.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, NullArray, UInt32Array, new_null_array};
use arrow_buffer::BooleanBuffer;
use millrace_checkpoint::{Shape, StoreError};
use millrace_config::{Fields, Node, all};
use millrace_formats::{Field, MAX_PRECISION, Type};
use millrace_lookup::Keys;

use super::fold::records;
use super::keyed::Visit;
use super::timing::Timing;
use super::window::micros;
use super::{Kind, Plan, Reply, decode};
use crate::Refusal;
use crate::expr::{Expression, RowErrors, Scope, choose};
use crate::pass::Reason;
use crate::steps::Custom;
use crate::stream::Stream;

const KEYED: [&str; 3] = ["key", "time", "keep"];
/// The longest text or bytes value. Every record of the key gets two copies of it, before and after.
const MAX_VALUE_BYTES: usize = 8 << 10;

pub(super) struct Running {
    /// The types of the columns that the step appends to its input.
    pub(super) added: Vec<Type>,
    update: Update,
}

enum Update {
    /// The values, and the positions of the input fields that they read.
    Values(Vec<Value>, BTreeSet<usize>),
    Custom(Custom),
}

struct Value {
    name: String,
    start: Option<Expression>,
    /// It may read the input, `before.NAME` of every value, and the new values that are listed above this one.
    update: Expression,
}

/// A value's name and type, its start, and its update.
fn declare<'n>(entry: &'n Node, scope: Scope) -> Option<((&'n Node, Type), Option<Expression>, &'n Node)> {
    let [(name, options)] = entry.entries()? else {
        return entry.refuse("each value is one `name: { start: ..., update: ... }`", "start every value with `- `");
    };
    let options = options.fields(&["start", "update", "type"])?;
    let (ty, start) = match (options.optional("type", Type::read)?, options.get("start")) {
        (Some(ty), _) => (ty, options.optional("start", |start| Expression::read_as(start, scope, ty))?),
        (None, Some(start)) => {
            // A total outgrows the digits of its start.
            let ty = match Expression::read(start, scope)?.ty() {
                Type::Decimal { scale, .. } => Type::Decimal { precision: MAX_PRECISION, scale },
                other => other,
            };
            (ty, Some(Expression::read_as(start, scope, ty)?))
        }
        (None, None) => return options.missing("`start` or `type`"),
    };
    Some(((name, ty), start, options.required("update")?))
}

fn read_update(node: &Node, scope: Scope, ty: Type) -> Option<Expression> {
    let help = "give the value a `type` that holds it, such as `type: 'decimal(18,4)'`; or round it";
    Expression::read_as_or(node, scope, ty, ty.is_number().then_some(help))
}

fn plan(options: Fields, scope: Scope, running: Option<(Running, Vec<Expression>, Shape)>) -> Option<Plan> {
    let key =
        options.or("key", Vec::new(), |key| all(key.one_or_more()?.iter().map(|entry| Expression::read(entry, scope))));
    let time = options.required("time").and_then(|time| Expression::read_as(time, scope, Type::Timestamp));
    let keep = options.required("keep").and_then(Node::positive_duration)?;
    let time = time?;
    let (running, arguments, shape) = running?;
    let shape = Shape { frame: format!("time {}{}", time.text(), shape.frame), ..shape };
    Some(Plan {
        key: key?,
        arguments,
        timing: Timing::of_keys(time, micros(keep)),
        kind: Kind::Running(running),
        shape,
    })
}

fn read_values(list: &Node, scope: Scope, output: &mut Stream) -> Option<(Running, Vec<Expression>, Shape)> {
    let declared = all(list.one_or_more()?.iter().map(|entry| declare(entry, scope)))?;
    for ((name, ty), _, _) in &declared {
        output.put_new(name, Field::new(format!("before.{}", name.text()?), *ty), true)?;
    }
    let mut values = Vec::new();
    let mut signatures = Vec::new();
    for (number, ((name, ty), start, update)) in (1..).zip(declared) {
        let update = read_update(update, Scope { stream: output, ..scope }, ty);
        values.push(update.zip(name.text()).map(|(update, name)| Value { name: name.to_owned(), start, update }));
        output.put_new(name, Field::new(name.text()?, ty), false)?;
        signatures.push(format!("{number} {}: {ty}", name.text()?));
    }
    let values = all(values)?;
    let inputs = scope.stream.schema.fields.len();
    let read = values.iter().flat_map(|value| value.start.iter().chain([&value.update])).flat_map(Expression::fields);
    let read = read.collect();
    let added = output.schema.fields.get(inputs..)?.iter().map(|field| field.ty).collect();
    let arguments = (0..inputs).map(|position| Expression::field(position, scope.stream)).collect();
    Some((
        Running { added, update: Update::Values(values, read) },
        arguments,
        Shape { frame: String::new(), values: signatures },
    ))
}

impl Running {
    pub(super) fn read(node: &Node, scope: Scope, output: &mut Stream) -> Option<Plan> {
        let options = node.fields(&[&KEYED[..], &["values"]].concat());
        let values = options.and_then(|options| read_values(options.required("values")?, scope, output));
        if values.is_none() {
            output.doubt_all();
        }
        plan(options?, scope, values)
    }

    pub(super) fn read_custom(node: &Node, scope: Scope, output: &mut Stream) -> Option<Plan> {
        let options = node.fields(&[&KEYED[..], &Custom::OPTIONS].concat());
        let running = Custom::read(options, scope, output).map(|custom| {
            let arguments = custom.inputs.clone();
            let shape = Shape { frame: format!(", use {}", custom.name), values: Vec::new() };
            (Self { added: custom.types(), update: Update::Custom(custom) }, arguments, shape)
        });
        plan(options?, scope, running)
    }

    pub(super) fn push(&self, visit: &mut Visit, keep: i64) -> Result<Reply, StoreError> {
        let share = visit.share;
        let mut reply = Reply::default();
        match &self.update {
            Update::Values(values, read) => {
                visit.rounds().iter().try_for_each(|round| update((values, read), keep, round, visit, &mut reply))?;
            }
            Update::Custom(custom) => {
                let mut outputs = custom.outputs();
                for (key, position) in visit.by_key() {
                    let row = share.rows[position];
                    let mut state = kept_for(visit, key, position, keep).to_vec();
                    match custom.apply_to(&share.arguments, row, &mut state, &mut outputs) {
                        Ok(()) => {
                            visit.entries[key].value = state;
                            visit.renew(key, share.times[row]);
                            reply.rows.push(row);
                        }
                        Err(detail) => reply.refusals.push(Refusal { row, reason: Reason::Expression, detail }),
                    }
                }
                reply.added = Keys::encode(&outputs.finish(), 0..reply.rows.len());
            }
        }
        Ok(reply)
    }
}

/// The key's state for this record. A key that has expired, but waits for files, continues only for a record within
/// `keep` of its newest.
fn kept_for<'v>(visit: &'v Visit, key: usize, position: usize, keep: i64) -> &'v [u8] {
    let entry = &visit.entries[key];
    let time = visit.share.times[visit.share.rows[position]];
    if entry.due < visit.share.floor && entry.due + keep <= time { &[] } else { &entry.value }
}

fn refuse_long(name: &str, column: &ArrayRef, errors: &mut RowErrors) {
    let views = match (column.as_string_view_opt(), column.as_binary_view_opt()) {
        (Some(texts), _) => texts.views(),
        (_, Some(bytes)) => bytes.views(),
        _ => return,
    };
    // A view begins with the length.
    for row in (0..views.len()).filter(|row| views[*row] as u32 as usize > MAX_VALUE_BYTES && column.is_valid(*row)) {
        errors.entry(row).or_insert_with(|| format!("`{name}` is past the limit of {MAX_VALUE_BYTES} bytes"));
    }
}

/// Updates the values for one round. It has at most one record of each key, so the expressions can run on whole
/// columns.
fn update(
    (values, read): (&[Value], &BTreeSet<usize>),
    keep: i64,
    round: &[(usize, usize)],
    visit: &mut Visit,
    reply: &mut Reply,
) -> Result<(), StoreError> {
    let share = visit.share;
    let length = round.len();
    let mut errors = RowErrors::new();
    let rows = UInt32Array::from_iter_values(round.iter().map(|(_, position)| share.rows[*position] as u32));
    let unread: ArrayRef = Arc::new(NullArray::new(length));
    let pick = |(position, column): (usize, &ArrayRef)| match read.contains(&position) {
        true => arrow_select::take::take(column, &rows, None).expect("the rows are of these columns"),
        false => unread.clone(),
    };
    let mut columns = Vec::from_iter(share.arguments.iter().enumerate().map(pick));
    let mut rests = Vec::from_iter(round.iter().map(|(key, position)| kept_for(visit, *key, *position, keep)));
    let is_new = BooleanBuffer::collect_bool(length, |at| rests[at].is_empty());
    for Value { start, update, .. } in values {
        // A value that was added after the key's first record is NULL, because `start` would ignore the earlier
        // records.
        let mut kept = Keys::default();
        for rest in &mut rests {
            kept.push(if rest.is_empty() { &[Keys::NULL] } else { records::read_bytes(rest)? });
        }
        let before = match start.as_ref().filter(|_| is_new.count_set_bits() > 0) {
            Some(start) => choose(
                is_new.clone(),
                &start.evaluate(&columns, &is_new, &mut errors),
                &decode(&kept, &[update.ty()])?[0],
            ),
            None if is_new.count_set_bits() == length => new_null_array(&update.ty().arrow(), length),
            None => decode(&kept, &[update.ty()])?.remove(0),
        };
        columns.push(before);
    }
    let all_rows = BooleanBuffer::new_set(length);
    for value in values {
        let after = value.update.evaluate(&columns, &all_rows, &mut errors);
        refuse_long(&value.name, &after, &mut errors);
        columns.push(after);
    }
    let added = &columns[share.arguments.len()..];
    let shown = Keys::encode(added, 0..length);
    let after = added[values.len()..].chunks(1);
    let after = Vec::from_iter(after.map(|column| Keys::encode(column, 0..length)));
    for (at, (key, position)) in round.iter().enumerate() {
        let row = share.rows[*position];
        if let Some(detail) = errors.remove(&at) {
            reply.refusals.push(Refusal { row, reason: Reason::Expression, detail });
            continue;
        }
        let kept = &mut visit.entries[*key].value;
        kept.clear();
        after.iter().for_each(|value| records::write_bytes(kept, value.get(at)));
        visit.renew(*key, share.times[row]);
        reply.rows.push(row);
        reply.added.push(shown.get(at));
    }
    Ok(())
}
