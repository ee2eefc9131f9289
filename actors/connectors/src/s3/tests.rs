use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use object_store::{GetOptions, ObjectStore};

use crate::buckets::errors::{is_archived, is_outage};
use crate::net::block_on;
use crate::s3::Bucket;

/// The client's error for a store that answers each request with this status and error code.
fn error_for(status: u16, code: &str) -> object_store::Error {
    let body = format!("<Error><Code>{code}</Code></Error>");
    let answer = format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    error_for_answer(answer)
}

fn error_for_answer(answer: String) -> object_store::Error {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let _ = stream.write_all(answer.as_bytes());
        }
    });
    let text = format!("{{ url: 's3://lake', endpoint: 'http://{address}', access_key: a, secret_key: b }}");
    let document = millrace_config::Document::parse("app.yaml", &text, &Default::default(), &|_| None);
    let bucket = Bucket::read(document.root().fields(Bucket::OPTIONS).unwrap(), ".".as_ref()).unwrap();
    let store = bucket.open().unwrap();
    block_on(async { Ok(store.get_opts(&"a".into(), GetOptions::default()).await.err()) }).unwrap().unwrap()
}

#[test]
fn only_a_store_that_is_down_or_overloaded_has_an_outage() {
    assert!(is_outage(&error_for_answer(String::new())));
    assert!(is_outage(&error_for(503, "Other")));
    assert!(is_outage(&error_for(400, "RequestTimeout")));
    assert!(!is_outage(&error_for(400, "ExpiredToken")));
    assert!(!is_outage(&error_for(301, "PermanentRedirect")));
    assert!(!is_outage(&error_for(403, "AccessDenied")));
}

#[test]
fn an_archived_object_is_told_from_one_that_is_denied() {
    assert!(is_archived(&error_for(403, "InvalidObjectState")));
    assert!(!is_archived(&error_for(403, "AccessDenied")));
}
