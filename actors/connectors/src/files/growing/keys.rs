//! The keys of what a source remembers about its growing files.

use crate::connector_state;

/// The prefix of the keys of all growing files whose beginning has this hash.
pub(crate) fn growing_files(source: &str, beginning: &[u8]) -> Vec<u8> {
    connector_state::key(connector_state::GROWING_FILES, &[source.as_bytes(), beginning])
}

/// `growing_file` is a key or a prefix from [`growing_files`].
pub(crate) fn followed_file(growing_file: &[u8]) -> Vec<u8> {
    [connector_state::FOLLOWED_FILES, &growing_file[connector_state::GROWING_FILES.len()..]].concat()
}

/// `growing_file` is a prefix from [`growing_files`].
pub(crate) fn held_back_file(growing_file: &[u8], inode: u64) -> Vec<u8> {
    [connector_state::HELD_BACK_FILES, &growing_file[connector_state::GROWING_FILES.len()..], &inode.to_be_bytes()]
        .concat()
}

pub(crate) fn following_since(source: &str) -> Vec<u8> {
    connector_state::key(connector_state::FOLLOWING_SINCE, &[source.as_bytes()])
}
