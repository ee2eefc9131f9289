//! The kinds of value that an app file has. A parameter may stand for any single one.

use serde_json::{Map, Value, json};

/// Keys, each with its kind and its help.
pub(super) type Options = Vec<(&'static str, Value, &'static str)>;

const PARAMETER: &str = r"\$\{";

/// Nothing in an app file is guessed, so what YAML takes for a number or for null is text too.
pub(super) fn text() -> Value {
    json!({ "type": ["string", "number", "boolean", "null"] })
}

fn spelled(kinds: &[&str], pattern: &str) -> Value {
    json!({ "type": kinds, "pattern": format!("^({pattern})$|{PARAMETER}") })
}

pub(super) fn number() -> Value {
    spelled(&["number", "string"], "[0-9.e-]+")
}

pub(super) fn flag() -> Value {
    spelled(&["boolean", "string"], "true|false")
}

pub(super) fn duration() -> Value {
    spelled(&["string"], "[0-9]+ *(ms|s|m|h|d)")
}

pub(super) fn size() -> Value {
    spelled(&["string"], "[0-9]+ *([KMGTkmgt][Ii])?[Bb]")
}

pub(super) fn choice(words: &[&str]) -> Value {
    json!({ "anyOf": [{ "enum": words }, { "type": "string", "pattern": PARAMETER }] })
}

pub(super) fn list(entry: Value) -> Value {
    json!({ "type": ["array", "null"], "items": entry })
}

pub(super) fn either(one: Value, other: Value) -> Value {
    json!({ "anyOf": [one, other] })
}

pub(super) fn text_or(other: Value) -> Value {
    either(text(), other)
}

pub(super) fn one_or_more(entry: Value) -> Value {
    either(entry.clone(), list(entry))
}

pub(super) fn texts() -> Value {
    one_or_more(text())
}

/// A map whose keys the user chooses.
pub(super) fn named(value: Value) -> Value {
    json!({ "type": ["object", "null"], "additionalProperties": value })
}

pub(super) fn map(options: Options) -> Value {
    let described = |(key, mut kind, help): (&str, Value, &str)| {
        kind["description"] = help.into();
        (key.to_owned(), kind)
    };
    json!({ "type": ["object", "null"], "properties": Map::from_iter(options.into_iter().map(described)), "additionalProperties": false })
}

/// One of these names, alone or as the one key of a map.
pub(super) fn variant(options: Options) -> Value {
    let names = Vec::from_iter(options.iter().map(|(name, ..)| *name));
    let mut with_options = map(options);
    with_options["maxProperties"] = 1.into();
    either(choice(&names), with_options)
}

pub(super) fn defined(name: &str) -> Value {
    json!({ "allOf": [{ "$ref": format!("#/definitions/{name}") }] })
}
