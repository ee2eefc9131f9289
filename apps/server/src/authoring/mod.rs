//! The commands that help to write an app. None of them changes a state, an input or an output.

mod cases;
mod debugger;
mod draft;
mod expected;
mod follow;
mod graph;
mod new_case;
mod options;
mod preview;
mod schema;

pub(crate) use cases::{Verdict, test, verdicts};
pub(crate) use debugger::{DebugReport, Focus, SampleFiles, debug};
pub(crate) use draft::{DraftedApp, draft_app, init};
pub(crate) use graph::graph;
pub(crate) use new_case::keep_case;
pub(crate) use options::{GraphOptions, InitOptions, PreviewOptions, TestOptions};
pub(crate) use preview::preview;
pub(crate) use schema::editor_schema;
