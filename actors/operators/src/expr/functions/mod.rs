//! The functions. Each is listed in docs/expressions.md and pinned by a test.

mod choice;
mod increments;
mod list;
mod number;
mod pattern;
mod phone;
mod prefixes;
mod telecom;
mod text;
mod time;
mod time_bands;

use jiff::tz::TimeZone;
use millrace_config::{Mistake, suggestion};
use millrace_formats::Type;

use super::eval::Expr;
use super::kernel::{Built, mistake};
use super::types::convert;

pub(super) use text::join_texts;
pub(super) use time::shift_time;

type Builder = fn(Arguments) -> Built;

/// Each function's signature, as messages show it, and what builds a call of it.
const FUNCTIONS: &[(&str, Builder)] = &[
    ("coalesce(value, ...)", choice::coalesce),
    ("nullif(value, other)", choice::nullif),
    ("least(value, ...)", choice::least),
    ("greatest(value, ...)", choice::greatest),
    ("try(value)", choice::attempt),
    ("abs(number)", number::abs),
    ("round(number[, places[, mode]])", number::round),
    ("floor(number)", number::floor),
    ("ceil(number)", number::ceil),
    ("div(dividend, divisor)", number::div),
    ("mod(dividend, divisor)", number::remainder),
    ("length(text)", list::length),
    ("lower(text)", text::lower),
    ("upper(text)", text::upper),
    ("reverse(text)", text::reverse),
    ("trim(text[, characters])", text::trim),
    ("ltrim(text[, characters])", text::ltrim),
    ("rtrim(text[, characters])", text::rtrim),
    ("substr(text, start[, count])", text::substr),
    ("left(text, count)", text::left),
    ("right(text, count)", text::right),
    ("lpad(text, length[, fill])", text::lpad),
    ("rpad(text, length[, fill])", text::rpad),
    ("replace(text, from, to)", text::replace),
    ("concat(text, ...)", text::concat),
    ("split_part(text, separator, number)", text::split_part),
    ("strpos(text, part)", text::strpos),
    ("starts_with(text, part)", text::starts_with),
    ("ends_with(text, part)", text::ends_with),
    ("regexp_like(text, pattern[, flags])", pattern::regexp_like),
    ("regexp_extract(text, pattern[, group])", pattern::regexp_extract),
    ("regexp_replace(text, pattern, replacement[, flags])", pattern::regexp_replace),
    ("list(value, ...)", list::list),
    ("list_filter(list, entry -> condition)", list::without_lambda),
    ("list_transform(list, entry -> value)", list::without_lambda),
    ("list_count(list)", list::count),
    ("list_sum(list)", list::sum),
    ("list_min(list)", list::min),
    ("list_max(list)", list::max),
    ("list_contains(list, value)", list::contains),
    ("list_join(list, separator)", list::join),
    ("list_distinct(list)", list::distinct),
    ("flatten(list)", list::flatten),
    ("string_split(text, separator)", list::split),
    ("expand_prefixes(text[, country])", prefixes::expand),
    ("to_timestamp(text, format[, zone])", time::to_timestamp),
    ("to_char(time, format[, zone])", time::to_char),
    ("from_unixtime(seconds)", time::from_unixtime),
    ("to_unixtime(time)", time::to_unixtime),
    ("date_part(unit, time[, zone])", time::date_part),
    ("date_trunc(unit, time[, zone])", time::date_trunc),
    ("date_diff(unit, earlier, later)", time::date_diff),
    ("billed_seconds(seconds, first[, next])", increments::billed_seconds),
    ("time_bands(start, seconds, bands[, holidays[, zone]])", time_bands::time_bands),
    ("tbcd(bytes)", telecom::tbcd),
    ("bcd(bytes)", telecom::bcd),
    ("to_hex(bytes)", telecom::to_hex),
    ("from_hex(text)", telecom::from_hex),
    ("e164(number, country[, international_prefix[, national_prefix]])", phone::e164),
    ("sha256(text)", telecom::sha256),
    ("hmac_sha256(text, key)", telecom::hmac_sha256),
];

const DIFFERENT_ON_A_REPLAY: [&str; 11] = [
    "now",
    "current_timestamp",
    "current_date",
    "current_time",
    "localtime",
    "localtimestamp",
    "today",
    "random",
    "rand",
    "uuid",
    "gen_random_uuid",
];

pub(super) fn signatures() -> impl Iterator<Item = &'static str> {
    FUNCTIONS.iter().map(|(signature, _)| *signature)
}

pub(super) fn name_of(signature: &str) -> &str {
    signature.split('(').next().unwrap_or(signature)
}

pub(super) fn build(name: &str, values: Vec<Expr>, zone: &TimeZone) -> Built {
    let Some((signature, builder)) = FUNCTIONS.iter().find(|(signature, _)| name_of(signature) == name) else {
        return if DIFFERENT_ON_A_REPLAY.contains(&name) {
            mistake(
                format!("`{name}` would give another value on a replay"),
                "use a field of the record, or a parameter",
            )
        } else if super::AGGREGATE_FUNCTIONS.contains(&name) {
            mistake(
                format!("`{name}` works on many records"),
                "it can stand only as a whole value of an `aggregate` or a `stitch`; for a list, see list_sum and list_count",
            )
        } else {
            mistake(format!("unknown function `{name}`"), suggestion(name, signatures().map(name_of)))
        };
    };
    let most = if signature.contains("...") { usize::MAX } else { signature.split(',').count() };
    let least = signature.split(',').count() - signature.matches(['[']).count() - signature.matches("...").count();
    if !(least..=most).contains(&values.len()) {
        return mistake(format!("`{name}` does not take {} arguments", values.len()), format!("write {signature}"));
    }
    builder(Arguments { values, zone })
        .map_err(|Mistake { message, help }| Mistake { message: format!("in {signature}: {message}"), help })
}

/// A call's arguments. Their number has been checked against the function's signature.
struct Arguments<'a> {
    values: Vec<Expr>,
    zone: &'a TimeZone,
}

impl Arguments<'_> {
    /// The leading arguments, converted to these types.
    fn typed(&self, types: &[Type]) -> Result<Vec<Expr>, Mistake> {
        self.values.iter().zip(types).map(|(value, ty)| convert(value.clone(), *ty, self.zone)).collect()
    }

    /// An argument that must be a constant. An omitted one is empty.
    fn constant_text(&self, position: usize) -> Result<&str, Mistake> {
        let text = self.values.get(position).map_or(Some(""), Expr::constant_text);
        text.map_or_else(|| mistake(format!("argument {} must be text in quotes", position + 1), ""), Ok)
    }

    fn constant_int(&self, position: usize, default: i64) -> Result<i64, Mistake> {
        let int = self.values.get(position).map_or(Some(default), Expr::constant_int);
        int.map_or_else(|| mistake(format!("argument {} must be a whole number, written out", position + 1), ""), Ok)
    }
}
