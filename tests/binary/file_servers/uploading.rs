use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::{FileServer, both};
use crate::site::{COPY, Site, assert_says, lines, table};

fn uploader(server: &FileServer) -> Site {
    Site::new(&COPY.replace("rows: {}", &format!("rows: {{ {}, name: 'bill_{{sequence}}.csv' }}", server.sink())))
}

#[test]
fn an_upload_never_overwrites_and_is_not_repeated_after_its_receiver_has_taken_it() {
    for server in both() {
        let site = uploader(&server);
        site.deliver("a.csv", table(0..50_000));
        site.abort_at(&format!("{}.before=abort", server.scheme), "");
        assert_eq!(server.names(""), [""; 0]);
        site.abort_at(&format!("{}.after=abort", server.scheme), "");
        assert_eq!(server.rows(), lines(0..50_000));
        let name = server.names("").remove(0);
        fs::remove_file(server.site.path("home/drop").join(&name)).unwrap();
        site.run_once(0, "");
        assert_eq!(fs::read_dir(server.site.path("home/drop")).unwrap().count(), 0);

        server.put(&name.replace('1', "2"), "head\nanother's\n");
        site.deliver("b.csv", table(0..1));
        assert_says(&site.run_once(1, ""), "is there already");
        assert_eq!(server.rows(), ["another's"]);
    }
}

#[test]
fn a_check_finds_a_directory_that_may_not_be_written_and_leaves_nothing() {
    for server in both() {
        let site = uploader(&server);
        site.expect(0, "check app.yaml --connect");
        assert_eq!(fs::read_dir(server.site.path("home/drop")).unwrap().count(), 0);
        fs::set_permissions(server.site.path("home/drop"), Permissions::from_mode(0o555)).unwrap();
        assert_says(&site.expect(1, "check app.yaml --connect"), "FAILED  sink rows");
    }
}
