//! One entry of a schema: a field's type, and where and how a file has it.

use millrace_config::{Fields, Node, all};

use crate::value::{Coding, TimeFormat};
use crate::{MAX_PRECISION, MAX_RECORD_BYTES, Slot, Type};

/// The most columns that a record may have.
pub(crate) const MAX_COLUMNS: usize = 16_384;
const MAX_PATH_BYTES: usize = 1024;
const OPTIONS: [&str; 13] = [
    "type",
    "optional",
    "format",
    "null_if",
    "implied_decimals",
    "column",
    "position",
    "offset",
    "length",
    "path",
    "as",
    "byte_order",
    "repeated",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    pub ty: Type,
    pub not_null: bool,
    pub(crate) input: Input,
    pub(crate) slot: Slot,
}

/// What only a decoder needs to know of a field.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Input {
    /// Whether a file may lack its column.
    pub(crate) is_optional: bool,
    /// Whether the app says that no file may lack it.
    pub(crate) is_required: bool,
    pub(crate) format: Option<TimeFormat>,
    pub(crate) null_if: Vec<String>,
    pub(crate) implied_decimals: Option<usize>,
    pub(crate) column: Option<String>,
    /// From 0.
    pub(crate) position: Option<usize>,
    pub(crate) offset: Option<usize>,
    pub(crate) length: Option<usize>,
    pub(crate) path: Option<String>,
    pub(crate) coding: Option<Coding>,
    pub(crate) is_little_endian: Option<bool>,
    pub(crate) repeated: Option<Repeated>,
    /// How many levels of lists a joined field may have inside its entries.
    pub(crate) inner_lists: usize,
}

/// What to make of a value that one record has several times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Repeated {
    First,
    Last,
    Sum,
    Count,
    Join,
}

impl Input {
    /// Those of its options that only some formats have.
    pub(crate) fn special_options(&self) -> impl Iterator<Item = &'static str> {
        let given = [
            ("column", self.column.is_some()),
            ("position", self.position.is_some()),
            ("offset", self.offset.is_some()),
            ("length", self.length.is_some()),
            ("path", self.path.is_some()),
            ("as", self.coding.is_some()),
            ("byte_order", self.is_little_endian.is_some()),
            ("repeated", self.repeated.is_some()),
        ];
        given.into_iter().filter_map(|(name, is_given)| is_given.then_some(name))
    }
}

pub(crate) fn read_null_if(list: &Node) -> Option<Vec<String>> {
    all(list.one_or_more()?.iter().map(Node::string))
}

pub(crate) fn read_is_little_endian(node: &Node) -> Option<bool> {
    node.choice("byte order", [("big", false), ("little", true)])
}

fn read_type(declared: &Node) -> Option<(Type, bool)> {
    let words = declared.text()?.to_ascii_lowercase();
    let words = words.split_whitespace().collect::<Vec<_>>().join(" ");
    let ty = words.strip_suffix(" not null").unwrap_or(&words);
    Some((Type::read_part(declared, ty)?, ty != words))
}

fn read_repeated(node: &Node, ty: Type) -> Option<Repeated> {
    use Repeated::{Count, First, Join, Last, Sum};
    match node.choice("choice", [("first", First), ("last", Last), ("sum", Sum), ("count", Count), ("join", Join)])? {
        Sum | Count if !ty.is_number() => node.refuse(format!("that gives a number, not {ty}"), ""),
        Join if ty != Type::Text => node.refuse(format!("that gives text, not {ty}"), ""),
        repeated => Some(repeated),
    }
}

/// A field's options. Those from a source's `layout` come before those of the schema.
struct Options<'a>(Vec<Fields<'a>>);

impl<'a> Options<'a> {
    fn get(&self, name: &str) -> Option<&'a Node> {
        self.0.iter().find_map(|options| options.get(name))
    }

    fn optional<T>(&self, name: &str, read: impl FnOnce(&'a Node) -> Option<T>) -> Option<Option<T>> {
        self.get(name).map_or(Some(None), |node| read(node).map(Some))
    }

    fn input(&self, ty: Type, not_null: bool) -> Option<Input> {
        let is_optional = self.optional("optional", |node| match node.boolean()? {
            true if not_null => node.refuse("a field that may be missing cannot be `not null`", ""),
            is_optional => Some(is_optional),
        });
        let position = self.optional("position", |position| match self.get("column") {
            Some(_) => position.refuse("a field goes by `column` or by `position`, not both", ""),
            None => Some(position.count(1..=MAX_COLUMNS)? - 1),
        });
        let implied_decimals = self.optional("implied_decimals", |places| match ty {
            Type::Decimal { .. } | Type::Float => places.count(1..=MAX_PRECISION.into()),
            _ => places.refuse(format!("{ty} has no decimals"), "give the field a decimal type"),
        });
        let path = self.optional("path", |path| match path.string()? {
            text if text.len() > MAX_PATH_BYTES => path.refuse(format!("a path may have {MAX_PATH_BYTES} bytes"), ""),
            text => Some(text),
        });
        let format = self.optional("format", |node| TimeFormat::read(node, ty));
        let null_if = self.optional("null_if", read_null_if);
        let column = self.optional("column", Node::string);
        let coding = self.optional("as", |node| Coding::read(node, ty));
        let offset = self.optional("offset", |offset| offset.count(0..=MAX_RECORD_BYTES));
        let length = self.optional("length", |length| length.count(1..=MAX_RECORD_BYTES));
        let is_little_endian = self.optional("byte_order", read_is_little_endian);
        let repeated = self.optional("repeated", |node| match read_repeated(node, ty)? {
            Repeated::Count if coding.as_ref().is_some_and(Option::is_some) => {
                node.refuse("a count does not read the values, so `as` does not apply", "remove `as`")
            }
            repeated => Some(repeated),
        });
        if let (Some(format), Some(Some(Coding::Time3gpp))) = (self.get("format"), &coding) {
            return format.refuse("`as: time_3gpp` says how the time is written", "remove `format`");
        }
        Some(Input {
            is_optional: is_optional? == Some(true),
            is_required: is_optional? == Some(false),
            format: format?,
            null_if: null_if?.unwrap_or_default(),
            implied_decimals: implied_decimals?,
            column: column?,
            position: position?,
            offset: offset?,
            length: length?,
            path: path?,
            coding: coding?,
            is_little_endian: is_little_endian?,
            repeated: repeated?,
            inner_lists: 0,
        })
    }
}

impl Field {
    /// What `repeated: join` puts between the entries of a list, and between those of lists within lists.
    pub const LIST_MARKS: [char; 3] = [',', '|', '^'];

    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty, not_null: false, input: Input::default(), slot: Slot::default() }
    }

    /// What a file with names calls it.
    pub fn column_name(&self) -> &str {
        self.input.column.as_deref().unwrap_or(&self.name)
    }

    /// Whether a file may lack it.
    pub fn is_optional(&self) -> bool {
        self.input.is_optional
    }

    pub(crate) fn is_joined(&self) -> bool {
        self.input.repeated == Some(Repeated::Join)
    }

    /// How many of the [`Self::LIST_MARKS`] part its text, if that is a list.
    pub fn list_levels(&self) -> usize {
        1 + self.input.inner_lists
    }

    #[must_use]
    pub fn in_slot(self, slot: Slot) -> Self {
        Self { slot, ..self }
    }

    /// `type`, or `{ type: ..., ... }`, with what a source's `layout` adds.
    pub(crate) fn read(name: &str, declared: &Node, layout: Option<&Node>) -> Option<Self> {
        let own = if declared.is_map() { Some(declared.fields(&OPTIONS)?) } else { None };
        let (ty, not_null) = read_type(own.map_or(Some(declared), |own| own.required("type"))?)?;
        let added = layout.map_or(Some(None), |layout| layout.fields(&OPTIONS[1..]).map(Some))?;
        let input = Options(added.into_iter().chain(own).collect()).input(ty, not_null)?;
        Some(Self { not_null, input, ..Self::new(name, ty) })
    }

    /// The text that tells a record's type, found by these options.
    pub(crate) fn read_picker(node: &Node) -> Option<Self> {
        let input = Options(vec![node.fields(&OPTIONS[5..12])?]).input(Type::Text, false)?;
        Some(Self { input, ..Self::new("type", Type::Text) })
    }
}
