//! Keeps a local copy of a file that has been fetched.

use std::fs::File;
use std::io;
use std::path::Path;

use millrace_checkpoint::durable;

use super::identity::identify;
use super::{ensure_path, sync_directory};
use crate::fault::{Doing, Fault};

/// Copies the file durably. If another file has that name, the copy's name starts with a part of its hash. This can be
/// repeated.
pub(crate) fn keep(file: &Path, usual: &Path) -> Result<(), Fault> {
    let digest_of = |path: &Path| Ok::<_, Fault>(identify(path).doing("read", path)?.map(|identity| identity.digest));
    let directory = usual.parent().unwrap_or(usual);
    let mut target = usual.to_owned();
    if let Some(taken) = digest_of(usual)? {
        let own = digest_of(file)?.unwrap_or_default();
        target.set_file_name(format!("{}_{}", hex::encode(&own[..6]), usual.file_name().unwrap_or_default().display()));
        if taken == own || digest_of(&target)?.is_some() {
            return sync_directory(directory);
        }
    }
    ensure_path(directory)?;
    let unfinished = target.with_file_name(format!(".{}.part", blake3::hash(target.as_os_str().as_encoded_bytes())));
    let copy = || {
        let mut copy = File::create(&unfinished)?;
        io::copy(&mut File::open(file)?, &mut copy)?;
        copy.sync_data()?;
        std::fs::rename(&unfinished, &target)
    };
    durable("keep_copy", copy).doing("write", &target)?;
    sync_directory(directory)
}
