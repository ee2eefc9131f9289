//! `delay`: holds each record back for a fixed time. It is a sort by arrival whose windows close late.

use millrace_config::{Kind, Node, Opt};

use super::Plan;
use super::sort::Sort;
use super::window::{Window, micros};
use crate::expr::Scope;
use crate::step_type::{StatefulType, StepType};
use crate::stream::Stream;

pub(crate) const STEP: StepType = StepType::stateful(
    Opt::new("delay", Kind::Duration, "Holds each record back for this long."),
    StatefulType {
        read: |node, wiring| read(node, wiring.scope, wiring.output),
        can_flush: true,
        key_needs_group_fields: false,
    },
);

fn read(node: &Node, scope: Scope, output: &mut Stream) -> Option<Plan> {
    let window = Window::of_delay(micros(node.positive_duration()?));
    Sort { key: Vec::new(), arguments: Vec::new(), window, order: Vec::new(), shows_window: false, count: None }
        .plan(node, scope, output)
}
