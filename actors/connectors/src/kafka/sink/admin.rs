//! Reads the settings of topics, and creates the one for commits.

use std::collections::HashMap;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::error::RDKafkaErrorCode;

use crate::fault::DynError;
use crate::kafka::cluster::Cluster;
use crate::net::block_on;

/// The brokers' default.
const USUAL_MAX_BYTES: usize = 1_048_588;
const AS_THE_BROKERS_SAY: TopicReplication = TopicReplication::Fixed(-1);
/// Only closed segments are compacted, and each new session reads the whole topic.
const COMMITS_SETTINGS: [(&str, &str); 3] =
    [("cleanup.policy", "compact"), ("segment.bytes", "4194304"), ("segment.ms", "86400000")];

pub(super) struct Admin {
    client: AdminClient<DefaultClientContext>,
    options: AdminOptions,
}

pub(super) struct Settings {
    pub(super) max_bytes: usize,
    /// `None` if we may not read the settings.
    pub(super) cleanup_policy: Option<String>,
}

impl Admin {
    pub(super) fn new(cluster: &Cluster) -> Result<Self, DynError> {
        let limit = Some(cluster.timeout);
        Ok(Self {
            client: cluster.config()?.create()?,
            options: AdminOptions::new().request_timeout(limit).operation_timeout(limit),
        })
    }

    pub(super) fn settings(&self, topic: &str) -> Result<Settings, DynError> {
        let resource = ResourceSpecifier::Topic(topic);
        let request = self.client.describe_configs([&resource], &self.options);
        let entries = block_on(async { Ok(request.await?) })?.into_iter().flatten().flat_map(|found| found.entries);
        let mut values = HashMap::<_, _>::from_iter(entries.filter_map(|entry| Some((entry.name, entry.value?))));
        Ok(Settings {
            max_bytes: values.get("max.message.bytes").and_then(|bytes| bytes.parse().ok()).unwrap_or(USUAL_MAX_BYTES),
            cleanup_policy: values.remove("cleanup.policy"),
        })
    }

    pub(super) fn create_commits(self, name: &str, only_tries: bool) -> Result<(), DynError> {
        let topic = NewTopic { config: COMMITS_SETTINGS.into(), ..NewTopic::new(name, 1, AS_THE_BROKERS_SAY) };
        let request = self.client.create_topics([&topic], &self.options.validate_only(only_tries));
        match block_on(async { Ok(request.await?) })?.pop() {
            Some(Err((_, code))) if code != RDKafkaErrorCode::TopicAlreadyExists => {
                Err(format!("cannot create the topic `{name}`: {code}. Create it with cleanup.policy=compact").into())
            }
            _ => Ok(()),
        }
    }
}
