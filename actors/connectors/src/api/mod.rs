//! The seam between the engine and the connectors. The engine knows a connector only through these types.

mod app;
mod connector;
mod lookup;
mod resources;
mod sink;
mod slice;
mod source;
mod source_context;
mod split;
mod staged;

pub use app::{AppContext, AppView, REJECTED};
pub use connector::{Connector, Guarantee, SameAs};
pub use lookup::{LookupKind, LookupQuery, QueryError};
pub use resources::{Resources, ServerResources};
pub use sink::{
    Attempt, BufferStatus, Committer, Payload, PublishError, ShutdownTime, SinkConfig, SinkContext, SinkKind,
    SinkOptions, SinkSpec,
};
pub use slice::{Slice, SliceDefect};
pub use source::{
    AfterReading, Capabilities, Conflict, CutLimits, FailedUnit, FileRules, InputKind, NOTHING_READ, Once, Retry,
    SourceConfig, SourceKind, SourceOptions, SourceSpec, StateMismatch, StoreAccess, WaitingFiles,
};
pub use source_context::{Engine, Permit, SourceContext};
pub use split::{Ack, Content, Directory, InputFile, Split, StreamItem};
pub use staged::{Heartbeat, REFUSED, Staged, next_message};
