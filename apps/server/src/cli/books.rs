//! The options of the commands that search the ledger and the rejects, or process input again.

use std::path::PathBuf;

use clap::Args;
use millrace_runtime::Query;

use super::setting;

#[derive(Args)]
pub(crate) struct TargetOptions {
    /// An app file, to work on its state directory; or an app's name, to ask the server that runs it
    #[arg(value_name = "APP")]
    pub(crate) app: PathBuf,
    /// Give ${NAME} a value
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = setting)]
    pub(crate) settings: Vec<(String, String)>,
    /// The state directory [default: state, beside the app]
    #[arg(long, value_name = "DIR")]
    pub(crate) state: Option<PathBuf>,
    /// The server's admin API; the token is taken from MILLRACE_TOKEN [default: 127.0.0.1:7420]
    #[arg(long, conflicts_with_all = ["state", "settings"])]
    pub(crate) url: Option<String>,
}

#[derive(Args)]
pub(crate) struct Selectors {
    /// Only files of this name or path; * and ? are wildcards
    #[arg(long, value_name = "PATTERN")]
    file: Option<String>,
    /// Only files of this source
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// Only files committed at or after this time, such as 2026-03-01, 2026-03-01T08:00:00Z or 12h
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only files committed before this time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Only the file of this unit
    #[arg(long, value_name = "N")]
    unit: Option<String>,
    /// In a cluster, only this shard
    #[arg(long, value_name = "NAME")]
    shard: Option<String>,
}

impl Selectors {
    pub(crate) fn query(&self, more: &[(&str, &Option<String>)]) -> Query {
        let Self { file, source, since, until, unit, shard } = self;
        let own =
            [("file", file), ("source", source), ("since", since), ("until", until), ("unit", unit), ("shard", shard)];
        own.iter().chain(more).filter_map(|(name, value)| Some((name.to_string(), (*value).clone()?))).collect()
    }
}

#[derive(Args)]
pub(crate) struct RejectSelectors {
    #[command(flatten)]
    selectors: Selectors,
    /// Only records that were rejected for this reason
    #[arg(long)]
    reason: Option<String>,
    /// Only the rejects with these ids, such as 17:5 or 17:5,17:8
    #[arg(long)]
    id: Vec<String>,
}

impl RejectSelectors {
    pub(crate) fn query(&self) -> Query {
        let ids = (!self.id.is_empty()).then(|| self.id.join(","));
        self.selectors.query(&[("reason", &self.reason), ("id", &ids)])
    }
}

#[derive(Args)]
pub(crate) struct FilesOptions {
    #[command(flatten)]
    pub(crate) target: TargetOptions,
    #[command(flatten)]
    pub(crate) selectors: Selectors,
    /// Only units that are committed, duplicate, failed, replayed, flushed, received, expired, edited, written_off or
    /// corrected
    #[arg(long)]
    pub(crate) outcome: Option<String>,
    /// Only units that have rejected a record for this reason
    #[arg(long)]
    pub(crate) reason: Option<String>,
    /// Only files whose BLAKE3 hash starts with these digits
    #[arg(long, value_name = "HEX")]
    pub(crate) checksum: Option<String>,
    /// Show the newest N [default: 100]
    #[arg(long, value_name = "N")]
    pub(crate) limit: Option<String>,
    /// Only units with a lower number
    #[arg(long, value_name = "N")]
    pub(crate) before: Option<String>,
    /// Also show each unit's checksum, lookup versions, rejects, outputs and measures
    #[arg(long)]
    pub(crate) long: bool,
    /// Print the units as the admin API gives them
    #[arg(long, conflicts_with = "long")]
    pub(crate) json: bool,
}

#[derive(Args)]
pub(crate) struct SendersOptions {
    #[command(flatten)]
    pub(crate) target: TargetOptions,
    /// Forget this sender and its gaps; its sequence starts again with its next file
    #[arg(long, value_name = "SOURCE[/SENDER]")]
    pub(crate) forget: Option<String>,
    /// Print the answer as the admin API gives it
    #[arg(long, conflicts_with = "forget")]
    pub(crate) json: bool,
}

#[derive(Args)]
pub(crate) struct RejectsOptions {
    #[command(flatten)]
    pub(crate) target: TargetOptions,
    #[command(flatten)]
    pub(crate) selectors: RejectSelectors,
    /// Show at most N records, newest file first [default: 100]
    #[arg(long, value_name = "N")]
    pub(crate) limit: Option<String>,
    /// Print the answer as the admin API gives it
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Args)]
pub(crate) struct ReprocessOptions {
    #[command(flatten)]
    pub(crate) target: TargetOptions,
    #[command(flatten)]
    pub(crate) selectors: RejectSelectors,
    /// Only count the records
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Try failed files again, and leave rejected records alone
    #[arg(long, conflicts_with_all = ["reason", "id", "dry_run"])]
    pub(crate) failed: bool,
    /// Print the result as JSON
    #[arg(long)]
    pub(crate) json: bool,
}
