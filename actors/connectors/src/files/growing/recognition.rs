//! Recognises a file as one of the growing files that a source already knows.
//!
//! Rotation changes a file's name, and a copy changes its inode too. So a file is recognised by its content: its bytes
//! up to the end of the first record, and a sample of the later records. If an edit of the app has changed which record
//! is the first, the sample still matches. Names and inodes only decide between files that begin with the same bytes.

use std::path::Path;

use super::followed::{Followed, GrowingSource, Key, as_path, before_rotation};
use super::keys;
use super::log_file::{Beginning, LogFile, MayFollow, Text};
use super::position::ReadPosition;
use crate::api::InputFile;
use crate::connector_state;
use crate::fault::{Doing, Fault};
use crate::file_store::similarity::Similarity;

/// How much of a file's end is compared with another, to tell whether it is a copy.
const COMPARED_BYTES: u64 = 4096;

pub(super) enum Recognised {
    Known {
        key: Key,
        position: ReadPosition,
        followed: Option<Followed>,
        /// The key that its position had before an edit of the app.
        former_key: Option<Key>,
    },
    New(Key),
    /// So far the file only repeats another file. The value is that other file, if it still exists.
    Copy(Option<Followed>),
    /// Reading the file might count records twice. The text says why.
    Ambiguous(String),
}

pub(super) struct Recognition<'a> {
    pub(super) growing: GrowingSource<'a>,
    pub(super) file: &'a InputFile,
    pub(super) log: &'a LogFile,
    pub(super) beginning: &'a Beginning,
}

impl Beginning {
    /// The prefix of the keys of all files that begin with these bytes.
    pub(super) fn prefix(&self, source: &str) -> Vec<u8> {
        keys::growing_files(source, blake3::hash(&self.bytes).as_bytes())
    }
}

impl Recognition<'_> {
    fn path(&self) -> &Path {
        &self.file.version.path
    }

    /// Returns the stored positions that match the file, with their full keys, the furthest last. The keys in `stored`
    /// lack the `prefix`.
    fn matching(&self, prefix: &[u8], stored: Vec<(Vec<u8>, ReadPosition)>) -> Result<Vec<(Key, ReadPosition)>, Fault> {
        let mut matching = Vec::new();
        for (rest, position) in stored {
            if position.matches(self.log).doing("read", self.path())? {
                matching.push(([prefix, &rest].concat(), position));
            }
        }
        matching.sort_by_key(|(_, position)| (position.offset, position.failed_in));
        Ok(matching)
    }

    pub(super) fn recognise(&self) -> Result<Recognised, Fault> {
        let prefix = self.beginning.prefix(&self.growing.source.name);
        let same_named = self.growing.store.notes(&prefix)?;
        let new_key = [&prefix[..], &(same_named.len() as u64).to_be_bytes()].concat();
        let mut matching = Vec::new();
        for (key, position) in self.matching(&prefix, same_named)? {
            let followed = self.growing.followed(&key)?;
            matching.push((key, position, followed));
        }
        let is_own = |followed: &Followed| followed.inode == self.log.stat.inode && followed.lost_at.is_none();
        let own = matching.iter().rposition(|(_, _, followed)| followed.as_ref().is_some_and(is_own));
        if let Some((key, position, followed)) = own.map(|at| matching.swap_remove(at)).or_else(|| matching.pop()) {
            if position.offset > self.log.length && own.is_none() {
                return Ok(Recognised::Copy(followed.filter(|followed| followed.lost_at.is_none())));
            } else if let Some(other) = followed.as_ref().filter(|_| own.is_none())
                && let Some(recognised) = self.beside(other, &position, &new_key)?
            {
                return Ok(recognised);
            }
            return Ok(Recognised::Known { key, position, followed, former_key: None });
        }
        if let Some((former_key, position)) = self.under_another_key()? {
            let followed = self.growing.followed(&former_key)?;
            let position = ReadPosition { failed_in: None, ..position };
            return Ok(Recognised::Known { key: new_key, position, followed, former_key: Some(former_key) });
        }
        Ok(self.edit()?.map_or(Recognised::New(new_key), Recognised::Ambiguous))
    }

    /// Decides what the file is, if the `other` file that these records were read from still exists. `None` means that
    /// this file continues the other.
    fn beside(&self, other: &Followed, position: &ReadPosition, new_key: &Key) -> Result<Option<Recognised>, Fault> {
        let other_path = other.path(self.growing.app);
        if other.lost_at.is_some() || other_path == self.path() {
            return Ok(None);
        } else if position.offset == self.log.length && other_path.exists() {
            return Ok(Some(Recognised::Copy(Some(other.clone()))));
        }
        let Some(other_log) = LogFile::open(&other_path, self.growing.state, u64::MAX)? else { return Ok(None) };
        if !position.is_in(&other_log).doing("read", &other_path)? {
            return Ok(None);
        }
        let end = self.log.length.saturating_sub(COMPARED_BYTES)..self.log.length;
        if other_log.read(end.clone()).doing("read", &other_path)? == self.log.read(end).doing("read", self.path())? {
            return Ok(Some(Recognised::Copy(Some(other.clone()))));
        } else if position.records <= 1 {
            // The one shared record may be a line with which the writer begins every file.
            return Ok(Some(Recognised::New(new_key.clone())));
        }
        // In this case the other file is the copy, and the writer has continued this one.
        let name = &self.file.name;
        let is_original = other_log.length == position.offset
            && (name == as_path(&other.first_name)
                || before_rotation(as_path(&other.name)).any(|earlier| earlier == *name));
        Ok((!is_original).then(|| {
            Recognised::Ambiguous(format!(
                "it begins with the {} records that were read from {:?}, and then differs, so it may be a longer copy \
                 or another file. It is read from its start once the other has grown; take the other away to have \
                 only the rest read",
                position.records,
                as_path(&other.name),
            ))
        }))
    }

    /// Also searches the positions of sources that are no longer in the app, because this source may have been renamed.
    fn under_another_key(&self) -> Result<Option<(Key, ReadPosition)>, Fault> {
        let GrowingSource { app, source, store, .. } = self.growing;
        let is_of_another = |key: &[u8]| {
            let mut others = app.sources().into_iter().filter(|other| other.name != source.name);
            others.any(|other| key.starts_with(&[other.name.as_bytes(), &[0]].concat()))
        };
        let mut all: Vec<(Vec<u8>, ReadPosition)> = store.notes(connector_state::GROWING_FILES)?;
        all.retain(|(key, position)| {
            !is_of_another(key) && position.samples.first().is_some_and(|first| first.place.end <= self.log.length)
        });
        Ok(self.matching(connector_state::GROWING_FILES, all)?.pop())
    }

    /// Returns why the file is held back, if it is an edited version of a file that had its name or its inode.
    fn edit(&self) -> Result<Option<String>, Fault> {
        let directory = &self.file.directory.configured;
        let name = &self.file.name;
        let mut predecessors = Vec::new();
        for (key, followed) in self.growing.all_followed()? {
            if (followed.inode == self.log.stat.inode || followed.is_known_as(directory, name))
                && let Some(position) = self.growing.store.note::<ReadPosition>(&key)?
            {
                predecessors.push((
                    Similarity::new(position.samples.iter().map(|sample| sample.hash)),
                    position,
                    followed,
                ));
            }
        }
        if predecessors.is_empty() {
            return Ok(None);
        }
        self.visit_records(|record| {
            let hash = blake3::hash(record);
            predecessors.iter_mut().for_each(|(similarity, ..)| similarity.see(hash.as_bytes()));
        })?;
        let is_edit = |(similarity, _, followed): &&(Similarity, ReadPosition, Followed)| match followed.lost_at {
            Some(_) => similarity.is_edit(),
            None if followed.path(self.growing.app) == self.path() => similarity.is_edit(),
            None => similarity.is_edited_copy(),
        };
        Ok(predecessors.iter().find(is_edit).map(|(_, ReadPosition { records, offset, .. }, _)| {
            format!(
                "it has been edited since its first {records} records were read, up to byte {offset}, so they would \
                 count twice. Undo the edit, or leave only the records after those in the file"
            )
        }))
    }

    /// Visits each record twice, with LF and with CRLF, because an edit may have changed the line ends.
    fn visit_records(&self, mut visit: impl FnMut(&[u8])) -> Result<(), Fault> {
        let preamble = &self.beginning.bytes[..self.beginning.preamble];
        let mut offset = preamble.len() as u64;
        let mut other_form = Vec::new();
        while offset < self.log.length {
            let bytes = self.log.read_slice(preamble, offset).doing("read", self.path())?;
            let mut end = preamble.len();
            for record in Text::new(&bytes, MayFollow::Nothing).records(self.growing.source.decoding.format()) {
                end = record.end;
                let record = &bytes[record];
                visit(record);
                let (line, line_end): (_, &[u8]) = match record.strip_suffix(b"\r\n") {
                    Some(line) => (line, b"\n"),
                    None => (record.strip_suffix(b"\n").unwrap_or(record), b"\r\n"),
                };
                other_form.clear();
                other_form.extend_from_slice(line);
                other_form.extend_from_slice(line_end);
                visit(&other_form);
            }
            if end == preamble.len() {
                break;
            }
            offset += (end - preamble.len()) as u64;
        }
        Ok(())
    }
}
