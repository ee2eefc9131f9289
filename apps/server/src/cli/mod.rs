//! The command line.

mod books;
mod rerun;
mod server;
mod values;

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use millrace_runtime::AppSource;

use crate::amend::{EditOptions, WriteOffOptions};
use crate::authoring::{GraphOptions, InitOptions, PreviewOptions, TestOptions};
use crate::cluster::{ClusterOptions, NodeOptions};
use crate::logging::LogFormat;
use crate::lookup::LookupOptions;
use crate::reconcile::ReconcileOptions;
use crate::restore::RestoreOptions;
use crate::trace::TraceOptions;

pub(crate) use books::{
    FilesOptions, RejectSelectors, RejectsOptions, ReprocessOptions, SendersOptions, TargetOptions,
};
pub(crate) use rerun::RerunOptions;
pub(crate) use server::{ActorsOptions, AppCommandOptions, FlushOptions, ServerOptions, StatusOptions};
pub(crate) use values::{is_name, name, setting};

pub(crate) const DEFAULT_ADDRESS: &str = "127.0.0.1:7420";

#[derive(Parser)]
#[command(
    name = "millrace",
    version,
    about,
    after_help = "Exit status: 0 done; 1 the command or an input file failed; 2 bad usage, or a mistake in an app file."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Generate call records, rate them, and serve the console
    Demo(DemoOptions),
    /// Write an app file for one of your input files, or an example app
    Init(InitOptions),
    /// Report every mistake in app files, without changing anything
    Check(CheckOptions),
    /// Show a file's records after each step, without changing anything
    Preview(PreviewOptions),
    /// Run the test cases in tests/, beside the app file
    Test(TestOptions),
    /// Print the dataflow, for Mermaid or Graphviz
    Graph(GraphOptions),
    /// Run apps, and serve the console and the admin API
    Run(RunOptions),
    /// Show the state and the books of a server's apps
    Status(StatusOptions),
    /// List a server's actors, or restart one
    Actors(ActorsOptions),
    /// Pause an app, so that it takes no more input
    Pause(AppCommandOptions),
    /// Resume a paused app
    Resume(AppCommandOptions),
    /// Read a running app's file again, and apply it
    Reload(AppCommandOptions),
    /// Make a running app emit all that it holds: open windows, unfinished stitches, gathered rows
    Flush(FlushOptions),
    /// Show a cluster's nodes and shards, forget a node, or import a single server
    Cluster(ClusterOptions),
    /// Load, read and roll back the lookups of a running server
    Lookup(LookupOptions),
    /// Search the ledger for what happened to each file
    Files(FilesOptions),
    /// Show what came in, went out and is held, for a day or any range, and check that it balances
    Reconcile(ReconcileOptions),
    /// Find records, and tell what became of each
    Trace(TraceOptions),
    /// List senders, with the gaps in their sequence numbers
    Senders(SendersOptions),
    /// List the rejected records that can be replayed
    Rejects(RejectsOptions),
    /// Replay rejected records, or try failed files again
    Reprocess(ReprocessOptions),
    /// Change held rejects, and replay them
    EditRejects(EditOptions),
    /// Give up held rejects for good, with a note
    WriteOff(WriteOffOptions),
    /// Run archived files through the app again, into another directory
    Rerun(Box<RerunOptions>),
    /// Show the elements of an ASN.1 BER file
    Inspect(InspectOptions),
    /// Copy a running server's state into a file
    Backup(BackupOptions),
    /// Make a state directory from a history or from a backup
    Restore(RestoreOptions),
    /// Print a JSON Schema of the app file, for editors
    Schema,
    /// List the kinds of sources and sinks, with their delivery guarantees
    Connectors {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Do a job for the server that has started this process
    #[command(hide = true)]
    Job,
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

impl Apps {
    pub(crate) fn first_source(&self) -> AppSource {
        let source = AppSource::of_file(self.files[0].clone(), self.settings.iter().cloned().collect());
        AppSource { overlays: self.overlays.clone(), ..source }
    }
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
    /// Process the input that is there now, print a summary and exit
    #[arg(long)]
    pub(crate) once: bool,
    /// Print that summary as a line of JSON for each app
    #[arg(long, requires = "once")]
    pub(crate) json: bool,
    /// After that input, emit all that this step holds, such as open windows; without a name, flush every step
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
    /// Let the console edit the apps, or write the first if APP does not exist; needs MILLRACE_TOKEN
    #[arg(long, conflicts_with_all = ["once", "cluster"])]
    pub(crate) allow_editing: bool,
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
    /// Also check that this state is undamaged, and that the apps fit it [default: state, beside the app]
    #[arg(long, value_name = "DIR")]
    pub(crate) state: Option<Option<PathBuf>>,
    /// Also check this cluster file, and show how the apps are divided into shards
    #[arg(long, value_name = "FILE", conflicts_with = "state")]
    pub(crate) cluster: Option<PathBuf>,
    /// Also try every connection and permission of the apps
    #[arg(long)]
    pub(crate) connect: bool,
}

#[derive(Args)]
pub(crate) struct InspectOptions {
    pub(crate) file: PathBuf,
    /// An ASN.1 grammar or a directory of them, to show names and values by; may be repeated
    #[arg(long, value_name = "FILE", requires = "ty")]
    pub(crate) grammar: Vec<PathBuf>,
    /// The grammar's type for the top-level elements of the file
    #[arg(long = "type", value_name = "NAME", requires = "grammar")]
    pub(crate) ty: Option<String>,
    /// Skip this many bytes at the start of the file
    #[arg(long, value_name = "N", default_value_t)]
    pub(crate) skip_bytes: u64,
    /// Skip this many bytes before each record
    #[arg(long, value_name = "N", default_value_t, conflicts_with = "framing")]
    pub(crate) record_header: u64,
    /// The headers that the file has around its records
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
    /// Copy this state directory instead; no server may be using it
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
    /// Exit after those records, instead of generating more
    #[arg(long)]
    pub(crate) once: bool,
}
