//! Steps run without actors: the same calls that the runtime makes, on one thread and on state in memory.

use std::sync::Arc;

use jiff::tz::TimeZone;
use millrace_checkpoint::{Books, MemoryState, StateStore, StepChanges};
use millrace_config::{Document, Node};
use millrace_formats::{BatchReader, Compression, Decoded, DecodingConfig, OutputFormat, Schema};

use super::{HOUR, START};
use crate::stateful::{ALL_READ, ClockTick};
use crate::*;

const SCHEMA: &str = "schema: [key: text, at: timestamp, n: int]\n";

pub(super) struct Rig {
    pub(super) graph: Graph,
    source: SourceStreams,
    sinks: Vec<Sink>,
    pub(super) store: Arc<dyn StateStore>,
    memory: usize,
    pub(super) routers: Vec<Router>,
    pub(super) groups: Vec<Vec<GroupState>>,
    pub(super) now: i64,
    /// The clock at the last tick. Its advance since then counts as really elapsed.
    observed: i64,
    pub(super) read_until: i64,
    pub(super) scope: &'static str,
    pub(super) sender: &'static str,
    pub(super) books: Books,
    /// Lines of `sink: row`, `reason: record` and `meter labels: value`.
    seen: Vec<String>,
    uncommitted: Vec<StepChanges>,
    /// Whether units stay uncommitted until [`Self::commit`].
    pub(super) shares_commits: bool,
}

fn section<'n>(root: &'n Node, name: &str) -> Option<&'n Node> {
    root.entries().unwrap().iter().find(|(key, _)| key.is(name)).map(|(_, value)| value)
}

pub(super) fn compile(steps: &str) -> Result<(Graph, SourceStreams, Vec<Sink>), String> {
    let document = Document::standalone(&format!("{SCHEMA}source: in\n{steps}"));
    let root = document.root();
    let zone = TimeZone::get(section(root, "timezone").map_or("UTC", |zone| zone.text().unwrap())).unwrap();
    let mut builder = GraphBuilder::new(&zone, &[], section(root, "context"));
    let name = section(root, "source").unwrap();
    let schema = Schema::read(section(root, "schema").unwrap());
    let source = builder.source(name, &[(name, schema.as_ref())], &Schema::default());
    section(root, "chain").inspect(|chain| builder.chain(chain));
    section(root, "context").inspect(|context| builder.contexts(context, 1));
    let sinks = section(root, "sinks").unwrap().entries().unwrap().iter();
    let sinks =
        sinks.map(|(name, sink)| builder.sink(name, sink.fields(SINK_OPTIONS).unwrap(), OutputFormat::default()));
    let sinks = document.finish(millrace_config::all(sinks)).map_err(|problems| {
        problems.list().iter().map(|p| format!("{} | {}", p.message, p.help)).collect::<Vec<_>>().join("\n")
    })?;
    Ok((builder.finish(), source, sinks))
}

impl Rig {
    pub(super) fn new(steps: &str) -> Self {
        Self::on_state(steps, Arc::default(), 1 << 30)
    }

    pub(super) fn on_state(steps: &str, store: Arc<MemoryState>, memory: usize) -> Self {
        Self::on_store(steps, store, memory)
    }

    pub(super) fn on_store(steps: &str, store: Arc<dyn StateStore>, memory: usize) -> Self {
        Self::at(START + 10_000 * HOUR, steps, store, memory)
    }

    fn at(now: i64, steps: &str, store: Arc<dyn StateStore>, memory: usize) -> Self {
        let (graph, source, sinks) = compile(steps).unwrap();
        let stateful = graph.stateful_steps();
        let routers = stateful.iter().map(|step| Router::open(step.clone(), &[], &*store, now).unwrap()).collect();
        let groups_of = |(position, step): (usize, &Arc<StatefulStep>)| {
            let groups = 0..graph.groupings()[step.context()].group_names().len();
            groups.map(|group| GroupState::new(&graph, position, group, store.clone(), memory)).collect()
        };
        let groups = stateful.iter().enumerate().map(groups_of).collect();

        Self {
            graph,
            source,
            sinks,
            store,
            memory,
            routers,
            groups,
            now,
            observed: now,
            read_until: ALL_READ,
            scope: "",
            sender: "",
            books: Books::default(),
            seen: Vec::new(),
            uncommitted: Vec::new(),
            shares_commits: false,
        }
    }

    /// What has not been committed is lost.
    pub(super) fn restart(&mut self, steps: &str) {
        let books = self.books;
        let read_until = self.read_until;
        *self = Self { books, read_until, ..Self::at(self.now, steps, self.store.clone(), self.memory) };
    }

    /// Sets the clock, with no time passing.
    pub(super) fn jump(&mut self, micros: i64) {
        self.now += micros;
        self.observed += micros;
    }

    fn observe(&mut self) {
        let elapsed = self.now - std::mem::replace(&mut self.observed, self.now);
        let tick = ClockTick { now: self.now, elapsed, is_listening: true, read_until: self.read_until };
        self.routers.iter_mut().for_each(|router| router.observe(tick));
    }

    fn complete(&mut self, pass: Pass) -> Books {
        let mut pass = ContextPass::new(pass, 0, &Outlooks::of(&self.routers, self.now));
        while let Some(at) = pass.advance(&self.graph, &Default::default()).unwrap() {
            let inputs = pass.admit(&mut self.routers);
            let replies = inputs.iter().map(|(group, input)| self.groups[at][*group].push(input).unwrap()).collect();
            pass.complete(&self.graph, replies).unwrap();
        }
        let pass = pass.settle(&self.graph, &mut self.routers);
        for (router, groups) in self.routers.iter_mut().zip(&mut self.groups) {
            router.take_releases().iter().for_each(|(group, input)| drop(groups[*group].push(input).unwrap()));
        }
        let PassOutcome { deliveries, rejects, books, readings, .. } = pass.finish();
        for Delivery { sink, batch } in deliveries {
            let Sink { name, schema, .. } = &self.sinks[sink];
            let mut text = Vec::new();
            OutputFormat::default().encode_rows(
                schema,
                &batch.columns,
                &Vec::from_iter(batch.live.set_indices()),
                &mut text,
            );
            self.seen.extend(String::from_utf8(text).unwrap().lines().map(|line| format!("{name}: {line}")));
        }
        self.seen.extend(rejects.iter().map(|reject| format!("{}: {}", reject.reason(), reject.row + 1)));
        self.seen
            .extend(readings.iter().map(|reading| format!("meter {}: {}", reading.labels.join(" "), reading.value)));
        books
    }

    /// Commits one unit of lines `key,at,n`, and returns what came out.
    pub(super) fn unit(&mut self, lines: &str) -> Vec<String> {
        self.feed(lines);
        self.end_as(CloseTrigger { is_input: true, ..CloseTrigger::default() })
    }

    pub(super) fn feed(&mut self, lines: &str) {
        self.observe();
        let document = Document::standalone(SCHEMA);
        let decoding = DecodingConfig::of_csv(Schema::read(section(document.root(), "schema").unwrap()).unwrap());
        let text = format!("key,at,n\n{}", lines.replace(' ', "\n"));
        let mut reader = BatchReader::new(text.as_bytes(), Compression::None, &decoding).unwrap();
        while let Some(Decoded { types, malformed, raw }) = reader.next_batch().unwrap() {
            let file = &mut FileValues::new(Vec::new());
            let sender = Some(self.sender.into());
            let consumers = ConsumerLog::default();
            let batch = SourceBatch {
                rows: raw.rows(),
                number_of: &|row| raw.record_number(row),
                types,
                malformed,
                file,
                scope: self.scope,
                channel: Some(7),
                sender,
                consumers,
                withheld: Vec::new(),
            };
            let pass = self.graph.run_chain(&self.source, batch, &Default::default()).unwrap();
            let books = Books { read: raw.rows() as u64, ..self.complete(pass) };
            assert!(books.balance(), "{books:?}");
            self.books += books;
            for at in 0..self.routers.len() {
                if self.graph.stateful_steps()[at].closes_within_units() {
                    self.close(at, CloseTrigger::default());
                }
            }
        }
    }

    fn close(&mut self, at: usize, trigger: CloseTrigger) {
        let step = self.graph.stateful_steps()[at].clone();
        let store = self.store.clone();
        let closing = self.routers[at].close(CloseTrigger { now: self.now, ..trigger });
        let groups = self.groups[at].iter_mut().filter(|_| closing.concerns_groups_of(&step));
        let ended = Vec::from_iter(groups.map(|group| group.close(&closing, 3).unwrap()));
        self.uncommitted.push(StepChanges { step: step.name().into(), changes: self.routers[at].finish(&ended) });
        let mut released = EmittedRows::new(&step, &*store, ended);
        while let Some(rows) = released.next_batch().unwrap() {
            self.complete(self.graph.begin_below(&step, rows.columns(&step).unwrap()));
        }
        if self.routers[at].has_more() {
            self.close(at, trigger);
        }
    }

    fn end_as(&mut self, trigger: CloseTrigger) -> Vec<String> {
        for at in 0..self.routers.len() {
            self.close(
                at,
                CloseTrigger { is_flush: trigger.is_flush && self.graph.stateful_steps()[at].can_flush(), ..trigger },
            );
        }
        if !self.shares_commits {
            self.commit();
        }
        self.observe();
        std::mem::take(&mut self.seen)
    }

    pub(super) fn commit(&mut self) {
        for (step, groups) in self.graph.stateful_steps().iter().zip(&mut self.groups) {
            let changes = groups.iter_mut().flat_map(|group| group.save().unwrap()).collect();
            self.uncommitted.push(StepChanges { step: step.name().into(), changes });
        }
        self.uncommitted
            .drain(..)
            .for_each(|StepChanges { step, changes }| self.store.write_ahead(&step, &changes).unwrap());
    }

    /// Commits a unit without input.
    pub(super) fn end(&mut self, is_flush: bool) -> Vec<String> {
        self.observe();
        self.end_as(CloseTrigger { is_flush, ..CloseTrigger::default() })
    }

    /// Lets time pass, and commits a unit only if a step asks for one.
    pub(super) fn wait(&mut self, micros: i64) -> Vec<String> {
        self.now += micros;
        self.observe();
        let is_due =
            self.routers.iter().any(|router| router.is_due(CloseTrigger { now: self.now, ..CloseTrigger::default() }));
        if is_due { self.end(false) } else { Vec::new() }
    }
}
