//! Functions of digits in bytes, and pseudonyms.

use arrow_array::cast::AsArray;
use aws_lc_rs::{digest, hmac};
use millrace_formats::Type::{Bytes, Text};
use millrace_formats::value;

use super::Arguments;
use crate::expr::cast::cast;
use crate::expr::kernel::{Built, call, mistake};

fn unpacked(arguments: Arguments, unpack: fn(&[u8], &mut Vec<u8>) -> Result<(), value::ValueError>) -> Built {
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
