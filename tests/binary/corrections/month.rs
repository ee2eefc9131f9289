//! A month with a bundle, and a wrong tariff on three of its days.

use std::collections::BTreeMap;
use std::fs;

use super::{cents, command_on, expect_on, net};
use crate::site::{Site, assert_says, squeezed};

/// Each subscriber has 40.00 free a month, so a wrong price also changes what later calls cost.
const APP: &str = "name: app
measures: { minutes: minutes, charge: charge }
lookups:
  plans: { file: plans.csv, key: [who], schema: [who: text, plan: text], stores: { by_who: { key: [who], values: [plan] } } }
  tariffs:
    file: tariffs.csv
    key: [plan]
    schema: [plan: text, price: 'decimal(6,2)']
    stores: { by_plan: { key: [plan], values: [price] } }
sources:
  calls: { files: { directory: in, settle: 0s }, schema: [id: int, who: text, at: timestamp, minutes: int] }
chain:
  steps:
    - lookup: { store: plans.by_who, key: [who], reject_as: no_plan }
    - lookup: { store: tariffs.by_plan, key: [plan], reject_as: no_price }
    - set: { cost: minutes * price }
context:
  groups: { by: [who], count: 2 }
  steps:
    - { name: once, dedup: { key: [who, id, at], time: at, keep: 15d } }
    - name: bundle
      running:
        key: [who, \"date_trunc('month', at)\"]
        time: at
        keep: 40d
        values: [used: { type: 'decimal(12,2)', start: 0, update: before.used + cost }]
    - name: rated
      set: { charge: 'greatest(used, 40) - greatest(before.used, 40)', entry: \"'first'\" }
    - { name: daily, aggregate: { by: [who], window: { tumbling: 1d, time: at }, values: { charge: sum(charge) } } }
    - { name: monthly, from: rated, aggregate: { by: [who], window: { tumbling: 1mo, time: at }, values: { charge: sum(charge) } } }
sinks:
  calls:
    from: rated
    columns: [id, entry, who, plan, minutes, charge]
    corrections: { key: [id], amounts: [minutes, charge], mark: entry }
  days: { from: daily, columns: [window_start, who, charge], corrections: { key: [window_start, who], amounts: [charge] } }
  months: { from: monthly, columns: [window_start, who, charge], corrections: { key: [window_start, who], amounts: [charge] } }
";

const WRONG_DAYS: std::ops::Range<i32> = 10..13;
const CORRECT: &str = "rerun app.yaml --corrections --since 2026-03-11 --until 2026-03-14 --lookup tariffs@1";

/// Some calls come a day late, and some come twice.
fn calls_of(day: i32) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(day as u64);
    let call = |number: i32| {
        let made = if day > 1 && random.u8(..8) == 0 { day - 1 } else { day };
        let who = ["ann", "bob", "cy", "di", "eve"][random.usize(..5)];
        format!("{},{who},2026-03-{made:02} {:02}:00:00,{}", day * 100 + number, random.u8(..24), random.u8(1..20))
    };
    (0..12).map(call).collect()
}

/// Bills the day's calls on the next morning. A plan and a price change for good reasons later in the month.
fn bill(site: &Site, day: i32, has_mistake: bool) {
    let bobs_plan = if day < 16 { "basic" } else { "gold" };
    site.write("plans.csv", format!("who,plan\nann,basic\nbob,{bobs_plan}\ncy,gold\ndi,gold\neve,night\n"));
    let prices = match day {
        _ if has_mistake && WRONG_DAYS.contains(&day) => "basic,1.00\ngold,0.01",
        ..20 => "basic,0.10\ngold,0.20\nnight,0.15",
        20.. => "basic,0.12\ngold,0.25\nnight,0.15",
    };
    site.write("tariffs.csv", format!("plan,price\n{prices}\n"));
    let repeated = if day > 1 { calls_of(day - 1)[..2].to_vec() } else { Vec::new() };
    site.deliver(
        &format!("{day:02}.csv"),
        format!("id,who,at,minutes\n{}\n", [calls_of(day), repeated].concat().join("\n")),
    );
    expect_on(site, day + 1, 0, "run app.yaml --once");
}

/// The rows of `calls` that no reversal has cancelled, each without its mark.
fn standing(site: &Site) -> BTreeMap<String, i32> {
    let mut rows = BTreeMap::new();
    for row in site.rows("calls") {
        let [id, mark, rest] = Vec::from_iter(row.splitn(3, ','))[..] else { panic!("{row}") };
        let sign = if mark == "reversal" { -1 } else { 1 };
        assert_eq!(rest.contains('-'), sign < 0, "{row}");
        *rows.entry(format!("{id},{}", rest.replace('-', ""))).or_default() += sign;
    }
    rows.retain(|_, count| *count != 0);
    rows
}

#[test]
fn the_original_rows_and_the_corrections_equal_a_month_with_the_right_tariff() {
    let [right, site] = [Site::new(APP), Site::new(APP)];
    for day in 1..=27 {
        bill(&right, day, false);
        bill(&site, day, true);
    }
    // The rerun must start from a snapshot.
    (1..WRONG_DAYS.start).for_each(|day| fs::remove_file(site.path(format!("in/archive/{day:02}.csv"))).unwrap());
    let total = |site: &Site| net(&site.rows("calls"), 1).values().sum::<i64>();
    let overcharge = total(&site) - total(&right);
    assert!(overcharge > 0 && standing(&site) != standing(&right));

    let before = site.outputs();
    let said = squeezed(&expect_on(&site, 28, 0, &format!("{CORRECT} --dry-run")));
    let charges = said.lines().find(|line| line.starts_with("charge ")).unwrap();
    assert_eq!(cents(charges.rsplit(' ').next().unwrap()), -overcharge, "{said}");
    assert_says(&said, "to 0.");
    assert!(site.outputs() == before);

    let kills = [
        "commit.after=abort@1",
        "seal_correction.after=abort",
        "stage_correction.after=abort",
        "finish_correction.before=abort@2",
        "adopt_snapshots.after=abort@3",
    ];
    for rule in kills {
        let ended =
            command_on(&site, 28, &format!("{CORRECT} --apply")).env("MILLRACE_FAIL_POINTS", rule).output().unwrap();
        assert_says(&String::from_utf8_lossy(&ended.stderr), "Aborted");
    }
    assert_says(&expect_on(&site, 28, 0, &format!("{CORRECT} --apply")), "There is nothing to correct.");
    assert_eq!(site.outcomes("--outcome corrected").len(), 1);
    assert_eq!(standing(&site), standing(&right));
    assert_says(&site.expect(0, "reconcile app.yaml"), "The books balance.");

    // A rerun from a later snapshot finds the corrected state there.
    let said = expect_on(&site, 28, 0, "rerun app.yaml --corrections --since 2026-03-20 --old-lookups --apply");
    assert_says(&said, "Rated units 19 to");
    assert_says(&said, "There is nothing to correct.");

    for site in [&right, &site] {
        (28..=31).for_each(|day| bill(site, day, false));
        expect_on(site, 32, 0, "run app.yaml --once --flush");
    }
    assert_eq!(standing(&site), standing(&right));
    assert_eq!(net(&site.rows("days"), 2), net(&right.rows("days"), 2));
    assert_eq!(site.rows("months"), right.rows("months"));
    assert_says(&site.expect(0, "reconcile app.yaml"), "The books balance.");
    assert_says(&site.expect(0, "reprocess app.yaml --dry-run"), "0 records held");
}

#[test]
fn snapshots_and_lookup_versions_go_when_they_are_too_old_or_too_large() {
    let site = Site::new(&format!("{APP}rerun: {{ keep: 60h }}\n"));
    let snapshots = || fs::read_dir(site.path("state/apps/app/snapshots")).unwrap().count();
    (8..=20).for_each(|day| bill(&site, day, true));
    // The retention has two days of margin, and its clock is one run behind a daily job.
    assert_eq!(snapshots(), 7);
    let rerun =
        |status, options| expect_on(&site, 21, status, &format!("rerun app.yaml --corrections --dry-run {options}"));
    rerun(0, "--calls-since 2026-03-19 --old-lookups");
    assert_says(
        &rerun(2, "--since 2026-03-11 --old-lookups"),
        "version 1 of the segment `tariffs`, which is no longer kept",
    );

    site.edit("keep: 60h", "max_size: 0B");
    site.deliver("last.csv", "id,who,at,minutes\n");
    assert_says(&expect_on(&site, 22, 0, "run app.yaml --once"), "the newer ones take up `rerun.max_size`");
    assert_eq!(snapshots(), 0);
}
