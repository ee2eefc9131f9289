//! `explode`: a row for each element of a repeated field.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, Int64Array, UInt32Array};
use arrow_buffer::BooleanBuffer;
use jiff::tz::TimeZone;
use millrace_checkpoint::StoreError;
use millrace_config::{Kind, Node, Opt, all};
use millrace_formats::value::{excerpt, parse_column};
use millrace_formats::{Field, Schema, Type};
use millrace_lookup::Keys;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Stateless, StepRun, put_column};
use crate::Batch;
use crate::expr::{Expression, RowErrors, Scope};
use crate::pass::{Reason, Refusal, without};
use crate::step_type::StepType;
use crate::stream::Stream;
use crate::takers::EXPLODE_LABEL;

/// The most elements that one record may give, over all `explode` steps.
const MAX_ELEMENTS: usize = 100_000;
/// The most rows that one batch may give. Only nested lists come near this.
const MAX_ROWS: usize = 2_000_000;
const CHANGED: &str =
    "the list has changed since some of its elements were consumed, so a replay could give them twice";

const OF: Opt =
    Opt::new("of", Kind::TEXTS, "The text that holds the list. With several, each fills one field of `into`.");
const SEPARATOR: Opt =
    Opt::new("separator", Kind::Text, "The text between two elements. Without it, the list is JSON.");
const INTO: Opt = Opt::new("into", Schema::KIND, "The fields to add, each with its type.");
const POSITION: Opt =
    Opt::new("position", Kind::Text, "The name of a field for the element's position in the list, from 1.");
const OPTIONS: &[Opt] = &[OF, SEPARATOR, INTO, POSITION];

pub(crate) const STEP: StepType = StepType::stateless(
    Opt::new("explode", Kind::Map(OPTIONS), "Makes a row for each element of a list."),
    |node, wiring| Some(Box::new(Explode::read(node, wiring.scope, wiring.output)?)),
);

/// One field's text in each element.
type Elements<'t> = Vec<Option<Cow<'t, str>>>;

struct Explode {
    /// One list for all fields, or one list for each field.
    lists: Vec<Expression>,
    /// With `None`, the lists are JSON.
    separator: Option<String>,
    /// The nesting depth of each list. Only a field with `repeated: join` has more than one level.
    levels: Vec<usize>,
    /// The added fields, each with its position in the output.
    fields: Vec<(Field, usize)>,
    position: Option<usize>,
    zone: TimeZone,
    /// The label under which the step logs a hash of each list. A replay knows an element only by its position, so it
    /// must notice a changed list.
    taker: Arc<str>,
    /// The lineage fingerprint of the output.
    mark: u64,
}

fn read_field(entry: &Node) -> Option<Field> {
    let Some([(name, ty)]) = entry.is_map().then(|| entry.entries()).flatten() else {
        return entry.refuse("each field is one `name: type`", "such as `into: [sku: text, count: int]`");
    };
    Some(Field::new(name.text()?, Type::read(ty)?))
}

/// A JSON value as a CSV file would have it. Lists and objects stay JSON, for a further step.
fn text_of(value: &RawValue) -> Result<Cow<'_, str>, serde_json::Error> {
    Ok(match value.get() {
        "null" => Cow::Borrowed(""),
        quoted if quoted.starts_with('"') => Cow::Owned(serde_json::from_str(quoted)?),
        other => Cow::Borrowed(other),
    })
}

/// Returns the member `name` of each element. An element that is not an object is returned whole, if `is_only` says
/// that no other field reads this list.
fn json_elements<'t>(list: &'t str, name: &str, is_only: bool) -> Result<Vec<Option<Cow<'t, str>>>, serde_json::Error> {
    let text = |element: &'t RawValue| match element.get().starts_with('{') {
        true => {
            serde_json::from_str::<BTreeMap<String, &RawValue>>(element.get())?.remove(name).map(text_of).transpose()
        }
        false => is_only.then(|| text_of(element)).transpose(),
    };
    serde_json::from_str::<Vec<&RawValue>>(list)?.into_iter().map(text).collect()
}

impl Explode {
    fn read(node: &Node, scope: Scope, output: &mut Stream) -> Option<Self> {
        let explode = Self::read_options(node, scope, output);
        if explode.is_none() {
            output.doubt_all();
        }
        explode
    }

    fn read_options(node: &Node, scope: Scope, output: &mut Stream) -> Option<Self> {
        let options = node.fields(OPTIONS)?;
        let lists = options
            .value(OF, |of| all(of.one_or_more()?.iter().map(|list| Expression::read_as(list, scope, Type::Text))));
        let fields = options.value(INTO, |into| all(into.one_or_more()?.iter().map(read_field)));
        let separator = options.optional(SEPARATOR, |node| {
            node.string().filter(|text| !text.is_empty()).or_else(|| node.refuse("a separator cannot be empty", ""))
        });
        let lists = lists?;
        let fields = fields?;
        let separator = separator?;
        if lists.len() != fields.len() && (lists.len() > 1 || separator.is_some()) {
            return options
                .get(OF)?
                .refuse("give one list for each field of `into`", "only a JSON list of objects can fill several");
        }
        let levels_of = |list: &Expression| match list.fields().first() {
            Some(position) if list.is_field() && separator.as_deref() == Some(",") => {
                scope.stream.schema.fields[*position].list_levels()
            }
            _ => 1,
        };
        let levels = lists.iter().map(levels_of).collect();
        let numbering = format!("{:?} {separator:?}", Vec::from_iter(lists.iter().map(Expression::text)));
        output.lineage.mark = xxh3_64_with_seed(numbering.as_bytes(), output.lineage.mark);
        let fields = fields.into_iter().map(|field| (field.clone(), output.put(field))).collect();
        let position =
            options.optional(POSITION, |name| output.put_new(name, Field::new(name.text()?, Type::Int), false))?;
        let taker = format!("{EXPLODE_LABEL}{:x}", output.lineage.mark).into();
        Some(Self {
            lists,
            separator,
            levels,
            fields,
            position,
            zone: scope.zone.clone(),
            taker,
            mark: output.lineage.mark,
        })
    }

    /// For each field, its text in each element.
    fn elements<'t>(&self, lists: &'t [ArrayRef], row: usize) -> Result<Vec<Elements<'t>>, String> {
        let of_field = |(at, (field, _)): (usize, &(Field, _))| {
            let expression = &self.lists[at % lists.len()];
            let list = lists[at % lists.len()].as_string_view();
            let elements = match &self.separator {
                _ if list.is_null(row) || list.value(row).is_empty() => Vec::new(),
                Some(separator) => {
                    list.value(row).split(separator).take(MAX_ELEMENTS + 1).map(|text| Some(text.into())).collect()
                }
                None => {
                    json_elements(list.value(row), &field.name, lists.len() == self.fields.len()).map_err(|_| {
                        format!(
                            "{}: `{}` is not a JSON list; for other lists, give `separator`",
                            expression.text(),
                            excerpt(list.value(row))
                        )
                    })?
                }
            };
            match elements.len() {
                ..=MAX_ELEMENTS => Ok(elements),
                _ => Err(format!("{} is past the limit of {MAX_ELEMENTS} elements", expression.text())),
            }
        };
        let all: Vec<Vec<_>> = self.fields.iter().enumerate().map(of_field).collect::<Result<_, _>>()?;
        let mut lengths = all.iter().map(Vec::len).filter(|length| *length > 0);
        match lengths.next().and_then(|first| Some((first, lengths.find(|other| *other != first)?))) {
            Some((one, other)) => Err(format!("one list has {one} elements and another {other}")),
            None if all.iter().any(|elements| !elements.is_empty()) && all.iter().flatten().all(Option::is_none) => {
                Err(format!("no element of {} has any of the names in `into`", self.lists[0].text()))
            }
            None => {
                let deepest = self.levels.iter().copied().max().unwrap_or(1);
                (1..deepest).try_fold(all, |lists, level| self.inner_elements(&lists, level))
            }
        }
    }

    /// Splits the lists inside the elements. A field that has no list at this level is repeated for each entry of the
    /// others.
    fn inner_elements<'t>(&self, lists: &[Elements<'t>], level: usize) -> Result<Vec<Elements<'t>>, String> {
        let mut inner = vec![Elements::new(); lists.len()];
        for at in 0..lists.iter().map(Vec::len).max().unwrap_or(0) {
            let split = |(list, levels): (&Elements<'t>, &usize)| -> Option<Elements<'t>> {
                let &Cow::Borrowed(text) = list.get(at)?.as_ref()? else { return None };
                let parts = text.split(Field::LIST_MARKS[level]).map(|part| Some(part.into()));
                (*levels > level && !text.is_empty()).then(|| parts.take(MAX_ELEMENTS + 1).collect())
            };
            let parts = Vec::from_iter(lists.iter().zip(&self.levels).map(split));
            let count = parts.iter().flatten().map(Vec::len).max().unwrap_or(1);
            if let Some(shorter) = parts.iter().flatten().find(|parts| parts.len() != count) {
                return Err(format!(
                    "in entry {}, one list has {count} elements and another {}",
                    at + 1,
                    shorter.len()
                ));
            } else if inner[0].len() + count > MAX_ELEMENTS {
                return Err(format!("{} is past the limit of {MAX_ELEMENTS} elements", self.lists[0].text()));
            }
            for ((inner, parts), list) in inner.iter_mut().zip(parts).zip(lists) {
                inner.extend(parts.unwrap_or_else(|| vec![list.get(at).cloned().flatten(); count]));
            }
        }
        Ok(inner)
    }
}

impl Stateless for Explode {
    fn apply(&self, batch: &mut Batch, run: &mut StepRun) -> Result<(), StoreError> {
        let mut errors = RowErrors::new();
        let lists =
            Vec::from_iter(self.lists.iter().map(|list| list.evaluate(&batch.columns, &batch.live, &mut errors)));
        let whole = Keys::encode(&lists, 0..batch.live.len());
        let mut hashes = Keys::default();
        whole.iter().for_each(|lists| hashes.push(&xxh3_64_with_seed(lists, 0).to_le_bytes()));
        errors.extend(run.pass.takers().changed(&self.taker, batch, &hashes).map(|row| (row, CHANGED.to_owned())));
        run.pass.refuse(run.step, batch, Refusal::of_errors(errors));
        run.pass.note_taken(&self.taker, batch, Some(hashes));

        let mut faults = RowErrors::new();
        let mut texts = vec![Vec::new(); self.fields.len()];
        let mut rows = Vec::new();
        let mut positions = Vec::new();
        // The current record, and its first output row.
        let mut record = (0, 0);
        for row in batch.live.set_indices() {
            if faults.contains_key(&row) {
                continue;
            } else if batch.origin(row) != record.0 {
                record = (batch.origin(row), rows.len());
            }
            let Ok(elements) = self.elements(&lists, row).map_err(|why| faults.insert(row, why)) else { continue };
            // A record with an empty list gives one row, with NULLs.
            let count = elements.iter().map(Vec::len).max().unwrap_or(0);
            if rows.len() + count > MAX_ROWS.min(record.1 + MAX_ELEMENTS) {
                let why = format!(
                    "this record's lists give more than {MAX_ELEMENTS} rows, or its batch would have more than {MAX_ROWS}"
                );
                faults.extend(
                    batch.rows_from(record.0).filter(|row| batch.live.value(*row)).map(|row| (row, why.clone())),
                );
                rows.truncate(record.1);
                positions.truncate(record.1);
                texts.iter_mut().for_each(|texts| texts.truncate(record.1));
                continue;
            }
            positions.extend((1..=count.max(1) as i64).map(|position| (count > 0).then_some(position)));
            rows.resize(positions.len(), row as u32);
            for (texts, elements) in texts.iter_mut().zip(elements) {
                texts.extend(elements.into_iter().map(Option::unwrap_or_default));
                texts.resize(rows.len(), Cow::Borrowed(""));
            }
        }
        let parse = |((field, _), texts): (&(Field, _), &Vec<Cow<str>>)| {
            parse_column(field.ty, &self.zone, texts.iter().map(|text| text.as_bytes()), &mut |at, why| {
                faults.entry(rows[at] as usize).or_insert_with(|| format!("{}: {why}", field.name));
            })
        };
        let added = Vec::from_iter(self.fields.iter().zip(&texts).map(parse));
        let refusals =
            Vec::from_iter(faults.into_iter().map(|(row, detail)| Refusal { row, reason: Reason::Malformed, detail }));
        let sound = without(&batch.live, &refusals);
        run.pass.refuse(run.step, batch, refusals);

        let picks = UInt32Array::from(rows.clone());
        let take =
            |column: &ArrayRef| arrow_select::take::take(column, &picks, None).expect("the rows are of these columns");
        let copy = |(row, position): (&u32, &Option<i64>)| {
            batch.further_copy(*row as usize, self.mark.wrapping_add(position.unwrap_or(0) as u64))
        };
        *batch = Batch {
            columns: batch.columns.iter().map(take).collect(),
            live: BooleanBuffer::collect_bool(rows.len(), |at| sound.value(rows[at] as usize)),
            origins: Some(rows.iter().map(|row| batch.origin(*row as usize) as u32).collect()),
            copies: Some(rows.iter().zip(&positions).map(copy).collect()),
        };
        self.fields.iter().zip(added).for_each(|((_, position), column)| put_column(batch, *position, column));
        if let Some(position) = self.position {
            put_column(batch, position, Arc::new(Int64Array::from(positions)));
        }
        Ok(())
    }
}
