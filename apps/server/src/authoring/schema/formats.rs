//! Schemas and formats.

use serde_json::Value;

use super::kinds::{
    Options, choice, defined, either, flag, list, map, named, number, one_or_more, text, text_or, texts, variant,
};

fn field_type() -> Value {
    text_or(choice(&["text", "int", "float", "bool", "decimal(18,2)", "date", "timestamp", "bytes"]))
}

/// Where a file has a value.
pub(super) fn place() -> Options {
    let codings = ["int", "uint", "bcd", "tbcd", "packed", "address", "plmn", "time_3gpp", "ip", "text", "hex"];
    vec![
        ("column", text(), "Its name in the file, if that is another."),
        ("position", number(), "Its column, from 1."),
        ("offset", number(), "Where it starts, from 0. By default behind the field before it."),
        ("length", number(), "How long it is."),
        ("path", text(), "Where a JSON or BER record has it."),
        ("as", choice(&codings), "How its bytes become text."),
        ("byte_order", choice(&["big", "little"]), "Of this field."),
    ]
}

fn layout() -> Options {
    let spelling = vec![
        ("optional", flag(), "A file may lack it."),
        ("format", text(), "For a time: strftime directives, or epoch_seconds, epoch_millis or epoch_micros."),
        ("null_if", texts(), "Texts that stand for NULL."),
        ("implied_decimals", number(), "So many digits stand behind a point that the file leaves out."),
        (
            "repeated",
            choice(&["first", "last", "sum", "count", "join"]),
            "For a value that a record has several times.",
        ),
    ];
    [place(), spelling].concat()
}

pub(super) fn schema() -> Value {
    let options = [vec![("type", field_type(), "Add `not null` to reject empty values.")], layout()].concat();
    list(named(either(field_type(), map(options))))
}

/// The fields of one kind of record.
pub(super) fn shape() -> Options {
    vec![
        ("schema", text_or(defined("schema")), "A list of `name: type`, or the name of one."),
        ("layout", named(map(layout())), "Further options for its fields, by name."),
    ]
}

pub(super) fn declaration() -> Options {
    [vec![("format", defined("format"), "How its files are read. Default csv.")], shape()].concat()
}

fn pairs() -> Options {
    vec![
        ("delimiter", text(), "Between two pairs. Default a space."),
        ("separator", text(), "Between name and value. Default =."),
    ]
}

fn fix() -> Options {
    vec![
        ("tags", named(number()), "The tag of each field."),
        ("groups", named(texts()), "For the tag of each group's count, all tags of an entry."),
        ("delimiter", text(), "A mark in place of the byte 1."),
    ]
}

pub(super) fn input() -> Value {
    let lines = || {
        vec![
            ("skip_lines", number(), "At the start of the file."),
            ("comment", text(), "What lines to skip start with."),
        ]
    };
    let encoding = || ("encoding", text(), "Such as windows-1252. Default utf-8.");
    let texts_of = || vec![("null_if", texts(), "Texts that stand for NULL."), encoding()];
    let marks = || {
        vec![
            ("decimal", choice(&[".", ","]), "The decimal mark."),
            ("thousands", text(), "The mark between thousands."),
        ]
    };
    let of_text = |own: Options| map([own, lines(), texts_of(), marks()].concat());
    let length = || ("record_length", number(), "In bytes.");
    let skip_bytes = || ("skip_bytes", number(), "At the start of the file.");
    let stated = map(vec![
        ("offset", number(), "From 0."),
        ("length", number(), "1 to 4 bytes."),
        ("add", number(), "What the length leaves out."),
    ]);
    let csv = of_text(vec![
        ("header", flag(), "Whether the first line names the columns. Default true."),
        ("delimiter", text(), "Default a comma."),
        ("quote", text(), "One mark, or none."),
        ("escape", text(), "Makes the next character an ordinary one."),
        ("trim", flag(), "Drop the spaces around text."),
        ("skip_after_header", number(), "Lines to skip there."),
        ("extra_columns", flag(), "Allow a record more columns than the header has."),
    ]);
    let fixed = of_text(vec![
        length(),
        ("line_length", either(choice(&["any"]), one_or_more(number())), "The length that each line must have."),
        ("count", choice(&["bytes", "characters"]), "What offsets count."),
    ]);
    let binary = map(vec![
        ("record_length", either(number(), stated), "In bytes, or where each record states it."),
        ("byte_order", choice(&["big", "little"]), "Default big."),
        skip_bytes(),
        encoding(),
    ]);
    let ber = map(vec![
        ("grammar", texts(), "Files of ASN.1 modules."),
        ("type", text(), "Of what stands at the top of a file."),
        ("records", text(), "The path to the list of records, or several with | between them."),
        ("skip", text(), "The paths of what stands beside that list and has no records."),
        ("framing", choice(&["none", "ts32297"]), "What the file has around its records."),
        ("filler", texts(), "Bytes to skip between records, in hexadecimal."),
        skip_bytes(),
    ]);
    variant(vec![
        ("csv", csv, "Delimited text."),
        ("fixed", fixed, "Fixed-width text."),
        ("binary", binary, "Binary structures."),
        ("ber", ber, "ASN.1 BER."),
        ("jsonl", map([lines(), texts_of()].concat()), "An object on each line."),
        ("json", map([vec![("records", text(), "The path to their list.")], texts_of()].concat()), "One document."),
        ("name_value", of_text([pairs(), vec![("paragraphs", flag(), "A pair on each line.")]].concat()), "Pairs."),
        (
            "fix",
            map([fix(), vec![("logged", flag(), "Each message has a line, with text before it.")]].concat()),
            "FIX messages.",
        ),
        ("line", map([lines(), vec![encoding()]].concat()), "Each line is one field."),
        ("block", map(vec![length()]), "So many bytes are one field."),
        ("arrow", map(Vec::new()), "Arrow IPC."),
        ("custom", map(vec![("use", text(), "Its registered name.")]), "A decoder in Rust."),
    ])
}

pub(super) fn output() -> Value {
    let times =
        vec![("time_format", text(), "strftime directives, or an epoch."), ("timezone", text(), "For timestamps.")];
    let with_times = |own: Options| map([own, times.clone()].concat());
    let decimal = || ("decimal", choice(&[".", ","]), "The decimal mark.");
    let csv = with_times(vec![
        ("header", flag(), "Default true."),
        ("delimiter", text(), "One ASCII character."),
        ("spreadsheet_safe", flag(), "Puts ' before text that a spreadsheet would run."),
        decimal(),
    ]);
    variant(vec![
        ("csv", csv, "Delimited text."),
        ("fixed", with_times(vec![decimal()]), "Each column needs a width."),
        ("jsonl", with_times(Vec::new()), "An object on each line."),
        ("name_value", with_times(pairs()), "Pairs."),
        ("fix", map([fix(), vec![("version", text(), "Tag 8. Default FIX.4.4.")]].concat()), "FIX messages."),
        ("line", with_times(Vec::new()), "One column, as it is."),
        ("block", map(Vec::new()), "One column of bytes."),
        ("arrow", map(Vec::new()), "Arrow IPC."),
        ("parquet", map(Vec::new()), "Parquet."),
    ])
}

/// A list of `field`, `name: expression` and `name: { value, width }`.
pub(super) fn columns() -> Value {
    let slot = map(vec![
        ("value", text(), "An expression. By default the field of this name."),
        ("width", number(), "In bytes, for the format fixed."),
        ("align", choice(&["left", "right"]), "Numbers go right by default."),
        ("pad", text(), "Default a space."),
    ]);
    one_or_more(text_or(named(text_or(slot))))
}
