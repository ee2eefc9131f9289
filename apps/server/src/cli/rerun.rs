//! The options of `rerun`.

use std::path::PathBuf;

use clap::{ArgGroup, Args};

use super::books::Selectors;
use super::setting;

#[derive(Args)]
#[command(group = ArgGroup::new("goal").required(true).args(["output", "dry_run", "apply"]))]
pub(crate) struct RerunOptions {
    /// The app file
    pub(crate) app: PathBuf,
    /// The files to process; with --corrections, files that are not in the archive [default: the files of the ledger]
    #[arg(value_name = "FILE")]
    pub(crate) files: Vec<PathBuf>,
    /// The output directory; it must be new or empty
    #[arg(long, value_name = "DIR")]
    pub(crate) output: Option<PathBuf>,
    /// Give ${NAME} a value
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = setting)]
    pub(crate) settings: Vec<(String, String)>,
    /// The state directory; only --apply changes it [default: state, beside the app]
    #[arg(long, value_name = "DIR")]
    pub(crate) state: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) selectors: Selectors,
    /// Only calls made at or after this time, such as 2026-03-01
    #[arg(long, value_name = "TIME")]
    pub(crate) calls_since: Option<String>,
    /// Only calls made before this time
    #[arg(long, value_name = "TIME")]
    pub(crate) calls_until: Option<String>,
    /// The field with the time of a call; repeat it if streams differ [default: the sources' only timestamp]
    #[arg(long = "time", value_name = "FIELD")]
    pub(crate) time_fields: Vec<String>,
    /// Give the selected calls this segment's current version, or that version; all other segments are as they were
    #[arg(long = "lookup", value_name = "SEGMENT[@VERSION]")]
    pub(crate) lookups: Vec<String>,
    /// Give each unit the lookup versions that it had
    #[arg(long)]
    pub(crate) old_lookups: bool,
    /// Start the stateful steps empty, and not from their state as it was
    #[arg(long, conflicts_with = "corrections")]
    pub(crate) empty_state: bool,
    /// Leave out the windows that are still open at the end
    #[arg(long, conflicts_with = "corrections")]
    pub(crate) no_flush: bool,
    /// In place of whole tables, give a reversal and a new row for each row that differs
    #[arg(long)]
    pub(crate) corrections: bool,
    /// Only show how many rows differ, and by how much
    #[arg(long, requires = "corrections")]
    pub(crate) dry_run: bool,
    /// Send the corrections through the app's sinks, and bring its state up to date
    #[arg(long, requires = "corrections")]
    pub(crate) apply: bool,
    /// The reason for the corrections, which the ledger keeps
    #[arg(long, value_name = "TEXT", requires = "corrections")]
    pub(crate) note: Option<String>,
    /// Accept that an edit of the app applies to all calls that are rated again
    #[arg(long, requires = "corrections")]
    pub(crate) edited_app: bool,
    /// Accept that this sink has no `corrections`, and keeps its rows
    #[arg(long, value_name = "SINK", requires = "corrections")]
    pub(crate) leave: Vec<String>,
    /// The admin API of the server that runs the app; the token is taken from MILLRACE_TOKEN [default: 127.0.0.1:7420]
    #[arg(long, requires = "corrections")]
    pub(crate) url: Option<String>,
    /// Print the result as JSON
    #[arg(long)]
    pub(crate) json: bool,
}
