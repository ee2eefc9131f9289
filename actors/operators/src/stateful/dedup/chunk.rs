//! How the log of an exact `dedup` stores keys. Stored state depends on this layout.
//!
//! Few keys are stored one after the other. Many are grouped by their first byte, which is then left out: the chunk has
//! 256 strings of bytes, and zeroes until its length is two more than a multiple of a key's.

use millrace_checkpoint::StoreError;

use super::Fingerprint;
use crate::stateful::fold::records;

const KEY_BYTES: usize = size_of::<Fingerprint>();
/// What is left of a grouped chunk's length. [Released keys](super::released) leave one byte.
const GROUPED_REMAINDER: usize = 2;
/// With fewer, the groups' lengths take about as much as they save.
const LEAST_GROUPED_KEYS: usize = 512;

pub(super) fn write(keys: &[Fingerprint]) -> Vec<u8> {
    if keys.len() < LEAST_GROUPED_KEYS {
        return keys.as_flattened().to_vec();
    }
    // For each group, first its size, and then the place of its next key.
    let mut cursors = [0; 256];
    keys.iter().for_each(|key| cursors[usize::from(key[0])] += KEY_BYTES - 1);
    let mut chunk = Vec::with_capacity(size_of_val(keys) + KEY_BYTES);
    for cursor in &mut cursors {
        records::write_length(&mut chunk, *cursor);
        let size = std::mem::replace(cursor, chunk.len());
        chunk.resize(chunk.len() + size, 0);
    }
    for [first, rest @ ..] in keys {
        let cursor = &mut cursors[usize::from(*first)];
        chunk[*cursor..][..rest.len()].copy_from_slice(rest);
        *cursor += rest.len();
    }
    chunk.resize(chunk.len().next_multiple_of(KEY_BYTES) + GROUPED_REMAINDER, 0);
    chunk
}

/// Appends the chunk's keys, in any order.
pub(super) fn read(mut chunk: &[u8], keys: &mut Vec<Fingerprint>) -> Result<(), StoreError> {
    if chunk.len() % KEY_BYTES != GROUPED_REMAINDER {
        keys.extend_from_slice(chunk.as_chunks().0);
        return Ok(());
    }
    for first in 0..=u8::MAX {
        for rest in records::read_bytes(&mut chunk)?.as_chunks::<{ KEY_BYTES - 1 }>().0 {
            let mut key = [first; KEY_BYTES];
            key[1..].copy_from_slice(rest);
            keys.push(key);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use xxhash_rust::xxh3::xxh3_128;

    use super::*;
    use crate::stateful::dedup::released::ReleasedKeys;

    #[test]
    fn any_number_of_keys_is_read_back_and_many_take_less_room() {
        for count in (0..40).chain(LEAST_GROUPED_KEYS - 20..LEAST_GROUPED_KEYS + 20).chain([16_384]) {
            let mut keys = Vec::from_iter((0..count).map(|n| xxh3_128(&n.to_le_bytes()).to_le_bytes()));
            let chunk = write(&keys);
            assert!(!ReleasedKeys::default().read(&chunk));
            assert_eq!(chunk.len() < count * KEY_BYTES, count >= LEAST_GROUPED_KEYS);
            let mut found = Vec::new();
            read(&chunk, &mut found).unwrap();
            keys.sort_unstable();
            found.sort_unstable();
            assert_eq!(found, keys);
        }
    }
}
