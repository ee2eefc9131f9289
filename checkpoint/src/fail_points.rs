//! Places where a test can make the server crash, panic or hang. A release build has none.
//!
//! `MILLRACE_FAIL_POINTS` holds rules between semicolons: `POINT=ACTION`, then optionally `@N` for only the N-th time,
//! or `:TEXT` for only where the point's subject contains that text. The actions are `abort`, `panic`, `hang`,
//! `freeze` and `error`. The rule `list` prints each point as it is passed.

/// Runs a step that changes what is on disk, between the points `STEP.before` and `STEP.after`.
#[inline]
pub fn durable<T>(step: &str, work: impl FnOnce() -> T) -> T {
    pass(step, ".before", "");
    let result = work();
    pass(step, ".after", "");
    result
}

/// A fail point in the work on `subject`. Returns whether the caller should simulate an error.
#[inline]
pub fn fail_point(point: &str, subject: &str) -> bool {
    pass(point, "", subject)
}

#[cfg(not(debug_assertions))]
#[inline]
fn pass(_point: &str, _side: &str, _subject: &str) -> bool {
    false
}

#[cfg(debug_assertions)]
fn pass(point: &str, side: &str, subject: &str) -> bool {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicUsize, Ordering};

    static RULES: LazyLock<Vec<(String, AtomicUsize)>> = LazyLock::new(|| {
        let rules = std::env::var("MILLRACE_FAIL_POINTS").unwrap_or_default();
        rules.split_terminator(';').map(|rule| (rule.to_owned(), AtomicUsize::new(0))).collect()
    });
    for (rule, passes) in RULES.iter() {
        if rule == "list" {
            // Printed in one write, so that other threads' output cannot split the line.
            let line = format!("fail point {point}{side}\n");
            eprint!("{line}");
        }
        let Some(action) = rule.strip_prefix(&format!("{point}{side}=")) else { continue };
        let (action, wanted_subject) = action.split_once(':').unwrap_or((action, ""));
        let (action, nth) = action.split_once('@').unwrap_or((action, ""));
        let passes = passes.fetch_add(1, Ordering::Relaxed) + 1;
        if !subject.contains(wanted_subject) || nth.parse().is_ok_and(|nth: usize| nth != passes) {
            continue;
        }
        match action {
            "abort" => std::process::abort(),
            "hang" => std::thread::sleep(std::time::Duration::MAX),
            "freeze" => {
                let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::STOP);
                // The signal may reach another thread first.
                std::thread::sleep(std::time::Duration::from_millis(200));
            }
            "error" => return true,
            _ => panic!("at the fail point {point}{side}"),
        }
    }
    false
}
