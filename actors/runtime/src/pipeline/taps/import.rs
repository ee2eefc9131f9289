//! Takes the units of a stream that another app exports, one for one.

use std::sync::Arc;
use std::time::Duration;

use millrace_checkpoint::{KnownBy, Outcome};
use millrace_formats::Compression;

use super::Tapping;
use crate::exports::Progress;
use crate::fault::Fault;
use crate::files::identity::Stat;
use crate::files::inbox::InputFile;
use crate::notes::{self, Position};
use crate::pipeline::Shared;
use crate::pipeline::unit::{Content, Parcel, Receipt};

const PROGRESS_POLL: Duration = Duration::from_millis(250);

pub(super) async fn run(name: &str, Tapping { dispatcher, source, is_endless }: Tapping<'_>) -> Result<(), Fault> {
    let Shared { app, store, standing, .. } = &*dispatcher.shared;
    let key = notes::position(Position::Units, name);
    let stream = standing.streams.get(name);
    let mut last =
        store.note(&key)?.filter(|(state, _): &(u128, u64)| *state == stream.state).map_or(0, |(_, unit)| unit);
    stream.join(&app.name)?;
    stream.pass(&app.name, last)?;
    let mut awaited: Option<Progress> = None;
    loop {
        if let Some(progress) = awaited.take_if(|progress| progress.unit <= last) {
            dispatcher.shared.backlog.note_sent(source, progress.until);
        }
        if awaited.is_none() && (app.has_steps_that_wait() || standing.streams.want_progress_of(app)) {
            awaited = stream.progress();
        }
        // Its turn first, or the unit might be dropped while it waits.
        let turn = dispatcher.turn(source).await;
        let next = tokio::select! {
            next = stream.after(last, !is_endless) => next,
            () = tokio::time::sleep(PROGRESS_POLL), if is_endless => continue,
        };
        let Some(unit) = next else { return Ok(()) };
        let note = notes::put(key.clone(), &(stream.state, unit));
        let path = stream.file(unit);
        let shown = name.to_owned();
        let stream = stream.clone();
        let importer = app.name.clone();
        let receipt = Receipt::noting(move |entry| match &entry.outcome {
            // It has no `failed/` to wait in, and passing over it would lose its rows.
            Outcome::Failed { cause } => {
                Err(Fault::Fatal(format!("unit {unit} of the stream `{shown}` fails: {cause}")))
            }
            _ => Ok(vec![note]),
        });
        let receipt = receipt.then(move |_| {
            stream
                .pass(&importer, unit)
                .unwrap_or_else(|fault| tracing::warn!("a stream keeps more than it should: {fault}"));
        });
        let file = InputFile::stand_in(source, String::new(), format!("{name}_{unit}").into(), Stat::default());
        let content =
            Content::Held { path: Arc::new(path), compression: Compression::None, known_by: KnownBy::Nothing };
        dispatcher.dispatch(Parcel::new(file, content, receipt), turn).await;
        last = unit;
    }
}
