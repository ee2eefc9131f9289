//! What an output format implements, and the handle through which everything else uses it.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;

use arrow_array::ArrayRef;
use jiff::tz::TimeZone;
use millrace_config::{Fields, Kind, Mistake, Node, Opt, Registered};

use super::encoder::Encoder;
use super::partition::{Partition, Partitions};
use super::style::Style;
use crate::{Compression, Ends, Malformed, Placement, Schema, Summary, UnwritableEnd};

/// An output format with the values of its options.
pub(crate) trait EncodingFormat: Debug + Send + Sync {
    fn capabilities(&self) -> Capabilities;

    /// The `schema` has passed [`Self::check`]. `compression` is the sink's option, which matters only to a format
    /// that compresses itself.
    fn encoder(&self, schema: Schema, compression: Option<Compression>) -> Box<dyn Encoder>;

    /// Checks that the format can write these columns of a sink, or of its header or trailer.
    fn check(&self, _: &Schema, _is_summary: bool) -> Result<(), Mistake> {
        Ok(())
    }

    /// The mistakes in single columns, each with the column's position. They are reported before [`Self::check`].
    fn check_each(&self, _: &Schema, _is_summary: bool) -> Vec<(usize, Mistake)> {
        Vec::new()
    }

    /// Checks the columns of the header and the trailer together. Each has passed [`Self::check`].
    fn check_ends(&self, _: &Ends) -> Result<(), Mistake> {
        Ok(())
    }

    /// The schema that a reader needs for a row that stands alone. Only Avro has one.
    fn avro_schema(&self, _: &Schema) -> Option<String> {
        None
    }

    /// With `is_partial`, a NULL stands for a value that is not known yet.
    fn unwritable_ends(&self, ends: &Ends, _is_partial: bool) -> Option<UnwritableEnd> {
        ends.each().find_map(|(part, Summary { schema, values })| {
            let refused = self.encoder(schema.clone(), None).unwritable(values, &[0]).pop()?;
            Some(UnwritableEnd { part, why: refused.detail })
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Capabilities {
    pub(crate) extension: &'static str,
    /// Whether a reader can use the rows before the file has ended.
    pub(crate) can_stream: bool,
    /// Whether each row is followed by a line end that is not part of the row.
    pub(crate) has_lines: bool,
    /// Whether a file can have a `header` and a `trailer`: rows with other columns.
    pub(crate) has_ends: bool,
    /// Whether the encoder places the header and the trailer itself. Otherwise they are the first and the last row.
    pub(crate) encloses: bool,
    /// Whether the encoder must see all rows of a file before it writes any.
    pub(crate) measures: bool,
    /// Whether the encoder applies the option `timezone` itself.
    pub(crate) has_own_times: bool,
    /// Whether a column may have a `width`.
    pub(crate) has_widths: bool,
    /// Whether a column may have a `path` and the other options of a [`Placement`].
    pub(crate) has_paths: bool,
    /// Whether the encoder applies the sink's `compression` itself, inside the file.
    pub(crate) compresses_itself: bool,
    /// Whether [`Encoder::unwritable`] can return any row.
    pub(crate) can_refuse_rows: bool,
}

impl Capabilities {
    /// For a format that can be read only once its file is complete.
    pub(crate) const fn whole_file(extension: &'static str) -> Self {
        Self {
            extension,
            can_stream: false,
            has_lines: false,
            has_ends: false,
            encloses: false,
            measures: false,
            has_own_times: false,
            has_widths: false,
            has_paths: false,
            compresses_itself: false,
            can_refuse_rows: false,
        }
    }

    /// For text with one row on each line.
    pub(crate) const fn lines(extension: &'static str) -> Self {
        Self { can_stream: true, has_lines: true, has_ends: true, ..Self::whole_file(extension) }
    }
}

/// An entry of the registry of output formats.
#[derive(Clone, Copy)]
pub(crate) struct OutputEntry {
    pub(crate) name: &'static str,
    pub(crate) help: &'static str,
    /// Any option of [`Style`] in this list is read and applied without the format's help.
    pub(crate) options: &'static [Opt],
    pub(crate) read: fn(OutputOptions) -> Option<Arc<dyn EncodingFormat>>,
}

/// What [`OutputEntry::read`] is given.
#[derive(Clone, Copy)]
pub(crate) struct OutputOptions<'a> {
    pub(crate) options: Fields<'a>,
    /// The directory of the app file.
    pub(crate) directory: &'a Path,
    /// The app's time zone.
    pub(crate) zone: &'a TimeZone,
}

impl Registered for OutputEntry {
    fn option(&self) -> Opt {
        Opt::new(self.name, Kind::Map(self.options), self.help)
    }
}

/// How the rows of a sink become bytes.
#[derive(Clone, Debug)]
pub struct OutputFormat {
    pub(crate) encoding: Arc<dyn EncodingFormat>,
    pub(crate) style: Style,
    /// `None` if the sink does not have the option.
    pub(crate) compression: Option<Compression>,
    pub(crate) partitions: Partitions,
    pub(crate) max_row_bytes: Option<usize>,
}

impl OutputFormat {
    pub(crate) fn new(encoding: Arc<dyn EncodingFormat>) -> Self {
        Self {
            encoding,
            style: Style::default(),
            compression: None,
            partitions: Partitions::default(),
            max_row_bytes: None,
        }
    }

    /// Makes every row unwritable that takes more than so many bytes.
    #[must_use]
    pub fn with_max_row_bytes(self, bytes: usize) -> Self {
        Self { max_row_bytes: Some(bytes), ..self }
    }

    /// Checks that the format can write these columns of a sink, or of its header or trailer. `place` lists them.
    pub fn check(&self, schema: &Schema, is_summary: bool, place: &Node) -> Option<()> {
        let schema = &if is_summary { schema.clone() } else { schema.project(&self.partitions.stored(schema)) };
        let capabilities = self.encoding.capabilities();
        if schema.fields.is_empty() && self.has_partitions() {
            place.refuse("`partition_by` leaves no column for the files", "")
        } else if schema.fields.is_empty() && !self.partitions.omitted.is_empty() {
            place.refuse("`omit` leaves no column for the files", "")
        } else if is_summary && !capabilities.has_ends {
            place.refuse("this format has no header record and no trailer", "")
        } else if !is_summary && self.style.has_time_format_for_dates(schema) {
            place.refuse("`time_format` is for timestamps, and this sink has only dates", "write a date with `to_char`")
        } else if !capabilities.has_widths && schema.fields.iter().any(|field| field.fixed_width.width.is_some()) {
            place.refuse("`width` is for the format `fixed`", "")
        } else if !capabilities.has_paths && schema.fields.iter().any(|field| field.placement != Placement::default()) {
            place.refuse(
                "`path`, `as`, `implied_decimals`, `format` and `members` are for the formats `ber` and `xml`",
                "",
            )
        } else {
            let mistakes = self.encoding.check_each(schema, is_summary);
            for (at, mistake) in &mistakes {
                entry_named(place, &schema.fields[*at].name).problem(&mistake.message, &mistake.help);
            }
            if mistakes.is_empty() { place.accept(self.encoding.check(schema, is_summary)) } else { None }
        }
    }

    /// Checks the header and the trailer together. `constants` has NULL for each value that differs between files.
    pub fn check_ends(&self, constants: &Ends, place: &Node) -> Option<()> {
        let constants = self.styled(constants);
        place.accept(self.encoding.check_ends(&constants))?;
        match self.encoding.unwritable_ends(&constants, true) {
            Some(UnwritableEnd { part, why }) => place.refuse(format!("the {part} cannot be written: {why}"), ""),
            None => Some(()),
        }
    }

    pub fn unwritable_ends(&self, ends: &Ends) -> Option<UnwritableEnd> {
        self.encoding.unwritable_ends(&self.styled(ends), false)
    }

    pub(super) fn styled(&self, ends: &Ends) -> Ends {
        let styled = |Summary { schema, values }: &Summary| Summary {
            schema: self.style.schema(schema),
            values: self.style.columns(schema, values, &[0]),
        };
        Ends { header: ends.header.as_ref().map(styled), trailer: ends.trailer.as_ref().map(styled) }
    }

    /// Whether a file needs its header and its trailer before its first row.
    pub fn encloses(&self) -> bool {
        self.encoding.capabilities().encloses
    }

    /// Whether a file's rows must be measured before they are encoded.
    pub fn measures(&self) -> bool {
        self.encoding.capabilities().measures
    }

    /// The compression of the file as a whole.
    pub(super) fn file_compression(&self) -> Compression {
        self.compression.filter(|_| !self.encoding.capabilities().compresses_itself).unwrap_or(Compression::None)
    }

    /// The extension of a file, including that of its compression: `csv.gz`.
    pub fn extension(&self) -> String {
        let own = self.encoding.capabilities().extension;
        format!("{own}.{}", self.file_compression().extension()).trim_end_matches('.').to_owned()
    }

    /// Whether this file name suggests a compression that the file will not have.
    pub fn is_misnamed(&self, name: &str) -> bool {
        let suggested = Compression::of_name(name);
        suggested != Compression::None && suggested != self.file_compression()
    }

    /// Whether any row can be unwritable.
    pub fn has_limits(&self) -> bool {
        self.has_partitions() || self.max_row_bytes.is_some() || self.encoding.capabilities().can_refuse_rows
    }

    /// The rows that cannot be written as they are, in order. A value is never cut to fit.
    pub fn unwritable_rows(
        &self,
        schema: &Schema,
        columns: &[ArrayRef],
        rows: impl Iterator<Item = usize>,
    ) -> Vec<Malformed> {
        if !self.has_limits() {
            return Vec::new();
        }
        let mut rows = Vec::from_iter(rows);
        let mut unwritable = self.refused_by_encoder(schema, columns, &rows);
        rows.retain(|row| unwritable.binary_search_by_key(row, |refused| refused.row).is_err());
        if self.has_partitions() {
            unwritable.extend(self.partitions.unwritable(schema, columns, &rows));
        } else if let Some(most) = self.max_row_bytes {
            self.each_row(schema, columns, &rows, |row, bytes| {
                let detail = || format!("the row has {} bytes, and one message may have {most}", bytes.len());
                unwritable.extend((bytes.len() > most).then(|| Malformed { row, detail: detail() }));
            });
        }
        unwritable.sort_by_key(|refused| refused.row);
        unwritable
    }

    fn refused_by_encoder(&self, schema: &Schema, columns: &[ArrayRef], rows: &[usize]) -> Vec<Malformed> {
        if !self.encoding.capabilities().can_refuse_rows {
            return Vec::new();
        }
        let stored = self.partitions.stored(schema);
        let schema = schema.project(&stored);
        self.encoder(&schema).unwritable(&self.style.columns(&schema, &project(columns, &stored), rows), rows)
    }

    pub(super) fn encoder(&self, schema: &Schema) -> Box<dyn Encoder> {
        self.encoding.encoder(self.style.schema(schema), self.compression)
    }

    /// Appends these rows to `out`, without a header and without compression.
    pub fn encode_rows(&self, schema: &Schema, columns: &[ArrayRef], rows: &[usize], out: &mut Vec<u8>) {
        self.encoder(schema).encode(&self.style.columns(schema, columns, rows), rows, out);
    }

    /// Encodes each row by itself, and calls `visit` with its position and its bytes.
    pub fn each_row(&self, schema: &Schema, columns: &[ArrayRef], rows: &[usize], mut visit: impl FnMut(usize, &[u8])) {
        let stored = self.partitions.stored(schema);
        let schema = schema.project(&stored);
        let mut encoder = self.encoder(&schema);
        let columns = self.style.columns(&schema, &project(columns, &stored), rows);
        let mut out = Vec::new();
        for row in rows {
            out.clear();
            encoder.encode_message(&columns, *row, &mut out);
            visit(*row, &out);
        }
    }

    /// What comes before the first row.
    pub fn preamble(&self, schema: &Schema) -> Vec<u8> {
        let mut out = Vec::new();
        self.encoder(&schema.project(&self.partitions.stored(schema))).begin(&mut out);
        out
    }

    /// The schema of the records that [`Self::each_row`] gives, if the format is Avro.
    pub fn avro_schema(&self, schema: &Schema) -> Option<String> {
        self.encoding.avro_schema(&schema.project(&self.partitions.stored(schema)))
    }

    /// Whether each row can be a message of its own.
    pub fn has_messages(&self) -> bool {
        self.can_stream() || self.encoding.avro_schema(&Schema::default()).is_some()
    }

    /// Whether a reader can use the rows before the file has ended.
    pub fn can_stream(&self) -> bool {
        self.encoding.capabilities().can_stream
    }

    /// Whether each row is followed by a line end that is not part of the row.
    pub fn has_lines(&self) -> bool {
        self.encoding.capabilities().has_lines
    }

    pub fn has_partitions(&self) -> bool {
        !self.partitions.is_empty()
    }

    /// The columns of `partition_by`.
    pub fn partition_columns(&self) -> &[String] {
        &self.partitions.columns
    }

    /// Those of them whose values are in the file's name, and make no folder.
    pub fn named_partition_columns(&self) -> &[String] {
        &self.partitions.named
    }

    #[must_use]
    pub fn with_named_partitions(mut self, is_named: impl Fn(&str) -> bool) -> Self {
        self.partitions.named = self.partitions.columns.iter().filter(|column| is_named(column)).cloned().collect();
        self
    }

    /// The rows of each partition, by a path such as `day=2026-03-01/`. Without `partition_by` the path is empty.
    pub fn partitions(
        &self,
        schema: &Schema,
        columns: &[ArrayRef],
        rows: impl Iterator<Item = usize>,
    ) -> BTreeMap<String, Vec<usize>> {
        self.partitions.group(schema, columns, rows)
    }

    /// `path` is a key of [`Self::partitions`].
    pub fn partition(&self, path: &str) -> Partition {
        self.partitions.partition(path)
    }
}

/// The entry of a list of columns that has this name. It is `place` itself if that is no such list.
fn entry_named<'a>(place: &'a Node, name: &str) -> &'a Node {
    let has_name = |entry: &&Node| match entry.is_map() {
        true => entry.entries().is_some_and(|entries| entries.iter().any(|(key, _)| key.is(name))),
        false => entry.is(name),
    };
    place.one_or_more().and_then(|entries| entries.iter().find(has_name)).unwrap_or(place)
}

pub(super) fn project(columns: &[ArrayRef], positions: &[usize]) -> Vec<ArrayRef> {
    positions.iter().map(|at| columns[*at].clone()).collect()
}
