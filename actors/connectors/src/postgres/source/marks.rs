//! Tells the rows that have been read from those that have appeared since.
//!
//! A query has no key, and its rows may be updated. So a row is known by its rising value, and its content only decides
//! among the rows that have the same value.

use std::collections::HashMap;

use bincode::{Decode, Encode};

/// Two hashes of a row that has been read.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub(super) struct Mark {
    value: i64,
    content: i32,
    /// The row was seen to be missing. If it comes back as it was, it is not read again.
    pub(super) is_gone: bool,
}

impl Mark {
    pub(super) fn new(value: i64, content: i32) -> Self {
        Self { value, content, is_gone: false }
    }

    pub(super) fn gone(&self) -> Self {
        Self { is_gone: true, ..*self }
    }
}

/// Changes when a value comes or goes.
#[derive(Clone, Copy, Default, PartialEq, Encode, Decode)]
pub(super) struct Tally {
    pub(super) rows: i64,
    /// Of the upper halves of the values' hashes.
    pub(super) sum: i64,
}

impl Tally {
    pub(super) fn with(self, marks: &[Mark]) -> Self {
        let sum = marks.iter().map(|mark| mark.value >> 32).sum::<i64>();
        Self { rows: self.rows + marks.len() as i64, sum: self.sum + sum }
    }
}

#[derive(Default)]
pub(super) struct Comparison {
    /// For each row that is there now.
    pub(super) is_new: Vec<bool>,
    pub(super) unchanged: usize,
    pub(super) updated: usize,
    /// What is to be remembered of the values that are there now.
    pub(super) marks: Vec<Mark>,
    /// The known marks of all other values.
    pub(super) others: Vec<Mark>,
}

/// There is no answer where a value has more rows than before and some of its rows have changed.
pub(super) fn compare(known: Vec<Mark>, present: &[Mark]) -> Option<Comparison> {
    let mut comparison =
        Comparison { is_new: vec![false; present.len()], marks: present.to_vec(), ..Default::default() };
    let mut by_value = HashMap::<i64, (Vec<usize>, Vec<Mark>)>::new();
    for (position, mark) in present.iter().enumerate() {
        by_value.entry(mark.value).or_default().0.push(position);
    }
    for mark in known {
        by_value.get_mut(&mark.value).map_or(&mut comparison.others, |(_, known)| known).push(mark);
    }
    for (mut rows, mut known) in by_value.into_values() {
        rows.sort_by_key(|position| present[*position].content);
        known.sort_by_key(|mark| (mark.content, mark.is_gone));
        let mut known = known.into_iter().peekable();
        let mut missing = Vec::new();
        let mut strangers = Vec::new();
        for position in rows {
            let content = present[position].content;
            missing.extend(std::iter::from_fn(|| known.next_if(|mark| mark.content < content)));
            match known.next_if(|mark| mark.content == content) {
                Some(_) => comparison.unchanged += 1,
                None => strangers.push(position),
            }
        }
        let (gone, vanished): (Vec<Mark>, Vec<Mark>) = missing.into_iter().chain(known).partition(|mark| mark.is_gone);
        if vanished.is_empty() {
            strangers.iter().for_each(|position| comparison.is_new[*position] = true);
        } else {
            let deleted = vanished.get(strangers.len()..)?;
            comparison.updated += strangers.len();
            comparison.marks.extend(deleted.iter().map(Mark::gone));
        }
        comparison.marks.extend(gone);
    }
    Some(comparison)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is a row: its value, its content, and `-` if it is gone.
    fn marks(text: &str) -> Vec<Mark> {
        let mark = |word: &[u8]| Mark { value: word[0].into(), content: word[1].into(), is_gone: word.len() > 2 };
        text.split_whitespace().map(|word| mark(word.as_bytes())).collect()
    }

    #[test]
    fn a_row_is_new_only_where_no_known_one_accounts_for_it() {
        for (known, present, new) in [
            ("1a 3c", "1a 2b 3c", Some("2b")),
            ("1a 3c", "2b", Some("2b")),
            ("1a", "1b 1a 1a", Some("1b 1a")),
            ("1a 1b", "1x 1b", Some("")),
            ("1a 1b 1c", "1x", Some("")),
            ("1a-", "1a", Some("")),
            ("1a- 1c", "1b 1c", Some("1b")),
            ("1a", "1x 1b", None),
        ] {
            let rows = Vec::from_iter(present.split(' '));
            let found = compare(marks(known), &marks(present)).map(|comparison| {
                let again = compare(comparison.marks, &marks(present)).unwrap();
                assert_eq!(again.unchanged, rows.len());
                Vec::from_iter(rows.iter().zip(comparison.is_new).filter(|(_, is_new)| *is_new).map(|(row, _)| *row))
                    .join(" ")
            });
            assert_eq!(found.as_deref(), new, "{known}, and then {present}");
        }
    }
}
