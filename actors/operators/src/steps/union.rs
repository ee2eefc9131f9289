//! A list in `from`: several streams as one, by field name.

use arrow_array::{Array, ArrayRef, new_null_array};
use arrow_buffer::BooleanBuffer;
use arrow_select::interleave::interleave;
use millrace_config::Node;
use millrace_formats::{Field, Schema};

use crate::stream::Stream;
use crate::{Batch, Pass, StreamId};

pub(crate) struct Union {
    schema: Schema,
    /// Each stream, and where it has each of the union's fields.
    inputs: Vec<(StreamId, Vec<Option<usize>>)>,
}

impl Union {
    pub(crate) fn new(inputs: &[(StreamId, &Stream)], node: &Node) -> (Self, Stream) {
        let mut output = Stream::default();
        for (_, stream) in inputs {
            output.inherit(stream);
            for Field { name, ty, .. } in &stream.schema.fields {
                let position = output.schema.position(name).unwrap_or_else(|| output.put(Field::new(name, *ty)));
                let earlier = output.schema.fields[position].ty;
                if earlier != *ty {
                    let message = format!("`{name}` is {earlier} in one of these streams and {ty} in another");
                    node.problem(message, "give it one type with a `set` step and CAST");
                }
            }
        }
        let positions = |stream: &Stream| output.schema.names().map(|name| stream.schema.position(name)).collect();
        let inputs = inputs.iter().map(|(id, stream)| (*id, positions(stream))).collect();
        (Self { schema: output.schema.clone(), inputs }, output)
    }

    /// Rows keep the order of their records, and copies of one record the order of the list.
    pub(crate) fn gather(&self, pass: &Pass) -> Option<Batch> {
        let present: Vec<(Batch, &[Option<usize>])> =
            self.inputs.iter().filter_map(|(stream, positions)| Some((pass.get(*stream)?, &positions[..]))).collect();
        let aligned = |(batch, positions): &(Batch, &[Option<usize>]), field: usize| match positions[field] {
            Some(position) => batch.columns[position].clone(),
            None => new_null_array(&self.schema.fields[field].ty.arrow(), batch.live.len()),
        };
        let fields = 0..self.schema.fields.len();
        match &present[..] {
            [] => return None,
            [only] => {
                return Some(Batch { columns: fields.map(|field| aligned(only, field)).collect(), ..only.0.clone() });
            }
            _ => {}
        }
        let mut picks: Vec<(usize, usize)> = Vec::new();
        for (input, (batch, _)) in present.iter().enumerate() {
            picks.extend(batch.live.set_indices().map(|row| (input, row)));
        }
        let origin = |(input, row): &(usize, usize)| present[*input].0.origin(*row) as u32;
        picks.sort_by_key(origin);
        let columns = fields.map(|field| {
            let parts: Vec<ArrayRef> = present.iter().map(|input| aligned(input, field)).collect();
            let parts: Vec<&dyn Array> = parts.iter().map(AsRef::as_ref).collect();
            interleave(&parts, &picks).expect("a field has one type in all streams")
        });
        let (live, origins) = (BooleanBuffer::new_set(picks.len()), Some(picks.iter().map(origin).collect()));
        Some(Batch { columns: columns.collect(), live, origins })
    }
}
