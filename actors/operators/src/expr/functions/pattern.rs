//! Regular expressions.

use millrace_config::Mistake;
use millrace_formats::Type::{Bool, Text};
use regex::{Regex, RegexBuilder};

use super::Arguments;
use crate::expr::kernel::{Built, call, mistake, within_limit};

fn compile(arguments: &Arguments, flags: &str, allowed_flags: &str) -> Result<Regex, Mistake> {
    if let Some(flag) = flags.chars().find(|flag| !allowed_flags.contains(*flag)) {
        return mistake(format!("unknown flag `{flag}`"), format!("the flags are the letters of `{allowed_flags}`"));
    }
    RegexBuilder::new(arguments.constant_text(1)?).case_insensitive(flags.contains('i')).build().or_else(|error| {
        mistake("the pattern is not a valid regular expression", error.to_string().lines().last().unwrap_or_default())
    })
}

fn existing_group(regex: &Regex, group: i64) -> Result<usize, Mistake> {
    let found = usize::try_from(group).ok().filter(|group| *group < regex.captures_len());
    found.map_or_else(|| mistake(format!("the pattern has no group {group}"), ""), Ok)
}

pub(super) fn regexp_like(arguments: Arguments) -> Built {
    let regex = compile(&arguments, arguments.constant_text(2)?, "i")?;
    call(Bool, arguments.typed(&[Text])?, move |call| {
        let texts = call.texts(0);
        call.boolean(|row| regex.is_match(texts.value(row)))
    })
}

pub(super) fn regexp_extract(arguments: Arguments) -> Built {
    let regex = compile(&arguments, "", "")?;
    let group = existing_group(&regex, arguments.constant_int(2, 0)?)?;
    call(Text, arguments.typed(&[Text])?, move |call| {
        let texts = call.texts(0);
        let rows = call.rows();
        let part = |row| regex.captures(texts.value(row))?.get(group).map(|found| found.as_str());
        let parts = (0..rows.len()).map(|row| if rows.value(row) { part(row) } else { None });
        std::sync::Arc::new(arrow_array::StringViewArray::from_iter(parts))
    })
}

pub(super) fn regexp_replace(arguments: Arguments) -> Built {
    let flags = arguments.constant_text(3)?;
    let regex = compile(&arguments, flags, "gi")?;
    let template = template(arguments.constant_text(2)?, &regex)?;
    let most = if flags.contains('g') { usize::MAX } else { 1 };
    call(Text, arguments.typed(&[Text])?, move |call| {
        let texts = call.texts(0);
        call.text(|row, out| {
            let text = texts.value(row);
            let mut copied = 0;
            for captures in regex.captures_iter(text).take(most) {
                out.push_str(&text[copied..captures.get_match().start()]);
                captures.expand(&template, out);
                within_limit(out.len())?;
                copied = captures.get_match().end();
            }
            out.push_str(&text[copied..]);
            Ok(())
        })
    })
}

/// From SQL's `\1` to the regex crate's `${1}`.
fn template(replacement: &str, regex: &Regex) -> Result<String, Mistake> {
    let mut template = String::new();
    let mut rest = replacement.chars().peekable();
    while let Some(c) = rest.next() {
        match (c, rest.next_if(|next| c == '\\' && (next.is_ascii_digit() || *next == '\\'))) {
            ('$', _) => template += "$$",
            (_, Some(digit @ '0'..='9')) => {
                template += &format!("${{{}}}", existing_group(regex, i64::from(digit as u8 - b'0'))?);
            }
            _ => template.push(c),
        }
    }
    Ok(template)
}
