//! The section `rerun`: for how long old input can be rated again. Also the fingerprint of an app's rules.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use millrace_checkpoint::LEDGER_RETENTION;
use millrace_config::{Fields, Kind, Node, Opt};
use millrace_operators::SINK_OPTIONS;

/// A rerun begins up to a day before the calls that it selects, and its snapshot may be a day older still.
const MARGIN: Duration = Duration::from_secs(2 * 86_400);
const MAX_SIZE_BYTES: usize = 1 << 50;
/// Without `max_size`, the limit is the size of the state's file system divided by this.
const DISK_SHARE: u64 = 10;

const KEEP: Opt =
    Opt::new("keep", Kind::Duration, "For how long a unit can be rated again from the state as it was.").default("45d");
const MAX_SIZE: Opt = Opt::new(
    "max_size",
    Kind::Size,
    "The most disk space for old snapshots, and the same again for old lookup versions. By default it is a tenth of \
     the state's disk.",
);
pub(super) const RERUN: Opt = Opt::new("rerun", Kind::Map(&[KEEP, MAX_SIZE]), "What is kept for `millrace rerun`.");

#[derive(Clone, Copy)]
pub(crate) struct RerunLimits {
    keep: Duration,
    max_bytes: Option<u64>,
    pub(crate) takes_snapshots: bool,
}

impl RerunLimits {
    pub(super) fn read(node: &Node) -> Option<Self> {
        let options = node.fields(&[KEEP, MAX_SIZE])?;
        let longest = LEDGER_RETENTION - MARGIN;
        let keep = options.value(KEEP, |keep| match keep.duration()? {
            long if long > longest => {
                keep.refuse(format!("the ledger reaches back only {}d for a rerun", longest.as_secs() / 86_400), "")
            }
            keep => Some(keep),
        });
        let max_bytes = options.optional(MAX_SIZE, |size| size.size(0..=MAX_SIZE_BYTES));
        Some(Self { keep: keep?, max_bytes: max_bytes?.map(|bytes| bytes as u64), takes_snapshots: !keep?.is_zero() })
    }

    /// For the state of a rerun, which must not forget anything before it ends.
    pub(super) fn of_rerun(takes_snapshots: bool) -> Self {
        Self { keep: LEDGER_RETENTION, max_bytes: Some(u64::MAX), takes_snapshots }
    }

    /// For how long snapshots, lookup versions and the sinks' rows are needed.
    pub(crate) fn retention(self) -> Duration {
        if self.keep.is_zero() { Duration::ZERO } else { self.keep + MARGIN }
    }

    /// `directory` is on the state's disk.
    pub(crate) fn max_bytes(self, directory: &Path) -> u64 {
        let share =
            || Some(rustix::fs::statvfs(directory).ok()?).map(|disk| disk.f_blocks * disk.f_frsize / DISK_SHARE);
        self.max_bytes.or_else(share).unwrap_or(u64::MAX)
    }
}

/// A fingerprint of the parts of a valid app file that decide which rows a record gives. It is stored with each unit,
/// and is never 0.
pub(super) fn rules_of(sections: Fields) -> u64 {
    let entries = |section: &str| sections.get(section).and_then(Node::entries).unwrap_or_default();
    let outline = |map: &Node, counts: &dyn Fn(&Node) -> bool| {
        let entries = map.entries().unwrap_or_default().iter().filter(|(key, _)| counts(key));
        Vec::from_iter(BTreeSet::from_iter(entries.map(|(key, value)| key.outline() + &value.outline()))).concat()
    };
    let is_among = |key: &Node, options: &[Opt]| options.iter().any(|option| key.is(option.name));
    let connectors = millrace_connectors::registry::SOURCES.options();
    let whole = ["timezone", "schemas"].into_iter().filter_map(|name| sections.get(name)).map(Node::outline);
    let sources = entries("sources")
        .iter()
        .map(|(_, source)| outline(source, &|key| !is_among(key, &connectors) && !key.is("silent_after")));
    let contexts = sections.get("context").and_then(Node::one_or_more).unwrap_or_default();
    let steps = sections.get("chain").into_iter().chain(contexts).map(|steps| outline(steps, &|key| key.is("steps")));
    let sinks =
        entries("sinks").iter().map(|(name, sink)| name.outline() + &outline(sink, &|key| is_among(key, SINK_OPTIONS)));
    let hash = blake3::hash(Vec::from_iter(whole.chain(sources).chain(steps).chain(sinks)).join("\n").as_bytes());
    hash.as_bytes().first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes)) | 1
}
