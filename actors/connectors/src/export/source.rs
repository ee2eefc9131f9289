//! Imports a stream that another app exports. Each exported unit becomes one unit here.

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use millrace_checkpoint::{KnownBy, Outcome};
use millrace_config::{Kind, Opt};
use millrace_formats::Compression;

use super::stream::{ExporterProgress, Streams};
use crate::api::{
    Ack, AppContext, Capabilities, Content, Guarantee, InputFile, InputKind, SourceConfig, SourceContext, SourceKind,
    Split,
};
use crate::connector_state::{self, Position};
use crate::disk::identity::Stat;
use crate::fault::Fault;

const STREAM: Opt = Opt::new("stream", Kind::Text, "The name under which another app exports the rows.");

pub(super) const SOURCE: SourceKind = SourceKind {
    option: Opt::new(
        "import",
        Kind::Map(&[STREAM, InputKind::WHERE]),
        "The rows that another app of this server exports.",
    ),
    guarantee: Guarantee::ExactlyOnce,
    input: InputKind::ArrowRows,
    read: |options| Some(Arc::new(Import { stream: options.own.required(STREAM)?.name()?.to_owned() })),
};

struct Import {
    stream: String,
}

impl SourceConfig for Import {
    fn capabilities(&self) -> Capabilities {
        Capabilities { reports_progress: true, ..Capabilities::default() }
    }

    fn run<'a>(&'a self, context: SourceContext<'a>) -> LocalBoxFuture<'a, Result<(), Fault>> {
        Box::pin(run(&self.stream, context))
    }

    fn exclusive(&self) -> Option<String> {
        Some(format!("the stream `{}`", self.stream))
    }

    fn imported_stream(&self) -> Option<&str> {
        Some(&self.stream)
    }

    /// Registers the app with the stream, before the exporter can delete anything. The stream may be missing, because a
    /// replay runs without the exporter.
    fn on_server_start(&self, AppContext { app, resources, .. }: AppContext) -> Result<(), Fault> {
        Streams::find(resources, &self.stream).map_or(Ok(()), |stream| stream.register(app.name()))
    }
}

async fn run(name: &str, context: SourceContext<'_>) -> Result<(), Fault> {
    let SourceContext { app, store, resources, position: source, is_endless, engine, .. } = context;
    let key = connector_state::position(Position::Units, name);
    let stream = Streams::get(resources, name)?;
    let mut last =
        store.note(&key)?.filter(|(state, _): &(u128, u64)| *state == stream.state).map_or(0, |(_, unit)| unit);
    stream.register(app.name())?;
    stream.acknowledge(app.name(), last)?;
    let mut awaited: Option<ExporterProgress> = None;
    let mut progress_events = stream.progress_events();
    loop {
        progress_events.mark_unchanged();
        // The exporter's progress becomes this source's once all units up to it have been submitted.
        let report_if_reached = |awaited: &mut Option<ExporterProgress>| {
            if let Some(progress) = awaited.take_if(|progress| progress.unit <= last) {
                engine.report_progress(progress.until);
            }
        };
        report_if_reached(&mut awaited);
        if awaited.is_none() && engine.wants_progress() {
            awaited = stream.progress();
            report_if_reached(&mut awaited);
        }
        // Get the permit first. Otherwise the exporter might drop the unit while it waits for one.
        let permit = engine.acquire_permit().await;
        let next = tokio::select! {
            next = stream.after(last, !is_endless) => next,
            Ok(()) = progress_events.changed(), if is_endless => continue,
        };
        let Some(unit) = next else { return Ok(()) };
        let change = connector_state::put(key.clone(), &(stream.state, unit));
        let path = stream.file(unit);
        let shown = name.to_owned();
        let stream = stream.clone();
        let importer = app.name().to_owned();
        let ack = Ack::with_state(move |entry| match &entry.outcome {
            // An import has no `failed/` directory, and skipping the unit would lose its rows.
            Outcome::Failed { cause } => {
                Err(Fault::Fatal(format!("unit {unit} of the stream `{shown}` fails: {cause}")))
            }
            _ => Ok(vec![change]),
        });
        let ack = ack.on_commit(move |_| {
            stream
                .acknowledge(&importer, unit)
                .unwrap_or_else(|fault| tracing::warn!("cannot delete the units that have been imported: {fault}"));
        });
        let file = InputFile::synthetic(source, String::new(), format!("{name}_{unit}").into(), Stat::default());
        let content =
            Content::InternalFile { path: Arc::new(path), compression: Compression::None, known_by: KnownBy::Nothing };
        engine.dispatch(Split::new(file, content, ack), permit).await;
        last = unit;
    }
}
