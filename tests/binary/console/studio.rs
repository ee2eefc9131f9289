//! Writing, trying and applying an app in the browser.

use serde_json::json;

use super::{Browser, ENTER};
use crate::editing::{TOKEN, serve};
use crate::manual::blocks;
use crate::site::{COPY, Running, Site, assert_says, project, table, wait_for};

const VIEW: &str = "import('/console/vendor/editor.js').then((cm) => cm.EditorView.findFromDOM(document.querySelector('.editor').shadowRoot))";

pub(super) fn open(site: &Site, options: &str) -> (Running, Browser) {
    let server = serve(site, options);
    let browser = Browser::open(&format!("{}/#//studio", server.url));
    browser.fill("Token", &format!("{TOKEN}{ENTER}"));
    browser.wait_text("Debugger");
    (server, browser)
}

impl Browser {
    fn editor_text(&self) -> String {
        self.evaluate(&format!("{VIEW}.then((view) => view.state.doc.toString())")).as_str().unwrap().to_owned()
    }

    /// Selects the first place that has this text, and pastes over it.
    #[track_caller]
    fn retype(&self, old: &str, new: &str) {
        let text = self.editor_text();
        let start = text[..text.find(old).unwrap_or_else(|| panic!("no {old} in {text}"))].encode_utf16().count();
        let selection = json!({ "anchor": start, "head": start + old.encode_utf16().count() });
        self.evaluate(&format!(
            "{VIEW}.then((view) => {{ view.focus(); view.dispatch({{ selection: {selection} }}) }})"
        ));
        let paste = "const data = new DataTransfer(); data.setData('text/plain', arguments[0]);
            document.activeElement.shadowRoot.activeElement.dispatchEvent(new ClipboardEvent('paste', { clipboardData: data }))";
        self.send("/execute/sync", json!({ "script": paste, "args": [new] }));
    }

    /// Types the start of a word, and takes the completion.
    #[track_caller]
    fn complete(&self, typed: &str, offered: &str) {
        self.press(typed);
        let first = "document.querySelector('.editor').shadowRoot.querySelector('.cm-tooltip-autocomplete:not(.cm-tooltip-autocomplete-disabled) [aria-selected] .cm-completionLabel')";
        wait_for(offered, || self.evaluate(&format!("{first}?.textContent")) == offered);
        self.evaluate(&format!("{first}.dispatchEvent(new MouseEvent('mousedown', {{ bubbles: true }}))"));
    }

    #[track_caller]
    fn add(&self, after: &str, kind: &str, name: &str, settings: &str) {
        self.click(&format!("Choose {after}"));
        self.wait_text(&format!("\n{after} ("));
        self.select("Add after it", kind);
        self.fill("Name", name);
        self.fill("Settings", settings);
        self.click("Add");
        self.wait_gone(&format!("Remove {after}\n"));
    }

    #[track_caller]
    fn apply(&self) {
        self.click("Apply");
        self.wait_text("The edit is applied. The app is running.");
    }
}

/// The text of the tutorial's block that has these words.
fn from_tutorial(words: &str) -> String {
    let tutorial = std::fs::read_to_string(project("docs/tutorial.md")).unwrap();
    blocks(&tutorial).into_iter().map(|(_, text)| text).find(|text| text.contains(words)).unwrap()
}

fn tutorial_file(desk: &Site, name: &str) -> std::path::PathBuf {
    let script = from_tutorial(&format!("cat >{name}"));
    desk.write(name, script.split("END'\n").nth(1).unwrap().split("END\n").next().unwrap());
    desk.path(name)
}

#[test]
fn the_tutorials_app_is_built_in_the_browser_alone() {
    let desk = Site::empty();
    let calls = tutorial_file(&desk, "calls_0301.csv");
    let site = Site::empty();
    let (server, browser) = open(&site, "");
    browser.photograph("studio-start");
    browser.choose_file("A sample of your input", &calls);
    browser.wait_text("The draft has 4 fields.");
    browser.wait_text("No mistakes.");
    let comments =
        Vec::from_iter(browser.editor_text().lines().filter_map(|line| Some(line.split_once("# ")?.1.to_owned())));

    let lookups = from_tutorial("lookups:\n  tariff:");
    browser.retype("sources:", &format!("{}sources:", lookups.split("chain:").next().unwrap()));
    browser.retype("settle: 5s", "settle: 0s");
    browser.choose_file("File to add", &tutorial_file(&desk, "tariff.csv"));
    browser.click("Upload");
    browser.wait_text("tariff.csv is on the server.");
    browser.add("input", "reject", "", "when: seconds IS NULL OR seconds < 0\nreason: no_duration");
    browser.add("chain.1.reject", "lookup", "", "{ store: tariff.by_number, key: [called], reject_as: no_tariff }");
    // Completion knows the step's fields once the app has been checked with it.
    browser.select("After the step", "chain.2.lookup");
    browser.add("chain.2.lookup", "set", "", "charge: round(per_minut * seconds / 60, 4)");
    browser.wait_text("unknown field `per_minut`");
    let marked = "document.querySelector('.editor').shadowRoot.querySelector('.cm-lintRange-error')?.textContent";
    wait_for("the mark in the text", || browser.evaluate(marked) == "per_minut");
    browser.photograph("studio-mistake");
    browser.retype("per_minut *", " *");
    browser.press("\u{e012}\u{e012}");
    browser.complete("per_m", "per_minute");
    browser.wait_text("No mistakes.");

    browser.click("Choose sink.calls");
    browser.click("Remove sink.calls");
    browser.add("chain.3.set", "dedup", "once", "key: [caller, called, started_at]\ntime: started_at\nkeep: 15d");
    let daily = "by: [caller]\nwindow: { tumbling: 1d, time: started_at, lateness: 2h }\nvalues: { calls: count(*), charge: sum(charge) }";
    browser.add("once", "aggregate", "daily", daily);
    browser.add("once", "sink", "priced", "");
    browser.add("daily", "sink", "totals", "columns: [window_start, caller, calls, charge, late]");
    browser.click("Run the sample");
    let shown = browser.wait_text("5 read = 3 passed + 0 filtered + 1 rejected + 1 duplicate");
    assert_says(&shown, "02079460001 2 0.2550 false");
    assert_says(&shown, "1 rejected as no_tariff");
    browser.photograph("studio");

    browser.fill("Name of the case", "first");
    browser.click("Keep this run as a test case");
    browser.wait_text("tests/first.");
    browser.click("Review and apply");
    assert_says(&browser.wait_text("it is the server's first app"), "daily starts empty");
    browser.apply();
    browser.wait_text("calls running");
    browser.choose_file("File to add", &calls);
    browser.fill("Into the directory", "in");
    browser.click("Upload");
    browser.wait_text("in/calls_0301.csv is on the server.");
    browser.click("Aggregates");
    browser.wait_text("02079460001 2 0.2550");
    browser.assert_no_errors();
    server.stop();

    let priced = from_tutorial("caller,called,started_at,seconds,per_minute,charge");
    assert_eq!(site.rows("priced"), Vec::from_iter(priced.lines().skip(2)));
    assert!(comments.len() > 10 && comments.iter().all(|comment| site.read("app.yaml").contains(comment)));
    assert_says(&site.expect(0, "test app.yaml"), "1 case passed");
    assert_eq!(site.read("tests/first/lookups/tariff.csv"), desk.read("tariff.csv"));
}

#[test]
fn the_debugger_steps_one_record_through_and_stops_on_a_condition() {
    let site = Site::of_example("rating");
    let sample = site.path("sample.csv");
    std::fs::rename(site.path("in/calls_001.csv"), &sample).unwrap();
    std::fs::remove_dir_all(site.path("in")).unwrap();
    let (server, browser) = open(&site, "");
    browser.choose_file("Sample files", &sample);
    browser.wait_text("6 read = 4 passed");
    browser.click("Follow record 5 of sample.csv");
    browser.wait_text("Record 5 of 6 in sample.csv.");
    (0..3).for_each(|_| browser.click("Step on"));
    browser.wait_text("It is rejected as unknown_subscriber");
    assert_eq!(browser.evaluate("document.querySelector('.marked').ariaLabel"), "Choose chain.3.lookup");

    browser.select("After the step", "chain.6.set");
    browser.fill("where", "kind = 'VOICE' AND charg > 0");
    browser.click("Stop at the next");
    assert_eq!(browser.wait_outcome("in the condition: unknown field `charg`"), "bad");
    browser.fill("where", "kind <> 'VOICE' AND charge > 0");
    let expected = site.read("sample.csv");
    let others = Vec::from_iter(
        expected.lines().enumerate().filter(|(_, line)| line.contains(",SMS,") || line.contains(",DATA,")),
    );
    assert_eq!(others.len(), 2);
    for (record, _) in others {
        browser.click("Stop at the next");
        assert_says(&browser.wait_text(&format!("Record {record} of 6")), "chain.6.set\nField Value");
    }
    browser.photograph("studio-step");
    browser.click("Stop at the next");
    browser.wait_text("No further record meets the condition.");
    browser.select("After the step", "daily");
    browser.fill("where", "events > 0");
    browser.click("Stop at the next");
    assert_says(&browser.wait_text("A row that a step has emitted."), "window_start");

    let token = [("authorization", &*format!("Bearer {TOKEN}"))];
    assert_eq!(server.request("PATCH", "/v1/lookups/tariff", &token, "prefix,zone,per_minute\n44,uk,1\n").0, 200);
    browser.click("Run the sample");
    assert_eq!(browser.wait_outcome("tariff.csv in this run. The server's rows have been changed since."), "warn");

    browser.click("Run the test cases");
    assert_eq!(browser.wait_outcome("passed."), "good");
    browser.retype("THEN 0.09", "THEN 0.19");
    assert!(!browser.wait_text("The app has been edited since this run.").contains("passed.\n"));
    browser.click("Run the test cases");
    assert_says(&browser.wait_text(" failed."), "0.19");
    browser.assert_no_errors();
    assert!(!server.log().contains("sample.csv") && site.outputs().is_empty());
}

#[test]
fn an_edit_is_completed_reviewed_applied_and_undone() {
    let written = format!("\u{feff}{COPY}")
        .replace(
            "sinks:",
            "context:\n  steps:\n    - name: once # keeps a day\n      dedup: { key: [id, timestamp '2026-03-01'], time: timestamp '2026-03-01', keep: 1d }\nsinks:",
        )
        .replace('\n', "\r\n");
    let site = Site::new(&written);
    site.deliver("a.csv", table(0..2));
    let (_server, browser) = open(&site, "");
    wait_for("the first file", || site.rows("rows").len() == 2);
    browser.retype("rows: {}", "rows:");
    browser.press(ENTER);
    browser.complete("colu", "columns");
    browser.press("[");
    browser.complete("no", "note");
    browser.press("]");
    browser.click("Review and apply");
    let shown = browser.wait_text("without a restart");
    ["- rows: {}", "+ columns: [note]", "once keeps its state"].iter().for_each(|part| assert_says(&shown, part));
    assert!(!shown.contains("- name: app"), "{shown}");
    browser.photograph("studio-review");
    browser.apply();
    assert_eq!(site.read("app.yaml"), written.replace("rows: {}", "rows:\r\n    columns: [note]"));
    site.deliver("b.csv", table(1..3));
    wait_for("the second file", || site.rows("rows") == ["0,n0", "1,n1", "n2"]);

    browser.click("Undo the last edit");
    browser.wait_text("- columns: [note]");
    browser.apply();
    assert_eq!(site.read("app.yaml"), written);

    // A draft outlasts a visit to another page, and does not overwrite another's edit unseen.
    browser.retype("key: [id,", "key: [note,");
    browser.click("Logs");
    site.edit("keep: 1d", "keep: 2d");
    browser.click("Studio");
    assert!(!browser.wait_text("Someone has changed the file").contains("Review and apply"));
    browser.click("Keep my draft");
    browser.click("Review and apply");
    browser.wait_text("once would lose its state");
    browser.click("Forget the state of once");
    browser.apply();
    site.deliver("c.csv", table(0..1));
    wait_for("the record that is no longer known", || site.rows("rows").len() == 4);
    browser.assert_no_errors();
}

#[test]
fn a_step_is_rewired_and_removed_in_the_graph() {
    let steps =
        "chain:\n  steps:\n    # Only large ids.\n    - filter: id > 1\n    - set: { note: upper(note) } # loud\n";
    let site = Site::new(&COPY.replace("sinks:", &format!("{steps}sinks:")));
    let (_server, browser) = open(&site, "");
    browser.click("Choose chain.1.filter");
    browser.select("Add after it", "dedup");
    browser.fill("Name", "once");
    browser.click("Add");
    assert_eq!(browser.wait_outcome("where chain.2.set cannot read it"), "bad");
    browser.select("Add after it", "filter");
    browser.double_click("Add", 100);
    browser.wait_text("\nonce (filter)");
    assert_eq!(browser.editor_text().matches("CONDITION").count(), 1);
    browser.click("Discard the draft");
    browser.wait_gone("once");

    browser.activate("Choose sink.rows");
    browser.click("chain.2.set");
    browser.click("chain.1.filter");
    browser.click("Rewire");
    wait_for("the new input", || browser.editor_text().contains("rows: { from: filter }"));
    assert_says(&browser.editor_text(), "    # Only large ids.\n    - name: filter\n      filter: id > 1\n");
    browser.click("Choose filter");
    browser.click("Remove filter");
    let left = "chain:\n  steps:\n    # Only large ids.\n    - set: { note: upper(note) } # loud\nsinks:\n  rows: { from: drop }\n";
    wait_for("the removal", || browser.editor_text().ends_with(left));
    browser.wait_text("No mistakes.");
    browser.click("Discard the draft");
    assert_eq!(browser.editor_text(), site.read("app.yaml"));
    browser.assert_no_errors();
}
