//! A unit on its way from ingestion to the commit.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use millrace_checkpoint::FileIdentity;
use millrace_formats::RawRecords;
use millrace_lookup::Version;
use millrace_operators::Pass;
use parking_lot::Mutex;

use super::budget::Permit;
use crate::fault::Fault;
use crate::files::identity::Sighted;

#[derive(Clone)]
pub(super) struct InputFile {
    /// By its position in the app.
    pub(super) source: usize,
    pub(super) sighted: Arc<Sighted>,
}

/// The files that have become units and have not been moved yet.
pub(super) type InFlight = Arc<Mutex<HashSet<PathBuf>>>;

/// Keeps a file from being taken twice. It is dropped once the file has been moved, or its unit given up.
pub(super) struct Claim {
    pub(super) file: InputFile,
    in_flight: InFlight,
    _place: Permit,
}

impl Claim {
    pub(super) fn new(file: InputFile, in_flight: &InFlight, place: Permit) -> Self {
        in_flight.lock().insert(file.sighted.path.clone());
        Self { file, in_flight: in_flight.clone(), _place: place }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.in_flight.lock().remove(&self.file.sighted.path);
    }
}

/// The versions that a unit sees, in the order of the app's segments.
pub(super) type Pinned = Arc<[Arc<Version>]>;

/// What a chain sends the sequencer about one unit: any number of batches, and then the end.
pub(super) enum Piece {
    Batch(Box<ChainBatch>),
    End(Result<Reading, Fault>),
}

pub(super) struct ChainBatch {
    pub(super) pass: Pass,
    pub(super) raw: RawRecords,
    pub(super) lookups: Pinned,
    pub(super) permit: Permit,
}

/// How reading a file went.
pub(super) enum Reading {
    Whole {
        identity: FileIdentity,
        records: u64,
        lookups: Pinned,
    },
    Unreadable {
        identity: FileIdentity,
        cause: String,
    },
    /// It is gone, or has changed. If it is still there it will be found again.
    Disturbed,
}
