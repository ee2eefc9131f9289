//! What is written, byte for byte and read back.

use std::sync::Arc;

use ::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use arrow_array::{ArrayRef, StringViewArray};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const SCHEMA: &str = "schema: [id: int, note: text, amount: 'decimal(9,2)', at: timestamp, day: date, ok: bool, ratio: float, raw: bytes]";
const ROWS: &str = "id,note,amount,at,day,ok,ratio,raw
-7,\"=1+1, \"\"é\"\"\",-1.5,2026-07-01T10:00:00.25Z,2026-07-01,true,0.5,00ff
8,,,,,,,
9,plain,0,2026-01-01T00:00:00Z,,false,,
";

fn table() -> (Schema, Vec<ArrayRef>) {
    let decoding = decoding(SCHEMA).unwrap();
    let batch = BatchReader::new(ROWS.as_bytes(), Compression::None, &decoding).unwrap().next_batch().unwrap().unwrap();
    (decoding.types().next().unwrap().clone(), batch.types[0].columns.clone())
}

fn first_lines(sink: &str, count: usize) -> String {
    let (schema, columns) = table();
    String::from_utf8(write(sink, &schema, &columns)).unwrap().lines().take(count).collect::<Vec<_>>().join("\n")
}

#[test]
fn each_format_spells_a_row_its_way() {
    for (format, expected) in [
        (
            "jsonl",
            r#"{"id":-7,"note":"=1+1, \"é\"","amount":-1.50,"at":"2026-07-01T10:00:00.25Z","day":"2026-07-01","ok":true,"ratio":0.5,"raw":"00ff"}"#,
        ),
        (
            "name_value",
            r#"id=-7 note="=1+1, \"é\"" amount=-1.50 at=2026-07-01T10:00:00.25Z day=2026-07-01 ok=true ratio=0.5 raw=00ff"#,
        ),
        (
            "{ csv: { header: false, delimiter: ';', decimal: ',', spreadsheet_safe: true, timezone: Europe/Berlin } }",
            r#"-7;"'=1+1, ""é""";-1,50;2026-07-01T12:00:00.25+02:00;2026-07-01;true;0,5;00ff"#,
        ),
        (
            "{ csv: { header: false, time_format: epoch_millis } }",
            r#"-7,"=1+1, ""é""",-1.50,1782900000250,2026-07-01,true,0.5,00ff"#,
        ),
    ] {
        assert_eq!(first_lines(&format!("format: {format}"), 1), expected);
    }
}

#[test]
fn every_type_reads_back_from_every_format_and_compression() {
    let (schema, columns) = table();
    let expected = read(SCHEMA, ROWS);
    for format in ["csv", "jsonl", "name_value", "arrow"] {
        for (name, compression) in
            [("none", Compression::None), ("gzip", Compression::Gzip), ("zstd", Compression::Zstd)]
        {
            let file = write(&format!("{{ format: {format}, compression: {name} }}"), &schema, &columns);
            let found = decode(&decoding(&format!("format: {format}\n{SCHEMA}")).unwrap(), &file, compression);
            assert_eq!(found.unwrap().join("\n"), expected, "{format}, {name}");
        }
    }
}

#[test]
fn parquet_has_the_same_values() {
    let (schema, columns) = table();
    for compression in ["none", "gzip", "zstd"] {
        let mut file = tempfile::tempfile().unwrap();
        std::io::Write::write_all(
            &mut file,
            &write(&format!("{{ format: parquet, compression: {compression} }}"), &schema, &columns),
        )
        .unwrap();
        let table = ParquetRecordBatchReaderBuilder::try_new(file).unwrap().build().unwrap().next().unwrap().unwrap();
        for (found, written) in table.columns().iter().zip(&columns) {
            assert_eq!(&arrow_cast::cast(found, written.data_type()).unwrap(), written);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_reads_back(notes in prop::collection::vec("[aé=;:,\"\\\\{}\r\n\t \u{1}\u{2028}]{1,20}", 1..6)) {
        let schema = Schema { fields: vec![Field::new("a", Type::Text), Field::new("b", Type::Text)] };
        let columns: [ArrayRef; 2] = [Arc::new(StringViewArray::from_iter_values(&notes)), Arc::new(StringViewArray::from(vec!["z"; notes.len()]))];
        for format in ["jsonl", "name_value", "{ name_value: { delimiter: ';', separator: ':' } }", "arrow"] {
            let found = read(&format!("format: {format}\nschema: [a: text, b: text]"), write(&format!("format: {format}"), &schema, &columns));
            prop_assert_eq!(found, Vec::from_iter(notes.iter().map(|note| format!("{note}|z"))).join("\n"));
        }
    }

    #[test]
    fn fixed_width_reads_back(rows in prop::collection::vec(("[a-z]([a-z ]{0,4}[a-z])?", -9999..99999i64), 1..6), pad in "[0 ]") {
        let slot = |options: String, ty| FixedWidth::read(Document::standalone(&options).root().fields(FixedWidth::OPTIONS).unwrap(), ty).unwrap();
        let fields = [("a", Type::Text, "width: 6".to_owned()), ("n", Type::Int, format!("{{ width: 5, pad: '{pad}' }}"))];
        let schema = Schema { fields: fields.map(|(name, ty, options)| Field::new(name, ty).with_fixed_width(slot(options, ty))).into() };
        let (texts, numbers): (Vec<String>, Vec<i64>) = rows.iter().cloned().unzip();
        let columns: [ArrayRef; 2] = [Arc::new(StringViewArray::from(texts)), Arc::new(arrow_array::Int64Array::from(numbers))];
        let source = "format: fixed\nschema: [a: { type: text, length: 6 }, n: { type: int, length: 5 }]";
        let expected = Vec::from_iter(rows.iter().map(|(text, number)| format!("{text}|{number}"))).join("\n");
        prop_assert_eq!(read(source, write("format: fixed", &schema, &columns)), expected);
    }
}
