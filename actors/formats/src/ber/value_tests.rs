//! Ranges, defaults, conditions and joined lists.

use super::record_tests::read_by;
use crate::tests::{assert_says, bytes, read};

const TYPES: &str = "low INTEGER ::= 0  high INTEGER ::= 4294967295  usual INTEGER ::= 300
    Count ::= INTEGER (low..high)  Plain ::= INTEGER  Again ::= Count";

/// Reads one record, which has these members and this content.
fn record(members: &str, fields: &str, content: &str) -> String {
    let source = format!("format: {{ ber: {{ grammar: GRAMMAR, type: Record }} }}\nschema: [{fields}]");
    read_by(&format!("{TYPES} Record ::= [9] SEQUENCE {{ {members} }}"), &source, &format!("a980 {content} 0000"))
}

#[test]
fn a_range_without_negative_numbers_is_obeyed() {
    let ranges = ["INTEGER (0..4294967295)", "INTEGER (1..MAX)", "INTEGER (0 | 5..high, ...)", "Plain (0..unknown)"];
    for ty in ranges.into_iter().chain(["Count", "Again"]) {
        for field in ["v: int", "v: text", "v: 'decimal(12,0)'", "v: { type: int, path: '9.0' }"] {
            assert_eq!(record(&format!("v [0] {ty}"), field, "8004 ee6b2800"), "4000000000", "{ty}, {field}");
        }
    }
    assert_eq!(record("v [0] EXPLICIT Count", "v: int", "a003 0201c8"), "200");
    assert_eq!(record("v [0] SEQUENCE OF Count", "v: { type: int, repeated: sum }", "a006 0201c8 0201c8"), "400");
    assert_eq!(record("v [0] ENUMERATED { a (0), b (200) }", "v: text", "8001c8"), "b");
    for ty in ["INTEGER", "INTEGER (-1..255)", "INTEGER (MIN..9)", "INTEGER (0..9 | -1)"] {
        assert_eq!(record(&format!("v [0] {ty}"), "v: int", "8001ff"), "-1", "{ty}");
    }
    assert_says(&record("v [0] INTEGER (0..100)", "v: int", "8001ff"), "outside the range");
}

#[test]
fn an_absent_member_has_its_default() {
    for (member, field, expected) in [
        ("INTEGER DEFAULT -129", "int", "-129"),
        ("Count DEFAULT usual", "int", "300"),
        ("INTEGER DEFAULT 128", "{ type: int, path: '9.0' }", "128"),
        ("BOOLEAN DEFAULT TRUE", "bool", "true"),
        ("BOOLEAN DEFAULT FALSE", "bool", "false"),
        ("ENUMERATED { voice, video } DEFAULT video", "text", "video"),
        ("ENUMERATED { voice, video } DEFAULT video", "int", "1"),
        ("IA5String DEFAULT \"EUR\"", "text", "EUR"),
        ("BMPString DEFAULT \"EUR\"", "text", "EUR"),
        ("OCTET STRING DEFAULT '21F3'H", "{ type: text, as: tbcd }", "123"),
        ("BIT STRING { a (0), b (2) } DEFAULT { b }", "bytes", "0520"),
        ("CHOICE { a [0] NULL, b [1] INTEGER } DEFAULT b : 5", "text", "b"),
        ("CHOICE { a [0] INTEGER, b [1] INTEGER } DEFAULT b : 5", "{ type: int, path: v.* }", "5"),
        (
            "SEQUENCE { a [0] INTEGER, b [1] INTEGER DEFAULT 2 } DEFAULT { a 1 }",
            "{ type: int, path: v.*, repeated: sum }",
            "3",
        ),
        ("SEQUENCE OF INTEGER DEFAULT { 4, 5 }", "{ type: text, repeated: join }", "4,5"),
        ("SEQUENCE { a [0] INTEGER DEFAULT 1 } OPTIONAL", "{ type: int, path: v.a }", "-"),
    ] {
        assert_eq!(record(&format!("v [0] {member}"), &format!("v: {field}"), ""), expected, "{member}");
    }
    assert_eq!(record("v [0] INTEGER DEFAULT 7", "v: int", "800100"), "0");
    assert_eq!(record("a INTEGER, v INTEGER DEFAULT 7", "a: int, v: int", "020101"), "1|7");
    let legs = "legs [0] SEQUENCE OF SEQUENCE { units [0] INTEGER DEFAULT 10 }";
    assert_eq!(record(legs, "v: { type: int, path: legs.units, repeated: sum }", "a007 3000 3003800101"), "11");
    assert_says(
        &record("v [0] INTEGER DEFAULT elsewhere", "v: int", ""),
        "a `DEFAULT` in the grammar that cannot be read",
    );
}

#[test]
fn a_condition_goes_by_the_type_of_its_member() {
    let sum = |member: &str, value: &str, first: &str| {
        let legs = format!("legs [0] SEQUENCE OF SEQUENCE {{ k [0] {member}, units [1] INTEGER }}");
        let field = format!("v: {{ type: int, path: 'legs[k={value}].units', repeated: sum }}");
        record(&legs, &field, &format!("a080 3080 {first} 810101 0000 3003 810102 0000"))
    };
    assert_eq!(sum("ENUMERATED { voice, video }", "video", "800101"), "1");
    assert_eq!(sum("ENUMERATED { voice, video } DEFAULT voice", "voice", "800101"), "2");
    assert_eq!(sum("BOOLEAN", "true", "8001ff"), "1");
    assert_eq!(sum("Count", "200", "8001c8"), "1");
    assert_eq!(sum("EXPLICIT INTEGER", "3", "a003020103"), "1");
    assert_eq!(sum("INTEGER", "3", "800133"), "-", "51 is not the digit 3");
    assert_says(&sum("ENUMERATED { voice }", "vioce", ""), "a value of its type");
}

const GROUPS: &str = "groups [0] SEQUENCE OF SEQUENCE {
    number [0] INTEGER OPTIONAL, name [1] IA5String OPTIONAL, reports [2] SEQUENCE OF SEQUENCE { up [0] INTEGER } OPTIONAL }";

fn joined(paths: &[&str]) -> String {
    let field = |(at, path)| format!("v{at}: {{ type: text, path: '{path}', repeated: join }}");
    Vec::from_iter(paths.iter().enumerate().map(field)).join(", ")
}

#[test]
fn joined_fields_keep_the_values_of_one_entry_together() {
    let gaps = "a00a 3003800101 3003810161";
    assert_eq!(record(GROUPS, &joined(&["groups.number", "groups.name"]), gaps), "1,|,a");
    assert_eq!(
        record(
            GROUPS,
            &joined(&["9.0.U16.0", "9.0.U16.1"])
                .replacen("join", "join, as: int", 1)
                .replace("join }", "join, as: text }"),
            gaps
        ),
        "1,|,a"
    );
    assert_eq!(record(GROUPS, &joined(&["groups.number"]), gaps), "1", "alone, it has no gaps");

    let nested = "a016 300f 800101 a20a 3003800105 3003800107 3003800102";
    assert_eq!(record(GROUPS, &joined(&["groups.number", "groups.reports.up"]), nested), "1,2|5|7,");
    assert_eq!(record(GROUPS, &joined(&["groups.reports.up"]), nested), "5,7");
    assert_says(&record(GROUPS, &joined(&["groups.name"]), "a007 3005 8103612c62"), "would be read as two values");

    let items = "items [0] SEQUENCE OF CHOICE { a [0] INTEGER, b [1] INTEGER }";
    assert_eq!(record(items, &joined(&["items.a", "items.b"]), "a006 800101 810102"), "1,|,2");
}

#[test]
fn joined_fields_line_up_by_tags_alone_or_are_refused() {
    let by_tags = |paths: &[&str], input: &str| {
        read(&format!("format: ber\nschema: [{}]", joined(paths).replace("join", "join, as: int")), bytes(input))
    };
    let gaps = "a90c a00a 3003800101 3003810102";
    assert_eq!(by_tags(&["9.0.U16.0", "9.0.U16.1"], gaps), "1,|,2");
    assert_eq!(by_tags(&["**.U16.0", "**.U16.1"], gaps), "1,|,2");
    assert_says(&by_tags(&["**.0", "**.1"], gaps), "the same entry of a list");
    let two_lists = "a912 a010 a106 020101 020102 a206 020103 020104";
    assert_eq!(by_tags(&["9.0.1.U2", "9.0.2.U2"], two_lists), "1,2|3,4");
}

#[test]
fn a_marker_for_null_is_not_added_up() {
    let field = "v: { type: int, repeated: sum, null_if: 9 }";
    assert_eq!(record("v [0] SEQUENCE OF INTEGER", field, "a009 020104 020109 020105"), "9");
    assert_eq!(record("v [0] SEQUENCE OF INTEGER", field, "a006 020109 020109"), "-");
}

#[test]
fn a_structure_is_not_read_as_one_number() {
    let source = "format: ber\nschema: [v: { type: int, path: '9.0' }]";
    assert_eq!(read(source, bytes("a905 a003 020107")), "7");
    assert_says(&read(source, bytes("a908 a006 020101 020102")), "is a structure of several values");
}

#[test]
fn bcd_text_may_have_letters_and_a_bcd_number_may_not() {
    assert_eq!(record("v [0] OCTET STRING", "v: { type: text, as: bcd }", "8003 abcdef"), "abcde");
    assert_says(&record("v [0] OCTET STRING", "v: { type: 'decimal(9,0)', as: bcd }", "8002 1e2f"), "is not BCD");
}

#[test]
fn notation_that_no_path_needs_does_not_stop_a_grammar() {
    let types = "Record ::= [9] SEQUENCE { v [0] INTEGER, to [1] known < Id OPTIONAL }  wrapped THING ::= wrap{plain}";
    let source = "format: { ber: { grammar: GRAMMAR, type: Record } }\nschema: [v: int]";
    assert_eq!(read_by(types, source, "a903 800107"), "7");
}
