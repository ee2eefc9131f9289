//! The objects that hold files. Each chunk of a file is two batches: the file's key in the index with the chunk's offset,
//! and then the bytes.

use std::cell::RefCell;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;

use millrace_checkpoint::{Batch, StoreError, codec};
use millrace_connectors::disk::identity::if_present;
use millrace_connectors::fault::Doing;

use super::{Round, unavailable};
use crate::head::entry_name;
use crate::objects::Objects;

pub(super) const FOLDER: &str = "files";
const CHUNK_BYTES: u64 = 1 << 20;

/// A part of one file.
pub(super) struct Upload {
    pub(super) key: Vec<u8>,
    /// The first of these that exists is read.
    pub(super) places: Vec<PathBuf>,
    pub(super) range: Range<u64>,
}

impl Upload {
    /// Returns the offset at which it has stopped reading, or `None` if the file is gone.
    fn send(&self, take: &mut dyn FnMut(Batch) -> Result<(), StoreError>) -> Result<Option<u64>, StoreError> {
        for path in &self.places {
            let Some(mut file) = if_present(File::open(path)).doing("read", path).map_err(unavailable)? else {
                continue;
            };
            let mut offset = file.seek(SeekFrom::Start(self.range.start)).doing("read", path).map_err(unavailable)?;
            loop {
                let mut chunk = Vec::new();
                let most = CHUNK_BYTES.min(self.range.end - offset);
                let read = (&file).take(most).read_to_end(&mut chunk).doing("read", path).map_err(unavailable)?;
                if read == 0 {
                    return Ok(Some(offset));
                }
                take(codec::encode(&(&self.key, offset)))?;
                take(chunk)?;
                offset += read as u64;
            }
        }
        Ok(None)
    }
}

/// Uploads the objects of one entry.
pub(super) struct Uploader<'a> {
    round: Round<'a>,
    objects: usize,
}

impl<'a> Uploader<'a> {
    pub(super) fn new(round: Round<'a>) -> Self {
        Self { round, objects: 0 }
    }

    /// Puts the files into one object, which stays until all of them have gone. Returns the object's name, and for each
    /// file the offset that it has reached.
    pub(super) fn put(&mut self, uploads: &[Upload]) -> Result<(String, Vec<Option<u64>>), StoreError> {
        let Round { objects, entry: (number, writer), beat, .. } = self.round;
        let name = format!("{}.{}", entry_name(number, writer), self.objects);
        self.objects += 1;
        let ends = RefCell::new(Vec::new());
        objects.put(FOLDER, &name, &|take| {
            let mut take = |batch| take(batch).inspect(|()| beat());
            uploads.iter().try_for_each(|upload| upload.send(&mut take).map(|end| ends.borrow_mut().push(end)))
        })?;
        Ok((name, ends.into_inner()))
    }
}

/// Visits each chunk of an object, with its file's key and its offset.
pub(super) fn read(
    objects: &Objects,
    name: &str,
    mut visit: impl FnMut(&[u8], u64, &[u8]) -> Result<(), StoreError>,
) -> Result<(), StoreError> {
    let mut label: Option<(Vec<u8>, u64)> = None;
    objects.get(FOLDER, name, &mut |batch| match label.take() {
        Some((key, offset)) => visit(&key, offset, &batch),
        None => codec::decode(&batch).map(|decoded| label = Some(decoded)),
    })
}
