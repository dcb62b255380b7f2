//! Headless Chromium, through ChromeDriver's HTTP.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;
use crate::text;

pub(crate) const TAB: &str = "\u{e004}";
pub(crate) const ENTER: &str = "\u{e007}";

pub(crate) struct Browser {
    session: String,
    _driver: Background,
    home: tempfile::TempDir,
}

/// Where `.ci/monitoring` has installed axe-core and TypeScript.
pub(crate) fn node_modules() -> PathBuf {
    std::env::var_os("RYARN_TEST_NODE_MODULES").expect("run .ci/monitoring").into()
}

fn send(method: &str, url: &str, body: &Value) -> Value {
    let (mut curl, file) = (Command::new("curl"), tempfile::NamedTempFile::new().unwrap());
    curl.args(["-sS", "--noproxy", "*", "-X", method, url]);
    if method == "POST" {
        std::fs::write(&file, body.to_string()).unwrap();
        curl.args(["--json", &format!("@{}", file.path().display())]);
    }
    serde_json::from_str::<Value>(&Background::start(&mut curl).finish().ok()).unwrap()["value"]
        .take()
}

impl Browser {
    pub(crate) fn start() -> Self {
        Self::trusting(None)
    }

    /// With this certificate authority among the trusted ones, as a user would add it.
    pub(crate) fn trusting(authority: Option<&Path>) -> Self {
        let profile = tempfile::tempdir().unwrap();
        if let Some(authority) = authority {
            let add = "mkdir -p $0/.pki/nssdb && certutil -d sql:$0/.pki/nssdb -N --empty-password && \
                       certutil -d sql:$0/.pki/nssdb -A -n cluster -t C,, -i $1";
            Background::start(
                Command::new("sh").args(["-c", add]).arg(profile.path()).arg(authority),
            )
            .finish()
            .ok();
        }
        let driver = Background::start(
            Command::new("chromedriver").arg("--port=0").env("HOME", profile.path()),
        );
        let port = eventually("the driver listens", || {
            Some(
                driver
                    .stdout()
                    .split_once("successfully on port ")?
                    .1
                    .split_once('.')?
                    .0
                    .to_owned(),
            )
        });
        let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --hide-scrollbars";
        let mut args = words(quiet);
        args.push(format!("--user-data-dir={}", profile.path().display()));
        args.extend(nix::unistd::geteuid().is_root().then(|| "--no-sandbox".into()));
        let wanted = json!({ "goog:chromeOptions": { "args": args }, "goog:loggingPrefs": { "browser": "SEVERE" } });
        let url = format!("http://127.0.0.1:{port}/session");
        let made = send("POST", &url, &json!({ "capabilities": { "alwaysMatch": wanted } }));
        let session =
            format!("{url}/{}", made["sessionId"].as_str().unwrap_or_else(|| panic!("{made}")));
        let browser = Self { session, _driver: driver, home: profile };
        let downloads =
            json!({ "behavior": "allow", "downloadPath": browser.home.path().join("saved") });
        browser.devtools("Browser.setDownloadBehavior", downloads);
        browser.emulate(1280, "light");
        browser
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let answer = send("POST", &format!("{}/{path}", self.session), &body);
        assert!(answer["error"].is_null(), "{answer}");
        answer
    }

    fn devtools(&self, command: &str, params: Value) -> Value {
        self.post("goog/cdp/execute", json!({ "cmd": command, "params": params }))
    }

    pub(crate) fn emulate(&self, width: u32, scheme: &str) {
        let screen =
            json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", screen);
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] }),
        );
    }

    pub(crate) fn open(&self, url: &str) {
        self.post("url", json!({ "url": url.trim() }));
    }

    pub(crate) fn eval(&self, expression: &str) -> Value {
        self.post("execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    pub(crate) fn text_of(&self, selector: &str) -> String {
        text(&self.eval(&format!("document.querySelector({selector:?})?.innerText ?? ''"))).into()
    }

    #[track_caller]
    pub(crate) fn await_text(&self, selector: &str, words: &str) {
        until(&format!("{selector} says `{words}`"), || self.text_of(selector).contains(words));
    }

    /// The text of each element that the selector finds, with single spaces.
    pub(crate) fn texts(&self, selector: &str) -> Vec<String> {
        let all = self.eval(&format!(
            "[...document.querySelectorAll({selector:?})].map((it) => it.innerText)"
        ));
        all.as_array()
            .unwrap()
            .iter()
            .map(|it| Vec::from_iter(text(it).split_whitespace()).join(" "))
            .collect()
    }

    /// Waits until those texts are these, which may change meanwhile too.
    #[track_caller]
    pub(crate) fn await_texts<T>(&self, selector: &str, wanted: impl Fn() -> Vec<T>)
    where
        String: PartialEq<T>,
    {
        until(&format!("each {selector} is as wanted"), || self.texts(selector) == wanted());
    }

    /// Types over what a field holds, once there is one.
    #[track_caller]
    pub(crate) fn fill(&self, selector: &str, keys: &str) {
        let focus = format!(
            "[document.querySelector({selector:?})].some((it) => it && (it.focus(), it.select?.(), true))"
        );
        until(&format!("{selector} has the focus"), || self.eval(&focus) == true);
        self.press(keys);
    }

    /// Presses Tab until what has this text has the focus, and then Enter.
    #[track_caller]
    pub(crate) fn tab_to(&self, label: &str) {
        let has_focus = |_: &usize| {
            self.press(TAB);
            self.texts(":focus") == [label]
        };
        assert!((0..200).any(|it| has_focus(&it)), "Tab never reaches `{label}`");
        self.press(ENTER);
    }

    /// Opens another tab, and returns a way back to the present one.
    pub(crate) fn open_tab(&self) -> impl Fn() {
        let first = send("GET", &format!("{}/window", self.session), &Value::Null);
        self.post("window", json!({ "handle": self.post("window/new", json!({}))["handle"] }));
        move || drop(self.post("window", json!({ "handle": first })))
    }

    /// Waits for the download whose name ends so, which must not be empty.
    #[track_caller]
    pub(crate) fn saved(&self, ending: &str) -> PathBuf {
        eventually(&format!("…{ending} is saved"), || {
            let files = std::fs::read_dir(self.home.path().join("saved")).ok()?;
            let is_named = |it: &PathBuf| it.to_str().unwrap().ends_with(ending);
            // Chromium makes an empty file of that name, and then moves the whole one over it.
            let is_whole = |it: &PathBuf| it.metadata().is_ok_and(|it| it.len() > 0);
            files.map(|it| it.unwrap().path()).find(is_named).filter(is_whole)
        })
    }

    /// What axe-core finds that is serious, or worse.
    pub(crate) fn barriers(&self) -> Value {
        if self.eval("typeof axe") == "undefined" {
            let axe = std::fs::read_to_string(node_modules().join("axe-core/axe.min.js")).unwrap();
            self.devtools("Runtime.evaluate", json!({ "expression": axe }));
        }
        self.eval(
            "axe.run({ resultTypes: ['violations'] }).then(({ violations }) => violations
                .filter((it) => ['serious', 'critical'].includes(it.impact))
                .map((it) => [it.id, it.nodes[0].html, it.nodes[0].failureSummary]))",
        )
    }

    /// Clicks the last link or button whose own text is this, once there is one. A dialog's come last.
    #[track_caller]
    pub(crate) fn click(&self, label: &str) {
        let find = json!({ "using": "xpath", "value": format!("(//*[self::a or self::button][normalize-space(text()[1])='{label}' or normalize-space()='{label}'])[last()]") });
        until(&format!("`{label}` is clicked"), || {
            let found = send("POST", &format!("{}/element", self.session), &find);
            let id = found
                .as_object()
                .filter(|_| found["error"].is_null())
                .and_then(|it| it.values().next());
            id.is_some_and(|id| {
                send("POST", &format!("{}/element/{}/click", self.session, text(id)), &json!({}))
                    .is_null()
            })
        });
    }

    pub(crate) fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({ "type": it, "value": key })));
        self.post("actions", json!({ "actions": [{ "type": "key", "id": "keys", "actions": strokes.collect::<Vec<_>>() }] }));
    }

    /// What the console has complained of since the last time, besides answers that were refusals.
    pub(crate) fn complaints(&self) -> Vec<String> {
        let entries = self.post("se/log", json!({ "type": "browser" }));
        let all = entries.as_array().unwrap().iter().map(|it| text(&it["message"]).to_owned());
        all.filter(|it| !it.contains("Failed to load resource")).collect()
    }

    /// Saves the whole page, if `RYARN_SCREENSHOTS` names a folder.
    pub(crate) fn photograph(&self, name: &str) {
        let Some(folder) = std::env::var_os("RYARN_SCREENSHOTS") else { return };
        let size = self.eval(
            "({ x: 0, y: 0, scale: 1, width: innerWidth, height: document.body.scrollHeight })",
        );
        let shot = self.devtools(
            "Page.captureScreenshot",
            json!({ "captureBeyondViewport": true, "clip": size }),
        );
        let png =
            base64::Engine::decode(&base64::prelude::BASE64_STANDARD, text(&shot["data"])).unwrap();
        std::fs::write(std::path::Path::new(&folder).join(format!("{name}.png")), png).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the page:\n{}\n{:#?}", self.text_of("body"), self.complaints());
        }
        send("DELETE", &self.session, &Value::Null);
    }
}
