//! Replaces or adds one value of a record.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

use super::path::checked_steps;
use crate::input::editing::{FieldEditError, range_in, replaced};
use crate::{Field, Type};

/// A number keeps its digits as they are written.
fn as_json(field: &Field, value: &str) -> String {
    let is_json = !value.contains(['\n', '\r']) && serde_json::from_str::<&RawValue>(value).is_ok();
    match value {
        "" => "null".to_owned(),
        _ if is_json && field.ty != Type::Text => value.to_owned(),
        _ => Value::from(value).to_string(),
    }
}

pub(super) fn with_value(record: &[u8], field: &Field, value: &str) -> Result<Vec<u8>, FieldEditError> {
    let not_found =
        |error: serde_json::Error| FieldEditError::NotFound(format!("its JSON does not lead there: {error}"));
    let steps = checked_steps(field);
    let mut found = serde_json::from_slice::<&RawValue>(record).map_err(not_found)?.get();
    for (at, step) in steps.iter().enumerate() {
        if found.starts_with('[') {
            let entries: Vec<&RawValue> = serde_json::from_str(found).map_err(not_found)?;
            let entry = step.parse::<usize>().ok().and_then(|position| entries.get(position).copied());
            found = entry.ok_or_else(|| FieldEditError::NotFound(format!("a list has no entry {step}")))?.get();
            continue;
        }
        let members: BTreeMap<String, &RawValue> = serde_json::from_str(found).map_err(not_found)?;
        let Some(member) = members.get(step).copied() else {
            let named = |name: &String, value: String| format!("{}:{value}", Value::from(name.as_str()));
            let inner = steps[at + 1..]
                .iter()
                .rfold(as_json(field, value), |inner, name| format!("{{{}}}", named(name, inner)));
            let added = named(step, inner) + if members.is_empty() { "" } else { "," };
            let after_brace = range_in(record, found.as_bytes()).start + 1;
            return Ok(replaced(record, after_brace..after_brace, added.as_bytes()));
        };
        found = member.get();
    }
    Ok(replaced(record, range_in(record, found.as_bytes()), as_json(field, value).as_bytes()))
}
