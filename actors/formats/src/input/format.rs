//! What an input format implements, and the handle through which everything else uses it.

use std::fmt::Debug;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use encoding_rs::Encoding;
use millrace_config::{DynEq, Fields, Kind, Mistake, Opt, Registered};

use super::config::{RecordType, Role};
use super::decoder::Decoder;
use super::lines::{LineOptions, RecordRanges, whole_lines};
use super::margins::{FOOTER, Footer};
use crate::compression::strip_extension;
use crate::schema::field_options::{COLUMN, PATH};
use crate::{AvroInput, Compression, DecodeError, DecodingConfig, Field};

const MAX_SKIPPED_BYTES: usize = 1 << 30;

pub(crate) const SKIP_BYTES: Opt =
    Opt::new("skip_bytes", Kind::Number, "How many bytes to skip at the start of the file.").default("0");

pub(crate) fn read_skip_bytes(options: Fields) -> Option<usize> {
    options.value(SKIP_BYTES, |bytes| bytes.count(0..=MAX_SKIPPED_BYTES))
}

pub(crate) fn check_no_lengths(record_types: &[RecordType]) -> Result<(), Mistake> {
    match record_types.iter().any(|record_type| record_type.length.is_some()) {
        true => Err(Mistake::new("a record type's `length` is for the format `binary` without `record_length`", "")),
        false => Ok(()),
    }
}

/// An input format with the values of its options. The defaults suit a binary format whose records name their values.
pub(crate) trait DecodingFormat: DynEq + Debug + Send + Sync {
    fn decoder<'a>(&'a self, config: &'a DecodingConfig) -> Box<dyn Decoder + 'a>;

    /// The options that locate a field in this format, such as `column` or `path`.
    fn field_options(&self, role: Role) -> &'static [Opt];

    /// Whether every field has a column or an offset, so that `optional: false` can be enforced. In other formats, a
    /// value that a record leaves out is NULL.
    fn has_columns(&self, _: Role) -> bool {
        false
    }

    /// Whether the format itself finds the entries of a list and the members of a struct. Otherwise it gives such a
    /// value as JSON text.
    fn finds_members(&self, _: Role) -> bool {
        false
    }

    /// Checks that the format can read the last of these fields. The others come before it in the schema.
    fn check_last_field(&self, _: &[Field], _: Role) -> Result<(), Mistake> {
        Ok(())
    }

    /// Checks what concerns all record types together.
    fn check_record_types(&self, record_types: &[RecordType]) -> Result<(), Mistake> {
        check_no_lengths(record_types)
    }

    /// Sets whatever depends on all fields of a schema together.
    fn complete_fields(&self, _: &mut [Field], _: Role) {}

    /// Whether the header and the trailer are read from [`Decoder::envelope`]. Otherwise they are records.
    fn has_envelope(&self) -> bool {
        false
    }

    /// The field that tells a record's type if the app has no `record_type`.
    fn default_discriminator(&self) -> Option<Field> {
        None
    }

    /// Every value that this discriminator can have, if the format knows them all.
    fn type_names(&self, _: &Field) -> Option<Vec<Arc<str>>> {
        None
    }

    /// The encoding from which the whole input is converted to UTF-8 before the decoder sees it.
    fn encoding(&self) -> Option<&'static Encoding> {
        None
    }

    /// Whether the decoder gets an input that looks like an archive, such as zip or tar. Otherwise that fails the file.
    fn accepts_archives(&self) -> bool {
        false
    }

    /// Turns the whole input into the bytes that the decoder reads.
    fn convert<'a>(&self, input: Box<dyn Read + 'a>) -> Result<Box<dyn Read + 'a>, DecodeError> {
        Ok(input)
    }

    /// For a format that can have title lines and a footer.
    fn line_options(&self) -> Option<&LineOptions> {
        None
    }

    /// Whether a record is text that line ends before or after it do not change.
    fn is_text(&self) -> bool {
        self.records_in(&[], true).is_some()
    }

    /// Whether no record can be read until the input has ended. Streams and growing files cannot have such a format.
    fn needs_whole_file(&self) -> bool {
        false
    }

    fn as_avro(&self) -> Option<&AvroInput> {
        None
    }

    /// Implements [`InputFormat::records_in`] for a text of whole lines. `None` means that the format has no lines, so its
    /// files cannot be `growing`.
    fn records_in<'a>(&'a self, _text: &'a [u8], _is_settled: bool) -> Option<RecordRanges<'a>> {
        None
    }
}

/// An entry of the registry of input formats.
#[derive(Clone, Copy)]
pub(crate) struct InputEntry {
    pub(crate) name: &'static str,
    pub(crate) help: &'static str,
    pub(crate) options: &'static [Opt],
    /// The usual extensions of its files, which [`InputFormat::stem`] removes.
    pub(crate) extensions: &'static [&'static str],
    pub(crate) signature: Option<Signature>,
    pub(crate) read: ReadOptions,
}

/// Reads a format's options. A file that they name is relative to the directory.
type ReadOptions = fn(Fields, &Path) -> Option<Arc<dyn DecodingFormat>>;

/// Lets `millrace init` recognise a format for which it cannot draft a schema.
#[derive(Clone, Copy)]
pub(crate) struct Signature {
    /// What a file of the format starts with.
    pub(crate) start: &'static [u8],
    /// What the user is told in place of a draft.
    pub(crate) advice: &'static str,
}

impl InputEntry {
    /// For a format that has no extension of its own.
    pub(crate) const GENERAL_EXTENSIONS: &[&str] = &["txt", "log", "dat"];

    pub(crate) fn with(&self, decoding: Arc<dyn DecodingFormat>) -> InputFormat {
        InputFormat { name: self.name, extensions: self.extensions, decoding }
    }
}

impl Registered for InputEntry {
    fn option(&self) -> Opt {
        Opt::new(self.name, Kind::Map(self.options), self.help)
    }
}

/// The `format` of a source or a segment.
#[derive(Clone, Debug)]
pub struct InputFormat {
    name: &'static str,
    extensions: &'static [&'static str],
    pub(crate) decoding: Arc<dyn DecodingFormat>,
}

impl PartialEq for InputFormat {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && (*self.decoding).dyn_eq(&*other.decoding)
    }
}

impl InputFormat {
    /// Checks that the last of these fields has only options that the format supports, and that it can be read.
    pub(crate) fn check_last_field(&self, fields: &[Field], role: Role) -> Result<(), Mistake> {
        let field = &fields[fields.len() - 1];
        let known = self.decoding.field_options(role);
        self.check_options(field, known)?;
        if field.input.is_required && !self.decoding.has_columns(role) {
            return Err(self.misfit("optional: false", "to reject records without a value, add `not null` to the type"));
        } else if field.input.is_optional && known.is_empty() {
            return Err(self.misfit("optional", "the field is the whole record, so it cannot be missing"));
        }
        match self.decoding.finds_members(role) {
            true => self.check_members(field, known)?,
            false => self.check_members(field, &[PATH, COLUMN])?,
        }
        self.decoding.check_last_field(fields, role)
    }

    fn misfit(&self, option: &str, help: &str) -> Mistake {
        Mistake::new(format!("`{option}` does not go with the format `{}`", self.name), help)
    }

    fn check_options(&self, field: &Field, known: &[Opt]) -> Result<(), Mistake> {
        let known = Vec::from_iter(known.iter().map(|option| option.name));
        match field.input.format_specific().find(|option| !known.contains(option)) {
            Some(option) if known.is_empty() => Err(self.misfit(option, "")),
            Some(option) => Err(self.misfit(option, &format!("here a field may have: {}", known.join(", ")))),
            None => Ok(()),
        }
    }

    fn check_members(&self, field: &Field, known: &[Opt]) -> Result<(), Mistake> {
        let is_json = !self.decoding.finds_members(Role::Data);
        if !is_json && field.ty.entry().is_some_and(|entry| entry.entry().is_some()) {
            return Err(self.misfit("list(list)", "give the outer list `fields`, and make the inner list one of them"));
        }
        field.members().iter().try_for_each(|member| {
            self.check_options(member, known)?;
            if member.input.is_required {
                return Err(self.misfit("optional: false", "to require a member, add `not null` to its type"));
            } else if is_json {
                crate::json::path::steps_of(member)?;
            }
            self.check_members(member, known)
        })
    }

    /// The name of the format, or of its option, that works only on whole files.
    pub fn whole_file_feature(&self) -> Option<&'static str> {
        match self.decoding.line_options() {
            _ if self.decoding.needs_whole_file() => Some(self.name),
            Some(LineOptions { footer: Some(_), .. }) => Some(FOOTER.name),
            Some(LineOptions { finds_header: true, .. }) => Some("skip_lines: auto"),
            _ => None,
        }
    }

    /// A source of messages must convert each one with the result, before it frames the message.
    pub fn as_avro(&self) -> Option<&AvroInput> {
        self.decoding.as_avro()
    }

    /// Whether the format takes the option `footer`, and the app has not set it.
    pub fn could_have_footer(&self) -> bool {
        self.decoding.line_options().is_some_and(|lines| lines.footer.is_none())
    }

    /// Whether a file fails without the text of its footer, so that none can be cut short unnoticed.
    pub fn has_footer_text(&self) -> bool {
        self.decoding.line_options().is_some_and(|lines| matches!(lines.footer, Some(Footer::From(_))))
    }

    /// The extension that every file of the format has. Formats that can be streamed have no fixed one.
    pub fn fixed_extension(&self) -> Option<&'static str> {
        self.extensions.first().copied().filter(|_| self.decoding.needs_whole_file())
    }

    /// Whether a person can write a record of this format in an editor.
    pub fn is_text(&self) -> bool {
        self.decoding.is_text()
    }

    pub(crate) fn has_lines(&self) -> bool {
        self.records_in(&[], true).is_some()
    }

    /// Whether a file of this format can be read while lines are added to it.
    pub fn can_grow(&self) -> bool {
        self.decoding.encoding().is_none_or(Encoding::is_ascii_compatible) && self.has_lines()
    }

    /// Where each whole record lies in the `start` of a file, including its line end. `is_settled` says that no more
    /// bytes will follow, so an open quote will never close. `None` for a format without lines.
    pub fn records_in<'a>(
        &'a self,
        start: &'a [u8],
        is_settled: bool,
    ) -> Option<Box<dyn Iterator<Item = Range<usize>> + 'a>> {
        self.decoding.records_in(whole_lines(start, is_settled), is_settled)
    }

    /// A file's name without the extensions of its compression and its format.
    pub fn stem<'a>(&self, name: &'a str) -> &'a str {
        let name = match Compression::of_name(name) {
            Compression::None => name,
            compression => strip_extension(name, compression.extension()).unwrap_or(name),
        };
        self.extensions.iter().find_map(|extension| strip_extension(name, extension)).unwrap_or(name)
    }
}
