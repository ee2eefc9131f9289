//! Every step that an app file can name. A new step is one file with a `STEP` constant, and one line here.

use millrace_checkpoint::Shape;
use millrace_config::Registry;

use crate::step_type::{Reader, StepType};
use crate::{StatefulStep, stateful, steps};

pub(crate) static STEP_TYPES: Registry<StepType> = Registry::new(
    "step",
    &[
        steps::reject::STEP,
        steps::filter::STEP,
        steps::set::STEP,
        steps::lookup::STEP,
        steps::query::STEP,
        steps::select::STEP,
        steps::split::STEP,
        steps::union::STEP,
        steps::explode::STEP,
        steps::punctuate::STEP,
        steps::throttle::STEP,
        steps::meter::STEP,
        steps::custom::STEP,
        stateful::dedup::STEP,
        stateful::aggregate::STEP,
        stateful::sort::STEP,
        stateful::top::STEP,
        stateful::join::STEP,
        stateful::stitch::STEP,
        stateful::running::STEP,
        stateful::delay::STEP,
    ],
);

/// The operators that always keep state, and so run only in a context.
pub fn stateful_operators() -> Vec<&'static str> {
    let stateful = STEP_TYPES.entries().into_iter().filter(|step_type| matches!(step_type.reader, Reader::Stateful(_)));
    stateful.map(|step_type| step_type.option.name).collect()
}

impl StatefulStep {
    /// Like [`Self::can_flush`], for a step of which only the stored shape is known.
    /// A shape begins with the key that names its step.
    pub fn could_flush(shape: &Shape) -> bool {
        let key = shape.frame.split(' ').next();
        let step_type = STEP_TYPES.entries().into_iter().find(|step_type| key == Some(step_type.option.name));
        step_type.and_then(|step_type| step_type.as_stateful()).is_none_or(|stateful| stateful.can_flush)
    }
}
