//! The decimal and thousands separators of numbers, as in `1.234,5`.

use millrace_config::{Fields, Kind, Node, Opt};

use super::ValueError;

/// Spreadsheets write a space between thousands in any of these ways.
const SPACES: [char; 3] = [' ', '\u{a0}', '\u{202f}'];

pub(crate) const DECIMAL: Opt =
    Opt::new("decimal", Kind::Choice(&[".", ","]), "The decimal separator of numbers.").default(".");
pub(crate) const THOUSANDS: Opt = Opt::new(
    "thousands",
    Kind::Text,
    "The thousands separator of numbers: a point, a comma, an apostrophe or a space.",
);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct NumberSeparators {
    decimal: char,
    thousands: Option<char>,
}

impl Default for NumberSeparators {
    fn default() -> Self {
        Self { decimal: '.', thousands: None }
    }
}

impl NumberSeparators {
    pub(crate) fn read(options: Fields) -> Option<Self> {
        let one_of = |node: &Node, allowed: &str| {
            let mark = node.text()?.parse().ok().filter(|mark| allowed.contains(*mark));
            let listed: Vec<String> = allowed.chars().map(|mark| format!("\"{mark}\"")).collect();
            mark.or_else(|| node.refuse(format!("expected one of {}", listed.join(" ")), ""))
        };
        let decimal = options.value(DECIMAL, |node| one_of(node, ".,"));
        let thousands = options.optional(THOUSANDS, |node| one_of(node, ".,' "));
        let separators = Self { decimal: decimal?, thousands: thousands? };
        if separators.thousands == Some(separators.decimal) {
            return options
                .get(THOUSANDS)?
                .refuse("`thousands` and `decimal` are the same mark", "set `decimal` to the other one");
        }
        Some(separators)
    }

    /// Rewrites the number with a decimal point and no thousands separators. A separator in the wrong place is an
    /// error, so `1.5` is never read as 15.
    pub(super) fn normalize<'a>(self, text: &[u8], out: &'a mut Vec<u8>) -> Result<&'a [u8], ValueError> {
        let text = str::from_utf8(text).map_err(|_| ValueError::MisplacedSeparator)?;
        let (whole, fraction) = text.split_once(self.decimal).map_or((text, None), |(whole, rest)| (whole, Some(rest)));
        let is_thousands =
            |mark: char| self.thousands == Some(mark) || self.thousands == Some(' ') && SPACES.contains(&mark);
        let mut groups = whole.split(is_thousands);
        let first = groups.next().unwrap_or_default();
        out.clear();
        out.extend_from_slice(first.as_bytes());
        let leading = first.trim_start_matches(['-', '+']);
        for group in groups {
            if group.len() != 3 || !(1..=3).contains(&leading.len()) || leading.starts_with('0') {
                return Err(ValueError::MisplacedSeparator);
            }
            out.extend_from_slice(group.as_bytes());
        }
        if out.contains(&b'.') {
            return Err(ValueError::MisplacedSeparator);
        }
        out.extend(fraction.into_iter().flat_map(|fraction| [b'.'].into_iter().chain(fraction.bytes())));
        Ok(out)
    }
}
