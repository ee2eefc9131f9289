//! A file that waits to be sent, and the rows of it that its destination refuses.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use arrow_array::ArrayRef;
use millrace_checkpoint::{AppStore, LedgerEntry, Output, durable};

use super::{refused, superseded};
use crate::App;
use crate::app::{Outlet, REJECTED, SinkPlan};
use crate::fault::{Doing, Fault};
use crate::files::identity::if_present;
use crate::files::publish::set_aside;
use crate::files::{paths, sync_directory};
use crate::reject_line::RejectLine;
use crate::supervisor::{Pulse, PulsingReader};

pub(super) const REFUSED: &str = "refused";

pub(super) struct Staged {
    pub(super) unit: u64,
    pub(super) path: PathBuf,
    /// Where it is a file of its own at its destination.
    pub(super) name: Option<String>,
    sink: String,
    input: Option<String>,
    refusals: Option<BufWriter<File>>,
    pulse: Pulse,
}

/// Each row behind its length. It replaces the content of `out`.
pub(crate) fn encode_messages(sink: &SinkPlan, columns: &[ArrayRef], rows: &[usize], out: &mut Vec<u8>) {
    out.clear();
    sink.format.each_row(&sink.schema, columns, rows, |_, row| {
        out.extend((row.len() as u64).to_le_bytes());
        out.extend_from_slice(row);
    });
}

/// Appends a row that was refused, as the sink had staged it.
pub(crate) fn stage_again(sink: &SinkPlan, row: &[u8], out: &mut Vec<u8>) {
    let is_message = sink.outlet.as_ref().is_some_and(Outlet::takes_messages);
    let end: &[u8] = if !is_message || sink.format.has_lines() { b"\n" } else { b"" };
    if is_message {
        out.extend(((row.len() + end.len()) as u64).to_le_bytes());
    }
    out.extend_from_slice(row);
    out.extend_from_slice(end);
}

pub(super) fn next_message(input: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    if input.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut length = [0; 8];
    let mut message = Vec::new();
    input.read_exact(&mut length)?;
    match io::Read::read_to_end(&mut io::Read::take(input, u64::from_le_bytes(length)), &mut message)? {
        read if read as u64 == u64::from_le_bytes(length) => Ok(Some(message)),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

fn delete(path: &Path) -> io::Result<()> {
    if_present(fs::remove_file(path)).map(drop)
}

impl Staged {
    pub(super) fn new(app: &App, entry: &LedgerEntry, output: &Output, pulse: Pulse) -> Self {
        Self {
            unit: entry.unit,
            path: paths::staged(&app.workplace, entry.unit, &output.sink, output.part),
            name: output.file.clone(),
            sink: output.sink.clone(),
            input: entry.file().map(|(_, name)| String::from_utf8_lossy(name).into_owned()),
            refusals: None,
            pulse,
        }
    }

    pub(super) fn exists(&self) -> Result<bool, Fault> {
        self.path.try_exists().doing("look at", &self.path)
    }

    fn beside(&self, ending: &str) -> PathBuf {
        self.path.with_added_extension(ending)
    }

    /// Starts an attempt, which finds the refused rows anew.
    pub(super) fn open(&mut self) -> io::Result<BufReader<PulsingReader<File>>> {
        delete(&self.beside(REFUSED))?;
        let named = |error| io::Error::other(format!("{}: {error}", self.path.display()));
        Ok(BufReader::with_capacity(1 << 18, PulsingReader(File::open(&self.path).map_err(named)?, self.pulse.clone())))
    }

    pub(super) fn refuse(&mut self, row: &[u8], detail: &str) -> io::Result<()> {
        let step = format!("sink.{}", self.sink);
        let mut line = Vec::new();
        RejectLine { file: self.input.as_deref(), record: None, step: &step, reason: REFUSED, detail }
            .write(row, &mut line);
        match &mut self.refusals {
            Some(refusals) => refusals,
            None => self.refusals.insert(BufWriter::new(File::create(self.beside(REFUSED))?)),
        }
        .write_all(&line)
    }

    /// Must come before the destination counts the file as done, since nothing could find its refused rows again.
    pub(super) fn secure_refusals(&mut self) -> io::Result<()> {
        let Some(refusals) = self.refusals.take() else { return Ok(()) };
        refusals.into_inner()?.sync_data()?;
        sync_directory(self.path.parent().unwrap_or(&self.path)).map_err(io::Error::other)
    }

    /// How many of its messages an earlier attempt is known to have delivered.
    pub(super) fn delivered(&self) -> u64 {
        fs::read_to_string(self.beside("sent")).ok().and_then(|text| text.parse().ok()).unwrap_or(0)
    }

    /// It only spares repeats, so it is not synced.
    pub(super) fn note_delivered(&self, count: u64) -> io::Result<()> {
        fs::write(self.beside("sent.new"), count.to_string())?;
        fs::rename(self.beside("sent.new"), self.beside("sent"))
    }

    /// For when the destination has it. This can be repeated.
    pub(super) fn finish(self, app: &App, store: &AppStore) -> Result<(), Fault> {
        let Self { unit, sink, .. } = &self;
        let refusals = self.beside(REFUSED);
        if let Some(plan) = app.sinks.iter().find(|plan| plan.name == *sink) {
            superseded::follow(store, plan, *unit, &self.path, &refusals)?;
        }
        durable("sent", || delete(&self.path))
            .and_then(|()| delete(&self.beside("sent")))
            .doing("delete", &self.path)?;
        let name = format!("{}{}_{sink}.{REFUSED}.jsonl", app.name_prefix(), paths::numbered(*unit));
        if refusals.try_exists().doing("look at", &refusals)? {
            // A further attempt might deliver a row that is held.
            sync_directory(&paths::staging(&app.workplace))?;
            let rows = refused::hold(app, store, *unit, sink, &refusals)?;
            store.note_refused(*unit, sink, rows)?;
            tracing::warn!(
                app = app.name,
                unit,
                "the destination of `{sink}` has refused {rows} rows; see {REJECTED}/{name}"
            );
        }
        set_aside(app, *unit, &refusals, &name)
    }
}
