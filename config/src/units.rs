//! Parses and prints sizes and durations.

use std::time::Duration;

const MAX_DURATION: Duration = Duration::from_secs(100 * 366 * 86_400);
const SIZE_UNITS: [(&str, usize); 5] =
    [("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10), ("B", 1)];

pub(crate) fn parse_size(text: &str) -> Option<usize> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    let (_, bytes) = SIZE_UNITS.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim_start()))?;
    number.parse::<usize>().ok()?.checked_mul(bytes)
}

pub(crate) fn print_size(size: usize) -> String {
    let (name, bytes) =
        SIZE_UNITS.into_iter().find(|(_, bytes)| size > 0 && size.is_multiple_of(*bytes)).unwrap_or(("B", 1));
    format!("{}{name}", size / bytes)
}

/// Parses a duration such as `15m`.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    let millis = match unit.trim_start() {
        "ms" => 1,
        "s" => 1_000,
        "m" => 60_000,
        "h" => 3_600_000,
        "d" => 86_400_000,
        _ => return None,
    };
    Some(Duration::from_millis(number.parse::<u64>().ok()?.checked_mul(millis)?)).filter(|d| *d <= MAX_DURATION)
}
