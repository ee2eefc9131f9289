//! ODBC through unixODBC, with MariaDB and PostgreSQL.

mod reading;
mod sink;

use std::process::Command;

use crate::peer::Peer;
use crate::postgres::{self, Postgres};
use crate::site::{Site, expect_status, free_port};

const PASSWORD: &str = "only; for {this} test";

pub(crate) struct MariaDb {
    site: Site,
    port: u16,
    pub(crate) server: Option<Peer>,
}

/// A database that a test reaches through ODBC, and through its own client.
pub(crate) trait Product {
    fn options(&self) -> String;

    /// The rows that the statements give, with commas between their values. NULL is empty.
    fn rows(&self, statements: &str) -> Vec<String>;

    /// The types for a local time, an instant and bytes.
    fn types(&self) -> [&'static str; 3];
}

impl MariaDb {
    const SETTINGS: [&str; 5] = [
        "--no-defaults",
        "--datadir=./data",
        "--innodb-log-file-size=8M",
        "--innodb-flush-method=nosync",
        "--skip-name-resolve",
    ];

    /// Its defaults are those that change values silently.
    pub(crate) fn new() -> Self {
        let mut database = Self { site: Site::empty(), port: free_port(), server: None };
        let mut install = Command::new("mariadb-install-db");
        install.args(Self::SETTINGS).args(["--auth-root-authentication-method=normal", "--skip-test-db", "--force"]);
        expect_status(0, install.current_dir(database.site.path("")).env("TMPDIR", database.site.path("")));
        database.start();
        let user = format!("CREATE USER loader IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON billing.* TO loader");
        expect_status(0, database.client().args(["-e", &format!("CREATE DATABASE billing CHARSET utf8mb4; {user}")]));
        database
    }

    pub(crate) fn start(&mut self) {
        let mut command = Command::new("mariadbd");
        command.args(Self::SETTINGS).arg(format!("--datadir={}", self.site.path("data").display()));
        command.args(["--bind-address=127.0.0.1", &format!("--port={}", self.port), "--socket=socket", "--tmpdir=."]);
        command
            .args(["--sql-mode=", "--default-time-zone=+05:30"])
            .args(rustix::process::geteuid().is_root().then_some("--user=root"));
        self.server = Some(Peer::listening(&self.site, "mariadb", &mut command, self.port));
    }

    fn client(&self) -> Command {
        let mut command = Command::new("mariadb");
        command
            .args(["--no-defaults", "-BNr", "-uroot", "--default-character-set=utf8mb4", "-S"])
            .arg(self.site.path("data/socket"));
        command
    }
}

impl Product for MariaDb {
    fn options(&self) -> String {
        let connection = format!("Driver={{MariaDB Unicode}};Server=127.0.0.1;Port={};Database=billing", self.port);
        format!("connection: '{connection}', user: loader, password: '{PASSWORD}'")
    }

    fn rows(&self, statements: &str) -> Vec<String> {
        let said =
            expect_status(0, self.client().args(["billing", "-e", &format!("SET time_zone = '+00:00'; {statements}")]));
        said.lines().map(|line| line.replace("NULL", "").replace('\t', ",")).collect()
    }

    fn types(&self) -> [&'static str; 3] {
        ["datetime(6)", "timestamp(6) NULL", "varbinary(9)"]
    }
}

impl Product for Postgres {
    fn options(&self) -> String {
        let connection = format!("Driver={{PostgreSQL Unicode}};Server=127.0.0.1;Port={};Database=postgres", self.port);
        format!("connection: '{connection}', user: tester, password: '{}'", postgres::PASSWORD)
    }

    fn rows(&self, statements: &str) -> Vec<String> {
        self.sql(&format!("SET TIME ZONE 'UTC'; {statements}")).lines().map(|line| line.replace('|', ",")).collect()
    }

    fn types(&self) -> [&'static str; 3] {
        ["timestamp", "timestamptz", "bytea"]
    }
}

pub(crate) fn both() -> [Box<dyn Product>; 2] {
    let postgres = Postgres::new();
    postgres.sql("ALTER DATABASE postgres SET TimeZone TO 'Asia/Kolkata'");
    [Box::new(MariaDb::new()), Box::new(postgres)]
}

#[test]
fn the_binary_needs_no_driver_manager_until_an_app_does() {
    let site =
        Site::new(&crate::site::COPY.replace("rows: {}", "rows: { odbc: { connection: DSN=billing, table: t } }"));
    let libraries = expect_status(0, Command::new("ldd").arg(env!("CARGO_BIN_EXE_millrace")));
    assert!(libraries.contains("libc.so") && !libraries.contains("odbc"), "{libraries}");
    site.write("libodbc.so.2", "");
    let said = expect_status(1, site.command("check app.yaml --connect").env("LD_LIBRARY_PATH", site.path("")));
    crate::site::assert_says(&said, "ODBC needs unixODBC");
}

#[test]
fn no_exit_handler_runs_while_a_driver_may_be_in_use() {
    let database = MariaDb::new();
    database.rows("CREATE TABLE t (id int, note text)");
    let site = sink::loader(&database, "t");
    site.deliver("a.csv", crate::site::table(0..2));
    let said = expect_status(0, site.command("run app.yaml --once").env("LD_DEBUG", "libs"));
    assert!(said.lines().any(|line| line.contains("calling init") && line.contains("libmaodbc")), "{said}");
    assert!(!said.contains("calling fini"), "{said}");
}
