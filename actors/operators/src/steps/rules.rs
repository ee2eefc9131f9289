//! `reject` and `filter`.

use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use millrace_checkpoint::StoreError;
use millrace_config::Node;
use millrace_formats::Type;

use super::{Run, Stateless};
use crate::Batch;
use crate::expr::{Expression, RowErrors, Scope};
use crate::pass::{Reason, Refusal};

/// The live rows that meet the condition. Those on which it fails are rejected.
fn meeting(condition: &Expression, batch: &mut Batch, run: &mut Run) -> BooleanBuffer {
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

pub(crate) struct Filter(Expression);

impl Filter {
    /// A condition, alone or under `where`.
    pub(crate) fn read(node: &Node, scope: Scope) -> Option<Self> {
        let condition = if node.is_map() { node.fields(&["where"])?.required("where")? } else { node };
        Expression::read_as(condition, scope, Type::Bool).map(Self)
    }
}

impl Stateless for Filter {
    fn apply(&self, batch: &mut Batch, run: &mut Run) -> Result<(), StoreError> {
        let kept = meeting(&self.0, batch, run);
        run.pass.filter(batch, &kept);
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
