//! A schema registry with Confluent's API. Each message starts with a zero and the four bytes of its schema's id.

use std::collections::HashSet;
use std::num::NonZeroUsize;

use lru::LruCache;
use millrace_formats::WriterSchema;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use ureq::http::{Method, StatusCode};

use crate::fault::DynError;
use crate::net::http::{Client, Service};
use crate::net::{describe, is_unreachable, outage};

const CACHED_SCHEMAS: NonZeroUsize = NonZeroUsize::new(10_000).expect("it is not 0");
const MAX_REFERENCES: usize = 1000;
const CONTENT_TYPE: (&str, &str) = ("content-type", "application/vnd.schemaregistry.v1+json");

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    schema: String,
    /// It is left out for Avro.
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    subject: String,
    version: i64,
}

#[derive(Deserialize)]
struct Identified {
    id: u32,
}

pub(super) enum Schema {
    Avro(Box<WriterSchema>),
    /// With the reason.
    Unusable(String),
    Unknown,
}

pub(super) struct Registry {
    place: String,
    client: Client,
    schemas: LruCache<u32, Schema>,
}

/// The schema's id, and the record.
pub(super) fn unframe(message: &[u8]) -> Option<(u32, &[u8])> {
    let (id, record) = message.strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), record))
}

pub(super) fn frame(id: u32) -> Vec<u8> {
    [&[0], &id.to_be_bytes()[..]].concat()
}

fn subject_path(subject: &str) -> String {
    format!("/subjects/{}", utf8_percent_encode(subject, NON_ALPHANUMERIC))
}

impl Registry {
    pub(super) fn new(service: &Service) -> Result<Self, DynError> {
        Ok(Self { place: service.to_string(), client: service.client()?, schemas: LruCache::sparse(CACHED_SCHEMAS) })
    }

    /// With a body, it is a POST. `None` means that the registry does not have this.
    fn ask<T: DeserializeOwned>(&self, path: &str, body: &[u8]) -> Result<Option<T>, DynError> {
        let method = if body.is_empty() { Method::GET } else { Method::POST };
        let attempt = || {
            let answer = self.client.request(method, path, &[CONTENT_TYPE], body)?;
            // A wrong URL gives this status too, but no error code.
            let has_code = || {
                serde_json::from_slice::<serde_json::Value>(&answer.body)
                    .is_ok_and(|it| it["error_code"].as_u64() > Some(40400))
            };
            match answer.status {
                StatusCode::OK => Ok(Some(serde_json::from_slice(&answer.body)?)),
                StatusCode::NOT_FOUND if has_code() => Ok(None),
                // Here it means that the schema is not compatible.
                StatusCode::CONFLICT => Err(answer.to_string().into()),
                _ => Err(answer.into_error()),
            }
        };
        attempt().map_err(|error: DynError| {
            let text = format!("the registry at {}: {}", self.place, describe(&*error));
            if is_unreachable(&*error) { outage(text).into() } else { text.into() }
        })
    }

    pub(super) fn probe(&self) -> Result<(), DynError> {
        self.ask::<Vec<String>>("/subjects", &[]).map(drop)
    }

    fn fetch(&self, id: u32) -> Result<Schema, DynError> {
        let Some(root) = self.ask::<Registered>(&format!("/schemas/ids/{id}"), &[])? else {
            return Ok(Schema::Unknown);
        };
        if let Some(other) = root.schema_type.filter(|name| name != "AVRO") {
            return Ok(Schema::Unusable(format!("the schema {id} is {other}, and not Avro")));
        }
        let mut wanted = root.references.unwrap_or_default();
        let (mut seen, mut texts) = (HashSet::new(), Vec::new());
        while let Some(Reference { subject, version }) = wanted.pop() {
            let path = format!("{}/versions/{version}", subject_path(&subject));
            if seen.len() == MAX_REFERENCES {
                return Ok(Schema::Unusable(format!(
                    "the schema {id} is past the limit of {MAX_REFERENCES} references"
                )));
            } else if seen.insert(path.clone()) {
                // A version that has been deleted softly is still referred to.
                let Some(found) = self.ask::<Registered>(&format!("{path}?deleted=true"), &[])? else {
                    return Ok(Schema::Unknown);
                };
                wanted.extend(found.references.into_iter().flatten());
                texts.push(found.schema);
            }
        }
        Ok(WriterSchema::parse(&root.schema, &texts)
            .map_or_else(|error| Schema::Unusable(error.to_string()), |it| Schema::Avro(it.into())))
    }

    pub(super) fn schema(&mut self, id: u32) -> Result<&Schema, DynError> {
        let fetched = if self.schemas.contains(&id) { Schema::Unknown } else { self.fetch(id)? };
        Ok(self.schemas.get_or_insert(id, || fetched))
    }

    /// The schema's id under this subject. A schema that is registered already needs no right to write.
    pub(super) fn register(&self, subject: &str, schema: &str) -> Result<u32, DynError> {
        let (path, body) = (subject_path(subject), json!({ "schema": schema }).to_string());
        let found = match self.ask::<Identified>(&path, body.as_bytes())? {
            Some(found) => Some(found),
            None => self.ask(&format!("{path}/versions"), body.as_bytes())?,
        };
        Ok(found.ok_or_else(|| format!("the registry at {} does not take the subject `{subject}`", self.place))?.id)
    }
}
