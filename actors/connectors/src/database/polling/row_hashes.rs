//! Distinguishes the rows that have been read from rows that have appeared since.
//!
//! A query has no key, and its rows may be updated. So a row is identified by its rising value. Its content only
//! decides between rows with the same value.

use std::collections::HashMap;

use bincode::{Decode, Encode};

/// The hashes of a row that has been read: of its rising value, and of its whole content.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub(crate) struct RowHash {
    value: i64,
    content: i32,
    /// The row was missing at a later comparison. If it comes back unchanged, it is not read again.
    pub(super) is_deleted: bool,
}

impl RowHash {
    pub(crate) fn new(value: i64, content: i32) -> Self {
        Self { value, content, is_deleted: false }
    }

    pub(super) fn gone(&self) -> Self {
        Self { is_deleted: true, ..*self }
    }
}

/// The checksum of a range. It changes when a rising value is added or removed.
#[derive(Clone, Copy, Default, PartialEq, Encode, Decode)]
pub(crate) struct Checksum {
    pub(crate) rows: i64,
    /// The sum of the upper 32 bits of the values' hashes.
    pub(crate) sum: i64,
}

impl Checksum {
    pub(crate) fn with(self, hashes: &[RowHash]) -> Self {
        let sum = hashes.iter().map(|hash| hash.value >> 32).sum::<i64>();
        Self { rows: self.rows + hashes.len() as i64, sum: self.sum + sum }
    }
}

#[derive(Default)]
pub(super) struct Comparison {
    /// One flag for each row that exists now.
    pub(super) is_new: Vec<bool>,
    pub(super) unchanged: usize,
    pub(super) updated: usize,
    /// The hashes to store for the values that exist now.
    pub(super) hashes: Vec<RowHash>,
    /// The stored hashes of all other values.
    pub(super) others: Vec<RowHash>,
}

/// Returns `None` if a value has more rows than before and some of its rows have changed, because the new rows then
/// cannot be identified.
pub(super) fn compare(known: Vec<RowHash>, present: &[RowHash]) -> Option<Comparison> {
    let mut comparison =
        Comparison { is_new: vec![false; present.len()], hashes: present.to_vec(), ..Default::default() };
    let mut by_value = HashMap::<i64, (Vec<usize>, Vec<RowHash>)>::new();
    for (position, hash) in present.iter().enumerate() {
        by_value.entry(hash.value).or_default().0.push(position);
    }
    for hash in known {
        by_value.get_mut(&hash.value).map_or(&mut comparison.others, |(_, known)| known).push(hash);
    }
    for (mut rows, mut known) in by_value.into_values() {
        rows.sort_by_key(|position| present[*position].content);
        known.sort_by_key(|hash| (hash.content, hash.is_deleted));
        let mut known = known.into_iter().peekable();
        let mut missing = Vec::new();
        let mut unknown = Vec::new();
        for position in rows {
            let content = present[position].content;
            missing.extend(std::iter::from_fn(|| known.next_if(|hash| hash.content < content)));
            match known.next_if(|hash| hash.content == content) {
                Some(_) => comparison.unchanged += 1,
                None => unknown.push(position),
            }
        }
        let (gone, vanished): (Vec<RowHash>, Vec<RowHash>) =
            missing.into_iter().chain(known).partition(|hash| hash.is_deleted);
        if vanished.is_empty() {
            unknown.iter().for_each(|position| comparison.is_new[*position] = true);
        } else {
            let deleted = vanished.get(unknown.len()..)?;
            comparison.updated += unknown.len();
            comparison.hashes.extend(deleted.iter().map(RowHash::gone));
        }
        comparison.hashes.extend(gone);
    }
    Some(comparison)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is a row: its value, its content, and `-` if it is gone.
    fn hashes(text: &str) -> Vec<RowHash> {
        let hash = |word: &[u8]| RowHash { value: word[0].into(), content: word[1].into(), is_deleted: word.len() > 2 };
        text.split_whitespace().map(|word| hash(word.as_bytes())).collect()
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
            let found = compare(hashes(known), &hashes(present)).map(|comparison| {
                let again = compare(comparison.hashes, &hashes(present)).unwrap();
                assert_eq!(again.unchanged, rows.len());
                Vec::from_iter(rows.iter().zip(comparison.is_new).filter(|(_, is_new)| *is_new).map(|(row, _)| *row))
                    .join(" ")
            });
            assert_eq!(found.as_deref(), new, "{known}, and then {present}");
        }
    }
}
