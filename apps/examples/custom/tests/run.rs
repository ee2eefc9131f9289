//! Runs the example's binary on the example's app.

use std::fs;
use std::path::Path;
use std::process::Command;

fn record(device: &str, hour: u32) -> String {
    let pairs = format!("sim=001010000000001 device={device} at=2026-03-03T{hour:02}:00:00Z");
    format!("{}:{pairs},", pairs.len())
}

fn lines(table: &Path) -> Vec<String> {
    let mut files = Vec::from_iter(fs::read_dir(table).unwrap().map(|entry| entry.unwrap().path()));
    files.sort();
    files.iter().flat_map(|file| Vec::from_iter(fs::read_to_string(file).unwrap().lines().map(str::to_owned))).collect()
}

#[test]
fn its_state_is_committed_with_each_file_and_with_no_other() {
    let site = tempfile::tempdir().unwrap();
    let example = Path::new(env!("CARGO_MANIFEST_DIR"));
    let run = |fail_points: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_millrace-custom"));
        command
            .args(["run", "app.yaml", "--once"])
            .current_dir(&site)
            .env("MILLRACE_FAIL_POINTS", fail_points)
            .output()
            .unwrap()
    };
    fs::create_dir(site.path().join("in")).unwrap();
    for file in ["app.yaml", "in/attaches_001.dat"] {
        fs::copy(example.join(file), site.path().join(file)).unwrap();
    }
    assert!(run("").status.success());

    let deliver = |name: &str, content: String| fs::write(site.path().join("in").join(name), content).unwrap();
    deliver("b.dat", [record("35100001", 1), record("7", 2), record("", 3), "3:abc,".into(), record("7", 4)].concat());
    assert_eq!(run("commit.before=abort").status.code(), None);
    deliver("c.dat", record("8", 5) + "99:cut");
    deliver("d.dat", [record("8", 6), record("35100002", 7)].concat());
    let said = String::from_utf8(run("").stderr).unwrap();
    assert!(said.contains("it ends within the record that starts at byte 56"), "{said}");

    let changes = lines(&site.path().join("out/changes"));
    let devices =
        Vec::from_iter(changes.iter().filter_map(|line| line.split(',').nth(1)).filter(|device| *device != "device"));
    assert_eq!(devices, ["35100001", "35100002", "35100001", "7", "8", "35100002"]);
    let rejects = lines(&site.path().join("out/rejected"));
    assert!(
        rejects.len() == 2 && rejects[0].contains("the device is missing") && rejects[1].contains("`abc` is no pair"),
        "{rejects:?}"
    );
}

#[test]
fn its_cases_pass_and_the_manual_quotes_its_app() {
    let example = Path::new(env!("CARGO_MANIFEST_DIR"));
    let ended = Command::new(env!("CARGO_BIN_EXE_millrace-custom"))
        .args(["test", "app.yaml"])
        .current_dir(example)
        .output()
        .unwrap();
    assert!(ended.status.success(), "{ended:?}");

    let [app, page] =
        ["app.yaml", "../../../docs/custom.md"].map(|file| fs::read_to_string(example.join(file)).unwrap());
    let quoted =
        Vec::from_iter(page.split("```yaml\n").skip(1).flat_map(|rest| rest.lines().take_while(|line| *line != "```")));
    assert!(!quoted.is_empty() && quoted.iter().all(|line| app.contains(line.trim())), "{quoted:?}");
}
