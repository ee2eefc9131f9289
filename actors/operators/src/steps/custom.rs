//! `custom`: runs a [`CustomStep`](crate::CustomStep). With `key`, `time` or `keep` it keeps state, like `running`.

use millrace_checkpoint::StoreError;
use millrace_config::{Kind, Node, Opt};

use super::{Stateless, StepRun};
use crate::Batch;
use crate::custom::{Custom, INPUTS, USE};
use crate::expr::RowErrors;
use crate::pass::Refusal;
use crate::stateful::Plan;
use crate::stateful::running::{KEEP, KEY, TIME, plan_custom};
use crate::step_type::{StatefulForm, StatefulType, StepType, Wiring};

const OPTIONS: &[Opt] = &[USE, INPUTS, KEY, TIME, KEEP];

pub(crate) const STEP: StepType = StepType {
    stateful_form: Some(StatefulForm {
        selected_by: &[KEY, TIME, KEEP],
        stateful: StatefulType { read: read_stateful, can_flush: false, key_needs_group_fields: false },
    }),
    ..StepType::stateless(
        Opt::new("custom", Kind::Map(OPTIONS), "Runs a step that you have written in Rust."),
        |node, wiring| Some(Box::new(Custom::read(node.fields(OPTIONS), wiring.scope, wiring.output)?)),
    )
};

fn read_stateful(node: &Node, wiring: &mut Wiring) -> Option<Plan> {
    let options = node.fields(OPTIONS);
    let custom = Custom::read(options, wiring.scope, wiring.output);
    plan_custom(options?, wiring.scope, custom)
}

impl Stateless for Custom {
    fn apply(&self, batch: &mut Batch, run: &mut StepRun) -> Result<(), StoreError> {
        let mut errors = RowErrors::new();
        let mut outputs = self.outputs();
        let inputs =
            Vec::from_iter(self.inputs.iter().map(|input| input.evaluate(&batch.columns, &batch.live, &mut errors)));
        for row in 0..batch.live.len() {
            if batch.live.value(row) && !errors.contains_key(&row) {
                errors.extend(
                    self.apply_to(&inputs, row, &mut Vec::new(), &mut outputs).err().map(|why| (row, why.to_string())),
                );
            }
            outputs.pad_to(row + 1);
        }
        batch.columns.extend(outputs.finish());
        run.pass.refuse(run.step, batch, Refusal::of_errors(errors));
        Ok(())
    }
}
