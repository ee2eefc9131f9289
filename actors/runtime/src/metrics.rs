//! The one place that names the metrics.
//!
//! They are copied from the statuses just before each scrape. So every series exists from the start, and none is ever
//! ahead of the state that the API shows.

use metrics::{Label, counter, describe_counter, describe_gauge, gauge};

use crate::lookup_manager::SegmentStatus;
use crate::{ActorState, ActorStatus, AppState, AppStatus};

type Labels<'a> = &'a [(&'static str, &'a str)];

fn owned(labels: Labels) -> Vec<Label> {
    labels.iter().map(|(name, value)| Label::new(*name, value.to_string())).collect()
}

fn total(name: &'static str, help: &'static str, labels: Labels, value: u64) {
    describe_counter!(name, help);
    counter!(name, owned(labels)).absolute(value);
}

fn level(name: &'static str, help: &'static str, labels: Labels, value: f64) {
    describe_gauge!(name, help);
    gauge!(name, owned(labels)).set(value);
}

pub(crate) fn record_actor(actor: &ActorStatus) {
    let labels = [("actor", actor.name.as_str())];
    total("millrace_actor_failures_total", "Panics, drills included.", &labels, actor.failures);
    let is_stopped = actor.state == ActorState::Stopped;
    level("millrace_actor_stopped", "1 while the actor waits for an operator.", &labels, is_stopped.into());
}

pub(crate) fn record_app(status: &AppStatus) {
    use AppState::{Paused, Running, Stopped, Waiting};
    let (app, files, records) = (("app", status.name.as_str()), status.files, status.records);
    for (name, state) in [("waiting", Waiting), ("running", Running), ("paused", Paused), ("stopped", Stopped)] {
        let is_current = status.state == state;
        level("millrace_app_state", "1 for the state that the app is in.", &[app, ("state", name)], is_current.into());
    }
    for (outcome, count) in [("committed", files.committed), ("duplicate", files.duplicate), ("failed", files.failed)] {
        total("millrace_files_total", "Input files, by outcome.", &[app, ("outcome", outcome)], count);
    }
    total("millrace_records_read_total", "Records in committed files.", &[app], records.read);
    for (outcome, count) in [
        ("passed", records.passed),
        ("filtered", records.filtered),
        ("rejected", records.rejected),
        ("duplicate", records.duplicate),
    ] {
        total("millrace_records_total", "The same records, by outcome.", &[app, ("outcome", outcome)], count);
    }
    for (sink, rows) in &status.sinks {
        total("millrace_sink_rows_total", "Rows written.", &[app, ("sink", sink)], *rows);
    }
}

pub(crate) fn record_segment(segment: &SegmentStatus) {
    let labels = [("segment", segment.name.as_str())];
    level("millrace_lookup_version", "The version in use, or 0 before the first.", &labels, segment.version as f64);
    level("millrace_lookup_rows", "Rows in that version.", &labels, segment.rows as f64);
    total("millrace_lookup_load_failures_total", "Loads that were refused.", &labels, segment.refused_loads);
}
