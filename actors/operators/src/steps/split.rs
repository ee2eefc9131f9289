//! `split`: each row goes to the first stream that wants it.

use std::collections::BTreeSet;

use arrow_buffer::BooleanBuffer;
use millrace_checkpoint::StoreError;
use millrace_config::{Kind, Node, Opt, all};
use millrace_formats::Type;

use super::{Stateless, StepRun, rows_meeting};
use crate::expr::{Expression, Scope};
use crate::step_type::StepType;
use crate::stream::Branches;
use crate::{Batch, StreamId};

const BY: Opt = Opt::new(
    "by",
    Kind::Text,
    "An expression. With it, each stream lists values of this expression in place of a condition.",
);
const STREAMS: Opt = Opt::new(
    "streams",
    Kind::OneOrMore(&Kind::Named(&Kind::TEXTS)),
    "The streams, each with its condition or values. A record goes to the first that matches.",
);
const ELSE: Opt = Opt::new("else", Kind::Text, "The name of a stream for the records that match no other.");
const OPTIONS: &[Opt] = &[BY, STREAMS, ELSE];

pub(crate) const STEP: StepType = StepType {
    has_output: false,
    ..StepType::stateless(
        Opt::new("split", Kind::Map(OPTIONS), "Sends each record to one of several streams."),
        |node, wiring| Some(Box::new(Split::read(node, wiring.scope, wiring.branches)?)),
    )
};

struct Split {
    streams: Vec<(Expression, StreamId)>,
    otherwise: Option<StreamId>,
}

/// Refuses a value that no record would ever be sent by.
fn check_value(node: &Node, listed: &mut BTreeSet<String>) -> Option<()> {
    let text = node.text()?;
    let is_bare = node.quote().is_none();
    if text.len() > 1 && text.starts_with('\'') && text.ends_with('\'') {
        node.refuse("with `by` these are plain values, so the inner quotes would be part of this one", "remove them")
    } else if is_bare && text.contains(',') {
        node.refuse("this is one value with a comma in it", "put [ ] around several values, or quotes around one")
    } else if is_bare && text.contains(['=', '<', '>']) {
        node.refuse("with `by` this must be a value, not a condition", "remove `by`, or put quotes around the value")
    } else if !listed.insert(text.to_owned()) {
        node.refuse(format!("`{text}` is listed twice, and a record goes to one stream only"), "")
    } else {
        Some(())
    }
}

impl Split {
    fn read(node: &Node, scope: Scope, branches: &mut Branches) -> Option<Self> {
        let options = node.fields(OPTIONS)?;
        let by = options.optional(BY, |by| Expression::read(by, scope));
        let mut listed = BTreeSet::new();
        let mut read = |entry: &Node| {
            let [(name, wanted)] = entry.entries()? else {
                entry.entries()?.iter().for_each(|(name, _)| _ = branches.add(name));
                return entry.refuse(
                    "each stream is one `name: ...`, since their order matters",
                    "start every stream with `- `",
                );
            };
            let stream = branches.add(name);
            let condition = match by.as_ref()? {
                Some(by) => {
                    all(wanted.one_or_more()?.iter().map(|value| check_value(value, &mut listed)))?;
                    by.is_among(wanted.one_or_more()?, scope.zone)
                }
                None => Expression::read_as(wanted, scope, Type::Bool),
            };
            Some((condition?, stream))
        };
        let streams = options.value(STREAMS, |list| all(list.one_or_more()?.iter().map(&mut read)));
        let otherwise = options.get(ELSE).map(|name| branches.add(name));
        Some(Self { streams: streams?, otherwise })
    }
}

impl Stateless for Split {
    fn apply(&self, batch: &mut Batch, run: &mut StepRun) -> Result<(), StoreError> {
        for (condition, stream) in &self.streams {
            let met = rows_meeting(condition, batch, run);
            run.pass.branch(*stream, batch, &met);
        }
        match self.otherwise {
            Some(stream) => run.pass.branch(stream, batch, &batch.live.clone()),
            None => run.pass.filter(batch, &BooleanBuffer::new_unset(batch.live.len())),
        }
        Ok(())
    }
}
