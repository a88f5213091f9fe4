//! Headless Chromium.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::{Sandbox, bareib};

pub(crate) const DESKTOP_PIXELS: u32 = 1280;
pub(crate) const PHONE_PIXELS: u32 = 400;

/// Only a hung browser or a broken page takes this long.
const TIMEOUT: Duration = Duration::from_secs(120);

/// Chromium with one tab, driven by the DevTools protocol over a pair of pipes.
pub(crate) struct Browser {
    child: Child,
    messages: Receiver<Value>,
    log: PathBuf,
    last_id: u64,
    tab: Option<Value>,
}

impl Browser {
    pub(crate) fn start(sandbox: &Sandbox) -> Self {
        // Chromium takes commands on descriptor 3 and answers on 4.
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec env "$@" 3<&0 4>&1 </dev/null >&2"#, "sh"]);
        let is_installed = Command::new("chromium").arg("--version").output();
        match is_installed.is_ok_and(|output| output.status.success()) {
            true => command.arg("chromium"),
            false => command.args(fetch_chromium(sandbox)),
        };
        command.args(["--headless", "--remote-debugging-pipe", "--user-data-dir=profile"]);
        command.args(["--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server"]);
        command.args(["--disable-background-networking", "--disable-component-update"]);
        command.args(["--disable-sync", "--hide-scrollbars"]);
        command.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        if rustix::process::geteuid().is_root() {
            command.arg("--no-sandbox");
        }
        let log = sandbox.path("chromium.log");
        command.current_dir(sandbox.path("")).stderr(File::create(&log).unwrap());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();

        let (sender, messages) = channel();
        let mut output = BufReader::new(child.stdout.take().unwrap()).split(0);
        std::thread::spawn(move || {
            output
                .try_for_each(|bytes| sender.send(serde_json::from_slice(&bytes.ok()?).ok()?).ok())
        });
        let mut browser = Self { child, messages, log, last_id: 0, tab: None };
        let target = browser.call("Target.createTarget", json!({ "url": "about:blank" }));
        let attach = json!({ "targetId": target["targetId"], "flatten": true });
        browser.tab = Some(browser.call("Target.attachToTarget", attach)["sessionId"].take());
        browser.set_width(DESKTOP_PIXELS);
        browser
    }

    pub(crate) fn set_width(&mut self, pixels: u32) {
        let size =
            json!({ "width": pixels, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", size);
    }

    /// Leaves a picture of the whole page in `target/tmp`, for what only an eye can judge.
    pub(crate) fn save_screenshot(&mut self, name: &str) {
        let shot = self.call("Page.captureScreenshot", json!({ "captureBeyondViewport": true }));
        let picture = BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap();
        fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join(name), picture).unwrap();
    }

    /// Fails if any text reaches beyond its panel or the window, or has to be scrolled to.
    pub(crate) fn assert_nothing_is_clipped(&mut self) {
        let clipped = self.evaluate(
            "[...document.querySelectorAll('html, section, details, td, .verdict, header')]
                .filter((it) => it.scrollWidth > it.clientWidth + 1)
                .map((it) => it.innerText.slice(0, 60)).join(' | ')",
        );
        assert_eq!(clipped, "");
    }

    pub(crate) fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.last_id += 1;
        let mut request = json!({ "id": self.last_id, "method": method, "params": parameters });
        if let Some(tab) = &self.tab {
            request["sessionId"] = tab.clone();
        }
        // If Chromium has ended, its log says more than this error would.
        let _ = write!(self.child.stdin.as_ref().unwrap(), "{request}\0");
        let mut messages = std::iter::from_fn(|| self.messages.recv_timeout(TIMEOUT).ok());
        let Some(mut reply) = messages.find(|message| message["id"] == self.last_id) else {
            panic!(
                "Chromium did not answer {request}:\n{}",
                fs::read_to_string(&self.log).unwrap()
            );
        };
        assert!(reply["error"].is_null(), "{request} gave {reply}");
        reply["result"].take()
    }

    pub(crate) fn evaluate(&mut self, script: &str) -> Value {
        let parameters = json!({ "expression": script, "awaitPromise": true });
        let mut outcome = self.call("Runtime.evaluate", parameters);
        assert!(outcome["exceptionDetails"].is_null(), "{script} gave {outcome}");
        outcome["result"]["value"].take()
    }

    /// What an element shows.
    pub(crate) fn text(&mut self, selector: &str) -> String {
        let text = self.evaluate(&format!("document.querySelector('{selector}').innerText"));
        text.as_str().unwrap().into()
    }

    pub(crate) fn wait_for(&mut self, condition: &str) {
        let deadline = Instant::now() + TIMEOUT;
        while self.evaluate(condition) != true {
            assert!(Instant::now() < deadline, "never true: {condition}\n{}", self.text("body"));
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Its other processes end when this one does.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Sets up Debian's Chromium in the sandbox, and returns the arguments with which `env` runs it.
///
/// `bareib tool` starts a program through the fetched loader, which `/proc/self/exe` then names.
/// Chromium finds its data and starts its other processes by that link, so it needs a copy of
/// itself that asks for the fetched loader.
fn fetch_chromium(sandbox: &Sandbox) -> [String; 4] {
    const PROGRAM: &str = "chromium-headless-shell";
    let tool = |words: &[&str]| {
        let mut command = bareib();
        command.args(["tool", "-p", PROGRAM, "-p", "coreutils", "-p", "patchelf"]).args(words);
        sandbox.start(&mut command).finish().passed().stdout
    };
    let loader = tool(&["readlink", "/proc/self/exe"]);
    let loader = loader.trim_end();
    let libraries = Path::new(loader).parent().unwrap();
    for file in libraries.with_file_name("chromium").read_dir().unwrap().map(Result::unwrap) {
        symlink(file.path(), sandbox.path("").join(file.file_name())).unwrap();
    }
    tool(&["patchelf", "--set-interpreter", loader, "--output", "browser", PROGRAM]);
    let libraries = libraries.display();
    [
        format!("LD_LIBRARY_PATH={libraries}:{libraries}/pulseaudio"),
        // The host may have no fonts.
        format!("FONTCONFIG_PATH={libraries}/../../../etc/fonts"),
        format!("XDG_DATA_HOME={libraries}/../../share"),
        "./browser".into(),
    ]
}
