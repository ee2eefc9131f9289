//! Splits a pass after the chain, so that each record can continue on the shard that owns its key. A record travels
//! with its outcomes so far, and counts in the books of the shard that receives it.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, UInt32Array};
use arrow_buffer::BooleanBuffer;
use bincode::{Decode, Encode};
use millrace_checkpoint::StoreError;
use millrace_formats::{Schema, spool};
use millrace_lookup::Keys;

use super::{Batch, Pass, Reject, rows_of};
use crate::stateful::{Sender, shard_of};
use crate::takers::PickedTakers;
use crate::{Border, Takers, part_of};

/// In place of a partition, for a record that ends in the chain.
const STAYS: u8 = u8::MAX;

#[derive(Encode, Decode)]
pub struct Portion {
    records: usize,
    /// For each exchanged stream: its rows, and its two groups of columns in Arrow's format.
    streams: Vec<Option<(Picked, [Vec<u8>; 2])>>,
    passed: Vec<usize>,
    filtered: Vec<usize>,
    rejects: Vec<Reject>,
    takers: PickedTakers,
}

/// Some rows of a batch, without their columns.
#[derive(Encode, Decode)]
pub(crate) struct Picked {
    rows: usize,
    /// For each row, its record within the exchange batch. `None` if each record has exactly one row.
    origins: Option<Arc<[u32]>>,
    copies: Option<Arc<[u64]>>,
}

impl Picked {
    pub(crate) fn batch(self, columns: Vec<ArrayRef>) -> Batch {
        Batch { columns, live: BooleanBuffer::new_set(self.rows), origins: self.origins, copies: self.copies }
    }
}

fn columns_at(batch: &Batch, positions: &[usize]) -> Vec<ArrayRef> {
    positions.iter().map(|at| batch.columns[*at].clone()).collect()
}

fn unpack(schema: &Schema, mut arrow: &[u8]) -> Result<Vec<ArrayRef>, Box<dyn std::error::Error>> {
    let tables = std::iter::from_fn(|| spool::read(schema, &mut arrow).transpose()).collect::<Result<Vec<_>, _>>()?;
    let whole = |field: usize| {
        arrow_select::concat::concat(&Vec::from_iter(tables.iter().map(|table| &*table[field] as &dyn Array)))
    };
    Ok((0..schema.fields.len()).map(whole).collect::<Result<_, _>>()?)
}

impl Border {
    /// The partition of each record.
    fn parts(&self, pass: &Pass, parts: usize) -> Vec<u8> {
        let mut all = vec![STAYS; pass.passed.len()];
        for (crossing, batch) in self.crossings.iter().filter_map(|its| Some((its, pass.rows(its.stream)?))) {
            let Some(key) = &crossing.key else {
                // Any partition will do, unless another stream has the same record with its key.
                for record in batch.live.set_indices().map(|row| batch.origin(row)) {
                    all[record] = if all[record] == STAYS { (record % parts) as u8 } else { all[record] };
                }
                continue;
            };
            let rows = Vec::from_iter(batch.live.set_indices());
            let keys = Keys::encode(&columns_at(batch, key), rows.iter().copied());
            for (row, key) in rows.into_iter().zip(keys.iter()) {
                all[batch.origin(row)] = part_of(shard_of(key), parts) as u8;
            }
        }
        all
    }

    /// Removes the records that the contexts would read from a pass whose chain has run. For each partition that gets
    /// records, returns its number, the records' rows in the pass's first batch, and the batch to send.
    pub fn cut(&self, pass: &mut Pass, parts: usize) -> Vec<(usize, Vec<usize>, Portion)> {
        let part_of = self.parts(pass, parts);
        let mut members = vec![Vec::new(); parts];
        let mut places = vec![0; part_of.len()];
        for (record, part) in part_of.iter().enumerate().filter(|(_, part)| **part != STAYS) {
            places[record] = members[usize::from(*part)].len() as u32;
            members[usize::from(*part)].push(record);
        }
        let portion = |(part, records): (usize, Vec<usize>)| {
            let is_its = |record: usize| usize::from(part_of[record]) == part;
            let pick = |batch: &Batch| {
                let rows = match batch.origins {
                    None => Vec::from_iter(records.iter().copied().filter(|row| batch.live.value(*row))),
                    Some(_) => Vec::from_iter(batch.live.set_indices().filter(|row| is_its(batch.origin(*row)))),
                };
                let is_whole = batch.origins.is_none() && rows.len() == records.len();
                let origins = (!is_whole).then(|| rows.iter().map(|row| places[batch.origin(*row)]).collect());
                let copies = batch.copies.as_ref().map(|copies| rows.iter().map(|row| copies[*row]).collect());
                let picked = Picked { rows: rows.len(), origins, copies };
                (rows, picked)
            };
            let streams = self.crossings.iter().map(|crossing| {
                let batch = pass.rows(crossing.stream)?;
                let (rows, picked) = pick(batch);
                let mut arrow = [Vec::new(), Vec::new()];
                for (((positions, schema), rows), out) in
                    crossing.fields.iter().zip([&rows, rows.get(..1)?]).zip(&mut arrow)
                {
                    if !positions.is_empty() {
                        spool::write(schema, &columns_at(batch, positions), rows, out);
                    }
                }
                Some((picked, arrow))
            });
            let among = |flags: &BooleanBuffer| {
                flags.set_indices().filter(|record| is_its(*record)).map(|record| places[record] as usize).collect()
            };
            let rejects = pass.rejects.iter().filter(|reject| is_its(reject.row));
            let portion = Portion {
                records: records.len(),
                streams: streams.collect(),
                passed: among(&pass.passed),
                filtered: among(&pass.filtered),
                rejects: rejects.map(|reject| Reject { row: places[reject.row] as usize, ..reject.clone() }).collect(),
                takers: pass.takers.pick(&records, pick),
            };
            (part, records, portion)
        };
        let portions =
            members.into_iter().enumerate().filter(|(_, records)| !records.is_empty()).map(portion).collect();
        let stays = BooleanBuffer::collect_bool(part_of.len(), |record| part_of[record] == STAYS);
        pass.passed = &pass.passed & &stays;
        pass.filtered = &pass.filtered & &stays;
        pass.rejects.retain(|reject| stays.value(reject.row));
        portions
    }

    /// Rebuilds the pass as the chain left it. The batch must come from an exchange with the same signature.
    pub fn resume(&self, portion: Portion, sender: Option<Sender>) -> Result<Pass, StoreError> {
        let Portion { records, streams, passed, filtered, rejects, takers } = portion;
        let mut pass = Pass::new(self.streams, records, sender, takers.into());
        pass.passed = rows_of(records, passed.into_iter());
        pass.filtered = rows_of(records, filtered.into_iter());
        pass.rejects = rejects;
        pass.is_received = true;
        for (crossing, (picked, [own, common])) in
            self.crossings.iter().zip(streams).filter_map(|(its, rows)| Some((its, rows?)))
        {
            let columns = || -> Result<_, Box<dyn std::error::Error>> {
                let [(own_at, own_schema), (common_at, common_schema)] = &crossing.fields;
                let first = UInt32Array::from_value(0, picked.rows);
                let mut columns = Vec::from_iter(own_at.iter().zip(unpack(own_schema, &own)?));
                for (at, value) in common_at.iter().zip(unpack(common_schema, &common)?) {
                    columns.push((at, arrow_select::take::take(&value, &first, None)?));
                }
                columns.sort_by_key(|(at, _)| **at);
                Ok(columns.into_iter().map(|(_, column)| column).collect())
            };
            let columns = columns()
                .map_err(|error| StoreError::damaged(format!("rows from another shard cannot be read: {error}")))?;
            pass.put(crossing.stream, picked.batch(columns));
        }
        Ok(pass)
    }
}

impl Portion {
    /// For records that must go through the chain again: returns the consumers of each record, and the records that
    /// have reached a sink.
    pub fn into_replay(self) -> (Takers, Vec<usize>) {
        let takers = Takers::from(self.takers);
        (Takers::of_replay((0..self.records).map(|record| takers.of(record).collect()).collect()), self.passed)
    }
}

impl Pass {
    /// Counts these records as passed, since they have reached a sink before.
    pub fn count_as_passed(&mut self, records: Vec<usize>) {
        self.passed = &self.passed | &rows_of(self.passed.len(), records.into_iter());
    }
}
