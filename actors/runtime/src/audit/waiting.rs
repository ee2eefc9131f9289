//! The files that a source has seen, and has not read yet.

use std::os::unix::ffi::OsStrExt;

use millrace_connectors::api::{Resources, StoreAccess, WaitingFile};
use millrace_connectors::clock;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Selection;
use crate::plan::AppPlan;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct WaitingList {
    /// In no particular order.
    pub files: Vec<WaitingRow>,
    /// Whether the query matches more files than are listed.
    pub more: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct WaitingRow {
    pub source: String,
    pub file: String,
    pub bytes: u64,
    /// When the file last changed.
    pub since: String,
}

impl WaitingList {
    pub const PARAMETERS: &[&str] = &["file", "source", "limit"];

    pub(crate) fn of(app: &AppPlan, resources: &Resources, store: &dyn StoreAccess, selection: &Selection) -> Self {
        let mut list = Self::default();
        for source in &app.sources {
            source.config.visit_waiting_files(
                app,
                resources,
                store,
                &mut |WaitingFile { name, bytes, since, .. }| {
                    if !selection.has_file(0, since, Some((&source.name, name.as_os_str().as_bytes()))) {
                        return;
                    }
                    list.more = list.files.len() == selection.limit;
                    if !list.more {
                        let file = name.to_string_lossy().into_owned();
                        list.files.push(WaitingRow {
                            source: source.name.clone(),
                            file,
                            bytes,
                            since: clock::text(since),
                        });
                    }
                },
            );
        }
        list
    }
}
