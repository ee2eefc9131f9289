//! Functions of digits in bytes, phone numbers and pseudonyms.

use arrow_array::cast::AsArray;
use aws_lc_rs::{digest, hmac};
use millrace_formats::Type::{Bytes, Text};
use millrace_formats::value::{self, excerpt};

use super::Arguments;
use crate::expr::cast::cast;
use crate::expr::kernel::{Built, Failure, call, mistake};

const MAX_E164_DIGITS: usize = 15;

fn unpacked(arguments: Arguments, unpack: fn(&[u8], &mut Vec<u8>) -> Result<(), &'static str>) -> Built {
    call(Text, arguments.typed(&[Bytes])?, move |call| {
        let values = call.arguments[0].as_binary_view();
        call.text(|row, out| {
            let mut digits = Vec::new();
            unpack(values.value(row), &mut digits).map_err(|why| format!("the value {why}"))?;
            out.extend(digits.into_iter().map(char::from));
            Ok(())
        })
    })
}

pub(super) fn tbcd(arguments: Arguments) -> Built {
    unpacked(arguments, value::tbcd)
}

pub(super) fn bcd(arguments: Arguments) -> Built {
    unpacked(arguments, value::bcd)
}

pub(super) fn to_hex(arguments: Arguments) -> Built {
    cast(arguments.typed(&[Bytes])?.remove(0), Text, arguments.zone)
}

pub(super) fn from_hex(arguments: Arguments) -> Built {
    cast(arguments.typed(&[Text])?.remove(0), Bytes, arguments.zone)
}

pub(super) fn e164(arguments: Arguments) -> Built {
    call(Text, arguments.typed(&[Text; 4])?, |call| {
        let [numbers, countries] = [0, 1].map(|position| call.texts(position));
        let [international, national] =
            [2, 3].map(|position| (position < call.arguments.len()).then(|| call.texts(position)));
        call.text(|row, out| {
            let prefixes = [(international, "00"), (national, "0")]
                .map(|(given, usual)| given.map_or(usual, |texts| texts.value(row)));
            normalise(numbers.value(row), countries.value(row), prefixes, out)
        })
    })
}

fn normalise(
    number: &str,
    country: &str,
    [international, national]: [&str; 2],
    out: &mut String,
) -> Result<(), Failure> {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    if !is_digits(country) || country.len() > 3 || country.starts_with('0') {
        return Err(format!("`{}` is no country code", excerpt(country)).into());
    }
    let bare = |text: &str| text.replace(|c: char| c.is_whitespace() || "-./()".contains(c), "");
    let dialled = bare(number);
    let prefix = ["+", international].into_iter().find(|prefix| !prefix.is_empty() && dialled.starts_with(prefix));
    let digits = match prefix {
        // As in +44 (0)20: the digit in brackets is dialled only inside the country.
        Some(prefix) => bare(&number.replace("(0)", "")).strip_prefix(prefix).unwrap_or_default().to_owned(),
        None => {
            out.push_str(country);
            dialled.strip_prefix(national).unwrap_or(&dialled).to_owned()
        }
    };
    out.push_str(&digits);
    if !is_digits(&digits) || out.starts_with('0') || out.len() > MAX_E164_DIGITS {
        return Err(format!("`{}` is no phone number", excerpt(number)).into());
    }
    Ok(())
}

pub(super) fn sha256(arguments: Arguments) -> Built {
    hashed(&arguments, |text| hex::encode(digest::digest(&digest::SHA256, text)))
}

pub(super) fn hmac_sha256(arguments: Arguments) -> Built {
    let key = match arguments.constant_text(1)? {
        "" => return mistake("the key is empty", "give it as a parameter: '${key}'"),
        key => hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()),
    };
    hashed(&arguments, move |text| hex::encode(hmac::sign(&key, text)))
}

fn hashed(arguments: &Arguments, hash: impl Fn(&[u8]) -> String + Send + Sync + 'static) -> Built {
    call(Text, arguments.typed(&[Text])?, move |call| {
        let texts = call.texts(0);
        call.text(|row, out| {
            *out = hash(texts.value(row).as_bytes());
            Ok(())
        })
    })
}
