//! Records that the library's own writer has made, and input that is built to exhaust a reader.

use apache_avro::types::Value;
use apache_avro::{Codec, Schema, Writer};

use super::container::Container;
use super::{AvroError, WriterSchema};

fn json(schema: &str, datum: &[u8]) -> Result<String, AvroError> {
    let mut out = Vec::new();
    WriterSchema::parse(schema, &[])?.to_json(datum, &mut out)?;
    Ok(String::from_utf8(out).unwrap().trim_end().to_owned())
}

#[test]
fn a_schema_that_is_no_json_is_refused_with_the_position() {
    let said = json("{\n  \"type\" \"int\"}", &[]).unwrap_err().to_string();
    assert!(said.contains("line 2 column 10"), "{said}");
}

#[test]
fn a_decimal_keeps_its_sign_and_all_digits() {
    let schema = r#"{ "type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 4 }"#;
    assert_eq!(json(schema, &[2, 0xff]).unwrap(), "-0.0001");
    assert_eq!(json(schema, &[4, 0x30, 0x39]).unwrap(), "1.2345");
    assert_eq!(json(schema, &[2, 0]).unwrap(), "0.0000");
    let largest = [&[32][..], &(10i128.pow(38) - 1).to_be_bytes()].concat();
    assert_eq!(json(schema, &largest).unwrap(), format!("{}.9999", "9".repeat(34)));
}

#[test]
fn a_named_type_is_found_in_its_namespace() {
    let schema = r#"{ "type": "record", "name": "Call", "namespace": "cdr", "fields": [
        { "name": "from", "type": { "type": "record", "name": "Party", "fields": [{ "name": "id", "type": "long" }] } },
        { "name": "to", "type": "Party" }] }"#;
    assert_eq!(json(schema, &[2, 3]).unwrap(), r#"{"from":{"id":1},"to":{"id":-2}}"#);
    assert!(matches!(json(schema, &[2]), Err(AvroError::CutShort)));
    assert!(matches!(json(schema, &[2, 3, 4]), Err(AvroError::Damaged(_))));
}

#[test]
fn a_few_bytes_cannot_give_endless_output() {
    let endless_count = [0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f, 0];
    assert!(matches!(json(r#"{ "type": "array", "items": "null" }"#, &endless_count), Err(AvroError::RecordTooLong)));
    let itself = r#"{ "type": "record", "name": "A", "fields": [{ "name": "a", "type": ["null", "A"] }] }"#;
    assert!(matches!(json(itself, &[2; 10_000]), Err(AvroError::TooDeep)));
}

#[test]
fn a_container_is_read_whole_or_not_at_all() {
    let schema = r#"{ "type": "record", "name": "A", "fields": [{ "name": "a", "type": "string" }] }"#;
    let schema = Schema::parse_str(schema).unwrap();
    for codec in [Codec::Null, Codec::Snappy, Codec::Deflate(Default::default()), Codec::Zstandard(Default::default())]
    {
        let mut writer = Writer::with_codec(&schema, Vec::new(), codec).unwrap();
        for text in ["x", "two\n\"lines\""] {
            writer.append_value(Value::Record(vec![("a".into(), text.into())])).unwrap();
        }
        let file = writer.into_inner().unwrap();
        let read = |bytes: &[u8]| {
            let mut out = Vec::new();
            Container::open(bytes)?.read_all(&mut out).map(|()| String::from_utf8_lossy(&out).into_owned())
        };
        assert_eq!(read(&file).unwrap(), "{\"a\":\"x\"}\n{\"a\":\"two\\u000a\\\"lines\\\"\"}\n");
        // Only the cut just behind the header leaves a valid file, which has no records.
        let readable = Vec::from_iter((0..file.len()).filter_map(|length| read(&file[..length]).ok()));
        assert_eq!(readable, [""]);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut damaged = file.clone();
            damaged[random.usize(..file.len())] = random.u8(..);
            assert!(read(&damaged).map_or(true, |lines| lines.lines().count() == 2));
        }
    }
}
