//! Events that an operator must hear of, and that no status or count would show afterwards.

use std::collections::{BTreeMap, VecDeque};

use parking_lot::Mutex;

/// Between two looks of the watcher. Further ones are still logged and counted.
const MAX_UNTOLD: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Incident {
    /// A source can no longer get records that it has not read.
    InputLost,
    /// A file has grown after it was taken.
    FileGrew,
    /// A load from a segment's file has undone changes that were made through the API.
    LookupChangesUndone,
    /// The last run has not ended in good order.
    UncleanEnd,
    /// Held rejects are about to be given up.
    RejectsExpiring,
    ClockJumped,
}

impl Incident {
    const ALL: [Self; 6] = [
        Self::InputLost,
        Self::FileGrew,
        Self::LookupChangesUndone,
        Self::UncleanEnd,
        Self::RejectsExpiring,
        Self::ClockJumped,
    ];

    /// As the webhook and the metric spell it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::InputLost => "input_lost",
            Self::FileGrew => "file_grew",
            Self::LookupChangesUndone => "lookup_changes_undone",
            Self::UncleanEnd => "unclean_end",
            Self::RejectsExpiring => "rejects_expiring",
            Self::ClockJumped => "clock_jumped",
        }
    }
}

pub(crate) struct Raised {
    pub(super) incident: Incident,
    pub(super) subject: String,
    pub(super) text: String,
}

/// Those of one app.
#[derive(Default)]
pub(crate) struct Incidents {
    untold: Mutex<VecDeque<Raised>>,
    counts: Mutex<BTreeMap<Incident, u64>>,
}

impl Incidents {
    /// `subject` is the source, segment or app that it concerns, and `text` says what has happened.
    pub(crate) fn raise(&self, incident: Incident, subject: &str, text: String) {
        tracing::error!("{text}");
        *self.counts.lock().entry(incident).or_default() += 1;
        let mut untold = self.untold.lock();
        if untold.len() < MAX_UNTOLD {
            untold.push_back(Raised { incident, subject: subject.to_owned(), text });
        }
    }

    /// Those raised since the last call.
    pub(crate) fn take(&self) -> Vec<Raised> {
        self.untold.lock().drain(..).collect()
    }

    /// Of every kind.
    pub(crate) fn counts(&self) -> impl Iterator<Item = (Incident, u64)> {
        let counts = self.counts.lock().clone();
        Incident::ALL.into_iter().map(move |incident| (incident, counts.get(&incident).copied().unwrap_or(0)))
    }
}
