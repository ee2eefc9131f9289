//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use crate::logging::LogFormat;

pub(crate) const DEFAULT_ADDRESS: &str = "127.0.0.1:7420";

#[derive(Parser)]
#[command(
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
    /// Run apps, and serve the admin API
    Run(RunOptions),
    /// Report every mistake in app files, and touch nothing
    Check(CheckOptions),
    /// Copy a running server's state into a file
    Backup(BackupOptions),
    /// Make a state directory from a backup
    Restore {
        file: PathBuf,
        /// The state directory; it must not hold a state
        #[arg(long, value_name = "DIR")]
        state: PathBuf,
    },
    /// Write an example app, with sample data, into a directory
    Init {
        directory: PathBuf,
        #[arg(long, value_name = "NAME", default_value = "rating", value_parser = crate::examples::names())]
        example: String,
    },
    /// Generate call records, rate them, and show what went where
    Demo(DemoOptions),
}

#[derive(Args)]
pub(crate) struct Apps {
    /// App files
    #[arg(value_name = "APP", required = true)]
    pub(crate) files: Vec<PathBuf>,
    /// Give ${NAME} a value
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = setting)]
    pub(crate) settings: Vec<(String, String)>,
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
    /// After that input, close the open windows of this aggregate, or of all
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
}

#[derive(Args)]
pub(crate) struct CheckOptions {
    #[command(flatten)]
    pub(crate) apps: Apps,
    /// Also tell whether the apps fit this state, and whether it is whole [default: state, beside the app]
    #[arg(long, value_name = "DIR")]
    pub(crate) state: Option<Option<PathBuf>>,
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
}

#[derive(Args)]
pub(crate) struct DemoOptions {
    /// Where to work; it must be empty [default: a new temporary directory, which is kept]
    pub(crate) directory: Option<PathBuf>,
    /// How many call records to generate
    #[arg(long, default_value_t = 200_000, value_parser = clap::value_parser!(u32).range(1000..))]
    pub(crate) records: u32,
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write it as NAME=VALUE")
}
