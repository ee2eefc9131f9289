//! Fills in the parameters, written `${name}`. That happens after the YAML is parsed, so a value can never change the
//! file's structure.

use std::collections::{BTreeMap, BTreeSet};

use crate::node::{Node, Value};
use crate::yaml::MAX_REPEATED_BYTES;
use crate::{Mistake, suggestion};

/// A part of a scalar. Expressions keep the two kinds apart, so that the value of a parameter is never parsed as SQL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Written(String),
    Parameter(String),
}

/// Fills in every parameter of the file, and returns the names that it declares or uses.
pub(crate) fn resolve(
    root: &mut Node,
    overrides: &BTreeMap<String, String>,
    environment: &dyn Fn(&str) -> Option<String>,
) -> BTreeSet<String> {
    let mut resolver = Resolver { values: overrides.clone(), environment, names: BTreeSet::new(), filled_bytes: 0 };
    let Value::Map(sections) = &mut root.value else { return resolver.names };
    let (declarations, others): (Vec<_>, Vec<_>) = sections.iter_mut().partition(|(key, _)| key.is("params"));
    for (_, params) in declarations {
        resolver.declare(params);
    }
    for (_, section) in others {
        resolver.fill(section);
    }
    resolver.names
}

struct Resolver<'a> {
    values: BTreeMap<String, String>,
    environment: &'a dyn Fn(&str) -> Option<String>,
    names: BTreeSet<String>,
    filled_bytes: usize,
}

impl Resolver<'_> {
    fn declare(&mut self, params: &Node) {
        // A default may use the environment, but not another default, because the order of a map's entries must not
        // matter.
        let mut defaults = Vec::new();
        for (key, default) in params.entries().unwrap_or_default() {
            let Some(name) = key.text() else { continue };
            self.names.insert(name.to_owned());
            if !self.values.contains_key(name) {
                let mut default = default.clone();
                self.fill(&mut default);
                defaults.extend(default.text().map(|text| (name.to_owned(), text.to_owned())));
            }
        }
        self.values.extend(defaults);
    }

    fn fill(&mut self, node: &mut Node) {
        match &mut node.value {
            Value::List(items) => items.iter_mut().for_each(|item| self.fill(item)),
            Value::Map(entries) => entries.iter_mut().for_each(|(_, value)| self.fill(value)),
            Value::Scalar(scalar)
                if scalar.text.contains("${") && (self.filled_bytes > MAX_REPEATED_BYTES || node.report.is_full()) =>
            {
                node.value = Value::Reported;
            }
            Value::Scalar(scalar) if scalar.text.contains("${") => match self.split(&scalar.text) {
                Ok(pieces) => {
                    scalar.text = pieces.iter().map(|(Piece::Written(s) | Piece::Parameter(s))| s.as_str()).collect();
                    scalar.pieces = pieces;
                }
                Err(Mistake { message, help }) => {
                    node.problem_at("${", 0, message, help);
                    node.value = Value::Reported;
                }
            },
            _ => {}
        }
    }

    fn split(&mut self, mut rest: &str) -> Result<Vec<Piece>, Mistake> {
        let mut pieces = Vec::new();
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                pieces.push(Piece::Written(format!("{before}${{")));
                rest = after;
                continue;
            }
            let Some((name, after)) = after.split_once('}') else {
                return Err(Mistake::new("`${` is never closed", "write `$${` for the two characters themselves"));
            };
            self.names.insert(name.to_owned());
            let Some(value) = self.values.get(name).cloned().or_else(|| (self.environment)(name)) else {
                let known = suggestion(name, self.values.keys().map(String::as_str));
                let help =
                    format!("give it in the environment; or, in an app, under `params` or with `--set {name}=...`");
                let help = if self.values.is_empty() { help } else { format!("{help}; or {known}") };
                return Err(Mistake::new(format!("the parameter `{name}` has no value"), help));
            };
            self.filled_bytes += value.len();
            if self.filled_bytes > MAX_REPEATED_BYTES {
                let message = format!("parameters may fill in {} MiB of text at most", MAX_REPEATED_BYTES >> 20);
                return Err(Mistake::new(message, "keep large tables in a lookup"));
            }
            pieces.extend([Piece::Written(before.to_owned()), Piece::Parameter(value)]);
            rest = after;
        }
        pieces.push(Piece::Written(rest.to_owned()));
        Ok(pieces)
    }
}
