//! What the apps of one server have to do with each other, besides files and lookups.

use millrace_config::suggestion;

use super::{App, Export, Inlet, Live, Outlet, SinkPlan, Source};

impl App {
    pub(crate) fn exports(&self) -> impl Iterator<Item = (&SinkPlan, &Export)> {
        self.sinks.iter().filter_map(|sink| Some((sink, sink.export.as_ref()?)))
    }

    /// Each with the name of its stream.
    pub(crate) fn imports(&self) -> impl Iterator<Item = (&Source, &str)> {
        self.sources.iter().filter_map(|source| match &source.inlet {
            Some(Inlet::Import { stream }) => Some((source, stream.as_str())),
            _ => None,
        })
    }

    fn reads_standard_input(&self) -> bool {
        self.sources.iter().any(|source| matches!(source.inlet, Some(Inlet::Live(Live::Stdin { .. }))))
    }

    pub fn writes_standard_output(&self) -> bool {
        self.sinks.iter().any(|sink| sink.outlet == Some(Outlet::Stdout))
    }

    /// What this app imports from `exporter` and does not get.
    fn unmet_import(&self, exporter: &Self) -> Option<String> {
        self.imports().find_map(|(source, stream)| {
            let (sink, _) = exporter.exports().find(|(_, export)| export.stream == stream)?;
            let fits = |wanted: &&millrace_formats::Field| match sink.schema.position(wanted.column_name()) {
                Some(at) => sink.schema.fields[at].ty == wanted.ty,
                None => wanted.is_optional(),
            };
            let field = source.feed.types().flat_map(|schema| &schema.fields).find(|field| !fits(field))?;
            let importer = &self.name;
            let exporter = &exporter.name;
            let wanted = field.column_name();
            let columns = sink.columns();
            Some(format!(
                "the app `{importer}` imports `{wanted} {}` from the stream `{stream}`, but `{exporter}` exports: {columns}",
                field.ty
            ))
        })
    }

    /// `both` names the two.
    pub(super) fn link_conflict(&self, other: &Self, both: &str) -> Option<String> {
        let is_its = |stream: &str| other.exports().any(|(_, export)| export.stream == stream);
        if let Some((_, export)) = self.exports().find(|(_, export)| is_its(&export.stream)) {
            Some(format!("{both} both export the stream `{}`", export.stream))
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
        let exported = || apps.iter().flat_map(Self::exports).map(|(_, export)| export.stream.as_str());
        let mut imports = apps.iter().flat_map(|app| app.imports().map(move |(_, stream)| (&app.name, stream)));
        let (app, stream) = imports.find(|(_, stream)| apps.len() > 1 && exported().all(|known| known != *stream))?;
        Some(format!(
            "the app `{app}` imports `{stream}`, which none of these apps exports; {}",
            suggestion(stream, exported())
        ))
    }

    /// In a ring of imports, each app could wait for the next for ever.
    pub(crate) fn ring<'a>(apps: impl IntoIterator<Item = &'a Self>) -> Option<String> {
        let mut left = Vec::from_iter(apps);
        let feeds = |one: &Self, other: &Self| {
            one.exports().any(|(_, export)| other.imports().any(|(_, stream)| stream == export.stream))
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
