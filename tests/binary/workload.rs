//! A rating job on seeded records, and its right answer, worked out the slow and obvious way.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::site::{Site, sorted};

pub(crate) const APP: &str = "name: app
params: { chains: 2, groups: 1 }
lookups:
  crm:
    file: crm.csv
    settle: 0s
    key: [imsi]
    schema: [imsi: text, customer: int]
    stores: { by_imsi: { key: [imsi], values: [customer] } }
  tariff:
    file: tariff.csv
    settle: 0s
    key: [prefix]
    schema: [prefix: text, rate: 'decimal(6,2)']
    stores: { by_prefix: { prefix: prefix, values: [rate] } }
sources:
  drop:
    files: { directory: in, settle: 0s }
    schema: [id: int, imsi: text, called: text, at: timestamp not null, seconds: int]
chain:
  width: ${chains}
  steps:
    - reject: { when: seconds < 0, reason: negative }
    - filter: seconds <> 0
    - lookup: { store: crm.by_imsi, key: [imsi], reject_as: stranger }
    - lookup: { store: tariff.by_prefix, key: [called] }
    - set: { charge: rate * seconds }
context:
  groups:
    by: [imsi]
    count: ${groups}
  steps:
    - name: calls
      dedup: { key: [imsi, id, at], time: at, keep: 15d }
    - name: daily
      aggregate:
        by: [imsi]
        window: { tumbling: 1d, time: at, lateness: 1h }
        values: { calls: count(*), charge: sum(charge) }
sinks:
  calls: { from: calls, columns: [id, customer, charge] }
  usage: { from: daily, columns: [window_start, imsi, calls, charge] }
supervision: { max_restarts: 2, within: 1h }
";

const SUBSCRIBERS: u64 = 200;
const TARIFF: [(&str, i64); 4] = [("1", 5), ("12", 17), ("123", 101), ("2", 250)];

pub(crate) struct Workload {
    pub(crate) files: Vec<(String, String)>,
    calls: Vec<String>,
    usage: BTreeMap<String, (i64, i64)>,
    pub(crate) books: Value,
}

fn money(cents: i64) -> String {
    format!("{}.{:02}", cents / 100, cents % 100)
}

impl Workload {
    pub(crate) fn new(files: u64, rows: u64) -> Self {
        let mut chance = fastrand::Rng::with_seed(7);
        let mut this = Self { files: Vec::new(), calls: Vec::new(), usage: BTreeMap::new(), books: Value::Null };
        let mut seen = BTreeSet::new();
        let mut filtered = 0;
        let mut rejected = 0;
        let mut duplicate = 0;
        for file in 0..files {
            let mut text = "id,imsi,called,at,seconds\n".to_owned();
            for number in file * rows..(file + 1) * rows {
                let id = if chance.u8(..20) == 0 { chance.u64(..=number) } else { number };
                let mut facts = fastrand::Rng::with_seed(id);
                let subscriber = facts.u64(..SUBSCRIBERS + 4);
                let seconds = facts.i64(-2..60);
                let called = format!("{}{}{}9", facts.u8(1..3), facts.u8(1..4), facts.u8(1..4));
                // Four days in all, with some records many hours late.
                let hour = (id * 96 / (files * rows)).saturating_sub(if facts.u8(..30) == 0 { 20 } else { 0 });
                let day = format!("2026-03-0{}", 1 + hour / 24);
                text += &format!("{id},{subscriber:05},{called},{day} {:02}:30:00,{seconds}\n", hour % 24);
                if seconds == 0 {
                    filtered += 1;
                } else if seconds < 0 || subscriber >= SUBSCRIBERS {
                    rejected += 1;
                } else if !seen.insert(id) {
                    duplicate += 1;
                } else {
                    let (_, rate) = TARIFF.iter().rfind(|(prefix, _)| called.starts_with(prefix)).unwrap();
                    this.calls.push(format!("{id},{},{}", 1000 + subscriber, money(rate * seconds)));
                    let usage = this.usage.entry(format!("{day}T00:00:00Z,{subscriber:05}")).or_default();
                    *usage = (usage.0 + 1, usage.1 + rate * seconds);
                }
            }
            this.files.push((format!("calls_{file:03}.csv"), text));
        }
        let read = files * rows;
        let passed = this.calls.len();
        this.books = json!({ "read": read, "passed": passed, "filtered": filtered, "rejected": rejected, "duplicate": duplicate });
        this
    }

    /// With the lookups' files, and no input yet.
    pub(crate) fn site() -> Site {
        let site = Site::new(APP);
        let subscribers: String = (0..SUBSCRIBERS).map(|n| format!("{n:05},{}\n", 1000 + n)).collect();
        site.write("crm.csv", format!("imsi,customer\n{subscribers}"));
        site.write(
            "tariff.csv",
            format!("prefix,rate\n{}", TARIFF.map(|(prefix, rate)| format!("{prefix},{}\n", money(rate))).concat()),
        );
        site
    }

    pub(crate) fn deliver(
        &self,
        site: &Site,
        files: impl std::slice::SliceIndex<[(String, String)], Output = [(String, String)]>,
    ) {
        self.files[files].iter().for_each(|(name, text)| site.deliver(name, text));
    }

    /// The outputs of a run that nothing disturbs.
    pub(crate) fn undisturbed(&self) -> BTreeMap<String, String> {
        let site = Self::site();
        self.deliver(&site, ..);
        site.run_once(0, "--flush");
        self.verify(&site);
        site.outputs()
    }

    #[track_caller]
    pub(crate) fn verify(&self, site: &Site) {
        assert!(site.rows("calls") == self.calls, "the calls differ");
        self.verify_in_any_order(site);
    }

    #[track_caller]
    pub(crate) fn verify_in_any_order(&self, site: &Site) {
        assert!(sorted(site.rows("calls")) == sorted(self.calls.clone()), "the calls differ");
        let mut usage = BTreeMap::<String, (i64, i64)>::new();
        for row in site.rows("usage") {
            let [charge, calls, key] = row.rsplitn(3, ',').collect::<Vec<_>>()[..] else { panic!("{row}") };
            let sums = usage.entry(key.to_owned()).or_default();
            *sums = (sums.0 + calls.parse::<i64>().unwrap(), sums.1 + charge.replace('.', "").parse::<i64>().unwrap());
        }
        assert!(usage == self.usage, "the usage differs");
        let refused = self.books["rejected"].as_u64().unwrap() + self.books["duplicate"].as_u64().unwrap();
        assert_eq!(site.rejects().len() as u64, refused);
    }
}
