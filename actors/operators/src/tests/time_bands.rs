//! Time bands and billing increments, against models that go through a call second by second.

use jiff::civil::{Date, Weekday, date};
use jiff::tz::TimeZone;

use super::model::cases;
use super::*;

const SECOND: i64 = 1_000_000;
const BANDS: &str =
    "night 23:30-02:30; feast holiday; peak: mon - fri 8:00-12:00, 13:00 \u{2013} 18:00; weekend Sat,Sunday; rest";
const HOLIDAYS: [Date; 2] = [date(2026, 3, 30), date(2026, 10, 24)];

/// Days on which the clocks change: by an hour, at midnight, by half an hour, and by a whole day.
const CHANGES: [(&str, &str); 7] = [
    ("Europe/Berlin", "2026-03-29T01:00Z"),
    ("Europe/Berlin", "2026-10-25T01:00Z"),
    ("America/Santiago", "2026-04-05T03:00Z"),
    ("America/Santiago", "2026-09-06T04:00Z"),
    ("Australia/Lord_Howe", "2026-04-04T15:00Z"),
    ("Pacific/Apia", "2011-12-30T10:00Z"),
    ("America/New_York", "1967-10-29T06:00Z"),
];

fn band_at(time: i64, zone: &TimeZone) -> (&'static str, Date) {
    let local = zone.to_datetime(instant(time.div_euclid(SECOND) * SECOND));
    let band = match (local.hour(), local.minute()) {
        (23, 30..) | (0 | 1, _) | (2, ..30) => "night",
        _ if HOLIDAYS.contains(&local.date()) => "feast",
        _ if matches!(local.weekday(), Weekday::Saturday | Weekday::Sunday) => "weekend",
        (8..=11 | 13..=17, _) => "peak",
        _ => "rest",
    };
    (band, local.date())
}

fn exploding(arguments: &str, columns: &str) -> String {
    format!("chain: [explode: \"time_bands(at, n, {arguments})\"]\nsinks: {{ o: {{ columns: [{columns}] }} }}")
}

proptest! {
    #![proptest_config(cases(60))]

    #[test]
    fn the_parts_of_a_call_match_a_model_through_changes_of_the_clocks(
        (zone, change) in prop::sample::select(&CHANGES[..]),
        before in prop_oneof![0..7_200i64, 0..100_000i64, (0..50i64).prop_map(|count| count * 1_800)],
        fraction in prop::sample::select(vec![0, 1, 500_000]),
        seconds in prop_oneof![1 => 0..3i64, 2 => 0..10_000i64, 2 => 0..200_000i64],
    ) {
        let start = change.parse::<jiff::Timestamp>().unwrap().as_microsecond() - before * SECOND + fraction;
        let rules = TimeZone::get(zone).unwrap();
        let each_second = Vec::from_iter((0..seconds.max(1)).map(|at| (band_at(start + at * SECOND, &rules), at)));
        let expected = each_second.chunk_by(|one, next| one.0 == next.0).map(|part| {
            let ((band, date), offset) = part[0];
            format!("o: {band},{},{date},{offset},{}", instant(start + offset * SECOND), seconds.min(part.len() as i64))
        });
        let arguments = format!("'{BANDS}', ['{}', '{}'], key", HOLIDAYS[0], HOLIDAYS[1]);
        let mut rig = Rig::new(&exploding(&arguments, "band, part_start, part_date, part_offset, part_seconds"));
        prop_assert_eq!(rig.unit(&format!("{zone},{},{seconds}", instant(start))), Vec::from_iter(expected));
    }

    #[test]
    fn increments_match_a_model_as_numbers_and_as_text(first in 0..70i64, next in 1..70i64) {
        let columns = format!("a: \"billed_seconds(n, {first}, {next})\", b: \"billed_seconds(n, key)\"");
        let mut rig = Rig::new(&format!("sinks: {{ o: {{ columns: [{columns}] }} }}"));
        let lines = Vec::from_iter((0..200).map(|seconds| format!("{first}/{next},,{seconds}")));
        let expected = (0..200).map(|seconds| {
            let billed = if seconds == 0 { 0 } else { (first..).step_by(next as usize).find(|all| *all >= seconds).unwrap() };
            format!("o: {billed},{billed}")
        });
        prop_assert_eq!(rig.unit(&lines.join(" ")), Vec::from_iter(expected));
    }
}

#[test]
fn a_call_that_cannot_be_cut_is_rejected_alone() {
    let app = exploding("key, NULL", "band, part_seconds");
    let seen = Rig::new(&format!("timezone: Asia/Tokyo\n{app}")).unit(
        "all,2026-03-01T14:59:50Z,30 all,2026-03-01,-1 all,2026-03-01,34560001 all;other,2026-03-01,1 \
         all,9999-12-31,999999 all,2026-03-01,",
    );
    assert_eq!(seen[..3], ["o: all,10", "o: all,20", "o: ,"]);
    assert_eq!(seen[3..], ["expression: 2", "expression: 3", "expression: 4", "expression: 5"]);
    assert_eq!(Rig::new(&app).unit("all,2026-03-01,34560000").len(), 400);
}

#[test]
fn bands_that_could_be_misread_are_refused() {
    let app = |bands: &str| exploding(&format!("'{bands}'"), "band");
    assert_mistakes([
        (app("peak mon-fri 08:00-18:00"), "no band covers a monday at 00:00"),
        (app(""), "no band covers"),
        (app("offpeak; peak mon-fri"), "`peak mon-fri` never applies"),
        (app("peak 08:00-17:59; rest"), "would leave out its last minute"),
        (app("night mon-fri 22:00-06:00; rest"), "passes midnight"),
        (app("peak 08:00-08:00; rest"), "ends when it begins"),
        (app("peak mon 08:00-12:00, tue 09:00-13:00; rest"), "a day after a time"),
        (app("mon-fri 08:00-18:00; rest"), "must begin with its name"),
        (app("sat - sun; rest"), "has `-sun`"),
        (app("sat, sun; rest"), "must begin with its name"),
        (app("08:00-18:00; rest"), "must begin with its name"),
        (app("peak 8-18; rest"), "has `8-18`"),
        (app("peak 08:00-24:01; rest"), "has `08:00-24:01`"),
        (app("cheap holiday; rest"), "needs the list of holidays"),
        (app(&"x".repeat(9_000)), "past the limit"),
        (exploding("'week mon-sun', ['2026-12-25']", "band"), "no band covers a holiday"),
        (exploding("'all', NULL, 'Berlin'", "band"), "unknown time zone"),
    ]);
}

#[test]
fn increments_that_cannot_be_billed_are_refused() {
    let app = |arguments: &str| format!("sinks: {{ o: {{ columns: [b: \"billed_seconds({arguments})\"] }} }}");
    assert_mistakes([
        (app("n, 60"), "expected both increments"),
        (app("n, '60'"), "not a pair of increments"),
        (app("n, '60/0'"), "60/0 cannot be billed"),
        (app("-0.5, '1/1'"), "cannot last -1 seconds"),
    ]);
    let seen = Rig::new(&app("n, key")).unit("60+6,,61 60/1/1,,1 -1/1,,1 1/1,,-1 0/2,,9223372036854775807");
    assert_eq!(seen, ["o: 66", "expression: 2", "expression: 3", "expression: 4", "expression: 5"]);
}
