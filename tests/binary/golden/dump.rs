//! Turns a site's database and files into text that is the same in every run.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;
use rocksdb::{DB, IteratorMode, Options};
use serde_json::Value;

use super::layouts::{JournalEntry, NatsAcks, UnitInFlight, describe, describe_value};
use super::{assert_golden, sorted_lines};
use crate::site::{Site, files_below};

pub(super) const APP_DATABASE: &str = "state/apps/app";

/// The text of one golden file, built section by section.
#[derive(Default)]
pub(super) struct Dump(String);

impl Dump {
    pub(super) fn section(&mut self, title: &str, text: &str) {
        self.0 += &format!("## {title}\n{}\n", masked(text));
    }

    /// Adds the sections of another dump, with a placeholder for the port that they name.
    pub(super) fn append(&mut self, other: Self, port: &str) {
        self.0 += &other.0.replace(&format!(" {port}"), " <port>");
    }

    /// Adds the app's database and all other files of the site.
    pub(super) fn site(&mut self, title: &str, site: &Site) {
        self.database(title, &site.path(APP_DATABASE), |key| !key.starts_with(b"s"));
        self.files(title, site);
    }

    pub(super) fn database(&mut self, title: &str, directory: &Path, is_wanted: impl Fn(&[u8]) -> bool) {
        let entries = read_database(directory).into_iter().filter(|entry| is_wanted(&entry.key));
        let line = |Entry { family, key, value }| {
            format!("{family} {}\n    {}", describe_key(&key), describe_value(&key, &value))
        };
        self.section(&format!("{title}: database"), &sorted_lines(entries.map(line)));
    }

    pub(super) fn files(&mut self, title: &str, site: &Site) {
        self.files_in(title, site, "");
    }

    pub(super) fn files_in(&mut self, title: &str, site: &Site, directory: &str) {
        let root = site.path("");
        let line = |path: PathBuf| {
            let name = path.strip_prefix(&root).unwrap().to_str().unwrap();
            let content = describe_file(name, &fs::read(&path).unwrap())?;
            let content = String::from_iter(content.iter().map(|line| format!("\n    {line}")));
            Some(format!("{name}{content}").replace(root.to_str().unwrap(), "<site>/"))
        };
        let lines = files_below(&site.path(directory)).into_iter().filter_map(line);
        self.section(&format!("{title}: files"), &sorted_lines(lines));
    }

    #[track_caller]
    pub(super) fn assert_golden(self, name: &str) {
        assert_golden(name, &(self.0.trim_end().to_owned() + "\n"));
    }
}

pub(super) struct Entry {
    pub(super) family: String,
    pub(super) key: Box<[u8]>,
    pub(super) value: Box<[u8]>,
}

pub(super) fn read_database(directory: &Path) -> Vec<Entry> {
    let options = Options::default();
    let families = DB::list_cf(&options, directory).unwrap();
    let database = DB::open_cf_for_read_only(&options, directory, &families, false).unwrap();
    let mut entries = Vec::new();
    for family in families {
        for found in database.iterator_cf(database.cf_handle(&family).unwrap(), IteratorMode::Start) {
            let (key, value) = found.unwrap();
            entries.push(Entry { family: family.clone(), key, value });
        }
    }
    entries
}

/// Two kinds of key end in an inode: those of a held-back file, and those of a taken file with an empty directory.
/// The key of a held total starts with its step's slot, which is random.
fn describe_key(key: &[u8]) -> String {
    let before_inode = &key[..key.len().saturating_sub(size_of::<u64>())];
    if key.starts_with(b"nH") || key.starts_with(b"nT") && before_inode.ends_with(b"\0\0") {
        format!("{}<inode>", before_inode.escape_ascii())
    } else if let Some(slot_and_subject) = key.strip_prefix(b"nV") {
        format!("nV<slot>{}", slot_and_subject[size_of::<u64>()..].escape_ascii())
    } else {
        key.escape_ascii().to_string()
    }
}

/// The lines to print below a file's name. Files of the test itself and of RocksDB give `None`.
fn describe_file(name: &str, bytes: &[u8]) -> Option<Vec<String>> {
    let matches = |pattern: &str| Regex::new(pattern).unwrap().is_match(name);
    if matches(r"^[^/]+$|^state/(lookups|apps/\w+)/(\d+\.\w+|CURRENT|IDENTITY|LOCK|LOG.*|MANIFEST.*|OPTIONS.*)$") {
        return None;
    }
    Some(if matches("/received/") {
        frames(bytes).into_iter().map(describe::<JournalEntry>).collect()
    } else if matches(r"\.acks$") {
        frames(bytes).into_iter().map(describe::<NatsAcks>).collect()
    } else if matches(r"\.running$") {
        units_in_flight(bytes)
    } else if matches(r"/\.staging/(stamp|(published/\w+/)?\d+(\.\w+)?(\.\d+)?(\.sent)?)$") && !matches("rejected") {
        vec![bytes.escape_ascii().to_string()]
    } else {
        Vec::new()
    })
}

/// Splits a file in which each value follows its length.
pub(super) fn frames(mut bytes: &[u8]) -> Vec<&[u8]> {
    let mut frames = Vec::new();
    while let Some((length, rest)) = bytes.split_first_chunk() {
        let (frame, rest) = rest.split_at(u64::from_le_bytes(*length) as usize);
        frames.push(frame);
        bytes = rest;
    }
    frames
}

fn units_in_flight(bytes: &[u8]) -> Vec<String> {
    const SLOT_BYTES: usize = 4224;
    let describe_slot = |slot: &[u8]| {
        let (length, rest) = slot.split_first_chunk().unwrap();
        let length = usize::from(u16::from_le_bytes(*length));
        (length > 0).then(|| describe::<UnitInFlight>(&rest[..length]))
    };
    bytes.chunks(SLOT_BYTES).filter_map(describe_slot).collect()
}

/// Replaces ports and random identities with placeholders.
pub(super) fn masked(text: &str) -> String {
    let masks = [
        (r"127\.0\.0\.1:\d+", "127.0.0.1:<port>"),
        (r"\b[0-9a-f]{32}\b", "<id>"),
        (r"(np[gk]\\x00)[0-9a-f]{16}", "$1<id>"),
        (r"(\.millrace-lock-)\w+", "$1<id>"),
    ];
    replace_all(text, &masks)
}

/// Applies each pair of a regular expression and its replacement in turn.
pub(super) fn replace_all(text: &str, masks: &[(&str, &str)]) -> String {
    let replace =
        |text: String, (pattern, mask): &(&str, &str)| Regex::new(pattern).unwrap().replace_all(&text, *mask).into();
    masks.iter().fold(text.to_owned(), replace)
}

/// One line for each leaf of a JSON value, such as `.writers[][] = <number>`. The fields in `varying` hide their text.
pub(super) fn json_leaves(path: &str, value: &Value, varying: &[&str]) -> Vec<String> {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            fields.iter().flat_map(|(name, field)| json_leaves(&format!("{path}.{name}"), field, varying)).collect()
        }
        Value::Array(items) if !items.is_empty() => {
            items.iter().flat_map(|item| json_leaves(&format!("{path}[]"), item, varying)).collect()
        }
        Value::Number(_) => vec![format!("{path} = <number>")],
        Value::String(_) if varying.iter().any(|field| path.ends_with(field)) => vec![format!("{path} = <text>")],
        _ => vec![format!("{path} = {value}")],
    }
}
