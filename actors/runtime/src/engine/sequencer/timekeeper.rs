//! Tells the stateful steps how much time has passed, and how far their sources' files have been read.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use millrace_connectors::api::NOTHING_READ;
use millrace_connectors::clock;
use millrace_connectors::fault::Fault;
use millrace_operators::{ClockTick, Router};

use super::Sequencer;
use crate::engine::read_progress::{self, ReadProgress};
use crate::engine::shared::Shared;
use crate::plan::{AppPlan, Shard};

/// Progress is published only this often, because the app must first wait for its commits.
const PUBLISH_PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Timekeeper {
    /// When the generation began, by the wall clock.
    pub(super) began_at: i64,
    began: Instant,
    /// How many microseconds since `began` have been reported to the steps.
    reported_micros: i64,
    /// For each step, the sources whose records reach it, also through other steps.
    sources: Vec<Vec<usize>>,
    published: Instant,
}

impl Timekeeper {
    pub(super) fn new(app: &AppPlan) -> Self {
        let steps = app.graph.stateful_steps();
        let mut sources: Vec<Vec<usize>> = Vec::new();
        for step in steps {
            let above = steps.iter().zip(&sources).filter(|(above, _)| step.upstreams().contains(&above.name().into()));
            let direct = step.upstreams().iter().filter_map(|upstream| app.source_named(upstream));
            let all = BTreeSet::from_iter(direct.chain(above.flat_map(|(_, its)| its.iter().copied())));
            sources.push(all.into_iter().collect());
        }
        let began = Instant::now();
        Self { began_at: clock::now(), began, reported_micros: 0, sources, published: began }
    }

    /// Advances the steps' clocks. Without a `read_progress`, no file counts as read.
    pub(super) fn advance(&mut self, routers: &mut [Router], read_progress: Option<&ReadProgress>, is_listening: bool) {
        let passed = self.began.elapsed().as_micros() as i64;
        let elapsed = passed - std::mem::replace(&mut self.reported_micros, passed);
        let now = clock::now();
        for (router, sources) in routers.iter_mut().zip(&self.sources) {
            let read_until = read_progress.map_or(NOTHING_READ, |read_progress| read_progress.read_until(sources));
            router.observe(ClockTick { now, elapsed, is_listening, read_until });
        }
    }
}

impl Sequencer {
    pub(super) fn advance_time(&mut self) {
        if self.pending.routers.is_empty() || self.repeat.is_some() {
            return;
        }
        let is_listening = self.shared.may_take_input();
        // While the app winds down, the sequencer skips files that were sent to it, so they must not count as read.
        let read_progress = Some(&self.shared.read_progress).filter(|_| !*self.wind_down.borrow());
        self.pending.timekeeper.advance(&mut self.pending.routers, read_progress, is_listening);
    }

    /// At the end of a run with `--once`, finds out which files it leaves waiting.
    pub(super) async fn check_unread_files(&self, is_caught_up: bool) {
        if self.shared.app.has_steps_that_wait_for_input() && !*self.wind_down.borrow() {
            self.shared.budget.commits_done().await;
            self.shared.read_progress.check_unread_files(&self.shared, self.pending.timekeeper.began_at, is_caught_up);
        }
    }

    /// Reports how far the input has been read: a files shard to the keys shards, and an exporting app to its
    /// importers.
    pub(super) async fn publish_progress(&mut self) -> Result<(), Fault> {
        let shared = self.shared.clone();
        let Shared { app, read_progress, resources, .. } = &*shared;
        if self.pending.timekeeper.published.elapsed() < PUBLISH_PERIOD {
            return Ok(());
        }
        self.pending.timekeeper.published = Instant::now();
        let sends_to_keys_shards = |shard: &Shard| matches!(shard, Shard::Files(_)) && app.exchange_point().is_some();
        let shard = app.shard().filter(|shard| sends_to_keys_shards(shard) && app.has_steps_that_wait_for_input());
        if shard.is_none() && !self.shared.importers_want_progress() {
            return Ok(());
        }
        let until = read_progress.read_until(&Vec::from_iter(0..app.sources.len())).min(clock::now());
        self.all_committed().await?;
        if *self.wind_down.borrow() || !self.pending.exchange_files.are_published(app) {
            return Ok(());
        }
        let lags = self.shared.outbox.lags();
        for sink in app.sinks.iter().filter(|sink| !lags.contains_key(&sink.name)) {
            sink.config.report_progress(&resources.connectors, until);
        }
        shard.map_or(Ok(()), |shard| read_progress::publish(app, shard, until))
    }
}
