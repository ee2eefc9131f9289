//! Takes the objects below a prefix, in the order of their keys. They stay where they are, and are remembered.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use millrace_checkpoint::KnownBy;
use millrace_formats::Compression;
use object_store::aws::AmazonS3;
use object_store::{Error, GetOptions, ObjectMeta, ObjectStore};
use parking_lot::Mutex;
use tempfile::TempPath;

use super::Tapping;
use crate::fault::Fault;
use crate::files::identity::Stat;
use crate::files::inbox::InputFile;
use crate::files::scratch_file;
use crate::notes::{self, Fetched};
use crate::pipeline::unit::{Content, Parcel, Receipt};
use crate::remote::{Bucket, Trouble, cannot};

struct Objects<'a> {
    bucket: &'a Bucket,
    store: AmazonS3,
    tapping: Tapping<'a>,
    /// The notes that have not committed yet.
    in_flight: Arc<Mutex<HashSet<Vec<u8>>>>,
}

impl Objects<'_> {
    /// Its path from the prefix, if it is input. Dot-files and the marks of folders are not.
    fn name_of(&self, object: &ObjectMeta) -> Option<String> {
        let parts =
            Vec::from_iter(object.location.prefix_match(&self.bucket.prefix)?.map(|part| part.as_ref().to_owned()));
        let (pattern, name) = (self.tapping.plan().intake.pattern.as_ref(), parts.last()?);
        let is_wanted = object.size > 0 && pattern.is_none_or(|pattern| pattern.is_match(name));
        let path = (is_wanted && !parts.iter().any(|part| part.starts_with('.'))).then(|| parts.join("/"));
        path.filter(|path| self.tapping.shared().app.takes(self.tapping.plan(), path.as_ref()))
    }

    /// `None` where it has gone or changed since it was listed.
    async fn download(&self, object: &ObjectMeta) -> Result<Option<TempPath>, Trouble> {
        let options = GetOptions { if_match: object.e_tag.clone(), ..GetOptions::default() };
        let mut chunks = match self.store.get_opts(&object.location, options).await {
            Err(Error::NotFound { .. } | Error::Precondition { .. }) => return Ok(None),
            found => found?.into_stream(),
        };
        let mut file = scratch_file(self.tapping.shared().standing.state())?;
        while let Some(chunk) = chunks.try_next().await? {
            file.write_all(&chunk)?;
        }
        Ok(Some(file.into_temp_path()))
    }

    async fn take(&self, object: &ObjectMeta, name: String) -> Result<(), Fault> {
        let (Tapping { dispatcher, source, .. }, place) = (self.tapping, self.bucket.to_string());
        let version = object.e_tag.clone().unwrap_or_else(|| format!("{} {}", object.last_modified, object.size));
        let key = notes::object(&place, name.as_bytes());
        // In this order, since its note commits before it leaves the set.
        if self.in_flight.lock().contains(&key)
            || dispatcher.shared.store.note(&key)?.is_some_and(|known: Fetched| known.version == version)
        {
            return Ok(());
        }
        let turn = dispatcher.turn(source).await;
        let fetched =
            self.download(object).await.map_err(|error| cannot("fetch", &format!("{name:?} of {place}"), &error));
        let Some(path) = fetched? else { return Ok(()) };
        self.in_flight.lock().insert(key.clone());
        let (in_flight, its_key) = (self.in_flight.clone(), key.clone());
        let receipt =
            Receipt::noting(move |entry| Ok(vec![notes::put(key, &Fetched { version, failed_in: entry.failed_in() })]))
                .then(move |_| _ = in_flight.lock().remove(&its_key));
        let content = Content::Held {
            path: Arc::new(path),
            compression: Compression::of_name(&name),
            known_by: KnownBy::Content,
        };
        let stat = Stat { inode: 0, size: object.size, changed_at: object.last_modified.timestamp_micros().into() };
        dispatcher
            .dispatch(Parcel::new(InputFile::stand_in(source, place, name.into(), stat), content, receipt), turn)
            .await;
        Ok(())
    }
}

pub(super) async fn run(bucket: &Bucket, period: Duration, tapping: Tapping<'_>) -> Result<(), Fault> {
    let unlisted = |error: Trouble| cannot("list", bucket, &error);
    let objects = Objects { bucket, store: bucket.open().map_err(unlisted)?, tapping, in_flight: Arc::default() };
    loop {
        let (reaching, mut listing) = (tapping.shared().standing.reaching(), objects.store.list(Some(&bucket.prefix)));
        while let Some(object) = listing.try_next().await.map_err(|error| unlisted(error.into()))? {
            if let Some(name) = objects.name_of(&object) {
                objects.take(&object, name).await?;
            }
        }
        drop(reaching);
        if !tapping.is_endless {
            return Ok(());
        }
        tokio::time::sleep(period).await;
    }
}
