//! A PostgreSQL server of the test's own, on loopback. `ops/dev test` puts its programs on the path.

mod commits;
mod exact;
mod late;
mod refused;
mod tls;

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, geteuid, kill_process};

use crate::site::{COPY, Owned, Site, expect_status, free_port, wait_for};

pub(crate) const PASSWORD: &str = "only for@this test";
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub(crate) struct Postgres {
    root: tempfile::TempDir,
    pub(crate) port: u16,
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
        command.env("PGPORT", self.port.to_string()).env("LOCPATH", self.root.path());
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

    /// Makes a locale that writes money with these marks and so many decimals, and gives it to the database.
    fn set_money(&self, point: char, thousands: char, decimals: u8) {
        let name = format!("money{}x{decimals}", u32::from(point));
        let mut definition = format!(
            "LC_MONETARY\nint_curr_symbol \"XXX \"\ncurrency_symbol \"X\"\nmon_decimal_point \"{point}\"\n\
             mon_thousands_sep \"{thousands}\"\nmon_grouping 3\npositive_sign \"\"\nnegative_sign \"-\"\n\
             int_frac_digits {decimals}\nfrac_digits {decimals}\nEND LC_MONETARY\n"
        );
        for category in ["CTYPE", "COLLATE", "NUMERIC", "TIME", "MESSAGES"] {
            definition += &format!("LC_{category}\ncopy \"POSIX\"\nEND LC_{category}\n");
        }
        fs::write(self.root.path().join("definition"), definition).unwrap();
        // Its status is 1, for all that is left out.
        let said =
            self.program("localedef").args(["-cf", "UTF-8", "-i", "./definition", &format!("./{name}")]).output();
        assert!(self.root.path().join(&name).join("LC_MONETARY").exists(), "{said:?}");
        self.sql(&format!("ALTER DATABASE postgres SET lc_monetary = '{name}'"));
    }

    /// Runs the statements in a transaction that stays open until [`Self::release`].
    fn hold_open(&self, statements: &str) -> Owned {
        self.sql("CREATE TABLE IF NOT EXISTS go (); DELETE FROM go");
        let waits = "DO $$ BEGIN WHILE NOT EXISTS (SELECT FROM go) LOOP PERFORM pg_sleep(0.01); END LOOP; END $$";
        let open = self.begin(&format!("{statements}; {waits}"));
        wait_for("the transaction", || {
            self.sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'") == "1\n"
        });
        open
    }

    fn release(&self, mut open: Owned) {
        self.sql("INSERT INTO go DEFAULT VALUES");
        assert!(open.0.wait().unwrap().success());
    }

    /// An app that loads `id` and `note` into the table `t`.
    pub(crate) fn loader(&self, more: &str) -> Site {
        let sink = format!("rows: {{ postgres: {{ {}, table: t {more} }} }}", self.options());
        Site::new(&COPY.replace("rows: {}", &sink))
    }

    pub(crate) fn loaded(&self) -> Vec<String> {
        self.sql("SELECT concat(id, ',', note) FROM t ORDER BY id").lines().map(str::to_owned).collect()
    }

    /// An app that reads `id` and `note` from the table `t`.
    pub(crate) fn poller(&self, more: &str) -> Site {
        let poll = format!("{}, query: 'SELECT * FROM t', every: 20ms, {more}", self.options());
        Site::new(&format!(
            "name: app\nsources:\n  feed: {{ postgres: {{ {poll} }}, schema: [id: int, note: text] }}\nsinks:\n  rows: {{}}\n"
        ))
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
