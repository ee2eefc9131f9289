//! Completes a transaction that Kafka has committed in some of its partitions, and an operator has aborted in the rest.

use std::collections::BTreeSet;

use rdkafka::Message;
use rdkafka::producer::BaseRecord;

use super::Session;
use super::commits::{self, Entry};
use super::options::Topic;
use super::reader::{COMMITTED, Reader, UNCOMMITTED};
use crate::fault::DynError;

impl Session {
    /// Looks at the last transaction that got as far as its entry, if its unit is `first_unit` or later. `done` must
    /// be the last committed mark before `end`, where the topic of commits is stable.
    pub(super) fn repair(&mut self, topic: &Topic, end: i64, first_unit: u64) -> Result<(), DynError> {
        let id = self.connection.id.clone();
        let Entry { mark, runs, is_repair } = commits::read(topic, &id, UNCOMMITTED, end)?;
        if mark.unit < first_unit {
            return Ok(());
        }
        let reader = |isolation| Reader { cluster: &topic.cluster, group: &id, isolation };
        let mut committed = BTreeSet::new();
        reader(COMMITTED).read(&topic.name, runs.spans(), |message| {
            if runs.contains(message.partition(), message.offset()) {
                committed.insert(message.partition());
            }
            Ok(())
        })?;
        if committed.is_empty() && mark != self.done && !is_repair {
            // All of it is aborted, so its rows are sent from their files.
            return Ok(());
        }
        let mut aborted = runs.spans();
        aborted.retain(|number, _| !committed.contains(number));
        // The files do not say which partition a row went to, but an aborted message is still in the log.
        reader(UNCOMMITTED).read(&topic.name, aborted, |message| {
            if runs.contains(message.partition(), message.offset()) {
                self.begin()?;
                let (key, payload, headers) = (message.key(), message.payload(), message.headers());
                let record = BaseRecord::to(&topic.name).partition(message.partition());
                self.connection.send(BaseRecord { key, payload, headers: headers.map(|it| it.detach()), ..record })?;
            }
            Ok(())
        })?;
        if mark != self.done {
            self.begin()?;
        }
        self.commit(topic, mark, true)
    }
}
