//! What a source remembers of the objects that it has read.

use bincode::{Decode, Encode};
use millrace_checkpoint::{AppStore, StoreError};

use crate::connector_state;

/// An object of a bucket, as it was when it was last taken.
#[derive(Encode, Decode)]
pub(crate) struct Fetched {
    pub(crate) version: String,
    pub(crate) failed_in: Option<u64>,
}

pub(crate) struct ObjectNote {
    pub(crate) key: Vec<u8>,
    /// Format version 1 has none.
    pub(crate) endpoint: Option<Vec<u8>>,
    pub(crate) fetched: Fetched,
}

fn object_url(place: &str, name: &[u8]) -> Vec<u8> {
    [place.trim_end_matches('/').as_bytes(), b"/", name].concat()
}

/// `name` is its path from `place`. It is the same object under any other prefix.
pub(crate) fn object(place: &str, name: &[u8], endpoint: &str) -> Vec<u8> {
    connector_state::key(connector_state::OBJECTS, &[&object_url(place, name), endpoint.as_bytes()])
}

/// The notes of this object at all endpoints.
pub(crate) fn objects(store: &AppStore, place: &str, name: &[u8]) -> Result<Vec<ObjectNote>, StoreError> {
    let prefix = object(place, name, "");
    let at_endpoint = |(endpoint, fetched): (Vec<u8>, _)| ObjectNote {
        key: [&prefix[..], &endpoint].concat(),
        endpoint: Some(endpoint),
        fetched,
    };
    let mut notes = Vec::from_iter(store.notes(&prefix)?.into_iter().map(at_endpoint));
    let key = connector_state::key(connector_state::OBJECTS, &[&object_url(place, name)]);
    notes.extend(store.note(&key)?.map(|fetched| ObjectNote { key, endpoint: None, fetched }));
    Ok(notes)
}
