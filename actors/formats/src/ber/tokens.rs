//! Splits an ASN.1 grammar into tokens.

#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub(super) text: &'a str,
    pub(super) line: usize,
}

/// A comment runs to the next `--` or to the end of its line.
fn comment_length(text: &str) -> usize {
    let line = &text[..text.find(['\n', '\r']).unwrap_or(text.len())];
    let dashes = |from: usize| line[from..].bytes().take_while(|byte| *byte == b'-').count();
    // A separator line may have any number of dashes, so a run of dashes counts as one `--`.
    let opening = dashes(0);
    line[opening..].find("--").map_or(line.len(), |closing| opening + closing + dashes(opening + closing))
}

fn block_comment_length(text: &[u8]) -> usize {
    let mut at = 2;
    let mut open = 1;
    while open > 0 && at < text.len() {
        match &text[at..] {
            [b'/', b'*', ..] => {
                at += 2;
                open += 1;
            }
            [b'*', b'/', ..] => {
                at += 2;
                open -= 1;
            }
            _ => at += 1,
        }
    }
    at
}

fn word_length(text: &[u8]) -> usize {
    let goes_on = |at: &usize| match text[*at..] {
        [b'-', next, ..] => next.is_ascii_alphanumeric(),
        [byte, ..] => byte.is_ascii_alphanumeric() || byte == b'_',
        [] => false,
    };
    1 + (1..).take_while(goes_on).count()
}

pub(super) fn tokens(mut text: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let mut line = 1;
    while let Some(first) = text.chars().next() {
        let (length, is_token) = match text.as_bytes() {
            [b'-', b'-', ..] => (comment_length(text), false),
            bytes @ [b'/', b'*', ..] => (block_comment_length(bytes), false),
            _ if first.is_whitespace() || first == '\u{feff}' => (first.len_utf8(), false),
            [b':', b':', b'=', ..] | [b'.', b'.', b'.', ..] => (3, true),
            [b'"' | b'\'', ..] => (text[1..].find(first).map_or(text.len(), |end| end + 2), true),
            bytes @ [b'-', b'0'..=b'9', ..] => (word_length(bytes), true),
            bytes if first.is_ascii_alphanumeric() || first == '&' => (word_length(bytes), true),
            _ => (first.len_utf8(), true),
        };
        let (token, rest) = text.split_at(length);
        tokens.extend(is_token.then_some(Token { text: token, line }));
        line += token.matches('\n').count() + usize::from(token == "\r" && !rest.starts_with('\n'));
        text = rest;
    }
    tokens
}
