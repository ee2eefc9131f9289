//! Parsers for the values of options.

pub(crate) fn is_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

/// A name becomes part of a URL, so it may have only safe characters.
pub(crate) fn name(text: &str) -> Result<String, &'static str> {
    is_name(text)
        .then(|| text.to_owned())
        .ok_or("give a name, which has only letters, digits, `_` and `-`, and not a file")
}

pub(super) fn actor_name(text: &str) -> Result<String, &'static str> {
    text.split(['.', '@']).try_for_each(|part| name(part).map(drop)).map(|()| text.to_owned())
}

pub(crate) fn setting(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write it as NAME=VALUE")
}
