use jiff::tz::TimeZone;

use super::time::{TimestampParser, parse_timestamp};
use super::*;

/// The value as it prints after parsing, or why it does not parse.
fn through(ty: &str, zone: &str, text: &str) -> String {
    let ty = ty.parse().unwrap();
    let mut fault = None;
    let zone = TimeZone::get(zone).unwrap();
    let column = parse_column(ty, &zone, [text.as_bytes()].into_iter(), &mut |_, why| fault = Some(why.to_owned()));
    fault.or_else(|| Printer::new(ty, &column).text(0)).unwrap_or("NULL".into())
}

#[test]
fn values_keep_every_digit() {
    for (ty, text, printed) in [
        ("text", " 007 ", " 007 "),
        ("text", "", "NULL"),
        ("int", " ", "NULL"),
        ("int", " +007 ", "7"),
        ("int", "12.00", "12"),
        ("int", "-9223372036854775808", "-9223372036854775808"),
        ("decimal(18,4)", "99999999999999.9999", "99999999999999.9999"),
        ("decimal(5,4)", "-.05", "-0.0500"),
        ("decimal(4,4)", "000.12340000", "0.1234"),
        ("decimal(10,6)", "1.5E-05", "0.000015"),
        ("decimal(38,0)", "1e37", "10000000000000000000000000000000000000"),
        ("float", "1e3", "1000.0"),
        ("float", "0.1", "0.1"),
        ("bool", "TRUE", "true"),
        ("bool", "0", "false"),
        ("bytes", "00fF", "00ff"),
        ("date", "2024-02-29", "2024-02-29"),
        ("date", "1969-12-31 00:00:00", "1969-12-31"),
        ("timestamp", "2026-03-01 12:00", "2026-03-01T12:00:00Z"),
        ("timestamp", "2026-03-01T13:00:00.250000000+01:00", "2026-03-01T12:00:00.25Z"),
        ("timestamp", "1969-12-31 23:59:59.000001", "1969-12-31T23:59:59.000001Z"),
        ("timestamp", "9999-12-31 23:59:59", "9999-12-31T23:59:59Z"),
        ("timestamp", "0001-01-01", "0001-01-01T00:00:00Z"),
    ] {
        assert_eq!(through(ty, "UTC", text), printed, "{ty} {text}");
    }
}

#[test]
fn bad_values_say_why() {
    for (ty, text, reason) in [
        ("int", "x", "not a number"),
        ("int", "-", "not a number"),
        ("int", "9223372036854775808", "too large"),
        ("int", "1.5", "would lose digits"),
        ("int", "4.9E+11", "written in full"),
        ("int", "1,234", "no separators"),
        ("decimal(4,2)", "100", "too large"),
        ("decimal(4,2)", "0.125", "would lose digits"),
        ("decimal(4,2)", "1e-9", "would lose digits"),
        ("decimal(38,0)", "1e38", "too large"),
        ("decimal(4,2)", "1,5", "a point for decimals"),
        ("float", "NaN", "finite"),
        ("bool", "yes", "none of"),
        ("bytes", "abc", "hexadecimal"),
        ("date", "01/02/2024", "of the form"),
        ("date", "20240102", "of the form"),
        ("date", "2024-01-02 10:00:00", "of the form"),
        ("timestamp", "2026-02-30 12:00:00", "valid time"),
        ("timestamp", "2026-02-01 24:00:00", "valid time"),
        ("timestamp", "2026-02-01 12:00:00.0000001", "would lose digits"),
        ("timestamp", "0000-12-31 00:00:00", "outside the years"),
    ] {
        let said = through(ty, "UTC", text);
        assert!(said.contains(reason) && said.contains(text), "{ty} {text}: {said}");
    }
}

#[test]
fn local_times_are_in_the_given_zone() {
    for (local, utc) in [
        ("2026-01-10 12:00:00", "2026-01-10T11:00:00Z"),
        ("2026-01-10 12:00:00Z", "2026-01-10T12:00:00Z"),
        ("2026-03-29 02:30:00", "2026-03-29T01:30:00Z"),
        ("2026-10-25 02:30:00", "2026-10-25T00:30:00Z"),
    ] {
        assert_eq!(through("timestamp", "Europe/Berlin", local), utc);
    }
}

#[test]
fn the_quick_time_parser_agrees_with_the_general_one_through_a_year() {
    for zone in ["UTC", "America/Santiago", "Australia/Lord_Howe", "Pacific/Apia"] {
        let zone = LocalTime::from(&TimeZone::get(zone).unwrap());
        let mut parser = TimestampParser::new(&zone);
        for time in jiff::civil::date(2011, 1, 2).at(0, 0, 7, 0).series(jiff::Span::new().minutes(55)).take(9600) {
            let text = time.to_string();
            assert_eq!(parser.parse(text.as_bytes()), parse_timestamp(text.as_bytes(), &zone), "{text}");
        }
    }
}

#[test]
fn the_quick_paths_for_numbers_agree_with_the_standard_library() {
    let powers = (0..19).map(|exponent| 10i64.pow(exponent));
    let edges = powers.flat_map(|power| [power - 1, power, power + 1, -power, 1_234_567_890_123_456_789 / power]);
    for value in edges.chain(0..10_000).chain((0..10_000).map(|value| value * 10_001)) {
        let text = value.to_string();
        assert_eq!(through("int", "UTC", &text), text);
        let scale = 1 + value.rem_euclid(9) as usize;
        let decimal = format!("{}.{:0scale$}", value / 7, value.rem_euclid(10i64.pow(scale as u32)));
        assert_eq!(through(&format!("decimal(38,{scale})"), "UTC", &decimal), decimal);
    }
    for (length, wrong) in (1..=17).flat_map(|length| (0..=u8::MAX).map(move |wrong| (length, wrong))) {
        for at in (0..length).filter(|_| !b"0123456789+-.".contains(&wrong)) {
            let text: Vec<u8> = (0..length).map(|place| if place == at { wrong } else { b'9' }).collect();
            assert!(super::number::parse_int(&text).is_err(), "{text:?}");
        }
    }
}
