//! `query`: asks a database for the keys of each batch, and adds the values of the matching rows.
//!
//! The connectors supply the databases, through [`register_database`].

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, UInt32Array};
use arrow_buffer::BooleanBuffer;
use jiff::tz::TimeZone;
use millrace_checkpoint::StoreError;
use millrace_config::{Kind, Node, Opt, Registered, Registry, all};
use millrace_formats::value::{Printer, excerpt, parse_column};
use millrace_formats::{Field, Schema, nested};
use millrace_lookup::Found;

use super::enrichment::{DEFAULTS, Enrichment, FOUND, REJECT_AS, WHEN};
use super::{Stateless, StepRun};
use crate::Batch;
use crate::expr::{Expression, RowErrors};
use crate::pass::{Reason, Refusal};
use crate::step_type::{StepType, Wiring};

const KEY: Opt =
    Opt::new("key", Kind::Named(&Kind::Text), "For each column of the query that is compared, an expression.");
const VALUES: Opt = Opt::new("values", Schema::KIND, "The columns of the query to add as fields, each with its type.");

static DATABASES: Registry<DatabaseKind> = Registry::new("database", &[]);

pub(crate) const STEP: StepType = StepType::stateless(
    Opt::new("query", Kind::Joined(options), "Asks a database for the keys of each batch, and adds its values."),
    |node, wiring| Some(Box::new(Query::read(node, wiring)?)),
);

fn options() -> Vec<Opt> {
    [&DATABASES.options()[..], &[KEY, VALUES, WHEN, DEFAULTS, FOUND, REJECT_AS]].concat()
}

#[derive(Clone, Copy)]
pub struct DatabaseKind {
    /// The key that selects this kind in the step's options.
    pub option: Opt,
    /// Reads the value of that key. The path is the directory of the app file.
    pub read: fn(&Node, &Path, QueryShape) -> Option<Arc<dyn RemoteTable>>,
}

impl Registered for DatabaseKind {
    fn option(&self) -> Opt {
        self.option
    }
}

pub fn register_database(kind: DatabaseKind) {
    DATABASES.add(kind);
}

/// The columns of a query that a step needs.
#[derive(Clone)]
pub struct QueryShape {
    pub key: Schema,
    pub values: Schema,
    /// The zone of the database's times that have no offset.
    pub zone: TimeZone,
}

/// Each part of a key, as the server prints its type.
pub type QueryKey = Vec<String>;

#[derive(Clone, PartialEq)]
pub enum QueryAnswer {
    Missing,
    /// The values as text. An empty text is NULL.
    Row(Arc<[String]>),
    /// The key has several rows whose values differ.
    Ambiguous,
}

pub trait RemoteTable: Send + Sync {
    /// The database, as messages show it.
    fn place(&self) -> String;

    /// One answer for each key. The error says why the database cannot answer.
    fn ask(&self, keys: &[QueryKey]) -> Result<Vec<QueryAnswer>, String>;

    /// Runs the query without keys.
    fn probe(&self) -> Result<(), String>;
}

struct Query {
    table: Arc<dyn RemoteTable>,
    key: Vec<Expression>,
    shape: QueryShape,
    enrichment: Enrichment,
}

impl Query {
    fn read(node: &Node, wiring: &mut Wiring) -> Option<Self> {
        let scope = wiring.scope;
        let Some(options) = node.fields(&options()) else {
            wiring.output.doubt_all();
            return None;
        };
        let values = options.required(VALUES).and_then(Schema::read);
        let chosen = values.clone().map(|values| ((0..values.fields.len()).map(Some).collect(), values));
        let enrichment = Enrichment::read(options, chosen, scope, wiring.output);
        let entries = options.required(KEY).and_then(|key| match key.entries()? {
            [] => key.refuse("a key needs a column", "such as `{ msisdn: caller }`"),
            entries => Some(entries),
        })?;
        let key = all(entries.iter().map(|(_, value)| match Expression::read(value, scope)? {
            nested if nested.ty().is_nested() => value.refuse("a list or a struct cannot be a key", ""),
            plain => Some(plain),
        }))?;
        let fields = all(entries.iter().zip(&key).map(|((name, _), value)| Some(Field::new(name.text()?, value.ty()))));
        let shape = QueryShape { key: Schema { fields: fields? }, values: values?, zone: scope.zone.clone() };
        let table = match DATABASES.present_in(options)[..] {
            [(kind, own)] => (kind.read)(own, wiring.directory, shape.clone())?,
            [] => return options.missing("a database, such as `odbc`,"),
            [_, (_, second), ..] => return second.refuse("a step asks one database", ""),
        };
        wiring.remote_tables.push(table.clone());
        Some(Self { table, key, shape, enrichment: enrichment? })
    }

    /// The distinct keys, and the position of each row's key among them. A key with a NULL matches no row.
    fn distinct_keys(&self, columns: &[ArrayRef], wanted: &BooleanBuffer) -> (Vec<QueryKey>, Vec<Option<u32>>) {
        let mut printers = Vec::from_iter(self.key.iter().zip(columns).map(|(key, it)| Printer::new(key.ty(), it)));
        let mut keys = Vec::new();
        let mut positions = HashMap::new();
        let mut of_rows = vec![None; wanted.len()];
        for row in wanted.set_indices() {
            let key: Option<QueryKey> = printers.iter_mut().map(|printer| printer.text(row)).collect();
            of_rows[row] = key.map(|key| {
                *positions.entry(key).or_insert_with_key(|key| {
                    keys.push(key.clone());
                    keys.len() as u32 - 1
                })
            });
        }
        (keys, of_rows)
    }

    /// A column for each value, with a row for each answer. Also says, for each answer, why it cannot be used.
    fn parse(&self, answers: &[QueryAnswer]) -> (Vec<ArrayRef>, Vec<Option<String>>) {
        let ambiguity = |answer: &QueryAnswer| (*answer == QueryAnswer::Ambiguous).then(|| "rows that differ".into());
        let mut faults = Vec::from_iter(answers.iter().map(ambiguity));
        let column = |(at, field): (usize, &Field)| {
            let texts = answers.iter().map(|answer| match answer {
                QueryAnswer::Row(values) => values[at].as_bytes(),
                _ => &[],
            });
            let mut refuse = |row: usize, why: &str| faults[row] = Some(format!("a wrong `{}`: {why}", field.name));
            let column = parse_column(field.ty, &self.shape.zone, texts, &mut refuse);
            let lacks_value =
                |answer: &QueryAnswer| matches!(answer, QueryAnswer::Row(values) if values[at].is_empty());
            for (row, _) in answers.iter().enumerate().filter(|(_, answer)| field.not_null && lacks_value(answer)) {
                refuse(row, "it is NULL");
            }
            column
        };
        let columns = self.shape.values.fields.iter().enumerate().map(column).collect();
        (columns, faults)
    }
}

impl Stateless for Query {
    fn reason(&self) -> Option<&Reason> {
        self.enrichment.reject_as.as_ref()
    }

    fn apply(&self, batch: &mut Batch, run: &mut StepRun) -> Result<(), StoreError> {
        let mut errors = RowErrors::new();
        let selection = self.enrichment.select(batch, &mut errors);
        let wanted = selection.among(&batch.live);
        let columns = Vec::from_iter(self.key.iter().map(|entry| entry.evaluate(&batch.columns, &wanted, &mut errors)));
        run.pass.refuse(run.step, batch, Refusal::of_errors(errors));

        let (keys, of_rows) = self.distinct_keys(&columns, &selection.among(&batch.live));
        let mut answers = self.table.ask(&keys).map_err(StoreError::Query)?;
        // The answer for the rows without a key.
        answers.push(QueryAnswer::Missing);
        let positions = UInt32Array::from_iter_values(of_rows.iter().map(|at| at.unwrap_or(keys.len() as u32)));
        let answer_of = |row: usize| positions.value(row) as usize;
        let (values, faults) = self.parse(&answers);
        let describe = |row: usize, what: &str| {
            let key = keys.get(answer_of(row)).map_or("NULL".to_owned(), |key| excerpt(&key.join(", ")));
            format!("for {key}, the query gives {what}")
        };
        let refusal = |row: usize| {
            Some(Refusal { row, reason: Reason::Expression, detail: describe(row, faults[answer_of(row)].as_ref()?) })
        };
        run.pass.refuse(run.step, batch, batch.live.set_indices().filter_map(refusal).collect());

        let hits = BooleanBuffer::collect_bool(of_rows.len(), |row| answers[answer_of(row)] != QueryAnswer::Missing);
        let values = values.iter().map(|column| nested::pick(column, &positions)).collect();
        self.enrichment.apply(batch, run, &selection, Found { hits, values }, |row| describe(row, "no row"));
        Ok(())
    }
}
