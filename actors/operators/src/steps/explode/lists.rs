//! Splits one record's lists into their elements.

use std::borrow::Cow;
use std::collections::BTreeMap;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use millrace_formats::Field;
use millrace_formats::value::excerpt;
use serde_json::value::RawValue;

use super::{Explode, MAX_ELEMENTS};

/// One field's text in each element.
type Elements<'t> = Vec<Option<Cow<'t, str>>>;

/// Why a record's lists cannot be split. `list` is the expression that gave the list.
#[derive(Debug, thiserror::Error)]
pub(super) enum ListError {
    #[error("{list}: `{excerpt}` is not a JSON list; for other lists, give `separator`")]
    NotJson { list: String, excerpt: String },
    #[error("{list} is past the limit of {MAX_ELEMENTS} elements")]
    TooLong { list: String },
    #[error("one list has {one} elements and another {other}")]
    UnequalLengths { one: usize, other: usize },
    #[error("in entry {entry}, one list has {one} elements and another {other}")]
    UnequalInnerLengths { entry: usize, one: usize, other: usize },
    #[error("no element of {list} has any of the names in `into`")]
    NoKnownMember { list: String },
}

/// A JSON value as a CSV file would have it. Lists and objects stay JSON, for a further step.
fn text_of(value: &RawValue) -> Result<Cow<'_, str>, serde_json::Error> {
    Ok(match value.get() {
        "null" => Cow::Borrowed(""),
        quoted if quoted.starts_with('"') => Cow::Owned(serde_json::from_str(quoted)?),
        other => Cow::Borrowed(other),
    })
}

/// Returns the member `name` of each element. An element that is not an object is returned whole, if `is_only` says
/// that no other field reads this list.
fn json_elements<'t>(list: &'t str, name: &str, is_only: bool) -> Result<Vec<Option<Cow<'t, str>>>, serde_json::Error> {
    let text = |element: &'t RawValue| match element.get().starts_with('{') {
        true => {
            serde_json::from_str::<BTreeMap<String, &RawValue>>(element.get())?.remove(name).map(text_of).transpose()
        }
        false => is_only.then(|| text_of(element)).transpose(),
    };
    serde_json::from_str::<Vec<&RawValue>>(list)?.into_iter().map(text).collect()
}

impl Explode {
    /// For each field, its text in each element.
    pub(super) fn elements<'t>(&self, lists: &'t [ArrayRef], row: usize) -> Result<Vec<Elements<'t>>, ListError> {
        let of_field = |(at, (field, _)): (usize, &(Field, _))| {
            let expression = &self.lists[at % lists.len()];
            let list = lists[at % lists.len()].as_string_view();
            let elements = match &self.separator {
                _ if list.is_null(row) || list.value(row).is_empty() => Vec::new(),
                Some(separator) => {
                    list.value(row).split(separator).take(MAX_ELEMENTS + 1).map(|text| Some(text.into())).collect()
                }
                None => {
                    json_elements(list.value(row), &field.name, lists.len() == self.fields.len()).map_err(|_| {
                        ListError::NotJson {
                            list: expression.text().to_owned(),
                            excerpt: excerpt(list.value(row)).to_string(),
                        }
                    })?
                }
            };
            match elements.len() {
                ..=MAX_ELEMENTS => Ok(elements),
                _ => Err(ListError::TooLong { list: expression.text().to_owned() }),
            }
        };
        let all: Vec<Vec<_>> = self.fields.iter().enumerate().map(of_field).collect::<Result<_, _>>()?;
        let mut lengths = all.iter().map(Vec::len).filter(|length| *length > 0);
        match lengths.next().and_then(|first| Some((first, lengths.find(|other| *other != first)?))) {
            Some((one, other)) => Err(ListError::UnequalLengths { one, other }),
            None if all.iter().any(|elements| !elements.is_empty()) && all.iter().flatten().all(Option::is_none) => {
                Err(ListError::NoKnownMember { list: self.lists[0].text().to_owned() })
            }
            None => {
                let deepest = self.levels.iter().copied().max().unwrap_or(1);
                (1..deepest).try_fold(all, |lists, level| self.inner_elements(&lists, level))
            }
        }
    }

    /// Splits the lists inside the elements. A field that has no list at this level is repeated for each entry of the
    /// others.
    fn inner_elements<'t>(&self, lists: &[Elements<'t>], level: usize) -> Result<Vec<Elements<'t>>, ListError> {
        let mut inner = vec![Elements::new(); lists.len()];
        for at in 0..lists.iter().map(Vec::len).max().unwrap_or(0) {
            let split = |(list, levels): (&Elements<'t>, &usize)| -> Option<Elements<'t>> {
                let &Cow::Borrowed(text) = list.get(at)?.as_ref()? else { return None };
                let parts = text.split(Field::LIST_MARKS[level]).map(|part| Some(part.into()));
                (*levels > level && !text.is_empty()).then(|| parts.take(MAX_ELEMENTS + 1).collect())
            };
            let parts = Vec::from_iter(lists.iter().zip(&self.levels).map(split));
            let count = parts.iter().flatten().map(Vec::len).max().unwrap_or(1);
            if let Some(shorter) = parts.iter().flatten().find(|parts| parts.len() != count) {
                return Err(ListError::UnequalInnerLengths { entry: at + 1, one: count, other: shorter.len() });
            } else if inner[0].len() + count > MAX_ELEMENTS {
                return Err(ListError::TooLong { list: self.lists[0].text().to_owned() });
            }
            for ((inner, parts), list) in inner.iter_mut().zip(parts).zip(lists) {
                inner.extend(parts.unwrap_or_else(|| vec![list.get(at).cloned().flatten(); count]));
            }
        }
        Ok(inner)
    }
}
