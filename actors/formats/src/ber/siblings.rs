//! Guards against losing records that `records` does not lead to, where no grammar says what an element is.
//!
//! An element beside the records is skipped only if it can be a header or a trailer: it comes before or after all
//! records, it comes once, and it does not hold elements that look like records.

use std::collections::BTreeSet;

use super::condition::children;
use super::element::{Element, Tag, head};
use super::error::{FramingError, SignOfRecords};

/// The most elements beside the records, at the top of the file or in one container.
pub(super) const MAX_SIBLINGS: usize = 1024;

/// An element that neither `records` nor `skip` lists. It may be a header or a trailer.
#[derive(Clone, Debug)]
pub(super) struct Unlisted {
    pub(super) at: usize,
    pub(super) path: Vec<Tag>,
}

impl Unlisted {
    /// Such as `A1.A4`.
    pub(super) fn path_in_tags(&self) -> String {
        Vec::from_iter(self.path.iter().map(Tag::to_string)).join(".")
    }

    pub(super) fn error(&self, sign: SignOfRecords) -> FramingError {
        FramingError::UnlistedRecords { element: self.clone(), sign }
    }
}

/// The elements seen so far beside the records, at the top of the file or in one container.
#[derive(Default)]
pub(super) struct Siblings {
    seen: BTreeSet<Tag>,
    has_records: bool,
    trailer: Option<Unlisted>,
    record_tags: BTreeSet<Tag>,
    /// The elements that hold only structures, each with the tag of its first structure.
    possible_lists: Vec<(Unlisted, Tag)>,
}

impl Siblings {
    /// Notes a record, or an element that holds records.
    pub(super) fn note_records(&mut self) -> Result<(), FramingError> {
        self.has_records = true;
        self.trailer.as_ref().map_or(Ok(()), |trailer| Err(trailer.error(SignOfRecords::BetweenRecords)))
    }

    /// Notes that a list at this level has a record with this tag.
    pub(super) fn note_record_tag(&mut self, tag: Tag) {
        if self.record_tags.len() < MAX_SIBLINGS {
            self.record_tags.insert(tag);
        }
    }

    pub(super) fn note_other(&mut self, unlisted: Unlisted, whole: &Element, bytes: &[u8]) -> Result<(), FramingError> {
        if !self.seen.insert(whole.tag) {
            return Err(unlisted.error(SignOfRecords::Repeated));
        } else if self.seen.len() > MAX_SIBLINGS {
            return Err(unlisted.error(SignOfRecords::TooManySiblings));
        }
        let inside = || children(&bytes[..whole.content.end], whole.content.start);
        if let Some(first) = inside().next().filter(|_| inside().all(|child| child.is_constructed)) {
            self.possible_lists.push((unlisted.clone(), first.tag));
        }
        if self.has_records {
            self.trailer.get_or_insert(unlisted);
        }
        Ok(())
    }

    pub(super) fn finish(&self) -> Result<(), FramingError> {
        match self.possible_lists.iter().find(|(_, tag)| self.record_tags.contains(tag)) {
            Some((unlisted, _)) => Err(unlisted.error(SignOfRecords::HasRecordTag)),
            None => Ok(()),
        }
    }
}

/// Whether these elements hold no value at any depth, like an empty list.
pub(super) fn hold_no_value(mut bytes: &[u8]) -> bool {
    loop {
        match (bytes, head(bytes)) {
            ([], _) => return true,
            ([0, 0, rest @ ..], _) => bytes = rest,
            (_, Ok(head)) if head.is_constructed => bytes = &bytes[head.size..],
            _ => return false,
        }
    }
}
