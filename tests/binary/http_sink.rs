//! The HTTP sink, against a service whose answers each test chooses.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::site::{COPY, Site, assert_says, lines, table};

#[derive(Clone)]
pub(crate) struct Request {
    key: String,
    head: String,
    body: String,
    at: Instant,
}

type Requests = Arc<Mutex<Vec<Request>>>;

/// `answer` gets the number of the request and its body. It returns the status, and may add lines for headers.
pub(crate) fn service(
    options: &str,
    answer: impl Fn(usize, &str) -> &'static str + Send + 'static,
) -> (Site, Requests) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/calls?key=open-sesame", listener.local_addr().unwrap());
    let requests = Requests::default();
    let kept = requests.clone();
    std::thread::spawn(move || {
        for (number, connection) in listener.incoming().enumerate() {
            let mut connection = BufReader::new(connection.unwrap());
            let head =
                Vec::from_iter((&mut connection).lines().map(Result::unwrap).take_while(|line| !line.is_empty()));
            let header = |name| head.iter().find_map(|line| line.strip_prefix(name)).unwrap_or("0").to_owned();
            let mut body = String::new();
            (&mut connection).take(header("content-length: ").parse().unwrap()).read_to_string(&mut body).unwrap();
            let status = answer(number, &body);
            kept.lock().unwrap().push(Request {
                key: header("idempotency-key: "),
                head: head.join("\n"),
                body,
                at: Instant::now(),
            });
            // Some services repeat the request in their answer.
            let _ = write!(
                connection.get_mut(),
                "HTTP/1.1 {status}\r\nconnection: close\r\n\r\nyou said {}",
                header("authorization: ")
            );
        }
    });
    let sink = format!("rows: {{ http: {{ url: '{url}', token: only-for-this-test, {options} }} }}");
    (Site::new(&COPY.replace("rows: {}", &sink)), requests)
}

#[test]
fn a_request_is_repeated_with_its_key_and_its_rows_even_after_an_edit() {
    let (site, requests) = service("per_request: 4", |_, _| "200 OK");
    site.deliver("a.csv", table(0..10));
    site.abort_at("http.after=abort@2", "");
    site.edit("per_request: 4", "per_request: 1");
    site.run_once(0, "");
    let requests = requests.lock().unwrap();
    let bodies = Vec::from_iter(requests.iter().map(|request| request.body.clone()));
    assert_eq!(bodies, [0..4, 4..8, 4..8, 8..9, 9..10].map(table));
    let keys = Vec::from_iter(requests.iter().map(|request| &request.key));
    assert!(keys[1] == keys[2] && std::collections::BTreeSet::from_iter(&keys).len() == 4, "{keys:?}");
    assert_says(&requests[0].head, "authorization: Bearer only-for-this-test");
}

#[test]
fn refused_rows_are_set_aside_once_and_the_others_arrive() {
    let is_bad = |body: &str| body.contains("\"n3\"") || body.contains("\"n17\"");
    let (site, requests) = service("body: array", move |_, body| if is_bad(body) { "422 No" } else { "201 Created" });
    site.edit(" } }", " }, format: jsonl }");
    site.deliver("a.csv", table(0..20));
    site.abort_at("http.before=abort@9", "");
    site.run_once(0, "");
    let accepted =
        requests.lock().unwrap().iter().filter(|it| !is_bad(&it.body)).map(|it| it.body.clone()).collect::<Vec<_>>();
    let rows = accepted.iter().flat_map(|body| serde_json::from_str::<Vec<serde_json::Value>>(body).unwrap());
    let rows = Vec::from_iter(rows.map(|row| format!("{},{}", row["id"], row["note"].as_str().unwrap())));
    assert_eq!(rows, [lines(0..3), lines(4..17), lines(18..20)].concat());
    let details = Vec::from_iter(site.rejects().iter().map(|reject| reject["detail"].clone()));
    assert_eq!(details, ["it answers 422 Unprocessable Entity: you said Bearer ***"; 2]);
}

#[test]
fn retry_after_is_obeyed_and_a_long_wait_is_an_outage() {
    let answers = ["429 Slow\r\nretry-after: 1", "200 OK", "503 Away\r\nretry-after: Fri, 01 Jan 2100 00:00:00 GMT"];
    let (site, requests) = service("", move |number, _| answers[number]);
    site.deliver("a.csv", table(0..1));
    site.run_once(0, "");
    let [first, second] = [0, 1].map(|at| requests.lock().unwrap()[at].clone());
    assert!(second.at - first.at >= Duration::from_secs(1) && first.key == second.key);
    let server = site.serve("");
    site.deliver("b.csv", table(1..2));
    let cause = server.wait_sink_down("rows");
    assert!(cause.contains("asks to wait") && !(cause + &server.log()).contains("sesame"));
    server.stop();
    assert_eq!(requests.lock().unwrap().len(), 3);
}

#[test]
fn an_answer_that_is_no_clear_success_loses_no_row() {
    for status in ["302 Found\r\nlocation: /login", "207 Multi", "401 Who", "404 Where"] {
        let (site, requests) = service("", move |number, _| if number == 0 { status } else { "204 Done" });
        site.deliver("a.csv", table(0..2));
        assert_says(&site.run_once(1, ""), &status[..3]);
        site.run_once(0, "");
        assert_eq!((requests.lock().unwrap()[1].body.clone(), site.rejects()), (table(0..2), vec![]));
    }
}
