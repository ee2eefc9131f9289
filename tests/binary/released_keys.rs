//! A record that is rejected below a `dedup` must not make its corrected copy a duplicate.

use crate::reconcile::reconciled;
use crate::site::{Site, assert_says, expect_status, sorted};
use crate::widths::WIDTHS;

const APP: &str = "name: app
params: { least: 0 }
measures: { seconds: seconds }
state: { memory: 1MiB }
sources:
  drop: { files: { directory: in, settle: 0s }, schema: [id: int, at: timestamp, seconds: int] }
context:
  groups: { by: [id], count: 2 }
  steps:
    - { name: once, dedup: { key: [id, at], time: at, keep: 2d } }
    - { name: checked, reject: { when: 'seconds < ${least}', reason: negative } }
sinks:
  rows: { from: checked, columns: [id, seconds] }
";

fn calls(calls: impl IntoIterator<Item = (u32, i32)>) -> String {
    format!(
        "id,at,seconds\n{}",
        String::from_iter(calls.into_iter().map(|(id, seconds)| format!("{id},2026-03-01,{seconds}\n")))
    )
}

fn run(site: &Site, name: &str, content: String) -> String {
    site.deliver(name, content);
    site.run_once(0, "")
}

#[test]
fn the_first_of_the_copy_and_the_replay_passes_and_the_other_is_a_duplicate() {
    for mode in ["", ", mode: bloom, expected_keys: 1000, false_positive_rate: 1e-9"] {
        let site = Site::new(&APP.replace("keep: 2d", &format!("keep: 2d{mode}")));
        run(&site, "a.csv", calls([(1, -10), (2, -20), (3, -30), (4, 40)]));
        site.expect(0, "write-off app.yaml --id 1:3 --note resent");
        assert_says(
            &run(&site, "b.csv", calls([(1, 10), (1, 11), (3, 30), (4, 41)])),
            "2 passed + 0 filtered + 0 rejected + 2 duplicate",
        );
        assert_says(
            &site.expect(0, "reprocess app.yaml --set least=-99"),
            "2 read = 1 passed + 0 filtered + 0 rejected + 1 duplicate",
        );
        assert_says(&run(&site, "c.csv", calls([(1, 12), (2, 22), (3, 32)])), "3 duplicate");
        assert_eq!(site.rows("rows"), ["4,40", "1,10", "3,30", "2,-20"]);
        reconciled(&site, "");
    }
}

#[test]
fn a_copy_in_the_same_batch_is_held() {
    let site = Site::new(APP);
    assert_says(
        &run(&site, "a.csv", calls([(1, -10), (1, 10), (2, 20), (2, 21)])),
        "1 passed + 0 filtered + 2 rejected + 1 duplicate",
    );
    site.expect(0, "write-off app.yaml --id 1:1 --note wrong");
    site.expect(0, "reprocess app.yaml --reason negative");
    assert_eq!(site.rows("rows"), ["2,20", "1,10"]);
    reconciled(&site, "");
}

#[test]
fn a_copy_some_batches_later_in_the_same_file_is_held_at_any_width() {
    for width in WIDTHS {
        let site = Site::new(
            &APP.replace("count: 2", &format!("count: {width}"))
                .replace("context:", &format!("chain: {{ width: {width} }}\ncontext:")),
        );
        let between = (2..40_000).map(|id| (id, 1));
        let said = run(&site, "a.csv", calls([(1, -10)].into_iter().chain(between).chain([(1, 10)])));
        assert_says(&said, "39,998 passed + 0 filtered + 2 rejected + 0 duplicate");
        assert_says(&run(&site, "b.csv", calls([(1, 10)])), "1 passed");
        assert_says(&site.expect(0, "reprocess app.yaml --set least=-10"), "0 rejected + 2 duplicate");
        reconciled(&site, "");
    }
}

#[test]
fn a_record_that_a_sink_has_taken_keeps_its_key() {
    let site = Site::new(&format!("{APP}  seen: {{ from: once, columns: [id, seconds] }}\n"));
    run(&site, "a.csv", calls([(1, -10)]));
    assert_says(&run(&site, "b.csv", calls([(1, 10)])), "1 duplicate");
    site.expect(0, "edit-rejects app.yaml --id 1:1 --field seconds=10 --force");
    assert_eq!([site.rows("seen"), site.rows("rows")], [["1,-10"], ["1,10"]]);
}

#[test]
fn released_keys_outlast_evictions_and_a_kill() {
    let site = Site::new(APP);
    let is_bad = |id: &u32| id.is_multiple_of(100);
    run(&site, "a.csv", calls((0..60_000).map(|id| (id, if is_bad(&id) { -1 } else { 1 }))));
    site.deliver("b.csv", calls((0..60_000).step_by(50).map(|id| (id, 2))));
    site.abort_at("commit.before=abort@1", "");
    assert_says(&site.run_once(0, ""), "600 passed + 0 filtered + 0 rejected + 600 duplicate");
    assert_says(&site.expect(0, "reprocess app.yaml --set least=-1"), "0 rejected + 600 duplicate");
    let expected = (0..60_000).map(|id| format!("{id},{}", if is_bad(&id) { 2 } else { 1 }));
    assert!(sorted(site.rows("rows")) == sorted(expected));
}

#[test]
fn when_the_keys_are_forgotten_a_replay_passes_unless_a_copy_may_have() {
    let site = Site::new(APP);
    run(&site, "a.csv", "id,at,seconds\n1,2026-03-01,-10\n2,2026-03-02,-20\n".into());
    run(&site, "b.csv", "id,at,seconds\n1,2026-03-01,-10\n2,2026-03-02,20\n".into());
    let on_day = |day: u32, arguments| {
        expect_status(0, &mut site.command_under(&["faketime", "-f", &format!("+{day}d")], arguments))
    };
    for day in 1..=3 {
        site.deliver(&format!("{day}.csv"), format!("id,at,seconds\n9,2026-03-1{day},9\n"));
        on_day(day, "run app.yaml --once");
    }
    on_day(3, "reprocess app.yaml --set least=-99");
    assert_eq!(site.rows("rows"), ["2,20", "9,9", "9,9", "9,9", "1,-10"]);
    assert_eq!(site.expect(0, "reprocess app.yaml --dry-run"), "2 records held: too_old 2\n");
}
