//! A few sample rows of each of an app's streams, and each stream's count of rows.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_formats::value::Printer;
use millrace_operators::{Batch, GraphNode, Pass};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::plan::AppPlan;

const LATEST_ROWS: usize = 20;
/// Formatting rows is slow, so a full sample is renewed only this often.
const RENEWAL: Duration = Duration::from_secs(1);
const MAX_VALUE_BYTES: usize = 1024;
/// The most rows that are kept of one record. `explode` can make many.
const MAX_FOLLOWED_ROWS: usize = 100;

/// Which rows to keep of each stream.
#[derive(Clone, Copy, Debug, Default)]
pub enum Sampling {
    #[default]
    Latest,
    First(usize),
    /// The rows that came from the record with this number in the last file.
    Record(u64),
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
    /// The values as a sink would write them, each truncated to 1,024 bytes.
    pub values: Vec<Option<String>>,
}

pub(crate) struct Samples {
    sampling: Sampling,
    app: Arc<AppPlan>,
    /// One for each node of the app's graph.
    streams: Vec<StreamState>,
}

#[derive(Clone, Default)]
struct StreamState {
    count: u64,
    rows: VecDeque<SampleRow>,
    renewed_at: Option<Instant>,
}

fn format_row(node: &GraphNode, batch: &Batch, row: usize) -> Vec<Option<String>> {
    let cut = |text: String| match text.len() > MAX_VALUE_BYTES {
        true => format!("{}...", &text[..text.floor_char_boundary(MAX_VALUE_BYTES)]),
        false => text,
    };
    let fields = node.schema.fields.iter().zip(&node.columns);
    fields.map(|(field, at)| Printer::new(field.ty, &batch.columns[*at]).text(row).map(cut)).collect()
}

impl Samples {
    pub(crate) fn new(app: Arc<AppPlan>, sampling: Sampling) -> Self {
        Self { sampling, streams: vec![StreamState::default(); app.graph.nodes().len()], app }
    }

    /// Clears the samples if the app has been reloaded.
    pub(crate) fn follow(&mut self, app: &Arc<AppPlan>) {
        if !Arc::ptr_eq(&self.app, app) {
            *self = Self::new(app.clone(), self.sampling);
        }
    }

    /// Takes samples from a pass. `record` maps a row of the pass's first batch to its record number in `file`.
    pub(crate) fn observe(&mut self, pass: &Pass, file: Option<&Path>, record: impl Fn(usize) -> Option<u64>) {
        let now = Instant::now();
        for (node, stream) in self.app.graph.nodes().iter().zip(&mut self.streams) {
            let Some(batch) = node.rows(pass) else { continue };
            let count = batch.live.count_set_bits();
            let number = |row| record(batch.origin(row));
            stream.count += count as u64;
            if let (Sampling::Record(_), Some(file)) = (self.sampling, file) {
                stream.rows.retain(|row| row.file.as_deref() == Some(&file.to_string_lossy()));
            }
            let rows = batch.live.set_indices();
            let room = |most: usize| most.saturating_sub(stream.rows.len());
            let chosen: Vec<usize> = match self.sampling {
                Sampling::First(most) => rows.take(room(most)).collect(),
                Sampling::Record(wanted) => {
                    rows.filter(|row| number(*row) == Some(wanted)).take(room(MAX_FOLLOWED_ROWS)).collect()
                }
                Sampling::Latest
                    if room(LATEST_ROWS) == 0 && stream.renewed_at.is_some_and(|at| now - at < RENEWAL) =>
                {
                    continue;
                }
                Sampling::Latest => {
                    let latest = Vec::from_iter(rows.skip(count.saturating_sub(LATEST_ROWS)));
                    stream.rows.drain(..latest.len().saturating_sub(room(LATEST_ROWS)));
                    stream.renewed_at = Some(now);
                    latest
                }
            };
            stream.rows.extend(chosen.into_iter().map(|row| SampleRow {
                file: file.filter(|_| number(row).is_some()).map(|file| file.to_string_lossy().into_owned()),
                record: number(row),
                values: format_row(node, batch, row),
            }));
        }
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
            rows: stream.rows.clone().into(),
        };
        let nodes = self.app.graph.nodes().iter().zip(&self.streams).enumerate();
        nodes.filter(|(_, (node, _))| node.has_rows()).map(move |(position, both)| (position, sample(both)))
    }
}
