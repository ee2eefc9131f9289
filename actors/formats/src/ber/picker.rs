//! Picks the fields out of records in one walk, which enters only the elements that some path goes through.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array};
use arrow_buffer::NullBufferBuilder;

use super::element::{Damage, Element, MAX_DEPTH, TOO_DEEP, Tag, element, head, join_parts};
use super::route::{Condition, Hop, Target};
use crate::cells::{Cells, Faults, Texts, refuse_nulls};
use crate::field::Repeated;
use crate::value::{Coding, Reason, integer};
use crate::{Field, RawRecords, Type};

/// Tags below this are looked up by index.
const DIRECT_TAGS: usize = 4096;

/// One way to a field, and how the element at its end is read.
#[derive(Debug, PartialEq)]
pub(super) struct Way {
    pub(super) hops: Vec<Hop>,
    pub(super) reading: Reading,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Reading {
    /// A string may come in parts, and a tag may be explicit.
    Value(Coding),
    /// All that is inside, as it is.
    Content(Coding),
    Tag,
}

/// The ways of all fields, as a tree. The first node is above the record.
#[derive(Debug, PartialEq)]
pub(super) struct Picker {
    nodes: Vec<Node>,
    readings: Vec<Reading>,
}

#[derive(Debug, Default, PartialEq)]
struct Node {
    /// Each field that ends here, with its position in `readings`.
    fields: Vec<(usize, usize)>,
    edges: Vec<Edge>,
    /// For each tag that is wanted or known, its edges. Large tags are in `sparse`.
    direct: Vec<Option<Box<[u32]>>>,
    sparse: BTreeMap<Tag, Box<[u32]>>,
    /// The edges for any tag.
    open: Box<[u32]>,
    deep: Option<usize>,
    known: Option<Vec<Tag>>,
    counts_siblings: bool,
    /// By an element's first byte. Most are a value with a short tag that one field wants, or none.
    shortcuts: Vec<Shortcut>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Shortcut {
    None,
    Skip,
    Take { field: u32, reading: u32, tag: Tag },
}

#[derive(Debug, PartialEq)]
struct Edge {
    target: Target,
    condition: Option<Condition>,
    node: usize,
}

struct Found {
    row: u32,
    reading: u32,
    content: Range<u32>,
    tag: Tag,
    is_constructed: bool,
}

struct Walk<'a> {
    nodes: &'a [Node],
    row: u32,
    found: Vec<Vec<Found>>,
    unknown_tags: u64,
}

impl Node {
    fn index(&mut self) {
        let edges = |tag: Option<Tag>| {
            let fits =
                |edge: &Edge| edge.target == Target::Any || tag.is_some_and(|tag| edge.target == Target::Tag(tag));
            (0..).zip(&self.edges).filter(|(_, edge)| fits(edge)).map(|(position, _)| position).collect()
        };
        let wanted =
            self.edges.iter().filter_map(|edge| if let Target::Tag(tag) = edge.target { Some(tag) } else { None });
        self.sparse = wanted.chain(self.known.iter().flatten().copied()).map(|tag| (tag, edges(Some(tag)))).collect();
        self.open = edges(None);
        for (tag, edges) in self.sparse.extract_if(..Tag(DIRECT_TAGS as u32), |_, _| true) {
            self.direct.resize(tag.0 as usize, None);
            self.direct.push(Some(edges));
        }
        self.counts_siblings = self.edges.iter().any(|edge| matches!(edge.condition, Some(Condition::Nth(_))));
    }

    #[inline(always)]
    fn edges_for(&self, tag: Tag) -> Option<&[u32]> {
        self.direct.get(tag.0 as usize).map_or_else(|| self.sparse.get(&tag), Option::as_ref).map(|edges| &**edges)
    }
}

impl Picker {
    /// `known` has the tags that a record may start with.
    pub(super) fn new(fields: Vec<Vec<Way>>, known: Option<Vec<Tag>>) -> Self {
        let mut picker = Self { nodes: vec![Node { known, ..Node::default() }], readings: Vec::new() };
        for (field, Way { hops, reading }) in
            fields.into_iter().enumerate().flat_map(|(field, ways)| ways.into_iter().map(move |way| (field, way)))
        {
            let end = hops.into_iter().fold(0, |node, hop| picker.below(node, hop));
            if picker.nodes[end].fields.iter().all(|(known, _)| *known != field) {
                picker.nodes[end].fields.push((field, picker.readings.len()));
                picker.readings.push(reading);
            }
        }
        picker.nodes.iter_mut().for_each(Node::index);
        for node in 0..picker.nodes.len() {
            let bytes = (0..=u8::MAX).filter(|_| !picker.nodes[node].edges.is_empty());
            picker.nodes[node].shortcuts = bytes.map(|first| picker.shortcut(&picker.nodes[node], first)).collect();
        }
        picker
    }

    fn shortcut(&self, node: &Node, first: u8) -> Shortcut {
        let tag = head(&[first, 0]).ok().filter(|head| !head.is_constructed).map(|head| head.tag);
        let edge = match tag.and_then(|tag| node.edges_for(tag)) {
            Some([]) => return Shortcut::Skip,
            Some([only]) => &node.edges[*only as usize],
            _ => return Shortcut::None,
        };
        match (&self.nodes[edge.node].fields[..], tag) {
            (&[(field, reading)], Some(tag)) if edge.condition.is_none() && self.nodes[edge.node].edges.is_empty() => {
                Shortcut::Take { field: field as u32, reading: reading as u32, tag }
            }
            _ => Shortcut::None,
        }
    }

    fn below(&mut self, node: usize, Hop { target, condition, known }: Hop) -> usize {
        let (new, above) = (self.nodes.len(), &mut self.nodes[node]);
        let mut below = Node { known: known.map(|known| known.to_vec()), ..Node::default() };
        match above.edges.iter().find(|edge| edge.target == target && edge.condition == condition) {
            Some(edge) => return edge.node,
            None if target == Target::Deep => {
                above.deep = Some(new);
                below.edges.push(Edge { target: Target::Any, condition: None, node: new });
            }
            // Another way enters the same element, and counts what is unknown in it.
            None if above.edges.iter().any(|edge| edge.target == target)
                && !matches!(condition, Some(Condition::Nth(_))) =>
            {
                below.known = None
            }
            None => {}
        }
        above.edges.push(Edge { target, condition, node: new });
        self.nodes.push(below);
        new
    }

    /// Also returns how many unknown tags it has skipped.
    pub(super) fn columns(
        &self,
        fields: &[Field],
        cells: Cells,
        raw: &RawRecords,
        rows: &[usize],
        faults: &mut Faults,
    ) -> (Vec<ArrayRef>, u64) {
        let found = fields.iter().map(|_| Vec::with_capacity(rows.len())).collect();
        let mut walk = Walk { nodes: &self.nodes, row: 0, found, unknown_tags: 0 };
        for (at, row) in rows.iter().enumerate() {
            let (span, root) = (raw.span(*row), &self.nodes[0]);
            walk.row = at as u32;
            match element(&raw.bytes[..span.end], span.start) {
                Ok(record) if root.known.is_some() && root.edges_for(record.tag).is_none() => {
                    faults.of_record(at, format!("the grammar has no record with the tag {}", record.tag));
                }
                _ => walk
                    .visit(root, &raw.bytes[..span.end], span.start, 0)
                    .unwrap_or_else(|why| faults.of_record(at, why)),
            }
        }
        let column = |(field, found): (&Field, &Vec<Found>)| {
            if let Some(column) = self.plain_integers(field, found, &raw.bytes, rows.len()) {
                refuse_nulls(field, &column, faults);
                return column;
            }
            let (mut texts, mut rest) = (Texts::with_capacity(rows.len()), &found[..]);
            for at in 0..rows.len() {
                let own;
                (own, rest) = rest.split_at(rest.iter().take_while(|found| found.row as usize == at).count());
                if let Err((found, reason)) = self.spell_all(field, own, &raw.bytes, &mut texts.bytes) {
                    faults.of_bytes(at, field, content(found, &raw.bytes), reason);
                    texts.discard();
                }
                texts.end();
            }
            cells.column_of(field, &texts, faults)
        };
        (fields.iter().zip(&walk.found).map(column).collect(), walk.unknown_tags)
    }

    /// The usual case, without the way through text. `None` where any value is more than that.
    fn plain_integers(&self, field: &Field, found: &[Found], bytes: &[u8], rows: usize) -> Option<ArrayRef> {
        (field.ty == Type::Int && field.input.null_if.is_empty() && field.input.repeated.is_none()).then_some(())?;
        let (mut values, mut present, mut next_row) = (vec![0; rows], NullBufferBuilder::new(rows), 0);
        for found in found {
            let (row, content) = (found.row as usize, content(found, bytes));
            let is_int = matches!(self.readings[found.reading as usize], Reading::Value(Coding::Int));
            (is_int && !found.is_constructed && row >= next_row && (1..=8).contains(&content.len())).then_some(())?;
            // One read of eight bytes, whatever the length, spares a branch that no processor can foresee.
            let word = bytes[found.content.start as usize..].first_chunk().copied();
            let word = word.unwrap_or_else(|| std::array::from_fn(|at| content.get(at).copied().unwrap_or(0)));
            values[row] = i64::from_be_bytes(word) >> (64 - 8 * content.len());
            if row > next_row {
                present.append_n_nulls(row - next_row);
            }
            present.append_non_null();
            next_row = row + 1;
        }
        if rows > next_row {
            present.append_n_nulls(rows - next_row);
        }
        Some(Arc::new(Int64Array::new(values.into(), present.finish())))
    }

    #[inline]
    fn spell_all<'f>(
        &self,
        field: &Field,
        all: &'f [Found],
        bytes: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), (&'f Found, Reason)> {
        let spell =
            |found: &'f Found, out: &mut Vec<u8>| self.spell(found, bytes, out).map_err(|reason| (found, reason));
        match (field.input.repeated, all) {
            (Some(Repeated::Count), _) => out.extend_from_slice(itoa::Buffer::new().format(all.len()).as_bytes()),
            (_, []) => {}
            (_, [one]) | (Some(Repeated::First), [one, ..]) | (Some(Repeated::Last), [.., one]) => spell(one, out)?,
            (None, [_, second, ..]) => {
                return Err((second, "is its second in this record; say which counts with `repeated`"));
            }
            (Some(Repeated::Join), _) => {
                all.iter().try_for_each(|found| spell(found, out).map(|()| out.push(b',')))?;
                out.pop();
            }
            (Some(Repeated::Sum), _) => {
                let (start, mut sum) = (out.len(), 0i128);
                for found in all {
                    spell(found, out)?;
                    let added =
                        str::from_utf8(&out[start..]).ok().and_then(|text| sum.checked_add(text.trim().parse().ok()?));
                    sum = added.ok_or((found, "is no whole number that can be added"))?;
                    out.truncate(start);
                }
                out.extend_from_slice(itoa::Buffer::new().format(sum).as_bytes());
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn spell(&self, found: &Found, bytes: &[u8], out: &mut Vec<u8>) -> Result<(), Reason> {
        match &self.readings[found.reading as usize] {
            Reading::Value(coding) if found.is_constructed => {
                let mut joined = Vec::new();
                join_parts(content(found, bytes), 0, &mut joined).map_err(|_| "has parts that are not valid BER")?;
                coding.spell(&joined, false, out)
            }
            Reading::Value(coding) | Reading::Content(coding) => coding.spell(content(found, bytes), false, out),
            Reading::Tag => Coding::Text.spell(found.tag.to_string().as_bytes(), false, out),
        }
    }
}

#[inline(always)]
fn content<'a>(found: &Found, bytes: &'a [u8]) -> &'a [u8] {
    &bytes[found.content.start as usize..found.content.end as usize]
}

impl Walk<'_> {
    /// The elements from `at` to the end of `bytes`.
    fn visit(&mut self, node: &Node, bytes: &[u8], mut at: usize, depth: usize) -> Result<(), &'static str> {
        if depth > MAX_DEPTH {
            return Err(TOO_DEEP);
        } else if let Some(deep) = node.deep {
            self.visit(&self.nodes[deep], bytes, at, depth)?;
        }
        let mut siblings = if node.counts_siblings { vec![0; node.edges.len()] } else { Vec::new() };
        while at < bytes.len() {
            if let &[first, length @ ..0x80, ref rest @ ..] = &bytes[at..]
                && let Some(shortcut @ (Shortcut::Skip | Shortcut::Take { .. })) =
                    node.shortcuts.get(usize::from(first))
                && usize::from(length) <= rest.len()
            {
                let content = at as u32 + 2..at as u32 + 2 + u32::from(length);
                at = content.end as usize;
                if let Shortcut::Take { field, reading, tag } = *shortcut {
                    self.found[field as usize].push(Found {
                        row: self.row,
                        reading,
                        content,
                        tag,
                        is_constructed: false,
                    });
                }
                continue;
            }
            let found = element(bytes, at).map_err(Damage::why)?;
            let edges = node.edges_for(found.tag).unwrap_or_else(|| {
                self.unknown_tags += u64::from(node.known.is_some());
                &node.open
            });
            for position in edges {
                let edge = &node.edges[*position as usize];
                if edge
                    .condition
                    .as_ref()
                    .is_some_and(|condition| !meets(condition, &found, bytes, siblings.get_mut(*position as usize)))
                {
                    continue;
                }
                let (below, Element { tag, is_constructed, content, .. }) = (&self.nodes[edge.node], &found);
                for (field, reading) in &below.fields {
                    let content = content.start as u32..content.end as u32;
                    self.found[*field].push(Found {
                        row: self.row,
                        reading: *reading as u32,
                        content,
                        tag: *tag,
                        is_constructed: *is_constructed,
                    });
                }
                if *is_constructed && !below.edges.is_empty() {
                    self.visit(below, &bytes[..content.end], content.start, depth + 1)?;
                } else if below.known.is_some() && !below.edges.is_empty() {
                    return Err("an element has a plain value where the grammar has a structure");
                }
            }
            at = found.end;
        }
        Ok(())
    }
}

fn meets(condition: &Condition, found: &Element, bytes: &[u8], siblings: Option<&mut usize>) -> bool {
    let (tag, value) = match condition {
        Condition::Nth(nth) => return siblings.is_some_and(|seen| std::mem::replace(seen, *seen + 1) == *nth),
        Condition::Has(tag, value) => (tag, value),
    };
    let inside = &bytes[..found.content.end];
    let first = element(inside, found.content.start).ok().filter(|_| found.is_constructed);
    let mut children = std::iter::successors(first, |child| element(inside, child.end).ok());
    children.any(|child| {
        let content = &inside[child.content];
        let number = integer(content, true, false).ok().filter(|_| !content.is_empty());
        child.tag == *tag
            && (content == value.as_bytes() || number.is_some_and(|number| itoa::Buffer::new().format(number) == value))
    })
}
