//! Detects duplicate files, among the committed units and those that are about to commit.

use std::collections::VecDeque;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use millrace_checkpoint::codec::Added;
use millrace_checkpoint::{Change, Digest, FileIdentity, Input, KnownBy, LedgerEntry, Outcome};
use millrace_connectors::api::{AfterReading, Content, InputFile};
use millrace_connectors::connector_state;
use millrace_connectors::fault::Fault;
use millrace_connectors::file_store::earlier::RecordSample;
use millrace_connectors::file_store::earlier::{self, CountedFile, GrownFile};
use millrace_connectors::file_store::memory::{self, SeenFile};

use super::budget::MAX_UNITS_IN_FLIGHT;
use super::shared::Shared;
use super::unit::UnitInput;
use crate::observe::alerts::Incident;
use crate::plan::SourcePlan;

/// What is known of a file's content once it has been read.
#[derive(Clone, Default)]
pub(super) struct ContentSummary {
    /// The hash of the content. It does not depend on the compression or on the kind of line ends.
    pub(super) content: Option<Digest>,
    /// A few records, to recognise the file if it grows. It is kept only for a file that stays in its directory.
    pub(super) sample: RecordSample,
}

/// A hash that equals only those of the same content from the same source.
fn within_source(source: &SourcePlan, content: &Digest) -> Digest {
    blake3::keyed_hash(content, source.name.as_bytes()).into()
}

/// The text of the alert for a file that has grown.
fn growth_alert(entry: &LedgerEntry, name: &Path, GrownFile { earlier, overlap }: &GrownFile) -> String {
    let mut text = format!(
        "{name:?} has grown since unit {} read its first {} bytes. Unit {} has read the further records: {}",
        earlier.unit,
        earlier.size,
        entry.unit,
        entry.books.read + entry.handed_on,
    );
    if overlap.ends_within_record {
        text += &format!(
            ". The last record of unit {} was cut short, and its whole form is now rejected: take back any row that \
             was made of it, and then replay the reject",
            earlier.unit
        );
    }
    text
}

impl UnitInput {
    /// Tells the operators if this unit, which has just committed, has read records that were added to a file.
    pub(super) fn alert_if_grown(&self, entry: &LedgerEntry, shared: &Shared) {
        if let Some(grown) = &self.grown
            && entry.outcome == Outcome::Committed
            && entry.has_records()
        {
            let source = &shared.app.sources[self.file.source].name;
            shared.resources.incidents.raise(Incident::FileGrew, source, growth_alert(entry, &self.file.name, grown));
        }
    }

    /// Describes the unit's file for the ledger.
    pub(super) fn ledger_input(&self, source: &SourcePlan, identity: FileIdentity) -> Input {
        let known_by = match self.content.known_by() {
            // The ledger still indexes the file by its name, in case it grows.
            KnownBy::Content if !source.rules.finds_duplicates => KnownBy::Key,
            known_by => known_by,
        };
        Input {
            source: source.name.clone(),
            directory: self.file.directory.configured.clone(),
            name: self.file.name.as_os_str().as_bytes().to_vec(),
            identity,
            offset: if let Content::Slice(slice) = &self.content { Some(slice.offset) } else { None },
            known_by,
            fingerprint: Added(self.fingerprint(source).filter(|fingerprint| *fingerprint != identity.digest)),
            continues: Added(self.grown.as_ref().map(|grown| grown.earlier.unit)),
        }
    }

    /// The hash by which a later file is recognised as a duplicate of this one.
    fn fingerprint(&self, source: &SourcePlan) -> Option<Digest> {
        let is_compared = source.rules.finds_duplicates && self.content.known_by() == KnownBy::Content;
        let content = self.content_summary.content.filter(|_| is_compared)?;
        Some(if source.rules.shares_duplicates { content } else { within_source(source, &content) })
    }

    /// The changes that keep a file from being counted again if it stays in its directory, or comes back from the
    /// archive.
    pub(super) fn connector_state(
        &self,
        source: &SourcePlan,
        identity: FileIdentity,
        entry: &LedgerEntry,
    ) -> Vec<Change> {
        let InputFile { directory, name, .. } = &self.file;
        let counted_key = || memory::counted_file(&source.name, &directory.configured, name);
        let is_committed = entry.outcome == Outcome::Committed;
        let is_read_only = source.capabilities().after_reading == AfterReading::StaysInDirectory;
        if !earlier::files_stay(source) {
            let is_settled = self.grown.is_some() && is_committed;
            return Vec::from_iter(is_settled.then(|| Change::Delete { key: counted_key() }));
        }
        let mut changes = Vec::new();
        if is_read_only {
            let seen = SeenFile { identity, failed_in: entry.failed_in() };
            changes
                .push(connector_state::put(memory::read_only_file(&source.name, &directory.configured, name), &seen));
            let fingerprint = self.fingerprint(source).filter(|_| entry.has_records());
            changes.extend(
                fingerprint
                    .map(|fingerprint| connector_state::put(memory::read_only_content(&fingerprint), &entry.unit)),
            );
        }
        let counted_in = match entry.outcome {
            Outcome::Committed => Some(entry.unit),
            // A file that is a duplicate only by its name may have other records.
            Outcome::Duplicate { of_unit, .. } if !source.rules.has_unique_names => Some(of_unit),
            Outcome::Duplicate { .. } | Outcome::Failed { .. } => None,
        };
        if let (Some(unit), Some(content)) = (counted_in, self.content_summary.content) {
            let counted = CountedFile { content, ..CountedFile::of(unit, &identity) };
            if is_read_only && entry.has_records() {
                changes.push(connector_state::put(memory::counted_inode(&source.name, identity.inode), &counted));
            }
            changes.push(connector_state::put(
                counted_key(),
                &CountedFile { sample: self.content_summary.sample.clone(), ..counted },
            ));
        }
        changes
    }
}

/// A whole file that had records.
pub(super) struct RecentFile {
    unit: u64,
    fingerprint: Option<Digest>,
    source: usize,
    name: PathBuf,
}

impl RecentFile {
    pub(super) fn of(input: &UnitInput, source: &SourcePlan, unit: u64) -> Self {
        Self { unit, fingerprint: input.fingerprint(source), source: input.file.source, name: input.file.name.clone() }
    }
}

/// The latest files, whose units may not have committed yet.
#[derive(Default)]
pub(super) struct RecentFiles(VecDeque<RecentFile>);

impl RecentFiles {
    pub(super) fn add(&mut self, file: RecentFile) {
        self.0.push_back(file);
        if self.0.len() > MAX_UNITS_IN_FLIGHT {
            self.0.pop_front();
        }
    }

    /// Returns the outcome `Duplicate` if an earlier unit has read the same file. `digest` is the hash of its raw
    /// bytes.
    pub(super) fn original_of(
        &self,
        shared: &Shared,
        input: &UnitInput,
        digest: &Digest,
    ) -> Result<Option<Outcome>, Fault> {
        let source = &shared.app.sources[input.file.source];
        let mut unit = self.with_content(shared, input, digest)?;
        let goes_by_name = source.rules.has_unique_names || input.content.known_by() == KnownBy::Key;
        if unit.is_none() && goes_by_name && input.grown.is_none() {
            unit = self.with_name(shared, &input.file)?;
        }
        if let Some(of_unit) = unit {
            return Ok(Some(Outcome::Duplicate { of_unit, of_shard: None }));
        }
        let (Some(log), Some(fingerprint)) = (&shared.resources.shard_log, input.fingerprint(source)) else {
            return Ok(None);
        };
        let original = log.original_of(&fingerprint)?;
        if original.is_none() && source.rules.shares_duplicates && fingerprint != *digest {
            return Ok(log.original_of(digest)?);
        }
        Ok(original)
    }

    fn with_name(&self, Shared { app, store, .. }: &Shared, file: &InputFile) -> Result<Option<u64>, Fault> {
        let is_namesake =
            |recent: &&RecentFile| recent.source == file.source && recent.name.as_os_str() == file.name.as_os_str();
        match self.0.iter().find(is_namesake) {
            Some(recent) => Ok(Some(recent.unit)),
            None => Ok(store.unit_named(&app.sources[file.source].name, file.name.as_os_str().as_bytes())?),
        }
    }

    fn with_content(&self, shared: &Shared, input: &UnitInput, digest: &Digest) -> Result<Option<u64>, Fault> {
        let source = &shared.app.sources[input.file.source];
        let store = &shared.store;
        let is_read_only = source.capabilities().after_reading == AfterReading::StaysInDirectory;
        let Some(content) = input.content_summary.content else { return Ok(None) };
        // A file that was only touched is the same file, even if the source accepts duplicates.
        if earlier::files_stay(source)
            && let Some(counted) = earlier::last_counted(source, &input.file, store)?
            && (counted.content == content || counted.digest == *digest)
        {
            return Ok(Some(counted.unit));
        }
        let Some(fingerprint) = input.fingerprint(source) else { return Ok(None) };
        if let Some(recent) = self.0.iter().find(|recent| recent.fingerprint == Some(fingerprint)) {
            return Ok(Some(recent.unit));
        }
        // All three hashes are tried. The source's scope for duplicates may have been edited, and format version 1
        // stores the hash of the raw bytes.
        let own = within_source(source, &content);
        let mut hashes = vec![own, content, *digest];
        hashes.dedup();
        for hash in hashes {
            let mut unit = store.unit_with(&hash)?;
            // A file can stay in its directory for longer than the ledger keeps its entry.
            if unit.is_none() && is_read_only {
                unit = store.note(&memory::read_only_content(&hash))?;
            }
            let Some(unit) = unit else { continue };
            let is_in_scope = hash == own
                || source.rules.shares_duplicates
                || store.entry(unit)?.and_then(|entry| entry.input).is_some_and(|input| input.source == source.name);
            if is_in_scope {
                return Ok(Some(unit));
            }
        }
        Ok(None)
    }
}
