//! Avro with a schema registry. The registry is Apicurio, through its copy of Confluent's API.

use serde_json::{Value, json};

use super::Kafka;
use super::sink::writer;
use crate::peer::{Peer, installed, java};
use crate::site::{Site, assert_says, free_port, wait_for};

struct Registry {
    url: String,
    _server: Peer,
}

impl Registry {
    fn new(site: &Site) -> Self {
        let port = free_port();
        let mut command = java("registry");
        command.args(["-Dquarkus.http.host=127.0.0.1", &format!("-Dquarkus.http.port={port}"), "-jar"]);
        command.arg(installed("MILLRACE_PEERS").join("registry/registry.jar"));
        let server = Peer::listening(site, "registry", &mut command, port);
        Self { url: format!("http://127.0.0.1:{port}/apis/ccompat/v6"), _server: server }
    }

    fn register(&self, subject: &str, schema: &Value) -> u32 {
        let request = ureq::post(format!("{}/subjects/{subject}/versions", self.url)).config().proxy(None).build();
        let body = json!({ "schema": schema.to_string() }).to_string();
        let answer = request.content_type("application/json").send(body).unwrap().body_mut().read_to_string().unwrap();
        serde_json::from_str::<Value>(&answer).unwrap()["id"].as_u64().unwrap() as u32
    }

    fn schema(&self, id: u32) -> String {
        let request = ureq::get(format!("{}/schemas/ids/{id}", self.url)).config().proxy(None).build();
        let answer = request.call().unwrap().body_mut().read_to_string().unwrap();
        serde_json::from_str::<Value>(&answer).unwrap()["schema"].as_str().unwrap().to_owned()
    }
}

#[test]
fn avro_is_read_and_written_as_apaches_library_does() {
    let mut kafka = Kafka::new();
    let registry = Registry::new(&kafka.site);
    let with_registry = |options: String| format!("{options}, registry: {{ url: '{}' }}", registry.url);
    kafka.ask("create calls 1");
    let id = json!({ "name": "id", "type": "long" });
    let charge =
        json!({ "name": "charge", "type": { "type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 4 } });
    let note = json!({ "name": "note", "type": ["null", "string"], "default": null });
    for (fields, record) in [
        (json!([id, charge]), json!({ "id": 1, "charge": "\u{30}\u{39}" })),
        (json!([note, id, charge]), json!({ "id": -2, "charge": "\u{ff}", "note": { "string": "é" } })),
    ] {
        let schema = json!({ "type": "record", "name": "Call", "fields": fields });
        let datum = kafka.client.ask(&["encode", &schema.to_string(), &record.to_string()]).remove(0);
        kafka.ask(&format!("send calls 0 - 00{:08x}{datum}", registry.register("calls-value", &schema)));
    }
    kafka.send("calls", 0, [&b"{}"[..], b"\0\0\0\x27\x0f\x02"]);
    let schema = "schema: [id: int, charge: 'decimal(9,4)', note: { type: text, optional: true }]";
    let reader = Site::new(&format!(
        "name: app\nsources:\n  feed: {{ kafka: {{ {} }}, format: avro, {schema} }}\nsinks:\n  rows: {{}}\n",
        with_registry(kafka.options("calls"))
    ));
    reader.expect(0, "check app.yaml --connect");
    assert_says(&reader.run_once(1, ""), "the registry does not have the schema 9999");
    reader.edit("v6' }", "v6', unknown_schema: reject }");
    reader.run_once(0, "");
    assert_eq!(
        (reader.rows("rows"), reader.rejects().len()),
        (vec!["1,1.2345,".to_owned(), "-2,-0.0001,é".to_owned()], 2)
    );

    kafka.ask("create rated 1");
    let site = writer(
        &with_registry(kafka.options("rated")),
        "format: avro, columns: [id, note, charge: 'CAST(id AS decimal(9,4)) * -0.5']",
    );
    site.deliver("a.csv", "id,note\n3,é\n");
    site.run_once(0, "");
    wait_for("the commit", || kafka.messages("rated").len() == 1);
    let value = kafka.messages("rated").remove(0).value;
    assert_eq!(value[0], 0);
    let schema = registry.schema(u32::from_be_bytes(value[1..5].try_into().unwrap()));
    let record = kafka.client.ask(&["decode", &schema, &hex::encode(&value[5..])]).remove(0);
    assert_eq!(serde_json::from_str::<Value>(&record).unwrap(), json!({ "id": 3, "note": "é", "charge": -1.5 }));
}
