//! A table is a list of sorted items in pages. Each page is one value in RocksDB, and its fence is the span that covers
//! all of its items.

use std::sync::Arc;

use bincode::{Decode, Encode};
use millrace_checkpoint::{Purpose, StoreError, Writes, codec};

use crate::handle::DatabaseHandle;
use crate::item::{Item, items};
use crate::layer::layer_prefix;
use crate::lazy::Lazy;
use crate::sort::Blocks;
use crate::spans::Spans;

/// A probe reads one page of a store, so such a page has the smallest size that still goes to a blob file.
const STORE_PAGE_BYTES: usize = if cfg!(test) { 100 } else { Purpose::Lookups.min_blob_bytes() };
/// Only loads read whole rows, and larger pages have fewer fences.
const ROW_PAGE_BYTES: usize = if cfg!(test) { 400 } else { 16 << 10 };
const FENCE_PAGE_BYTES: usize = 4 * ROW_PAGE_BYTES;
const WRITE_BYTES: usize = 1 << 20;
const PAGES_PER_GET: usize = 64;
/// Bounds the memory of a search whose spans cover many pages.
const MAX_WANTED_PAGES: usize = 64 << 10;

/// The table of whole rows by their identity. The stores' tables follow it.
pub(crate) const ROWS: usize = 0;

#[derive(Clone, Copy)]
enum PageKind {
    Pages,
    Fences,
}

#[derive(Clone, Copy, Debug, Default, Encode, Decode)]
pub(crate) struct Extent {
    pub(crate) items: u64,
    pages: u32,
    fence_pages: u32,
    pub(crate) bytes: u64,
    fence_bytes: u64,
    pub(crate) key_bytes: u64,
    pub(crate) value_bytes: u64,
}

pub(crate) struct Table {
    handle: Arc<DatabaseHandle>,
    prefix: Vec<u8>,
    pub(crate) extent: Extent,
    fences: Lazy<Spans>,
}

impl Table {
    pub(crate) fn new(handle: &Arc<DatabaseHandle>, layer: u64, table: usize, extent: Extent) -> Self {
        let prefix = [&layer_prefix(layer)[..], &(table as u32).to_be_bytes()].concat();
        Self { handle: handle.clone(), prefix, extent, fences: Lazy::default() }
    }

    fn key(&self, kind: PageKind, page: u32) -> Vec<u8> {
        [&self.prefix[..], &[kind as u8], &page.to_be_bytes()].concat()
    }

    /// Reads pages in one batched get. `pages` must be sorted.
    fn read(&self, kind: PageKind, pages: &[u32], mut visit: impl FnMut(usize, &[u8])) -> Result<(), StoreError> {
        let keys = Vec::from_iter(pages.iter().map(|page| self.key(kind, *page)));
        self.handle.database()?.get_many(&keys, |at, value| {
            let value = value.ok_or_else(|| StoreError::damaged("rows of a segment are missing"))?;
            codec::decode(value).map(|page| visit(at, page))
        })
    }

    fn scan(&self, kind: PageKind, count: u32) -> Blocks<'_> {
        Box::new((0..count).step_by(PAGES_PER_GET).map(move |first| {
            let pages = Vec::from_iter((first..count).take(PAGES_PER_GET));
            let mut block = Vec::new();
            self.read(kind, &pages, |_, page| block.extend_from_slice(page)).map(|()| block)
        }))
    }

    pub(crate) fn blocks(&self) -> Blocks<'_> {
        self.scan(PageKind::Pages, self.extent.pages)
    }

    pub(crate) fn fence_memory(&self) -> usize {
        self.extent.fence_bytes as usize + Spans::BYTES_EACH * self.extent.pages as usize
    }

    pub(crate) fn fences(&self) -> Result<&Spans, StoreError> {
        self.fences.get_or_make(|| {
            let mut fences = Spans::default();
            for block in self.scan(PageKind::Fences, self.extent.fence_pages) {
                items(&block?).for_each(|fence| fences.push(fence.low, fence.high));
            }
            Ok(fences)
        })
    }

    /// Visits the items that overlap each span, with that span's position. Each page is read once for all spans.
    pub(crate) fn overlapping(
        &self,
        spans: &[[&[u8]; 2]],
        mut visit: impl FnMut(usize, &Item),
    ) -> Result<(), StoreError> {
        let fences = self.fences()?;
        let mut wanted = Vec::new();
        for (at, pages) in fences.overlapping_each(spans).enumerate() {
            wanted.extend(pages.map(|page| (page as u32, at)));
            if wanted.len() < MAX_WANTED_PAGES && at + 1 < spans.len() {
                continue;
            }
            wanted.sort_unstable();
            for by_page in Vec::from_iter(wanted.chunk_by(|one, other| one.0 == other.0)).chunks(PAGES_PER_GET) {
                self.read(PageKind::Pages, &Vec::from_iter(by_page.iter().map(|asking| asking[0].0)), |nth, page| {
                    search(page, by_page[nth].iter().map(|(_, at)| (*at, spans[*at])), &mut visit);
                })?;
            }
            wanted.clear();
        }
        Ok(())
    }
}

fn search<'a>(
    page: &[u8],
    spans: impl ExactSizeIterator<Item = (usize, [&'a [u8]; 2])>,
    visit: &mut impl FnMut(usize, &Item),
) {
    /// From this many searches on, it is cheaper to index the page first.
    const MANY: usize = 4;
    if spans.len() < MANY {
        for (at, [low, high]) in spans {
            let reached = items(page).skip_while(|item| item.high < low).take_while(|item| item.low <= high);
            reached.filter(|item| item.high >= low).for_each(|item| visit(at, &item));
        }
        return;
    }
    let items = Vec::from_iter(items(page));
    let mut index = Spans::default();
    items.iter().for_each(|item| index.push(item.low, item.high));
    spans.for_each(|(at, [low, high])| index.overlapping(low, high).for_each(|found| visit(at, &items[found])));
}

pub(crate) struct TableWriter {
    table: Table,
    page_bytes: usize,
    page: Vec<u8>,
    /// The highest `high` among the page's items that cover more than one key.
    reach: Vec<u8>,
    last_item: usize,
    fences: Vec<u8>,
    writes: Writes,
}

impl TableWriter {
    pub(crate) fn new(handle: &Arc<DatabaseHandle>, layer: u64, table: usize) -> Self {
        let page_bytes = if table == ROWS { ROW_PAGE_BYTES } else { STORE_PAGE_BYTES };

        Self {
            table: Table::new(handle, layer, table, Extent::default()),
            page_bytes,
            page: Vec::new(),
            reach: Vec::new(),
            last_item: 0,
            fences: Vec::new(),
            writes: Writes::default(),
        }
    }

    /// Items must be pushed in sorted order.
    #[inline]
    pub(crate) fn push(&mut self, item: &Item) -> Result<(), StoreError> {
        let extent = &mut self.table.extent;
        extent.items += 1;
        extent.key_bytes += item.low.len() as u64;
        extent.value_bytes += item.values.len() as u64;
        if !item.is_point() && item.high > &self.reach[..] {
            item.high.clone_into(&mut self.reach);
        }
        self.last_item = self.page.len();
        item.write(&mut self.page);
        if self.page.len() >= self.page_bytes { self.end_page(false) } else { Ok(()) }
    }

    fn end_page(&mut self, is_last: bool) -> Result<(), StoreError> {
        if let Some((first, last)) = Option::zip(items(&self.page).next(), items(&self.page[self.last_item..]).next()) {
            let fence = Item { high: last.high.max(&self.reach), ..Item::of_key(first.low, 0, &[]) };
            fence.write(&mut self.fences);
            self.writes.put(&self.table.key(PageKind::Pages, self.table.extent.pages), &self.page);
            let extent = &mut self.table.extent;
            extent.pages += 1;
            extent.bytes += self.page.len() as u64;
            extent.fence_bytes += (fence.low.len() + fence.high.len()) as u64;
        }
        self.page.clear();
        self.reach.clear();
        self.last_item = 0;
        if self.fences.len() >= if is_last { 1 } else { FENCE_PAGE_BYTES } {
            self.writes.put(&self.table.key(PageKind::Fences, self.table.extent.fence_pages), &self.fences);
            self.table.extent.fence_pages += 1;
            self.fences.clear();
        }
        if is_last || self.writes.bytes() >= WRITE_BYTES {
            self.table.handle.database()?.write_unlogged("write_rows", std::mem::take(&mut self.writes))?;
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<Table, StoreError> {
        self.end_page(true).map(|()| self.table)
    }
}
