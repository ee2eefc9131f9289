//! What is known of a stream while an app file is read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millrace_config::{Node, all};
use millrace_formats::{Field, Schema};

use crate::expr::Expression;

/// What the runtime tells of a record travels with it, in hidden fields that are named like the calls that read them.
pub(crate) const GIVEN: [&str; 2] = [GROUP, CHANNEL];
pub(crate) const GROUP: &str = "group()";
pub(crate) const CHANNEL: &str = "channel()";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamId(pub(crate) usize);

/// The streams that a step has besides its output. They have the fields of its input.
pub(crate) struct Branches {
    pub(crate) first: usize,
    pub(crate) names: Vec<Node>,
}

impl Branches {
    pub(crate) fn add(&mut self, name: &Node) -> StreamId {
        self.names.push(name.clone());
        StreamId(self.first + self.names.len() - 1)
    }
}

/// After a mistake, a stream's fields may be in doubt. Steps below it say nothing of those, so one mistake gives one
/// message, and they still report their own.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stream {
    pub(crate) schema: Schema,
    /// The fields that come from the file, not from the record.
    pub(crate) file_fields: Vec<String>,
    /// The fields that a sink writes only when asked to.
    pub(crate) hidden: Vec<String>,
    /// The context in which its rows have the name of their group, and the fields that this name was made of.
    pub(crate) grouped: Option<(usize, Vec<String>)>,
    pub(crate) lineage: Lineage,
    /// For each field, the streams in which it got the value that it has. A field that is just being written has none.
    pub(crate) writers: BTreeMap<String, Vec<StreamId>>,
    doubtful: BTreeSet<String>,
    is_all_in_doubt: bool,
}

/// Where branches meet again, a stream can have one record several times. A replay must tell those copies apart.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lineage {
    /// The streams that its rows start in.
    pub(crate) roots: Vec<StreamId>,
    /// For each step that sends a record one way only and that all its rows have passed, the ways that they took.
    pub(crate) ways: BTreeMap<usize, BTreeSet<usize>>,
    /// Stands for the steps that have numbered the copies, and is 0 without any. It is stored with held rejects.
    pub(crate) mark: u64,
    /// How many more times than once its unions can have one record.
    pub(crate) further_copies: usize,
    /// The sources, and the steps with rows of their own, that its rows come from.
    pub(crate) feeds: Vec<Arc<str>>,
    /// The `punctuate` steps above it.
    pub(crate) punctuators: Vec<StreamId>,
    /// A step above it whose further rows for a key hold only what has been added.
    pub(crate) adder: Option<Arc<str>>,
}

impl Lineage {
    /// Whether one copy of a record can be in both streams.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let is_parting = |(step, ways)| other.ways.get(step).is_some_and(|its| its.is_disjoint(ways));
        self.roots.iter().any(|root| other.roots.contains(root)) && !self.ways.iter().any(is_parting)
    }
}

fn is_given(name: &str) -> bool {
    GIVEN.contains(&name) || name == crate::stateful::SIDE
}

impl Stream {
    pub(crate) fn of(schema: Option<Schema>) -> Self {
        Self { is_all_in_doubt: schema.is_none(), schema: schema.unwrap_or_default(), ..Self::default() }
    }

    /// About how many bytes a copy takes.
    pub(crate) fn weight(&self) -> usize {
        let fields = self.field_names().map(|name| size_of::<Field>() + 2 * name.len());
        fields.sum::<usize>() + self.lineage.ways.len() * size_of::<(usize, BTreeSet<usize>)>()
    }

    pub(crate) fn may_have(&self, name: &str) -> bool {
        self.is_all_in_doubt || self.field_names().any(|known| known == name)
    }

    pub(crate) fn field_names(&self) -> impl Iterator<Item = &str> {
        self.schema.names().filter(|name| !is_given(name)).chain(self.doubtful.iter().map(String::as_str))
    }

    /// Adds a field, or replaces the one of that name, and returns its position.
    pub(crate) fn put(&mut self, field: Field) -> usize {
        self.hidden.retain(|name| *name != field.name);
        self.writers.remove(&field.name);
        let position = self.schema.position(&field.name).unwrap_or(self.schema.fields.len());
        self.schema.fields.splice(position..self.schema.fields.len().min(position + 1), [field]);
        position
    }

    pub(crate) fn put_hidden(&mut self, field: Field) -> usize {
        let name = field.name.clone();
        let position = self.put(field);
        self.hidden.push(name);
        position
    }

    /// Adds a field behind all others.
    pub(crate) fn put_new(&mut self, place: &Node, field: Field, is_hidden: bool) -> Option<usize> {
        if self.schema.position(&field.name).is_some() {
            return place.refuse(
                format!("there is already a field called `{}`", field.name),
                "choose another name, or drop that field with `select`",
            );
        }
        Some(if is_hidden { self.put_hidden(field) } else { self.put(field) })
    }

    /// Notes that those of these values which are plain fields of `input` stand here under their own names.
    pub(crate) fn pass_on<'a>(&mut self, input: &Self, values: impl IntoIterator<Item = &'a Expression>) {
        let names = values.into_iter().filter(|value| value.is_field()).map(Expression::text);
        let kept = names.filter(|name| self.schema.position(name).is_some());
        self.writers.extend(kept.filter_map(|name| Some((name.to_owned(), input.writers.get(name)?.clone()))));
    }

    /// The positions of the fields that are not hidden.
    pub(crate) fn own_fields(&self) -> Vec<usize> {
        (0..self.schema.fields.len()).filter(|at| !self.hidden.contains(&self.schema.fields[*at].name)).collect()
    }

    /// The positions of the fields that its rows have from their file and from the runtime.
    pub(crate) fn carried_fields(&self) -> impl Iterator<Item = usize> {
        let is_carried =
            |name: &String| self.hidden.contains(name) && (is_given(name) || self.file_fields.contains(name));
        (0..self.schema.fields.len()).filter(move |at| is_carried(&self.schema.fields[*at].name))
    }

    /// Reports a field of the user's that has the name of one of the runtime's, and drops it.
    pub(crate) fn check_names(&mut self, place: &Node) {
        let taken = self.schema.project(&self.own_fields()).fields.into_iter().filter(|field| is_given(&field.name));
        for Field { name, .. } in taken {
            place.problem(format!("`{name}` cannot be the name of a field"), "");
            self.doubt(&name);
        }
    }

    pub(crate) fn doubt(&mut self, name: &str) {
        self.schema.fields.retain(|field| field.name != name);
        self.doubtful.insert(name.to_owned());
    }

    pub(crate) fn doubt_all(&mut self) {
        self.is_all_in_doubt = true;
    }

    pub(crate) fn inherit_doubts(&mut self, other: &Self) {
        self.is_all_in_doubt |= other.is_all_in_doubt;
        self.doubtful.extend(other.doubtful.iter().cloned());
    }

    /// The positions of the fields that `node` lists.
    pub(crate) fn read_fields(&self, node: &Node) -> Option<Vec<usize>> {
        let check = |entry: &Node| match entry.text()? {
            name if is_given(name) => entry.refuse(
                format!("`{name}` is a function, and this must be a field"),
                format!("give it a name: `NAME: {name}`, under `set` or `columns`"),
            ),
            name if self.schema.position(name).is_some() => Some(()),
            name if self.may_have(name) => None,
            _ => entry.unknown("field", self.field_names()),
        };
        all(node.one_or_more()?.iter().map(check))?;
        self.schema.read_fields(node)
    }
}
