//! What a connector may know of the app that it works for.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;
use millrace_checkpoint::AppStore;

use super::{Resources, SinkSpec, SourceSpec};

/// The sink that every app has, for its rejects.
pub const REJECTED: &str = "rejected";

pub trait AppView: Send + Sync {
    fn name(&self) -> &str;

    /// The directory of the app file. Relative paths in that file start here.
    fn directory(&self) -> &Path;

    fn zone(&self) -> &TimeZone;

    fn output(&self) -> &Path;

    /// The directory that holds `.staging`. It is the output directory, unless the app runs as a shard.
    fn workplace(&self) -> &Path;

    /// The prefix of the names of the app's output files. Only a shard has one.
    fn name_prefix(&self) -> String;

    /// Whether rejects are kept in the state for a replay.
    fn holds_rejects(&self) -> bool;

    fn sources(&self) -> Vec<&SourceSpec>;

    fn sinks(&self) -> Vec<&SinkSpec>;

    /// Whether this shard does the work that only one shard may do. Always true outside a cluster.
    fn is_first_shard(&self) -> bool;

    /// Whether this server or shard reads any input of the source.
    fn reads(&self, source: &str) -> bool;

    /// Whether this server or shard reads the file. `name` is its path relative to the source's directory.
    fn takes(&self, source: &str, name: &Path) -> bool;

    /// Whether this server or shard reads the part of the source that has this number, such as a partition.
    fn takes_part(&self, source: &str, number: usize) -> bool;

    fn has_source(&self, name: &str) -> bool {
        self.sources().iter().any(|source| source.name == name)
    }

    /// The directory for a sink's files. `directory` is the sink's option, as written in the app file.
    fn table(&self, sink: &str, directory: Option<&str>) -> PathBuf {
        directory.map_or_else(|| self.output().join(sink), |directory| self.directory().join(directory))
    }

    /// The directory of each sink that writes local files, by the sink's name.
    fn tables(&self) -> BTreeMap<String, PathBuf> {
        let local = self.sinks().into_iter().filter(|sink| sink.payload.is_local());
        let sinks = local.map(|sink| (&*sink.name, sink.directory.as_deref())).chain([(REJECTED, None)]);
        sinks.map(|(name, directory)| (name.to_owned(), self.table(name, directory))).collect()
    }
}

/// An app with its open state.
#[derive(Clone, Copy)]
pub struct AppContext<'a> {
    pub app: &'a dyn AppView,
    pub store: &'a AppStore,
    pub resources: &'a Resources,
}
