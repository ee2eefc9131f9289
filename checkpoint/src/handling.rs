//! What a unit has done with held rejects. The ledger says enough to do it again.

use std::collections::BTreeMap;
use std::fmt;

use bincode::{Decode, Encode};

use crate::{Held, HeldKind, HeldRecord};

/// Names one held reject for as long as it is held. It is written `17:5`, `17:daily:3` or `17:sink.warehouse:3`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RejectId {
    /// The unit under which it is held.
    pub unit: u64,
    /// See [`Held::series`].
    pub series: String,
    /// See [`HeldRecord::position`].
    pub position: u64,
}

impl RejectId {
    pub fn parse(text: &str) -> Option<Self> {
        let (unit, rest) = text.split_once(':')?;
        let (series, position) = rest.rsplit_once(':').unwrap_or(("", rest));
        Some(Self { unit: unit.parse().ok()?, series: series.to_owned(), position: position.parse().ok()? })
    }
}

impl fmt::Display for RejectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { unit, series, position } = self;
        if series.is_empty() { write!(f, "{unit}:{position}") } else { write!(f, "{unit}:{series}:{position}") }
    }
}

impl Held {
    /// What the positions of its records count: the unit's input if it is empty, or else the rows of a step or a sink.
    pub fn series(&self) -> String {
        match &*self.kind {
            HeldKind::Records => String::new(),
            HeldKind::Rows { step, .. } => step.clone(),
            HeldKind::Refused { sink, sent_in, .. } if *sent_in == self.origin.of_unit => format!("sink.{sink}"),
            HeldKind::Refused { sink, sent_in, .. } => format!("sink.{sink}.{sent_in}"),
        }
    }

    pub fn id_of(&self, record: &HeldRecord) -> RejectId {
        RejectId { unit: self.origin.of_unit, series: self.series(), position: record.position() }
    }
}

/// The rejects are those of the unit that the entry's `replay` names.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Handling {
    pub action: Action,
    /// The rejects that the unit took. An expiry takes all, and lists none.
    pub taken: RejectSet,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Action {
    Replay,
    /// Changes the rejects, and replays them. The edits are sorted by series and position.
    Edit {
        note: String,
        edits: Vec<Edit>,
    },
    WriteOff {
        note: String,
    },
    /// Gives up all rejects of the unit.
    Expiry,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Edit {
    pub series: String,
    pub position: u64,
    /// The raw bytes.
    pub before: Vec<u8>,
    pub after: Vec<u8>,
    /// For a row that a step has emitted: its new [`HeldRecord::values`].
    pub values: Vec<Vec<u8>>,
}

/// Some rejects of one unit, by series and by the step that has rejected them. Consecutive positions are stored as one
/// run: the first position, and how many there are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct RejectSet(BTreeMap<String, BTreeMap<String, Vec<(u64, u64)>>>);

impl RejectSet {
    /// Adds records of one series. That is fastest in the order of their positions.
    pub fn add(&mut self, series: &str, records: &[HeldRecord]) {
        for alike in records.chunk_by(|one, next| one.step == next.step) {
            let runs = self.0.entry(series.to_owned()).or_default().entry(alike[0].step.clone()).or_default();
            for position in alike.iter().map(HeldRecord::position) {
                let next = runs.partition_point(|(first, _)| *first <= position);
                match runs[..next].last_mut() {
                    Some((first, count)) if *first + *count >= position => *count = (position + 1 - *first).max(*count),
                    _ => runs.insert(next, (position, 1)),
                }
            }
        }
    }

    /// The step that had rejected this record, if the set has the record.
    pub fn step_of(&self, series: &str, position: u64) -> Option<&str> {
        let has_it = |runs: &[(u64, u64)]| {
            let earlier = &runs[..runs.partition_point(|(first, _)| *first <= position)];
            earlier.last().is_some_and(|(first, count)| position < first + count)
        };
        self.0.get(series)?.iter().find(|(_, runs)| has_it(runs)).map(|(step, _)| step.as_str())
    }

    /// Each series and step, with its runs.
    pub fn runs(&self) -> impl Iterator<Item = (&str, &str, &[(u64, u64)])> {
        self.0.iter().flat_map(|(series, steps)| steps.iter().map(move |(step, runs)| (&**series, &**step, &runs[..])))
    }

    pub fn count(&self) -> u64 {
        self.runs().flat_map(|(_, _, runs)| runs).map(|(_, count)| count).sum()
    }
}
