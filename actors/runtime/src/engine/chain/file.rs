//! Reads a unit that is a whole file, or a slice of a growing file. Such a unit can fail.

use std::path::Path;

use millrace_checkpoint::{FileIdentity, KnownBy, StoreError};
use millrace_connectors::api::{ArchiveBooks, Slice, SliceDefect};
use millrace_connectors::disk::fingerprint::{self, Unpacked};
use millrace_connectors::disk::identity::{HashedFile, Stat, identify};
use millrace_connectors::fault::{Doing, Fault};
use millrace_connectors::file_store::earlier::{self, Comparison, GrownFile, RecordSample};
use millrace_formats::{BatchReader, Compression, DecodeError, Envelope};

use super::batches::Batches;
use super::{Chain, UnitConstants, UnitRead};
use crate::engine::duplicates::ContentSummary;
use crate::engine::unit::{ReadCounts, ReadOutcome};
use crate::plan::SequenceError;

/// Why a file was not read to its end.
#[derive(Debug, thiserror::Error)]
pub(super) enum ReadError {
    #[error(transparent)]
    File(#[from] DecodeError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Worker(#[from] Fault),
}

impl ReadError {
    fn unreadable(cause: impl ToString) -> Self {
        Self::File(DecodeError::Unreadable(cause.to_string()))
    }
}

impl From<SequenceError> for ReadError {
    fn from(error: SequenceError) -> Self {
        Self::unreadable(error)
    }
}

type ReadResult = Result<(ReadCounts, ContentSummary), ReadError>;

fn outcome(unit: &UnitRead, identity: FileIdentity, result: ReadResult) -> Result<ReadOutcome, Fault> {
    match result {
        Ok((counts, content_summary)) => Ok(ReadOutcome::Whole { identity, counts, content_summary }),
        Err(ReadError::File(DecodeError::Unreadable(cause))) => Ok(ReadOutcome::Unreadable { identity, cause }),
        Err(ReadError::File(DecodeError::Io(error))) => Err(error).doing("read", &unit.request.file.version.path),
        Err(ReadError::Store(error)) => Err(error.into()),
        Err(ReadError::Worker(fault)) => Err(fault),
    }
}

/// The members have been read as units of their own, so the archive is only hashed.
pub(super) fn identify_archive(books: &ArchiveBooks) -> Result<ReadOutcome, Fault> {
    let path = books.path();
    let identity = identify(path).doing("read", path)?;
    Ok(match identity.filter(|identity| books.stat.is_none_or(|stat| stat.is_of(identity))) {
        Some(identity) => {
            ReadOutcome::Whole { identity, counts: ReadCounts::default(), content_summary: ContentSummary::default() }
        }
        None => ReadOutcome::Changed,
    })
}

impl Chain {
    /// With a `stat`, the file is read only if it is still as the source has seen it.
    pub(super) async fn read_file(
        &self,
        unit: &UnitRead<'_>,
        path: &Path,
        stat: Option<Stat>,
    ) -> Result<ReadOutcome, Fault> {
        let request = unit.request;
        let compression = request.content.compression(&request.file);
        let format = self.shared.app.sources[request.file.source].decoding.format();
        let opened = fingerprint::open(path, compression, format).doing("read", path)?;
        let Some(mut file) = opened.filter(|file| stat.is_none_or(|stat| file.stat() == stat)) else {
            return Ok(ReadOutcome::Changed);
        };
        let result = self.decode_file(unit, &mut file, path, compression).await;
        match file.identity().doing("read", path)? {
            Some(identity) => outcome(unit, identity, result),
            None => Ok(ReadOutcome::Changed),
        }
    }

    pub(super) async fn read_slice(&self, unit: &UnitRead<'_>, slice: &Slice) -> Result<ReadOutcome, Fault> {
        outcome(unit, slice.identity, self.decode_slice(unit, slice).await)
    }

    async fn decode_slice(&self, unit: &UnitRead<'_>, slice: &Slice) -> ReadResult {
        if let Some(cause) = &unit.failure {
            return Err(ReadError::unreadable(cause));
        }
        let request = unit.request;
        let envelope = Envelope::default();
        let decoding = &self.shared.app.sources[request.file.source].decoding;
        let reader = BatchReader::new(&slice.bytes[..], Compression::None, decoding)?
            .with_envelope(&envelope, slice.records_before);
        let reader = match &slice.defect {
            None => reader,
            Some(SliceDefect::HeldBack(cause)) => return Err(ReadError::unreadable(cause)),
            Some(SliceDefect::Unfinished) => {
                reader.rejecting_as_partial("its file was compressed before this line was complete".into())
            }
        };
        let constants = self.begin(unit, envelope, None)?;
        let counts = self.run_batches(unit, reader, constants, None).await?;
        Ok((counts, ContentSummary::default()))
    }

    async fn decode_file(
        &self,
        unit: &UnitRead<'_>,
        file: &mut HashedFile,
        path: &Path,
        compression: Compression,
    ) -> ReadResult {
        if let Some(cause) = &unit.failure {
            return Err(ReadError::unreadable(cause));
        }
        let request = unit.request;
        let source = &self.shared.app.sources[request.file.source];
        let decoding = &source.decoding;
        let progress = || self.supervisor.working(Some(&request.file.version));
        let candidates = match request.content.known_by() {
            _ if request.repeat.is_some() => {
                Vec::from_iter(request.repeat.as_ref().and_then(|repeat| repeat.grown_from()))
            }
            KnownBy::Content => earlier::candidates(source, &request.file, &self.shared.store)?,
            KnownBy::Key | KnownBy::Nothing => Vec::new(),
        };
        let mut grown = None;
        if !candidates.is_empty() {
            let size = file.stat().size;
            let compare =
                |file: &_| Comparison { source, path, file, size, compression, progress: &progress }.with(candidates);
            grown = file.look_ahead(compare).map_err(DecodeError::Io)??;
        }
        let envelope = match decoding.header().or(decoding.trailer()) {
            None => Envelope::default(),
            Some(_) => {
                let envelope =
                    file.look_ahead(|file| BatchReader::new(file, compression, decoding)?.read_envelope(progress));
                envelope.map_err(DecodeError::Io)??
            }
        };
        let mut input = Unpacked::new(file, compression, decoding.format()).map_err(DecodeError::Io)?;
        let mut reader = BatchReader::new(&mut input, Compression::None, decoding)?.with_envelope(&envelope, 0);
        let mut sample = RecordSample::default();
        if let Some(GrownFile { earlier, overlap }) = &grown {
            let detail = format!("unit {} has read a part of it as a record, before the file grew", earlier.unit);
            reader = reader.skipping(*overlap, detail);
            sample = earlier.sample.clone();
        }
        let constants = self.begin(unit, envelope, grown)?;
        let is_sampled = earlier::files_stay(source);
        let counts = self.run_batches(unit, reader, constants, is_sampled.then_some(&mut sample)).await?;
        let content = input.content().map_err(DecodeError::from)?;
        Ok((counts, ContentSummary { content: Some(content), sample }))
    }

    async fn run_batches(
        &self,
        unit: &UnitRead<'_>,
        reader: BatchReader<'_>,
        constants: UnitConstants,
        mut sample: Option<&mut RecordSample>,
    ) -> Result<ReadCounts, ReadError> {
        let source = &self.shared.app.sources[unit.request.file.source];
        let mut records = 0;
        let mut running_totals = vec![Some(0); source.totals.len()];
        let mut batches = Batches::new(reader, constants, self.workers.clone());
        while let Some(batch) = batches.next().await? {
            for (running, total) in running_totals.iter_mut().zip(&batch.totals) {
                *running = running.zip(*total).and_then(|(running, total)| total.checked_add(running));
            }
            records += batch.raw.rows() as u64;
            sample.iter_mut().for_each(|sample| sample.add(&batch.raw));
            self.send(unit.request, batch).await;
        }
        for (total, running_total) in source.totals.iter().zip(running_totals) {
            total.check(running_total, batches.constants.values.row()).map_err(ReadError::unreadable)?;
        }
        Ok(ReadCounts { records, unknown_tags: batches.reader.unknown_tags() })
    }
}
