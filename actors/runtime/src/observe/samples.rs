//! A few sample rows of each of an app's streams, and each stream's count of rows.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use arrow_array::ArrayRef;
use millrace_connectors::clock;
use millrace_formats::value::Printer;
use millrace_operators::{Batch, GraphNode, Pass, RowCondition};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::plan::AppPlan;

const LATEST_ROWS: usize = 20;
/// A batch with this many rows is too large to be kept for a few of them.
const LARGE_BATCH_ROWS: usize = 1024;
const MAX_VALUE_BYTES: usize = 1024;
/// The most rows that are kept of one record. `explode` can make many.
const MAX_FOLLOWED_ROWS: usize = 100;

/// Which rows to keep of each stream.
#[derive(Clone, Default)]
pub enum Sampling {
    #[default]
    Latest,
    First(usize),
    /// The rows that came from one record.
    Record(RecordPlace),
    /// The rows of the first record that the breakpoint stops.
    Until(Breakpoint),
}

#[derive(Clone, Debug)]
pub struct RecordPlace {
    /// Without a name, it is the last file.
    pub file: Option<String>,
    pub number: u64,
}

#[derive(Clone)]
pub struct Breakpoint {
    /// A position in the app's outline.
    pub(crate) node: usize,
    pub(crate) condition: Arc<RowCondition>,
    /// How many of the records that meet the condition are still to be passed over.
    pub(crate) skip: usize,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Sample")]
pub struct StreamSample {
    pub name: String,
    pub fields: Vec<Column>,
    /// How many rows the stream has had since the app was started or reloaded.
    pub count: u64,
    /// The sample rows, oldest first. Their unit may not have committed.
    pub rows: Vec<SampleRow>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Column {
    pub name: String,
    pub r#type: String,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct SampleRow {
    /// The file that the row came from. A row that a window has emitted has none.
    pub file: Option<String>,
    pub record: Option<u64>,
    /// When the row passed.
    pub at: String,
    /// The values as a sink would write them, each truncated to 1,024 bytes.
    pub values: Vec<Option<String>>,
}

pub(crate) struct Samples {
    sampling: Sampling,
    app: Arc<AppPlan>,
    /// One for each node of the app's graph.
    streams: Vec<StreamState>,
}

#[derive(Default)]
struct StreamState {
    count: u64,
    rows: VecDeque<KeptRow>,
}

struct KeptRow {
    file: Option<Arc<str>>,
    record: Option<u64>,
    at: i64,
    values: Values,
}

/// Formatting is slow, and nobody looks at most rows. So a row stays in its batch until it is asked for.
enum Values {
    InBatch { columns: Arc<[ArrayRef]>, row: usize },
    Text(Vec<Option<String>>),
}

/// Where the rows of a pass come from.
struct Origins<F> {
    file: Option<Arc<str>>,
    at: i64,
    record: F,
}

fn format_row(node: &GraphNode, columns: &[ArrayRef], row: usize) -> Vec<Option<String>> {
    let cut = |text: String| match text.len() > MAX_VALUE_BYTES {
        true => format!("{}...", &text[..text.floor_char_boundary(MAX_VALUE_BYTES)]),
        false => text,
    };
    let fields = node.schema.fields.iter().zip(columns);
    fields.map(|(field, column)| Printer::new(field.ty, column).text(row).map(cut)).collect()
}

impl KeptRow {
    fn formatted(&self, node: &GraphNode) -> SampleRow {
        let values = match &self.values {
            Values::InBatch { columns, row } => format_row(node, columns, *row),
            Values::Text(values) => values.clone(),
        };
        let file = self.file.as_deref().map(str::to_owned);
        SampleRow { file, record: self.record, at: clock::precise_text(self.at), values }
    }
}

impl<F: Fn(usize) -> Option<u64>> Origins<F> {
    fn number(&self, batch: &Batch, row: usize) -> Option<u64> {
        (self.record)(batch.origin(row))
    }

    fn keep(&self, node: &GraphNode, batch: &Batch, rows: &[usize], stream: &mut StreamState) {
        if rows.is_empty() {
            return;
        }
        let columns = Arc::<[_]>::from_iter(node.columns.iter().map(|at| batch.columns[*at].clone()));
        let keeps_batch = rows.len() >= LATEST_ROWS || batch.live.len() < LARGE_BATCH_ROWS;
        stream.rows.extend(rows.iter().map(|&row| {
            let record = self.number(batch, row);
            let values = match keeps_batch {
                true => Values::InBatch { columns: columns.clone(), row },
                false => Values::Text(format_row(node, &columns, row)),
            };
            KeptRow { file: self.file.clone().filter(|_| record.is_some()), record, at: self.at, values }
        }));
    }
}

impl Samples {
    pub(crate) fn new(app: Arc<AppPlan>, sampling: Sampling) -> Self {
        Self { sampling, streams: app.graph.nodes().iter().map(|_| StreamState::default()).collect(), app }
    }

    /// Clears the samples if the app has been reloaded.
    pub(crate) fn follow(&mut self, app: &Arc<AppPlan>) {
        if !Arc::ptr_eq(&self.app, app) {
            *self = Self::new(app.clone(), self.sampling.clone());
        }
    }

    /// Takes samples from a pass. `record` maps a row of the pass's first batch to its record number in `file`.
    pub(crate) fn observe(&mut self, pass: &Pass, file: Option<&Path>, record: impl Fn(usize) -> Option<u64>) {
        let origins = Origins { file: file.map(|file| file.to_string_lossy().into()), at: clock::now(), record };
        self.check_breakpoint(pass, &origins);
        for (node, stream) in self.app.graph.nodes().iter().zip(&mut self.streams) {
            let Some(batch) = node.rows(pass) else { continue };
            let count = batch.live.count_set_bits();
            stream.count += count as u64;
            let rows = batch.live.set_indices();
            let chosen: Vec<usize> = match &self.sampling {
                Sampling::First(most) => rows.take(most.saturating_sub(stream.rows.len())).collect(),
                Sampling::Until(_) => continue,
                Sampling::Record(RecordPlace { file: Some(wanted), .. }) if origins.file.as_deref() != Some(wanted) => {
                    continue;
                }
                Sampling::Record(RecordPlace { number, .. }) => {
                    stream.rows.retain(|row| origins.file.is_none() || row.file == origins.file);
                    let own = rows.filter(|row| origins.number(batch, *row) == Some(*number));
                    own.take(MAX_FOLLOWED_ROWS.saturating_sub(stream.rows.len())).collect()
                }
                Sampling::Latest => {
                    let backwards = (0..batch.live.len()).rev().filter(|row| batch.live.value(*row));
                    let mut latest = Vec::from_iter(backwards.take(count.min(LATEST_ROWS)));
                    latest.reverse();
                    stream.rows.drain(..(stream.rows.len() + latest.len()).saturating_sub(LATEST_ROWS));
                    latest
                }
            };
            origins.keep(node, batch, &chosen, stream);
        }
    }

    /// Goes over to the record that the breakpoint stops in this pass. A row that a step has emitted has no record, so
    /// only that row is kept.
    fn check_breakpoint(&mut self, pass: &Pass, origins: &Origins<impl Fn(usize) -> Option<u64>>) {
        let Sampling::Until(Breakpoint { node: position, condition, skip }) = &mut self.sampling else { return };
        let node = &self.app.graph.nodes()[*position];
        let Some(batch) = node.rows(pass) else { return };
        let mut rows = Vec::from_iter(node.rows_meeting(condition, batch).set_indices());
        rows.dedup_by_key(|row| origins.number(batch, *row).ok_or(*row));
        let Some(&row) = rows.get(*skip) else { return *skip -= rows.len() };
        self.sampling = match origins.number(batch, row) {
            Some(number) => Sampling::Record(RecordPlace { file: origins.file.as_deref().map(str::to_owned), number }),
            None => {
                origins.keep(node, batch, &[row], &mut self.streams[*position]);
                Sampling::First(0)
            }
        };
    }

    /// The record whose rows are kept, if there is one.
    pub(crate) fn followed(&self) -> Option<RecordPlace> {
        if let Sampling::Record(place) = &self.sampling { Some(place.clone()) } else { None }
    }

    /// The app that is sampled, and how many rows each node of its graph has emitted.
    pub(crate) fn counts(&self) -> (Arc<AppPlan>, Vec<u64>) {
        (self.app.clone(), self.streams.iter().map(|stream| stream.count).collect())
    }

    /// The sample of each node that has rows of its own, with the node's position.
    pub(crate) fn all(&self) -> impl Iterator<Item = (usize, StreamSample)> {
        let sample = |(node, stream): (&GraphNode, &StreamState)| StreamSample {
            name: node.name.to_string(),
            fields: Vec::from_iter(
                node.schema
                    .fields
                    .iter()
                    .map(|field| Column { name: field.name.clone(), r#type: field.ty.to_string() }),
            ),
            count: stream.count,
            rows: stream.rows.iter().map(|row| row.formatted(node)).collect(),
        };
        let nodes = self.app.graph.nodes().iter().zip(&self.streams).enumerate();
        nodes.filter(|(_, (node, _))| node.has_rows()).map(move |(position, both)| (position, sample(both)))
    }
}
