//! Sources and sinks.

use serde_json::Value;

use super::formats;
use super::kinds::{Options, choice, duration, flag, map, named, number, one_or_more, size, text, text_or, texts};

fn secret() -> Value {
    text_or(map(vec![("file", text(), "It is read for each connection.")]))
}

fn timeout() -> (&'static str, Value, &'static str) {
    ("timeout", duration(), "How long the other side may take.")
}

pub(super) fn retry() -> (&'static str, Value, &'static str) {
    ("retry", map(vec![("max", number(), "By default there is no limit.")]), "How often a paused app tries again.")
}

pub(super) fn database() -> Options {
    vec![
        ("url", text(), "postgres://USER@HOST/DATABASE"),
        ("password", secret(), "Write ${NAME}, or name a file."),
        timeout(),
    ]
}

fn bucket() -> Options {
    vec![
        ("url", text(), "s3://BUCKET/FOLDER"),
        ("endpoint", text(), "For a store other than Amazon's."),
        ("region", text(), "Default AWS_REGION."),
        ("access_key", secret(), "Default AWS_ACCESS_KEY_ID."),
        ("secret_key", secret(), "Default AWS_SECRET_ACCESS_KEY."),
        ("instance_role", flag(), "Use the role of the machine, container or pod."),
        timeout(),
    ]
}

fn puts() -> Options {
    vec![
        ("conditional_put", flag(), "Have the store refuse a key that is taken. Default true."),
        ("checksum", flag(), "Send each object's SHA-256, as Object Lock requires. Default true."),
    ]
}

fn broker() -> Options {
    vec![
        ("url", texts(), "nats://HOST:PORT, or tls://"),
        ("user", text(), "With a password."),
        ("password", secret(), "Write ${NAME}, or name a file."),
        ("token", secret(), "In place of user and password."),
        ("credentials", secret(), "The content of a .creds file."),
        ("subject", text(), "To publish to, or to filter by."),
        timeout(),
    ]
}

fn listen() -> (&'static str, Value, &'static str) {
    ("listen", text(), "A port on 127.0.0.1, or an address with a port.")
}

fn connect() -> (&'static str, Value, &'static str) {
    ("connect", text(), "HOST:PORT")
}

fn pattern() -> (&'static str, Value, &'static str) {
    ("pattern", text(), "A regular expression that a name must match.")
}

fn duplicates() -> (&'static str, Value, &'static str) {
    ("duplicates", choice(&["content", "name", "none"]), "What makes a file a duplicate.")
}

fn duplicate_scope() -> (&'static str, Value, &'static str) {
    ("duplicate_scope", choice(&["app", "source"]), "Whose files a file is compared with.")
}

fn files() -> Value {
    let archive = map(vec![
        ("directory", text(), "By default archive, in the input directory."),
        ("by_day", flag(), "A folder for each day."),
        ("keep", duration(), "Older days are deleted."),
    ]);
    map(vec![
        ("directory", texts(), "Where they land."),
        ("recursive", flag(), "Look in nested directories too."),
        pattern(),
        ("settle", duration(), "How long a file must stay unchanged. Default 5s."),
        ("marker", text(), "A file is ready once this one is beside it, such as '{name}.done'."),
        ("order", text_or(choice(&["name", "time"])), "Or a capture, such as file.number."),
        ("priority", number(), "Files of a higher one go first."),
        ("poll", duration(), "The time between two looks."),
        ("read_only", flag(), "Move nothing."),
        ("growing", flag(), "Read lines as they are added."),
        duplicates(),
        duplicate_scope(),
        ("archive", text_or(archive), "Where committed files go."),
    ])
}

fn inlets() -> Options {
    let max_record = || ("max_record", size(), "Default 1MiB.");
    let poll = vec![
        ("query", text(), "Its columns are named like the fields."),
        ("rising", text(), "A column whose values rise."),
        ("after", text(), "The value above which a new source starts."),
        ("every", duration(), "The rest between two polls. Default 1s."),
        ("per_unit", number(), "Rows. Default 100000."),
    ];
    let subscription = vec![
        ("stream", text(), "It must exist."),
        ("consumer", text(), "A durable one. Default millrace-<app>."),
        ("ack_wait", duration(), "When it delivers again. Default 30s."),
    ];
    let beacon = map(vec![
        ("count", number(), "Over all runs."),
        ("period", duration(), "From one record to the next."),
        ("per_unit", number(), "Default 100000."),
        ("one_by_one", flag(), "Each record goes to the next chain."),
    ]);
    vec![
        ("files", files(), "Files in a directory."),
        (
            "tcp",
            map(vec![listen(), connect(), ("max_connections", number(), "Default 256."), max_record()]),
            "A TCP socket.",
        ),
        ("udp", map(vec![listen()]), "Datagrams."),
        ("stdin", map(vec![max_record()]), "Standard input."),
        ("http", map(vec![("max_body", size(), "Default 256MiB.")]), "Bodies that are posted to the admin API."),
        (
            "import",
            map(vec![("stream", text(), "Its name."), ("where", text(), "A condition.")]),
            "What another app exports.",
        ),
        ("postgres", map([database(), poll].concat()), "A query that is polled."),
        (
            "s3",
            map([
                bucket(),
                vec![
                    pattern(),
                    ("every", duration(), "Between two listings. Default 10s."),
                    duplicates(),
                    duplicate_scope(),
                ],
            ]
            .concat()),
            "Objects in a bucket.",
        ),
        ("nats", map([broker(), subscription].concat()), "A JetStream stream."),
        ("beacon", beacon, "Made-up records."),
    ]
}

pub(super) fn source() -> Value {
    let part = || map([vec![("when", texts(), "The types that mark its records.")], formats::shape()].concat());
    let total = map(vec![
        ("of", text(), "count(*), or a sum."),
        ("equals", text(), "An expression of the file's fields."),
        ("records", texts(), "The record types to take."),
        ("optional", flag(), "A file may lack the value."),
    ]);
    let wraps = map(vec![("after", number(), "The last number."), ("to", number(), "The first.")]);
    let sequence = map(vec![
        ("sender", text(), "An expression of the file's fields."),
        ("number", text(), "Another."),
        ("wraps", wraps, "Where the numbers start again."),
        ("repeats", choice(&["fail", "accept"]), "For a number that has come before."),
    ]);
    let cut = map(vec![("size", size(), "Default 4MiB."), ("age", duration(), "Default 1s.")]);
    let own = vec![
        ("records", named(part()), "Several record types, each a stream."),
        ("record_type", map(formats::place()), "Where a record's type stands."),
        ("header", part(), "A record that describes the file."),
        ("trailer", part(), "A record that ends it."),
        ("totals", one_or_more(total), "A file whose totals disagree fails."),
        ("max_rejects", text(), "A file with a higher share fails, such as 5%."),
        ("sequence", sequence, "How missing files are noticed."),
        ("silent_after", duration(), "Alerts when a sender sends nothing for so long."),
        ("cut", cut, "Where a stream's units end."),
        ("timezone", text(), "For its times without an offset."),
        ("repeated_hour", choice(&["first", "second", "reject"]), "For a local time that comes twice."),
        ("missing_hour", choice(&["forward", "backward", "reject"]), "For one that the clocks skip."),
    ];
    map([inlets(), formats::declaration(), own].concat())
}

pub(super) fn sink() -> Value {
    let gather = map(vec![
        ("size", size(), "Default 256MiB."),
        ("rows", number(), "No limit by default."),
        ("age", duration(), "Default 15m."),
    ]);
    let table =
        vec![("table", text(), "TABLE or SCHEMA.TABLE."), ("upsert", texts(), "The columns of a unique index.")];
    let export = map(vec![
        ("stream", text(), "Its name."),
        ("buffer", size(), "On disk. Default 1GiB."),
        ("when_full", choice(&["wait", "drop"]), "Default wait."),
    ]);
    map(vec![
        ("from", texts(), "The streams to write. By default the last step."),
        ("where", text(), "A condition."),
        ("columns", formats::columns(), "What to write. By default every field."),
        ("format", formats::output(), "Default csv."),
        ("compression", choice(&["none", "gzip", "zstd"]), "Default none."),
        ("trailer", formats::columns(), "A last row of constants, count(*) and sums."),
        ("directory", text(), "In place of out/<sink>."),
        ("name", text(), "Of its files, with {unit} or {sequence}."),
        ("first_sequence", number(), "Default 1."),
        ("gather", gather, "Many units in one file."),
        ("partition_by", texts(), "Columns that become folders."),
        ("tcp", map(vec![listen(), connect(), timeout()]), "A TCP socket."),
        ("udp", map(vec![connect()]), "A datagram for each row."),
        ("stdout", map(Vec::new()), "Standard output."),
        ("delivery", choice(&["committed", "immediate"]), "When a socket gets its rows."),
        ("postgres", map([database(), table].concat()), "A table."),
        ("s3", map([bucket(), puts()].concat()), "Objects in a bucket."),
        ("nats", map(broker()), "A message for each row."),
        ("export", export, "A stream for other apps."),
        ("discard", flag(), "Count the rows, and write nothing."),
        retry(),
    ])
}
