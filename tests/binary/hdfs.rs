//! Hadoop's mini cluster.

use crate::peer::{Peer, java};
use crate::site::{COPY, Site, assert_says, free_port, lines, table};
use crate::sockets::app;

pub(crate) struct Hdfs {
    site: Site,
    port: u16,
    pub(crate) cluster: Option<Peer>,
}

impl Hdfs {
    pub(crate) fn new() -> Self {
        let mut hdfs = Self { site: Site::empty(), port: free_port(), cluster: None };
        hdfs.start();
        hdfs
    }

    pub(crate) fn start(&mut self) {
        let mut command = java("hadoop");
        command.args(["Peer", &self.port.to_string()]).env("HADOOP_USER_NAME", "hdfs");
        self.cluster = Some(Peer::obeying(&self.site, "hdfs", &mut command));
        self.ask(&["mkdir", "/calls"]);
    }

    fn ask(&mut self, words: &[&str]) -> Vec<String> {
        self.cluster.as_mut().unwrap().ask(words)
    }

    pub(crate) fn options(&self) -> String {
        format!("url: 'hdfs://127.0.0.1:{}/calls', user: hdfs", self.port)
    }

    pub(crate) fn put(&mut self, name: &str, text: &str) {
        self.ask(&["put", &format!("/calls/{name}"), &hex::encode(text)]);
    }

    pub(crate) fn rows(&mut self) -> Vec<String> {
        let text = |line: String| String::from_utf8(hex::decode(line.split_once('\t').unwrap().1).unwrap()).unwrap();
        let rows = |text: String| Vec::from_iter(text.lines().skip(1).map(str::to_owned));
        self.ask(&["read", "/calls"]).into_iter().map(text).flat_map(rows).collect()
    }
}

#[test]
fn a_large_file_goes_there_and_back_and_rights_are_checked() {
    let mut hdfs = Hdfs::new();
    let sink = Site::new(&COPY.replace("rows: {}", &format!("rows: {{ hdfs: {{ {} }} }}", hdfs.options())));
    sink.deliver("a.csv", table(0..200_000));
    sink.expect(0, "check app.yaml --connect");
    sink.run_once(0, "");
    assert_eq!(hdfs.rows(), lines(0..200_000));
    sink.edit("user: hdfs", "user: stranger");
    assert_says(&sink.expect(1, "check app.yaml --connect"), "Permission denied");

    let source = Site::new(&app(&format!("hdfs: {{ {}, settle: 0s, after: delete }}", hdfs.options()), ""));
    // Their writers have not closed them. The second has some full blocks.
    hdfs.ask(&["begin", "/calls/open1.csv", &hex::encode(table(0..1))]);
    hdfs.ask(&["begin", "/calls/open2.csv", &hex::encode(table(1..500))]);
    source.run_once(0, "");
    assert_eq!((source.rows("rows"), hdfs.rows()), (lines(0..200_000), lines(0..500)));
}
