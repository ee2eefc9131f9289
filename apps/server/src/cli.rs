//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use millrace_runtime::Query;

use crate::authoring::{GraphOptions, InitOptions, PreviewOptions, TestOptions};
use crate::cluster::{ClusterOptions, NodeOptions};
use crate::logging::LogFormat;
use crate::lookup::LookupOptions;

pub(crate) const DEFAULT_ADDRESS: &str = "127.0.0.1:7420";

#[derive(Parser)]
#[command(
    name = "millrace",
    version,
    about,
    after_help = "Exit status: 0 done; 1 something failed, a file too; 2 bad usage or a wrong app."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Generate call records, rate them, and serve the console
    Demo(DemoOptions),
    /// Write an app for a file of yours, or an example
    Init(InitOptions),
    /// Report every mistake in app files, and touch nothing
    Check(CheckOptions),
    /// Show a file's records after each step, and touch nothing
    Preview(PreviewOptions),
    /// Run the cases in tests/, beside the app
    Test(TestOptions),
    /// Print the dataflow, for Mermaid or Graphviz
    Graph(GraphOptions),
    /// Run apps, and serve the console and the admin API
    Run(RunOptions),
    /// Show the state and the books of a server's apps
    Status(StatusOptions),
    /// List a server's actors, or restart one
    Actors(ActorsOptions),
    /// Make an app take no more input
    Pause(AppOrder),
    /// End an app's pause
    Resume(AppOrder),
    /// Apply an app's file as it is now
    Reload(AppOrder),
    /// Make a running app give out all that it holds: open windows, unfinished stitches, gathered rows
    Flush(FlushOptions),
    /// Show a cluster's nodes and shards, give up a node, or move a single server in
    Cluster(ClusterOptions),
    /// Load, read and roll back the lookups of a running server
    Lookup(LookupOptions),
    /// Search the ledger: what became of each file
    Files(FilesOptions),
    /// List senders, with the gaps in their sequence numbers
    Senders(SendersOptions),
    /// List the rejected records that can be replayed
    Rejects(RejectsOptions),
    /// Replay rejected records, or try failed files again
    Reprocess(ReprocessOptions),
    /// Run archived files through the app again, into another directory
    Rerun(RerunOptions),
    /// Show the elements of an ASN.1 BER file
    Inspect(InspectOptions),
    /// Copy a running server's state into a file
    Backup(BackupOptions),
    /// Make a state directory from a backup
    Restore {
        file: PathBuf,
        /// The state directory; it must not hold a state
        #[arg(long, value_name = "DIR")]
        state: PathBuf,
    },
    /// Print a JSON Schema of the app file, for editors
    Schema,
    /// List the kinds of sources and sinks, and what each guarantees through a crash
    Connectors {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub(crate) struct ServerOptions {
    /// The server's admin API; the token is taken from MILLRACE_TOKEN
    #[arg(long, global = true, default_value = DEFAULT_ADDRESS)]
    pub(crate) url: String,
    /// Print the answer as the admin API gives it
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

#[derive(Args)]
pub(crate) struct StatusOptions {
    /// The name of one app, to show its sinks and rejects too
    #[arg(value_name = "NAME", value_parser = name)]
    pub(crate) app: Option<String>,
    #[command(flatten)]
    pub(crate) server: ServerOptions,
}

#[derive(Args)]
pub(crate) struct ActorsOptions {
    /// First restart this one with a fresh budget, and its app with it
    #[arg(long, value_name = "ACTOR", value_parser = actor_name)]
    pub(crate) restart: Option<String>,
    #[command(flatten)]
    pub(crate) server: ServerOptions,
}

#[derive(Args)]
pub(crate) struct AppOrder {
    /// The app's name
    #[arg(value_name = "NAME", value_parser = name)]
    pub(crate) app: String,
    #[command(flatten)]
    pub(crate) server: ServerOptions,
}

#[derive(Args)]
pub(crate) struct FlushOptions {
    #[command(flatten)]
    pub(crate) order: AppOrder,
    /// Only this step or sink; may be repeated
    #[arg(long = "step", value_name = "STEP", value_parser = name)]
    pub(crate) steps: Vec<String>,
}

#[derive(Args)]
pub(crate) struct Apps {
    /// App files
    #[arg(value_name = "APP", required = true)]
    pub(crate) files: Vec<PathBuf>,
    /// Give ${NAME} a value
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = setting)]
    pub(crate) settings: Vec<(String, String)>,
    /// Change which actors share a thread, as this file says
    #[arg(long = "overlay", value_name = "FILE")]
    pub(crate) overlays: Vec<PathBuf>,
}

#[derive(Args)]
pub(crate) struct RunOptions {
    #[command(flatten)]
    pub(crate) apps: Apps,
    /// Where the admin API listens [default: 127.0.0.1:7420, and nowhere with --once]
    #[arg(long, value_name = "ADDR")]
    pub(crate) listen: Option<String>,
    /// The state directory; required with several apps [default: state, beside the app]
    #[arg(long, value_name = "DIR")]
    pub(crate) state: Option<PathBuf>,
    /// Take the input that is there, print a summary and exit
    #[arg(long)]
    pub(crate) once: bool,
    /// Print that summary as a line of JSON for each app
    #[arg(long, requires = "once")]
    pub(crate) json: bool,
    /// After that input, give out all that this step holds, or that any does: open windows, unfinished stitches
    #[arg(long, requires = "once", value_name = "STEP", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    pub(crate) flush: Vec<String>,
    /// Forget this step's state before starting
    #[arg(long, value_name = "STEP")]
    pub(crate) reset_state: Vec<String>,
    /// Serve the admin API over TLS, with this certificate chain (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub(crate) tls_cert: Option<PathBuf>,
    /// The certificate's private key (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub(crate) tls_key: Option<PathBuf>,
    /// How the log on standard error is written
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t)]
    pub(crate) log_format: LogFormat,
    #[command(flatten)]
    pub(crate) node: NodeOptions,
}

#[derive(Args)]
pub(crate) struct CheckOptions {
    #[command(flatten)]
    pub(crate) apps: Apps,
    /// Also tell whether the apps fit this state, and whether it is whole [default: state, beside the app]
    #[arg(long, value_name = "DIR")]
    pub(crate) state: Option<Option<PathBuf>>,
    /// Also check this cluster file, and tell how the apps are cut into shards
    #[arg(long, value_name = "FILE", conflicts_with = "state")]
    pub(crate) cluster: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct TargetOptions {
    /// An app's file, to work on its state; or its name, to ask the server that runs it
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
pub(crate) struct FilesOptions {
    #[command(flatten)]
    pub(crate) target: TargetOptions,
    #[command(flatten)]
    pub(crate) selectors: Selectors,
    /// Only units that are committed, duplicate, failed, replayed, flushed or received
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
    /// Also show each unit's checksum, lookup versions, rejects and outputs
    #[arg(long)]
    pub(crate) long: bool,
    /// Print all of that as the admin API gives it
    #[arg(long, conflicts_with = "long")]
    pub(crate) json: bool,
}

#[derive(Args)]
pub(crate) struct SendersOptions {
    #[command(flatten)]
    pub(crate) target: TargetOptions,
    /// Forget this sender and its gaps; its next file starts the count anew
    #[arg(long, value_name = "SOURCE[/SENDER]")]
    pub(crate) forget: Option<String>,
    /// Print them as the admin API gives them
    #[arg(long, conflicts_with = "forget")]
    pub(crate) json: bool,
}

#[derive(Args)]
pub(crate) struct RejectsOptions {
    #[command(flatten)]
    pub(crate) target: TargetOptions,
    #[command(flatten)]
    pub(crate) selectors: Selectors,
    /// Only records that were rejected for this reason
    #[arg(long)]
    pub(crate) reason: Option<String>,
    /// Show N, from the newest file on [default: 100]
    #[arg(long, value_name = "N")]
    pub(crate) limit: Option<String>,
    /// Print them as the admin API gives them
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Args)]
pub(crate) struct ReprocessOptions {
    #[command(flatten)]
    pub(crate) target: TargetOptions,
    #[command(flatten)]
    pub(crate) selectors: Selectors,
    /// Only records that were rejected for this reason
    #[arg(long)]
    pub(crate) reason: Option<String>,
    /// Only count the records
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Try failed files again, and leave rejected records alone
    #[arg(long, conflicts_with_all = ["reason", "dry_run"])]
    pub(crate) failed: bool,
    /// Print the result as JSON
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Args)]
pub(crate) struct RerunOptions {
    /// The app file
    pub(crate) app: PathBuf,
    /// The files to take [default: the archived ones that the ledger has]
    #[arg(value_name = "FILE")]
    pub(crate) files: Vec<PathBuf>,
    /// Where the tables go; it must be new or empty
    #[arg(long, value_name = "DIR")]
    pub(crate) output: PathBuf,
    /// Give ${NAME} a value
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = setting)]
    pub(crate) settings: Vec<(String, String)>,
    /// Go ahead although earlier input is left out, which the stateful steps will then know nothing of
    #[arg(long)]
    pub(crate) empty_state: bool,
    /// The state with the ledger and the lookups, which is only read [default: state, beside the app]
    #[arg(long, value_name = "DIR")]
    pub(crate) state: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) selectors: Selectors,
    /// Print the result as JSON
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Args)]
pub(crate) struct InspectOptions {
    pub(crate) file: PathBuf,
    /// An ASN.1 grammar, to show names and values by; may be repeated
    #[arg(long, value_name = "FILE", requires = "ty")]
    pub(crate) grammar: Vec<PathBuf>,
    /// The type of what stands at the top of the file
    #[arg(long = "type", value_name = "NAME", requires = "grammar")]
    pub(crate) ty: Option<String>,
    /// Skip so many bytes at the start
    #[arg(long, value_name = "N", default_value_t)]
    pub(crate) skip_bytes: u64,
    /// What the file has around its records
    #[arg(long, value_parser = ["ts32297"])]
    pub(crate) framing: Option<String>,
}

#[derive(Args)]
pub(crate) struct BackupOptions {
    /// The tar file to write
    pub(crate) file: PathBuf,
    /// The server's admin API; the token is taken from MILLRACE_TOKEN
    #[arg(long, default_value = DEFAULT_ADDRESS)]
    pub(crate) url: String,
    /// Copy this state directory instead, which no server is using
    #[arg(long, value_name = "DIR", conflicts_with = "url")]
    pub(crate) state: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Args)]
pub(crate) struct DemoOptions {
    /// Where to work; it must be empty [default: a new temporary directory, which is kept]
    pub(crate) directory: Option<PathBuf>,
    /// How many call records to start with
    #[arg(long, default_value_t = 200_000, value_parser = clap::value_parser!(u32).range(1000..))]
    pub(crate) records: u32,
    /// Where the console and the admin API listen [default: 127.0.0.1:7420, and a free port with --once]
    #[arg(long, value_name = "ADDR")]
    pub(crate) listen: Option<String>,
    /// Exit after those records, where otherwise more keep coming
    #[arg(long)]
    pub(crate) once: bool,
}

/// It becomes part of a URL.
pub(crate) fn name(text: &str) -> Result<String, &'static str> {
    crate::target::is_name(text)
        .then(|| text.to_owned())
        .ok_or("give a name, which has only letters, digits, `_` and `-`, and not a file")
}

fn actor_name(text: &str) -> Result<String, &'static str> {
    text.split(['.', '@']).try_for_each(|part| name(part).map(drop)).map(|()| text.to_owned())
}

pub(crate) fn setting(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write it as NAME=VALUE")
}
