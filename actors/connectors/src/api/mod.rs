//! The interface between the engine and the connectors. The engine knows a connector only through these types.

mod app;
mod archive_books;
mod committer;
mod connector;
mod lookup;
mod probe;
mod resources;
mod sink;
mod slice;
mod source;
mod source_config;
mod source_context;
mod split;
mod staged;

pub use app::{AppContext, AppView, REJECTED};
pub use archive_books::ArchiveBooks;
pub(crate) use archive_books::MemberResult;
pub use committer::{Attempt, Committer, PublishError, SinkContext};
pub use connector::{Connector, Guarantee};
pub use lookup::{LookupKind, LookupQuery, QueryError};
pub use probe::Probe;
pub use resources::{Resources, ServerResources};
pub use sink::{BufferStatus, Payload, ShutdownTime, SinkConfig, SinkKind, SinkOptions, SinkSpec};
pub use slice::{Slice, SliceDefect};
pub use source::{
    AfterReading, Capabilities, CutLimits, FileRules, InputKind, Once, SourceKind, SourceOptions, SourceSpec,
};
pub use source_config::{
    Conflict, FailedInput, FailedUnit, NOTHING_READ, Retry, Rewind, SourceConfig, StateMismatch, StoreAccess,
    WaitingFile, WaitingFiles,
};
pub use source_context::{Engine, Permit, SourceContext};
pub use split::{Ack, Content, Directory, InputFile, Split, StreamItem};
pub use staged::{Heartbeat, REFUSED, Staged, next_message};
