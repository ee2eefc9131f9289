//! Declares an app's streams, from its sources to its sinks, and wires them by `name` and `from`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use jiff::tz::TimeZone;
use millrace_config::{Node, Opt, all};
use millrace_formats::{Field, Schema, Type};

use super::{Graph, GraphNode, LEDGER, Operator, SourceStreams, Step};
use crate::expr::Scope;
use crate::grouping::{BY_FILE_NAME, GROUPS};

use crate::steps::{Discard, Filter, Stateless, Union};
use crate::stream::{CHANNEL, GROUP, Stream};
use crate::{Measure, Segment, StreamId};

/// Limits memory, because every step's output is kept until the batch has passed all steps.
const MAX_STEPS: usize = 1000;
/// The memory limit for the field lists of all streams together.
const MAX_WEIGHT: usize = 128 << 20;

pub(super) struct Declared {
    pub(super) stream: Stream,
    /// The name by which `from` refers to the stream.
    name: Option<String>,
    /// The stream's position in the outline. `None` for an internal stream.
    pub(super) graph_node: Option<usize>,
    pub(super) is_in_context: bool,
    pub(super) is_read_by_a_step: bool,
    pub(super) is_read_by_a_sink: bool,
}

/// Call its methods in this order: sources, chain, contexts, sinks, `finish`.
pub struct GraphBuilder<'a> {
    pub(super) zone: &'a TimeZone,
    /// The directory of the app file.
    pub(super) directory: &'a Path,
    /// A segment that is `None` has a mistake of its own.
    pub(super) segments: &'a [Option<Segment>],
    pub(super) graph: Graph,
    pub(super) streams: Vec<Declared>,
    pub(super) sources: usize,
    pub(super) sinks: usize,
    steps: usize,
    weight: usize,
    /// The stream that a step without `from` reads.
    pub(super) above: Option<StreamId>,
    /// The `by_value` of the context that is being read.
    pub(super) group_value: Option<Node>,
    /// Set if the app has `trace`.
    pub(super) traced_fields: Option<Vec<Field>>,
    /// Each with the place of its fields in the app file.
    pub(super) measures: Vec<(Measure, Node)>,
}

/// Looks up an option without checking the map. The map's own reader reports any mistakes in it.
pub(super) fn peek(map: &Node, option: Opt) -> Option<&Node> {
    map.is_map().then(|| map.entries())??.iter().find(|(key, _)| key.is(option.name)).map(|(_, value)| value)
}

impl<'a> GraphBuilder<'a> {
    /// `contexts` is only inspected here, because in variant C records get their group at the source.
    pub fn new(zone: &'a TimeZone, segments: &'a [Option<Segment>], contexts: Option<&Node>) -> Self {
        let groups = contexts.and_then(|contexts| peek(contexts.one_or_more()?.first()?, GROUPS));
        let graph = Graph {
            has_file_groups: groups.and_then(|groups| peek(groups, BY_FILE_NAME)).is_some(),
            ..Graph::default()
        };
        Self {
            zone,
            directory: Path::new(""),
            segments,
            graph,
            streams: Vec::new(),
            sources: 0,
            sinks: 0,
            steps: 0,
            weight: 0,
            above: None,
            group_value: None,
            traced_fields: None,
            measures: Vec::new(),
        }
    }

    /// Makes the paths in the steps' options relative to this directory.
    #[must_use]
    pub fn in_directory(self, directory: &'a Path) -> Self {
        Self { directory, ..self }
    }

    /// Whether a limit has been exceeded and reported. The rest of the app is then not read.
    pub(super) fn is_too_large(&self) -> bool {
        self.steps > MAX_STEPS || self.weight > MAX_WEIGHT
    }

    pub(super) fn admit_steps<'n>(&mut self, list: &'n Node) -> &'n [Node] {
        let steps = list.list().unwrap_or_default();
        if !self.is_too_large() {
            self.steps += steps.len();
            if self.is_too_large() {
                list.problem(format!("an app may have {MAX_STEPS} steps at most"), "one `set` can hold many fields");
            }
        }
        steps
    }

    pub(super) fn admit_streams(&mut self, place: &Node, weight: usize) -> Option<()> {
        self.weight += weight;
        if self.is_too_large() {
            let message = format!("the lists of fields of an app's streams may take {} MiB at most", MAX_WEIGHT >> 20);
            return place.refuse(message, "drop the fields that are not needed, with `select`");
        }
        Some(())
    }

    /// Declares a source. Each record type becomes a stream of that name, with the fields of `file` after its own. A
    /// schema is `None` if it has a mistake that is already reported.
    pub fn source(&mut self, name: &Node, types: &[(&Node, Option<&Schema>)], file: &Schema) -> SourceStreams {
        let mut streams = Vec::new();
        let source_name = std::sync::Arc::<str>::from(name.text().unwrap_or_default());
        let has_types = types.iter().any(|(place, _)| !std::ptr::eq(*place, name));
        let whole =
            Vec::from_iter(has_types.then(|| self.add_node(None, GraphNode::new(&source_name, "source", Vec::new()))));
        for (place, schema) in types {
            let name = self.new_name(place);
            let mut stream = Stream::of(schema.cloned());
            for field in &file.fields {
                if stream.schema.position(&field.name).is_some() {
                    place.problem(
                        format!("`{}` is the name of a value of the file", field.name),
                        "rename the field, and give it a `column`",
                    );
                }
                stream.file_fields.push(field.name.clone());
                stream.put_hidden(field.clone());
            }
            stream.check_names(place);
            stream.put_hidden(Field::new(CHANNEL, Type::Int));
            if self.graph.has_file_groups {
                stream.put_hidden(Field::new(GROUP, Type::Text));
                stream.grouped = Some((0, Vec::new()));
            }
            stream.lineage.upstreams.push(source_name.clone());
            stream.lineage.roots.push(StreamId(self.streams.len()));
            let label = name.clone().unwrap_or_default();
            let id = self.declare(stream, name, &label, false);
            self.add_node(
                Some(id),
                GraphNode::new(&label, if has_types { "records" } else { "source" }, whole.clone()),
            );
            streams.push(id);
            self.sources += 1;
            self.above = streams.last().copied().filter(|_| self.sources == 1);
        }
        SourceStreams { name: source_name, streams }
    }

    /// Filters the source that was declared last. Its name then refers to the records that meet the condition.
    pub fn filter_source(&mut self, condition: &Node) {
        let input = StreamId(self.streams.len() - 1);
        let Some(filter) = Filter::read(condition, self.scope(input), None) else { return };
        let source = &mut self.streams[input.0];
        source.is_read_by_a_step = true;
        let stream = source.stream.clone();
        let name = source.name.take();
        let label = format!("{}.where", name.as_deref().unwrap_or_default());
        let output = self.declare(stream, name, &label, false);
        self.add_node(Some(output), GraphNode::new(&label, "filter", self.nodes_of(&[input])));
        self.add(output, Operator::Stateless(input, Box::new(filter)));
        self.above = self.above.map(|_| output);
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
        for (number, step) in (1..).zip(self.admit_steps(steps)) {
            self.step(step, &format!("chain.{number}"), None);
        }
    }

    pub fn groups_by_file_name(&self) -> bool {
        self.graph.has_file_groups
    }

    /// The graph is fit to run only if the app file had no mistake.
    pub fn finish(mut self) -> Graph {
        let mut unread = BTreeMap::new();
        for position in 0..self.streams.len() {
            if !self.streams[position].is_read_by_a_step && !self.streams[position].is_read_by_a_sink {
                unread.insert(self.streams.len(), StreamId(position));
                self.end(StreamId(position), "", Box::new(Discard));
            }
        }
        self.graph.measures = self.measures();
        self.graph.flow = self.flow_plan();
        self.graph.ledger.take_if(|ledger| !self.streams[ledger.0].is_read_by_a_sink);
        self.reject_whole_records_above_stitches();
        self.graph.partitioning = self.partitioning();
        self.graph.traced = self.traced_fields.as_ref().map(|fields| self.traced_streams(fields, unread).into());
        self.graph
    }

    /// A stitch cannot tell that a record lacks an element, and would call a row complete that is short. So the steps
    /// between an `explode` and a stitch reject whole records, unless the `explode` says otherwise.
    fn reject_whole_records_above_stitches(&mut self) {
        let Graph { chain, context, stateful, .. } = &mut self.graph;
        let mut above = BTreeSet::new();
        for step in chain.iter_mut().chain(context).rev() {
            let is_above = above.contains(&step.output.0);
            step.rejects_whole_records |= is_above;
            if is_above || matches!(step.operator, Operator::Stateful(position) if stateful[position].is_stitch()) {
                for input in step.operator.inputs(stateful) {
                    let lineage = &self.streams[input.0].stream.lineage;
                    if lineage.has_default_rejects {
                        // A branch is not the output of its step.
                        let branching = lineage.branches_taken.keys().copied();
                        above.extend(branching.filter(|at| self.streams[*at].stream.lineage.has_default_rejects));
                        above.insert(input.0);
                    }
                }
            }
        }
    }

    /// Adds a node to the outline, and returns its position. `output` is the stream that the node produces.
    pub(super) fn add_node(&mut self, output: Option<StreamId>, mut graph_node: GraphNode) -> usize {
        let position = self.graph.nodes.len();
        if let Some(id) = output {
            self.streams[id.0].graph_node = Some(position);
            graph_node = graph_node.with_stream(id, &self.streams[id.0].stream);
        }
        self.graph.nodes.push(graph_node);
        position
    }

    pub(super) fn nodes_of(&self, streams: &[StreamId]) -> Vec<usize> {
        streams.iter().filter_map(|id| self.streams[id.0].graph_node).collect()
    }

    pub(super) fn note_consumer(&mut self, label: &str, input: StreamId, memo_fingerprint: u64) {
        self.graph
            .fingerprints
            .insert(label.to_owned(), self.streams[input.0].stream.lineage.fingerprint ^ memo_fingerprint);
    }

    pub(super) fn scope(&self, stream: StreamId) -> Scope<'_> {
        Scope { stream: &self.streams[stream.0].stream, zone: self.zone }
    }

    fn stream_names(&self) -> impl Iterator<Item = &str> {
        self.streams.iter().filter_map(|declared| declared.name.as_deref())
    }

    pub(super) fn stream_choices(&self) -> String {
        format!("the named streams so far are: {}", self.stream_names().collect::<Vec<_>>().join(", "))
    }

    pub(super) fn new_name(&self, node: &Node) -> Option<String> {
        let name = node.name()?;
        if self.stream_names().any(|known| known == name) {
            return node.refuse(format!("there is already a stream called `{name}`"), "");
        }
        Some(name.to_owned())
    }

    pub(super) fn declare(
        &mut self,
        mut stream: Stream,
        name: Option<String>,
        label: &str,
        is_in_context: bool,
    ) -> StreamId {
        for field in stream.schema.names() {
            stream.writers.entry(field.to_owned()).or_insert_with(|| vec![StreamId(self.streams.len())]);
        }
        self.streams.push(Declared {
            stream,
            name,
            graph_node: None,
            is_in_context,
            is_read_by_a_step: false,
            is_read_by_a_sink: false,
        });
        self.graph.labels.push(label.into());
        StreamId(self.streams.len() - 1)
    }

    pub(super) fn add(&mut self, output: StreamId, operator: Operator) {
        let mut streams = operator.inputs(&self.graph.stateful).into_iter().chain([output]);
        let rejects_whole_records = streams.any(|id| self.streams[id.0].stream.lineage.rejects_whole_records);
        let steps = if self.streams[output.0].is_in_context { &mut self.graph.context } else { &mut self.graph.chain };
        steps.push(Step { label: self.graph.labels[output.0].clone(), output, operator, rejects_whole_records });
    }

    /// Declares an internal stream, which has no name and exactly one reader.
    pub(super) fn declare_inner(&mut self, stream: Stream, label: &str, is_in_context: bool) -> StreamId {
        let id = self.declare(stream, None, label, is_in_context);
        self.streams[id.0].is_read_by_a_step = true;
        id
    }

    /// Adds a step whose output goes nowhere.
    pub(super) fn end(&mut self, input: StreamId, label: &str, operator: Box<dyn Stateless>) {
        let output = self.declare_inner(Stream::default(), label, self.streams[input.0].is_in_context);
        self.add(output, Operator::Stateless(input, operator));
    }

    pub(super) fn named_streams(&self, from: &Node) -> Option<Vec<StreamId>> {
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

    /// Merges the inputs of a step or sink into one stream. If `inputs` is `None` after a mistake, all of that stream's
    /// fields are in doubt.
    pub(super) fn input(
        &mut self,
        inputs: Option<Vec<StreamId>>,
        node: &Node,
        has_sides: bool,
        label: &str,
        is_in_context: bool,
    ) -> StreamId {
        match inputs.as_deref() {
            None => self.declare_inner(Stream::of(None), label, is_in_context),
            Some([only]) => *only,
            Some(inputs) => {
                let inputs: Vec<_> =
                    inputs.iter().map(|id| (*id, &*self.graph.labels[id.0], &self.streams[id.0].stream)).collect();
                let (union, stream) = Union::new(&inputs, node, has_sides);
                let output = self.declare_inner(stream, label, is_in_context);
                self.add(output, Operator::Union(union));
                output
            }
        }
    }
}
