//! The wall clock.

/// Microseconds since the epoch.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}

/// How long ago the given time was. Zero if it is in the future.
pub fn since(micros: i64) -> std::time::Duration {
    std::time::Duration::from_micros(now().saturating_sub(micros).try_into().unwrap_or(0))
}

/// Formats a time in RFC 3339, to the second.
pub fn text(micros: i64) -> String {
    format!("{:.0}", millrace_formats::value::instant(micros))
}

/// Formats a time in RFC 3339, to the millisecond, for readers that compute a rate from it.
pub fn precise_text(micros: i64) -> String {
    format!("{:.3}", millrace_formats::value::instant(micros))
}
