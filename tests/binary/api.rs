//! Who gets into the admin API, and how it refuses.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;

use crate::site::{COPY, Running, Site, assert_says, expect_status, table};
use crate::workload::Workload;

#[test]
fn without_a_token_only_this_machine_gets_in_and_no_web_page() {
    let site = Site::new(COPY);
    assert!(site.run_once(2, "--listen 0.0.0.0:0").contains("MILLRACE_TOKEN"));
    let server = site.serve("");
    for (header, value, status) in [
        ("origin", server.url.as_str(), 200),
        ("host", "localhost:7420", 200),
        ("host", "[::1]:7420", 200),
        ("origin", "http://other.invalid", 403),
        ("origin", "http://127.0.0.1:1", 403),
        ("origin", "null", 403),
        ("host", "other.invalid", 403),
        ("host", "127.0.0.1.other.invalid", 403),
    ] {
        assert_eq!(server.request("GET", "/v1/actors", &[(header, value)], "").0, status, "{header}: {value}");
    }
}

const METER: &str = "chain: { steps: [meter: { name: calls, labels: [note] }] }";

/// The whole answer to a request by another user of this machine.
fn ask_as_another_user(server: &Running, request: &str) -> String {
    let is_root = rustix::process::geteuid().is_root();
    let mut command = Command::new(if is_root { "setpriv" } else { "unshare" });
    command.args(if is_root { &["--reuid=65534"][..] } else { &["--map-auto", "--map-root-user", "--setuid=1"] });
    let script =
        r#"exec 3<>"/dev/tcp/127.0.0.1/$0"; printf '%s HTTP/1.0\r\ncontent-length: 0\r\n\r\n' "$1" >&3; cat <&3"#;
    let port = server.url.rsplit(':').next().unwrap();
    expect_status(0, command.args(["bash", "-c", script, port, request]).current_dir("/"))
}

#[test]
fn without_a_token_another_user_gets_only_the_probes_and_the_servers_own_metrics() {
    let site = Site::new(&format!("{COPY}{METER}"));
    site.deliver("a.csv", table(7..8));
    let server = site.serve("");
    server.wait_committed(1);
    for request in ["GET /v1/apps", "POST /v1/backup", "POST /v1/apps/app/pause", "PUT /v1/lookups/any"] {
        let answer = ask_as_another_user(&server, request);
        assert!(answer.contains(" 403 ") && answer.contains("only its own user and root"), "{request}: {answer}");
    }
    assert_eq!(server.app()["state"], "running");
    for request in ["GET /healthz", "GET /readyz", "GET /metrics"] {
        let answer = ask_as_another_user(&server, request);
        assert!(answer.contains(" 200 OK") && !answer.contains("millrace_meter"), "{request}: {answer}");
    }
    assert_eq!(server.metric(r#"millrace_meter_calls_total{app="app",note="n7"}"#), 1.0);
}

#[test]
fn without_a_token_the_own_user_gets_in_over_ipv6() {
    let site = Site::new(COPY);
    let address = format!("[::1]:{}", crate::site::free_port());
    let _server = crate::site::Owned(site.command(&format!("run app.yaml --listen {address}")).spawn().unwrap());
    crate::site::wait_for("the server", || TcpStream::connect(&address).is_ok());
    site.expect(0, &format!("status --url {address}"));
}

#[test]
fn meters_need_a_token_that_may_read() {
    let site = Site::new(&format!("{COPY}{METER}"));
    site.deliver("a.csv", table(7..8));
    site.run_once(0, "");
    let mut command = site.command("run app.yaml");
    command.envs([("MILLRACE_TOKEN", "full"), ("MILLRACE_READ_TOKEN", "read"), ("MILLRACE_SEND_TOKEN", "send")]);
    let server = site.start(command);
    for (token, has_meters) in [("full", true), ("read", true), ("send", false), ("wrong", false), ("", false)] {
        let (status, text) = server.request("GET", "/metrics", &[("authorization", &format!("Bearer {token}"))], "");
        assert_says(&text, r#"millrace_records_read_total{app="app"} 1"#);
        assert_eq!((status, text.contains("n7")), (200, has_meters), "{token}");
    }
}

#[test]
fn clients_that_sit_on_their_connections_do_not_shut_out_a_probe() {
    let site = Site::new(COPY);
    let mut command = site.command("run app.yaml");
    command.env("MILLRACE_TOKEN", "open-sesame");
    let server = site.start(command);
    let connect = |head: &str| {
        let mut connection = TcpStream::connect(server.url.strip_prefix("http://").unwrap()).unwrap();
        connection.write_all(format!("{head}\r\nhost: localhost\r\n\r\n").as_bytes()).unwrap();
        connection
    };
    let is_kept_alive = |connection: &TcpStream| {
        let mut head = BufReader::new(connection).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        !head.any(|line| line == "connection: close")
    };
    let with_token = "GET /v1/apps HTTP/1.1\r\nauthorization: Bearer open-sesame";
    assert!(is_kept_alive(&connect(with_token)));
    assert!(!is_kept_alive(&connect("GET /healthz HTTP/1.1")) && !is_kept_alive(&connect("GET /v1/apps HTTP/1.1")));

    // The server's timeout for a head would answer 408, so an end without a word has made room for others.
    let address = server.url.strip_prefix("http://").unwrap();
    let silent = Vec::from_iter((0..400).map(|_| TcpStream::connect(address).unwrap()));
    assert_eq!(server.status_of("GET", "/readyz"), 200);
    assert!(BufReader::new(&silent[0]).lines().next().is_none());
}

#[test]
fn with_a_token_only_probes_and_metrics_are_open() {
    let site = Site::new(COPY);
    expect_status(2, site.command("run app.yaml").env("MILLRACE_TOKEN", ""));
    let mut command = site.command("run app.yaml");
    command.env("MILLRACE_TOKEN", "open-sesame");
    let server = site.start(command);
    for (path, credentials, status) in [
        ("/healthz", "", 200),
        ("/metrics", "", 200),
        ("/v1/actors", "", 401),
        ("/%761/actors", "", 401),
        ("/v1/actors", "Bearer open-sesam", 401),
        ("/v1/actors", "Basic open-sesame", 401),
        ("/v1/actors", "bearer open-sesame", 200),
    ] {
        assert_eq!(
            server.request("GET", path, &[("authorization", credentials)], "").0,
            status,
            "{path} {credentials}"
        );
    }
    assert!(!server.log().contains("sesame"));
}

#[test]
fn every_refusal_is_a_problem_document() {
    let site = Site::new(COPY);
    let server = site.serve("");
    for (method, path, status) in [
        ("GET", "/nothing", 404),
        ("GET", "/v1/apps/other", 404),
        ("POST", "/v1/actors/nobody/fail", 404),
        ("POST", "/v1/actors", 405),
    ] {
        let (found, text) = server.request(method, path, &[], "");
        let problem: serde_json::Value = text.parse().unwrap();
        assert!(found == status && problem["status"] == status && problem["detail"].is_string(), "{path}: {text}");
    }
}

#[test]
fn metrics_exist_from_the_start_and_totals_survive_a_restart() {
    let site = Site::new(COPY);
    let passed = "millrace_records_total{app=\"app\",outcome=\"passed\"}";
    let server = site.serve("");
    assert_eq!((server.metric(passed), server.metric("millrace_actor_stopped{actor=\"app.sink.rows\"}")), (0.0, 0.0));
    site.deliver("a.csv", "id,note\n1,a\n2,b\n");
    server.wait_committed(1);
    assert_eq!(server.metric("millrace_commit_seconds_count{app=\"app\"}"), 1.0);
    crate::site::wait_for("the census", || server.metric("millrace_state_bytes{app=\"app\"}") > 0.0);
    drop(server);
    assert_eq!(site.serve("").metric(passed), 2.0);
}

#[test]
fn the_second_token_may_only_read() {
    let site = Site::new(COPY);
    expect_status(2, site.command("run app.yaml").env("MILLRACE_READ_TOKEN", "look"));
    expect_status(2, site.command("run app.yaml").env("MILLRACE_READ_TOKEN", "same").env("MILLRACE_TOKEN", "same"));
    let mut command = site.command("run app.yaml");
    command.env("MILLRACE_TOKEN", "open-sesame\n").env("MILLRACE_READ_TOKEN", "look");
    let server = site.start(command);
    let status = |method, path, token: &str| {
        server.request(method, path, &[("authorization", &format!("Bearer {token}"))], "").0
    };
    assert_eq!(status("GET", "/v1/apps/app", "look"), 200);
    for (method, path) in [("POST", "/v1/backup"), ("POST", "/v1/apps/app/pause"), ("PUT", "/v1/lookups/any")] {
        assert_eq!(status(method, path, "look"), 403, "{path}");
    }
    assert_eq!(status("POST", "/v1/apps/app/pause", "open-sesame"), 200);
}

#[test]
fn tls_serves_a_client_that_trusts_the_certificate_and_no_other() {
    let site = Site::new(COPY);
    for name in ["own", "other"] {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        site.write(format!("{name}.pem"), made.cert.pem());
        site.write(format!("{name}.key"), made.signing_key.serialize_pem());
    }
    for (files, said) in
        [("own.pem --tls-key other.key", "does not go with"), ("own.key --tls-key own.key", "holds no certificate")]
    {
        assert!(site.run_once(2, &format!("--listen 127.0.0.1:0 --tls-cert {files}")).contains(said));
    }
    let server = site.serve("--tls-cert own.pem --tls-key own.key");
    let backup = |url: &str, trusted: &str, status| {
        expect_status(status, site.command(&format!("backup saved.tar --url {url}")).env("SSL_CERT_FILE", trusted))
    };
    backup(&server.url, "own.pem", 0);
    assert!(backup(&server.url, "other.pem", 1).contains("certificate"));
    backup(&server.url.replace("https", "http"), "own.pem", 1);
}

#[test]
fn a_body_past_the_limit_is_refused_before_it_is_sent() {
    let site = Workload::site();
    let server = site.serve("");
    let mut connection = TcpStream::connect(server.url.strip_prefix("http://").unwrap()).unwrap();
    let head =
        format!("PUT /v1/lookups/crm HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n", (64u64 << 30) + 1);
    connection.write_all(head.as_bytes()).unwrap();
    assert!(BufReader::new(connection).lines().next().unwrap().unwrap().contains("413"));
}

#[test]
fn every_line_of_a_json_log_is_json() {
    let site = Site::new(COPY);
    site.deliver("poison.csv", "id,note\n1,a\n");
    let mut command = site.command("run app.yaml --once --log-format json");
    let panics = command.env("MILLRACE_FAIL_POINTS", "chain=panic").output().unwrap().stderr;
    site.edit("id: int", "id: itn");
    let log = String::from_utf8([panics, command.output().unwrap().stderr].concat()).unwrap();
    let lines: Vec<serde_json::Value> = log.lines().map(|line| line.parse().unwrap()).collect();
    for said in ["panicked at", "1 file failed", "app.yaml:5:18"] {
        assert!(
            lines.iter().any(|line| line["level"] == "ERROR" && line["message"].as_str().unwrap().contains(said)),
            "{said}"
        );
    }
}
