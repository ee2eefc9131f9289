//! Values to and from text. Files, casts and the admin API all spell values this one way.

mod column;
mod number;
mod print;
#[cfg(test)]
mod tests;
mod time;

pub use column::parse_column;
pub use number::power_of_ten;
pub use print::Printer;
pub use time::{
    DAY_MICROS, civil_to_micros, clamp_micros, from_local, instant, micros_in_range, micros_to_civil, to_local,
};

const MAX_EXCERPT_CHARS: usize = 120;

/// The start of a user's text, short and on one line, for a message.
pub fn excerpt(text: &str) -> String {
    let mut shown = String::new();
    for (count, c) in text.chars().enumerate() {
        match c {
            _ if count == MAX_EXCERPT_CHARS => return shown + "...",
            c if c.is_control() => shown.extend(c.escape_default()),
            c => shown.push(c),
        }
    }
    shown
}
