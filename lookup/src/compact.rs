//! Merges layers, so that a version has few of them.

use std::sync::Arc;

use roaring::RoaringTreemap;

use crate::layer::Layer;
use crate::progress::ProgressMeter;
use crate::sort::merge;
use crate::table::TableWriter;
use crate::version::OpenSegment;
use crate::{BuildError, LookupStorage, Progress};

/// Layers are merged once they weigh a quarter of the layer below. So there are few layers, and a row is rarely
/// rewritten.
const MERGE_SHARE: u64 = 4;

/// Merges as many of the top layers as are heavy enough compared with the next one down.
pub(crate) fn merge_if_due(
    storage: &LookupStorage,
    segment: &OpenSegment,
    layers: &mut Vec<Arc<Layer>>,
    progress: Progress,
) -> Result<(), BuildError> {
    let weight_from = |first: usize| layers[first..].iter().map(|layer| layer.weight()).sum::<u64>();
    let is_light = |first: &usize| weight_from(*first) * MERGE_SHARE < layers[first - 1].weight();
    let first = (1..layers.len()).rev().find(is_light).unwrap_or(0);
    if first + 1 == layers.len() {
        return Ok(());
    }
    let merged = layers.split_off(first);
    let id = storage.new_layer_id();
    let first_row = merged[0].first_row;
    let mut removed = merged.iter().fold(RoaringTreemap::new(), |all, layer| all | &layer.removed);
    let total = merged.iter().flat_map(|layer| &layer.tables).map(|table| table.extent.items).sum();
    let mut meter = ProgressMeter { progress, done: 0, total };
    let mut tables = Vec::new();
    for at in 0..merged[0].tables.len() {
        let mut table = TableWriter::new(&segment.handle, id, at);
        merge(merged.iter().map(|layer| layer.tables[at].blocks()).collect(), |item| {
            if !removed.contains(item.id) {
                table.push(item)?;
            }
            meter.tick()
        })?;
        tables.push(table.finish()?);
    }
    let absent =
        |store: usize| merged.iter().fold(RoaringTreemap::new(), |all, layer| all | &layer.absent[store]) - &removed;
    let absent = (0..tables.len() - 1).map(absent).collect();
    removed.remove_range(first_row..);
    layers.push(storage.add_layer(Layer { id, first_row, tables, removed, absent })?);
    Ok(())
}
