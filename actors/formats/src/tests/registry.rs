//! What the registries and the handles of formats promise, whatever the format.

use super::*;

fn with_format(format: &str) -> DecodingConfig {
    decoding(&format!("format: {format}\nschema: [a: text]")).unwrap()
}

#[test]
fn only_the_extensions_of_format_and_compression_leave_the_stem() {
    for (format, name, stem) in [
        ("csv", "a.csv", "a"),
        ("csv", "a.b.CSV.GZ", "a.b"),
        ("csv", "a.zst", "a"),
        ("csv", "cdr.0042", "cdr.0042"),
        ("csv", "a.ndjson", "a.ndjson"),
        ("jsonl", "a.ndjson", "a"),
    ] {
        assert_eq!(with_format(format).format().stem(name), stem);
    }
}

#[test]
fn formats_are_equal_if_their_names_and_options_are() {
    let formats = ["csv", "{ csv: { delimiter: ';' } }", "jsonl", "json", "line", "arrow"];
    for one in formats {
        for other in formats {
            assert_eq!(with_format(one) == with_format(other), one == other, "{one} and {other}");
        }
    }
}

#[test]
fn the_default_format_is_the_csv_that_the_server_writes() {
    let schema = Schema { fields: vec![Field::new("a", Type::Text)] };
    assert_eq!(decoding("schema: [a: text]").unwrap(), DecodingConfig::of_csv(schema));
}

#[test]
fn the_separator_of_paragraphs_may_be_the_default_delimiter() {
    let source = "format: { name_value: { paragraphs: true, separator: ' ' } }\nschema: [a: text, b: text]";
    assert_eq!(read(source, "a 1\nb 2\n\n"), "1|2");
}
