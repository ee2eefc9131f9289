//! The options of a sink.

use std::sync::Arc;

use millrace_config::{Kind, Opt};
use millrace_formats::{OutputFormat, Schema};
use ureq::http::Method;

use super::sink::Poster;
use crate::api::{
    AppView, Committer, Guarantee, Payload, Probe, ShutdownTime, SinkConfig, SinkKind, SinkOptions, SinkSpec,
};
use crate::net::http::Service;

const MAX_ROWS: usize = 1_000_000;
const MAX_BODY_BYTES: usize = 1 << 30;

const IS_PUT: [(&str, bool); 2] = [("post", false), ("put", true)];
const METHOD: Opt = Opt::new("method", Kind::Choice(&IS_PUT), "The method of each request.").default("post");
const IS_ARRAY: [(&str, bool); 2] = [("lines", false), ("array", true)];
const BODY: Opt =
    Opt::new("body", Kind::Choice(&IS_ARRAY), "A line for each row, or a JSON array of them.").default("lines");
const PER_REQUEST: Opt = Opt::new("per_request", Kind::Number, "The most rows in one request.").default("1000");
const MAX_BODY: Opt =
    Opt::new("max_body", Kind::Size, "The size at which a request takes no further row.").default("1MiB");

fn options() -> Vec<Opt> {
    [Service::OPTIONS, &[METHOD, BODY, PER_REQUEST, MAX_BODY]].concat()
}

pub(super) const SINK: SinkKind = SinkKind {
    option: Opt::new("http", Kind::Joined(options), "Batches of rows, to a service that honours an Idempotency-Key."),
    guarantee: Guarantee::ExactlyOnce,
    payload: Payload::Messages,
    read: |SinkOptions { node, base, .. }| {
        let options = node.fields(&options())?;
        let service = Service::read(options, base);
        let method = options
            .value(METHOD, |node| node.choice("method", IS_PUT))
            .map(|is_put| if is_put { Method::PUT } else { Method::POST });
        let is_array = options.value(BODY, |node| node.choice("body", IS_ARRAY));
        let rows = options.value(PER_REQUEST, |node| node.count(1..=MAX_ROWS));
        let bytes = options.value(MAX_BODY, |node| node.size(1..=MAX_BODY_BYTES));
        Some(Arc::new(Receiver { service: service?, method: method?, is_array: is_array?, rows: rows?, bytes: bytes? }))
    },
};

#[derive(Clone, PartialEq)]
pub(super) struct Receiver {
    pub(super) service: Service,
    pub(super) method: Method,
    pub(super) is_array: bool,
    /// The limits of one request.
    pub(super) rows: usize,
    pub(super) bytes: usize,
}

impl SinkConfig for Receiver {
    fn destination(&self) -> Option<String> {
        Some(self.service.to_string())
    }

    fn open(&self, shutdown: &ShutdownTime) -> Box<dyn Committer> {
        Box::new(Poster::new(self.clone(), shutdown.clone()))
    }

    fn unfit_format(&self, format: &OutputFormat, _: &Schema) -> Option<&'static str> {
        match self.is_array {
            true => (format.extension() != "jsonl").then_some("`body: array` needs `format: jsonl`"),
            false => (!format.has_lines()).then_some("this sink needs a format with a line for each row"),
        }
    }

    fn probe(&self, _: &dyn AppView, _: &SinkSpec) -> Option<Probe> {
        Some(Probe::new(&self.service, super::probe_service(&self.service)))
    }
}
