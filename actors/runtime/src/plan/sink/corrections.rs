//! A sink's `corrections`: how rows that it has already written are put right.

use millrace_config::{Kind, Node, Opt};
use millrace_formats::{Schema, Type};
use millrace_operators::MeasureColumns;

const KEY: Opt = Opt::new("key", Kind::TEXTS, "The columns that say which call or total a row is about.");
const AMOUNTS: Opt = Opt::new("amounts", Kind::TEXTS, "The columns that are added up. A reversal has them negated.");
const MARK: Opt =
    Opt::new("mark", Kind::Text, "A text column in which a correction's rows say `reversal` or `corrected`.");
/// The value is whether a row replaces the earlier one of its key.
const MODES: [(&str, bool); 2] = [("reverse", false), ("replace", true)];
const MODE: Opt = Opt::new(
    "mode",
    Kind::Choice(&MODES),
    "Whether a wrong row is reversed, or replaced by key. By default, an `upsert` or `emit: total` replaces.",
);
const OPTIONS: &[Opt] = &[KEY, AMOUNTS, MARK, MODE];
pub(super) const CORRECTIONS: Opt =
    Opt::new("corrections", Kind::Map(OPTIONS), "How `millrace rerun --corrections` puts its rows right.");

/// Each number is the position of a column.
pub(crate) struct Corrections {
    pub(crate) key: Vec<usize>,
    pub(crate) amounts: Vec<usize>,
    pub(crate) mark: Option<usize>,
    /// Whether the destination keeps only the last row of each key.
    pub(crate) replaces: bool,
}

/// What the rest of a sink's options mean for its corrections.
pub(super) struct Destination<'a> {
    pub(super) schema: &'a Schema,
    pub(super) upsert_key: &'a [String],
    pub(super) is_immediate: bool,
    pub(super) has_totals: bool,
    pub(super) measures: &'a MeasureColumns,
}

impl Corrections {
    pub(super) fn read(
        node: &Node,
        Destination { schema, upsert_key, is_immediate, has_totals, measures }: Destination,
    ) -> Option<Self> {
        let options = node.fields(OPTIONS)?;
        if is_immediate {
            return node
                .refuse("a sink with `delivery: immediate` may send a row twice, so it cannot be corrected", "");
        }
        let upserts = !upsert_key.is_empty();
        let key = options.required(KEY).and_then(|list| {
            let key = schema.read_fields(list)?;
            let is_upsert_key = key.len() == upsert_key.len()
                && key.iter().all(|column| upsert_key.contains(&schema.fields[*column].name));
            match is_upsert_key || !upserts {
                true => Some(key),
                false => {
                    list.refuse("the table replaces rows by its `upsert`", format!("write [{}]", upsert_key.join(", ")))
                }
            }
        });
        let is_in_key = |column: &usize| key.iter().flatten().any(|part| part == column);
        let amounts = options.required(AMOUNTS).and_then(|list| {
            let amounts = schema.read_fields(list)?;
            for (column, name) in amounts.iter().zip(list.one_or_more()?) {
                let ty = schema.fields[*column].ty;
                if !matches!(ty, Type::Int | Type::Decimal { .. } | Type::Float) {
                    return name.refuse(format!("an amount must be a number, and this column is {ty}"), "");
                } else if is_in_key(column) {
                    return name.refuse("a reversal negates this column, so it cannot be part of `key`", "");
                }
            }
            match measures.0.iter().find(|measure| !amounts.contains(&measure.position)) {
                None => Some(amounts),
                Some(measure) => list.refuse(
                    format!(
                        "`{}` is a measure, and a reversal that did not negate it would count it again",
                        schema.fields[measure.position].name
                    ),
                    "add it to `amounts`",
                ),
            }
        });
        let mark = options.optional(MARK, |name| match schema.read_field(name)? {
            column if schema.fields[column].ty == Type::Text && !is_in_key(&column) => Some(column),
            _ => name.refuse("`mark` must name a text column that is not part of `key`", ""),
        });
        let replaces = options.or(MODE, upserts || has_totals, |mode| match mode.choice("mode", MODES)? {
            false if upserts => {
                mode.refuse("with `upsert`, a reversal would replace the row that it reverses", "remove `mode`")
            }
            replaces => Some(replaces),
        });
        Some(Self { key: key?, amounts: amounts?, mark: mark?, replaces: replaces? })
    }
}
