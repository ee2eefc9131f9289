//! Finds the frames of one file that may have a value, a time or a record.
//!
//! The hashes are only partitioned, and not sorted. A hash's top bits pick its bucket, and the bucket has four bytes for
//! it: further bits of the hash, and the number of the frame. So a search reads one bucket of a few kilobytes from each
//! file, and about one file in a hundred sends it to a frame in vain.

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{Array, ArrayRef};
use bincode::{Decode, Encode};
use millrace_checkpoint::codec;
use millrace_connectors::fault::Fault;
use millrace_formats::Schema;
use millrace_lookup::Keys;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::frame::{FrameReader, Head, Position, Span};

const BUCKET_BITS: u32 = 10;
const BUCKETS: usize = 1 << BUCKET_BITS;
const FRAME_BITS: u32 = 14;
/// The highest number is never used, so that no entry is `u32::MAX`.
const MAX_FRAMES: usize = (1 << FRAME_BITS) - 1;
/// A file is full with this many hashes. A search must build the index of the open file first, which this keeps quick.
const MAX_HASHES: usize = 2 << 20;
/// A little more than a bucket of a full file has on average.
const BUCKET_ROOM: usize = MAX_HASHES / BUCKETS * 9 / 8;
/// A closed file ends with the offset of its index, and with this.
pub(super) const CLOSED: u64 = u64::from_le_bytes(*b"trailend");

/// The hash that finds the ends of the units which are corrections.
pub(super) const CORRECTION_HASH: u64 = u64::from_le_bytes(*b"corrects");

/// The least and the greatest of some numbers.
#[derive(Clone, Copy, Encode, Decode)]
pub(super) struct Bounds(Option<(i64, i64)>);

impl Bounds {
    const EMPTY: Self = Self(None);

    fn add(&mut self, values: impl Iterator<Item = i64>) {
        let widen = |(min, max): (i64, i64), value: i64| (min.min(value), max.max(value));
        self.0 = Some(values.fold(self.0.unwrap_or((i64::MAX, i64::MIN)), widen)).filter(|(min, max)| min <= max);
    }

    /// Whether any of the numbers may be from `first` to `last`.
    pub(super) fn overlap(self, first: i64, last: i64) -> bool {
        self.0.is_some_and(|(min, max)| min <= last && first <= max)
    }
}

/// One block or end of a unit.
#[derive(Clone, Encode, Decode)]
pub(super) struct FrameEntry {
    pub(super) offset: u64,
    pub(super) unit: u64,
    numbers: Bounds,
    pub(super) times: Bounds,
}

impl FrameEntry {
    pub(super) fn may_have_number(&self, number: u64) -> bool {
        self.numbers.overlap(number.cast_signed(), number.cast_signed())
    }
}

/// What a file has, as a whole.
#[derive(Clone, Copy, Encode, Decode)]
pub(super) struct Extent {
    /// The position of the frame after its last. Its frames have no gap.
    pub(super) next: Position,
    pub(super) times: Bounds,
}

impl Extent {
    pub(super) fn last_unit(&self) -> u64 {
        self.next.unit.saturating_sub((self.next.serial == 0).into())
    }
}

/// The index of a file that is still open.
pub(super) struct Contents {
    pub(super) extent: Extent,
    pub(super) frames: Vec<FrameEntry>,
    /// The position of the time among the traced fields.
    time: Option<usize>,
    /// The times of the frame that is being added.
    times: Bounds,
    buckets: Vec<Vec<u32>>,
    /// The last entry of each bucket. Reading it from the bucket would miss the cache.
    last_entries: Vec<u32>,
    hashes: usize,
}

/// The head of a closed file's last frame. Its data is the offset of each bucket, the buckets, and the list of frames.
#[derive(Encode, Decode)]
pub(super) struct StoredIndex {
    pub(super) extent: Extent,
    frames: Span,
}

/// The hash of one traced field in each of these rows.
pub(super) fn value_hashes(field: &str, column: &ArrayRef, rows: &[u32]) -> Vec<u64> {
    let salt = xxh3_64(field.as_bytes());
    let rows = rows.iter().map(|row| *row as usize);
    match column.as_string_view_opt() {
        Some(texts) => rows
            .map(|row| if texts.is_valid(row) { xxh3_64(texts.value(row).as_bytes()) ^ salt } else { salt })
            .collect(),
        None => Keys::encode(std::slice::from_ref(column), rows).iter().map(|key| xxh3_64(key) ^ salt).collect(),
    }
}

/// The hash that finds the ends of the units which have dealt with this unit's rejects.
pub(super) fn unit_hash(unit: u64) -> u64 {
    xxh3_64(&unit.to_le_bytes())
}

fn times_at(times: &[i64], rows: impl Iterator<Item = usize>) -> impl Iterator<Item = i64> {
    rows.map(|row| times[row])
}

fn bucket_of(hash: u64) -> usize {
    (hash >> (u64::BITS - BUCKET_BITS)) as usize
}

fn frames_with(hash: u64, bucket: impl Iterator<Item = u32>) -> Vec<usize> {
    let matching = bucket.filter(|entry| entry >> FRAME_BITS == hash as u32 >> FRAME_BITS);
    let mut frames = Vec::from_iter(matching.map(|entry| entry as usize % (1 << FRAME_BITS)));
    frames.dedup();
    frames
}

impl Contents {
    pub(super) fn new(first: Position, time: Option<usize>) -> Self {
        Self {
            extent: Extent { next: first, times: Bounds::EMPTY },
            frames: Vec::new(),
            time,
            times: Bounds::EMPTY,
            buckets: vec![Vec::new(); BUCKETS],
            last_entries: vec![u32::MAX; BUCKETS],
            hashes: 0,
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.frames.len() == MAX_FRAMES || self.hashes >= MAX_HASHES
    }

    /// Adds hashes for the next frame.
    pub(super) fn add_hashes(&mut self, hashes: impl ExactSizeIterator<Item = u64>) {
        self.hashes += hashes.len();
        let frame = self.frames.len() as u32;
        for hash in hashes {
            let number = bucket_of(hash);
            let entry = hash as u32 >> FRAME_BITS << FRAME_BITS | frame;
            // A field with few different values would otherwise fill one bucket.
            if std::mem::replace(&mut self.last_entries[number], entry) != entry {
                let bucket = &mut self.buckets[number];
                if bucket.is_empty() {
                    bucket.reserve_exact(BUCKET_ROOM);
                }
                bucket.push(entry);
            }
        }
    }

    /// Adds values for the next frame. `fields` has the position of each column among the `traced` fields.
    pub(super) fn add_values(&mut self, traced: &Schema, fields: &[usize], columns: &[ArrayRef], rows: &[u32]) {
        for (field, column) in fields.iter().zip(columns) {
            if self.time == Some(*field) {
                let times = column.as_primitive::<TimestampMicrosecondType>();
                let rows = rows.iter().map(|row| *row as usize);
                match times.nulls() {
                    None => self.times.add(times_at(times.values(), rows)),
                    Some(nulls) => self.times.add(times_at(times.values(), rows.filter(|row| nulls.is_valid(*row)))),
                }
            } else {
                self.add_hashes(value_hashes(&traced.fields[*field].name, column, rows).into_iter());
            }
        }
    }

    /// Adds a block or an end, after its hashes and values.
    pub(super) fn add_frame(&mut self, offset: u64, head: &Head) {
        let Position { unit, serial } = self.extent.next;
        let mut numbers = Bounds::EMPTY;
        self.extent.next = match head {
            Head::Block(block) => {
                let ends = [0, (block.records as usize).saturating_sub(1)];
                numbers.add(ends.into_iter().filter_map(|record| block.numbers.get(record)).map(u64::cast_signed));
                Position { unit, serial: serial + 1 }
            }
            Head::End(end) => {
                self.add_hashes(end.concerns.map(unit_hash).into_iter());
                self.add_hashes(end.is_correction.then_some(CORRECTION_HASH).into_iter());
                Position { unit: unit + 1, serial: 0 }
            }
            Head::Start { .. } | Head::Index(_) => return,
        };
        let times = std::mem::replace(&mut self.times, Bounds::EMPTY);
        self.extent.times.add(times.0.into_iter().flat_map(<[i64; 2]>::from));
        self.frames.push(FrameEntry { offset, unit, numbers, times });
    }

    /// The frames that may have this hash, in order.
    pub(super) fn frames_with(&self, hash: u64) -> Vec<usize> {
        frames_with(hash, self.buckets[bucket_of(hash)].iter().copied())
    }

    /// Replaces `data` with that of the index frame, which will be at `offset`.
    pub(super) fn store(&self, offset: u64, data: &mut Vec<u8>) -> StoredIndex {
        const NUMBER: usize = size_of::<u64>();
        data.clear();
        data.resize((BUCKETS + 1) * NUMBER, 0);
        for (number, bucket) in self.buckets.iter().enumerate() {
            let start = data.len();
            data[number * NUMBER..][..NUMBER].copy_from_slice(&(start as u64).to_le_bytes());
            data.resize(start + size_of_val(&bucket[..]), 0);
            data[start..]
                .as_chunks_mut()
                .0
                .iter_mut()
                .zip(bucket)
                .for_each(|(room, entry)| *room = entry.to_le_bytes());
            let checksum = xxh3_64_with_seed(&data[start..], number as u64);
            data.extend(checksum.to_le_bytes());
        }
        let start = data.len();
        data[BUCKETS * NUMBER..][..NUMBER].copy_from_slice(&(start as u64).to_le_bytes());
        data.extend(codec::encode(&self.frames));
        let frames = Span::since(start, data);
        data.extend([offset, CLOSED].into_iter().flat_map(u64::to_le_bytes));
        StoredIndex { extent: self.extent, frames }
    }
}

impl StoredIndex {
    /// `data` is the offset of the index frame's data.
    pub(super) fn frames(&self, reader: &FrameReader, data: u64) -> Result<Vec<FrameEntry>, Fault> {
        codec::decode(&reader.span(data, self.frames)?).map_err(|_| reader.damaged())
    }

    pub(super) fn frames_with(hash: u64, reader: &FrameReader, data: u64) -> Result<Vec<usize>, Fault> {
        let number = bucket_of(hash) as u64;
        let [start, end] = reader.pair(data + number * size_of::<u64>() as u64)?;
        let bytes = reader.bytes(data.saturating_add(start), end.wrapping_sub(start))?;
        let is_intact = |(bucket, sum): &(&[u8], &[u8; 8])| xxh3_64_with_seed(bucket, number).to_le_bytes() == **sum;
        let (bucket, _) = bytes.split_last_chunk().filter(is_intact).ok_or_else(|| reader.damaged())?;
        Ok(frames_with(hash, bucket.as_chunks().0.iter().copied().map(u32::from_le_bytes)))
    }
}
