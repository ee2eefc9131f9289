//! The commands that help to write an app. None of them changes a state, an input or an output.

mod cases;
mod draft;
mod expected;
mod follow;
mod graph;
mod options;
mod preview;
mod schema;

pub(crate) use cases::test;
pub(crate) use draft::init;
pub(crate) use graph::graph;
pub(crate) use options::{GraphOptions, InitOptions, PreviewOptions, TestOptions};
pub(crate) use preview::preview;
pub(crate) use schema::editor_schema;
