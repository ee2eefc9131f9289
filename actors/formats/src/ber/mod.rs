//! ASN.1 in the Basic Encoding Rules, read by a grammar or by tags alone.

mod beside;
mod condition;
mod defaults;
mod element;
mod error;
mod framer;
mod grammar;
mod inspect;
mod joins;
mod parser;
mod path;
mod picker;
mod places;
#[cfg(test)]
mod record_tests;
mod route;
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
use millrace_config::{Fields, Node, all};

use crate::cells::{Cells, Faults, Rules};
use crate::decoded::Decoder;
use crate::feed::{Role, Shape};
use crate::fixed::FixedOptions;
use crate::format::{Mistake, mistake};
use crate::reader::MAX_SKIPPED_BYTES;
use crate::schema::field_options::{FieldOptions, Repeated};
use crate::value::Coding;
use crate::{Feed, Field, RawRecords, Type};
use defaults::Assumed;
use element::Tag;
use framer::Framer;
use grammar::{Grammar, Ty};
use joins::{Alignment, align};
use path::routes;
use picker::{Picker, Reading, Way};
use places::Places;
use route::{End, Route};

pub use inspect::{Inspection, inspect};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BerOptions {
    typing: Option<Arc<Typing>>,
    places: Places,
    /// The tags that the grammar has at the top of a file.
    file_tags: Option<Vec<Tag>>,
    filler: Vec<u8>,
    skip_bytes: usize,
    is_32297: bool,
}

#[derive(Debug, PartialEq)]
struct Typing {
    grammar: Grammar,
    file: Ty,
    record: Ty,
}

/// A shape's paths, once they have been looked up in the grammar. That is too slow to do for each file.
#[derive(Debug, Default)]
pub(crate) struct Compiled(OnceLock<Picker>);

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

fn default_text(assumed: &Assumed, reading: &Reading) -> Option<Arc<str>> {
    let (Reading::Value(coding) | Reading::Content(coding)) = reading else { return None };
    let content = if matches!(coding, Coding::Constant(_)) { &[] } else { assumed.content.as_deref()? };
    let mut text = Vec::new();
    coding.spell(content, false, &mut text).ok().filter(|()| assumed.is_sure)?;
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
        let typing = grammar
            .map(|(grammar, file)| Arc::new(Typing { record: record.unwrap_or_else(|| file.clone()), grammar, file }));
        Some(Self { typing, places, file_tags, filler: filler?, skip_bytes: skip_bytes?, is_32297: is_32297? })
    }

    pub(crate) fn has_surroundings(&self) -> bool {
        self.is_32297 || !self.places.named.is_empty()
    }

    fn is_around(&self, role: Role) -> bool {
        self.has_surroundings() && matches!(role, Role::Header | Role::Trailer)
    }

    pub(crate) fn field_options(&self, role: Role) -> &'static [&'static str] {
        if self.is_32297 && self.is_around(role) {
            FixedOptions::structure().field_options()
        } else {
            &["path", "as", "repeated"]
        }
    }

    /// The name of the record's alternative, or without a grammar its tag.
    pub(crate) fn picker(&self) -> Field {
        let path = Some(if self.typing.is_some() { "." } else { "*" }.to_owned());
        Field::discriminator(FieldOptions { path, ..FieldOptions::default() })
    }

    pub(crate) fn check(&self, fields: &[Field], role: Role) -> Result<(), Mistake> {
        match self.is_32297 && self.is_around(role) {
            true => {
                FixedOptions::structure().check(fields)?;
                FixedOptions::structure().check_byte_order(&fields[fields.len() - 1])
            }
            false => {
                let field = &fields[fields.len() - 1];
                self.ways(field, role)?;
                if field.is_joined() { self.alignments(fields, role).map(drop) } else { Ok(()) }
            }
        }
    }

    /// For each joined field. One whose path is wrong has been reported, and lines up with nothing.
    fn alignments(&self, fields: &[Field], role: Role) -> Result<Vec<Alignment>, Mistake> {
        let joined = fields.iter().filter(|field| field.is_joined());
        let ways = Vec::from_iter(joined.map(|field| self.ways(field, role).unwrap_or_default()));
        align(&Vec::from_iter(ways.iter().map(Vec::as_slice)))
    }

    /// Tells each joined field how deep its lists go.
    pub(crate) fn settle(&self, fields: &mut [Field], role: Role) {
        let alignments = self.alignments(fields, role).unwrap_or_default();
        for (field, alignment) in fields.iter_mut().filter(|field| field.is_joined()).zip(alignments) {
            field.input.inner_lists = alignment.levels - 1;
        }
    }

    fn root(&self, role: Role) -> Option<(&Grammar, &Ty)> {
        self.typing
            .as_deref()
            .map(|typing| (&typing.grammar, if self.is_around(role) { &typing.file } else { &typing.record }))
    }

    fn ways(&self, field: &Field, role: Role) -> Result<Vec<Way>, Mistake> {
        let path = field.input.path.as_deref().unwrap_or(&field.name);
        let way = |Route { hops, end, unsigned_max, defaults, is_typed }| {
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
                    return mistake(
                        format!("`{path}` is a structure or a choice, not a value"),
                        "go on to one of its fields",
                    );
                }
                (End::Leaf(9, _), Some(Coding::Int | Coding::Uint), _) => {
                    return mistake(format!("`{path}` is a REAL, whose bytes are no integer"), "");
                }
                (End::Leaf(30, _), Some(Coding::Text), Type::Text) => Reading::Value(Coding::Utf16),
                (_, Some(given), _) => Reading::Value(given),
                (End::Unknown, _, Type::Text) if path.ends_with('*') => Reading::Tag,
                (End::Unknown, _, Type::Int | Type::Decimal { .. }) => Reading::Value(Coding::Int.within(unsigned_max)),
                (End::Unknown, _, Type::Bool) => Reading::Value(Coding::Bool),
                _ => match end.coding(field.ty == Type::Text) {
                    Some(coding) => Reading::Value(coding.within(unsigned_max)),
                    None => {
                        return mistake(
                            format!("`{}` needs `as`, which says how its bytes are read", field.name),
                            "such as text, uint, tbcd, address or time_3gpp",
                        );
                    }
                },
            };
            let spelled = |assumed: Assumed| Some((assumed.gap.clone(), default_text(&assumed, &reading)?));
            let Some(defaults) = defaults.into_iter().map(spelled).collect() else {
                return mistake(
                    format!("`{path}` has a `DEFAULT` in the grammar that cannot be read as `{}`", field.name),
                    "add the module that defines its value, or make the member OPTIONAL and use `coalesce`",
                );
            };
            Ok(Way { hops, reading, defaults, is_typed })
        };
        let ways: Vec<Way> = routes(path, self.root(role), false)?.into_iter().map(way).collect::<Result<_, _>>()?;
        let aliased = self.aliases(role).flat_map(|alias| ways.iter().filter_map(move |way| way.under(alias)));
        Ok(ways.iter().cloned().chain(aliased).collect())
    }

    fn aliases(&self, role: Role) -> impl Iterator<Item = Tag> {
        self.places.aliases.iter().copied().filter(move |_| !self.is_around(role))
    }

    fn compiled<'s>(&self, Shape { schema, role, compiled, .. }: &'s Shape) -> &'s Picker {
        compiled.0.get_or_init(|| {
            let ways = schema.fields.iter().map(|field| self.ways(field, *role).expect("the app is checked"));
            let alignments = self.alignments(&schema.fields, *role).expect("the app is checked");
            let known = self.root(*role).and_then(|(grammar, root)| grammar.first_tags(root));
            Picker::new(
                ways.chain(alignments.into_iter().map(|alignment| alignment.entries)).collect(),
                known.map(|known| known.into_iter().chain(self.aliases(*role)).collect()),
            )
        })
    }

    /// The names that tell record types apart, where the grammar has them all.
    pub(crate) fn type_names(&self, picker: &Field) -> Option<Vec<Arc<str>>> {
        let name = |way: Way| if let Reading::Value(Coding::Constant(name)) = way.reading { Some(name) } else { None };
        self.ways(picker, Role::Picker).ok()?.into_iter().map(name).collect()
    }
}

pub(crate) struct BerDecoder<'a> {
    options: &'a BerOptions,
    feed: &'a Feed,
    framer: Framer<'a>,
    unknown_tags: u64,
}

impl<'a> BerDecoder<'a> {
    pub(crate) fn new(options: &'a BerOptions, feed: &'a Feed) -> Self {
        let around = feed.shapes.iter().filter(|shape| options.is_around(shape.role) && !options.is_32297);
        let readers = around.map(|shape| &options.compiled(shape).tree).collect();
        Self { options, feed, framer: Framer::new(options, readers), unknown_tags: 0 }
    }
}

impl Decoder for BerDecoder<'_> {
    fn frame(&mut self, input: &mut Vec<u8>, is_last: bool) -> Result<Option<RawRecords>, String> {
        self.framer.frame(input, is_last)
    }

    fn columns(&mut self, shape: usize, raw: &RawRecords, rows: &[usize], faults: &mut Faults) -> Vec<ArrayRef> {
        let shape = &self.feed.shapes[shape];
        let local = &self.feed.local;
        if self.options.is_32297 && self.options.is_around(shape.role) {
            return FixedOptions::structure().columns(&shape.schema.fields, local, raw, rows, faults);
        }
        let picker = self.options.compiled(shape);
        let (columns, unknown_tags) =
            picker.columns(&shape.schema.fields, Cells { rules: &Rules::default(), local }, raw, rows, faults);
        self.unknown_tags += if shape.role == Role::Records { unknown_tags } else { 0 };
        columns
    }

    fn surroundings(&self) -> &[u8] {
        &self.framer.surroundings
    }

    fn unknown_tags(&self) -> u64 {
        self.unknown_tags
    }
}
