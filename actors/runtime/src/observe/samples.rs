//! A few rows of each of an app's streams, and how many it has had.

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
/// Spelling rows out is slow, so a full sample is renewed only so often.
const RENEWAL: Duration = Duration::from_secs(1);
const MAX_VALUE_BYTES: usize = 1024;
/// Of one record, which `explode` may have made many rows of.
const MAX_FOLLOWED_ROWS: usize = 100;

/// Which rows to keep of each stream.
#[derive(Clone, Copy, Debug, Default)]
pub enum Sampling {
    #[default]
    Latest,
    First(usize),
    /// Those that have come of the last file's record with this number.
    Record(u64),
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Sample")]
pub struct StreamSample {
    pub name: String,
    pub fields: Vec<Column>,
    /// How many rows the stream has had since the app was started or reloaded.
    pub count: u64,
    /// Oldest first. Their unit may not have committed.
    pub rows: Vec<SampleRow>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Column {
    pub name: String,
    pub r#type: String,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct SampleRow {
    /// The record that it has come of. A row of a window has none.
    pub file: Option<String>,
    pub record: Option<u64>,
    /// As a sink would write them, and cut at 1,024 bytes.
    pub values: Vec<Option<String>>,
}

pub(crate) struct Samples {
    sampling: Sampling,
    app: Arc<AppPlan>,
    /// For each of the app's parts.
    streams: Vec<StreamState>,
}

#[derive(Clone, Default)]
struct StreamState {
    count: u64,
    rows: VecDeque<SampleRow>,
    renewed_at: Option<Instant>,
}

fn spelled(node: &GraphNode, batch: &Batch, row: usize) -> Vec<Option<String>> {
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

    /// Starts anew if the app has been reloaded.
    pub(crate) fn follow(&mut self, app: &Arc<AppPlan>) {
        if !Arc::ptr_eq(&self.app, app) {
            *self = Self::new(app.clone(), self.sampling);
        }
    }

    /// `record` gives the number in its `file` of a row of the pass's first batch.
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
                values: spelled(node, batch, row),
            }));
        }
    }

    /// The app that is watched, and how many rows each of its parts has given out.
    pub(crate) fn counts(&self) -> (Arc<AppPlan>, Vec<u64>) {
        (self.app.clone(), self.streams.iter().map(|stream| stream.count).collect())
    }

    /// For each part that has rows of its own, with its position.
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
