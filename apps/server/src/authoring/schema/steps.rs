//! Steps and contexts.

use serde_json::Value;

use super::formats;
use super::kinds::{Options, choice, defined, duration, list, map, named, number, one_or_more, text, text_or, texts};

pub(super) fn context() -> Value {
    let groups = map(vec![
        ("by", texts(), "The fields by which records go to groups."),
        ("count", number(), "How many groups there are then."),
        ("by_value", text(), "An expression that gives a group's name."),
        ("names", texts(), "Those names."),
        ("by_file_name", text(), "A pattern that captures the group from a file's name."),
        ("chains", named(number()), "The number of chains for each captured value."),
    ]);
    map(vec![
        ("groups", groups, "How its work is shared."),
        ("steps", list(defined("step")), "Stateful and stateless ones."),
    ])
}

pub(super) fn step() -> Value {
    let wiring = vec![
        ("name", text(), "What `from` calls it. A stateful step needs one."),
        ("from", texts(), "The streams that it reads. By default the one above."),
        ("was", text(), "The name under which its state was stored."),
    ];
    map([wiring, stateless(), stateful()].concat())
}

fn when() -> (&'static str, Value, &'static str) {
    ("when", text(), "A condition.")
}

fn keyed() -> Options {
    vec![
        ("key", texts(), "What state is kept by."),
        ("time", text(), "The event time."),
        ("keep", duration(), "How long a key is remembered."),
    ]
}

fn stateless() -> Options {
    let otherwise = || ("else", text(), "A stream for the records that are left.");
    let renamed = || one_or_more(text_or(named(text())));
    let lookup = map(vec![
        ("store", text(), "SEGMENT.STORE"),
        ("key", texts(), "An expression for each part of the store's key."),
        ("at", text(), "The time at which the row must be valid."),
        when(),
        ("values", renamed(), "Which of the store's values to add."),
        ("defaults", named(text()), "Expressions for a miss."),
        ("found", text(), "A bool field that tells whether there was a row."),
        ("reject_as", text(), "Rejects a miss, for this reason."),
    ]);
    let split = map(vec![
        ("by", text(), "An expression whose values the streams list."),
        ("streams", one_or_more(named(texts())), "A record goes to the first that wants it."),
        otherwise(),
    ]);
    let explode = map(vec![
        ("of", texts(), "The text that holds the list."),
        ("separator", text(), "Between the elements. Without it the text is a JSON list."),
        ("into", defined("schema"), "The fields to add."),
        ("position", text(), "A field for the element's place."),
    ]);
    let meter = map(vec![
        ("name", text(), "Behind millrace_meter_."),
        ("value", text(), "count(*), count(x), sum(x) or last(x)."),
        ("labels", renamed(), "Fields, or `label: EXPRESSION`."),
        ("help", text(), "The metric's description."),
    ]);
    let custom = vec![("use", text(), "Its registered name."), ("inputs", texts(), "Expressions.")];
    vec![
        (
            "reject",
            map(vec![when(), ("reason", text(), "A name of your own.")]),
            "Rejects the records that meet a condition.",
        ),
        (
            "filter",
            text_or(map(vec![("where", text(), "A condition."), otherwise()])),
            "Keeps the records that meet it.",
        ),
        ("set", named(text()), "Adds or replaces fields. All entries see the incoming record."),
        ("lookup", lookup, "Adds a store's values as fields."),
        ("select", formats::columns(), "Keeps only these fields."),
        ("split", split, "Sends each record to one of several streams."),
        ("union", texts(), "Makes one stream of several, by field name."),
        ("explode", explode, "Gives a row for each element of a list."),
        (
            "punctuate",
            map(vec![when(), ("position", choice(&["before", "after"]), "Default after.")]),
            "Puts marks, for windows.",
        ),
        ("throttle", map(vec![("rate", number(), "Rows."), ("per", duration(), "Default 1s.")]), "Limits the rate."),
        ("meter", meter, "Feeds a Prometheus metric."),
        ("custom", map([custom, keyed()].concat()), "Runs your own Rust."),
    ]
}

fn window() -> (&'static str, Value, &'static str) {
    let options = vec![
        ("tumbling", text(), "A length, such as 1d, 1mo, 100 records or 1 file."),
        ("sliding", text(), "A length that is a multiple of `every`."),
        ("session", duration(), "The gap that ends a key's window."),
        ("every", text(), "How far a window slides."),
        ("time", text(), "The event time, or arrival()."),
        ("lateness", duration(), "How long a window waits behind the newest time."),
        ("idle", duration(), "All windows close when input has stopped for so long."),
        ("of", text(), "The value whose changes are counted."),
        ("delta", number(), "How far an int may move without a change."),
    ];
    ("window", map(options), "Which records belong together.")
}

fn stateful() -> Options {
    let by = || ("by", texts(), "The fields of the key.");
    let emit = || ("emit", choice(&["addition", "total"]), "What a further row holds.");
    let values = || ("values", named(text()), "Aggregate functions, by name.");
    let dedup = vec![
        ("duplicates", text(), "A stream for them, in place of the rejects."),
        ("mode", choice(&["exact", "bloom"]), "With bloom, some new records are rejected too."),
        ("expected_keys", number(), "For bloom: in one day."),
        ("false_positive_rate", number(), "For bloom."),
    ];
    let aggregate =
        vec![by(), window(), values(), emit(), ("keep", duration(), "How long a closed window's total is remembered.")];
    let join = vec![
        ("left", text(), "A stream."),
        ("right", text(), "Another."),
        ("on", texts(), "Fields of both."),
        ("type", choice(&["inner", "left", "right", "full"]), "Default inner."),
        window(),
    ];
    let stitch = vec![
        ("key", texts(), "The fields that the parts share."),
        ("time", text(), "The event time."),
        values(),
        ("complete", text(), "A condition on the key and the values."),
        ("timeout", duration(), "When an unfinished one is given out."),
        ("interim", duration(), "How often a long one gives a row."),
        ("idle", duration(), "All are given out when input has stopped for so long."),
        emit(),
    ];
    let running = map(vec![
        ("start", text(), "The value before a key's first record."),
        ("update", text(), "An expression, which may read before.NAME."),
        ("type", text(), "By default that of `start`."),
    ]);
    vec![
        ("dedup", map([keyed(), dedup].concat()), "Rejects repeats."),
        ("aggregate", map(aggregate), "Gives a row for each window and key."),
        (
            "sort",
            map(vec![by(), window(), ("order", texts(), "Expressions, each perhaps with DESC.")]),
            "Orders each window's records.",
        ),
        ("join", map(join), "Pairs the records of two streams within a window."),
        ("stitch", map(stitch), "Makes one record of the parts of a call."),
        (
            "running",
            map([keyed(), vec![("values", one_or_more(named(running)), "Updated in this order.")]].concat()),
            "Keeps values for each key.",
        ),
        ("delay", duration(), "Holds records back for so long."),
    ]
}
