//! Uploads each file as an object, which appears atomically. The object's metadata names its state, sink and unit, so a
//! repeated attempt recognises it.

use std::io::Read;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use millrace_checkpoint::fail_point;
use millrace_config::{Kind, Opt};
use object_store::aws::AmazonS3;
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::{Attribute, Attributes, GetOptions, ObjectStore, PutMode, PutMultipartOptions, PutOptions};

use super::Bucket;
use super::errors::is_outage;
use crate::api::{
    Committer, Guarantee, Payload, PublishError, ShutdownTime, SinkConfig, SinkContext, SinkKind, SinkOptions, Staged,
};
use crate::fault::DynError;
use crate::net::{block_on, within};

/// A larger file is uploaded in parts of this size. S3 allows 10,000 parts.
const PART_BYTES: usize = 16 << 20;
const PARTS_AT_ONCE: usize = 2;
const OBJECTS_AT_ONCE: usize = 4;
const ORIGIN: &str = "millrace";

fn options() -> Vec<Opt> {
    [Bucket::OPTIONS, Bucket::SINK_OPTIONS].concat()
}

pub(super) const SINK: SinkKind = SinkKind {
    option: Opt::new("s3", Kind::Joined(options), "Objects in a bucket."),
    guarantee: Guarantee::ExactlyOnce,
    payload: Payload::RemoteFiles,
    read: |SinkOptions { node, base, .. }| Some(Arc::new(Bucket::read_for_sink(node.fields(&options())?, base)?)),
};

impl SinkConfig for Bucket {
    fn destination(&self) -> Option<String> {
        Some(self.to_string())
    }

    fn open(&self, _: &ShutdownTime) -> Box<dyn Committer> {
        Box::new(Uploader { bucket: self.clone(), stores: None })
    }
}

impl Committer for Uploader {
    fn publish(&mut self, context: SinkContext, files: &mut [Staged]) -> Result<(), PublishError> {
        self.send(context, files).map_err(|error| PublishError::new(is_outage(&*error), error))
    }
}

struct Uploader {
    bucket: Bucket,
    stores: Option<Stores>,
}

/// Three clients, because each kind of request needs different headers.
struct Stores {
    usual: AmazonS3,
    putting: AmazonS3,
    completing: AmazonS3,
}

struct Upload<'a> {
    bucket: &'a Bucket,
    stores: &'a Stores,
    key: Path,
    origin: String,
}

fn read_part(file: &mut impl Read) -> std::io::Result<Vec<u8>> {
    let mut part = Vec::new();
    file.take(PART_BYTES as u64).read_to_end(&mut part).map(|_| part)
}

impl Upload<'_> {
    fn attributes(&self) -> Attributes {
        Attributes::from_iter([(Attribute::Metadata(ORIGIN.into()), self.origin.clone())])
    }

    /// `None` if the key has no object. Otherwise, whether the object comes from this upload.
    async fn found(&self) -> Result<Option<bool>, DynError> {
        match self.stores.usual.get_opts(&self.key, GetOptions { head: true, ..GetOptions::default() }).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => {
                let attributes = found?.attributes;
                Ok(Some(attributes.get(&Attribute::Metadata(ORIGIN.into())).is_some_and(|its| **its == self.origin)))
            }
        }
    }

    async fn put_in_parts(&self, first: Vec<u8>, mut file: impl Read) -> Result<(), DynError> {
        let store = &self.stores.usual;
        let key = &self.key;
        let timeout = self.bucket.timeout;
        let options = PutMultipartOptions { attributes: self.attributes(), ..PutMultipartOptions::default() };
        let id = &within(timeout, store.create_multipart_opts(key, options)).await?;
        let rest =
            std::iter::from_fn(|| read_part(&mut file).map(|part| (!part.is_empty()).then_some(part)).transpose());
        let put_part = |(number, part): (usize, std::io::Result<Vec<u8>>)| async move {
            within(timeout, self.stores.putting.put_part(key, id, number, part?.into())).await
        };
        let puts = stream::iter([Ok(first)].into_iter().chain(rest).enumerate().map(put_part));
        let completed = match puts.buffered(PARTS_AT_ONCE).try_collect().await {
            Ok(parts) => within(timeout, self.stores.completing.complete_multipart(key, id, parts)).await.map(drop),
            Err(error) => Err(error),
        };
        if completed.is_err() {
            // Otherwise the parts would cost money until a lifecycle rule removes them.
            let _ = within(timeout, store.abort_multipart(key, id)).await;
        }
        completed
    }

    async fn create(&self, mut file: impl Read) -> Result<(), DynError> {
        let first = read_part(&mut file)?;
        if first.len() == PART_BYTES {
            return self.put_in_parts(first, file).await;
        }
        let mode = if self.bucket.puts_conditionally { PutMode::Create } else { PutMode::Overwrite };
        let options = PutOptions { mode, attributes: self.attributes(), ..PutOptions::default() };
        within(self.bucket.timeout, self.stores.putting.put_opts(&self.key, first.into(), options)).await.map(drop)
    }

    /// The first check saves a repeated upload. Another writer's object is protected by the conditional put.
    async fn put(self, staged: &mut Staged) -> Result<(), DynError> {
        // Do not upload it again: a consumer may have deleted the object after an earlier attempt failed at a later
        // file.
        if staged.delivered() > 0 {
            return Ok(());
        }
        let is_ours = match self.found().await? {
            Some(is_ours) => is_ours,
            None => {
                fail_point("s3.before", "");
                match self.create(staged.open()?).await {
                    Ok(()) => true,
                    // Another writer may have been faster, or only the answer may have been lost.
                    Err(error) => self.found().await.ok().flatten().ok_or(error)?,
                }
            }
        };
        if !is_ours {
            return Err(format!("{} is there already, from another state, app or sink; move it away", self.key).into());
        }
        fail_point("s3.after", "");
        Ok(staged.record_delivered(1)?)
    }
}

impl Uploader {
    fn send(&mut self, context: SinkContext, files: &mut [Staged]) -> Result<(), DynError> {
        let bucket = &self.bucket;
        let stores = match self.stores.take() {
            Some(stores) => stores,
            None => Stores {
                usual: bucket.open()?,
                putting: bucket.open_for_putting()?,
                completing: bucket.open_for_completing()?,
            },
        };
        // Only the files of one unit are uploaded in parallel, so that units appear in order.
        for unit in files.chunk_by_mut(|one, next| one.unit == next.unit) {
            let puts = Vec::from_iter(unit.iter_mut().map(|staged| {
                let key = bucket.key(staged.output.file.as_deref().unwrap_or_default());
                let origin = format!("{}.{}.{}", context.state, context.sink.name, staged.unit);
                Upload { bucket, stores: &stores, key, origin }.put(staged)
            }));
            block_on(stream::iter(puts).buffer_unordered(OBJECTS_AT_ONCE).try_collect::<()>())?;
        }
        self.stores = Some(stores);
        Ok(())
    }
}
