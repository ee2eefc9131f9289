//! Finds what may be a password in a line of a file. It goes by the text, since the line may not be valid YAML.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::secrets::{MASK, Secret};

const SECRET_KEYS: [&str; 8] =
    ["password", "secret", "secret_key", "access_key", "token", "credentials", "authorization", "webhook"];

/// The first group of each is a password.
const LOGINS: [&str; 4] = [
    // Up to the last `@`, since a password may have one. A login without a colon may be a token.
    r"://(?:[^:@/\s]*:)?(.+)@",
    // Without a scheme.
    r"\w:([^\s/]\S*)@",
    // Without the `@`, so that the password stands in the place of a port.
    r#"://[^:@/\s\[]*:(\d*[^\d\s'"/,?}\]$][^\s'"@]*)(?:[\s'"]|$)"#,
    // The key of a pseudonym, whatever has become of the comma and the quotes.
    r"(?i)hmac\w*\s*\([^']*'+([^']+)",
];

/// A value in quotes, or a plain one up to the next entry or the end of its map.
const VALUE: &str = r#"^\s*[:=\s]\s*('(?:[^']|'')*'?|"(?:[^"\\]|\\.)*"?|[^\s,{}](?:[^\s,]|,\S|\s+[^\s}])*)"#;

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("it is valid")
}

/// Also misspelt, since that may be the very mistake that is reported.
fn is_secret_key(word: &str) -> bool {
    let word = word.to_lowercase();
    let is_close = |key: &str| word.len() < 2 * key.len() && strsim::damerau_levenshtein(key, &word) <= key.len() / 4;
    ["pass", "pwd", "pw"].contains(&word.as_str()) || SECRET_KEYS.iter().any(|key| word.ends_with(key) || is_close(key))
}

/// The passwords in a line, in order and apart from each other.
pub(crate) struct Passwords<'a> {
    line: &'a str,
    places: Vec<Range<usize>>,
}

impl<'a> Passwords<'a> {
    pub(crate) fn find(line: &'a str) -> Self {
        static PATTERNS: LazyLock<([Regex; 4], [Regex; 3])> =
            LazyLock::new(|| (LOGINS.map(regex), [r#"(\w+)['"]?"#, VALUE, r#"^['"]*\$\{\w+\}['"]*$"#].map(regex)));
        let (logins, [word, value, parameter]) = &*PATTERNS;
        let logins = logins.iter().flat_map(|login| login.captures_iter(line));
        let mut found = Vec::from_iter(logins.filter_map(|login| Some(login.get(1)?.range())));
        let mut taken_until = 0;
        for key in word.captures_iter(line) {
            let after = key.get_match().end();
            if after > taken_until
                && is_secret_key(&key[1])
                && let Some(value) = value.captures(&line[after..]).and_then(|value| value.get(1))
            {
                taken_until = after + value.end();
                found.push(after + value.start()..taken_until);
            }
        }
        found.retain(|place| !parameter.is_match(&line[place.clone()]));
        found.sort_by_key(|place| place.start);
        let mut places = Vec::<Range<usize>>::new();
        for place in found {
            match places.last_mut() {
                Some(last) if place.start <= last.end => last.end = last.end.max(place.end),
                _ => places.push(place),
            }
        }
        Self { line, places }
    }

    pub(crate) fn secrets(&self) -> impl Iterator<Item = Secret> {
        self.places.iter().map(|place| Secret::new(self.line[place.clone()].trim_matches(['\'', '"']), MASK.into()))
    }

    /// The line without them, and where this column (from 1) has gone.
    pub(crate) fn masked(&self, column: usize) -> (String, usize) {
        let up_to = |end: usize| {
            let mut text = String::new();
            let mut from = 0;
            for place in self.places.iter().take_while(|place| place.start < end) {
                text.extend([&self.line[from..place.start], MASK]);
                from = place.end;
            }
            text + &self.line[from.min(end)..end]
        };
        let at = self.line.char_indices().nth(column - 1).map_or(self.line.len(), |(at, _)| at);
        let at = self.places.iter().find(|place| place.contains(&at)).map_or(at, |place| place.start);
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
