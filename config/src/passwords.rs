//! Finds possible passwords in a line of a file. It works on the text, because the line may not be valid YAML.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::secrets::{MASK, Secret};

const SECRET_KEYS: [&str; 11] = [
    "password",
    "passphrase",
    "secret",
    "secret_key",
    "access_key",
    "account_key",
    "api_key",
    "token",
    "credentials",
    "authorization",
    "webhook",
];

/// In each pattern, the first capture group is the password.
const LOGIN_PATTERNS: [&str; 5] = [
    // A URL, up to its last `@`, because a password may contain one. A login without a colon may be a token.
    r"://(?:[^:@/\s]*:)?(.+)@",
    // A URL without a scheme.
    r"\w:([^\s/]\S*)@",
    // A URL that lacks its `@`, so that the password stands where the port would.
    r#"://[^:@/\s\[]*:(\d*[^\d\s'"/,?}\]$][^\s'"@]*)(?:[\s'"]|$)"#,
    // The value of an address or of an `X-` header, in a map of secrets.
    r#"(?i)(?:(?:\d+\.){3}\d+|[\da-f]*:[\da-f]*:[\da-f:]*|\bx-[\w-]+)(?:/\d+)?['"]?:\s+('[^']*'?|"[^"]*"?|[^\s,{}]+)"#,
    // The key argument of an HMAC function, even if the comma or the quotes around it are wrong.
    r"(?i)hmac\w*\s*\([^']*'+([^']+)",
];

/// A quoted value, or a plain value up to the next entry or the end of its map.
const VALUE_PATTERN: &str = r#"^\s*[:=\s]\s*('(?:[^']|'')*'?|"(?:[^"\\]|\\.)*"?|[^\s,{}](?:[^\s,]|,\S|\s+[^\s}])*)"#;

static LOGINS: LazyLock<[Regex; 5]> = LazyLock::new(|| LOGIN_PATTERNS.map(regex));
static VALUE: LazyLock<Regex> = LazyLock::new(|| regex(VALUE_PATTERN));
static WORD: LazyLock<Regex> = LazyLock::new(|| regex(r#"((?i:api-key)|\w+)['"]?"#));
static PARAMETER: LazyLock<Regex> = LazyLock::new(|| regex(r#"^['"]*\$\{\w+\}['"]*$"#));

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("it is valid")
}

/// A misspelt key counts too, because the misspelling may be the very mistake that is reported.
fn is_secret_key(word: &str) -> bool {
    let word = word.to_lowercase().replace('-', "_");
    let is_close = |key: &str| word.len() < 2 * key.len() && strsim::damerau_levenshtein(key, &word) <= key.len() / 4;
    ["pass", "pwd", "pw"].contains(&word.as_str()) || SECRET_KEYS.iter().any(|key| word.ends_with(key) || is_close(key))
}

/// The ranges of the passwords in a line. They are sorted, and do not overlap.
pub(crate) struct Passwords<'a> {
    line: &'a str,
    ranges: Vec<Range<usize>>,
}

impl<'a> Passwords<'a> {
    pub(crate) fn find(line: &'a str) -> Self {
        let logins = LOGINS.iter().flat_map(|login| login.captures_iter(line));
        let mut found = Vec::from_iter(logins.filter_map(|login| Some(login.get(1)?.range())));
        let mut taken_until = 0;
        for key in WORD.captures_iter(line) {
            let after = key.get_match().end();
            if after > taken_until
                && is_secret_key(&key[1])
                && let Some(value) = VALUE.captures(&line[after..]).and_then(|value| value.get(1))
            {
                taken_until = after + value.end();
                found.push(after + value.start()..taken_until);
            }
        }
        found.retain(|range| !PARAMETER.is_match(&line[range.clone()]));
        found.sort_by_key(|range| range.start);
        let mut ranges = Vec::<Range<usize>>::new();
        for range in found {
            match ranges.last_mut() {
                Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
                _ => ranges.push(range),
            }
        }
        Self { line, ranges }
    }

    pub(crate) fn secrets(&self) -> impl Iterator<Item = Secret> {
        self.ranges.iter().map(|range| Secret::new(self.line[range.clone()].trim_matches(['\'', '"']), MASK.into()))
    }

    /// Returns the line with its passwords masked, and the new position of `column`, which counts from 1.
    pub(crate) fn masked(&self, column: usize) -> (String, usize) {
        let up_to = |end: usize| {
            let mut text = String::new();
            let mut from = 0;
            for range in self.ranges.iter().take_while(|range| range.start < end) {
                text.extend([&self.line[from..range.start], MASK]);
                from = range.end;
            }
            text + &self.line[from.min(end)..end]
        };
        let at = self.line.char_indices().nth(column - 1).map_or(self.line.len(), |(at, _)| at);
        let at = self.ranges.iter().find(|range| range.contains(&at)).map_or(at, |range| range.start);
        (up_to(self.line.len()), up_to(at).chars().count() + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passwords_are_masked_and_the_rest_is_kept() {
        for (line, shown) in [
            ("a: { url: 'postgres://u:p@s s@h:1/db', b: c }", "a: { url: 'postgres://u:***@h:1/db', b: c }"),
            ("url: nats://t0k3n@h", "url: nats://***@h"),
            ("url: u:pw@h:4222", "url: u:***@h:4222"),
            ("url: postgres://u:1pw/db", "url: postgres://u:***"),
            ("url: postgres://h/db?password=pw", "url: postgres://h/db?password=***"),
            ("a: { pasword: p,w x, b: c }", "a: { pasword: ***, b: c }"),
            ("a: { \"token\": 'it''s', b: c }", "a: { \"token\": ***, b: c }"),
            ("a: { secret_key pw }", "a: { secret_key *** }"),
            ("clients: { 10.1.0.0/16: s3, '::1': 'a b' }", "clients: { 10.1.0.0/16: ***, '::1': *** }"),
            ("headers: { X-Key: k3y }", "headers: { X-Key: *** }"),
            ("authorization: \"Bearer x", "authorization: ***"),
            ("id: \"hmac_sha256(id 'pw')\"", "id: \"hmac_sha256(id '***')\""),
        ] {
            assert_eq!(Passwords::find(line).masked(1).0, shown);
        }
        for line in ["password: '${PW}'", "password: { file: pw.txt }", "url: http://h:80/x", "passed: int", "a: 'b@c'"]
        {
            assert_eq!(Passwords::find(line).masked(1).0, line);
        }
    }

    #[test]
    fn a_column_moves_with_its_text() {
        let passwords = Passwords::find("{ token: 'très long', b: c }");
        assert_eq!([3, 12, 23].map(|column| passwords.masked(column).1), [3, 10, 15]);
    }
}
