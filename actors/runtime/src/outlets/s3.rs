//! Puts each file as an object, which appears whole. Its metadata says whose it is, so a repeat knows it.

use std::io::BufRead;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt};
use millrace_checkpoint::fail_point;
use object_store::buffered::BufWriter;
use object_store::{Attribute, Attributes, GetOptions, ObjectStore};
use tokio::io::AsyncWriteExt;

use super::{Consignor, Staged};
use crate::remote::{Bucket, Trouble, block_on, within};

/// A larger file goes in parts of this size, of which there may be 10,000.
const PART_BYTES: usize = 16 << 20;
const PARTS_AT_ONCE: usize = 2;
const OBJECTS_AT_ONCE: usize = 4;
const ORIGIN: &str = "millrace";

pub(super) struct Uploader {
    bucket: Bucket,
    store: Option<Arc<dyn ObjectStore>>,
}

async fn put(
    bucket: &Bucket,
    store: &Arc<dyn ObjectStore>,
    from: Consignor<'_>,
    staged: &mut Staged,
) -> Result<(), Trouble> {
    let key = bucket.key(staged.name.as_deref().unwrap_or_default());
    let (origin, ours) =
        (Attribute::Metadata(ORIGIN.into()), format!("{}.{}.{}", from.state, from.sink.name, staged.unit));
    match store.get_opts(&key, GetOptions { head: true, ..GetOptions::default() }).await {
        Ok(found) if found.attributes.get(&origin).is_some_and(|its| **its == ours) => return Ok(()),
        Ok(_) => return Err(format!("{key} is there already, from another state, app or sink; move it away").into()),
        Err(object_store::Error::NotFound { .. }) => {}
        Err(error) => return Err(error.into()),
    }
    let writer = BufWriter::with_capacity(store.clone(), key, PART_BYTES).with_max_concurrency(PARTS_AT_ONCE);
    let (mut writer, mut file) = (writer.with_attributes(Attributes::from_iter([(origin, ours)])), staged.open()?);
    while let chunk @ [_, ..] = file.fill_buf()? {
        if let Err(error) = within(bucket.timeout, writer.write_all(chunk)).await {
            // Its parts would be paid for until a rule of the bucket removes them.
            let _ = within(bucket.timeout, writer.abort()).await;
            return Err(error);
        }
        let length = chunk.len();
        file.consume(length);
    }
    within(bucket.timeout, writer.shutdown()).await?;
    fail_point("s3.after", "");
    Ok(())
}

impl Uploader {
    pub(super) fn new(bucket: Bucket) -> Self {
        Self { bucket, store: None }
    }

    pub(super) fn send(&mut self, from: Consignor, files: &mut [Staged]) -> Result<(), Trouble> {
        let store = self.store.take().map_or_else(|| self.bucket.open().map(|store| Arc::new(store) as _), Ok)?;
        // Only a unit's own files go side by side, so that units appear in order.
        for unit in files.chunk_by_mut(|one, next| one.unit == next.unit) {
            let puts = Vec::from_iter(unit.iter_mut().map(|staged| put(&self.bucket, &store, from, staged)));
            block_on(futures_util::stream::iter(puts).buffer_unordered(OBJECTS_AT_ONCE).try_collect::<()>())?;
        }
        self.store = Some(store);
        Ok(())
    }
}
