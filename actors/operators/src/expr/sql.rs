//! From a value in the app file to an SQL tree, and from a place in that SQL back to the file.

use aws_lc_rs::digest::{SHA256, digest};
use millrace_config::{Node, Piece};
use sqlparser::ast::Expr;
use sqlparser::dialect::{Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use crate::stream::Stream;

const MAX_TOKENS: usize = 50_000;
const MAX_BRACKET_DEPTH: usize = 48;

#[derive(Debug)]
struct MillraceDialect;

impl Dialect for MillraceDialect {
    fn is_identifier_start(&self, c: char) -> bool {
        c.is_alphabetic() || c == '_'
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_alphanumeric() || c == '_'
    }

    fn supports_comma_separated_trim(&self) -> bool {
        true
    }

    fn supports_lambda_functions(&self) -> bool {
        true
    }

    fn supports_struct_literal(&self) -> bool {
        true
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        let is_div = matches!(parser.peek_token_ref().token, Token::CustomBinaryOperator(_));
        is_div.then(|| Ok(self.prec_value(Precedence::MulDivModOp)))
    }
}

/// Turns the word `div` after an operand into an operator. The parser's own hook for that would copy the whole left
/// side each time, without a limit on its depth.
fn mark_div_operators(tokens: &mut [TokenWithSpan]) {
    use Keyword::{AND, BETWEEN, CASE, DIV, ELSE, FOR, FROM, NOT, OR, THEN, WHEN};
    for at in 1..tokens.len() {
        let follows_operand = match &tokens[at - 1].token {
            Token::Word(word) => ![AND, BETWEEN, CASE, ELSE, FOR, FROM, NOT, OR, THEN, WHEN].contains(&word.keyword),
            other => {
                matches!(other, Token::RParen | Token::RBracket | Token::Number(..) | Token::SingleQuotedString(_))
            }
        };
        if follows_operand && matches!(&tokens[at].token, Token::Word(word) if word.keyword == DIV) {
            tokens[at].token = Token::CustomBinaryOperator("div".into());
        }
    }
}

/// Whether this value, read as SQL, has a call such as `unit()`. It reports no mistake.
pub(crate) fn calls(node: &Node, call: &str) -> bool {
    let name = call.trim_end_matches("()");
    let text = Parameters::mark(node.pieces().unwrap_or_default()).text;
    let mut tokens = Tokenizer::new(&MillraceDialect, &text).tokenize().unwrap_or_default();
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    let is_call = |tokens: &[Token]| matches!(tokens, [Token::Word(word), Token::LParen, Token::RParen] if word.value.eq_ignore_ascii_case(name));
    tokens.windows(3).any(is_call)
}

pub(super) struct Sql<'a> {
    node: &'a Node,
    /// As written, with a marker word in place of each parameter.
    text: String,
    tokens: Vec<TokenWithSpan>,
}

impl<'a> Sql<'a> {
    pub(super) fn parse(node: &'a Node, stream: &Stream) -> Option<(Self, Expr)> {
        Self::parse_as(node, stream, |parser| parser.parse_expr())
    }

    /// An expression, and whether `DESC` follows it.
    pub(super) fn parse_ordered(node: &'a Node, stream: &Stream) -> Option<(Self, (Expr, bool))> {
        Self::parse_as(node, stream, |parser| {
            let tree = parser.parse_expr()?;
            Ok((tree, parser.parse_one_of_keywords(&[Keyword::ASC, Keyword::DESC]) == Some(Keyword::DESC)))
        })
    }

    fn parse_as<T>(
        node: &'a Node,
        stream: &Stream,
        grammar: impl FnOnce(&mut Parser) -> Result<T, ParserError>,
    ) -> Option<(Self, T)> {
        refuse_lost_quotes(node, stream)?;
        let parameters = Parameters::mark(node.pieces()?);
        let mut sql = Self { node, text: parameters.text.clone(), tokens: Vec::new() };
        match Tokenizer::new(&MillraceDialect, &sql.text).tokenize_with_location() {
            Ok(tokens) => sql.tokens = tokens.into_iter().flat_map(|token| parameters.fill(token)).collect(),
            Err(error) => return sql.refuse(error.location, format!("this is not valid SQL: {}", error.message), ""),
        }
        if sql.tokens.len() > MAX_TOKENS {
            return node.refuse(format!("an expression may have {MAX_TOKENS} words at most"), "use a lookup instead");
        }
        mark_div_operators(&mut sql.tokens);
        let parser = Parser::new(&MillraceDialect).with_recursion_limit(MAX_BRACKET_DEPTH);
        let mut parser = parser.with_tokens_with_locations(sql.tokens.clone());
        let help = match node.quote() {
            Some(_) => "YAML took off the outer quotes; put another pair around them if they belong to the SQL",
            None => "a field whose name has spaces or signs stands in double quotes, and text in single ones",
        };
        match (grammar(&mut parser), parser.peek_token()) {
            (Ok(tree), next) if next.token == Token::EOF => Some((sql, tree)),
            (Ok(_), next) => {
                let help = match next.token.to_string().to_uppercase().as_str() {
                    "FILTER" | "WHERE" => "an aggregate's condition is written `FILTER (WHERE ...)`",
                    "NULLS" => "NULLs always come last; to have them first, sort by `x IS NOT NULL` before",
                    _ => help,
                };
                sql.refuse(next.span.start, format!("expected an operator, found `{}`", next.token), help)
            }
            (Err(ParserError::RecursionLimitExceeded), _) => {
                node.refuse(format!("an expression may nest {MAX_BRACKET_DEPTH} levels at most"), "use two `set` steps")
            }
            (Err(ParserError::ParserError(message) | ParserError::TokenizerError(message)), next) => {
                let message = message.split(" at Line:").next().unwrap_or_default().replace("EOF", "its end");
                sql.refuse(next.span.start, format!("this is not valid SQL: {message}"), help)
            }
        }
    }

    /// Records a mistake at a place in the SQL, which YAML may have folded or unquoted.
    pub(super) fn refuse<T>(&self, at: Location, message: impl Into<String>, help: impl Into<String>) -> Option<T> {
        let line_start: usize =
            self.text.split_inclusive('\n').take((at.line as usize).saturating_sub(1)).map(str::len).sum();
        let within_line = self.text[line_start..].char_indices().nth((at.column as usize).saturating_sub(1));
        let (before, rest) = self.text.split_at(within_line.map_or(0, |(offset, _)| line_start + offset));
        let word = rest.split(|c: char| !c.is_alphanumeric() && c != '_').next().filter(|word| !word.is_empty());
        let word = word.unwrap_or(&rest[..rest.ceil_char_boundary(1)]);
        self.node.problem_at(word, before.matches(word).count(), message, help);
        None
    }

    /// The SQL with uniform spacing and case. Rejects and messages show it, so each text in the key of `hmac_sha256` is
    /// replaced by a hash.
    pub(super) fn normalised(&self) -> String {
        // `brackets` has, for each open bracket, whether it belongs to `hmac_sha256`, and whether the key has begun.
        let mut text = String::new();
        let mut brackets = Vec::new();
        for TokenWithSpan { token, .. } in &self.tokens {
            if !(text.is_empty()
                || text.ends_with(['(', '[', '.'])
                || matches!(
                    token,
                    Token::LParen | Token::RParen | Token::LBracket | Token::RBracket | Token::Comma | Token::Period
                ))
            {
                text.push(' ');
            }
            match (token, brackets.last_mut()) {
                (Token::LParen, _) => {
                    brackets.push((text.trim_end_matches('"').to_lowercase().ends_with("hmac_sha256"), false))
                }
                (Token::RParen, _) => drop(brackets.pop()),
                (Token::Comma, Some((true, is_key))) => *is_key = true,
                _ => {}
            }
            match token {
                Token::SingleQuotedString(key) if brackets.contains(&(true, true)) => {
                    text += &format!("<key {}>", hex::encode(&digest(&SHA256, key.as_bytes()).as_ref()[..4]));
                }
                Token::Word(word) if word.quote_style.is_none() => text += &word.value.to_lowercase(),
                _ => text += &token.to_string(),
            }
        }
        text
    }
}

/// YAML reads `'007'` as the SQL `007`, and `'plan'` as the field `plan`. Both would run, and be wrong.
fn refuse_lost_quotes(node: &Node, stream: &Stream) -> Option<()> {
    let text = node.text()?;
    let Some(quote) = node.quote() else { return Some(()) };
    let written: String = (node.pieces()?.iter())
        .map(|piece| if let Piece::Written(text) = piece { text.as_str() } else { "" })
        .collect();
    let looks_like_text = written.chars().all(|c| c.is_alphanumeric() || "_+-./:".contains(c));
    // Double quotes around a field mean the field in SQL too, and a parameter needs them inside YAML's brackets.
    let is_plainly_meant = quote == '"' && (stream.may_have(text) || (written.is_empty() && !text.is_empty()));
    if looks_like_text && !is_plainly_meant {
        return node.refuse(
            format!("YAML takes the quotes off {quote}{text}{quote}, so SQL would not see text"),
            format!("for text write \"'{text}'\"; for a field or a number leave the quotes out"),
        );
    }
    Some(())
}

/// Parameters are substituted after tokenizing, so that a value cannot inject SQL.
struct Parameters<'a> {
    text: String,
    /// Encloses a parameter's number. It occurs nowhere in the written text.
    marker: String,
    values: Vec<&'a str>,
}

impl<'a> Parameters<'a> {
    fn mark(pieces: &'a [Piece]) -> Self {
        let mut marker = "_param_".to_owned();
        while pieces
            .iter()
            .any(|piece| matches!(piece, Piece::Written(text) if text.contains(&marker[..marker.len() - 1])))
        {
            marker.insert(1, 'p');
        }
        let mut text = String::new();
        let mut values = Vec::new();
        for piece in pieces {
            match piece {
                Piece::Written(written) => text += written,
                Piece::Parameter(value) => {
                    text += &format!("{marker}{}{marker}", values.len());
                    values.push(value.as_str());
                }
            }
        }
        Self { text, marker, values }
    }

    fn value(&self, number: &str) -> Option<&str> {
        self.values.get(number.parse::<usize>().ok()?).copied()
    }

    fn fill(&self, TokenWithSpan { token, span }: TokenWithSpan) -> Vec<TokenWithSpan> {
        let tokens = match token {
            Token::Whitespace(_) => Vec::new(),
            Token::SingleQuotedString(text) => {
                let parts = text.split(&self.marker).enumerate();
                let filled = parts.map(|(at, part)| self.value(part).filter(|_| at % 2 == 1).unwrap_or(part));
                vec![Token::SingleQuotedString(filled.collect())]
            }
            Token::Word(word) if word.quote_style.is_none() => {
                let number = word.value.strip_prefix(&self.marker).and_then(|rest| rest.strip_suffix(&self.marker));
                number.and_then(|number| self.value(number)).map_or_else(|| vec![Token::Word(word.clone())], literal)
            }
            other => vec![other],
        };
        tokens.into_iter().map(|token| TokenWithSpan { token, span }).collect()
    }
}

/// A parameter outside quotes: a number or a truth value where it is written as one, and text otherwise.
fn literal(value: &str) -> Vec<Token> {
    let digits = value.strip_prefix('-').unwrap_or(value);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, "0"));
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    if !(is_digits(whole) && is_digits(fraction) && (whole == "0" || !whole.starts_with('0'))) {
        let is_truth = ["true", "false"].contains(&value);
        return vec![if is_truth { Token::make_keyword(value) } else { Token::SingleQuotedString(value.to_owned()) }];
    }
    let number = Token::Number(digits.to_owned(), false);
    if digits == value { vec![number] } else { vec![Token::LParen, Token::Minus, number, Token::RParen] }
}
