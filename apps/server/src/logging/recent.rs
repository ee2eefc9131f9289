//! The log's last lines, in memory.

use std::collections::VecDeque;
use std::fmt::{Debug, Write};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;

/// The limit for warnings and errors, and again for the other lines.
const MAX_LINES: usize = 500;
const MAX_LINE_BYTES: usize = 4096;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct LogLine {
    /// Counts the lines since the server started.
    number: u64,
    pub(crate) at: String,
    /// `INFO`, `WARN` or `ERROR`.
    level: String,
    message: String,
    /// In a cluster, the node that wrote the line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) node: Option<String>,
}

struct Recent {
    count: u64,
    /// Warnings and errors are kept apart, so that routine lines do not push them out.
    problems: VecDeque<LogLine>,
    routine: VecDeque<LogLine>,
}

static RECENT: Mutex<Recent> = Mutex::new(Recent { count: 0, problems: VecDeque::new(), routine: VecDeque::new() });

pub(super) struct RecentLines;

impl<S: Subscriber> Layer<S> for RecentLines {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut message = String::new();
        let level = *event.metadata().level();
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "message" => message.insert_str(0, &format!("{value:?}")),
            name => _ = write!(message, " {name}={value:?}"),
        });
        let mut message = millrace_config::conceal(&message).into_owned();
        message.truncate(message.floor_char_boundary(MAX_LINE_BYTES));
        let Recent { count, problems, routine } = &mut *RECENT.lock();
        let lines = if level <= Level::WARN { problems } else { routine };
        if lines.len() == MAX_LINES {
            lines.pop_front();
        }
        *count += 1;
        lines.push_back(LogLine {
            number: *count,
            node: None,
            at: format!("{:.0}", jiff::Timestamp::now()),
            level: level.to_string(),
            message,
        });
    }
}

/// Newest first.
pub(crate) fn lines() -> Vec<LogLine> {
    let recent = RECENT.lock();
    let mut lines = Vec::from_iter(recent.problems.iter().chain(&recent.routine).cloned());
    lines.sort_by_key(|line| std::cmp::Reverse(line.number));
    lines
}
