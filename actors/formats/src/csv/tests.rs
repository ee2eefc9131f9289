use std::io::Write;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::dialect::Dialect;
use super::scan::Scanner;
use crate::tests::{decode, decoding, write};
use crate::*;

fn read(format: &str, input: &[u8], compression: Compression) -> Result<Vec<String>, String> {
    decode(&decoding(&format!("schema: [id: int not null, note: text]\nformat: {{ {format} }}"))?, input, compression)
}

fn csv(input: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
    read("csv: {}", input.as_ref(), Compression::None)
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn files_as_people_save_them_read_alike() {
    for input in [
        "id,note\n1,é\n2,\"a,\"\"b\"\"\"\n",
        "\u{feff}\"id\",note\r\n1,é\r\n2,\"a,\"\"b\"\"\"",
        "id,note\r1,é\r2,\"a,\"\"b\"\"\"\r",
        "\n NOTE ,x,Id,\n,,,\né,,1,\n  \n\"a,\"\"b\"\"\",y,\"2\",\n\n",
    ] {
        assert_eq!(csv(input).unwrap(), ["1|é", "2|a,\"b\""], "{input:?}");
    }
    assert_eq!(read("csv: { header: false, delimiter: '|' }", b"1|a,b", Compression::None).unwrap(), ["1|a,b"]);
    assert_eq!(csv("").unwrap().len() + csv("id,note").unwrap().len(), 0);
}

#[test]
fn a_bad_record_is_malformed_alone_and_knows_its_line() {
    let input =
        b"id,note\n1,\"two\r\nlines\"\n\n2\n,x\n4,\xe9\n5,5\" disk\n6,\"open\n7,\"fine\"\n8,a,b\n9,\"open\n10,z\n";
    let expected = [
        "1|two\r\nlines",
        "line 5: expected 2 fields, found 1",
        "line 6: id: empty, but declared `not null`",
        "line 7: note: `\u{fffd}` is not UTF-8; set the file's `encoding` in the format",
        "5|5\" disk",
        "line 9: a field starts with a quote and does not end with one",
        "7|fine",
        "line 11: expected 2 fields, found 3",
        "line 12: a quote opens and never closes",
        "10|z",
    ];
    assert_eq!(csv(input).unwrap(), expected);
}

#[test]
fn an_unreadable_file_names_the_cause() {
    for (input, cause) in [
        (&b"id;note\n1;a\n"[..], "delimiter: ';'"),
        (b"\"id\"\t\"note\"\n", "delimiter: \"\\t\""),
        (b"id,nute\n", "no column `note`: it reads `id,nute`"),
        (b"1,a\n", "header: false"),
        (b"id,note,ID\n", "`id` twice"),
        (b"\xff\xfei\0d\0", "UTF-16"),
        (&gzip(b"id,note\n"), "gzip"),
        (b"\xf5\xb1e\xd80\x10<4\n", "the file is not text"),
        (b"id,n\xf6te\n", "set `encoding`"),
    ] {
        assert!(csv(input).unwrap_err().contains(cause), "{:?}", csv(input));
    }
}

#[test]
fn gzip_is_read_through_every_member_and_a_cut_is_noticed() {
    let input = [gzip(b"id,note\n1,a\n"), gzip(b"2,b\n")].concat();
    assert_eq!(read("csv: {}", &input, Compression::Gzip).unwrap(), ["1|a", "2|b"]);
    assert!(read("csv: {}", &input[..input.len() - 3], Compression::Gzip).unwrap_err().contains("cut short"));
}

#[test]
fn records_cross_blocks_and_long_ones_have_a_limit() {
    let long = "x".repeat(MAX_RECORD_BYTES - 10);
    let rows: String = (0..40_000).map(|id| format!("{id},\"n\n{id}\"\r\n")).collect();
    let records = csv(format!("id,note\n{rows}1,\"{long}\"\nx,y")).unwrap();
    assert!((0..40_000).all(|id| records[id] == format!("{id}|{}", format_args!("n\n{id}"))));
    assert_eq!((records[40_000].len(), &records[40_001][..15]), (long.len() + 2, "line 80003: id:"));
    for excess in [20, 3 * MAX_RECORD_BYTES] {
        let error = csv(format!("id,note\n1,{long}{}\n", "x".repeat(excess))).unwrap_err();
        assert_eq!(error, "line 2 starts a record past the limit of 4 MiB");
    }
}

#[test]
fn a_quote_that_never_closes_costs_one_line_of_a_large_file() {
    let line = format!("2,{}\n", "x".repeat(1000));
    let records = csv(format!("id,note\n1,\"open\n{}", line.repeat(10_000))).unwrap();
    assert_eq!((records[0].as_str(), records.len()), ("line 2: a quote opens and never closes", 10_001));
}

#[test]
fn each_line_with_a_stray_quote_is_rejected_alone_however_many_follow() {
    // If each line were followed to the end of the input, these would take a billion steps.
    const LINES: usize = 40_000;
    const STRAY: &str = "1\",\"some name\n";
    for line in [STRAY, "1\",\"a\",\"c\r\n"] {
        let records = csv(format!("id,note\n{}7,fine\n", line.repeat(LINES))).unwrap();
        let is_rejected = |at: usize| records[at] == format!("line {}: a quote opens and never closes", at + 2);
        assert!((0..LINES).all(is_rejected) && records[LINES..] == ["7|fine"], "{line}");
    }
    let escaped = format!("id,note\n{}b,\"open\n7,fine\n", "a\\\n".repeat(LINES));
    let records = read(r"csv: { escape: '\' }", escaped.as_bytes(), Compression::None).unwrap();
    assert_eq!(records, ["line 2: a quote opens and never closes", "7|fine"]);

    let decoding = decoding("schema: [id: int, note: text]\nformat: { csv: { header: false } }").unwrap();
    let mut framer = Framer::new(&decoding, 100_000);
    let mut parts = Vec::new();
    for piece in STRAY.repeat(LINES).as_bytes().chunks(60_000) {
        framer.push(piece, Continuation::More, &mut parts).unwrap();
    }
    framer.push(b"", Continuation::End, &mut parts).unwrap();
    assert_eq!(parts.iter().map(|part| part.ends.len()).sum::<usize>(), LINES);
}

/// The non-empty records, as csv-core cuts them.
fn reference(mut input: &[u8], escape: Option<u8>) -> Vec<Vec<Vec<u8>>> {
    let mut reader = csv_core::ReaderBuilder::new().escape(escape).double_quote(escape.is_none()).build();
    let mut records = vec![];
    let mut record = vec![];
    let mut field = vec![];
    loop {
        let mut out = [0; 512];
        let (result, read, written) = reader.read_field(input, &mut out);
        input = &input[read..];
        field.extend_from_slice(&out[..written]);
        match result {
            csv_core::ReadFieldResult::Field { record_end } => {
                record.push(std::mem::take(&mut field));
                if record_end {
                    records.push(std::mem::take(&mut record));
                }
            }
            csv_core::ReadFieldResult::End => return records,
            _ => {}
        }
    }
}

/// The records as our scanner cuts them, if it first sees only `cut` bytes. `None` if it finds a stray quote.
fn scanned(input: &[u8], cut: usize, dialect: &Dialect) -> Option<Vec<Vec<Vec<u8>>>> {
    let mut records = Vec::new();
    let mut position = 0;
    for (seen, is_last) in [(&input[..cut.min(input.len())], false), (input, true)] {
        let mut scanner = Scanner::new(seen, position, dialect, is_last);
        let mut spans = Vec::new();
        while let Some(record) = scanner.next(&mut spans) {
            record.error.is_none().then_some(())?;
            let fields = spans.drain(..).map(|span| {
                let text = &input[span.range()];
                let mut unescaped = Vec::new();
                dialect.unescape(text, &mut unescaped);
                if span.is_escaped() { unescaped } else { text.to_vec() }
            });
            records.extend(Some(fields.collect()).filter(|_| record.end > record.start));
        }
        position = scanner.position;
    }
    Some(records)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn sound_input_is_cut_as_csv_core_cuts_it(
        input in "((([ab ][ab\"]{0,30})?|\"([ab,\r\n]|\"\"){0,9}\")(,|,|,|\n|\r\n|\r)){0,20}[ab]?",
        cut in 0..300usize,
    ) {
        prop_assert_eq!(scanned(input.as_bytes(), cut, &Dialect::rfc_4180()), Some(reference(input.as_bytes(), None)));
    }

    #[test]
    fn any_input_is_either_flagged_or_cut_as_csv_core_cuts_it(input in "[aaa,,\"\r\n]{0,90}", cut in 0..90usize) {
        let records = scanned(input.as_bytes(), cut, &Dialect::rfc_4180());
        prop_assert!(records.is_none_or(|records| records == reference(input.as_bytes(), None)));
    }

    #[test]
    fn escapes_in_quotes_are_read_as_csv_core_reads_them(
        input in r#"(([ab]{1,30}|"([ab,\n]|\\["\\a]){0,9}")(,|,|\n|\r\n)){0,20}"#,
        cut in 0..300usize,
    ) {
        let dialect = Dialect { escape: Some(b'\\'), ..Dialect::rfc_4180() };
        prop_assert_eq!(scanned(input.as_bytes(), cut, &dialect), Some(reference(input.as_bytes(), dialect.escape)));
    }

    #[test]
    fn any_dialect_gives_back_the_fields_wherever_the_input_is_cut(
        records in prop::collection::vec(prop::collection::vec("[a~|¦'\"\\\\\r\n ]{1,9}", 1..4), 0..6),
        delimiter in prop::sample::select(vec!["|", "~|~", "||", "¦"]),
        quote in prop::option::of(Just(b'\'')),
        cut in 0..200usize,
    ) {
        let dialect = Dialect { delimiter: delimiter.into(), quote, escape: Some(b'\\'), trim: false };
        let escaped = |field: &String| field.chars().flat_map(|c| ['\\', c].into_iter().skip("a \"".contains(c).into())).collect();
        let line = |record: &Vec<String>| record.iter().map(escaped).collect::<Vec<String>>().join(delimiter) + "\r\n";
        let expected = records.iter().map(|record| record.iter().map(|field| field.clone().into_bytes()).collect()).collect();
        prop_assert_eq!(scanned(records.iter().map(line).collect::<String>().as_bytes(), cut, &dialect), Some(expected));
    }

    #[test]
    fn no_input_depends_on_where_it_is_cut(input in "[a~|'\\\\ \r\n]{0,80}", cut in 0..80usize, trim: bool, escapes: bool) {
        let dialect = Dialect { delimiter: "~|".into(), quote: Some(b'\''), escape: escapes.then_some(b'\\'), trim };
        prop_assert_eq!(scanned(input.as_bytes(), cut, &dialect), scanned(input.as_bytes(), 0, &dialect));
    }

    #[test]
    fn what_is_written_reads_back(notes in prop::collection::vec("[ab]{1,40}|[aé,;\"\r\n ]{1,20}", 1..5)) {
        let schema = Schema { fields: vec![Field::new("id", Type::Int), Field::new("note", Type::Text)] };
        let columns: [arrow_array::ArrayRef; 2] = [
            std::sync::Arc::new(arrow_array::Int64Array::from(vec![-1; notes.len()])),
            std::sync::Arc::new(arrow_array::StringViewArray::from_iter_values(&notes)),
        ];
        for format in ["csv: {}", "csv: { delimiter: '-', header: false }"] {
            let out = write(&format!("format: {{ {format} }}"), &schema, &columns);
            let expected: Vec<String> = notes.iter().map(|note| format!("-1|{note}")).collect();
            prop_assert_eq!(read(format, &out, Compression::None).unwrap(), expected);
        }
    }
}
