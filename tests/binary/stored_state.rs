//! State on disk: that of earlier versions opens, and damage is refused.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::site::{COPY, Site, assert_says, expect_status};
use crate::workload::Workload;

fn copy(from: &Path, to: &Path) {
    expect_status(0, Command::new("cp").arg("-R").arg(from.join(".")).arg(to));
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stored {
    State,
    Backup,
    History,
}

fn stored_in(version: &Path) -> impl Iterator<Item = (&Path, Stored)> {
    // Format version 1 had no history.
    let history = (!version.ends_with("format-1")).then_some(Stored::History);
    [Stored::State, Stored::Backup].into_iter().chain(history).map(move |stored| (version, stored))
}

#[test]
fn the_state_the_backup_and_the_history_of_every_format_version_open_whole() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures");
    let versions: Vec<PathBuf> =
        fs::read_dir(fixtures).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!versions.is_empty());
    for (version, stored) in versions.iter().flat_map(|version| stored_in(version)) {
        let site = Site::new("");
        copy(version, &site.path(""));
        if stored == Stored::Backup {
            fs::remove_dir_all(site.path("state")).unwrap();
            expect_status(0, &mut site.command("restore backup.tar --state state"));
            fs::remove_file(site.path("state/app.paused")).unwrap();
        } else if stored == Stored::History {
            ["state", "out"].iter().for_each(|lost| fs::remove_dir_all(site.path(lost)).unwrap());
            site.write("app.yaml", site.read("app.yaml") + "history: { store: { directory: history } }\n");
            site.expect(0, "restore app.yaml");
        }
        expect_status(0, &mut site.command("check app.yaml --state"));
        assert_eq!(site.expect(0, "reprocess app.yaml --dry-run"), "1 record held: malformed 1\n");
        assert_eq!(site.outcomes("--source drop"), ["1.csv committed", "2.csv committed"]);
        if site.read("app.yaml").contains("\ntrace:") {
            let stories = site.expect(0, "trace app.yaml who=ann");
            assert_says(&stories, "who=ann plan=gold calls=1 price=0.25 late=true");
            assert_says(&stories, "Records found: 5.");
        }
        site.write("in/3_again.csv", site.read("in/archive/1.csv"));
        site.deliver(
            "4.csv",
            "who,at,price\nann,2026-03-02 10:00:00,1.25\nann,2026-03-02 12:00:00,4\nbob,2026-03-01 12:00:00,8\n",
        );
        site.write("log/lines", site.read("log/lines") + "4\n");
        assert!(site.run_once(0, "--flush").contains("lacks these sequence numbers: 2"));
        assert_eq!((site.rows("ids").len(), site.path("out/ids/10.csv").exists()), (4, stored != Stored::Backup));

        assert_eq!(site.names("in/duplicate"), ["3_again.csv"]);
        let days = [
            "2026-03-01T00:00:00Z,ann,gold,1,0.50,false",
            "2026-03-01T00:00:00Z,ann,gold,1,0.25,true",
            "2026-03-01T00:00:00Z,bob,silver,1,8.00,true",
            "2026-03-02T00:00:00Z,ann,gold,2,5.25,false",
            "2026-03-02T00:00:00Z,bob,silver,1,2.00,false",
        ];
        assert_eq!(site.rows("days"), days, "{stored:?} of {version:?}");
        assert_eq!(site.rows("whole"), ["bob,2,10.00,incomplete", "ann,4,6.00,incomplete"]);
        assert_eq!(site.rows("visits"), ["ann,1.50000000", "bob,5.00000000"]);
        assert_eq!(site.rows("pairs"), ["3.75", "16.00"]);
        assert_eq!(site.rows("sorted"), ["8.00", "4.00", "2.00", "1.25", "0.50", "0.25"]);
        assert_eq!(site.serve("").metric("millrace_meter_seen_total{app=\"app\"}"), 7.0);
        let books = serde_json::json!({ "read": 12, "passed": 10, "filtered": 0, "rejected": 1, "duplicate": 1 });
        assert_eq!(site.serve("").app()["records"], books);
    }
}

#[test]
fn damage_to_any_file_of_the_state_is_refused_or_does_no_harm() {
    let work = Workload::new(4, 400);
    let intact = Workload::site();
    for file in 0..3 {
        work.deliver(&intact, file..=file);
        intact.run_once(0, "");
    }
    let undisturbed = work.undisturbed();
    let mut refusals = 0;
    let files = |database| intact.names(database).into_iter().map(move |name| format!("{database}/{name}"));
    let files = ["state/apps/app", "state/lookups"].into_iter().flat_map(files);
    for file in files.filter(|file| !["LOG", "LOCK", "OPTIONS"].iter().any(|aside| file.contains(aside))) {
        let bytes = fs::read(intact.path(&file)).unwrap();
        let flipped = bytes.iter().enumerate().map(|(at, byte)| byte ^ u8::from(at == bytes.len() / 3)).collect();
        for (how, damaged) in
            [("deleted", None), ("cut", Some(bytes[..bytes.len() / 2].to_vec())), ("flipped", Some(flipped))]
        {
            let site = Site::new("");
            copy(&intact.path(""), &site.path(""));
            damaged.map_or_else(|| fs::remove_file(site.path(&file)).unwrap(), |bytes| site.write(&file, bytes));
            let is_passed = site.command("check app.yaml --state").output().unwrap().status.success();
            work.deliver(&site, 3..);
            let ended = site.command("run app.yaml --once --flush").output().unwrap();
            let said = String::from_utf8_lossy(&ended.stderr);
            if ended.status.success() {
                assert!(site.outputs() == undisturbed, "{file} was {how}, and it went unnoticed");
            } else {
                assert!(ended.status.code() == Some(1) && said.contains("damaged"), "{file} was {how}: {said}");
                assert!(!is_passed, "{file} was {how}, and `check` did not tell: {said}");
                refusals += 1;
            }
        }
    }
    assert!(refusals >= 20, "{refusals}");
}

#[test]
fn an_old_copy_of_the_state_is_refused_until_it_is_restored() {
    let site = Site::new(COPY);
    site.run_once(0, "");
    copy(&site.path("state"), &site.path("old"));
    site.deliver("a.csv", "id,note\n1,a\n");
    site.run_once(0, "");
    assert!(site.run_once(1, "--state old").contains("has seen unit 1"));
    expect_status(0, &mut site.command("backup old.tar --state old"));
    expect_status(0, &mut site.command("restore old.tar --state new"));
    fs::remove_file(site.path("new/app.paused")).unwrap();
    site.deliver("b.csv", "id,note\n2,b\n");
    site.run_once(0, "--state new");
    assert_eq!(site.rows("rows"), ["1,a", "2,b"]);
}

#[test]
fn a_state_without_its_lookups_is_refused() {
    let site = Site::new(COPY);
    site.run_once(0, "");
    fs::remove_dir_all(site.path("state/lookups")).unwrap();
    assert!(site.run_once(1, "").contains("lookups is missing"));
    assert!(expect_status(1, &mut site.command("check app.yaml --state")).contains("lookups is missing"));
    fs::create_dir(site.path("state/lookups")).unwrap();
    site.run_once(0, "");
}
