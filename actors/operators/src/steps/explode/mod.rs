//! `explode`: a row for each element of a repeated field.

mod lists;

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, UInt32Array};
use arrow_buffer::BooleanBuffer;
use jiff::tz::TimeZone;
use millrace_checkpoint::StoreError;
use millrace_config::{Kind, Node, Opt, all};
use millrace_formats::value::parse_column;
use millrace_formats::{Field, Schema, Type};
use millrace_lookup::Keys;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Stateless, StepRun, put_column};
use crate::Batch;
use crate::consumers::EXPLODE_LABEL;
use crate::expr::{Expression, RowErrors, Scope};
use crate::pass::{Reason, Refusal, without};
use crate::step_type::StepType;
use crate::stream::Stream;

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
    consumer: Arc<str>,
    /// The lineage fingerprint of the output.
    fingerprint: u64,
}

fn read_field(entry: &Node) -> Option<Field> {
    let Some([(name, ty)]) = entry.is_map().then(|| entry.entries()).flatten() else {
        return entry.refuse("each field is one `name: type`", "such as `into: [sku: text, count: int]`");
    };
    Some(Field::new(name.text()?, Type::read(ty)?))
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
        output.lineage.fingerprint = xxh3_64_with_seed(numbering.as_bytes(), output.lineage.fingerprint);
        let fields = fields.into_iter().map(|field| (field.clone(), output.put(field))).collect();
        let position =
            options.optional(POSITION, |name| output.put_new(name, Field::new(name.text()?, Type::Int), false))?;
        let consumer = format!("{EXPLODE_LABEL}{:x}", output.lineage.fingerprint).into();
        Some(Self {
            lists,
            separator,
            levels,
            fields,
            position,
            zone: scope.zone.clone(),
            consumer,
            fingerprint: output.lineage.fingerprint,
        })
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
        errors
            .extend(run.pass.consumers().changed(&self.consumer, batch, &hashes).map(|row| (row, CHANGED.to_owned())));
        run.pass.refuse(run.step, batch, Refusal::of_errors(errors));
        run.pass.note_consumed(&self.consumer, batch, Some(hashes));

        let mut faults = RowErrors::new();
        let mut texts = vec![Vec::new(); self.fields.len()];
        let mut rows = Vec::new();
        let mut positions = Vec::new();
        // The current record, and its first output row.
        let mut record = 0;
        let mut first_row = 0;
        for row in batch.live.set_indices() {
            if faults.contains_key(&row) {
                continue;
            } else if batch.origin(row) != record {
                record = batch.origin(row);
                first_row = rows.len();
            }
            let Ok(elements) = self.elements(&lists, row).map_err(|why| faults.insert(row, why.to_string())) else {
                continue;
            };
            // A record with an empty list gives one row, with NULLs.
            let count = elements.iter().map(Vec::len).max().unwrap_or(0);
            if rows.len() + count > MAX_ROWS.min(first_row + MAX_ELEMENTS) {
                let why = format!(
                    "this record's lists give more than {MAX_ELEMENTS} rows, or its batch would have more than {MAX_ROWS}"
                );
                faults
                    .extend(batch.rows_from(record).filter(|row| batch.live.value(*row)).map(|row| (row, why.clone())));
                rows.truncate(first_row);
                positions.truncate(first_row);
                texts.iter_mut().for_each(|texts| texts.truncate(first_row));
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
            batch.further_copy(*row as usize, self.fingerprint.wrapping_add(position.unwrap_or(0) as u64))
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
