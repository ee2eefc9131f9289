//! The trail: files in the state directory with what became of each record, and with the rows that the sinks took.
//!
//! A unit appends one block for each batch and then its end. Its commit stores how long the newest file is, and the
//! bytes below that length never change. A file that is full is closed with an index, and is deleted whole when it has
//! expired. A unit may begin in one file and end in another.

mod block;
mod columns;
mod directory;
mod file;
mod frame;
mod index;
mod layout;
mod reader;
mod search;
mod table;
#[cfg(test)]
mod tests;
mod writer;

pub use directory::{CommittedFile, committed_files};
pub use reader::{KeptRows, RowReader, Trail};
pub use search::{DatedLookup, Original, RecordEvent, StoryPart, TraceAnswer, TracedRecord, UnitRange};

pub(crate) use block::FinishedPass;
pub(crate) use directory::{TrailEnd, expire, recover};
pub(crate) use frame::UnitEnd;
pub(crate) use search::{QueryError, TraceQuery, search};
pub(crate) use writer::TrailWriter;
