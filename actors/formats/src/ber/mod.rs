//! ASN.1 in the Basic Encoding Rules, read by a grammar or by tags alone.

mod element;
mod framer;
mod grammar;
mod inspect;
mod parser;
mod picker;
mod route;
#[cfg(test)]
mod tests;
mod tokens;

use std::path::Path;
use std::sync::{Arc, OnceLock};

use arrow_array::ArrayRef;
use millrace_config::{Fields, Node, all};

use crate::cells::{Cells, Faults, Rules};
use crate::decoded::Decoder;
use crate::feed::{Role, Shape};
use crate::field::{Input, Repeated};
use crate::fixed::FixedOptions;
use crate::format::{Mistake, mistake};
use crate::reader::MAX_SKIPPED_BYTES;
use crate::value::Coding;
use crate::{Feed, Field, RawRecords, Type};
use element::Tag;
use framer::Framer;
use grammar::{Grammar, Ty};
use picker::{Picker, Reading, Way};
use route::{End, Route, Target, routes};

pub use inspect::{Inspection, inspect};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BerOptions {
    typing: Option<Arc<Typing>>,
    /// The tags down to the list of records. Empty where they stand at the top.
    list: Vec<Tag>,
    /// Those that the grammar has at the top of a file.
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

/// The tags down to the list, and the type of its elements.
fn read_list(node: &Node, grammar: Option<(&Grammar, &Ty)>) -> Option<(Vec<Tag>, Option<Ty>)> {
    let found = routes(node.text()?, grammar, true).map_or_else(|(message, help)| node.refuse(message, help), Some)?;
    let plain =
        |hop: &route::Hop| if let (Target::Tag(tag), None) = (hop.target, &hop.condition) { Some(tag) } else { None };
    let list = match &found[..] {
        [Route { hops, end: End::List(element) }] => {
            hops.iter().map(plain).collect::<Option<_>>().map(|tags| (tags, Some(element.clone())))
        }
        [Route { hops, .. }] if grammar.is_none() => {
            hops.iter().map(plain).collect::<Option<_>>().map(|tags| (tags, None))
        }
        _ => None,
    };
    list.or_else(|| {
        node.refuse(
            "this must lead to one list, by its tags alone",
            "such as `transferBatch.callEventDetails`, or without a grammar `A1.A3`",
        )
    })
}

impl BerOptions {
    pub(crate) fn read(node: &Node, directory: &Path) -> Option<Self> {
        let options = node.fields(&["grammar", "type", "records", "filler", "skip_bytes", "framing"])?;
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
        let (list, record) = options.or("records", (Vec::new(), None), |path| {
            read_list(path, grammar.as_ref().map(|(grammar, root)| (grammar, root)))
        })?;
        let file_tags = grammar.as_ref().and_then(|(grammar, root)| grammar.first_tags(root));
        let typing = grammar
            .map(|(grammar, file)| Arc::new(Typing { record: record.unwrap_or_else(|| file.clone()), grammar, file }));
        Some(Self { typing, list, file_tags, filler: filler?, skip_bytes: skip_bytes?, is_32297: is_32297? })
    }

    pub(crate) fn has_surroundings(&self) -> bool {
        self.is_32297 || !self.list.is_empty()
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
        Field { input: Input { path, ..Input::default() }, ..Field::new("type", Type::Text) }
    }

    pub(crate) fn check(&self, fields: &[Field], role: Role) -> Result<(), Mistake> {
        match self.is_32297 && self.is_around(role) {
            true => FixedOptions::structure().check(fields),
            false => self.ways(&fields[fields.len() - 1], role).map(drop),
        }
    }

    fn root(&self, role: Role) -> Option<(&Grammar, &Ty)> {
        self.typing
            .as_deref()
            .map(|typing| (&typing.grammar, if self.is_around(role) { &typing.file } else { &typing.record }))
    }

    fn ways(&self, field: &Field, role: Role) -> Result<Vec<Way>, Mistake> {
        let path = field.input.path.as_deref().unwrap_or(&field.name);
        let way = |Route { hops, end }| {
            let given = field.input.coding.clone().or((field.ty == Type::Bytes).then_some(Coding::Hex));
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
                (_, Some(given), _) => Reading::Value(given),
                (End::Unknown, _, Type::Text) if path.ends_with('*') => Reading::Tag,
                (End::Unknown, _, Type::Int | Type::Decimal { .. }) => Reading::Value(Coding::Int),
                (End::Unknown, _, Type::Bool) => Reading::Value(Coding::Bool),
                _ => match end.coding(field.ty == Type::Text) {
                    Some(coding) => Reading::Value(coding),
                    None => {
                        return mistake(
                            format!("`{}` needs `as`, which says how its bytes are read", field.name),
                            "such as text, uint, tbcd, address or time_3gpp",
                        );
                    }
                },
            };
            Ok(Way { hops, reading })
        };
        routes(path, self.root(role), false)?.into_iter().map(way).collect()
    }

    fn compile(&self, Shape { schema, role, .. }: &Shape) -> Picker {
        let ways = schema.fields.iter().map(|field| self.ways(field, *role).expect("the app is checked")).collect();
        Picker::new(ways, self.root(*role).and_then(|(grammar, root)| grammar.first_tags(root)))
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
        Self {
            options,
            feed,
            framer: Framer::new(options, feed.header().or(feed.trailer()).is_some()),
            unknown_tags: 0,
        }
    }
}

impl Decoder for BerDecoder<'_> {
    fn frame(&mut self, input: &mut Vec<u8>, is_last: bool) -> Result<Option<RawRecords>, String> {
        self.framer.frame(input, is_last)
    }

    fn columns(&mut self, shape: usize, raw: &RawRecords, rows: &[usize], faults: &mut Faults) -> Vec<ArrayRef> {
        let (shape, local) = (&self.feed.shapes[shape], &self.feed.local);
        if self.options.is_32297 && self.options.is_around(shape.role) {
            return FixedOptions::structure().columns(&shape.schema.fields, local, raw, rows, faults);
        }
        let picker = shape.compiled.0.get_or_init(|| self.options.compile(shape));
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
