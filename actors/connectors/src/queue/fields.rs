//! The option `fields` of a source.

use millrace_config::{Fields, Node, all};
use millrace_formats::{Field, Type};

use crate::api::InputKind;

/// A field that gets a part of each message.
#[derive(Clone)]
pub(crate) struct MetadataField<P> {
    pub(crate) field: Field,
    pub(crate) part: P,
}

/// `known` has the parts of a message with their types, and `header` makes the part for `header.NAME`. A part that is
/// text may be followed by `bytes`.
pub(crate) fn read_fields<P: Clone>(
    options: Fields,
    known: &[(&str, P, Type)],
    header: fn(String) -> P,
) -> Option<Vec<MetadataField<P>>> {
    let field = |(name, node): &(Node, Node)| {
        let text = node.text()?;
        let (text, wants_bytes) = text.strip_suffix(" bytes").map_or((text, false), |text| (text, true));
        let (part, ty) = match (text.strip_prefix("header."), known.iter().find(|(name, ..)| *name == text)) {
            (Some(name), _) => (header(name.to_owned()), Type::Text),
            (_, Some((_, part, ty))) if !wants_bytes || *ty == Type::Text => (part.clone(), *ty),
            _ => return node.unknown("part of a message", known.iter().map(|(name, ..)| *name).chain(["header.NAME"])),
        };
        Some(MetadataField { field: Field::new(name.name()?, if wants_bytes { Type::Bytes } else { ty }), part })
    };
    options.or(InputKind::FIELDS, Vec::new(), |fields| all(fields.entries()?.iter().map(field)))
}
