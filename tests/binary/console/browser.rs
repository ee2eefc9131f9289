//! Chromium, driven through WebDriver. It finds each control by the name that a screen reader gives it.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use base64::Engine;
use serde_json::{Value, json};

use crate::site::{Owned, free_port, squeezed, wait_for};

pub(super) const ENTER: &str = "\u{e007}";
const TAB: &str = "\u{e004}";
/// More than any page of the tests has controls.
const MAX_TABS: usize = 200;
/// A script that gives the control whose name is its argument, or else the first whose name starts so.
const FIND: &str = "const nameOf = (it) => (it.ariaLabel ?? (it.labels?.[0] ?? it).textContent).trim();
    const all = [...document.querySelectorAll('a, button, input, select, textarea, [role=button]')];
    const found = all.find((it) => nameOf(it) === arguments[0]) ?? all.find((it) => nameOf(it).startsWith(arguments[0]));
    // A result may stick to the edge of the window, where WebDriver would scroll to.
    found?.scrollIntoView({ block: 'center' });
    return found";

pub(super) struct Browser {
    agent: ureq::Agent,
    session: String,
    _driver: Owned,
}

impl Browser {
    pub(super) fn open(address: &str) -> Self {
        let port = free_port();
        let driver = Command::new("chromedriver").arg(format!("--port={port}")).stdout(Stdio::null()).spawn().unwrap();
        let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
        let mut browser = Self { agent, session: format!("http://127.0.0.1:{port}/session"), _driver: Owned(driver) };
        wait_for("chromedriver", || browser.agent.get(format!("http://127.0.0.1:{port}/status")).call().is_ok());
        let mut arguments = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--window-size=1280,1000",
        ];
        // It does not start as root otherwise.
        arguments.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let wishes = json!({ "goog:chromeOptions": { "args": arguments }, "goog:loggingPrefs": { "browser": "SEVERE" }, "acceptInsecureCerts": true, "timeouts": { "script": 600_000 } });
        let session = browser.send("", json!({ "capabilities": { "alwaysMatch": wishes } }));
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.send("/url", json!({ "url": address }));
        browser
    }

    #[track_caller]
    pub(super) fn send(&self, command: &str, body: Value) -> Value {
        self.try_send(command, &body).unwrap_or_else(|error| panic!("{command}: {} for {body}", error["message"]))
    }

    fn try_send(&self, command: &str, body: &Value) -> Result<Value, Value> {
        let mut reply = self.agent.post(format!("{}{command}", self.session)).send(body.to_string()).unwrap();
        let mut answer: Value = reply.body_mut().read_to_string().unwrap().parse().unwrap();
        if reply.status().is_success() { Ok(answer["value"].take()) } else { Err(answer["value"].take()) }
    }

    #[track_caller]
    pub(super) fn evaluate(&self, expression: &str) -> Value {
        self.send("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// Waits until the page's text meets the condition, and returns that text.
    #[track_caller]
    fn wait_until(&self, what: &str, mut condition: impl FnMut(&str) -> bool) -> String {
        let mut shown = String::new();
        wait_for(what, || {
            let now = squeezed(self.evaluate("document.body.innerText").as_str().unwrap());
            if now != shown {
                // A test shows its output only if it fails.
                println!("The page shows:\n{now}");
            }
            shown = now;
            condition(&shown)
        });
        shown
    }

    /// Waits until the page shows this, and returns all that it shows.
    #[track_caller]
    pub(super) fn wait_text(&self, part: &str) -> String {
        self.wait_until(part, |shown| shown.contains(part))
    }

    #[track_caller]
    pub(super) fn wait_gone(&self, part: &str) -> String {
        self.wait_until(&format!("the end of: {part}"), |shown| !shown.contains(part))
    }

    /// The colour of the result that has this text: `good`, `warn` or `bad`.
    #[track_caller]
    pub(super) fn wait_outcome(&self, part: &str) -> String {
        let script = format!(
            "[...document.querySelectorAll('.outcome')].find((it) => it.innerText.includes({}))?.classList[1]",
            json!(part)
        );
        let mut tone = Value::Null;
        self.wait_until(part, |_| {
            tone = self.evaluate(&script);
            tone.is_string()
        });
        tone.as_str().unwrap().to_owned()
    }

    /// `address` is what follows `#/`.
    pub(super) fn go(&self, address: &str) {
        self.evaluate(&format!("location.hash = {}", json!(format!("#/{address}"))));
    }

    /// Waits until the page has its content, and the control is in it.
    #[track_caller]
    fn find(&self, name: &str) -> Value {
        let mut found = Value::Null;
        self.wait_until(&format!("the control {name}"), |shown| {
            found = self.send("/execute/sync", json!({ "script": FIND, "args": [name] }));
            found.is_object() && !shown.contains("Asking the server")
        });
        found
    }

    /// A refresh may replace the control after it has been found. It is then found again.
    #[track_caller]
    fn command(&self, name: &str, command: &str, body: Value) {
        wait_for(name, || {
            let found = self.find(name);
            let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
            let result = self.try_send(&format!("/element/{element}/{command}"), &body);
            let is_stale = result.as_ref().is_err_and(|error| error["error"] == "stale element reference");
            assert!(is_stale || result.is_ok(), "{command} {name}: {result:?}");
            !is_stale
        });
    }

    #[track_caller]
    pub(super) fn click(&self, name: &str) {
        self.command(name, "click", json!({}));
    }

    #[track_caller]
    pub(super) fn double_click(&self, name: &str, pause_ms: u64) {
        let click = ["pointerDown", "pointerUp"].map(|kind| json!({ "type": kind, "button": 0 }));
        let approach = json!({ "type": "pointerMove", "origin": self.find(name), "x": 0, "y": 0 });
        let actions = [&[approach][..], &click, &[json!({ "type": "pause", "duration": pause_ms })], &click].concat();
        self.send("/actions", json!({ "actions": [{ "type": "pointer", "id": "mouse", "actions": actions }] }));
    }

    #[track_caller]
    pub(super) fn fill(&self, name: &str, text: &str) {
        self.command(name, "clear", json!({}));
        self.command(name, "value", json!({ "text": text }));
    }

    #[track_caller]
    pub(super) fn select(&self, name: &str, option: &str) {
        let script = format!(
            "const list = (function () {{ {FIND} }})(arguments[0]);
            const option = [...list?.options ?? []].find((it) => it.text === arguments[1]);
            if (!option) return false;
            list.value = option.value;
            return ['input', 'change'].every((kind) => list.dispatchEvent(new Event(kind, {{ bubbles: true }})))"
        );
        self.wait_until(option, |_| {
            self.send("/execute/sync", json!({ "script": script, "args": [name, option] })) == true
        });
    }

    pub(super) fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.send("/goog/cdp/execute", json!({ "cmd": command, "params": parameters }))
    }

    pub(super) fn press(&self, keys: &str) {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })));
        self.send(
            "/actions",
            json!({ "actions": [{ "type": "key", "id": "keys", "actions": Vec::from_iter(strokes) }] }),
        );
    }

    /// Presses Tab until the focus is on the control that a screen reader's name for starts so.
    #[track_caller]
    pub(super) fn tab_to(&self, name: &str) {
        let focused = "(it => it === document.body ? '' : it.ariaLabel ?? (it.labels?.[0] ?? it).textContent)(document.activeElement)";
        for _ in 0..MAX_TABS {
            self.press(TAB);
            if self.evaluate(focused).as_str().unwrap().trim_start().starts_with(name) {
                return;
            }
        }
        panic!("the keyboard does not reach `{name}` in:\n{}", self.wait_text(""));
    }

    #[track_caller]
    pub(super) fn activate(&self, name: &str) {
        self.tab_to(name);
        self.press(ENTER);
    }

    pub(super) fn confirm(&self) {
        self.send("/alert/accept", json!({}));
    }

    pub(super) fn answer(&self, text: &str) {
        self.send("/alert/text", json!({ "text": text }));
        self.confirm();
    }

    /// The system's file dialog is out of WebDriver's reach.
    #[track_caller]
    pub(super) fn choose_file(&self, name: &str, file: &Path) {
        self.command(name, "value", json!({ "text": file }));
    }

    /// Checks the page in both themes, on a laptop and on a phone. The pictures go into `tmp` in the target directory,
    /// for people to look at.
    #[track_caller]
    pub(super) fn photograph(&self, name: &str) {
        for (device, width, height) in [("phone", 390, 844), ("laptop", 1280, 800)] {
            let metrics = json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
            self.devtools("Emulation.setDeviceMetricsOverride", metrics);
            let size = self.evaluate("[document.documentElement.scrollWidth, document.documentElement.scrollHeight]");
            assert!(size[0].as_u64().unwrap() <= width, "{name} is wider than a {device}: {size}");
            for theme in ["dark", "light"] {
                self.prefer(theme);
                let clip = json!({ "x": 0, "y": 0, "width": width, "height": size[1], "scale": 1 });
                let picture =
                    self.devtools("Page.captureScreenshot", json!({ "captureBeyondViewport": true, "clip": clip }));
                let bytes = base64::engine::general_purpose::STANDARD.decode(picture["data"].as_str().unwrap());
                let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("console-{name}-{device}-{theme}.png"));
                fs::write(file, bytes.unwrap()).unwrap();
            }
        }
    }

    /// Sets the system's theme.
    pub(super) fn prefer(&self, theme: &str) {
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": theme }] });
        self.devtools("Emulation.setEmulatedMedia", features);
    }

    /// No script has failed, and nothing has been asked of another host, which the page's policy would report.
    #[track_caller]
    pub(super) fn assert_no_errors(&self) {
        let log = self.send("/se/log", json!({ "type": "browser" }));
        let errors = Vec::from_iter(log.as_array().unwrap().iter().filter(|line| line["source"] != "network"));
        assert!(errors.is_empty(), "{errors:?}");
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Chromium would outlive its driver.
        let _ = self.agent.delete(&self.session).call();
    }
}
