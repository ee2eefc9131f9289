//! The requests of a source or a sink.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3;
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::{Attributes, ObjectStore, PutMode, PutMultipartOptions, PutOptions};

use super::Bucket;
use super::listing::Lister;
use crate::buckets::{Client, Location, Page, Parts, Provider};
use crate::fault::DynError;
use crate::net::within;

const PARTS_AT_ONCE: usize = 2;

/// It has three clients, because each kind of request needs different headers.
pub struct Stores {
    usual: AmazonS3,
    putting: AmazonS3,
    completing: AmazonS3,
    lister: Lister,
    puts_conditionally: bool,
    timeout: Duration,
}

impl Provider for Bucket {
    type Client = Stores;

    fn location(&self) -> &Location {
        &self.location
    }

    fn client(&self) -> Result<Stores, DynError> {
        let usual = self.open()?;
        Ok(Stores {
            putting: self.open_for_putting()?,
            completing: self.open_for_completing()?,
            lister: Lister::new(&self.location, usual.clone())?,
            usual,
            puts_conditionally: self.puts_conditionally,
            timeout: self.location.timeout,
        })
    }
}

impl Client for Stores {
    /// S3 allows 10,000 parts.
    const PART_BYTES: usize = 16 << 20;
    const HAS_ROOTED_KEYS: bool = true;

    fn store(&self) -> &dyn ObjectStore {
        &self.usual
    }

    async fn page(&self, prefix: &str, token: Option<&str>) -> Result<Page, DynError> {
        self.lister.page(prefix, token).await
    }

    async fn create(&self, key: &Path, attributes: Attributes, body: Vec<u8>) -> Result<(), DynError> {
        let mode = if self.puts_conditionally { PutMode::Create } else { PutMode::Overwrite };
        let options = PutOptions { mode, attributes, ..PutOptions::default() };
        within(self.timeout, self.putting.put_opts(key, body.into(), options)).await.map(drop)
    }

    async fn create_in_parts(&self, key: &Path, attributes: Attributes, parts: Parts<'_>) -> Result<(), DynError> {
        let timeout = self.timeout;
        let options = PutMultipartOptions { attributes, ..PutMultipartOptions::default() };
        let id = &within(timeout, self.usual.create_multipart_opts(key, options)).await?;
        let put_part = |(number, part): (usize, std::io::Result<Vec<u8>>)| async move {
            within(timeout, self.putting.put_part(key, id, number, part?.into())).await
        };
        let puts = stream::iter(parts.enumerate().map(put_part)).buffered(PARTS_AT_ONCE).boxed();
        let completed = match puts.try_collect().await {
            Ok(parts) => within(timeout, self.completing.complete_multipart(key, id, parts)).await.map(drop),
            Err(error) => Err(error),
        };
        if completed.is_err() {
            // Otherwise the parts would cost money until a lifecycle rule removes them.
            let _ = within(timeout, self.usual.abort_multipart(key, id)).await;
        }
        completed
    }
}
