//! Binary structures, blocks, Arrow and compression.

use super::*;

#[test]
fn every_coding_gives_its_value() {
    for (field, input, expected) in [
        ("int, as: int", "fffe", "-2"),
        ("int, as: uint", "fffe", "65534"),
        ("int, as: int, byte_order: little", "00ff", "-256"),
        ("int, as: bcd, byte_order: little", "450100", "145"),
        ("int, as: packed, byte_order: little", "5d3412", "-12345"),
        ("text, as: ip, byte_order: little", "010200c0", "192.0.2.1"),
        ("text, byte_order: little", "61", "`byte_order` does not apply"),
        ("int, as: uint", "ffffffffffffffff", "line 1"),
        ("text, as: bcd", "01234f", "01234"),
        ("text, as: bcd", "1a", "not BCD"),
        ("text, as: tbcd", "1032a4fb", "01234*#"),
        ("text, as: tbcd", "f121", "digits after the filler"),
        ("'decimal(9,2)', as: packed, implied_decimals: 2", "12345d", "-123.45"),
        ("text, as: address", "914497f1", "44791"),
        ("text, as: plmn", "130014", "310410"),
        ("text, as: ip", "c0000201", "192.0.2.1"),
        ("timestamp, as: time_3gpp", "260302091405 2d 0530", "2026-03-02T14:44:05Z"),
        ("timestamp, as: uint, format: epoch_seconds", "69a554dd", "2026-03-02T09:14:05Z"),
        ("timestamp, as: bcd, format: '%y%m%d%H%M'", "2603020914", "2026-03-02T09:14:00Z"),
        ("text", "61200000", "a"),
        ("bytes", "00ff", "00ff"),
        ("bool", "02", "true"),
        ("int", "01", "needs `as`"),
    ] {
        let length = bytes(input).len();
        let found = read(
            &format!(
                "format: {{ binary: {{ record_length: {length} }} }}\nschema: [v: {{ length: {length}, type: {field} }}]"
            ),
            bytes(input),
        );
        assert!(found == expected || expected.contains(' ') && found.contains(expected), "{field}: {found}");
    }
}

#[test]
fn the_byte_order_of_the_format_holds_for_bcd_numbers_and_times() {
    let source = "format: { binary: { record_length: 4, byte_order: little } }\nschema: [v: { length: 4, type: ";
    let value = |field: &str, input: &str| read(&format!("{source}{field} }}]"), bytes(input));
    assert_eq!(value("int, as: bcd", "12000000"), "12");
    assert_eq!(value("date, as: bcd, format: '%Y%m%d'", "02032620"), "2026-03-02");
    assert_eq!(value("text, as: tbcd", "10325476"), "01234567");
    assert_eq!(value("text, as: bcd, byte_order: big", "01234567"), "01234567");
    assert_says(&value("text, as: bcd", "01234567"), "may be in either order");
}

#[test]
fn an_optional_binary_value_is_whole_or_missing() {
    for ty in ["int", "text"] {
        let source = format!(
            "format: {{ binary: {{ record_length: {{ length: 1 }} }} }}
schema: [v: {{ type: {ty}, offset: 1, length: 2, as: uint, optional: true }}]"
        );
        assert_eq!(
            read(&source, bytes("032001 01 0220")),
            "8193\n-\nline 3: v: the field ends at 3, but the record ends at 2"
        );
    }
}

#[test]
fn records_may_state_their_length() {
    let source = "format: { binary: { record_length: { length: 2, add: 2 }, byte_order: little, skip_bytes: 1 } }
schema: [v: { type: int, offset: 2, length: 2, as: uint }]";
    assert_eq!(read(source, bytes("ee 0200 0100 0300 0001ff")), "1\n256");
    assert_says(&read(source, bytes("ee 0200 0100 0300 00")), "ends inside the record at byte 5");
    assert_says(
        &read(&source.replace("length: 2, add: 2", "length: 4"), bytes("ee ffffffff")),
        "past the limit of 4 MiB",
    );
    assert_says(&read(&source.replace(", add: 2", ""), bytes("ee 0000")), "too short");
    assert_eq!(
        read("format: { block: { record_length: 2 } }\nschema: [v: bytes]", bytes("000a 0d20 01")),
        "000a\n0d20\n01"
    );
}

#[test]
fn arrow_from_another_writer_meets_the_same_checks_as_text() {
    let source = "format: arrow\nschema: [id: int, note: text, amount: 'decimal(5,2)', at: timestamp]";
    for name in ["table.arrow", "table.arrows"] {
        let found = read(source, fixture(name));
        assert!(
            found.starts_with("1|é|1.50|2026-03-02T09:14:05Z\n-|b|-0.25|2026-03-02T09:14:05Z\nline 3: amount:"),
            "{found}"
        );
        assert_says(&read(source, &fixture(name)[..1500]), "cut short");
        assert_says(&read(&source.replace("note", "nute"), fixture(name)), "no column `nute`");
    }
}

#[test]
fn what_unpacks_past_the_limit_is_refused() {
    let decoding = decoding("format: { block: { record_length: 4000000 } }\nschema: [v: bytes]").unwrap();
    let packed = zstd::encode_all(&vec![0; 1 << 20][..], 1).unwrap().repeat(10_000);
    let mut unpacked = Compression::Zstd.unpack(&packed[..]).unwrap();
    assert_says(
        &std::io::copy(&mut unpacked, &mut std::io::sink()).unwrap_err().to_string(),
        "limit of 500 times its size",
    );
    assert_says(&decode(&decoding, &packed[..20], Compression::Zstd).unwrap_err(), "zstd data is cut short");
}
