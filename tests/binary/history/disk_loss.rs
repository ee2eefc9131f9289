//! The state's disk is lost at any moment, and one command brings back the output of an undisturbed run.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use rustix::process::Signal;

use super::{Consumer, Loss, copying, lose, lose_and_restore, with_history};
use crate::postgres::Postgres;
use crate::s3::Store;
use crate::site::{COPY, Site, assert_says, lines, sorted, table, wait_for};
use crate::workload::Workload;

const GATHERED: &str = "  gathered: { from: calls, columns: [id, charge], gather: { rows: 2000, age: 1d } }\n";

fn rating(more_sinks: &str) -> Site {
    let site = Workload::site();
    site.edit("sinks:\n", &format!("trace: {{ by: [id] }}\nsinks:\n{GATHERED}{more_sinks}"));
    site
}

/// Its table refuses some of the calls.
fn rating_into(postgres: &Postgres, table: &str) -> Site {
    postgres.sql(&format!("CREATE TABLE {table} (id int CHECK (id % 500 <> 7), customer int, charge numeric)"));
    let destination = format!("postgres: {{ {}, table: {table} }}", postgres.options());
    rating(&format!("  loaded: {{ from: calls, columns: [id, customer, charge], {destination} }}\n"))
}

fn without_refusals(mut outputs: BTreeMap<String, String>) -> BTreeMap<String, String> {
    // They quote the table's name. The held rejects are compared instead.
    outputs.retain(|path, _| !path.contains(".refused."));
    outputs
}

#[test]
fn at_random_moments_under_load_files_and_postgres_get_what_an_undisturbed_run_gives() {
    let postgres = Postgres::new();
    let work = Workload::new(36, 600);
    let undisturbed = rating_into(&postgres, "undisturbed");
    work.deliver(&undisturbed, ..);
    undisturbed.run_once(0, "--flush");

    let site = with_history(rating_into(&postgres, "disturbed"));
    site.edit("directory: history }", "directory: history }, snapshot_after: 1MiB");
    site.run_once(0, "");
    let mut chance = fastrand::Rng::with_seed(3);
    let mut consumer = Consumer::default();
    // While only the state is lost, no file may come twice.
    let later_losses = [Loss::StateAndStaging, Loss::StateAndOutput, Loss::Nothing].into_iter().cycle();
    for (turn, loss) in [Loss::State; 4].into_iter().chain(later_losses).take(12).enumerate() {
        work.deliver(&site, 3 * turn..3 * turn + 3);
        let archived = site.names("in/archive").len();
        let server = site.serve("");
        if chance.u8(..4) > 0 {
            wait_for("progress", || site.names("in/archive").len() > archived);
        }
        if chance.bool() {
            consumer.take(&site);
        }
        std::thread::sleep(Duration::from_millis(chance.u64(..60)));
        drop(server);
        if chance.bool() {
            consumer.take(&site);
        }
        if loss != Loss::Nothing {
            consumer.hear_of(loss);
            lose_and_restore(&site, loss);
        }
    }
    site.run_once(0, "--flush");
    consumer.take(&site);

    assert!(without_refusals(consumer.loaded) == without_refusals(undisturbed.outputs()));
    let rows = |table: &str| postgres.sql(&format!("SELECT * FROM {table} ORDER BY id"));
    assert!(rows("disturbed") == rows("undisturbed") && rows("disturbed").lines().count() > 10_000);
    let held = |site: &Site| site.expect(0, "reprocess app.yaml --dry-run");
    assert_says(&held(&site), "refused");
    assert_eq!(held(&site), held(&undisturbed));
    assert_eq!(site.serve("").app()["records"], work.books);
    assert_says(&site.expect(0, "trace app.yaml id=12"), "calls_000.csv");
    site.expect(0, "check app.yaml --state");
}

#[test]
fn at_each_fail_point_of_shipping_no_byte_changes() {
    const RUN: &str = "run app.yaml --once --flush";
    const POINTS: [&str; 7] = ["set_queue", "commit", "upload", "keep_receipt", "ship", "dequeue", "rename"];
    let work = Workload::new(2, 30);
    let prepared = |site: Site| {
        work.deliver(&site, ..);
        site
    };
    let undisturbed = prepared(rating(""));
    undisturbed.expect(0, RUN);
    let listing = prepared(with_history(rating(""))).command(RUN).env("MILLRACE_FAIL_POINTS", "list").output().unwrap();
    let listing = String::from_utf8_lossy(&listing.stderr);
    let try_side = |side: &str| {
        for point in POINTS.map(|point| format!("{point}.{side}")) {
            let passes = listing.lines().filter(|line| line.strip_prefix("fail point ") == Some(&point)).count();
            assert!(passes > 0, "{point} is not reached");
            // Neighbouring passes do similar work, so they take turns with the kinds of loss.
            let losses = [Loss::StateAndOutput, Loss::Nothing, Loss::State, Loss::StateAndStaging].into_iter().cycle();
            for (nth, loss) in (1..=passes).zip(losses.skip(point.len())) {
                let site = prepared(with_history(rating("")));
                let ended = site.command(RUN).env("MILLRACE_FAIL_POINTS", format!("{point}=abort@{nth}")).output();
                // Units that share a commit pass some points less often.
                assert!(ended.unwrap().status.signal() == Some(Signal::ABORT.as_raw()) || nth > 1);
                let mut consumer = Consumer::default();
                consumer.take(&site);
                consumer.hear_of(loss);
                lose(&site, loss);
                if loss != Loss::Nothing {
                    // Before its first entry there is nothing to restore, and nothing has left the server.
                    let has_history = !site.names("history/lookups/heads").is_empty();
                    site.expect(i32::from(!has_history), "restore app.yaml");
                }
                site.expect(0, RUN);
                // What the second run has shipped must be whole too.
                lose_and_restore(&site, Loss::StateAndOutput);
                site.expect(0, RUN);
                consumer.take(&site);
                assert!(consumer.loaded == undisturbed.outputs(), "after {loss:?} at {point}, pass {nth}");
            }
        }
    };
    std::thread::scope(|threads| {
        threads.spawn(|| try_side("before"));
        try_side("after");
    });
}

#[test]
fn rows_that_postgres_has_refused_just_before_the_loss_are_held() {
    let postgres = Postgres::new();
    postgres.sql("CREATE TABLE t (id int CHECK (id < 3), note text)");
    let site = with_history(postgres.loader(""));
    site.deliver("a.csv", table(0..5));
    site.abort_at("postgres.after=abort", "");
    lose_and_restore(&site, Loss::StateAndOutput);
    site.run_once(0, "");
    assert_eq!(postgres.loaded(), lines(0..3));
    assert_eq!(site.expect(0, "reprocess app.yaml --dry-run"), "2 records held: refused 2\n");
}

#[test]
fn a_bucket_can_have_the_history_and_the_output() {
    let mut store = Store::new();
    let site = store.sink("calls", "gather: { rows: 25, age: 1d }");
    let history = format!("history: {{ store: {{ s3: {{ {} }} }}, snapshot_after: 1MiB }}\n", store.options("history"));
    site.write("app.yaml", site.read("app.yaml") + &history);
    let rules = ["ship.after=abort@4", "commit.after=abort", "s3.before=abort", "s3.after=abort", "sent.after=abort"];
    let mut ids = (0..).step_by(10).map(|first| first..first + 10);
    for rule in rules {
        ids.by_ref().take(4).for_each(|ids| site.deliver(&format!("{:03}.csv", ids.start), table(ids)));
        site.abort_at(rule, "");
        lose_and_restore(&site, Loss::StateAndOutput);
        site.run_once(0, "");
    }
    let server = site.serve("");
    server.wait_state("running");
    store.server = None;
    site.deliver("200.csv", table(200..210));
    assert_says(&server.wait_paused(), "the store s3://lake/history/");
    assert!(!server.log().contains("only-for-this-test") && site.path("in/200.csv").exists());
    store.start();
    wait_for("the file to be archived", || site.names("in").is_empty());
    drop(server);
    lose_and_restore(&site, Loss::StateAndOutput);
    site.run_once(0, "--flush");
    site.write("renamed.yaml", site.read("app.yaml").replace("name: app", "name: other\noutput: { directory: other }"));
    assert_says(&site.expect(1, "restore renamed.yaml --state new"), "has the history of `app`");
    let objects = store.download("calls", &site).into_iter().map(|key| site.read(&key));
    let rows = objects.flat_map(|text| Vec::from_iter(text.lines().skip(1).map(str::to_owned)));
    assert_eq!(sorted(rows), sorted(lines(0..210)));
}

#[test]
fn published_files_come_back_unless_a_consumer_has_taken_them() {
    let site = copying();
    let deliver = |id: u64| site.deliver(&format!("{id}.csv"), table(id..id + 1));
    (1..=3).for_each(deliver);
    site.run_once(0, "");
    fs::remove_file(site.path("out/rows/000000000002_2.csv")).unwrap();
    site.run_once(0, "");
    fs::remove_file(site.path("out/rows/000000000003_3.csv")).unwrap();
    lose_and_restore(&site, Loss::StateAndStaging);
    assert_eq!(site.rows("rows"), ["1,n1"], "the sink's directory has survived, and knows what is gone");
    site.run_once(0, "");

    let said = lose_and_restore(&site, Loss::StateAndOutput);
    assert_says(&said, "gets 1 file again");
    assert_says(&site.read("out/.staging/restored"), "out/rows/000000000001_1.csv\n");
    assert_eq!(site.rows("rows"), ["1,n1"]);

    // A running server notices a consumer by itself.
    let server = site.serve("");
    deliver(4);
    server.wait_committed(4);
    site.outputs().keys().for_each(|path| fs::remove_file(site.path(format!("out/{path}"))).unwrap());
    let drill = Site::new(&site.read("app.yaml").replace("history }", &format!("{:?} }}", site.path("history"))));
    wait_for("the history to forget the files", || {
        lose(&drill, Loss::StateAndOutput);
        drill.command("restore app.yaml").output().unwrap().status.success() && drill.outputs().is_empty()
    });
}

#[test]
fn an_interrupted_restore_can_be_run_again() {
    let work = Workload::new(2, 30);
    let undisturbed = rating("");
    work.deliver(&undisturbed, ..);
    undisturbed.run_once(0, "--flush");
    for rule in ["restore_file.after=abort@2", "stamp.after=abort", "mark.after=abort", "restore.after=abort"] {
        let site = with_history(rating(""));
        work.deliver(&site, ..1);
        site.run_once(0, "");
        work.deliver(&site, 1..);
        site.abort_at("mark.before=abort@2", "");
        lose(&site, Loss::StateAndOutput);
        let ended = site.command("restore app.yaml").env("MILLRACE_FAIL_POINTS", rule).output().unwrap();
        assert_eq!(ended.status.signal(), Some(Signal::ABORT.as_raw()), "{rule}");
        assert_says(&site.run_once(1, ""), "run `millrace restore`");
        site.expect(0, "restore app.yaml");
        assert_says(&site.expect(2, "restore app.yaml"), "holds a state already");
        site.run_once(0, "--flush");
        assert!(site.outputs() == undisturbed.outputs(), "{rule}");
    }
}

#[test]
fn several_apps_keep_their_streams_and_the_loads_that_were_answered() {
    const BOTH: &str = "other.yaml --state state";
    let site = with_history(Site::new(&COPY.replace("rows: {}", "all: { export: { stream: calls } }")));
    let importer = "name: other
output: { directory: other }
lookups: { plans: { key: [id], schema: [id: int, plan: text], stores: { by_id: { key: [id], values: [plan] } } } }
sources: { calls: { import: { stream: calls }, schema: [id: int, note: text] } }
chain: { steps: [{ lookup: { store: plans.by_id, key: [id] } }] }
sinks: { rows: { directory: rated, columns: [id, plan] } }
";
    site.write("other.yaml", importer);
    assert_says(&site.run_once(2, BOTH), "need the same `history.store`");
    site.write("other.yaml", importer.to_owned() + super::SECTION);

    // The importer waits for its segment, so the exported rows stay in the stream.
    let server = site.serve(BOTH);
    site.deliver("a.csv", table(1..3));
    server.wait_committed(1);
    server.call("POST", "/v1/apps/other/pause", "");
    server.call("PUT", "/v1/lookups/plans", "id,plan\n1,gold\n2,silver\n");
    drop(server);
    lose(&site, Loss::StateAndOutput);
    fs::remove_dir_all(site.path("other")).unwrap();
    site.expect(0, "restore app.yaml");
    assert_eq!(site.names("out/.streams/calls/importers"), ["other"], "the stream must keep its rows for that app");
    assert_says(&site.run_once(1, BOTH), "apps/other is missing");
    site.expect(0, &format!("restore {BOTH}"));
    site.run_once(0, BOTH);
    assert_eq!(site.read(&format!("rated/{}", site.names("rated").concat())), "id,plan\n1,gold\n2,silver\n");
}
