//! Cuts the next whole records off a file that keeps growing.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_checkpoint::{Change, FileIdentity};
use millrace_formats::Compression;

use super::followed::{Followed, Follower, Key, as_path, wanted_before_rotation};
use super::keys;
use super::log_file::{
    self, Beginning, FirstRecord, LogFile, MAX_CUT_BYTES, Sequel, Text, USUAL_BEGINNING_BYTES, unfinished_record,
};
use super::recognition::{Recognised, Recognition};
use crate::api::{InputFile, Slice, SliceDefect};
use crate::disk::identity::if_present;
use crate::fault::{Doing, Fault};
use crate::{clock, connector_state};

pub(crate) use super::marks::Progress;

pub(crate) enum Next {
    Part(Part),
    /// Nothing more comes of the file while it stays as it is.
    Done,
    /// Its last record is unfinished, it has just changed, or a part has failed.
    Pending,
    /// Records of it wait, for this cause.
    HeldBack(String),
}

/// Gives what must be remembered of a part, from the number of its unit if that has failed.
type Notes = Box<dyn FnOnce(Option<u64>) -> Vec<Change> + Send>;

pub(crate) struct Part {
    pub(crate) slice: Arc<Slice>,
    /// For a file that a rotation has taken out of the source's `pattern`, the name that it had.
    pub(crate) name: PathBuf,
    /// Whether the file has more than this unit takes.
    pub(crate) has_more: bool,
    pub(crate) notes: Notes,
}

/// Reads one file, part after part.
pub(crate) struct Tail<'a> {
    follower: Follower<'a>,
    file: &'a InputFile,
    /// Whether it had rested for `settle` when it was sighted.
    is_settled: bool,
    /// A packed file, so that it is unpacked only once.
    unpacked: Option<LogFile>,
}

/// A file that may be read on.
struct Position {
    key: Key,
    progress: Progress,
    /// As it is now, but for its unread bytes.
    followed: Followed,
    /// What the store has in its place.
    stored: Option<Followed>,
    /// What goes with any change to the two.
    changes: Vec<Change>,
}

impl Position {
    fn notes(mut self, progress: &Progress, unread_bytes: u64) -> Vec<Change> {
        self.changes.push(Followed { unread_bytes, ..self.followed }.note(&self.key));
        self.changes.push(connector_state::put(self.key, progress));
        self.changes
    }
}

impl<'a> Tail<'a> {
    pub(crate) fn new(follower: Follower<'a>, file: &'a InputFile, is_settled: bool) -> Self {
        Self { follower, file, is_settled, unpacked: None }
    }

    fn path(&self) -> &'a Path {
        &self.file.version.path
    }

    fn is_wanted(&self) -> bool {
        self.follower.source.intake.wants(self.file.version.name())
    }

    /// The last part must have committed.
    pub(crate) fn next(&mut self) -> Result<Next, Fault> {
        let is_packed = log_file::compression_of(self.path()) != Compression::None;
        let log = match self.unpacked.take() {
            Some(log) => Some(log),
            None if is_packed && !self.is_settled => return Ok(Next::Pending),
            None if is_packed && self.is_packed_history()? => return Ok(Next::Done),
            None => LogFile::open(self.path(), self.follower.state, u64::MAX)?,
        };
        let Some(log) = log else {
            let is_damaged = is_packed && self.path().exists();
            return Ok(if is_damaged { Next::HeldBack("it cannot be unpacked".into()) } else { Next::Pending });
        };
        let next = self.next_of(&log);
        self.unpacked = is_packed.then_some(log);
        next
    }

    /// Whether a file that only a rotation has brought to the source's notice was complete before its first start.
    fn is_history(&self, modified: i64) -> Result<bool, Fault> {
        let began = self.follower.store.note(&keys::following_since(&self.follower.source.name))?;
        Ok(!self.is_wanted() && modified < began.unwrap_or_else(clock::now))
    }

    /// The same for a packed file that is unknown, without unpacking all of it.
    fn is_packed_history(&self) -> Result<bool, Fault> {
        let Follower { source, store, state, .. } = self.follower;
        let Some(found) = if_present(self.path().metadata()).doing("look at", self.path())? else { return Ok(false) };
        if !self.is_history(log_file::modified(&found))? {
            return Ok(false);
        }
        let Some(start) = LogFile::open(self.path(), state, USUAL_BEGINNING_BYTES)? else { return Ok(true) };
        Ok(match start.beginning(source.decoding.format(), Sequel::Nothing).doing("read", self.path())? {
            FirstRecord::Found(beginning) => !store.has_notes(&beginning.prefix(&source.name))?,
            FirstRecord::Missing(_) => false,
        })
    }

    fn next_of(&self, log: &LogFile) -> Result<Next, Fault> {
        let sequel = match log.is_packed {
            true => Sequel::Nothing,
            false if self.is_settled && log.stat == self.file.version.stat => Sequel::FurtherLines,
            false => Sequel::Anything,
        };
        let beginning =
            match log.beginning(self.follower.source.decoding.format(), sequel).doing("read", self.path())? {
                FirstRecord::Found(beginning) => beginning,
                FirstRecord::Missing(_) if self.is_history(log.modified)? => return Ok(Next::Done),
                FirstRecord::Missing(bytes) => return Ok(self.without_records(&bytes, sequel)),
            };
        let hold_key = keys::held_back_file(&beginning.prefix(&self.follower.source.name), log.stat.inode);
        let mut changes = vec![Change::Delete { key: hold_key.clone() }];
        let recognition = Recognition { follower: self.follower, file: self.file, log, beginning: &beginning };
        let (key, mut progress, mut stored) = match recognition.recognise()? {
            Recognised::Known { key, progress, followed, former_key } => {
                changes.extend(former_key.map(|key| Change::Delete { key: keys::followed_file(&key) }));
                (key, progress, followed)
            }
            Recognised::New(_) | Recognised::Doubtful(_) if self.is_history(log.modified)? => return Ok(Next::Done),
            Recognised::New(key) => (key, Progress::default(), None),
            Recognised::Copy(original) => {
                if let Some(original) =
                    original.filter(|of| !of.goes_by(&self.file.directory.configured, &self.file.name))
                {
                    let name = &self.file.name;
                    let original = as_path(&original.name);
                    tracing::warn!("{name:?} has only records that {original:?} has, so it is a copy until it differs");
                }
                return Ok(Next::Done);
            }
            Recognised::Doubtful(cause) => return self.hold_back(log, hold_key, cause),
        };
        progress.offset = progress.offset.max(beginning.preamble as u64);
        let followed = self.followed(log, stored.as_ref());
        // Under a new key it has not been stored yet.
        stored = stored.filter(|_| changes.len() == 1);
        self.slice(log, &beginning, Position { key, progress, followed, stored, changes }, sequel)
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
            has_rested: before.is_some_and(|before| before.has_rested && before.modified == log.modified),
            lost_at: None,
        }
    }

    fn first_name(&self) -> PathBuf {
        let earlier = wanted_before_rotation(self.follower.source, &self.file.name).filter(|_| !self.is_wanted());
        earlier.unwrap_or_else(|| self.file.name.clone())
    }

    /// For the rest of a file, which has no whole record.
    fn without_records(&self, bytes: &[u8], sequel: Sequel) -> Next {
        let format = self.follower.source.decoding.format();
        if sequel == Sequel::Anything {
            Next::Pending
        } else if Text::new(bytes, Sequel::Nothing).records(format).next().is_some() {
            Next::HeldBack("its next record opens a quote that has not closed yet".into())
        } else if unfinished_record(format, bytes).is_some() {
            Next::Pending
        } else {
            Next::Done
        }
    }

    /// The first time, that is a unit which fails.
    fn hold_back(&self, log: &LogFile, key: Vec<u8>, cause: String) -> Result<Next, Fault> {
        if self.follower.store.note::<u64>(&key)?.is_some() {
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
        let notes =
            Box::new(move |failed_in: Option<u64>| vec![connector_state::put(key, &failed_in.unwrap_or_default())]);
        Ok(Next::Part(Part { slice: Arc::new(slice), name: self.file.name.clone(), has_more: false, notes }))
    }

    /// Notes where a file is that makes no unit.
    fn remember(&self, position: Position, unread_bytes: u64) -> Result<(), Fault> {
        if position.stored != Some(Followed { unread_bytes, ..position.followed.clone() }) {
            let progress = position.progress.clone();
            self.follower.store.change_notes(&position.notes(&progress, unread_bytes))?;
        }
        Ok(())
    }

    fn slice(&self, log: &LogFile, beginning: &Beginning, position: Position, sequel: Sequel) -> Result<Next, Fault> {
        let format = self.follower.source.decoding.format();
        let path = self.path();
        let before = position.progress.clone();
        let unread_bytes = log.length.saturating_sub(before.offset);
        if before.failed_in.is_some() || unread_bytes == 0 {
            self.remember(position, unread_bytes)?;
            return Ok(if unread_bytes == 0 { Next::Done } else { Next::Pending });
        }
        let preamble = beginning.preamble;
        let mut bytes = log.part(&beginning.bytes[..preamble], before.offset).doing("read", path)?;
        // It may have been emptied and written anew since its start was read.
        if log.read(0..beginning.bytes.len() as u64).doing("read", path)? != beginning.bytes
            || !before.fits(log).doing("read", path)?
        {
            return Ok(Next::Pending);
        }

        let is_full = unread_bytes > MAX_CUT_BYTES;
        let whole = Text::new(&bytes, if is_full { Sequel::Anything } else { sequel });
        let mut after = before.advance(&bytes, preamble, whole.records(format));
        let mut defect = None;
        if after.records == before.records && is_full {
            after = before.advance(&bytes, preamble, Text::new(&bytes, Sequel::Nothing).records(format).take(1));
        } else if after.records == before.records && log.is_packed {
            after = before.advance(&bytes, preamble, unfinished_record(format, &bytes).into_iter());
            defect = Some(SliceDefect::Unfinished);
        }
        match after.records == before.records {
            true if is_full => after.offset += MAX_CUT_BYTES,
            true => {
                let next = self.without_records(&bytes, sequel);
                self.remember(position, if matches!(next, Next::Done) { 0 } else { unread_bytes })?;
                return Ok(next);
            }
            false => bytes.truncate(preamble + (after.offset - before.offset) as usize),
        }

        let identity = identity_of(log, &bytes[preamble..]);
        let slice = Arc::new(Slice { bytes, identity, offset: before.offset, records_before: before.records, defect });
        let name =
            if self.is_wanted() { self.file.name.clone() } else { as_path(&position.followed.first_name).into() };
        let left_bytes = log.length.saturating_sub(after.offset);
        let notes = Box::new(move |failed_in: Option<u64>| match failed_in {
            Some(_) => position.notes(&Progress { failed_in, ..before }, unread_bytes),
            None => position.notes(&after, left_bytes),
        });
        Ok(Next::Part(Part { slice, name, has_more: is_full || log.is_packed, notes }))
    }
}

fn identity_of(log: &LogFile, part: &[u8]) -> FileIdentity {
    let digest = blake3::hash(part).into();
    FileIdentity { inode: log.stat.inode, size: part.len() as u64, changed_at: log.stat.changed_at, digest }
}
