//! How far a sink has got in a staged file. Each request is recorded before it is sent, so that it is repeated with the
//! same rows and the same key, whatever has changed meanwhile.

use bincode::{Decode, Encode};
use millrace_checkpoint::{AppStore, Change, StoreError};

use crate::api::{SinkContext, Staged};
use crate::connector_state::{self, SENDING};

#[derive(Clone, Copy, Default, Encode, Decode)]
pub(super) struct Request {
    /// The file's unit and part.
    pub(super) file: (u64, u32),
    /// All rows before this one are done. It is `u64::MAX` once the file is.
    pub(super) first: u64,
    pub(super) rows: usize,
}

pub(super) struct Progress<'a> {
    store: &'a AppStore,
    sink: &'a str,
    pub(super) last: Request,
    /// Refusals that are not stored yet.
    changes: Vec<Change>,
}

pub(super) fn file_of(staged: &Staged) -> (u64, u32) {
    (staged.unit, staged.output.part)
}

impl<'a> Progress<'a> {
    pub(super) fn load(SinkContext { store, sink, .. }: SinkContext<'a>) -> Result<Self, StoreError> {
        let progress = Self { store, sink: &sink.name, last: Request::default(), changes: Vec::new() };
        Ok(Self { last: store.note(&progress.key(b"request", &[]))?.unwrap_or_default(), ..progress })
    }

    fn key(&self, kind: &[u8], rest: &[u8]) -> Vec<u8> {
        connector_state::key(SENDING, &[self.sink.as_bytes(), kind, rest])
    }

    /// Why the service has refused this row of the last file.
    pub(super) fn refusal(&self, row: u64) -> Result<Option<String>, StoreError> {
        self.store.note(&self.key(b"refused", &row.to_be_bytes()))
    }

    pub(super) fn refuse(&mut self, row: u64, why: &str) {
        self.changes.push(connector_state::put(self.key(b"refused", &row.to_be_bytes()), &why));
    }

    pub(super) fn begin(&mut self, request: Request) -> Result<(), StoreError> {
        self.last = request;
        self.changes.push(connector_state::put(self.key(b"request", &[]), &request));
        self.store.change_notes(&std::mem::take(&mut self.changes))
    }

    /// The file's refused rows must have been synced.
    pub(super) fn finish(&mut self, file: (u64, u32)) -> Result<(), StoreError> {
        let stored = self.store.notes::<String>(&self.key(b"refused", &[]))?;
        self.changes = stored.iter().map(|(row, _)| Change::Delete { key: self.key(b"refused", row) }).collect();
        self.begin(Request { file, first: u64::MAX, rows: 0 })
    }
}
