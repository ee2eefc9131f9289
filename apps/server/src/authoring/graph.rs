//! `graph`.

use millrace_runtime::OutlineNode;

use super::options::{GraphFormat, GraphOptions};
use crate::failure::{Failure, print};
use crate::target;

pub(crate) fn graph(GraphOptions { app, format }: &GraphOptions) -> Result<(), Failure> {
    let (app, _) = target::load(&app.file, &app.settings, None)?;
    let nodes = app.outline().nodes;
    let lines = match format {
        GraphFormat::Mermaid => mermaid(&nodes),
        GraphFormat::Dot => dot(app.name(), &nodes),
    };
    print(lines.join("\n"))
}

/// The text below or beside a node's name. It consists of names, which need no escaping.
pub(super) fn caption(OutlineNode { name, kind, subject, .. }: &OutlineNode) -> String {
    let is_in_name = name.ends_with(&format!(".{kind}")) || name.starts_with(&format!("{kind}.")) || name == kind;
    Vec::from_iter((!is_in_name).then_some(kind.as_str()).into_iter().chain(subject.as_deref())).join(" ")
}

fn label(node: &OutlineNode, line_end: &str) -> String {
    Vec::from_iter([node.name.clone(), caption(node)].into_iter().filter(|line| !line.is_empty())).join(line_end)
}

/// The nodes with their positions, in runs of one context.
fn by_context(nodes: &[OutlineNode]) -> impl Iterator<Item = (Option<usize>, Vec<(usize, &OutlineNode)>)> {
    let mut positions = 0..;
    let runs = nodes.chunk_by(|one, next| one.context == next.context);
    runs.map(move |run| (run[0].context, run.iter().zip(positions.by_ref()).map(|(node, at)| (at, node)).collect()))
}

fn edges(nodes: &[OutlineNode], arrow: &str) -> Vec<String> {
    let into = |(to, node): (usize, &OutlineNode)| {
        Vec::from_iter(node.inputs.iter().map(|from| format!("  n{from} {arrow} n{to}")))
    };
    nodes.iter().enumerate().flat_map(into).collect()
}

fn mermaid(nodes: &[OutlineNode]) -> Vec<String> {
    let mut lines = vec!["flowchart TD".to_owned()];
    for (context, members) in by_context(nodes) {
        lines.extend(context.map(|number| format!("  subgraph context{number} [context {number}]")));
        for (at, node) in members {
            let (open, close) = match node.kind.as_str() {
                "source" | "ledger" => ("([", "])"),
                "sink" => ("[(", ")]"),
                _ => ("[", "]"),
            };
            lines.push(format!("  {}n{at}{open}\"{}\"{close}", context.map_or("", |_| "  "), label(node, "<br>")));
        }
        lines.extend(context.map(|_| "  end".to_owned()));
    }
    [lines, edges(nodes, "-->")].concat()
}

fn dot(app: &str, nodes: &[OutlineNode]) -> Vec<String> {
    let mut lines = vec![format!("digraph \"{app}\" {{")];
    for (context, members) in by_context(nodes) {
        lines.extend(context.map(|number| format!("  subgraph cluster_{number} {{\n    label=\"context {number}\"")));
        for (at, node) in members {
            let shape = match node.kind.as_str() {
                "source" | "ledger" => "ellipse",
                "sink" => "cylinder",
                _ => "box",
            };
            lines.push(format!(
                "  {}n{at} [label=\"{}\", shape={shape}]",
                context.map_or("", |_| "  "),
                label(node, "\\n")
            ));
        }
        lines.extend(context.map(|_| "  }".to_owned()));
    }
    [lines, edges(nodes, "->"), vec!["}".to_owned()]].concat()
}
