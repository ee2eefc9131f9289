//! What the ledger stores of measures, edits and write-offs.

use super::dump::{APP_DATABASE, Dump};
use crate::reconcile::rating_site;

#[test]
fn measures_an_edit_and_a_write_off() {
    let site = rating_site();
    site.run_once(0, "");
    site.expect(0, "edit-rejects app.yaml --id 1:5 --field duration=60 --note typo");
    site.expect(0, "write-off app.yaml --id 1:4 --note test");
    let mut dump = Dump::default();
    dump.database("after both", &site.path(APP_DATABASE), |key| key.starts_with(b"l") || key.starts_with(b"r"));
    dump.assert_golden("books");
}
