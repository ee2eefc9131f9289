//! Reads one step: its operator, its input, and the streams that it gives.

use std::sync::Arc;

use millrace_config::{Fields, Kind, Node, Opt};

use super::builder::{GraphBuilder, peek};
use super::{GraphNode, Operator};
use crate::expr::Scope;
use crate::registry::STEP_TYPES;
use crate::stateful::Placement;
use crate::step_type::{Inputs, Reader, StepType, Wiring};
use crate::steps::NameGroup;
use crate::stream::Branches;
use crate::{Grouping, StatefulStep, StreamId};

const NAME: Opt =
    Opt::new("name", Kind::Text, "The name by which `from` refers to this step. A stateful step must have one.");
const FROM: Opt =
    Opt::new("from", Kind::TEXTS, "The streams that the step reads. Without it, the step reads the one above it.");
const WAS: Opt = Opt::new("was", Kind::Text, "The step's former name, so that a renamed step keeps its state.");

/// The steps of a chain or of a context.
pub const STEP_LIST: Kind = Kind::List(&Kind::Defined("step", &Kind::Joined(step_options)));

fn step_options() -> Vec<Opt> {
    [vec![NAME, FROM, WAS], STEP_TYPES.options()].concat()
}

/// One entry of a list of steps.
struct StepEntry<'n> {
    node: &'n Node,
    options: Option<Fields<'n>>,
    /// The step's type, and the value of its key. `None` after a mistake.
    operator: Option<(StepType, &'n Node)>,
}

impl<'n> StepEntry<'n> {
    fn read(node: &'n Node) -> Self {
        let options = node.fields(&step_options());
        let operator = options.and_then(|options| match STEP_TYPES.present_in(options)[..] {
            [only] => Some(only),
            [] => options.missing("an operator, such as `set` or `lookup`,"),
            [(first, _), (second, at), ..] => {
                let message = format!("this step has both `{}` and `{}`", first.option.name, second.option.name);
                at.refuse(message, "start each step with `- `")
            }
        });
        Self { node, options, operator }
    }

    fn get(&self, option: Opt) -> Option<&'n Node> {
        self.options?.get(option)
    }

    fn key(&self) -> &'static str {
        self.operator.map_or("", |(step_type, _)| step_type.option.name)
    }

    fn inputs(&self) -> Inputs {
        self.operator.map_or(Inputs::From, |(step_type, _)| step_type.inputs)
    }

    fn has_output(&self) -> bool {
        self.operator.is_none_or(|(step_type, _)| step_type.has_output)
    }

    fn subject(&self) -> Option<String> {
        let (step_type, body) = self.operator?;
        peek(body, step_type.subject?).filter(|name| name.is_single())?.string()
    }

    /// The reader for this entry, and the value that it reads.
    fn reader(&self) -> Option<(Reader, &'n Node)> {
        let (step_type, body) = self.operator?;
        let is_given = |option: &Opt| peek(body, *option).is_some();
        let form = step_type.stateful_form.filter(|form| form.selected_by.iter().any(is_given));
        Some((form.map_or(step_type.reader, |form| Reader::Stateful(form.stateful)), body))
    }
}

impl GraphBuilder<'_> {
    /// Reads and wires one step. `place` is its position in the app file, which labels a step without a name.
    pub(super) fn step(&mut self, node: &Node, place: &str, context: Option<usize>) {
        if self.is_too_large() {
            return;
        }
        let step = StepEntry::read(node);
        if let Some(was) = step.get(WAS).filter(|_| matches!(step.reader(), Some((Reader::Stateless(_), _)))) {
            was.problem("`was` hands state over to a renamed step, but this step keeps no state", "remove it");
        }
        let name = step.get(NAME).and_then(|name| self.new_name(name));
        let label = name.clone().unwrap_or_else(|| format!("{place}.{}", step.key()));
        let inputs = self.inputs_of(&step);
        match &inputs {
            Some(inputs) => inputs.iter().for_each(|input| self.streams[input.0].is_read_by_a_step = true),
            // After a mistake the step might read any stream. Mark them all, so that no sink reports a branch.
            None => self.streams.iter_mut().for_each(|declared| declared.is_read_by_a_step = true),
        }
        let mut graph_node = GraphNode::new(&label, step.key(), self.nodes_of(inputs.as_deref().unwrap_or_default()));
        graph_node.subject = step.subject();
        graph_node.context = context;
        let has_sides = matches!(step.inputs(), Inputs::Sides(_));
        let sides = inputs.as_deref().filter(|_| has_sides).and_then(|sides| <[StreamId; 2]>::try_from(sides).ok());
        // A step of the chain runs after the chain if it reads a stream that needs the unit's number.
        let is_in_context =
            context.is_some() || inputs.iter().flatten().any(|input| self.streams[input.0].is_in_context);
        let input = self.input(inputs, step.get(FROM).unwrap_or(node), has_sides, &label, is_in_context);
        let input = context.map_or(input, |context| self.grouped(input, context, &label));
        let input = step.operator.map_or(input, |(_, body)| self.cited(input, body, &label));
        let is_in_context = is_in_context || self.streams[input.0].is_in_context;

        let output = StreamId(self.streams.len());
        let mut stream = self.streams[input.0].stream.clone();
        let mut branches = Branches { first: output.0 + 1, names: Vec::new() };
        let measures = self.measures_in(&self.streams[input.0].stream.schema);
        let mut wiring = Wiring {
            scope: Scope { stream: &self.streams[input.0].stream, zone: self.zone },
            output: &mut stream,
            output_id: output,
            branches: &mut branches,
            sides: sides.map(|sides| sides.map(|side| (&*self.graph.labels[side.0], &self.streams[side.0].stream))),
            segments: self.segments,
            meters: &mut self.graph.meters,
            remote_tables: &mut self.graph.remote_tables,
            directory: self.directory,
        };
        let operator = match (step.reader(), context) {
            (Some((Reader::Stateless(read), body)), _) => {
                read(body, &mut wiring).map(|operator| Operator::Stateless(input, operator))
            }
            (Some((Reader::Stateful(stateful), body)), Some(context)) => {
                if step.get(NAME).is_none() {
                    let message = format!("`{}` keeps state, so this step needs a `name`", step.key());
                    node.problem(message, "its state belongs to that name");
                }
                let was = step.get(WAS).and_then(Node::name).map(str::to_owned);
                let grouping = self.graph.groupings[context].clone();
                let placement = Placement { name: label.as_str().into(), was, input, context, grouping, measures };
                let read = StatefulStep::read(step.key(), stateful, body, placement, &mut wiring);
                read.map(|stateful_step| self.add_stateful(stateful_step))
            }
            (Some((Reader::Stateful(_), _)), None) => {
                stream.doubt_all();
                let message = format!("`{}` keeps state, so it cannot run in the chain", step.key());
                node.refuse(message, "move it under `context.steps`")
            }
            (None, _) => {
                stream.doubt_all();
                None
            }
        };

        let branched = self.streams[input.0].stream.weight() * branches.names.len();
        if self.admit_streams(node, stream.weight() + branched).is_none() {
            return;
        }
        stream.check_names(node);
        stream.lineage.branches_taken.extend((!branches.names.is_empty()).then(|| (output.0, [0].into())));
        self.above = if step.has_output() {
            Some(self.declare(stream, name, &label, is_in_context))
        } else {
            self.declare_inner(stream, &label, is_in_context);
            None
        };
        let position = self.add_node(self.above, graph_node);
        self.declare_branches(&branches.names, input, output, position, context);
        if let Some(operator) = operator {
            self.add(output, operator);
        }
    }

    /// Declares the side outputs of the step between `input` and `output`, which is at `position` in the outline.
    fn declare_branches(
        &mut self,
        names: &[Node],
        input: StreamId,
        output: StreamId,
        position: usize,
        context: Option<usize>,
    ) {
        for (branch, name) in (1..).zip(names) {
            let name = self.new_name(name);
            let mut stream = self.streams[input.0].stream.clone();
            stream.lineage.branches_taken.insert(output.0, [branch].into());
            let label = name.clone().unwrap_or_default();
            let id = self.declare(stream, name, &label, self.streams[output.0].is_in_context);
            let mut graph_node = GraphNode::new(&label, "branch", vec![position]);
            graph_node.context = context;
            self.add_node(Some(id), graph_node);
        }
    }

    fn add_stateful(&mut self, step: StatefulStep) -> Operator {
        self.note_consumer(step.name(), step.input(), step.memo_fingerprint());
        self.graph.stateful.push(Arc::new(step));
        Operator::Stateful(self.graph.stateful.len() - 1)
    }

    fn inputs_of(&self, step: &StepEntry) -> Option<Vec<StreamId>> {
        let own_value = || {
            if let Some(from) = step.get(FROM) {
                from.problem(format!("a `{}` names its own streams", step.key()), "remove `from`");
            }
            step.operator.map(|(_, body)| body)
        };
        match step.inputs() {
            Inputs::Listed => self.named_streams(own_value()?),
            Inputs::Sides(options) => self.sides_of(own_value()?, options),
            Inputs::From => match (step.get(FROM), self.above) {
                (Some(from), _) => self.named_streams(from),
                (None, Some(above)) => Some(vec![above]),
                (None, None) if self.sources == 0 => None,
                (None, None) => {
                    let message = "there are several streams above this step, so it must say `from`";
                    step.node.refuse(message, self.stream_choices())
                }
            },
        }
    }

    fn sides_of(&self, body: &Node, options: &[Opt; 2]) -> Option<Vec<StreamId>> {
        let [left, right] = options.map(|side| match peek(body, side) {
            Some(name) => name.text().and_then(|_| self.named_streams(name)),
            None => body.refuse(format!("`{}` is missing here", side.name), self.stream_choices()),
        });
        match left.zip(right)? {
            (left, right) if left == right => body.refuse(
                "both sides are the same stream",
                "give one side a name of its own, with a step such as `filter`",
            ),
            (left, right) => Some([left, right].concat()),
        }
    }

    /// The stream, with the name of each row's group where this context's groups go by a value.
    fn grouped(&mut self, input: StreamId, context: usize, label: &str) -> StreamId {
        let mut stream = self.streams[input.0].stream.clone();
        let (Some(value), Grouping::ByValue { names, .. }) = (&self.group_value, &self.graph.groupings[context]) else {
            return input;
        };
        if stream.grouped.as_ref().is_some_and(|(its_context, _)| *its_context == context) {
            return input;
        }
        let operator = NameGroup::read(value, context, names, self.scope(input), &mut stream);
        let output = self.declare_inner(stream, label, true);
        if let Some(operator) = operator {
            self.add(output, Operator::Stateless(input, Box::new(operator)));
        }
        output
    }
}
