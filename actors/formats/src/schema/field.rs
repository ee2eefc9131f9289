//! One field of a schema.

use std::borrow::Cow;

use millrace_config::{Kind, Node};

use super::field_options::{FIELDS, FieldOptions, LAYOUT_OPTIONS, LOCATION_OPTIONS, OPTIONS, Repeated, TYPE};
use super::{FixedWidth, Placement, Schema};
use crate::{Member, Type};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    pub ty: Type,
    pub not_null: bool,
    pub(crate) input: FieldOptions,
    pub(crate) fixed_width: FixedWidth,
    pub(crate) placement: Placement,
}

/// Splits off the `not null` that may follow a type.
fn split_not_null(declared: &str) -> (String, bool) {
    match Vec::from_iter(declared.split_whitespace()).as_slice() {
        [ty @ .., not, null] if not.eq_ignore_ascii_case("not") && null.eq_ignore_ascii_case("null") => {
            (ty.join(" "), true)
        }
        ty => (ty.join(" "), false),
    }
}

/// The type of a field that has `fields`.
fn nested_type(declared: &Node, name: &str, members: &[Field]) -> Option<Type> {
    let members = members.iter().map(|field| Member { name: field.name.clone(), ty: field.ty });
    let structure = Type::structure(members.collect());
    match name.to_ascii_lowercase().as_str() {
        "struct" => declared.accept(structure),
        "list" => declared.accept(structure.and_then(Type::list)),
        _ => declared.refuse("a field with `fields` has the type `list` or `struct`", ""),
    }
}

impl Field {
    pub(super) const KIND: Kind = Kind::Either(&TYPE.kind, &Kind::Joined(|| OPTIONS.to_vec()));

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
            placement: Placement::default(),
        }
    }

    /// The field's name in the input: its `column`, or else its own name.
    pub fn column_name(&self) -> &str {
        self.input.column.as_deref().unwrap_or(&self.name)
    }

    /// Where a format with paths finds the field: its `path`, or else its own name.
    pub fn path(&self) -> &str {
        self.input.path.as_deref().unwrap_or(&self.name)
    }

    /// Whether the input may lack this field.
    pub fn is_optional(&self) -> bool {
        self.input.is_optional
    }

    /// The fields of this struct, or of the structs in this list.
    pub(crate) fn members(&self) -> Cow<'_, [Field]> {
        let plain = || self.ty.innermost().members().iter().map(|member| Self::new(&member.name, member.ty)).collect();
        self.input.members.as_deref().map_or_else(plain, Cow::Borrowed)
    }

    /// The field that reads one entry of this list. It has the list's options. It has no name, because an error names
    /// the list and the entry's position instead.
    pub(crate) fn entry(&self) -> Option<Self> {
        Some(Self { input: self.input.clone(), ..Self::new("", self.ty.entry()?) })
    }

    /// Whether an integer of the input is this field's value as it is.
    pub(crate) fn is_plain_int(&self) -> bool {
        self.ty == Type::Int && self.input.null_if.is_empty() && self.input.duration.is_none()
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

    #[must_use]
    pub fn with_placement(self, placement: Placement) -> Self {
        Self { placement, ..self }
    }

    /// Reads `type` or `{ type: ..., ... }`. `layout` is this field's entry in the source's `layout`.
    pub(super) fn read(name: &str, declared: &Node, layout: Option<&Node>) -> Option<Self> {
        let own = if declared.is_map() { Some(declared.fields(OPTIONS)?) } else { None };
        let type_node = own.map_or(Some(declared), |own| own.required(TYPE))?;
        let (type_name, not_null) = split_not_null(type_node.text()?);
        let members = own.map_or(Some(None), |own| own.optional(FIELDS, Schema::read))?.map(|schema| schema.fields);
        let ty = match &members {
            Some(members) => nested_type(type_node, &type_name, members)?,
            None => type_node.accept(type_name.parse())?,
        };
        let added = layout.map_or(Some(None), |layout| layout.fields(LAYOUT_OPTIONS).map(Some))?;
        let input = FieldOptions::read(added.into_iter().chain(own).collect(), ty, not_null)?;
        Some(Self { not_null, input: FieldOptions { members, ..input }, ..Self::new(name, ty) })
    }

    /// Reads `record_type`, which locates the text field that tells the type of each record.
    pub(crate) fn read_discriminator(node: &Node) -> Option<Self> {
        Some(Self::discriminator(FieldOptions::read(vec![node.fields(LOCATION_OPTIONS)?], Type::Text, false)?))
    }

    pub(crate) fn discriminator(input: FieldOptions) -> Self {
        Self { input, ..Self::new("type", Type::Text) }
    }
}
