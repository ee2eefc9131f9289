//! What all sources of named files share, whether the files are in a directory or in a remote store: which names
//! they want, what makes a file a duplicate, how a file that has grown is read further, and how an archive
//! is read.

pub mod earlier;
pub(crate) mod hosts;
pub mod members;
pub mod memory;
pub mod readiness;
pub(crate) mod selection;
pub(crate) mod similarity;

use millrace_config::{Fields, Kind, Node, Opt};
use millrace_operators::read_pattern;
use regex::Regex;

use crate::api::FileRules;

/// Every file gives these fields to its records, before the captures from its name.
pub const NAME_FIELDS: [&str; 2] = ["name", "path"];
/// The further field of a source with `hosts`.
pub const HOST_FIELD: &str = "host";

#[derive(Clone, Copy, PartialEq)]
enum Duplicates {
    Content,
    Name,
    None,
}

const DUPLICATE_RULES: [(&str, Duplicates); 3] =
    [("content", Duplicates::Content), ("name", Duplicates::Name), ("none", Duplicates::None)];
/// The flag says whether the files of other sources are compared too.
const SCOPES: [(&str, bool); 2] = [("app", true), ("source", false)];

pub const PATTERN: Opt = Opt::new(
    "pattern",
    Kind::Text,
    "A regular expression that a file's name must match. Its named captures become fields, such as file.switch.",
);
pub(crate) const SKIP_MEMBERS: Opt = Opt::new(
    "skip_members",
    Kind::Text,
    "A regular expression. A member of a zip or tar archive is not read if its path in the archive matches.",
);
pub(crate) const DUPLICATES: Opt =
    Opt::new("duplicates", Kind::Choice(&DUPLICATE_RULES), "What makes a file a duplicate of an earlier one.")
        .default("content");
pub(crate) const DUPLICATE_SCOPE: Opt = Opt::new(
    "duplicate_scope",
    Kind::Choice(&SCOPES),
    "Whether a file is compared with the files of the whole app, or only with those of this source.",
)
.default("app");

fn read_name_pattern(node: &Node, has_hosts: bool) -> Option<Regex> {
    let pattern = read_pattern(node)?;
    let is_taken = |capture: &&str| NAME_FIELDS.contains(capture) || has_hosts && *capture == HOST_FIELD;
    if let Some(taken) = pattern.capture_names().flatten().find(is_taken) {
        return node.refuse(format!("every file has `file.{taken}` already"), "give the capture another name");
    }
    Some(pattern)
}

/// An invalid option is reported and then treated as absent, so that the rest of the source is still checked.
pub fn read_rules(options: Fields) -> FileRules {
    let duplicates = options.value(DUPLICATES, |node| node.choice("choice", DUPLICATE_RULES));
    let shares_duplicates = options.value(DUPLICATE_SCOPE, |node| match duplicates {
        Some(Duplicates::None) if options.get(DUPLICATE_SCOPE).is_some() => {
            node.refuse("`duplicate_scope` does not go with `duplicates: none`", "remove it")
        }
        _ => node.choice("scope", SCOPES),
    });
    let hosts = options.get(hosts::KEY).and_then(hosts::read_names).unwrap_or_default();
    FileRules {
        pattern: options.get(PATTERN).and_then(|pattern| read_name_pattern(pattern, !hosts.is_empty())),
        hosts,
        skipped_members: options.get(SKIP_MEMBERS).and_then(read_pattern),
        has_unique_names: duplicates == Some(Duplicates::Name),
        finds_duplicates: duplicates != Some(Duplicates::None),
        shares_duplicates: shares_duplicates != Some(false),
    }
}

/// After a scan that finds nothing, wait this many times as long as the scan took.
pub const REST_PER_SCAN: u32 = 200;
