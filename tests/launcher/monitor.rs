//! Headless Chromium shows the image's status page, through a forwarded port.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Sandbox, bareib, trials, wait_until};

trials!(the_page_is_live_and_keeps_a_name_as_text);

const NAME: &str = r#"</script><img src=x onerror="document.title=1"> &lt; \n"#;
const EXPORTS: &str = "allow=192.168.77.1 export.scratch=ram:2M,ro export.lost=serial:<b>";

const DESKTOP_PIXELS: u32 = 1280;
const PHONE_PIXELS: u32 = 390;

/// Only a hung browser or a broken page takes this long.
const TIMEOUT: Duration = Duration::from_secs(120);

fn the_page_is_live_and_keeps_a_name_as_text() {
    let sandbox = Sandbox::new();
    let mut browser = Browser::start(&sandbox);
    // The step only keeps the run going.
    let scenario = format!(
        "host = {{ ip = '192.168.77.1/24', forward = ['127.0.0.1:0=image:80'] }}
         node.image = {{ os = 'bareib', args = '''ip=192.168.77.2/24 name='{NAME}' {EXPORTS}''' }}
         step = [{{ expect = 'never printed', timeout = '10m' }}]"
    );
    let mut run = sandbox.start(&mut sandbox.scenario(&scenario));
    let address = run.forwarded("image:80");
    wait_until("the nodes are ready", || run.read("stdout").contains("ready\n"));

    browser.call("Page.navigate", json!({ "url": format!("http://{address}/") }));
    browser.wait_for("document.querySelector('#state')?.innerText == 'link up'");
    assert_eq!(browser.text("h1"), NAME);
    assert_eq!(browser.evaluate("document.title"), NAME);
    assert_eq!(browser.evaluate("document.querySelectorAll('img, h1 *, td *').length"), 0);
    assert!(browser.text("#about").contains("ConnectX-3"));
    assert!(browser.text("#link").contains("192.168.77.2/24"));
    let exports = browser.text("#exports");
    assert!(exports.contains("scratch\tram:2M\t2 MiB\tread-only, volatile\t0\t"), "{exports}");
    assert!(exports.contains("serial:<b>\t–\tnot served: there is no such drive"), "{exports}");
    assert!(browser.text("#neighbours").contains("192.168.77.1\t"));
    assert_eq!(browser.evaluate("document.querySelectorAll('.alert:not([hidden])').length"), 0);

    // The page's own requests are traffic enough to plot.
    browser.wait_for("document.querySelector('#tx-line').getTotalLength() > 2");
    browser.wait_for("/^[1-9].*bit.s$/.test(document.querySelector('#rx-rate').innerText)");

    assert_eq!(browser.evaluate("fetch('missing').then((response) => response.status)"), 404);
    browser.wait_for("document.querySelector('#drops').innerText.includes('http_refused\\t1\\t')");

    let backgrounds = ["light", "dark"].map(|scheme| {
        let features = json!([{ "name": "prefers-color-scheme", "value": scheme }]);
        browser.call("Emulation.setEmulatedMedia", json!({ "features": features }));
        browser.save_screenshot(&format!("monitor-{scheme}.png"));
        browser.evaluate("getComputedStyle(document.body).backgroundColor")
    });
    assert_ne!(backgrounds[0], backgrounds[1]);

    browser.set_width(PHONE_PIXELS);
    browser.save_screenshot("monitor-phone.png");
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), PHONE_PIXELS);

    let make_markup = "try { document.body.innerHTML = '<b>' } catch (error) { error.name }";
    assert_eq!(browser.evaluate(make_markup), "TypeError", "the policy forbids making markup");

    run.signal(Signal::TERM);
    run.finish();
    browser.wait_for("document.querySelector('#silence').checkVisibility()");
    assert!(browser.text("#silence").starts_with("The node is not answering."));
    assert_eq!([browser.text("#state"), browser.text("h1")], ["no answer", NAME]);

    // No answer can cross a link that is down, so the page is handed one.
    browser.evaluate("show({ ...last.status, link: { up: false, reason: '<i>no cable' } })");
    assert_eq!(browser.text("#reason"), "The link is down: <i>no cable.");
}

/// Chromium with one tab, driven by the DevTools protocol over a pair of pipes.
struct Browser {
    child: Child,
    messages: Receiver<Value>,
    log: PathBuf,
    last_id: u64,
    tab: Option<Value>,
}

impl Browser {
    fn start(sandbox: &Sandbox) -> Self {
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

    fn set_width(&mut self, pixels: u32) {
        let size =
            json!({ "width": pixels, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", size);
    }

    /// Leaves a picture of the whole page in `target/tmp`, for what only an eye can judge.
    fn save_screenshot(&mut self, name: &str) {
        let shot = self.call("Page.captureScreenshot", json!({ "captureBeyondViewport": true }));
        let picture = BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap();
        fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join(name), picture).unwrap();
    }

    fn call(&mut self, method: &str, parameters: Value) -> Value {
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

    fn evaluate(&mut self, script: &str) -> Value {
        let parameters = json!({ "expression": script, "awaitPromise": true });
        let mut outcome = self.call("Runtime.evaluate", parameters);
        assert!(outcome["exceptionDetails"].is_null(), "{script} gave {outcome}");
        outcome["result"]["value"].take()
    }

    /// What an element shows.
    fn text(&mut self, selector: &str) -> String {
        let text = self.evaluate(&format!("document.querySelector('{selector}').innerText"));
        text.as_str().unwrap().into()
    }

    fn wait_for(&mut self, condition: &str) {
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
