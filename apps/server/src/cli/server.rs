//! The options of the commands that show or control a running server.

use clap::Args;

use super::DEFAULT_ADDRESS;
use super::values::{actor_name, name};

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
    /// First restart this actor and its app, and reset its restart budget
    #[arg(long, value_name = "ACTOR", value_parser = actor_name)]
    pub(crate) restart: Option<String>,
    #[command(flatten)]
    pub(crate) server: ServerOptions,
}

#[derive(Args)]
pub(crate) struct AppCommandOptions {
    /// The app's name
    #[arg(value_name = "NAME", value_parser = name)]
    pub(crate) app: String,
    #[command(flatten)]
    pub(crate) server: ServerOptions,
}

#[derive(Args)]
pub(crate) struct FlushOptions {
    #[command(flatten)]
    pub(crate) command: AppCommandOptions,
    /// Only this step or sink; may be repeated
    #[arg(long = "step", value_name = "STEP", value_parser = name)]
    pub(crate) steps: Vec<String>,
}
