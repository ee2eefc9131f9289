//! `reject` and `filter`, and the steps that keep all rows or none.

use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use millrace_checkpoint::StoreError;
use millrace_config::Node;
use millrace_formats::Type;

use super::{Run, Stateless};
use crate::expr::{Expression, RowErrors, Scope};
use crate::pass::{Reason, Refusal};
use crate::stream::Branches;
use crate::{Batch, StreamId};

/// The live rows that meet the condition. Rows for which the condition cannot be evaluated are rejected.
pub(super) fn meeting(condition: &Expression, batch: &mut Batch, run: &mut Run) -> BooleanBuffer {
    let mut errors = RowErrors::new();
    let met = condition.test(&batch.columns, &batch.live, &mut errors);
    run.pass.refuse(run.step, batch, Refusal::of_errors(errors));
    &met & &batch.live
}

pub(super) fn read_reason(node: &Node) -> Option<Reason> {
    match node.name()? {
        "duplicate" => node.refuse("the books keep the reason `duplicate` for `dedup`", "choose another name"),
        name => Some(Reason::Rule(Arc::from(name))),
    }
}

pub(crate) struct Reject {
    when: Expression,
    reason: Reason,
    detail: String,
}

impl Reject {
    pub(crate) fn read(node: &Node, scope: Scope) -> Option<Self> {
        let options = node.fields(&["when", "reason"])?;
        let when = options.required("when").and_then(|when| Expression::read_as(when, scope, Type::Bool));
        let reason = options.required("reason").and_then(read_reason);
        Some(Self { when: when?, reason: reason?, detail: options.get("when")?.text()?.trim().to_owned() })
    }
}

impl Stateless for Reject {
    fn reason(&self) -> Option<&Reason> {
        Some(&self.reason)
    }

    fn apply(&self, batch: &mut Batch, run: &mut Run) -> Result<(), StoreError> {
        let refusal = |row| Refusal { row, reason: self.reason.clone(), detail: self.detail.clone() };
        let refusals = meeting(&self.when, batch, run).set_indices().map(refusal).collect();
        run.pass.refuse(run.step, batch, refusals);
        Ok(())
    }
}

pub(crate) struct Filter {
    condition: Expression,
    /// The stream for the rows that do not meet the condition.
    otherwise: Option<StreamId>,
}

impl Filter {
    /// Reads a condition, alone or under `where`. `else` is allowed only with `branches`, which a source and a sink do
    /// not have.
    pub(crate) fn read(node: &Node, scope: Scope, branches: Option<&mut Branches>) -> Option<Self> {
        let mut condition = node;
        let mut otherwise = None;
        if node.is_map() {
            let options = node.fields(if branches.is_some() { &["where", "else"] } else { &["where"] })?;
            otherwise = options.get("else").zip(branches).map(|(name, branches)| branches.add(name));
            condition = options.required("where")?;
        }
        Some(Self { condition: Expression::read_as(condition, scope, Type::Bool)?, otherwise })
    }
}

impl Stateless for Filter {
    fn apply(&self, batch: &mut Batch, run: &mut Run) -> Result<(), StoreError> {
        let kept = meeting(&self.condition, batch, run);
        match self.otherwise {
            Some(stream) => run.pass.branch(stream, batch, &!&kept),
            None => run.pass.filter(batch, &kept),
        }
        Ok(())
    }
}

/// The `union` step itself changes nothing, because the graph has already merged its inputs.
pub(crate) struct Keep;

impl Stateless for Keep {
    fn apply(&self, _: &mut Batch, _: &mut Run) -> Result<(), StoreError> {
        Ok(())
    }
}

/// Ends a stream that nothing reads.
pub(crate) struct Discard;

impl Stateless for Discard {
    fn apply(&self, batch: &mut Batch, run: &mut Run) -> Result<(), StoreError> {
        run.pass.filter(batch, &BooleanBuffer::new_unset(batch.live.len()));
        Ok(())
    }
}
