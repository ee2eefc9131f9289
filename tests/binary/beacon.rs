//! Beacons, and how chains get their units.

use std::collections::BTreeSet;

use crate::site::{COPY, Site, assert_says, wait_for};

fn app(beacon: &str, chain: &str) -> Site {
    Site::new(&format!(
        "name: app
params: {{ width: 3 }}
sources: {{ ticks: {{ beacon: {{ {beacon} }} }} }}
chain: {{ width: '${{width}}', {chain} }}
sinks: {{ rows: {{ columns: [number, channel: channel(), sent_at] }} }}"
    ))
}

fn column(site: &Site, position: usize) -> Vec<String> {
    site.rows("rows").iter().map(|row| row.split(',').nth(position).unwrap().to_owned()).collect()
}

fn numbers(site: &Site, position: usize) -> Vec<usize> {
    column(site, position).iter().map(|number| number.parse().unwrap()).collect()
}

#[test]
fn the_example_deals_half_a_million_records_out_over_a_width_chosen_at_start() {
    let site = Site::of_example("beacon");
    assert_says(&site.expect(0, "run app.yaml --once --flush --set width=3"), "500,000 read = 500,000 passed");
    let shares = ["0,166667,1,499999", "1,166667,2,500000", "2,166666,3,499998"];
    assert_eq!(BTreeSet::from_iter(site.rows("shares")), shares.map(String::from).into());
    let mut stamped = site.rows("stamped");
    stamped.sort_by_cached_key(|row| row.split(',').next().unwrap().parse::<usize>().unwrap());
    assert!(stamped.into_iter().eq((0..500_000).map(|record| format!("{},{}", record + 1, record % 3))));
    assert_says(&site.expect(0, "run app.yaml --once"), "0 read");
}

#[test]
fn each_number_comes_once_through_crashes_and_other_widths() {
    let site = app("count: 1000, per_unit: 7, one_by_one: true", "steps: [throttle: { rate: 2000 }]");
    for (width, point) in [(3, "before=abort@2"), (5, "after=abort@3"), (2, "before=abort@4"), (7, "after=abort@1")] {
        let mut command = site.command(&format!("run app.yaml --once --set width={width}"));
        assert_eq!(
            command.env("MILLRACE_FAIL_POINTS", format!("commit.{point}")).output().unwrap().status.code(),
            None
        );
    }
    site.run_once(0, "");
    site.edit("count: 1000", "count: 1001");
    site.run_once(0, "");
    let mut numbers = numbers(&site, 0);
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(1..=1001));
}

#[test]
fn whole_units_go_to_the_chains_in_turn_and_a_period_spaces_the_records() {
    let site = app("count: 8, per_unit: 2", "");
    site.run_once(0, "");
    assert_eq!(numbers(&site, 1), [0, 0, 1, 1, 2, 2, 0, 0]);

    let site = app("period: 5ms", "");
    assert_says(&site.run_once(2, ""), "`ticks` has no `count`");
    let server = site.serve("");
    wait_for("records", || site.rows("rows").len() >= 40);
    server.stop();
    let times =
        Vec::from_iter(column(&site, 2).iter().map(|time| time.parse::<jiff::Timestamp>().unwrap().as_microsecond()));
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] == 5000), "{times:?}");
    assert!(times[times.len() - 1] <= jiff::Timestamp::now().as_microsecond());
}

#[test]
fn with_idle_first_no_file_waits_behind_a_long_one() {
    let site = Site::new(&format!(
        "{}chain: {{ width: 2, distribute: idle_first }}",
        COPY.replace("rows: {}", "rows: { where: id = 0, columns: [note, channel: channel()] }")
    ));
    site.deliver("0.csv", format!("id,note\n0,long\n{}", "1,x\n".repeat(2_000_000)));
    (1..=4).for_each(|file| site.deliver(&format!("{file}.csv"), format!("id,note\n0,{file}\n")));
    site.run_once(0, "");
    assert_eq!(site.rows("rows"), ["long,0", "1,1", "2,1", "3,1", "4,1"]);
}

#[test]
fn a_throttle_holds_its_rate_and_does_not_hold_up_a_shutdown() {
    let site = app("count: 30, per_unit: 10", "steps: [throttle: { rate: 60 }]");
    let started = std::time::Instant::now();
    site.run_once(0, "");
    assert!(started.elapsed().as_millis() >= 500);

    let site = app("count: 9, per_unit: 1", "steps: [filter: number > 1, throttle: { rate: 1, per: 1d }]");
    let server = site.serve("");
    server.wait_committed(1);
    server.stop();
    assert!(site.rows("rows").len() <= 1);
}
