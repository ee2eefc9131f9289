//! Writes each row as a JSON object on its own line.

use std::sync::Arc;

use arrow_array::ArrayRef;

use crate::output::encoder::Encoder;
use crate::output::format::{Capabilities, EncodingFormat, OutputEntry};
use crate::output::style::{TIME_FORMAT, TIMEZONE};
use crate::value::Printer;
use crate::{Compression, Schema, Type};

pub(crate) const LINES_OUTPUT: OutputEntry = OutputEntry {
    name: "jsonl",
    help: "JSON Lines: one object on each line.",
    options: &[TIME_FORMAT, TIMEZONE],
    read: |_| Some(Arc::new(JsonLinesOutput)),
};

#[derive(Debug)]
struct JsonLinesOutput;

impl EncodingFormat for JsonLinesOutput {
    fn capabilities(&self) -> Capabilities {
        Capabilities::lines("jsonl")
    }

    fn encoder(&self, schema: Schema, _: Option<Compression>) -> Box<dyn Encoder> {
        Box::new(JsonEncoder(schema))
    }
}

struct JsonEncoder(Schema);

impl Encoder for JsonEncoder {
    fn encode(&mut self, columns: &[ArrayRef], rows: &[usize], out: &mut Vec<u8>) {
        let fields = &self.0.fields;
        let mut text = Vec::new();
        let names: Vec<String> = self.0.names().map(|name| format!("{}:", serde_json::Value::from(name))).collect();
        let mut printers: Vec<Printer> =
            fields.iter().zip(columns).map(|(field, column)| Printer::new(field.ty, column)).collect();
        for row in rows {
            for (position, printer) in printers.iter_mut().enumerate() {
                out.push(if position == 0 { b'{' } else { b',' });
                out.extend_from_slice(names[position].as_bytes());
                match fields[position].ty {
                    _ if columns[position].is_null(*row) => out.extend_from_slice(b"null"),
                    Type::Int | Type::Float | Type::Bool | Type::Decimal { .. } => printer.print(*row, out),
                    _ => {
                        text.clear();
                        printer.print(*row, &mut text);
                        serde_json::to_writer(&mut *out, &String::from_utf8_lossy(&text))
                            .expect("writing to memory cannot fail");
                    }
                }
            }
            out.extend_from_slice(b"}\n");
        }
    }
}
