//! Uploads each file as an object, which appears atomically. The object's metadata names its state, sink and unit, so a
//! repeated attempt recognises it.

use std::io::Read;

use futures_util::{StreamExt, TryStreamExt, stream};
use millrace_checkpoint::fail_point;
use object_store::path::Path;
use object_store::{Attribute, Attributes, GetOptions};

use super::errors::is_outage;
use super::{Client, Location, Provider, probe_writing};
use crate::api::{AppView, Committer, Probe, PublishError, ShutdownTime, SinkConfig, SinkContext, SinkSpec, Staged};
use crate::fault::DynError;
use crate::net::block_on;

const OBJECTS_AT_ONCE: usize = 4;
const ORIGIN: &str = "millrace";

#[derive(PartialEq)]
pub(crate) struct BucketSink<P>(pub(crate) P);

impl<P: Provider> SinkConfig for BucketSink<P> {
    fn destination(&self) -> Option<String> {
        Some(self.0.location().to_string())
    }

    fn open(&self, _: &ShutdownTime) -> Box<dyn Committer> {
        Box::new(Uploader { provider: self.0.clone(), client: None })
    }

    fn probe(&self, _: &dyn AppView, _: &SinkSpec) -> Option<Probe> {
        Some(probe_writing(&self.0))
    }
}

struct Uploader<P: Provider> {
    provider: P,
    client: Option<P::Client>,
}

impl<P: Provider> Committer for Uploader<P> {
    fn publish(&mut self, context: SinkContext, files: &mut [Staged]) -> Result<(), PublishError> {
        self.send(context, files).map_err(|error| PublishError::new(is_outage(&*error), error))
    }
}

struct Upload<'a, C> {
    location: &'a Location,
    client: &'a C,
    key: Path,
    origin: String,
}

impl<C: Client> Upload<'_, C> {
    fn attributes(&self) -> Attributes {
        Attributes::from_iter([(Attribute::Metadata(ORIGIN.into()), self.origin.clone())])
    }

    /// `None` if the key has no object. Otherwise, whether the object comes from this upload.
    async fn found(&self) -> Result<Option<bool>, DynError> {
        match self.client.store().get_opts(&self.key, GetOptions { head: true, ..GetOptions::default() }).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => {
                let attributes = found?.attributes;
                Ok(Some(attributes.get(&Attribute::Metadata(ORIGIN.into())).is_some_and(|its| **its == self.origin)))
            }
        }
    }

    async fn create(&self, mut file: impl Read + Send) -> Result<(), DynError> {
        let mut read_part = || {
            let mut part = Vec::new();
            file.by_ref().take(C::PART_BYTES as u64).read_to_end(&mut part).map(|_| part)
        };
        let first = read_part()?;
        if first.len() < C::PART_BYTES {
            return self.client.create(&self.key, self.attributes(), first).await;
        }
        let rest = std::iter::from_fn(|| read_part().map(|part| (!part.is_empty()).then_some(part)).transpose());
        self.client.create_in_parts(&self.key, self.attributes(), &mut std::iter::once(Ok(first)).chain(rest)).await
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
                fail_point(&format!("{}.before", self.location.scheme()), "");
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
        fail_point(&format!("{}.after", self.location.scheme()), "");
        Ok(staged.record_delivered(1)?)
    }
}

impl<P: Provider> Uploader<P> {
    fn send(&mut self, context: SinkContext, files: &mut [Staged]) -> Result<(), DynError> {
        let location = self.provider.location();
        let client = self.client.take().map_or_else(|| self.provider.client(), Ok)?;
        // Only the files of one unit are uploaded in parallel, so that units appear in order.
        for unit in files.chunk_by_mut(|one, next| one.unit == next.unit) {
            let puts = Vec::from_iter(unit.iter_mut().map(|staged| {
                let key = location.key(staged.output.file.as_deref().unwrap_or_default());
                let origin = format!("{}.{}.{}", context.state, context.sink.name, staged.unit);
                Upload { location, client: &client, key, origin }.put(staged)
            }));
            block_on(stream::iter(puts).buffer_unordered(OBJECTS_AT_ONCE).try_collect::<()>())?;
        }
        self.client = Some(client);
        Ok(())
    }
}
