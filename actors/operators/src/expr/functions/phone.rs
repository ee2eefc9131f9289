//! `e164`: phone numbers, read by libphonenumber's numbering plans.

use millrace_formats::Type::Text;
use millrace_formats::value::excerpt;
use rlibphonenumber::{NumberLengthType, PHONE_NUMBER_UTIL, PhoneNumber, PhoneNumberFormat, Region};

use super::Arguments;
use crate::expr::kernel::{Built, call};

const MAX_E164_DIGITS: usize = 15;
/// The longest dialled number, including all prefixes.
const MAX_DIALLED_DIGITS: usize = 32;
/// Switches write this international prefix even in countries that dial a different one.
const ITU_PREFIX: &str = "00";

pub(super) fn e164(arguments: Arguments) -> Built {
    call(Text, arguments.typed(&[Text; 4])?, |call| {
        let numbers = call.texts(0);
        let countries = call.texts(1);
        let given = |position: usize| (position < call.arguments.len()).then(|| call.texts(position));
        let international = given(2);
        let national = given(3);
        let mut dialled = String::new();
        call.text(|row, out| {
            let country = countries.value(row);
            let plan = Plan {
                country,
                region: region_of(country).ok_or_else(|| format!("`{}` is not a country code", excerpt(country)))?,
                international_prefix: international.map_or("", |prefixes| prefixes.value(row)),
                national_prefix: national.map_or("", |prefixes| prefixes.value(row)),
            };
            let written = numbers.value(row);
            if keep_digits(written, &mut dialled).is_none() {
                return Err(format!("`{}` is not a phone number", excerpt(written)).into());
            }
            // As in +44 (0)20: the digit in brackets is dialled only inside the country.
            if written.find("(0)").is_some_and(|at| written[..at].contains(|c: char| c.is_ascii_digit())) {
                keep_digits(&written.replace("(0)", ""), &mut dialled);
            }
            if let Some(number) = plan.read(&dialled) {
                out.push_str(number.format_as(PhoneNumberFormat::E164).trim_start_matches('+'));
            }
            if !(1..=MAX_E164_DIGITS).contains(&out.len()) {
                return Err(format!("`{}` fits no numbering plan, as dialled in +{country}", excerpt(written)).into());
            }
            Ok(())
        })
    })
}

fn region_of(country: &str) -> Option<Region> {
    let code = country.parse().ok().filter(|_| !country.starts_with(['0', '+']))?;
    PHONE_NUMBER_UTIL.get_region_for_country_code(code)
}

/// Copies the digits and a leading `+` to `dialled`. The library alone would also read letters as keypad digits, and
/// extract a number from other text.
fn keep_digits(written: &str, dialled: &mut String) -> Option<()> {
    dialled.clear();
    dialled.extend(written.chars().filter(|c| !c.is_whitespace() && !matches!(c, '-' | '.' | '/' | '(' | ')')));
    let digits = dialled.strip_prefix('+').unwrap_or(dialled);
    ((1..=MAX_DIALLED_DIGITS).contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_digit())).then_some(())
}

/// How numbers are dialled in one place.
struct Plan<'a> {
    country: &'a str,
    region: Region,
    /// This prefix and `national_prefix` are tried before the country's own, unless they are empty.
    international_prefix: &'a str,
    national_prefix: &'a str,
}

impl Plan<'_> {
    fn read(&self, dialled: &str) -> Option<PhoneNumber> {
        if dialled.starts_with('+') {
            return whole_number(dialled, None);
        }
        let behind = |prefix: &str| dialled.strip_prefix(prefix).filter(|_| !prefix.is_empty());
        let abroad = |prefix: &str| whole_number(&format!("+{}", behind(prefix)?), None);
        abroad(self.international_prefix)
            .or_else(|| {
                behind(self.national_prefix).and_then(|rest| whole_number(&format!("+{}{rest}", self.country), None))
            })
            .or_else(|| self.by_country(dialled))
            .or_else(|| abroad(ITU_PREFIX))
    }

    fn by_country(&self, dialled: &str) -> Option<PhoneNumber> {
        let number = whole_number(dialled, Some(self.region))?;
        if number.get_national_significant_number() != dialled {
            return Some(number);
        }
        // Without a prefix, the length alone proves nothing: an extension can be as long as a number. So the number
        // must be valid.
        let national = Some(number).filter(PhoneNumber::is_valid);
        if !dialled.starts_with(self.country) {
            return national;
        }
        // Where numbers vary in length, 49 151 ... also reads as one in area 4915, and the library prefers that. But
        // such a number would have been dialled with its national prefix.
        let international = whole_number(&format!("+{dialled}"), None).filter(PhoneNumber::is_valid);
        if national.as_ref().is_some_and(needs_prefix) {
            international.or(national)
        } else {
            national.or(international)
        }
    }
}

/// Parses a number whose length is possible in its plan. A number without its area code is refused.
fn whole_number(dialled: &str, region: Option<Region>) -> Option<PhoneNumber> {
    let number = PHONE_NUMBER_UTIL.parse(dialled, region).ok()?;
    matches!(number.is_possible_with_reason(), Ok(NumberLengthType::IsPossible)).then_some(number)
}

fn needs_prefix(number: &PhoneNumber) -> bool {
    let at_home = number.format_as(PhoneNumberFormat::National);
    at_home.bytes().filter(u8::is_ascii_digit).count() > number.get_national_significant_number().len()
}
