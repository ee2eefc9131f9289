//! What keeps a server's files from other users, and how it works with systemd and the Debian package.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use crate::cluster::Cluster;
use crate::site::{COPY, Site, assert_says, expect_status, project, table, wait_for};

const WITH_USUAL_UMASK: [&str; 4] = ["sh", "-c", r#"umask 022 && exec "$@""#, "sh"];

fn mode(site: &Site, path: &str) -> u32 {
    site.path(path).metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn the_state_and_its_backups_are_private_and_the_output_follows_the_umask() {
    let site = Site::new(COPY);
    let run = |arguments| expect_status(0, &mut site.command_under(&WITH_USUAL_UMASK, arguments));
    let open_up = |path| fs::set_permissions(site.path(path), Permissions::from_mode(0o755)).unwrap();
    site.deliver("a.csv", table(0..1));
    run("run app.yaml --once");
    assert_eq!(["state", "out", "out/rows"].map(|path| mode(&site, path)), [0o700, 0o755, 0o755]);

    // As the first release has left it.
    ["state", "state/apps", "state/lookups"].into_iter().for_each(open_up);
    run("run app.yaml --once");
    assert_eq!(["state", "state/apps", "state/lookups"].map(|path| mode(&site, path)), [0o700; 3]);

    run("backup saved.tar --state state");
    run("restore saved.tar --state restored");
    assert_eq!(["saved.tar", "restored"].map(|path| mode(&site, path)), [0o600, 0o700]);
}

#[test]
fn a_directory_that_the_state_shares_stays_open_and_the_state_in_it_does_not() {
    let site = Site::new(COPY);
    fs::set_permissions(site.path(""), Permissions::from_mode(0o755)).unwrap();
    expect_status(0, &mut site.command_under(&WITH_USUAL_UMASK, "run app.yaml --once --state ."));
    assert_eq!(["", "apps", "lookups", "alerts"].map(|path| mode(&site, path)), [0o755, 0o700, 0o700, 0o700]);
}

#[test]
fn a_clusters_store_and_caches_are_closed_to_others() {
    let mut cluster = Cluster::new(Site::new(COPY));
    cluster.start_all(&["a"]);
    let folder = fs::read_dir(cluster.site.path("store")).unwrap().next().unwrap().unwrap().path();
    assert_eq!(mode(&cluster.site, folder.to_str().unwrap()) & 0o007, 0);
    assert_eq!(mode(&cluster.site, "disk-a"), 0o700);
}

#[test]
fn the_watchdog_is_fed_until_an_actor_stalls() {
    let site =
        Site::new(&format!("{COPY}supervision: {{ overrides: [{{ actors: '*.sink.rows', stalled_after: 1ms }}] }}"));
    let systemd = UnixDatagram::bind(site.path("notify")).unwrap();
    systemd.set_nonblocking(true).unwrap();
    let messages = || {
        let mut bytes = [0; 64];
        let next =
            || systemd.recv(&mut bytes).ok().map(|length| String::from_utf8_lossy(&bytes[..length]).into_owned());
        String::from_iter(std::iter::from_fn(next))
    };
    let mut command = site.command_under(&["sh", "-c", r#"WATCHDOG_PID=$$ exec "$@""#, "sh"], "run app.yaml");
    command.env("NOTIFY_SOCKET", site.path("notify")).env("WATCHDOG_USEC", "400000");
    command.env("MILLRACE_FAIL_POINTS", "sink=hang:stuck");
    let server = site.start(command);
    let mut said = String::new();
    wait_for("two beats", || {
        said += &messages();
        said.starts_with("READY=1\nWATCHDOG=1\nWATCHDOG=1\n")
    });

    site.deliver("stuck.csv", table(0..1));
    let misses = || server.log().matches("watchdog is not fed, since these are stalled: app.sink.rows").count();
    wait_for("the hang", || misses() > 0);
    messages();
    let before = misses();
    wait_for("more rounds", || misses() > before + 2);
    assert_eq!(messages(), "");
}

#[test]
fn the_units_reload_needs_no_program_but_the_shell() {
    let site = Site::new(COPY);
    let server = site.serve("");
    let unit = fs::read_to_string(project("ops/millrace.service")).unwrap();
    let script = unit.lines().find_map(|line| line.strip_prefix("ExecReload=/bin/sh -c ")).unwrap();
    let mut reload = Command::new("/bin/sh");
    reload.args(["-c", &script.trim_matches('\'').replace("$$", "$")]);
    expect_status(0, reload.env("PATH", "/nowhere").env("MAINPID", server.child.0.id().to_string()));
    wait_for("the reload", || server.log().contains("is reloaded"));
}

#[test]
fn the_package_makes_one_private_token_and_keeps_what_is_there() {
    let site = Site::empty();
    site.write("etc/passwd", "millrace:x:999:999::/:/bin/false\n");
    site.write("etc/millrace/environment", "REGION=north");
    // It sees an /etc of its own, and no systemd.
    let script = r#"mount --bind etc /etc && mount -t tmpfs none /run && sh "$0" configure "$1""#;
    let configure = |earlier_version: &str| {
        let mut command = Command::new("unshare");
        command.args(["-rm", "sh", "-c", script]).arg(project("ops/debian/postinst")).arg(earlier_version);
        expect_status(0, command.current_dir(site.path("")));
        site.read("etc/millrace/environment")
    };
    assert_eq!(configure("0.1.0"), "REGION=north");
    let installed = configure("");
    assert_says(&installed, "REGION=north\nMILLRACE_TOKEN=");
    assert_eq!(installed.rsplit('=').next().unwrap().trim().len(), 48);
    assert_eq!(mode(&site, "etc/millrace/environment"), 0o600);
    assert_eq!(configure(""), installed);
}
