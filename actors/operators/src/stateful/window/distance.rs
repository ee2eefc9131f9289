//! The join by time distance: its options, and the rows that it emits. `candidates.rs` decides the pairs.

use millrace_checkpoint::StoreError;
use millrace_config::{Fields, Kind, Node, Opt};
use millrace_formats::Type;

use super::candidates::{Candidate, Candidates, Outcome};
use super::{PerKeyWindow, Window, micros};
use crate::Refusal;
use crate::expr::{Expression, Scope};
use crate::stateful::emit::{Bounds, EmitBuffer};
use crate::stateful::fold::{Folded, MATCHES_NOTHING, MAX_KEY_BYTES, overflow, records};
use crate::stateful::folding::{Folding, sortable};
use crate::stateful::keyed::{Entry, LoadedEntries, StateKey};
use crate::stateful::timing::{Retention, TimeDomain, Timing};

/// A decision falls due this long after the last time at which a record could change it. One microsecond would not do,
/// because the close gate runs some microseconds ahead of the step's time while stragglers wait.
pub(super) const MARGIN_MICROS: i64 = 1000;

/// Each word, and whether a record gets only one partner.
const MATCHES: [(&str, bool); 2] = [("all", false), ("nearest", true)];

pub(in crate::stateful) const WITHIN: Opt = Opt::new(
    "within",
    Kind::Duration,
    "In place of `window`: two records match if their times are at most this far apart.",
);
pub(in crate::stateful) const MATCH: Opt = Opt::new(
    "match",
    Kind::Choice(&MATCHES),
    "With `within`: whether all pairs come out, or each record gets one partner, the nearest.",
)
.default("all");
pub(in crate::stateful) const TIME: Opt = Opt::new("time", Kind::Text, "With `within`: the record's event time.");
pub(in crate::stateful) const LATENESS: Opt =
    Opt::new("lateness", Kind::Duration, "With `within`: how far a record may be behind the step's time.")
        .default("0s");
pub(in crate::stateful) const IDLE: Opt =
    Opt::new("idle", Kind::Duration, "With `within`: all records come out when none has arrived for this long.");

#[derive(Clone, Copy)]
pub(in crate::stateful) struct Distance {
    pub(super) within: i64,
    pub(super) is_nearest: bool,
}

impl Window {
    /// Reads the options of a join that has `within`.
    pub(in crate::stateful) fn of_distance(options: Fields, scope: Scope) -> Option<Self> {
        let [within, lateness] = [WITHIN, LATENESS].map(|option| options.value(option, Node::duration).map(micros));
        let is_nearest = options.value(MATCH, |word| word.choice("choice", MATCHES));
        let idle = options.optional(IDLE, |idle| idle.positive_duration().map(micros));
        let time = options.value(TIME, |time| Expression::read_as(time, scope, Type::Timestamp))?;
        let distance = Distance { within: within?, is_nearest: is_nearest? };
        let (word, _) = MATCHES[usize::from(distance.is_nearest)];
        let shape = format!("time {}, within {}ms, match {word}", time.text(), distance.within / 1000);
        let retention = Retention::Keys { gap: distance.last_due() };
        let timing = Timing { domain: TimeDomain::Event(time), retention, lateness: lateness?, idle: idle? };
        Some(Self { timing, per_key: Some(PerKeyWindow::Distance(distance)), shape, bounds: Type::Timestamp })
    }
}

/// Emits a pair, or a record alone, as a fold with at most one record on each side.
fn emit(folding: &Folding, owner: StateKey, outcome: Outcome, emitted: &mut EmitBuffer) -> Result<(), StoreError> {
    let present = || outcome.iter().flatten();
    let start = present().map(|record| record.time).min().unwrap_or_default();
    let end = present().map(|record| record.time).max().unwrap_or_default();
    let bounds = Bounds { start, end, flag: present().any(|record| record.is_late).into() };
    let string = |record: &Option<Candidate>| {
        let mut bytes = Vec::new();
        record.iter().flat_map(|record| [&[], record.fields]).for_each(|part| records::write_bytes(&mut bytes, part));
        bytes
    };
    let folded = Folded { numbers: Vec::new(), strings: outcome.iter().map(string).collect() };
    folding.emit(owner, bounds, [&sortable(start), &sortable(end)], &folded, emitted)
}

impl Distance {
    /// How soon after its own time a record can be decided.
    pub(in crate::stateful) fn first_due(self) -> i64 {
        if self.is_nearest { MARGIN_MICROS } else { self.last_due() }
    }

    /// How long after its own time a record can get no further partner.
    pub(super) fn last_due(self) -> i64 {
        self.within + MARGIN_MICROS
    }

    pub(super) fn push(
        self,
        folding: &Folding,
        loaded: &mut LoadedEntries,
        emitted: &mut EmitBuffer,
    ) -> Result<Vec<Refusal>, StoreError> {
        let layout = &*folding.layout;
        let input = loaded.input;
        let added = layout.contributions(input);
        let mut refusals = Vec::new();
        for of_key in loaded.by_key().chunk_by(|one, next| one.0 == next.0) {
            let key = of_key[0].0;
            let (mut candidates, mut changes) = loaded.entries[key].take::<Candidates>(layout, self)?;
            let owner = loaded.owner(key);
            let mut decide = |outcome: Outcome| emit(folding, owner, outcome, emitted);
            for (_, position) in of_key {
                let row = input.rows[*position];
                let own_side = added.strings(*position).enumerate().find(|(_, bytes)| !bytes.is_empty());
                let (side, mut bytes) = own_side.expect("a record belongs to one side");
                let rank = records::read_bytes(&mut bytes)?;
                let fields = records::read_bytes(&mut bytes)?;
                let time = input.times[row];
                let record = Candidate { side, time, fields, is_late: time < input.closed_until };
                if rank == MATCHES_NOTHING {
                    decide(record.alone())?;
                } else if candidates.bytes() + fields.len() > MAX_KEY_BYTES {
                    let why = format!("this key is past the limit of {} MiB of waiting records", MAX_KEY_BYTES >> 20);
                    refusals.push(overflow(row, &why));
                } else {
                    let floor = Some(input.floor).filter(|floor| *floor > time + self.first_due());
                    candidates.add(record, floor, &mut changes, &mut decide)?;
                }
            }
            let entry = &mut loaded.entries[key];
            entry.due = candidates.next_due().unwrap_or(entry.due);
            entry.keep(candidates, changes);
        }
        Ok(refusals)
    }

    pub(super) fn expire(
        self,
        folding: &Folding,
        owner: StateKey,
        entry: &mut Entry,
        until: i64,
        emitted: &mut EmitBuffer,
    ) -> Result<(), StoreError> {
        let (mut candidates, mut changes) = entry.take::<Candidates>(&folding.layout, self)?;
        candidates.settle(until, &mut changes, &mut |outcome| emit(folding, owner, outcome, emitted))?;
        entry.due = candidates.next_due().unwrap_or(entry.due);
        entry.keep(candidates, changes);
        Ok(())
    }
}
