//! Suggests a known name in place of an unknown one.

/// The most names that a suggestion lists.
const MAX_LISTED: usize = 24;
/// Longer names are not compared, because the cost is the product of the two lengths.
const MAX_COMPARED_BYTES: usize = 256;

/// The known name of which `unknown` is most likely a misspelling, if any is close enough.
pub fn closest<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let distance = |name: &str| match name.len().max(unknown.len()) {
        ..=MAX_COMPARED_BYTES => strsim::damerau_levenshtein(&name.to_lowercase(), &unknown.to_lowercase()),
        _ => usize::MAX,
    };
    known.into_iter().min_by_key(|name| distance(name)).filter(|name| distance(name) <= unknown.len().div_ceil(4))
}

/// The help for an unknown name. It offers the closest known name, or else lists the known names.
pub fn suggestion<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    match closest(unknown, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if known.is_empty() => "there is none to choose from here".to_owned(),
        None => {
            let more = if known.len() > MAX_LISTED { ", ..." } else { "" };
            format!("choose from: {}{more}", known[..known.len().min(MAX_LISTED)].join(", "))
        }
    }
}
