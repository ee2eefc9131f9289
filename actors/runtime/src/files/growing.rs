//! Cuts the next whole records off a file that keeps growing.
//!
//! Rotation changes a file's name, and a copy changes its inode too. So a file is known by its content: by all that it
//! has up to the end of its first record, and by some of the records after that. Where an edit of the app has changed
//! which record is the first, those others still tell.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bincode::{Decode, Encode};
use millrace_checkpoint::{AppStore, Change, Digest, FileIdentity};
use millrace_formats::Format;

use super::cut::Cut;
use super::identity::{Sighted, Stat, if_present};
use crate::app::Source;
use crate::fault::{Doing, Fault};
use crate::{App, notes};

/// The most that one unit takes. It is room for the longest record, and for finding that its quote never closes.
const MAX_CUT_BYTES: u64 = 16 << 20;
/// The first record is looked for in so many bytes before it is in more.
const USUAL_BEGINNING_BYTES: u64 = 64 << 10;

/// How far a file has been read.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub(crate) struct Progress {
    offset: u64,
    records: u64,
    /// The records whose numbers are powers of two, and then the last one.
    marks: Vec<Mark>,
    /// The unit in which the next part has failed. Nothing more is read until an operator asks.
    pub(crate) failed_in: Option<u64>,
}

#[derive(Clone, Debug, Encode, Decode)]
struct Mark {
    record: u64,
    place: Range<u64>,
    hash: Digest,
    is_one_line: bool,
}

type Key = Vec<u8>;

pub(crate) enum Next {
    Cut {
        cut: Arc<Cut>,
        /// Whether the file had more than one unit takes.
        is_full: bool,
        /// Gives what must be remembered of it, from the number of its unit if that has failed.
        note: Box<dyn Fn(Option<u64>) -> Change + Send>,
    },
    /// With whether all of the file has been read.
    Nothing { is_done: bool },
}

/// Fewer bytes where the file ends before.
fn read(file: &File, place: Range<u64>) -> io::Result<Vec<u8>> {
    let (mut bytes, mut filled) = (vec![0; place.end.saturating_sub(place.start) as usize], 0);
    while let count @ 1.. = file.read_at(&mut bytes[filled..], place.start + filled as u64)? {
        filled += count;
    }
    bytes.truncate(filled);
    Ok(bytes)
}

fn records<'a>(format: &'a Format, bytes: &'a [u8], is_settled: bool) -> impl Iterator<Item = Range<usize>> {
    format.records_in(bytes, is_settled).into_iter().flatten()
}

/// Whether these bytes would have no record even if their last line, or paragraph, were ended.
fn has_nothing_pending(format: &Format, bytes: &[u8]) -> bool {
    records(format, &[bytes, b"\n\n"].concat(), true).next().is_none()
}

fn has_line_end(bytes: &[u8]) -> bool {
    bytes.iter().any(|byte| b"\r\n".contains(byte))
}

/// The file up to the end of its first record, and where that starts; or else whether no record has begun.
fn beginning(file: &File, size: u64, format: &Format, is_settled: bool) -> io::Result<Result<(Vec<u8>, usize), bool>> {
    let mut bytes = Vec::new();
    for most in [USUAL_BEGINNING_BYTES, MAX_CUT_BYTES] {
        bytes = read(file, 0..size.min(most))?;
        let first = records(format, &bytes, is_settled && size <= most || most == MAX_CUT_BYTES && size > most).next();
        if let Some(first) = first {
            bytes.truncate(first.end);
            return Ok(Ok((bytes, first.start)));
        } else if size <= most {
            return Ok(Err(has_nothing_pending(format, &bytes)));
        }
    }
    // The decoder will say what is wrong with it.
    Ok(Ok((bytes, 0)))
}

/// Whether the file agrees with every mark, as far as it goes.
fn is_of(progress: &Progress, file: &File, size: u64) -> io::Result<bool> {
    for Mark { place, hash, is_one_line, .. } in progress.marks.iter().filter(|mark| mark.place.start < size) {
        let bytes = read(file, place.start..place.end.min(size))?;
        let differs =
            if place.end <= size { blake3::hash(&bytes) != *hash } else { *is_one_line && bytes.contains(&b'\n') };
        if differs {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The key under which the file's progress belongs, and that progress, unless the file is new.
fn recognise(
    app: &App,
    source: &Source,
    start: &[u8],
    file: &File,
    size: u64,
    store: &AppStore,
) -> Result<io::Result<(Key, Option<Progress>)>, Fault> {
    let furthest = |notes: Vec<(Vec<u8>, Progress)>| {
        let mut fitting = Vec::new();
        for note in notes {
            fitting.extend(is_of(&note.1, file, size)?.then_some(note));
        }
        Ok::<_, io::Error>(fitting.into_iter().max_by_key(|(_, progress)| (progress.offset, progress.failed_in)))
    };
    let prefix = notes::growing_files(&source.name, blake3::hash(start).as_bytes());
    let namesakes = store.notes(&prefix)?;
    let new_key = [&prefix[..], &(namesakes.len() as u64).to_be_bytes()].concat();
    if let Some(found) = furthest(namesakes).transpose() {
        return Ok(found.map(|(id, progress)| ([prefix, id].concat(), Some(progress))));
    }
    // A source that has left the app may be this one, under its old name.
    let is_of_another = |key: &[u8]| {
        app.sources
            .iter()
            .any(|other| other.name != source.name && key.starts_with(&[other.name.as_bytes(), &[0]].concat()))
    };
    let mut others: Vec<(Vec<u8>, Progress)> = store.notes(notes::GROWING_FILES)?;
    others.retain(|(key, progress)| {
        !is_of_another(key) && progress.marks.first().is_some_and(|first| first.place.end <= size)
    });
    Ok(furthest(others).map(|found| (new_key, found.map(|(_, progress)| Progress { failed_in: None, ..progress }))))
}

/// Unless the file `is_settled`, a quote that is open may yet close.
pub(crate) fn next(
    app: &App,
    source: &Source,
    Sighted { path, stat: sighted }: &Sighted,
    is_settled: bool,
    store: &AppStore,
) -> Result<Next, Fault> {
    let (format, undone) = (source.feed.format(), Ok(Next::Nothing { is_done: false }));
    let Some(file) = if_present(File::open(path)).doing("read", path)? else { return undone };
    let stat = Stat::of(&file.metadata().doing("look at", path)?);
    let is_settled = is_settled && stat == *sighted;
    let (start, preamble) = match beginning(&file, stat.size, format, is_settled).doing("read", path)? {
        Ok(found) => found,
        Err(is_done) => return Ok(Next::Nothing { is_done }),
    };
    let (key, known) = recognise(app, source, &start, &file, stat.size, store)?.doing("read", path)?;
    let mut before = known.unwrap_or_default();
    before.offset = before.offset.max(preamble as u64);
    if before.failed_in.is_some() || before.offset >= stat.size {
        return Ok(Next::Nothing { is_done: before.offset >= stat.size });
    }

    let end = stat.size.min(before.offset + MAX_CUT_BYTES);
    let mut bytes = [&start[..preamble], &read(&file, before.offset..end).doing("read", path)?].concat();
    // It may have been emptied and written anew since its start was read.
    if read(&file, 0..start.len() as u64).doing("read", path)? != start
        || !is_of(&before, &file, stat.size).doing("read", path)?
    {
        return undone;
    }
    let is_full = end < stat.size;
    let mut after = advance(&before, &bytes, preamble, records(format, &bytes, is_settled && !is_full));
    if after.records == before.records && is_full {
        after = advance(&before, &bytes, preamble, records(format, &bytes, true).take(1));
    }
    match after.records == before.records {
        true if !is_full => return Ok(Next::Nothing { is_done: is_settled && has_nothing_pending(format, &bytes) }),
        true => after.offset = end,
        false => bytes.truncate(preamble + (after.offset - before.offset) as usize),
    }
    let part = &bytes[preamble..];
    let identity = FileIdentity {
        inode: stat.inode,
        size: part.len() as u64,
        changed_at: stat.changed_at,
        digest: blake3::hash(part).into(),
    };
    let (offset, records_before) = (before.offset, before.records);
    let note = Box::new(move |failed_in: Option<u64>| {
        notes::put(key.clone(), &Progress { failed_in, ..if failed_in.is_some() { &before } else { &after }.clone() })
    });
    Ok(Next::Cut { cut: Arc::new(Cut { bytes, identity, offset, records_before }), is_full, note })
}

/// The progress after these records, which are in `bytes` behind the preamble.
fn advance(before: &Progress, bytes: &[u8], preamble: usize, records: impl Iterator<Item = Range<usize>>) -> Progress {
    let (mut after, mut records) = (before.clone(), records.peekable());
    let offset = |at: usize| before.offset + (at - preamble) as u64;
    while let Some(record) = records.next() {
        (after.records, after.offset) = (after.records + 1, offset(record.end));
        if after.records.is_power_of_two() || records.peek().is_none() {
            after.marks.retain(|mark| mark.record.is_power_of_two());
            let place = offset(record.start)..after.offset;
            after.marks.push(Mark {
                record: after.records,
                place,
                hash: blake3::hash(&bytes[record.clone()]).into(),
                is_one_line: !has_line_end(bytes[record].trim_ascii_end()),
            });
        }
    }
    after
}
