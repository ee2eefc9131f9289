//! The actor that finds a source's files and makes units of them.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, ActorFutureExt, AtomicResponse, Context, Handler, Message, WrapFuture};
use millrace_formats::value::instant;

use super::backlog::Unread;
use super::dispatcher::Dispatcher;
use super::tailing::Tailing;
use super::unit::{Content, Parcel, Receipt};
use super::{Shared, taps};
use crate::app::{Handling, Shard, Source};
use crate::clock;
use crate::fault::Fault;
use crate::files::identity::Sighted;
use crate::files::inbox::{Inbox, InputFile, REST_PER_SCAN};
use crate::files::listing::{self, Listed};
use crate::files::{archive, regrowth};
use crate::supervisor::Life;

const SHORTEST_POLL: Duration = Duration::from_millis(100);
const LONGEST_POLL: Duration = Duration::from_secs(5);
const SHORTEST_REGROWTH_POLL: Duration = Duration::from_secs(1);
/// How often `--once` waits: for its files to settle, and for those whose upload may have stalled.
const MAX_WAITS: usize = 2;
const TIDY_PERIOD: Duration = Duration::from_secs(3600);

#[derive(Message)]
#[rtype("Result<(), Fault>")]
pub(super) enum Ingest {
    /// For as long as the actor lives.
    Always,
    /// The files that are there now, once they have settled.
    WhatIsThere,
    /// Those of these files that have not been taken yet.
    Only(Vec<InputFile>),
}

#[derive(Clone)]
pub(super) struct Ingestion {
    life: Life,
    dispatcher: Arc<Dispatcher>,
    position: usize,
    tailing: Tailing,
}

impl Actor for Ingestion {
    type Context = Context<Self>;
}

impl Handler<Ingest> for Ingestion {
    type Result = AtomicResponse<Self, Result<(), Fault>>;

    fn handle(&mut self, order: Ingest, _: &mut Context<Self>) -> Self::Result {
        let ingestion = self.clone();
        let work = async move {
            let app = &ingestion.dispatcher.shared.app;
            match (order, &ingestion.source().inlet) {
                _ if !app.reads(ingestion.source()) => {
                    ingestion.dispatcher.set_waiting(ingestion.position, false);
                    // One order must have the handovers of all sources, so the first source's actor takes them.
                    let has_handovers = matches!(app.shard(), Some(Shard::Keys(_))) && ingestion.position == 0;
                    if has_handovers { taps::handovers::run(&ingestion.dispatcher).await } else { Ok(()) }
                }
                (order, Some(inlet)) => {
                    taps::run(inlet, &ingestion.dispatcher, ingestion.position, matches!(order, Ingest::Always)).await
                }
                (Ingest::Always, _) => ingestion.watch().await,
                (Ingest::WhatIsThere, _) => ingestion.take_what_is_there().await,
                (Ingest::Only(files), _) => ingestion.take_only(files).await,
            }
        };
        let checked = |result, ingestion: &mut Self, context: &mut _| ingestion.life.check(result, context);
        AtomicResponse::new(Box::pin(work.into_actor(self).map(checked)))
    }
}

impl Ingestion {
    pub(super) fn new(life: Life, dispatcher: Arc<Dispatcher>, position: usize) -> Self {
        Self { tailing: Tailing::new(life.clone(), dispatcher.clone(), position), life, dispatcher, position }
    }

    fn source(&self) -> &Source {
        &self.dispatcher.shared.app.sources[self.position]
    }

    async fn watch(&self) -> Result<(), Fault> {
        let Shared { app, standing, .. } = &*self.dispatcher.shared;
        let intake = &self.source().intake;
        let mut inbox = Inbox::default();
        let mut tidy_at = Instant::now();
        let mut regrowth_at = Instant::now();
        loop {
            let started = Instant::now();
            let (unread, took) = self.scan(&mut inbox).await?;
            let rest = (took * REST_PER_SCAN).clamp(SHORTEST_POLL, LONGEST_POLL);
            let may_take = standing.may_take_input(app);
            let found_any = may_take && self.take_ready(&inbox).await?;
            if may_take {
                self.dispatcher.shared.backlog.note_sent(self.position, unread.sent_until(inbox.rest().is_none()));
            }
            let has_more = found_any && inbox.rest().is_some();
            self.dispatcher.set_waiting(self.position, has_more);
            if may_take && started >= regrowth_at {
                regrowth_at = self.put_back_grown_files()?;
            }
            if may_take && started >= tidy_at {
                self.tidy();
                tidy_at = started + TIDY_PERIOD;
            }
            tokio::time::sleep(match intake.poll {
                Some(poll) if !has_more => poll,
                _ if intake.handling == Handling::Growing => rest.max(intake.settle),
                _ if found_any => SHORTEST_POLL,
                _ => rest,
            })
            .await;
        }
    }

    async fn take_what_is_there(&self) -> Result<(), Fault> {
        self.tidy();
        self.put_back_grown_files()?;
        let mut rest = Some(Inbox::default());
        while let Some(mut inbox) = rest {
            self.scan(&mut inbox).await?;
            for _ in 0..MAX_WAITS {
                if !inbox.time_left().is_zero() {
                    tokio::time::sleep(inbox.time_left()).await;
                    self.scan(&mut inbox).await?;
                }
            }
            for (file, is_ready) in inbox.files(self.position, self.source()) {
                if self.source().intake.handling == Handling::Growing {
                    self.tailing.take_all(&file, is_ready).await?;
                } else if !self.take(&file, is_ready).await? {
                    tracing::warn!("{:?} has not settled, so it is left for the next run", file.name);
                }
            }
            if let Some((count, name)) = &inbox.unmarked {
                tracing::warn!(
                    "files that wait for their markers, such as {name:?}, are left for the next run: {count}"
                );
            }
            rest = inbox.rest();
        }
        Ok(())
    }

    async fn take_only(&self, files: Vec<InputFile>) -> Result<(), Fault> {
        let Shared { store, standing, .. } = &*self.dispatcher.shared;
        for file in files {
            let Sighted { path, stat } = &*file.sighted;
            if path.exists() && !standing.has_taken(self.source(), &file.directory, &file.name, *stat, store)? {
                self.take(&file, true).await?;
            }
        }
        Ok(())
    }

    /// Returns what is yet to be read, and how long the listing took.
    async fn scan(&self, inbox: &mut Inbox) -> Result<(Unread, Duration), Fault> {
        let Shared { app, store, standing, .. } = &*self.dispatcher.shared;
        let source = self.source();
        let is_growing = source.intake.handling == Handling::Growing;
        let rotations = if is_growing { Some(self.tailing.follow_rotations().await?) } else { None };
        // Copied before the listing: a file that is listed and then archived must not look new.
        let in_flight = self.dispatcher.in_flight.lock().clone();
        inbox.begin_scan();
        self.life.work(None, || {
            let reserved = standing.directory_locks.renew(app, source)?;
            let started = Instant::now();
            let mut unread = Unread::new(source, clock::now());
            let mut listed = HashSet::new();
            let mut note = |file: Listed| {
                let path = file.directory.path.join(file.name);
                let is_passed_over =
                    if is_growing { !listed.insert(path.clone()) } else { reserved.has(file.directory, file.name) };
                if !is_growing && in_flight.contains(&path) {
                    unread.note(&file, true);
                } else if !is_passed_over
                    && !standing.has_taken(source, file.directory, file.name, file.stat(), store)?
                {
                    unread.note(&file, false);
                    inbox.note(source, &file);
                }
                Ok(())
            };
            listing::list(app, self.position, standing.state(), &mut note)?;
            rotations.iter().try_for_each(|rotations| rotations.visit(source, &mut note))?;
            let took = started.elapsed();
            inbox.end_scan(source);
            Ok((unread, took))
        })
    }

    /// Returns whether there were any.
    async fn take_ready(&self, inbox: &Inbox) -> Result<bool, Fault> {
        let mut found_any = false;
        for (file, is_ready) in inbox.files(self.position, self.source()) {
            if is_ready {
                self.dispatcher.set_waiting(self.position, true);
            }
            found_any |= self.take(&file, is_ready).await?;
        }
        Ok(found_any)
    }

    /// Returns whether it has made a unit.
    async fn take(&self, file: &InputFile, is_settled: bool) -> Result<bool, Fault> {
        if self.source().intake.handling == Handling::Growing {
            return self.tailing.take_parts(file, is_settled).await;
        } else if is_settled {
            let parcel = Parcel::new(file.clone(), Content::File, Receipt::default());
            self.dispatcher.dispatch(parcel, self.dispatcher.turn(self.position).await).await;
        }
        Ok(is_settled)
    }

    /// Returns when to look again.
    fn put_back_grown_files(&self) -> Result<Instant, Fault> {
        let Shared { app, store, .. } = &*self.dispatcher.shared;
        let source = self.source();
        let started = Instant::now();
        if source.intake.handling == Handling::Move {
            self.life.work(None, || regrowth::put_back(app, source, store, || self.life.working(None)))?;
        }
        Ok(Instant::now() + (started.elapsed() * REST_PER_SCAN).max(SHORTEST_REGROWTH_POLL))
    }

    fn tidy(&self) {
        let Shared { app, store, standing, .. } = &*self.dispatcher.shared;
        let now = || Ok::<_, Fault>(instant(store.retention_clock(clock::now())?.now()));
        standing.caught_up.lock().retain(|path, _| path.exists());
        if app.shard().is_none_or(|shard| shard == Shard::FIRST)
            && let Err(fault) = now().and_then(|now| archive::expire(&self.source().intake, &app.zone, now))
        {
            tracing::warn!("the archive keeps more than it should: {fault}");
        }
    }
}
