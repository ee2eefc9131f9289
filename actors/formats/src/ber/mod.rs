//! ASN.1 in the Basic Encoding Rules, read by a grammar or by tags alone.

mod condition;
mod defaults;
mod element;
mod error;
mod extractor;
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
use std::sync::{Arc, OnceLock};

use arrow_array::ArrayRef;
use millrace_config::{Fields, Mistake, Node, all};

use crate::fixed::FixedOptions;
use crate::input::columns::{ColumnParser, RowErrors, ValueOptions};
use crate::input::config::{RecordType, Role};
use crate::input::decoded::Decoder;
use crate::input::reader::MAX_SKIPPED_BYTES;
use crate::schema::field_options::{FieldOptions, Repeated};
use crate::value::Coding;
use crate::{Feed, Field, RawRecords, Type};
use defaults::DefaultValue;
use element::Tag;
use extractor::{Extractor, FieldRoute, Reading};
use framer::BerFramer;
use grammar::{Grammar, Ty};
use joins::{Alignment, align};
use path::routes;
use places::Places;
use route::{End, Route};

pub use inspect::{Inspection, inspect};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BerOptions {
    grammar_types: Option<Arc<GrammarTypes>>,
    places: Places,
    /// The tags that the grammar has at the top of a file.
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

/// A shape's paths, once they have been looked up in the grammar. That is too slow to do for each file.
#[derive(Debug, Default)]
pub(crate) struct Compiled(OnceLock<Extractor>);

impl Clone for Compiled {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl PartialEq for Compiled {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

fn read_grammar(options: Fields, directory: &Path) -> Option<Option<(Grammar, Ty)>> {
    let Some(files) = options.get("grammar") else {
        return options.optional("type", |ty| ty.refuse("`type` names a type of the `grammar`, and there is none", ""));
    };
    let mut grammar = Grammar::default();
    let add = |file: &Node| {
        let path = directory.join(file.text()?);
        let added = file.named_file(&path, grammar::read_text).and_then(|text| grammar.add(&path, &text));
        added.map_or_else(|why| file.refuse(why, ""), Some)
    };
    all(files.one_or_more()?.iter().map(add))?;
    let ty = options.required("type")?;
    let root = grammar.named(ty.text()?).or_else(|| ty.unknown("type", grammar.names()))?;
    Some(Some((grammar, root)))
}

fn default_text(default_value: &DefaultValue, reading: &Reading) -> Option<Arc<str>> {
    let (Reading::Value(coding) | Reading::Content(coding)) = reading else { return None };
    let content = if matches!(coding, Coding::Constant(_)) { &[] } else { default_value.content.as_deref()? };
    let mut text = Vec::new();
    coding.write_text(content, false, &mut text).ok().filter(|()| default_value.is_sure)?;
    Some(String::from_utf8(text).ok()?.into())
}

impl BerOptions {
    pub(crate) fn read(node: &Node, directory: &Path) -> Option<Self> {
        let options = node.fields(&["grammar", "type", "records", "skip", "filler", "skip_bytes", "framing"])?;
        let byte = |node: &Node| match hex::decode(node.text()?.trim_start_matches("0x")).as_deref() {
            Ok(&[byte]) => Some(byte),
            _ => node.refuse("expected one byte in hexadecimal", "such as `00` or `ff`"),
        };
        let filler = options.or("filler", Vec::new(), |bytes| all(bytes.one_or_more()?.iter().map(byte)));
        let skip_bytes = options.or("skip_bytes", 0, |bytes| bytes.count(0..=MAX_SKIPPED_BYTES));
        let is_32297 = options.or("framing", false, |framing| {
            match framing.choice("framing", [("none", false), ("ts32297", true)])? {
                true if options.get("records").or(options.get("filler")).is_some() => {
                    framing.refuse("this says where the records are, so `records` and `filler` do not apply", "")
                }
                is_32297 => Some(is_32297),
            }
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

    pub(crate) fn has_envelope(&self) -> bool {
        self.is_32297 || !self.places.named.is_empty()
    }

    fn is_envelope(&self, role: Role) -> bool {
        self.has_envelope() && matches!(role, Role::Header | Role::Trailer)
    }

    pub(crate) fn field_options(&self, role: Role) -> &'static [&'static str] {
        if self.is_32297 && self.is_envelope(role) {
            FixedOptions::structure().field_options()
        } else {
            &["path", "as", "repeated"]
        }
    }

    /// The name of the record's alternative, or without a grammar its tag.
    pub(crate) fn default_discriminator(&self) -> Field {
        let path = Some(if self.grammar_types.is_some() { "." } else { "*" }.to_owned());
        Field::discriminator(FieldOptions { path, ..FieldOptions::default() })
    }

    pub(crate) fn check(&self, fields: &[Field], role: Role) -> Result<(), Mistake> {
        match self.is_32297 && self.is_envelope(role) {
            true => {
                FixedOptions::structure().check(fields)?;
                FixedOptions::structure().check_byte_order(&fields[fields.len() - 1])
            }
            false => {
                let field = &fields[fields.len() - 1];
                self.field_routes(field, role)?;
                if field.is_joined() { self.alignments(fields, role).map(drop) } else { Ok(()) }
            }
        }
    }

    /// For each joined field. One whose path is wrong has been reported, and lines up with nothing.
    fn alignments(&self, fields: &[Field], role: Role) -> Result<Vec<Alignment>, Mistake> {
        let joined = fields.iter().filter(|field| field.is_joined());
        let field_routes = Vec::from_iter(joined.map(|field| self.field_routes(field, role).unwrap_or_default()));
        align(&Vec::from_iter(field_routes.iter().map(Vec::as_slice)))
    }

    /// Tells each joined field how deep its lists go.
    pub(crate) fn settle(&self, fields: &mut [Field], role: Role) {
        let alignments = self.alignments(fields, role).unwrap_or_default();
        for (field, alignment) in fields.iter_mut().filter(|field| field.is_joined()).zip(alignments) {
            field.input.inner_lists = alignment.levels - 1;
        }
    }

    fn root(&self, role: Role) -> Option<(&Grammar, &Ty)> {
        self.grammar_types.as_deref().map(|grammar_types| {
            (&grammar_types.grammar, if self.is_envelope(role) { &grammar_types.file } else { &grammar_types.record })
        })
    }

    fn field_routes(&self, field: &Field, role: Role) -> Result<Vec<FieldRoute>, Mistake> {
        let path = field.input.path.as_deref().unwrap_or(&field.name);
        let field_route = |Route { hops, end, unsigned_max, defaults, is_typed }| {
            let given = match (&field.input.coding, field.ty) {
                (Some(Coding::Bcd), Type::Text) => Some(Coding::BcdWithLetters),
                (None, Type::Bytes) => Some(Coding::Hex),
                (given, _) => given.clone(),
            };
            let reading = match (&end, given, field.ty) {
                _ if field.input.repeated == Some(Repeated::Count) => Reading::Content(Coding::Constant("".into())),
                (End::Structure, None, Type::Bool) => Reading::Content(Coding::Constant("1".into())),
                (End::Structure | End::Alternative(_), Some(Coding::Hex), _) => Reading::Content(Coding::Hex),
                (End::Structure, ..) | (End::Alternative(_), Some(_), _) => {
                    return Err(Mistake::new(
                        format!("`{path}` is a structure or a choice, not a value"),
                        "go on to one of its fields",
                    ));
                }
                (End::Leaf(9, _), Some(Coding::Int | Coding::Uint), _) => {
                    return Err(Mistake::new(format!("`{path}` is a REAL, whose bytes are no integer"), ""));
                }
                (End::Leaf(30, _), Some(Coding::Text), Type::Text) => Reading::Value(Coding::Utf16),
                (_, Some(given), _) => Reading::Value(given),
                (End::Unknown, _, Type::Text) if path.ends_with('*') => Reading::Tag,
                (End::Unknown, _, Type::Int | Type::Decimal { .. }) => Reading::Value(Coding::Int.within(unsigned_max)),
                (End::Unknown, _, Type::Bool) => Reading::Value(Coding::Bool),
                _ => match end.coding(field.ty == Type::Text) {
                    Some(coding) => Reading::Value(coding.within(unsigned_max)),
                    None => {
                        return Err(Mistake::new(
                            format!("`{}` needs `as`, which says how its bytes are read", field.name),
                            "such as text, uint, tbcd, address or time_3gpp",
                        ));
                    }
                },
            };
            let as_text = |default_value: DefaultValue| {
                Some((default_value.defaulted.clone(), default_text(&default_value, &reading)?))
            };
            let Some(defaults) = defaults.into_iter().map(as_text).collect() else {
                return Err(Mistake::new(
                    format!("`{path}` has a `DEFAULT` in the grammar that cannot be read as `{}`", field.name),
                    "add the module that defines its value, or make the member OPTIONAL and use `coalesce`",
                ));
            };
            Ok(FieldRoute { hops, reading, defaults, is_typed })
        };
        let field_routes: Vec<FieldRoute> =
            routes(path, self.root(role), false)?.into_iter().map(field_route).collect::<Result<_, _>>()?;
        let aliased = self
            .aliases(role)
            .flat_map(|alias| field_routes.iter().filter_map(move |field_route| field_route.under(alias)));
        Ok(field_routes.iter().cloned().chain(aliased).collect())
    }

    fn aliases(&self, role: Role) -> impl Iterator<Item = Tag> {
        self.places.aliases.iter().copied().filter(move |_| !self.is_envelope(role))
    }

    fn compiled<'s>(&self, RecordType { schema, role, compiled, .. }: &'s RecordType) -> &'s Extractor {
        compiled.0.get_or_init(|| {
            let field_routes =
                schema.fields.iter().map(|field| self.field_routes(field, *role).expect("the app is checked"));
            let alignments = self.alignments(&schema.fields, *role).expect("the app is checked");
            let known = self.root(*role).and_then(|(grammar, root)| grammar.first_tags(root));
            Extractor::new(
                field_routes.chain(alignments.into_iter().map(|alignment| alignment.entries)).collect(),
                known.map(|known| known.into_iter().chain(self.aliases(*role)).collect()),
            )
        })
    }

    /// The names that tell record types apart, where the grammar has them all.
    pub(crate) fn type_names(&self, discriminator: &Field) -> Option<Vec<Arc<str>>> {
        let name = |field_route: FieldRoute| {
            if let Reading::Value(Coding::Constant(name)) = field_route.reading { Some(name) } else { None }
        };
        self.field_routes(discriminator, Role::Discriminator).ok()?.into_iter().map(name).collect()
    }
}

pub(crate) struct BerDecoder<'a> {
    options: &'a BerOptions,
    config: &'a Feed,
    framer: BerFramer<'a>,
    unknown_tags: u64,
}

impl<'a> BerDecoder<'a> {
    pub(crate) fn new(options: &'a BerOptions, config: &'a Feed) -> Self {
        let around =
            config.record_types.iter().filter(|record_type| options.is_envelope(record_type.role) && !options.is_32297);
        let readers = around.map(|record_type| &options.compiled(record_type).tree).collect();
        Self { options, config, framer: BerFramer::new(options, readers), unknown_tags: 0 }
    }
}

impl Decoder for BerDecoder<'_> {
    fn frame(&mut self, input: &mut Vec<u8>, is_last: bool) -> Result<Option<RawRecords>, String> {
        self.framer.frame(input, is_last)
    }

    fn columns(
        &mut self,
        record_type: usize,
        raw: &RawRecords,
        rows: &[usize],
        errors: &mut RowErrors,
    ) -> Vec<ArrayRef> {
        let record_type = &self.config.record_types[record_type];
        let local = &self.config.local;
        if self.options.is_32297 && self.options.is_envelope(record_type.role) {
            return FixedOptions::structure().columns(&record_type.schema.fields, local, raw, rows, errors);
        }
        let extractor = self.options.compiled(record_type);
        let (columns, unknown_tags) = extractor.columns(
            &record_type.schema.fields,
            ColumnParser { value_options: &ValueOptions::default(), local },
            raw,
            rows,
            errors,
        );
        self.unknown_tags += if record_type.role == Role::Data { unknown_tags } else { 0 };
        columns
    }

    fn envelope(&self) -> &[u8] {
        &self.framer.envelope
    }

    fn unknown_tags(&self) -> u64 {
        self.unknown_tags
    }
}
