//! Backup of a running server, and restore.

use std::fs;

use crate::site::{COPY, Site, expect_status, wait_for};
use crate::workload::Workload;

fn unit_of(path: &str) -> u64 {
    path.split_once('/').unwrap().1[..12].parse().unwrap()
}

#[test]
fn a_backup_in_mid_work_and_the_input_since_give_the_whole_answer_under_new_numbers() {
    let work = Workload::new(12, 1500);
    let site = Workload::site();
    work.deliver(&site, ..8);
    let server = site.serve("");
    server.wait_committed(2);
    let said = expect_status(0, &mut site.command(&format!("backup saved.tar --url {}", server.url)));
    let last: u64 = said.split_once("up to unit ").unwrap().1.split_once(',').unwrap().0.parse().unwrap();
    work.deliver(&site, 8..);
    server.wait_committed(12);
    drop(server);

    assert!(expect_status(2, &mut site.command("restore saved.tar --state state")).contains("holds a state already"));
    fs::remove_dir_all(site.path("state")).unwrap();
    assert!(site.run_once(1, "").contains("another state of this app"));
    site.command("restore saved.tar --state state")
        .env("MILLRACE_FAIL_POINTS", "restore.after=abort")
        .output()
        .unwrap();
    expect_status(0, &mut site.command("restore saved.tar --state state"));

    // As the manual says: withdraw the newer output, and deliver again. Delivering too much is harmless.
    site.outputs()
        .keys()
        .filter(|path| unit_of(path) > last)
        .for_each(|path| fs::remove_file(site.path(format!("out/{path}"))).unwrap());
    work.deliver(&site, 1..);
    site.edit("    file: crm.csv\n", "");
    assert!(site.run_once(1, "--flush").contains("state/app.paused"));
    fs::remove_file(site.path("state/app.paused")).unwrap();
    site.run_once(0, "--flush");
    work.verify(&site);
    assert!(site.outputs().keys().all(|path| unit_of(path) <= last || unit_of(path) > 1_000_000));
    assert_eq!(site.names("in/duplicate").len() as u64, last - 1);
}

#[test]
fn a_backup_that_is_cut_or_changed_restores_nothing() {
    let site = Site::new(COPY);
    site.deliver("a.csv", "id,note\n1,a\n");
    site.run_once(0, "");
    expect_status(0, &mut site.command("backup saved.tar --state state"));
    let whole = fs::read(site.path("saved.tar")).unwrap();
    let mut changed = whole.clone();
    changed[512] ^= 1;
    for bytes in [&whole[..whole.len() / 2], &changed, COPY.as_bytes(), &[]] {
        site.write("bad.tar", bytes);
        let said = expect_status(1, &mut site.command("restore bad.tar --state new"));
        assert!(said.contains("not a whole backup") && !site.path("new/apps").exists(), "{said}");
    }
    let server = site.serve("");
    assert!(expect_status(1, &mut site.command("backup saved.tar --state state")).contains("another server"));
    expect_status(1, &mut site.command(&format!("backup saved.tar --url {}/wrong", server.url)));
    assert!(fs::read(site.path("saved.tar")).unwrap() == whole, "a failed backup leaves the last one");
}

#[test]
fn no_number_comes_twice_from_any_order_of_restores() {
    let site = Site::new(COPY);
    let mut units = Vec::new();
    let mut commit = |id: usize| {
        site.deliver("a.csv", format!("id,note\n{id},a\n"));
        site.run_once(0, "");
        units.push(unit_of(site.outputs().keys().last().unwrap()));
    };
    for (id, name) in ["older", "newer"].into_iter().enumerate() {
        commit(id);
        expect_status(0, &mut site.command(&format!("backup {name}.tar --state state")));
    }
    for (id, name) in ["older", "older", "newer"].into_iter().enumerate() {
        for directory in ["state", "out"] {
            fs::remove_dir_all(site.path(directory)).unwrap();
        }
        expect_status(0, &mut site.command(&format!("restore {name}.tar --state state")));
        fs::remove_file(site.path("state/app.paused")).unwrap();
        commit(10 + id);
    }
    assert!(units.is_sorted_by(|one, next| one < next), "{units:?}");
}

#[test]
fn a_running_server_does_not_take_on_a_state_that_was_restored_under_it() {
    let site = Site::new(COPY);
    let server = site.serve("");
    expect_status(0, &mut site.command(&format!("backup saved.tar --url {}", server.url)));
    fs::rename(site.path("state"), site.path("away")).unwrap();
    assert!(site.expect(1, "restore saved.tar --state state").contains("still running on the state that was moved"));
    // Without the app files, nothing leads to a state that is further away.
    fs::create_dir(site.path("far")).unwrap();
    fs::rename(site.path("away"), site.path("far/away")).unwrap();
    expect_status(0, &mut site.command("restore saved.tar --state state"));
    site.deliver("a.csv", "id,note\n1,a\n");
    wait_for("the cause", || server.app()["cause"].to_string().contains("not the state that this server started on"));
    assert!(site.outputs().is_empty());
}
