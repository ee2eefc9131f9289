//! Which elements of a file are its records.

use crate::tests::{assert_says, bytes, read};

/// Writes a module with these types, and replaces `GRAMMAR` in `source` with its path.
pub(super) fn read_by(types: &str, source: &str, input: &str) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("M DEFINITIONS IMPLICIT TAGS ::= BEGIN\n{types}\nEND")).unwrap();
    read(&source.replace("GRAMMAR", file.path().to_str().unwrap()), bytes(input))
}

fn calls(file: &str, options: &str, input: &str) -> String {
    let types = format!(
        "File ::= {file}
        Call ::= SEQUENCE {{ id [0] INTEGER, caller [1] INTEGER OPTIONAL }}
        Text ::= SEQUENCE {{ id [0] INTEGER, caller [1] INTEGER OPTIONAL, parts [2] INTEGER OPTIONAL }}
        Label ::= SEQUENCE {{ number [0] INTEGER }}"
    );
    read_by(
        &types,
        &format!("format: {{ ber: {{ grammar: GRAMMAR, type: File, {options} }} }}\nschema: [id: int]"),
        input,
    )
}

/// The calls 2 and 3, under the tag 1.
const LIST: &str = "a10a 3003800102 3003800103";

#[test]
fn a_record_that_stands_in_place_of_the_list_is_read() {
    let implicit = "CHOICE { single [0] Call, many [1] SEQUENCE OF Call }";
    for options in ["records: many", "records: single | many", "records: '1'"] {
        assert_eq!(calls(implicit, options, &format!("a003800101 {LIST} a003800104")), "1\n2\n3\n4");
    }
    assert_eq!(calls(implicit, "records: many, skip: single", &format!("a003800101 {LIST}")), "2\n3");
    let explicit = implicit.replace("[0]", "[0] EXPLICIT");
    assert_eq!(calls(&explicit, "records: many", &format!("a005 3003800101 {LIST}")), "1\n2\n3");
    assert_eq!(calls(&implicit.replace("[0]", ""), "records: many", &format!("{LIST} 3003800104")), "2\n3\n4");
}

#[test]
fn headers_and_trailers_are_no_records() {
    let input = format!("a003800109 {LIST} a203800109");
    let members = "{ head [0] Label, many [1] SEQUENCE OF Call, tail [2] Label }";
    assert_eq!(calls(&format!("CHOICE {members}"), "records: many", &input), "2\n3");
    assert_eq!(calls(&format!("SEQUENCE {members}"), "records: many", &format!("3016 {input}")), "2\n3");
    let codes = "SEQUENCE { codes [0] SEQUENCE OF Label, many [1] SEQUENCE OF Call }";
    assert_eq!(calls(codes, "records: many", &format!("3013 a005 3003800109 {LIST}")), "2\n3");
}

#[test]
fn other_records_fail_the_file_until_the_app_says_what_they_are() {
    let two = "SEQUENCE { many [1] SEQUENCE OF Call, more [2] SEQUENCE OF Call }";
    let input = format!("3013 {LIST} a205 3003800104");
    for file in [two, &two.replace("OF Call }", "OF Text }")] {
        assert_says(&calls(file, "records: many", &input), "at byte 14, the element U16.2 is outside `records`");
        assert_eq!(calls(file, "records: many, skip: more", &input), "2\n3");
        assert_eq!(calls(file, "records: many", &format!("300e {LIST} a200")), "2\n3", "an empty list loses nothing");
    }
    assert_eq!(calls(two, "records: many | more", &input), "2\n3\n4");
    assert_says(&calls(&two.replace("OF Call }", "OF Text }"), "records: many | more", ""), "records of one type");
    assert_says(&calls(two, "records: many, skip: many.id", ""), "cannot be skipped");

    let other = |ty: &str, input: &str| {
        calls(&format!("CHOICE {{ one [0] {ty}, many [1] SEQUENCE OF Call }}"), "records: many", input)
    };
    assert_says(&other("Text", &format!("{LIST} a003800104")), "`one` seems to have records");
    assert_says(&other("Label", &format!("a003800101 a003800104 {LIST}")), "comes a second time");
    assert_says(&other("Label", &format!("{LIST} a003800104 {LIST}")), "stands between records");
}

#[test]
fn without_a_grammar_no_record_is_passed_over_either() {
    let by_tags = |options: &str, more: &str, input: &str| {
        read(
            &format!("format: {{ ber: {{ {options} }} }}\n{more}\nschema: [id: {{ type: int, path: '*.0' }}]"),
            bytes(input),
        )
    };
    let input = format!("a003800109 {LIST}");
    assert_says(&by_tags("records: '1'", "", &input), "at byte 0, the element 0 is outside `records`");
    assert_eq!(by_tags("records: '1', skip: '0'", "", &input), "2\n3");
    assert_eq!(
        by_tags("records: '1'", "header: { schema: [n: { type: int, path: '0.0' }] }", &input),
        "around 9\n2\n3"
    );

    let input = format!("3018 a003800109 {LIST} a205 3003800104");
    assert_says(&by_tags("records: U16.1", "", &input), "U16.2 is outside `records`, and holds elements with the tag");
    assert_eq!(by_tags("records: U16.1 | U16.2", "", &input), "2\n3\n4");
    assert_says(&by_tags("records: '1'", "", "8105 3003800102"), "leads to a plain value");
    assert_eq!(by_tags("records: '1', filler: '00'", "", "a10c 3003800102 0000 3003800103"), "2\n3");
}

#[test]
fn unknown_tags_do_not_depend_on_the_fields_or_their_order() {
    let types = "Event ::= CHOICE { message [7] SET { legs [1] SEQUENCE OF SEQUENCE { role [0] INTEGER } } }";
    let fields = [
        "kind: { type: text, path: . }",
        "second: { type: int, path: 'legs[1].role' }",
        "ones: { type: int, path: 'legs[role=1].role' }",
        "all: { type: int, path: legs.role, repeated: sum }",
    ];
    for turn in 0..fields.len() {
        let schema = [&fields[turn..], &fields[..turn]].concat().join(", ");
        let source = format!("format: {{ ber: {{ grammar: GRAMMAR, type: Event }} }}\nschema: [{schema}]");
        let found = read_by(types, &source, "a712 a10e 3005 800101 8800 3005 800102 8800 8900");
        assert!(found.ends_with("\n3 unknown"), "{schema}: {found}");
    }
}
