//! Made-up subscribers, tariffs and call records for the rating example. The same count gives the same bytes.

use jiff::{SignedDuration, Timestamp};

const SUBSCRIBERS: u32 = 5_000;
/// 2026-03-01T00:00:00Z
const FIRST_SECOND: i64 = 1_772_323_200;
const SECONDS_OF_TRAFFIC: u64 = 3 * 86_400;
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

/// Files of `total` records in all, of which a few are repeated, broken or from strangers.
pub(super) fn call_files(total: u32, files: u32) -> impl Iterator<Item = String> {
    let mut chance = fastrand::Rng::with_seed(1);
    let (total, files) = (u64::from(total), u64::from(files));
    (0..files).map(move |file| {
        let record = |number: u64| match chance.u32(..1000) {
            0..10 if number > 0 => call(chance.u64(number.saturating_sub(total / files)..number), total),
            10 => call(number, total).replacen(",2026-", ",about 2026-", 1),
            _ => call(number, total),
        };
        HEADER.to_owned() + &(file * total / files..(file + 1) * total / files).map(record).collect::<String>()
    })
}

fn call(number: u64, total: u64) -> String {
    let mut chance = fastrand::Rng::with_seed(number);
    let second = FIRST_SECOND + (number * SECONDS_OF_TRAFFIC / total) as i64 + chance.i64(0..600);
    let started_at = (Timestamp::UNIX_EPOCH + SignedDuration::from_secs(second)).strftime("%F %T");
    let (imsi, called) =
        (imsi(chance.u32(..SUBSCRIBERS + SUBSCRIBERS / 200)), chance.u64(10_000_000_000..100_000_000_000));
    let duration = if chance.u32(..1000) == 0 { -1 } else { chance.i32(1..900) };
    let rest = match chance.u32(..5) {
        0 | 1 => format!("VOICE,{imsi},{called},{started_at},{duration},"),
        2 => format!("SMS,{imsi},{called},{started_at},0,"),
        _ => format!("DATA,{imsi},,{started_at},{duration},{}", chance.u32(..50_000_000)),
    };
    format!("SW{},{number},{rest}\n", 1 + number % 4)
}
