//! Tests of the real binary, driven from outside. They share one test binary, because linking is slow.

mod api;
mod commands;
mod intake;
mod job;
mod lookups;
mod recovery;
mod site;
mod workload;
