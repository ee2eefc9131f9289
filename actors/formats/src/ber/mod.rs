//! ASN.1 in the Basic Encoding Rules, read by a grammar or by tags alone.

mod condition;
mod decoder;
mod defaults;
mod element;
mod error;
mod extractor;
mod fields;
mod framer;
mod grammar;
mod inspect;
mod joins;
mod parser;
mod path;
mod places;
#[cfg(test)]
mod record_tests;
mod route;
mod siblings;
#[cfg(test)]
mod tests;
mod tokens;
mod value_parser;
#[cfg(test)]
mod value_tests;
mod values;
mod walk;

use std::path::Path;
use std::sync::Arc;

use millrace_config::{Fields, Kind, Mistake, Node, Opt, all};

use crate::fixed::FixedOptions;
use crate::input::config::Role;
use crate::input::decoder::Decoder;
use crate::input::format::{DecodingFormat, InputEntry, SKIP_BYTES, read_skip_bytes};
use crate::schema::field_options::{AS, FieldOptions, PATH, REPEATED};
use crate::value::Coding;
use crate::{DecodingConfig, Field};
use decoder::BerDecoder;
use element::Tag;
use extractor::{FieldRoute, Reading};
use grammar::{Grammar, Ty};
use places::{Places, RECORDS, SKIP};

pub use inspect::{Inspection, inspect};

/// Each with whether it is that of 3GPP TS 32.297.
const FRAMINGS: [(&str, bool); 2] = [("none", false), ("ts32297", true)];

const GRAMMAR: Opt =
    Opt::new("grammar", Kind::TEXTS, "The files of ASN.1 modules. Without them, paths must be written in tags.");
const TYPE: Opt = Opt::new("type", Kind::Text, "The grammar's type of the elements at the top level of a file.");
const FILLER: Opt = Opt::new("filler", Kind::TEXTS, "The padding bytes to skip between records, each in hexadecimal.");
const FRAMING: Opt = Opt::new(
    "framing",
    Kind::Choice(&FRAMINGS),
    "With ts32297, the file and each record start with the headers of 3GPP TS 32.297.",
)
.default("none");

pub(crate) const INPUT: InputEntry = InputEntry {
    name: "ber",
    help: "ASN.1 in the Basic Encoding Rules.",
    options: &[GRAMMAR, TYPE, RECORDS, SKIP, FILLER, SKIP_BYTES, FRAMING],
    extensions: &["ber", "asn1"],
    signature: None,
    read: |options, directory| Some(Arc::new(BerOptions::read(options, directory)?)),
};

#[derive(Clone, Debug, PartialEq)]
struct BerOptions {
    grammar_types: Option<Arc<GrammarTypes>>,
    places: Places,
    /// The tags that the grammar allows at the top level of a file.
    file_tags: Option<Vec<Tag>>,
    filler: Vec<u8>,
    skip_bytes: usize,
    is_32297: bool,
}

#[derive(Debug, PartialEq)]
struct GrammarTypes {
    grammar: Grammar,
    file: Ty,
    record: Ty,
}

fn read_grammar(options: Fields, directory: &Path) -> Option<Option<(Grammar, Ty)>> {
    let Some(files) = options.get(GRAMMAR) else {
        return options.optional(TYPE, |ty| ty.refuse("`type` needs a `grammar` that defines the type", ""));
    };
    let mut grammar = Grammar::default();
    let add = |file: &Node| {
        let path = directory.join(file.text()?);
        let added = file.named_file(&path, grammar::read_text).and_then(|text| grammar.add(&path, &text));
        added.map_or_else(|error| file.refuse(error.to_string(), ""), Some)
    };
    all(files.one_or_more()?.iter().map(add))?;
    let ty = options.required(TYPE)?;
    let root = grammar.named(ty.text()?).or_else(|| ty.unknown("type", grammar.names()))?;
    Some(Some((grammar, root)))
}

impl BerOptions {
    fn read(options: Fields, directory: &Path) -> Option<Self> {
        let byte = |node: &Node| match hex::decode(node.text()?.trim_start_matches("0x")).as_deref() {
            Ok(&[byte]) => Some(byte),
            _ => node.refuse("expected one byte in hexadecimal", "such as `00` or `ff`"),
        };
        let filler = options.or(FILLER, Vec::new(), |bytes| all(bytes.one_or_more()?.iter().map(byte)));
        let skip_bytes = read_skip_bytes(options);
        let is_32297 = options.value(FRAMING, |framing| match framing.choice("framing", FRAMINGS)? {
            true if options.get(RECORDS).or(options.get(FILLER)).is_some() => framing
                .refuse("`framing: ts32297` says where the records are, so `records` and `filler` do not apply", ""),
            is_32297 => Some(is_32297),
        });
        let grammar = read_grammar(options, directory)?;
        let places = Places::read(options, grammar.as_ref().map(|(grammar, root)| (grammar, root)))?;
        let record = places.record.clone();
        let file_tags = grammar.as_ref().and_then(|(grammar, root)| grammar.first_tags(root));
        let grammar_types = grammar.map(|(grammar, file)| {
            Arc::new(GrammarTypes { record: record.unwrap_or_else(|| file.clone()), grammar, file })
        });
        Some(Self { grammar_types, places, file_tags, filler: filler?, skip_bytes: skip_bytes?, is_32297: is_32297? })
    }

    /// Whether this role is read from what the file has around its records.
    fn is_envelope(&self, role: Role) -> bool {
        self.has_envelope() && matches!(role, Role::Header | Role::Trailer)
    }

    /// Whether this role is read from the file header of TS 32.297, which is a binary structure and not BER.
    fn is_binary_header(&self, role: Role) -> bool {
        self.is_32297 && self.is_envelope(role)
    }
}

impl DecodingFormat for BerOptions {
    fn decoder<'a>(&'a self, config: &'a DecodingConfig) -> Box<dyn Decoder + 'a> {
        Box::new(BerDecoder::new(self, config))
    }

    fn field_options(&self, role: Role) -> &'static [Opt] {
        if self.is_binary_header(role) { FixedOptions::structure().field_options(role) } else { &[PATH, AS, REPEATED] }
    }

    fn has_columns(&self, role: Role) -> bool {
        self.is_binary_header(role)
    }

    fn check_last_field(&self, fields: &[Field], role: Role) -> Result<(), Mistake> {
        if self.is_binary_header(role) {
            return FixedOptions::structure().check_last_field(fields, role);
        }
        let field = &fields[fields.len() - 1];
        self.field_routes(field, role)?;
        if field.is_joined() { self.alignments(fields, role).map(drop) } else { Ok(()) }
    }

    /// Tells each joined field how deeply its lists are nested.
    fn complete_fields(&self, fields: &mut [Field], role: Role) {
        let alignments = self.alignments(fields, role).unwrap_or_default();
        for (field, alignment) in fields.iter_mut().filter(|field| field.is_joined()).zip(alignments) {
            field.input.inner_lists = alignment.levels - 1;
        }
    }

    fn has_envelope(&self) -> bool {
        self.is_32297 || !self.places.named.is_empty()
    }

    /// With a grammar, a record's type is the name of its alternative. Without one, it is its tag.
    fn default_discriminator(&self) -> Option<Field> {
        let path = Some(if self.grammar_types.is_some() { "." } else { "*" }.to_owned());
        Some(Field::discriminator(FieldOptions { path, ..FieldOptions::default() }))
    }

    fn type_names(&self, discriminator: &Field) -> Option<Vec<Arc<str>>> {
        let name = |route: FieldRoute| {
            if let Reading::Value(Coding::Constant(name)) = route.reading { Some(name) } else { None }
        };
        self.field_routes(discriminator, Role::Discriminator).ok()?.into_iter().map(name).collect()
    }
}
