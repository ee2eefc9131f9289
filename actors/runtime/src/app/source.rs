//! An entry of `sources`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use millrace_config::Node;
use millrace_formats::{Format, Schema};
use millrace_operators::{GraphBuilder, StreamId, read_pattern};
use regex::Regex;

const DEFAULT_SETTLE: Duration = Duration::from_secs(5);

pub(crate) struct Source {
    pub(crate) name: String,
    pub(crate) stream: StreamId,
    pub(crate) directory: PathBuf,
    pub(crate) archive: PathBuf,
    /// Without one, every name matches.
    pattern: Option<Regex>,
    /// How long a file must stay unchanged before it is taken.
    pub(crate) settle: Duration,
    pub(crate) format: Format,
    pub(crate) schema: Schema,
}

impl Source {
    pub(super) fn read(name: &Node, node: &Node, app_directory: &Path, graph: &mut GraphBuilder) -> Option<Self> {
        let options = node.fields(&["files", "format", "schema"]);
        let schema = options.and_then(|options| options.required("schema")).and_then(Schema::read);
        let stream = graph.source(name, schema.clone());
        let format = options?.or("format", Format::default(), Format::read);
        let files = options?.required("files")?.fields(&["directory", "pattern", "settle", "archive"])?;
        let directory = files.required("directory").and_then(Node::text).map(|path| app_directory.join(path));
        let archive = files.optional("archive", |node| match app_directory.join(node.text()?) {
            path if directory.as_ref().is_some_and(|input| super::same_path(input, &path)) => {
                node.refuse("archived files would be taken again", "name another directory than the input's")
            }
            path => Some(path),
        });
        let pattern = files.optional("pattern", read_pattern);
        let settle = files.or("settle", DEFAULT_SETTLE, Node::duration);
        Some(Self {
            name: name.name()?.to_owned(),
            stream,
            archive: archive?.unwrap_or(directory.as_ref()?.join("archive")),
            directory: directory?,
            pattern: pattern?,
            settle: settle?,
            format: format?,
            schema: schema?,
        })
    }

    pub(crate) fn wants(&self, name: &OsStr) -> bool {
        let name = name.to_string_lossy();
        !name.starts_with('.') && self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(&name))
    }

    pub(crate) fn shares_directory_with(&self, other: &Self) -> bool {
        super::same_path(&self.directory, &other.directory)
    }

    pub(super) fn takes_the_same_files(&self, other: &Self) -> bool {
        let patterns = self.pattern.as_ref().zip(other.pattern.as_ref());
        self.shares_directory_with(other) && patterns.is_none_or(|(mine, its)| mine.as_str() == its.as_str())
    }
}
