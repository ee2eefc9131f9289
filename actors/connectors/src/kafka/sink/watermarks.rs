//! Waits until the transactions in some partitions have ended there.
//!
//! The coordinator confirms a transaction first, and then writes a marker to each of its partitions. If that marker is
//! lost, the producer's next marker ends both transactions: it commits aborted rows, or aborts committed ones.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::{Offset, TopicPartitionList};

use super::reader::{COMMITTED, UNCOMMITTED};
use crate::back_off::BackOff;
use crate::fault::DynError;
use crate::kafka::cluster::Cluster;
use crate::kafka::errors::Reports;
use crate::net::outage;

const ASK_AGAIN: BackOff = BackOff::new(Duration::from_millis(1), Duration::from_millis(200));

/// An offset for each partition of one topic.
pub(super) type Offsets = BTreeMap<i32, i64>;

pub(super) struct Watermarks {
    uncommitted: BaseConsumer<Reports>,
    committed: BaseConsumer<Reports>,
    timeout: Duration,
}

impl Watermarks {
    pub(super) fn new(cluster: &Cluster) -> Result<Self, DynError> {
        let client = |level| -> Result<_, DynError> {
            Ok(cluster.config()?.set("isolation.level", level).create_with_context(Reports::default())?)
        };
        Ok(Self { uncommitted: client(UNCOMMITTED)?, committed: client(COMMITTED)?, timeout: cluster.timeout })
    }

    fn ends(
        &self,
        client: &BaseConsumer<Reports>,
        topic: &str,
        partitions: impl IntoIterator<Item = i32>,
    ) -> Result<Offsets, DynError> {
        let mut list = TopicPartitionList::new();
        partitions.into_iter().try_for_each(|number| list.add_partition_offset(topic, number, Offset::End))?;
        client.context().clear();
        let found = client.offsets_for_times(list, self.timeout);
        while client.poll(Duration::ZERO).is_some() {}
        let end = |it: &TopicPartitionListElem| match it.offset() {
            Offset::Offset(end) => Ok((it.partition(), end)),
            _ => Err(outage(format!("partition {} of `{topic}` has no leader", it.partition())).into()),
        };
        found.map_err(|error| client.context().explain(error.into()))?.elements().iter().map(end).collect()
    }

    /// Where the partitions end, with their open transactions.
    pub(super) fn high(&self, topic: &str, partitions: impl IntoIterator<Item = i32>) -> Result<Offsets, DynError> {
        self.ends(&self.uncommitted, topic, partitions)
    }

    /// Returns once no transaction is open below these offsets.
    pub(super) fn wait_until_stable(&self, topic: &str, high: &Offsets) -> Result<(), DynError> {
        let began = Instant::now();
        let mut attempts = 0;
        while !high.is_empty() {
            let stable = self.ends(&self.committed, topic, high.keys().copied())?;
            let Some((number, offset)) = stable.iter().find(|(number, offset)| Some(*offset) < high.get(number)) else {
                break;
            };
            if began.elapsed() > self.timeout {
                return Err(outage(format!(
                    "partition {number} of `{topic}` has an open transaction from offset {offset}, and the sink waits \
                     for its end. If that does not come, see \"A transaction that never ends\" in docs/kafka.md"
                ))
                .into());
            }
            attempts += 1;
            std::thread::sleep(ASK_AGAIN.after(attempts));
        }
        Ok(())
    }
}
