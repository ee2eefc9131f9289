//! The keys of what a source remembers about its growing files.

use crate::connector_state;

/// The start of the keys of all growing files that begin with the bytes of this hash.
pub(crate) fn growing_files(source: &str, beginning: &[u8]) -> Vec<u8> {
    connector_state::key(connector_state::GROWING_FILES, &[source.as_bytes(), beginning])
}

/// `growing_file` is a key, or the start of one, from [`growing_files`].
pub(crate) fn followed_file(growing_file: &[u8]) -> Vec<u8> {
    [connector_state::FOLLOWED_FILES, &growing_file[connector_state::GROWING_FILES.len()..]].concat()
}

/// The same.
pub(crate) fn held_back_file(growing_file: &[u8], inode: u64) -> Vec<u8> {
    [connector_state::HELD_BACK_FILES, &growing_file[connector_state::GROWING_FILES.len()..], &inode.to_be_bytes()]
        .concat()
}

pub(crate) fn following_since(source: &str) -> Vec<u8> {
    connector_state::key(connector_state::FOLLOWING_SINCE, &[source.as_bytes()])
}
