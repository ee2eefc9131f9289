//! One line of a file of rejects.

use std::borrow::Cow;

use base64::Engine;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize)]
pub struct RejectLine<'a> {
    pub file: Option<&'a str>,
    pub record: Option<u64>,
    pub step: &'a str,
    pub reason: &'a str,
    pub detail: &'a str,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Raw {
    /// The record as it was read.
    pub raw: String,
    /// The record's exact bytes, if they are not valid UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raw_base64: Option<String>,
}

impl Raw {
    pub fn new(bytes: &[u8]) -> Self {
        let raw = String::from_utf8_lossy(bytes);
        let raw_base64 = matches!(raw, Cow::Owned(_)).then(|| base64::engine::general_purpose::STANDARD.encode(bytes));
        Self { raw: raw.into_owned(), raw_base64 }
    }
}

#[derive(Serialize)]
struct Whole<'a> {
    #[serde(flatten)]
    line: RejectLine<'a>,
    #[serde(flatten)]
    raw: Raw,
}

impl RejectLine<'_> {
    pub fn write(self, bytes: &[u8], out: &mut Vec<u8>) {
        let whole = Whole { line: self, raw: Raw::new(bytes) };
        serde_json::to_writer(&mut *out, &whole).expect("text and numbers always encode into memory");
        out.push(b'\n');
    }
}
