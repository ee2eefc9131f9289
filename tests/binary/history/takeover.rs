//! Only one state can continue a history.

use super::{Loss, copying, lose};
use crate::site::{COPY, Site, assert_says, lines, table};

/// Another machine, which has only the history in common with the first.
fn second_machine(first: &Site) -> Site {
    Site::new(&format!("{COPY}history: {{ store: {{ directory: {:?} }} }}", first.path("history")))
}

#[test]
fn a_server_that_wakes_up_after_a_restore_publishes_nothing() {
    for later_runs in [0, 3] {
        let old = copying();
        old.deliver("a.csv", table(0..2));
        old.run_once(0, "");
        old.deliver("b.csv", table(2..4));
        let sleeper = old.serve_with_fail_points("commit.after=freeze");
        sleeper.wait_frozen();

        let new = second_machine(&old);
        assert_says(&new.expect(0, "restore app.yaml"), "up to unit 1,");
        new.run_once(0, "");
        // By now the head that would follow the old server's has been deleted again.
        for id in 2..2 + later_runs {
            new.deliver(&format!("{id}.csv"), table(id..id + 1));
            new.run_once(0, "");
        }
        sleeper.signal(rustix::process::Signal::CONT);
        sleeper.wait_state("stopped");
        assert_says(sleeper.app()["cause"].as_str().unwrap(), "another server has taken it over");
        drop(sleeper);
        assert_says(&old.run_once(1, ""), "another server has taken it over");
        assert_eq!((old.rows("rows"), old.names("in")), (lines(0..2), vec!["b.csv".to_owned()]));

        new.deliver("last.csv", table(2 + later_runs..9));
        new.run_once(0, "");
        lose(&new, Loss::StateAndOutput);
        new.expect(0, "restore app.yaml");
        assert_eq!(new.rows("rows"), lines(0..9));
    }
}

#[test]
fn a_trial_restore_leaves_the_running_server_alone_and_cannot_start_behind_it() {
    let live = copying();
    live.deliver("a.csv", table(0..2));
    live.run_once(0, "");
    let trial = second_machine(&live);
    assert_says(&trial.run_once(1, ""), "run `millrace restore`");
    trial.expect(0, "restore app.yaml");
    trial.expect(0, "check app.yaml --state");
    live.deliver("b.csv", table(2..4));
    live.run_once(0, "");
    assert_says(&trial.run_once(1, ""), "has gone on without this state");
    live.deliver("c.csv", table(4..6));
    live.run_once(0, "");
}

#[test]
fn another_state_and_a_cluster_are_refused() {
    let first = copying();
    first.run_once(0, "");
    let other = Site::new(COPY);
    other.run_once(0, "");
    assert_says(&other.expect(2, "restore app.yaml --state new"), "has no `history`");
    other.write("app.yaml", second_machine(&first).read("app.yaml"));
    assert_says(&other.run_once(1, ""), "the history of another state");
    first.write("cluster.yaml", "name: c\netcd: { endpoints: 'http://127.0.0.1:2379' }\nstore: { directory: store }");
    assert_says(&first.expect(2, "check app.yaml --cluster cluster.yaml"), "remove `history`");
    first.run_once(0, "");
}
