//! An external merge sort of items. Sorted runs that do not fit in memory go to an anonymous temporary file.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use millrace_checkpoint::StoreError;

use crate::first_block;
use crate::item::Item;

/// The memory that all sorters of one load may use together. It is small in tests, so that they spill.
pub(crate) const SORT_BYTES: usize = if cfg!(test) { 8 << 10 } else { 96 << 20 };
/// A merge holds one block of each run.
const BLOCK_BYTES: usize = if cfg!(test) { 200 } else { 64 << 10 };

pub(crate) type Blocks<'a> = Box<dyn Iterator<Item = Result<Vec<u8>, StoreError>> + 'a>;

/// The first 16 bytes of an item's key, which decide most comparisons.
type Head = [u64; 2];

#[inline]
fn head(item: &Item) -> Head {
    let bytes = u128::from_be_bytes(first_block(item.low));
    [(bytes >> 64) as u64, bytes as u64]
}

#[inline(always)]
fn first_item(mut bytes: &[u8]) -> Item<'_> {
    Item::read(&mut bytes).expect("an item starts here")
}

pub(crate) struct Sorter {
    scratch: PathBuf,
    capacity: usize,
    items: Vec<u8>,
    places: Vec<(Head, Range<u32>)>,
    file: Option<Rc<File>>,
    written: u64,
    /// Where each run's blocks are in the file.
    runs: Vec<Vec<Range<u64>>>,
}

fn temporary_file_error(error: io::Error) -> StoreError {
    StoreError::Unavailable(format!("a temporary file: {error}"))
}

impl Sorter {
    pub(crate) fn new(scratch: &Path, capacity: usize) -> Self {
        Self {
            scratch: scratch.to_owned(),
            capacity,
            items: Vec::new(),
            places: Vec::new(),
            file: None,
            written: 0,
            runs: Vec::new(),
        }
    }

    #[inline]
    pub(crate) fn push(&mut self, item: &Item) -> Result<(), StoreError> {
        let start = self.items.len() as u32;
        item.write(&mut self.items);
        self.places.push((head(item), start..self.items.len() as u32));
        if self.items.len() + size_of_val(&self.places[..]) < self.capacity {
            return Ok(());
        }
        self.spill().map_err(temporary_file_error)
    }

    fn sorted_blocks(&mut self) -> impl Iterator<Item = Vec<u8>> {
        let items = &self.items;
        let place = |at: &Range<u32>| first_item(&items[at.start as usize..]).place();
        self.places
            .sort_unstable_by(|one, other| one.0.cmp(&other.0).then_with(|| place(&one.1).cmp(&place(&other.1))));
        let mut places = self.places.iter();
        std::iter::from_fn(move || {
            let mut block = Vec::with_capacity(items.len().min(BLOCK_BYTES + BLOCK_BYTES / 16));
            while block.len() < BLOCK_BYTES
                && let Some((_, at)) = places.next()
            {
                block.extend_from_slice(&items[at.start as usize..at.end as usize]);
            }
            (!block.is_empty()).then_some(block)
        })
    }

    #[cold]
    fn spill(&mut self) -> io::Result<()> {
        let file = self.file.take().map_or_else(|| tempfile::tempfile_in(&self.scratch).map(Rc::new), Ok)?;
        let mut run = Vec::new();
        let mut end = self.written;
        for block in self.sorted_blocks() {
            (&*file).write_all(&block)?;
            run.push(end..end + block.len() as u64);
            end += block.len() as u64;
        }
        self.file = Some(file);
        self.written = end;
        self.runs.push(run);
        self.items.clear();
        self.places.clear();
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Vec<Blocks<'static>> {
        let last: Blocks = Box::new(Vec::from_iter(self.sorted_blocks()).into_iter().map(Ok));
        let of_run = |run: Vec<Range<u64>>| -> Blocks {
            let file = self.file.clone().expect("a run has been written");
            Box::new(run.into_iter().map(move |at| {
                let mut block = vec![0; (at.end - at.start) as usize];
                file.read_exact_at(&mut block, at.start).map(|()| block).map_err(temporary_file_error)
            }))
        };
        self.runs.into_iter().map(of_run).chain([last]).collect()
    }
}

struct Cursor<'a> {
    run: usize,
    head: Head,
    block: Vec<u8>,
    at: usize,
    rest: Blocks<'a>,
}

impl Cursor<'_> {
    /// Loads the next block if the current one is used up. Returns whether the cursor is on an item.
    #[inline]
    fn load_item(&mut self) -> Result<bool, StoreError> {
        while self.at == self.block.len() {
            let Some(block) = self.rest.next() else { return Ok(false) };
            self.block = block?;
            self.at = 0;
        }
        let item = Item::read(&mut &self.block[self.at..]);
        self.head = head(&item.ok_or_else(|| StoreError::damaged("a segment's rows cannot be decoded"))?);
        Ok(true)
    }
}

impl Ord for Cursor<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        let by_place = || first_item(&self.block[self.at..]).place().cmp(&first_item(&other.block[other.at..]).place());
        self.head.cmp(&other.head).then_with(by_place)
    }
}

impl PartialOrd for Cursor<'_> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Cursor<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Cursor<'_> {}

/// Visits the items of sorted runs in order.
pub(crate) fn merge<E: From<StoreError>>(
    runs: Vec<Blocks>,
    mut visit: impl FnMut(&Item) -> Result<(), E>,
) -> Result<(), E> {
    merge_numbered(runs, |_, item| visit(item))
}

/// Like [`merge`], with the position of each item's run.
pub(crate) fn merge_numbered<E: From<StoreError>>(
    runs: Vec<Blocks>,
    mut visit: impl FnMut(usize, &Item) -> Result<(), E>,
) -> Result<(), E> {
    let mut cursors = BinaryHeap::new();
    for (run, rest) in runs.into_iter().enumerate() {
        let mut cursor = Box::new(Cursor { run, head: Head::default(), block: Vec::new(), at: 0, rest });
        if cursor.load_item()? {
            cursors.push(Reverse(cursor));
        }
    }
    while let Some(mut first) = cursors.peek_mut() {
        let cursor = &mut *first.0;
        let mut rest = &cursor.block[cursor.at..];
        visit(cursor.run, &Item::read(&mut rest).expect("it has been read before"))?;
        cursor.at = cursor.block.len() - rest.len();
        let has_more = cursor.load_item();
        // Pop the cursor after an error too, because the heap cannot compare a cursor that is on no item.
        if !matches!(has_more, Ok(true)) {
            PeekMut::pop(first);
        }
        has_more?;
    }
    Ok(())
}
