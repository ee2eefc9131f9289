//! Makes units of input that is in no directory.

mod beacon;
mod flow;
pub(super) mod handovers;
mod http;
mod import;
mod live;
mod nats;
mod postgres;
mod s3;

use std::time::Duration;

use super::Shared;
use super::dispatcher::Dispatcher;
use crate::app::{Inlet, Source};
use crate::fault::Fault;

pub(crate) use http::{Post, Posts};

const READINESS_POLL: Duration = Duration::from_millis(50);

/// One source's run.
#[derive(Clone, Copy)]
struct Tapping<'a> {
    dispatcher: &'a Dispatcher,
    source: usize,
    /// Whether to wait for more, where otherwise it ends with what is there.
    is_endless: bool,
}

impl<'a> Tapping<'a> {
    fn shared(self) -> &'a Shared {
        &self.dispatcher.shared
    }

    fn plan(self) -> &'a Source {
        &self.shared().app.sources[self.source]
    }
}

/// Ends when the source has nothing more to give.
pub(super) async fn run(inlet: &Inlet, dispatcher: &Dispatcher, source: usize, is_endless: bool) -> Result<(), Fault> {
    let Shared { app, standing, .. } = &*dispatcher.shared;
    let tapping = Tapping { dispatcher, source, is_endless };
    dispatcher.set_waiting(source, false);
    while !standing.may_take_input(app) {
        tokio::time::sleep(READINESS_POLL).await;
    }
    match inlet {
        Inlet::Beacon(options) => beacon::run(*options, tapping).await,
        Inlet::Live(_) => live::run(tapping).await,
        Inlet::Nats(subscription) => nats::run(subscription, tapping).await,
        Inlet::Postgres(poll) => postgres::run(poll, tapping).await,
        Inlet::Http { .. } => http::run(tapping).await,
        Inlet::S3 { bucket, period } => s3::run(bucket, *period, tapping).await,
        Inlet::Import { stream } => import::run(stream, tapping).await,
    }
}
