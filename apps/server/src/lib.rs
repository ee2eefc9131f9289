//! The `millrace` program, as a library: a binary of your own registers its steps and decoders, and calls [`main`].

mod amend;
mod api;
mod authoring;
mod backup;
mod books;
mod cli;
mod client;
mod cluster;
mod connectors;
mod demo;
mod editable;
mod examples;
mod failure;
mod inspect;
mod jobs;
mod logging;
mod lookup;
mod progress;
mod reconcile;
mod rejects;
mod reprocess;
mod rerun;
mod restore;
mod run;
mod serving;
mod signals;
mod status;
mod studio;
mod summary;
mod systemd;
mod table;
mod target;
mod trace;

use clap::{CommandFactory, Parser};

use cli::{Cli, Command};

pub use millrace_runtime::{CustomDecoder, CustomStep, Type, Value, register_decoder, register_step};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Does what the command line says, and ends the process.
pub fn main() -> ! {
    rustls::crypto::aws_lc_rs::default_provider().install_default().expect("nothing has chosen another yet");
    let result = match Cli::parse().command {
        Command::Run(options) => run::run(&options),
        Command::Check(options) => run::check(&options),
        Command::Lookup(options) => lookup::lookup(&options),
        Command::Files(options) => books::files(&options),
        Command::Senders(options) => books::senders(&options),
        Command::Reprocess(options) => reprocess::reprocess(&options),
        Command::Rerun(options) => rerun::rerun(&options),
        Command::Inspect(options) => inspect::inspect(options),
        Command::Backup(options) => backup::backup(&options),
        Command::Restore(options) => restore::restore(&options),
        Command::Init(options) => authoring::init(&options),
        Command::Preview(options) => authoring::preview(&options),
        Command::Test(options) => authoring::test(&options),
        Command::Graph(options) => authoring::graph(&options),
        Command::Schema => failure::print(format_args!("{:#}", authoring::editor_schema())),
        Command::Connectors { json } => failure::print(connectors::list(json)),
        Command::Completions { shell } => failure::print(completions(shell)),
        Command::Status(options) => status::status(&options),
        Command::Actors(options) => status::actors(&options),
        Command::Pause(options) => status::command("pause", &options),
        Command::Resume(options) => status::command("resume", &options),
        Command::Reload(options) => status::command("reload", &options),
        Command::Flush(options) => status::flush(&options),
        Command::Cluster(options) => cluster::cluster(&options),
        Command::Reconcile(options) => reconcile::reconcile(&options),
        Command::EditRejects(options) => amend::edit(&options),
        Command::WriteOff(options) => amend::write_off(&options),
        Command::Rejects(options) => rejects::rejects(&options),
        Command::Trace(options) => trace::trace(&options),
        Command::Demo(options) => demo::run(&options),
        Command::Job => jobs::work(),
    };
    let status = result.map_or_else(failure::Failure::report, |()| 0);
    let _ = std::io::Write::flush(&mut std::io::stdout());
    signals::exit(status)
}

fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "millrace", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}
