//! Gives up held rejects that are past `rejects.keep`. An alert comes first, and the ledger records what is given up.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use actix::Addr;
use bincode::{Decode, Encode};
use millrace_checkpoint::{Held, Replay, RetentionClock};
use millrace_connectors::fault::Fault;
use millrace_connectors::{clock, connector_state};

use super::actor::{ExpireRejects, SequencerActor};

use super::Sequencer;
use crate::engine::shared::Shared;

use crate::observe::alerts::Incident;

const LONGEST_NOTICE: Duration = Duration::from_secs(86_400);
/// How many alerts announce a reject before it is given up.
const NOTICES: u32 = 3;
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
const LONGEST_PERIOD: Duration = Duration::from_secs(60);
/// How far the wall clock may drift from the monotonic clock between two checks, without an alert.
const LARGEST_CORRECTION: Duration = Duration::from_secs(600);

/// The last alert about rejects that are to be given up.
#[derive(Encode, Decode)]
struct Notice {
    /// The alert has announced the rejects of all units before this one.
    end: u64,
    at: i64,
}

/// The time between two alerts. It is also the least time between an alert and the deletion that it announces.
fn notice_period(keep: Duration) -> Duration {
    LONGEST_NOTICE.min(keep / 8)
}

/// The held rejects of one unit.
struct UnitRejects {
    origin: Replay,
    read_at: i64,

    /// Each record counts under its first reason.
    reasons: BTreeMap<String, u64>,
}

/// The rejects of the first unit, from `from` on, that has any. Returns `None` if they are younger than `age`.
fn next_old(shared: &Shared, from: u64, age: Duration, clock: &RetentionClock) -> Result<Option<UnitRejects>, Fault> {
    let mut next = shared.store.next_held((from, 0), shared.store.next_unit()?)?;
    let Some(((unit, _), Held { origin, read_at, .. })) = &next else { return Ok(None) };
    let unit = *unit;
    if clock.age(unit, *read_at) < age {
        return Ok(None);
    }
    let mut found = UnitRejects { origin: origin.clone(), read_at: *read_at, reasons: BTreeMap::new() };
    while let Some((key, held)) = next {
        for reason in held.records.iter().filter_map(|record| record.reasons.first()) {
            *found.reasons.entry(reason.clone()).or_default() += 1;
        }
        next = shared.store.next_held((unit, key.1 + 1), unit + 1)?;
    }
    Ok(Some(found))
}

impl Sequencer {
    pub(super) async fn expire_rejects(&mut self) -> Result<(), Fault> {
        let shared = self.shared.clone();
        let Shared { app, store, .. } = &*shared;
        let keep = app.keep_rejects;
        let clock = store.retention_clock(clock::now())?;
        let notice: Option<Notice> = store.note(connector_state::EXPIRY_NOTICE)?;
        let near_the_end = keep - notice_period(keep) * NOTICES;
        if notice.as_ref().is_some_and(|notice| clock.since(notice.at) < notice_period(keep))
            || !shared.may_take_input()
 // A sink that is behind may still add refused rows to old units.
 || shared.outbox.is_any_sink_behind()
            || next_old(&shared, store.oldest_held()?, near_the_end, &clock)?.is_none()
        {
            return Ok(());
        }
        self.all_committed().await?;
        let announced_until = notice.map_or(0, |notice| notice.end);
        let mut from = store.oldest_held()?;
        while let Some(old) = next_old(&shared, from, keep, &clock)?.filter(|old| old.origin.of_unit < announced_until)
        {
            if *self.wind_down.borrow() {
                return Ok(());
            }
            from = old.origin.of_unit + 1;
            self.give_up(&old.origin).await?;
        }
        self.all_committed().await?;
        self.give_notice(from, near_the_end, &clock)
    }

    /// Raises an alert for the rejects, from unit `first` on, that are at least `age` old.
    fn give_notice(&self, first: u64, age: Duration, clock: &RetentionClock) -> Result<(), Fault> {
        let Shared { app, store, resources, .. } = &*self.shared;
        let mut end = first;
        let mut oldest = i64::MAX;
        let mut reasons = BTreeMap::<String, u64>::new();
        while let Some(old) = self.supervisor.work(None, || next_old(&self.shared, end, age, clock))? {
            end = old.origin.of_unit + 1;
            oldest = oldest.min(old.read_at);
            old.reasons.into_iter().for_each(|(reason, count)| *reasons.entry(reason).or_default() += count);
        }
        if end == first {
            return Ok(());
        }
        let counts = Vec::from_iter(reasons.iter().map(|(reason, count)| format!("{count} {reason}"))).join(", ");
        let text = format!(
            "held rejects are near the end of `rejects.keep`, and will be given up unless they are replayed: {counts}. \
             The oldest is from {}",
            clock::text(oldest),
        );
        resources.incidents.raise(Incident::RejectsExpiring, &app.name, text);
        Ok(store.change_notes(&[connector_state::put(
            connector_state::EXPIRY_NOTICE.to_vec(),
            &Notice { end, at: clock.now() },
        )])?)
    }
}

/// Periodically has the sequencer expire old rejects, and raises an alert when the wall clock jumps. It polls, because
/// only the clock can tell. It ends only with a fault.
pub(in crate::engine) async fn watch(
    Shared { app, resources, .. }: &Shared,
    sequencer: &Addr<SequencerActor>,
) -> Fault {
    let period = (notice_period(app.keep_rejects) / 4).clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
    loop {
        let started = Instant::now();
        let started_at = clock::now();
        tokio::time::sleep(period).await;
        if let Err(fault) = sequencer.send(ExpireRejects).await.unwrap_or(Err(Fault::PeerGone)) {
            return fault;
        }
        let expected = started_at + started.elapsed().as_micros() as i64;
        let now = clock::now();
        if Duration::from_micros(now.abs_diff(expected)) > LARGEST_CORRECTION {
            let text = format!("the clock has jumped from {} to {}", clock::text(expected), clock::text(now));
            resources.incidents.raise(Incident::ClockJumped, &app.name, text);
        }
    }
}
