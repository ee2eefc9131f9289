//! An entry of `sinks`.

use std::path::Path;
use std::time::Duration;

use arrow_array::ArrayRef;
use millrace_config::{Fields, Node};
use millrace_formats::{OutputFormat, Schema};
use millrace_operators::{GraphBuilder, Sink, Tally, Trailer};

use super::source::Setting;
use super::{Export, FileName, Outlet};
use crate::files::paths;
use crate::supervisor::Policy;

/// The sink that every app has, for its rejects.
pub(crate) const REJECTED: &str = "rejected";
const OPTIONS: [&str; 7] = ["from", "where", "columns", "discard", "retry", "export", "delivery"];
const FILE_OPTIONS: [&str; 8] =
    ["format", "compression", "name", "first_sequence", "trailer", "gather", "partition_by", "directory"];
const MAX_SEQUENCE: usize = 1 << 60;
const MAX_DATAGRAM_BYTES: usize = 65_507;
const DEFAULT_GATHER_AGE: Duration = Duration::from_secs(15 * 60);
const DEFAULT_GATHER_BYTES: usize = 256 << 20;
const MAX_GATHER_BYTES: usize = 16 << 30;

pub(crate) struct SinkPlan {
    pub(crate) name: String,
    pub(crate) schema: Schema,
    pub(crate) format: OutputFormat,
    pub(crate) trailer: Option<Trailer>,
    /// Whether any of its rows are records of the input, not of windows or of the ledger.
    pub(crate) has_records: bool,
    /// As the app file has it.
    pub(crate) directory: Option<String>,
    /// A sink that writes no files has none.
    pub(crate) file_name: Option<FileName>,
    pub(crate) first_sequence: u64,
    /// Its `directory` and `name` as they are written, by which it is known after a rename.
    pub(crate) series: String,
    pub(crate) gather: Option<Gather>,
    pub(crate) outlet: Option<Outlet>,
    /// Whether its outlet gets each batch at once, and not what has committed.
    pub(crate) is_immediate: bool,
    pub(crate) export: Option<Export>,
    /// Takes the place of what `supervision` says.
    pub(super) max_retries: Option<usize>,
}

/// A file is written with the first unit that reaches any of these.
#[derive(Clone, Copy)]
pub(crate) struct Gather {
    pub(crate) bytes: u64,
    pub(crate) rows: u64,
    pub(crate) age: Duration,
}

impl Gather {
    fn read(node: &Node) -> Option<Self> {
        let options = node.fields(&["size", "rows", "age"])?;
        let bytes = options.or("size", DEFAULT_GATHER_BYTES, |size| size.size(1..=MAX_GATHER_BYTES));
        let rows = options.or("rows", MAX_SEQUENCE, |rows| rows.count(1..=MAX_SEQUENCE));
        let age = options.or("age", DEFAULT_GATHER_AGE, Node::positive_duration);
        Some(Self { bytes: bytes? as u64, rows: rows? as u64, age: age? })
    }
}

/// The key that says where the rows go, or `files`. The options beside it must go with it.
fn read_kind(options: Fields) -> &'static str {
    let discard = (options.or("discard", false, Node::boolean) == Some(true)).then_some("discard");
    let mut kinds =
        Outlet::KINDS.into_iter().chain(["export"]).filter(|kind| options.get(kind).is_some()).chain(discard);
    let kind = kinds.next().unwrap_or("files");
    let fitting: &[&str] = match kind {
        "files" => &FILE_OPTIONS,
        "s3" => &FILE_OPTIONS[..FILE_OPTIONS.len() - 1],
        "tcp" | "udp" | "stdout" => &["format", "delivery"],
        "nats" => &["format"],
        _ => &[],
    };
    let unfit = FILE_OPTIONS.into_iter().chain(["delivery"]).filter(|name| !fitting.contains(name));
    for (name, node) in kinds.chain(unfit).filter_map(|name| Some((name, options.get(name)?))) {
        match (kind, name) {
            (_, "delivery") => node.problem("`delivery` is for `tcp`, `udp` and `stdout`", "remove it"),
            ("discard", _) => node.problem(format!("this sink writes no files, so `{name}` does not apply"), ""),
            _ => node.problem(format!("`{name}` does not go with `{kind}`"), "remove it"),
        }
    }
    kind
}

fn read_format(kind: &str, options: Fields, Setting { zone, .. }: Setting) -> Option<OutputFormat> {
    match (kind, OutputFormat::read(options, zone)?) {
        ("postgres", _) => Some(OutputFormat::copy_text()),
        ("export", _) => Some(OutputFormat::arrow()),
        ("files" | "s3" | "discard", format) => Some(format),
        (_, format) if !format.can_stream() => options.get("format")?.refuse("this format is for whole files", ""),
        ("udp", format) => Some(format.in_rows_of(MAX_DATAGRAM_BYTES)),
        (_, format) => Some(format),
    }
}

fn read_file_name(options: Fields, sink: &Sink, format: &OutputFormat, has_groups: bool) -> Option<FileName> {
    let group = (has_groups && !sink.file_fields.is_empty()).then_some("group");
    let values =
        ["stem", "input", "source"].into_iter().chain(group).chain(sink.file_fields.iter().map(String::as_str));
    let (usual, values) = match options.get("gather") {
        // Its rows are from many inputs.
        Some(_) => (FileName::numbered(&format!("_{}.{}", sink.name, format.extension())), Vec::new()),
        None => (FileName::usual(&format.extension()), values.collect()),
    };
    options.or("name", usual, |node| match format.is_misnamed(node.text()?) {
        true => node.refuse("this ending says that the file is packed in a way that it is not", "set `compression`"),
        false => FileName::read(node, &sink.name, &values),
    })
}

impl SinkPlan {
    /// `output` is the app's, as its file spells it.
    pub(super) fn read(
        name: &Node,
        node: &Node,
        setting: Setting,
        output: &str,
        graph: &mut GraphBuilder,
    ) -> Option<Self> {
        if name.is(REJECTED) {
            name.problem(format!("`{REJECTED}` is where rejected records go"), "give this sink another name");
        }
        let options = node.fields(&[&OPTIONS[..], &FILE_OPTIONS, &Outlet::KINDS].concat())?;
        let kind = read_kind(options);
        let format = read_format(kind, options, setting);
        let directory = options.optional("directory", Node::string);
        let max_retries = options.optional("retry", Policy::read_retry);
        let gather = options.optional("gather", Gather::read);
        let is_immediate =
            options.or("delivery", false, |node| node.choice("choice", [("committed", false), ("immediate", true)]));
        let export = options.optional("export", Export::read);
        let place = options.get("columns").unwrap_or(name);
        let sink = graph.sink(name, options, format.clone().unwrap_or_default())?;
        // After a mistake above it, nothing may be known of its columns.
        sink.schema.fields.first()?;
        let outlet = match options.get(kind).filter(|_| Outlet::KINDS.contains(&kind)) {
            Some(node) => Outlet::read(kind, node, &sink, setting.directory).map(Some),
            None => Some(None),
        };
        let format = format?;
        let schema = &sink.schema;
        options.optional("partition_by", |columns| schema.read_fields(columns))?;
        format.check(schema, false, place);
        let trailer = options.optional("trailer", |list| {
            Trailer::read(list, schema, setting.zone)
                .filter(|trailer| format.check(&trailer.schema, true, list).is_some())
        });
        let file_name = match kind {
            "files" | "s3" => Some(read_file_name(options, &sink, &format, graph.groups_by_file_name())?),
            "export" => Some(FileName::numbered(paths::EXPORT_ENDING)),
            _ => None,
        };
        let first_sequence = options.or("first_sequence", 1, |node| match file_name.as_ref()?.has_sequence() {
            true => node.count(0..=MAX_SEQUENCE),
            false => node.refuse("this sink's `name` has no `{sequence}`", ""),
        });
        let export = export?;
        Some(Self {
            format,
            trailer: trailer?,
            has_records: !sink.file_fields.is_empty(),
            directory: export.as_ref().map(|export| paths::export(output, &export.stream)).or(directory?),
            file_name,
            first_sequence: first_sequence? as u64,
            series: ["directory", "name"]
                .map(|option| options.get(option).and_then(Node::text).unwrap_or_default())
                .join("\0"),
            gather: gather?,
            outlet: outlet?,
            is_immediate: is_immediate?,
            export,
            max_retries: max_retries?,
            name: sink.name,
            schema: sink.schema,
        })
    }

    /// Makes it write plain files in the app's output directory, unless it discards.
    pub(super) fn keep_local(&mut self) {
        if matches!(self.outlet, Some(Outlet::Postgres(_))) {
            self.format = OutputFormat::default();
        }
        if self.outlet.take().is_some() && self.file_name.is_none() {
            self.file_name = Some(FileName::usual(&self.format.extension()));
        }
        self.directory = None;
        self.is_immediate = false;
        self.export = None;
    }

    /// Makes a local sink write each unit's rows as CSV, or else discard them. It still rejects what its format cannot hold.
    pub(crate) fn make_plain(&mut self, keeps_rows: bool) {
        self.file_name = keeps_rows.then(|| FileName::numbered(".csv"));
        (self.format, self.trailer, self.gather) = Default::default();
    }

    pub(crate) fn has_sequence(&self) -> bool {
        self.file_name.as_ref().is_some_and(FileName::has_sequence)
    }

    pub(crate) fn discards(&self) -> bool {
        self.file_name.is_none() && self.outlet.is_none()
    }

    /// Whether its rows go to a spool first, and are encoded when their files are known.
    pub(crate) fn spools(&self) -> bool {
        self.gather.is_some() || self.format.has_partitions()
    }

    /// The row that ends a file with these totals, or why it cannot be written.
    pub(crate) fn trailer_row(&self, tallies: &[Tally]) -> Result<Option<Vec<ArrayRef>>, String> {
        let Some(trailer) = &self.trailer else { return Ok(None) };
        let row = trailer.row(tallies).and_then(|row| match self.format.misfits(&trailer.schema, &row, 0..1).pop() {
            Some(misfit) => Err(misfit.detail),
            None => Ok(Some(row)),
        });
        row.map_err(|why| format!("the trailer of `{}` cannot be written: {why}", self.name))
    }

    pub(crate) fn columns(&self) -> String {
        Vec::from_iter(self.schema.fields.iter().map(|field| format!("{} {}", field.name, field.ty))).join(", ")
    }

    /// What its staged files are, where they are sent after the commit. It is stored with each.
    pub(crate) fn sent_as(&self) -> Option<String> {
        Some(match self.outlet.as_ref().filter(|_| !self.is_immediate)? {
            Outlet::S3(_) => "objects".to_owned(),
            Outlet::Postgres(_) => format!("table rows of {}", Vec::from_iter(self.schema.names()).join(", ")),
            outlet if outlet.takes_messages() => format!("{} messages", self.format.extension()),
            _ => format!("a {} stream of {}", self.format.extension(), Vec::from_iter(self.schema.names()).join(", ")),
        })
    }

    pub(super) fn shares_stream_with(&self, other: &Self) -> bool {
        let exports = self.export.as_ref().zip(other.export.as_ref());
        exports.is_some_and(|(mine, its)| mine.stream == its.stream)
            || self.outlet == Some(Outlet::Stdout) && self.outlet == other.outlet
    }

    /// Whether the two would write files of the same name.
    pub(super) fn collides_with(&self, other: &Self, base: &Path) -> bool {
        let directories = self.directory.as_ref().zip(other.directory.as_ref());
        let has_same_place = match (&self.outlet, &other.outlet) {
            (Some(Outlet::S3(mine)), Some(Outlet::S3(its))) => mine == its,
            _ => directories.is_some_and(|(mine, its)| super::same_path(&base.join(mine), &base.join(its))),
        };
        self.file_name == other.file_name && has_same_place
    }
}
