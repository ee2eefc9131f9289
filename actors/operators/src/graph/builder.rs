//! Reads steps and sinks from the app file, and wires them by `name` and `from`.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::tz::TimeZone;
use millrace_config::{Fields, Node, all};
use millrace_formats::{OutputFormat, Schema};

use super::{Graph, LEDGER, Operator, Sink, SourceStreams, Step};
use crate::expr::Scope;
use crate::stateful::Placement;
use crate::steps::{Deliver, Discard, Filter, Lookup, Reject, Set, Stateless, Union};
use crate::stream::Stream;
use crate::{Grouping, Segment, StatefulStep, StreamId};

const STATELESS: [&str; 4] = ["reject", "filter", "set", "lookup"];
const STATEFUL: [&str; 2] = ["dedup", "aggregate"];

struct Declared {
    stream: Stream,
    /// What `from` calls it.
    name: Option<String>,
    is_in_context: bool,
    is_read_by_a_step: bool,
    is_read_by_a_sink: bool,
}

/// Call its methods in this order: sources, chain, contexts, sinks, `finish`.
pub struct GraphBuilder<'a> {
    zone: &'a TimeZone,
    /// A segment that is `None` has a mistake of its own.
    segments: &'a [Option<Segment>],
    graph: Graph,
    streams: Vec<Declared>,
    sources: usize,
    sinks: usize,
    /// The stream that a step without `from` reads.
    above: Option<StreamId>,
}

impl<'a> GraphBuilder<'a> {
    pub fn new(zone: &'a TimeZone, segments: &'a [Option<Segment>]) -> Self {
        let graph = Graph {
            labels: Vec::new(),
            chain: Vec::new(),
            context: Vec::new(),
            stateful: Vec::new(),
            groupings: Vec::new(),
            ledger: None,
            takers: BTreeMap::new(),
        };
        Self { zone, segments, graph, streams: Vec::new(), sources: 0, sinks: 0, above: None }
    }

    /// Each record type is a stream of its own name, with the fields of the `file` after its own. A schema that is
    /// `None` has a mistake of its own.
    pub fn source(&mut self, name: &Node, types: &[(&Node, Option<&Schema>)], file: &Schema) -> SourceStreams {
        let mut streams = Vec::new();
        for (place, schema) in types {
            let (name, mut stream) = (self.new_name(place), Stream::of(schema.cloned()));
            for field in &file.fields {
                if stream.schema.position(&field.name).is_some() {
                    place.problem(
                        format!("`{}` is the name of a value of the file", field.name),
                        "rename the field, and give it a `column`",
                    );
                }
                stream.implicit.push(field.name.clone());
                stream.put(field.clone());
            }
            stream.lineage.roots.push(StreamId(self.streams.len()));
            let label = name.clone().unwrap_or_default();
            streams.push(self.declare(stream, name, &label, false));
            self.sources += 1;
            self.above = streams.last().copied().filter(|_| self.sources == 1);
        }
        SourceStreams { name: name.text().unwrap_or_default().into(), streams }
    }

    /// Lets the sinks that follow read the ledger, unless the app has a stream of that name itself.
    pub fn offer_ledger(&mut self, schema: Schema) {
        if self.stream_names().all(|name| name != LEDGER) {
            let stream = self.declare_inner(Stream::of(Some(schema)), LEDGER, true);
            self.streams[stream.0].name = Some(LEDGER.to_owned());
            self.graph.ledger = Some(stream);
        }
    }

    pub fn chain(&mut self, steps: &Node) {
        for (number, step) in (1..).zip(steps.list().unwrap_or_default()) {
            self.step(step, &format!("chain.{number}"), None);
        }
    }

    /// One context, or a list of them.
    pub fn contexts(&mut self, node: &Node) {
        let mut number = 0;
        for context in node.one_or_more().unwrap_or_default() {
            let Some(options) = context.fields(&["groups", "steps"]) else { continue };
            let grouping = options.or("groups", Grouping::single(), Grouping::read).unwrap_or_else(Grouping::single);
            if matches!(grouping, Grouping::ByFileName { .. }) && !self.graph.groupings.is_empty() {
                context.problem("only the first context can group by file name", "");
            }
            self.graph.groupings.push(grouping);
            for step in options.required("steps").and_then(Node::list).unwrap_or_default() {
                number += 1;
                self.step(step, &format!("context.{number}"), Some(self.graph.groupings.len() - 1));
            }
            self.check_group_fields(options);
        }
    }

    fn check_group_fields(&self, context: Fields) {
        let groups = context.get("groups").and_then(Node::entries).unwrap_or_default();
        let by = groups.iter().find(|(key, _)| key.is("by")).and_then(|(_, by)| by.one_or_more());
        let streams = || self.streams.iter().map(|declared| &declared.stream);
        for field in by.unwrap_or_default() {
            if field.text().is_some_and(|name| !streams().any(|stream| stream.may_have(name))) {
                let known: std::collections::BTreeSet<&str> = streams().flat_map(Stream::field_names).collect();
                field.unknown::<()>("field", known);
            }
        }
    }

    /// Reads a sink's `from`, `where` and `columns`. Sinks are numbered in the order of these calls.
    pub fn sink(&mut self, name: &Node, options: Fields, format: OutputFormat) -> Option<Sink> {
        let sink = self.sinks;
        self.sinks += 1;
        let ends = self.streams.iter().filter(|declared| !declared.is_read_by_a_step).count();
        let inputs = match options.get("from") {
            Some(from) => self.named_streams(from),
            None if ends > 1 => name.refuse("the streams branch, so this sink must say `from`", self.stream_choices()),
            None => self.above.map(|above| vec![above]),
        };
        inputs.iter().flatten().for_each(|input| self.streams[input.0].is_read_by_a_sink = true);
        let is_in_context = inputs.iter().flatten().any(|input| self.streams[input.0].is_in_context);
        let label = format!("sink.{}", name.text()?);
        let input = self.input(inputs, options.get("from").unwrap_or(name), &label, is_in_context);
        let deliver = Deliver::read(options, self.scope(input), sink, format)?;
        let (schema, file_fields) = (deliver.schema.clone(), self.streams[input.0].stream.implicit.clone());
        self.note_taker(&label, input);
        self.end(input, &label, Box::new(deliver));
        Some(Sink { name: name.name()?.to_owned(), schema, file_fields })
    }

    pub fn groups_by_file_name(&self) -> bool {
        matches!(self.graph.groupings.first(), Some(Grouping::ByFileName { .. }))
    }

    /// Only worth running if the file had no mistake.
    pub fn finish(mut self) -> Graph {
        for position in 0..self.streams.len() {
            if !self.streams[position].is_read_by_a_step && !self.streams[position].is_read_by_a_sink {
                self.end(StreamId(position), "", Box::new(Discard));
            }
        }
        self.graph.ledger.take_if(|ledger| !self.streams[ledger.0].is_read_by_a_sink);
        self.graph
    }

    fn note_taker(&mut self, label: &str, input: StreamId) {
        self.graph.takers.insert(label.to_owned(), self.streams[input.0].stream.lineage.mark);
    }

    fn scope(&self, stream: StreamId) -> Scope<'_> {
        Scope { stream: &self.streams[stream.0].stream, zone: self.zone }
    }

    fn stream_names(&self) -> impl Iterator<Item = &str> {
        self.streams.iter().filter_map(|declared| declared.name.as_deref())
    }

    fn stream_choices(&self) -> String {
        format!("the named streams so far are: {}", self.stream_names().collect::<Vec<_>>().join(", "))
    }

    fn new_name(&self, node: &Node) -> Option<String> {
        let name = node.name()?;
        if self.stream_names().any(|known| known == name) {
            return node.refuse(format!("there is already a stream called `{name}`"), "");
        }
        Some(name.to_owned())
    }

    fn declare(&mut self, stream: Stream, name: Option<String>, label: &str, is_in_context: bool) -> StreamId {
        self.streams.push(Declared { stream, name, is_in_context, is_read_by_a_step: false, is_read_by_a_sink: false });
        self.graph.labels.push(label.into());
        StreamId(self.streams.len() - 1)
    }

    fn add(&mut self, output: StreamId, operator: Operator) {
        let steps = if self.streams[output.0].is_in_context { &mut self.graph.context } else { &mut self.graph.chain };
        steps.push(Step { label: self.graph.labels[output.0].clone(), output, operator });
    }

    /// A stream that has no name and exactly one reader.
    fn declare_inner(&mut self, stream: Stream, label: &str, is_in_context: bool) -> StreamId {
        let id = self.declare(stream, None, label, is_in_context);
        self.streams[id.0].is_read_by_a_step = true;
        id
    }

    /// Adds a step whose output goes nowhere.
    fn end(&mut self, input: StreamId, label: &str, operator: Box<dyn Stateless>) {
        let output = self.declare_inner(Stream::default(), label, self.streams[input.0].is_in_context);
        self.add(output, Operator::Stateless(input, operator));
    }

    fn named_streams(&self, from: &Node) -> Option<Vec<StreamId>> {
        let find = |entry: &Node| {
            let name = entry.text()?;
            let position = self.streams.iter().position(|declared| declared.name.as_deref() == Some(name));
            position.map(StreamId).or_else(|| {
                let help = millrace_config::suggestion(name, self.stream_names());
                entry.refuse(format!("unknown stream `{name}`: no source or step above this has that name"), help)
            })
        };
        let streams = all(from.one_or_more()?.iter().map(find))?;
        if (1..streams.len()).any(|at| streams[..at].contains(&streams[at])) {
            return from.refuse("a stream is listed twice, which would double its records", "");
        }
        Some(streams)
    }

    /// One stream for what a step or sink reads. Without `inputs`, one of which nothing is known.
    fn input(&mut self, inputs: Option<Vec<StreamId>>, node: &Node, label: &str, is_in_context: bool) -> StreamId {
        match inputs.as_deref() {
            None => self.declare_inner(Stream::of(None), label, is_in_context),
            Some([only]) => *only,
            Some(inputs) => {
                let inputs: Vec<_> =
                    inputs.iter().map(|id| (*id, &*self.graph.labels[id.0], &self.streams[id.0].stream)).collect();
                let (union, stream) = Union::new(&inputs, node);
                let output = self.declare_inner(stream, label, is_in_context);
                self.add(output, Operator::Union(union));
                output
            }
        }
    }

    fn step(&mut self, node: &Node, place: &str, context: Option<usize>) {
        let options = node.fields(&[&["name", "from", "was"][..], &STATELESS, &STATEFUL].concat());
        let get = |key: &str| options.and_then(|options| options.get(key));
        let present: Vec<(&str, &Node)> =
            STATELESS.into_iter().chain(STATEFUL).filter_map(|key| Some((key, get(key)?))).collect();
        let operator = match present[..] {
            [only] => Some(only),
            [] => options.and_then(|options| options.missing("an operator, such as `set` or `lookup`,")),
            [(first, _), (second, at), ..] => {
                at.refuse(format!("this step has both `{first}` and `{second}`"), "start each step with `- `")
            }
        };
        if let Some(was) = get("was").filter(|_| operator.is_some_and(|(key, _)| STATELESS.contains(&key))) {
            was.problem("`was` hands state over to a renamed step, and this step has none", "remove it");
        }
        let name = get("name").and_then(|name| self.new_name(name));
        let label = name.clone().unwrap_or_else(|| format!("{place}.{}", operator.map_or("", |(key, _)| key)));
        let inputs = match (get("from"), self.above) {
            (Some(from), _) => self.named_streams(from),
            (None, Some(above)) => Some(vec![above]),
            (None, None) if self.sources == 0 => None,
            (None, None) => node.refuse(
                "there are several sources or record types, so the first step must say `from`",
                self.stream_choices(),
            ),
        };
        match &inputs {
            Some(inputs) => inputs.iter().for_each(|input| self.streams[input.0].is_read_by_a_step = true),
            // It may read any of them, so no sink is told that the streams branch.
            None => self.streams.iter_mut().for_each(|declared| declared.is_read_by_a_step = true),
        }
        let input = self.input(inputs, get("from").unwrap_or(node), &label, context.is_some());
        let output = StreamId(self.streams.len());
        let mut stream = self.streams[input.0].stream.clone();
        let operator = match (operator, context) {
            (None, _) => {
                stream.doubt_all();
                None
            }
            (Some((key, body)), _) if STATELESS.contains(&key) => {
                self.stateless(key, body, input, &mut stream).map(|operator| Operator::Stateless(input, operator))
            }
            (Some((key, _)), None) => {
                stream.doubt_all();
                node.refuse(
                    format!("`{key}` keeps state, so it cannot run in the chain"),
                    "move it under `context.steps`",
                )
            }
            (Some((key, body)), Some(context)) => {
                if get("name").is_none() {
                    node.problem(
                        format!("`{key}` keeps state, so this step needs a `name`"),
                        "its state belongs to that name",
                    );
                }
                self.note_taker(&label, input);
                let grouping = self.graph.groupings[context].clone();
                let was = get("was").and_then(Node::name).map(str::to_owned);
                let placement = Placement { name: label.as_str().into(), was, input, output, context, grouping };
                StatefulStep::read(key, body, placement, self.scope(input), &mut stream).map(|step| {
                    self.graph.stateful.push(Arc::new(step));
                    Operator::Stateful(self.graph.stateful.len() - 1)
                })
            }
        };
        self.above = Some(self.declare(stream, name, &label, context.is_some()));
        if let Some(operator) = operator {
            self.add(output, operator);
        }
    }

    fn stateless(&self, key: &str, body: &Node, input: StreamId, output: &mut Stream) -> Option<Box<dyn Stateless>> {
        let scope = self.scope(input);
        Some(match key {
            "reject" => Box::new(Reject::read(body, scope)?),
            "filter" => Box::new(Filter::read(body, scope)?),
            "set" => Box::new(Set::read(body, scope, output)?),
            _ => Box::new(Lookup::read(body, scope, self.segments, output)?),
        })
    }
}
