//! One app in a scratch directory.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

/// A rule for fail points. A test that counts commits needs it, because the clock decides how many files share one.
pub(crate) const UNSHARED: &str = "share_commit=error";

pub(crate) const COPY: &str = "name: app
sources:
  drop:
    files: { directory: in, pattern: '\\.csv(\\.gz)?$', settle: 0s }
    schema: [id: int, note: text]
sinks:
  rows: {}
";

/// Far longer than anything takes, so that only a real hang reaches it.
const PATIENCE: Duration = Duration::from_secs(120);

#[track_caller]
pub(crate) fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub(crate) fn assert_says(said: &str, part: &str) {
    assert!(said.contains(part), "expected {part:?} in: {said}");
}

pub(crate) fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path).canonicalize().unwrap()
}

/// What is in one of the project's directories, in name order.
pub(crate) fn project_files(directory: &str) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(fs::read_dir(project(directory)).unwrap().map(|entry| entry.unwrap().path()));
    paths.sort();
    paths
}

/// All files in a directory and in its subdirectories.
pub(crate) fn files_below(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] }).collect()
}

/// From below those that the kernel hands out, so that it is still free when its server starts again.
pub(crate) fn free_port() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let next = || 10_000 + (std::process::id() % 20) as u16 * 1000 + TAKEN.fetch_add(1, Ordering::SeqCst);
    let is_free =
        |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok() && UdpSocket::bind(("127.0.0.1", *port)).is_ok();
    std::iter::repeat_with(next).find(is_free).unwrap()
}

/// The lines of [`COPY`]'s schema that have these ids.
pub(crate) fn lines(ids: std::ops::Range<u64>) -> Vec<String> {
    ids.map(|id| format!("{id},n{id}")).collect()
}

/// The same as a file.
pub(crate) fn table(ids: std::ops::Range<u64>) -> String {
    format!("id,note\n{}\n", lines(ids).join("\n"))
}

/// What DuckDB answers, as CSV without a header.
#[track_caller]
pub(crate) fn duckdb(site: &Site, query: &str) -> String {
    let query = format!("SET autoinstall_known_extensions = false; {query}");
    expect_status(0, Command::new("duckdb").args(["-csv", "-noheader", "-c", &query]).current_dir(site.path("")))
}

/// Holds files of JSON or YAML against a JSON Schema, by a validator that is not ours.
#[track_caller]
pub(crate) fn validate(site: &Site, status: i32, schema: &Value, files: &[PathBuf]) -> String {
    site.write("schema.json", schema.to_string());
    expect_status(
        status,
        Command::new("check-jsonschema").args(["--schemafile", "schema.json"]).args(files).current_dir(site.path("")),
    )
}

/// With each run of spaces as one, so that a table can be compared whatever its widths.
pub(crate) fn squeezed(text: &str) -> String {
    text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ") + "\n").collect()
}

pub(crate) fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

pub(crate) fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// Checks the exit status, and returns all that was printed.
#[track_caller]
pub(crate) fn expect_status(status: i32, command: &mut Command) -> String {
    let Output { status: ended, stdout, stderr } = command.output().unwrap();
    let said = String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned();
    assert_eq!(ended.code(), Some(status), "{said}");
    said
}

pub(crate) struct Site {
    root: tempfile::TempDir,
    elsewhere: Vec<tempfile::TempDir>,
}

impl Site {
    pub(crate) fn empty() -> Self {
        Self { root: tempfile::tempdir().unwrap(), elsewhere: Vec::new() }
    }

    pub(crate) fn new(app: &str) -> Self {
        let site = Self::empty();
        fs::create_dir(site.path("in")).unwrap();
        site.write("app.yaml", app);
        site
    }

    /// As `init` writes it.
    pub(crate) fn of_example(name: &str) -> Self {
        let site = Self::empty();
        site.expect(0, &format!("init . --example {name}"));
        site
    }

    pub(crate) fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.root.path().join(relative)
    }

    pub(crate) fn put_on_another_file_system(&mut self, directory: &str) {
        let link = self.path(directory);
        let target = tempfile::tempdir_in("/dev/shm").unwrap();
        assert_ne!(target.path().metadata().unwrap().dev(), self.path("").metadata().unwrap().dev());
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        symlink(&target, link).unwrap();
        self.elsewhere.push(target);
    }

    /// By rename, so that a running server never sees half a file.
    pub(crate) fn write(&self, relative: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let partial = self.path(&relative).with_file_name(".partial");
        fs::create_dir_all(partial.parent().unwrap()).unwrap();
        fs::write(&partial, content).unwrap();
        fs::rename(partial, self.path(relative)).unwrap();
    }

    pub(crate) fn deliver(&self, name: &str, content: impl AsRef<[u8]>) {
        self.write(format!("in/{name}"), content);
    }

    pub(crate) fn read(&self, relative: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(relative)).unwrap()).into_owned()
    }

    #[track_caller]
    pub(crate) fn edit(&self, from: &str, to: &str) {
        assert!(self.read("app.yaml").contains(from), "the app has no `{from}`");
        self.write("app.yaml", self.read("app.yaml").replace(from, to));
    }

    /// `millrace`, with these space-separated arguments, in the site's directory.
    pub(crate) fn command(&self, arguments: &str) -> Command {
        self.command_under(&[], arguments)
    }

    /// The same, started by another program.
    pub(crate) fn command_under(&self, starter: &[&str], arguments: &str) -> Command {
        let mut words =
            starter.iter().copied().chain([env!("CARGO_BIN_EXE_millrace")]).chain(arguments.split_whitespace());
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(self.path("")).env("NO_PROXY", "*");
        command.env_remove("MILLRACE_TOKEN").env_remove("MILLRACE_READ_TOKEN").env_remove("MILLRACE_SEND_TOKEN");
        std::env::vars_os()
            .filter(|(name, _)| name.as_encoded_bytes().starts_with(b"AWS_"))
            .for_each(|(name, _)| _ = command.env_remove(name));
        command
    }

    #[track_caller]
    pub(crate) fn run_once(&self, status: i32, options: &str) -> String {
        expect_status(status, &mut self.command(&format!("run app.yaml --once {options}")))
    }

    /// Checks the exit status, and returns all that was printed.
    #[track_caller]
    pub(crate) fn expect(&self, status: i32, arguments: &str) -> String {
        expect_status(status, &mut self.command(arguments))
    }

    /// Runs once, up to a fail point such as `commit.after=abort@2`.
    #[track_caller]
    pub(crate) fn abort_at(&self, rule: &str, options: &str) {
        let ended =
            self.command(&format!("run app.yaml --once {options}")).env("MILLRACE_FAIL_POINTS", rule).output().unwrap();
        assert_eq!(ended.status.signal(), Some(Signal::ABORT.as_raw()), "{rule}: {ended:?}");
    }

    /// The units that `millrace files` finds, oldest first.
    #[track_caller]
    pub(crate) fn ledger(&self, options: &str) -> Vec<Value> {
        let page: Value = self.expect(0, &format!("files app.yaml --json {options}")).parse().unwrap();
        page["units"].as_array().unwrap().iter().rev().cloned().collect()
    }

    /// The file and the outcome of each.
    #[track_caller]
    pub(crate) fn outcomes(&self, options: &str) -> Vec<String> {
        let outcome =
            |unit: &Value| format!("{} {}", unit["file"].as_str().unwrap_or("-"), unit["outcome"].as_str().unwrap());
        self.ledger(options).iter().map(outcome).collect()
    }

    pub(crate) fn serve(&self, options: &str) -> Running {
        self.start(self.command(&format!("run app.yaml {options}")))
    }

    pub(crate) fn serve_with_fail_points(&self, rules: &str) -> Running {
        let mut command = self.command("run app.yaml");
        command.env("MILLRACE_FAIL_POINTS", rules);
        self.start(command)
    }

    /// Starts a server on a free port.
    pub(crate) fn start(&self, command: Command) -> Running {
        self.start_as("server", command)
    }

    /// The same, with a log of this name.
    pub(crate) fn start_as(&self, name: &str, mut command: Command) -> Running {
        let log = self.path(format!("{name}.log"));
        let child = command.args(["--listen", "127.0.0.1:0"]).stderr(File::create(&log).unwrap()).spawn().unwrap();
        let mut running = Running { child: Owned(child), url: String::new(), log };
        wait_for("the API's address", || {
            assert!(running.child.0.try_wait().unwrap().is_none(), "the server ended: {}", running.log());
            let log = running.log();
            let url = log.split_once("the admin API is at ").and_then(|(_, rest)| rest.split_once(['\n', '"']));
            url.map(|(url, _)| running.url = url.to_owned()).is_some()
        });
        running
    }

    /// The files in a directory, in name order, without dot-files.
    pub(crate) fn names(&self, directory: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(directory)).into_iter().flatten().flatten();
        let mut names: Vec<String> = (entries.filter(|entry| entry.path().is_file()))
            .map(|entry| entry.file_name().to_string_lossy().into_owned())
            .filter(|name| !name.starts_with('.'))
            .collect();
        names.sort();
        names
    }

    /// A sink's lines, without the headers.
    pub(crate) fn rows(&self, sink: &str) -> Vec<String> {
        let text = |name: &String| self.read(&format!("out/{sink}/{name}"));
        let rows =
            |text: String| text.lines().skip(usize::from(sink != "rejected")).map(str::to_owned).collect::<Vec<_>>();
        self.names(&format!("out/{sink}")).iter().map(text).flat_map(rows).collect()
    }

    pub(crate) fn rejects(&self) -> Vec<Value> {
        self.rows("rejected").iter().map(|line| line.parse().unwrap()).collect()
    }

    /// Every published file, by its path under `out`.
    pub(crate) fn outputs(&self) -> BTreeMap<String, String> {
        let tables = fs::read_dir(self.path("out"))
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let paths =
            |table: String| self.names(&format!("out/{table}")).into_iter().map(move |name| format!("{table}/{name}"));
        let paths = tables.filter(|table| !table.starts_with('.')).flat_map(paths);
        paths.map(|path| (path.clone(), self.read(&format!("out/{path}")))).collect()
    }
}

/// A process that is killed when dropped.
pub(crate) struct Owned(pub(crate) Child);

pub(crate) struct Running {
    pub(crate) child: Owned,
    pub(crate) url: String,
    pub(crate) log: PathBuf,
}

impl Running {
    pub(crate) fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub(crate) fn request(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: impl AsRef<[u8]>,
    ) -> (u16, String) {
        let config =
            ureq::Agent::config_builder().proxy(None).http_status_as_error(false).timeout_global(Some(PATIENCE));
        let request = ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let mut reply = ureq::Agent::from(config.build()).run(request.body(body.as_ref()).unwrap()).unwrap();
        let status = reply.status().as_u16();
        if status >= 400 {
            assert_eq!(reply.headers()["content-type"], "application/problem+json", "{method} {path}");
        }
        (status, reply.body_mut().read_to_string().unwrap())
    }

    pub(crate) fn status_of(&self, method: &str, path: &str) -> u16 {
        self.request(method, path, &[], "").0
    }

    #[track_caller]
    pub(crate) fn call(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> Value {
        let (status, text) = self.request(method, path, &[], body);
        assert!((200..300).contains(&status), "{method} {path}: {status} {text}");
        text.parse().unwrap_or(Value::Null)
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Value {
        self.call("GET", path, "")
    }

    pub(crate) fn app(&self) -> Value {
        self.get("/v1/apps/app")
    }

    /// The same without the files that wait, which are counted in the background and perhaps not yet.
    pub(crate) fn books(&self) -> Value {
        let mut app = self.app();
        app["sources"].take();
        app
    }

    /// Where the files are that wait to be mended.
    pub(crate) fn failed_paths(&self) -> Vec<String> {
        let failed = self.get("/v1/apps/app/files/failed");
        failed["files"].as_array().unwrap().iter().map(|file| file["path"].as_str().unwrap().to_owned()).collect()
    }

    pub(crate) fn actor(&self, name: &str) -> Value {
        self.get("/v1/actors").as_array().unwrap().iter().find(|actor| actor["name"] == name).unwrap().clone()
    }

    /// The value of a series, written as `/metrics` writes it.
    #[track_caller]
    pub(crate) fn metric(&self, series: &str) -> f64 {
        let text = self.request("GET", "/metrics", &[], "").1;
        let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok());
        value.unwrap_or_else(|| panic!("there is no {series} in:\n{text}"))
    }

    #[track_caller]
    pub(crate) fn wait_committed(&self, files: usize) {
        wait_for("committed files", || self.app()["files"]["committed"].as_u64().unwrap() >= files as u64);
    }

    #[track_caller]
    pub(crate) fn wait_read(&self, records: u64) {
        wait_for("committed records", || self.app()["records"]["read"].as_u64().unwrap() >= records);
    }

    /// Returns why it is paused.
    #[track_caller]
    /// Returns why the sink's destination is down.
    pub(crate) fn wait_sink_down(&self, sink: &str) -> String {
        let mut cause = Value::Null;
        wait_for("a sink that is down", || {
            cause = self.app()["lagging"][sink]["cause"].take();
            cause.is_string()
        });
        cause.as_str().unwrap().to_owned()
    }

    pub(crate) fn wait_caught_up(&self) {
        wait_for("the sinks to catch up", || {
            let app = self.app();
            app["state"] == "running" && app["lagging"].as_object().unwrap().is_empty()
        });
    }

    pub(crate) fn wait_paused(&self) -> String {
        let mut app = Value::Null;
        wait_for("a pause", || {
            app = self.app();
            app["state"] == "paused"
        });
        app["cause"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub(crate) fn wait_state(&self, state: &str) {
        wait_for(state, || self.app()["state"] == state);
    }

    /// For a fail point that says `freeze`.
    pub(crate) fn wait_frozen(&self) {
        let status = format!("/proc/{}/stat", self.child.0.id());
        wait_for("it to freeze", || fs::read_to_string(&status).unwrap().contains(") T "));
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child.0), signal).unwrap();
    }

    #[track_caller]
    pub(crate) fn stop(mut self) {
        self.signal(Signal::TERM);
        wait_for("the server to end", || self.child.0.try_wait().unwrap().is_some());
        assert_eq!(self.child.0.wait().unwrap().code(), Some(0), "{}", self.log());
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}
