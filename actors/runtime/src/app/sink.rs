//! An entry of `sinks`.

use std::path::Path;

use jiff::tz::TimeZone;
use millrace_config::{Fields, Node};
use millrace_formats::{OutputFormat, Schema};
use millrace_operators::{GraphBuilder, Sink, Trailer};

use super::FileName;
use crate::supervisor::Policy;

/// The sink that every app has, for its rejects.
pub(crate) const REJECTED: &str = "rejected";
const FILE_OPTIONS: [&str; 6] = ["format", "compression", "directory", "name", "first_sequence", "trailer"];
const MAX_SEQUENCE: usize = 1 << 60;

pub(crate) struct SinkPlan {
    pub(crate) name: String,
    pub(crate) schema: Schema,
    pub(crate) format: OutputFormat,
    pub(crate) trailer: Option<Trailer>,
    /// Whether any of its rows are records of the input, not of windows or of the ledger.
    pub(crate) has_records: bool,
    /// As the app file has it.
    pub(crate) directory: Option<String>,
    /// A sink that discards its rows has none.
    pub(crate) file_name: Option<FileName>,
    pub(crate) first_sequence: u64,
    /// Its `directory` and `name` as they are written, by which it is known after a rename.
    pub(crate) series: String,
    /// Takes the place of what `supervision` says.
    pub(super) max_retries: Option<usize>,
}

fn read_discard(node: &Node, options: Fields) -> Option<bool> {
    let discards = node.boolean()?;
    for (name, node) in FILE_OPTIONS.iter().filter(|_| discards).filter_map(|name| Some((name, options.get(name)?))) {
        node.problem(format!("this sink writes no files, so `{name}` does not apply"), "");
    }
    Some(discards)
}

impl SinkPlan {
    pub(super) fn read(name: &Node, node: &Node, zone: &TimeZone, graph: &mut GraphBuilder) -> Option<Self> {
        if name.is(REJECTED) {
            name.problem(format!("`{REJECTED}` is where rejected records go"), "give this sink another name");
        }
        let options = node.fields(&[&["from", "where", "columns", "discard", "retry"][..], &FILE_OPTIONS].concat())?;
        let (format, directory) = (OutputFormat::read(options, zone), options.optional("directory", Node::string));
        let discards = options.or("discard", false, |node| read_discard(node, options));
        let max_retries = options.optional("retry", Policy::read_retry);
        let place = options.get("columns").unwrap_or(name);
        let Sink { name, schema, file_fields } = graph.sink(name, options, format.clone().unwrap_or_default())?;
        let format = format?;
        format.check(&schema, false, place);
        let trailer = options.optional("trailer", |list| {
            Trailer::read(list, &schema, zone).filter(|trailer| format.check(&trailer.schema, true, list).is_some())
        });
        let group = (graph.groups_by_file_name() && !file_fields.is_empty()).then_some("group");
        let values: Vec<&str> = ["stem", "input", "source"]
            .into_iter()
            .chain(group)
            .chain(file_fields.iter().map(String::as_str))
            .collect();
        let file_name = options.or("name", FileName::usual(&format.extension()), |node| {
            match format.is_misnamed(node.text()?) {
                true => {
                    node.refuse("this ending says that the file is packed in a way that it is not", "set `compression`")
                }
                false => FileName::read(node, &name, &values),
            }
        })?;
        let first_sequence = options.or("first_sequence", 1, |node| match file_name.has_sequence() {
            true => node.count(0..=MAX_SEQUENCE),
            false => node.refuse("this sink's `name` has no `{sequence}`", ""),
        });
        Some(Self {
            name,
            schema,
            format,
            trailer: trailer?,
            has_records: !file_fields.is_empty(),
            directory: directory?,
            file_name: Some(file_name).filter(|_| discards == Some(false)),
            first_sequence: first_sequence? as u64,
            series: ["directory", "name"]
                .map(|option| options.get(option).and_then(Node::text).unwrap_or_default())
                .join("\0"),
            max_retries: max_retries?,
        })
    }

    pub(crate) fn has_sequence(&self) -> bool {
        self.file_name.as_ref().is_some_and(FileName::has_sequence)
    }

    /// Whether the two would write files of the same name.
    pub(super) fn collides_with(&self, other: &Self, base: &Path) -> bool {
        let directories = self.directory.as_ref().zip(other.directory.as_ref());
        self.file_name == other.file_name
            && directories.is_some_and(|(mine, its)| super::same_path(&base.join(mine), &base.join(its)))
    }
}
