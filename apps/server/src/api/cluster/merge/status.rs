//! One status for an app, from the statuses of its shards.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use millrace_runtime::{AppState, AppStatus, Files, SinkLag, SourceStatus};

use super::Merge;
use crate::api::Problem;

/// `merged` starts as the status of an app that has done nothing. `shards` has the name and the answer of each shard.
/// A shard that has not answered makes the app `waiting`.
pub(in crate::api::cluster) fn status(
    mut merged: AppStatus,
    shards: Vec<(&str, Result<AppStatus, Problem>)>,
) -> AppStatus {
    let shard_count = shards.len();
    let mut causes = Causes::default();
    let mut lag_causes = BTreeMap::<String, Causes>::new();
    for (shard, answer) in shards {
        let AppStatus {
            name: _,
            state,
            cause,
            files,
            records,
            partial,
            steps,
            replayed,
            given_up,
            handed_on,
            waiting_handovers,
            held,
            unknown_tags,
            sinks,
            refused,
            gathered,
            lagging,
            history: _,
            rules: _,
            edition,
            paused_by_operator,
            rejects,
            sources,
            last_failed_file,
            reload_error,
        } = match answer {
            Ok(status) => status,
            Err(problem) => {
                merged.state = more_severe(merged.state, AppState::Waiting);
                causes.add(shard, AppState::Waiting, Some(problem.to_string()));
                continue;
            }
        };
        merged.state = more_severe(merged.state, state);
        causes.add(shard, state, cause);
        merged.edition = edition;
        merged.paused_by_operator |= paused_by_operator;
        merged.files.absorb(files);
        merged.records.absorb(records);
        merged.partial.absorb(partial);
        merged.steps.absorb(steps);
        merged.replayed.absorb(replayed);
        merged.given_up.absorb(given_up);
        merged.handed_on.absorb(handed_on);
        merged.waiting_handovers.absorb(waiting_handovers);
        merged.held.absorb(held);
        merged.unknown_tags.absorb(unknown_tags);
        merged.sinks.absorb(sinks);
        merged.refused.absorb(refused);
        merged.gathered.absorb(gathered);
        merged.rejects.absorb(rejects);
        merged.last_failed_file = merged.last_failed_file.or(last_failed_file);
        merged.reload_error = merged.reload_error.or(reload_error);
        for (sink, SinkLag { units, bytes, cause }) in lagging {
            lag_causes.entry(sink.clone()).or_default().add(shard, state, cause);
            let lag = merged.lagging.entry(sink).or_default();
            lag.units.absorb(units);
            lag.bytes.absorb(bytes);
        }
        for source in sources {
            match merged.sources.iter_mut().find(|known| known.name == source.name) {
                Some(known) => known.absorb(source),
                None => merged.sources.push(source),
            }
        }
    }
    merged.cause = causes.describe(shard_count);
    for (sink, lag) in &mut merged.lagging {
        lag.cause = lag_causes.get(sink).and_then(|causes| causes.describe(shard_count));
    }
    merged
}

fn severity(state: AppState) -> u8 {
    match state {
        AppState::Running => 0,
        AppState::Waiting => 1,
        AppState::Paused => 2,
        AppState::Stopped => 3,
    }
}

fn more_severe(one: AppState, other: AppState) -> AppState {
    std::cmp::max_by_key(one, other, |state| severity(*state))
}

/// Each cause with the shards that report it. Those of the most severe state come first.
#[derive(Default)]
struct Causes<'a>(BTreeMap<(Reverse<u8>, String), Vec<&'a str>>);

impl<'a> Causes<'a> {
    fn add(&mut self, shard: &'a str, state: AppState, cause: Option<String>) {
        if let Some(cause) = cause {
            self.0.entry((Reverse(severity(state)), cause)).or_default().push(shard);
        }
    }

    /// For example `files-0, files-1: disk full; keys-0: timeout`. A cause that all shards report names none of them.
    fn describe(&self, shard_count: usize) -> Option<String> {
        let texts = self.0.iter().map(|((_, cause), shards)| match shards.len() == shard_count {
            true => cause.clone(),
            false => format!("{}: {cause}", shards.join(", ")),
        });
        texts.reduce(|all, text| format!("{all}; {text}"))
    }
}

impl Merge for Files {
    fn absorb(&mut self, Self { committed, duplicate, failed }: Self) {
        self.committed.absorb(committed);
        self.duplicate.absorb(duplicate);
        self.failed.absorb(failed);
    }
}

impl Merge for SourceStatus {
    fn absorb(&mut self, other: Self) {
        let Self { name: _, backlog_files, backlog_bytes, backlog_age_seconds, missing_files, silent, down } = other;
        self.backlog_files.absorb(backlog_files);
        self.backlog_bytes.absorb(backlog_bytes);
        self.backlog_age_seconds = self.backlog_age_seconds.max(backlog_age_seconds);
        self.missing_files.absorb(missing_files);
        self.silent.extend(silent);
        self.down.extend(down);
    }
}
