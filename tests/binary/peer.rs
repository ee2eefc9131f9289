//! Runs the other systems that tests talk to. `ops/dev test` installs them.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::site::{Site, expect_status, wait_for};

/// A process with all that it has started. They are killed when this is dropped.
pub(crate) struct Peer {
    child: Child,
    log: PathBuf,
}

pub(crate) fn installed(variable: &str) -> PathBuf {
    std::env::var_os(variable)
        .unwrap_or_else(|| panic!("{variable} is not set; run the tests with `ops/dev test`"))
        .into()
}

/// A JVM that starts quickly, with the jars and the class of `tests/peers/NAME`.
pub(crate) fn java(name: &str) -> Command {
    let built = installed("MILLRACE_PEERS").join(name);
    let mut command = Command::new("java");
    command.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m", "-Djava.net.preferIPv4Stack=true", "-cp"]);
    command.arg(format!("{0}:{0}/lib/*", built.display()));
    command
}

/// Makes `ca.crt`, and `NAME.crt` with `NAME.key` for `server`, `client` and `stranger`. The last signs its own.
pub(crate) fn certify(site: &Site) {
    let signed = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    for (name, more) in [("ca", ""), ("server", signed), ("client", signed), ("stranger", "")] {
        let key = format!("-newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout {name}.key");
        let words = format!("req -x509 -nodes {key} -subj /CN={name} -out {name}.crt {more}");
        expect_status(0, Command::new("openssl").args(words.split_whitespace()).current_dir(site.path("")));
    }
}

impl Peer {
    fn spawn(site: &Site, name: &str, command: &mut Command, is_asked: bool) -> Self {
        let log = site.path(format!("{name}.log"));
        let file = File::options().create(true).append(true).open(&log).unwrap();
        let (input, output) =
            if is_asked { (Stdio::piped(), Stdio::piped()) } else { (Stdio::null(), file.try_clone().unwrap().into()) };
        command.current_dir(site.path("")).process_group(0).stdin(input).stdout(output).stderr(file);
        Self { child: command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}")), log }
    }

    /// Returns once it listens on this port.
    pub(crate) fn listening(site: &Site, name: &str, command: &mut Command, port: u16) -> Self {
        let mut peer = Self::spawn(site, name, command, false);
        wait_for(name, || {
            assert_eq!(peer.child.try_wait().unwrap(), None, "{name} has ended");
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        peer
    }

    /// A peer for [`Self::ask`].
    pub(crate) fn obeying(site: &Site, name: &str, command: &mut Command) -> Self {
        Self::spawn(site, name, command, true)
    }

    /// The lines of the answer, which ends with a dot.
    pub(crate) fn ask(&mut self, words: &[&str]) -> Vec<String> {
        writeln!(self.child.stdin.as_mut().unwrap(), "{}", words.join("\t")).unwrap();
        let mut lines = BufReader::new(self.child.stdout.as_mut().unwrap()).lines();
        let next = || Some(lines.next().expect("the peer has ended").unwrap()).filter(|line| line != ".");
        std::iter::from_fn(next).collect()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Lets it save its data.
    pub(crate) fn stop(mut self) {
        self.signal(Signal::TERM);
        self.child.wait().unwrap();
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            self.signal(Signal::KILL);
            self.child.wait().unwrap();
        }
        if std::thread::panicking() {
            let log = String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned();
            let lines = Vec::from_iter(log.lines());
            eprintln!("the end of {}:\n{}", self.log.display(), lines[lines.len().saturating_sub(20)..].join("\n"));
        }
    }
}
