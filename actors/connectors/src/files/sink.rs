//! The sink that an app has unless it names another. Its options are those that all sinks of files share.

use std::sync::Arc;

use millrace_config::{Kind, Opt};

use crate::api::{
    AppView, Committer, Guarantee, Payload, Probe, PublishError, ShutdownTime, SinkConfig, SinkContext, SinkKind,
    SinkSpec, Staged,
};
use crate::publishing::local;

pub const SINK: SinkKind = SinkKind {
    option: Opt::new("files", Kind::Map(&[]), "Files in a local directory."),
    guarantee: Guarantee::ExactlyOnce,
    payload: Payload::LocalFiles,
    read: |_| Some(Arc::new(LocalFiles)),
};

#[derive(PartialEq)]
pub struct LocalFiles;

impl SinkConfig for LocalFiles {
    fn destination(&self) -> Option<String> {
        None
    }

    fn open(&self, _: &ShutdownTime) -> Box<dyn Committer> {
        Box::new(Self)
    }

    fn probe(&self, app: &dyn AppView, sink: &SinkSpec) -> Option<Probe> {
        Some(Probe::of_directory(&app.table(&sink.name, Some(sink.directory.as_deref()?)), true))
    }
}

impl Committer for LocalFiles {
    fn publish(&mut self, context: SinkContext, files: &mut [Staged]) -> Result<(), PublishError> {
        local::rename_into_place(context.app, files, context.attempt)
            .map_err(|fault| PublishError::Outage(fault.into()))
    }
}
