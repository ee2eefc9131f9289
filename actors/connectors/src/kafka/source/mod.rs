//! Reads the partitions of a topic from the offsets that have committed with the last unit.

mod decoder;
mod fetcher;
mod options;
mod positions;

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_formats::Framed;
use tokio::sync::{mpsc, oneshot, watch};

use crate::api::SourceContext;
use crate::fault::{DynError, Fault};
use crate::net::cannot;
use crate::streaming::{self, SourceReader, UnitEnd};
use fetcher::{Fetched, Job};
use options::Subscription;
use positions::Positions;

pub(super) use options::SOURCE;

/// How many batches the fetcher may be ahead.
const WAITING_BATCHES: usize = 4;
const MAX_PARTITIONS: usize = 1 << 16;
const PROGRESS_PERIOD: Duration = Duration::from_millis(500);
/// How long a source that has ended waits, so that its group shows its last commit.
const LAST_WAIT: Duration = Duration::from_secs(2);

struct Messages<'a> {
    options: &'a Subscription,
    context: SourceContext<'a>,
    fetched: mpsc::Receiver<Result<Fetched, DynError>>,
    /// It is held until the brokers have answered.
    request: Option<Box<dyn Any>>,
    positions: Positions,
    /// The positions of the last unit, or as they were stored without one. `None` if nothing is stored.
    closed: Option<Positions>,
    committed: watch::Sender<Positions>,
    behind: Vec<String>,
    has_open_unit: bool,
    has_all: bool,
    read_until: i64,
    reported_at: Instant,
}

impl Messages<'_> {
    fn is_committed(&self) -> bool {
        !self.has_open_unit && self.closed.as_ref().is_none_or(|closed| *closed == *self.committed.borrow())
    }

    /// Stores positions that have moved without a record, such as those of a first start.
    fn store_positions(&mut self) -> Result<(), Fault> {
        if self.is_committed() && self.closed.as_ref() != Some(&self.positions) {
            self.context.store.change_notes(&[positions::put(
                &self.options.topic,
                &self.context.source.name,
                &self.positions,
            )])?;
            self.closed = Some(self.positions.clone());
            self.committed.send_replace(self.positions.clone());
        }
        Ok(())
    }

    fn report_progress(&mut self) {
        if !self.has_open_unit
            && (self.has_all || self.reported_at.elapsed() > PROGRESS_PERIOD)
            && self.read_until > i64::MIN
        {
            self.context.engine.report_progress(self.read_until);
            self.reported_at = Instant::now();
        }
    }
}

impl SourceReader for Messages<'_> {
    async fn next(&mut self) -> Result<Option<Vec<Arc<Framed>>>, Fault> {
        loop {
            self.report_progress();
            if self.has_all {
                return Ok(None);
            }
            let fetched = self.fetched.recv().await.unwrap_or_else(|| Err("its reader has ended".into()));
            let fetched = fetched.map_err(|error| cannot("read", &self.options.place(), &error))?;
            self.request = None;
            for (partition, offsets) in fetched.losses {
                self.context.engine.report_loss(format!(
                    "the source `{}` has lost up to {} messages of {}: the offsets {} to {} of partition {partition} were \
                     removed before it had read them",
                    self.context.source.name,
                    offsets.end - offsets.start,
                    self.options.place(),
                    offsets.start,
                    offsets.end - 1,
                ));
            }
            self.positions.extend(fetched.positions);
            (self.behind, self.read_until) = (fetched.behind, fetched.read_until);
            self.has_all = fetched.has_all && !self.context.is_endless;
            if !fetched.parts.is_empty() {
                self.has_open_unit = true;
                return Ok(Some(fetched.parts));
            }
            self.store_positions()?;
        }
    }

    fn is_full(&self) -> bool {
        self.has_all
    }

    fn waiting_senders(&self) -> Vec<String> {
        self.behind.clone()
    }

    fn close(&mut self) -> UnitEnd {
        self.has_open_unit = false;
        let positions = self.closed.insert(self.positions.clone()).clone();
        let committed = self.committed.clone();
        UnitEnd {
            state_changes: vec![positions::put(&self.options.topic, &self.context.source.name, &positions)],
            committed: Box::new(move || _ = committed.send_replace(positions)),
        }
    }
}

async fn run(options: &Subscription, context: SourceContext<'_>) -> Result<(), Fault> {
    let SourceContext { app, source, engine, .. } = context;
    let stored = positions::load(&options.topic, context)?;
    let committed = watch::Sender::new(stored.clone().unwrap_or_default());
    let job = Job {
        options: options.clone(),
        decoding: source.decoding.clone(),
        group: options.group(app),
        is_own: (0..MAX_PARTITIONS).map(|number| app.takes_part(&source.name, number)).collect(),
        stored: stored.clone(),
        committed: committed.subscribe(),
    };
    let (out, fetched) = mpsc::channel(WAITING_BATCHES);
    let (running, ended) = oneshot::channel::<()>();
    let fetch = move || {
        if let Err(error) = fetcher::run(&job, &out) {
            let _ = out.blocking_send(Err(error));
        }
        drop(running);
    };
    std::thread::Builder::new().name("kafka".into()).spawn(fetch).map_err(Fault::no_thread)?;
    let mut messages = Messages {
        options,
        context,
        fetched,
        request: Some(engine.begin_request()),
        positions: stored.clone().unwrap_or_default(),
        closed: stored,
        committed: committed.clone(),
        behind: Vec::new(),
        has_open_unit: false,
        has_all: false,
        read_until: i64::MIN,
        reported_at: Instant::now(),
    };
    streaming::cut_into_units(&mut messages, context, false).await?;
    let last_commit = async move {
        let closed = messages.closed.clone().unwrap_or_default();
        let _ = committed.subscribe().wait_for(|committed| *committed == closed).await;
        drop(messages);
        let _ = ended.await;
    };
    let _ = tokio::time::timeout(LAST_WAIT, last_commit).await;
    Ok(())
}
