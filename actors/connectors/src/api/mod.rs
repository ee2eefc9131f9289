//! The seam between the engine and the connectors. The engine knows a connector only through these types.

mod app;
mod connector;
mod cut;
mod lookup;
mod resources;
mod sink;
mod source;
mod source_context;
mod split;
mod staged;

pub use app::{AppContext, AppView, REJECTED};
pub use connector::{Connector, Guarantee, SameAs};
pub use cut::{Cut, Flaw};
pub use lookup::{LookupKind, LookupQuery, QueryError};
pub use resources::{Resources, ServerResources};
pub use sink::{
    Attempt, BufferStatus, Committer, Ending, Payload, PublishError, SinkConfig, SinkContext, SinkKind, SinkOptions,
    SinkSpec,
};
pub use source::{
    AfterReading, Capabilities, Clash, Cutting, FailedUnit, FileRules, InputKind, Misfit, NOTHING_READ, Once, Retry,
    SourceConfig, SourceKind, SourceOptions, SourceSpec, StoreAccess, WaitingFiles,
};
pub use source_context::{Engine, SourceContext, Turn};
pub use split::{Ack, Content, Directory, Flowing, InputFile, Split};
pub use staged::{Heartbeat, REFUSED, Staged, next_message};
