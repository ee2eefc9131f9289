//! Finds the bytes that a unit has read: in the archive, in a zip or tar file there, or in a file that has grown since.

use millrace_connectors::api::AppView;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_checkpoint::{Digest, Input, LedgerEntry};
use millrace_connectors::disk::ensure_path;
use millrace_connectors::disk::identity::{Start, if_present};
use millrace_connectors::fault::{Doing, Fault};
use millrace_connectors::file_store::earlier::{CountedFile, files_stay};
use millrace_connectors::files::{DirectorySource, archive};
use millrace_formats::{BatchReader, Compression, DecodeError};

use super::members::MemberFinder;
use super::named::{digest_of, input_file};
use crate::engine::{FilePart, PastInput};
use crate::errors::StartError;
use crate::plan::{AppPlan, SourcePlan};

pub(super) struct InputFinder<'a> {
    app: &'a AppPlan,
    /// Where members and the beginnings of grown files are copied to.
    scratch: PathBuf,
    members: MemberFinder<'a>,
    /// The files that the user has named, by their hashes.
    named: HashMap<Digest, &'a Path>,
    /// The units that read the beginning of a file, and for each the unit that went on from there.
    continued_by: HashMap<u64, &'a LedgerEntry>,
    /// Units that a later unit has continued.
    beginnings: &'a HashMap<u64, CountedFile>,
    /// For each growing file, where the last slice that was found in it ends.
    slice_ends: HashMap<PathBuf, SliceEnd>,
}

#[derive(Clone)]
struct SliceEnd {
    offset: u64,
    records: u64,
    preamble: Arc<[u8]>,
}

/// Whether this is the unit of a zip or tar file itself, which has no records.
pub(super) fn is_archive(app: &AppPlan, entry: &LedgerEntry) -> bool {
    let is_of_files = |input: &Input| {
        app.source_named(&input.source).is_some_and(|at| app.sources[at].config_as::<DirectorySource>().is_some())
    };
    entry.input.as_ref().is_some_and(|input| input.is_archive() && is_of_files(input))
}

/// Counts the records before `offset`, and finds what a decoder needs from the file's beginning.
fn end_at(source: &SourcePlan, path: &Path, offset: u64) -> Result<SliceEnd, DecodeError> {
    let file = File::open(path)?;
    let mut reader = BatchReader::new(Start::of(&file, offset), Compression::None, &source.decoding)?;
    let mut records = 0;
    let mut preamble = None;
    while let Some(raw) = reader.frame()? {
        records += raw.rows() as u64;
        preamble.get_or_insert_with(|| raw.preamble().to_vec());
    }
    let mut beginning = Vec::new();
    if preamble.is_none() {
        Start::of(&file, offset).read_to_end(&mut beginning)?;
    }
    Ok(SliceEnd { offset, records, preamble: preamble.unwrap_or(beginning).into() })
}

impl<'a> InputFinder<'a> {
    /// `entries` reach to the end of the ledger, oldest first.
    pub(super) fn new(
        app: &'a AppPlan,
        entries: &'a [LedgerEntry],
        beginnings: &'a HashMap<u64, CountedFile>,
        named: &'a [PathBuf],
        scratch: &Path,
    ) -> Result<Self, Fault> {
        let hashed = |path: &'a PathBuf| Ok((digest_of(path, 0, u64::MAX)?, path.as_path()));
        let continues = |entry: &'a LedgerEntry| Some(((*entry.input.as_ref()?.continues)?, entry));
        Ok(Self {
            app,
            scratch: scratch.join("members"),
            members: MemberFinder::new(app, entries.iter().filter(|entry| is_archive(app, entry)), named),
            named: named.iter().map(hashed).collect::<Result<_, Fault>>()?,
            continued_by: entries.iter().filter_map(continues).collect(),
            beginnings,
            slice_ends: HashMap::new(),
        })
    }

    /// Ask for the units in their order.
    pub(super) fn find(&mut self, entry: &LedgerEntry, input: &Input) -> Result<PastInput, StartError> {
        let name = PathBuf::from(OsStr::from_bytes(&input.name));
        let lacking = |why: &str| StartError::Failed(format!("{name:?} of unit {} {why}", entry.unit));
        let source = self.app.source_named(&input.source);
        let source = source.ok_or_else(|| lacking("is from a source that the app no longer has"))?;
        let plan = &self.app.sources[source];
        let directories = plan.config_as::<DirectorySource>();
        let (path, part) = if let (Some(offset), Some(_)) = (input.offset, directories) {
            let found = self.find_slice(plan, entry, input, offset)?;
            found.ok_or_else(|| lacking("is in none of the files; name its file on the command line, unpacked"))?
        } else {
            let path = self.find_whole(directories, entry, input)?.ok_or_else(|| match directories {
                Some(_) => lacking(
                    "is not in the archive as it was read; put it back, or name an exact copy on the command line",
                ),
                None => lacking("has not come from a directory, and so is in no archive"),
            })?;
            match *input.continues {
                None => (path, FilePart::Whole),
                Some(unit) => {
                    let earlier = self.beginnings.get(&unit).cloned();
                    (path, FilePart::After(earlier.ok_or_else(|| lacking("began in a unit that the ledger has lost"))?))
                }
            }
        };
        Ok(PastInput { file: input_file(&path, source, name)?, part })
    }

    fn find_whole(
        &mut self,
        source: Option<&DirectorySource>,
        entry: &LedgerEntry,
        input: &Input,
    ) -> Result<Option<PathBuf>, Fault> {
        let copy = self.scratch.join(entry.unit.to_string());
        if let Some(path) = self.named.get(&input.identity.digest) {
            return Ok(Some(path.to_path_buf()));
        }
        let Some(source) = source else { return Ok(None) };
        if input.is_member() {
            return Ok(self.members.extract(source, entry.unit, input, &copy)?.then_some(copy));
        }
        let found = self.find_archived(source, entry, input, &copy)?;
        let later = self.continued_by.get(&entry.unit).copied().and_then(|later| Some((later, later.input.as_ref()?)));
        let Some((later, grown)) = later.filter(|_| found.is_none()) else { return Ok(found) };
        let Some(path) = self.find_whole(Some(source), later, grown)? else { return Ok(None) };
        ensure_path(&self.scratch)?;
        let cut = || io::copy(&mut File::open(&path)?.take(input.identity.size), &mut File::create(&copy)?);
        cut().doing("create", &copy)?;
        Ok(Some(copy))
    }

    /// A running app may be about to move the file into the archive. So it is copied if it has not got there yet.
    fn find_archived(
        &self,
        source: &DirectorySource,
        entry: &LedgerEntry,
        input: &Input,
        copy: &Path,
    ) -> Result<Option<PathBuf>, Fault> {
        let waiting = self.app.directory().join(&input.directory).join(OsStr::from_bytes(&input.name));
        let moves = self.app.source_named(&input.source).is_some_and(|at| !files_stay(&self.app.sources[at]));
        match archive::find(self.app, source, entry, input)? {
            Some(path) if !moves || path != waiting => return Ok(Some(path)),
            Some(_) => {
                ensure_path(&self.scratch)?;
                if if_present(fs::copy(&waiting, copy)).doing("copy", &waiting)?.is_some() {
                    return Ok(Some(copy.to_owned()));
                }
            }
            None => {}
        }
        archive::find(self.app, source, entry, input)
    }

    /// Logs are renamed when they are rotated, so every file beside the original is tried, by the hash of the slice.
    fn find_slice(
        &mut self,
        source: &SourcePlan,
        entry: &LedgerEntry,
        input: &Input,
        offset: u64,
    ) -> Result<Option<(PathBuf, FilePart)>, Fault> {
        let continuing = self.slice_ends.iter().filter(|(_, end)| end.offset == offset).map(|(path, _)| path.clone());
        let original = self.app.directory().join(&input.directory).join(OsStr::from_bytes(&input.name));
        let beside = std::iter::once_with(|| fs::read_dir(original.parent().unwrap_or(&original)));
        let beside = beside.flatten().flatten().flatten().map(|entry| entry.path());
        let named = self.named.values().map(|path| path.to_path_buf());
        let has_slice = |path: &PathBuf| {
            path.is_file() && digest_of(path, offset, input.identity.size).is_ok_and(|it| it == input.identity.digest)
        };
        let Some(path) = continuing.chain(named).chain(beside).find(has_slice) else { return Ok(None) };
        let start = match self.slice_ends.get(&path).filter(|end| end.offset == offset) {
            Some(end) => end.clone(),
            None => end_at(source, &path, offset).map_err(io::Error::other).doing("read", &path)?,
        };
        let end = SliceEnd {
            offset: offset + input.identity.size,
            records: start.records + entry.books.read,
            ..start.clone()
        };
        self.slice_ends.insert(path.clone(), end);
        Ok(Some((path, FilePart::Slice { preamble: start.preamble, records_before: start.records })))
    }
}
