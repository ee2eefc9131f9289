//! The one place that names the metrics.
//!
//! All but the histogram are copied from the statuses at each scrape. So every series exists from the start, and none
//! is ever ahead of the state that the API shows.

use std::cell::Cell;
use std::sync::atomic::Ordering;

use metrics::{Histogram, Label, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};
use millrace_checkpoint::{Books, StepBooks};
use millrace_connectors::api::{BufferStatus, Resources};
use millrace_connectors::listener::{ListenerSource, ListenerStatus, Listeners};
use millrace_operators::{Meter, MeterKind};

use super::alerts::{Deliveries, Incident, Observation};
use super::{AppState, AppStats, AppStatus, Backlog, Queues, SourceBacklog};
use crate::lookup_manager::{SegmentStatus, StoreStatus};
use crate::plan::{AppPlan, Shard};
use crate::supervisor::{ActorState, ActorStatus};

thread_local! {
    static SHARD: Cell<Option<Shard>> = const { Cell::new(None) };
}

type Labels<'a> = &'a [(&'static str, &'a str)];

fn owned(labels: Labels) -> Vec<Label> {
    let shard = SHARD.get().map(|shard| Label::new("shard", shard.to_string()));
    labels.iter().map(|(name, value)| Label::new(*name, value.to_string())).chain(shard).collect()
}

/// Adds the label `shard` to every series that `record` sets.
pub fn of_shard(shard: Shard, record: impl FnOnce()) {
    SHARD.set(Some(shard));
    record();
    SHARD.set(None);
}

pub fn total(name: &'static str, help: &'static str, labels: Labels, value: u64) {
    describe_counter!(name, help);
    counter!(name, owned(labels)).absolute(value);
}

pub fn level(name: &'static str, help: &'static str, labels: Labels, value: f64) {
    describe_gauge!(name, help);
    gauge!(name, owned(labels)).set(value);
}

fn by_outcome(name: &'static str, help: &'static str, labels: Labels, books: Books) {
    let Books { passed, filtered, rejected, duplicate, .. } = books;
    for (outcome, count) in
        [("passed", passed), ("filtered", filtered), ("rejected", rejected), ("duplicate", duplicate)]
    {
        total(name, help, &[labels, &[("outcome", outcome)]].concat(), count);
    }
}

fn record_step(labels: Labels, books: &StepBooks) {
    total(
        "millrace_step_rows_given_total",
        "Rows that a stitch, window, join, sort or delay has emitted.",
        labels,
        books.rows.read,
    );
    by_outcome(
        "millrace_step_rows_total",
        "Rows that the step has emitted, by their outcome in the step's books.",
        labels,
        books.rows,
    );
    total(
        "millrace_step_partial_rows_total",
        "Rows that the step has emitted and that passed only in part.",
        labels,
        books.partial,
    );
    for (status, count) in [("complete", books.complete), ("incomplete", books.incomplete)] {
        total(
            "millrace_stitches_total",
            "Stitches that have ended, as complete or incomplete.",
            &[labels, &[("status", status)]].concat(),
            count,
        );
    }
}

pub(crate) fn record_actor(actor: &ActorStatus) {
    let labels = [("actor", actor.name.as_str())];
    total("millrace_actor_failures_total", "Panics of the actor, including drills.", &labels, actor.failures);
    let is_stopped = actor.state == ActorState::Stopped;
    level(
        "millrace_actor_stopped",
        "1 while the actor is stopped and waits for an operator.",
        &labels,
        is_stopped.into(),
    );
    level(
        "millrace_actor_stalled",
        "1 while the actor has work and has made no progress for `stalled_after`.",
        &labels,
        actor.stalled.into(),
    );
}

pub(crate) fn record_app(status: &AppStatus) {
    use AppState::{Paused, Running, Stopped, Waiting};
    let app = ("app", status.name.as_str());
    let files = status.files;
    let records = status.records;
    for (name, state) in [("waiting", Waiting), ("running", Running), ("paused", Paused), ("stopped", Stopped)] {
        let is_current = status.state == state;
        level("millrace_app_state", "1 for the state that the app is in.", &[app, ("state", name)], is_current.into());
    }
    for (outcome, count) in [("committed", files.committed), ("duplicate", files.duplicate), ("failed", files.failed)] {
        total(
            "millrace_files_total",
            "Input files, by outcome. Each unit of a streaming source counts as a file.",
            &[app, ("outcome", outcome)],
            count,
        );
    }
    total("millrace_records_read_total", "Records in committed files.", &[app], records.read);
    by_outcome("millrace_records_total", "Records in committed files, by their outcome in the books.", &[app], records);
    by_outcome(
        "millrace_replayed_records_total",
        "Rejects that were replayed, by outcome. Each attempt counts.",
        &[app],
        status.replayed,
    );
    total(
        "millrace_partial_records_total",
        "Records that passed, but were also rejected in some element or on some branch.",
        &[app],
        status.partial,
    );
    total(
        "millrace_given_up_rejects_total",
        "Held rejects that were deleted at the end of `rejects.keep`.",
        &[app],
        status.given_up,
    );
    status.steps.iter().for_each(|(step, books)| record_step(&[app, ("step", step)], books));
    level(
        "millrace_held_records",
        "Records that wait in a stitch for the other parts of their call.",
        &[app],
        status.held as f64,
    );
    total(
        "millrace_unknown_tags_total",
        "ASN.1 elements that were skipped because the grammar does not have them.",
        &[app],
        status.unknown_tags,
    );
    for (sink, rows) in &status.sinks {
        total(
            "millrace_sink_rows_total",
            "Rows that have committed for the sink, including any that wait for its destination.",
            &[app, ("sink", sink)],
            *rows,
        );
    }
    for (sink, rows) in &status.refused {
        total(
            "millrace_sink_refused_rows_total",
            "Written rows that the sink's destination has refused.",
            &[app, ("sink", sink)],
            *rows,
        );
    }
    for (sink, rows) in &status.gathered {
        level(
            "millrace_sink_gathered_rows",
            "Rows that the sink has gathered and not yet written to a file.",
            &[app, ("sink", sink)],
            *rows as f64,
        );
    }
    for sink in status.sinks.keys() {
        let lag = status.lagging.get(sink).cloned().unwrap_or_default();
        let labels = [app, ("sink", sink.as_str())];
        level(
            "millrace_sink_down",
            "1 while the sink's last attempt to publish has failed.",
            &labels,
            lag.cause.is_some().into(),
        );
        level(
            "millrace_sink_lag_units",
            "Committed units that wait because the sink's destination is or was down.",
            &labels,
            lag.units as f64,
        );
        level(
            "millrace_sink_lag_bytes",
            "The size of the staged files of the units that wait for the sink.",
            &labels,
            lag.bytes as f64,
        );
    }
    for (reason, lines) in &status.rejects {
        total("millrace_rejects_total", "Reject lines written, by reason.", &[app, ("reason", reason)], *lines);
    }
    let history = status.history.as_ref();
    level(
        "millrace_history_lag_seconds",
        "How long the oldest commit or snapshot has waited to be shipped to the history.",
        &[app],
        history.map_or(0.0, |history| history.lag_seconds as f64),
    );
    total(
        "millrace_history_shipped_bytes_total",
        "Bytes that the app has shipped to its history.",
        &[app],
        history.map_or(0, |history| history.shipped_bytes),
    );
    let has_failed = status.reload_error.is_some();
    level("millrace_app_reload_failed", "1 if the app's last reload was refused.", &[app], has_failed.into());
}

pub(crate) fn record_load(seen: &Observation, queues: Queues, backlog: &Backlog) {
    let app = ("app", seen.status.name.as_str());
    level("millrace_queue_units", "Files that the app has taken and not yet archived.", &[app], queues.units as f64);
    for (queue, bytes) in [("batches", queues.batch_bytes), ("commits", queues.commit_bytes)] {
        level(
            "millrace_queue_bytes",
            "Memory used by the batches in flight, or by the state changes that wait for their commit.",
            &[app, ("queue", queue)],
            bytes as f64,
        );
    }
    for (source, SourceBacklog { waiting, with_gaps, silent, down }) in &seen.sources {
        let labels = [app, ("source", source.as_str())];
        level("millrace_backlog_files", "Files that wait to be read by the source.", &labels, waiting.files as f64);
        level(
            "millrace_backlog_bytes",
            "The size of the files that wait to be read by the source.",
            &labels,
            waiting.bytes as f64,
        );
        level(
            "millrace_backlog_age_seconds",
            "The time since the source's oldest waiting file last changed.",
            &labels,
            waiting.age().as_secs_f64(),
        );
        let missing = with_gaps.iter().fold(0.0, |sum, sender| sum + sender.missing_files as f64);
        level(
            "millrace_sequence_missing_files",
            "Files that are missing from the sequence numbers of the source's senders.",
            &labels,
            missing,
        );
        level(
            "millrace_source_silent",
            "Senders that have sent nothing for `silent_after`.",
            &labels,
            silent.len() as f64,
        );
        level("millrace_source_hosts_down", "Hosts that the source cannot read.", &labels, down.len() as f64);
    }
    level("millrace_state_bytes", "The size of the app's database on disk.", &[app], backlog.state_bytes as f64);
    level(
        "millrace_state_memory_bytes",
        "The memory that the app's stateful steps use.",
        &[app],
        queues.state_bytes as f64,
    );
}

pub(crate) fn record_lookup_state(bytes: u64) {
    level("millrace_lookup_state_bytes", "The size of the lookups' database on disk.", &[], bytes as f64);
}

pub(crate) fn record_connections(app: &AppPlan, stats: &AppStats, resources: &Resources) {
    if app.exchange_point().is_some() {
        let labels = [("app", app.name.as_str())];
        let records = stats.totals.borrow().handed_on;
        total("millrace_handed_on_records_total", "Records that this shard has sent to keys shards.", &labels, records);
        total(
            "millrace_handed_on_bytes_total",
            "Bytes that this shard has written for keys shards.",
            &labels,
            stats.exchanged_bytes.load(Ordering::Relaxed),
        );
        level(
            "millrace_waiting_handovers",
            "Files of records from other shards that wait for this shard.",
            &labels,
            stats.backlog.lock().exchange_files as f64,
        );
    }
    for source in
        app.sources.iter().filter(|source| app.reads_source(source) && source.config_as::<ListenerSource>().is_some())
    {
        let ListenerStatus { connections, refused_connections, dropped_datagrams, buffered_bytes } =
            resources.of_app::<Listeners>().status(&source.name);
        let labels = [("app", app.name.as_str()), ("source", source.name.as_str())];
        level("millrace_source_connections", "TCP connections that the source has open.", &labels, connections as f64);
        total(
            "millrace_source_refused_connections_total",
            "TCP connections refused because `max_connections` was reached.",
            &labels,
            refused_connections,
        );
        total(
            "millrace_source_dropped_datagrams_total",
            "UDP datagrams that the kernel dropped because its buffer was full.",
            &labels,
            dropped_datagrams,
        );
        level(
            "millrace_source_buffer_bytes",
            "Bytes that a socket source has received and not yet committed.",
            &labels,
            buffered_bytes as f64,
        );
    }
    for (sink, stream) in app.exports() {
        let BufferStatus { bytes, dropped_units: dropped } = sink.config.buffer_status(resources);
        let labels = [("app", app.name.as_str()), ("stream", stream)];
        level(
            "millrace_export_buffer_bytes",
            "Bytes of the exported stream that wait on disk for importers.",
            &labels,
            bytes as f64,
        );
        total(
            "millrace_export_dropped_units_total",
            "Units of the exported stream that `when_full: drop` has deleted.",
            &labels,
            dropped,
        );
    }
}

pub(crate) fn record_meter(app: &str, Meter { name, help, kind, labels }: &Meter, series: Vec<(Vec<String>, f64)>) {
    let name = format!("millrace_meter_{name}{}", if *kind == MeterKind::Count { "_total" } else { "" });
    for (values, value) in series {
        // The exporter assumes that a backslash is already an escape, so it must be doubled here.
        let own = labels.iter().zip(values).map(|(label, value)| Label::new(label.clone(), value.replace('\\', r"\\")));
        let labels = Vec::from_iter(owned(&[("app", app)]).into_iter().chain(own));
        if *kind == MeterKind::Count {
            describe_counter!(name.clone(), help.clone());
            counter!(name.clone(), labels).absolute(value as u64);
        } else {
            describe_gauge!(name.clone(), help.clone());
            gauge!(name.clone(), labels).set(value);
        }
    }
}

pub fn record_incidents(app: &str, counts: impl Iterator<Item = (Incident, u64)>) {
    for (incident, count) in counts {
        let labels = [("app", app), ("alert", incident.name())];
        total("millrace_incidents_total", "Incidents such as lost input or an unclean end, by kind.", &labels, count);
    }
}

pub fn record_alerts(app: &str, Deliveries { delivered, dropped, waiting }: Deliveries) {
    level(
        "millrace_webhook_waiting_events",
        "Alerts that have not been delivered to the webhook yet.",
        &[("app", app)],
        waiting as f64,
    );
    for (outcome, count) in [("delivered", delivered), ("dropped", dropped)] {
        total(
            "millrace_webhook_events_total",
            "Alerts for the webhook that were delivered or dropped.",
            &[("app", app), ("outcome", outcome)],
            count,
        );
    }
}

pub(crate) fn commit_seconds(app: &str) -> Histogram {
    const NAME: &str = "millrace_commit_seconds";
    describe_histogram!(NAME, "The time from the start of a commit until its input is archived.");
    histogram!(NAME, owned(&[("app", app)]))
}

pub(crate) fn record_segment(segment: &SegmentStatus) {
    let labels = [("segment", segment.name.as_str())];
    level(
        "millrace_lookup_version",
        "The segment's version in use, or 0 before its first load.",
        &labels,
        segment.version as f64,
    );
    level("millrace_lookup_rows", "Rows in the segment's version in use.", &labels, segment.rows as f64);
    level(
        "millrace_lookup_age_seconds",
        "The time since the segment was loaded, or since its query last returned the same rows.",
        &labels,
        segment.age.as_secs_f64(),
    );
    total(
        "millrace_lookup_load_failures_total",
        "Loads of the segment that were refused, or whose file or query could not be read.",
        &labels,
        segment.refused_loads,
    );
    for StoreStatus { name, rows, bytes, resident, memory_bytes, hits, misses, disk_reads, .. } in &segment.stores {
        let labels = [labels[0], ("store", name.as_str())];
        level("millrace_lookup_store_rows", "Rows of the segment that have a key in the store.", &labels, *rows as f64);
        level("millrace_lookup_store_bytes", "The size of the store's rows on disk.", &labels, *bytes as f64);
        level(
            "millrace_lookup_store_resident",
            "1 if the store fits into its memory budget.",
            &labels,
            (*resident).into(),
        );
        level(
            "millrace_lookup_store_memory_bytes",
            "The memory that the store's index and cache use.",
            &labels,
            *memory_bytes as f64,
        );
        total("millrace_lookup_hits_total", "Records that found a row in the store.", &labels, *hits);
        total("millrace_lookup_misses_total", "Records that found no row in the store.", &labels, *misses);
        total(
            "millrace_lookup_disk_reads_total",
            "Keys that were read from disk because the store's cache did not have them.",
            &labels,
            *disk_reads,
        );
    }
}
