//! Reads one step: its operator, its input, and the streams that it gives.

use std::sync::Arc;

use millrace_config::{Fields, Node};

use super::builder::{GraphBuilder, peek};
use super::{Operator, Part};
use crate::expr::Scope;
use crate::stateful::{self, Placement};
use crate::steps::{
    Custom, Explode, Filter, Keep, Lookup, Measure, NameGroup, Punctuate, Reject, Select, Set, Split, Stateless,
    Throttle,
};
use crate::stream::{Branches, Stream};
use crate::{Grouping, StatefulStep, StreamId};

const STATELESS: [&str; 12] = [
    "reject",
    "filter",
    "set",
    "lookup",
    "select",
    "split",
    "union",
    "explode",
    "punctuate",
    "throttle",
    "meter",
    "custom",
];

/// A step as the app file has it.
struct Written<'n> {
    node: &'n Node,
    options: Option<Fields<'n>>,
    /// Its key and its options. Absent after a mistake.
    operator: Option<(&'static str, &'n Node)>,
}

impl<'n> Written<'n> {
    fn read(node: &'n Node) -> Self {
        let options = node.fields(&[&["name", "from", "was"][..], &STATELESS, &stateful::OPERATORS].concat());
        let present =
            STATELESS.into_iter().chain(stateful::OPERATORS).filter_map(|key| Some((key, options?.get(key)?)));
        let operator = match Vec::from_iter(present)[..] {
            [only] => Some(only),
            [] => options.and_then(|options| options.missing("an operator, such as `set` or `lookup`,")),
            [(first, _), (second, at), ..] => {
                at.refuse(format!("this step has both `{first}` and `{second}`"), "start each step with `- `")
            }
        };
        Self { node, options, operator }
    }

    fn get(&self, key: &str) -> Option<&'n Node> {
        self.options?.get(key)
    }

    fn key(&self) -> &'static str {
        self.operator.map_or("", |(key, _)| key)
    }

    /// Only a name will do, since any other value may hold a secret.
    fn subject(&self) -> Option<String> {
        let (key, body) = self.operator?;
        let (_, option) = [("lookup", "store"), ("reject", "reason")].into_iter().find(|(known, _)| *known == key)?;
        peek(body, option).filter(|name| name.is_single())?.string()
    }

    fn has_state(&self) -> bool {
        let is_keyed = |body| ["key", "time", "keep"].iter().any(|option| peek(body, option).is_some());
        self.operator.is_some_and(|(key, body)| !STATELESS.contains(&key) || key == "custom" && is_keyed(body))
    }
}

impl GraphBuilder<'_> {
    /// `place` stands in for a name that it lacks.
    pub(super) fn step(&mut self, node: &Node, place: &str, context: Option<usize>) {
        if self.is_too_large() {
            return;
        }
        let step = Written::read(node);
        if let Some(was) = step.get("was").filter(|_| step.operator.is_some() && !step.has_state()) {
            was.problem("`was` hands state over to a renamed step, and this step has none", "remove it");
        }
        let name = step.get("name").and_then(|name| self.new_name(name));
        let label = name.clone().unwrap_or_else(|| format!("{place}.{}", step.key()));
        let inputs = self.inputs_of(&step);
        match &inputs {
            Some(inputs) => inputs.iter().for_each(|input| self.streams[input.0].is_read_by_a_step = true),
            // It may read any of them, so no sink is told that the streams branch.
            None => self.streams.iter_mut().for_each(|declared| declared.is_read_by_a_step = true),
        }
        let mut part = Part::new(&label, step.key(), self.parts_of(inputs.as_deref().unwrap_or_default()));
        part.subject = step.subject();
        part.context = context;
        let is_join = step.key() == "join";
        let is_in_context = context.is_some();
        let input = self.input(inputs.clone(), (step.get("from").unwrap_or(node), is_join), &label, is_in_context);
        let input = context.map_or(input, |context| self.grouped(input, context, &label));

        let output = StreamId(self.streams.len());
        let mut stream = self.streams[input.0].stream.clone();
        let mut branches = Branches { first: output.0 + 1, names: Vec::new() };
        let operator = match (step.operator, context) {
            (Some(operator), _) if !step.has_state() => {
                let operator = self.stateless(operator, input, (output, &mut stream), &mut branches);
                operator.map(|operator| Operator::Stateless(input, operator))
            }
            (Some(_), Some(context)) => {
                let sides = inputs.filter(|_| is_join).and_then(|sides| sides.try_into().ok());
                self.stateful(&step, (&label, context), (input, sides), (output, &mut stream), &mut branches)
            }
            (operator, _) => {
                stream.doubt_all();
                operator.and_then(|(key, _)| {
                    node.refuse(
                        format!("`{key}` keeps state, so it cannot run in the chain"),
                        "move it under `context.steps`",
                    )
                })
            }
        };
        let branched = self.streams[input.0].stream.weight() * branches.names.len();
        if self.admit_streams(node, stream.weight() + branched).is_none() {
            return;
        }
        stream.check_names(node);
        stream.lineage.ways.extend((!branches.names.is_empty()).then(|| (output.0, [0].into())));
        self.above = match step.key() {
            "split" => {
                self.declare_inner(stream, &label, is_in_context);
                None
            }
            _ => Some(self.declare(stream, name, &label, is_in_context)),
        };
        let position = self.outline(self.above, part);
        for (way, branch) in (1..).zip(branches.names) {
            let name = self.new_name(&branch);
            let mut stream = self.streams[input.0].stream.clone();
            stream.lineage.ways.insert(output.0, [way].into());
            let label = name.clone().unwrap_or_default();
            let id = self.declare(stream, name, &label, is_in_context);
            let mut part = Part::new(&label, "branch", vec![position]);
            part.context = context;
            self.outline(Some(id), part);
        }
        if let Some(operator) = operator {
            self.add(output, operator);
        }
    }

    fn inputs_of(&self, step: &Written) -> Option<Vec<StreamId>> {
        if let Some(from) = step.get("from").filter(|_| ["union", "join"].contains(&step.key())) {
            from.problem(format!("a `{}` names its own streams", step.key()), "remove `from`");
        }
        match (step.operator, step.get("from"), self.above) {
            (Some(("union", streams)), ..) | (_, Some(streams), _) if step.key() != "join" => {
                self.named_streams(streams)
            }
            (Some(("join", body)), ..) => self.sides_of(body),
            (_, _, Some(above)) => Some(vec![above]),
            _ if self.sources == 0 => None,
            _ => step
                .node
                .refuse("there are several streams above this step, so it must say `from`", self.stream_choices()),
        }
    }

    fn sides_of(&self, join: &Node) -> Option<Vec<StreamId>> {
        let [left, right] = ["left", "right"].map(|side| match peek(join, side) {
            Some(name) => name.text().and_then(|_| self.named_streams(name)),
            None => join.refuse(format!("`{side}` is missing here"), self.stream_choices()),
        });
        match left.zip(right)? {
            (left, right) if left == right => join.refuse(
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
        let operator = NameGroup::read(value, (context, names), self.scope(input), &mut stream);
        let output = self.declare_inner(stream, label, true);
        if let Some(operator) = operator {
            self.add(output, Operator::Stateless(input, Box::new(operator)));
        }
        output
    }

    fn stateless(
        &mut self,
        (key, body): (&str, &Node),
        input: StreamId,
        (id, output): (StreamId, &mut Stream),
        branches: &mut Branches,
    ) -> Option<Box<dyn Stateless>> {
        let scope = Scope { stream: &self.streams[input.0].stream, zone: self.zone };
        Some(match key {
            "reject" => Box::new(Reject::read(body, scope)?),
            "filter" => Box::new(Filter::read(body, scope, Some(branches))?),
            "set" => Box::new(Set::read(body, scope, output)?),
            "lookup" => Box::new(Lookup::read(body, scope, self.segments, output)?),
            "select" => Box::new(Select::read(body, scope, output)?),
            "split" => Box::new(Split::read(body, scope, branches)?),
            "explode" => Box::new(Explode::read(body, scope, output)?),
            "punctuate" => Box::new(Punctuate::read(body, scope, (id, output))?),
            "throttle" => Box::new(Throttle::read(body)?),
            "custom" => Box::new(Custom::read(body.fields(&Custom::OPTIONS), scope, output)?),
            "meter" => Box::new(Measure::read(body, scope, &mut self.graph.meters)?),
            _ => Box::new(Keep),
        })
    }

    fn stateful(
        &mut self,
        step: &Written,
        (label, context): (&str, usize),
        (input, sides): (StreamId, Option<[StreamId; 2]>),
        (output, stream): (StreamId, &mut Stream),
        branches: &mut Branches,
    ) -> Option<Operator> {
        if step.get("name").is_none() {
            step.node.problem(
                format!("`{}` keeps state, so this step needs a `name`", step.key()),
                "its state belongs to that name",
            );
        }
        let grouping = self.graph.groupings[context].clone();
        let was = step.get("was").and_then(Node::name).map(str::to_owned);
        let sides = sides.map(|sides| sides.map(|side| (&*self.graph.labels[side.0], &self.streams[side.0].stream)));
        let placement = Placement { name: label.into(), was, input, output, context, grouping, sides };
        let step = StatefulStep::read(step.operator?, placement, self.scope(input), stream, branches)?;
        self.note_taker(label, input, step.memo_mark());
        self.graph.stateful.push(Arc::new(step));
        Some(Operator::Stateful(self.graph.stateful.len() - 1))
    }
}
