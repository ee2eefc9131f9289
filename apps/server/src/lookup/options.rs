//! The command line of `millrace lookup`.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use crate::cli::{ServerOptions, name};

#[derive(Args)]
pub(crate) struct LookupOptions {
    #[command(subcommand)]
    pub(super) command: LookupCommand,
    #[command(flatten)]
    pub(super) server: ServerOptions,
}

#[derive(Subcommand)]
pub(super) enum LookupCommand {
    /// Show the segments and their stores, or one segment with its history
    List {
        #[arg(value_parser = name)]
        segment: Option<String>,
    },
    /// Replace a segment's rows with those of a file, or with those of its own `file` or query
    Init {
        #[command(flatten)]
        change: Change,
        /// The rows, or - for standard input; it may be .gz or .zst [default: the segment's `file` or query]
        file: Option<PathBuf>,
        #[command(flatten)]
        load: LoadFlags,
    },
    /// Add or overwrite rows
    Update(FileLoad),
    /// Remove the rows whose keys are in a file
    Delete(FileLoad),
    /// Look a key up in a store
    Get {
        #[arg(value_name = "SEGMENT.STORE", value_parser = store)]
        store: (String, String),
        /// One value for each part of the store's key
        #[arg(required = true, allow_negative_numbers = true)]
        key: Vec<String>,
        /// The time at which the row must be valid [default: now]
        #[arg(long, value_name = "TIME")]
        at: Option<String>,
    },
    /// Write a segment's rows as CSV
    Export {
        #[arg(value_parser = name)]
        segment: String,
        /// The file to write [default: standard output]
        file: Option<PathBuf>,
        /// An earlier version whose rows are kept
        #[arg(long, value_name = "N")]
        version: Option<u64>,
    },
    /// Go back to the rows of an earlier version
    Rollback {
        #[command(flatten)]
        change: Change,
        /// The version to go back to [default: the previous version]
        #[arg(long, value_name = "N")]
        to: Option<u64>,
    },
}

#[derive(Args)]
pub(super) struct Change {
    #[arg(value_parser = name)]
    pub(super) segment: String,
    /// Check the change and show what it would do, without applying it
    #[arg(long)]
    pub(super) dry_run: bool,
    /// Only if the segment is still at this version
    #[arg(long, value_name = "N")]
    pub(super) if_version: Option<u64>,
}

#[derive(Args)]
pub(super) struct LoadFlags {
    /// Load even if that empties the segment, or shrinks it by more than `max_shrink_percent`
    #[arg(long)]
    pub(super) force: bool,
    /// The file is CSV as `export` writes it, whatever the segment's format is
    #[arg(long, requires = "file")]
    pub(super) plain: bool,
}

#[derive(Args)]
pub(super) struct FileLoad {
    #[command(flatten)]
    pub(super) change: Change,
    /// The rows, or - for standard input; it may be .gz or .zst
    pub(super) file: PathBuf,
    #[command(flatten)]
    pub(super) load: LoadFlags,
}

fn store(text: &str) -> Result<(String, String), &'static str> {
    let (segment, store) = text.split_once('.').ok_or("write it as SEGMENT.STORE")?;
    Ok((name(segment)?, name(store)?))
}
