//! A file that ends the whole process whenever it is read.

use crate::site::{COPY, Site, assert_says, lines, table};

#[test]
fn a_file_that_keeps_killing_the_process_fails_and_its_neighbours_do_not() {
    let site = Site::new(COPY);
    for (id, name) in (0..).zip(["a.csv", "killer.csv", "z.csv"]) {
        site.deliver(name, table(id..id + 1));
    }
    let run =
        || site.command("run app.yaml --once").env("MILLRACE_FAIL_POINTS", "chain=abort:killer").output().unwrap();
    let survivor = std::iter::repeat_with(run).take(20).find(|ended| ended.status.code().is_some()).unwrap();
    assert_says(&String::from_utf8_lossy(&survivor.stderr), "12 times in a row while it read this file");
    assert_eq!((site.names("in/failed"), site.rows("rows").join(" ")), (vec!["killer.csv".into()], "0,n0 2,n2".into()));
    site.expect(0, "reprocess app.yaml --failed");
    assert_eq!(crate::site::sorted(site.rows("rows")), lines(0..3));
}
