//! The HTTP source.

use serde_json::Value;

use crate::site::{Running, Site, assert_says, gzip, lines, table, wait_for};

const APP: &str = "name: app
sources:
  feed: { http: { max_body: 64KiB }, max_rejects: 50%, schema: [id: int, note: text] }
sinks:
  rows: {}
";
const ROUTE: &str = "/v1/apps/app/sources/feed";

fn post(server: &Running, key: &str, body: impl AsRef<[u8]>) -> (u16, Value) {
    let headers = [("idempotency-key", key)];
    let (status, text) = server.request("POST", ROUTE, if key.is_empty() { &[] } else { &headers }, body);
    (status, text.parse().unwrap())
}

#[test]
fn a_body_is_answered_with_its_books_and_a_key_is_taken_once() {
    let site = Site::new(APP);
    let server = site.serve("");
    let (status, first) = post(&server, "a/1", table(0..3) + "x,y\n");
    assert_eq!((status, &first["records"]["passed"], &first["records"]["rejected"]), (200, &3.into(), &1.into()));
    assert_eq!(site.rows("rows"), lines(0..3));
    drop(server);

    let server = site.serve("");
    let (status, again) = post(&server, "\"a/1\"", table(0..3) + "x,y\n");
    assert_eq!((status, &again["unit"], &again["repeated"]), (200, &first["unit"], &true.into()));
    for other in [table(5..6), String::new()] {
        let (status, problem) = post(&server, "a/1", other);
        assert_eq!(status, 422);
        assert_says(problem["detail"].as_str().unwrap(), "with another body");
    }
    for key in ["a//1", "", ""] {
        assert_eq!(post(&server, key, table(3..4)).1["repeated"], false);
    }
    assert_eq!(server.request("POST", ROUTE, &[("content-encoding", "gzip")], gzip(table(4..5))).0, 200);
    assert_eq!(site.rows("rows").join(" "), "0,n0 1,n1 2,n2 3,n3 3,n3 3,n3 4,n4");
}

#[test]
fn a_body_that_is_refused_leaves_nothing_and_its_key_stays_free() {
    let site = Site::new(APP);
    let server = site.serve("");
    for (body, status, said) in [
        ("id;note\n1;a\n".to_owned(), 422, "delimiter"),
        ("id,note,cell1,a,x2,b,y".to_owned(), 422, "--data-binary"),
        (table(0..1) + "x,y\nx,z\n", 422, "max_rejects"),
        (table(0..7000), 413, "64.00 KiB"),
    ] {
        let (found, problem) = post(&server, "k", body);
        assert_eq!(found, status, "{problem}");
        assert_says(problem["detail"].as_str().unwrap(), said);
    }
    assert_eq!(post(&server, &"k".repeat(256), table(0..1)).0, 400);
    assert_eq!(server.status_of("POST", "/v1/apps/app/sources/other"), 404);
    server.call("POST", "/v1/apps/app/pause", "");
    assert_eq!(post(&server, "k", table(0..1)).0, 503);
    server.call("POST", "/v1/apps/app/resume", "");
    assert_eq!(post(&server, "k", table(0..2)).0, 200);
    assert_eq!(site.rows("rows"), lines(0..2));
    wait_for("the bodies to be deleted", || std::fs::read_dir(site.path("state/scratch")).unwrap().count() == 0);
}

#[test]
fn a_body_that_is_rolled_back_gets_its_cause_however_slowly_the_actors_end() {
    let site = Site::new(APP);
    let server = site.serve("");
    for _ in 0..60 {
        let (status, problem) = post(&server, "k", table(0..1) + "x,y\nx,z\n");
        assert_eq!(status, 422, "{problem}");
    }
}

#[test]
fn no_answer_comes_before_the_commit_and_a_retry_after_any_crash_counts_once() {
    let site = Site::new(APP);
    for (first, point, was_taken) in
        [(0, "commit.before", false), (5, "commit.after", true), (10, "finish.after", true)]
    {
        let server = site.serve_with_fail_points(&format!("{point}=abort"));
        let request = ureq::post(format!("{}{ROUTE}", server.url)).header("idempotency-key", point);
        let error = request.config().proxy(None).build().send(table(first..first + 5)).unwrap_err();
        assert!(matches!(error, ureq::Error::Io(_)), "{error}");
        drop(server);
        assert_eq!(post(&site.serve(""), point, table(first..first + 5)).1["repeated"], was_taken);
    }
    assert_eq!(site.rows("rows"), lines(0..15));
}

#[test]
fn senders_that_race_with_the_same_keys_and_with_drills_count_once() {
    let site = Site::new(APP);
    let server = site.serve("");
    std::thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| {
                (0..30)
                    .for_each(|id| wait_for("a 200", || post(&server, &format!("k{id}"), table(id..id + 1)).0 == 200))
            });
        }
        for actor in ["sequencer", "sink.rows", "ingestion.feed"] {
            server.call("POST", &format!("/v1/actors/app.{actor}/fail"), "");
        }
    });
    assert_eq!(site.rows("rows"), lines(0..30));
}

#[test]
fn the_token_for_senders_can_do_nothing_else() {
    let site = Site::new(APP);
    let mut command = site.command("run app.yaml");
    command.env("MILLRACE_TOKEN", "all").env("MILLRACE_SEND_TOKEN", "send").env("MILLRACE_READ_TOKEN", "read");
    let server = site.start(command);
    for (token, method, route, status) in [
        ("send", "POST", ROUTE, 200),
        ("read", "POST", ROUTE, 403),
        ("none", "POST", ROUTE, 401),
        ("send", "GET", "/v1/apps/app", 403),
        ("send", "POST", "/v1/apps/app/pause", 403),
    ] {
        let headers = [("authorization", &*format!("Bearer {token}"))];
        assert_eq!(server.request(method, route, &headers, "").0, status, "{token} {route}");
    }
}
