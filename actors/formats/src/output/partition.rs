//! A sink's `partition_by`: folders called `column=value`, as Hive, Spark and DuckDB read them.

use std::collections::BTreeMap;

use arrow_array::ArrayRef;
use millrace_config::{Node, all};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::value::Printer;
use crate::{Malformed, Schema};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
/// The longest name that file systems allow.
const MAX_FOLDER_BYTES: usize = 255;
/// The limit for all folders together. An object's key may have 1024 bytes, which include its prefix and its name.
const MAX_PATH_BYTES: usize = 600;

#[derive(Clone, Debug, Default)]
pub(crate) struct Partitions(Vec<String>);

impl Partitions {
    pub(crate) fn read(node: &Node) -> Option<Self> {
        all(node.one_or_more()?.iter().map(|column| column.name().map(str::to_owned))).map(Self)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The positions of the columns that are written to the files. The other columns are only in the names of the
    /// folders.
    pub(super) fn stored(&self, schema: &Schema) -> Vec<usize> {
        (0..schema.fields.len()).filter(|at| !self.0.contains(&schema.fields[*at].name)).collect()
    }

    /// Groups the rows by the path of their folder. A path ends in a slash, unless it is empty.
    pub(super) fn group(
        &self,
        schema: &Schema,
        columns: &[ArrayRef],
        rows: impl Iterator<Item = usize>,
    ) -> BTreeMap<String, Vec<usize>> {
        let printer = |name| schema.position(name).map(|at| (name, Printer::new(schema.fields[at].ty, &columns[at])));
        let mut printers = Vec::from_iter(self.0.iter().filter_map(|name| printer(name)));
        let mut groups = BTreeMap::<String, Vec<usize>>::new();
        let mut path = String::new();
        let mut value = Vec::new();
        for row in rows {
            path.clear();
            for (name, printer) in &mut printers {
                value.clear();
                printer.print(row, &mut value);
                path.extend([*name, "=", if printer.is_null(row) { NULL } else { "" }]);
                path.extend(percent_encode(&value, ESCAPED).chain(["/"]));
            }
            match groups.get_mut(&path) {
                Some(rows) => rows.push(row),
                None => drop(groups.insert(path.clone(), vec![row])),
            }
        }
        groups
    }

    pub(super) fn unwritable(&self, schema: &Schema, columns: &[ArrayRef], rows: &[usize]) -> Vec<Malformed> {
        let is_too_long =
            |path: &str| path.len() > MAX_PATH_BYTES || path.split('/').any(|folder| folder.len() > MAX_FOLDER_BYTES);
        let groups = self.group(schema, columns, rows.iter().copied()).into_iter();
        let detail = "a value of `partition_by` is too long for the name of a folder";
        let rows = groups.filter(|(path, _)| is_too_long(path)).flat_map(|(_, rows)| rows);
        rows.map(|row| Malformed { row, detail: detail.into() }).collect()
    }
}
