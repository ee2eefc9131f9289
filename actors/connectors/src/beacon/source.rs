//! Makes units of a beacon's records.
//!
//! Records are made in rounds. A round is one unit, or with `one_by_one` one unit for each chain.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use bincode::{Decode, Encode};
use millrace_checkpoint::FileIdentity;
use millrace_formats::value::instant;

use super::Beacon;
use crate::api::{Ack, Content, InputFile, Slice, SourceContext, Split};
use crate::fault::Fault;
use crate::{clock, connector_state};

/// With a shorter `period`, one unit gets several records.
const SHORTEST_ROUND: Duration = Duration::from_millis(50);

/// The latest round. Records are counted from 0 here, and numbered from 1.
#[derive(Clone, Copy, Default, Encode, Decode)]
struct Round {
    start: u64,
    end: u64,
    /// How many units the round has. `made` counts those that have been submitted.
    units: u64,
    made: u64,
}

/// When each record is due.
#[derive(Clone, Copy)]
struct Schedule {
    first: u64,
    since: i64,
    period: i64,
}

impl Schedule {
    fn time_of(self, record: u64) -> i64 {
        self.since + (record - self.first) as i64 * self.period
    }
}

/// The index of the first record of the round's next unit, and that unit's records. `None` if it has none.
fn next_slice(round: Round, sent_at: impl Fn(u64) -> i64) -> Option<(u64, Slice)> {
    let first = (round.start..round.end).find(|record| record % round.units == round.made)?;
    let mut bytes = b"number,sent_at\n".to_vec();
    let mut time = (i64::MIN, String::new());
    for record in (first..round.end).step_by(round.units as usize) {
        if time.0 != sent_at(record) {
            time = (sent_at(record), instant(sent_at(record)).to_string());
        }
        writeln!(bytes, "{},{}", record + 1, time.1).expect("memory takes any write");
    }
    let identity =
        FileIdentity { inode: first, size: bytes.len() as u64, changed_at: 0, digest: blake3::hash(&bytes).into() };
    Some((first, Slice { bytes, identity, offset: 0, records_before: 0, defect: None }))
}

/// Runs until all records have been submitted.
pub(super) async fn run(beacon: Beacon, context: SourceContext<'_>) -> Result<(), Fault> {
    let SourceContext { store, position: source, .. } = context;
    let name = &context.source.name;
    let units = if beacon.is_one_by_one { context.engine.chains() as u64 } else { 1 };
    let mut round: Round =
        store.note(&connector_state::key(connector_state::BEACONS, &[name.as_bytes()]))?.unwrap_or_default();
    let period = beacon.period.map_or(0, |period| period.as_micros() as i64);
    let schedule = Schedule { first: round.end, since: clock::now(), period };
    loop {
        let now = clock::now();
        while round.made < round.units {
            let sent_at = |record| if period > 0 && record >= schedule.first { schedule.time_of(record) } else { now };
            let chain = beacon.is_one_by_one.then_some(round.made as usize);
            let next = next_slice(round, sent_at);
            round.made += 1;
            let Some((first, slice)) = next else { continue };
            let file =
                InputFile::synthetic(source, String::new(), format!("{name}_{}", first + 1).into(), slice.stat());
            let change =
                connector_state::put(connector_state::key(connector_state::BEACONS, &[name.as_bytes()]), &round);
            let split = Split::new(file, Content::Slice(Arc::new(slice)), Ack::with_state(|_| Ok(vec![change])));
            context.submit(Split { chain, ..split }).await;
        }
        let most = beacon.count.unwrap_or(u64::MAX).min(round.end + beacon.per_unit * units);
        if most <= round.end {
            return Ok(());
        }
        let mut end = most;
        if period > 0 {
            // The first record is made at once. Overdue records are made as fast as the app reads them.
            let full_at = schedule.since.saturating_add(((most - 1 - schedule.first) as i64).saturating_mul(period));
            let due_at = schedule.time_of(round.end).max(now + SHORTEST_ROUND.as_micros() as i64).min(full_at);
            let due_at = if round.end == schedule.first { now } else { due_at };
            tokio::time::sleep(Duration::from_micros((due_at - clock::now()).max(0) as u64)).await;
            end = (schedule.first + ((clock::now() - schedule.since).max(0) / period) as u64 + 1)
                .clamp(round.end + 1, most);
        }
        round = Round { start: round.end, end, units, made: 0 };
    }
}
