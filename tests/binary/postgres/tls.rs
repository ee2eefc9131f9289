//! Certificates that OpenSSL has made, judged by Millrace and by psql.

use std::fs;

use super::{PASSWORD, Postgres};
use crate::site::{Site, assert_says, expect_status};

const AUTHORITY: &str = "basicConstraints=critical,CA:TRUE";

impl Postgres {
    /// Makes `NAME.crt` and `NAME.key`. Without extensions, one that another signs is of version 1 under OpenSSL 3.0.
    fn certify(&self, name: &str, common_name: &str, issuer: Option<&str>, extensions: &str) {
        let openssl = |words: String| expect_status(0, self.program("openssl").args(words.split_whitespace()));
        let key = if name == "root" { "rsa:2048" } else { "ec -pkeyopt ec_paramgen_curve:P-256" };
        let request = format!("req -new -nodes -newkey {key} -keyout {name}.key -subj /CN={common_name}");
        let Some(issuer) = issuer else { return drop(openssl(format!("{request} -x509 -out {name}.crt"))) };
        openssl(format!("{request} -out request"));
        fs::write(self.root.path().join("extensions"), extensions).unwrap();
        let extensions = if extensions.is_empty() { "" } else { "-extfile extensions" };
        openssl(format!(
            "x509 -req -in request -CA {issuer}.crt -CAkey {issuer}.key -CAcreateserial {extensions} -out {name}.crt"
        ));
    }

    /// Starts again with this chain, the server's own certificate first.
    fn present(&mut self, chain: &[&str]) {
        self.stop();
        let read = |file: String| fs::read_to_string(self.root.path().join(file)).unwrap();
        fs::write(self.certificate(), String::from_iter(chain.iter().map(|name| read(format!("{name}.crt"))))).unwrap();
        fs::write(self.root.path().join("key"), read(format!("{}.key", chain[0]))).unwrap();
        self.start();
    }

    /// What Millrace says, if it is refused. psql must agree.
    #[track_caller]
    fn refusal(&self, host: &str, parameters: &str) -> Option<String> {
        let parameters = parameters.replace("./", &format!("{}/", self.root.path().display()));
        let url = format!("postgres://tester@{host}:{}/postgres?hostaddr=127.0.0.1&{parameters}", self.port);
        let is_accepted = self.program("psql").args([&url, "-Xc", "SELECT"]).output().unwrap().status.success();
        let poll = format!("url: '{url}', password: '{PASSWORD}', query: SELECT 1 AS id, rising: id");
        let site = Site::new(&format!(
            "name: app\nsources:\n  feed: {{ postgres: {{ {poll} }}, schema: [id: int] }}\nsinks:\n  rows: {{}}\n"
        ));
        Some(site.run_once((!is_accepted).into(), "")).filter(|_| !is_accepted)
    }
}

#[test]
fn a_server_is_trusted_where_libpq_trusts_it() {
    let mut postgres = Postgres::new();
    let constrained = format!("{AUTHORITY}\nnameConstraints=permitted;DNS:other.test");
    for (name, common_name, issuer, extensions) in [
        ("root", "root", None, ""),
        ("impostor", "root", None, ""),
        ("alone", "db.test", None, ""),
        ("middle", "middle", Some("root"), AUTHORITY),
        ("narrow", "narrow", Some("root"), &constrained),
        ("direct", "db.test", Some("root"), ""),
        ("address", "127.0.0.1", Some("root"), ""),
        ("wild", "*.calls.test", Some("middle"), ""),
        ("named", "db.test", Some("root"), "subjectAltName=DNS:other.test"),
        ("client", "db.test", Some("root"), "extendedKeyUsage=clientAuth"),
        ("forged", "db.test", Some("address"), ""),
        ("false", "db.test", Some("impostor"), ""),
        ("beyond", "db.test", Some("narrow"), ""),
    ] {
        postgres.certify(name, common_name, issuer, extensions);
    }
    for (chain, root, host, refusal) in [
        (&["alone"][..], "alone", "db.test", None),
        (&["alone"], "root", "db.test", Some("UnknownIssuer")),
        (&["direct"], "root", "DB.test", None),
        (&["direct"], "root", "other.test", Some("NotValidForName")),
        (&["address"], "root", "127.0.0.1", None),
        (&["wild", "middle"], "root", "db.calls.test", None),
        (&["wild", "middle"], "root", "a.db.calls.test", Some("NotValidForName")),
        (&["wild"], "root", "db.calls.test", Some("UnknownIssuer")),
        (&["named"], "root", "other.test", None),
        (&["named"], "root", "db.test", Some("NotValidForName")),
        (&["client"], "root", "db.test", Some("InvalidPurpose")),
        (&["forged", "address"], "root", "db.test", Some("UnknownIssuer")),
        (&["false", "impostor"], "root", "db.test", Some("UnknownIssuer")),
        (&["beyond", "narrow"], "root", "db.test", Some("certificate")),
    ] {
        postgres.present(chain);
        let said = postgres.refusal(host, &format!("sslmode=verify-full&sslrootcert=./{root}.crt"));
        assert_eq!(said.is_some(), refusal.is_some(), "{chain:?} as {host}: {said:?}");
        assert_says(&said.unwrap_or_default(), refusal.unwrap_or_default());
    }
}

#[test]
fn a_client_certificate_is_shown_over_either_version_of_tls() {
    let mut postgres = Postgres::new();
    postgres.certify("root", "root", None, "");
    postgres.certify("server", "db.test", Some("root"), "");
    postgres.certify("user", "tester", Some("root"), "");
    postgres.sql("ALTER SYSTEM SET ssl_ca_file = '../root.crt'");
    fs::write(postgres.root.path().join("data/pg_hba.conf"), "hostssl all all 127.0.0.1/32 cert\n").unwrap();
    let settings = postgres.root.path().join("data/postgresql.conf");
    for version in ["TLSv1.2", "TLSv1.3"] {
        fs::write(
            &settings,
            fs::read_to_string(&settings).unwrap() + &format!("ssl_max_protocol_version = '{version}'\n"),
        )
        .unwrap();
        postgres.present(&["server"]);
        let trust = "sslmode=verify-ca&sslrootcert=./root.crt";
        assert_eq!(postgres.refusal("other.test", &format!("{trust}&sslcert=./user.crt&sslkey=./user.key")), None);
        assert_says(&postgres.refusal("other.test", trust).unwrap(), "requires a valid client certificate");
    }
}
