//! The requests in which object stores differ.

use std::io;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{Attributes, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions};
use serde::Deserialize;

use super::Location;
use crate::fault::DynError;
use crate::net::within;

/// A bucket with the keys to it.
pub trait Provider: Clone + PartialEq + Send + Sync + 'static {
    type Client: Client;

    fn location(&self) -> &Location;

    /// Reads the keys. It sends no request.
    fn client(&self) -> Result<Self::Client, DynError>;
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Listed {
    pub(crate) key: String,
    pub(crate) size: u64,
    pub(crate) last_modified: String,
    pub(crate) e_tag: Option<String>,
}

pub struct Page {
    pub(crate) objects: Vec<Listed>,
    /// The token for the next page.
    pub(crate) next: Option<String>,
}

/// The store has understood a listing, and turned it down.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Refused(pub(crate) String);

pub type Parts<'a> = &'a mut (dyn Iterator<Item = io::Result<Vec<u8>>> + Send);

pub trait Client: Send + Sync {
    /// A larger file is uploaded in parts of this size.
    const PART_BYTES: usize;
    /// Whether its listings can show keys that begin with `/`.
    const HAS_ROOTED_KEYS: bool;

    fn store(&self) -> &dyn ObjectStore;

    /// Lists the next objects whose keys begin with `prefix`, in order.
    fn page(&self, prefix: &str, token: Option<&str>) -> impl Future<Output = Result<Page, DynError>> + Send;

    /// Like `create_in_parts`, it fails if the key has an object.
    fn create(&self, key: &Path, with: Attributes, body: Vec<u8>) -> impl Future<Output = Result<(), DynError>> + Send;

    fn create_in_parts(
        &self,
        key: &Path,
        with: Attributes,
        parts: Parts<'_>,
    ) -> impl Future<Output = Result<(), DynError>> + Send;
}

/// A store for which the library's own requests are enough.
pub(crate) struct Standard<S> {
    pub(crate) store: S,
    pub(crate) timeout: Duration,
}

impl<S: ObjectStore + PaginatedListStore> Client for Standard<S> {
    /// Large, because only a single put is conditional.
    const PART_BYTES: usize = 64 << 20;
    const HAS_ROOTED_KEYS: bool = false;

    fn store(&self) -> &dyn ObjectStore {
        &self.store
    }

    async fn page(&self, prefix: &str, token: Option<&str>) -> Result<Page, DynError> {
        let options = PaginatedListOptions { page_token: token.map(str::to_owned), ..PaginatedListOptions::default() };
        let page = self.store.list_paginated(Some(prefix).filter(|prefix| !prefix.is_empty()), options).await?;
        let listed = |ObjectMeta { location, size, last_modified, e_tag, .. }| Listed {
            key: location.into(),
            size,
            last_modified: last_modified.to_rfc3339(),
            e_tag,
        };
        Ok(Page { objects: page.result.objects.into_iter().map(listed).collect(), next: page.page_token })
    }

    async fn create(&self, key: &Path, attributes: Attributes, body: Vec<u8>) -> Result<(), DynError> {
        let options = PutOptions { mode: PutMode::Create, attributes, ..PutOptions::default() };
        within(self.timeout, self.store.put_opts(key, body.into(), options)).await.map(drop)
    }

    async fn create_in_parts(&self, key: &Path, attributes: Attributes, parts: Parts<'_>) -> Result<(), DynError> {
        let options = PutMultipartOptions { attributes, ..PutMultipartOptions::default() };
        let mut upload = within(self.timeout, self.store.put_multipart_opts(key, options)).await?;
        let completed = async {
            let puts = stream::iter(parts).map_err(DynError::from);
            let mut puts = std::pin::pin!(puts.and_then(|part| within(self.timeout, upload.put_part(part.into()))));
            while puts.next().await.transpose()?.is_some() {}
            // The library cannot make the completion conditional, so look as late as possible.
            match self.store.head(key).await {
                Err(object_store::Error::NotFound { .. }) => Ok::<(), DynError>(()),
                Err(error) => Err(error.into()),
                Ok(_) => Err("the key has an object".into()),
            }
        };
        let completed = match completed.await {
            Ok(()) => within(self.timeout, upload.complete()).await.map(drop),
            failed => failed,
        };
        if completed.is_err() {
            let _ = within(self.timeout, upload.abort()).await;
        }
        completed
    }
}
