//! Steps that a binary of the user's own has registered.

mod value;

use std::sync::Arc;

use arrow_array::ArrayRef;
use millrace_config::{Fields, Kind, Node, Opt, Registered, Registry, all};
use millrace_formats::{Field, Type};

use crate::expr::{Expression, Scope};
use crate::stream::Stream;
use value::Outputs;

pub use value::Value;

pub(crate) const USE: Opt = Opt::new("use", Kind::Text, "The name under which your binary has registered the step.");
pub(crate) const INPUTS: Opt = Opt::new("inputs", Kind::TEXTS, "An expression for each of the step's inputs.");

/// The most state that one key may have.
const MAX_STATE_BYTES: usize = 16 << 20;

/// A step written in Rust. After a crash a record is applied again, so the same inputs and state must always give the
/// same results, and nothing else may be changed.
pub trait CustomStep: Send + Sync {
    /// The types of the expressions that an app file lists under `inputs`.
    fn inputs(&self) -> Vec<Type>;

    /// The fields that it adds to each record.
    fn outputs(&self) -> Vec<(&'static str, Type)>;

    /// Returns a value for each output.
    ///
    /// `state` holds what the previous record of the same key left there, and is committed with the record. It is empty
    /// for a new key, and in a step without a key. An error rejects the record, and leaves the state as it was.
    fn apply(&self, inputs: &[Value], state: &mut Vec<u8>) -> Result<Vec<Value>, String>;
}

#[derive(Clone)]
struct NamedStep {
    name: &'static str,
    step: Arc<dyn CustomStep>,
}

impl Registered for NamedStep {
    fn option(&self) -> Opt {
        Opt::new(self.name, Kind::Text, "A step that this binary has registered.")
    }
}

static CUSTOM_STEPS: Registry<NamedStep> = Registry::new("custom step", &[]);

fn find_step(name: &Node) -> Option<NamedStep> {
    name.text()?;
    if CUSTOM_STEPS.entries().is_empty() {
        return name.refuse("this binary has no custom steps", "run the app with the binary that was built for it");
    }
    CUSTOM_STEPS.named_by(name)
}

/// Lets app files say `custom: { use: NAME }`.
pub fn register_step(name: &'static str, step: impl CustomStep + 'static) {
    CUSTOM_STEPS.add(NamedStep { name, step: Arc::new(step) });
}

/// Why a custom step has no result for a record.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ApplyError {
    /// The step's own error.
    #[error("{0}")]
    Refused(String),
    #[error("`{step}` returned {found} values for {expected} fields")]
    WrongCount { step: &'static str, found: usize, expected: usize },
    #[error("the value that `{step}` returned for `{field}` is not a valid {ty}")]
    WrongType { step: &'static str, field: &'static str, ty: Type },
    #[error("the state of `{step}` would be past the limit of {} MiB for a key", MAX_STATE_BYTES >> 20)]
    StateTooLarge { step: &'static str },
}

pub(crate) struct Custom {
    pub(crate) name: &'static str,
    pub(crate) inputs: Vec<Expression>,
    step: Arc<dyn CustomStep>,
    fields: Vec<(&'static str, Type)>,
}

impl Custom {
    pub(crate) fn read(options: Option<Fields>, scope: Scope, output: &mut Stream) -> Option<Self> {
        let custom = options.and_then(|options| Self::read_options(options, scope, output));
        if custom.is_none() {
            output.doubt_all();
        }
        custom
    }

    fn read_options(options: Fields, scope: Scope, output: &mut Stream) -> Option<Self> {
        let wanted = options.required(USE)?;
        let NamedStep { name, step } = find_step(wanted)?;
        let given = options.or(INPUTS, &[][..], |list| list.one_or_more())?;
        let types = step.inputs();
        let fields = step.outputs();
        if given.len() != types.len() {
            let types = Vec::from_iter(types.iter().map(Type::to_string)).join(", ");
            return options
                .get(INPUTS)
                .unwrap_or(wanted)
                .refuse(format!("the inputs of `{name}` are [{types}]"), "give one value for each");
        }
        let inputs = all(given.iter().zip(types).map(|(input, ty)| Expression::read_as(input, scope, ty)));
        all(fields.iter().map(|(name, ty)| output.put_new(wanted, Field::new(*name, *ty), false)))?;
        Some(Self { name, inputs: inputs?, step, fields })
    }

    pub(crate) fn types(&self) -> Vec<Type> {
        self.fields.iter().map(|(_, ty)| *ty).collect()
    }

    pub(crate) fn outputs(&self) -> Outputs {
        Outputs(self.fields.iter().map(|(_, ty)| (*ty, Vec::new())).collect())
    }

    /// Applies the step to one row, and appends the results to `outputs`. After an error nothing is appended.
    pub(crate) fn apply_to(
        &self,
        inputs: &[ArrayRef],
        row: usize,
        state: &mut Vec<u8>,
        outputs: &mut Outputs,
    ) -> Result<(), ApplyError> {
        let inputs =
            Vec::from_iter(self.inputs.iter().zip(inputs).map(|(input, column)| Value::at(input.ty(), column, row)));
        let values = self.step.apply(&inputs, state).map_err(ApplyError::Refused)?;
        let step = self.name;
        if values.len() != self.fields.len() {
            return Err(ApplyError::WrongCount { step, found: values.len(), expected: self.fields.len() });
        }
        if let Some((&(field, ty), _)) = self.fields.iter().zip(&values).find(|((_, ty), value)| !value.fits(*ty)) {
            return Err(ApplyError::WrongType { step, field, ty });
        }
        if state.len() > MAX_STATE_BYTES {
            return Err(ApplyError::StateTooLarge { step });
        }
        outputs.0.iter_mut().zip(values).for_each(|((_, column), value)| column.push(value));
        Ok(())
    }
}
