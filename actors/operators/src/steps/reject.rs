//! `reject`: rejects the records that meet a condition.

use std::sync::Arc;

use millrace_checkpoint::StoreError;
use millrace_config::{Kind, Node, Opt};
use millrace_formats::Type;

use super::{Stateless, StepRun, rows_meeting};
use crate::Batch;
use crate::expr::{Expression, Scope};
use crate::pass::{Reason, Refusal};
use crate::step_type::StepType;

const WHEN: Opt = Opt::new("when", Kind::Text, "The condition under which a record is rejected.");
const REASON: Opt = Opt::new("reason", Kind::Text, "A name of your choice. The rejects and the metrics show it.");
const OPTIONS: &[Opt] = &[WHEN, REASON];

pub(crate) const STEP: StepType = StepType {
    subject: Some(REASON),
    ..StepType::stateless(
        Opt::new("reject", Kind::Map(OPTIONS), "Rejects the records that meet a condition."),
        |node, wiring| Some(Box::new(Reject::read(node, wiring.scope)?)),
    )
};

pub(super) fn read_reason(node: &Node) -> Option<Reason> {
    match node.name()? {
        crate::Reject::DUPLICATE => {
            node.refuse("the reason `duplicate` is reserved for `dedup`", "choose another name")
        }
        name => Some(Reason::Rule(Arc::from(name))),
    }
}

struct Reject {
    when: Expression,
    reason: Reason,
    detail: String,
}

impl Reject {
    fn read(node: &Node, scope: Scope) -> Option<Self> {
        let options = node.fields(OPTIONS)?;
        let when = options.value(WHEN, |when| Expression::read_as(when, scope, Type::Bool));
        let reason = options.value(REASON, read_reason);
        Some(Self { when: when?, reason: reason?, detail: options.get(WHEN)?.text()?.trim().to_owned() })
    }
}

impl Stateless for Reject {
    fn reason(&self) -> Option<&Reason> {
        Some(&self.reason)
    }

    fn apply(&self, batch: &mut Batch, run: &mut StepRun) -> Result<(), StoreError> {
        let refusal = |row| Refusal { row, reason: self.reason.clone(), detail: self.detail.clone() };
        let refusals = rows_meeting(&self.when, batch, run).set_indices().map(refusal).collect();
        run.pass.refuse(run.step, batch, refusals);
        Ok(())
    }
}
