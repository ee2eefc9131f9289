//! Tells headers and trailers from records that `records` does not lead to, where no grammar says which is which.
//! A header stands before the records and a trailer behind them, each once, and neither is made of records.

use std::collections::BTreeSet;

use super::condition::children;
use super::element::{Element, Tag, head};
use super::error::{FramingError, SignOfRecords};

/// Of the file, or of one element that holds records.
pub(super) const MAX_SIBLINGS: usize = 1024;

/// An element that may be a header or a trailer.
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

/// What the file, or one element that holds records, has had beside them so far.
#[derive(Default)]
pub(super) struct Siblings {
    seen: BTreeSet<Tag>,
    has_records: bool,
    trailer: Option<Unlisted>,
    record_tags: BTreeSet<Tag>,
    /// Those that hold nothing but structures, each with the tag of the first.
    possible_lists: Vec<(Unlisted, Tag)>,
}

impl Siblings {
    /// A record comes, or an element that holds some.
    pub(super) fn note_records(&mut self) -> Result<(), FramingError> {
        self.has_records = true;
        self.trailer.as_ref().map_or(Ok(()), |trailer| Err(trailer.error(SignOfRecords::BetweenRecords)))
    }

    /// A list in here has a record with this tag.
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

/// Whether these elements hold no value at any depth, as an empty list does.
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
