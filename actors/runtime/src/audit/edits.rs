//! Works out the new bytes of the held rejects that an operator edits. It changes nothing.

use std::collections::BTreeMap;

use millrace_checkpoint::{AppStore, Edit, Held, HeldField, HeldKey, HeldKind, HeldRecord, RejectId};
use millrace_connectors::api::Payload;
use millrace_connectors::fault::Fault;
use millrace_formats::value::{excerpt, parse_column};
use millrace_formats::{Field, FieldEditError, MAX_RECORD_BYTES, Schema, copy_text, saved_record};
use millrace_lookup::Keys;
use millrace_operators::held_values;

use super::amendment::{EditOrder, NewContent};
use super::{HeldRejects, Selection};
use crate::errors::RequestError;
use crate::ledger_row::EditRow;
use crate::plan::{AppPlan, SinkPlan};
use crate::values::csv_line;

/// The ledger keeps each record twice, and all edits of a request are checked before the first commits.
const MAX_EDITS: usize = 10_000;
const MAX_EDITED_BYTES: usize = 32 << 20;
/// The limit on the stored batches that have the records.
const MAX_BATCH_BYTES: usize = 256 << 20;

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error(
        "{0} has taken it already, and would keep the old values. With `force`, only the other sinks and steps get the new ones"
    )]
    Taken(String),
    #[error("the app no longer has {0}")]
    Gone(String),
    #[error(transparent)]
    Field(#[from] FieldEditError),
    #[error("{field}: {why}")]
    BadValue { field: String, why: String },
    #[error("a step has emitted this row, so it has no raw text; change its fields")]
    NoRaw,
    #[error("the new text must be one record, on one line")]
    SeveralLines,
    #[error("a row for this table has {0} values, with tabs between them")]
    NotATableRow(usize),
    #[error("a record must have from 1 to {MAX_RECORD_BYTES} bytes")]
    Size,
    #[error("its stored values cannot be read")]
    Unreadable,
}

/// The edits of one unit's rejects.
pub(crate) struct UnitEdits {
    pub(crate) batches: Vec<(HeldKey, Held)>,
    /// Sorted by series and position.
    pub(crate) edits: Vec<Edit>,
}

impl UnitEdits {
    fn unit(&self) -> u64 {
        self.batches[0].0.0
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = RejectId> {
        self.edits.iter().map(|edit| RejectId {
            unit: self.unit(),
            series: edit.series.clone(),
            position: edit.position,
        })
    }

    pub(crate) fn rows(&self) -> impl Iterator<Item = EditRow> {
        self.edits.iter().map(|edit| EditRow::new(self.unit(), edit))
    }
}

/// Fails if any of the selected rejects cannot be edited.
pub(crate) fn plan_edits(
    app: &AppPlan,
    store: &AppStore,
    selection: &Selection,
    order: &EditOrder,
) -> Result<Vec<UnitEdits>, RequestError> {
    let mut rejects = HeldRejects::new(store, selection, store.next_unit().map_err(Fault::from)?);
    let mut planned = Vec::new();
    let mut count = 0;
    let mut edited_bytes = 0;
    let mut batch_bytes = 0;
    while let Some(batches) = rejects.next_chunk()? {
        let mut edits = Vec::new();
        for (_, held) in &batches {
            batch_bytes += held.bytes();
            let is_selected = selection.records_of(held);
            for record in held.records.iter().filter(|record| is_selected(record)) {
                count += 1;
                if count > 1 && !matches!(order.content, NewContent::Fields(_)) {
                    return Err(RequestError::BadQuery(
                        "a whole record can replace only one reject; select it by `id`".into(),
                    ));
                }
                let refused = |why| {
                    RequestError::Conflict(format!("{} cannot be edited, so nothing was: {why}", held.id_of(record)))
                };
                let edit = edit(app, held, record, order).map_err(refused)?;
                edited_bytes += edit.before.len() + edit.after.len();
                if count > MAX_EDITS || edited_bytes > MAX_EDITED_BYTES || batch_bytes > MAX_BATCH_BYTES {
                    return Err(RequestError::BadQuery(format!(
                        "one edit may change {MAX_EDITS} rejects of {} MiB, among {} MiB of held ones; select fewer",
                        MAX_EDITED_BYTES >> 21,
                        MAX_BATCH_BYTES >> 20,
                    )));
                }
                edits.push(edit);
            }
        }
        edits.sort_by(|one, other| (&one.series, one.position).cmp(&(&other.series, other.position)));
        planned.push(UnitEdits { batches, edits });
    }
    Ok(planned)
}

fn edit(app: &AppPlan, held: &Held, record: &HeldRecord, order: &EditOrder) -> Result<Edit, Refusal> {
    let taker = record.consumers.iter().find(|consumer| app.graph.keeps_values(&consumer.label));
    if let Some(taker) = taker.filter(|_| !order.is_forced) {
        return Err(Refusal::Taken(format!("`{}`", taker.label)));
    }
    let mut values = record.values.0.clone();
    let sink =
        |name: &str| app.sinks.iter().find(|sink| sink.name == name).ok_or(Refusal::Gone(format!("the sink `{name}`")));
    let decoding = || {
        let name = &held.origin.source;
        let source = app.source_named(name).ok_or_else(|| Refusal::Gone(format!("the source `{name}`")));
        source.map(|source| &app.sources[source].decoding)
    };
    let after = match (&order.content, &*held.kind) {
        (NewContent::Fields(new), HeldKind::Rows { fields, .. }) => edit_values(app, fields, &mut values, new)?,
        (_, HeldKind::Rows { .. }) => return Err(Refusal::NoRaw),
        (NewContent::Fields(new), HeldKind::Records) => {
            let decoding = decoding()?;
            new.iter().try_fold(record.raw.clone(), |raw, (name, value)| {
                decoding.with_field(&held.preamble, &raw, name, value)
            })?
        }
        (NewContent::Fields(new), HeldKind::Refused { sink: name, .. }) => {
            edit_table_row(sink(name)?, &record.raw, new)?
        }
        (NewContent::Whole(new), HeldKind::Records) if decoding()?.format().is_text() => text_record(new, &record.raw)?,
        (NewContent::Whole(new), HeldKind::Refused { sink: name, .. }) if sink(name)?.payload == Payload::TableRows => {
            text_record(new, &record.raw)?
        }
        (NewContent::Whole(new), _) => new.clone(),
    };
    if let HeldKind::Refused { sink: name, .. } = &*held.kind {
        check_refused_row(sink(name)?, &after)?;
    }
    if after.len() > MAX_RECORD_BYTES || after.is_empty() && values.is_empty() {
        return Err(Refusal::Size);
    }
    Ok(Edit { series: held.series(), position: record.position(), before: record.raw.clone(), after, values })
}

fn text_record(saved: &[u8], old: &[u8]) -> Result<Vec<u8>, Refusal> {
    let new = saved_record(saved);
    let has_line_end = |text: &[u8]| text.iter().any(|byte| b"\r\n".contains(byte));
    // A format of lines might read the first line, and ignore the others.
    if has_line_end(&new) && !has_line_end(old) { Err(Refusal::SeveralLines) } else { Ok(new) }
}

fn position_in(schema: &Schema, name: &str) -> Result<usize, FieldEditError> {
    let help = || millrace_config::suggestion(name, schema.names());
    schema.position(name).ok_or_else(|| FieldEditError::UnknownField { name: excerpt(name), help: help() })
}

/// Changes the values of a row that a step has emitted. Returns the row as it is shown.
fn edit_values(
    app: &AppPlan,
    fields: &[HeldField],
    values: &mut [Vec<u8>],
    new: &BTreeMap<String, String>,
) -> Result<Vec<u8>, Refusal> {
    let field = |HeldField { name, ty }: &HeldField| Some(Field::new(name, ty.parse().ok()?));
    let schema = Schema { fields: fields.iter().map(field).collect::<Option<_>>().ok_or(Refusal::Unreadable)? };
    for (name, text) in new {
        let position = position_in(&schema, name)?;
        let mut refusal = None;
        let column =
            parse_column(schema.fields[position].ty, &app.zone, [text.as_bytes()].into_iter(), &mut |_, why| {
                refusal = Some(Refusal::BadValue { field: name.clone(), why: why.to_string() });
            });
        refusal.map_or(Ok(()), Err)?;
        *values.get_mut(position).ok_or(Refusal::Unreadable)? = held_values(&[column], 0).remove(0);
    }
    let mut row = Keys::default();
    row.push(&values.concat());
    let columns = row.decode(&Vec::from_iter(schema.fields.iter().map(|field| field.ty.arrow())));
    Ok(csv_line(&schema, &columns.ok_or(Refusal::Unreadable)?, 0))
}

fn edit_table_row(sink: &SinkPlan, row: &[u8], new: &BTreeMap<String, String>) -> Result<Vec<u8>, Refusal> {
    if sink.payload != Payload::TableRows {
        return Err(FieldEditError::Unsupported.into());
    }
    let mut values = Vec::from_iter(row.split(|byte| *byte == b'\t').map(<[u8]>::to_vec));
    for (name, text) in new {
        let mut value = text.clone().into_bytes();
        copy_text::escape(&mut value, 0);
        let place = values.get_mut(position_in(&sink.schema, name)?);
        *place.ok_or(Refusal::NotATableRow(sink.schema.fields.len()))? =
            if text.is_empty() { b"\\N".to_vec() } else { value };
    }
    Ok(values.join(&b'\t'))
}

/// The row is sent as it is, so it must not be able to end early, or to join the next one.
fn check_refused_row(sink: &SinkPlan, row: &[u8]) -> Result<(), Refusal> {
    let columns = sink.schema.fields.len();
    let values = || row.split(|byte| *byte == b'\t');
    let is_value = |value: &[u8]| {
        let mut bytes = value.iter();
        while let Some(byte) = bytes.next() {
            if b"\r\n".contains(byte) || *byte == b'\\' && matches!(bytes.next(), None | Some(b'.' | b'\r' | b'\n')) {
                return false;
            }
        }
        true
    };
    match sink.payload != Payload::TableRows || values().count() == columns && values().all(is_value) {
        true => Ok(()),
        false => Err(Refusal::NotATableRow(columns)),
    }
}
