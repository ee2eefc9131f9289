//! Keeps passwords and values from the environment out of messages.
//!
//! The environment belongs to the whole process, so the list of the values taken from it is global too.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::{LazyLock, PoisonError, RwLock};

use regex::{Captures, Regex};

pub(crate) const MASK: &str = "***";
/// A shorter secret is not searched for in messages, because it would match by chance. A secret without letters must
/// have [`DISTINCT_NUMBER_BYTES`].
const DISTINCT_TEXT_BYTES: usize = 6;
const DISTINCT_NUMBER_BYTES: usize = 12;
/// A shorter word of a message is hidden only if it is a whole word of the secret, and not just a part of one.
const DISTINCT_WORD_BYTES: usize = 3;
const QUOTES: [char; 3] = ['`', '\'', '"'];

/// The values taken from the environment. The longest comes first, so that it is hidden before a shorter one that it
/// contains.
static SECRETS: RwLock<Vec<Secret>> = RwLock::new(Vec::new());

pub(crate) struct Secret {
    text: String,
    /// The forms in which a message may quote the secret. It is empty if a match would most likely be chance.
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

    /// Hides each word of the secret within the message's quotes, because a message may quote only a part of a value.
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

    /// Hides the secret in a mistake that is reported at the secret's own position, and so is likely to quote it.
    pub(crate) fn hide_in_problem(&self, message: &mut String, help: &mut String) {
        *message = self.hide_words(&self.hide_whole(message.as_str().into()));
        // A help quotes the names of options, and a long secret such as a URL may contain those words too.
        *help = match self.spellings.is_empty() {
            true => self.hide_words(help),
            false => self.hide_whole(help.as_str().into()).into_owned(),
        };
    }
}

/// Reads an environment variable. From then on, messages show `${name}` in place of its value.
pub fn from_environment(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    let mut secrets = SECRETS.write().unwrap_or_else(PoisonError::into_inner);
    if !value.trim().is_empty() && secrets.iter().all(|secret| secret.text != value.trim()) {
        secrets.push(Secret::new(&value, format!("${{{name}}}")));
        secrets.sort_by_key(|secret| Reverse(secret.text.len()));
    }
    Some(value)
}

/// Stops hiding a value that is used as a name, because routes, paths and metrics show it anyway.
pub(crate) fn reveal(name: &str) {
    let mut secrets = SECRETS.write().unwrap_or_else(PoisonError::into_inner);
    secrets.iter_mut().filter(|secret| secret.text == name).for_each(|secret| secret.spellings.clear());
}

/// Hides the secrets that this parameter's value contains, in a mistake about a value that uses the parameter.
pub(crate) fn hide_parameter(parameter: &str, message: &mut String, help: &mut String) {
    for secret in SECRETS.read().unwrap_or_else(PoisonError::into_inner).iter() {
        if parameter.contains(&secret.text) {
            secret.hide_in_problem(message, help);
        }
    }
}

/// Replaces values from the environment with `${NAME}`, and masks the passwords in URLs.
pub fn conceal(message: &str) -> Cow<'_, str> {
    static LOGIN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"(://[^\s"/:]*:)[^\s"]+@"#).expect("it is valid"));
    let secrets = SECRETS.read().unwrap_or_else(PoisonError::into_inner);
    let message = secrets.iter().fold(message.into(), |message, secret| secret.hide_whole(message));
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
