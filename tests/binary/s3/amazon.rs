//! What only Amazon's S3 has: keys that no file system could hold, archive storage classes, and Object Lock's need
//! of a checksum. Moto stands in for it, and `ops/dev test` puts that on the path.

use std::process::{Command, Stdio};

use super::reading;
use crate::site::{COPY, Owned, Site, assert_says, free_port, lines, table, wait_for};

struct Moto {
    _server: Owned,
    endpoint: String,
}

impl Moto {
    fn new(bucket_headers: &[(&str, &str)]) -> Self {
        let port = free_port();
        let mut command = Command::new("moto_server");
        command.args(["-H", "127.0.0.1", "-p", &port.to_string()]).stdout(Stdio::null()).stderr(Stdio::null());
        let moto = Self { _server: Owned(command.spawn().unwrap()), endpoint: format!("http://127.0.0.1:{port}") };
        wait_for("Moto", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        moto.request("PUT", "", bucket_headers, "");
        moto
    }

    /// `path` follows the bucket's name.
    fn request(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> ureq::http::Response<ureq::Body> {
        // It reads the service from the signature, and checks nothing.
        let signature =
            "AWS4-HMAC-SHA256 Credential=tester/20260301/us-east-1/s3/aws4_request, SignedHeaders=host, Signature=0";
        let request = ureq::http::Request::builder().method(method).uri(format!("{}/lake{path}", self.endpoint));
        let request = request.header("authorization", signature).header("content-type", "application/octet-stream");
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build()).run(request.body(body).unwrap()).unwrap()
    }

    fn options(&self, folder: &str) -> String {
        format!(
            "url: 's3://lake/{folder}', endpoint: '{}', access_key: tester, secret_key: {{ file: secret }}",
            self.endpoint
        )
    }

    fn source(&self, folder: &str) -> Site {
        let site = reading(&[("feed", self.options(folder))]);
        site.write("secret", super::SECRET);
        site
    }
}

#[test]
fn each_object_is_read_or_fails_whatever_its_key() {
    let moto = Moto::new(&[]);
    for (id, key) in (0..).zip(["/in/a.csv", "in//b.csv", "in/c%01.csv", "in/d+%20.csv%20", "in/e.csv"]) {
        moto.request("PUT", &format!("/{key}"), &[], &table(id..id + 1));
    }
    for (folder, outcomes) in [
        (
            "",
            [
                "/in/a.csv failed",
                "in//b.csv failed",
                "in/c\u{1}.csv failed",
                "in/d+ .csv  committed",
                "in/e.csv committed",
            ],
        ),
        ("in", ["/b.csv failed", "c\u{1}.csv failed", "d+ .csv  committed", "e.csv committed", "/in/a.csv failed"]),
    ] {
        let site = moto.source(folder);
        site.command("run app.yaml --once").output().unwrap();
        site.run_once(0, "");
        assert_eq!(site.outcomes(""), outcomes);
        assert_says(site.ledger("")[0]["cause"].as_str().unwrap(), "its key cannot be fetched");
        assert_eq!(site.rows("rows"), lines(3..5));
    }
}

#[test]
fn an_archived_object_fails_alone_and_is_read_once_it_is_restored() {
    let moto = Moto::new(&[]);
    moto.request("PUT", "/in/a.csv", &[("x-amz-storage-class", "GLACIER")], &table(0..2));
    moto.request("PUT", "/in/b.csv", &[], &table(2..4));
    let site = moto.source("in");
    site.command("run app.yaml --once").output().unwrap();
    assert_says(site.ledger("")[0]["cause"].as_str().unwrap(), "archive storage class");
    moto.request("POST", "/in/a.csv?restore", &[], "<RestoreRequest><Days>1</Days></RestoreRequest>");
    site.expect(0, "reprocess app.yaml --failed");
    site.run_once(0, "");
    assert_eq!(site.outcomes(""), ["a.csv failed", "b.csv committed", "a.csv committed"]);
}

#[test]
fn an_object_to_which_access_is_denied_holds_up_no_other() {
    let moto = Moto::new(&[]);
    moto.request("PUT", "/in/a.csv", &[], &table(0..2));
    moto.request("PUT", "/in/b.csv", &[], &table(2..4));
    let rule =
        r#"{"Effect": "Deny", "Principal": "*", "Action": "s3:GetObject", "Resource": "arn:aws:s3:::lake/in/a.csv"}"#;
    moto.request("PUT", "?policy", &[], &format!(r#"{{"Version": "2012-10-17", "Statement": [{rule}]}}"#));
    let site = moto.source("in");
    assert_says(&site.run_once(1, ""), "cannot fetch \"a.csv\"");
    assert_eq!(site.rows("rows"), lines(2..4));
    moto.request("DELETE", "?policy", &[], "");
    site.run_once(0, "");
    assert_eq!(site.outcomes(""), ["b.csv committed", "a.csv committed"]);
}

#[test]
fn a_listing_of_several_pages_is_read_to_its_end() {
    let moto = Moto::new(&[]);
    (0..1000).for_each(|number| drop(moto.request("PUT", &format!("/in/{number}.empty"), &[], "")));
    moto.request("PUT", "/in/last.csv", &[], &table(0..2));
    let site = moto.source("in");
    site.run_once(0, "");
    assert_eq!(site.rows("rows"), lines(0..2));
}

#[test]
fn an_object_is_put_with_the_checksum_that_object_lock_needs() {
    let moto = Moto::new(&[("x-amz-bucket-object-lock-enabled", "true")]);
    let rule = "<Rule><DefaultRetention><Mode>COMPLIANCE</Mode><Days>1</Days></DefaultRetention></Rule>";
    let lock = format!(
        "<ObjectLockConfiguration><ObjectLockEnabled>Enabled</ObjectLockEnabled>{rule}</ObjectLockConfiguration>"
    );
    moto.request("PUT", "?object-lock", &[], &lock);
    let site = Site::new(&COPY.replace("rows: {}", &format!("rows: {{ s3: {{ {} }} }}", moto.options("out"))));
    site.write("secret", super::SECRET);
    site.deliver("a.csv", table(0..1));
    site.run_once(0, "");
    let object = moto.request("GET", "/out/000000000001_a.csv", &[("x-amz-checksum-mode", "ENABLED")], "");
    assert_eq!(object.headers()["x-amz-checksum-sha256"], "ApVVRT0n98atfHE3YOhOvRg4HGGfV/NRLTyTBSinEMo=");
}
