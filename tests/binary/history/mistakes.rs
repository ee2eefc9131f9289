//! What an operator or a service manager may do at the wrong moment.

use std::fs;

use super::{Loss, SECTION, copying, lose, lose_and_restore, with_history};
use crate::backup_steps::run;
use crate::site::{COPY, Site, assert_says, lines, table};

const RESTORE: &str = "restore app.yaml";

#[test]
fn a_start_without_the_output_forgets_nothing() {
    for lost in ["out", "out/.staging/gathered-000000000001.gathered"] {
        let site = copying();
        site.edit("rows: {}", "rows: {}\n  gathered: { gather: { rows: 9, age: 1d } }");
        run(&site, "a.csv", 0..1);
        fs::rename(site.path(lost), site.path("away")).unwrap();
        for _ in 0..2 {
            assert_says(&site.run_once(1, ""), "move the state away, and run `millrace restore`");
        }
        lose_and_restore(&site, Loss::State);
        site.run_once(0, "--flush");
        assert_eq!([site.rows("rows"), site.rows("gathered")], [lines(0..1), lines(0..1)], "{lost}");
    }
}

#[test]
fn an_operator_can_give_the_lost_output_up() {
    let site = copying();
    run(&site, "a.csv", 0..1);
    fs::remove_dir_all(site.path("out")).unwrap();
    assert_says(&site.run_once(1, ""), "out/.staging/lost");
    site.write("out/.staging/lost", "");
    run(&site, "b.csv", 1..2);
    assert_eq!(site.rows("rows"), lines(1..2));
}

#[test]
fn a_history_that_the_app_has_left_is_marked() {
    for section in ["", "history: { store: { directory: new } }"] {
        let site = copying();
        run(&site, "a.csv", 0..1);
        fs::create_dir(site.path("new")).unwrap();
        site.write("app.yaml", COPY.to_owned() + section);
        run(&site, "b.csv", 1..2);
        lose(&site, Loss::StateAndOutput);
        fs::remove_dir_all(site.path("in")).unwrap();
        site.write("app.yaml", COPY.to_owned() + SECTION);
        assert_says(&site.expect(1, RESTORE), "history/apps/app is abandoned");
        assert!(site.outputs().is_empty() && !site.path("state/apps").exists());
    }
}

#[test]
fn the_archive_shows_that_a_history_without_a_mark_is_outdated() {
    let site = copying();
    run(&site, "a.csv", 0..1);
    fs::rename(site.path("history"), site.path("unmounted")).unwrap();
    site.write("app.yaml", COPY);
    run(&site, "b.csv", 1..2);
    lose(&site, Loss::StateAndOutput);
    site.write("app.yaml", COPY.to_owned() + SECTION);
    assert_says(&site.expect(1, RESTORE), "is missing. Mount it, or correct `history.store`");
    fs::rename(site.path("unmounted"), site.path("history")).unwrap();
    assert_says(&site.expect(1, RESTORE), r#"the archive has 1 later file, such as "./in/archive/b.csv""#);

    // A known file that has grown in the archive is no such sign.
    fs::remove_file(site.path("in/archive/b.csv")).unwrap();
    fs::write(site.path("in/archive/a.csv"), table(0..2)).unwrap();
    site.expect(0, RESTORE);
}

#[test]
fn an_app_with_another_name_is_not_restored_as_empty() {
    let site = copying();
    run(&site, "a.csv", 0..1);
    lose(&site, Loss::StateAndOutput);
    site.edit("name: app", "name: App");
    assert_says(&site.expect(1, RESTORE), "that store has the history of `app`");
    site.edit("name: App", "name: app");
    assert_says(&site.expect(0, RESTORE), "app: up to unit 1,");
}

#[test]
fn nothing_is_restored_while_the_old_server_runs() {
    // Each server is left with only one of its two locks.
    for (options, loss, lock) in [("read_only: true, ", Loss::State, "./out"), ("", Loss::StateAndOutput, "./in")] {
        let site = with_history(Site::new(&COPY.replace("settle:", &format!("{options}settle:"))));
        site.deliver("a.csv", table(0..1));
        let server = site.serve("");
        server.wait_committed(1);
        site.expect(0, &format!("backup saved.tar --url {}", server.url));
        server.signal(rustix::process::Signal::STOP);
        lose(&site, loss);
        for command in [RESTORE, "restore saved.tar app.yaml"] {
            assert_says(
                &site.expect(1, command),
                &format!("still running the app `app`, and holds its lock in {lock}"),
            );
        }
        assert!(!site.path("state").exists());
        drop(server);
        site.expect(0, RESTORE);
    }
}
