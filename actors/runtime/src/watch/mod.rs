//! What operators can watch of a running app. None of it is stored, and no result depends on it.

mod history;
mod samples;
mod traffic;

pub(crate) use history::History;
pub use history::Moment;
pub(crate) use samples::Samples;
pub use samples::{Column, Sample, SampleRow, Sampling};
pub(crate) use traffic::{Queued, Traffic, Traffics};
