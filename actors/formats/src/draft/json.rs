//! Finds the records of a JSON file, and the paths of their values.

use std::collections::HashMap;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{Column, DraftError, MAX_RECORDS, Sample, yaml_text};
use crate::json::{DOCUMENT_INPUT, LINES_INPUT, RECORDS};
use crate::schema::field_options::{MAX_COLUMNS, PATH};

/// A value that is nested more deeply becomes a text field that holds JSON.
const MAX_DEPTH: usize = 4;

/// An object's members in their order. Numbers stay as they are written.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

/// The path of a member. `None` if its name cannot be written in a path.
fn member_path(path: &str, name: &str) -> Option<String> {
    let step = if name.contains(['.', '[', ']']) { format!("\"{name}\"") } else { name.to_owned() };
    (!name.is_empty() && !name.contains('"')).then(|| if path.is_empty() { step } else { format!("{path}.{step}") })
}

fn flatten(Members(members): &Members, path: &str, depth: usize, visit: &mut impl FnMut(String, String)) {
    for (path, json) in members.iter().filter_map(|(name, json)| Some((member_path(path, name)?, json.get()))) {
        match serde_json::from_str(json) {
            Ok(inner) if depth < MAX_DEPTH => flatten(&inner, &path, depth + 1, visit),
            _ if json == "null" => visit(path, String::new()),
            _ => visit(path, serde_json::from_str(json).unwrap_or_else(|_| json.to_owned())),
        }
    }
}

fn columns(records: &[Members]) -> Vec<Column> {
    let mut columns = Vec::new();
    let mut positions = HashMap::new();
    let mut add = |path: String, value| {
        if !positions.contains_key(&path) && columns.len() <= MAX_COLUMNS {
            positions.insert(path.clone(), columns.len());
            columns.push(Column {
                label: path.clone(),
                place: Some((PATH.name, yaml_text(&path))),
                values: Vec::new(),
            });
        }
        positions.get(&path).into_iter().zip([value]).for_each(|(at, value)| columns[*at].values.push(value));
    };
    records.iter().take(MAX_RECORDS).for_each(|record| flatten(record, "", 1, &mut add));
    columns
}

/// The longest list of objects in a document, and the path to it.
fn longest_list<'a>(json: &'a str, path: String, depth: usize) -> Option<(String, Vec<Members<'a>>)> {
    if let Ok(records) = serde_json::from_str::<Vec<Members>>(json) {
        return (!records.is_empty()).then_some((path, records));
    }
    let Members(members) = serde_json::from_str(json).ok().filter(|_| depth < MAX_DEPTH)?;
    let lists =
        members.into_iter().filter_map(|(name, json)| longest_list(json.get(), member_path(&path, &name)?, depth + 1));
    lists.max_by_key(|(_, records)| records.len())
}

/// Returns `None` if the text starts like JSON but is something else.
pub(super) fn find(text: &str, is_whole: bool) -> Result<Option<Sample>, DraftError> {
    let lines = Vec::from_iter(text.lines().filter(|line| !line.trim().is_empty()).take(MAX_RECORDS));
    let objects = Vec::from_iter(lines.iter().filter_map(|line| serde_json::from_str::<Members>(line).ok()));
    let (format, options, records) = match longest_list(text, String::new(), 0) {
        Some((path, records)) => {
            (DOCUMENT_INPUT.name, Vec::from_iter((!path.is_empty()).then(|| (RECORDS.name, yaml_text(&path)))), records)
        }
        None if 2 * objects.len() >= lines.len() => (LINES_INPUT.name, Vec::new(), objects),
        None => {
            return match serde_json::from_str::<&RawValue>(text) {
                Ok(_) => Err(DraftError::NoJsonList),
                Err(error) if error.is_eof() && !is_whole => Err(DraftError::JsonTooLarge),
                Err(error) if text.trim_start().starts_with('{') => Err(DraftError::InvalidJson(error)),
                Err(_) => Ok(None),
            };
        }
    };
    match columns(&records) {
        columns if columns.is_empty() => Err(DraftError::EmptyJsonObjects),
        columns => Ok(Some(Sample { format, is_delimited: false, options, columns, notes: Vec::new() })),
    }
}
