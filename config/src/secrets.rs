//! Keeps text from the environment, and passwords, out of messages.
//!
//! The environment belongs to the process, and so does the list of what has been taken from it.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::{LazyLock, PoisonError, RwLock};

use regex::{Captures, Regex};

pub(crate) const MASK: &str = "***";
/// A shorter text stands in too many messages by chance, and so does a number or a date below the second length.
const DISTINCT_TEXT_BYTES: usize = 6;
const DISTINCT_NUMBER_BYTES: usize = 12;
/// A shorter word counts as a part of a secret only where it is a whole word there too.
const DISTINCT_WORD_BYTES: usize = 3;
const QUOTES: [char; 3] = ['`', '\'', '"'];

/// Longest first, so that none is cut up by one that it contains.
static TAKEN: RwLock<Vec<Secret>> = RwLock::new(Vec::new());

pub(crate) struct Secret {
    text: String,
    /// The ways in which a message may spell it. Empty where a match would most likely be chance.
    spellings: Vec<String>,
    shown: String,
}

impl Secret {
    pub(crate) fn new(text: &str, shown: String) -> Self {
        let text = text.trim().to_owned();
        let shortest = if text.contains(char::is_alphabetic) { DISTINCT_TEXT_BYTES } else { DISTINCT_NUMBER_BYTES };
        let debug = format!("{text:?}");
        let mut spellings =
            vec![debug[1..debug.len() - 1].to_owned(), text.replace('\'', "''"), text.clone(), text.to_lowercase()];
        spellings.dedup();
        spellings.retain(|_| text.len() >= shortest);
        Self { text, spellings, shown }
    }

    fn hide_whole<'a>(&self, mut message: Cow<'a, str>) -> Cow<'a, str> {
        for spelling in &self.spellings {
            if message.contains(spelling) {
                message = message.replace(spelling, &self.shown).into();
            }
        }
        message
    }

    /// Hides each word of it that stands in quotes, since a message may quote a value in part or cut short.
    fn hide_words(&self, message: &str) -> String {
        static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\{\w+\}|[\p{L}\p{N}]+").expect("it is valid"));
        let Some((start, end)) = message.find(QUOTES).zip(message.rfind(QUOTES)) else { return message.to_owned() };
        let secret = self.text.to_lowercase();
        let quoted = WORD.replace_all(&message[start..end], |found: &Captures| {
            let word = found[0].to_lowercase();
            let is_part = match word.len() {
                DISTINCT_WORD_BYTES.. => secret.contains(&word),
                _ => secret.split(|c: char| !c.is_alphanumeric()).any(|own| own == word),
            };
            if is_part { self.shown.clone() } else { found[0].to_owned() }
        });
        [&message[..start], &*quoted, &message[end..]].concat()
    }

    /// For a mistake at the very place of this secret.
    pub(crate) fn hide_in_problem(&self, message: &mut String, help: &mut String) {
        *message = self.hide_words(&self.hide_whole(message.as_str().into()));
        // A help quotes the names of options, which a long value such as a URL may well contain.
        *help = match self.spellings.is_empty() {
            true => self.hide_words(help),
            false => self.hide_whole(help.as_str().into()).into_owned(),
        };
    }
}

/// The value of a variable. From now on messages have `${name}` in its place.
pub fn from_environment(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    let mut taken = TAKEN.write().unwrap_or_else(PoisonError::into_inner);
    if !value.trim().is_empty() && taken.iter().all(|secret| secret.text != value.trim()) {
        taken.push(Secret::new(&value, format!("${{{name}}}")));
        taken.sort_by_key(|secret| Reverse(secret.text.len()));
    }
    Some(value)
}

/// A name stands in routes, paths and metrics, so messages show it too.
pub(crate) fn publish(name: &str) {
    let mut taken = TAKEN.write().unwrap_or_else(PoisonError::into_inner);
    taken.iter_mut().filter(|secret| secret.text == name).for_each(|secret| secret.spellings.clear());
}

/// For a mistake in a value that has this parameter, which may be or contain text from the environment.
pub(crate) fn hide_parameter(parameter: &str, message: &mut String, help: &mut String) {
    for secret in TAKEN.read().unwrap_or_else(PoisonError::into_inner).iter() {
        if parameter.contains(&secret.text) {
            secret.hide_in_problem(message, help);
        }
    }
}

/// A message with `${NAME}` in place of what a file has taken from the environment, and without passwords in URLs.
pub fn conceal(message: &str) -> Cow<'_, str> {
    static LOGIN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"(://[^\s"/:]*:)[^\s"]+@"#).expect("it is valid"));
    let taken = TAKEN.read().unwrap_or_else(PoisonError::into_inner);
    let message = taken.iter().fold(message.into(), |message, secret| secret.hide_whole(message));
    if LOGIN.is_match(&message) {
        LOGIN.replace_all(&message, format!("${{1}}{MASK}@")).into_owned().into()
    } else {
        message
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_however_a_message_spells_or_cuts_it() {
        for (secret, message, shown) in [
            ("it's Mine", "found 'it''s Mine' here", "found '${K}' here"),
            ("a\"b\\cdef", r#"cannot read "a\"b\\cdef""#, "cannot read \"${K}\""),
            ("HunterTwo", "unknown field huntertwo", "unknown field ${K}"),
            ("hunter2hunter3", "`hunter2hun...` is no int", "`${K}...` is no int"),
            ("in", "found `in` in a list", "found `${K}` in a list"),
            ("monkey-7", "found `monkey-7`", "found `${K}`"),
        ] {
            let mut message = message.to_owned();
            Secret::new(secret, "${K}".into()).hide_in_problem(&mut message, &mut String::new());
            assert_eq!(message, shown);
        }
    }

    #[test]
    fn a_url_loses_only_its_password() {
        assert_eq!(conceal("cannot reach http://ann:p@ss/1@host:80/x"), "cannot reach http://ann:***@host:80/x");
        for plain in ["write postgres://USER@HOST:PORT/DATABASE", r#"{"at":"http://host:80","file":"a@b"}"#] {
            assert_eq!(conceal(plain), plain);
        }
    }
}
