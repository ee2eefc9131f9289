//! Reads the next complete records of a growing file, as a slice.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_checkpoint::{Change, FileIdentity};
use millrace_formats::Compression;

use super::followed::{Followed, GrowingSource, Key, as_path, wanted_before_rotation};
use super::keys;
use super::log_file::{
    self, Beginning, FirstRecord, LogFile, MAX_SLICE_BYTES, MayFollow, Text, USUAL_BEGINNING_BYTES, unfinished_record,
};
use super::position::ReadPosition;
use super::recognition::{Recognised, Recognition};
use crate::api::{InputFile, Slice, SliceDefect};
use crate::disk::identity::if_present;
use crate::fault::{Doing, Fault};
use crate::{clock, connector_state};

pub(crate) enum Next {
    Slice(NextSlice),
    /// The file has nothing more to read until it changes.
    Done,
    /// Try again later: the last record is unfinished, the file has just changed, or a slice has failed.
    Pending,
    /// The file has records that cannot be read now. The text says why.
    HeldBack(String),
}

/// Returns the connector state that commits with a slice. The argument is the slice's unit, if that has failed.
type StateChanges = Box<dyn FnOnce(Option<u64>) -> Vec<Change> + Send>;

pub(crate) struct NextSlice {
    pub(crate) slice: Arc<Slice>,
    /// The file's name. If a rotation has renamed it so that it no longer matches `pattern`, this is its earlier name.
    pub(crate) name: PathBuf,
    /// Whether the file has more than this unit takes.
    pub(crate) has_more: bool,
    pub(crate) state_changes: StateChanges,
}

/// Reads one file, slice after slice.
pub(crate) struct Tail<'a> {
    growing: GrowingSource<'a>,
    file: &'a InputFile,
    /// Whether the file had been unchanged for `settle` when it was listed.
    is_settled: bool,
    /// The decompressed copy of a compressed file, kept so that it is decompressed only once.
    unpacked: Option<LogFile>,
}

/// Where reading continues in a recognised file.
struct Cursor {
    key: Key,
    position: ReadPosition,
    /// The file as it is now. Its `unread_bytes` is filled in later.
    followed: Followed,
    /// The stored form of `followed`.
    stored: Option<Followed>,
    /// Further changes that must be stored together with `position` and `followed`.
    changes: Vec<Change>,
}

impl Cursor {
    fn state_changes(mut self, position: &ReadPosition, unread_bytes: u64) -> Vec<Change> {
        self.changes.push(Followed { unread_bytes, ..self.followed }.to_change(&self.key));
        self.changes.push(connector_state::put(self.key, position));
        self.changes
    }
}

impl<'a> Tail<'a> {
    pub(crate) fn new(growing: GrowingSource<'a>, file: &'a InputFile, is_settled: bool) -> Self {
        Self { growing, file, is_settled, unpacked: None }
    }

    fn path(&self) -> &'a Path {
        &self.file.version.path
    }

    fn is_wanted(&self) -> bool {
        self.growing.source.options.wants(self.file.version.name())
    }

    /// The previous slice must have committed.
    pub(crate) fn next(&mut self) -> Result<Next, Fault> {
        let is_compressed = log_file::compression_of(self.path()) != Compression::None;
        let log = match self.unpacked.take() {
            Some(log) => Some(log),
            None if is_compressed && !self.is_settled => return Ok(Next::Pending),
            None if is_compressed && self.is_old_compressed_file()? => return Ok(Next::Done),
            None => LogFile::open(self.path(), self.growing.state, u64::MAX)?,
        };
        let Some(log) = log else {
            let is_damaged = is_compressed && self.path().exists();
            return Ok(if is_damaged { Next::HeldBack("it cannot be unpacked".into()) } else { Next::Pending });
        };
        let next = self.next_of(&log);
        self.unpacked = is_compressed.then_some(log);
        next
    }

    /// Whether this is a rotated file that was complete before the source first started. Such a file is not read.
    fn predates_source(&self, modified: i64) -> Result<bool, Fault> {
        let began = self.growing.store.note(&keys::following_since(&self.growing.source.name))?;
        Ok(!self.is_wanted() && modified < began.unwrap_or_else(clock::now))
    }

    /// Like `predates_source`, for an unknown compressed file. It decompresses only the beginning.
    fn is_old_compressed_file(&self) -> Result<bool, Fault> {
        let GrowingSource { source, store, state, .. } = self.growing;
        let Some(found) = if_present(self.path().metadata()).doing("look at", self.path())? else { return Ok(false) };
        if !self.predates_source(log_file::modified(&found))? {
            return Ok(false);
        }
        let Some(start) = LogFile::open(self.path(), state, USUAL_BEGINNING_BYTES)? else { return Ok(true) };
        Ok(match start.beginning(source.decoding.format(), MayFollow::Nothing).doing("read", self.path())? {
            FirstRecord::Found(beginning) => !store.has_notes(&beginning.prefix(&source.name))?,
            FirstRecord::Missing(_) => false,
        })
    }

    fn next_of(&self, log: &LogFile) -> Result<Next, Fault> {
        let may_follow = match log.is_compressed {
            true => MayFollow::Nothing,
            false if self.is_settled && log.stat == self.file.version.stat => MayFollow::FurtherLines,
            false => MayFollow::Anything,
        };
        let beginning =
            match log.beginning(self.growing.source.decoding.format(), may_follow).doing("read", self.path())? {
                FirstRecord::Found(beginning) => beginning,
                FirstRecord::Missing(_) if self.predates_source(log.modified)? => return Ok(Next::Done),
                FirstRecord::Missing(bytes) => return Ok(self.without_records(&bytes, may_follow)),
            };
        let hold_key = keys::held_back_file(&beginning.prefix(&self.growing.source.name), log.stat.inode);
        let mut changes = vec![Change::Delete { key: hold_key.clone() }];
        let recognition = Recognition { growing: self.growing, file: self.file, log, beginning: &beginning };
        let (key, mut position, mut stored) = match recognition.recognise()? {
            Recognised::Known { key, position, followed, former_key } => {
                changes.extend(former_key.map(|key| Change::Delete { key: keys::followed_file(&key) }));
                (key, position, followed)
            }
            Recognised::New(_) | Recognised::Ambiguous(_) if self.predates_source(log.modified)? => {
                return Ok(Next::Done);
            }
            Recognised::New(key) => (key, ReadPosition::default(), None),
            Recognised::Copy(original) => {
                if let Some(original) =
                    original.filter(|of| !of.is_known_as(&self.file.directory.configured, &self.file.name))
                {
                    let name = &self.file.name;
                    let original = as_path(&original.name);
                    tracing::warn!(
                        "{name:?} has only records that {original:?} has, so it is skipped until it differs"
                    );
                }
                return Ok(Next::Done);
            }
            Recognised::Ambiguous(cause) => return self.hold_back(log, hold_key, cause),
        };
        position.offset = position.offset.max(beginning.preamble as u64);
        let followed = self.followed(log, stored.as_ref());
        // Under a new key it has not been stored yet.
        stored = stored.filter(|_| changes.len() == 1);
        self.next_slice(log, &beginning, Cursor { key, position, followed, stored, changes }, may_follow)
    }

    /// What is to be remembered of the file.
    fn followed(&self, log: &LogFile, before: Option<&Followed>) -> Followed {
        let name = self.file.name.as_os_str().as_bytes().to_vec();
        Followed {
            directory: self.file.directory.configured.clone(),
            first_name: before
                .map_or_else(|| self.first_name().as_os_str().as_bytes().to_vec(), |it| it.first_name.clone()),
            name,
            inode: log.stat.inode,
            size: log.stat.size,
            modified: log.modified,
            unread_bytes: 0,
            is_idle: before.is_some_and(|before| before.is_idle && before.modified == log.modified),
            lost_at: None,
        }
    }

    fn first_name(&self) -> PathBuf {
        let earlier = wanted_before_rotation(self.growing.source, &self.file.name).filter(|_| !self.is_wanted());
        earlier.unwrap_or_else(|| self.file.name.clone())
    }

    /// Decides what to do with the rest of a file, if that has no complete record.
    fn without_records(&self, bytes: &[u8], may_follow: MayFollow) -> Next {
        let format = self.growing.source.decoding.format();
        if may_follow == MayFollow::Anything {
            Next::Pending
        } else if Text::new(bytes, MayFollow::Nothing).records(format).next().is_some() {
            Next::HeldBack("its next record opens a quote that has not closed yet".into())
        } else if unfinished_record(format, bytes).is_some() {
            Next::Pending
        } else {
            Next::Done
        }
    }

    /// The first time, this makes a unit that fails, so that an operator is alerted.
    fn hold_back(&self, log: &LogFile, key: Vec<u8>, cause: String) -> Result<Next, Fault> {
        if self.growing.store.note::<u64>(&key)?.is_some() {
            return Ok(Next::HeldBack(cause));
        }
        let identity = identity_of(log, &[]);
        let slice = Slice {
            bytes: Vec::new(),
            identity,
            offset: 0,
            records_before: 0,
            defect: Some(SliceDefect::HeldBack(cause)),
        };
        let state_changes =
            Box::new(move |failed_in: Option<u64>| vec![connector_state::put(key, &failed_in.unwrap_or_default())]);
        Ok(Next::Slice(NextSlice {
            slice: Arc::new(slice),
            name: self.file.name.clone(),
            has_more: false,
            state_changes,
        }))
    }

    /// Stores the position of a file for which no unit is made.
    fn remember(&self, cursor: Cursor, unread_bytes: u64) -> Result<(), Fault> {
        if cursor.stored != Some(Followed { unread_bytes, ..cursor.followed.clone() }) {
            let position = cursor.position.clone();
            self.growing.store.change_notes(&cursor.state_changes(&position, unread_bytes))?;
        }
        Ok(())
    }

    fn next_slice(
        &self,
        log: &LogFile,
        beginning: &Beginning,
        cursor: Cursor,
        may_follow: MayFollow,
    ) -> Result<Next, Fault> {
        let format = self.growing.source.decoding.format();
        let path = self.path();
        let before = cursor.position.clone();
        let unread_bytes = log.length.saturating_sub(before.offset);
        if before.failed_in.is_some() || unread_bytes == 0 {
            self.remember(cursor, unread_bytes)?;
            return Ok(if unread_bytes == 0 { Next::Done } else { Next::Pending });
        }
        let preamble = beginning.preamble;
        let mut bytes = log.read_slice(&beginning.bytes[..preamble], before.offset).doing("read", path)?;
        // The file may have been truncated and rewritten since its beginning was read.
        if log.read(0..beginning.bytes.len() as u64).doing("read", path)? != beginning.bytes
            || !before.matches(log).doing("read", path)?
        {
            return Ok(Next::Pending);
        }

        let is_full = unread_bytes > MAX_SLICE_BYTES;
        let whole = Text::new(&bytes, if is_full { MayFollow::Anything } else { may_follow });
        let mut after = before.advance(&bytes, preamble, whole.records(format));
        let mut defect = None;
        if after.records == before.records && is_full {
            after = before.advance(&bytes, preamble, Text::new(&bytes, MayFollow::Nothing).records(format).take(1));
        } else if after.records == before.records && log.is_compressed {
            after = before.advance(&bytes, preamble, unfinished_record(format, &bytes).into_iter());
            defect = Some(SliceDefect::Unfinished);
        }
        match after.records == before.records {
            true if is_full => after.offset += MAX_SLICE_BYTES,
            true => {
                let next = self.without_records(&bytes, may_follow);
                self.remember(cursor, if matches!(next, Next::Done) { 0 } else { unread_bytes })?;
                return Ok(next);
            }
            false => bytes.truncate(preamble + (after.offset - before.offset) as usize),
        }

        let identity = identity_of(log, &bytes[preamble..]);
        let slice = Arc::new(Slice { bytes, identity, offset: before.offset, records_before: before.records, defect });
        let name = if self.is_wanted() { self.file.name.clone() } else { as_path(&cursor.followed.first_name).into() };
        let left_bytes = log.length.saturating_sub(after.offset);
        let state_changes = Box::new(move |failed_in: Option<u64>| match failed_in {
            Some(_) => cursor.state_changes(&ReadPosition { failed_in, ..before }, unread_bytes),
            None => cursor.state_changes(&after, left_bytes),
        });
        Ok(Next::Slice(NextSlice { slice, name, has_more: is_full || log.is_compressed, state_changes }))
    }
}

fn identity_of(log: &LogFile, slice: &[u8]) -> FileIdentity {
    let digest = blake3::hash(slice).into();
    FileIdentity { inode: log.stat.inode, size: slice.len() as u64, changed_at: log.stat.changed_at, digest }
}
