//! An app's streams, and the steps between them.

mod builder;

use std::sync::Arc;

use arrow_array::ArrayRef;
use millrace_formats::{Malformed, Schema};
use millrace_lookup::Version;

use crate::pass::Reason;
use crate::steps::{Run, Stateless, Union};
use crate::{Grouping, Pass, StatefulStep, StreamId};

pub use builder::GraphBuilder;

pub struct Graph {
    /// Each stream's name, or its place in the app file where it has none.
    labels: Vec<Arc<str>>,
    chain: Vec<Step>,
    /// The steps of all contexts, in order.
    context: Vec<Step>,
    stateful: Vec<Arc<StatefulStep>>,
    groupings: Vec<Grouping>,
}

pub struct Sink {
    pub name: String,
    pub schema: Schema,
}

pub struct Step {
    label: Arc<str>,
    output: StreamId,
    operator: Operator,
}

enum Operator {
    Union(Union),
    Stateless(StreamId, Box<dyn Stateless>),
    /// By its position among the graph's stateful steps.
    Stateful(usize),
}

impl Step {
    /// Runs a stateless step. A stateful one needs its groups, so it is returned to the caller, by position.
    #[must_use]
    pub fn run(&self, pass: &mut Pass, lookups: &[Arc<Version>]) -> Option<usize> {
        let output = match &self.operator {
            Operator::Stateful(position) => return Some(*position),
            Operator::Union(union) => union.gather(pass),
            Operator::Stateless(input, operator) => pass.get(*input).map(|mut batch| {
                operator.apply(&mut batch, &mut Run { step: &self.label, pass, lookups });
                batch
            }),
        };
        // A stream without input may be the one that the pass began with.
        if let Some(batch) = output {
            pass.put(self.output, batch);
        }
        None
    }
}

impl Graph {
    /// Runs a source's records through the chain. `scope` is the value captured from the file's name, or empty.
    pub fn run_chain(
        &self,
        source: StreamId,
        columns: Vec<ArrayRef>,
        malformed: Vec<Malformed>,
        scope: Arc<str>,
        lookups: &[Arc<Version>],
    ) -> Pass {
        let mut pass = Pass::new(self.labels.len(), source, columns, vec![scope]);
        pass.refuse_malformed(source, &self.labels[source.0], malformed);
        for step in &self.chain {
            assert!(step.run(&mut pass, lookups).is_none(), "a chain has no stateful step");
        }
        pass
    }

    /// A pass that starts with rows which a stateful step has given out, and the scope of each.
    pub fn begin_below(&self, step: &StatefulStep, columns: Vec<ArrayRef>, scopes: Vec<Arc<str>>) -> Pass {
        Pass::new(self.labels.len(), step.output, columns, scopes)
    }

    pub fn context_steps(&self) -> &[Step] {
        &self.context
    }

    /// In the order in which records reach them.
    pub fn stateful_steps(&self) -> &[Arc<StatefulStep>] {
        &self.stateful
    }

    /// Every reason for which a record can be rejected, some perhaps twice.
    pub fn reasons(&self) -> impl Iterator<Item = &str> {
        let named = self.chain.iter().chain(&self.context).filter_map(|step| match &step.operator {
            Operator::Stateless(_, operator) => operator.reason(),
            _ => None,
        });
        Reason::BUILT_IN.iter().chain(named).map(Reason::name)
    }

    /// One for each context.
    pub fn groupings(&self) -> &[Grouping] {
        &self.groupings
    }
}
