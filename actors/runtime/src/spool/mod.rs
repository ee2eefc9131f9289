//! The rows of a sink that gathers units, has partitions or has a header, until they are written as files.
//!
//! Each unit appends to the spool, and commits its length. The unit that ends it stages the files like any other
//! output, and then the spool is deleted.

mod totals;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arrow_buffer::BooleanBuffer;
use bincode::{Decode, Encode};
use millrace_checkpoint::{AppStore, Change, StoreError};
use millrace_connectors::disk::identity::if_present;
use millrace_connectors::fault::{Doing, Fault};
use millrace_connectors::{connector_state, paths};
use millrace_formats::spool;

use crate::errors::counted;
use crate::plan::{AppPlan, Gather, SinkPlan};

pub(crate) use totals::{PartitionTotals, UnwritableRows};
pub(crate) use writer::{OutputFile, Spool};

/// Rows whose time is further in the future were gathered under a wrong clock. They are written at once.
const MAX_CLOCK_LEAD_MICROS: i64 = 60_000_000;

/// What a sink has gathered.
#[derive(Clone, Copy, Encode, Decode)]
pub(crate) struct Gathered {
    /// The time of its first unit.
    pub(crate) since: i64,
    pub(crate) rows: u64,
    /// The size as [`spool::size`] counts it.
    pub(crate) bytes: u64,
}

impl Gathered {
    /// `flush` names the steps and sinks that must emit all that they hold.
    pub(crate) fn is_due(self, sink: &SinkPlan, now: i64, flush: &[String]) -> bool {
        let is_full = |Gather { bytes, rows, age }| {
            let is_old = i128::from(now - self.since) >= age.as_micros().cast_signed();
            self.bytes >= bytes || self.rows >= rows || is_old || self.since - now > MAX_CLOCK_LEAD_MICROS
        };
        sink.gather.is_none_or(is_full) || flush.contains(&sink.name)
    }
}

/// A spool as it was committed.
#[derive(Encode, Decode)]
pub struct CommittedSpool {
    pub(crate) gathered: Gathered,
    first_unit: u64,
    length: u64,
    columns: String,
}

pub fn committed(store: &AppStore, sink: &str) -> Result<Option<CommittedSpool>, StoreError> {
    store.note(&connector_state::spool(sink))
}

/// By sink.
fn all_committed(store: &AppStore) -> Result<BTreeMap<String, CommittedSpool>, StoreError> {
    let named = |(sink, committed): (Vec<u8>, _)| (String::from_utf8_lossy(&sink).into_owned(), committed);
    Ok(store.notes(&connector_state::spool(""))?.into_iter().map(named).collect())
}

/// The path and the committed length of each spool.
pub(crate) fn committed_files(output: &Path, store: &AppStore) -> Result<Vec<(PathBuf, u64)>, StoreError> {
    let file = |(sink, spool): (String, CommittedSpool)| (paths::spool(output, spool.first_unit, &sink), spool.length);
    Ok(all_committed(store)?.into_iter().map(file).collect())
}

#[derive(Debug, thiserror::Error)]
enum CheckError {
    #[error(transparent)]
    Unwritable(#[from] UnwritableRows),
    #[error(transparent)]
    Unreadable(#[from] Fault),
}

impl CommittedSpool {
    /// Checks that this sink can write the spool's rows, and returns their totals. The rows were checked when they
    /// arrived, but the sink's widths or format may have been edited since.
    fn check(&self, output: &Path, sink: &SinkPlan) -> Result<PartitionTotals, CheckError> {
        let mut totals = PartitionTotals::default();
        if !PartitionTotals::are_needed(sink) && !sink.format.has_limits() {
            return Ok(totals);
        }
        let path = paths::spool(output, self.first_unit, &sink.name);
        let mut input = BufReader::new(File::open(&path).doing("read", &path)?.take(self.length));
        while let Some(columns) = spool::read(&sink.schema, &mut input).doing("read", &path)? {
            let rows = columns[0].len();
            if let Some(refused) = sink.format.unwritable_rows(&sink.schema, &columns, 0..rows).pop() {
                return Err(UnwritableRows::Row(refused.detail).into());
            }
            totals.add(sink, &columns, &BooleanBuffer::new_set(rows));
        }
        totals.check(sink, &PartitionTotals::default())?;
        Ok(totals)
    }

    fn describe_unwritable(&self, app: &AppPlan, sink: &str, why: &UnwritableRows) -> String {
        format!(
            "the sink `{sink}` has gathered {}, and could no longer write them: {why}\n    \
             help: make room for them; or write them out, {}",
            counted(self.gathered.rows, "row"),
            app.flush_hint(sink),
        )
    }
}

/// The totals of the rows that the sink has gathered.
pub(crate) fn totals(app: &AppPlan, store: &AppStore, sink: &SinkPlan) -> Result<PartitionTotals, Fault> {
    let Some(committed) = committed(store, &sink.name)? else { return Ok(PartitionTotals::default()) };
    committed.check(&app.workplace, sink).map_err(|error| match error {
        CheckError::Unwritable(why) => Fault::Retryable(committed.describe_unwritable(app, &sink.name, &why)),
        CheckError::Unreadable(fault) => fault,
    })
}

/// One message for each spool whose rows this app could not write.
pub(crate) fn mismatches(app: &AppPlan, store: &AppStore) -> Result<Vec<String>, StoreError> {
    let mismatch = |(name, committed): (String, CommittedSpool)| {
        let is_same =
            |sink: &&SinkPlan| sink.name == name && sink.gather.is_some() && sink.columns() == committed.columns;
        let Some(sink) = app.sinks.iter().find(is_same) else {
            return Some(format!(
                "  the sink `{name}` has gathered {}, and now it is gone, has no `gather` or has other \
                 columns\n    \
                 they were: {}\n    \
                 help: write them out, {}",
                counted(committed.gathered.rows, "row"),
                committed.columns,
                app.flush_hint(&name),
            ));
        };
        // An unreadable spool is not the fault of the edit. Recovery reports it, with what to do.
        let Err(CheckError::Unwritable(why)) = committed.check(&app.workplace, sink) else { return None };
        Some(format!("  {}", committed.describe_unwritable(app, &name, &why)))
    };
    Ok(all_committed(store)?.into_iter().filter_map(mismatch).collect())
}

/// Truncates each spool to its committed length, and deletes the spools that no commit names.
pub(crate) fn recover(app: &AppPlan, store: &AppStore) -> Result<(), Fault> {
    let output = &app.workplace;
    let staging = paths::staging(output);
    let waiver = paths::waiver(output);
    let mut named = BTreeSet::new();
    for (sink, CommittedSpool { gathered, first_unit, length, .. }) in all_committed(store)? {
        let path = paths::spool(output, first_unit, &sink);
        let file = if_present(File::options().write(true).open(&path)).doing("open", &path)?;
        if let Some(file) = file.filter(|file| file.metadata().is_ok_and(|found| found.len() >= length)) {
            file.set_len(length).doing("write", &path)?;
            named.insert(path);
        } else if waiver.exists() {
            tracing::warn!(
                "going on without the {} that the sink `{sink}` had gathered",
                counted(gathered.rows, "row")
            );
            store.change_notes(&[Change::Delete { key: connector_state::spool(&sink) }])?;
        } else {
            let can_restore = app.history.is_some() && !path.exists();
            return Err(Fault::Retryable(format!(
                "{} is missing or cut short, and holds {} that the sink `{sink}` has gathered. Put it back; {}or, \
                 if it is lost for good or was written out since a backup, create the file {} to go on without it",
                path.display(),
                counted(gathered.rows, "row"),
                if can_restore { "or stop the server, move the state away, and run `millrace restore`; " } else { "" },
                waiver.display(),
            )));
        }
    }
    for entry in fs::read_dir(&staging).doing("list", &staging)? {
        let entry = entry.doing("list", &staging)?;
        if paths::is_spool(entry.file_name().as_bytes()) && !named.contains(&entry.path()) {
            fs::remove_file(entry.path()).doing("delete", &entry.path())?;
        }
    }
    Ok(())
}
