//! The actor that runs one source's connector.

use std::any::Any;
use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use actix::{Actor, ActorFutureExt, AtomicResponse, Context, Handler, Message, WrapFuture};
use futures_util::future::LocalBoxFuture;
use millrace_connectors::api::{Engine, InputFile, Permit, SourceContext, Split};
use millrace_connectors::fault::Fault;

use super::dispatcher::Dispatcher;
use super::exchange;
use super::shared::Shared;
use crate::observe::alerts::Incident;
use crate::plan::Shard;
use crate::supervisor::SupervisorLink;

#[derive(Message)]
#[rtype("Result<(), Fault>")]
pub(super) enum Ingest {
    /// Keep reading for as long as the actor lives.
    Always,
    /// Read the input that is there now.
    WhatIsThere,
    /// Read these files, unless they have been taken already.
    Only(Vec<InputFile>),
}

#[derive(Clone)]
pub(super) struct Ingestion {
    supervisor: SupervisorLink,
    dispatcher: Arc<Dispatcher>,
    position: usize,
}

impl Actor for Ingestion {
    type Context = Context<Self>;
}

impl Handler<Ingest> for Ingestion {
    type Result = AtomicResponse<Self, Result<(), Fault>>;

    fn handle(&mut self, request: Ingest, _: &mut Context<Self>) -> Self::Result {
        let ingestion = self.clone();
        let work = async move { ingestion.run(request).await };
        let checked = |result, ingestion: &mut Self, context: &mut _| ingestion.supervisor.check(result, context);
        AtomicResponse::new(Box::pin(work.into_actor(self).map(checked)))
    }
}

impl Ingestion {
    pub(super) fn new(supervisor: SupervisorLink, dispatcher: Arc<Dispatcher>, position: usize) -> Self {
        Self { supervisor, dispatcher, position }
    }

    fn shared(&self) -> &Shared {
        &self.dispatcher.shared
    }

    async fn run(&self, request: Ingest) -> Result<(), Fault> {
        let Shared { app, store, resources, .. } = self.shared();
        let source = &app.sources[self.position];
        if !app.reads_source(source) {
            self.set_waiting(false);
            // Exchange files must be taken in one order, so the first source's actor takes them for all sources.
            let receives = matches!(app.shard(), Some(Shard::Keys(_))) && self.position == 0;
            return if receives { exchange::receive(&self.dispatcher).await } else { Ok(()) };
        }
        if !source.capabilities().runs_while_paused {
            self.set_waiting(false);
            self.shared().until_input_may_be_taken().await;
        }
        let context = SourceContext {
            app: &**app,
            store,
            resources: &resources.connectors,
            source,
            position: self.position,
            is_endless: matches!(request, Ingest::Always),
            engine: self,
        };
        match request {
            Ingest::Always | Ingest::WhatIsThere => source.config.run(context).await,
            Ingest::Only(files) => source.config.read_files(context, files).await,
        }
    }
}

impl Engine for Ingestion {
    fn acquire_permit(&self) -> LocalBoxFuture<'_, Permit> {
        Box::pin(self.dispatcher.acquire_permit(self.position))
    }

    fn acquire_permit_ignoring_priority(&self) -> LocalBoxFuture<'_, Permit> {
        Box::pin(self.dispatcher.acquire_permit_ignoring_priority(self.position))
    }

    fn dispatch(&self, split: Split, permit: Permit) -> LocalBoxFuture<'_, u64> {
        Box::pin(self.dispatcher.dispatch(split, permit, None))
    }

    fn contended(&self, ticket: u64) -> LocalBoxFuture<'_, ()> {
        Box::pin(self.dispatcher.contended(ticket))
    }

    fn files_in_flight(&self) -> HashSet<PathBuf> {
        self.dispatcher.in_flight.lock().clone()
    }

    fn set_waiting(&self, has_input: bool) {
        self.dispatcher.set_waiting(self.position, has_input);
    }

    fn report_progress(&self, until: i64) {
        self.shared().read_progress.record_sent(self.position, until);
    }

    fn wants_progress(&self) -> bool {
        self.shared().app.has_steps_that_wait_for_input() || self.shared().importers_want_progress()
    }

    fn may_take_input(&self) -> bool {
        self.shared().may_take_input()
    }

    fn wind_down(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async { drop(self.dispatcher.wind_down.clone().wait_for(|is_time| *is_time).await) })
    }

    fn is_winding_down(&self) -> bool {
        *self.dispatcher.wind_down.borrow()
    }

    fn is_server_ending(&self) -> bool {
        self.shared().control.is_shutting_down()
    }

    fn chains(&self) -> usize {
        self.shared().app.chains.widths[0]
    }

    fn begin_request(&self) -> Box<dyn Any> {
        Box::new(self.shared().budget.begin_request())
    }

    fn report_loss(&self, text: String) {
        let Shared { app, resources, .. } = self.shared();
        resources.incidents.raise(Incident::InputLost, &app.sources[self.position].name, text);
    }

    fn working(&self) {
        self.supervisor.working(None);
    }

    fn idle(&self) {
        self.supervisor.idle();
    }
}
