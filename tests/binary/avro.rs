//! Avro container files, held against fastavro.

use std::process::Command;

use crate::site::{COPY, Site, expect_status, lines, table};

#[test]
fn a_file_is_read_by_another_library_and_by_a_source() {
    for compression in ["", ", compression: zstd"] {
        let site = Site::new(&COPY.replace("rows: {}", &format!("rows: {{ format: avro {compression} }}")));
        site.deliver("a.csv", table(0..20_000));
        site.run_once(0, "");
        let file = site.path("out/rows").join(site.names("out/rows").remove(0));
        let records = expect_status(0, Command::new("fastavro").arg(&file));
        let expected = (0..20_000).map(|id| format!("{{\"id\": {id}, \"note\": \"n{id}\"}}\n"));
        assert_eq!(records, String::from_iter(expected));

        let back = Site::new(&crate::sockets::app("files: { directory: in, settle: 0s }, format: avro", ""));
        back.deliver("a.avro", std::fs::read(file).unwrap());
        back.run_once(0, "");
        assert_eq!(back.rows("rows"), lines(0..20_000));
    }
}
