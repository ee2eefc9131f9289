//! Made-up subscribers, tariffs and call records for the rating example. The same count gives the same bytes.

use std::ops::Range;

use jiff::{SignedDuration, Timestamp};

const SUBSCRIBERS: u32 = 5_000;
/// 2026-03-01T00:00:00Z
const FIRST_SECOND: i64 = 1_772_323_200;
const SECONDS_OF_TRAFFIC: u64 = 3 * 86_400;
/// Higher than every record number in the first files.
const FIRST_FURTHER_RECORD: u64 = 5_000_000_000;
const HEADER: &str = "switch_id,record_id,kind,imsi,called,started_at,duration,bytes\n";

/// The network 001-01 is set aside for tests.
fn imsi(subscriber: u32) -> String {
    format!("00101{subscriber:010}")
}

pub(super) fn subscribers() -> String {
    let row = |n: u32| format!("{},{},{}\n", imsi(n), 100_000 + n, ["prepaid", "basic", "business"][n as usize % 3]);
    "imsi,customer_id,plan\n".to_owned() + &(0..SUBSCRIBERS).map(row).collect::<String>()
}

pub(super) fn tariff() -> String {
    let row = |prefix: u32| format!("{prefix},Z{},0.{:04}\n", prefix % 12, 150 + prefix % 37 * 45);
    "prefix,zone,per_minute\n".to_owned() + &(10..100).chain((100..10_000).step_by(7)).map(row).collect::<String>()
}

/// Files of `total` records in all, spread over three days.
pub(super) fn call_files(total: u32, files: u32) -> impl Iterator<Item = String> {
    let total = u64::from(total);
    let files = u64::from(files);
    (0..files).map(move |part| {
        file(part * total / files..(part + 1) * total / files, |number| number * SECONDS_OF_TRAFFIC / total)
    })
}

/// Files that follow those, with a volume that rises and falls.
pub(super) fn further_files() -> impl Iterator<Item = String> {
    let mut next = FIRST_FURTHER_RECORD;
    (0..).map(move |part: u32| {
        let first = next;
        next += (1000.0 + 400.0 * (f64::from(part) / 20.0).sin()) as u64;
        file(first..next, |number| SECONDS_OF_TRAFFIC + (number - FIRST_FURTHER_RECORD) / 10)
    })
}

/// A few of the file's records are duplicates, are malformed, or are from unknown subscribers.
fn file(numbers: Range<u64>, second_of: impl Fn(u64) -> u64) -> String {
    let mut chance = fastrand::Rng::with_seed(!numbers.start);
    let first = numbers.start;
    let call = |number| call(number, second_of(number));
    let record = |number: u64| match chance.u32(..1000) {
        0..10 if number > first => call(chance.u64(first..number)),
        10 => call(number).replacen(",2026-", ",about 2026-", 1),
        _ => call(number),
    };
    HEADER.to_owned() + &numbers.map(record).collect::<String>()
}

fn call(number: u64, second: u64) -> String {
    let mut chance = fastrand::Rng::with_seed(number);
    let second = FIRST_SECOND + second as i64 + chance.i64(0..600);
    let started_at = (Timestamp::UNIX_EPOCH + SignedDuration::from_secs(second)).strftime("%F %T");
    let imsi = imsi(chance.u32(..SUBSCRIBERS + SUBSCRIBERS / 200));
    let called = chance.u64(10_000_000_000..100_000_000_000);
    let duration = if chance.u32(..1000) == 0 { -1 } else { chance.i32(1..900) };
    let rest = match chance.u32(..5) {
        0 | 1 => format!("VOICE,{imsi},{called},{started_at},{duration},"),
        2 => format!("SMS,{imsi},{called},{started_at},0,"),
        _ => format!("DATA,{imsi},,{started_at},{duration},{}", chance.u32(..50_000_000)),
    };
    format!("SW{},{number},{rest}\n", 1 + number % 4)
}
