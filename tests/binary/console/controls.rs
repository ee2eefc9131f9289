//! Pause, resume and reload say what has happened, and only while it is so.

use std::fs;

use super::open;
use crate::site::{COPY, Site, assert_says, squeezed};

fn fragile() -> Site {
    Site::new(&format!("{COPY}supervision: {{ max_restarts: 0 }}\n"))
}

#[test]
fn the_result_of_resume_goes_when_the_app_stops() {
    let site = fragile();
    let (server, browser) = open(&site, "overview");
    server.call("POST", "/v1/apps/app/pause", "");
    browser.click("Resume");
    assert_eq!(browser.wait_outcome("The app is running."), "good");
    server.call("POST", "/v1/actors/app.sequencer/fail", "");
    browser.wait_text("The app is stopped");
    assert!(!browser.wait_gone("The app is running.").contains("restarting"));

    browser.click("Actors");
    assert!(!browser.wait_text("It waits until app.sequencer is restarted.").contains("restarting"));
    assert_says(&squeezed(&site.expect(0, &format!("actors --url {}", server.url))), "app.archiver waiting");
    browser.click("Restart app.sequencer");
    assert_eq!(browser.wait_outcome("app.sequencer runs again"), "good");
    server.call("POST", "/v1/actors/app.sequencer/fail", "");
    browser.wait_gone("runs again");
}

#[test]
fn a_double_click_on_pause_pauses() {
    let site = Site::new(COPY);
    let (server, browser) = open(&site, "overview");
    for (round, pause_ms) in (1..).zip([0, 150, 400]) {
        browser.wait_text("Nothing needs attention");
        browser.double_click("Pause", pause_ms);
        browser.wait_text("an operator has paused it");
        assert_eq!(server.log().matches("has resumed").count(), round - 1);
        assert_eq!(server.app()["state"], "paused");
        server.call("POST", "/v1/apps/app/resume", "");
    }
}

#[test]
fn a_stopped_app_is_not_paused_behind_the_operators_back() {
    let site = fragile();
    let (server, browser) = open(&site, "overview");
    server.call("POST", "/v1/actors/app.sequencer/fail", "");
    server.wait_state("stopped");
    browser.click("Pause");
    assert_eq!(browser.wait_outcome("Nothing was paused, because the app is stopped."), "warn");
    browser.click("Reload");
    assert_eq!(browser.wait_outcome("restart its actor first"), "bad");

    // A pause that has come by another way is shown, and can be ended.
    assert_says(&site.expect(0, &format!("pause app --url {}", server.url)), "an operator has paused it");
    browser.wait_text("After a restart, it takes no input until it is resumed.");
    browser.click("Resume");
    assert_eq!(browser.wait_outcome("The operator's pause has ended, but it is stopped"), "warn");
    server.call("POST", "/v1/actors/app.sequencer/restart", "");
    server.wait_state("running");
    browser.wait_text("Nothing needs attention");
    browser.wait_gone("but it is stopped");
}

#[test]
fn resume_does_not_claim_to_end_a_pause_that_has_another_cause() {
    let site = Site::new(COPY);
    let (server, browser) = open(&site, "overview");
    server.wait_state("running");
    fs::rename(site.path("in"), site.path("away")).unwrap();
    server.wait_paused();
    browser.click("Resume");
    assert_eq!(browser.wait_outcome("No operator has paused the app, but it is paused: cannot list"), "warn");
    fs::rename(site.path("away"), site.path("in")).unwrap();
    browser.wait_text("Nothing needs attention");
    browser.wait_gone("but it is paused");
}

#[test]
fn reload_tells_whether_anything_has_changed() {
    let site = Site::new(COPY);
    let (server, browser) = open(&site, "overview");
    browser.click("Reload");
    browser.wait_text("The app file is unchanged. The app is running.");
    server.call("POST", "/v1/apps/app/pause", "");
    site.edit("rows: {}", "rows: { columns: [id] }");
    browser.click("Reload");
    assert_eq!(browser.wait_outcome("The edited app file is in use. The app is paused."), "warn");

    site.edit("[id]", "[idd]");
    browser.click("Reload");
    assert_eq!(browser.wait_outcome("unknown field `idd`"), "bad");
    browser.wait_text("The last reload was refused");
    site.edit("[idd]", "[id]");
    browser.wait_gone("The last reload was refused");
}
