//! The app as connectors see it.

use std::path::Path;

use jiff::tz::TimeZone;
use millrace_connectors::api::{AppView, SinkSpec, SourceSpec};

use super::{AppPlan, Shard, directory_of};

impl AppView for AppPlan {
    fn name(&self) -> &str {
        &self.name
    }

    fn directory(&self) -> &Path {
        directory_of(&self.file.path)
    }

    fn zone(&self) -> &TimeZone {
        &self.zone
    }

    fn output(&self) -> &Path {
        &self.output
    }

    fn workplace(&self) -> &Path {
        &self.workplace
    }

    fn name_prefix(&self) -> String {
        self.shard.map(|shard| format!("{shard}_")).unwrap_or_default()
    }

    fn holds_rejects(&self) -> bool {
        !self.keep_rejects.is_zero()
    }

    fn sources(&self) -> Vec<&SourceSpec> {
        self.sources.iter().map(|source| &source.spec).collect()
    }

    fn sinks(&self) -> Vec<&SinkSpec> {
        self.sinks.iter().map(|sink| &sink.spec).collect()
    }

    fn is_first_shard(&self) -> bool {
        self.shard.is_none_or(|shard| shard == Shard::FIRST)
    }

    fn reads(&self, source: &str) -> bool {
        self.source_named(source).is_some_and(|position| self.reads_source(&self.sources[position]))
    }

    fn takes(&self, source: &str, name: &Path) -> bool {
        let is_its =
            |shard| self.source_named(source).is_some_and(|at| shard == self.shard_of_file(&self.sources[at], name));
        self.shard.is_none_or(is_its)
    }

    fn takes_part(&self, source: &str, number: usize) -> bool {
        let is_spread = self.source_named(source).is_some_and(|at| self.sources[at].can_spread());
        let its = if is_spread { Shard::Files(number % self.shard_count()) } else { Shard::FIRST };
        self.shard.is_none_or(|shard| shard == its)
    }
}
