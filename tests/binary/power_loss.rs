//! A power cut loses what was not synced, which no kill can show. So a real run is traced, and its order checked.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::site::expect_status;
use crate::workload::Workload;

const CALLS: &str = "trace=openat,write,pwrite64,copy_file_range,sendfile,fsync,fdatasync,syncfs,\
                     ?rename,renameat,renameat2,?unlink,unlinkat,?mkdir,mkdirat";

/// A system call that succeeded. Threads overlap, so it has a line of the trace for its start and one for its end.
struct Call {
    start: usize,
    end: usize,
    thread: String,
    name: String,
    text: String,
}

impl Call {
    fn quoted(&self) -> impl Iterator<Item = &str> {
        self.text.split('"').skip(1).step_by(2)
    }

    fn descriptors(&self) -> impl Iterator<Item = &Path> {
        self.text.split(['<', '>']).skip(1).step_by(2).map(Path::new)
    }

    /// Its path arguments, as descriptors show them.
    fn paths(&self, site: &Path) -> Vec<PathBuf> {
        let resolved = |path: PathBuf| path.parent().unwrap().canonicalize().unwrap().join(path.file_name().unwrap());
        self.quoted().map(|path| resolved(site.join(path))).collect()
    }

    fn written(&self) -> Option<&Path> {
        match self.name.as_str() {
            "write" | "pwrite64" | "sendfile" => self.descriptors().next(),
            "copy_file_range" => self.descriptors().nth(1),
            _ => None,
        }
    }
}

struct Trace(Vec<Call>);

impl Trace {
    fn parse(text: &str) -> Self {
        let mut calls = Vec::new();
        let mut begun = HashMap::new();
        for (end, (thread, line)) in text.lines().filter_map(|line| line.split_once(' ')).enumerate() {
            if let Some(head) = line.strip_suffix("<unfinished ...>") {
                begun.insert(thread, (end, head));
                continue;
            }
            let (start, text) = match line.split_once(" resumed>") {
                Some((_, tail)) => begun.remove(thread).map(|(start, head)| (start, format!("{head}{tail}"))).unwrap(),
                None => (end, line.to_owned()),
            };
            if let Some((name, _)) = text.trim_start().split_once('(').filter(|_| !text.contains("= -1 E")) {
                calls.push(Call { start, end, thread: thread.to_owned(), name: name.to_owned(), text });
            }
        }
        Self(calls)
    }

    fn points(&self, name: &str) -> impl Iterator<Item = usize> {
        let line = format!("\"fail point {name}\\n\"");
        self.0.iter().filter(move |call| call.text.contains(&line)).map(|call| call.start)
    }

    /// When the thread that made this call next reports that its share of a unit is done. From then on, the unit may be
    /// forgotten.
    fn task_done_after(&self, call: &Call) -> Option<usize> {
        let is_of_thread = |at: &usize| self.0.iter().any(|point| point.start == *at && point.thread == call.thread);
        self.points("task_done").filter(|at| *at > call.end).find(is_of_thread)
    }

    /// When the commit of this unit began. After each commit, the mark is renamed to the commit's last unit.
    fn commit_of(&self, unit: u64) -> usize {
        let marked = |call: &Call| call.text.rsplit_once("last-").and_then(|(_, rest)| rest[..12].parse::<u64>().ok());
        let mark = self.on_files("rename").find(|call| marked(call) >= Some(unit)).unwrap();
        self.points("commit.before").filter(|at| *at < mark.start).last().unwrap()
    }

    fn is_synced(&self, path: &Path, after: usize, before: usize) -> bool {
        let syncs = self.0.iter().filter(|call| call.name.ends_with("sync") && call.start > after && call.end < before);
        syncs.flat_map(Call::descriptors).any(|synced| synced == path)
    }

    fn has_content(&self, file: &Path, before: usize) -> bool {
        let last_write = self.0.iter().rfind(|call| call.written() == Some(file)).expect("it was written");
        let with_all = |call: &Call| {
            call.name == "syncfs"
                && call.start > last_write.end
                && call.end < before
                && call.descriptors().eq(file.parent())
        };
        self.is_synced(file, last_write.end, before) || self.0.iter().any(with_all)
    }

    fn has_name(&self, file: &Path, before: usize) -> bool {
        let creates = |call: &&Call| call.text.contains("O_CREAT") && call.descriptors().last() == Some(file);
        self.is_synced(file.parent().unwrap(), self.0.iter().find(creates).unwrap().end, before)
    }

    /// Calls of this kind on input and output. RocksDB answers for its own files.
    fn on_files(&self, kind: &str) -> impl Iterator<Item = &Call> {
        self.0.iter().filter(move |call| call.name.starts_with(kind) && !call.text.contains("state"))
    }
}

#[test]
fn whatever_a_step_relies_on_is_synced_before_it() {
    // Small files are synced one by one, many at once, and large ones as they end.
    check_order(&Workload::new(4, 300), 0);
    check_order(&Workload::new(1, 20_000), 0);
    check_order(&Workload::new(60, 5), 0);
    // How many units share a commit is up to the scheduler, so here each has many files by itself.
    let syncs_all = check_order(&Workload::new(3, 50), 16).0.iter().any(|call| call.name == "syncfs");
    assert!(syncs_all, "the temporary directory must be on a local disk");
}

fn check_order(work: &Workload, further_sinks: usize) -> Trace {
    let mut site = Workload::site();
    let sinks = String::from_iter((0..further_sinks).map(|n| format!("\n  copy_{n}: {{ from: calls }}")));
    site.edit("sinks:", &format!("sinks:{sinks}"));
    work.deliver(&site, ..);
    site.put_on_another_file_system("in/archive");
    site.put_on_another_file_system("out/usage");
    let strace = ["strace", "-f", "-y", "-s", "64", "-o", "trace", "-e", CALLS];
    expect_status(0, site.command_under(&strace, "run app.yaml --once --flush").env("MILLRACE_FAIL_POINTS", "list"));
    work.verify(&site);
    let trace = Trace::parse(&site.read("trace"));
    let root = site.path("");

    for step in ["create_state", "declare_steps", "switch_version", "commit"] {
        let spans = Vec::from_iter(trace.points(&format!("{step}.before")).zip(trace.points(&format!("{step}.after"))));
        assert!(!spans.is_empty(), "{step}");
        for (before, after) in spans {
            let is_log = |call: &&Call| call.written().is_some_and(|file| file.extension().is_some_and(|e| e == "log"));
            let thread = &trace.0.iter().find(|call| call.start == before).unwrap().thread;
            let is_its = |call: &&Call| call.thread == *thread && (before..after).contains(&call.start);
            let write = trace.0.iter().filter(is_log).rfind(is_its).unwrap();
            assert!(trace.is_synced(write.written().unwrap(), write.end, after), "{step} is not synced");
        }
    }

    // A segment's pages bypass the log, so the files that they are flushed to must be synced before the switch.
    let is_table = |file: &&Path| file.extension().is_some_and(|ending| ending == "sst" || ending == "blob");
    for (written, switch) in trace
        .points("write_rows.after")
        .map(|at| (at, trace.points("switch_version.before").find(|switch| *switch > at).unwrap()))
    {
        let flushed = trace.0.iter().filter(|call| (written..switch).contains(&call.start)).filter_map(Call::written);
        let flushed = Vec::from_iter(flushed.filter(is_table));
        assert!(!flushed.is_empty() && flushed.iter().all(|file| trace.has_content(file, switch)), "{flushed:?}");
    }

    let mut moves = 0;
    for call in trace.on_files("rename").chain(trace.on_files("unlink")) {
        let paths = call.paths(&root);
        let what = &call.text;
        if what.contains("last-") || what.contains("stamp") || what.contains(".millrace-lock") {
            continue;
        }
        moves += 1;
        if paths[0].parent().unwrap().ends_with(".staging") {
            let commit = trace.commit_of(paths[0].file_name().unwrap().to_str().unwrap()[..12].parse().unwrap());
            assert!(commit < call.start, "before its commit: {what}");
            assert!(trace.has_content(&paths[0], commit) && trace.has_name(&paths[0], commit), "too early: {what}");
        }
        let forgotten = trace.task_done_after(call).unwrap();
        for directory in paths.iter().map(|path| path.parent().unwrap()) {
            assert!(trace.is_synced(directory, call.end, forgotten), "forgotten too early: {what}");
        }
        if call.name.starts_with("unlink") {
            let renames = || trace.on_files("rename").filter(|rename| rename.thread == call.thread);
            let copy = renames().filter(|copy| copy.end < call.start).last().unwrap();
            let [copying, whole] = &copy.paths(&root)[..] else { panic!("{}", copy.text) };
            assert!(trace.has_content(copying, copy.start), "not whole: {}", copy.text);
            assert!(trace.is_synced(whole.parent().unwrap(), copy.end, call.start), "deleted too early: {what}");
            let shown = renames().find(|shown| shown.start > call.end).unwrap();
            assert!(trace.is_synced(paths[0].parent().unwrap(), call.end, shown.start), "may come back: {what}");
        }
    }
    let copied = work.files.len() + site.names("out/usage").len();
    let all = work.files.len() + site.outputs().len();
    assert_eq!(moves, all + 2 * copied + work.files.len());

    for call in trace.0.iter().filter(|call| call.name.starts_with("mkdir")) {
        let relied_on =
            trace.task_done_after(call).or(trace.points("commit.before").find(|at| *at > call.end)).unwrap();
        assert!(trace.is_synced(call.paths(&root)[0].parent().unwrap(), call.end, relied_on), "{}", call.text);
    }
    trace
}
