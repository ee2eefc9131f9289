//! Turns declared options into a JSON Schema, for completion and help in editors.

use serde_json::{Map, Value, json};

use crate::{Kind, Opt};

const PARAMETER: &str = r"\$\{";

/// Collects the definitions that the schemas which it makes refer to.
#[derive(Default)]
pub struct SchemaWriter {
    pub definitions: Map<String, Value>,
}

impl SchemaWriter {
    pub fn schema_of(&mut self, kind: &Kind) -> Value {
        match kind {
            // Nothing in an app file is guessed, so what YAML takes for a number or for null is text too.
            Kind::Text => json!({ "type": ["string", "number", "boolean", "null"] }),
            Kind::Number => spelled(&["number", "string"], "[0-9.e-]+"),
            Kind::Flag => spelled(&["boolean", "string"], "true|false"),
            Kind::Duration => spelled(&["string"], "[0-9]+ *(ms|s|m|h|d)"),
            Kind::Size => spelled(&["string"], "[0-9]+ *([KMGTkmgt][Ii])?[Bb]"),
            Kind::Choice(words) => choice(words.words()),
            Kind::List(entry) => json!({ "type": ["array", "null"], "items": self.schema_of(entry) }),
            Kind::OneOrMore(entry) => json!({ "anyOf": [self.schema_of(entry), self.schema_of(&Kind::List(entry))] }),
            Kind::Either(one, other) => json!({ "anyOf": [self.schema_of(one), self.schema_of(other)] }),
            Kind::Named(value) => json!({ "type": ["object", "null"], "additionalProperties": self.schema_of(value) }),
            Kind::Map(options) => self.map(options),
            Kind::Joined(options) => self.map(&options()),
            Kind::Variant(options) => {
                let options = options();
                let mut with_options = self.map(&options);
                with_options["maxProperties"] = 1.into();
                json!({ "anyOf": [choice(options.iter().map(|option| option.name).collect()), with_options] })
            }
            Kind::Defined(name, kind) => {
                if !self.definitions.contains_key(*name) {
                    // Entered first, so that a kind may refer to itself.
                    self.definitions.insert((*name).to_owned(), Value::Null);
                    self.definitions[*name] = self.schema_of(kind);
                }
                json!({ "allOf": [{ "$ref": format!("#/definitions/{name}") }] })
            }
        }
    }

    fn map(&mut self, options: &[Opt]) -> Value {
        let properties = Map::from_iter(options.iter().map(|option| (option.name.to_owned(), self.property(option))));
        json!({ "type": ["object", "null"], "properties": properties, "additionalProperties": false })
    }

    fn property(&mut self, option: &Opt) -> Value {
        let mut schema = self.schema_of(&option.kind);
        schema["description"] = option.help.into();
        if let Some(default) = option.default {
            // Without quotes, a default such as a comma or a space would look like a part of the sentence.
            let quote = if default.contains(char::is_alphanumeric) { "" } else { "'" };
            schema["description"] = format!("{} Default: {quote}{default}{quote}.", option.help).into();
            schema["default"] = default.into();
        }
        schema
    }
}

fn spelled(types: &[&str], pattern: &str) -> Value {
    json!({ "type": types, "pattern": format!("^({pattern})$|{PARAMETER}") })
}

fn choice(words: Vec<&str>) -> Value {
    json!({ "anyOf": [{ "enum": words }, { "type": "string", "pattern": PARAMETER }] })
}
