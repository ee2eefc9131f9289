//! Finds the streams in which the fields of an app's `trace` get their values.

use std::collections::BTreeMap;
use std::sync::Arc;

use millrace_config::{Node, all};
use millrace_formats::{Field, Schema, Type};

use super::{GraphBuilder, Operator};
use crate::StreamId;
use crate::stream::Stream;

/// What a pass must know of its graph to record a history.
pub(crate) struct TracedStreams {
    labels: Vec<Arc<str>>,
    with_values: BTreeMap<usize, TracedStream>,
    /// For the output of each step that only ends a stream: that stream.
    unread: BTreeMap<usize, StreamId>,
}

/// A stream in which rows begin, or whose step sets a traced field.
pub(crate) struct TracedStream {
    /// Whether rows begin in it.
    pub(crate) is_first: bool,
    /// The traced fields that it has, and the position of each in the stream.
    pub(crate) fields: Vec<usize>,
    pub(crate) positions: Vec<usize>,
}

impl TracedStreams {
    pub(crate) fn label(&self, stream: StreamId) -> Arc<str> {
        self.labels[stream.0].clone()
    }

    pub(crate) fn with_values(&self, stream: StreamId) -> Option<&TracedStream> {
        self.with_values.get(&stream.0)
    }

    pub(crate) fn unread_input(&self, output: StreamId) -> Option<StreamId> {
        self.unread.get(&output.0).copied()
    }
}

impl GraphBuilder<'_> {
    /// Makes each pass record its history, with the values of these fields. Returns the fields, with the time last.
    pub fn trace(&mut self, by: &[Node], time: Option<&Node>) -> Option<Schema> {
        let by_fields = by.iter().map(|name| self.traced_field(name));
        let fields = all(by_fields.chain(time.map(|name| self.traced_time(name))))?;
        let names = Vec::from_iter(by.iter().chain(time));
        if let Some(at) = (1..fields.len()).find(|at| fields[..*at].iter().any(|it| it.name == fields[*at].name)) {
            return names[at].refuse(format!("`{}` is listed twice", fields[at].name), "");
        }
        self.traced_fields = Some(fields.clone());
        Some(Schema { fields })
    }

    /// The streams that have the field, each with the field's type there. The ledger's stream does not count.
    fn streams_with(&self, name: &Node) -> Option<Vec<(usize, Type)>> {
        let text = name.text()?;
        let streams = || {
            let streams = self.streams.iter().map(|declared| &declared.stream).enumerate();
            streams.filter(|(at, _)| self.graph.ledger != Some(StreamId(*at)))
        };
        let typed = |(at, stream): (usize, &Stream)| Some((at, stream.schema.fields[stream.schema.position(text)?].ty));
        let found = Vec::from_iter(streams().filter(|(_, stream)| stream.may_have(text)).filter_map(typed));
        if !found.is_empty() {
            Some(found)
        } else if streams().any(|(_, stream)| stream.may_have(text)) {
            None
        } else {
            name.unknown("field", std::collections::BTreeSet::from_iter(streams().flat_map(|(_, it)| it.field_names())))
        }
    }

    fn traced_field(&self, name: &Node) -> Option<Field> {
        let found = self.streams_with(name)?;
        let text = name.text()?;
        let ty = found[0].1;
        if ty.is_nested() {
            return name.refuse(format!("`{text}` is {ty}"), "give one of its values a name, with `set` or `explode`");
        }
        match found.iter().find(|(at, its)| self.is_source(*at) && *its != ty) {
            Some((_, other)) => name.refuse(
                format!("`{text}` is {ty} in one kind of record and {other} in another"),
                "make a field of one type from both, with `set` and CAST",
            ),
            None => Some(Field::new(text, ty)),
        }
    }

    fn traced_time(&self, name: &Node) -> Option<Field> {
        let found = self.streams_with(name)?;
        match found.iter().any(|(_, ty)| *ty == Type::Timestamp) {
            true => Some(Field::new(name.text()?, Type::Timestamp)),
            false => name.refuse(format!("expected a timestamp, found {}", found[0].1), "make one with `set`"),
        }
    }

    fn is_source(&self, stream: usize) -> bool {
        self.streams[stream].stream.lineage.roots.contains(&StreamId(stream))
    }

    /// Call it when the graph has all of its steps.
    pub(super) fn traced_streams(&self, fields: &[Field], unread: BTreeMap<usize, StreamId>) -> TracedStreams {
        let steps = || self.graph.chain.iter().chain(&self.graph.context);
        let traced = |(at, stream): (usize, &Stream)| {
            let operator = steps().find(|step| step.output.0 == at).map(|step| &step.operator);
            let is_emitted =
                matches!(operator, Some(Operator::Stateful(step)) if self.graph.stateful[*step].can_flush());
            let is_first = is_emitted || self.is_source(at);
            let position = |field: &Field| {
                stream.schema.position(&field.name).filter(|position| stream.schema.fields[*position].ty == field.ty)
            };
            let is_set_here =
                |field: &Field| position(field).is_some() && stream.writers[&field.name] == [StreamId(at)];
            let sets_any = !matches!(operator, None | Some(Operator::Union(_))) && fields.iter().any(is_set_here);
            let (fields, positions): (Vec<usize>, Vec<usize>) =
                fields.iter().enumerate().filter_map(|(number, field)| Some((number, position(field)?))).unzip();
            ((is_first || sets_any) && !fields.is_empty()).then_some((at, TracedStream { is_first, fields, positions }))
        };
        let streams = self.streams.iter().map(|declared| &declared.stream).enumerate();
        TracedStreams { labels: self.graph.labels.clone(), with_values: streams.filter_map(traced).collect(), unread }
    }
}
