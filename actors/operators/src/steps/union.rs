//! A list in `from`: several streams as one, by field name.

use arrow_array::{Array, ArrayRef, new_null_array};
use arrow_buffer::BooleanBuffer;
use arrow_select::interleave::interleave;
use millrace_config::Node;
use millrace_formats::{Field, Schema};
use xxhash_rust::xxh3::xxh3_64;

use crate::stream::{Lineage, Stream};
use crate::{Batch, Pass, StreamId};

pub(crate) struct Union {
    schema: Schema,
    inputs: Vec<Input>,
    has_copies: bool,
}

struct Input {
    stream: StreamId,
    /// Where it has each of the union's fields.
    positions: Vec<Option<usize>>,
    /// What is added to the numbers of its copies.
    first_copy: u32,
}

/// With the first copy of each input.
fn lineage_of(inputs: &[(StreamId, &str, &Stream)]) -> (Lineage, Vec<u32>) {
    let (mut all, mut first_copies) = (Lineage::default(), Vec::new());
    for (_, name, Stream { lineage, .. }) in inputs {
        let overlaps = lineage.roots.iter().any(|root| all.roots.contains(root));
        let first_copy = if overlaps { all.last_copy.saturating_add(1) } else { 0 };
        all.last_copy = all.last_copy.max(first_copy.saturating_add(lineage.last_copy));
        let own =
            if overlaps { xxh3_64(format!("{name} {first_copy} {}", lineage.mark).as_bytes()) } else { lineage.mark };
        all.mark = all.mark.wrapping_add(own);
        all.roots.extend(Vec::from_iter(lineage.roots.iter().filter(|root| !all.roots.contains(root))));
        first_copies.push(first_copy);
    }
    (all, first_copies)
}

impl Union {
    /// Each input comes with its name.
    pub(crate) fn new(inputs: &[(StreamId, &str, &Stream)], node: &Node) -> (Self, Stream) {
        let mut output = Stream::default();
        for (_, _, stream) in inputs {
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
        let (lineage, first_copies) = lineage_of(inputs);
        let input = |((id, _, stream), first_copy): (&(StreamId, _, &Stream), _)| Input {
            stream: *id,
            positions: positions(stream),
            first_copy,
        };
        let inputs = inputs.iter().zip(first_copies).map(input).collect();
        let union = Self { schema: output.schema.clone(), inputs, has_copies: lineage.last_copy > 0 };
        output.lineage = lineage;
        (union, output)
    }

    /// Rows keep the order of their records, and copies of one record the order of the list.
    pub(crate) fn gather(&self, pass: &Pass) -> Option<Batch> {
        let present: Vec<(Batch, &Input)> =
            self.inputs.iter().filter_map(|input| Some((pass.get(input.stream)?, input))).collect();
        let copy = |(batch, input): &(Batch, &Input), row: usize| input.first_copy.saturating_add(batch.copy(row));
        let aligned = |(batch, input): &(Batch, &Input), field: usize| match input.positions[field] {
            Some(position) => batch.columns[position].clone(),
            None => new_null_array(&self.schema.fields[field].ty.arrow(), batch.live.len()),
        };
        let fields = 0..self.schema.fields.len();
        match &present[..] {
            [] => return None,
            [only] => {
                let copies = self.has_copies.then(|| (0..only.0.live.len()).map(|row| copy(only, row)).collect());
                return Some(Batch {
                    columns: fields.map(|field| aligned(only, field)).collect(),
                    copies,
                    ..only.0.clone()
                });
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
        let copies = self.has_copies.then(|| picks.iter().map(|(input, row)| copy(&present[*input], *row)).collect());
        Some(Batch { columns: columns.collect(), live, origins, copies })
    }
}
