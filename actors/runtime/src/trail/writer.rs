//! Appends to the trail.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use millrace_checkpoint::{AppStore, durable};
use millrace_connectors::clock;
use millrace_connectors::disk::{ensure_directory, sync_directory};
use millrace_connectors::fault::{Doing, Fault};
use millrace_formats::value::DAY_MICROS;

use super::block::{Block, FinishedPass};
use super::directory::{TrailEnd, path_of};
use super::file::{Index, TrailFile};
use super::frame::{Head, Position, UnitEnd};
use super::index::Contents;
use super::layout::Layout;
use super::table::FrameData;
use crate::plan::AppPlan;

const MAX_FILE_BYTES: u64 = 64 << 20;
/// Files expire whole, so a record is kept for up to this much longer than it must be.
const MAX_FILE_AGE_MICROS: i64 = DAY_MICROS;

pub(crate) struct TrailWriter {
    app: Arc<AppPlan>,
    directory: PathBuf,
    layout: Layout,
    /// The committed end, until the first frame is written.
    resumes_at: Option<TrailEnd>,
    open: Option<OpenFile>,
    data: FrameData,
}

struct OpenFile {
    path: PathBuf,
    file: File,
    first: Position,
    length: u64,
    created_at: i64,
    /// False if an edit has changed the layout since, or if the file is damaged.
    can_grow: bool,
    contents: Contents,
}

impl OpenFile {
    fn append(&mut self, head: &Head, data: &[u8]) -> Result<(), Fault> {
        let start = head.encode(data.len());
        self.contents.add_frame(self.length, head);
        self.length += (start.len() + data.len()) as u64;
        self.file.write_all(&start).and_then(|()| self.file.write_all(data)).doing("write", &self.path)
    }

    fn takes(&self, next: Position) -> bool {
        let is_old = (clock::now() - self.created_at).abs() >= MAX_FILE_AGE_MICROS;
        let is_full = self.length >= MAX_FILE_BYTES || self.contents.is_full();
        self.can_grow && self.contents.extent.next == next && !is_full && !is_old
    }

    fn close(mut self, data: &mut Vec<u8>) -> Result<(), Fault> {
        let index = self.contents.store(self.length, data);
        self.append(&Head::Index(index), data)?;
        durable("close_trail", || self.file.sync_data()).doing("sync", &self.path)
    }
}

impl TrailWriter {
    /// Recovery must have run, and no unit may have committed since.
    pub(crate) fn new(app: Arc<AppPlan>, directory: PathBuf, store: &AppStore) -> Result<Self, Fault> {
        let resumes_at = TrailEnd::committed(store)?;
        Ok(Self { layout: Layout::of(&app), app, directory, resumes_at, open: None, data: FrameData::default() })
    }

    pub(crate) fn add(&mut self, unit: u64, pass: &FinishedPass) -> Result<(), Fault> {
        let open = self.file_for(unit)?;
        let open = self.open.insert(open);
        self.data.bytes.clear();
        let block = Block::pack(&self.app, unit, pass, &mut self.data, &mut open.contents);
        open.append(&Head::Block(block), &self.data.bytes)
    }

    /// Nothing is synced here, so that the units of one commit share one sync.
    pub(crate) fn end_unit(&mut self, end: UnitEnd) -> Result<TrailEnd, Fault> {
        let unit = end.unit;
        let open = self.file_for(unit)?;
        let open = self.open.insert(open);
        open.append(&Head::End(end), &[])?;
        Ok(TrailEnd { unit, file: open.first, length: open.length, keep: self.app.trail_keep() })
    }

    /// The file for this unit's next frame.
    fn file_for(&mut self, unit: u64) -> Result<OpenFile, Fault> {
        let open = match self.resumes_at.take() {
            Some(end) => self.resume(end)?,
            None => self.open.take(),
        };
        let within_unit = open.as_ref().map(|open| open.contents.extent.next).filter(|next| next.unit == unit);
        let next = within_unit.unwrap_or(Position { unit, serial: 0 });
        match open {
            Some(open) if open.takes(next) => return Ok(open),
            Some(open) => open.close(&mut self.data.bytes)?,
            None => {}
        }
        self.create(next)
    }

    fn resume(&self, end: TrailEnd) -> Result<Option<OpenFile>, Fault> {
        let path = path_of(&self.directory, end.file);
        let found = match TrailFile::open(path.clone(), end.file, end.length) {
            Err(Fault::Fatal(damage)) => {
                tracing::warn!("{damage}");
                None
            }
            found => found?,
        };
        let Some(TrailFile { length, layout, created_at, index: Index::Built(contents), is_damaged, .. }) = found
        else {
            return Ok(None);
        };
        let is_whole = !is_damaged && length == end.length;
        if !is_whole {
            let first_lost = contents.extent.next.unit;
            tracing::warn!("{} is damaged, so the trail lacks the units {first_lost} to {}", path.display(), end.unit);
        }
        let file = File::options().append(true).open(&path).doing("open", &path)?;
        let can_grow = is_whole && layout == self.layout;
        Ok(Some(OpenFile { path, file, first: end.file, length, created_at, can_grow, contents }))
    }

    fn create(&self, first: Position) -> Result<OpenFile, Fault> {
        ensure_directory(&self.directory)?;
        let path = path_of(&self.directory, first);
        let file = durable("create_trail", || File::create(&path)).doing("create", &path)?;
        sync_directory(&self.directory)?;
        let created_at = clock::now();
        let contents = Contents::new(first, self.layout.time());
        let mut open = OpenFile { path, file, first, length: 0, created_at, can_grow: true, contents };
        open.append(&Head::Start { layout: self.layout.clone(), created_at }, &[])?;
        Ok(open)
    }
}
