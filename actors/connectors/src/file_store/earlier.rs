//! Compares a whole file with what was read under its name before, so that no record of it counts twice.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bincode::{Decode, Encode};
use millrace_checkpoint::{AppStore, Digest, FileIdentity, StoreError};
use millrace_formats::{BatchReader, Compression, DecodeError, Overlap, RawRecords};

use super::memory::{self, SeenFile};
use super::similarity::Similarity;
use crate::api::{AfterReading, InputFile, SourceSpec};
use crate::disk::fingerprint;
use crate::disk::identity::Start;

/// A file as it was when its records were counted.
#[derive(Clone, Encode, Decode)]
pub struct CountedFile {
    pub unit: u64,
    pub size: u64,
    pub digest: Digest,
    /// The file's [fingerprint].
    pub content: Digest,
    pub sample: RecordSample,
}

impl CountedFile {
    pub fn of(unit: u64, identity: &FileIdentity) -> Self {
        let FileIdentity { size, digest, .. } = *identity;
        Self { unit, size, digest, content: digest, sample: RecordSample::default() }
    }
}

/// The numbers and hashes of some of a file's records: those whose numbers are powers of two, and the last.
#[derive(Clone, Default, Encode, Decode)]
pub struct RecordSample(Vec<(u64, Digest)>);

impl RecordSample {
    pub fn add(&mut self, raw: &RawRecords) {
        self.0.retain(|(number, _)| number.is_power_of_two());
        let rows = (0..raw.rows()).filter(|row| raw.record_number(*row).is_power_of_two() || row + 1 == raw.rows());
        self.0.extend(rows.map(|row| (raw.record_number(row), blake3::hash(&raw.bytes(row)).into())));
    }
}

/// A file that begins with all the bytes of an earlier one.
pub struct GrownFile {
    pub earlier: CountedFile,
    pub overlap: Overlap,
}

/// Whether the source's files, or objects, stay where they are when they have been read whole.
pub fn files_stay(source: &SourceSpec) -> bool {
    source.capabilities().after_reading != AfterReading::Gone
}

/// What the source has last counted under this name. It is stored for files that stay in place, and for files that have
/// come back from the archive.
pub fn last_counted(
    source: &SourceSpec,
    file: &InputFile,
    store: &AppStore,
) -> Result<Option<CountedFile>, StoreError> {
    let directory = &file.directory.configured;
    let name = &file.name;
    if let Some(taken) = store.note(&memory::counted_file(&source.name, directory, name))? {
        return Ok(Some(taken));
    }
    // A state of format version 1 has only these keys.
    let seen: Option<SeenFile> = store.note(&memory::read_only_file(&source.name, directory, name))?;
    let Some(SeenFile { identity, failed_in: None }) = seen else { return Ok(None) };
    Ok(store.note(&memory::read_only_content(&identity.digest))?.map(|unit| CountedFile::of(unit, &identity)))
}

/// The earlier files that this one may be a longer or edited version of, the longest first.
pub fn candidates(source: &SourceSpec, file: &InputFile, store: &AppStore) -> Result<Vec<CountedFile>, StoreError> {
    let rules = &source.rules;
    let is_in_directory = source.capabilities().after_reading == AfterReading::StaysInDirectory;
    let directory = &file.directory;
    // A file that is named on the command line is in none of the source's directories, and is read whole.
    if is_in_directory && directory.path.as_os_str().is_empty() {
        return Ok(Vec::new());
    }
    let mut candidates = Vec::from_iter(last_counted(source, file, store)?);
    if is_in_directory {
        // It may have been renamed since.
        let by_inode = store.note::<CountedFile>(&memory::counted_inode(&source.name, file.version.stat.inode))?;
        candidates.extend(by_inode.filter(|taken| candidates.iter().all(|known| known.unit != taken.unit)));
    }
    if let Some(unit) = store.unit_named(&source.name, file.name.as_os_str().as_bytes())?
        && candidates.iter().all(|known| known.unit != unit)
        && let Some(input) = store.entry(unit)?.and_then(|entry| entry.input)
        && input.directory == directory.configured
        // A new file of the same name counts as a repeated upload, unless the source's `duplicates` says otherwise.
        && (input.identity.inode == file.version.stat.inode || rules.finds_duplicates && !rules.has_unique_names)
    {
        candidates.push(CountedFile::of(unit, &input.identity));
    }
    candidates.sort_by_key(|taken| std::cmp::Reverse(taken.size));
    Ok(candidates)
}

/// An open file that is to be compared with earlier ones.
pub struct Comparison<'a> {
    pub source: &'a SourceSpec,
    pub path: &'a Path,
    pub file: &'a File,
    pub size: u64,
    pub compression: Compression,
    /// Called for each batch, as a heartbeat.
    pub progress: &'a dyn Fn(),
}

impl Comparison<'_> {
    fn reader(&self, size: u64) -> Result<BatchReader<'_>, DecodeError> {
        BatchReader::new(Start::of(self.file, size), self.compression, &self.source.decoding)
    }

    /// Finds the candidate that the file has grown from. Fails if the file is an edited version of a candidate. An
    /// exact duplicate is not an error here.
    pub fn with(&self, candidates: Vec<CountedFile>) -> Result<Option<GrownFile>, DecodeError> {
        for earlier in &candidates {
            if earlier.size < self.size && Start::of(self.file, earlier.size).digest()? == earlier.digest {
                return self.growth_since(earlier.clone()).map(Some);
            }
        }
        if self.source.rules.finds_duplicates {
            candidates
                .iter()
                .filter(|earlier| !earlier.sample.0.is_empty())
                .try_for_each(|earlier| self.refuse_edit(earlier))?;
        }
        Ok(None)
    }

    fn growth_since(&self, earlier: CountedFile) -> Result<GrownFile, DecodeError> {
        if earlier.size == 0 {
            return Ok(GrownFile { earlier, overlap: Overlap::default() });
        } else if self.source.decoding.trailer().is_some() || self.source.has_totals {
            return Err(DecodeError::Unreadable(format!(
                "it has grown since unit {} read its first {} bytes, and a trailer or a total cannot be checked \
                 against the rest alone; deliver the further records as a file of their own",
                earlier.unit, earlier.size
            )));
        }
        let overlap = self.reader(self.size)?.overlap(self.reader(earlier.size)?, self.progress)?;
        Ok(GrownFile { earlier, overlap })
    }

    fn refuse_edit(&self, earlier: &CountedFile) -> Result<(), DecodeError> {
        let found = fingerprint::of_file(self.path, self.compression, self.source.decoding.format())?;
        if found.is_none_or(|(_, content)| content == earlier.content) {
            return Ok(());
        }
        let mut similarity = Similarity::new(earlier.sample.0.iter().map(|(_, hash)| *hash));
        let mut reader = self.reader(self.size)?;
        while let Some(raw) = reader.frame()? {
            (self.progress)();
            (0..raw.rows()).for_each(|row| similarity.see(blake3::hash(&raw.bytes(row)).as_bytes()));
        }
        if !similarity.is_edit() {
            return Ok(());
        }
        Err(DecodeError::Unreadable(format!(
            "it has been edited since unit {} read it, and still has records that were counted then; put it back as it \
             was, or deliver the new records under another name",
            earlier.unit
        )))
    }
}
