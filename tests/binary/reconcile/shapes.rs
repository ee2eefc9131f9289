//! The books balance in apps of every shape, and their figures are those of the files.

use super::{account, reconciled};
use crate::site::Site;

const SOURCE: &str = "name: app
params: { most: 90 }
measures: { amount: [amount, total] }
sources:
  drop:
    files: { directory: in, settle: 0s }
    schema: [id: int, who: int, at: timestamp, parts: text, amount: int]
";
const CHECK: &str = "{ name: checked, reject: { when: 'amount > ${most}', reason: dear } }";
const EXPLODE: &str = "name: parts, explode: { of: parts, separator: ';', into: [amount: int]";
const ONCE: &str = "{ name: once, dedup: { key: [id, at], time: at, keep: 36500d } }";
const TOTAL: &str = "by: [who], values: { total: sum(amount), n: count(*) }";

/// The steps, and the sinks besides `rows`, which reads the step `last`.
fn shapes() -> Vec<(String, &'static str)> {
    let totals = |options: &str| format!("{CHECK}, {{ name: last, aggregate: {{ {TOTAL}, {options} }} }}");
    let stitch = "name: calls, stitch: { key: [who], time: at, values: { amount: sum(amount), n: count(*) }, complete: n = 5, timeout: 3h";
    let last = "{ name: last, filter: amount > 5 }";
    vec![
        (format!("{{ {EXPLODE} }} }}, {CHECK}, {last}"), "raw: { from: drop }"),
        (format!("{ONCE}, {{ {EXPLODE}, rejects: record }} }}, {CHECK}, {last}"), "all: { from: parts }"),
        (
            format!(
                "{{ {EXPLODE} }} }}, {{ name: once, dedup: {{ key: [id, amount, at], time: at, keep: 36500d, duplicates: twice }} }}, {CHECK}, {last}"
            ),
            "twice: { from: twice }",
        ),
        (
            format!(
                "{{ name: low, filter: {{ where: who < 3, else: high }} }}, {{ name: both, union: [low, high, drop] }}, {CHECK}, {last}"
            ),
            "some: { from: [low, high], where: who = 4 }",
        ),
        (
            format!(
                "{ONCE}, {{ name: sum, running: {{ key: [who], time: at, keep: 1d, values: [so_far: {{ start: 0, update: before.so_far + 1 }}] }} }}, {CHECK}, {{ name: last, set: {{ amount: 100 div (amount % 7) * 1.5 }} }}"
            ),
            "all: { from: once }",
        ),
        (format!("{{ {EXPLODE} }} }}, {CHECK}, {{ {stitch} }} }}, {last}"), ""),
        (format!("{{ {stitch}, interim: 1h }} }}, {CHECK}, {last}"), ""),
        (
            format!(
                "{{ name: ordered, sort: {{ window: {{ tumbling: 1h, time: at }}, order: [id] }} }}, {CHECK}, {last}"
            ),
            "",
        ),
        (totals("window: { tumbling: 1h, time: at }"), ""),
        (totals("window: { tumbling: 1d, time: at }, interim: 1h"), ""),
        (totals("window: { tumbling: 1h, time: at }, emit: total, keep: 1d"), ""),
        (totals("window: { sliding: 2h, every: 1h, time: at }"), ""),
        (totals("window: { session: 10m, time: at }"), ""),
        (totals("window: { tumbling: 7 records }"), ""),
    ]
}

fn calls(random: &mut fastrand::Rng, file: u32) -> String {
    let call = |_| {
        let id = random.u32(file * 20..file * 20 + 60);
        let parts = Vec::from_iter((0..random.u32(0..4)).map(|_| random.u32(0..100).to_string())).join(";");
        let amount =
            [random.u32(0..100).to_string(), String::new(), "x".into()][random.usize(0..20).saturating_sub(17)].clone();
        format!("{id},{},2026-03-01 {:02}:{:02},{parts},{amount}\n", id % 6, id / 10, id % 10 * 6)
    };
    format!("id,who,at,parts,amount\n{}", String::from_iter((0..50).map(call)))
}

/// The number of the sink's rows, and the sum of their measure.
fn in_files(site: &Site) -> (usize, f64) {
    let header = site.read(&format!("out/rows/{}", site.names("out/rows")[0]));
    let column =
        header.lines().next().unwrap().split(',').position(|name| name == "amount" || name == "total").unwrap();
    let rows = site.rows("rows");
    (rows.len(), rows.iter().filter_map(|row| row.split(',').nth(column).unwrap().parse::<f64>().ok()).sum())
}

#[test]
fn through_restarts_replays_and_write_offs() {
    for (seed, (steps, sinks)) in (0..).zip(shapes()) {
        eprintln!("{steps}");
        let site = Site::new(&format!(
            "{SOURCE}context: {{ steps: [{steps}] }}\nsinks: {{ rows: {{ from: last }}, {sinks} }}\n"
        ));
        let mut random = fastrand::Rng::with_seed(seed);
        for file in 0..4 {
            site.deliver(&format!("{file}.csv"), calls(&mut random, file));
            if file % 2 == 1 {
                site.run_once(0, "");
            }
        }
        site.expect(0, "reprocess app.yaml --set most=95");
        site.expect(0, "write-off app.yaml --reason malformed --note unreadable");
        site.run_once(0, "--flush");

        let report = reconciled(&site, "");
        let published = account(&report, "sink rows").pop().unwrap();
        let (count, sum) = published.strip_prefix("out published ").unwrap().split_once(" amount=").unwrap();
        let (rows, expected) = in_files(&site);
        assert!(count == rows.to_string() && (sum.parse::<f64>().unwrap() - expected).abs() < 1e-6, "{published}");
        for step in report["accounts"].as_array().unwrap().iter().filter(|account| account["account"] == "step") {
            assert_eq!(
                account(&report, &format!("step {}", step["name"].as_str().unwrap())).pop().unwrap(),
                "closing held 0"
            );
        }
    }
}
