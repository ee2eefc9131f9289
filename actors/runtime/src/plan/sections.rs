//! The top level of an app file.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;
use millrace_checkpoint::LEDGER_RETENTION;
use millrace_config::{Fields, Kind, Node, Opt, all};
use millrace_formats::value::read_zone;
use millrace_formats::{NamedSchemas, Schema};
use millrace_history::{HISTORY, HistoryConfig};
use millrace_operators::{CONTEXT_LIST, Graph, GraphBuilder, Grouping, MEASURES, STEP_LIST};

use super::file::AppFile;
use super::machine::Machine;
use super::placement::{self, Placement};
use super::rerun::{self, RerunLimits};
use super::sharding::{self, Sharding};
use super::source::{self, Environment};
use super::trace::{self, TracePlan};
use super::{
    Alerts, AppPlan, Chains, SegmentPlan, SinkPlan, SourcePlan, alerts, directory_of, names, segment, sink, supervision,
};
use crate::ledger_row::ledger_schema;

const MAX_WIDTH: usize = 256;
const STATE_MEMORY: RangeInclusive<usize> = 1 << 20..=16 << 40;

const WIDTH: Opt =
    Opt::new("width", Kind::Number, "How many chains run side by side. Without it, there is one for each core.");
/// The value is whether a unit waits for an idle chain.
const DISTRIBUTIONS: [(&str, bool); 2] = [("round_robin", false), ("idle_first", true)];
const DISTRIBUTE: Opt =
    Opt::new("distribute", Kind::Choice(&DISTRIBUTIONS), "Which chain gets the next unit.").default("round_robin");
const CHAIN_STEPS: Opt = Opt::new("steps", STEP_LIST, "The steps. Each reads the one above it, unless it has `from`.");
const CHAIN_OPTIONS: &[Opt] = &[WIDTH, DISTRIBUTE, CHAIN_STEPS];
const OUTPUT_DIRECTORY: Opt =
    Opt::new("directory", Kind::Text, "The directory that has a folder for each sink.").default("out");
const KEEP_REJECTS: Opt =
    Opt::new("keep", Kind::Duration, "How long a rejected record can be replayed.").default("30d");
const MEMORY: Opt = Opt::new(
    "memory",
    Kind::Size,
    "How much memory all stateful steps may use together. Without it, an eighth of the machine's.",
);

const NAME: Opt = Opt::new("name", Kind::Text, "The app's name. Its state is stored under this name.");
const PARAMS: Opt = Opt::new("params", Kind::Named(&Kind::Text), "Default values for ${NAME}. --set replaces them.");
const TIMEZONE: Opt =
    Opt::new("timezone", Kind::Text, "The time zone of times without an offset, and of calendar days.").default("UTC");
const SCHEMAS: Opt =
    Opt::new("schemas", Kind::Named(&Schema::KIND), "Schemas that several sources or segments share, by name.");
const LOOKUPS: Opt =
    Opt::new("lookups", Kind::Named(&Kind::Joined(segment::options)), "The segments of enrichment data, by name.");
const SOURCES: Opt =
    Opt::new("sources", Kind::Named(&Kind::Joined(source::options)), "Where records come from, by name.");
const CHAIN: Opt = Opt::new("chain", Kind::Map(CHAIN_OPTIONS), "The stateless steps, and how many copies of them run.");
const CONTEXT: Opt =
    Opt::new("context", CONTEXT_LIST, "The stateful steps, and how their state is divided into groups.");
const SINKS: Opt = Opt::new("sinks", Kind::Named(&Kind::Joined(sink::options)), "The tables to write, by name.");
const OUTPUT: Opt = Opt::new("output", Kind::Map(&[OUTPUT_DIRECTORY]), "Where the sinks' files go.");
const REJECTS: Opt = Opt::new("rejects", Kind::Map(&[KEEP_REJECTS]), "What is kept of rejected records.");
const STATE: Opt = Opt::new("state", Kind::Map(&[MEMORY]), "The limits of the stateful steps.");
const SECTIONS: &[Opt] = &[
    NAME,
    PARAMS,
    TIMEZONE,
    SCHEMAS,
    LOOKUPS,
    SOURCES,
    CHAIN,
    CONTEXT,
    SINKS,
    OUTPUT,
    REJECTS,
    MEASURES,
    trace::TRACE,
    STATE,
    supervision::SUPERVISION,
    placement::PLACEMENT,
    sharding::CLUSTER,
    alerts::ALERTS,
    rerun::RERUN,
    HISTORY,
];

/// What an app file may and must contain.
pub struct AppFileSchema {
    /// Every option, at any depth.
    pub sections: Kind,
    /// The names of the sections that must be present.
    pub required: &'static [&'static str],
}

pub const APP_FILE: AppFileSchema =
    AppFileSchema { sections: Kind::Map(SECTIONS), required: &[NAME.name, SOURCES.name, SINKS.name] };

impl AppPlan {
    pub(super) fn read(root: &Node, file: AppFile) -> Option<Self> {
        let directory = directory_of(&file.path).to_owned();
        let machine = file.machine;
        millrace_connectors::registry::register_databases();
        let sections = root.fields(SECTIONS)?;
        let name = sections.required(NAME).and_then(|node| match node.name()? {
            names::LOOKUP_MANAGER => node.refuse("that name belongs to the server's own actor", ""),
            name => Some(name),
        });
        let zone = sections.value(TIMEZONE, read_zone).unwrap_or(TimeZone::UTC);
        let entries = |node: Option<&'_ Node>| node.and_then(Node::entries).unwrap_or_default().to_vec();
        let schemas = NamedSchemas::read(sections.get(SCHEMAS));
        let environment = Environment { directory: &directory, zone: &zone, schemas: &schemas, machine };
        let segments: Vec<Option<SegmentPlan>> = entries(sections.get(LOOKUPS))
            .iter()
            .map(|(name, segment)| SegmentPlan::read(name, segment, environment))
            .collect();
        let shapes: Vec<_> = segments.iter().map(|plan| plan.as_ref().map(|plan| plan.segment.clone())).collect();

        let mut graph = GraphBuilder::new(&zone, &shapes, sections.get(CONTEXT)).in_directory(&directory);
        if let Some(measures) = sections.get(MEASURES) {
            graph.measure(measures);
        }
        let source_entries = entries(sections.required(SOURCES).and_then(|node| at_least_one(node, "source")));
        let sources =
            all(source_entries.iter().map(|(name, source)| SourcePlan::read(name, source, environment, &mut graph)));
        let chain = sections.section(CHAIN, |chain| Some(chain.clone()))?;
        let chain = chain.fields(CHAIN_OPTIONS);
        if let Some(steps) = chain.and_then(|chain| chain.get(CHAIN_STEPS)) {
            graph.chain(steps);
        }
        if let Some(contexts) = sections.get(CONTEXT) {
            graph.contexts(contexts, machine.cores);
        }
        graph.offer_ledger(ledger_schema(&graph.measures()));
        let sink_entries = entries(sections.required(SINKS).and_then(|node| at_least_one(node, "sink")));
        let output = sections
            .section(OUTPUT, |output| output.fields(&[OUTPUT_DIRECTORY])?.value(OUTPUT_DIRECTORY, Node::string));
        let configured_output = output.as_deref().unwrap_or_default();
        let sinks = all(sink_entries
            .iter()
            .map(|(name, sink)| SinkPlan::read(name, sink, environment, configured_output, &mut graph)));
        let trace = sections.optional(trace::TRACE, |section| TracePlan::read(section, &mut graph));
        let graph = graph.finish();

        let chains = chain.and_then(|chain| read_chains(chain, &graph, machine));
        let state_memory = sections.section(STATE, |state| {
            state.fields(&[MEMORY])?.or(MEMORY, machine.state_memory(), |size| size.size(STATE_MEMORY))
        });
        let keep_rejects = sections.section(REJECTS, read_keep_rejects);
        let alerts = sections.optional(alerts::ALERTS, Alerts::read);
        let limits = sections.section(rerun::RERUN, RerunLimits::read);
        let history = sections.optional(HISTORY, |history| HistoryConfig::read(history, &directory));
        let build = || {
            let trace = trace?;
            let mut sinks = sinks?;
            sinks.iter_mut().for_each(|sink| sink.keeps_rows |= trace.is_some());
            Some(Self {
                name: name?.to_owned(),
                zone,
                segments: all(segments)?.into_iter().map(Arc::new).collect(),
                sources: sources?,
                graph,
                sinks,
                chains: chains?,
                placement: Placement::default(),
                policies: BTreeMap::new(),
                output: directory.join(configured_output),
                workplace: directory.join(configured_output),
                configured_output: output.clone()?,
                sharding: Sharding::default(),
                shard: None,
                keep_rejects: keep_rejects?,
                state_memory: state_memory?,
                alerts: alerts?,
                rerun: limits?,
                rules: rerun::rules_of(sections),
                history: history?,
                trace,
                file,
            })
        };
        let mut app = build().inspect(|app| app.report_conflicts(&source_entries, &sink_entries));
        sections.section(sharding::CLUSTER, |section| Sharding::read(section, app.as_mut()));
        let mut actors = Vec::from_iter(app.iter().flat_map(names::all));
        let mut placement = Placement::default();
        if let Some(section) = sections.get(placement::PLACEMENT) {
            placement.change(section, &actors);
        }
        actors.extend(app.is_some().then(|| names::LOOKUP_MANAGER.to_owned()));
        let policies =
            sections.section(supervision::SUPERVISION, |section| supervision::read_policies(section, actors));
        Some(Self { policies: policies?, placement, ..app? })
    }
}

fn at_least_one<'a>(node: &'a Node, what: &str) -> Option<&'a Node> {
    if node.entries()?.is_empty() { node.refuse(format!("an app needs at least one {what}"), "") } else { Some(node) }
}

fn read_keep_rejects(rejects: &Node) -> Option<Duration> {
    rejects.fields(&[KEEP_REJECTS])?.value(KEEP_REJECTS, |keep| match keep.duration()? {
        long if long > LEDGER_RETENTION => {
            keep.refuse(format!("the ledger itself is kept for {}d", LEDGER_RETENTION.as_secs() / 86_400), "")
        }
        keep => Some(keep),
    })
}

fn read_chains(chain: Fields, graph: &Graph, machine: Machine) -> Option<Chains> {
    let widths = match (graph.groupings().first(), chain.get(WIDTH)) {
        (Some(Grouping::ByFileName { groups, .. }), None) => Some(groups.iter().map(|(_, chains)| *chains).collect()),
        (Some(Grouping::ByFileName { .. }), Some(width)) => {
            width.refuse("with `by_file_name`, each group has its own chains", "set their numbers in `groups.chains`")
        }
        _ => chain.or(WIDTH, machine.chains(), |width| width.count(1..=MAX_WIDTH)).map(|width| vec![width]),
    };
    let is_idle_first = chain.value(DISTRIBUTE, |node| node.choice("choice", DISTRIBUTIONS));
    Some(Chains { widths: widths?, is_idle_first: is_idle_first? })
}
