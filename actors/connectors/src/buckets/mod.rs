//! What the connectors for object stores share. Each vendor supplies a [`Provider`].

mod client;
pub(crate) mod errors;
mod location;
mod memory;
mod probes;
mod sink;
mod source;

pub use client::{Client, Listed, Page, Parts, Provider};
pub(crate) use client::{Refused, Standard};
pub use location::Location;
pub(crate) use location::{ENDPOINT, INSTANCE_ROLE, LONGEST_BACK_OFF, RETRIES};
pub use probes::probe_writing;
pub(crate) use sink::BucketSink;
pub(crate) use source::{BucketSource, SOURCE_OPTIONS};
