//! An entry of `sinks`.

use millrace_config::Node;
use millrace_formats::{Format, Schema};
use millrace_operators::{GraphBuilder, Sink};

use crate::supervisor::Policy;

/// The sink that every app has, for its rejects.
pub(crate) const REJECTED: &str = "rejected";

pub(crate) struct SinkPlan {
    pub(crate) name: String,
    pub(crate) schema: Schema,
    pub(crate) format: Format,
    /// Takes the place of what `supervision` says.
    pub(super) max_retries: Option<usize>,
}

impl SinkPlan {
    pub(super) fn read(name: &Node, node: &Node, graph: &mut GraphBuilder) -> Option<Self> {
        if name.is(REJECTED) {
            name.problem(format!("`{REJECTED}` is where rejected records go"), "give this sink another name");
        }
        let options = node.fields(&["from", "where", "columns", "format", "retry"])?;
        let format = options.or("format", Format::default(), Format::read);
        let max_retries = options.optional("retry", Policy::read_retry);
        let Sink { name, schema } = graph.sink(name, options)?;
        Some(Self { name, schema, format: format?, max_retries: max_retries? })
    }
}
