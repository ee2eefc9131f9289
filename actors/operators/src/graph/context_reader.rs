//! Reads an app's contexts: their groups and their steps.

use millrace_config::{Fields, Kind, Node, Opt};

use super::STEP_LIST;
use super::builder::{GraphBuilder, peek};
use crate::Grouping;
use crate::grouping::{BY, BY_VALUE, GROUPS};
use crate::stream::Stream;

const STEPS: Opt = Opt::new("steps", STEP_LIST, "The context's steps, which may be stateful or stateless.");
const OPTIONS: &[Opt] = &[GROUPS, STEPS];

/// What [`GraphBuilder::contexts`] reads: one context, or a list of them.
pub const CONTEXT_LIST: Kind = Kind::OneOrMore(&Kind::Map(OPTIONS));

impl GraphBuilder<'_> {
    /// Reads one context, or a list of them.
    pub fn contexts(&mut self, node: &Node, cores: usize) {
        let mut number = 0;
        for context in node.one_or_more().unwrap_or_default() {
            let Some(options) = context.fields(OPTIONS) else { continue };
            let grouping = options.get(GROUPS).and_then(|groups| Grouping::read(groups, cores));
            let grouping = grouping.unwrap_or_else(|| Grouping::by_cores(cores));
            if matches!(grouping, Grouping::ByFileName { .. }) && !self.graph.groupings.is_empty() {
                context.problem("only the first context can group by file name", "");
            }
            self.graph.groupings.push(grouping);
            self.group_value = options.get(GROUPS).and_then(|groups| peek(groups, BY_VALUE)).cloned();
            for step in options.required(STEPS).map(|steps| self.admit_steps(steps)).unwrap_or_default() {
                number += 1;
                self.step(step, &format!("context.{number}"), Some(self.graph.groupings.len() - 1));
            }
            self.check_group_fields(options);
        }
    }

    fn check_group_fields(&self, context: Fields) {
        let by = context.get(GROUPS).and_then(|groups| peek(groups, BY)?.one_or_more());
        let streams = || self.streams.iter().map(|declared| &declared.stream);
        for field in by.filter(|_| !self.is_too_large()).unwrap_or_default() {
            if field.text().is_some_and(|name| !streams().any(|stream| stream.may_have(name))) {
                let known: std::collections::BTreeSet<&str> = streams().flat_map(Stream::field_names).collect();
                field.unknown::<()>("field", known);
            }
        }
    }
}
