//! Writes rows as an Avro container file, or each as the bare record of a message.

use std::sync::Arc;

use apache_avro::Codec;
use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, ArrayRef};
use millrace_config::{Kind, Mistake, Node, Opt};
use serde_json::{Value, json};

use super::container::{CODEC_KEY, MAGIC, SCHEMA_KEY};
use crate::nested::entry_rows;
use crate::output::columnar::WRITABLE;
use crate::output::encoder::Encoder;
use crate::output::format::{Capabilities, EncodingFormat, OutputEntry};
use crate::{Compression, Schema, Type};

const BLOCK_BYTES: usize = 64 << 10;
/// It is the same in every file, so that the same rows give the same bytes.
const MARKER: [u8; 16] = *b"\x9d\x4e\xf1\x07\xb2\x68\xc5\x3a\xe0\x1c\x8b\x57\xd9\x26\xfa\x93";
const NAME_HELP: &str = "use letters, digits and `_`, and start with no digit";

const NAME: Opt =
    Opt::new("name", Kind::Text, "The name of the record type, with an optional namespace.").default("Row");

pub(crate) const OUTPUT: OutputEntry = OutputEntry {
    name: "avro",
    help: "Apache Avro: container files, or one record in each message of a queue.",
    options: &[NAME],
    read: |given| Some(Arc::new(AvroOutput { name: given.options.value(NAME, read_name)? })),
};

fn is_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn read_name(node: &Node) -> Option<String> {
    if node.text()?.split('.').all(is_name) { node.string() } else { node.refuse("this is no Avro name", NAME_HELP) }
}

fn misnamed(name: &str, ty: Type) -> Option<&str> {
    let in_members = || ty.innermost().members().iter().find_map(|member| misnamed(&member.name, member.ty));
    if is_name(name) { in_members() } else { Some(name) }
}

/// `name` is that of a record type. A nested record is named after its field, in the namespace of the outer record.
fn type_of(ty: Type, name: &str) -> Value {
    let plain = match ty {
        Type::Text => json!("string"),
        Type::Int => json!("long"),
        Type::Float => json!("double"),
        Type::Bool => json!("boolean"),
        Type::Bytes => json!("bytes"),
        Type::Date => json!({ "type": "int", "logicalType": "date" }),
        Type::Timestamp => json!({ "type": "long", "logicalType": "timestamp-micros" }),
        Type::Decimal { precision, scale } => {
            json!({ "type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale })
        }
        Type::List(entry) => json!({ "type": "array", "items": type_of(*entry, name) }),
        Type::Struct(members) => record_of(members.iter().map(|member| (&*member.name, member.ty)), name),
    };
    json!(["null", plain])
}

fn record_of<'a>(fields: impl Iterator<Item = (&'a str, Type)>, name: &str) -> Value {
    // The `_` keeps a field such as `long` from giving the name of a built-in type.
    let field = |(own, ty)| json!({ "name": own, "type": type_of(ty, &format!("{name}_.{own}_")), "default": null });
    json!({ "type": "record", "name": name, "fields": Vec::from_iter(fields.map(field)) })
}

#[derive(Debug)]
struct AvroOutput {
    name: String,
}

impl EncodingFormat for AvroOutput {
    fn capabilities(&self) -> Capabilities {
        Capabilities { compresses_itself: true, ..Capabilities::whole_file("avro") }
    }

    fn encoder(&self, schema: Schema, compression: Option<Compression>) -> Box<dyn Encoder> {
        let codec = match compression {
            None => Codec::Snappy,
            Some(Compression::None) => Codec::Null,
            Some(Compression::Gzip) => Codec::Deflate(Default::default()),
            Some(Compression::Zstd) => Codec::Zstandard(Default::default()),
        };
        Box::new(AvroEncoder { name: self.name.clone(), schema, codec, block: Vec::new(), records: 0 })
    }

    fn check_each(&self, schema: &Schema, _: bool) -> Vec<(usize, Mistake)> {
        let mistake = |name| Mistake::new(format!("Avro does not allow the name `{name}`"), NAME_HELP);
        let fields = schema.fields.iter().enumerate();
        fields.filter_map(|(at, field)| Some((at, mistake(misnamed(&field.name, field.ty)?)))).collect()
    }

    fn avro_schema(&self, schema: &Schema) -> Option<String> {
        Some(schema_text(schema, &self.name))
    }
}

fn schema_text(schema: &Schema, name: &str) -> String {
    record_of(schema.fields.iter().map(|field| (&*field.name, field.ty)), name).to_string()
}

fn write_long(value: i64, out: &mut Vec<u8>) {
    let mut zigzag = ((value << 1) ^ (value >> 63)).cast_unsigned();
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

fn write_value(ty: Type, column: &ArrayRef, row: usize, out: &mut Vec<u8>) {
    write_long(column.is_valid(row).into(), out);
    match ty {
        _ if column.is_null(row) => {}
        Type::Text => write_bytes(column.as_string_view().value(row).as_bytes(), out),
        Type::Int => write_long(column.as_primitive::<Int64Type>().value(row), out),
        Type::Float => out.extend(column.as_primitive::<Float64Type>().value(row).to_le_bytes()),
        Type::Bool => out.push(column.as_boolean().value(row).into()),
        Type::Bytes => write_bytes(column.as_binary_view().value(row), out),
        Type::Date => write_long(column.as_primitive::<Date32Type>().value(row).into(), out),
        Type::Timestamp => write_long(column.as_primitive::<TimestampMicrosecondType>().value(row), out),
        Type::Decimal { .. } => {
            let unscaled = column.as_primitive::<Decimal128Type>().value(row);
            let sign_bits = unscaled.leading_zeros().max(unscaled.leading_ones());
            write_bytes(&unscaled.to_be_bytes()[(sign_bits as usize - 1) / 8..], out);
        }
        Type::List(entry) => {
            let lists = column.as_list_view();
            let entries = entry_rows(lists, row);
            if !entries.is_empty() {
                write_long(entries.len() as i64, out);
                entries.for_each(|at| write_value(*entry, lists.values(), at, out));
            }
            write_long(0, out);
        }
        Type::Struct(members) => {
            let columns = members.iter().zip(column.as_struct().columns());
            columns.for_each(|(member, column)| write_value(member.ty, column, row, out));
        }
    }
}

struct AvroEncoder {
    name: String,
    schema: Schema,
    codec: Codec,
    block: Vec<u8>,
    records: i64,
}

fn write_record(schema: &Schema, columns: &[ArrayRef], row: usize, out: &mut Vec<u8>) {
    schema.fields.iter().zip(columns).for_each(|(field, column)| write_value(field.ty, column, row, out));
}

impl AvroEncoder {
    fn end_block(&mut self, out: &mut Vec<u8>) {
        self.codec.compress(&mut self.block).expect(WRITABLE);
        write_long(std::mem::take(&mut self.records), out);
        write_bytes(&self.block, out);
        out.extend(MARKER);
        self.block.clear();
    }
}

impl Encoder for AvroEncoder {
    fn begin(&mut self, out: &mut Vec<u8>) {
        let schema = schema_text(&self.schema, &self.name);
        out.extend_from_slice(MAGIC);
        write_long(2, out);
        for text in [SCHEMA_KEY, schema.as_bytes(), CODEC_KEY, <&str>::from(self.codec).as_bytes()] {
            write_bytes(text, out);
        }
        write_long(0, out);
        out.extend(MARKER);
    }

    fn encode(&mut self, columns: &[ArrayRef], rows: &[usize], out: &mut Vec<u8>) {
        for row in rows {
            write_record(&self.schema, columns, *row, &mut self.block);
            self.records += 1;
            if self.block.len() >= BLOCK_BYTES {
                self.end_block(out);
            }
        }
    }

    fn encode_message(&mut self, columns: &[ArrayRef], row: usize, out: &mut Vec<u8>) {
        write_record(&self.schema, columns, row, out);
    }

    fn finish(&mut self, out: &mut Vec<u8>) {
        if self.records > 0 {
            self.end_block(out);
        }
    }
}
