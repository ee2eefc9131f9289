//! Merges the routes of all fields into a tree, so that one walk through a record finds them all.

use std::collections::BTreeMap;
use std::ops::Range;

use super::condition::Condition;
use super::defaults::DefaultedMember;
use super::element::{Element, MAX_DEPTH, Tag, element, head};
use super::error::{RecordError, TlvError};
use super::route::{Hop, Target};

/// Tags below this are looked up by index.
const DIRECT_TAGS: usize = 4096;

/// The first node is the parent of the record.
#[derive(Debug, PartialEq)]
pub(super) struct Tree {
    nodes: Vec<Node>,
}

#[derive(Debug, Default, PartialEq)]
struct Node {
    /// Each field whose route ends here, with the position of its reading.
    fields: Vec<(usize, usize)>,
    /// Each member of this structure that has a default, with the field and the reading that apply if it is left out.
    defaults: Vec<(DefaultedMember, usize, usize)>,
    edges: Vec<Edge>,
    /// The edges of each tag that a route or the grammar has here, indexed by tag. Large tags are in `sparse`.
    direct: Vec<Option<Box<[u32]>>>,
    sparse: BTreeMap<Tag, Box<[u32]>>,
    /// The edges for any tag.
    open: Box<[u32]>,
    deep: Option<usize>,
    known: Option<Vec<Tag>>,
    counts_siblings: bool,
    /// Indexed by an element's first byte. Most elements are primitive, have a one-byte tag, and are wanted by at most
    /// one field.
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

pub(super) struct Match {
    pub(super) row: u32,
    pub(super) reading: u32,
    pub(super) content: Range<u32>,
    pub(super) tag: Tag,
    pub(super) is_constructed: bool,
}

pub(super) struct Walk<'a> {
    nodes: &'a [Node],
    row: u32,
    /// The matches of each field.
    pub(super) found: Vec<Vec<Match>>,
    /// The offset of each element that the grammar does not have. Several routes may meet the same element, so it can
    /// be listed twice.
    unknown: Vec<u32>,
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

impl Tree {
    /// `known` has the tags that a record may start with.
    pub(super) fn new(known: Option<Vec<Tag>>) -> Self {
        Self { nodes: vec![Node { known, ..Node::default() }] }
    }

    /// Returns `false` if the field already has this route.
    pub(super) fn add_field(&mut self, hops: &[Hop], field: usize, reading: usize) -> bool {
        let fields = &mut self.node_at(hops).fields;
        let is_new = fields.iter().all(|(known, _)| *known != field);
        fields.extend(is_new.then_some((field, reading)));
        is_new
    }

    pub(super) fn add_default(&mut self, hops: &[Hop], defaulted: DefaultedMember, field: usize, reading: usize) {
        self.node_at(&hops[..defaulted.depth]).defaults.push((defaulted, field, reading));
    }

    /// Builds the lookup tables. Call it after all fields have been added.
    pub(super) fn index(&mut self) {
        self.nodes.iter_mut().for_each(Node::index);
        for node in 0..self.nodes.len() {
            let bytes = (0..=u8::MAX).filter(|_| !self.nodes[node].edges.is_empty());
            self.nodes[node].shortcuts = bytes.map(|first| self.shortcut(&self.nodes[node], first)).collect();
        }
    }

    /// Whether any route names the last of these tags, and continues into that element.
    pub(super) fn enters(&self, tags: &[Tag]) -> bool {
        let mut nodes = vec![0];
        for (at, tag) in tags.iter().enumerate() {
            let fits =
                |edge: &&Edge| edge.target == Target::Tag(*tag) || edge.target == Target::Any && at + 1 < tags.len();
            nodes = nodes.iter().flat_map(|node| &self.nodes[*node].edges).filter(fits).map(|edge| edge.node).collect();
        }
        nodes.iter().any(|node| !self.nodes[*node].edges.is_empty())
    }

    fn node_at(&mut self, hops: &[Hop]) -> &mut Node {
        let end = hops.iter().fold(0, |node, hop| self.child(node, hop));
        &mut self.nodes[end]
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

    fn child(&mut self, node: usize, Hop { target, condition, known, .. }: &Hop) -> usize {
        let is_same = |edge: &&Edge| edge.target == *target && edge.condition == *condition;
        let child = self.nodes[node].edges.iter().find(is_same).map(|edge| edge.node).unwrap_or_else(|| {
            let new = self.nodes.len();
            self.nodes.push(Node::default());
            self.nodes[node].edges.push(Edge { target: *target, condition: condition.clone(), node: new });
            if *target == Target::Deep {
                self.nodes[node].deep = Some(new);
                self.nodes[new].edges.push(Edge { target: Target::Any, condition: None, node: new });
            }
            new
        });
        // A route that ends at an element does not know the element's children, but a later route may.
        if self.nodes[child].known.is_none() {
            self.nodes[child].known = known.as_deref().map(<[Tag]>::to_vec);
        }
        child
    }
}

impl<'a> Walk<'a> {
    pub(super) fn new(tree: &'a Tree, fields: usize, rows: usize) -> Self {
        let found = (0..fields).map(|_| Vec::with_capacity(rows)).collect();
        Self { nodes: &tree.nodes, row: 0, found, unknown: Vec::new() }
    }

    /// The record goes from `at` to the end of `bytes`.
    #[inline]
    pub(super) fn record(&mut self, row: usize, bytes: &[u8], at: usize) -> Result<(), RecordError> {
        let root = &self.nodes[0];
        self.row = row as u32;
        match element(bytes, at) {
            Ok(record) if root.known.is_some() && root.edges_for(record.tag).is_none() => {
                Err(RecordError::UnknownTag(record.tag))
            }
            _ => self.visit(root, bytes, at, 0),
        }
    }

    pub(super) fn unknown_tags(&mut self) -> u64 {
        self.unknown.sort_unstable();
        self.unknown.dedup();
        self.unknown.len() as u64
    }

    #[cold]
    fn add_defaults(&mut self, node: &Node, bytes: &[u8], at: usize) {
        for (_, field, reading) in node.defaults.iter().filter(|(defaulted, ..)| defaulted.is_absent_from(bytes, at)) {
            let end = bytes.len() as u32;
            let reading = *reading as u32;
            self.found[*field].push(Match {
                row: self.row,
                reading,
                content: end..end,
                tag: Tag(0),
                is_constructed: false,
            });
        }
    }

    /// Visits the elements from `at` to the end of `bytes`.
    fn visit(&mut self, node: &Node, bytes: &[u8], mut at: usize, depth: usize) -> Result<(), RecordError> {
        if depth > MAX_DEPTH {
            return Err(TlvError::TooDeep.into());
        } else if let Some(deep) = node.deep {
            self.visit(&self.nodes[deep], bytes, at, depth)?;
        }
        let start = at;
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
                    self.found[field as usize].push(Match {
                        row: self.row,
                        reading,
                        content,
                        tag,
                        is_constructed: false,
                    });
                }
                continue;
            }
            let found = element(bytes, at)?;
            let edges = node.edges_for(found.tag).unwrap_or_else(|| {
                self.unknown.extend(node.known.is_some().then_some(at as u32));
                &node.open
            });
            for position in edges {
                let edge = &node.edges[*position as usize];
                if edge
                    .condition
                    .as_ref()
                    .is_some_and(|condition| !condition.is_met(&found, bytes, siblings.get_mut(*position as usize)))
                {
                    continue;
                }
                let child = &self.nodes[edge.node];
                let Element { tag, is_constructed, content, .. } = &found;
                for (field, reading) in &child.fields {
                    let content = content.start as u32..content.end as u32;
                    self.found[*field].push(Match {
                        row: self.row,
                        reading: *reading as u32,
                        content,
                        tag: *tag,
                        is_constructed: *is_constructed,
                    });
                }
                if *is_constructed && !child.edges.is_empty() {
                    self.visit(child, &bytes[..content.end], content.start, depth + 1)?;
                } else if child.known.is_some() && !child.edges.is_empty() {
                    return Err(RecordError::NotAStructure);
                }
            }
            at = found.end;
        }
        if !node.defaults.is_empty() {
            self.add_defaults(node, bytes, start);
        }
        Ok(())
    }
}
