//! What a source remembers of the objects that it has read.

use bincode::{Decode, Encode};
use millrace_checkpoint::{AppStore, StoreError};

use crate::connector_state;

/// An object of a bucket, as it was when it was last read.
#[derive(Encode, Decode)]
pub(crate) struct ReadObject {
    pub(crate) version: String,
    pub(crate) failed_in: Option<u64>,
}

pub(crate) struct StoredObject {
    pub(crate) key: Vec<u8>,
    /// `None` for an entry of format version 1.
    pub(crate) endpoint: Option<Vec<u8>>,
    pub(crate) read: ReadObject,
}

fn object_url(place: &str, name: &[u8]) -> Vec<u8> {
    [place.trim_end_matches('/').as_bytes(), b"/", name].concat()
}

/// `name` is the object's path relative to `place`. The key is the same however the URL is divided between the two.
pub(crate) fn object(place: &str, name: &[u8], endpoint: &str) -> Vec<u8> {
    connector_state::key(connector_state::OBJECTS, &[&object_url(place, name), endpoint.as_bytes()])
}

/// The stored entries of this object, for all endpoints.
pub(crate) fn objects(store: &AppStore, place: &str, name: &[u8]) -> Result<Vec<StoredObject>, StoreError> {
    let prefix = object(place, name, "");
    let at_endpoint = |(endpoint, read): (Vec<u8>, _)| StoredObject {
        key: [&prefix[..], &endpoint].concat(),
        endpoint: Some(endpoint),
        read,
    };
    let mut objects = Vec::from_iter(store.notes(&prefix)?.into_iter().map(at_endpoint));
    let key = connector_state::key(connector_state::OBJECTS, &[&object_url(place, name)]);
    objects.extend(store.note(&key)?.map(|read| StoredObject { key, endpoint: None, read }));
    Ok(objects)
}
