//! A PostgreSQL server of the test's own, on loopback. `ops/dev test` puts its programs on the path.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, geteuid, kill_process};

use crate::site::{Owned, expect_status, free_port, wait_for};

pub(crate) const PASSWORD: &str = "only for@this test";
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub(crate) struct Postgres {
    root: tempfile::TempDir,
    port: u16,
    server: Option<Child>,
}

impl Postgres {
    /// It asks for a password, and offers TLS with [`Self::certificate`].
    pub(crate) fn new() -> Self {
        let port = free_port();
        let mut postgres = Self { root: tempfile::tempdir().unwrap(), port, server: None };
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let owner = geteuid().is_root().then_some(NOBODY);
        for (name, text) in
            [("cert", made.cert.pem()), ("key", made.signing_key.serialize_pem()), ("password", PASSWORD.into())]
        {
            let path = postgres.root.path().join(name);
            fs::write(&path, text).unwrap();
            fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
            chown(path, owner, owner).unwrap();
        }
        chown(postgres.root.path(), owner, owner).unwrap();
        let options = "-D data -U tester -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync";
        expect_status(0, postgres.program("initdb").args(options.split(' ')));
        postgres.start();
        postgres
    }

    fn program(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        command.current_dir(self.root.path()).env("HOME", self.root.path());
        command.envs([
            ("PGHOST", "127.0.0.1"),
            ("PGUSER", "tester"),
            ("PGDATABASE", "postgres"),
            ("PGPASSWORD", PASSWORD),
        ]);
        command.env("PGPORT", self.port.to_string());
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub(crate) fn start(&mut self) {
        let options =
            "-D data -h 127.0.0.1 -F -l --unix_socket_directories= --ssl_cert_file=../cert --ssl_key_file=../key";
        self.server = Some(self.program("postgres").args(options.split(' ')).stderr(Stdio::null()).spawn().unwrap());
        wait_for("PostgreSQL", || self.program("pg_isready").output().unwrap().status.success());
    }

    pub(crate) fn stop(&mut self) {
        self.end(Signal::INT);
    }

    /// All of its processes end at once, and the next start is a recovery from the log.
    pub(crate) fn crash(&mut self) {
        self.end(Signal::QUIT);
    }

    fn end(&mut self, signal: Signal) {
        if let Some(mut server) = self.server.take() {
            kill_process(Pid::from_child(&server), signal).unwrap();
            server.wait().unwrap();
        }
    }

    /// Without the password.
    pub(crate) fn url(&self) -> String {
        format!("postgres://tester@127.0.0.1:{}/postgres", self.port)
    }

    /// Options of an app that reach it without TLS.
    pub(crate) fn options(&self) -> String {
        format!(
            "url: '{}?sslmode=disable', password: {{ file: '{}' }}",
            self.url(),
            self.root.path().join("password").display()
        )
    }

    pub(crate) fn certificate(&self) -> PathBuf {
        self.root.path().join("cert")
    }

    /// Does not wait for them to end.
    pub(crate) fn begin(&self, statements: &str) -> Owned {
        Owned(
            self.program("psql").args(["-Xc", statements]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(),
        )
    }

    #[track_caller]
    pub(crate) fn sql(&self, statements: &str) -> String {
        expect_status(0, self.program("psql").args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-c", statements]))
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}
