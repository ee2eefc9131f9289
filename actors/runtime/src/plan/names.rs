//! What an app's actors are called.

use millrace_config::{Node, suggestion};
use millrace_connectors::api::REJECTED;
use wildmatch::WildMatch;

use super::AppPlan;

pub(crate) const LOOKUP_MANAGER: &str = "lookup-manager";

pub(crate) fn checkpointer(app: &AppPlan) -> String {
    format!("{}.checkpointer.{}", LOOKUP_MANAGER, app.name)
}

pub(crate) fn ingestions(app: &AppPlan) -> Vec<String> {
    app.sources.iter().map(|source| format!("{}.ingestion.{}", app.name, source.name)).collect()
}

pub(crate) fn chains(app: &AppPlan) -> Vec<String> {
    (0..app.chains.count()).map(|chain| format!("{}.chain.{chain}", app.name)).collect()
}

pub(crate) fn workers(app: &AppPlan) -> Vec<String> {
    (0..app.workers()).map(|worker| format!("{}.worker.{worker}", app.name)).collect()
}

pub(crate) fn sequencer(app: &AppPlan) -> String {
    format!("{}.sequencer", app.name)
}

/// The names of each context's groups. From the second context on, they have the context's number in front.
pub(crate) fn contexts(app: &AppPlan) -> Vec<Vec<String>> {
    let groups = |(number, grouping): (usize, &millrace_operators::Grouping)| {
        let context = if number == 1 { String::new() } else { format!("{number}.") };
        grouping.group_names().iter().map(|group| format!("{}.context.{context}{group}", app.name)).collect()
    };
    (1..).zip(app.graph.groupings()).map(groups).collect()
}

pub(crate) fn sink(app: &AppPlan, sink: &str) -> String {
    format!("{}.sink.{sink}", app.name)
}

/// The sink for rejects comes last.
pub(crate) fn sinks(app: &AppPlan) -> Vec<String> {
    let names = app.sinks.iter().map(|sink| sink.name.as_str()).chain([REJECTED]);
    names.map(|name| sink(app, name)).collect()
}

/// Only an app with a trail has this actor.
pub(crate) fn trail(app: &AppPlan) -> Option<String> {
    app.has_trail().then(|| format!("{}.trail", app.name))
}

/// In the order of [`sinks`].
pub(crate) fn publishers(app: &AppPlan) -> Vec<String> {
    let names = app.sinks.iter().map(|sink| sink.name.as_str()).chain([REJECTED]);
    names.map(|sink| format!("{}.publisher.{sink}", app.name)).collect()
}

pub(crate) fn archiver(app: &AppPlan) -> String {
    format!("{}.archiver", app.name)
}

pub(crate) fn all(app: &AppPlan) -> Vec<String> {
    [
        vec![checkpointer(app)],
        ingestions(app),
        chains(app),
        vec![sequencer(app)],
        workers(app),
        contexts(app).concat(),
        sinks(app),
        Vec::from_iter(trail(app)),
        publishers(app),
        vec![archiver(app)],
    ]
    .concat()
}

/// The actors whose names match a pattern. If none does, that is reported as a mistake, unless `actors` is empty.
pub(crate) fn matching(pattern: &Node, actors: &[String]) -> Vec<String> {
    let Some(text) = pattern.text().filter(|_| !actors.is_empty()) else { return Vec::new() };
    let wanted = WildMatch::new(text);
    let found = Vec::from_iter(actors.iter().filter(|actor| wanted.matches(actor)).cloned());
    if found.is_empty() && text == LOOKUP_MANAGER {
        pattern.problem("the lookup manager belongs to no app, and keeps a thread of its own", "");
    } else if found.is_empty() {
        pattern
            .problem(format!("no actor's name matches `{text}`"), suggestion(text, actors.iter().map(String::as_str)));
    }
    found
}
