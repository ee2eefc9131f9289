//! Rejected records as JSON lines.

use std::borrow::Cow;

use arrow_array::ArrayRef;
use base64::Engine;
use millrace_formats::{Format, RawRecords, Schema};
use millrace_operators::Reject;
use serde::Serialize;

/// Where a pass's rows came from.
pub(super) enum Origin {
    Records(RawRecords),
    /// A stateful step gave them out. They have no bytes of their own, so a reject shows them as a line of CSV.
    Rows(Schema, Vec<ArrayRef>),
}

#[derive(Serialize)]
struct Line<'a> {
    file: Option<&'a str>,
    record: Option<u64>,
    step: &'a str,
    reason: &'a str,
    detail: &'a str,
    raw: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    raw_base64: Option<String>,
}

pub(super) fn encode(rejects: &[Reject], origin: &Origin, file: Option<&str>, out: &mut Vec<u8>) {
    for reject in rejects {
        let (record, bytes) = match origin {
            Origin::Records(raw) => (Some(raw.record_number(reject.row)), Cow::Borrowed(raw.bytes(reject.row))),
            Origin::Rows(schema, columns) => {
                let mut line = Vec::new();
                Format::default().encoder(schema).encode(columns, &mut std::iter::once(reject.row), &mut line);
                line.pop();
                (None, Cow::Owned(line))
            }
        };
        let raw = String::from_utf8_lossy(&bytes);
        let raw_base64 = matches!(raw, Cow::Owned(_)).then(|| base64::engine::general_purpose::STANDARD.encode(&bytes));
        let line = Line {
            file,
            record,
            step: &reject.step,
            reason: reject.reason(),
            detail: &reject.detail,
            raw: &raw,
            raw_base64,
        };
        serde_json::to_writer(&mut *out, &line).expect("text and numbers always encode into memory");
        out.push(b'\n');
    }
}
