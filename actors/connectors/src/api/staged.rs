//! A file that waits to be sent, and the rows of it that its destination refuses.

use std::fs::{self, File};
use std::io::Read;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_checkpoint::{AppStore, LedgerEntry, Output, durable};

use super::AppView;
use crate::disk::identity::if_present;
use crate::disk::sync_directory;
use crate::fault::{Doing, Fault};
use crate::paths;
use crate::reject_line::RejectLine;

pub const REFUSED: &str = "refused";

/// Tells the watchdog that a long piece of work is making progress.
pub type Heartbeat = Arc<dyn Fn() + Send + Sync>;

/// Calls the heartbeat on each read.
pub struct HeartbeatReader(File, Heartbeat);

impl Read for HeartbeatReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (self.1)();
        self.0.read(buffer)
    }
}

pub struct Staged {
    pub unit: u64,
    pub path: PathBuf,
    /// The file's entry in the ledger.
    pub output: Output,
    /// The name of the unit's input, for the lines of refused rows.
    input: Option<String>,
    refusals: Option<BufWriter<File>>,
    /// Whether an earlier attempt had left refused rows, which the history may have.
    had_refusals: bool,
    heartbeat: Heartbeat,
}

pub fn next_message(input: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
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
    pub fn new(app: &dyn AppView, entry: &LedgerEntry, output: &Output, heartbeat: Heartbeat) -> Self {
        Self {
            unit: entry.unit,
            path: paths::staged(app.workplace(), entry.unit, &output.sink, output.part),
            output: output.clone(),
            input: entry.file().map(|(_, name)| String::from_utf8_lossy(name).into_owned()),
            refusals: None,
            had_refusals: false,
            heartbeat,
        }
    }

    /// Tells the watchdog that the sink is alive, while it waits for its destination.
    pub fn beat(&self) {
        (self.heartbeat)();
    }

    pub fn exists(&self) -> Result<bool, Fault> {
        self.path.try_exists().doing("look at", &self.path)
    }

    pub fn beside(&self, extension: &str) -> PathBuf {
        self.path.with_added_extension(extension)
    }

    /// Opens the file for a new attempt, and deletes the refused rows that an earlier attempt has recorded.
    pub fn open(&mut self) -> io::Result<BufReader<HeartbeatReader>> {
        self.had_refusals |= if_present(fs::remove_file(self.beside(REFUSED)))?.is_some();
        let named = |error| io::Error::other(format!("{}: {error}", self.path.display()));
        Ok(BufReader::with_capacity(
            1 << 18,
            HeartbeatReader(File::open(&self.path).map_err(named)?, self.heartbeat.clone()),
        ))
    }

    pub fn refuse(&mut self, row: &[u8], detail: &str) -> io::Result<()> {
        let step = format!("sink.{}", self.output.sink);
        let mut line = Vec::new();
        RejectLine { file: self.input.as_deref(), record: None, step: &step, reason: REFUSED, detail }
            .write(row, &mut line);
        match &mut self.refusals {
            Some(refusals) => refusals,
            None => self.refusals.insert(BufWriter::new(File::create(self.beside(REFUSED))?)),
        }
        .write_all(&line)
    }

    /// Syncs the refused rows, and ships them if the app has a history. Call it before the destination commits the file,
    /// because afterwards no attempt would find those rows again.
    pub fn sync_refusals(&mut self, store: &AppStore) -> io::Result<()> {
        match self.refusals.take() {
            Some(refusals) => refusals.into_inner()?.sync_data()?,
            None if self.had_refusals => {}
            None => return Ok(()),
        }
        sync_directory(self.path.parent().unwrap_or(&self.path)).map_err(io::Error::other)?;
        store.database().ship().map_err(io::Error::other)
    }

    /// How many of its messages an earlier attempt is known to have delivered.
    pub fn delivered(&self) -> u64 {
        fs::read_to_string(self.beside("sent")).ok().and_then(|text| text.parse().ok()).unwrap_or(0)
    }

    pub fn delete(&self) -> io::Result<()> {
        durable("sent", || delete(&self.path)).and_then(|()| delete(&self.beside("sent")))
    }

    /// The count is not synced, because losing it only causes a repeat.
    pub fn record_delivered(&self, count: u64) -> io::Result<()> {
        fs::write(self.beside("sent.new"), count.to_string())?;
        fs::rename(self.beside("sent.new"), self.beside("sent"))
    }
}
