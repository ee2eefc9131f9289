//! Who gets into the admin API, and how it refuses.

use crate::site::{COPY, Site, expect_status};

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
    drop(server);
    assert_eq!(site.serve("").metric(passed), 2.0);
}
