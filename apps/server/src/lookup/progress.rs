//! The progress bar of a load or an export. It appears only on a terminal, and only after a moment.

use std::io::IsTerminal;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget};

use crate::client::Client;
use crate::progress::style;

const PERIOD: Duration = Duration::from_millis(400);
const SENDING: &str = "{msg:9} [{wide_bar}] {percent:>3}%  {bytes} of {total_bytes}  {elapsed}";
const COUNTING: &str = "{msg:9} {bytes}  {elapsed}";
const WORKING: &str = "{msg:9} [{wide_bar}] {percent:>3}%  {elapsed}";

/// `work` gets a bar that counts bytes. Once the server starts to load `segment`, the bar shows that progress instead.
pub(super) fn shown<T>(
    client: &Client,
    segment: Option<&str>,
    activity: &'static str,
    size: Option<u64>,
    work: impl FnOnce(&ProgressBar) -> T,
) -> T {
    let bar = ProgressBar::with_draw_target(size, ProgressDrawTarget::hidden()).with_message(activity);
    bar.set_style(style(if size.is_some() { SENDING } else { COUNTING }));
    if !std::io::stderr().is_terminal() {
        return work(&bar);
    }
    let (done, is_done) = mpsc::channel::<()>();
    let drawn = bar.clone();
    let draw = move || {
        while is_done.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
            if drawn.is_hidden() {
                drawn.set_draw_target(ProgressDrawTarget::stderr());
            }
            let is_sent = size.is_none_or(|size| drawn.position() >= size || drawn.message() != activity);
            let status =
                segment.filter(|_| is_sent).and_then(|segment| client.get(&format!("/v1/lookups/{segment}")).ok());
            let loading = status.as_ref().map(|status| &status["loading"]);
            if let Some((stage, percent)) = loading.and_then(|at| at["stage"].as_str().zip(at["percent"].as_u64())) {
                drawn.update(|state| {
                    state.set_len(100);
                    state.set_pos(percent);
                });
                drawn.set_style(style(WORKING));
                drawn.set_message(stage.to_owned());
            }
            drawn.tick();
        }
    };
    std::thread::scope(|threads| {
        // Without the thread there is no bar, and the work goes on.
        let _ = std::thread::Builder::new().name("progress".into()).spawn_scoped(threads, draw);
        let result = work(&bar);
        drop(done);
        bar.finish_and_clear();
        result
    })
}
