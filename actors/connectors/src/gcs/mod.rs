//! Objects in a bucket of Google Cloud Storage.

use std::path::Path;
use std::sync::Arc;

use millrace_config::{Fields, Kind, Node, Opt};
use object_store::gcp::{GoogleCloudStorage, GoogleCloudStorageBuilder};

use crate::api::{Connector, Guarantee, InputKind, Payload, SinkKind, SinkOptions, SourceKind, SourceOptions};
use crate::buckets::{BucketSink, BucketSource, ENDPOINT, INSTANCE_ROLE, Location, Provider, SOURCE_OPTIONS, Standard};
use crate::fault::DynError;
use crate::net::{Secret, TIMEOUT};

const URL: Opt = Opt::new("url", Kind::Text, "The bucket and an optional folder in it: gs://BUCKET/FOLDER.");
const SERVICE_ACCOUNT_KEY: Opt = Opt::new("service_account_key", Secret::KIND, "A service account's key, as JSON.");
const OPTIONS: &[Opt] = &[URL, ENDPOINT, SERVICE_ACCOUNT_KEY, INSTANCE_ROLE, TIMEOUT];

pub(crate) const CONNECTOR: Connector = Connector {
    source: Some(SourceKind {
        option: Opt::new(
            "gcs",
            Kind::Joined(|| [OPTIONS, SOURCE_OPTIONS].concat()),
            "Objects in Google Cloud Storage.",
        ),
        guarantee: Guarantee::ExactlyOnce,
        input: InputKind::NamedFiles,
        read: |SourceOptions { own, base, .. }| BucketSource::read(own, Bucket::read(own, base)),
    }),
    sink: Some(SinkKind {
        option: Opt::new("gcs", Kind::Map(OPTIONS), "Objects in Google Cloud Storage."),
        guarantee: Guarantee::ExactlyOnce,
        payload: Payload::RemoteFiles,
        read: |SinkOptions { node, base, .. }| Some(Arc::new(BucketSink(Bucket::read(node.fields(OPTIONS)?, base)?))),
    }),
    ..Connector::NONE
};

#[derive(Clone, PartialEq)]
struct Bucket {
    location: Location,
    /// Without one, the application default credentials are used.
    key: Option<Secret>,
}

impl Bucket {
    fn read(options: Fields, base: &Path) -> Option<Self> {
        let location = Location::read(options, URL, "gs://BUCKET");
        let key = options.optional(SERVICE_ACCOUNT_KEY, |key| Secret::read(key, base))?;
        if key.is_some() == options.value(INSTANCE_ROLE, Node::boolean)? {
            return options.missing("exactly one of `service_account_key` and `instance_role: true`");
        }
        Some(Self { location: location?, key })
    }
}

impl Provider for Bucket {
    type Client = Standard<GoogleCloudStorage>;

    fn location(&self) -> &Location {
        &self.location
    }

    fn client(&self) -> Result<Self::Client, DynError> {
        let location = &self.location;
        let mut builder = match &self.key {
            Some(key) => GoogleCloudStorageBuilder::new().with_service_account_key(key.reveal()?),
            None => GoogleCloudStorageBuilder::from_env(),
        };
        if let Some(endpoint) = &location.endpoint {
            builder = builder.with_base_url(endpoint.trim_end_matches('/'));
        }
        let builder = builder.with_bucket_name(&location.bucket).with_retry(location.retries());
        Ok(Standard {
            store: builder.with_client_options(location.client_options()).build()?,
            timeout: location.timeout,
        })
    }
}
