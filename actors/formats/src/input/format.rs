//! The `format` of a source or a segment, and the decoder that it stands for.

use std::path::Path;

use encoding_rs::Encoding;
use millrace_config::{Mistake, Node};

use crate::arrow::ArrowDecoder;
use crate::ber::{BerDecoder, BerOptions};
use crate::compression::strip_extension;
use crate::csv::{CsvDecoder, CsvOptions};
use crate::custom::{Adapter, CustomOptions};
use crate::fix::{FixDecoder, FixOptions};
use crate::fixed::{FixedDecoder, FixedOptions};
use crate::input::config::Role;
use crate::input::decoded::Decoder;
use crate::json::{JsonDecoder, JsonOptions};
use crate::name_value::{NameValueDecoder, NameValueOptions};
use crate::{Compression, Feed, Field};

const NAMES: [&str; 12] =
    ["csv", "fixed", "binary", "ber", "jsonl", "json", "name_value", "fix", "line", "block", "arrow", "custom"];

#[derive(Clone, Debug, PartialEq)]
pub struct Format {
    name: &'static str,
    kind: Kind,
}

#[derive(Clone, Debug, PartialEq)]
enum Kind {
    Csv(CsvOptions),
    Fixed(FixedOptions),
    Ber(BerOptions),
    Json(JsonOptions),
    NameValue(NameValueOptions),
    Fix(FixOptions),
    Arrow,
    Custom(CustomOptions),
}

impl Default for Format {
    fn default() -> Self {
        Self { name: "csv", kind: Kind::Csv(CsvOptions::default()) }
    }
}

impl Format {
    pub(crate) fn arrow() -> Self {
        Self { name: "arrow", kind: Kind::Arrow }
    }

    /// A format's name, or a map from its name to its options. A grammar is found from `directory`.
    pub(crate) fn read(node: &Node, directory: &Path) -> Option<Self> {
        let (name, options) = node.variant("format", &NAMES)?;
        let kind = match name {
            "csv" => Kind::Csv(CsvOptions::read(&options)?),
            "ber" => Kind::Ber(BerOptions::read(&options, directory)?),
            "jsonl" | "json" => Kind::Json(JsonOptions::read(name, &options)?),
            "name_value" => Kind::NameValue(NameValueOptions::read(&options)?),
            "fix" => Kind::Fix(FixOptions::read(&options, false)?),
            "arrow" => options.fields(&[] as &[&str]).map(|_| Kind::Arrow)?,
            "custom" => Kind::Custom(CustomOptions::read(&options)?),
            _ => Kind::Fixed(FixedOptions::read(name, &options)?),
        };
        Some(Self { name, kind })
    }

    /// Whether this format can find the last of these fields.
    pub(crate) fn check(&self, fields: &[Field], role: Role) -> Result<(), Mistake> {
        let field = &fields[fields.len() - 1];
        let known: &[&str] = match &self.kind {
            Kind::Csv(_) => &["column", "position"],
            Kind::Fixed(options) => options.field_options(),
            Kind::Ber(options) => options.field_options(role),
            Kind::Json(_) => &["path"],
            Kind::NameValue(_) | Kind::Fix(_) | Kind::Arrow | Kind::Custom(_) => &["column"],
        };
        if let Some(option) = field.input.format_specific().find(|option| !known.contains(option)) {
            let help =
                if known.is_empty() { String::new() } else { format!("here a field may have: {}", known.join(", ")) };
            return Err(Mistake::new(format!("`{option}` does not go with the format `{}`", self.name), help));
        }
        // Elsewhere a record names its values, and one that it leaves out is NULL.
        let has_columns = matches!(self.kind, Kind::Csv(_) | Kind::Arrow) || known.contains(&"length");
        if field.input.is_required && !has_columns {
            return Err(Mistake::new(
                format!("`optional: false` does not go with the format `{}`", self.name),
                "to reject records without a value, add `not null` to the type",
            ));
        } else if field.input.is_optional && known.is_empty() {
            return Err(Mistake::new(
                format!("`optional` does not go with the format `{}`", self.name),
                "the field is the record",
            ));
        }
        match &self.kind {
            Kind::Csv(options) => options.check(field, role),
            Kind::Fixed(options) => options.check(fields).and_then(|()| options.check_byte_order(field)),
            Kind::Ber(options) => options.check(fields, role),
            Kind::Json(_) => crate::json::check(field),
            Kind::Fix(options) => options.tag_of(field).map(drop),
            Kind::NameValue(_) | Kind::Arrow | Kind::Custom(_) => Ok(()),
        }
    }

    /// Gives these fields what depends on all of them together.
    pub(crate) fn settle(&self, fields: &mut [Field], role: Role) {
        if let Kind::Ber(options) = &self.kind {
            options.settle(fields, role);
        }
    }

    /// Whether a file's header and trailer are what it has around its records, rather than records themselves.
    pub(crate) fn has_envelope(&self) -> bool {
        match &self.kind {
            Kind::Ber(options) => options.has_envelope(),
            Kind::Json(options) => options.is_document(),
            _ => false,
        }
    }

    /// What tells a record's type where the app does not say.
    pub(crate) fn default_discriminator(&self) -> Option<Field> {
        match &self.kind {
            Kind::Ber(options) => Some(options.default_discriminator()),
            Kind::Fix(_) => Some(crate::fix::discriminator()),
            _ => None,
        }
    }

    /// Every type that this field can give, where that is known.
    pub(crate) fn type_names(&self, discriminator: &Field) -> Option<Vec<std::sync::Arc<str>>> {
        if let Kind::Ber(options) = &self.kind { options.type_names(discriminator) } else { None }
    }

    /// What the whole file must be translated from, unless that is UTF-8.
    pub(crate) fn encoding(&self) -> Option<&'static Encoding> {
        match &self.kind {
            Kind::Csv(options) => options.value_options.encoding,
            Kind::Fixed(options) => options.file_encoding(),
            Kind::Json(options) => options.value_options.encoding,
            Kind::NameValue(options) => options.value_options.encoding,
            Kind::Ber(_) | Kind::Fix(_) | Kind::Arrow | Kind::Custom(_) => None,
        }
    }

    pub(crate) fn decoder<'a>(&'a self, config: &'a Feed) -> Box<dyn Decoder + 'a> {
        match &self.kind {
            Kind::Csv(options) => Box::new(CsvDecoder::new(options, config)),
            Kind::Fixed(options) => Box::new(FixedDecoder::new(options, config)),
            Kind::Ber(options) => Box::new(BerDecoder::new(options, config)),
            Kind::Json(options) => Box::new(JsonDecoder::new(options, config)),
            Kind::NameValue(options) => Box::new(NameValueDecoder::new(options, config)),
            Kind::Fix(options) => Box::new(FixDecoder::new(options, config)),
            Kind::Arrow => Box::new(ArrowDecoder::new(config)),
            Kind::Custom(options) => Box::new(Adapter::new(options, config)),
        }
    }

    pub(crate) fn is_custom(&self) -> bool {
        matches!(self.kind, Kind::Custom(_))
    }

    /// Whether a file of this format can be read while lines are added to it.
    pub fn can_grow(&self) -> bool {
        self.encoding().is_none_or(Encoding::is_ascii_compatible) && self.records_in(&[], true).is_some()
    }

    /// Where each record lies in the start of a file, with its line end. Unless `is_settled`, a quote that is open may
    /// yet close. `None` for a format without lines.
    pub fn records_in<'a>(
        &'a self,
        start: &'a [u8],
        is_settled: bool,
    ) -> Option<Box<dyn Iterator<Item = std::ops::Range<usize>> + 'a>> {
        let lines = match &self.kind {
            Kind::Csv(options) => {
                return Some(Box::new(
                    options.records_in(crate::input::lines::whole_lines(start, is_settled), is_settled),
                ));
            }
            Kind::Fixed(options) => options.lines()?,
            Kind::Json(options) => options.lines()?,
            Kind::NameValue(options) => &options.lines,
            Kind::Ber(_) | Kind::Fix(_) | Kind::Arrow | Kind::Custom(_) => return None,
        };
        Some(Box::new(lines.records_in(crate::input::lines::whole_lines(start, is_settled))))
    }

    /// A file's name without the endings of its compression and format.
    pub fn stem<'a>(&self, name: &'a str) -> &'a str {
        let endings: &[&str] = match self.name {
            "csv" => &["csv"],
            "ber" => &["ber", "asn1"],
            "jsonl" | "json" => &["jsonl", "ndjson", "json"],
            "binary" | "block" => &["bin", "dat"],
            "fix" => &["fix", "log", "txt"],
            "arrow" => &["arrow", "arrows", "feather"],
            _ => &["txt", "log", "dat"],
        };
        let name = match Compression::of_name(name) {
            Compression::None => name,
            packed => strip_extension(name, packed.extension()).unwrap_or(name),
        };
        endings.iter().find_map(|ending| strip_extension(name, ending)).unwrap_or(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_format_and_compression_endings_leave_the_stem() {
        for (name, expected) in [("a.csv", "a"), ("a.b.CSV.GZ", "a.b"), ("a.zst", "a"), ("cdr.0042", "cdr.0042")] {
            assert_eq!(Format::default().stem(name), expected);
        }
    }
}
