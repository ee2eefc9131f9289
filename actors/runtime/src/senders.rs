//! Who has sent files, when, and which of their sequence numbers are missing.

use std::collections::BTreeMap;

use bincode::{Decode, Encode};
use millrace_checkpoint::{AppStore, Change, StoreError};
use millrace_connectors::clock;
use millrace_connectors::connector_state;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::plan::{Cycle, SequenceTag, SourcePlan};

/// The limit for one source.
const MAX_SENDERS: usize = 10_000;
/// The limit for one sender. Older gaps still count as missing, but a late file no longer closes them.
const MAX_GAPS: usize = 1_000;

/// Sequence numbers are stored as positions, which keep counting up when the numbers wrap around.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub(crate) struct Sender {
    /// When its last file was committed, in microseconds since the epoch.
    last_file_at: i64,
    /// The lowest and the highest position that it has sent.
    span: Option<(i128, i128)>,
    /// The first and last position of each gap, in order.
    gaps: Vec<(i128, i128)>,
    /// The missing files in the gaps beyond `MAX_GAPS`.
    unlisted: u64,
}

/// By source and name.
pub(crate) type Senders = BTreeMap<(String, String), Sender>;

pub(crate) fn load(store: &AppStore) -> Result<Senders, StoreError> {
    let entry = |(key, sender): (Vec<u8>, Sender)| {
        let key = String::from_utf8_lossy(&key);
        key.split_once('\0').map(|(source, name)| ((source.to_owned(), name.to_owned()), sender))
    };
    Ok(store.notes(connector_state::SENDERS)?.into_iter().filter_map(entry).collect())
}

/// Why a file with this tag must fail, if it must. A file without records may repeat a number.
pub(crate) fn cause_to_fail(
    senders: &Senders,
    source: &SourcePlan,
    sequence_tag: &SequenceTag,
    has_records: bool,
) -> Option<String> {
    let (sequence, number) = source.sequence.as_ref().zip(sequence_tag.number)?;
    match senders.get(&(source.name.clone(), sequence_tag.sender.clone())) {
        None if of_source(senders, &source.name).count() >= MAX_SENDERS => {
            Some(format!("its sender is new, and the source already has the limit of {MAX_SENDERS} senders"))
        }
        Some(sender) if has_records && !sequence.allows_repeats && sender.has_sent(number, source.cycle()) => {
            Some(format!(
                "its sequence number {number} has come before, with other bytes. If its sender has restarted its \
                 count, see `millrace senders --forget`; if that is usual, set `repeats: accept`"
            ))
        }
        _ => None,
    }
}

/// Records a file that commits at the time `now`, if its source tracks senders.
pub(crate) fn record_sender(
    senders: &mut Senders,
    source: &SourcePlan,
    sequence_tag: SequenceTag,
    now: i64,
) -> Option<Change> {
    source.has_senders().then_some(())?;
    let sender = senders.entry((source.name.clone(), sequence_tag.sender.clone())).or_default();
    let cycle = source.cycle();
    let missing = sender.missing_files();
    sender.last_file_at = now;
    sequence_tag.number.into_iter().for_each(|number| sender.receive(number, cycle));
    if sender.missing_files() > missing {
        tracing::warn!("{}", sender.status(&source.name, &sequence_tag.sender, cycle));
    }
    Some(connector_state::put(connector_state::sender(&source.name, &sequence_tag.sender), sender))
}

/// The senders that this source tracks with its current options, each with the time of its last file.
pub(crate) fn statuses<'a>(
    senders: &'a Senders,
    source: &'a SourcePlan,
) -> impl Iterator<Item = (SenderStatus, i64)> + 'a {
    let names_them = source.sequence.as_ref().is_some_and(|sequence| sequence.sender.is_some());
    let is_current = move |name: &str| match source.sending_hosts() {
        [] => name.is_empty() != names_them,
        hosts => hosts.iter().any(|host| host == name),
    };
    let current = of_source(senders, &source.name).filter(move |(name, _)| source.has_senders() && is_current(name));
    current.map(|(name, sender)| {
        let unnumbered = Sender { last_file_at: sender.last_file_at, ..Sender::default() };
        (
            if source.sequence.is_some() { sender } else { &unnumbered }.status(&source.name, name, source.cycle()),
            sender.last_file_at,
        )
    })
}

fn of_source<'a>(senders: &'a Senders, source: &'a str) -> impl Iterator<Item = (&'a str, &'a Sender)> {
    let from_first = senders.range((source.to_owned(), String::new())..);
    from_first.take_while(move |((its, _), _)| its == source).map(|((_, name), sender)| (name.as_str(), sender))
}

fn number_at(position: i128, cycle: Option<&Cycle>) -> i64 {
    let wrapped = |cycle: &Cycle| {
        let first = i128::from(*cycle.start());
        let last = i128::from(*cycle.end());
        first + (position - first).rem_euclid(last - first + 1)
    };
    cycle.map_or(position, wrapped) as i64
}

impl Sender {
    /// With a cycle, a number up to half a cycle ahead of the highest is new, and any other is late.
    fn position(&self, number: i64, cycle: Option<&Cycle>) -> i128 {
        let Some((cycle, (_, highest))) = cycle.zip(self.span) else { return number.into() };
        let turn = i128::from(cycle.end() - cycle.start()) + 1;
        let ahead = (i128::from(number) - highest).rem_euclid(turn);
        highest + if ahead <= turn / 2 { ahead } else { ahead - turn }
    }

    fn has_sent(&self, number: i64, cycle: Option<&Cycle>) -> bool {
        let is_within = |(first, last): &(i128, i128)| (*first..=*last).contains(&self.position(number, cycle));
        self.span.iter().any(is_within) && !self.gaps.iter().any(is_within)
    }

    fn receive(&mut self, number: i64, cycle: Option<&Cycle>) {
        let position = self.position(number, cycle);
        let (lowest, highest) = self.span.unwrap_or((position, position));
        let parts = |(first, last): (i128, i128)| match (first..=last).contains(&position) {
            true => [(first, position - 1), (position + 1, last)],
            false => [(first, last), (1, 0)],
        };
        let below = (position + 1, lowest - 1);
        let above = (highest + 1, position - 1);
        let gaps = [below].into_iter().chain(self.gaps.iter().copied().flat_map(parts)).chain([above]);
        self.gaps = gaps.filter(|(first, last)| first <= last).collect();
        self.span = Some((lowest.min(position), highest.max(position)));
        if self.gaps.len() > MAX_GAPS {
            self.unlisted = self.unlisted.saturating_add(length(&self.gaps.remove(0)));
        }
    }

    fn missing_files(&self) -> u64 {
        self.gaps.iter().map(length).fold(self.unlisted, u64::saturating_add)
    }

    fn status(&self, source: &str, name: &str, cycle: Option<&Cycle>) -> SenderStatus {
        let gap = |(first, last): &(i128, i128)| Gap { first: number_at(*first, cycle), last: number_at(*last, cycle) };
        SenderStatus {
            source: source.to_owned(),
            sender: name.to_owned(),
            last_number: self.span.map(|(_, highest)| number_at(highest, cycle)),
            last_file_at: clock::text(self.last_file_at),
            missing_files: self.missing_files(),
            gaps: self.gaps.iter().map(gap).collect(),
        }
    }
}

fn length((first, last): &(i128, i128)) -> u64 {
    u64::try_from(last - first + 1).unwrap_or(u64::MAX)
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SenderStatus {
    pub source: String,
    pub sender: String,
    pub last_number: Option<i64>,
    pub last_file_at: String,
    pub missing_files: u64,
    pub gaps: Vec<Gap>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gap {
    pub first: i64,
    pub last: i64,
}

/// This is for messages, so it names only the first few gaps.
impl std::fmt::Display for SenderStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const SHOWN: usize = 5;
        let gap =
            |Gap { first, last }: &Gap| if first == last { first.to_string() } else { format!("{first} to {last}") };
        let gaps: Vec<String> =
            self.gaps.iter().take(SHOWN).map(gap).chain((self.gaps.len() > SHOWN).then(|| "...".into())).collect();
        let sender = if self.sender.is_empty() { String::new() } else { format!(" of {:?}", self.sender) };
        write!(f, "`{}` lacks these sequence numbers{sender}: {}", self.source, gaps.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn gaps(numbers: &[i64], cycle: Option<Cycle>) -> Vec<(i64, i64)> {
        let mut sender = Sender::default();
        numbers.iter().for_each(|number| sender.receive(*number, cycle.as_ref()));
        sender.status("", "", cycle.as_ref()).gaps.iter().map(|gap| (gap.first, gap.last)).collect()
    }

    #[test]
    fn a_gap_opens_across_the_wrap_and_a_late_file_closes_its_part() {
        assert_eq!(gaps(&[98, 99, 1, 2], Some(1..=99)), []);
        assert_eq!(gaps(&[97, 3], Some(1..=99)), [(98, 2)]);
        assert_eq!(gaps(&[97, 3, 99, 3], Some(1..=99)), [(98, 98), (1, 2)]);
        assert_eq!(gaps(&[99, 1], Some(0..=99)), [(0, 0)]);
        assert_eq!(gaps(&[2, 99], Some(1..=99)), [(1, 1)], "the first to arrive need not be the first");
        assert_eq!(gaps(&[5, 9, 2, 7], None), [(3, 4), (6, 6), (8, 8)]);
    }

    #[test]
    fn what_is_missing_is_what_never_came_in_any_order_and_over_many_turns() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut sender = Sender::default();
        let mut sent = BTreeSet::new();
        for step in 0..900 {
            let position = step + random.i64(0..10);
            assert_eq!(sender.has_sent(position % 50, Some(&(0..=49))), !sent.insert(position));
            sender.receive(position % 50, Some(&(0..=49)));
            let expected = sent.last().unwrap() - sent.first().unwrap() + 1 - sent.len() as i64;
            assert_eq!(sender.missing_files(), expected as u64);
        }
    }

    #[test]
    fn gaps_past_the_limit_still_count() {
        let mut sender = Sender::default();
        (0..=2 * MAX_GAPS as i64).for_each(|half| sender.receive(2 * half, None));
        assert_eq!((sender.gaps.len(), sender.missing_files()), (MAX_GAPS, 2 * MAX_GAPS as u64));
    }
}
