//! What is remembered of a whole file, and whether it repeats one that has committed or is about to.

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

/// What reading a whole file has shown of it.
#[derive(Clone, Default)]
pub(super) struct ContentSummary {
    /// The hash of what it holds, however it is packed and whatever its line ends are.
    pub(super) content: Option<Digest>,
    /// Only of a file that stays where it is.
    pub(super) sample: RecordSample,
}

/// No other source's files have this hash.
fn within_source(source: &SourcePlan, content: &Digest) -> Digest {
    blake3::keyed_hash(content, source.name.as_bytes()).into()
}

/// What an operator is told of a file that has grown, once its further records have committed.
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

    /// What the ledger is to know of its file.
    pub(super) fn ledger_input(&self, source: &SourcePlan, identity: FileIdentity) -> Input {
        let known_by = match self.content.known_by() {
            // It still needs its name, in case it grows.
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

    /// The hash by which a later file would be a duplicate of its file.
    fn fingerprint(&self, source: &SourcePlan) -> Option<Digest> {
        let is_compared = source.rules.finds_duplicates && self.content.known_by() == KnownBy::Content;
        let content = self.content_summary.content.filter(|_| is_compared)?;
        Some(if source.rules.shares_duplicates { content } else { within_source(source, &content) })
    }

    /// What keeps a file that stays, or that has come back from the archive, from being counted again.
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
            // One that is a duplicate by its name alone may have other records.
            Outcome::Duplicate { of_unit, .. } if !source.rules.has_unique_names => Some(of_unit),
            _ => None,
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

/// A whole file with records.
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

/// The latest files, which the store may not have yet.
#[derive(Default)]
pub(super) struct RecentFiles(VecDeque<RecentFile>);

impl RecentFiles {
    pub(super) fn add(&mut self, file: RecentFile) {
        self.0.push_back(file);
        if self.0.len() > MAX_UNITS_IN_FLIGHT {
            self.0.pop_front();
        }
    }

    /// Names the unit that this file repeats. `digest` is that of its bytes.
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
        // One that has only been touched is the same file, even where copies are welcome.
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
        // The source may have had the other scope then, and format version 1 knows a file by its bytes.
        let own = within_source(source, &content);
        let mut hashes = vec![own, content, *digest];
        hashes.dedup();
        for hash in hashes {
            let mut unit = store.unit_with(&hash)?;
            // A file that stays can outlast its entry in the ledger.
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
