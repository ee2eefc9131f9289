//! Rules for the source code itself: modules depend one way, and the engine names no external system.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use regex::Regex;

use crate::site::{files_below, project};

/// Stands in the graph for the items that the crate's root defines itself.
const ROOT: &str = "lib.rs";

/// The text of each Rust file below a directory, by its path from there.
type Sources = BTreeMap<String, String>;
/// For each top-level module, the modules that it uses, each with one place where it does.
type Graph = BTreeMap<String, BTreeMap<String, String>>;

fn sources(directory: &str) -> Sources {
    let root = project(directory);
    let files = files_below(&root).into_iter().filter(|path| path.extension().is_some_and(|ending| ending == "rs"));
    let name = |path: &Path| path.strip_prefix(&root).unwrap().to_str().unwrap().to_owned();
    files.map(|path| (name(&path), fs::read_to_string(&path).unwrap())).collect()
}

/// Tokens are used in place of a syntax tree, because a tree does not show the paths in a macro's arguments.
fn tokens(stream: TokenStream) -> Vec<TokenTree> {
    stream.into_iter().collect()
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

/// One path, and the name that it has after a `use`.
struct Import {
    path: Vec<String>,
    name: String,
}

/// Expands the path at the start of `rest`. For example, `a::{b, c as d}` gives `a::b` and `a::c`.
fn expand(rest: &[TokenTree]) -> Vec<Import> {
    match rest {
        [TokenTree::Ident(first), colon, second_colon, rest @ ..] if is(colon, ":") && is(second_colon, ":") => {
            let below_first = |Import { path, name }| Import { path: [vec![first.to_string()], path].concat(), name };
            expand(rest).into_iter().map(below_first).collect()
        }
        [TokenTree::Ident(last), keyword, alias, ..] if is(keyword, "as") => {
            vec![Import { path: vec![last.to_string()], name: alias.to_string() }]
        }
        [TokenTree::Group(group), ..] if group.delimiter() == Delimiter::Brace => {
            let members = tokens(group.stream());
            members.split(|token| is(token, ",")).filter(|member| !member.is_empty()).flat_map(expand).collect()
        }
        [last, ..] => vec![Import { path: vec![last.to_string()], name: last.to_string() }],
        [] => Vec::new(),
    }
}

/// The names at the crate's root that this code uses. The code is `depth` modules below the root.
fn names_at_root(code: &[TokenTree], depth: usize) -> Vec<String> {
    let mut names = Vec::new();
    for (at, token) in code.iter().enumerate() {
        if let TokenTree::Group(group) = token {
            let is_module = at >= 2 && is(&code[at - 2], "mod");
            names.extend(names_at_root(&tokens(group.stream()), depth + usize::from(is_module)));
        } else if is(token, "crate") || is(token, "super") {
            for Import { path, .. } in expand(&code[at..]) {
                let ups = path.iter().take_while(|segment| *segment == "super").count();
                if path[0] == "crate" || ups == depth {
                    names.extend(path.get(ups.max(1)).cloned());
                }
            }
        }
    }
    names
}

fn flattened(token: &TokenTree) -> Vec<String> {
    match token {
        TokenTree::Group(group) => tokens(group.stream()).iter().flat_map(flattened).collect(),
        _ => vec![token.to_string()],
    }
}

/// What `lib.rs` has.
struct Root {
    /// For each module and each name that is imported from a module, that module.
    homes: BTreeMap<String, String>,
    /// The names in the root's own items, and the modules from which it imports everything.
    used: Vec<String>,
}

fn read_root(text: &str, modules: &BTreeSet<String>) -> Root {
    let mut homes = BTreeMap::from_iter(modules.iter().map(|module| (module.clone(), module.clone())));
    let mut used = Vec::new();
    for statement in tokens(text.parse().unwrap()).split(|token| is(token, ";")) {
        let keyword = statement.iter().rposition(|token| is(token, "use") || is(token, "mod"));
        let (items, declaration) = statement.split_at(keyword.unwrap_or(statement.len()));
        used.extend(items.iter().flat_map(flattened));
        for Import { path, name } in expand(declaration.get(1..).unwrap_or_default()) {
            let first = path.into_iter().find(|segment| segment != "crate" && segment != "self");
            match first.filter(|first| modules.contains(first)) {
                Some(module) if name == "*" => used.push(module),
                Some(module) => drop(homes.insert(name, module)),
                None => {}
            }
        }
    }
    Root { homes, used }
}

fn module_graph(sources: &Sources) -> Graph {
    let module_path = |file: &str| {
        let path = file.trim_end_matches(".rs").trim_end_matches("/mod");
        Vec::from_iter(path.split('/').map(str::to_owned))
    };
    let files = || sources.iter().filter(|(file, _)| *file != ROOT);
    let modules = BTreeSet::from_iter(files().map(|(file, _)| module_path(file).remove(0)));
    let Root { homes, used } = read_root(&sources[ROOT], &modules);

    let mut graph = Graph::new();
    let mut connect = |from: &str, to: &str, place: String| {
        if from != to {
            graph.entry(from.to_owned()).or_default().entry(to.to_owned()).or_insert(place);
        }
    };
    for (name, home) in used.iter().filter_map(|name| homes.get_key_value(name)) {
        connect(ROOT, home, format!("{ROOT} uses {name}"));
    }
    for (file, text) in files() {
        let path = module_path(file);
        for name in names_at_root(&tokens(text.parse().unwrap()), path.len()) {
            let place = format!("{file} uses crate::{name}");
            if name == "*" {
                modules.iter().for_each(|module| connect(&path[0], module, place.clone()));
            }
            connect(&path[0], homes.get(&name).map_or(ROOT, String::as_str), place);
        }
    }
    graph
}

/// The places that form one of the shortest cycles.
fn find_cycle(graph: &Graph) -> Option<Vec<String>> {
    let cycle_through = |start: &String| {
        let mut routes = VecDeque::from([(start, Vec::new())]);
        let mut seen = BTreeSet::new();
        while let Some((module, route)) = routes.pop_front() {
            for (next, place) in graph.get(module).into_iter().flatten() {
                let route = [route.clone(), vec![place.clone()]].concat();
                if next == start {
                    return Some(route);
                }
                if seen.insert(next) {
                    routes.push_back((next, route));
                }
            }
        }
        None
    };
    graph.keys().filter_map(cycle_through).min_by_key(Vec::len)
}

#[test]
fn top_level_modules_form_no_cycle() {
    for directory in ["actors/runtime/src", "actors/connectors/src", "actors/cluster/src"] {
        let graph = module_graph(&sources(directory));
        assert!(!graph.is_empty(), "no module of {directory} seems to use another");
        if let Some(cycle) = find_cycle(&graph) {
            panic!("the modules of {directory} form a cycle:\n{}", cycle.join("\n"));
        }
    }
}

#[test]
fn a_cycle_is_found_however_its_last_edge_is_written() {
    let cycle_with = |file: &str, text: &str| {
        let files = [
            (ROOT, "mod high; mod low; pub use high::{Engine as Motor, run}; pub struct Own(Motor); pub struct Plain;"),
            ("high.rs", "use crate::low::Part;"),
            (file, text),
        ];
        find_cycle(&module_graph(&files.map(|(file, text)| (file.to_owned(), text.to_owned())).into()))
    };
    for (file, text) in [
        ("low.rs", "use crate::high::Engine;"),
        ("low.rs", "use crate::{low::Part, high::{self, Engine}};"),
        ("low.rs", "use crate::Motor;"),
        ("low.rs", "use crate::Own;"),
        ("low.rs", "use crate::*;"),
        ("low.rs", "fn f() { println!(\"{}\", crate::run()) }"),
        ("low.rs", "mod inner { use super::super::high; }"),
        ("low/mod.rs", "use super::high;"),
        ("low/deep.rs", "use super::{super::high, Part};"),
    ] {
        assert!(cycle_with(file, text).is_some(), "{file}: {text}");
    }
    for (file, text) in [
        ("low.rs", "// crate::high\npub(crate) const TEXT: &str = \"crate::high\";"),
        ("low.rs", "mod tests { use super::*; }"),
        ("low/deep.rs", "use super::high; pub(super) struct Part;"),
    ] {
        assert_eq!(cycle_with(file, text), None, "{file}: {text}");
    }
}

/// Each system's folder, and what finds its name in a word or an identifier, such as `to_s3` or `NatsSink`.
const SYSTEMS: [(&str, &str); 9] = [
    ("amqp", "(?i)amqp"),
    ("azure", "(?i)azure"),
    ("gcs", "(?i)gcs"),
    ("kafka", "(?i)kafka"),
    ("radius", "(?i)radius"),
    ("hdfs", "(?i)hdfs"),
    ("postgres", "(?i)postgres"),
    ("s3", r"((^|[^A-Za-z0-9])s3|S3)($|\D)"),
    ("nats", "(^|[^A-Za-z])nats|Nats|NATS"),
];

#[test]
fn an_external_system_is_named_only_in_its_own_folder_and_in_the_registry() {
    let mut strays = Vec::new();
    for directory in ["actors/runtime", "apps/server/src", "actors/connectors"] {
        for (file, text) in sources(directory) {
            let path = format!("{directory}/{file}");
            for (folder, pattern) in SYSTEMS {
                let pattern = Regex::new(pattern).unwrap();
                let lines = (1..).zip(text.lines()).filter(|(_, line)| pattern.is_match(line));
                let mut lines = Vec::from_iter(lines);
                match path.strip_prefix("actors/connectors/src/") {
                    Some(file) if file.starts_with(&format!("{folder}/")) => lines.clear(),
                    // It has a dialect for each product.
                    Some(file) if file.starts_with("odbc/") && folder == "postgres" => lines.clear(),
                    Some("lib.rs") => lines.retain(|(_, line)| !line.ends_with(&format!("mod {folder};"))),
                    Some("registry.rs") if lines.len() == 1 => lines.clear(),
                    _ => {}
                }
                strays.extend(lines.iter().map(|(number, line)| format!("{path}:{number}: {}", line.trim())));
            }
        }
    }
    assert!(strays.is_empty(), "these lines name an external system:\n{}", strays.join("\n"));
}
