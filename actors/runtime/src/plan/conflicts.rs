//! What the parts of one app, or the apps of one server, cannot share.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_config::{Node, suggestion};
use millrace_connectors::api::AppView;
use millrace_connectors::disk::same_path;

use super::{AppPlan, SegmentPlan, SourcePlan};

impl AppPlan {
    /// Reports the sources and sinks of this app that would use the same place. The nodes are their entries in the app
    /// file.
    pub(super) fn report_conflicts(&self, sources: &[(Node, Node)], sinks: &[(Node, Node)]) {
        for (position, (source, (name, _))) in self.sources.iter().zip(sources).enumerate() {
            source
                .config
                .conflicts_in(self)
                .into_iter()
                .for_each(|conflict| name.problem(conflict.message, conflict.help));
            let is_taken = |read: &String| {
                self.sources[..position].iter().any(|earlier| earlier.config.exclusive().as_ref() == Some(read))
            };
            if let Some(read) = source.config.exclusive().filter(is_taken) {
                name.problem(format!("another source already reads {read}"), "");
            }
        }
        for (position, (sink, (name, _))) in self.sinks.iter().zip(sinks).enumerate() {
            let directory = self.table(&sink.name, sink.directory.as_deref());
            let earlier = &self.sinks[..position];
            if self.sources.iter().any(|source| source.config.reads_directory(&directory)) {
                name.problem("its files would be taken as input", "give it another `directory`");
            } else if earlier.iter().any(|earlier| earlier.shares_stream_with(sink)) {
                name.problem("another sink already writes to this stream", "give one sink both in `from`");
            } else if let Some(other) = earlier.iter().find(|earlier| earlier.collides_with(sink, self.directory())) {
                name.problem(
                    format!("`{}` writes the same names into the same directory", other.name),
                    "put `{sink}` in `name`",
                );
            }
        }
    }

    /// What is wrong with running these apps in one server, under these `--set` values.
    pub fn conflicts(apps: &[Self], settings: &BTreeMap<String, String>) -> Vec<String> {
        let mut found = Vec::new();
        let parameters = || apps.iter().flat_map(|app| &app.file.parameters).map(String::as_str);
        for name in settings.keys().filter(|name| !parameters().any(|known| known == *name)) {
            found.push(format!("--set {name}: no app has this parameter; {}", suggestion(name, parameters())));
        }
        for (position, app) in apps.iter().enumerate() {
            found.extend(apps[..position].iter().filter_map(|earlier| app.conflict_with(earlier)));
        }
        found.extend(Self::import_cycle(apps).into_iter().chain(Self::unknown_import(apps)));
        found
    }

    pub(crate) fn conflict_with(&self, other: &Self) -> Option<String> {
        let both = format!("the apps `{}` and `{}`", other.name, self.name);
        let difference = |mine: &Arc<SegmentPlan>| {
            let what = other.segments.iter().find(|its| its.name() == mine.name())?.difference(mine)?;
            Some(format!("{both} declare the segment `{}` in different ways: see {what}", mine.name()))
        };
        let conflict = |mine: &SourcePlan| other.sources.iter().find_map(|its| mine.config.conflict_with(its));
        if self.name == other.name {
            Some(format!("two apps are called `{}`", self.name))
        } else if same_path(&self.output, &other.output) {
            Some(format!("{both} both write to {}; give one an `output: {{ directory: ... }}`", self.output.display()))
        } else if !self.shares_history_with(other) {
            Some(format!("{both} share one state, so they need the same `history.store`"))
        } else if let Some(conflict) = self.sources.iter().find_map(conflict) {
            Some(format!("{both} {conflict}"))
        } else {
            self.segments.iter().find_map(difference).or_else(|| self.link_conflict(other, &both))
        }
    }

    fn shares_history_with(&self, other: &Self) -> bool {
        match (&self.history, &other.history) {
            (Some(own), Some(others)) => own.has_store_of(others),
            (own, others) => own.is_none() && others.is_none(),
        }
    }

    /// Why the app cannot run in a server that was started with these streams. `exporters` maps each stream to its app.
    pub(crate) fn missing_stream(&self, exporters: &BTreeMap<String, String>) -> Option<String> {
        if let Some((_, stream)) = self.imports().find(|(_, stream)| !exporters.contains_key(*stream)) {
            return Some(format!(
                "the app `{}` imports `{stream}`, which no app of this server exports; run both together",
                self.name
            ));
        }
        let (_, stream) = self.exports().find(|(_, stream)| exporters.get(*stream) != Some(&self.name))?;
        Some(format!("the stream `{stream}` can be added only when the server is restarted"))
    }

    /// Describes a field that this app imports and that `exporter` does not provide.
    fn unmet_import(&self, exporter: &Self) -> Option<String> {
        self.imports().find_map(|(source, stream)| {
            let (sink, _) = exporter.exports().find(|(_, exported)| *exported == stream)?;
            let fits = |wanted: &&millrace_formats::Field| match sink.schema.position(wanted.column_name()) {
                Some(at) => sink.schema.fields[at].ty == wanted.ty,
                None => wanted.is_optional(),
            };
            let field = source.decoding.types().flat_map(|schema| &schema.fields).find(|field| !fits(field))?;
            let importer = &self.name;
            let exporter = &exporter.name;
            let wanted = field.column_name();
            let columns = sink.columns();
            Some(format!(
                "the app `{importer}` imports `{wanted} {}` from the stream `{stream}`, but `{exporter}` exports: \
                 {columns}",
                field.ty
            ))
        })
    }

    /// A conflict over streams or standard I/O. `both` has the words "the apps `a` and `b`" for the message.
    pub(super) fn link_conflict(&self, other: &Self, both: &str) -> Option<String> {
        let is_its = |stream: &str| other.exports().any(|(_, exported)| exported == stream);
        if let Some((_, exported)) = self.exports().find(|(_, exported)| is_its(exported)) {
            Some(format!("{both} both export the stream `{exported}`"))
        } else if self.reads_standard_input() && other.reads_standard_input() {
            Some(format!("{both} both read standard input"))
        } else if self.writes_standard_output() && other.writes_standard_output() {
            Some(format!("{both} both write to standard output"))
        } else {
            self.unmet_import(other).or_else(|| other.unmet_import(self))
        }
    }

    /// An import that none of these apps exports. One app alone may be checked without its exporter.
    pub(super) fn unknown_import(apps: &[Self]) -> Option<String> {
        let exported = || apps.iter().flat_map(Self::exports).map(|(_, stream)| stream);
        let mut imports = apps.iter().flat_map(|app| app.imports().map(move |(_, stream)| (&app.name, stream)));
        let (app, stream) = imports.find(|(_, stream)| apps.len() > 1 && exported().all(|known| known != *stream))?;
        Some(format!(
            "the app `{app}` imports `{stream}`, which none of these apps exports; {}",
            suggestion(stream, exported())
        ))
    }

    /// Finds a cycle of exports and imports, in which each app could wait for the next for ever.
    pub(crate) fn import_cycle<'a>(apps: impl IntoIterator<Item = &'a Self>) -> Option<String> {
        let mut left = Vec::from_iter(apps);
        let feeds = |one: &Self, other: &Self| {
            one.exports().any(|(_, exported)| other.imports().any(|(_, stream)| stream == exported))
        };
        let is_inner = |app: &Self, left: &[&Self]| {
            left.iter().any(|other| feeds(other, app)) && left.iter().any(|other| feeds(app, other))
        };
        while let Some(outer) = left.iter().position(|app| !is_inner(app, &left)) {
            left.remove(outer);
        }
        let names = left.iter().map(|app| format!("`{}`", app.name)).reduce(|all, name| format!("{all}, {name}"))?;
        Some(format!("exports and imports lead in a circle, through {names}"))
    }
}
