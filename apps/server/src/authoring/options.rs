//! The command lines of `init`, `preview`, `test` and `graph`.

use std::path::PathBuf;

use clap::{Args, ValueEnum, value_parser};
use millrace_runtime::AppSource;

use crate::cli::setting;

#[derive(Args)]
pub(crate) struct AppFile {
    /// The app file
    #[arg(value_name = "APP")]
    pub(super) file: PathBuf,
    /// Give ${NAME} a value
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = setting)]
    pub(super) settings: Vec<(String, String)>,
}

impl AppFile {
    pub(super) fn source(&self) -> AppSource {
        AppSource::of_file(self.file.clone(), self.settings.iter().cloned().collect())
    }
}

#[derive(Args)]
pub(crate) struct InitOptions {
    /// Where to write [default with --from: here]
    #[arg(required_unless_present = "from")]
    pub(super) directory: Option<PathBuf>,
    /// Draft an app for this file, and copy the file into its input
    #[arg(long, value_name = "FILE")]
    pub(super) from: Option<PathBuf>,
    /// That file's encoding, such as windows-1252 [default: utf-8]
    #[arg(long, value_name = "LABEL", requires = "from")]
    pub(super) encoding: Option<String>,
    /// That file's ASN.1 grammar, or a directory of them, if it is BER; may be repeated
    #[arg(long, value_name = "FILE", requires_all = ["from", "ty"], conflicts_with = "encoding")]
    pub(super) grammar: Vec<PathBuf>,
    /// The grammar's type for the top-level elements of that file
    #[arg(long = "type", value_name = "NAME", requires = "grammar")]
    pub(super) ty: Option<String>,
    /// Which example to write, with its sample data and tests
    #[arg(long, value_name = "NAME", default_value = "rating", value_parser = crate::examples::names(), conflicts_with = "from")]
    pub(super) example: String,
}

#[derive(Args)]
pub(crate) struct PreviewOptions {
    #[command(flatten)]
    pub(super) app: AppFile,
    /// The input, in this order
    #[arg(value_name = "FILE", required = true)]
    pub(super) files: Vec<PathBuf>,
    /// Follow one record of the last file through the steps; the first record is 1
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..), conflicts_with_all = ["limit", "steps"])]
    pub(super) record: Option<u64>,
    /// How many rows to show for each step, and how many rejects for each reason
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u32).range(..=10_000))]
    pub(super) limit: u32,
    /// Show only this source, step or sink; may be repeated
    #[arg(long = "step", value_name = "NAME")]
    pub(super) steps: Vec<String>,
    /// The source that reads the files, if their names do not decide that
    #[arg(long, value_name = "NAME")]
    pub(super) source: Option<String>,
    /// Take a segment's rows from this file
    #[arg(long = "lookup", value_name = "SEGMENT=FILE", value_parser = setting)]
    pub(super) lookups: Vec<(String, String)>,
    /// The state directory, for the segments that have no file [default: state, beside the app]
    #[arg(long, value_name = "DIR")]
    pub(super) state: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct TestOptions {
    #[command(flatten)]
    pub(super) app: AppFile,
    /// Only the cases of these names
    #[arg(value_name = "CASE")]
    pub(super) only: Vec<String>,
    /// Where the cases are [default: tests, beside the app]
    #[arg(long, value_name = "DIR")]
    pub(super) cases: Option<PathBuf>,
    /// Save the app's current output as the expected result
    #[arg(long)]
    pub(super) update: bool,
}

#[derive(Args)]
pub(crate) struct GraphOptions {
    #[command(flatten)]
    pub(super) app: AppFile,
    #[arg(long, value_enum, default_value_t)]
    pub(super) format: GraphFormat,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub(super) enum GraphFormat {
    #[default]
    Mermaid,
    Dot,
}
