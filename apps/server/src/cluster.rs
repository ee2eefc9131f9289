//! `run --cluster`, and `cluster`.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use millrace_cluster::{Cluster, ClusterStatus, Member, Node, NodeStatus, ShardStatus};
use millrace_runtime::{AppPlan, Options, StartError};
use serde_json::json;
use tracing::Level;

use crate::api::Api;
use crate::cli::{Apps, ServerOptions, name};
use crate::client::{Client, json};
use crate::failure::{Failure, say};
use crate::logging::{self, LogFormat};
use crate::run::{self, StoppedServer};
use crate::serving::{Phase, Serving};
use crate::signals::Signals;
use crate::table::{ColumnSpec, print_with_notes, text, visible};

#[derive(Args)]
pub(crate) struct NodeOptions {
    /// Run as a node of the cluster that this file describes
    #[arg(long, value_name = "FILE", conflicts_with = "once")]
    pub(crate) cluster: Option<PathBuf>,
    /// This node's name [default: the machine's]
    #[arg(long, value_name = "NAME", requires = "cluster", value_parser = node_name)]
    node: Option<String>,
    /// A tag that an app's placement can ask for; may be repeated
    #[arg(long = "tag", value_name = "TAG", requires = "cluster", value_parser = name)]
    tags: Vec<String>,
    /// Where the other nodes reach this one's admin API [default: where it listens]
    #[arg(long, value_name = "URL", requires = "cluster", value_parser = url)]
    advertise: Option<String>,
}

#[derive(Args)]
pub(crate) struct ClusterOptions {
    #[command(subcommand)]
    command: Option<ClusterCommand>,
    #[command(flatten)]
    server: ServerOptions,
}

#[derive(Subcommand)]
enum ClusterCommand {
    /// Forget a node that will not come back: its alert ends, and the shards that wait for it move
    Forget {
        #[arg(value_name = "NODE", value_parser = node_name)]
        node: String,
    },
    /// Move the state of a single server, which has been stopped, into a new cluster
    Import {
        #[command(flatten)]
        apps: Apps,
        /// The cluster file
        #[arg(long, value_name = "FILE")]
        cluster: PathBuf,
        /// The server's state directory; required with several apps [default: state, beside the app]
        #[arg(long, value_name = "DIR")]
        state: Option<PathBuf>,
    },
}

fn node_name(text: &str) -> Result<String, &'static str> {
    let is_name = text.split('.').all(crate::cli::is_name);
    is_name.then(|| text.to_owned()).ok_or("a node's name has only letters, digits, `_`, `-` and `.`")
}

fn url(text: &str) -> Result<String, &'static str> {
    let is_plain =
        |uri: ureq::http::Uri| matches!(uri.scheme_str(), Some("http" | "https")) && !text.contains(['@', '?']);
    text.parse()
        .is_ok_and(is_plain)
        .then(|| text.trim_end_matches('/').to_owned())
        .ok_or("write it as http://HOST:PORT or https://HOST:PORT")
}

pub(crate) fn load(file: &Path) -> Result<Cluster, Failure> {
    Cluster::load(file).map_err(|error| Failure::Mistakes(error.to_string()))
}

fn machine_name() -> Result<String, Failure> {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    node_name(name.trim())
        .map_err(|why| Failure::Usage(format!("give --node, since the machine's name is not a valid node name: {why}")))
}

/// Runs a node until it is shut down.
pub(crate) fn run_node(
    apps: Vec<AppPlan>,
    state: &Path,
    mode: &Options,
    api: Api,
    file: &Path,
    options: &NodeOptions,
) -> Result<(), Failure> {
    let member = Member {
        name: options.node.clone().map_or_else(machine_name, Ok)?,
        tags: options.tags.iter().cloned().collect(),
    };
    if options.advertise.is_none() && !api.has_one_address() {
        return Err(Failure::Usage(
            "a node that listens on every address needs --advertise, with the address at which the other nodes reach it".into(),
        ));
    }
    let cluster = load(file)?;
    actix::System::new().block_on(async {
        let signals = Signals::listen()?;
        let node = Node::open(apps, state, mode, &cluster, member)?;
        let _ended = StoppedServer(node.server().clone());
        let listening = api.listen(Serving::new(Phase::Up(node.server().clone())), Some(node.clone()), None)?;
        let watched = node.clone();
        crate::systemd::report(move || watched.stalled());
        let reload = || {
            for (app, node) in node.app_names().map(|app| (app.to_owned(), node.clone())) {
                actix::spawn(async move { node.reload(&app).await });
            }
        };
        let running = node.clone().run(options.advertise.clone().unwrap_or_else(|| listening.url.clone()));
        signals.handle_during(running, || node.shut_down(), reload).await;
        listening.stop().await;
        Ok(())
    })
}

pub(crate) fn cluster(ClusterOptions { command, server }: &ClusterOptions) -> Result<(), Failure> {
    let client = Client::new(&server.url);
    let status = match command {
        None => client.get("/v1/cluster")?,
        Some(ClusterCommand::Forget { node }) => {
            json(client.send("DELETE", &format!("/v1/cluster/nodes/{node}"), Vec::new())?)?
        }
        Some(ClusterCommand::Import { apps, cluster, state }) => return import(apps, cluster, state.as_ref()),
    };
    if status.is_null() {
        return Err(Failure::Failed(format!("the server at {} is not in a cluster", server.url)));
    }
    server.print(&status, print)
}

fn import(apps: &Apps, file: &Path, state: Option<&PathBuf>) -> Result<(), Failure> {
    logging::start(LogFormat::Text, Level::WARN);
    let apps = run::load(apps)?;
    let cluster = load(file)?;
    millrace_cluster::import(&apps, &run::state_of(&apps, state)?, &cluster)?;
    for app in &apps {
        say(format_args!("{} is in the cluster, as {}", app.name(), app.in_a_cluster().map_err(StartError::from)?));
    }
    say(format_args!("Start its nodes with `millrace run --cluster {}`", file.display()));
    Ok(())
}

fn print(status: &ClusterStatus) {
    if let Some(cause) = &status.trouble {
        let node = &status.node;
        say(format_args!("This may be out of date, since {node} takes no part in the cluster: {}\n", visible(cause)));
    }
    let columns: &[ColumnSpec<NodeStatus>] = &[
        ("node", |row| json!(row.name)),
        ("state", |row| json!(row.state)),
        ("shards", |row| json!(row.shards)),
        ("address", |row| json!(row.url)),
    ];
    let tags = |node: &NodeStatus| vec![("tags".into(), node.tags.join(", "))];
    print_with_notes(columns, &status.nodes, tags);
    say("");
    let columns: &[ColumnSpec<ShardStatus>] = &[
        ("app", |row| json!(row.app)),
        ("shard", |row| json!(row.shard)),
        ("state", |row| json!(row.state)),
        ("node", |row| json!(row.node)),
    ];
    print_with_notes(columns, &status.shards, |shard| vec![("because".into(), text(shard.cause.as_ref()))]);
    for (app, difference) in &status.mixed {
        say(format_args!("\n{app}: {}", visible(difference)));
    }
}
