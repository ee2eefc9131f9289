//! Reads back what the sink has written.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::fault::DynError;
use crate::kafka::cluster::Cluster;
use crate::kafka::errors::Reports;
use crate::net::outage;

pub(super) const COMMITTED: &str = "read_committed";
pub(super) const UNCOMMITTED: &str = "read_uncommitted";
const POLL: Duration = Duration::from_millis(20);

pub(super) struct Reader<'a> {
    pub(super) cluster: &'a Cluster,
    /// The client needs a group's name, but it joins none.
    pub(super) group: &'a str,
    pub(super) isolation: &'static str,
}

impl Reader<'_> {
    /// Visits the messages at these offsets of each partition. No transaction may be open there.
    pub(super) fn read(
        &self,
        topic: &str,
        mut spans: BTreeMap<i32, Range<i64>>,
        mut visit: impl FnMut(&BorrowedMessage) -> Result<(), DynError>,
    ) -> Result<(), DynError> {
        spans.retain(|_, span| !span.is_empty());
        if spans.is_empty() {
            return Ok(());
        }
        let mut config = self.cluster.config()?;
        config.set("group.id", self.group).set("enable.auto.commit", "false").set("isolation.level", self.isolation);
        config.set("enable.partition.eof", "true").set("auto.offset.reset", "earliest");
        let consumer: BaseConsumer<Reports> =
            config.set("fetch.wait.max.ms", "20").create_with_context(Reports::default())?;
        let mut partitions = TopicPartitionList::new();
        for (number, span) in &spans {
            partitions.add_partition_offset(topic, *number, Offset::Offset(span.start))?;
        }
        consumer.assign(&partitions)?;
        let mut progressed = Instant::now();
        while !spans.is_empty() {
            match consumer.poll(POLL) {
                Some(Ok(message)) => {
                    let Some(end) = spans.get(&message.partition()).map(|span| span.end) else { continue };
                    if message.offset() < end {
                        visit(&message)?;
                    }
                    if message.offset() + 1 >= end {
                        spans.remove(&message.partition());
                    }
                    progressed = Instant::now();
                }
                // A new leader may report the end too early, so that counts only if retention has taken the span.
                Some(Err(KafkaError::PartitionEOF(number))) => {
                    let (low, _) = consumer.fetch_watermarks(topic, number, self.cluster.timeout)?;
                    spans.retain(|its, span| *its != number || low < span.end);
                }
                Some(Err(KafkaError::MessageConsumption(RDKafkaErrorCode::GroupAuthorizationFailed))) => {}
                Some(Err(error)) => return Err(consumer.context().explain(error.into())),
                None if progressed.elapsed() > self.cluster.timeout => {
                    return Err(outage(format!("`{topic}` could not be read in time")).into());
                }
                // Markers and aborted messages only move the position.
                None => {
                    for reached in consumer.position()?.elements() {
                        let position = reached.offset().to_raw().unwrap_or(0);
                        spans.retain(|number, span| *number != reached.partition() || position < span.end);
                    }
                }
            }
        }
        Ok(())
    }
}
