//! Tells headers and trailers from records that `records` does not lead to, where no grammar says which is which.
//! A header stands before the records and a trailer behind them, each once, and neither is made of records.

use std::collections::BTreeSet;

use super::condition::children;
use super::element::{Element, Tag, head};

/// Of the file, or of one element that holds records.
const MAX_SIBLINGS: usize = 1024;

/// An element that may be a header or a trailer.
#[derive(Clone)]
pub(super) struct Unlisted {
    pub(super) at: usize,
    pub(super) path: Vec<Tag>,
}

impl Unlisted {
    pub(super) fn refusal(&self, why: &str) -> String {
        let path = Vec::from_iter(self.path.iter().map(Tag::to_string)).join(".");
        format!(
            "at byte {}, the element {path} is outside `records`, and {why}; \
             add it to `records` after a `|`, or if it has no records to `skip`",
            self.at
        )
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
    pub(super) fn records(&mut self) -> Result<(), String> {
        self.has_records = true;
        self.trailer.as_ref().map_or(Ok(()), |trailer| Err(trailer.refusal("stands between them")))
    }

    /// A list in here has a record with this tag.
    pub(super) fn record_tag(&mut self, tag: Tag) {
        if self.record_tags.len() < MAX_SIBLINGS {
            self.record_tags.insert(tag);
        }
    }

    pub(super) fn other(&mut self, unlisted: Unlisted, whole: &Element, bytes: &[u8]) -> Result<(), String> {
        if !self.seen.insert(whole.tag) {
            return Err(unlisted.refusal("comes a second time"));
        } else if self.seen.len() > MAX_SIBLINGS {
            return Err(unlisted.refusal(&format!("is past the limit of {MAX_SIBLINGS} such elements")));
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

    pub(super) fn finish(&self) -> Result<(), String> {
        match self.possible_lists.iter().find(|(_, tag)| self.record_tags.contains(tag)) {
            Some((unlisted, _)) => Err(unlisted.refusal("holds elements with the tag of a record")),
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
