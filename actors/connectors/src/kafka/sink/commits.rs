//! The topic that has, for each sink of each state, the last row that it has sent. It is written in the same transaction
//! as the rows.

use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message, Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use super::options::Topic;
use super::watermarks::Watermarks;
use crate::fault::DynError;
use crate::kafka::errors::Reports;
use crate::net::outage;

pub(super) const PARTITION: i32 = 0;
const POLL: Duration = Duration::from_millis(20);

/// A row of a staged file.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub(super) struct Mark {
    pub(super) unit: u64,
    pub(super) part: u32,
    /// It is `u64::MAX` once the whole file is done.
    pub(super) row: u64,
    /// How many rows of the file have been refused up to here.
    pub(super) refused: u64,
}

/// Waits for the marks that have been sent so far to be committed or aborted. Returns the offset after them.
pub(super) fn stable_end(topic: &Topic, watermarks: &Watermarks) -> Result<i64, DynError> {
    let high = watermarks.high(&topic.commits, [PARTITION])?;
    watermarks.wait_until_stable(&topic.commits, &high)?;
    Ok(high[&PARTITION])
}

/// The last mark of this producer before `end`.
pub(super) fn read(topic: &Topic, id: &str, end: i64) -> Result<Mark, DynError> {
    let mut config = topic.cluster.config()?;
    // The client needs a group's name, but it joins none.
    config.set("group.id", id).set("enable.auto.commit", "false").set("isolation.level", "read_committed");
    let consumer: BaseConsumer<Reports> =
        config.set("fetch.wait.max.ms", "20").create_with_context(Reports::default())?;
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_offset(&topic.commits, PARTITION, Offset::Beginning)?;
    consumer.assign(&partitions)?;
    let mut mark = Mark::default();
    let (mut position, mut progressed) = (0, Instant::now());
    while position < end {
        match consumer.poll(POLL) {
            Some(Ok(message)) if message.key() == Some(id.as_bytes()) => {
                mark = message.payload().map_or(Ok(Mark::default()), serde_json::from_slice)?;
            }
            Some(Err(KafkaError::MessageConsumption(RDKafkaErrorCode::GroupAuthorizationFailed))) | Some(Ok(_)) => {}
            Some(Err(error)) => return Err(consumer.context().explain(error.into())),
            None => {
                let now = consumer.position()?.elements().first().and_then(|it| it.offset().to_raw()).unwrap_or(0);
                if now > position {
                    (position, progressed) = (now, Instant::now());
                } else if progressed.elapsed() > topic.cluster.timeout {
                    return Err(outage(format!("`{}` could not be read in time", topic.commits)).into());
                }
            }
        }
    }
    Ok(mark)
}
