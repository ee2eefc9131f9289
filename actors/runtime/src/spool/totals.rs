//! Tracks the folders of a spool's rows and the totals of their trailers. So it is known before a unit commits whether
//! their files can be written.

use std::collections::BTreeMap;

use arrow_array::ArrayRef;
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use millrace_operators::RunningTotal;

use crate::plan::{SinkPlan, TrailerError};

/// The most partitions that a sink may write at once.
const MAX_FOLDERS: usize = 10_000;

/// The trailer's running totals, by folder. It is empty for a sink with neither a trailer nor partitions.
#[derive(Default)]
pub(crate) struct FolderTotals(BTreeMap<String, Vec<RunningTotal>>);

/// Why a sink cannot write rows that it has accepted.
#[derive(Debug, thiserror::Error)]
pub(crate) enum UnwritableRows {
    #[error("`partition_by` gives the sink `{sink}` over {MAX_FOLDERS} folders at once")]
    TooManyFolders { sink: String },
    #[error(transparent)]
    Trailer(#[from] TrailerError),
    #[error("in {folder}, {error}")]
    TrailerInFolder { folder: String, error: TrailerError },
    /// The sink's format has been edited since the row was gathered.
    #[error("{0}")]
    Row(String),
}

pub(super) fn mask(length: usize, rows: &[usize]) -> BooleanBuffer {
    let mut mask = BooleanBufferBuilder::new(length);
    mask.append_n(length, false);
    rows.iter().for_each(|row| mask.set_bit(*row, true));
    mask.finish()
}

fn sum(one: &[RunningTotal], other: &[RunningTotal]) -> Vec<RunningTotal> {
    one.iter().zip(other).map(|(one, other)| (*one)?.checked_add((*other)?)).collect()
}

impl FolderTotals {
    pub(super) fn are_needed(sink: &SinkPlan) -> bool {
        sink.trailer.is_some() || sink.format.has_partitions()
    }

    pub(crate) fn add(&mut self, sink: &SinkPlan, columns: &[ArrayRef], live: &BooleanBuffer) {
        if !Self::are_needed(sink) {
            return;
        }
        for (folder, mut rows) in sink.format.folders(&sink.schema, columns) {
            rows.retain(|row| live.value(*row));
            if rows.is_empty() || self.0.len() > MAX_FOLDERS {
                continue;
            }
            let begin = || sink.trailer.as_ref().map(|trailer| trailer.begin()).unwrap_or_default();
            let running_totals = self.0.entry(folder).or_insert_with(begin);
            if let Some(trailer) = &sink.trailer {
                trailer.add(running_totals, columns, &mask(live.len(), &rows));
            }
        }
    }

    /// Checks that these rows can be written into the same files as those `before`, which are known to be writable.
    pub(crate) fn check(&self, sink: &SinkPlan, before: &Self) -> Result<(), UnwritableRows> {
        if before.0.len() + self.0.keys().filter(|folder| !before.0.contains_key(*folder)).count() > MAX_FOLDERS {
            return Err(UnwritableRows::TooManyFolders { sink: sink.name.clone() });
        }
        for (folder, running_totals) in &self.0 {
            let all = before.0.get(folder).map_or_else(|| running_totals.clone(), |before| sum(before, running_totals));
            sink.trailer_row(&all).map_err(|error| match folder.is_empty() {
                true => UnwritableRows::Trailer(error),
                false => UnwritableRows::TrailerInFolder { folder: folder.clone(), error },
            })?;
        }
        Ok(())
    }

    pub(crate) fn merge(&mut self, other: Self) {
        for (folder, running_totals) in other.0 {
            self.0.entry(folder).and_modify(|own| *own = sum(own, &running_totals)).or_insert(running_totals);
        }
    }
}
