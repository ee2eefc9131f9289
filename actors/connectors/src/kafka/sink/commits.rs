//! The topic that has, for each sink of each state, the last row that it has sent. It is written in the same transaction
//! as the rows.

use rdkafka::Message;
use serde::{Deserialize, Serialize};

use super::options::Topic;
use super::reader::Reader;
use super::watermarks::Watermarks;
use crate::fault::DynError;
use crate::kafka::runs::Runs;

pub(super) const PARTITION: i32 = 0;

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

/// What a transaction says of itself. It is sent once the brokers have all of the transaction's rows.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Entry {
    #[serde(flatten)]
    pub(super) mark: Mark,
    #[serde(default)]
    pub(super) runs: Runs,
    /// Whether other rows up to the mark have committed before, so that the files must not be sent again.
    #[serde(default)]
    pub(super) is_repair: bool,
}

/// Waits for the marks that have been sent so far to be committed or aborted. Returns the offset after them.
pub(super) fn stable_end(topic: &Topic, watermarks: &Watermarks) -> Result<i64, DynError> {
    let high = watermarks.high(&topic.commits, [PARTITION])?;
    watermarks.wait_until_stable(&topic.commits, &high)?;
    Ok(high[&PARTITION])
}

/// The last entry of this producer before `end`.
pub(super) fn read(topic: &Topic, id: &str, isolation: &'static str, end: i64) -> Result<Entry, DynError> {
    let mut last = None;
    let reader = Reader { cluster: &topic.cluster, group: id, isolation };
    reader.read(&topic.commits, [(PARTITION, 0..end)].into(), |message| {
        if message.key() == Some(id.as_bytes()) {
            last = message.payload().map(<[u8]>::to_vec);
        }
        Ok(())
    })?;
    Ok(last.map_or(Ok(Entry::default()), |text| serde_json::from_slice(&text))?)
}
