//! The store. No object is written twice, and none is read before a head names it. So only a head must be written
//! atomically.

use std::fmt;
use std::fs::{self, File};
use std::io::{ErrorKind, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::TryStreamExt;
use millrace_checkpoint::{Batch, StoreError, codec, durable};
use millrace_connectors::disk::identity::if_present;
use millrace_connectors::disk::moving::rename_unless_taken;
use millrace_connectors::disk::{ensure_directory, ensure_path, frames, sync_directory, withhold};
use millrace_connectors::fault::DynError;
use millrace_connectors::net::{block_on, describe, within};
use millrace_connectors::s3::Bucket;
use millrace_lookup::Dump;
use object_store::buffered::BufWriter;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use parking_lot::Mutex;
use rustix::fs::Mode;
use tokio::io::AsyncWriteExt;

/// A larger object is uploaded in parts of this size. An upload may have 10,000 parts.
const PART_BYTES: usize = 16 << 20;
const PARTS_AT_ONCE: usize = 2;
/// The most that is read of an object which is held in memory as a whole.
const MAX_SMALL_BYTES: u64 = 64 << 20;

#[derive(Clone, PartialEq)]
pub enum StoreConfig {
    Directory(PathBuf),
    Bucket(Bucket),
}

/// The objects of a cluster, or of one database in a history. Each has a folder and a name, and holds batches of writes.
pub struct Objects {
    config: StoreConfig,
    root: String,
    /// The directory for downloads, which are unnamed temporary files.
    scratch: PathBuf,
    client: Mutex<Option<Arc<dyn ObjectStore>>>,
    pub written_bytes: AtomicU64,
    pub read_bytes: AtomicU64,
}

impl Objects {
    pub fn new(config: StoreConfig, root: String, scratch: &Path) -> Self {
        Self {
            config,
            root,
            scratch: scratch.to_owned(),
            client: Mutex::default(),
            written_bytes: 0.into(),
            read_bytes: 0.into(),
        }
    }

    fn cannot(&self, action: &'static str) -> impl Fn(DynError) -> StoreError {
        move |error| {
            // Connect again next time, since the credentials may have been replaced.
            *self.client.lock() = None;
            StoreError::Unavailable(format!("cannot {action} the store {self}: {}", describe(&*error)))
        }
    }

    fn client(&self, bucket: &Bucket) -> Result<Arc<dyn ObjectStore>, DynError> {
        let mut client = self.client.lock();
        let kept = client.take().map_or_else(|| bucket.open().map(|opened| Arc::new(opened) as _), Ok)?;
        Ok(client.insert(kept).clone())
    }

    /// Creates the directory of a new cluster or history. If it is missing later, a mount has most likely gone, so it is not
    /// created again.
    pub fn create(&self) -> Result<(), StoreError> {
        let StoreConfig::Directory(directory) = &self.config else { return Ok(()) };
        ensure_path(&directory.join(&self.root)).map_err(DynError::from).map_err(self.cannot("create"))?;
        self.restrict_access()
    }

    /// Removes the access of other users. The group keeps its access, since the nodes may run as different users.
    pub fn restrict_access(&self) -> Result<(), StoreError> {
        let StoreConfig::Directory(directory) = &self.config else { return Ok(()) };
        withhold(&directory.join(&self.root), Mode::RWXO).map_err(DynError::from).map_err(self.cannot("protect"))
    }

    /// Returns the object's size, once the object is durable.
    pub fn put(&self, folder: &str, name: &str, dump: Dump) -> Result<u64, StoreError> {
        let cannot = self.cannot("write to");
        let mut bytes = 0;
        let mut fill = |write: &mut dyn FnMut(&[u8]) -> Result<(), DynError>| {
            let mut frame = |batch: Option<Batch>| {
                let frame = codec::encode(&batch);
                bytes += (frames::length_of(&frame).len() + frame.len()) as u64;
                write(&frames::length_of(&frame)).and_then(|()| write(&frame)).map_err(&cannot)
            };
            dump(&mut |batch| frame(Some(batch))).and_then(|()| frame(None))
        };
        match &self.config {
            StoreConfig::Directory(directory) => {
                let folder = directory.join(&self.root).join(folder);
                let create =
                    || Ok::<_, DynError>(ensure_directory(&folder).map(|()| File::create(folder.join(name)))??);
                let mut file = create().map_err(&cannot)?;
                fill(&mut |bytes| Ok(file.write_all(bytes)?))?;
                durable("upload", || Ok::<_, DynError>(file.sync_data().map(|()| sync_directory(&folder))??))
                    .map_err(&cannot)?;
            }
            StoreConfig::Bucket(bucket) => {
                let client = self.client(bucket).map_err(&cannot)?;
                let key = bucket.location.key(&format!("{}/{folder}/{name}", self.root));
                let mut writer = BufWriter::with_capacity(client, key, PART_BYTES).with_max_concurrency(PARTS_AT_ONCE);
                let mut write = |part: &[u8]| block_on(within(bucket.location.timeout, writer.write_all(part)));
                if let Err(error) = fill(&mut |bytes| bytes.chunks(PART_BYTES).try_for_each(&mut write)) {
                    // Otherwise the uploaded parts cost money until a lifecycle rule of the bucket removes them.
                    let _ = block_on(within(bucket.location.timeout, writer.abort()));
                    return Err(error);
                }
                durable("upload", || block_on(within(bucket.location.timeout, writer.shutdown()))).map_err(&cannot)?;
            }
        }
        self.written_bytes.fetch_add(bytes, Ordering::Relaxed);
        Ok(bytes)
    }

    fn open(&self, path: &str) -> Result<File, DynError> {
        let bucket = match &self.config {
            StoreConfig::Directory(directory) => return Ok(File::open(directory.join(&self.root).join(path))?),
            StoreConfig::Bucket(bucket) => bucket,
        };
        let client = self.client(bucket)?;
        ensure_directory(&self.scratch)?;
        let mut file = tempfile::tempfile_in(&self.scratch)?;
        block_on(async {
            let mut chunks = client.get(&bucket.location.key(&format!("{}/{path}", self.root))).await?.into_stream();
            while let Some(chunk) = chunks.try_next().await? {
                file.write_all(&chunk)?;
            }
            Ok(file.rewind()?)
        })?;
        Ok(file)
    }

    pub fn get(
        &self,
        folder: &str,
        name: &str,
        take: &mut dyn FnMut(Batch) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let path = format!("{folder}/{name}");
        let mut frame = Vec::new();
        let cannot = |error: DynError| self.cannot("read")(format!("{path}: {}", describe(&*error)).into());
        let file = self.open(&path).map_err(cannot)?;
        loop {
            frames::read(&file, &mut frame).map_err(|error| cannot(error.into()))?;
            self.read_bytes.fetch_add(frame.len() as u64, Ordering::Relaxed);
            match codec::decode(&frame) {
                Ok(Some(batch)) => take(batch)?,
                Ok(None) => return Ok(()),
                Err(StoreError::Damaged(how)) => return Err(cannot(how.into())),
                Err(other) => return Err(other),
            }
        }
    }

    /// Writes a small object atomically. Returns false, and changes nothing, if the name is in use.
    pub(crate) fn put_if_absent(&self, folder: &str, name: &str, bytes: Vec<u8>) -> Result<bool, StoreError> {
        let put = || match &self.config {
            StoreConfig::Directory(directory) => create_file(&directory.join(&self.root).join(folder), name, &bytes),
            StoreConfig::Bucket(bucket) => {
                let client = self.client(bucket)?;
                let key = bucket.location.key(&format!("{}/{folder}/{name}", self.root));
                block_on(within(bucket.location.timeout, async {
                    match client.put_opts(&key, bytes.into(), PutMode::Create.into()).await {
                        Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
                        put => put.map(|_| true),
                    }
                }))
            }
        };
        put().map_err(self.cannot("write to"))
    }

    /// Reads what [`Self::put_if_absent`] has written.
    pub(crate) fn get_small(&self, folder: &str, name: &str) -> Result<Vec<u8>, StoreError> {
        let mut bytes = Vec::new();
        let mut read = || Ok(self.open(&format!("{folder}/{name}"))?.take(MAX_SMALL_BYTES).read_to_end(&mut bytes)?);
        read().map_err(self.cannot("read"))?;
        Ok(bytes)
    }

    pub(crate) fn exists(&self, folder: &str, name: &str) -> Result<bool, StoreError> {
        let path = format!("{}/{folder}/{name}", self.root);
        let look = || match &self.config {
            StoreConfig::Directory(directory) => Ok(directory.join(&path).try_exists()?),
            StoreConfig::Bucket(bucket) => {
                let client = self.client(bucket)?;
                block_on(async {
                    match client.head(&bucket.location.key(&path)).await {
                        Err(object_store::Error::NotFound { .. }) => Ok(false),
                        found => Ok(found.map(|_| true)?),
                    }
                })
            }
        };
        look().map_err(self.cannot("read"))
    }

    /// The names of the objects in a folder. A folder that does not exist has none.
    pub(crate) fn list(&self, folder: &str) -> Result<Vec<String>, StoreError> {
        let list = || match &self.config {
            StoreConfig::Directory(directory) => {
                let entries = if_present(fs::read_dir(directory.join(&self.root).join(folder)))?.into_iter().flatten();
                entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
            }
            StoreConfig::Bucket(bucket) => {
                let client = self.client(bucket)?;
                let folder = bucket.location.key(&format!("{}/{folder}", self.root));
                let names = client.list(Some(&folder)).map_ok(|object| object.location.filename().map(str::to_owned));
                block_on(async { Ok(names.try_collect::<Vec<_>>().await?.into_iter().flatten().collect()) })
            }
        };
        list().map_err(self.cannot("list"))
    }

    /// The names of the folders directly below the root.
    pub(crate) fn folders(&self) -> Result<Vec<String>, StoreError> {
        let bucket = match &self.config {
            StoreConfig::Directory(directory) => {
                let is_folder = |name: &String| directory.join(&self.root).join(name).is_dir();
                return Ok(self.list("")?.into_iter().filter(is_folder).collect());
            }
            StoreConfig::Bucket(bucket) => bucket,
        };
        let client = self.client(bucket).map_err(self.cannot("list"))?;
        let root = bucket.location.key(&self.root);
        let listed = block_on(within(bucket.location.timeout, client.list_with_delimiter(Some(&root))));
        let folders = listed.map_err(self.cannot("list"))?.common_prefixes;
        Ok(folders.iter().filter_map(|folder| folder.filename().map(str::to_owned)).collect())
    }

    pub(crate) fn delete(&self, folder: &str, name: &str) -> Result<(), StoreError> {
        let path = format!("{}/{folder}/{name}", self.root);
        let delete = || match &self.config {
            StoreConfig::Directory(directory) => Ok(if_present(fs::remove_file(directory.join(&path))).map(drop)?),
            StoreConfig::Bucket(bucket) => {
                let client = self.client(bucket)?;
                block_on(async { Ok(client.delete(&bucket.location.key(&path)).await?) })
            }
        };
        delete().map_err(self.cannot("delete from"))
    }

    /// Deletes the objects of a folder for whose names `is_garbage` is true.
    pub(crate) fn sweep(&self, folder: &str, is_garbage: impl Fn(&str) -> bool) -> Result<(), StoreError> {
        self.list(folder)?.iter().filter(|name| is_garbage(name)).try_for_each(|name| self.delete(folder, name))
    }

    /// Undoes [`Self::create`], and deletes one folder that was written since.
    pub fn abandon(&self, folder: &str) {
        let _ = self.sweep(folder, |_| true);
        if let StoreConfig::Directory(directory) = &self.config {
            let root = directory.join(&self.root);
            let _ = fs::remove_dir(root.join(folder)).and_then(|()| fs::remove_dir(root));
        }
    }
}

/// Creates a file with all its bytes at once. Returns false if the name is in use.
fn create_file(folder: &Path, name: &str, bytes: &[u8]) -> Result<bool, DynError> {
    ensure_directory(folder)?;
    let partial = folder.join(format!(".{name}-{:016x}", fastrand::u64(..)));
    let path = folder.join(name);
    let create = || {
        let mut file = File::create_new(&partial)?;
        file.write_all(bytes)?;
        file.sync_data()?;
        // Only a link refuses an existing name atomically on NFS. Some other file systems have no links.
        fs::hard_link(&partial, &path).or_else(|error| match error.kind() {
            ErrorKind::AlreadyExists => Err(error),
            _ => rename_unless_taken(&partial, &path),
        })
    };
    let created = create();
    let _ = fs::remove_file(&partial);
    match created {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        created => Ok(created.map(|()| sync_directory(folder))?.map(|()| true)?),
    }
}

impl fmt::Display for Objects {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.config {
            StoreConfig::Directory(directory) => directory.join(&self.root).display().fmt(f),
            StoreConfig::Bucket(bucket) => {
                write!(f, "{}/{}", bucket.location.to_string().trim_end_matches('/'), self.root)
            }
        }
    }
}
