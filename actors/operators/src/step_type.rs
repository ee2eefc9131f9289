//! What a step declares about itself, so that the graph can read and wire it without knowing its name.

use std::path::Path;
use std::sync::Arc;

use millrace_config::{Node, Opt, Registered};

use crate::expr::Scope;
use crate::stateful::{Plan, Sides};
use crate::steps::Stateless;
use crate::stream::{Branches, Stream};
use crate::{Meter, RemoteTable, Segment, StreamId};

/// An entry of the registry of steps.
#[derive(Clone, Copy)]
pub(crate) struct StepType {
    /// The key that names the step, with the options below it.
    pub(crate) option: Opt,
    pub(crate) reader: Reader,
    /// For a stateless step that keeps state when it is given certain options.
    pub(crate) stateful_form: Option<StatefulForm>,
    pub(crate) inputs: Inputs,
    /// False if all rows leave through side outputs, as in `split`.
    pub(crate) has_output: bool,
    /// The option whose value the outline shows beside the step. It must be a name: other values may hold a secret.
    pub(crate) subject: Option<Opt>,
}

/// Reads a step's options. After a mistake it reports that and returns `None`.
type Read<T> = fn(&Node, &mut Wiring) -> Option<T>;

#[derive(Clone, Copy)]
pub(crate) enum Reader {
    Stateless(Read<Box<dyn Stateless>>),
    Stateful(StatefulType),
}

#[derive(Clone, Copy)]
pub(crate) struct StatefulType {
    pub(crate) read: Read<Plan>,
    /// Whether the step holds rows back, which a flush emits.
    pub(crate) can_flush: bool,
    /// Whether the step must see all records of a key together. If the groups go `by_value`, the key must then include
    /// the fields that this value is computed from.
    pub(crate) key_needs_group_fields: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct StatefulForm {
    /// Any one of these options selects this form.
    pub(crate) selected_by: &'static [Opt],
    pub(crate) stateful: StatefulType,
}

/// Where a step names the streams that it reads.
#[derive(Clone, Copy)]
pub(crate) enum Inputs {
    /// In `from`. Without that, it reads the stream above it.
    From,
    /// In its own value, as in `union: [a, b]`.
    Listed,
    /// In these two options, which name a left and a right stream.
    Sides(&'static [Opt; 2]),
}

/// A step's place in the graph, while its options are read.
pub(crate) struct Wiring<'a> {
    /// The input stream, and the app's time zone.
    pub(crate) scope: Scope<'a>,
    /// Starts as a copy of the input stream. The reader changes its fields.
    pub(crate) output: &'a mut Stream,
    pub(crate) output_id: StreamId,
    pub(crate) branches: &'a mut Branches,
    /// Set for a step with [`Inputs::Sides`], if both streams exist.
    pub(crate) sides: Option<Sides<'a>>,
    /// A segment is `None` if it has a mistake that is already reported.
    pub(crate) segments: &'a [Option<Segment>],
    pub(crate) meters: &'a mut Vec<Meter>,
    pub(crate) remote_tables: &'a mut Vec<Arc<dyn RemoteTable>>,
    /// The directory of the app file.
    pub(crate) directory: &'a Path,
}

impl StepType {
    const fn new(option: Opt, reader: Reader) -> Self {
        Self { option, reader, stateful_form: None, inputs: Inputs::From, has_output: true, subject: None }
    }

    pub(crate) const fn stateless(option: Opt, read: Read<Box<dyn Stateless>>) -> Self {
        Self::new(option, Reader::Stateless(read))
    }

    pub(crate) const fn stateful(option: Opt, stateful: StatefulType) -> Self {
        Self::new(option, Reader::Stateful(stateful))
    }

    /// How the step behaves when it keeps state. `None` if it never does.
    pub(crate) fn as_stateful(&self) -> Option<StatefulType> {
        match self.reader {
            Reader::Stateless(_) => self.stateful_form.map(|form| form.stateful),
            Reader::Stateful(stateful) => Some(stateful),
        }
    }
}

impl Registered for StepType {
    fn option(&self) -> Opt {
        self.option
    }
}
