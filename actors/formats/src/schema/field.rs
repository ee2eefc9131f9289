//! One field of a schema.

use millrace_config::{Kind, Node};

use super::FixedWidth;
use super::field_options::{FieldOptions, LAYOUT_OPTIONS, LOCATION_OPTIONS, OPTIONS, Repeated, TYPE};
use crate::Type;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    pub ty: Type,
    pub not_null: bool,
    pub(crate) input: FieldOptions,
    pub(crate) fixed_width: FixedWidth,
}

/// Reads a type, and whether `not null` follows it.
fn read_type(declared: &Node) -> Option<(Type, bool)> {
    let words = declared.text()?.to_ascii_lowercase();
    let words = words.split_whitespace().collect::<Vec<_>>().join(" ");
    let ty = words.strip_suffix(" not null").unwrap_or(&words);
    Some((declared.accept(ty.parse())?, ty != words))
}

impl Field {
    pub(super) const KIND: Kind = Kind::Either(&TYPE.kind, &Kind::Map(OPTIONS));

    /// The separators that `repeated: join` writes, from the outermost list to the innermost: `a|b,c` has two entries,
    /// and the first is a list of two.
    pub const LIST_MARKS: [char; 3] = [',', '|', '^'];

    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self {
            name: name.into(),
            ty,
            not_null: false,
            input: FieldOptions::default(),
            fixed_width: FixedWidth::default(),
        }
    }

    /// The field's name in the input: its `column`, or else its own name.
    pub fn column_name(&self) -> &str {
        self.input.column.as_deref().unwrap_or(&self.name)
    }

    /// Whether the input may lack this field.
    pub fn is_optional(&self) -> bool {
        self.input.is_optional
    }

    pub(crate) fn is_joined(&self) -> bool {
        self.input.repeated == Some(Repeated::Join)
    }

    /// How many of the [`Self::LIST_MARKS`] are separators in this field's text, if that text is a list.
    pub fn list_levels(&self) -> usize {
        1 + self.input.inner_lists
    }

    #[must_use]
    pub fn with_fixed_width(self, fixed_width: FixedWidth) -> Self {
        Self { fixed_width, ..self }
    }

    /// Reads `type` or `{ type: ..., ... }`. `layout` is this field's entry in the source's `layout`.
    pub(super) fn read(name: &str, declared: &Node, layout: Option<&Node>) -> Option<Self> {
        let own = if declared.is_map() { Some(declared.fields(OPTIONS)?) } else { None };
        let (ty, not_null) = read_type(own.map_or(Some(declared), |own| own.required(TYPE))?)?;
        let added = layout.map_or(Some(None), |layout| layout.fields(LAYOUT_OPTIONS).map(Some))?;
        let input = FieldOptions::read(added.into_iter().chain(own).collect(), ty, not_null)?;
        Some(Self { not_null, input, ..Self::new(name, ty) })
    }

    /// Reads `record_type`, which locates the text field that tells the type of each record.
    pub(crate) fn read_discriminator(node: &Node) -> Option<Self> {
        Some(Self::discriminator(FieldOptions::read(vec![node.fields(LOCATION_OPTIONS)?], Type::Text, false)?))
    }

    pub(crate) fn discriminator(input: FieldOptions) -> Self {
        Self { input, ..Self::new("type", Type::Text) }
    }
}
