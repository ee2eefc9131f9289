//! The `millrace` binary.

mod api;
mod cli;
mod demo;
mod examples;
mod failure;
mod run;
mod summary;

use std::process::ExitCode;

use clap::Parser;

use cli::{Cli, Command};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Run(options) => run::run(&options),
        Command::Check(apps) => run::check(&apps),
        Command::Init { directory, example } => examples::init(&directory, &example),
        Command::Demo(options) => demo::run(&options),
    };
    result.map_or_else(failure::Failure::report, |()| ExitCode::SUCCESS)
}
