//! Decides which of a source's files are ready, and in which order they are read.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::DirectorySource;
use super::listing::Listed;
use super::options::Handling;
use super::writers::Writers;
use crate::api::InputFile;
use crate::clock;
use crate::disk::identity::{FileVersion, Stat};
use crate::file_store::readiness;
use crate::file_store::selection::{FileOrder, capture_rank};

/// A scan keeps only the first names, so that a large backlog needs little memory.
const MAX_LISTED_FILES: usize = 25_000;

/// How often a file that a writer has open is checked again. Only `/proc` can tell, so this is a poll.
const OPEN_FILE_POLL: Duration = Duration::from_secs(1);
/// A file whose last line has no end, and whose writer would be invisible, waits this many times `settle`.
const OPEN_LINE_SETTLES: u32 = 60;

/// A file's sort key under the source's `order`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    number: i128,
    text: String,
    name: OsString,
    directory: usize,
}

impl Rank {
    fn of(DirectorySource { options, .. }: &DirectorySource, file: &Listed) -> Self {
        let (number, text) = match &options.order {
            FileOrder::Name => (0, String::new()),
            FileOrder::Time => (
                i128::from(file.metadata.mtime()) * 1_000_000_000 + i128::from(file.metadata.mtime_nsec()),
                String::new(),
            ),
            FileOrder::Capture(capture) => {
                let name = file.name.file_name().unwrap_or_default().to_string_lossy();
                capture_rank(options.pattern.as_ref(), capture, &name)
            }
        };
        let directory = options.directories.iter().position(|known| Arc::ptr_eq(known, file.directory)).unwrap_or(0);
        Self { number, text, name: file.name.into(), directory }
    }
}

/// Decides when a file has been unchanged for long enough.
#[derive(Clone, Copy)]
pub struct SettleTimer {
    pub stat: Stat,
    ready_at: Instant,
    is_remote: bool,
    /// Why the file has to wait for longer than `settle`.
    delay: Option<Delay>,
}

#[derive(Clone, Copy, PartialEq)]
enum Delay {
    OpenFile,
    OpenLine,
}

impl SettleTimer {
    /// If the file is seen for the first time, the time since its last change counts towards `settle`.
    pub fn new(stat: Stat, earlier: Option<Self>, settle: Duration) -> Self {
        let unchanged_for = clock::since((stat.changed_at / 1000) as i64);
        match earlier {
            Some(earlier) if earlier.stat == stat => earlier,
            Some(_) => Self::ready_in(stat, settle),
            None => Self::ready_in(stat, settle.saturating_sub(unchanged_for)),
        }
    }

    fn ready_in(stat: Stat, time: Duration) -> Self {
        Self { stat, ready_at: Instant::now() + time, is_remote: false, delay: None }
    }

    pub fn time_left(&self) -> Duration {
        self.ready_at.saturating_duration_since(Instant::now())
    }
}

#[derive(Default)]
pub(super) struct Inbox {
    timers: BTreeMap<Rank, SettleTimer>,
    earlier: BTreeMap<Rank, SettleTimer>,
    /// Files up to this rank are ignored, because an earlier inbox had them.
    after: Option<Rank>,
    /// The last file that this scan has kept, if it had no room for all.
    truncated_after: Option<Rank>,
    /// When the last scan ended. A file that has settled since then has not been checked for writers.
    scanned_at: Option<Instant>,
    /// How many files of this scan wait for their markers, and one of them.
    pub(super) unmarked: Option<(usize, PathBuf)>,
}

impl Inbox {
    pub(crate) fn begin_scan(&mut self) {
        self.earlier = std::mem::take(&mut self.timers);
        self.truncated_after = None;
        self.unmarked = None;
    }

    pub(super) fn add(&mut self, source: &DirectorySource, file: &Listed) {
        let rank = Rank::of(source, file);
        let stat = file.stat();
        let options = &source.options;
        if self.after.as_ref().is_some_and(|after| rank <= *after) {
            return;
        } else if source.lacks_marker(&file.directory.path.join(file.name)) {
            self.unmarked.get_or_insert_with(|| (0, file.name.to_owned())).0 += 1;
            return;
        }
        // Another machine's clock may be ahead or behind, so only the time that the file has been watched counts.
        let remote_timer = file.is_remote.then(|| SettleTimer::ready_in(stat, options.settle));
        let timer = SettleTimer::new(stat, self.earlier.remove(&rank).or(remote_timer), options.settle);
        self.timers.insert(rank, SettleTimer { is_remote: file.is_remote, ..timer });
        if self.timers.len() > MAX_LISTED_FILES {
            self.timers.pop_last();
            self.truncated_after = self.timers.keys().next_back().cloned();
        }
    }

    /// Ends a scan, and delays the settled files whose upload may only have stalled.
    pub(crate) fn end_scan(&mut self, source: &DirectorySource) {
        let now = Instant::now();
        let options = &source.options;
        self.scanned_at = Some(now);
        if options.marker.is_some() || options.handling == Handling::Growing {
            return;
        }
        let settled = Vec::from_iter(self.timers.iter_mut().filter(|(_, timer)| timer.ready_at <= now));
        if settled.is_empty() {
            return;
        }
        let writers = Writers::find();
        let open_line_wait = options.settle.saturating_mul(OPEN_LINE_SETTLES);
        for (Rank { name, directory, .. }, timer) in settled {
            let path = options.directories[*directory].path.join(name);
            if let Some(process) = writers.of(&path) {
                if timer.delay != Some(Delay::OpenFile) {
                    tracing::warn!("{name:?} waits, because process {process} has it open for writing");
                }
                timer.ready_at = now + OPEN_FILE_POLL;
                timer.delay = Some(Delay::OpenFile);
            } else if timer.delay != Some(Delay::OpenLine)
                && !open_line_wait.is_zero()
                && (timer.is_remote || !writers.would_show(&path))
                && readiness::ends_within_line(&path, &path.to_string_lossy(), source.decoding.format())
            {
                let unchanged_for = clock::since((timer.stat.changed_at / 1000) as i64);
                let time_left =
                    open_line_wait.saturating_sub(if timer.is_remote { options.settle } else { unchanged_for });
                if !time_left.is_zero() {
                    tracing::warn!(
                        "{name:?} waits for {:.0} more seconds, because its last line has no end and its sender may \
                         still be writing",
                        time_left.as_secs_f64().ceil()
                    );
                }
                timer.ready_at = now + time_left;
                timer.delay = Some(Delay::OpenLine);
            }
        }
    }

    /// An inbox for the files that this one had no room for.
    pub(super) fn rest(&self) -> Option<Self> {
        self.truncated_after.clone().map(|last| Self { after: Some(last), ..Self::default() })
    }

    /// The files of the last scan in order, each with whether it is ready.
    pub(super) fn files<'a>(
        &'a self,
        position: usize,
        source: &'a DirectorySource,
    ) -> impl Iterator<Item = (InputFile, bool)> + 'a {
        self.timers.iter().map(move |(rank, SettleTimer { stat, ready_at, .. })| {
            let is_ready = self.scanned_at.is_some_and(|scanned_at| *ready_at <= scanned_at);
            let directory = source.options.directories[rank.directory].clone();
            let version = Arc::new(FileVersion { path: directory.path.join(&rank.name), stat: *stat });
            (InputFile { source: position, directory, name: rank.name.clone().into(), version }, is_ready)
        })
    }

    /// How long after the last scan all of its files are ready, if none changes.
    pub(super) fn time_left(&self) -> Duration {
        let ready_at = self.timers.values().map(|timer| timer.ready_at).max();
        ready_at
            .zip(self.scanned_at)
            .map(|(ready_at, scanned_at)| ready_at.saturating_duration_since(scanned_at))
            .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn source_in(directory: &std::path::Path, settle: &str) -> DirectorySource {
        let text = format!("{{ directory: in, settle: {settle} }}");
        let document = millrace_config::Document::parse("app.yaml", &text, &BTreeMap::new(), &|_| None);
        let options = document.root().fields(crate::files::options::OPTIONS).unwrap();
        let options = crate::files::options::DirectoryOptions::read(options, &Default::default(), directory).unwrap();
        let decoding = millrace_formats::DecodingConfig::of_csv(Default::default());
        DirectorySource { name: "s".into(), decoding, options }
    }

    #[test]
    fn a_long_backlog_is_listed_in_parts_and_in_order() {
        let root = tempfile::tempdir().unwrap();
        let source = source_in(root.path(), "0s");
        let names: Vec<PathBuf> = (0..MAX_LISTED_FILES + 3).map(|number| format!("{number:06}").into()).collect();
        fs::write(root.path().join("empty"), "").unwrap();
        let metadata = fs::metadata(root.path().join("empty")).unwrap();
        let mut next = Some(Inbox::default());
        let mut parts = Vec::<Vec<PathBuf>>::new();
        while let Some(mut inbox) = next {
            for name in names.iter().rev() {
                let directory = &source.options.directories[0];
                inbox.add(&source, &Listed { directory, name, metadata: metadata.clone(), is_remote: false });
            }
            parts.push(inbox.files(0, &source).map(|(file, _)| file.name).collect());
            next = inbox.rest();
        }
        assert!(parts.len() == 2 && parts.concat() == names);
    }

    #[test]
    fn the_times_of_another_machine_do_not_make_a_file_ready() {
        let root = tempfile::tempdir().unwrap();
        let source = source_in(root.path(), "1h");
        // Any file that has rested for a while here stands for one whose server's clock is behind.
        let metadata = fs::metadata(root.path()).unwrap();
        std::thread::sleep(Duration::from_millis(50));
        let time_left = |is_remote| {
            let mut inbox = Inbox::default();
            let directory = &source.options.directories[0];
            inbox.add(&source, &Listed { directory, name: "a".as_ref(), metadata: metadata.clone(), is_remote });
            inbox.timers.into_values().next().unwrap().ready_at
        };
        let earliest = Instant::now() + Duration::from_secs(3600);
        assert!(time_left(true) >= earliest);
        assert!(time_left(false) < Instant::now() + Duration::from_millis(3_600_000 - 40));
    }
}
