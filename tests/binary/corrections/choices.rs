//! What a correction selects, and what it refuses.

use serde_json::json;

use super::{RATED, deliver_calls, expect_on, net, report, set_prices};
use crate::site::{Site, assert_says, sorted};

/// Two files at a price of 1.00, which is then set to 0.50. The second has a late call of 2 March.
fn billed(app: &str) -> Site {
    let site = Site::new(app);
    set_prices(&site, "a,1.00");
    deliver_calls(&site, "1.csv", &["1,a,1,10", "2,a,2,20"]);
    deliver_calls(&site, "2.csv", &["3,a,3,30", "4,a,2,40", "5,b,2,50"]);
    site.run_once(0, "");
    set_prices(&site, "a,0.50\nb,0.10");
    site
}

fn charges(site: &Site) -> Vec<i64> {
    net(&site.rows("rows"), 1).into_values().collect()
}

#[test]
fn only_the_calls_of_the_selected_dates_get_the_corrected_lookup() {
    let site = billed(RATED);
    let second = "--calls-since 2026-03-02 --calls-until 2026-03-03 --lookup tariffs";
    let found = report(&site, &format!("{second} --output preview"));
    let charge = json!({ "column": "charge", "old": "60.00", "new": "35.00", "difference": "-25.00" });
    assert_eq!(found["sinks"]["rows"], json!({ "changed": 2, "added": 1, "removed": 0, "amounts": [charge] }));
    assert_eq!([&found["held_before"], &found["held_after"]], [1, 0]);
    let rows = "id,charge\n2,-20.00\n2,10.00\n4,-40.00\n4,20.00\n5,5.00\n";
    assert_eq!(site.read("preview/rows.csv"), rows);

    assert_eq!(report(&site, &format!("{second} --apply --note wrong-deck"))["unit"], 3);
    assert_eq!(site.read("out/rows/000000000003_correction.csv"), rows);
    assert_eq!(site.ledger("--unit 3")[0]["note"], "wrong-deck");
    assert_says(&site.expect(0, "reprocess app.yaml"), "0 read");

    // Each later correction builds on those before it.
    set_prices(&site, "a,2.00");
    report(&site, "--calls-since 2026-03-03 --lookup tariffs --apply");
    assert_eq!(charges(&site), [1000, 1000, 6000, 2000, 500]);
    report(&site, "--file 2.csv --lookup tariffs@1 --apply");
    assert_eq!(charges(&site), [1000, 1000, 3000, 4000]);
    assert_says(&site.expect(0, "rejects app.yaml"), "5,b,2026-03-02");

    site.expect(0, "rerun app.yaml --calls-since 2026-03-02 --calls-until 2026-03-03 --output out/day");
    assert_eq!(site.rows("day/rows"), ["2,40.00", "4,80.00"]);
}

#[test]
fn a_reject_that_was_replayed_is_not_billed_again() {
    let site = billed(RATED);
    site.expect(0, "reprocess app.yaml");
    report(&site, "--file 2.csv --lookup tariffs --apply");
    assert_eq!(sorted(site.rows("rows").split_off(5)), ["3,-30.00", "3,15.00", "4,-40.00", "4,20.00"]);
}

#[test]
fn a_change_that_may_not_be_the_correction_must_be_named() {
    let site = billed(RATED);
    let refused = |options: &str| site.expect(2, &format!("rerun app.yaml --corrections {options}"));
    assert_says(&refused("--dry-run"), "have been loaded again since the selected calls were rated: tariffs");
    assert_eq!(report(&site, "--old-lookups --apply")["unit"], json!(null));
    assert_says(&refused("--dry-run --lookup tariffs@3"), "the versions of this segment are 1 to 2");
    assert_says(&refused("--dry-run --lookup tariffs --calls-until 2025-03-02"), "no call has a time between");
    assert_says(&refused("--dry-run --calls-since 2026-03-02 --time when"), "no timestamp field `when`");

    site.edit("minutes * price", "(minutes + 1) * price");
    assert_says(&refused("--old-lookups --dry-run"), "have been edited since unit 1");
    site.edit("sinks:", "sinks:\n  copy: { from: rated }");
    assert_says(&refused("--old-lookups --edited-app --apply"), "the sink `copy` has no `corrections`");
    report(&site, "--old-lookups --edited-app --leave copy --apply");
    assert_eq!(charges(&site), [1100, 2100, 3100, 4100]);
    assert_eq!(report(&site, "--old-lookups --leave copy --apply")["unit"], json!(null));

    site.edit("[id, charge]", "[id, zone, charge]");
    let said = refused("--old-lookups --edited-app --dry-run");
    assert_says(&said, "had other columns in unit 1");
    assert_says(&said, "and now is `zone: text`");
}

#[test]
fn a_file_that_would_fail_now_stops_the_corrections() {
    let site = billed(RATED);
    site.edit("minutes: int] }", "minutes: int], max_rejects: 1% }");
    let before = site.outputs();
    assert_says(
        &site.expect(1, "rerun app.yaml --corrections --old-lookups --edited-app --apply"),
        "Nothing has been corrected",
    );
    assert!(site.outputs() == before);
}

#[test]
fn rows_that_were_not_kept_are_made_again_if_the_app_is_the_same() {
    let option = "    corrections: { key: [id], amounts: [charge] }\n";
    let site = billed(&RATED.replace(option, ""));
    assert_says(&site.expect(2, "rerun app.yaml --corrections --dry-run"), "no sink says how it is corrected");
    site.write("app.yaml", RATED.replace("minutes * price", "minutes * price * 2"));
    let said = site.expect(2, "rerun app.yaml --corrections --old-lookups --edited-app --dry-run");
    assert_says(&said, "were not kept, and cannot be made again");

    site.write("app.yaml", RATED);
    report(&site, "--file 1.csv --lookup tariffs --apply");
    assert_eq!(charges(&site), [500, 1000, 3000, 4000]);
    // The trail and the ledger of a correction can be made again too.
    std::fs::remove_dir_all(site.path("state/apps/app/corrections")).unwrap();
    report(&site, "--lookup tariffs --apply");
    assert_eq!(charges(&site), [500, 1000, 1500, 2000, 500]);
}

#[test]
fn the_options_of_corrections_are_checked() {
    let mistakes = [
        ("key: [id], amounts: [id]", "it cannot be part of `key`"),
        ("key: [id], amounts: [zone]", "an amount must be a number"),
        ("key: [id], amounts: [minutes, charge], mark: charge", "`mark` must name a text column"),
        ("amounts: [charge]", "`key`"),
        ("key: [id], amounts: [charge]", "`minutes` is a measure"),
    ];
    for (options, message) in mistakes {
        let site = Site::new(
            &format!("measures: {{ minutes: minutes }}\n{RATED}")
                .replace("[id, charge]", "[id, zone, minutes, charge]")
                .replace("key: [id], amounts: [charge]", options),
        );
        assert_says(&site.expect(2, "check app.yaml"), message);
    }
}

#[test]
fn a_reject_that_was_edited_or_written_off_stays_so() {
    let site = billed(RATED);
    set_prices(&site, "a,1.00");
    deliver_calls(&site, "3.csv", &["6,c,3,7"]);
    site.run_once(0, "");
    site.expect(0, "write-off app.yaml --id 2:3 --note test-call");
    site.expect(0, "edit-rejects app.yaml --id 3:1 --field zone=a --note typo");
    set_prices(&site, "a,0.50\nb,0.10\nc,9.00");
    report(&site, "--lookup tariffs --apply");
    assert_eq!(charges(&site), [500, 1000, 1500, 2000, 350]);
    assert_says(&site.expect(0, "reprocess app.yaml --dry-run"), "0 records held");
    site.expect(0, "reconcile app.yaml");
}

#[test]
fn files_of_totals_get_only_the_new_total() {
    let (chain, _) = RATED.split_once("sinks:").unwrap();
    let site = billed(&format!(
        "{chain}context:
  steps: [{{ name: daily, aggregate: {{ window: {{ tumbling: 1d, time: at }}, emit: total, keep: 36500d, values: {{ charge: sum(charge) }} }} }}]
sinks:
  days: {{ columns: [day: 'CAST(window_start AS date)', charge], corrections: {{ key: [day], amounts: [charge] }} }}
"
    ));
    report(&site, "--calls-since 2026-03-02 --lookup tariffs --apply");
    assert_eq!(site.rows("days"), ["2026-03-01,10.00", "2026-03-02,60.00", "2026-03-02,35.00"]);
}

/// Each call costs what all calls so far have cost together.
fn with_running_total() -> Site {
    let steps = "context:
  steps: [{ name: total, running: { time: at, keep: 99d, values: [so_far: { type: 'decimal(12,2)', start: 0, update: before.so_far + charge }] } }]
sinks:
  rows: { columns: [id, charge: so_far], corrections: { key: [id], amounts: [charge] } }
";
    let site = Site::new(&format!("{}{steps}", RATED.split_once("sinks:").unwrap().0));
    set_prices(&site, "a,1.00");
    site
}

#[test]
fn the_rejects_from_before_the_snapshot_are_held_replayed_edited_and_written_off_as_they_were() {
    let site = with_running_total();
    deliver_calls(&site, "1.csv", &["1,b,1,1", "2,c,1,2", "3,d,1,4", "4,e,1,8"]);
    expect_on(&site, 1, 0, "run app.yaml --once");
    deliver_calls(&site, "2.csv", &["5,a,2,16"]);
    expect_on(&site, 2, 0, "run app.yaml --once");
    set_prices(&site, "a,0.50\nb,1.00");
    expect_on(&site, 3, 0, "reprocess app.yaml");
    expect_on(&site, 3, 0, "edit-rejects app.yaml --id 1:2 --field zone=b");
    expect_on(&site, 3, 0, "write-off app.yaml --id 1:3 --note test-call");
    std::fs::remove_file(site.path("in/archive/1.csv")).unwrap();
    assert_eq!(charges(&site), [1700, 1900, 1600]);

    assert!(report(&site, "--file 2.csv --old-lookups --apply")["unit"].is_null());
    let found = report(&site, "--file 2.csv --lookup tariffs --apply");
    assert_eq!([&found["held_before"], &found["held_after"]], [1, 1]);
    assert_eq!(charges(&site), [900, 1100, 800]);
    assert_says(&site.expect(0, "rejects app.yaml"), "4,e,2026-03-01");
    site.expect(0, "reconcile app.yaml");
}

#[test]
fn a_correction_does_not_undo_a_reset() {
    let site = with_running_total();
    deliver_calls(&site, "1.csv", &["1,a,1,10"]);
    site.run_once(0, "");
    site.run_once(0, "--reset-state total");
    let refusal = "a step was reset before unit 2";
    assert_says(&site.expect(2, "rerun app.yaml --corrections --dry-run"), refusal);
    deliver_calls(&site, "2.csv", &["2,a,1,20"]);
    site.run_once(0, "");
    assert_says(&site.expect(2, "rerun app.yaml --corrections --dry-run"), refusal);
    set_prices(&site, "a,0.50");
    report(&site, "--unit 2 --lookup tariffs --apply");
    assert_eq!(charges(&site), [1000, 1000]);
}

#[test]
fn tables_do_not_undo_a_reset_unless_all_input_is_rated_anew() {
    let site = with_running_total();
    for (name, call, options) in
        [("1.csv", "1,a,1,10", ""), ("2.csv", "2,a,1,20", "--reset-state total"), ("3.csv", "3,a,1,30", "")]
    {
        deliver_calls(&site, name, &[call]);
        site.run_once(0, options);
    }
    for options in ["--old-lookups", "--calls-since 2026-03-01"] {
        let said = site.expect(2, &format!("rerun app.yaml --output refused {options}"));
        assert_says(&said, "a step was reset before unit 2");
    }
    let tables = |directory: &str, options: &str| {
        site.expect(0, &format!("rerun app.yaml --output {directory} {options}"));
        site.read(&format!("{directory}/rows/000000000003_3.csv"))
    };
    let original = site.read("out/rows/000000000003_3.csv");
    assert_eq!(tables("later", "--unit 3 --old-lookups"), original);
    let anew = tables("anew", "");
    assert_ne!(anew, original);
    assert_eq!(tables("empty", "--empty-state --old-lookups"), anew);
}

#[test]
fn calls_that_have_the_corrected_version_already_are_still_found() {
    let site = billed(RATED);
    deliver_calls(&site, "3.csv", &["6,a,9,10"]);
    site.run_once(0, "");
    let found = report(&site, "--calls-since 2026-03-09 --lookup tariffs --dry-run");
    assert_eq!(found["sinks"]["rows"]["changed"], 0);
}
