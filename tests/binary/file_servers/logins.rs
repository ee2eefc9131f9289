use super::{FileServer, PASSWORD};
use crate::site::{Site, assert_says, lines, table};
use crate::sockets::app;

/// What a run says with this login in place of the usual one.
fn run_with(server: &FileServer, login: &str, status: i32) -> String {
    server.put("a.csv", table(0..3));
    let site = Site::new(&app(&server.source("settle: 0s").replace(&server.login(), login), ""));
    let said = site.run_once(status, "") + &site.expect(status, "check app.yaml --connect");
    assert_eq!(site.rows("rows"), if status == 0 { lines(0..3) } else { vec![] });
    assert!(!said.contains(PASSWORD) && !said.contains("not this one"), "{said}");
    said
}

#[test]
fn sftp_logs_in_with_a_password_or_a_locked_key() {
    let server = FileServer::sftp("");
    let path = |name| server.site.path(name).display().to_string();
    let with = |more: String| format!("user: switch, known_hosts: {}, {more}", path("known_hosts"));
    run_with(&server, &with(format!("password: {PASSWORD}")), 0);
    run_with(&server, &with(format!("key: {}, passphrase: {PASSWORD}", path("locked"))), 0);
    assert_says(&run_with(&server, &with("password: not this one".into()), 1), "login");
    assert_says(&run_with(&server, &with(format!("key: {}", path("locked"))), 1), "passphrase");
    assert_says(&run_with(&server, &with(format!("key: {}", path("user.pub"))), 1), "without `.pub`");
    server.site.write("cut.ppk", "PuTTY-User-Key-File-3: ssh-ed25519\n");
    let said = run_with(&server, &with(format!("key: {}", path("cut.ppk"))), 1);
    assert!(said.contains("cannot read") && !said.contains("`.pub`"), "{said}");
}

#[test]
fn an_unknown_host_key_is_refused_with_the_line_to_add_and_a_changed_one_with_a_warning() {
    let server = FileServer::sftp("");
    let right = server.site.read("known_hosts");
    server.site.write("known_hosts", "");
    let said = run_with(&server, &server.login(), 1);
    let line = said.split_once("known_hosts: ").unwrap().1.lines().next().unwrap();
    assert!(line.len() > 80 && right.starts_with(line), "{said}");
    server.site.write("known_hosts", format!("[127.0.0.1]:{} {}", server.port, server.site.read("user.pub")));
    assert_says(&run_with(&server, &server.login(), 1), "its host key has changed");
    server.site.write("known_hosts", format!("# switches\r\n{line}\r\n"));
    run_with(&server, &server.login(), 0);
}

#[test]
fn old_algorithms_must_be_allowed() {
    let server = FileServer::sftp("KexAlgorithms diffie-hellman-group14-sha1\nCiphers aes128-cbc\nMACs hmac-sha1");
    assert_says(&run_with(&server, &server.login(), 1), "legacy_algorithms");
    run_with(&server, &(server.login() + ", legacy_algorithms: true"), 0);
}

#[test]
fn ftp_checks_the_certificate_and_sends_no_password_in_the_clear_unless_told() {
    let server = FileServer::ftp("");
    assert_says(&run_with(&server, &format!("user: ftp, password: {PASSWORD}"), 1), "certificate");
    assert_says(&run_with(&server, &server.login().replace(PASSWORD, "not this one"), 1), "530");
    run_with(&server, &(server.login() + ", active: true"), 0);

    let implicit = FileServer::ftp("implicit_ssl=YES");
    run_with(&implicit, &(implicit.login() + ", implicit_tls: true"), 0);

    let plain = FileServer::ftp("ssl_enable=NO\nforce_anon_logins_ssl=NO\nforce_anon_data_ssl=NO");
    assert_says(&run_with(&plain, &plain.login(), 1), "tls: false");
    run_with(&plain, &format!("user: ftp, password: {PASSWORD}, tls: false"), 0);
}
