//! Tests of the real binary, driven from outside. They share one test binary, because linking is slow.

mod aggregates;
mod alerts;
mod api;
mod backup;
mod books;
mod commands;
mod crash_points;
mod edits;
mod growing;
mod intake;
mod job;
mod lookup_sources;
mod lookup_stores;
mod lookup_versions;
mod lookups;
mod postgres;
mod power_loss;
mod recovery;
mod reprocess;
mod sinks;
mod site;
mod sources;
mod stored_state;
mod supervision;
mod surroundings;
mod workload;
