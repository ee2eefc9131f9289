//! The progress bar of a run with `--once`. It appears only on a terminal, and only after a moment.

use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use millrace_runtime::Server;
use parking_lot::Mutex;

use crate::summary::{count, grouped};

const PERIOD: Duration = Duration::from_millis(250);
const OF_FILES: &str = "[{wide_bar}] {human_pos} of {human_len} files  {msg}  {elapsed}";
const OPEN_ENDED: &str = "{spinner} {msg}  {elapsed}";

/// The bar that is on the screen.
static SHOWN: Mutex<Option<ProgressBar>> = Mutex::new(None);

pub(crate) fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are fixed").progress_chars("=> ")
}

/// Lets the log write a line without tearing the bar.
pub(crate) fn suspend_bar<T>(write: impl FnOnce() -> T) -> T {
    let bar = SHOWN.lock().clone();
    match bar {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

/// Takes the bar away when it is dropped.
pub(crate) struct Shown(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

/// `takes_input` says whether the run processes the waiting files, so that their number is the bar's length.
pub(crate) fn show(server: &Arc<Server>, takes_input: bool) -> Option<Shown> {
    (std::io::stderr().is_terminal() && !crate::logging::is_json()).then_some(())?;
    let server = server.clone();
    let (done, is_done) = mpsc::channel();
    let before = server.progress();
    let waiting = if takes_input { server.waiting_files() } else { 0 };
    let draw = move || {
        let bar = ProgressBar::new(waiting).with_style(style(if waiting > 0 { OF_FILES } else { OPEN_ENDED }));
        while is_done.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
            let now = server.progress();
            let rate = now.records as f64 / bar.elapsed().as_secs_f64();
            SHOWN.lock().get_or_insert_with(|| bar.clone());
            bar.set_position((now.files - before.files).min(waiting));
            bar.set_message(format!("{}, {} a second", count(now.records, "record"), grouped(rate as u64)));
            bar.tick();
        }
        SHOWN.lock().take();
        bar.finish_and_clear();
    };
    std::thread::Builder::new().name("progress".into()).spawn(draw).ok().map(|thread| Shown(Some((done, thread))))
}

impl Drop for Shown {
    fn drop(&mut self) {
        if let Some((done, thread)) = self.0.take() {
            drop(done);
            let _ = thread.join();
        }
    }
}
