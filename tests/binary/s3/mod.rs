//! S3, against SeaweedFS or s3s-fs. `ops/dev test` puts one of them on the path.

mod amazon;

use std::fs::{self, File};
use std::process::Command;

use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, RetryConfig};
use rustix::process::Signal;
use serde_json::json;

use crate::archives::packed;
use crate::site::{COPY, Owned, Site, assert_says, duckdb, expect_status, free_port, gzip, lines, table, wait_for};

const SECRET: &str = "only-for-this-test";

pub(crate) struct Store {
    pub(crate) server: Option<Owned>,
    root: tempfile::TempDir,
    /// The first is that of S3.
    ports: [u16; 8],
}

impl Store {
    pub(crate) fn new() -> Self {
        let mut store = Self { server: None, root: tempfile::tempdir().unwrap(), ports: [(); 8].map(|()| free_port()) };
        let keys = json!([{ "accessKey": "tester", "secretKey": SECRET }]);
        let users = json!({ "identities": [{ "name": "tester", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"] }] });
        fs::write(store.root.path().join("users.json"), users.to_string()).unwrap();
        fs::write(store.root.path().join("secret"), SECRET).unwrap();
        fs::create_dir_all(store.root.path().join("data/lake")).unwrap();
        store.start();
        store
    }

    pub(crate) fn start(&mut self) {
        let is_seaweed =
            std::env::var_os("MILLRACE_S3").is_none() && Command::new("weed").arg("version").output().is_ok();
        let line = if is_seaweed {
            let services = ["s3", "master", "volume", "filer"].iter().zip(self.ports.chunks(2));
            let ports = String::from_iter(
                services.map(|(name, ports)| format!(" -{name}.port={} -{name}.port.grpc={}", ports[0], ports[1])),
            );
            format!(
                "weed -logtostderr server -dir=data -ip=127.0.0.1 -s3 -s3.config=users.json -s3.port.iceberg=0 -master.telemetry=false \
                 -master.electionTimeout=300ms -master.heartbeatInterval=50ms -master.volumeSizeLimitMB=64 -volume.max=100 \
                 -filer.localSocket=filer.sock -s3.localSocket=s3.sock{ports}"
            )
        } else {
            format!("s3s-fs --host 127.0.0.1 --port {} --access-key tester --secret-key {SECRET} data", self.ports[0])
        };
        let mut words = line.split_whitespace();
        let log = File::create(self.root.path().join("log")).unwrap();
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(&self.root).stdout(log.try_clone().unwrap()).stderr(log);
        self.server = Some(Owned(command.spawn().unwrap()));
        // SeaweedFS makes the bucket with its first object.
        wait_for("the store", || self.with(async |store| store.put(&"ready".into(), "yes".into()).await.is_ok()));
    }

    pub(crate) fn with<T>(&self, work: impl AsyncFnOnce(AmazonS3) -> T) -> T {
        let builder =
            AmazonS3Builder::new().with_bucket_name("lake").with_endpoint(self.endpoint()).with_allow_http(true);
        let builder = builder.with_access_key_id("tester").with_secret_access_key(SECRET);
        let builder = builder.with_proxy_url(self.endpoint()).with_proxy_excludes("127.0.0.1");
        let store = builder.with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() }).build().unwrap();
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work(store))
    }

    fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.ports[0])
    }

    pub(crate) fn put(&self, key: &str, bytes: impl Into<Vec<u8>>) {
        self.with(async |store| store.put(&Path::parse(key).unwrap(), bytes.into().into()).await.unwrap());
    }

    /// Copies the objects below a prefix into the site, and returns their keys.
    pub(crate) fn download(&self, prefix: &str, site: &Site) -> Vec<String> {
        self.with(async |store| {
            let objects: Vec<_> = store.list(Some(&prefix.into())).try_collect().await.unwrap();
            for object in &objects {
                site.write(object.location.as_ref(), store.get(&object.location).await.unwrap().bytes().await.unwrap());
            }
            objects.iter().map(|object| object.location.to_string()).collect()
        })
    }

    pub(crate) fn options(&self, prefix: &str) -> String {
        let endpoint = self.endpoint();
        let secret = self.root.path().join("secret");
        format!(
            "url: 's3://lake/{prefix}', endpoint: '{endpoint}', access_key: tester, secret_key: {{ file: '{}' }}",
            secret.display()
        )
    }

    pub(crate) fn sink(&self, prefix: &str, more: &str) -> Site {
        Site::new(&COPY.replace("rows: {}", &format!("rows: {{ s3: {{ {} }}, {more} }}", self.options(prefix))))
    }
}

#[test]
fn duckdb_reads_partitioned_parquet_back_equal_through_crashes_on_both_sides() {
    let mut store = Store::new();
    let site = store.sink("calls", "format: parquet, partition_by: [day, place], gather: { rows: 500 }");
    let types = "{id: 'bigint', day: 'date', place: 'text', 'at': 'timestamptz', charge: 'decimal(12,4)', note: 'text', ok: 'bool'}";
    site.edit(
        "[id: int, note: text]",
        "[id: int, day: date, place: text, at: timestamp, charge: 'decimal(12,4)', note: text, ok: bool]",
    );
    let deliver = |file: usize| {
        let row = |id: usize| {
            let day = id % 3 + 1;
            let place = ["Köln/Bonn", "007", ""][id / 3 % 3];
            format!(
                "{id},2026-03-0{day},{place},2026-03-0{day}T10:00:00.{id:06}Z,{id}.0001,\"a,{id}\",{}\n",
                id.is_multiple_of(2)
            )
        };
        site.deliver(
            &format!("{file}.csv"),
            format!("id,day,place,at,charge,note,ok\n{}", String::from_iter((file * 300..file * 300 + 300).map(row))),
        );
    };
    for (round, rule) in ["commit.after=abort", "s3.after=abort@3", "sent.after=abort@2"].into_iter().enumerate() {
        (round * 2..round * 2 + 2).for_each(deliver);
        site.abort_at(rule, "");
        site.run_once(0, "");
    }
    let server = site.serve("");
    store.server = None;
    (6..9).for_each(deliver);
    assert_says(&server.wait_sink_down("rows"), "cannot send to s3://lake/calls");
    server.wait_committed(9);
    store.start();
    server.wait_caught_up();
    assert!(!server.log().contains(SECRET));
    server.stop();
    site.run_once(0, "--flush");

    let keys = store.download("calls", &site);
    assert_eq!((keys.len(), &*keys[0]), (5 * 9, "calls/day=2026-03-01/place=007/000000000002_rows.parquet"));
    let query = format!(
        "CREATE VIEW given AS FROM read_csv('in/archive/*.csv', header = true, columns = {types}); \
         CREATE VIEW found AS SELECT id, day, place, \"at\", charge, note, ok FROM read_parquet('calls/*/*/*.parquet'); \
         SELECT count(*), (SELECT count(*) FROM (FROM given EXCEPT ALL FROM found)) FROM found"
    );
    assert_eq!(duckdb(&site, &query), "2700,0\n");

    let large = store.sink("large", "");
    let rows = format!("id,note\n{}", String::from_iter((0..400).map(|id| format!("{id},{}\n", "x".repeat(100_000)))));
    large.deliver("a.csv", &rows);
    large.abort_at("s3.after=abort", "");
    large.run_once(0, "");
    assert!(large.read(&store.download("large", &large).concat()) == rows, "an object of several parts");

    let rival = store.sink("large", "");
    rival.deliver("a.csv", table(0..1));
    assert_says(&rival.run_once(1, ""), "large/000000000001_a.csv is there already");
}

#[test]
fn objects_are_chosen_deduplicated_and_retried_like_files() {
    let mut store = Store::new();
    let source =
        format!("s3: {{ url: 's3://lake/in', endpoint: '{}', pattern: '\\.csv', every: 50ms }}", store.endpoint());
    let site = Site::new(&format!(
        "name: app\nsources:\n  feed: {{ {source}, schema: [id: int, note: text] }}\nsinks:\n  rows: {{}}\n"
    ));
    assert_says(&site.run_once(1, ""), "there are no keys");
    let command = |arguments: &str, secret: &str| {
        let mut command = site.command(arguments);
        command.env("AWS_ACCESS_KEY_ID", "tester").env("AWS_SECRET_ACCESS_KEY", secret);
        command
    };
    assert_says(&expect_status(1, &mut command("run app.yaml --once", "a-wrong-one")), "403");
    store.put("in/a b%41.csv", table(0..2));
    store.put("in/day/b.csv.gz", gzip(table(2..4)));
    ["in/.c.csv", "in/d.txt", "inner/e.csv"].iter().for_each(|key| store.put(key, table(90..99)));
    let server = site.start(command("run app.yaml", SECRET));
    server.wait_committed(2);
    for (unit, (key, text)) in
        [("in/again.csv", table(0..2)), ("in/a b%41.csv", table(4..6)), ("in/f.csv", "id\n6\n".into())]
            .into_iter()
            .enumerate()
    {
        store.put(key, text);
        wait_for(key, || server.get("/v1/apps/app/files")["units"].as_array().unwrap().len() == 3 + unit);
    }
    site.edit("note: text", "note: { type: text, optional: true }");
    server.call("POST", "/v1/apps/app/reload", "");
    assert_eq!(server.failed_paths(), ["f.csv in s3://lake/in"]);
    assert_eq!(server.call("POST", "/v1/apps/app/files/retry", "")["files"], json!(["f.csv"]));
    assert!(server.failed_paths().is_empty());
    server.wait_committed(4);
    store.server = None;
    assert_says(&server.wait_paused(), "s3://lake/in");
    server.stop();
    let outcomes = "a b%41.csv committed, day/b.csv.gz committed, again.csv duplicate, a b%41.csv committed, f.csv failed, f.csv committed";
    assert_eq!(
        (site.outcomes("").join(", "), site.rows("rows")),
        (outcomes.into(), [lines(0..6), vec!["6,".into()]].concat())
    );
}

pub(crate) fn reading(sources: &[(&str, String)]) -> Site {
    let source = |(name, options): &(&str, String)| {
        format!("  {name}: {{ s3: {{ {options} }}, schema: [id: int, note: text] }}\n")
    };
    let names = Vec::from_iter(sources.iter().map(|(name, _)| *name)).join(", ");
    Site::new(&format!(
        "name: app\nsources:\n{}sinks:\n  rows: {{ from: [{names}] }}\n",
        String::from_iter(sources.iter().map(source))
    ))
}

#[test]
fn an_object_that_appears_during_the_upload_is_not_overwritten() {
    let store = Store::new();
    for (folder, rows) in [("small", 1), ("large", 200)] {
        let site = store.sink(folder, "");
        site.deliver("a.csv", format!("id,note\n{}", format!("1,{}\n", "x".repeat(100_000)).repeat(rows)));
        let server = site.serve_with_fail_points("s3.before=freeze@1");
        server.wait_frozen();
        let key = format!("{folder}/000000000001_a.csv");
        store.put(&key, "another's");
        server.signal(Signal::CONT);
        assert_says(&server.wait_paused(), "is there already");
        store.download(folder, &site);
        assert!(site.read(&key) == "another's", "{folder}");
    }
}

#[test]
fn two_stores_with_the_same_url_have_their_own_progress_and_a_store_may_move() {
    let one = Store::new();
    let other = Store::new();
    one.put("in/a.csv", table(0..2));
    other.put("in/a.csv", table(2..4));
    let site = reading(&[("one", one.options("in")), ("other", other.options("in"))]);
    site.run_once(0, "");
    site.run_once(0, "");
    site.edit(&one.endpoint(), &format!("{}/", one.endpoint()));
    site.run_once(0, "");
    assert_eq!((site.outcomes(""), site.rows("rows")), (vec!["a.csv committed".to_owned(); 2], lines(0..4)));
}

#[test]
fn of_an_object_that_has_grown_only_the_new_records_are_read() {
    let store = Store::new();
    let site = reading(&[("feed", store.options("in"))]);
    for end in [2, 3] {
        store.put("in/a.csv", table(0..end));
        site.run_once(0, "");
    }
    assert_eq!(site.rows("rows"), lines(0..3));
}

#[test]
fn an_object_that_was_taken_away_does_not_come_again_with_a_later_one_of_its_unit() {
    let store = Store::new();
    let site = store.sink("out", "partition_by: [id]");
    let key = |id: u64| format!("out/id={id}/000000000001_a.csv");
    // Five files are done before the last begins, since only four go side by side.
    store.put(&key(8), "another's");
    site.deliver("a.csv", table(0..9));
    assert_says(&site.run_once(1, ""), "is there already");
    let noted = site.names("out/.staging").iter().filter(|name| name.ends_with(".sent")).count();
    let taken = store.download("out", &site);
    taken.iter().for_each(|key| store.with(async |store| store.delete(&Path::parse(key).unwrap()).await.unwrap()));
    site.run_once(0, "");
    assert!(noted >= 5);
    assert_eq!(store.download("out", &site).len(), 9 - noted);
}

#[test]
fn the_members_of_an_archive_in_a_bucket_count_once_through_a_crash_and_a_retry() {
    let store = Store::new();
    let site = reading(&[("feed", format!("{}, duplicates: none", store.options("in")))]);
    let members = [("a.csv", table(0..2)), ("b.csv", "id\n2\n".to_owned())];
    store.put("in/day.zip", packed("day.zip", &members.each_ref().map(|(path, text)| (*path, text.as_bytes()))));
    site.abort_at("commit.after=abort", "");
    site.command("run app.yaml --once").output().unwrap();
    site.edit("note: text", "note: { type: text, optional: true }");
    site.expect(0, "reprocess app.yaml --failed");
    site.run_once(0, "");
    site.run_once(0, "");
    assert_eq!(
        site.outcomes("").join(", "),
        "day.zip/a.csv committed, day.zip/b.csv failed, day.zip failed, day.zip/b.csv committed, day.zip committed"
    );
    assert_eq!(site.rows("rows"), ["0,n0", "1,n1", "2,"]);
}
