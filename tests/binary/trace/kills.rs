//! Through any kill, the trail has each committed record once, and no other.

use std::collections::{BTreeMap, HashMap};

use super::{events, found, line_of, outline};
use crate::site::Site;

const APP: &str = "name: app
sources:
  drop: { files: { directory: in, settle: 0s }, schema: [id: int, who: text, at: timestamp, units: int] }
chain:
  steps:
    - reject: { when: units < 0, reason: negative }
    - { name: used, filter: units > 0 }
context:
  groups: { by: [id], count: 2 }
  steps: [{ name: once, dedup: { key: [id, at], time: at, keep: 36500d } }]
sinks:
  rows: { columns: [id, who, units, unit: unit(), record: record_number()] }
trace: { by: [who], time: at }
";

const POINTS: [&str; 6] = ["create_trail", "close_trail", "sync_trail", "commit", "truncate_trail", "delete_trail"];

/// Gives each record's story from the input alone. Each file is one unit.
#[derive(Default)]
struct Model {
    stories: Vec<String>,
    first_with_id: HashMap<u32, String>,
    units: u32,
}

impl Model {
    fn deliver(&mut self, site: &Site, rng: &mut fastrand::Rng) {
        self.units += 1;
        let unit = self.units;
        let mut text = "id,who,at,units\n".to_owned();
        for record in 1..=rng.u32(5..40) {
            let id = rng.u32(..400);
            let who = format!("49{}", rng.u32(..50));
            let units = rng.i32(-1..9);
            text += &format!("{id},{who},2026-03-01 10:00:00,{units}\n");
            let fate = match (units, self.first_with_id.get(&id)) {
                (..0, _) => "rejected chain.1.reject negative".to_owned(),
                (0, _) => "filtered used".to_owned(),
                (_, Some(first)) => format!("duplicate of {first}"),
                (_, None) => {
                    self.first_with_id.insert(id, format!("{unit}:{record}"));
                    format!("taken once; row rows {id},{who},{units},{unit},{record}")
                }
            };
            self.stories.push(format!("read {unit}: {fate}"));
        }
        site.deliver(&format!("{unit:03}.csv"), text);
    }

    /// The stories must be those of the units in the ledger.
    #[track_caller]
    fn check(&self, site: &Site, when: &str) {
        let committed: u64 = site.ledger("").iter().map(|unit| unit["records"]["read"].as_u64().unwrap()).sum();
        let stories = Vec::from_iter(found(site, "--limit 10000").iter().flat_map(outline));
        assert_eq!(stories, self.stories[..committed as usize], "{when}");
    }
}

#[test]
fn the_stories_are_those_of_the_committed_units_after_an_abort_at_each_durable_step() {
    let site = Site::new(APP);
    let rng = &mut fastrand::Rng::with_seed(18);
    let mut model = Model::default();
    model.deliver(&site, rng);
    site.run_once(0, "");
    for (round, rule) in
        POINTS.iter().flat_map(|point| ["before", "after"].map(|side| format!("{point}.{side}=abort"))).enumerate()
    {
        // Another list of fields starts a new file.
        site.write("app.yaml", APP.replace("by: [who]", ["by: [who, id]", "by: [who]"][round % 2]));
        model.deliver(&site, rng);
        model.deliver(&site, rng);
        if rule.starts_with("delete") || rule.starts_with("truncate") {
            site.abort_at("commit.before=abort", "");
        }
        site.abort_at(&rule, "");
        model.check(&site, &format!("at {rule}"));
        site.run_once(0, "");
    }
    model.check(&site, "at the end");

    let mut files = BTreeMap::<String, String>::new();
    for record in found(&site, "--limit 10000") {
        for row in events(&record["story"][0]).iter().filter(|event| event["event"] == "row") {
            let file = files.entry(format!("rows/{}", row["file"].as_str().unwrap()));
            *file.or_insert("id,who,units,unit,record\n".into()) += &(line_of(row) + "\n");
        }
    }
    assert_eq!(files, site.outputs().into_iter().filter(|(path, _)| path.starts_with("rows/")).collect());
    // These searches use the index of each closed file.
    let all = found(&site, "--limit 10000");
    for who in ["490", "4917", "4949"] {
        let its = Vec::from_iter(all.iter().filter(|record| record["fields"]["who"] == who).cloned());
        assert!(its.len() > 2);
        assert_eq!(found(&site, &format!("who={who} --limit 10000")), its);
    }
}

#[test]
fn a_file_that_fails_after_its_records_have_run_leaves_no_story() {
    let site = Site::new(&APP.replace("settle: 0s },", "settle: 0s }, max_rejects: 10%,"));
    site.deliver("a.csv", "id,who,at,units\n1,ann,2026-03-01 10:00:00,1\n2,bob,2026-03-01 10:00:00,-1\n");
    site.deliver("b.csv", "id,who,at,units\n1,cy,2026-03-01 10:00:00,1\n");
    site.run_once(1, "");
    let stories = Vec::from_iter(found(&site, "").iter().flat_map(outline));
    assert_eq!(stories, ["read 2: taken once; row rows 1,cy,1,2,1"]);
}
