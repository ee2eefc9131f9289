//! `schema`: the app file as a JSON Schema, for completion and help in editors. `check` knows far more.
//!
//! A test holds the keys of each map here against those that `check` takes.

mod formats;
mod kinds;
mod places;
mod steps;

use serde_json::{Value, json};

use kinds::{choice, defined, duration, flag, list, map, named, number, one_or_more, size, text, texts};

pub(crate) fn editor_schema() -> Value {
    let mut schema = map(vec![
        ("name", text(), "The app's name. Its state belongs to it."),
        ("params", named(text()), "Defaults for ${NAME}, which --set overrules."),
        ("timezone", text(), "For times without an offset, and for calendars. Default UTC."),
        ("schemas", named(defined("schema")), "Schemas that several sources share."),
        ("lookups", named(segment()), "Segments of enrichment data."),
        ("sources", named(places::source()), "Where records come from."),
        ("chain", chain(), "The stateless steps."),
        ("context", one_or_more(steps::context()), "The stateful steps."),
        ("sinks", named(places::sink()), "The tables to write."),
        ("output", map(vec![("directory", text(), "Default out.")]), "Where the tables go."),
        ("rejects", map(vec![("keep", duration(), "Default 30d.")]), "How long rejects can be replayed."),
        ("state", map(vec![("memory", size(), "Default 256MiB.")]), "What the stateful steps may hold."),
        ("supervision", supervision(), "What happens when an actor fails."),
        ("placement", placement(), "Which actors share a thread."),
        ("cluster", cluster(), "How it is shared out among the nodes of a cluster."),
        ("alerts", alerts(), "A webhook that hears of trouble."),
    ]);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "Millrace app".into();
    schema["required"] = json!(["name", "sources", "sinks"]);
    schema["definitions"] = json!({ "schema": formats::schema(), "format": formats::input(), "step": steps::step() });
    schema
}

fn chain() -> Value {
    map(vec![
        ("width", number(), "How many chains run side by side. Default 2."),
        ("distribute", choice(&["round_robin", "idle_first"]), "Which chain gets the next unit."),
        ("steps", list(defined("step")), "Each reads the one above it, unless it says `from`."),
    ])
}

fn segment() -> Value {
    let repeats = || ("repeats", choice(&["fail", "first", "last"]), "For rows that clash. Default fail.");
    let store = map(vec![
        ("key", texts(), "Expressions that must be equal."),
        ("prefix", text(), "The longest that starts the probe wins."),
        ("range", texts(), "The lowest and the highest value, both included."),
        ("network", texts(), "An IP network, or the first and the last address."),
        ("valid_from", text(), "The field from whose time on a row counts."),
        ("valid_to", text(), "The row counts until just before this time."),
        ("any_prefix", flag(), "Also loads prefixes that look like lists, ranges or spreadsheet numbers."),
        ("allow_gaps", flag(), "Also loads periods that leave a gap of one day."),
        ("values", texts(), "The fields that a lookup can add."),
        repeats(),
        ("memory", size(), "Its budget. Default 512MiB."),
    ]);
    let query =
        vec![("query", text(), "Its columns are named like the fields."), ("every", duration(), "How often it runs.")];
    let commands =
        map(vec![("directory", text(), "Of the command files."), ("data", text(), "Of the files that they load.")]);
    let own = vec![
        ("key", texts(), "The fields that identify a row."),
        ("stores", named(store), "The indexes over its rows."),
        repeats(),
        ("history", number(), "How many earlier versions keep their rows. Default 2."),
        ("file", text(), "Loaded whenever its content has changed."),
        ("postgres", map([places::database(), query].concat()), "A query to load it from."),
        ("commands", kinds::text_or(commands), "Where command files as TEDA has them arrive."),
        ("settle", duration(), "How long its file must stay unchanged. Default 2s."),
        ("max_shrink_percent", number(), "A load that takes more of the rows away needs force. Default 50."),
    ];
    map([formats::declaration(), own].concat())
}

fn supervision() -> Value {
    let back_off = map(vec![("first", duration(), "Default 50ms."), ("longest", duration(), "Default 5s.")]);
    let policy = vec![
        ("max_restarts", number(), "How often an actor may panic. Default 5."),
        ("within", duration(), "In this period. Default 5m."),
        ("back_off", back_off, "The wait before a restart or a retry. It doubles each time."),
        places::retry(),
        ("stalled_after", duration(), "How long it may hold work without progress. Default 5m."),
    ];
    let entry = map([policy.clone(), vec![("actors", texts(), "Their names, with * and ?.")]].concat());
    map([policy, vec![("overrides", list(entry), "A later one wins.")]].concat())
}

fn placement() -> Value {
    let group =
        || list(map(vec![("name", text(), "For overlays."), ("members", texts(), "Actors' names, with * and ?.")]));
    map(vec![
        ("colocate", group(), "The members of a group share a thread."),
        ("exlocate", group(), "No two of them do."),
    ])
}

fn cluster() -> Value {
    let rule = map(vec![
        ("shards", texts(), "Their names, with * and ?."),
        ("tags", texts(), "Their nodes must have all of these."),
        ("exlocate", kinds::flag(), "No two of them share a node."),
        ("relocatable", kinds::flag(), "If false, each waits for the node that has first had it."),
    ]);
    map(vec![
        ("shards", number(), "Of each stage. It cannot change later. Default 4."),
        ("placement", list(rule), "Where shards may run."),
    ])
}

fn alerts() -> Value {
    map(vec![
        ("webhook", text(), "The URL that each event is posted to."),
        ("authorization", text(), "The value of that header."),
        ("backlog_age", duration(), "How long a file may wait. Default 15m."),
        ("reject_percent", number(), "Of the last 15 minutes' records. Default 5."),
        ("incomplete_percent", number(), "Of the stitches that have ended in that time. Default 5."),
        ("lookup_age", duration(), "How old a segment may be. Default 7d."),
    ])
}
