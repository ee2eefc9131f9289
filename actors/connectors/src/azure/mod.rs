//! Blobs in a container of Azure Storage.

use std::path::Path;
use std::sync::Arc;

use millrace_config::{Fields, Kind, Node, Opt};
use object_store::azure::{AzureConfigKey, MicrosoftAzure, MicrosoftAzureBuilder};

use crate::api::{Connector, Guarantee, InputKind, Payload, SinkKind, SinkOptions, SourceKind, SourceOptions};
use crate::buckets::{BucketSink, BucketSource, ENDPOINT, INSTANCE_ROLE, Location, Provider, SOURCE_OPTIONS, Standard};
use crate::fault::DynError;
use crate::net::{Secret, TIMEOUT};

const URL: Opt = Opt::new("url", Kind::Text, "The container and an optional folder: az://ACCOUNT/CONTAINER/FOLDER.");
const ACCESS_KEY: Opt = Opt::new("access_key", Secret::KIND, "One of the account's keys.");
const SAS_TOKEN: Opt = Opt::new("sas_token", Secret::KIND, "A shared access signature, in place of a key.");
const OPTIONS: &[Opt] = &[URL, ENDPOINT, ACCESS_KEY, SAS_TOKEN, INSTANCE_ROLE, TIMEOUT];

pub(crate) const CONNECTOR: Connector = Connector {
    source: Some(SourceKind {
        option: Opt::new("azure", Kind::Joined(|| [OPTIONS, SOURCE_OPTIONS].concat()), "Blobs in Azure Storage."),
        guarantee: Guarantee::ExactlyOnce,
        input: InputKind::NamedFiles,
        read: |SourceOptions { own, base, .. }| BucketSource::read(own, Container::read(own, base)),
    }),
    sink: Some(SinkKind {
        option: Opt::new("azure", Kind::Map(OPTIONS), "Blobs in Azure Storage."),
        guarantee: Guarantee::ExactlyOnce,
        payload: Payload::RemoteFiles,
        read: |SinkOptions { node, base, .. }| {
            Some(Arc::new(BucketSink(Container::read(node.fields(OPTIONS)?, base)?)))
        },
    }),
    ..Connector::NONE
};

#[derive(Clone, PartialEq)]
enum Login {
    Key(Secret),
    Signature(Secret),
    /// A service principal or a workload identity from the `AZURE_` variables, or else the managed identity.
    Role,
}

#[derive(Clone, PartialEq)]
struct Container {
    location: Location,
    login: Login,
}

impl Container {
    fn read(options: Fields, base: &Path) -> Option<Self> {
        let location = Location::read(options, URL, "az://ACCOUNT/CONTAINER");
        let login =
            match (options.get(ACCESS_KEY), options.get(SAS_TOKEN), options.value(INSTANCE_ROLE, Node::boolean)?) {
                (Some(key), None, false) => Login::Key(Secret::read(key, base)?),
                (None, Some(token), false) => Login::Signature(Secret::read(token, base)?),
                (None, None, true) => Login::Role,
                _ => return options.missing("exactly one of `access_key`, `sas_token` and `instance_role: true`"),
            };
        Some(Self { location: location?, login })
    }
}

impl Provider for Container {
    type Client = Standard<MicrosoftAzure>;

    fn location(&self) -> &Location {
        &self.location
    }

    fn client(&self) -> Result<Self::Client, DynError> {
        let location = &self.location;
        let mut builder = match &self.login {
            Login::Key(key) => MicrosoftAzureBuilder::new().with_access_key(key.reveal()?),
            Login::Signature(token) => {
                MicrosoftAzureBuilder::new().with_config(AzureConfigKey::SasKey, token.reveal()?)
            }
            Login::Role => MicrosoftAzureBuilder::from_env(),
        };
        if let Some(endpoint) = &location.endpoint {
            builder = builder.with_endpoint(endpoint.clone());
        }
        let (account, container) = location.bucket.split_once('/').unwrap_or_default();
        let builder = builder.with_account(account).with_container_name(container);
        let store = builder.with_client_options(location.client_options()).with_retry(location.retries()).build()?;
        Ok(Standard { store, timeout: location.timeout })
    }
}
