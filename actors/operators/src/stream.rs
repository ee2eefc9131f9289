//! The static description of a stream, built while an app file is read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millrace_config::{Node, all};
use millrace_formats::{Field, Schema};

use crate::expr::Expression;

/// The hidden fields in which the runtime describes a record. Each is named like the call that reads it.
pub(crate) const RUNTIME_FIELDS: [&str; 4] = [GROUP, CHANNEL, RECORD_NUMBER, UNIT];
pub(crate) const GROUP: &str = "group()";
pub(crate) const CHANNEL: &str = "channel()";
pub(crate) const RECORD_NUMBER: &str = "record_number()";
pub(crate) const UNIT: &str = "unit()";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamId(pub(crate) usize);

/// A step's side outputs, such as the `else` of a `filter`. They have the fields of the step's input.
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

/// A stream's fields, and where they come from.
///
/// After a mistake in the app file, some fields may be in doubt. Later steps report nothing about those fields, so one
/// mistake gives one message. The steps still report their own mistakes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stream {
    pub(crate) schema: Schema,
    /// The fields that come from the file, not from the record.
    pub(crate) file_fields: Vec<String>,
    /// The fields that a sink writes only if its `columns` name them.
    pub(crate) hidden: Vec<String>,
    /// Set if the rows have a `group()`: the context that it belongs to, and the fields that it was computed from.
    pub(crate) grouped: Option<(usize, Vec<String>)>,
    pub(crate) lineage: Lineage,
    /// For each field, the streams in which its current value was computed. A field that the current step writes has no
    /// entry yet.
    pub(crate) writers: BTreeMap<String, Vec<StreamId>>,
    doubtful: BTreeSet<String>,
    is_all_in_doubt: bool,
}

/// Where a stream's rows come from. Where branches merge, a stream can have several copies of one record, and a replay
/// must tell them apart.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lineage {
    /// The streams that its rows start in.
    pub(crate) roots: Vec<StreamId>,
    /// For each branching step that all of the rows have passed, the branches that they took. Such a step sends a
    /// record down one branch only.
    pub(crate) branches_taken: BTreeMap<usize, BTreeSet<usize>>,
    /// A fingerprint of the steps that have numbered the copies, or 0 if there are none. It is stored with held
    /// rejects.
    pub(crate) fingerprint: u64,
    /// How many copies of one record the unions above can make, in addition to the first.
    pub(crate) further_copies: usize,
    /// The sources that the rows come from, or the steps that emit them, such as an `aggregate`.
    pub(crate) upstreams: Vec<Arc<str>>,
    /// The `punctuate` steps above the stream.
    pub(crate) punctuators: Vec<StreamId>,
    /// A step above the stream that can emit several rows for one key, each with only what was added since the last.
    pub(crate) additive_step: Option<Arc<str>>,
    /// Whether the rows come from one aggregate, which gives the rows of each window together when it closes.
    pub(crate) has_whole_windows: bool,
    /// Whether an `explode` above the stream has `rejects: record`.
    pub(crate) rejects_whole_records: bool,
    /// Whether an `explode` above the stream has no `rejects`, so that a stitch below it decides.
    pub(crate) has_default_rejects: bool,
}

impl Lineage {
    /// Whether one copy of a record can be in both streams.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let is_on_other_branch =
            |(step, branches_taken)| other.branches_taken.get(step).is_some_and(|its| its.is_disjoint(branches_taken));
        self.roots.iter().any(|root| other.roots.contains(root)) && !self.branches_taken.iter().any(is_on_other_branch)
    }
}

fn is_runtime_field(name: &str) -> bool {
    RUNTIME_FIELDS.contains(&name) || name == crate::stateful::SIDE
}

impl Stream {
    pub(crate) fn of(schema: Option<Schema>) -> Self {
        Self { is_all_in_doubt: schema.is_none(), schema: schema.unwrap_or_default(), ..Self::default() }
    }

    /// The approximate memory that a clone takes.
    pub(crate) fn weight(&self) -> usize {
        let fields = self.field_names().map(|name| size_of::<Field>() + 2 * name.len());
        fields.sum::<usize>() + self.lineage.branches_taken.len() * size_of::<(usize, BTreeSet<usize>)>()
    }

    pub(crate) fn may_have(&self, name: &str) -> bool {
        self.is_all_in_doubt || self.field_names().any(|known| known == name)
    }

    pub(crate) fn field_names(&self) -> impl Iterator<Item = &str> {
        self.schema.names().filter(|name| !is_runtime_field(name)).chain(self.doubtful.iter().map(String::as_str))
    }

    /// Adds a field, or replaces the one of that name, and returns its position.
    pub(crate) fn put(&mut self, field: Field) -> usize {
        self.hidden.retain(|name| *name != field.name);
        self.writers.remove(&field.name);
        let position = self.schema.position(&field.name).unwrap_or(self.schema.fields.len());
        self.schema.fields.splice(position..self.schema.fields.len().min(position + 1), [field]);
        position
    }

    pub(crate) fn remove(&mut self, position: usize) {
        let Field { name, .. } = self.schema.fields.remove(position);
        self.writers.remove(&name);
    }

    pub(crate) fn put_hidden(&mut self, field: Field) -> usize {
        let name = field.name.clone();
        let position = self.put(field);
        self.hidden.push(name);
        position
    }

    /// Appends a field. A name that is already taken is reported at `place`.
    pub(crate) fn put_new(&mut self, place: &Node, field: Field, is_hidden: bool) -> Option<usize> {
        if self.schema.position(&field.name).is_some() {
            return place.refuse(
                format!("there is already a field called `{}`", field.name),
                "choose another name, or drop that field with `select`",
            );
        }
        Some(if is_hidden { self.put_hidden(field) } else { self.put(field) })
    }

    /// Copies the `writers` of each of `values` that is a plain field of `input` and keeps its name in this stream.
    pub(crate) fn pass_on<'a>(&mut self, input: &Self, values: impl IntoIterator<Item = &'a Expression>) {
        let names = values.into_iter().filter(|value| value.is_field()).map(Expression::text);
        let kept = names.filter(|name| self.schema.position(name).is_some());
        self.writers.extend(kept.filter_map(|name| Some((name.to_owned(), input.writers.get(name)?.clone()))));
    }

    /// The positions of the fields that are not hidden.
    pub(crate) fn own_fields(&self) -> Vec<usize> {
        (0..self.schema.fields.len()).filter(|at| !self.hidden.contains(&self.schema.fields[*at].name)).collect()
    }

    /// The positions of the hidden fields that come from the file or from the runtime.
    pub(crate) fn carried_fields(&self) -> impl Iterator<Item = usize> {
        let is_carried =
            |name: &String| self.hidden.contains(name) && (is_runtime_field(name) || self.file_fields.contains(name));
        (0..self.schema.fields.len()).filter(move |at| is_carried(&self.schema.fields[*at].name))
    }

    /// Reports and drops each user-defined field that has the name of a runtime field.
    pub(crate) fn check_names(&mut self, place: &Node) {
        let taken =
            self.schema.project(&self.own_fields()).fields.into_iter().filter(|field| is_runtime_field(&field.name));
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
            name if is_runtime_field(name) => entry.refuse(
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
